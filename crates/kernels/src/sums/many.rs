//! Sums for many variables at once, as SNR, CPA and the tests of all key bytes need.
//!
//! Each variable reads the batch again in its own order, so the batch is copied into columns that
//! are at most a cache line wide, and all variables use a column while it is in cache. A class's rows
//! come in groups of eight, filled up with a row of zeros: no branch then depends on the labels,
//! and the processor runs far enough ahead to hide the scattered reads.

#![allow(unsafe_code)]

use std::cell::RefCell;

use bytemuck::{Pod, Zeroable, cast, cast_mut, cast_slice_mut};
use ndarray::{ArrayView2, s};
use sidelight_traces::Sample;

use super::powers::{Lanes, widen};
use super::short::{Planes, Short, add_to};
use super::words::Words;
use super::{CHUNK, chunk_start, lanewise};
use crate::grouping::{GROUP, ROW_STEP, Segment};
use crate::isa::{InstructionSet, Kernel};
use crate::{Grouping, prefetch, spans};

/// The size of the copy, which should stay in the last cache.
const COPY_BYTES: usize = 1 << 20;
/// How many rows ahead the copy asks for its samples.
const AHEAD: isize = 24;

thread_local! {
    /// Kept between batches, since fresh pages cost more than filling them does.
    static COPY: RefCell<Vec<u8>> = RefCell::default();
}

/// How samples of type `T` are laid out in lines, and added from there.
pub(super) trait Layout<T> {
    /// A cache line of one row, or half of one.
    type Line: Pod;
    /// The lines that one chunk of a row takes.
    const LINES: usize;
    /// One variable's sums, by cell.
    type Sums<'a>: Default;

    /// What is taken off each sample of a chunk.
    type Origin;

    fn origin(pivot: &Lanes) -> Self::Origin;

    /// One of a chunk's lines.
    fn line(samples: &[T; CHUNK], origin: &Self::Origin, line: usize) -> Self::Line;

    /// Adds that line of a group's rows to a cell.
    fn add<S: Words>(
        simd: S,
        rows: [&Self::Line; GROUP],
        line: usize,
        sums: &mut Self::Sums<'_>,
        cell: usize,
    );
}

/// A closure takes an attribute only as an argument.
#[inline(always)]
fn inlined<R>(closure: impl Fn(usize) -> R) -> impl Fn(usize) -> R {
    closure
}

#[inline(always)]
fn part<P: Pod>(line: &impl Pod, index: usize) -> P {
    bytemuck::pod_read_unaligned(&bytemuck::bytes_of(line)[index * size_of::<P>()..][..size_of::<P>()])
}

/// 8-bit and 16-bit samples, with the top bit of unsigned ones flipped to make them signed. Their sums are exact.
pub(super) struct Integers;

impl<T: Short> Layout<T> for Integers {
    type Line = [T; CHUNK];
    const LINES: usize = 1;
    type Sums<'a> = Planes<'a>;
    type Origin = ();

    fn origin(_: &Lanes) {}

    #[inline(always)]
    fn line(samples: &[T; CHUNK], (): &(), _: usize) -> Self::Line {
        let (mut line, top_bits) =
            (*samples, T::OFFSET as u16 * if size_of::<T>() == 1 { 0x0101 } else { 1 });
        for pair in bytemuck::bytes_of_mut(&mut line).as_chunks_mut().0 {
            *pair = (u16::from_ne_bytes(*pair) ^ top_bits).to_ne_bytes();
        }
        line
    }

    #[inline(always)]
    fn add<S: Words>(simd: S, rows: [&Self::Line; GROUP], _: usize, sums: &mut Planes, cell: usize) {
        for register in 0..CHUNK / S::LANES {
            let load = inlined(
                #[inline(always)]
                |row| T::load_signed(simd, rows[row], register),
            );
            if !sums.squares.is_empty() {
                sums.add::<S, T, true, false>(simd, (cell, register), GROUP, load);
            } else if size_of::<T>() == 2 {
                sums.add::<S, T, false, false>(simd, (cell, register), GROUP, load);
            } else {
                // Four 8-bit samples fit 16 bits.
                let mut fours: [S::Vector; 2] = Zeroable::zeroed();
                for row in 0..GROUP {
                    fours[row % 2] = cast(simd.add_i16s(cast(fours[row % 2]), cast(load(row))));
                }
                add_to(simd, &mut sums.sums[cell], register, simd.sums(fours[0], fours[1]));
            }
        }
    }
}

/// `f32` samples less the pivot. A group is added in single precision, which costs about 10⁻⁷ of the samples'
/// spread in each, and then goes into double precision. Only means are made of these sums, so nothing cancels later.
pub(super) struct Singles;

impl Layout<f32> for Singles {
    type Line = [f32; 16];
    const LINES: usize = 2;
    type Sums<'a> = &'a mut [Lanes];
    type Origin = [f32; CHUNK];

    fn origin(pivot: &Lanes) -> Self::Origin {
        lanewise(|at| pivot.0[at] as f32)
    }

    #[inline(always)]
    fn line(samples: &[f32; CHUNK], origin: &Self::Origin, line: usize) -> Self::Line {
        lanewise(|at| samples[at] - origin[at]).as_chunks().0[line]
    }

    #[inline(always)]
    fn add<S: Words>(simd: S, rows: [&Self::Line; GROUP], line: usize, sums: &mut &mut [Lanes], cell: usize) {
        let sums = &mut cast_mut::<_, [[f64; 16]; 2]>(&mut sums[cell].0)[line];
        for (register, sums) in cast_slice_mut::<_, [S::f64s; 2]>(sums).iter_mut().enumerate() {
            let mut halves: [S::f32s; 2] = [part(rows[0], register), part(rows[1], register)];
            for (index, &row) in rows.iter().enumerate().skip(2) {
                halves[index % 2] = simd.add_f32s(halves[index % 2], part(row, register));
            }
            let group = [simd.add_f32s(halves[0], halves[1])];
            for (half, sum) in sums.iter_mut().enumerate() {
                *sum = simd
                    .add_f64s(*sum, widen::<S, f32>(&bytemuck::cast_slice(&group)[half * S::F64_LANES..]));
            }
        }
    }
}

/// Any samples, in double precision and less the pivot.
pub(super) struct Doubles;

impl<T: Sample> Layout<T> for Doubles {
    type Line = [f64; 8];
    const LINES: usize = 4;
    type Sums<'a> = &'a mut [Lanes];
    type Origin = Lanes;

    fn origin(pivot: &Lanes) -> Lanes {
        *pivot
    }

    #[inline(always)]
    fn line(samples: &[T; CHUNK], pivot: &Lanes, line: usize) -> Self::Line {
        let mut values = [0.0; 8];
        for (at, value) in (8 * line..).zip(&mut values) {
            *value = samples[at].to_f64() - pivot.0[at];
        }
        values
    }

    #[inline(always)]
    fn add<S: Words>(simd: S, rows: [&Self::Line; GROUP], line: usize, sums: &mut &mut [Lanes], cell: usize) {
        let sums: &mut [S::f64s] = cast_slice_mut(&mut cast_mut::<_, [[f64; 8]; 4]>(&mut sums[cell].0)[line]);
        for (register, sum) in sums.iter_mut().enumerate() {
            let held = rows[1..]
                .iter()
                .fold(part(rows[0], register), |held, &row| simd.add_f64s(held, part(row, register)));
            *sum = simd.add_f64s(*sum, held);
        }
    }
}

/// One variable's grouping, and its sums, whose cells are chunk × class.
pub(super) type Target<'a, Sums> = (&'a Grouping, Sums);

struct Add<'a, 'b, T, L: Layout<T>> {
    values: ArrayView2<'a, T>,
    pivot: &'a [Lanes],
    targets: &'a mut [Target<'b, L::Sums<'b>>],
    copy: &'a mut Vec<u8>,
}

/// Adds a batch that is at least a chunk wide to all the targets.
pub(super) fn add<'a, T: Sample, L: Layout<T>>(
    set: InstructionSet,
    values: ArrayView2<T>,
    pivot: &[Lanes],
    targets: &mut [Target<'a, L::Sums<'a>>],
) {
    assert!(
        targets.iter().all(|(grouping, _)| grouping.batch_rows() == values.nrows()),
        "a grouping is of another batch"
    );
    // Threads that share the groupings start at different ones, and so share the work of sorting too.
    let first = rayon::current_thread_index().unwrap_or(0) * targets.len() / rayon::current_num_threads();
    targets[first..].iter().for_each(|(grouping, _)| _ = grouping.segments());
    COPY.with_borrow_mut(|copy| set.run(Add::<T, L> { values: values.view(), pivot, targets, copy }));
}

impl<T: Sample, L: Layout<T>> Kernel for Add<'_, '_, T, L> {
    #[inline(always)]
    fn run<S: Words>(self, simd: S) {
        let Self { values, pivot, targets, copy } = self;
        let (columns, chunks, segments) = (values.ncols(), pivot.len(), targets[0].0.segments());
        // A length that is no power of two keeps the columns' rows out of each other's cache sets.
        let length = (segments[0].rows.len() + 1).next_multiple_of(4) + 2;
        let together =
            (COPY_BYTES / (size_of::<L::Line>() * L::LINES * length)).clamp(1, 16 / L::LINES).min(chunks);
        let bytes = together * L::LINES * length * size_of::<L::Line>();
        copy.resize(copy.len().max(bytes + 64), 0);
        let start = copy.as_ptr().addr().wrapping_neg() % 64;
        let copy: &mut [L::Line] = cast_slice_mut(&mut copy[start..][..bytes]);
        for span in spans(0..chunks, together) {
            let origins: Vec<_> = pivot[span.clone()].iter().map(L::origin).collect();
            for (segment, Segment { rows, .. }) in segments.iter().enumerate() {
                for (index, row) in values.slice(s![rows.clone(), ..]).outer_iter().enumerate() {
                    let row = row.to_slice().expect("a batch's samples are adjacent");
                    let ahead = row.as_ptr().wrapping_offset(AHEAD * values.strides()[0]);
                    prefetch(ahead.wrapping_add(chunk_start(span.start, columns)));
                    for (place, (chunk, origin)) in span.clone().zip(&origins).enumerate() {
                        let start = chunk_start(chunk, columns);
                        let samples = row[start..].first_chunk().expect("the batch is a chunk wide");
                        for line in 0..L::LINES {
                            prefetch(ahead.wrapping_add(start + (line + 1) * CHUNK / L::LINES - 1));
                            copy[(place * L::LINES + line) * length + index] = L::line(samples, origin, line);
                        }
                    }
                }
                for (place, column) in copy.chunks_exact_mut(length).take(span.len() * L::LINES).enumerate() {
                    let (chunk, line) = (span.start + place / L::LINES, place % L::LINES);
                    column[rows.len()] = Zeroable::zeroed();
                    for (grouping, sums) in targets.iter_mut() {
                        let (segment, first_cell) =
                            (&grouping.segments()[segment], chunk * grouping.classes());
                        add_segment::<S, T, L>(simd, segment, column, line, (sums, first_cell));
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn add_segment<S: Words, T, L: Layout<T>>(
    simd: S,
    segment: &Segment,
    column: &[L::Line],
    line: usize,
    (lent, first_cell): (&mut L::Sums<'_>, usize),
) {
    assert!(column.len() > segment.rows.len());
    // As a local, its slices stay in registers.
    let mut sums = std::mem::take(lent);
    for (group, &class) in segment.groups.iter().zip(&segment.classes) {
        let mut lines = [&column[0]; GROUP];
        for (line, &row) in lines.iter_mut().zip(group) {
            // SAFETY: a group holds `ROW_STEP` times a row that is at most the segment's length, and the column is longer.
            *line =
                unsafe { &*column.as_ptr().byte_add(usize::from(row) * (size_of::<L::Line>() / ROW_STEP)) };
        }
        L::add(simd, lines, line, &mut sums, first_cell + class as usize);
    }
    *lent = sums;
}
