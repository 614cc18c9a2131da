//! A column regressed on public bytes, with and without a variable.
//!
//! Every feature is a function of one byte, so all scatter matrices follow from tables of counts,
//! and a column then costs one sum for each byte.

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, s};
use sidelight_kernels::linalg::{product_f64, symmetric_eigen};
use sidelight_stats::distribution::fisher;
use sidelight_targets::{Inputs, PublicByte};

use crate::variable::LEFT_OUT;
use crate::{Role, Variable};

pub(crate) fn product(a: ArrayView2<f64>, b: ArrayView2<f64>) -> Array2<f64> {
    let mut out = Array2::zeros((a.nrows(), b.ncols()));
    product_f64(out.view_mut(), false, a, b);
    out
}

/// Byte values × their bits.
pub(crate) fn bit_table() -> Array2<f64> {
    Array2::from_shape_fn((256, 8), |(byte, bit)| (byte >> bit & 1) as f64)
}

/// A byte variable's values × their bits less the bits' means, and the values' counts as a column.
pub(crate) fn centred_bits(byte: &Variable) -> (Array2<f64>, Array2<f64>) {
    let (bits, counts) = (bit_table(), Array1::from(byte.counts.clone()).insert_axis(Axis(1)));
    (&bits - (&bits * &counts).sum_axis(Axis(0)) / byte.traces(), counts)
}

/// W such that WᵀSW = I, with one column for each dimension that S has. `scale` is the size of S's diagonal.
pub(crate) fn whitening(scatter: ArrayView2<f64>, scale: f64) -> Array2<f64> {
    let Some((values, vectors)) = symmetric_eigen(scatter) else {
        return Array2::zeros((scatter.nrows(), 0));
    };
    let null = values.iter().take_while(|&&value| value <= 1e-9 * scale).count();
    &vectors.slice(s![.., null..]) / &values.slice(s![null..]).sqrt()
}

fn times(vector: ArrayView1<f64>, matrix: ArrayView2<f64>) -> Array1<f64> {
    product(vector.insert_axis(Axis(0)), matrix).remove_axis(Axis(0))
}

/// A byte in each trace: a public one, or the transition between two.
struct Factor<'a> {
    byte: ArrayView1<'a, u8>,
    mask: Option<ArrayView1<'a, u8>>,
}

impl Factor<'_> {
    fn at(&self, row: usize) -> usize {
        (self.byte[row] ^ self.mask.as_ref().map_or(0, |mask| mask[row])).into()
    }
}

pub(crate) struct Regression<'a> {
    variable: &'a Variable,
    factors: Vec<Factor<'a>>,
    /// Byte values × features.
    table: Array2<f64>,
    /// The variable's classes × its dimensions, scaled so that it takes class sums to unit-variance contrasts.
    /// `None` stands for one dimension a class.
    direction: Option<Array2<f64>>,
    /// The variable's contrasts × features.
    overlap: Array2<f64>,
    diagonal: Array1<f64>,
    alone: Array2<f64>,
    beside_variable: Array2<f64>,
}

/// What the regression says of one column.
pub(crate) struct Fit {
    /// That the public features explain nothing.
    pub ln_p_public: f64,
    /// That the variable explains nothing more. `None` if the features already span it.
    pub ln_p_beyond: Option<f64>,
    /// Whether the variable fits better than any single feature.
    pub beats_each_feature: bool,
    slopes: Array1<f64>,
}

impl<'a> Regression<'a> {
    /// Features are each byte's bits. If `rich`, also any function of its weight, and the transition between two
    /// bytes: a fixed input would sit alone in those, and they would then explain anything.
    pub fn new(
        variable: &'a Variable,
        numeric: bool,
        inputs: &Inputs<'a>,
        bytes: &[PublicByte],
        rich: bool,
    ) -> Self {
        let mut factors: Vec<_> = bytes
            .iter()
            .filter_map(|&byte| Some(Factor { byte: inputs.column(byte).ok()?, mask: None }))
            .collect();
        if let ([a, b], true) = (&factors[..], rich) {
            factors.push(Factor { byte: a.byte, mask: Some(b.byte) });
        }
        let table =
            Array2::from_shape_fn((256, if rich { 16 } else { 8 }), |(byte, feature)| match feature {
                0..8 => (byte >> feature & 1) as f64,
                8 => byte.count_ones().into(),
                _ => f64::from(byte.count_ones() as usize == feature - 8),
            });
        let (labels, traces, each) = (variable.labels(), variable.traces(), table.ncols());
        let summed_by = |classes: usize, class: &dyn Fn(usize) -> usize, factor: &Factor| {
            let mut counts = Array2::zeros((classes, 256));
            (0..labels.len())
                .filter(|&row| labels[row] != LEFT_OUT)
                .for_each(|row| counts[(class(row), factor.at(row))] += 1.0);
            product(counts.view(), table.view())
        };
        let (size, classes) = (each * factors.len(), variable.counts.len());
        let (mut scatter, mut sums) = (Array2::zeros((size, size)), Array2::zeros((classes, size)));
        for (a, first) in factors.iter().enumerate() {
            sums.slice_mut(s![.., a * each..(a + 1) * each]).assign(&summed_by(
                classes,
                &|row| labels[row] as usize,
                first,
            ));
            for (b, second) in factors[..=a].iter().enumerate() {
                let block = product(table.t(), summed_by(256, &|row| first.at(row), second).view());
                scatter.slice_mut(s![a * each..(a + 1) * each, b * each..(b + 1) * each]).assign(&block);
            }
        }
        let counts = Array1::from(variable.counts.clone()).insert_axis(Axis(1));
        let means = sums.sum_axis(Axis(0)).insert_axis(Axis(0)) / traces;
        scatter -= &(&means.t() * &means * traces);
        sums -= &(&counts * &means);
        let direction = variable.values.as_ref().filter(|_| numeric).map(|values| {
            let values = Array1::from(values.clone()).insert_axis(Axis(1));
            let centred = &values - (&values * &counts).sum() / traces;
            &centred / (centred.pow2() * &counts).sum().sqrt()
        });
        let overlap = contrasts(variable, &direction, sums);
        let beside_variable = whitening((&scatter - &product(overlap.t(), overlap.view())).view(), traces);
        Self {
            variable,
            factors,
            table,
            direction,
            overlap,
            diagonal: scatter.diag().to_owned(),
            alone: whitening(scatter.view(), traces),
            beside_variable,
        }
    }

    /// How much the features inflate the standard error of a difference between two groups.
    pub fn inflation(&self) -> f64 {
        (1.0 + product(self.overlap.view(), self.beside_variable.view()).pow2().sum()).sqrt()
    }

    pub fn fit(&self, column: &[f64]) -> Fit {
        let (labels, traces) = (self.variable.labels(), self.variable.traces());
        let rows = || (0..labels.len()).filter(|&row| labels[row] != LEFT_OUT);
        let mean = rows().map(|row| column[row]).sum::<f64>() / traces;
        let (mut total, mut by_class, mut by_byte) =
            (0.0, vec![0.0; self.variable.counts.len()], vec![[0.0; 256]; self.factors.len()]);
        for row in rows() {
            let sample = column[row] - mean;
            total += sample * sample;
            by_class[labels[row] as usize] += sample;
            by_byte.iter_mut().zip(&self.factors).for_each(|(sums, factor)| sums[factor.at(row)] += sample);
        }
        let with_features = Array1::from_iter(product(Array2::from(by_byte).view(), self.table.view()));
        let with_variable =
            contrasts(self.variable, &self.direction, Array1::from(by_class).insert_axis(Axis(1)))
                .remove_axis(Axis(1));
        let beside = times(
            (&with_features - &times(with_variable.view(), self.overlap.view())).view(),
            self.beside_variable.view(),
        );
        let alone = times(with_features.view(), self.alone.view());
        let (by_public, by_variable) = (alone.pow2().sum(), with_variable.pow2().sum());
        let by_both = by_variable + beside.pow2().sum();
        // Gains at the level of rounding are none, which matters when there is no noise.
        let f_test = |gain: f64, added: usize, explained: f64, used: usize| {
            let freedom = traces - 1.0 - used as f64;
            let ratio = (gain / added as f64) / ((total - explained).max(1e-12 * total) / freedom);
            if added == 0 || freedom < 1.0 || gain < 1e-9 * total {
                0.0
            } else {
                fisher::ln_sf(ratio, added as f64, freedom)
            }
        };
        let public_rank = self.alone.ncols();
        let both_rank = self.beside_variable.ncols()
            + if self.direction.is_some() { 1 } else { self.variable.occupied() - 1 };
        Fit {
            ln_p_public: f_test(by_public, public_rank, by_public, public_rank),
            ln_p_beyond: (both_rank > public_rank)
                .then(|| f_test(by_both - by_public, both_rank - public_rank, by_both, both_rank)),
            beats_each_feature: with_features
                .iter()
                .zip(&self.diagonal)
                .all(|(sum, norm)| sum * sum <= 0.999 * by_variable * norm + 1e-9 * total),
            // An intermediate may span the features, and leave no slopes beside it.
            slopes: if self.variable.role == Role::Labels {
                times(beside.view(), self.beside_variable.t())
            } else {
                times(alone.view(), self.alone.t())
            },
        }
    }

    /// The column less its public part. Labelled groups lose their means too, since the slopes' own error shifts a fixed group's.
    pub fn residual(&self, fit: &Fit, column: &[f64]) -> Vec<f64> {
        let slopes = fit
            .slopes
            .to_shape((self.factors.len(), self.table.ncols()))
            .expect("each factor has the table's features");
        let parts = product(slopes.view(), self.table.t());
        let public = |row| {
            self.factors.iter().enumerate().map(|(index, factor)| parts[(index, factor.at(row))]).sum::<f64>()
        };
        let residual: Vec<f64> = (0..column.len()).map(|row| column[row] - public(row)).collect();
        if self.variable.role != Role::Labels {
            return residual;
        }
        let ((classes, samples), mut means) =
            (self.variable.select(&residual), vec![0.0; self.variable.counts.len()]);
        classes
            .into_iter()
            .zip(samples)
            .for_each(|(class, sample)| means[class] += sample / self.variable.counts[class]);
        self.variable
            .labels()
            .iter()
            .zip(residual)
            .map(|(&label, sample)| sample - means.get(label as usize).unwrap_or(&0.0))
            .collect()
    }
}

/// Rows whose squares are the part of a scatter that the variable explains, from centred class sums.
fn contrasts(variable: &Variable, direction: &Option<Array2<f64>>, sums: Array2<f64>) -> Array2<f64> {
    match direction {
        Some(direction) => product(direction.t(), sums.view()),
        None => {
            sums / Array1::from_iter(variable.counts.iter().map(|count| count.max(1.0).sqrt()))
                .insert_axis(Axis(1))
        }
    }
}
