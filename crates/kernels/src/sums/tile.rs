//! The kernels' view of a batch: some chunks of columns, read row by row in class order.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use ndarray::ArrayView2;
use sidelight_traces::Sample;

use super::{Aligned, CHUNK, chunk_start};
use crate::Grouping;

/// Rows that are read side by side: enough to spread the cost of touching the sums, and few enough
/// for their addresses to stay in registers.
pub(super) const STREAMS: usize = 8;
/// How far along its rows a step asks for samples.
const LEAD_BYTES: usize = 512;
/// Rows up to this length are too short for the hardware to follow, and are asked for a whole step ahead.
const SHORT_ROW_BYTES: usize = 2048;

pub(super) struct Tile<'a, T> {
    first: *const T,
    rows: usize,
    row_stride: isize,
    /// The last chunk starts here at the latest, so it overlaps the one before and needs no mask.
    last_start: usize,
    /// The chunk that starts at `first`.
    first_chunk: usize,
    packed: bool,
    pub chunks: Range<usize>,
    samples: PhantomData<&'a T>,
}

/// Some rows of one class, and the rows that come after them.
pub(super) struct Step<'a, T> {
    pub class: usize,
    /// How many of `rows` belong to the step.
    pub len: usize,
    rows: [*const T; STREAMS],
    next: Option<[*const T; STREAMS]>,
    chunks: Range<usize>,
    /// How many chunks ahead it asks for samples.
    lead: usize,
    first_chunk: usize,
    last_start: usize,
    samples: PhantomData<&'a T>,
}

impl<'a, T: Sample> Tile<'a, T> {
    /// Reads `chunks` of the batch in place. The batch must be a chunk wide at least.
    pub fn of(values: ArrayView2<'a, T>, chunks: Range<usize>) -> Self {
        assert!(values.ncols() >= CHUNK && (values.strides()[1] == 1 || values.is_empty()));
        let (rows, row_stride, last_start) = (values.nrows(), values.strides()[0], values.ncols() - CHUNK);
        Self {
            first: values.as_ptr(),
            rows,
            row_stride,
            last_start,
            first_chunk: 0,
            packed: false,
            chunks,
            samples: PhantomData,
        }
    }

    /// Copies `chunks` of the batch side by side, for reading many times. Short rows are padded with zeros.
    pub fn packed(
        values: ArrayView2<T>,
        chunks: Range<usize>,
        buffer: &'a mut Vec<Aligned<[T; 2 * CHUNK]>>,
    ) -> Self {
        let (rows, columns) = values.dim();
        buffer.resize((rows * chunks.len()).div_ceil(2), Aligned([T::default(); 2 * CHUNK]));
        // SAFETY: the buffer holds at least this many chunks, and `Aligned` adds no padding to 64 samples.
        let copy: &mut [[T; CHUNK]] =
            unsafe { std::slice::from_raw_parts_mut(buffer.as_mut_ptr().cast(), rows * chunks.len()) };
        let ahead = values.strides()[0] * 2 * STREAMS as isize;
        for (row, copy) in values.outer_iter().zip(copy.chunks_exact_mut(chunks.len())) {
            let row = row.to_slice().expect("a batch's samples are adjacent");
            for (chunk, copy) in chunks.clone().zip(copy) {
                let rest = &row[chunk_start(chunk, columns)..];
                prefetch(rest.as_ptr().wrapping_offset(ahead));
                match rest.first_chunk() {
                    Some(whole) => *copy = *whole,
                    None => copy[..rest.len()].copy_from_slice(rest),
                }
            }
        }
        let width = chunks.len() * CHUNK;
        let (first, first_chunk) = (copy.as_ptr().cast(), chunks.start);
        Self {
            first,
            rows,
            row_stride: width as isize,
            last_start: width - CHUNK,
            first_chunk,
            packed: true,
            chunks,
            samples: PhantomData,
        }
    }

    /// The whole grouping, a few rows of one class at a time.
    #[inline(always)]
    pub fn steps(&self, grouping: &Grouping, mut each: impl FnMut(Step<'a, T>)) {
        assert_eq!(grouping.batch_rows(), self.rows, "the grouping is of another batch");
        let Self { first_chunk, last_start, samples, .. } = *self;
        let (chunks, chunk_bytes) = (self.chunks.len(), size_of::<[T; CHUNK]>());
        let lead = if chunks * chunk_bytes <= SHORT_ROW_BYTES { chunks } else { LEAD_BYTES / chunk_bytes };
        for (class, run) in grouping.runs() {
            let mut start = run.start;
            while start < run.end {
                let len = STREAMS.min(run.end - start);
                let rows = self.addresses(grouping.order(), start);
                let next =
                    if self.packed { None } else { Some(self.addresses(grouping.order(), start + STREAMS)) };
                let chunks = self.chunks.clone();
                each(Step { class, len, rows, next, chunks, lead, first_chunk, last_start, samples });
                start += len;
            }
        }
    }

    /// Where the rows from `start` on begin. Past the end, the last row stands in.
    #[inline(always)]
    fn addresses(&self, order: &[u16], start: usize) -> [*const T; STREAMS] {
        let mut addresses = [self.first; STREAMS];
        for (index, address) in addresses.iter_mut().enumerate() {
            let row = order[(start + index).min(order.len() - 1)];
            *address = self.first.wrapping_offset(row as isize * self.row_stride);
        }
        addresses
    }
}

impl<T: Sample> Step<'_, T> {
    #[inline(always)]
    fn column(&self, chunk: usize) -> usize {
        chunk.wrapping_sub(self.first_chunk).wrapping_mul(CHUNK).min(self.last_start)
    }

    /// One chunk of the step's `index`th row.
    #[inline(always)]
    pub fn chunk(&self, index: usize, chunk: usize) -> &[T; CHUNK] {
        // SAFETY: a grouping's rows are below its batch's count, which `steps` checked against the tile's,
        // and no chunk starts after `last_start`, which is a whole chunk before the row's end.
        unsafe { &*self.rows[index].add(self.column(chunk)).cast() }
    }

    /// One chunk of each of the step's rows. Their number is hidden from the compiler, which would otherwise
    /// unroll a long kernel until its sums no longer fit the registers.
    #[inline(always)]
    pub fn chunks(&self, chunk: usize) -> impl Iterator<Item = &[T; CHUNK]> {
        let (rows, column) = (&self.rows[..self.len], self.column(chunk));
        // SAFETY: as in `chunk`.
        std::hint::black_box(rows).iter().map(move |row| unsafe { &*row.add(column).cast() })
    }

    /// Asks for a chunk a little further on, which near the tile's end is in later rows, whose order the
    /// hardware cannot foresee.
    #[inline(always)]
    pub fn prefetch(&self, chunk: usize) {
        // Two chunks of bytes share a cache line.
        if let Some(next) = self.next.as_ref().filter(|_| size_of::<T>() > 1 || chunk.is_multiple_of(2)) {
            let wanted = chunk + self.lead;
            let (rows, chunk) = if wanted < self.chunks.end {
                (&self.rows, wanted)
            } else {
                (next, wanted - self.chunks.len())
            };
            let ask = |row: &*const T| prefetch(row.wrapping_add(chunk * CHUNK));
            // A constant count unrolls the usual case.
            if self.len == STREAMS {
                rows.iter().for_each(ask)
            } else {
                rows[..self.len].iter().for_each(ask)
            }
        }
    }
}

/// Starts loading a chunk.
#[inline(always)]
fn prefetch<T>(chunk: *const T) {
    for line in 0..size_of::<[T; CHUNK]>().div_ceil(64) {
        crate::prefetch(chunk.wrapping_byte_add(line * 64));
    }
}
