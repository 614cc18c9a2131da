//! What a device that merely loads some public bytes could show of them.
//!
//! Every feature is a function of one byte, so all scatter matrices follow from tables of counts, and a column then
//! costs one sum for each byte. All variables that are read off one partition share both.

use std::sync::Arc;

use ndarray::{Array1, Array2, ArrayView1, Axis, s};
use sidelight_kernels::spans;
use sidelight_targets::{Inputs, PublicByte};

use crate::algebra::{product, whitening};
use crate::variable::{LEFT_OUT, Partition};

/// Which functions of each byte are taken as public. Any weighting of its bits always is.
#[derive(Clone, Copy, Default)]
pub(super) struct Form {
    /// Any function of its Hamming weight, and all the same of the transition between two bytes.
    pub weights: bool,
    /// The product of any two of its bits, as coupled wires give.
    pub couplings: bool,
}

impl Form {
    /// Byte values × features.
    fn table(self) -> Array2<f64> {
        let features = |byte: usize| {
            let bit = move |bit: usize| byte >> bit & 1 == 1;
            let weights = (1..8).filter(move |_| self.weights).map(move |weight| byte.count_ones() == weight);
            let pairs = (0..8)
                .filter(move |_| self.couplings)
                .flat_map(move |a| (0..a).map(move |b| bit(a) && bit(b)));
            (0..8).map(bit).chain(weights).chain(pairs).map(f64::from)
        };
        let table = Array1::from_iter((0..256).flat_map(features));
        table.into_shape_with_order((256, features(0).count())).expect("each byte has as many")
    }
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

/// The features over the traces of one partition.
pub(super) struct Features<'a> {
    pub partition: Arc<Partition>,
    factors: Vec<Factor<'a>>,
    table: Array2<f64>,
    /// The partition's classes × features, about the features' means.
    pub by_class: Array2<f64>,
    /// The lower triangle of the features' scatter matrix.
    pub scatter: Array2<f64>,
    pub whitening: Array2<f64>,
}

/// One column about its mean.
pub(super) struct Column {
    pub squares: f64,
    /// Its sum in each of the partition's classes.
    pub by_class: Vec<f64>,
    /// Its sum at each value of each factor.
    by_byte: Array2<f64>,
}

/// Calls `visit` with each row that takes part, and its class.
fn each_row(partition: &Partition, mut visit: impl FnMut(usize, usize)) {
    for rows in spans(0..partition.population.len(), 4096) {
        let classes = rows.clone().zip(partition.labels(rows));
        classes.filter(|&(_, class)| class != LEFT_OUT).for_each(|(row, class)| visit(row, class as usize));
    }
}

impl<'a> Features<'a> {
    pub fn new(partition: Arc<Partition>, inputs: &Inputs<'a>, bytes: &[PublicByte], form: Form) -> Self {
        let mut factors: Vec<_> = bytes
            .iter()
            .filter_map(|&byte| Some(Factor { byte: inputs.column(byte).ok()?, mask: None }))
            .collect();
        if let ([a, b], true) = (&factors[..], form.weights) {
            factors.push(Factor { byte: a.byte, mask: Some(b.byte) });
        }
        let (table, classes, traces) =
            (form.table(), partition.counts.len(), partition.counts.iter().sum::<f64>());
        let (size, span) =
            (table.ncols() * factors.len(), |at: usize| at * table.ncols()..(at + 1) * table.ncols());
        let (mut scatter, mut by_class) = (Array2::zeros((size, size)), Array2::zeros((classes, size)));
        for (a, first) in factors.iter().enumerate() {
            let mut counts = Array2::zeros((classes, 256));
            each_row(&partition, |row, class| counts[(class, first.at(row))] += 1.0);
            by_class.slice_mut(s![.., span(a)]).assign(&product(counts.view(), table.view()));
            let weighted = &table * &counts.sum_axis(Axis(0)).insert_axis(Axis(1));
            scatter.slice_mut(s![span(a), span(a)]).assign(&product(table.t(), weighted.view()));
            for (b, second) in factors[..a].iter().enumerate() {
                let mut counts = Array2::zeros((256, 256));
                each_row(&partition, |row, _| counts[(first.at(row), second.at(row))] += 1.0);
                let block = product(table.t(), product(counts.view(), table.view()).view());
                scatter.slice_mut(s![span(a), span(b)]).assign(&block);
            }
        }
        let means = by_class.sum_axis(Axis(0)).insert_axis(Axis(0)) / traces;
        scatter -= &(&means.t() * &means * traces);
        by_class -= &(Array1::from(partition.counts.clone()).insert_axis(Axis(1)) * &means);
        Self { whitening: whitening(scatter.view(), traces), partition, factors, table, by_class, scatter }
    }

    pub fn traces(&self) -> f64 {
        self.partition.counts.iter().sum()
    }

    /// The sums of a column, which serve any features of the same partition and factors.
    pub fn column(&self, samples: &[f64]) -> Column {
        // About any one sample first, so that an offset cancels before anything is squared.
        let pivot = self.partition.population.iter().position(|&kept| kept).map_or(0.0, |row| samples[row]);
        let (mut squares, mut by_class) = (0.0, vec![0.0; self.partition.counts.len()]);
        let mut by_byte = vec![[[0.0; 2]; 256]; self.factors.len()];
        each_row(&self.partition, |row, class| {
            let sample = samples[row] - pivot;
            squares += sample * sample;
            by_class[class] += sample;
            for (sums, factor) in by_byte.iter_mut().zip(&self.factors) {
                let [sum, count] = &mut sums[factor.at(row)];
                (*sum, *count) = (*sum + sample, *count + 1.0);
            }
        });
        let mean = by_class.iter().sum::<f64>() / self.traces();
        by_class.iter_mut().zip(&self.partition.counts).for_each(|(sum, count)| *sum -= count * mean);
        let centred =
            |(factor, byte): (usize, usize)| by_byte[factor][byte][0] - by_byte[factor][byte][1] * mean;
        Column {
            squares: squares - self.traces() * mean * mean,
            by_class,
            by_byte: Array2::from_shape_fn((self.factors.len(), 256), centred),
        }
    }

    /// [`Self::column`] of what `change` makes of the samples that take part.
    pub fn changed_column(
        &self,
        mut samples: Vec<f64>,
        change: impl FnOnce(Vec<f64>) -> Option<Vec<f64>>,
    ) -> Option<Column> {
        let mut own: Vec<_> =
            samples.iter_mut().zip(self.partition.population.iter()).filter(|row| *row.1).collect();
        let changed = change(own.iter().map(|row| *row.0).collect())?;
        own.iter_mut().zip(changed).for_each(|(row, sample)| *row.0 = sample);
        Some(self.column(&samples))
    }

    /// The sum of each feature times a column.
    pub fn products(&self, column: &Column) -> Array1<f64> {
        Array1::from_iter(product(column.by_byte.view(), self.table.view()))
    }

    /// The samples less the features times their slopes.
    pub fn subtracted(&self, samples: &[f64], slopes: &Array1<f64>) -> Vec<f64> {
        let slopes =
            slopes.to_shape((self.factors.len(), self.table.ncols())).expect("there is one for each feature");
        let (parts, mut residual) = (product(slopes.view(), self.table.t()), samples.to_vec());
        for (factor, part) in self.factors.iter().zip(parts.outer_iter()) {
            residual.iter_mut().enumerate().for_each(|(row, sample)| *sample -= part[factor.at(row)]);
        }
        residual
    }
}
