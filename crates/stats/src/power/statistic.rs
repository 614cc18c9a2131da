//! The power of one test at one level.

use crate::distribution::{chi_square, fisher, noncentral, normal};
use crate::root;

/// A test, with all that its power depends on but the traces, the effect and the level.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Statistic {
    /// The t-test at any order. The effect is Cohen's d, on the score if the order is above 1.
    T {
        /// The first group's share of the traces.
        share: f64,
        /// The second group's variance over the first's.
        variance_ratio: f64,
        /// Whether to use Student's law in place of the normal one.
        exact: bool,
    },
    /// Hotelling's T². The effect is the Mahalanobis distance.
    Hotelling {
        /// The first group's share of the traces.
        share: f64,
        /// The samples in one test.
        dimension: usize,
    },
    /// The F-test on equally likely classes. The effect is Cohen's f, which is √SNR.
    Anova {
        /// The number of classes.
        classes: usize,
    },
}

/// A statistic under the alternative: (Z + `shift`)² plus a χ² of `dimension − 1`, over `inflation`².
#[derive(Clone, Copy, Debug)]
pub struct Alternative {
    pub(super) shift: f64,
    pub(super) inflation: f64,
}

/// The z with a two-sided tail of `level`.
pub fn critical_z(level: f64) -> f64 {
    normal::isf_ln((0.5 * level.min(1.0)).ln())
}

impl Statistic {
    /// The t-test on equal groups with equal variances, by the normal approximation.
    pub const PLAIN: Self = Self::T { share: 0.5, variance_ratio: 1.0, exact: false };

    /// The numerator's degrees of freedom.
    pub fn dimension(self) -> usize {
        match self {
            Self::T { .. } => 1,
            Self::Hotelling { dimension, .. } => dimension,
            Self::Anova { classes } => classes - 1,
        }
    }

    /// The fewest traces on which the test can run.
    pub fn fewest_traces(self) -> f64 {
        let two_each = |share: f64| (2.0 / share.min(1.0 - share) - 1e-9).ceil();
        match self {
            Self::T { share, .. } => two_each(share),
            Self::Hotelling { share, dimension } => two_each(share).max(dimension as f64 + 2.0),
            Self::Anova { classes } => classes as f64 + 1.0,
        }
    }

    /// The chance of a rejection at a two-sided `level`.
    pub fn power(self, traces: f64, effect: f64, level: f64) -> f64 {
        let Alternative { shift, inflation } = self.asymptotic(traces, effect);
        let dimension = self.dimension() as f64;
        let beyond = |freedom: f64, inflation: f64| {
            let critical = fisher::isf_ln(level.min(1.0).ln(), dimension, freedom) * inflation * inflation;
            noncentral::fisher_sf(critical, dimension, freedom, shift * shift)
        };
        match self {
            Self::T { exact: false, .. } => super::two_sided(shift, critical_z(level) * inflation),
            _ if traces < self.fewest_traces() => 0.0,
            Self::T { share, variance_ratio, .. } => {
                let sizes = [share * traces, (1.0 - share) * traces];
                let parts = [1.0 / sizes[0], variance_ratio / sizes[1]];
                let spread = parts[0].powi(2) / (sizes[0] - 1.0) + parts[1].powi(2) / (sizes[1] - 1.0);
                beyond((parts[0] + parts[1]).powi(2) / spread, 1.0).min(beyond(traces - 2.0, inflation))
            }
            _ => beyond(traces - dimension - 1.0, 1.0),
        }
    }

    /// The chance of a rejection in both halves of the traces, with the same sign if there is one.
    pub fn repeated_power(self, traces: f64, effect: f64, level: f64) -> f64 {
        let either = self.power(0.5 * traces, effect, level);
        let Self::T { .. } = self else { return either * either };
        let Alternative { shift, inflation } = self.asymptotic(0.5 * traces, effect);
        let wrong_way = normal::cdf(-shift - critical_z(level) * inflation).min(0.5 * either);
        (either - wrong_way).powi(2) + wrong_way.powi(2)
    }

    fn asymptotic(self, traces: f64, effect: f64) -> Alternative {
        let (information, inflation) = match self {
            Self::T { share, variance_ratio, .. } => {
                // The test must pass with Welch's standard error and with the permutation law's pooled
                // one. So the larger sets the threshold, while Welch's is the true spread.
                let pooled = share + (1.0 - share) * variance_ratio;
                let welch = (1.0 / share + variance_ratio / (1.0 - share)) / pooled;
                (1.0 / welch, (share * (1.0 - share) * welch).sqrt().recip().max(1.0))
            }
            Self::Hotelling { share, .. } => (share * (1.0 - share), 1.0),
            Self::Anova { .. } => (1.0, 1.0),
        };
        Alternative { shift: effect * (information * traces).sqrt(), inflation }
    }

    /// The law to simulate. Where degrees of freedom cost power, the shift is lowered to cost as much at `level`.
    pub fn alternative(self, traces: f64, effect: f64, level: f64) -> Alternative {
        let asymptotic = self.asymptotic(traces, effect);
        if let Self::T { exact: false, .. } = self {
            return asymptotic;
        }
        let (power, dimension) = (self.power(traces, effect, level), self.dimension() as f64);
        let critical = chi_square::isf_ln(level.ln(), dimension) * asymptotic.inflation.powi(2);
        let excess = |shift: f64| noncentral::chi_square_sf(critical, dimension, shift * shift) - power;
        let shift = if excess(0.0) >= 0.0 { 0.0 } else { root::positive(excess, asymptotic.shift, 1e-6) };
        Alternative { shift: shift.min(asymptotic.shift), ..asymptotic }
    }
}
