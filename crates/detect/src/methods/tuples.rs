//! Welch's test on the centred product of chosen samples, for shares that leak at different times.

use super::tails::permuted;
use super::welch::Welch;
use crate::columns::look_at;
use crate::{Extent, Kind, Needs, Pass, Picture, Points, Result, Statistic, Test, Variable};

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
        Some(Self { welch: Welch::new(&variable).filter(|_| !tuples.is_empty())?, variable, tuples })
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
        let requests: Vec<_> = self.tuples.iter().cloned().zip(0..).collect();
        let points = look_at(pass.set, pass.options.memory, &requests, |columns, &place| {
            self.welch.of_column(&self.variable, &centred_product(&self.variable, columns), place, pass.level)
        })?;
        points.into_iter().for_each(take);
        Ok(None)
    }

    fn safeguard(&self, columns: &[&[f64]], _seed: u64) -> f64 {
        permuted(&self.variable, &self.welch.terms, &centred_product(&self.variable, columns), 1)
    }
}
