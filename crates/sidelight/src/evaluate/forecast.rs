//! The power that a verdict would claim for a larger capture, judged from a pilot.

use sidelight_detect::{Finding, Role, Sensitivity, Summary};
use sidelight_traces::Capture;

use super::assurance::{Procedure, level_at};
use super::{Run, coverage, detect, stages};
use crate::{Context, Error, Result};

/// The real capture's noise may hold a sample as extreme as one in this many captures has.
const RARE_CAPTURE: f64 = 100.0;
/// Tails that are not normal are fitted to one sample, and get this much more room both above and below it.
const UNRULY_ROOM: f64 = 7.0;
/// Chance takes the worst of a pilot's many hypotheses this many standard errors out, at most.
const BY_CHANCE: f64 = 5.0;

/// One test of the pilot that has an effect size.
struct Weakest {
    sensitivity: Sensitivity,
    order: usize,
    /// The part of its variance that the pilot has from chance, as a share of the rest.
    chance_excess: f64,
    /// The relative variance, for one trace, that chance group sizes give to the traces that it needs.
    unsteadiness: f64,
    /// Whether the pilot only estimates its groups' shares, which the user sets for labels.
    is_estimated: bool,
}

/// The tests that a run makes of a capture, with all that their power depends on.
pub(crate) struct Forecast {
    pub scope: String,
    pub hypotheses: usize,
    pub pilot_traces: usize,
    /// The first group's share, if the pilot has two.
    pub share: Option<f64>,
    /// Whether something other than too few traces would stand in the way of `no-leak-found`.
    pub is_obstructed: bool,
    run: Run,
    planned: usize,
    samples: usize,
    /// The β of a tail like exp(−zᵝ) that fits the pilot's noise: 2 if it is normal.
    tail_shape: f64,
    weakest: Vec<Weakest>,
}

impl Forecast {
    pub fn new(capture: &Capture, run: &Run, context: &Context) -> Result<Self> {
        run.check()?;
        let outcome = detect(capture, &Run { stop_early: false, ..run.clone() }, None, context)?;
        let (findings, pilot_traces) = (&outcome.findings[..outcome.chosen], outcome.traces);
        // What the pilot was too small to test will be tested in the real capture.
        let later =
            findings.iter().filter(|finding| finding.missed_varying).flat_map(|finding| &finding.untestable);
        let weakest: Vec<_> =
            findings.iter().filter_map(|finding| Weakest::new(finding, pilot_traces as f64)).collect();
        if weakest.is_empty() {
            return Err(Error::Request("no test with an effect size can run on this pilot: it needs more traces, two groups, or a known key".into()));
        }
        let unpaired = run.pairs_by_goal() && !findings.iter().any(|finding| finding.test.is_product());
        Ok(Self {
            scope: coverage::scope(findings),
            hypotheses: outcome.family.hypotheses + later.map(|places| places.len()).sum::<usize>(),
            pilot_traces,
            share: outcome.groups.first().map(|groups| groups.variable.counts[0] / groups.variable.traces()),
            is_obstructed: unpaired
                || outcome.non_finite.count > 0
                || findings.iter().any(|finding| finding.missed_varying),
            run: run.clone(),
            planned: outcome.family.planned,
            samples: capture.traces.samples(),
            tail_shape: tail_shape(&outcome.summary, pilot_traces as f64),
            weakest,
        })
    }

    /// The chance that the verdict will claim of finding one of the run's leaks, less an allowance for what a pilot cannot show.
    pub fn power(&self, traces: f64, effect: f64, alpha: f64) -> f64 {
        let run = Run { effect, alpha, ..self.run.clone() };
        let Some(share) = run.two_stage else {
            let fixed = run.correction().first_level(alpha, self.hypotheses);
            return self.power_at(&run, traces, level_at(&run, self.planned, traces, fixed));
        };
        // The verdict asks the same of both stages.
        let [to_explore, to_confirm] = stages::levels(alpha, self.hypotheses);
        self.power_at(&run, share * traces, to_explore)
            .min(self.power_at(&run, (1.0 - share) * traces, to_confirm))
            .powi(2)
    }

    fn power_at(&self, run: &Run, traces: f64, level: f64) -> f64 {
        let (pilot, samples) = (self.pilot_traces as f64, self.samples as f64);
        // With such a tail the largest of n samples grows as (ln n)^(1/β), and this is the growth of its square.
        let room = if self.tail_shape < 2.0 { UNRULY_ROOM } else { 1.0 };
        let rarity =
            (room * RARE_CAPTURE * traces * samples).ln() / (0.5 / room * pilot * samples).max(3.0).ln();
        let extremes = rarity.max(1.0).powf(2.0 / self.tail_shape);
        let power = |weakest: &Weakest| {
            let uncertain = 1.0 / traces + if weakest.is_estimated { 1.0 / pilot } else { 0.0 };
            let allowance = 1.01 + 3.0 * (weakest.unsteadiness * uncertain).sqrt() + 4.0 / traces.sqrt();
            // Chance fades with the root of the traces. The real capture may be half again as unlucky as the pilot.
            let chance =
                (1.0 + 1.5 * weakest.chance_excess * (pilot / traces).sqrt()) / (1.0 + weakest.chance_excess);
            // A largest score that is √k times the pilot's is the pilot's own, in a pilot k times as large.
            let (mut sensitivity, larger) =
                (weakest.sensitivity.clone(), extremes.powi(weakest.order as i32));
            sensitivity.standard_error *= (chance / larger).sqrt();
            sensitivity.freedom *= larger;
            Procedure { run, weakest: vec![&sensitivity], level: &|_| level }
                .power(traces / (pilot * larger * allowance))
        };
        self.weakest.iter().filter_map(power).fold(1.0, f64::min)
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
        let (sensitivity, used) = (finding.weakest.clone()?, finding.variable.traces());
        // Exactly half is a balanced schedule's doing, and will be so again.
        let mut unsteadiness = if (2.0 * used - pilot).abs() <= 1.0 { 0.0 } else { (pilot - used) / used };
        let (mut chance_excess, mut is_estimated) = (0.0, false);
        if let [first, second] = finding.variable.counts[..] {
            let (lean, is_specific) = ((first - second).abs() / used, finding.variable.role != Role::Labels);
            // A bit that is this nearly even in the pilot will be even in a large capture.
            let is_even = is_specific && lean * used.sqrt() < BY_CHANCE;
            let least = if is_even { 4.0 / used } else { 1.0 / first + 1.0 / second };
            // Unequal groups weigh their estimated variances unequally, and a score's is the less certain the higher its order.
            let scatter = (2.0 * 7f64.powi(finding.order as i32 - 1) / first.min(second)).sqrt();
            let excess = sensitivity.standard_error.powi(2) / least - 1.0;
            if excess < BY_CHANCE * (lean * scatter + BY_CHANCE / used) {
                chance_excess = excess.max(0.0);
            }
            if !is_even {
                unsteadiness += (first - second).powi(2) / (first * second) * pilot / used;
                is_estimated = is_specific;
            }
        }
        Some(Self { sensitivity, order: finding.order, chance_excess, unsteadiness, is_estimated })
    }
}
