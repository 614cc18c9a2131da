//! Welch's test on the centred product of chosen samples, for shares that leak at different times.

use std::collections::BTreeSet;
use std::ops::Range;

use rayon::prelude::*;
use sidelight_kernels::{spans, vectorized};
use sidelight_traces::{Sample, with_samples};

use super::tails::permuted;
use super::welch::Welch;
use crate::{Extent, Kind, Needs, Pass, Picture, Points, Result, Statistic, Test, Variable};

/// The traces of one group that are multiplied at once.
const LANES: usize = 16;

/// For each of [`LANES`] traces.
type Lanes = [f64; LANES];

/// One tuple's products: each group's sum and sum of squares, and the largest in size.
#[derive(Clone, Copy, Default)]
struct Tally {
    sums: [[f64; 2]; 2],
    largest: f64,
}

/// The product of columns, each centred on its mean over the variable's traces.
pub(super) fn centred_product(variable: &Variable, columns: &[&[f64]]) -> Vec<f64> {
    let mut product = vec![1.0; columns[0].len()];
    for column in columns {
        let samples = variable.select(column).1;
        // About the first sample, so that a constant column centres to exactly zero.
        let mean =
            samples[0] + samples.iter().map(|sample| sample - samples[0]).sum::<f64>() / samples.len() as f64;
        product.iter_mut().zip(*column).for_each(|(product, sample)| *product *= sample - mean);
    }
    product
}

/// Compares two groups at tuples of one length.
pub struct Tuples {
    variable: Variable,
    tuples: Vec<Vec<usize>>,
    welch: Welch,
}

impl Tuples {
    /// For a variable of two groups, and at least one tuple.
    pub fn new(variable: Variable, tuples: Vec<Vec<usize>>) -> Option<Self> {
        let welch = Welch::new(&variable).filter(|_| !tuples.is_empty())?;
        Some(Self { welch, variable: variable.without_strangers(), tuples })
    }

    /// Multiplies some rows. `factors` gives each tuple's indices into `columns`, which are in order.
    fn tally(
        &self,
        pass: &Pass,
        rows: Range<usize>,
        columns: &[usize],
        factors: &[Vec<usize>],
        scale: &[f64],
    ) -> Result<Vec<Tally>> {
        let (first, labels) = (columns[0], self.variable.labels_of(rows.clone()));
        let batch = pass.set.read(rows.clone(), first..columns[columns.len() - 1] + 1)?;
        let mut tallies = vec![Tally::default(); factors.len()];
        for group in 0..2 {
            let own: Vec<_> = (0..labels.len()).filter(|&row| labels[row] as usize == group).collect();
            // Columns × runs of lanes. Lanes past the last trace stay zero, and add nothing.
            let runs = own.len().div_ceil(LANES);
            let mut standard = vec![[0.0; LANES]; columns.len() * runs];
            with_samples!(&batch, values => for (index, &row) in own.iter().enumerate() {
                let row = values.row(row).to_slice().expect("a batch's samples are adjacent");
                for (lanes, &column) in standard[index / LANES..].iter_mut().step_by(runs).zip(columns) {
                    lanes[index % LANES] = (row[column - first].to_f64() - pass.summary.mean[column]) * scale[column];
                }
            });
            vectorized(
                #[inline(always)]
                || {
                    for (tally, factors) in tallies.iter_mut().zip(factors) {
                        let [mut sums, mut squares, mut largest]: [Lanes; 3] = [[0.0; LANES]; 3];
                        for run in 0..runs {
                            let mut product = [1.0; LANES];
                            for factor in factors {
                                let factor = &standard[factor * runs + run];
                                (0..LANES).for_each(|lane| product[lane] *= factor[lane]);
                            }
                            for lane in 0..LANES {
                                let square = product[lane] * product[lane];
                                (sums[lane], squares[lane]) =
                                    (sums[lane] + product[lane], squares[lane] + square);
                                largest[lane] = if square > largest[lane] { square } else { largest[lane] };
                            }
                        }
                        tally.sums[group] = [sums.iter().sum(), squares.iter().sum()];
                        tally.largest = largest.into_iter().fold(0.0, f64::max).sqrt().max(tally.largest);
                    }
                },
            );
        }
        pass.set.release(rows);
        Ok(tallies)
    }
}

impl Test for Tuples {
    fn kind(&self) -> Kind {
        Kind { name: "tuples", symbol: "t", statistic: Statistic::Difference, extent: Extent::Tuple }
    }

    fn variable(&self) -> &Variable {
        &self.variable
    }

    fn order(&self) -> usize {
        self.tuples[0].len()
    }

    fn needs(&self) -> Needs<'_> {
        Needs::Columns
    }

    fn places(&self, _: usize) -> usize {
        self.tuples.len()
    }

    fn samples(&self, place: usize) -> Vec<usize> {
        self.tuples[place].clone()
    }

    fn ln_p_floor(&self) -> f64 {
        self.welch.ln_p_floor()
    }

    fn conclude(&self, pass: &Pass, take: &mut dyn FnMut(Points)) -> Result<Option<Picture>> {
        let columns = Vec::from_iter(self.tuples.iter().flatten().copied().collect::<BTreeSet<_>>());
        let index = |sample: &usize| columns.partition_point(|column| column < sample);
        let factors: Vec<Vec<_>> =
            self.tuples.iter().map(|tuple| tuple.iter().map(index).collect()).collect();
        let row_bytes = (8 * columns.len()).max(pass.set.samples() * pass.set.sample_type().bytes() / 4);
        let blocks: Vec<_> =
            spans(0..pass.set.traces(), ((1 << 20) / row_bytes).clamp(4 * LANES, 4096)).collect();
        let (scale, mut all) = (pass.summary.scale(), vec![Tally::default(); factors.len()]);
        // In rounds, so that the sums are added in one order on any number of threads.
        for blocks in blocks.chunks(64) {
            let tallies =
                blocks.par_iter().map(|rows| self.tally(pass, rows.clone(), &columns, &factors, &scale));
            for tallies in tallies.collect::<Result<Vec<_>>>()? {
                for (all, more) in all.iter_mut().zip(tallies) {
                    all.sums
                        .as_flattened_mut()
                        .iter_mut()
                        .zip(more.sums.as_flattened())
                        .for_each(|(sum, more)| *sum += more);
                    all.largest = all.largest.max(more.largest);
                }
            }
        }
        for (place, tally) in all.into_iter().enumerate() {
            take(self.welch.of_sums(place, tally.sums, tally.largest, pass.level));
        }
        Ok(None)
    }

    fn safeguard(&self, columns: &[&[f64]], _seed: u64) -> f64 {
        permuted(&self.variable, &self.welch.terms, &centred_product(&self.variable, columns), 1)
    }
}
