//! Class sums that are handed batches of any size, and use all threads on each.
//!
//! The columns are kept in strips whose sums fit the cache. Threads share a batch by rows, each with sums
//! of its own, where those are small beside it, and otherwise by strips.

use std::ops::Range;
use std::sync::Mutex;

use rayon::prelude::*;
use sidelight_traces::{Batch, Gathered, Result, SampleType};

use crate::spans::{even_spans, even_strips, spans};
use crate::sums::saved;
use crate::sweep::{
    LARGE_STATE, are_copies_cheap, at_least_a_block, keep_freed_memory, rows_for_classes, widest_strip,
};
use crate::{ClassSums, Grouping, Shape};

/// With fewer samples than this, waking another thread costs more than it saves.
const FEWEST_SHARED: usize = 1 << 16;
/// Many variables of many classes are summed fastest this many rows at a time, so shorter batches are gathered.
const GATHERED_ROWS: usize = 4096;
/// The most that is gathered.
const GATHERED_BYTES: usize = 256 << 20;

/// Gives one variable's classes for some rows of a batch. A label past the classes leaves its row out.
pub type Labels<'a> = &'a (dyn Fn(usize, Range<usize>) -> Vec<u32> + Sync);

/// Some neighbouring columns, with their sums.
pub type Strip<'a> = (Range<usize>, &'a ClassSums);

/// [`ClassSums`] for a caller who has the batches, as a capture loop does.
#[derive(Clone)]
pub struct RunningSums {
    sample_type: SampleType,
    columns: usize,
    shapes: Vec<Shape>,
    /// The strips, and then as many again for each other thread that has taken rows.
    copies: Vec<Vec<ClassSums>>,
    /// Rows that are yet to be added.
    gathered: Gathered,
    /// Their labels, by variable.
    gathered_labels: Vec<Vec<u32>>,
}

impl RunningSums {
    /// Empty sums. There must be a column and a variable at least.
    pub fn new(sample_type: SampleType, columns: usize, shapes: &[Shape]) -> Self {
        Self::of(strips(sample_type, columns, shapes))
    }

    fn of(strips: Vec<ClassSums>) -> Self {
        let (sample_type, shapes) = (strips[0].sample_type(), strips[0].shapes());
        let columns = strips.iter().map(ClassSums::columns).sum();
        Self {
            sample_type,
            columns,
            gathered: Gathered::new(sample_type, columns),
            gathered_labels: vec![Vec::new(); shapes.len()],
            shapes,
            copies: vec![strips],
        }
    }

    /// The type, the columns and the shapes, which batches and other sums must agree with.
    pub fn layout(&self) -> (SampleType, usize, &[Shape]) {
        (self.sample_type, self.columns, &self.shapes)
    }

    /// The rows that the first variable has a class for.
    pub fn rows(&self) -> u64 {
        let gathered =
            self.gathered_labels[0].iter().filter(|&&label| (label as usize) < self.shapes[0].classes);
        self.copies.iter().flat_map(|strips| strips[0].counts(0)).sum::<u64>() + gathered.count() as u64
    }

    /// Adds a batch.
    ///
    /// # Panics
    /// If its type or width does not fit.
    pub fn update(&mut self, batch: &Batch, labels: Labels) {
        assert_eq!((batch.sample_type(), batch.columns()), (self.sample_type, self.columns));
        let gathers = self.shapes.iter().filter(|shape| shape.classes > 16).count() > 2;
        let wanted = if gathers { GATHERED_ROWS.min(GATHERED_BYTES / self.gathered.row_bytes()) } else { 0 };
        if batch.rows() >= wanted / 4 {
            return self.add(batch, labels);
        }
        if self.gathered.rows() + batch.rows() > wanted {
            self.add_gathered();
        }
        self.gathered.push(batch);
        for (variable, gathered) in self.gathered_labels.iter_mut().enumerate() {
            gathered.extend(labels(variable, 0..batch.rows()));
        }
    }

    /// Adds the sums of other rows.
    ///
    /// # Panics
    /// If their [`layout`](Self::layout) differs.
    pub fn merge(&mut self, other: &Self) {
        assert_eq!(self.layout(), other.layout());
        other.copies.iter().for_each(|copy| merge_strips(&mut self.copies[0], copy));
        self.add_labelled(&other.gathered.batch(), &other.gathered_labels);
    }

    /// The sums of all rows so far.
    pub fn strips(&mut self) -> Vec<Strip<'_>> {
        with_columns(self.settled()).map(|(columns, sums)| (columns, &*sums)).collect()
    }

    fn settled(&mut self) -> &mut [ClassSums] {
        self.add_gathered();
        for copy in self.copies.split_off(1) {
            merge_strips(&mut self.copies[0], &copy);
        }
        self.copies[0].par_iter_mut().for_each(ClassSums::recentre);
        &mut self.copies[0]
    }

    /// The same bytes as [`ClassSums::to_bytes`] gives.
    pub fn to_bytes(&mut self) -> Vec<u8> {
        saved::save(self.settled())
    }

    /// The opposite of [`Self::to_bytes`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        saved::load(bytes, |kind, header| strips(kind, header.columns, &header.shapes)).map(Self::of)
    }

    fn add_gathered(&mut self) {
        let mut gathered =
            std::mem::replace(&mut self.gathered, Gathered::new(self.sample_type, self.columns));
        let labels = std::mem::replace(&mut self.gathered_labels, vec![Vec::new(); self.shapes.len()]);
        self.add_labelled(&gathered.take(), &labels);
        self.gathered = gathered;
    }

    fn add_labelled(&mut self, batch: &Batch, labels: &[Vec<u32>]) {
        if batch.rows() > 0 {
            self.add(batch, &|variable, rows| labels[variable][rows].to_vec());
        }
    }

    fn add(&mut self, batch: &Batch, labels: Labels) {
        let (rows, sample_bytes) = (batch.rows(), self.sample_type.bytes());
        let is_shared = rows * self.columns * self.shapes.len() >= FEWEST_SHARED;
        let threads = if is_shared { rayon::current_num_threads() } else { 1 };
        let by_rows = self.copies[0].len() == 1
            || are_copies_cheap(
                rows * sample_bytes,
                bytes_per_column(self.sample_type, &self.shapes),
                threads,
            );
        let shapes = &self.shapes;
        let grouping =
            |variable: usize, rows| Grouping::new(shapes[variable].classes, &labels(variable, rows));
        let classes = shapes.iter().map(|shape| shape.classes).max().unwrap_or(1);
        let block_rows = at_least_a_block(rows_for_classes(classes), self.columns * sample_bytes);
        if by_rows {
            let parts = spans(0..rows, rows.div_ceil(threads));
            while self.copies.len() < parts.clone().count() {
                self.copies.push(strips(self.sample_type, self.columns, shapes));
            }
            return share(threads, parts.zip(&mut self.copies), |(part, strips)| {
                for rows in even_spans(part, block_rows) {
                    let groupings: Vec<_> = (0..shapes.len()).map(|at| grouping(at, rows.clone())).collect();
                    for (columns, strip) in with_columns(strips) {
                        strip.update(&batch.slice(rows.clone(), columns), &groupings);
                    }
                }
            });
        }
        for rows in even_spans(0..rows, block_rows) {
            let fewest = FEWEST_SHARED / 4 / rows.len();
            let variables = (0..shapes.len()).into_par_iter().with_min_len(fewest);
            let groupings: Vec<_> = variables.map(|at| grouping(at, rows.clone())).collect();
            share(threads, with_columns(&mut self.copies[0]), |(columns, strip)| {
                strip.update(&batch.slice(rows.clone(), columns), &groupings);
            });
        }
    }
}

fn bytes_per_column(sample_type: SampleType, shapes: &[Shape]) -> usize {
    shapes.iter().map(|shape| shape.bytes_per_column(sample_type, 0)).sum()
}

/// Their number does not depend on the threads, so that any two merge.
fn strips(sample_type: SampleType, columns: usize, shapes: &[Shape]) -> Vec<ClassSums> {
    keep_freed_memory();
    let state_bytes = bytes_per_column(sample_type, shapes);
    let (widest, is_large) = (widest_strip(state_bytes), state_bytes * columns > LARGE_STATE);
    // A power of two shares out evenly.
    let count = columns.div_ceil(widest).next_power_of_two().max(1 + usize::from(is_large));
    let parts: Vec<_> = even_strips(0..columns, widest, count).collect();
    parts.into_par_iter().map(|part| ClassSums::new(sample_type, part.len(), shapes)).collect()
}

fn with_columns(strips: &mut [ClassSums]) -> impl Iterator<Item = (Range<usize>, &mut ClassSums)> + Send {
    strips.iter_mut().scan(0, |end, strip| {
        *end += strip.columns();
        Some((*end - strip.columns()..*end, strip))
    })
}

fn merge_strips(ours: &mut [ClassSums], theirs: &[ClassSums]) {
    ours.par_iter_mut().zip(theirs).for_each(|(ours, theirs)| ours.merge(theirs));
}

/// Shares out jobs with the caller at work too. A caller outside the pool would otherwise sleep
/// until they are done, and waking it takes as long as a small batch does.
fn share<J>(threads: usize, jobs: impl Iterator<Item = J> + Send, work: impl Fn(J) + Sync) {
    let jobs = Mutex::new(jobs);
    let next = || jobs.lock().expect("no job runs under the lock").next();
    let run = || std::iter::from_fn(next).for_each(&work);
    rayon::in_place_scope(|scope| {
        (1..threads).for_each(|_| scope.spawn(|_| run()));
        run();
    });
}
