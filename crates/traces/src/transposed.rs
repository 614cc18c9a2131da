//! Sets that are stored samples × traces, as Fortran order and MATLAB store them.

use std::array::from_fn;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;

use crate::tiled::tiled;
use crate::views::Shared;
use crate::{Batch, Result, SampleType, TraceSet};

/// Sets above this size give their pages back while they are read.
const LARGEST_RESIDENT: usize = 128 << 20;
/// The stored rows that are turned at once: their cache lines must stay in the first-level cache.
const STRIP: usize = 64;

/// Neighbouring samples that are gathered together, when a large set is read in tiles.
const TILE_WIDTH: usize = 192;
/// Such a set is swept at least so many times. More sweeps map more pages, and fewer need more memory.
const SWEEPS: usize = 24;

pub(crate) fn transposed(stored: Shared) -> Shared {
    let set = Transposed { stored };
    // A sweep of the file maps a page for each sample however few traces it takes, so small reads share one.
    if set.is_large() && set.samples() > STRIP {
        let height = set.traces().div_ceil(SWEEPS);
        tiled(Arc::new(set), height, TILE_WIDTH)
    } else {
        Arc::new(set)
    }
}

struct Transposed {
    stored: Shared,
}

impl Transposed {
    fn is_large(&self) -> bool {
        self.traces() * self.samples() * self.sample_type().bytes() > LARGEST_RESIDENT
    }

    fn gather(&self, rows: Range<usize>, samples: Range<usize>) -> Result<Batch<'static>> {
        let size = self.sample_type().bytes();
        let mut batch = Batch::zeros(self.sample_type(), rows.len(), samples.len());
        let step = ((16 << 20) / (self.traces() * size).max(1)).max(STRIP);
        for start in samples.clone().step_by(step) {
            let part = start..samples.end.min(start + step);
            let stored = self.stored.read(part.clone(), rows.clone())?;
            let turn = match size {
                1 => turn::<u8, 16>,
                2 => turn::<u16, 8>,
                4 => turn::<u32, 4>,
                _ => turn::<u64, 2>,
            };
            turn(&stored, &mut batch.bytes_mut()[(start - samples.start) * size..], samples.len());
            if self.is_large() {
                self.stored.release(part);
            }
        }
        Ok(batch)
    }
}

/// Turns a square of 16 bytes a side, by interleaving its upper and lower half again and again.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn turn_square<T: Pod, const N: usize>(square: [[T; N]; N]) -> [[T; N]; N]
where
    [T; N]: Pod,
{
    let sse2 = pulp::core_arch::x86::Sse2::try_new().expect("every x86-64 processor has it");
    let mut rows = square.map(bytemuck::cast);
    for _ in 0..N.ilog2() {
        let old = rows;
        for pair in 0..N / 2 {
            let (a, b) = (old[pair], old[pair + N / 2]);
            (rows[2 * pair], rows[2 * pair + 1]) = match size_of::<T>() {
                1 => (sse2._mm_unpacklo_epi8(a, b), sse2._mm_unpackhi_epi8(a, b)),
                2 => (sse2._mm_unpacklo_epi16(a, b), sse2._mm_unpackhi_epi16(a, b)),
                4 => (sse2._mm_unpacklo_epi32(a, b), sse2._mm_unpackhi_epi32(a, b)),
                _ => (sse2._mm_unpacklo_epi64(a, b), sse2._mm_unpackhi_epi64(a, b)),
            };
        }
    }
    rows.map(bytemuck::cast)
}

#[cfg(not(target_arch = "x86_64"))]
fn turn_square<T: Pod, const N: usize>(square: [[T; N]; N]) -> [[T; N]; N]
where
    [T; N]: Pod,
{
    from_fn(|row| from_fn(|column| square[column][row]))
}

/// Writes each stored row down a column of `turned`, whose rows are `width` values long.
fn turn<T: Pod, const N: usize>(stored: &Batch<'_>, turned: &mut [u8], width: usize)
where
    [T; N]: Pod,
{
    let (turned, columns): (&mut [T], _) = (bytemuck::cast_slice_mut(turned), stored.columns());
    for first in (0..stored.rows()).step_by(STRIP) {
        let strip = first..stored.rows().min(first + STRIP);
        let sources: Vec<&[T]> = strip.map(|row| bytemuck::cast_slice(stored.row_bytes(row))).collect();
        let (groups, _) = sources.as_chunks::<N>();
        for column in (0..columns / N * N).step_by(N) {
            for (index, group) in groups.iter().enumerate() {
                let square = turn_square::<T, N>(from_fn(|row| {
                    *group[row][column..].first_chunk().expect("the square fits")
                }));
                for (row, values) in square.iter().enumerate() {
                    turned[(column + row) * width + first + index * N..][..N].copy_from_slice(values);
                }
            }
        }
        for (row, source) in sources.iter().enumerate() {
            let done = if row < groups.len() * N { columns / N * N } else { 0 };
            (done..columns).for_each(|column| turned[column * width + first + row] = source[column]);
        }
    }
}

impl TraceSet for Transposed {
    fn traces(&self) -> usize {
        self.stored.samples()
    }

    fn samples(&self) -> usize {
        self.stored.traces()
    }

    fn sample_type(&self) -> SampleType {
        self.stored.sample_type()
    }

    fn read(&self, rows: Range<usize>, samples: Range<usize>) -> Result<Batch<'_>> {
        if rows.is_empty() || samples.is_empty() {
            return Ok(Batch::zeros(self.sample_type(), rows.len(), samples.len()));
        }
        self.gather(rows, samples)
    }
}
