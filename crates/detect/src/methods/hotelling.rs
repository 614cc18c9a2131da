//! Hotelling's T² on groups of samples.
//!
//! With R the samples' correlation over both groups and r their correlations with the label,
//! V = rᵀR⁺r is the share of the label's variance that they explain, and T² = (n − 2)V/(1 − V).
//! So one label-blind matrix serves every variable, and a singular one only loses dimensions.

use std::sync::{Arc, Mutex, OnceLock};

use ndarray::{Array1, Array2, Axis};
use rayon::prelude::*;
use sidelight_stats::distribution::{chi_square, fisher};
use sidelight_stats::permutation::Terms;

use super::grouping::{Group, SampleGroups};
use super::tails::{normalise, variance_ratio};
use crate::algebra::{product, shared_product, whitening};
use crate::{Extent, Kind, Level, Needs, Pass, Picture, Points, Result, Statistic, Test, Tile, Variable};

/// Compares two groups' mean vectors. The statistic is T², and a hit implicates all the samples of its group.
pub struct Hotelling {
    variable: Variable,
    terms: Terms,
    division: Arc<SampleGroups>,
    groups: OnceLock<Arc<Vec<Group>>>,
    correlations: Mutex<Vec<f64>>,
}

impl Hotelling {
    /// For a variable of two groups.
    pub fn new(variable: Variable, division: &Arc<SampleGroups>) -> Option<Self> {
        let terms = Terms::new(&variable.counts, &[1.0, 0.0]).filter(|_| variable.counts.len() == 2)?;
        let variable = variable.without_strangers();
        Some(Self {
            variable,
            terms,
            division: division.clone(),
            groups: OnceLock::new(),
            correlations: Mutex::default(),
        })
    }

    /// `None` if there are too few traces for so many dimensions.
    fn ln_p(&self, explained: f64, dimensions: usize) -> Option<f64> {
        let freedom = [dimensions as f64, self.variable.traces() - 1.0 - dimensions as f64];
        (freedom[0].min(freedom[1]) > 0.0)
            .then(|| fisher::ln_sf(variance_ratio(explained, freedom), freedom[0], freedom[1]))
    }
}

impl Test for Hotelling {
    fn kind(&self) -> Kind {
        Kind { name: "hotelling", symbol: "T²", statistic: Statistic::Distance, extent: Extent::Group }
    }

    fn variable(&self) -> &Variable {
        &self.variable
    }

    fn needs(&self) -> Needs<'_> {
        Needs::Sums(&self.variable, 1)
    }

    fn places(&self, _: usize) -> usize {
        self.division.count()
    }

    fn samples(&self, place: usize) -> Vec<usize> {
        self.groups.get().expect("the test has concluded")[place].members.clone()
    }

    fn ln_p_floor(&self) -> f64 {
        self.terms.ln_p_floor()
    }

    fn scan(&self, tile: &Tile, _: Level) -> Option<Points> {
        let (mut sums, counts) = (vec![0.0; tile.columns.len()], &self.variable.counts);
        tile.score(&self.variable, 1).sum_into(&mut sums, counts[0], &tile.sums(&self.variable, 1), 0);
        let mut correlations = self.correlations.lock().expect("no test panicked");
        let length = correlations.len().max(tile.columns.end);
        correlations.resize(length, 0.0);
        for (correlation, sum) in
            correlations[tile.columns.clone()].iter_mut().zip(sums).filter(|(_, sum)| sum.is_finite())
        {
            *correlation = sum / (counts[0] * counts[1]).sqrt();
        }
        None
    }

    fn conclude(&self, pass: &Pass, take: &mut dyn FnMut(Points)) -> Result<Option<Picture>> {
        let groups = self.division.groups(&self.variable, pass)?;
        let (groups, correlations) =
            (self.groups.get_or_init(|| groups), self.correlations.lock().expect("no test panicked"));
        let (traces, counts) = (self.variable.traces(), &self.variable.counts);
        let explained = |group: &Group| {
            let correlations = Array1::from_iter(group.members.iter().map(|&sample| correlations[sample]))
                .insert_axis(Axis(0));
            product(correlations.view(), group.whitening.view()).pow2().sum()
        };
        let tested: Vec<_> = groups.iter().map(|group| (explained(group), group.whitening.ncols())).collect();
        let statistic = |&(explained, dimensions): &(f64, usize)| {
            self.ln_p(explained, dimensions)
                .map_or(f64::NAN, |_| variance_ratio(explained, [1.0, traces - 2.0]))
        };
        let suspect = |place: usize, _| {
            let (explained, dimensions) = tested[place];
            // Sub-Gaussian labels keep the permutation law inside a χ²'s, whatever the samples are.
            let shrunk = self.terms.normal_equivalent((explained * (traces - 1.0)).sqrt(), f64::MAX.sqrt());
            let bound = chi_square::ln_sf(shrunk * shrunk, dimensions as f64);
            let can_look = 4 * 8 * pass.set.traces() * groups[place].members.len() <= pass.options.memory;
            Some([self.ln_p(explained, dimensions)?.max(if can_look { f64::MIN } else { bound }), bound])
        };
        let points = Points::new(0, tested.iter().map(statistic).collect(), suspect);
        let distances =
            points.statistic.iter().map(|t2| (t2 * traces / (counts[0] * counts[1])).sqrt()).collect();
        take(points);
        Ok(Some(Picture::Groups {
            members: groups.iter().map(|group| group.members.clone()).collect(),
            distances,
        }))
    }

    /// The same test on samples made normal one by one, after shrinking the traces that stand out in all of them at once.
    fn safeguard(&self, columns: &[&[f64]], seed: u64) -> f64 {
        let (groups, traces) = (self.variable.select(columns[0]).0, self.variable.traces());
        let mut values = Array2::zeros((columns.len(), groups.len()));
        let rows = values.outer_iter_mut().into_par_iter().zip(columns).enumerate().with_min_len(16);
        rows.for_each(|(index, (mut out, column))| {
            let mut samples = self.variable.select(column).1;
            if samples.iter().any(|&sample| sample != samples[0]) {
                normalise(&mut samples, seed.wrapping_add(index as u64));
                out.assign(&Array1::from(samples));
            }
        });
        let centre_and_whiten = |values: &mut Array2<f64>| {
            *values -= &(values.sum_axis(Axis(1)) / traces).insert_axis(Axis(1));
            let scatter = shared_product(values.view(), values.t());
            whitening(scatter.view(), scatter.diag().fold(0.0, |most, &next| next.max(most)))
        };
        for _ in 0..2 {
            values = shared_product(centre_and_whiten(&mut values).t(), values.view());
            let reach = (values.nrows() as f64).sqrt() + 1.5;
            values *=
                &(values.pow2().sum_axis(Axis(0)) * traces).mapv(|square| (reach / square.sqrt()).min(1.0));
        }
        let whitening = centre_and_whiten(&mut values);
        let weights =
            Array1::from_iter(groups.iter().map(|&group| self.terms.weights()[group])).insert_axis(Axis(1));
        let sums = product(whitening.t(), product(values.view(), weights.view()).view());
        self.ln_p(sums.pow2().sum() / traces, sums.nrows()).unwrap_or(0.0)
    }
}
