//! The ρ-test with a model that is learnt from the traces.
//!
//! The cross-validated correlation of the literature has no known null law, because each fold's model
//! is made of the other folds' noise. Here one half of the traces gives the class means, and the other
//! half, which they do not depend on, gives the correlation.

use sidelight_stats::permutation::Terms;

use super::correlation::ln_tail;
use super::tails::{normalise, scores};
use crate::{Extent, Kind, Level, Needs, Points, Statistic, Test, Tile, Variable};

/// Correlates held-out traces with profiled class means. The statistic is r, and only a positive one counts.
pub struct Profiled {
    variable: Variable,
    /// Each class's profiling traces and then its held-out ones, taken in turn.
    halves: Variable,
    held_out: Vec<f64>,
    order: usize,
}

impl Profiled {
    /// For a variable of two classes or more.
    pub fn new(variable: Variable, order: usize) -> Option<Self> {
        let mut turn = vec![1; variable.counts.len()];
        let halves = variable.refined(2 * turn.len(), |_, class| {
            turn[class] ^= 1;
            2 * class + turn[class]
        });
        let held_out = halves.counts.iter().skip(1).step_by(2).copied().collect();
        (variable.occupied() > 1).then_some(Self { variable, halves, held_out, order })
    }

    /// The model's terms and its correlation, from the profiling means, and the held-out sums and sum of squares.
    fn correlate(&self, means: &[f64], sums: &[f64], squares: f64) -> Option<(Terms, f64, f64)> {
        let (terms, traces) = (Terms::new(&self.held_out, means)?, self.held_out.iter().sum::<f64>());
        let deviation = (squares / traces - (sums.iter().sum::<f64>() / traces).powi(2)).sqrt();
        let covariance =
            terms.weights().iter().zip(sums).map(|(weight, sum)| weight * sum).sum::<f64>() / traces;
        (deviation > 1e-6).then_some((terms, covariance / deviation, deviation))
    }
}

impl Test for Profiled {
    fn kind(&self) -> Kind {
        Kind { name: "rho", symbol: "r", statistic: Statistic::LearntCorrelation, extent: Extent::Sample }
    }

    fn variable(&self) -> &Variable {
        &self.variable
    }

    fn order(&self) -> usize {
        self.order
    }

    fn needs(&self) -> Needs<'_> {
        Needs::Sums(&self.halves, 2 * self.order)
    }

    fn compares_means(&self) -> bool {
        self.order == 1
    }

    fn ln_p_floor(&self) -> f64 {
        if self.held_out.iter().sum::<f64>() < 3.0 { 0.0 } else { f64::NEG_INFINITY }
    }

    fn scan(&self, tile: &Tile, level: Level) -> Option<Points> {
        let (sums, score) = (tile.sums(&self.halves, 2 * self.order), tile.score(&self.halves, self.order));
        let halves: Vec<_> = self
            .halves
            .counts
            .iter()
            .enumerate()
            .map(|(class, &count)| score.sums(count, &sums, class))
            .collect();
        let fitted = |column: usize| {
            let means: Vec<f64> = halves
                .iter()
                .zip(&self.halves.counts)
                .step_by(2)
                .map(|([sums, _], count)| sums[column] / count.max(1.0))
                .collect();
            let held_out = || halves.iter().skip(1).step_by(2);
            let sums: Vec<f64> = held_out().map(|[sums, _]| sums[column]).collect();
            self.correlate(&means, &sums, held_out().map(|[_, squares]| squares[column]).sum())
        };
        let traces = self.held_out.iter().sum::<f64>().max(3.0);
        let suspect = |column, r: f64| {
            let ln_p = (level.ln_p == 0.0 || r > 0.0)
                .then(|| ln_tail(r, traces))
                .filter(|&ln_p| ln_p <= level.ln_p)?;
            let bound = (ln_p <= level.ln_p_bounded).then(|| fitted(column)).flatten();
            Some([
                ln_p,
                bound.map_or(0.0, |(terms, _, deviation)| {
                    terms.ln_p_bound(r, (score.largest(column) + 1.0) / deviation)
                }),
            ])
        };
        let correlations =
            (0..tile.columns.len()).map(|column| fitted(column).map_or(f64::NAN, |(_, r, _)| r));
        Some(Points::new(tile.columns.start, correlations.collect(), suspect))
    }

    fn safeguard(&self, columns: &[&[f64]], seed: u64) -> f64 {
        let Some((classes, scores)) = scores(&self.halves, columns[0], self.order) else { return 0.0 };
        let (profiling, held_out): (Vec<_>, Vec<_>) =
            classes.into_iter().zip(scores).partition(|(class, _)| class % 2 == 0);
        let (mut means, mut sums) = (vec![0.0; self.held_out.len()], vec![0.0; self.held_out.len()]);
        profiling
            .into_iter()
            .for_each(|(class, score)| means[class / 2] += score / self.halves.counts[class]);
        let (classes, mut values): (Vec<usize>, Vec<f64>) = held_out.into_iter().unzip();
        normalise(&mut values, seed);
        classes.iter().zip(&values).for_each(|(class, value)| sums[class / 2] += value);
        let fitted = self.correlate(&means, &sums, values.iter().map(|value| value * value).sum());
        fitted.map_or(0.0, |(_, r, _)| ln_tail(r, values.len() as f64))
    }
}
