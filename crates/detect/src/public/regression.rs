//! A column regressed on public features, with and without a variable.

use std::sync::Arc;

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis};
use sidelight_stats::distribution::fisher;

use super::features::{Column, Features};
use crate::algebra::{product, whitening};
use crate::methods::normalise;
use crate::{Role, Variable};

/// The mean of this many traces is near enough to normal.
const FULL_CLASS: f64 = 400.0;

fn times(vector: ArrayView1<f64>, matrix: ArrayView2<f64>) -> Array1<f64> {
    product(vector.insert_axis(Axis(0)), matrix).remove_axis(Axis(0))
}

pub(super) struct Regression<'a> {
    pub features: Arc<Features<'a>>,
    /// It gives a class to every trace of the features' partition.
    variable: Variable,
    /// The variable's classes × 1, scaled so that it takes class sums to a unit-variance contrast.
    /// `None` stands for one dimension a class.
    direction: Option<Array2<f64>>,
    /// The variable's contrasts × features.
    overlap: Array2<f64>,
    beside_variable: Array2<f64>,
}

/// What the regression says of one column.
pub(super) struct Fit {
    /// That the public features explain nothing.
    pub ln_p_public: f64,
    /// That the variable explains nothing more. `None` if the features already span it.
    pub ln_p_beyond: Option<f64>,
    /// Whether the variable fits better than any single feature.
    pub beats_each_feature: bool,
    /// What the features and the variable explain together.
    pub both: Explained,
    slopes: Array1<f64>,
}

/// A model's share of a column's squares, and its dimensions.
#[derive(Clone, Copy, Default)]
pub(super) struct Explained {
    squares: f64,
    rank: usize,
}

impl Explained {
    /// The F-test of what this model explains beyond a smaller one inside it. `None` if it is no larger.
    pub fn ln_p_over(self, smaller: Self, column: &Column, traces: f64) -> Option<f64> {
        let added = self.rank.checked_sub(smaller.rank).filter(|&added| added > 0)? as f64;
        let (gain, total, freedom) =
            (self.squares - smaller.squares, column.squares, traces - 1.0 - self.rank as f64);
        let ratio = (gain / added) / ((total - self.squares).max(1e-12 * total) / freedom);
        // Gains at the level of rounding are none, which matters when there is no noise.
        Some(if freedom < 1.0 || gain <= 1e-9 * total { 0.0 } else { fisher::ln_sf(ratio, added, freedom) })
    }
}

impl<'a> Regression<'a> {
    /// If the variable is `numeric`, only its classes' numbers count.
    pub fn new(variable: Variable, numeric: bool, features: Arc<Features<'a>>) -> Self {
        let (traces, counts) =
            (variable.traces(), Array1::from(variable.counts.clone()).insert_axis(Axis(1)));
        let direction = variable.values.as_ref().filter(|_| numeric).map(|values| {
            let values = Array1::from(values.clone()).insert_axis(Axis(1));
            let centred = &values - (&values * &counts).sum() / traces;
            &centred / (centred.pow2() * &counts).sum().sqrt()
        });
        let overlap = contrasts(&variable, &direction, features.by_class.view());
        let beside_variable =
            whitening((&features.scatter - &product(overlap.t(), overlap.view())).view(), traces);
        Self { features, variable, direction, overlap, beside_variable }
    }

    /// How much the features inflate the standard error of a difference between two groups.
    pub fn inflation(&self) -> f64 {
        (1.0 + product(self.overlap.view(), self.beside_variable.view()).pow2().sum()).sqrt()
    }

    pub fn fit(&self, column: &Column) -> Fit {
        let (features, traces) = (&self.features, self.variable.traces());
        let (with_features, by_class) = (features.products(column), ArrayView1::from(&column.by_class));
        let with_variable =
            contrasts(&self.variable, &self.direction, by_class.insert_axis(Axis(1))).remove_axis(Axis(1));
        let left = &with_features - &times(with_variable.view(), self.overlap.view());
        let beside = times(left.view(), self.beside_variable.view());
        let (alone, by_variable) =
            (times(with_features.view(), features.whitening.view()), with_variable.pow2().sum());
        let own_rank = if self.direction.is_some() { 1 } else { self.variable.occupied() - 1 };
        let public = Explained { squares: alone.pow2().sum(), rank: alone.len() };
        let both = Explained { squares: by_variable + beside.pow2().sum(), rank: own_rank + beside.len() };
        Fit {
            ln_p_public: public.ln_p_over(Explained::default(), column, traces).unwrap_or(0.0),
            ln_p_beyond: both.ln_p_over(public, column, traces),
            beats_each_feature: with_features
                .iter()
                .zip(features.scatter.diag())
                .all(|(sum, norm)| sum * sum <= 0.999 * by_variable * norm + 1e-9 * column.squares),
            both,
            // An intermediate may span the features, and leave no slopes beside it.
            slopes: if self.variable.role == Role::Labels {
                times(beside.view(), self.beside_variable.t())
            } else {
                times(alone.view(), features.whitening.t())
            },
        }
    }

    /// [`Fit::ln_p_beyond`], where that holds in the far tail. Many sparse classes get the F-test's safeguard.
    pub fn ln_p_beyond(&self, fit: &Fit, samples: &[f64], ln_level: f64, seed: u64) -> Option<f64> {
        let (ln_p, classes) = (fit.ln_p_beyond?, self.variable.occupied() as f64);
        if ln_p > ln_level
            || self.direction.is_some()
            || classes <= 2.0
            || self.variable.traces() > FULL_CLASS * classes
        {
            return Some(ln_p);
        }
        let normal = |mut residual: Vec<f64>| {
            normalise(&mut residual, seed);
            Some(residual)
        };
        let column = self.features.changed_column(self.features.subtracted(samples, &fit.slopes), normal)?;
        Some(self.fit(&column).ln_p_beyond?.max(ln_p))
    }

    /// The column less its public part. Labelled groups lose their means too, since the slopes' own error shifts a fixed group's.
    pub fn residual(&self, fit: &Fit, column: &[f64]) -> Vec<f64> {
        let mut residual = self.features.subtracted(column, &fit.slopes);
        if self.variable.role == Role::Labels {
            let (labels, counts) = (self.variable.labels(), &self.variable.counts);
            let mut means = vec![0.0; counts.len()];
            for (&label, sample) in labels.iter().zip(&residual) {
                means
                    .get_mut(label as usize)
                    .into_iter()
                    .for_each(|mean| *mean += sample / counts[label as usize]);
            }
            residual
                .iter_mut()
                .zip(labels)
                .for_each(|(sample, label)| *sample -= means.get(label as usize).unwrap_or(&0.0));
        }
        residual
    }
}

/// Rows whose squares are the part of a scatter that the variable explains, from its partition's centred sums.
fn contrasts(variable: &Variable, direction: &Option<Array2<f64>>, fine: ArrayView2<f64>) -> Array2<f64> {
    let mut sums = Array2::zeros((variable.counts.len(), fine.ncols()));
    variable
        .map
        .iter()
        .zip(fine.outer_iter())
        .for_each(|(&class, fine)| sums.row_mut(class as usize).scaled_add(1.0, &fine));
    match direction {
        Some(direction) => product(direction.t(), sums.view()),
        None => {
            sums / Array1::from_iter(variable.counts.iter().map(|count| count.max(1.0).sqrt()))
                .insert_axis(Axis(1))
        }
    }
}
