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

use std::ops::Range;

use bytemuck::{Zeroable, cast_slice, cast_slice_mut, pod_read_unaligned, zeroed_vec};
use sidelight_traces::Sample;

use super::tile::{STREAMS, Step, Tile};
use super::words::{Narrow, Wide, Words, lane};
use super::{Aligned, CHUNK, Cells, Shape, lanewise};
use crate::Grouping;
use crate::isa::{InstructionSet, Kernel};

const MOST_PENDING: usize = u16::MAX as usize;

pub(super) trait Short: Sample {
    /// What is taken off each sample to make it signed.
    const OFFSET: i32;

    /// One register of a chunk.
    #[inline(always)]
    fn load<S: Words>(simd: S, chunk: &[Self; CHUNK], register: usize) -> S::Vector {
        let bytes = cast_slice(&chunk[register * S::LANES..][..S::LANES]);
        let words = if size_of::<Self>() == 1 { simd.extend(bytes) } else { pod_read_unaligned(bytes) };
        // Flipping the top bit, and the copies that sign extension made of it, takes the offset off.
        if Self::OFFSET == 0 { words } else { simd.flip16(words, -Self::OFFSET as u16) }
    }
}

impl Short for i8 {
    const OFFSET: i32 = 0;
}

impl Short for u8 {
    const OFFSET: i32 = 1 << 7;
}

impl Short for i16 {
    const OFFSET: i32 = 0;
}

impl Short for u16 {
    const OFFSET: i32 = 1 << 15;
}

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

    /// What one chunk's lanes hold, which is below 2⁴⁶ and so exact, in column order.
    #[inline(always)]
    fn unsettled(&self, row: usize, chunk: usize) -> [f64; CHUNK] {
        let at = self.cells.at(row, chunk);
        let lanes = &self.lanes[at].0;
        let mut values = [0.0; CHUNK];
        match self.top_halves.get(at) {
            // Sums, and 8-bit squares, which stay below 2³¹.
            None => values = lanewise(|at| f64::from(lanes[at])),
            Some(Aligned(tops)) => {
                for at in 0..CHUNK {
                    // Flipping the sign bit turns an unsigned lane into a signed one that is 2³¹ less.
                    let bottom =
                        f64::from(lanes[at].wrapping_sub(tops[at] << 16) ^ i32::MIN) - f64::from(i32::MIN);
                    values[at] = bottom + f64::from(tops[at]) * 65536.0;
                }
            }
        }
        lanewise(|column| values[lane(column)])
    }

    fn totals(&self, row: usize, chunk: usize) -> [i128; CHUNK] {
        let (lanes, settled) = (self.unsettled(row, chunk), self.settled[row].get(chunk));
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
        match (self.squares.is_some(), !self.extremes.is_empty()) {
            (false, _) => set.run(Add::<T, false, false> { into: self, tile, grouping }),
            (true, false) => set.run(Add::<T, true, false> { into: self, tile, grouping }),
            (true, true) => set.run(Add::<T, true, true> { into: self, tile, grouping }),
        }
    }

    /// The sums' lanes.
    pub fn lanes(&mut self) -> &mut [Aligned<Wide>] {
        &mut self.sums.lanes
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

    /// Σ(x − pivot) over a class of `count` rows. Pivots are whole numbers.
    #[inline(always)]
    pub fn sums(&self, class: usize, count: u64, chunk: usize, pivot: &[f64; CHUNK]) -> [f64; CHUNK] {
        let (offset, mut sums) = (f64::from(self.offset), self.sums.unsettled(class, chunk));
        if let Some(settled) = self.sums.settled[class].get(chunk) {
            (0..CHUNK).for_each(|at| sums[at] += settled[at] as i64 as f64);
        }
        let count = count as f64;
        // Exact up to 2³⁷ rows.
        lanewise(|at| sums[at] - count * (pivot[at] - offset))
    }

    /// Σ(x − pivot) over all classes, if there are few enough rows to add them up in the lanes.
    #[inline(always)]
    pub fn small_total(&self, count: u64, chunk: usize, pivot: &[f64; CHUNK]) -> Option<[f64; CHUNK]> {
        let mut total = (count <= MOST_PENDING as u64).then_some([0; CHUNK])?;
        for class in 0..self.sums.cells.classes {
            let Aligned(lanes) = &self.sums.lanes[self.sums.cells.at(class, chunk)];
            total = lanewise(|at| total[at] + lanes[at]);
        }
        Some(lanewise(|at| f64::from(total[lane(at)]) - count as f64 * (pivot[at] - f64::from(self.offset))))
    }

    /// Σ(x − pivot)² over one row of squares, whose `count` samples have the given Σ(x − pivot).
    #[inline(always)]
    pub fn squares(
        &self,
        row: usize,
        count: u64,
        chunk: usize,
        pivot: &[f64; CHUNK],
        sums: &[f64; CHUNK],
    ) -> [f64; CHUNK] {
        let ledger = self.squares.as_ref().expect("the shape keeps squares");
        let pivot = lanewise(|at| pivot[at] - f64::from(self.offset));
        // Σx² − m(2Σ(x − m) + nm). With nothing settled every term is below 2⁵³, so floats are exact.
        if ledger.settled[row].is_empty() {
            let (raw, count) = (ledger.unsettled(row, chunk), count as f64);
            return lanewise(|at| raw[at] - pivot[at] * (2.0 * sums[at] + count * pivot[at]));
        }
        let raw = ledger.totals(row, chunk);
        std::array::from_fn(|at| {
            let (pivot, sum) = (i128::from(pivot[at] as i32), i128::from(sums[at] as i64));
            (raw[at] - pivot * (2 * sum + i128::from(count) * pivot)) as f64
        })
    }

    pub fn extremes(&self, chunk: usize) -> [[f64; CHUNK]; 2] {
        self.extremes[chunk].0.map(|side| lanewise(|at| f64::from(i32::from(side[at]) + self.offset)))
    }
}

struct Add<'a, T, const SQUARES: bool, const EXTREMES: bool> {
    into: &'a mut Exact,
    tile: &'a Tile<'a, T>,
    grouping: &'a Grouping,
}

/// One register of columns, summed over a step's rows.
struct Held<V> {
    sums: [V; 2],
    squares: [V; 2],
    top_halves: [V; 2],
    extremes: [V; 2],
}

impl<T: Short, const SQUARES: bool, const EXTREMES: bool> Add<'_, T, SQUARES, EXTREMES> {
    const SPLIT: bool = SQUARES && size_of::<T>() == 2;

    #[inline(always)]
    fn register<S: Words>(
        simd: S,
        step: &Step<T>,
        rows: usize,
        chunk: usize,
        register: usize,
    ) -> Held<S::Vector> {
        let (zero, first) = (S::Vector::zeroed(), T::load(simd, step.chunk(0, chunk), register));
        let mut held =
            Held { sums: [zero; 2], squares: [zero; 2], top_halves: [zero; 2], extremes: [first; 2] };
        for pair in 0..STREAMS / 2 {
            if 2 * pair >= rows {
                break;
            }
            let (a, paired) = (T::load(simd, step.chunk(2 * pair, chunk), register), 2 * pair + 1 < rows);
            let b = if paired { T::load(simd, step.chunk(2 * pair + 1, chunk), register) } else { a };
            held.extremes = [
                simd.min16(held.extremes[0], simd.min16(a, b)),
                simd.max16(held.extremes[1], simd.max16(a, b)),
            ];
            let b = if paired { b } else { zero };
            let (sums, squares) = (simd.sums(a, b), simd.squares(a, b));
            for half in 0..2 {
                held.sums[half] = simd.add32(held.sums[half], sums[half]);
                held.squares[half] = simd.add32(held.squares[half], squares[half]);
                held.top_halves[half] = simd.add32(held.top_halves[half], simd.top_half(squares[half]));
            }
        }
        held
    }

    /// Adds a step's rows to one row of each ledger. The compiler drops whatever the constants leave unused.
    #[inline(always)]
    fn step<S: Words>(simd: S, step: &Step<T>, rows: usize, chunks: Range<usize>, into: &mut Row) {
        for chunk in chunks {
            step.prefetch(chunk);
            for register in 0..CHUNK / S::LANES {
                let held = Self::register(simd, step, rows, chunk, register);
                add_to(simd, &mut into.sums[chunk], register, held.sums);
                if SQUARES {
                    add_to(simd, &mut into.squares[chunk], register, held.squares);
                }
                if Self::SPLIT {
                    add_to(simd, &mut into.top_halves[chunk], register, held.top_halves);
                }
                if EXTREMES {
                    let [low, high] = &mut into.extremes[chunk].0;
                    let (low, high) =
                        (&mut cast_slice_mut(low)[register], &mut cast_slice_mut(high)[register]);
                    (*low, *high) = (simd.min16(*low, held.extremes[0]), simd.max16(*high, held.extremes[1]));
                }
            }
        }
    }
}

/// One class's chunks.
struct Row<'a> {
    sums: &'a mut [Aligned<Wide>],
    squares: &'a mut [Aligned<Wide>],
    top_halves: &'a mut [Aligned<Wide>],
    extremes: &'a mut [Aligned<[Narrow; 2]>],
}

#[inline(always)]
fn add_to<S: Words>(simd: S, lanes: &mut Aligned<Wide>, register: usize, halves: [S::Vector; 2]) {
    let vectors: &mut [S::Vector] = cast_slice_mut(&mut lanes.0);
    for (half, terms) in halves.into_iter().enumerate() {
        let sums = &mut vectors[half * (CHUNK / S::LANES) + register];
        *sums = simd.add32(*sums, terms);
    }
}

impl<T: Short, const SQUARES: bool, const EXTREMES: bool> Kernel for Add<'_, T, SQUARES, EXTREMES> {
    #[inline(always)]
    fn run<S: Words>(self, simd: S) {
        let Exact { sums, squares, extremes, .. } = self.into;
        let (chunks, span) = (sums.cells.chunks, self.tile.chunks.clone());
        let (squares, top_halves, last_row): (&mut [_], &mut [_], _) = match squares {
            Some(ledger) => (&mut ledger.lanes, &mut ledger.top_halves, ledger.pending.len() - 1),
            None => (&mut [], &mut [], 0),
        };
        self.tile.steps(
            self.grouping,
            #[inline(always)]
            |step| {
                let square_row = step.class.min(last_row) * chunks;
                // Equal lengths let the compiler check the bounds once a step.
                let mut row = Row {
                    sums: &mut sums.lanes[step.class * chunks..][..span.end],
                    squares: if SQUARES { &mut squares[square_row..][..span.end] } else { &mut [] },
                    top_halves: if Self::SPLIT { &mut top_halves[square_row..][..span.end] } else { &mut [] },
                    extremes: if EXTREMES { &mut extremes[..span.end] } else { &mut [] },
                };
                // A constant count unrolls the usual case.
                if step.len == STREAMS {
                    Self::step(simd, &step, STREAMS, span.clone(), &mut row);
                } else {
                    Self::step(simd, &step, step.len, span.clone(), &mut row);
                }
            },
        );
    }
}
