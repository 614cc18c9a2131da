//! Sums of (x − pivot)ᵖ in double precision.
//!
//! The pivot is a typical sample of its column, so an offset such as 10,000 ± 0.01 cancels before
//! anything is squared. Rounding then costs about √n · 2⁻⁵³ of each sum. On integers the pivot is whole,
//! so sums below 2⁵³ are exact.

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};
use sidelight_traces::{Sample, SampleType};

use super::tile::{Step, Tile};
use super::words::Words;
use super::{Aligned, CHUNK, Cells, Shape, exact_powers, lanewise};
use crate::isa::{InstructionSet, Kernel};
use crate::{Grouping, shift_sums};

pub(super) type Lanes = Aligned<[f64; CHUNK]>;

/// From here up, a double's lowest bit stands for 1.
const MANTISSA: f64 = (1u64 << 52) as f64;

/// One variable's power sums.
#[derive(Clone)]
pub(super) struct Powers {
    cells: Cells,
    /// The shape's degree.
    degree: usize,
    /// The lowest powers, which are kept elsewhere.
    skipped: usize,
    /// The powers that each class keeps: up to a degree that has a kernel.
    kept: usize,
    /// Cell × power.
    sums: Vec<Lanes>,
    /// By chunk, at degree 1 with totals.
    pooled_squares: Vec<Lanes>,
    extremes: Vec<[Lanes; 2]>,
}

impl Powers {
    pub fn new(shape: Shape, skipped: usize, cells: Cells) -> Self {
        let (degree, filled) = (shape.degree, |value| Aligned([value; CHUNK]));
        let (kept, if_totals) =
            (degree.next_power_of_two() - skipped, if shape.totals { cells.chunks } else { 0 });
        Self {
            cells,
            degree,
            skipped,
            kept,
            sums: bytemuck::zeroed_vec(cells.len() * kept),
            pooled_squares: vec![filled(0.0); if degree == 1 { if_totals } else { 0 }],
            extremes: vec![[filled(f64::INFINITY), filled(f64::NEG_INFINITY)]; if_totals],
        }
    }

    pub fn add<T: Sample>(
        &mut self,
        set: InstructionSet,
        tile: &Tile<T>,
        grouping: &Grouping,
        pivot: &[Lanes],
    ) {
        let (degree, are_squares_pooled) = (self.degree.next_power_of_two(), !self.pooled_squares.is_empty());
        let job = Job { into: self, tile, grouping, pivot };
        // Each keeps eight to twelve sums in registers: enough to hide the adders' latency.
        if const { exact_powers(T::TYPE) > 0 } {
            return match degree {
                4 => set.run(Add::<T, 4, 4>(job)),
                8 => set.run(Add::<T, 8, 1>(job)),
                _ => set.run(Add::<T, 16, 1>(job)),
            };
        }
        match degree {
            1 if !are_squares_pooled => set.run(Add::<T, 1, 8>(job)),
            1 | 2 => set.run(Add::<T, 2, 4>(job)),
            4 => set.run(Add::<T, 4, 2>(job)),
            8 => set.run(Add::<T, 8, 1>(job)),
            _ => set.run(Add::<T, 16, 1>(job)),
        }
    }

    /// The sums, as cell × power.
    pub fn lanes(&mut self) -> &mut [Lanes] {
        &mut self.sums
    }

    /// Adds sums whose pivot is greater by `shift`.
    /// `their_sums` gives those of a class, power and chunk, the skipped powers too.
    pub fn merge(
        &mut self,
        other: &Self,
        counts: &[u64],
        their_sums: impl Fn(usize, usize, usize) -> [f64; CHUNK],
        shift: &[[f64; CHUNK]],
    ) {
        let mut theirs = Vec::new();
        for (class, chunk) in
            (0..self.cells.len()).map(|cell| (cell / self.cells.chunks, cell % self.cells.chunks))
        {
            let ours = &mut self.sums[self.cells.at(class, chunk) * self.kept..];
            let (count, shift) = (counts[class] as f64, &shift[chunk]);
            theirs.clear();
            theirs.push([count; CHUNK]);
            theirs.extend((1..=self.degree).map(|power| their_sums(class, power, chunk)));
            if let Some(Aligned(pooled)) = self.pooled_squares.get_mut(chunk) {
                (0..CHUNK).for_each(|at| pooled[at] += shift[at] * (2.0 * theirs[1][at] + count * shift[at]));
            }
            shift_sums(&mut theirs, |sums, lower| lanewise(|at| sums[at] + shift[at] * lower[at]));
            for (Aligned(ours), moved) in ours.iter_mut().zip(&theirs[self.skipped + 1..]) {
                (0..CHUNK).for_each(|at| ours[at] += moved[at]);
            }
        }
        for (Aligned(ours), Aligned(theirs)) in self.pooled_squares.iter_mut().zip(&other.pooled_squares) {
            (0..CHUNK).for_each(|at| ours[at] += theirs[at]);
        }
        for ([low, high], [their_low, their_high]) in self.extremes.iter_mut().zip(&other.extremes) {
            low.0 = std::array::from_fn(|at| low.0[at].min(their_low.0[at]));
            high.0 = std::array::from_fn(|at| high.0[at].max(their_high.0[at]));
        }
    }

    #[inline(always)]
    pub fn sums(&self, class: usize, power: usize, chunk: usize) -> [f64; CHUNK] {
        self.sums[self.cells.at(class, chunk) * self.kept + power - 1 - self.skipped].0
    }

    /// All that is kept of a chunk, in the order in which it is saved.
    pub fn saved(&self, chunk: usize) -> impl Iterator<Item = &Lanes> {
        let extremes = self.extremes.get(chunk).into_iter().flatten();
        self.places(chunk).map(|at| &self.sums[at]).chain(self.pooled_squares.get(chunk)).chain(extremes)
    }

    fn places(&self, chunk: usize) -> impl Iterator<Item = usize> + use<> {
        let Self { cells, kept, degree, skipped, .. } = *self;
        (0..cells.classes).flat_map(move |class| (cells.at(class, chunk) * kept..).take(degree - skipped))
    }

    /// The opposite of [`Self::saved`].
    pub fn restore(&mut self, chunk: usize, saved: &mut impl Iterator<Item = [f64; CHUNK]>) {
        self.places(chunk).zip(&mut *saved).for_each(|(at, values)| self.sums[at].0 = values);
        let extremes = self.extremes.get_mut(chunk).into_iter().flatten();
        let totals = self.pooled_squares.get_mut(chunk).into_iter().chain(extremes);
        totals.zip(saved).for_each(|(place, values)| place.0 = values);
    }

    pub fn pooled_squares(&self, chunk: usize) -> [f64; CHUNK] {
        self.pooled_squares[chunk].0
    }

    pub fn extremes(&self, chunk: usize) -> [[f64; CHUNK]; 2] {
        self.extremes[chunk].map(|side| side.0)
    }
}

/// The first few samples, as one register of doubles.
#[inline(always)]
pub(super) fn widen<S: Words, T: Sample>(samples: &[T]) -> S::f64s {
    let mut register = [S::f64s::zeroed()];
    for (lane, value) in cast_slice_mut::<_, f64>(&mut register).iter_mut().enumerate() {
        *value = samples[lane].to_f64();
    }
    register[0]
}

/// What [`raised`] adds to a sample.
const fn rise<T: Sample>() -> f64 {
    match T::TYPE {
        SampleType::I8 => MANTISSA + 128.0,
        SampleType::I16 => MANTISSA + 32768.0,
        SampleType::U8 | SampleType::U16 => MANTISSA,
        _ => 0.0,
    }
}

/// [`widen`], plus [`rise`]. A short integer is written into a double's lowest bits, which is faster than converting it.
#[inline(always)]
fn raised<S: Words, T: Sample>(samples: &[T]) -> S::f64s {
    if exact_powers(T::TYPE) == 0 {
        return widen::<S, T>(samples);
    }
    let mut register = [S::f64s::zeroed()];
    for (lane, bits) in cast_slice_mut::<_, u64>(&mut register).iter_mut().enumerate() {
        let sample = match *bytemuck::bytes_of(&samples[lane]) {
            [first, second] => u16::from_ne_bytes([first, second]).into(),
            ref bytes => u64::from(bytes[0]),
        };
        *bits = rise::<T>().to_bits() ^ sample;
    }
    register[0]
}

struct Job<'a, T> {
    into: &'a mut Powers,
    tile: &'a Tile<'a, T>,
    grouping: &'a Grouping,
    pivot: &'a [Lanes],
}

/// Sums `POWERS` powers, `WIDTH` registers of columns at a time.
struct Add<'a, T, const POWERS: usize, const WIDTH: usize>(Job<'a, T>);

impl<T: Sample, const POWERS: usize, const WIDTH: usize> Add<'_, T, POWERS, WIDTH> {
    /// The sums over a step's rows of the registers from `first` on.
    #[inline(always)]
    fn registers<S: Words>(
        simd: S,
        step: &Step<T>,
        (chunk, first): (usize, usize),
        pivot: &[S::f64s],
        one: S::f64s,
    ) -> [[S::f64s; WIDTH]; POWERS] {
        let width = WIDTH.min(CHUNK / S::F64_LANES);
        let mut sums = [[simd.splat_f64s(0.0); WIDTH]; POWERS];
        for samples in step.chunks(chunk) {
            let samples = &samples[first * S::F64_LANES..][..width * S::F64_LANES];
            for at in 0..width {
                // The lower half of the powers are formed; each of the rest is one fused product of two of them.
                let sample = raised::<S, T>(&samples[at * S::F64_LANES..]);
                let mut lower = [simd.sub_f64s(sample, pivot[at]); POWERS];
                let formed = POWERS.div_ceil(2);
                for power in 0..formed {
                    if power > 0 {
                        lower[power] = simd.mul_f64s(lower[power / 2], lower[(power - 1) / 2]);
                    }
                    // Conversions share the adders, so with few powers the multipliers take one sum off them.
                    sums[power][at] = if POWERS <= 4 && power == 0 {
                        simd.mul_add_e_f64s(lower[0], one, sums[0][at])
                    } else {
                        simd.add_f64s(sums[power][at], lower[power])
                    };
                }
                for power in formed..POWERS {
                    sums[power][at] =
                        simd.mul_add_e_f64s(lower[formed - 1], lower[power - formed], sums[power][at]);
                }
            }
        }
        sums
    }
}

impl<T: Sample, const POWERS: usize, const WIDTH: usize> Kernel for Add<'_, T, POWERS, WIDTH> {
    #[inline(always)]
    fn run<S: Words>(self, simd: S) {
        let Job { into, tile, grouping, pivot } = self.0;
        let (registers, kept, span) = (CHUNK / S::F64_LANES, into.kept, tile.chunks.clone());
        let (width, one) = (WIDTH.min(registers), simd.splat_f64s(std::hint::black_box(1.0)));
        let raise = |pivot: &Lanes| Aligned(lanewise(|at| pivot.0[at] + rise::<T>()));
        let pivot: Vec<Lanes> = pivot[span.clone()].iter().map(raise).collect();
        // Samples are compared in their own type, of which a register holds the most.
        let mut bounds: Vec<[[T; CHUNK]; 2]> = Vec::new();
        let has_extremes = exact_powers(T::TYPE) == 0 && !into.extremes.is_empty();
        tile.steps(
            grouping,
            #[inline(always)]
            |step| {
                if has_extremes && bounds.is_empty() {
                    bounds.extend(span.clone().map(|chunk| [*step.chunk(0, chunk); 2]));
                }
                let cells = &mut into.sums[into.cells.at(step.class, span.start) * kept..];
                for (chunk, cell) in span.clone().zip(cells.chunks_exact_mut(kept)) {
                    step.prefetch(chunk);
                    if let Some(bounds) = bounds.get_mut(chunk - span.start).filter(|_| has_extremes) {
                        widen_bounds(bounds, step.chunks(chunk));
                    }
                    let (pivot, mut squares) = (
                        &pivot[chunk - span.start].0,
                        into.pooled_squares.get_mut(chunk).filter(|_| POWERS == 2),
                    );
                    for first in (0..registers / width).map(|part| part * width) {
                        let pivot = &cast_slice(pivot)[first..][..width];
                        let sums = Self::registers(simd, &step, (chunk, first), pivot, one);
                        for (power, sums) in sums[exact_powers(T::TYPE)..].iter().enumerate() {
                            let pooled = squares.as_deref_mut().filter(|_| power == 1);
                            let totals = cast_slice_mut(&mut pooled.unwrap_or_else(|| &mut cell[power]).0);
                            for (total, &sum) in totals[first..][..width].iter_mut().zip(sums) {
                                *total = simd.add_f64s(*total, sum);
                            }
                        }
                    }
                }
            },
        );
        for ([low, high], [least, greatest]) in into.extremes.iter_mut().skip(span.start).zip(bounds) {
            low.0 = lanewise(|at| low.0[at].min(least[at].to_f64()));
            high.0 = lanewise(|at| high.0[at].max(greatest[at].to_f64()));
        }
    }
}

#[inline(always)]
fn widen_bounds<'a, T: Sample>(bounds: &mut [[T; CHUNK]; 2], rows: impl Iterator<Item = &'a [T; CHUNK]>) {
    let [mut low, mut high] = *bounds;
    for row in rows {
        low = lanewise(|at| if low[at] < row[at] { low[at] } else { row[at] });
        high = lanewise(|at| if high[at] > row[at] { high[at] } else { row[at] });
    }
    *bounds = [low, high];
}
