//! Plain sums for many variables at once, as SNR and CPA on all key bytes need.
//!
//! Each variable reads the batch again in its own order, so the batch is copied into columns that
//! are at most a cache line wide, and all variables use a column while it is in cache. A class's rows
//! come in groups of eight, filled up with a row of zeros: no branch then depends on the labels,
//! and the processor runs far enough ahead to hide the scattered reads.

#![allow(unsafe_code)]

use std::cell::RefCell;

use bytemuck::{Pod, Zeroable, cast, cast_mut, cast_ref, cast_slice, cast_slice_mut};
use ndarray::ArrayView2;
use sidelight_traces::Sample;

use super::exact::Short;
use super::powers::Lanes;
use super::words::{Wide, Words};
use super::{Aligned, CHUNK, chunk_start};
use crate::grouping::{GROUP, Group};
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
    /// One class's sums of one chunk.
    type Sums;

    /// One of a chunk's lines.
    fn line<S: Words>(simd: S, samples: &[T; CHUNK], pivot: &Lanes, line: usize) -> Self::Line;

    /// Adds that line of a group's rows, of which `real` are not the row of zeros.
    fn add<S: Words>(
        simd: S,
        rows: [&Self::Line; GROUP],
        real: f64,
        pivot: &Lanes,
        line: usize,
        sums: &mut Self::Sums,
    );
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
    type Sums = Aligned<Wide>;

    #[inline(always)]
    fn line<S: Words>(_: S, samples: &[T; CHUNK], _: &Lanes, _: usize) -> Self::Line {
        let (mut line, top_bits) =
            (*samples, T::OFFSET as u16 * if size_of::<T>() == 1 { 0x0101 } else { 1 });
        for pair in bytemuck::bytes_of_mut(&mut line).as_chunks_mut().0 {
            *pair = (u16::from_ne_bytes(*pair) ^ top_bits).to_ne_bytes();
        }
        line
    }

    #[inline(always)]
    fn add<S: Words>(
        simd: S,
        rows: [&Self::Line; GROUP],
        _: f64,
        _: &Lanes,
        _: usize,
        sums: &mut Self::Sums,
    ) {
        let (sums, registers): (&mut [S::Vector], _) = (cast_slice_mut(&mut sums.0), CHUNK / S::LANES);
        for register in 0..registers {
            let mut held = [sums[register], sums[registers + register]];
            if size_of::<T>() == 1 {
                // Four 8-bit samples fit 16 bits.
                let mut fours: [S::Vector; 2] = Zeroable::zeroed();
                for (index, row) in rows.into_iter().enumerate() {
                    let words = simd.extend(&bytemuck::bytes_of(row)[register * S::LANES..][..S::LANES]);
                    fours[index % 2] = cast(simd.add_i16s(cast(fours[index % 2]), cast(words)));
                }
                let wide = simd.sums(fours[0], fours[1]);
                held = [simd.add32(held[0], wide[0]), simd.add32(held[1], wide[1])];
            } else {
                for &[a, b] in rows.as_chunks().0 {
                    let wide = simd.sums(part(a, register), part(b, register));
                    held = [simd.add32(held[0], wide[0]), simd.add32(held[1], wide[1])];
                }
            }
            [sums[register], sums[registers + register]] = held;
        }
    }
}

/// `f32` samples as they are. Double precision has 29 bits to spare for adding eight of them, so the
/// pivot can come off afterwards.
pub(super) struct Singles;

impl Layout<f32> for Singles {
    type Line = [f32; 16];
    const LINES: usize = 2;
    type Sums = Lanes;

    #[inline(always)]
    fn line<S: Words>(_: S, samples: &[f32; CHUNK], _: &Lanes, line: usize) -> Self::Line {
        samples.as_chunks().0[line]
    }

    #[inline(always)]
    fn add<S: Words>(
        simd: S,
        rows: [&Self::Line; GROUP],
        real: f64,
        pivot: &Lanes,
        line: usize,
        sums: &mut Lanes,
    ) {
        let sums: &mut [S::f64s] = cast_slice_mut(&mut cast_mut::<_, [[f64; 16]; 2]>(&mut sums.0)[line]);
        let pivot: &[S::f64s] = cast_slice(&cast_ref::<_, [[f64; 16]; 2]>(&pivot.0)[line]);
        // Conversions share the adders, so the sums go to the multipliers.
        let one = simd.splat_f64s(std::hint::black_box(1.0));
        for (register, (sum, &pivot)) in sums.iter_mut().zip(pivot).enumerate() {
            let mut held = [simd.mul_f64s(pivot, simd.splat_f64s(-real)), simd.splat_f64s(0.0)];
            for (index, row) in rows.into_iter().enumerate() {
                let mut widened = [S::f64s::zeroed()];
                for (lane, value) in cast_slice_mut::<_, f64>(&mut widened).iter_mut().enumerate() {
                    *value = row[register * S::F64_LANES + lane].into();
                }
                held[index / 4] = if index == 4 {
                    widened[0]
                } else {
                    simd.mul_add_e_f64s(widened[0], one, held[index / 4])
                };
            }
            *sum = simd.add_f64s(*sum, simd.add_f64s(held[0], held[1]));
        }
    }
}

/// Any samples, in double precision and less the pivot.
pub(super) struct Doubles;

impl<T: Sample> Layout<T> for Doubles {
    type Line = [f64; 8];
    const LINES: usize = 4;
    type Sums = Lanes;

    #[inline(always)]
    fn line<S: Words>(_: S, samples: &[T; CHUNK], pivot: &Lanes, line: usize) -> Self::Line {
        let mut values = [0.0; 8];
        for (at, value) in (8 * line..).zip(&mut values) {
            *value = samples[at].to_f64() - pivot.0[at];
        }
        values
    }

    #[inline(always)]
    fn add<S: Words>(simd: S, rows: [&Self::Line; GROUP], _: f64, _: &Lanes, line: usize, sums: &mut Lanes) {
        let sums: &mut [S::f64s] = cast_slice_mut(&mut cast_mut::<_, [[f64; 8]; 4]>(&mut sums.0)[line]);
        for (register, sum) in sums.iter_mut().enumerate() {
            let held = rows[1..]
                .iter()
                .fold(part(rows[0], register), |held, &row| simd.add_f64s(held, part(row, register)));
            *sum = simd.add_f64s(*sum, held);
        }
    }
}

/// One variable's grouping, and its sums as class × chunk.
pub(super) type Target<'a, Sums> = (&'a Grouping, &'a mut [Sums]);

struct Add<'a, 'b, T, L: Layout<T>> {
    values: ArrayView2<'a, T>,
    pivot: &'a [Lanes],
    targets: &'a mut [Target<'b, L::Sums>],
    copy: &'a mut Vec<u8>,
}

/// Adds a batch that is at least a chunk wide to all the targets.
pub(super) fn add<T: Sample, L: Layout<T>>(
    set: InstructionSet,
    values: ArrayView2<T>,
    pivot: &[Lanes],
    targets: &mut [Target<L::Sums>],
) {
    assert!(
        targets.iter().all(|(grouping, _)| grouping.batch_rows() == values.nrows()),
        "a grouping is of another batch"
    );
    COPY.with_borrow_mut(|copy| set.run(Add::<T, L> { values: values.view(), pivot, targets, copy }));
}

impl<T: Sample, L: Layout<T>> Kernel for Add<'_, '_, T, L> {
    #[inline(always)]
    fn run<S: Words>(self, simd: S) {
        let Self { values, pivot, targets, copy } = self;
        let ((rows, columns), chunks) = (values.dim(), pivot.len());
        // A length that is no power of two keeps the columns' rows out of each other's cache sets.
        let length = (rows + 1).next_multiple_of(4) + 2;
        let together =
            (COPY_BYTES / (size_of::<L::Line>() * L::LINES * length)).clamp(1, 16 / L::LINES).min(chunks);
        let bytes = together * L::LINES * length * size_of::<L::Line>();
        copy.resize(copy.len().max(bytes + 64), 0);
        let start = copy.as_ptr().addr().wrapping_neg() % 64;
        let copy: &mut [L::Line] = cast_slice_mut(&mut copy[start..][..bytes]);
        for span in spans(0..chunks, together) {
            for (index, row) in values.outer_iter().enumerate() {
                let row = row.to_slice().expect("a batch's samples are adjacent");
                for (place, chunk) in span.clone().enumerate() {
                    let samples =
                        row[chunk_start(chunk, columns)..].first_chunk().expect("the batch is a chunk wide");
                    let ahead = samples.as_ptr().wrapping_offset(AHEAD * values.strides()[0]);
                    for line in 0..L::LINES {
                        prefetch(ahead.wrapping_add((line + 1) * CHUNK / L::LINES - 1));
                        copy[(place * L::LINES + line) * length + index] =
                            L::line(simd, samples, &pivot[chunk], line);
                    }
                }
                prefetch(
                    row[chunk_start(span.start, columns)..]
                        .as_ptr()
                        .wrapping_offset(AHEAD * values.strides()[0]),
                );
            }
            for (place, column) in copy.chunks_exact_mut(length).take(span.len() * L::LINES).enumerate() {
                let (chunk, line) = (span.start + place / L::LINES, place % L::LINES);
                column[rows] = Zeroable::zeroed();
                for (grouping, sums) in targets.iter_mut() {
                    for Group { class, real, rows } in grouping.groups() {
                        let mut lines = [&column[0]; GROUP];
                        for (line, &row) in lines.iter_mut().zip(rows) {
                            // SAFETY: a group's rows are at most its batch's count of rows, which `add`
                            // checked against this batch's, and the column is longer than that.
                            *line = unsafe { column.get_unchecked(usize::from(row)) };
                        }
                        L::add(
                            simd,
                            lines,
                            (*real).into(),
                            &pivot[chunk],
                            line,
                            &mut sums[*class as usize * chunks + chunk],
                        );
                    }
                }
            }
        }
    }
}
