//! Reading the sums back, a range of columns at a time.

use std::ops::Range;

use ndarray::Array2;
use sidelight_traces::SampleType;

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

    /// Σ(x − pivot)ᵖ over all classes. Beyond the degree, power 2 is there if the shape has `totals`.
    pub fn total(&self, variable: usize, power: usize, columns: Range<usize>) -> Vec<f64> {
        let of = &self.variables[variable];
        let count = of.counts.iter().sum();
        let over_classes = |power, chunk| {
            vectorized(
                #[inline(always)]
                || {
                    if let Some(exact) = of.exact.as_ref().filter(|_| power == 1)
                        && let Some(total) = exact.small_total(count, chunk, self.pivot_of(chunk))
                    {
                        return total;
                    }
                    let mut total = [0.0; CHUNK];
                    for class in (0..of.counts.len()).filter(|&class| of.counts[class] > 0) {
                        let sums = self.chunk(variable, class, power, chunk);
                        (0..CHUNK).for_each(|at| total[at] += sums[at]);
                    }
                    total
                },
            )
        };
        self.collect(columns, |chunk| match (&of.exact, &of.powers) {
            _ if power <= of.shape.degree => over_classes(power, chunk),
            (Some(exact), _) => exact.squares(0, count, chunk, self.pivot_of(chunk), &over_classes(1, chunk)),
            (None, powers) => powers.as_ref().expect("one kind of sums is kept").pooled_squares(chunk),
        })
    }

    /// Σ n(m − centre)² over the classes, where n is a class's count and m its mean of x − pivot.
    pub fn scatter_of_means(&self, variable: usize, centre: &[f64], columns: Range<usize>) -> Vec<f64> {
        let counts = self.counts(variable);
        self.collect(columns.clone(), |chunk| {
            let first = chunk_start(chunk, self.columns).wrapping_sub(columns.start);
            let centre = lanewise(|at| centre.get(first.wrapping_add(at)).copied().unwrap_or(0.0));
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
        let (of, pivot) = (&self.variables[variable], self.pivot_of(chunk));
        assert!((1..=of.shape.degree).contains(&power));
        let count = of.counts[class];
        match (&of.exact, power) {
            (Some(exact), 1) => exact.sums(class, count, chunk, pivot),
            (Some(exact), 2) => {
                exact.squares(class, count, chunk, pivot, &exact.sums(class, count, chunk, pivot))
            }
            _ => of.powers.as_ref().expect("higher powers are floats").sums(class, power, chunk),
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
