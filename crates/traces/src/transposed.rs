//! Sets that are stored samples × traces, as Fortran order and MATLAB store them.

use std::array::from_fn;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytemuck::Pod;

use crate::bytes::LARGEST_FAULT;
use crate::tiled::tiled;
use crate::views::Shared;
use crate::{Batch, Piece, Result, SampleType, TraceSet};

/// Sets above this size give their pages back while they are read.
const LARGEST_RESIDENT: usize = 128 << 20;
/// The stored rows that are read side by side. More would be more streams than a processor fetches ahead.
const STRIP: usize = 32;
/// A piece of a strip, which must stay in the second-level cache.
const PIECE_BYTES: usize = 256 << 10;
/// The bytes of each stored row that are turned while the next as many are fetched.
const RUN: usize = 256;

/// Neighbouring samples that are gathered together, when a large set is read in tiles.
const TILE_WIDTH: usize = 192;
/// Such a set is swept at least so many times. More sweeps map more pages, and fewer need more memory.
const SWEEPS: usize = 24;

pub(crate) fn transposed(stored: Shared) -> Shared {
    let set = Transposed { stored, mapped: Mutex::default() };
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
    /// The stored rows that threads are at, each with how far along, latest last.
    mapped: Mutex<VecDeque<(Range<usize>, usize)>>,
}

impl Transposed {
    fn is_large(&self) -> bool {
        self.traces() * self.samples() * self.sample_type().bytes() > LARGEST_RESIDENT
    }

    /// Notes that some stored rows are read from `along` on, and gives back those that a thread has left.
    fn enter(&self, stored_rows: Range<usize>, along: usize) {
        let place = (stored_rows, along * self.sample_type().bytes() / LARGEST_FAULT);
        let mut mapped = self.mapped.lock().expect("nothing panics with the lock");
        mapped.retain(|other| *other != place);
        mapped.push_back(place);
        let left = (mapped.len() > rayon::current_num_threads()).then(|| mapped.pop_front()).flatten();
        drop(mapped);
        if let Some((stored_rows, _)) = left {
            self.stored.release(stored_rows);
        }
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

#[inline(always)]
fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    if let Some(sse) = pulp::core_arch::x86::Sse::try_new() {
        sse._mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    let _ = address;
}

/// Writes each of some stored rows down a column of `turned`, whose rows are `width` values long.
fn turn<T: Pod, const N: usize>(stored: &Batch<'_>, turned: &mut [u8], width: usize)
where
    [T; N]: Pod,
{
    let (turned, length): (&mut [T], _) = (bytemuck::cast_slice_mut(turned), stored.columns());
    let sources: Vec<&[T]> =
        (0..stored.rows()).map(|row| bytemuck::cast_slice(stored.row_bytes(row))).collect();
    let (groups, squares) = (sources.as_chunks::<N>().0, length / N);
    for (strip, groups) in groups.chunks(STRIP / N).enumerate() {
        for run in (0..squares).step_by(RUN / 16) {
            let run = run..squares.min(run + RUN / 16);
            for (index, group) in groups.iter().enumerate() {
                let lines: [&[[T; N]]; N] = from_fn(|row| &group[row].as_chunks().0[run.clone()]);
                let turned = &mut turned[run.start * N * width + strip * STRIP + index * N..];
                for (at, below) in (0..run.len()).zip(turned.chunks_mut(N * width)) {
                    if at % 4 == 0 {
                        lines.iter().for_each(|line| prefetch(line.as_ptr().wrapping_add(at + RUN / 16)));
                    }
                    let square = turn_square::<T, N>(from_fn(|row| lines[row][at]));
                    for (row, values) in square.iter().enumerate() {
                        below[row * width..][..N].copy_from_slice(values);
                    }
                }
            }
        }
    }
    for (row, source) in sources.iter().enumerate() {
        let done = if row < groups.len() * N { squares * N } else { 0 };
        (done..length).for_each(|column| turned[column * width + row] = source[column]);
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
        let size = self.sample_type().bytes();
        let mut batch = Batch::zeros(self.sample_type(), rows.len(), samples.len());
        if rows.is_empty() {
            return Ok(batch);
        }
        let turn = match size {
            1 => turn::<u8, 16>,
            2 => turn::<u16, 8>,
            4 => turn::<u32, 4>,
            _ => turn::<u64, 2>,
        };
        let step = ((16 << 20) / (self.traces() * size) / STRIP).clamp(1, 256) * STRIP;
        for start in samples.clone().step_by(step) {
            let part = start..samples.end.min(start + step);
            if self.is_large() {
                self.enter(part.clone(), rows.start);
            }
            let stored = self.stored.read(part, rows.clone())?;
            turn(&stored, &mut batch.bytes_mut()[(start - samples.start) * size..], samples.len());
        }
        Ok(batch)
    }

    fn piece(&self, _: usize, _: usize) -> Option<Piece> {
        let values = PIECE_BYTES / self.sample_type().bytes();
        let rows = (values / STRIP).min(self.traces()).max(1);
        Some(Piece { rows, samples: Some(values / rows / STRIP * STRIP) })
    }
}
