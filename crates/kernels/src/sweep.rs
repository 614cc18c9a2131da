//! The driver: one read of a trace set through some accumulators, on all threads, inside a memory budget.
//!
//! Where the accumulators are small beside the data, each thread takes its own rows and the states
//! merge. Where they are large, each thread takes strips of columns and nothing is held twice.
//! Either way, columns go in as many windows as the budget needs. A set that can be had whole needs only
//! the states of the strips at hand.

use std::ops::Range;

use rayon::prelude::*;
use sidelight_traces::{Batch, Error, Result, Sample, TraceSet, with_samples};

use crate::Grouping;
use crate::spans::{NARROWEST, even_spans, even_strips, spans};

/// The most of a set that is mapped or buffered at once.
const RESIDENT_BYTES: usize = 256 << 20;
/// A block that is large enough to make per-block work negligible.
const BLOCK_BYTES: usize = 4 << 20;
/// The rows that give each of 256 classes a few steps of a kernel.
const LONGEST_BLOCK: usize = 8192;
/// A larger state does not stay in the nearer caches.
pub(crate) const LARGE_STATE: usize = 1 << 20;
/// The state of one strip, sized to stay in the last cache. Narrower strips read memory more slowly.
const STRIP_BYTES: usize = 4 << 20;
/// The rows that are prepared at once for a set that is read in strips.
const STRETCH: usize = 1 << 18;

/// A computation over a trace set in which columns do not depend on each other.
pub trait Sweep: Sync {
    /// The accumulators for some columns.
    type State: Send;
    /// What all columns of a block of rows share, such as its [`Grouping`]s.
    type Block: Send + Sync;
    /// What is kept of some columns.
    type Output: Send;

    /// The size of the state for one column.
    fn bytes_per_column(&self) -> usize;
    /// The most classes in any variable: blocks are made long enough to give each several rows.
    fn classes(&self) -> usize;
    /// An empty state.
    fn start(&self, columns: Range<usize>) -> Self::State;
    /// Prepares a block of at most [`Grouping::MAX_ROWS`] rows.
    fn prepare(&self, rows: Range<usize>) -> Self::Block;
    /// Adds the block's samples in the state's columns.
    fn update(&self, state: &mut Self::State, block: &Self::Block, batch: &Batch);
    /// Adds a state of the same columns and later rows.
    fn merge(&self, state: &mut Self::State, later: Self::State);
    /// Reduces a state that has seen every row.
    fn finish(&self, columns: Range<usize>, state: Self::State) -> Self::Output;
}

/// Runs `job` over the set, and gives its outputs in column order. `advance` is told of each count of samples done.
pub fn sweep<J: Sweep>(
    set: &dyn TraceSet,
    job: &J,
    memory: usize,
    advance: &(dyn Fn(u64) + Sync),
) -> Result<Vec<J::Output>> {
    keep_freed_memory();
    let (rows, columns, threads) = (set.traces(), set.samples(), rayon::current_num_threads());
    let (state_bytes, sample_bytes) = (job.bytes_per_column().max(1), set.sample_type().bytes());
    let resident = RESIDENT_BYTES.min(memory / 4);
    let state_budget = memory - resident;
    if state_bytes.saturating_mul(NARROWEST) > state_budget {
        let needed = (state_bytes.saturating_mul(NARROWEST) / 3 * 4).div_ceil(1_000_000) + 1;
        return Err(Error::Invalid(format!(
            "this needs {needed} MB of memory at least: raise --memory, or ask for fewer classes or orders"
        )));
    }
    let down_strips = |set: &dyn TraceSet, widest| {
        let pass = |window| Pass { set, job, window, block_rows: LONGEST_BLOCK, advance }.down_strips(widest);
        let windows = even_strips(0..columns, state_budget / state_bytes, 1).map(pass);
        Ok(windows.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    };
    let strip = set.piece(0, 0).and_then(|piece| piece.samples).filter(|&strip| strip * threads <= columns);
    if let Some(strip) = strip.filter(|_| rows > 0) {
        return down_strips(set, strip.min(widest_strip(state_bytes)));
    }
    let lends =
        |rows| Result::Ok(with_samples!(set.read(0..rows, 0..columns.min(1))?, values => values.is_view()));
    let by_rows = are_copies_cheap(rows * sample_bytes, state_bytes, threads)
        && state_bytes * NARROWEST * threads <= state_budget;
    let block_rows = if by_rows { rows_for_classes(job.classes()) } else { LONGEST_BLOCK }.min(rows.max(1));
    // A set that computes its samples is best read by whole rows.
    let prefers_strips = !by_rows && state_bytes * columns > LARGE_STATE && rows > 0 && lends(1)?;
    // With all rows at hand each strip is finished before the next starts, and the wide state is never made.
    if prefers_strips
        && rows <= Grouping::MAX_ROWS
        && let Some(whole) = lent_whole(set, memory)?
    {
        let outputs = down_strips(&whole, widest_strip(state_bytes));
        spans(0..rows, rows.div_ceil(threads)).par_bridge().for_each(|rows| set.release(rows));
        return outputs;
    }
    // Narrow windows of long blocks keep the state in cache, but a mapped file would have to copy them or map all of itself.
    let is_narrow = prefers_strips && job.classes() > 16 && lends(block_rows)?;
    let (copies, fewest_rows) = (
        if by_rows { threads } else { 1 },
        if is_narrow { block_rows } else { job.classes().clamp(16, 256).min(block_rows) * threads },
    );
    let widest = (state_budget / (state_bytes * copies)).min(resident / (fewest_rows.max(1) * sample_bytes));
    let mut outputs = Vec::new();
    for window in even_strips(0..columns, widest, 1) {
        let row_bytes = window.len() * sample_bytes;
        let most_rows = (resident / copies / row_bytes).clamp(1, Grouping::MAX_ROWS);
        let block_rows = at_least_a_block(block_rows, row_bytes);
        let advised =
            set.piece(0, window.start).map(|piece| piece.rows).filter(|&rows| rows <= 4 * block_rows);
        let block_rows = block_rows.max(advised.unwrap_or(0)).min(most_rows);
        let pass = Pass { set, job, window, block_rows, advance };
        if by_rows {
            outputs.push(pass.by_rows(threads)?);
        } else {
            outputs.extend(pass.by_strips(widest_strip(state_bytes))?);
        }
    }
    Ok(outputs)
}

/// Whether each thread may have a state of its own, going by the size of one column's samples and state.
pub(crate) fn are_copies_cheap(column_bytes: usize, state_bytes: usize, threads: usize) -> bool {
    column_bytes >= 16 * threads * state_bytes
}

/// The rows that give each class a few steps of a kernel.
pub(crate) fn rows_for_classes(classes: usize) -> usize {
    (classes * 32).clamp(256, LONGEST_BLOCK)
}

/// More rows, if these are too short to make a block.
pub(crate) fn at_least_a_block(rows: usize, row_bytes: usize) -> usize {
    rows.max(BLOCK_BYTES / row_bytes).min(Grouping::MAX_ROWS)
}

/// The columns in a strip whose state takes so many bytes a column.
pub(crate) fn widest_strip(state_bytes: usize) -> usize {
    (STRIP_BYTES / state_bytes).max(4 * NARROWEST)
}

/// All of a set, if that takes no copy and spans at most `memory` bytes.
fn lent_whole(set: &dyn TraceSet, memory: usize) -> Result<Option<Batch<'_>>> {
    let (rows, columns) = (set.traces(), set.samples());
    // Rows that are mostly gaps, as a narrow window of a file has, would be copied.
    let stride = with_samples!(set.read(0..rows.min(2), 0..columns)?, values => {
        Some(values.strides()[0].unsigned_abs()).filter(|&stride| values.is_view() && stride < 2 * columns)
    });
    let fits = stride.is_some_and(|stride| rows * stride * set.sample_type().bytes() <= memory);
    (fits && set.piece(0, 0).is_none()).then(|| set.read(0..rows, 0..columns)).transpose()
}

/// Lets one strip's state reuse the pages of the last. glibc hands freed memory back to the system at once, and fresh
/// pages cost more than summing into them does, until it has seen a large block freed.
pub(crate) fn keep_freed_memory() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| drop(std::hint::black_box(Vec::<u8>::with_capacity(31 << 20))));
}

struct Pass<'a, J> {
    set: &'a dyn TraceSet,
    job: &'a J,
    window: Range<usize>,
    block_rows: usize,
    advance: &'a (dyn Fn(u64) + Sync),
}

impl<J: Sweep> Pass<'_, J> {
    fn done(&self, rows: Range<usize>) {
        (self.advance)((rows.len() * self.window.len()) as u64);
        self.set.release(rows);
    }

    /// Cuts rows into blocks as the set would have them, as far as that leaves each class enough.
    fn pieces(&self, mut rows: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let fewest = (self.job.classes() * 16).max(32);
        std::iter::from_fn(move || {
            let start = (!rows.is_empty()).then_some(rows.start)?;
            let advised = self.set.piece(start, self.window.start).map_or(usize::MAX, |piece| piece.rows);
            rows.start += advised.max(fewest).min(self.block_rows).min(rows.len());
            Some(start..rows.start)
        })
    }

    /// Strips for the threads to share, each with room for its state.
    fn strips(&self, widest: usize) -> Vec<(Range<usize>, Option<J::State>)> {
        let strips = even_strips(self.window.clone(), widest, rayon::current_num_threads());
        strips.map(|columns| (columns, None)).collect()
    }

    /// Each thread reads its own strips, far down at a time.
    fn down_strips(&self, widest: usize) -> Result<Vec<J::Output>> {
        let all_rows = self.set.traces();
        let (mut strips, mut outputs) = (self.strips(widest), Vec::new());
        for stretch in spans(0..all_rows, STRETCH) {
            let pieces: Vec<_> = self.pieces(stretch.clone()).collect();
            let blocks: Vec<_> = pieces.par_iter().map(|rows| self.job.prepare(rows.clone())).collect();
            let strips = strips.par_iter_mut().with_max_len(1).map(|(columns, held)| {
                let state = held.get_or_insert_with(|| self.job.start(columns.clone()));
                for (rows, block) in pieces.iter().zip(&blocks) {
                    self.job.update(state, block, &self.set.read(rows.clone(), columns.clone())?);
                }
                (self.advance)((stretch.len() * columns.len()) as u64);
                Ok(held
                    .take_if(|_| stretch.end == all_rows)
                    .map(|state| self.job.finish(columns.clone(), state)))
            });
            outputs.extend(strips.collect::<Result<Vec<_>>>()?.into_iter().flatten());
        }
        Ok(outputs)
    }

    fn by_rows(&self, threads: usize) -> Result<J::Output> {
        let parts: Vec<_> = spans(0..self.set.traces(), self.set.traces().div_ceil(threads)).collect();
        let states = parts.into_par_iter().map(|part| {
            let mut state = self.job.start(self.window.clone());
            let mut unreleased = part.start;
            for rows in self.pieces(part.clone()) {
                let batch = self.set.read(rows.clone(), self.window.clone())?;
                self.job.update(&mut state, &self.job.prepare(rows.clone()), &batch);
                if rows.end - unreleased >= self.block_rows || rows.end == part.end {
                    self.done(std::mem::replace(&mut unreleased, rows.end)..rows.end);
                }
            }
            Ok(state)
        });
        let mut states = states.collect::<Result<Vec<_>>>()?.into_iter();
        let mut state = states.next().expect("there are rows");
        states.for_each(|later| self.job.merge(&mut state, later));
        Ok(self.job.finish(self.window.clone(), state))
    }

    /// A strip's state is made at its first block and finished at its last, so with a single block it never leaves the cache.
    fn by_strips(&self, widest: usize) -> Result<Vec<J::Output>> {
        let (all_rows, first) = (self.set.traces(), self.window.start);
        let (mut strips, mut outputs) = (self.strips(widest), Vec::new());
        for rows in even_spans(0..all_rows, self.block_rows) {
            let (block, batch) = (
                self.job.prepare(rows.clone()),
                read_in_parallel(self.set, rows.clone(), self.window.clone())?,
            );
            outputs.par_extend(strips.par_iter_mut().with_max_len(1).filter_map(|(columns, held)| {
                let state = held.get_or_insert_with(|| self.job.start(columns.clone()));
                self.job.update(
                    state,
                    &block,
                    &batch.slice(0..rows.len(), columns.start - first..columns.end - first),
                );
                held.take_if(|_| rows.end == all_rows).map(|state| self.job.finish(columns.clone(), state))
            }));
            self.done(rows);
        }
        Ok(outputs)
    }
}

/// Reads a rectangle. A set that must decode or compute its samples does so on all threads.
pub fn read_in_parallel(set: &dyn TraceSet, rows: Range<usize>, columns: Range<usize>) -> Result<Batch<'_>> {
    fn decode<T: Sample>(
        _: &ndarray::CowArray<T, ndarray::Ix2>,
        set: &dyn TraceSet,
        rows: Range<usize>,
        columns: Range<usize>,
    ) -> Result<Batch<'static>> {
        let mut all = ndarray::Array2::<T>::default((rows.len(), columns.len()));
        let piece = (BLOCK_BYTES / (columns.len() * size_of::<T>()).max(1))
            .min(rows.len().div_ceil(rayon::current_num_threads()))
            .max(1);
        all.axis_chunks_iter_mut(ndarray::Axis(0), piece).into_par_iter().enumerate().try_for_each(
            |(index, mut part)| {
                let start = rows.start + index * piece;
                let batch = set.read(start..start + part.nrows(), columns.clone())?;
                part.assign(&T::view(&batch).expect("a set has one sample type"));
                Ok::<_, Error>(())
            },
        )?;
        Ok(all.into())
    }
    let probe = set.read(rows.start..rows.end.min(rows.start + 1), columns.clone())?;
    let is_one_piece = set.piece(rows.start, columns.start).is_none_or(|piece| piece.rows >= rows.len());
    with_samples!(&probe, values => if values.is_view() && is_one_piece { set.read(rows, columns) } else { decode(values, set, rows, columns) })
}
