//! Sums of (x − pivot)ᵖ in double precision.
//!
//! The pivot is a typical sample of its column, so an offset such as 10,000 ± 0.01 cancels before
//! anything is squared. Rounding then costs about √n · 2⁻⁵³ of each sum. On integers the pivot is whole,
//! so sums below 2⁵³ are exact.

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};
use sidelight_traces::Sample;

use super::tile::{STREAMS, Step, Tile};
use super::words::Words;
use super::{Aligned, CHUNK, Shape};
use crate::Grouping;
use crate::isa::{InstructionSet, Kernel};

pub(super) type Lanes = Aligned<[f64; CHUNK]>;

/// One variable's power sums.
#[derive(Clone)]
pub(super) struct Powers {
    chunks: usize,
    /// The powers that each class keeps: the shape's degree, rounded up to one that has a kernel.
    degree: usize,
    /// Class × chunk × power.
    sums: Vec<Lanes>,
    /// By chunk, at degree 1 with totals.
    pooled_squares: Vec<Lanes>,
    extremes: Vec<[Lanes; 2]>,
}

impl Powers {
    pub fn new(shape: Shape, chunks: usize) -> Self {
        let (degree, filled) = (shape.degree.next_power_of_two(), |value| Aligned([value; CHUNK]));
        let if_totals = if shape.totals { chunks } else { 0 };
        Self {
            chunks,
            degree,
            sums: vec![filled(0.0); shape.classes * chunks * degree],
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
        let (degree, totals) = (self.degree, !self.extremes.is_empty());
        let job = Job { into: self, tile, grouping, pivot };
        // Each keeps about eight sums in registers: enough to hide the adders' latency.
        match degree {
            1 if totals => set.run(Add::<T, 2, 2, true>(job)),
            1 => set.run(Add::<T, 1, 8, false>(job)),
            2 if totals => set.run(Add::<T, 2, 2, true>(job)),
            2 => set.run(Add::<T, 2, 4, false>(job)),
            4 if totals => set.run(Add::<T, 4, 2, true>(job)),
            4 => set.run(Add::<T, 4, 2, false>(job)),
            8 if totals => set.run(Add::<T, 8, 1, true>(job)),
            8 => set.run(Add::<T, 8, 1, false>(job)),
            _ => set.run(Add::<T, 16, 1, true>(job)),
        }
    }

    /// The sums, as class × chunk × power.
    pub fn lanes(&mut self) -> &mut [Lanes] {
        &mut self.sums
    }

    /// Adds sums whose pivot is greater by `shift`, expanding ((x − theirs) + shift)ᵖ binomially.
    pub fn merge(&mut self, other: &Self, counts: &[u64], shift: &[[f64; CHUNK]]) {
        let cells = self.sums.chunks_exact_mut(self.degree).zip(other.sums.chunks_exact(self.degree));
        for (cell, (ours, theirs)) in cells.enumerate() {
            let (count, chunk) = (counts[cell / self.chunks] as f64, cell % self.chunks);
            let shift = &shift[chunk];
            if let Some(Aligned(pooled)) = self.pooled_squares.get_mut(chunk) {
                (0..CHUNK)
                    .for_each(|at| pooled[at] += shift[at] * (2.0 * theirs[0].0[at] + count * shift[at]));
            }
            for (power, Aligned(ours)) in (1..).zip(ours) {
                // Horner's rule in the shift, over the terms C(p, k) · Σ(x − theirs)ᵏ.
                let (mut moved, mut choose) = ([count; CHUNK], 1.0);
                for (lower, Aligned(theirs)) in (1..=power).zip(theirs) {
                    choose = choose * f64::from(power + 1 - lower) / f64::from(lower);
                    (0..CHUNK).for_each(|at| moved[at] = moved[at] * shift[at] + choose * theirs[at]);
                }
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
        self.sums[(class * self.chunks + chunk) * self.degree + power - 1].0
    }

    pub fn pooled_squares(&self, chunk: usize) -> [f64; CHUNK] {
        self.pooled_squares[chunk].0
    }

    pub fn extremes(&self, chunk: usize) -> [[f64; CHUNK]; 2] {
        self.extremes[chunk].map(|side| side.0)
    }
}

struct Job<'a, T> {
    into: &'a mut Powers,
    tile: &'a Tile<'a, T>,
    grouping: &'a Grouping,
    pivot: &'a [Lanes],
}

/// Sums `POWERS` powers, `WIDTH` registers of columns at a time.
struct Add<'a, T, const POWERS: usize, const WIDTH: usize, const EXTREMES: bool>(Job<'a, T>);

impl<T: Sample, const POWERS: usize, const WIDTH: usize, const EXTREMES: bool>
    Add<'_, T, POWERS, WIDTH, EXTREMES>
{
    /// The sums over a step's rows of the registers from `first` on. It widens `extremes` in place.
    #[inline(always)]
    fn registers<S: Words>(
        simd: S,
        step: &Step<T>,
        (rows, chunk, first): (usize, usize, usize),
        pivot: &[S::f64s],
        extremes: &mut [[S::f64s; WIDTH]; 2],
    ) -> [[S::f64s; WIDTH]; POWERS] {
        let width = WIDTH.min(CHUNK / S::F64_LANES);
        let mut sums = [[simd.splat_f64s(0.0); WIDTH]; POWERS];
        for row in 0..rows.min(STREAMS) {
            let samples = &step.chunk(row, chunk)[first * S::F64_LANES..][..width * S::F64_LANES];
            for at in 0..width {
                let mut sample = [S::f64s::zeroed()];
                for (lane, value) in cast_slice_mut::<_, f64>(&mut sample).iter_mut().enumerate() {
                    *value = samples[at * S::F64_LANES + lane].to_f64();
                }
                if EXTREMES {
                    extremes[0][at] = simd.min_f64s(extremes[0][at], sample[0]);
                    extremes[1][at] = simd.max_f64s(extremes[1][at], sample[0]);
                }
                // The lower half of the powers are formed; each of the rest is one fused product of two of them.
                let mut lower = [simd.sub_f64s(sample[0], pivot[at]); POWERS];
                let formed = POWERS.div_ceil(2);
                for power in 0..formed {
                    if power > 0 {
                        lower[power] = simd.mul_f64s(lower[power / 2], lower[(power - 1) / 2]);
                    }
                    // Conversions share the adders, so with few powers the multipliers take one sum off them.
                    sums[power][at] = if POWERS == 4 && power == 1 {
                        simd.mul_add_e_f64s(lower[0], lower[0], sums[1][at])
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

impl<T: Sample, const POWERS: usize, const WIDTH: usize, const EXTREMES: bool> Kernel
    for Add<'_, T, POWERS, WIDTH, EXTREMES>
{
    #[inline(always)]
    fn run<S: Words>(self, simd: S) {
        let Job { into, tile, grouping, pivot } = self.0;
        let (registers, degree) = (CHUNK / S::F64_LANES, into.degree);
        let width = WIDTH.min(registers);
        let mut unkept = [Aligned([0.0; CHUNK]); 2];
        tile.steps(
            grouping,
            #[inline(always)]
            |step| {
                for chunk in tile.chunks.clone() {
                    step.prefetch(chunk);
                    let cell = &mut into.sums[(step.class * into.chunks + chunk) * degree..][..degree];
                    let kept = into.extremes.get_mut(chunk).unwrap_or(&mut unkept);
                    for part in 0..registers / width {
                        let first = part * width;
                        let mut extremes = [[S::f64s::zeroed(); WIDTH]; 2];
                        for side in 0..2 * usize::from(EXTREMES) {
                            extremes[side][..width]
                                .copy_from_slice(&cast_slice(&kept[side].0)[first..][..width]);
                        }
                        let pivot = &cast_slice(&pivot[chunk].0)[first..][..width];
                        // A constant count unrolls the usual case.
                        let sums = if step.len == STREAMS && POWERS <= 8 {
                            Self::registers(simd, &step, (STREAMS, chunk, first), pivot, &mut extremes)
                        } else {
                            Self::registers(simd, &step, (step.len, chunk, first), pivot, &mut extremes)
                        };
                        for (power, sums) in sums.iter().enumerate() {
                            let pooled = POWERS == 2 && power >= degree;
                            let totals =
                                if pooled { &mut into.pooled_squares[chunk] } else { &mut cell[power] };
                            for (total, &sum) in
                                cast_slice_mut(&mut totals.0)[first..][..width].iter_mut().zip(sums)
                            {
                                *total = simd.add_f64s(*total, sum);
                            }
                        }
                        for side in 0..2 * usize::from(EXTREMES) {
                            cast_slice_mut(&mut kept[side].0)[first..][..width]
                                .copy_from_slice(&extremes[side][..width]);
                        }
                    }
                }
            },
        );
    }
}
