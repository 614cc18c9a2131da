//! Two groups' power sums, kept after their traces are gone.

use std::ops::Range;

use ndarray::{Array1, Array2, Array3, Axis, s};

use crate::tile::Sums;

/// Two groups' sums over some columns.
#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    /// The traces in each group.
    pub counts: [u64; 2],
    /// What was taken off each column.
    pub pivot: Array1<f64>,
    /// Powers from 1 × groups × columns: Σ(x − pivot)ᵖ.
    pub sums: Array3<f64>,
    /// Each column's least sample, and its greatest.
    pub extremes: Array2<f64>,
}

impl Snapshot {
    pub(crate) fn zeros(counts: [u64; 2], degree: usize, columns: usize) -> Self {
        Self {
            counts,
            pivot: Array1::zeros(columns),
            sums: Array3::zeros((degree, 2, columns)),
            extremes: Array2::zeros((2, columns)),
        }
    }

    /// The traces in all.
    pub fn traces(&self) -> u64 {
        self.counts[0] + self.counts[1]
    }

    /// The highest order that can be tested.
    pub fn order(&self) -> usize {
        self.sums.len_of(Axis(0)) / 2
    }

    /// Each column's mean and variance over both groups.
    pub fn moments(&self) -> [Array1<f64>; 2] {
        let mean =
            |power: usize| self.sums.index_axis(Axis(0), power - 1).sum_axis(Axis(0)) / self.traces() as f64;
        [&self.pivot + mean(1), mean(2) - mean(1).pow2()]
    }

    /// As if `offset` had been taken off every trace.
    pub fn lower(&mut self, offset: &Array1<f64>) {
        self.pivot -= offset;
        self.extremes -= offset;
    }

    /// Adds the sums of other traces, which must have the same columns. The lower order of the two is kept.
    pub fn merge(&mut self, other: &Self) {
        self.sums = self.sums.slice(s![..2 * self.order().min(other.order()), .., ..]).to_owned();
        let shift = &other.pivot - &self.pivot;
        for (power, mut ours) in (1..).zip(self.sums.outer_iter_mut()) {
            // Horner's rule on the binomial expansion of ((x − their pivot) + shift)ᵖ.
            let (mut moved, mut choose) =
                (Array2::from_shape_fn(ours.raw_dim(), |(group, _)| other.counts[group] as f64), 1.0);
            for (lower, theirs) in (1..=power).zip(other.sums.outer_iter()) {
                choose = choose * f64::from(power + 1 - lower) / f64::from(lower);
                moved = moved * &shift + &theirs * choose;
            }
            ours += &moved;
        }
        self.extremes.row_mut(0).zip_mut_with(&other.extremes.row(0), |low, &theirs| *low = low.min(theirs));
        self.extremes
            .row_mut(1)
            .zip_mut_with(&other.extremes.row(1), |high, &theirs| *high = high.max(theirs));
        self.counts = [0, 1].map(|group| self.counts[group] + other.counts[group]);
    }
}

impl Sums for Snapshot {
    fn traces(&self, _: usize) -> u64 {
        self.traces()
    }

    fn pivot(&self, columns: Range<usize>) -> Vec<f64> {
        self.pivot.slice(s![columns]).to_vec()
    }

    fn sums(&self, _: usize, power: usize, columns: Range<usize>) -> Array2<f64> {
        self.sums.slice(s![power - 1, .., columns]).as_standard_layout().into_owned()
    }

    fn total(&self, slot: usize, power: usize, columns: Range<usize>) -> Vec<f64> {
        Sums::sums(self, slot, power, columns).sum_axis(Axis(0)).to_vec()
    }

    fn extremes(&self, _: usize, columns: Range<usize>) -> [Vec<f64>; 2] {
        [0, 1].map(|side| self.extremes.slice(s![side, columns.clone()]).to_vec())
    }
}
