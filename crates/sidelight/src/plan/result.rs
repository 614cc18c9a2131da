//! The answer to a plan.

use std::path::PathBuf;

use serde::Serialize;
use sidelight_stats::correction::Correction;
use sidelight_stats::power::{Notion, Rates};

use super::{Normality, Plan};

/// The quantity that is solved for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Unknown {
    /// The number of traces.
    Traces,
    /// The effect size.
    Effect,
    /// The power.
    Power,
    /// The error rate.
    Alpha,
}

/// How the power was worked out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    /// By formula, for independent tests.
    ClosedForm,
    /// By Porter's simulation of the test statistics.
    Porter,
    /// By running the test on simulated captures.
    Trial,
    /// By the formula of `evaluate`'s verdict, on a pilot.
    Like,
}

/// A campaign, and what it achieves.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Point {
    /// The traces in all.
    pub traces: f64,
    /// The effect size, or NaN if a device stands for it.
    pub effect: f64,
    /// The error rate.
    pub alpha: f64,
    /// The power and error rates there.
    #[serde(flatten)]
    pub rates: Rates,
}

/// The tests that were planned for.
#[derive(Clone, Debug, Serialize)]
pub struct Hypotheses {
    /// The correction.
    pub correction: Correction,
    /// How many tests it covers.
    pub hypotheses: usize,
    /// How many of them face a leak.
    pub leaks: usize,
    /// What counts as success.
    pub notion: Notion,
    /// The p-value that a lone leak must reach.
    pub level: f64,
}

/// A power analysis.
#[derive(Clone, Debug, Serialize)]
pub struct Analysis {
    /// The effect size, unless a device stands for it.
    pub effect: Option<f64>,
    /// The error rate of the whole run.
    pub alpha: f64,
    /// The power, under the family's notion.
    pub power: f64,
    /// Which of them was solved for.
    pub solved: Unknown,
    /// Its Monte Carlo standard error, if it was simulated.
    pub standard_error: Option<f64>,
    /// How.
    pub method: Method,
    /// The tests, in words.
    pub scope: String,
    /// The family.
    pub family: Hypotheses,
    /// Every notion of power, and the error rates.
    pub rates: Rates,
    /// The same effect as an SNR, if one gives it.
    pub snr: Option<f64>,
    /// The same effect as a difference of means, if the noise's deviation was given.
    pub difference: Option<f64>,
    /// The same effect as a Mahalanobis distance, if it was stated for each sample.
    pub mahalanobis: Option<f64>,
    /// The power by Student's law, where the normal approximation promises visibly more.
    pub exact_power: Option<f64>,
    /// Other numbers of traces, rising.
    pub by_traces: Vec<Point>,
    /// Other effects, rising. Empty if they would need more simulated captures.
    pub by_effect: Vec<Point>,
}

/// The result of [`plan`](super::plan).
#[derive(Clone, Debug, Serialize)]
pub struct Planned {
    /// The version of this layout.
    pub format: u32,
    /// The traces in all.
    pub traces: u64,
    /// Absent if only a schedule or the normality study was asked for.
    #[serde(flatten)]
    pub analysis: Option<Analysis>,
    /// Whether a group's mean is near enough to normal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub normality: Option<Normality>,
    /// The file that holds the input schedule.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<PathBuf>,
    /// What the answer rests on.
    pub notes: Vec<String>,
    /// What was asked.
    pub run: Plan,
}
