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

use bytemuck::{Zeroable, cast};
use sidelight_traces::Sample;

use super::tile::Tile;
use super::words::{Narrow, Wide, Words, lane};
use super::{Aligned, CHUNK, Shape};
use crate::Grouping;
use crate::isa::{InstructionSet, Kernel};

const MOST_PENDING: usize = u16::MAX as usize;

pub(super) trait Short: Sample {
    /// What is taken off each sample to make it signed.
    const OFFSET: i32;
    fn load<S: Words>(simd: S, samples: &[Self; CHUNK]) -> S::Chunk;
}

impl Short for i8 {
    const OFFSET: i32 = 0;
    #[inline(always)]
    fn load<S: Words>(simd: S, samples: &[i8; CHUNK]) -> S::Chunk {
        simd.from_i8(*samples)
    }
}

impl Short for u8 {
    const OFFSET: i32 = 128;
    #[inline(always)]
    fn load<S: Words>(simd: S, samples: &[u8; CHUNK]) -> S::Chunk {
        let mut chunk = simd.from_i8(cast(*samples));
        for vector in chunk.as_mut() {
            // Sign extension copied bit 7 upwards; flipping all those copies takes 128 off the unsigned value.
            *vector = simd.flip16(*vector, 0xff80);
        }
        chunk
    }
}

impl Short for i16 {
    const OFFSET: i32 = 0;
    #[inline(always)]
    fn load<S: Words>(_: S, samples: &[i16; CHUNK]) -> S::Chunk {
        cast(*samples)
    }
}

impl Short for u16 {
    const OFFSET: i32 = 1 << 15;
    #[inline(always)]
    fn load<S: Words>(simd: S, samples: &[u16; CHUNK]) -> S::Chunk {
        let mut chunk: S::Chunk = cast(*samples);
        for vector in chunk.as_mut() {
            *vector = simd.flip16(*vector, 0x8000);
        }
        chunk
    }
}

/// Rows of sums, one a class or a single pooled one: 32-bit lanes in front of wide integers.
#[derive(Clone)]
struct Ledger {
    chunks: usize,
    /// Row × chunk.
    lanes: Vec<Aligned<Wide>>,
    /// The sums of `q >> 16`, for 16-bit squares only.
    top_halves: Vec<Aligned<Wide>>,
    pending: Vec<usize>,
    /// Empty until a row's lanes first fill up.
    settled: Vec<Vec<[i128; CHUNK]>>,
}

impl Ledger {
    fn new(rows: usize, chunks: usize, split: bool) -> Self {
        let zeros = |wanted: bool| vec![Aligned([0; CHUNK]); if wanted { rows * chunks } else { 0 }];
        Self {
            chunks,
            lanes: zeros(true),
            top_halves: zeros(split),
            pending: vec![0; rows],
            settled: vec![Vec::new(); rows],
        }
    }

    /// What one chunk's lanes hold, which is below 2⁴⁶ and so exact, in column order.
    #[inline(always)]
    fn unsettled(&self, row: usize, chunk: usize) -> [f64; CHUNK] {
        let at = row * self.chunks + chunk;
        let lanes = &self.lanes[at].0;
        let mut values = [0.0; CHUNK];
        match self.top_halves.get(at) {
            // Sums, and 8-bit squares, which stay below 2³¹.
            None => values = lanes.map(f64::from),
            Some(Aligned(tops)) => {
                for at in 0..CHUNK {
                    // Flipping the sign bit turns an unsigned lane into a signed one that is 2³¹ less.
                    let bottom =
                        f64::from(lanes[at].wrapping_sub(tops[at] << 16) ^ i32::MIN) - f64::from(i32::MIN);
                    values[at] = bottom + f64::from(tops[at]) * 65536.0;
                }
            }
        }
        std::array::from_fn(|column| values[lane(column)])
    }

    fn totals(&self, row: usize, chunk: usize) -> [i128; CHUNK] {
        let (lanes, settled) = (self.unsettled(row, chunk), self.settled[row].get(chunk));
        std::array::from_fn(|column| {
            i128::from(lanes[column] as i64) + settled.map_or(0, |settled| settled[column])
        })
    }

    fn make_room(&mut self, row: usize, incoming: usize) {
        if self.pending[row] + incoming > MOST_PENDING {
            self.settled[row] = (0..self.chunks).map(|chunk| self.totals(row, chunk)).collect();
            for plane in [&mut self.lanes, &mut self.top_halves] {
                plane
                    .iter_mut()
                    .skip(row * self.chunks)
                    .take(self.chunks)
                    .for_each(|lanes| lanes.0 = [0; CHUNK]);
            }
            self.pending[row] = 0;
        }
        self.pending[row] += incoming;
    }

    fn merge(&mut self, other: &Self) {
        for row in 0..self.pending.len() {
            self.make_room(row, other.pending[row]);
            if !other.settled[row].is_empty() {
                self.settled[row].resize(self.chunks, [0; CHUNK]);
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
    pub fn new<T: Short>(shape: Shape, chunks: usize) -> Self {
        let squares = |rows| Ledger::new(rows, chunks, size_of::<T>() == 2);
        Self {
            offset: T::OFFSET,
            sums: Ledger::new(shape.classes, chunks, false),
            squares: shape.rows_of_squares().map(squares),
            extremes: vec![
                Aligned([[i16::MAX; CHUNK], [i16::MIN; CHUNK]]);
                if shape.totals { chunks } else { 0 }
            ],
        }
    }

    /// Must come before a batch's tiles are added.
    pub fn make_room(&mut self, grouping: &Grouping) {
        for (class, run) in grouping.runs() {
            self.sums.make_room(class, run.len());
        }
        match &mut self.squares {
            Some(pooled) if pooled.pending.len() == 1 => pooled.make_room(0, grouping.order().len()),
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
        std::array::from_fn(|at| sums[at] - count * (pivot[at] - offset))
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
        let pivot = pivot.map(|pivot| pivot - f64::from(self.offset));
        // Σx² − m(2Σ(x − m) + nm). With nothing settled every term is below 2⁵³, so floats are exact.
        if ledger.settled[row].is_empty() {
            let (raw, count) = (ledger.unsettled(row, chunk), count as f64);
            return std::array::from_fn(|at| raw[at] - pivot[at] * (2.0 * sums[at] + count * pivot[at]));
        }
        let raw = ledger.totals(row, chunk);
        std::array::from_fn(|at| {
            let (pivot, sum) = (i128::from(pivot[at] as i32), i128::from(sums[at] as i64));
            (raw[at] - pivot * (2 * sum + i128::from(count) * pivot)) as f64
        })
    }

    pub fn extremes(&self, chunk: usize) -> [[f64; CHUNK]; 2] {
        self.extremes[chunk].0.map(|side| side.map(|value| f64::from(i32::from(value) + self.offset)))
    }
}

struct Add<'a, T, const SQUARES: bool, const EXTREMES: bool> {
    into: &'a mut Exact,
    tile: &'a Tile<'a, T>,
    grouping: &'a Grouping,
}

/// One chunk's sums while they are in registers.
struct Registers<S: Words> {
    sums: [S::Chunk; 2],
    squares: [S::Chunk; 2],
    top_halves: [S::Chunk; 2],
    extremes: [S::Chunk; 2],
}

impl<T: Short, const SQUARES: bool, const EXTREMES: bool> Add<'_, T, SQUARES, EXTREMES> {
    const SPLIT: bool = SQUARES && size_of::<T>() == 2;

    /// Adds two rows, or with `!PAIR` only the first.
    #[inline(always)]
    fn rows<S: Words, const PAIR: bool>(simd: S, held: &mut Registers<S>, a: S::Chunk, b: S::Chunk) {
        for at in 0..a.as_ref().len() {
            let (a, b) = (a.as_ref()[at], b.as_ref()[at]);
            if EXTREMES {
                let [low, high] = &mut held.extremes;
                low.as_mut()[at] = simd.min16(low.as_ref()[at], simd.min16(a, b));
                high.as_mut()[at] = simd.max16(high.as_ref()[at], simd.max16(a, b));
            }
            let b = if PAIR { b } else { Zeroable::zeroed() };
            let (sums, squares) = (simd.sums(a, b), simd.squares(a, b));
            for half in 0..2 {
                add_to(simd, &mut held.sums[half].as_mut()[at], sums[half]);
                if SQUARES {
                    add_to(simd, &mut held.squares[half].as_mut()[at], squares[half]);
                }
                if Self::SPLIT {
                    add_to(simd, &mut held.top_halves[half].as_mut()[at], simd.top_half(squares[half]));
                }
            }
        }
    }
}

#[inline(always)]
fn add_to<S: Words>(simd: S, sum: &mut S::Vector, term: S::Vector) {
    *sum = simd.add32(*sum, term);
}

impl<T: Short, const SQUARES: bool, const EXTREMES: bool> Kernel for Add<'_, T, SQUARES, EXTREMES> {
    #[inline(always)]
    fn run<S: Words>(self, simd: S) {
        let Exact { sums, squares, extremes, .. } = self.into;
        let chunks = sums.chunks;
        let (squares, top_halves, last_row): (&mut [_], &mut [_], _) = match squares {
            Some(ledger) => (&mut ledger.lanes, &mut ledger.top_halves, ledger.pending.len() - 1),
            None => (&mut [], &mut [], 0),
        };
        for step in self.tile.steps(self.grouping) {
            for chunk in self.tile.chunks.clone() {
                step.prefetch(chunk);
                let (sum_at, square_at) =
                    (step.class * chunks + chunk, step.class.min(last_row) * chunks + chunk);
                let mut held = Registers::<S> {
                    sums: cast(sums.lanes[sum_at].0),
                    squares: if SQUARES { cast(squares[square_at].0) } else { Zeroable::zeroed() },
                    top_halves: if Self::SPLIT { cast(top_halves[square_at].0) } else { Zeroable::zeroed() },
                    extremes: if EXTREMES { cast(extremes[chunk].0) } else { Zeroable::zeroed() },
                };
                for pair in 0..step.len() / 2 {
                    let (a, b) = (
                        T::load(simd, step.chunk(2 * pair, chunk)),
                        T::load(simd, step.chunk(2 * pair + 1, chunk)),
                    );
                    Self::rows::<S, true>(simd, &mut held, a, b);
                }
                if step.len() % 2 == 1 {
                    let last = T::load(simd, step.chunk(step.len() - 1, chunk));
                    Self::rows::<S, false>(simd, &mut held, last, last);
                }
                sums.lanes[sum_at].0 = cast(held.sums);
                if SQUARES {
                    squares[square_at].0 = cast(held.squares);
                }
                if Self::SPLIT {
                    top_halves[square_at].0 = cast(held.top_halves);
                }
                if EXTREMES {
                    extremes[chunk].0 = cast(held.extremes);
                }
            }
        }
    }
}
