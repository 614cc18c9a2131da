//! The power that a verdict would claim for a larger capture, judged from a pilot.

use sidelight_detect::{Finding, Sensitivity, Summary};
use sidelight_stats::correction::Correction;
use sidelight_traces::Capture;

use super::{Run, coverage, detect};
use crate::{Context, Error, Result};

/// The real capture's noise may hold a sample as extreme as one in this many captures has.
const RARE_CAPTURE: f64 = 1000.0;

/// One test of the pilot that has an effect size.
struct Weakest {
    sensitivity: Sensitivity,
    order: usize,
    /// The relative variance, for one trace, that chance group sizes give to the traces that it needs.
    unsteadiness: f64,
}

/// The tests that a run makes of a capture, with all that their power depends on.
pub(crate) struct Forecast {
    pub scope: String,
    pub hypotheses: usize,
    pub pilot_traces: usize,
    /// Whether something other than too few traces would stand in the way of `no-leak-found`.
    pub is_obstructed: bool,
    correction: Correction,
    samples: usize,
    /// The β of a tail like exp(−zᵝ) that fits the pilot's noise: 2 if it is normal.
    tail_shape: f64,
    weakest: Vec<Weakest>,
}

impl Forecast {
    pub fn new(capture: &Capture, run: &Run, context: &Context) -> Result<Self> {
        run.check()?;
        let outcome = detect(capture, run, None, context)?;
        let (findings, pilot_traces) = (&outcome.findings[..outcome.chosen], outcome.traces);
        // What the pilot was too small to test will be tested in the real capture.
        let later =
            findings.iter().filter(|finding| finding.missed_varying).flat_map(|finding| &finding.untestable);
        let weakest: Vec<_> =
            findings.iter().filter_map(|finding| Weakest::new(finding, pilot_traces as f64)).collect();
        if weakest.is_empty() {
            return Err(Error::Request("no test with an effect size can run on this pilot: it needs more traces, two groups, or a known key".into()));
        }
        Ok(Self {
            scope: coverage::scope(findings),
            hypotheses: outcome.family.hypotheses + later.map(|places| places.len()).sum::<usize>(),
            pilot_traces,
            is_obstructed: outcome.non_finite.count > 0
                || findings.iter().any(|finding| finding.missed_varying),
            correction: run.correction(),
            samples: capture.traces.samples(),
            tail_shape: tail_shape(&outcome.summary, pilot_traces as f64),
            weakest,
        })
    }

    /// The chance that the weakest hypothesis finds a lone leak, less an allowance for what a pilot cannot show.
    pub fn power(&self, traces: f64, effect: f64, level: f64) -> f64 {
        let (pilot, samples) = (self.pilot_traces as f64, self.samples as f64);
        let repeats = if self.correction == Correction::Tvla { 2 } else { 1 };
        // With such a tail the largest of n samples grows as (ln n)^(1/β), and this is the growth of its square.
        let rarity = (RARE_CAPTURE * traces * samples).ln() / (0.1 * pilot * samples).max(3.0).ln();
        let extremes = rarity.max(1.0).powf(2.0 / self.tail_shape);
        let power = |weakest: &Weakest| {
            let allowance = 1.01
                + 3.0 * (weakest.unsteadiness * (1.0 / pilot + 1.0 / traces)).sqrt()
                + 4.0 / traces.sqrt();
            // A largest score that is √k times the pilot's is the pilot's own, in a pilot k times as large.
            let (mut sensitivity, larger) =
                (weakest.sensitivity.clone(), extremes.powi(weakest.order as i32));
            sensitivity.standard_error /= larger.sqrt();
            sensitivity.freedom *= larger;
            sensitivity
                .power(level, effect, traces / (pilot * larger * allowance * f64::from(repeats)))
                .powi(repeats)
        };
        self.weakest.iter().map(power).fold(1.0, f64::min)
    }
}

/// Fits β to the pilot's most extreme sample, and to the third of all samples that lie beyond one deviation.
fn tail_shape(summary: &Summary, traces: f64) -> f64 {
    let reach = |at: usize| {
        (summary.high[at] - summary.mean[at]).max(summary.mean[at] - summary.low[at]) / summary.deviation[at]
    };
    let extreme = (0..summary.mean.len()).map(reach).filter(|z| z.is_finite()).fold(0.0, f64::max);
    let samples = (traces * summary.mean.len() as f64).max(10.0);
    let is_normal = extreme * extreme <= 2.0 * (10.0 * samples).ln();
    if is_normal { 2.0 } else { ((samples.ln() / 3f64.ln()).ln() / extreme.ln()).clamp(0.5, 2.0) }
}

impl Weakest {
    fn new(finding: &Finding, pilot: f64) -> Option<Self> {
        let used = finding.variable.traces();
        // Exactly half is a balanced schedule's doing, and will be so again.
        let left_out = if (2.0 * used - pilot).abs() <= 1.0 { 0.0 } else { (pilot - used) / used };
        let lopsided = match finding.variable.counts[..] {
            [first, second] => (first - second).powi(2) / (first * second) * pilot / used,
            _ => 0.0,
        };
        Some(Self {
            sensitivity: finding.weakest.clone()?,
            order: finding.order,
            unsteadiness: left_out + lopsided,
        })
    }
}
