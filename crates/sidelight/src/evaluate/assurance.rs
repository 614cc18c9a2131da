//! How large a leak could have been missed.

use serde::Serialize;
use sidelight_detect::{Cause, Finding, Outcome, Sensitivity, Statistic};
use sidelight_stats::correction::{Correction, boundary_level};
use sidelight_stats::distribution::{normal, student};
use sidelight_stats::{power, root};

use super::Run;

/// What the run's weakest hypothesis could have found. Each figure is absent if no test with an effect size could run.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Assurance {
    /// The Cohen's d that would have been found with the stated power.
    pub detectable_effect: Option<f64>,
    /// The probability that a leak of the stated size would have been found.
    pub power_at_effect: Option<f64>,
    /// The traces in all, captured alike, that would give the stated power at the stated size.
    pub traces_needed: Option<u64>,
    /// With confidence 1 − α, no tested effect is larger than this.
    pub effect_bound: Option<f64>,
}

impl Assurance {
    /// The traces needed if each hypothesis were also tested at order 2, and every pair of samples too.
    pub(super) fn traces_for_security(&self, run: &Run, hypotheses: usize, samples: usize) -> Option<u64> {
        let noncentrality = |hypotheses: usize| {
            power::noncentrality_for(normal::isf_ln((run.alpha / 2.0 / hypotheses as f64).ln()), run.power)
        };
        let growth =
            noncentrality(2 * hypotheses + samples * (samples - 1) / 2) / noncentrality(hypotheses.max(1));
        self.traces_needed.map(|needed| (needed as f64 * growth * growth).ceil() as u64)
    }
}

/// The level that a lone leak must reach at so many traces: the boundary's among `planned` hypotheses, if the run has one.
pub(super) fn level_at(run: &Run, planned: usize, traces: f64, fixed: f64) -> f64 {
    if run.stop_early { boundary_level(run.alpha / planned as f64, traces, run.effect) } else { fixed }
}

/// The tests with an effect size, under the procedure that really ran.
pub(super) struct Procedure<'a> {
    pub run: &'a Run,
    pub weakest: Vec<&'a Sensitivity>,
    /// The level for a lone leak, with so many times the traces.
    pub level: &'a dyn Fn(f64) -> f64,
}

impl Procedure<'_> {
    /// How often a leak must be found, each time in its own share of the traces.
    fn repeats(&self) -> f64 {
        if self.run.correction() == Correction::Tvla { 2.0 } else { 1.0 }
    }

    fn detectable(&self, weakest: &Sensitivity, scale: f64) -> f64 {
        let each_leak = 1.0 - (1.0 - self.run.power).powf(1.0 / self.run.leaks as f64);
        weakest.detectable(
            (self.level)(scale),
            each_leak.powf(self.repeats().recip()),
            scale / self.repeats(),
        )
    }

    /// The chance that the weakest hypothesis finds one of the run's leaks, with `scale` times the traces.
    pub fn power(&self, scale: f64) -> Option<f64> {
        let power = |weakest: &&Sensitivity| {
            weakest.power((self.level)(scale), self.run.effect, scale / self.repeats()).powf(self.repeats())
        };
        self.weakest
            .iter()
            .map(power)
            .reduce(f64::min)
            .map(|each| 1.0 - (1.0 - each).powf(self.run.leaks as f64))
    }

    /// How many times the traces would give the stated power.
    pub fn scale_needed(&self) -> Option<f64> {
        let needed = |scale: f64, weakest: &&Sensitivity| {
            let margin = |scale| self.run.effect / self.detectable(weakest, scale) - 1.0;
            if scale > 0.0 && margin(scale) >= 0.0 {
                scale
            } else {
                root::positive(margin, (self.detectable(weakest, 1.0) / self.run.effect).powi(2), 1e-7)
            }
        };
        Some(self.weakest.iter().fold(0.0, needed)).filter(|scale| scale.is_normal())
    }

    pub fn assurance(&self, traces: usize) -> Assurance {
        Assurance {
            detectable_effect: self
                .weakest
                .iter()
                .map(|weakest| self.detectable(weakest, 1.0))
                .reduce(f64::max),
            power_at_effect: self.power(1.0),
            traces_needed: self.scale_needed().map(|scale| (scale * traces as f64).ceil() as u64),
            effect_bound: None,
        }
    }
}

pub(super) fn assess(run: &Run, outcome: &Outcome) -> Assurance {
    let (Outcome { family, traces, .. }, findings) = (outcome, &outcome.findings[..outcome.chosen]);
    let weakest = findings.iter().filter_map(|finding| finding.weakest.as_ref()).collect();
    let level = |scale: f64| level_at(run, family.planned, scale * *traces as f64, family.level);
    // A bound that holds whenever one stops is the boundary's own.
    let uncertainty =
        if run.stop_early { level_at(run, 1, *traces as f64, run.alpha) / 2.0 } else { run.alpha };
    Assurance {
        effect_bound: effect_bound(findings, uncertainty, family.level),
        ..Procedure { run, weakest, level: &level }.assurance(*traces)
    }
}

/// The largest |d| + z·se. The place with the largest true effect is below it with confidence 1 − α, so no correction is needed.
pub(super) fn effect_bound(findings: &[Finding], alpha: f64, level: f64) -> Option<f64> {
    let bound = |finding: &Finding| {
        let weakest = finding.weakest.as_ref()?;
        let (peak, freedom) = (finding.peak.as_ref()?.1.abs(), weakest.freedom.max(1.0));
        let mut t = if finding.test.statistic == Statistic::Correlation {
            peak * (freedom / (1.0 - peak * peak).max(1e-12)).sqrt()
        } else {
            peak
        };
        // What public data explains is no leak, and all that is left beside it is below the threshold.
        if !finding.hits.is_empty() && finding.hits.iter().all(|hit| matches!(hit.cause, Cause::Public(_))) {
            t = t.min(student::isf_ln((level / 2.0).ln(), freedom));
        }
        Some((t + student::isf_ln(alpha.ln(), freedom)) * weakest.standard_error)
    };
    findings.iter().filter_map(bound).reduce(f64::max)
}
