//! How small a leak a test would have found.

use sidelight_stats::distribution::{normal, student};
use sidelight_stats::permutation::Terms;
use sidelight_stats::{power, root};

/// What decides one test's power against a stated Cohen's d. It never depends on the observed difference.
#[derive(Clone, Debug)]
pub struct Sensitivity {
    /// The standard error of d.
    pub standard_error: f64,
    /// The degrees of freedom.
    pub freedom: f64,
    /// The largest standardised score, which says how much the tail safeguard can ask for.
    pub(crate) largest_score: f64,
    pub(crate) terms: Terms,
}

impl Sensitivity {
    /// The worse of two places of one test, in each respect.
    pub(crate) fn weaker(self, other: Self) -> Self {
        Self {
            standard_error: self.standard_error.max(other.standard_error),
            freedom: self.freedom.min(other.freedom),
            largest_score: self.largest_score.max(other.largest_score),
            terms: self.terms,
        }
    }

    /// Allows for the evidence that the bound on the permutation tail asks for beyond the tail itself.
    pub(crate) fn allow_for_bound(&mut self, level: f64, traces: f64) {
        let bounded = |z: f64| level.ln() - self.terms.ln_p_bound(z / traces.sqrt(), self.largest_score);
        let plain = normal::isf_ln((level / 2.0).ln());
        let shrunk = self
            .terms
            .normal_equivalent(root::positive(bounded, plain, 1e-6).min(traces.sqrt()), self.largest_score);
        self.standard_error *= (shrunk / plain).max(1.0);
    }

    /// The d that is found with probability `power` at a two-sided `level`, with `scale` times as many traces.
    pub fn detectable(&self, level: f64, power: f64, scale: f64) -> f64 {
        let (critical, unit) = self.normal_test(level, scale);
        power::noncentrality_for(critical, power) * unit
    }

    /// The probability of finding a leak of size `effect`.
    pub fn power(&self, level: f64, effect: f64, scale: f64) -> f64 {
        let (critical, unit) = self.normal_test(level, scale);
        power::two_sided(effect / unit, critical)
    }

    /// The normal test that behaves alike: its critical value, and the d that moves its statistic by 1.
    fn normal_test(&self, level: f64, scale: f64) -> (f64, f64) {
        let (ln_tail, freedom) = ((level / 2.0).ln(), (self.freedom * scale).max(1.0));
        let plain = normal::isf_ln(ln_tail);
        // With unequal groups the permutation tail can be heavier than the normal one, by this much at most.
        let equivalent = |z| self.terms.normal_equivalent(z, self.largest_score / scale.sqrt()) - plain;
        let critical = student::isf_ln(ln_tail, freedom) * root::positive(equivalent, plain, 1e-9) / plain;
        // Under the alternative the estimated variance adds to the statistic's spread.
        let spread = (1.0 + critical * critical / (2.0 * freedom)).sqrt();
        (critical / spread, spread * self.standard_error / scale.sqrt())
    }
}
