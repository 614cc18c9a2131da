//! The result of an evaluation, and the verdict that follows from it.

use std::path::PathBuf;

use serde::Serialize;
use sidelight_detect::{Envelope, Family, Finding, Outcome, Role, misalignment};
use sidelight_traces::{Capture, Pipeline, SampleAxis};

use super::regions::regions;
use super::{
    Ambiguity, Assurance, Clusters, Dimension, Exploit, Goal, Growth, Health, Region, Run, Stages, Stopping,
    Tested, coverage, map,
};
use crate::Result;

/// Histograms for the report are drawn from this many traces at most.
const HISTOGRAM_TRACES: usize = 20_000;

/// The answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// Something is significant after correcting over the whole run.
    Leak,
    /// Nothing is, and a leak of the stated size would have been found with the stated probability.
    NoLeakFound,
    /// Nothing is, but such a leak could have been missed.
    Inconclusive,
}

/// Why a run that found nothing cannot say that there was nothing to find.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Obstacle {
    /// There are too few traces for the stated effect and power.
    TooFewTraces,
    /// No test with an effect size could run.
    NoEffectSize,
    /// Some test could not run where the samples vary.
    UntestedSamples,
    /// Some samples were not finite.
    NonFiniteSamples,
    /// A difference was found, which drift explains.
    Drift,
    /// The key does not fit the plaintexts and ciphertexts, so the intermediates are wrong.
    WrongKey,
    /// The traces are shifted against each other, which thins a leak out.
    Misaligned,
    /// A few wild values drown the usual noise at some samples.
    Outliers,
    /// The goal `security` could not test pairs of samples.
    UntestedPairs,
}

/// The samples of each class at the most significant sample.
#[derive(Clone, Debug)]
pub struct Worst {
    /// The variable.
    pub variable: String,
    /// The file's position.
    pub sample: usize,
    /// Each class's name and some of its samples.
    pub classes: Vec<(String, Vec<f64>)>,
}

/// What a report draws, beyond the numbers.
#[derive(Clone, Debug)]
pub struct Plots {
    /// The file's positions of the curves' samples.
    pub axis: SampleAxis,
    /// The mean trace.
    pub mean: Vec<f64>,
    /// Each sample's standard deviation.
    pub deviation: Vec<f64>,
    /// The statistics by source.
    pub envelopes: Vec<Envelope>,
    /// The most significant sample.
    pub worst: Option<Worst>,
}

/// What `evaluate` and `detect` give.
#[derive(Clone, Debug, Serialize)]
pub struct Evaluation {
    /// The version of this layout.
    pub format: u32,
    /// The answer.
    pub verdict: Verdict,
    /// The orders and tests that the verdict covers.
    pub scope: String,
    /// The traces that were used.
    pub traces: usize,
    /// The samples in each.
    pub samples: usize,
    /// What could have been missed.
    #[serde(flatten)]
    pub assurance: Assurance,
    /// If the likely tests found nothing: about how many traces the goal `security` would need.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub security_traces: Option<u64>,
    /// What stands, or would stand, in the way of `no-leak-found`.
    pub obstacles: Vec<Obstacle>,
    /// The hypotheses that were corrected together.
    pub family: Family,
    /// The leaks by place and source: the lowest order first, and then the strongest.
    pub regions: Vec<Region>,
    /// Likewise what public data explains, and where the public bytes themselves show.
    pub public_regions: Vec<Region>,
    /// Every test.
    pub tests: Vec<Tested>,
    /// The public bytes that show in the traces.
    pub controls: Vec<Tested>,
    /// Intermediates that cannot be told apart.
    pub ambiguities: Vec<Ambiguity>,
    /// About Hotelling's groups of samples.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clusters: Option<Clusters>,
    /// Detections as the traces grow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub growth: Option<Growth>,
    /// With `stop_early`, how the campaign went.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopping: Option<Stopping>,
    /// With `two_stage`, what each stage did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stages: Option<Stages>,
    /// For the goal `attack`, the key recovery.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attack: Option<Box<Exploit>>,
    /// The experiment's own health.
    pub health: Health,
    /// What was and was not covered.
    pub coverage: Vec<Dimension>,
    /// What is usual, or was asked for, and the data did not allow.
    pub not_tested: Vec<String>,
    /// What was decided or noticed while opening the data.
    pub notes: Vec<String>,
    /// The description that gives this result again.
    pub run: Run,
    /// The preprocessing, as it was fitted.
    pub preprocessing: Pipeline,
    /// For the report.
    #[serde(skip)]
    pub plots: Plots,
    /// The files that were read.
    #[serde(skip)]
    pub inputs: Vec<PathBuf>,
}

impl Evaluation {
    pub(super) fn new(capture: &Capture, run: &Run, outcome: Outcome, assurance: Assurance) -> Result<Self> {
        let (health, traces, axis) = (Health::new(capture, &outcome)?, outcome.traces, capture.axis);
        let Outcome { family, mut findings, chosen, envelopes, summary, mut skipped, screening, .. } =
            outcome;
        let controls = findings
            .split_off(chosen)
            .into_iter()
            .filter(|control| control.variable.role != Role::Time && !control.hits.is_empty());
        let controls: Vec<_> = controls.map(|control| Tested::new(control, axis, None)).collect();
        let (scope, coverage) =
            (coverage::scope(&findings), coverage::coverage(capture, run, &findings, traces, &assurance));
        let (ambiguities, worst) = (map::ambiguities(&findings, axis), worst(capture, &findings)?);
        let missed = findings.iter().any(|finding| finding.missed_varying);
        let keyed = findings
            .iter()
            .any(|finding| finding.variable.source.contains('.') && finding.variable.role != Role::Labels);
        let mut tests = Vec::<Tested>::with_capacity(findings.len());
        findings.into_iter().for_each(|finding| tests.push(Tested::new(finding, axis, tests.last())));
        let samples = capture.traces.samples();
        let obstacles = [
            (
                assurance.detectable_effect.is_some_and(|found| found.is_nan() || found > run.effect),
                Obstacle::TooFewTraces,
            ),
            (assurance.detectable_effect.is_none(), Obstacle::NoEffectSize),
            (missed, Obstacle::UntestedSamples),
            (health.non_finite.count > 0, Obstacle::NonFiniteSamples),
            (tests.iter().any(|test| !test.drift.is_empty()), Obstacle::Drift),
            (health.wrong_key && keyed, Obstacle::WrongKey),
            (!health.outlying_samples.is_empty(), Obstacle::Outliers),
            (
                run.pairs_by_goal() && samples > 1 && !tests.iter().any(|test| test.test.is_product()),
                Obstacle::UntestedPairs,
            ),
        ];
        let obstacles: Vec<_> =
            obstacles.into_iter().filter_map(|(stands, obstacle)| stands.then_some(obstacle)).collect();
        if keyed
            && tests.iter().all(|test| test.leaks.is_empty())
            && (capture.plaintext.is_none() || capture.ciphertext.is_none())
        {
            skipped.push("Whether the key is right, which takes both plaintexts and ciphertexts. With a wrong one, the tests of bits and weights prove nothing.".to_owned());
        }
        let gap = axis.step * (samples / 200).max(2);
        let leaks = regions(tests.iter(), gap, |hit| hit.explained_by.is_none());
        let is_public =
            |hit: &super::Significant| hit.explained_by.as_ref().is_some_and(|cause| cause != "drift");
        let likely_tests_only = leaks.is_empty()
            && run.tests.is_empty()
            && matches!(run.goal, Goal::Vulnerability | Goal::Attack);
        let security_traces =
            assurance.traces_for_security(run, family.hypotheses, samples).filter(|_| likely_tests_only);
        let mut evaluation = Self {
            format: 1,
            security_traces,
            verdict: match (leaks.is_empty(), obstacles.is_empty()) {
                (false, _) => Verdict::Leak,
                (true, true) => Verdict::NoLeakFound,
                (true, false) => Verdict::Inconclusive,
            },
            scope,
            traces,
            samples,
            assurance,
            obstacles,
            family,
            regions: leaks,
            public_regions: regions(controls.iter().chain(&tests), gap, is_public),
            clusters: Clusters::new(&tests),
            tests,
            controls,
            ambiguities,
            growth: None,
            stopping: None,
            stages: None,
            attack: None,
            health,
            coverage,
            not_tested: skipped,
            notes: capture.notes.clone(),
            run: run.clone(),
            preprocessing: capture.steps.clone(),
            plots: Plots { axis, mean: summary.mean, deviation: summary.deviation, envelopes, worst },
            inputs: capture.inputs.clone(),
        };
        // The check takes as long as a small test, so one that was named has it only before it gives assurance.
        if run.tests.is_empty() || evaluation.verdict == Verdict::NoLeakFound {
            evaluation.add_misalignment(misalignment(&*capture.traces, &screening.keep)?);
        }
        Ok(evaluation)
    }

    /// Shifts spread a leak of the stated size over many samples, at each of which it is smaller.
    pub(super) fn add_misalignment(&mut self, shift: Option<usize>) {
        let Some(shift) = shift else { return };
        self.health.misaligned_by = Some(shift * self.plots.axis.step);
        self.obstacles.push(Obstacle::Misaligned);
        if self.verdict == Verdict::NoLeakFound {
            self.verdict = Verdict::Inconclusive;
        }
    }

    /// A key that comes out is a leak, whatever the tests found.
    pub(super) fn add_attack(&mut self, exploit: Exploit) {
        if exploit.attack.recovery.outcome == crate::attack::Outcome::Recovered {
            self.verdict = Verdict::Leak;
        }
        self.attack = Some(Box::new(exploit));
    }

    /// Whether the result is meant as a chart of intermediates over time.
    pub fn is_map(&self) -> bool {
        self.run.goal == Goal::Map
    }
}

fn worst(capture: &Capture, findings: &[Finding]) -> Result<Option<Worst>> {
    let drawable =
        findings.iter().filter(|finding| finding.test.is_pointwise() && finding.variable.counts.len() <= 9);
    let hits = drawable
        .flat_map(|finding| finding.hits.iter().map(move |hit| (&finding.variable, hit)))
        .filter(|(_, hit)| hit.cause == sidelight_detect::Cause::Secret);
    let Some((variable, hit)) = hits.min_by(|a, b| {
        a.1.ln_p.total_cmp(&b.1.ln_p).then(b.1.statistic.abs().total_cmp(&a.1.statistic.abs()))
    }) else {
        return Ok(None);
    };
    let classes = variable
        .samples_by_class(&*capture.traces, hit.samples[0], HISTOGRAM_TRACES)?
        .into_iter()
        .enumerate();
    let classes: Vec<_> = classes
        .filter(|(_, samples)| !samples.is_empty())
        .map(|(class, samples)| (variable.class_name(class), samples))
        .collect();
    if classes.is_empty() {
        return Ok(None);
    }
    Ok(Some(Worst {
        variable: variable.name.clone(),
        sample: capture.axis.position(hit.samples[0]),
        classes,
    }))
}
