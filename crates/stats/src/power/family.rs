//! Power and error rates over many tests.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Statistic;
use crate::correction::Correction;
use crate::distribution::binomial_at_least;

/// What counts as success when there are several leaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Notion {
    /// A given leak is found.
    #[default]
    Individual,
    /// All are found.
    Complete,
    /// At least so many are found: r-minimal power.
    AtLeast(usize),
}

/// Some hypotheses, of which some are false, and how they are corrected.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Family {
    /// The number of tests.
    pub points: usize,
    /// How many of them face a leak.
    pub leaks: usize,
    /// The correction.
    pub correction: Correction,
    /// The overall level, or each half's own level under TVLA's repeat.
    pub alpha: f64,
    /// The notion that [`Rates::power`] is under.
    pub notion: Notion,
}

/// What a procedure achieves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Rates {
    /// The power under the family's notion.
    pub power: f64,
    /// The chance that a given leak is found.
    pub individual: f64,
    /// The chance that at least one is.
    pub minimal: f64,
    /// The chance that all are.
    pub complete: f64,
    /// The chance of a false alarm at any of the other points.
    pub error_rate: f64,
    /// The mean share of false alarms among the hits.
    pub false_discovery_rate: f64,
    /// Monte Carlo standard errors, if the rates were simulated.
    pub errors: Option<Errors>,
}

/// The standard errors of simulated [`Rates`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Errors {
    /// Of the power.
    pub power: f64,
    /// Of the overall error rate.
    pub error_rate: f64,
    /// Of the false discovery rate.
    pub false_discovery_rate: f64,
}

impl Family {
    /// One test of one leak.
    pub fn single(alpha: f64) -> Self {
        Self { points: 1, leaks: 1, correction: Correction::None, alpha, notion: Notion::Individual }
    }

    /// The level that a lone leak must reach.
    pub fn level(&self) -> f64 {
        match self.correction {
            Correction::Tvla => self.alpha,
            correction => correction.first_level(self.alpha, self.points),
        }
    }

    /// Whether every test has the same level, which gives independent tests a closed form.
    pub fn has_one_level(&self) -> bool {
        use Correction::{Bonferroni, None, Sidak, Tvla};
        self.points == 1 || matches!(self.correction, None | Bonferroni | Sidak | Tvla)
    }

    /// The rates of independent tests that are all held to [`Self::level`].
    pub fn closed_form(&self, statistic: Statistic, traces: f64, effect: f64) -> Rates {
        let level = self.level();
        if self.correction != Correction::Tvla {
            return self.independent(statistic.power(traces, effect, level), level);
        }
        let same_sign = if let Statistic::T { .. } = statistic { 0.5 } else { 1.0 };
        self.independent(statistic.repeated_power(traces, effect, level), level * level * same_sign)
    }

    /// The rates when each leak is found with chance `hit`, and each other point with chance `alarm`.
    pub fn independent(&self, hit: f64, alarm: f64) -> Rates {
        let at_least = |found: usize| binomial_at_least(found as u64, self.leaks as u64, hit);
        let quiet = self.points - self.leaks;
        Rates {
            power: match self.notion {
                Notion::Individual => hit,
                Notion::Complete => at_least(self.leaks),
                Notion::AtLeast(found) => at_least(found),
            },
            individual: hit,
            minimal: at_least(1),
            complete: at_least(self.leaks),
            error_rate: binomial_at_least(1, quiet as u64, alarm),
            false_discovery_rate: false_discovery_rate(self.leaks as f64, hit, quiet as f64, alarm),
            errors: None,
        }
    }

    /// The rates over simulated runs, each with its number of leaks found and of false alarms.
    pub fn tally(&self, runs: &[(usize, usize)]) -> Rates {
        let count = runs.len() as f64;
        let estimate = |of: &dyn Fn(f64, f64) -> f64| {
            let values = || runs.iter().map(|&(found, alarms)| of(found as f64, alarms as f64));
            let mean = values().sum::<f64>() / count;
            // One more unit of squared error keeps an unbroken run of successes from claiming no error at all.
            (mean, (1.0 + values().map(|value| (value - mean).powi(2)).sum::<f64>()).sqrt() / count)
        };
        let at_least = |least: usize| estimate(&|found, _| f64::from(found >= least as f64));
        let individual = estimate(&|found, _| found / self.leaks as f64);
        let power = match self.notion {
            Notion::Individual => individual,
            Notion::Complete => at_least(self.leaks),
            Notion::AtLeast(found) => at_least(found),
        };
        let error_rate = estimate(&|_, alarms| alarms.min(1.0));
        let discoveries = estimate(&|found, alarms| alarms / (found + alarms).max(1.0));
        Rates {
            power: power.0,
            individual: individual.0,
            minimal: at_least(1).0,
            complete: at_least(self.leaks).0,
            error_rate: error_rate.0,
            false_discovery_rate: discoveries.0,
            errors: Some(Errors {
                power: power.1,
                error_rate: error_rate.1,
                false_discovery_rate: discoveries.1,
            }),
        }
    }
}

/// E[V / (V + S)] for binomial false alarms V and true hits S.
///
/// Each quiet point adds `alarm` · E[1 / (1 + the other hits)], and E[1 / (1 + X)] is the integral of
/// X's generating function from 0 to 1.
fn false_discovery_rate(leaks: f64, hit: f64, quiet: f64, alarm: f64) -> f64 {
    const STEPS: u32 = 400;
    if quiet == 0.0 {
        return 0.0;
    }
    let step = (30.0 / (leaks * hit + (quiet - 1.0) * alarm)).min(1.0 - 1e-12) / f64::from(STEPS);
    let generating = |u: f64| (leaks * (-hit * u).ln_1p() + (quiet - 1.0) * (-alarm * u).ln_1p()).exp();
    let simpson = |k: u32| if k.is_multiple_of(STEPS) { 1.0 } else { f64::from(2 + 2 * (k % 2)) };
    quiet * alarm * step / 3.0
        * (0..=STEPS).map(|k| simpson(k) * generating(f64::from(k) * step)).sum::<f64>()
}

impl fmt::Display for Notion {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Individual => out.write_str("individual"),
            Self::Complete => out.write_str("complete"),
            Self::AtLeast(found) => found.fmt(out),
        }
    }
}

impl FromStr for Notion {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_lowercase().trim_end_matches("-minimal") {
            "individual" => Ok(Self::Individual),
            "complete" => Ok(Self::Complete),
            number => match number.parse() {
                Ok(found @ 1..) => Ok(Self::AtLeast(found)),
                _ => Err("choose individual, complete, or a number of leaks to find, from 1"),
            },
        }
    }
}

impl TryFrom<String> for Notion {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Notion> for String {
    fn from(notion: Notion) -> Self {
        notion.to_string()
    }
}
