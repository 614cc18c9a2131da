//! The kernel that adds 8-bit and 16-bit samples, and their squares, to the lanes of [`super::exact`].

use std::ops::Range;

use bytemuck::{Zeroable, cast_slice, cast_slice_mut, pod_read_unaligned};
use sidelight_traces::Sample;

use super::tile::{STREAMS, Step, Tile};
use super::words::{Narrow, Wide, Words};
use super::{Aligned, CHUNK};
use crate::Grouping;
use crate::isa::Kernel;

pub(super) trait Short: Sample {
    /// What is taken off each sample to make it signed.
    const OFFSET: i32;

    /// One register of a chunk whose samples are signed already.
    #[inline(always)]
    fn load_signed<S: Words>(simd: S, chunk: &[Self; CHUNK], register: usize) -> S::Vector {
        let bytes = cast_slice(&chunk[register * S::LANES..][..S::LANES]);
        if size_of::<Self>() == 1 { simd.extend(bytes) } else { pod_read_unaligned(bytes) }
    }

    /// One register of a chunk.
    #[inline(always)]
    fn load<S: Words>(simd: S, chunk: &[Self; CHUNK], register: usize) -> S::Vector {
        let words = Self::load_signed(simd, chunk, register);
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

/// Lanes to add to. Those that a variable does not keep are empty.
#[derive(Default)]
pub(super) struct Planes<'a> {
    pub sums: &'a mut [Aligned<Wide>],
    pub squares: &'a mut [Aligned<Wide>],
    pub top_halves: &'a mut [Aligned<Wide>],
    pub extremes: &'a mut [Aligned<[Narrow; 2]>],
}

impl Planes<'_> {
    /// Adds one register of a few rows to a cell. The compiler drops whatever the constants leave unused.
    #[inline(always)]
    pub fn add<S: Words, T, const SQUARES: bool, const EXTREMES: bool>(
        &mut self,
        simd: S,
        (cell, register): (usize, usize),
        rows: usize,
        load: impl Fn(usize) -> S::Vector,
    ) {
        let zero = S::Vector::zeroed();
        let (mut sums, mut squares, mut top_halves) = ([zero; 2], [zero; 2], [zero; 2]);
        let (mut least, mut greatest) = (load(0), load(0));
        for pair in 0..STREAMS / 2 {
            if 2 * pair >= rows {
                break;
            }
            let (a, paired) = (load(2 * pair), 2 * pair + 1 < rows);
            let b = if paired { load(2 * pair + 1) } else { a };
            (least, greatest) = (simd.min16(least, simd.min16(a, b)), simd.max16(greatest, simd.max16(a, b)));
            let b = if paired { b } else { zero };
            let (sum, square) = (simd.sums(a, b), simd.squares(a, b));
            for half in 0..2 {
                sums[half] = simd.add32(sums[half], sum[half]);
                squares[half] = simd.add32(squares[half], square[half]);
                top_halves[half] = simd.add32(top_halves[half], simd.top_half(square[half]));
            }
        }
        add_to(simd, &mut self.sums[cell], register, sums);
        if SQUARES {
            add_to(simd, &mut self.squares[cell], register, squares);
        }
        if SQUARES && size_of::<T>() == 2 {
            add_to(simd, &mut self.top_halves[cell], register, top_halves);
        }
        if EXTREMES {
            let [low, high] = &mut self.extremes[cell].0;
            let (low, high) = (&mut cast_slice_mut(low)[register], &mut cast_slice_mut(high)[register]);
            (*low, *high) = (simd.min16(*low, least), simd.max16(*high, greatest));
        }
    }
}

#[inline(always)]
pub(super) fn add_to<S: Words>(simd: S, lanes: &mut Aligned<Wide>, register: usize, halves: [S::Vector; 2]) {
    let vectors: &mut [S::Vector] = cast_slice_mut(&mut lanes.0);
    for (half, terms) in halves.into_iter().enumerate() {
        let sums = &mut vectors[half * (CHUNK / S::LANES) + register];
        *sums = simd.add32(*sums, terms);
    }
}

/// Adds a tile to lanes that are kept as class × chunk.
pub(super) struct Add<'a, T, const SQUARES: bool, const EXTREMES: bool> {
    pub into: Planes<'a>,
    pub chunks: usize,
    pub tile: &'a Tile<'a, T>,
    pub grouping: &'a Grouping,
}

impl<T: Short, const SQUARES: bool, const EXTREMES: bool> Add<'_, T, SQUARES, EXTREMES> {
    #[inline(always)]
    fn step<S: Words>(simd: S, step: &Step<T>, rows: usize, chunks: Range<usize>, into: &mut Planes) {
        for chunk in chunks {
            step.prefetch(chunk);
            for register in 0..CHUNK / S::LANES {
                into.add::<S, T, SQUARES, EXTREMES>(
                    simd,
                    (chunk, register),
                    rows,
                    #[inline(always)]
                    |row| T::load(simd, step.chunk(row, chunk), register),
                );
            }
        }
    }
}

impl<T: Short, const SQUARES: bool, const EXTREMES: bool> Kernel for Add<'_, T, SQUARES, EXTREMES> {
    #[inline(always)]
    fn run<S: Words>(self, simd: S) {
        let Self { into: Planes { sums, squares, top_halves, extremes }, chunks, tile, grouping } = self;
        let (span, is_split) = (tile.chunks.clone(), SQUARES && size_of::<T>() == 2);
        tile.steps(
            grouping,
            #[inline(always)]
            |step| {
                // Pooled squares have one row for all classes.
                let square_row = (step.class * chunks).min(squares.len().saturating_sub(chunks));
                // Equal lengths let the compiler check the bounds once a step.
                let mut row = Planes {
                    sums: &mut sums[step.class * chunks..][..span.end],
                    squares: if SQUARES { &mut squares[square_row..][..span.end] } else { &mut [] },
                    top_halves: if is_split { &mut top_halves[square_row..][..span.end] } else { &mut [] },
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
