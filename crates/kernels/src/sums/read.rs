//! Reading the sums back, a range of columns at a time.

use std::ops::Range;

use ndarray::Array2;
use sidelight_traces::SampleType;

use super::exact::MOST_PENDING;
use super::{CHUNK, ClassSums, Shape, chunk_start, lanewise};
use crate::vectorized;

impl ClassSums {
    /// The columns that are kept together.
    pub const CHUNK: usize = CHUNK;

    /// The number of columns.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// The type of the samples.
    pub fn sample_type(&self) -> SampleType {
        self.sample_type
    }

    /// What is kept for each variable.
    pub fn shapes(&self) -> Vec<Shape> {
        self.variables.iter().map(|variable| variable.shape).collect()
    }

    /// The rows in each class of a variable.
    pub fn counts(&self, variable: usize) -> &[u64] {
        &self.variables[variable].counts
    }

    /// What was taken off each column before summing. All variables share it.
    pub fn pivot(&self, columns: Range<usize>) -> Vec<f64> {
        self.collect(columns, |chunk| *self.pivot_of(chunk))
    }

    /// Classes × columns: Σ(x − pivot)ᵖ, for a power from 1 to the variable's degree.
    pub fn sums(&self, variable: usize, power: usize, columns: Range<usize>) -> Array2<f64> {
        let (classes, width) = (self.counts(variable).len(), columns.len());
        let mut sums = Vec::with_capacity(classes * width);
        vectorized(
            #[inline(always)]
            || {
                for class in 0..classes {
                    self.extend(
                        &mut sums,
                        columns.clone(),
                        #[inline(always)]
                        |chunk| self.chunk(variable, class, power, chunk),
                    );
                }
            },
        );
        Array2::from_shape_vec((classes, width), sums).expect("the length is their product")
    }

    /// The [`Self::CHUNK`] columns of one row of [`Self::sums`] from `first` on, which is a multiple of that. Those past the
    /// last column mean nothing. It is inlined, to run on the caller's [`vectorized`] instructions.
    #[inline(always)]
    pub fn class_chunk(&self, variable: usize, class: usize, power: usize, first: usize) -> [f64; CHUNK] {
        let mut values = self.chunk(variable, class, power, first / CHUNK);
        let overlap = first - chunk_start(first / CHUNK, self.columns);
        if overlap > 0 {
            values.copy_within(overlap.., 0);
        }
        values
    }

    /// Groups × columns: the same, over the classes in each group.
    pub fn grouped(
        &self,
        variable: usize,
        groups: &[Vec<u32>],
        power: usize,
        columns: Range<usize>,
    ) -> Array2<f64> {
        let mut sums = Vec::with_capacity(groups.len() * columns.len());
        for classes in groups {
            let batches = self.batches(variable, classes);
            vectorized(
                #[inline(always)]
                || {
                    self.extend(
                        &mut sums,
                        columns.clone(),
                        #[inline(always)]
                        |chunk| {
                            let mut total = [0.0; CHUNK];
                            for &(classes, count) in &batches {
                                let sums = self.chunk_of(variable, (classes, count), power, chunk);
                                total = lanewise(|at| total[at] + sums[at]);
                            }
                            total
                        },
                    )
                },
            );
        }
        Array2::from_shape_vec((groups.len(), columns.len()), sums).expect("the length is their product")
    }

    /// Runs of classes whose exact sums can be added in their lanes, each with its count of rows.
    fn batches<'a>(&self, variable: usize, mut classes: &'a [u32]) -> Vec<(&'a [u32], u64)> {
        let (counts, mut batches) = (self.counts(variable), Vec::new());
        while let Some(&first) = classes.first() {
            let (mut length, mut rows) = (1, counts[first as usize]);
            while let Some(more) = classes.get(length).map(|&class| rows + counts[class as usize])
                && more <= MOST_PENDING as u64
            {
                (length, rows) = (length + 1, more);
            }
            batches.push((&classes[..length], rows));
            classes = &classes[length..];
        }
        batches
    }

    /// Σ(x − pivot)ᵖ over all classes. Beyond the degree, power 2 is there if the shape has `totals`.
    pub fn total(&self, variable: usize, power: usize, columns: Range<usize>) -> Vec<f64> {
        let of = &self.variables[variable];
        let all = [(0..of.counts.len() as u32).collect()];
        let total = |power| self.grouped(variable, &all, power, columns.clone()).into_raw_vec_and_offset().0;
        match (&of.exact, &of.powers) {
            _ if power <= of.shape.degree => total(power),
            (Some(exact), _) => {
                let (count, sums) = (of.counts.iter().sum(), total(1));
                self.collect(columns.clone(), |chunk| {
                    exact.squares(
                        &[0],
                        count,
                        chunk,
                        self.pivot_of(chunk),
                        &self.part(&sums, &columns, chunk),
                    )
                })
            }
            (None, powers) => self.collect(columns, |chunk| {
                powers.as_ref().expect("one kind of sums is kept").pooled_squares(chunk)
            }),
        }
    }

    /// One chunk's part of the values of some columns, and 0 outside them.
    fn part(&self, values: &[f64], columns: &Range<usize>, chunk: usize) -> [f64; CHUNK] {
        let first = chunk_start(chunk, self.columns).wrapping_sub(columns.start);
        lanewise(|at| values.get(first.wrapping_add(at)).copied().unwrap_or(0.0))
    }

    /// Σ n(m − centre)² over the classes, where n is a class's count and m its mean of x − pivot.
    pub fn scatter_of_means(&self, variable: usize, centre: &[f64], columns: Range<usize>) -> Vec<f64> {
        let counts = self.counts(variable);
        self.collect(columns.clone(), |chunk| {
            let centre = self.part(centre, &columns, chunk);
            vectorized(
                #[inline(always)]
                || {
                    let mut scatter = [0.0; CHUNK];
                    for (class, &count) in counts.iter().enumerate().filter(|&(_, &count)| count > 0) {
                        let (sums, count) = (self.chunk(variable, class, 1, chunk), count as i64 as f64);
                        let weight = count.recip();
                        for at in 0..CHUNK {
                            let excess = sums[at] - count * centre[at];
                            scatter[at] += weight * excess * excess;
                        }
                    }
                    scatter
                },
            )
        })
    }

    /// Each column's least and greatest sample, if the variable's shape has `totals`.
    pub fn extremes(&self, variable: usize, columns: Range<usize>) -> [Vec<f64>; 2] {
        let of = &self.variables[variable];
        let both = |chunk| match (&of.exact, &of.powers) {
            (Some(exact), _) => exact.extremes(chunk),
            (None, powers) => powers.as_ref().expect("one kind of sums is kept").extremes(chunk),
        };
        [0, 1].map(|side| self.collect(columns.clone(), |chunk| both(chunk)[side]))
    }

    #[inline(always)]
    pub(super) fn pivot_of(&self, chunk: usize) -> &[f64; CHUNK] {
        self.pivot.get(chunk).map_or(&[0.0; CHUNK], |pivot| &pivot.0)
    }

    #[inline(always)]
    pub(super) fn chunk(&self, variable: usize, class: usize, power: usize, chunk: usize) -> [f64; CHUNK] {
        self.chunk_of(variable, (&[class as u32], self.counts(variable)[class]), power, chunk)
    }

    /// One chunk's sums over one of [`Self::batches`].
    #[inline(always)]
    fn chunk_of(
        &self,
        variable: usize,
        (classes, count): (&[u32], u64),
        power: usize,
        chunk: usize,
    ) -> [f64; CHUNK] {
        let (of, pivot) = (&self.variables[variable], self.pivot_of(chunk));
        assert!((1..=of.shape.degree).contains(&power));
        match (&of.exact, power) {
            (Some(exact), 1) => exact.sums(classes, count, chunk, pivot),
            (Some(exact), 2) => {
                exact.squares(classes, count, chunk, pivot, &exact.sums(classes, count, chunk, pivot))
            }
            _ => {
                let powers = of.powers.as_ref().expect("higher powers are floats");
                let mut total = powers.sums(classes[0] as usize, power, chunk);
                for &class in &classes[1..] {
                    let sums = powers.sums(class as usize, power, chunk);
                    total = lanewise(|at| total[at] + sums[at]);
                }
                total
            }
        }
    }

    fn collect(&self, columns: Range<usize>, of_chunk: impl Fn(usize) -> [f64; CHUNK]) -> Vec<f64> {
        let mut values = Vec::with_capacity(columns.len());
        self.extend(&mut values, columns, of_chunk);
        values
    }

    #[inline(always)]
    fn extend(&self, out: &mut Vec<f64>, columns: Range<usize>, of_chunk: impl Fn(usize) -> [f64; CHUNK]) {
        assert!(columns.end <= self.columns);
        for chunk in columns.start / CHUNK..columns.end.div_ceil(CHUNK) {
            let (start, values) = (chunk_start(chunk, self.columns), of_chunk(chunk));
            let wanted = (chunk * CHUNK).max(columns.start) - start..CHUNK.min(columns.end - start);
            // A constant length is copied in place.
            if wanted.len() == CHUNK {
                out.extend_from_slice(&values)
            } else {
                out.extend_from_slice(&values[wanted])
            }
        }
    }
}
