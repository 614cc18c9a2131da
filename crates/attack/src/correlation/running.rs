//! A correlation attack for a caller who has the batches.

use std::sync::Mutex;

use ndarray::{Array2, Array3, ArrayView2, Axis, s};
use rayon::prelude::*;
use sidelight_kernels::{Shape, Strip, linalg};
use sidelight_targets::Hypothesis;

use super::classes::{Sorting, column_norms, correlate};
use super::peaks::Highest;
use super::walsh::{OperandCounts, Predictor};
use super::{Level, Visit};
use crate::Subkey;

/// All that a correlation attack keeps beside its sums by input byte.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Operands {
    /// One for each key byte.
    counts: Vec<OperandCounts>,
}

impl Operands {
    /// For no traces yet.
    pub fn new(hypotheses: &[Hypothesis]) -> Self {
        Self { counts: hypotheses.iter().map(|of| OperandCounts::new(of.mask.is_some())).collect() }
    }

    /// Whether these were made for such hypotheses.
    pub fn fit(&self, hypotheses: &[Hypothesis]) -> bool {
        self.counts
            .iter()
            .map(OperandCounts::len)
            .eq(Self::new(hypotheses).counts.iter().map(OperandCounts::len))
    }

    /// The sums that must be kept.
    pub fn shapes(&self) -> Vec<Shape> {
        self.sorting().shapes()
    }

    /// Counts a batch, and gives the classes by which its rows go into the sums.
    pub fn update<'a>(
        &mut self,
        subkeys: &'a [Subkey],
    ) -> impl Fn(usize, std::ops::Range<usize>) -> Vec<u32> + use<'a> {
        let fewest = (1 << 16) / subkeys[0].operands.len().max(1);
        let parts = self.counts.par_iter_mut().zip(subkeys).with_min_len(fewest);
        parts.for_each(|(counts, subkey)| counts.add(&subkey.operands));
        let sorting = self.sorting();
        move |variable, rows| sorting.labels(subkeys, variable, rows)
    }

    /// Adds the counts of other traces.
    pub fn merge(&mut self, other: &Self) {
        self.counts.iter_mut().zip(&other.counts).for_each(|(ours, theirs)| ours.merge(theirs));
    }

    fn sorting(&self) -> Sorting {
        Sorting::new(self.counts.iter().map(OperandCounts::is_masked))
    }

    fn scan(&self, hypotheses: &[Hypothesis], level: Level, strips: &[Strip], visit: Visit) {
        let predictor = |(of, counts): (&Hypothesis, _)| Predictor::new(&of.table, counts, &[level]);
        let predictors: Vec<_> = hypotheses.par_iter().zip(&self.counts).map(predictor).collect();
        strips.par_iter().for_each(|(columns, sums)| {
            correlate(&predictors, sums, columns.start, visit);
        });
    }

    /// Key bytes × guesses × columns. Where there is no correlation, as with a constant column, it is NaN.
    pub fn correlations(&self, hypotheses: &[Hypothesis], level: Level, strips: &[Strip]) -> Array3<f32> {
        let mut all = Array3::zeros((hypotheses.len(), 256, strips[strips.len() - 1].0.end));
        let parts: Vec<_> = all.outer_iter_mut().map(Mutex::new).collect();
        self.scan(hypotheses, level, strips, &|strip| {
            let mut part = parts[strip.part].lock().expect("no thread panics");
            let mut part = part.slice_mut(s![.., strip.columns.clone()]);
            for ((row, lanes), &inverse) in
                part.outer_iter_mut().zip(strip.correlations).zip(strip.inverse_norms)
            {
                let row = row.into_slice().expect("columns are adjacent");
                for ((place, &value), norm) in row.iter_mut().zip(lanes).zip(strip.trace_norms) {
                    *place = if norm.is_normal() && inverse > 0.0 { value } else { f32::NAN };
                }
            }
        });
        drop(parts);
        all
    }

    /// Key bytes × guesses: the largest size of the correlation at any column.
    pub fn peaks(&self, hypotheses: &[Hypothesis], level: Level, strips: &[Strip]) -> Array2<f64> {
        let highest = Highest::new(hypotheses.len(), 256);
        self.scan(hypotheses, level, strips, &|strip| highest.add(strip));
        highest.strengths().sqrt()
    }

    /// [`Self::correlations`] for predictions of the user's own, as guesses × input bytes.
    /// `None` if the target depends on a second public byte.
    pub fn correlations_with(&self, predictions: ArrayView2<f64>, strips: &[Strip]) -> Option<Array3<f32>> {
        if self.counts.iter().any(OperandCounts::is_masked) {
            return None;
        }
        let columns = strips[strips.len() - 1].0.end;
        let mut all = Array3::zeros((self.counts.len(), predictions.nrows(), columns));
        let norms: Vec<_> = strips.par_iter().map(|(_, sums)| column_norms(sums).1).collect();
        all.outer_iter_mut().into_par_iter().enumerate().for_each(|(part, mut correlations)| {
            let counts: ndarray::Array1<f64> =
                strips[0].1.counts(part).iter().map(|&count| count as f64).collect();
            let mut standard = &predictions - &(predictions.dot(&counts) / counts.sum()).insert_axis(Axis(1));
            standard /= &standard.pow2().dot(&counts).sqrt().insert_axis(Axis(1));
            for ((columns, sums), norms) in strips.iter().zip(&norms) {
                let mut products = Array2::zeros((predictions.nrows(), sums.columns()));
                let by_input = sums.sums(part, 1, 0..sums.columns());
                linalg::product_f64(products.view_mut(), false, standard.view(), by_input.view());
                products /= &ndarray::aview1(norms);
                let mut place = correlations.slice_mut(s![.., columns.clone()]);
                place.zip_mut_with(&products, |place, &value| *place = value as f32);
            }
        });
        Some(all)
    }
}
