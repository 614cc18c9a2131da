//! Pearson's correlation with a fixed model, such as a byte's Hamming weight.

use std::f64::consts::LN_2;

use sidelight_stats::distribution::student;
use sidelight_stats::permutation::Terms;

use super::tails::{permuted, variance_ratio};
use crate::{Extent, Kind, Level, Needs, Points, Sensitivity, Statistic, Test, Tile, Variable};

/// The permutation tail costs the square of the number of classes.
const MOST_CLASSES: usize = 9;

/// Correlates the score with the number that each class stands for. The statistic is r.
pub struct Correlation {
    variable: Variable,
    order: usize,
    terms: Terms,
}

impl Correlation {
    /// For a variable of up to nine numbered classes, or any two classes.
    pub fn new(variable: Variable, order: usize) -> Option<Self> {
        let values =
            variable.values.clone().or_else(|| (variable.counts.len() == 2).then(|| vec![0.0, 1.0]))?;
        let terms = Terms::new(&variable.counts, &values).filter(|_| values.len() <= MOST_CLASSES)?;
        Some(Self { variable, order, terms })
    }
}

/// The one-sided tail of a correlation's size under normal theory.
pub(super) fn ln_tail(correlation: f64, traces: f64) -> f64 {
    student::ln_sf(
        variance_ratio(correlation * correlation, [1.0, traces - 2.0]).sqrt().copysign(correlation),
        traces - 2.0,
    )
}

impl Test for Correlation {
    fn kind(&self) -> Kind {
        Kind { name: "rho", symbol: "r", statistic: Statistic::Correlation, extent: Extent::Sample }
    }

    fn variable(&self) -> &Variable {
        &self.variable
    }

    fn order(&self) -> usize {
        self.order
    }

    fn needs(&self) -> Needs<'_> {
        Needs::Sums(&self.variable, self.order)
    }

    fn compares_means(&self) -> bool {
        self.order == 1
    }

    fn ln_p_floor(&self) -> f64 {
        if self.variable.traces() < 3.0 { 0.0 } else { self.terms.ln_p_floor() }
    }

    fn critical(&self, ln_p: f64) -> Option<f64> {
        let freedom = (self.variable.traces() - 2.0).max(1.0);
        Some((1.0 + freedom / student::isf_ln(ln_p - LN_2, freedom).powi(2)).sqrt().recip())
    }

    fn scan(&self, tile: &Tile, level: Level) -> Option<Points> {
        let (sums, score) = (tile.sums(&self.variable, self.order), tile.score(&self.variable, self.order));
        let (traces, places) = (self.variable.traces(), tile.columns.len());
        let (mut correlation, mut class_sums) = (vec![0.0; places], vec![0.0; places]);
        for (class, (&count, weight)) in self.variable.counts.iter().zip(self.terms.weights()).enumerate() {
            score.sum_into(&mut class_sums, count, &sums, class);
            correlation
                .iter_mut()
                .zip(&class_sums)
                .for_each(|(correlation, sum)| *correlation += weight / traces * sum);
        }
        let least = level.z / (level.z * level.z + traces - 2.0).sqrt();
        let suspect = |column, r: f64| {
            (r.abs() >= least).then(|| {
                [(LN_2 + ln_tail(r.abs(), traces)).min(0.0), self.terms.ln_p_bound(r, score.largest(column))]
            })
        };
        // Two equal groups a distance d apart have r = d/2 while d is small, which gives a model's effect its size.
        let weakest =
            Some(score.largest_at_ends()).filter(|&largest| largest > 0.0).map(|largest_score| Sensitivity {
                standard_error: 2.0 / traces.sqrt(),
                freedom: traces - 2.0,
                largest_score,
                terms: self.terms.clone(),
            });
        Some(Points { weakest, ..Points::new(tile.columns.start, correlation, suspect) })
    }

    fn safeguard(&self, columns: &[&[f64]], _seed: u64) -> f64 {
        permuted(&self.variable, &self.terms, columns[0], self.order)
    }
}
