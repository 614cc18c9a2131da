//! What goes into a run, and what comes out.

use serde::{Deserialize, Serialize};
use sidelight_kernels::Processor;
use sidelight_stats::correction::{Correction, boundary_level};

use crate::{Envelope, Finding, Groups, Kind, NonFinite, Screening, Snapshot, Summary};

/// How to run the tests.
#[derive(Clone, Copy)]
pub struct Options<'a> {
    /// How α is shared.
    pub correction: Correction,
    /// The error rate of the whole run.
    pub alpha: f64,
    /// Whether to keep the statistic and p-value at every place.
    pub curves: bool,
    /// Whether to leave out exact copies of earlier traces.
    pub drop_repeats: bool,
    /// Whether to run the plaintext and ciphertext as controls.
    pub public_controls: bool,
    /// Welch's t at each sample between two captures of the same input.
    pub offset: Option<&'a [f64]>,
    /// The rows to test, if not all. The others are still screened, so that a copy cannot cross into these.
    pub rows: Option<&'a [bool]>,
    /// If given, only these hypotheses count, each in its own direction.
    pub only: Option<&'a [Candidate]>,
    /// If the campaign may stop at any look: the effect that its stopping boundary is made for.
    pub stopping: Option<f64>,
    /// If the labels' sums are to be kept: for tests up to which order.
    pub snapshot: Option<usize>,
    /// For the safeguards that draw random numbers.
    pub seed: u64,
    /// The memory budget, in bytes.
    pub memory: usize,
    /// Where matrix products run.
    pub processor: Processor,
    /// Told when a stage of so many units begins.
    pub start: &'a (dyn Fn(&str, u64) + Sync),
    /// Told when some units are done.
    pub advance: &'a (dyn Fn(u64) + Sync),
}

impl Options<'_> {
    /// The correction and α that apply to `tested` of the `planned` hypotheses, with so many traces.
    ///
    /// A stopping boundary shares α among all that were planned, since the others may become testable at a later look.
    pub(crate) fn procedure(&self, planned: usize, tested: usize, traces: usize) -> (Correction, f64) {
        match self.stopping {
            Some(effect) => (
                Correction::Bonferroni,
                boundary_level(self.alpha / planned as f64, traces as f64, effect) * tested.max(1) as f64,
            ),
            // An α above 1 is a number of false alarms to let through, which few hypotheses may not have room for.
            None if self.alpha >= 1.0 => (self.correction, self.alpha.min(0.5 * tested.max(1) as f64)),
            None => (self.correction, self.alpha),
        }
    }
}

/// A hypothesis that one part of the traces suggested, for another to confirm.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Candidate {
    /// The test.
    pub test: Kind,
    /// Its order.
    pub order: usize,
    /// Its variable's name.
    pub variable: String,
    /// The samples.
    pub samples: Vec<usize>,
    /// The statistic that was seen, whose sign must repeat.
    pub statistic: f64,
}

/// The hypotheses that were corrected together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Family {
    /// The correction.
    pub correction: Correction,
    /// The error rate of the whole run.
    pub alpha: f64,
    /// How many hypotheses could be tested.
    pub hypotheses: usize,
    /// The p-value that a lone leak at one sample had to reach.
    pub level: f64,
    /// How many there would be if every place could be tested.
    #[serde(skip)]
    pub planned: usize,
}

/// Everything that a run found out.
pub struct Outcome {
    /// The family.
    pub family: Family,
    /// The traces that were used.
    pub traces: usize,
    /// The chosen tests in their order, and then the controls.
    pub findings: Vec<Finding>,
    /// How many of those are the chosen tests.
    pub chosen: usize,
    /// The statistics by source, for plots.
    pub envelopes: Vec<Envelope>,
    /// Each column over all usable traces.
    pub summary: Summary,
    /// The two-group variables.
    pub groups: Vec<Groups>,
    /// What the data did not allow.
    pub skipped: Vec<String>,
    /// The rows that were used.
    pub screening: Screening,
    /// The samples that were not numbers.
    pub non_finite: NonFinite,
    /// The columns that ran out of range.
    pub clipped: Vec<usize>,
    /// The labels' sums, if they were asked for.
    pub snapshot: Option<Snapshot>,
}
