//! Exact sums and sums of squares of 8-bit and 16-bit samples.
//!
//! Samples become `i16` (unsigned ones less an offset) and are summed in 32-bit lanes, which are
//! emptied into wide integers before 2¹⁶ rows have gone in. Until then:
//!
//! - a sum is below 2¹⁶ · 2¹⁵ in size, so it fits an `i32`;
//! - 8-bit squares sum to at most 2¹⁶ · 2¹⁴, so they fit a `u32`;
//! - 16-bit squares do not. Of each term `q`, one lane sums `q` modulo 2³² and another sums `q >> 16`.
//!   The parts `q & 0xffff` sum to less than 2³², so they are the first lane less 2¹⁶ times the second.
//!
//! The wide sums hold 2⁴⁸ rows.

use bytemuck::zeroed_vec;

use super::short::{Add, Planes, Short};
use super::tile::Tile;
use super::words::{Narrow, Wide, by_column, lane};
use super::{Aligned, CHUNK, Cells, Shape, lanewise};
use crate::Grouping;
use crate::isa::InstructionSet;

/// The most samples in a lane.
pub(super) const MOST_PENDING: usize = u16::MAX as usize;

/// Rows of sums, one a class or a single pooled one: 32-bit lanes in front of wide integers.
#[derive(Clone)]
struct Ledger {
    cells: Cells,
    lanes: Vec<Aligned<Wide>>,
    /// The sums of `q >> 16`, for 16-bit squares only.
    top_halves: Vec<Aligned<Wide>>,
    pending: Vec<usize>,
    /// Empty until a row's lanes first fill up.
    settled: Vec<Vec<[i128; CHUNK]>>,
}

impl Ledger {
    fn new(cells: Cells, split: bool) -> Self {
        let (rows, zeros) = (cells.classes, |wanted: bool| zeroed_vec(if wanted { cells.len() } else { 0 }));
        Self {
            cells,
            lanes: zeros(true),
            top_halves: zeros(split),
            pending: vec![0; rows],
            settled: vec![Vec::new(); rows],
        }
    }

    /// What one chunk's lanes hold in some rows together, in column order. With at most [`MOST_PENDING`] samples among
    /// them, that is below 2⁴⁶ and so exact.
    #[inline(always)]
    fn unsettled(&self, rows: &[u32], chunk: usize) -> [f64; CHUNK] {
        let lanes = self.added(&self.lanes, rows, chunk);
        let mut values = [0.0; CHUNK];
        if self.top_halves.is_empty() {
            // Sums, and 8-bit squares, which stay below 2³¹.
            values = lanewise(|at| f64::from(lanes[at]));
        } else {
            let tops = self.added(&self.top_halves, rows, chunk);
            for at in 0..CHUNK {
                // Flipping the sign bit turns an unsigned lane into a signed one that is 2³¹ less.
                let bottom =
                    f64::from(lanes[at].wrapping_sub(tops[at] << 16) ^ i32::MIN) - f64::from(i32::MIN);
                values[at] = bottom + f64::from(tops[at]) * 65536.0;
            }
        }
        by_column(values)
    }

    #[inline(always)]
    fn added(&self, plane: &[Aligned<Wide>], rows: &[u32], chunk: usize) -> Wide {
        let (first, step) = (self.cells.at(0, chunk), self.cells.at(1, 0));
        let mut total = plane[first + rows[0] as usize * step].0;
        for &row in &rows[1..] {
            let Aligned(lanes) = &plane[first + row as usize * step];
            total = lanewise(|at| total[at].wrapping_add(lanes[at]));
        }
        total
    }

    fn totals(&self, row: usize, chunk: usize) -> [i128; CHUNK] {
        let (lanes, settled) = (self.unsettled(&[row as u32], chunk), self.settled[row].get(chunk));
        std::array::from_fn(|column| {
            i128::from(lanes[column] as i64) + settled.map_or(0, |settled| settled[column])
        })
    }

    /// Puts back one chunk's [`Self::totals`] over `count` samples.
    fn restore(&mut self, row: usize, count: u64, chunk: usize, totals: [i128; CHUNK]) {
        if count > MOST_PENDING as u64 {
            self.settled[row].resize(self.cells.chunks, [0; CHUNK]);
            self.settled[row][chunk] = totals;
            return;
        }
        self.pending[row] = count as usize;
        for (column, total) in totals.into_iter().enumerate() {
            self.lanes[self.cells.at(row, chunk)].0[lane(column)] = total as i32;
            if let Some(Aligned(tops)) = self.top_halves.get_mut(self.cells.at(row, chunk)) {
                tops[lane(column)] = (total >> 16) as i32;
            }
        }
    }

    fn make_room(&mut self, row: usize, incoming: usize) {
        if self.pending[row] + incoming > MOST_PENDING {
            self.settled[row] = (0..self.cells.chunks).map(|chunk| self.totals(row, chunk)).collect();
            for at in (0..self.cells.chunks).map(|chunk| self.cells.at(row, chunk)) {
                for plane in [&mut self.lanes, &mut self.top_halves] {
                    plane.get_mut(at).into_iter().for_each(|lanes| lanes.0 = [0; CHUNK]);
                }
            }
            self.pending[row] = 0;
        }
        self.pending[row] += incoming;
    }

    fn merge(&mut self, other: &Self) {
        for row in 0..self.pending.len() {
            self.make_room(row, other.pending[row]);
            if !other.settled[row].is_empty() {
                self.settled[row].resize(self.cells.chunks, [0; CHUNK]);
                let pairs =
                    self.settled[row].as_flattened_mut().iter_mut().zip(other.settled[row].as_flattened());
                pairs.for_each(|(ours, theirs)| *ours += theirs);
            }
        }
        for (ours, theirs) in [(&mut self.lanes, &other.lanes), (&mut self.top_halves, &other.top_halves)] {
            for (ours, theirs) in ours.iter_mut().zip(theirs) {
                ours.0 = std::array::from_fn(|at| ours.0[at].wrapping_add(theirs.0[at]));
            }
        }
    }
}

/// One variable's exact sums.
#[derive(Clone)]
pub(super) struct Exact {
    offset: i32,
    sums: Ledger,
    squares: Option<Ledger>,
    /// The least and greatest sample of each chunk, if the shape asks for totals.
    extremes: Vec<Aligned<[Narrow; 2]>>,
}

impl Exact {
    pub fn new<T: Short>(shape: Shape, cells: Cells) -> Self {
        let squares = |classes| Ledger::new(Cells { classes, ..cells }, size_of::<T>() == 2);
        Self {
            offset: T::OFFSET,
            sums: Ledger::new(cells, false),
            squares: shape.rows_of_squares().map(squares),
            extremes: vec![
                Aligned([[i16::MAX; CHUNK], [i16::MIN; CHUNK]]);
                if shape.totals { cells.chunks } else { 0 }
            ],
        }
    }

    /// Must come before a batch's tiles are added.
    pub fn make_room(&mut self, grouping: &Grouping) {
        for (class, run) in grouping.runs() {
            self.sums.make_room(class, run.len());
        }
        match &mut self.squares {
            Some(pooled) if pooled.pending.len() == 1 => pooled.make_room(0, grouping.kept_rows()),
            Some(squares) => grouping.runs().for_each(|(class, run)| squares.make_room(class, run.len())),
            None => {}
        }
    }

    pub fn add<T: Short>(&mut self, set: InstructionSet, tile: &Tile<T>, grouping: &Grouping) {
        let (kind, chunks, into) =
            ((self.squares.is_some(), !self.extremes.is_empty()), self.sums.cells.chunks, self.lanes());
        match kind {
            (false, _) => set.run(Add::<T, false, false> { into, chunks, tile, grouping }),
            (true, false) => set.run(Add::<T, true, false> { into, chunks, tile, grouping }),
            (true, true) => set.run(Add::<T, true, true> { into, chunks, tile, grouping }),
        }
    }

    /// All the lanes, by cell.
    pub fn lanes(&mut self) -> Planes<'_> {
        let (squares, top_halves): (&mut [_], &mut [_]) = match &mut self.squares {
            Some(ledger) => (&mut ledger.lanes, &mut ledger.top_halves),
            None => (&mut [], &mut []),
        };
        Planes { sums: &mut self.sums.lanes, squares, top_halves, extremes: &mut self.extremes }
    }

    /// All that is kept of a chunk, in the order in which it is saved.
    pub fn saved(&self, chunk: usize) -> impl Iterator<Item = [i128; CHUNK]> {
        let ledgers = std::iter::once(&self.sums).chain(&self.squares);
        let sums = ledgers
            .flat_map(move |ledger| (0..ledger.pending.len()).map(move |row| ledger.totals(row, chunk)));
        sums.chain(
            self.extremes.get(chunk).into_iter().flat_map(|sides| sides.0.map(|side| side.map(i128::from))),
        )
    }

    /// The opposite of [`Self::saved`], for classes of these counts.
    pub fn restore(&mut self, counts: &[u64], chunk: usize, saved: &mut impl Iterator<Item = [i128; CHUNK]>) {
        let pooled = [counts.iter().sum()];
        for ledger in std::iter::once(&mut self.sums).chain(&mut self.squares) {
            let counts = if ledger.pending.len() == 1 { &pooled } else { counts };
            for ((row, &count), totals) in counts.iter().enumerate().zip(&mut *saved) {
                ledger.restore(row, count, chunk, totals);
            }
        }
        let sides = self.extremes.get_mut(chunk).into_iter().flat_map(|sides| &mut sides.0);
        sides.zip(saved).for_each(|(side, values)| *side = values.map(|value| value as i16));
    }

    pub fn merge(&mut self, other: &Self) {
        self.sums.merge(&other.sums);
        self.squares.iter_mut().zip(&other.squares).for_each(|(ours, theirs)| ours.merge(theirs));
        for (Aligned([low, high]), Aligned([their_low, their_high])) in
            self.extremes.iter_mut().zip(&other.extremes)
        {
            *low = std::array::from_fn(|at| low[at].min(their_low[at]));
            *high = std::array::from_fn(|at| high[at].max(their_high[at]));
        }
    }

    /// Σ(x − pivot) over classes of `count` rows in all: one class, or at most [`MOST_PENDING`] rows. Pivots are whole numbers.
    #[inline(always)]
    pub fn sums(&self, classes: &[u32], count: u64, chunk: usize, pivot: &[f64; CHUNK]) -> [f64; CHUNK] {
        let (offset, mut sums) = (f64::from(self.offset), self.sums.unsettled(classes, chunk));
        if let Some(settled) = self.sums.settled[classes[0] as usize].get(chunk) {
            (0..CHUNK).for_each(|at| sums[at] += settled[at] as i64 as f64);
        }
        let count = count as f64;
        // Exact up to 2³⁷ rows.
        lanewise(|at| sums[at] - count * (pivot[at] - offset))
    }

    /// Σ(x − pivot)² over such rows of squares, whose `count` samples have the given Σ(x − pivot).
    #[inline(always)]
    pub fn squares(
        &self,
        rows: &[u32],
        count: u64,
        chunk: usize,
        pivot: &[f64; CHUNK],
        sums: &[f64; CHUNK],
    ) -> [f64; CHUNK] {
        let ledger = self.squares.as_ref().expect("the shape keeps squares");
        let pivot = lanewise(|at| pivot[at] - f64::from(self.offset));
        // Σx² − m(2Σ(x − m) + nm). With nothing settled every term is below 2⁵³, so floats are exact.
        if ledger.settled[rows[0] as usize].is_empty() {
            let (raw, count) = (ledger.unsettled(rows, chunk), count as f64);
            return lanewise(|at| raw[at] - pivot[at] * (2.0 * sums[at] + count * pivot[at]));
        }
        let raw = ledger.totals(rows[0] as usize, chunk);
        std::array::from_fn(|at| {
            let (pivot, sum) = (i128::from(pivot[at] as i32), i128::from(sums[at] as i64));
            (raw[at] - pivot * (2 * sum + i128::from(count) * pivot)) as f64
        })
    }

    pub fn extremes(&self, chunk: usize) -> [[f64; CHUNK]; 2] {
        self.extremes[chunk].0.map(|side| lanewise(|at| f64::from(i32::from(side[at]) + self.offset)))
    }
}
