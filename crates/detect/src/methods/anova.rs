//! The F-test of equal class means, from which SNR and NICV follow.

use std::cell::LazyCell;

use sidelight_kernels::vectorized;
use sidelight_stats::distribution::{chi_square, fisher};
use sidelight_stats::permutation::bennett;

use super::tails::{normalised_sums, variance_ratio};
use crate::{Extent, Kind, Level, Needs, Points, Statistic, Test, Tile, Variable};

/// Compares the score's mean among any number of classes. The statistic is F.
pub struct Anova {
    variable: Variable,
    order: usize,
    freedom: [f64; 2],
    /// The classes that have traces, with their counts.
    occupied: Vec<(usize, f64)>,
    critical: std::sync::OnceLock<f64>,
}

impl Anova {
    /// For a variable of two classes or more.
    pub fn new(variable: Variable, order: usize) -> Option<Self> {
        (variable.occupied() > 1).then(|| Self::of_any(variable, order))
    }

    /// With one class, the statistic is NaN.
    pub(crate) fn of_any(variable: Variable, order: usize) -> Self {
        let occupied =
            variable.counts.iter().copied().enumerate().filter(|&(_, count)| count > 0.0).collect();
        Self { freedom: Self::freedom(&variable), variable, order, occupied, critical: Default::default() }
    }

    /// The degrees of freedom between and within the classes that have traces.
    pub fn freedom(variable: &Variable) -> [f64; 2] {
        [variable.occupied() as f64 - 1.0, variable.traces() - variable.occupied() as f64]
    }

    /// The variance between classes over that within, each weighted by the class sizes, for a given F.
    pub fn snr(variable: &Variable, f: f64) -> f64 {
        let [between, within] = Self::freedom(variable);
        f * between / within
    }
}

impl Test for Anova {
    fn kind(&self) -> Kind {
        Kind { name: "anova", symbol: "F", statistic: Statistic::VarianceRatio, extent: Extent::Sample }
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
        if self.freedom[1] < 1.0 { 0.0 } else { f64::NEG_INFINITY }
    }

    fn critical(&self, ln_p: f64) -> Option<f64> {
        (self.freedom[1] > 0.0).then(|| fisher::isf_ln(ln_p, self.freedom[0], self.freedom[1]))
    }

    fn scan(&self, tile: &Tile, level: Level) -> Option<Points> {
        let ([between, within], places) = (self.freedom, tile.columns.len());
        if between < 1.0 || within < 1.0 {
            return Some(Points::new(tile.columns.start, vec![f64::NAN; places], |_, _| None));
        }
        let (score, traces) = (tile.score(&self.variable, self.order), between + within + 1.0);
        let sums = LazyCell::new(|| tile.sums(&self.variable, self.order));
        let class_by_class = || {
            let (mut explained, mut class_sums) = (vec![0.0; places], vec![0.0; places]);
            vectorized(
                #[inline(always)]
                || {
                    for &(class, count) in &self.occupied {
                        score.sum_into(&mut class_sums, count, &sums, class);
                        let weight = (count * traces).recip();
                        explained
                            .iter_mut()
                            .zip(&class_sums)
                            .for_each(|(explained, sum)| *explained += weight * sum * sum);
                    }
                },
            );
            explained
        };
        let explained = (self.order == 1)
            .then(|| tile.explained(&self.variable))
            .flatten()
            .unwrap_or_else(class_by_class);
        let critical = *self.critical.get_or_init(|| match level.z {
            z if z.is_normal() => fisher::isf_ln(level.ln_p, between, within),
            all_or_none => all_or_none,
        });
        // Shrunk by Bennett's inequality, each class's sum has a normal's exponent, and their squares a χ²'s.
        let bound = |column| {
            let largest = score.largest(column);
            let shrunk = |&(class, count): &(usize, f64)| {
                bennett(
                    score.sum_at(column, count, &sums, class).abs() / count.sqrt(),
                    largest / count.sqrt(),
                )
                .powi(2)
            };
            chi_square::ln_sf(self.occupied.iter().map(shrunk).sum(), between + 1.0)
        };
        let suspect = |column, f: f64| {
            let ln_p = (f >= critical).then(|| fisher::ln_sf(f, between, within))?;
            Some([ln_p, if ln_p <= level.ln_p_bounded { bound(column) } else { 0.0 }])
        };
        Some(Points::new(
            tile.columns.start,
            explained.into_iter().map(|share| variance_ratio(share, self.freedom)).collect(),
            suspect,
        ))
    }

    fn safeguard(&self, columns: &[&[f64]], seed: u64) -> f64 {
        normalised_sums(&self.variable, columns[0], self.order, seed).map_or(0.0, |sums| {
            let explained =
                self.occupied.iter().map(|&(class, count)| sums[class].powi(2) / count).sum::<f64>()
                    / self.variable.traces();
            fisher::ln_sf(variance_ratio(explained, self.freedom), self.freedom[0], self.freedom[1])
        })
    }
}
