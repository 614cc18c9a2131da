//! A whole run: screen, scan, correct, explain.

mod tvla;

use std::collections::BTreeSet;

use sidelight_stats::correction::Correction;
use sidelight_targets::Public;
use sidelight_traces::{Capture, TraceSet};

use crate::decide::Rule;
use crate::hygiene::{Patched, Probes, clipped_columns};
use crate::methods::{Control, Moment};
use crate::public::Explainer;
use crate::scan::{Scanned, scan};
use crate::snapshot::Keeping;
use crate::{
    Design, Error, Family, Groups, Hit, Level, Options, Outcome, Pass, Result, Role, Screening, Snapshot,
    Test, drift, public,
};

/// p-values are kept up to the level of this many rejections. Only a run with more loses a little power.
const MOST_STEPS: f64 = (1 << 20) as f64;
/// Curves cost 50 bytes a hypothesis while they are worked out.
const CURVE_BYTES: usize = 50;

/// Picks the tests for a design. It is asked again if rows turn out to be unusable.
type Choose<'a> = &'a (dyn Fn(&mut Design) -> Result<Vec<Box<dyn Test>>> + Sync);

/// One pass's tests and their undecided results.
struct Round<'a> {
    design: Design<'a>,
    tests: Vec<Box<dyn Test>>,
    /// The chosen tests come first.
    chosen: usize,
    levels: Vec<Level>,
    /// The family's size if every place can be tested.
    planned: usize,
    traces: usize,
    scanned: Scanned,
    snapshot: Option<Snapshot>,
}

/// Runs the chosen tests as one family.
///
/// A clean capture is read once. Empty or repeated rows cost one more read, and so do samples that are not finite.
pub fn run(capture: &Capture, options: &Options, choose: Choose) -> Result<Outcome> {
    // Outside the pool, each parallel step would put this thread to sleep and wake it again.
    rayon::scope(|_| run_in_pool(capture, options, choose))
}

fn run_in_pool(capture: &Capture, options: &Options, choose: Choose) -> Result<Outcome> {
    let (raw, mut screening) = (&*capture.traces, Screening::new(capture));
    let probes = Probes::new(raw);
    let mut round = Round::scan(capture, raw, screening.keep.clone(), Some(&probes), options, choose)?;
    if probes.exclude(capture, options.drop_repeats, &mut screening)? {
        let left_out = |error| {
            Error::Invalid(format!(
                "{error}, after leaving out {} empty and {} repeated traces",
                screening.empty.len(),
                screening.repeated.len()
            ))
        };
        round = Round::scan(capture, raw, screening.keep.clone(), None, options, choose).map_err(left_out)?;
    }
    drop(probes);
    let spoilt: Vec<_> =
        (0..raw.samples()).filter(|&column| !round.scanned.summaries[0].mean[column].is_finite()).collect();
    let set = Patched::new(raw, &spoilt, &screening.keep, options.memory)?;
    if set.found.count > 0 {
        round = Round::scan(capture, &set, screening.keep.clone(), None, options, choose)?;
    }
    let family = round.decide(&set, options)?;
    if options.correction == Correction::Tvla {
        round.confirm_in_halves(&set, options, choose)?;
    }
    let Round {
        design,
        tests,
        chosen,
        traces,
        scanned: Scanned { mut ledger, mut summaries, .. },
        snapshot,
        ..
    } = round;
    ledger.set_thresholds(&tests, family.level);
    let mut findings = ledger.findings;
    let again = |set: &dyn TraceSet| {
        Ok(Round::again(capture, set, screening.keep.clone(), options, choose)?.scanned.ledger.findings)
    };
    Explainer { set: &set, capture, tests: &tests, level: family.level, options }
        .explain(&mut findings, &again)?;
    drift::explain(&mut findings, family.level, options.offset);
    if matches!(family.correction, Correction::Bh | Correction::By) {
        let members = weights(&tests[..chosen], set.samples()).into_iter().enumerate().collect();
        Rule { correction: family.correction, alpha: family.alpha, size: family.planned, members }
            .recount(&mut findings);
    }
    findings.iter_mut().for_each(|finding| finding.suspects = Vec::new());
    let summary = summaries.swap_remove(0);
    Ok(Outcome {
        family,
        traces,
        snapshot,
        findings,
        chosen,
        envelopes: ledger.envelopes,
        clipped: clipped_columns(&set, &screening.keep, &summary.low, &summary.high)?,
        summary,
        groups: design.groups,
        skipped: design.skipped,
        screening,
        non_finite: set.found,
    })
}

/// A test of fewer places than samples stands for all the samples, and gets their share of α.
fn weights(tests: &[Box<dyn Test>], samples: usize) -> Vec<f64> {
    let shares: Vec<f64> = tests
        .iter()
        .map(|test| {
            if test.order() == 1 || test.places(samples) == 1 {
                (samples as f64 / test.places(samples) as f64).max(1.0)
            } else {
                1.0
            }
        })
        .collect();
    let least = shares.iter().copied().fold(f64::MAX, f64::min);
    shares.into_iter().map(|share| share / least).collect()
}

impl<'a> Round<'a> {
    fn scan(
        capture: &'a Capture,
        set: &dyn TraceSet,
        mut keep: Vec<bool>,
        probes: Option<&Probes>,
        options: &Options,
        choose: Choose,
    ) -> Result<Self> {
        keep.iter_mut().zip(options.rows.unwrap_or_default()).for_each(|(kept, wanted)| *kept &= wanted);
        let traces = keep.iter().filter(|&&kept| kept).count();
        if set.samples() == 0 || traces == 0 {
            return Err(Error::Invalid("there are no samples to test".to_owned()));
        }
        let mut design = Design::new(capture, keep);
        let mut tests = choose(&mut design)?;
        let (chosen, weights) = (tests.len(), weights(&tests, set.samples()));
        let planned: f64 =
            tests.iter().zip(&weights).map(|(test, weight)| weight * test.places(set.samples()) as f64).sum();
        if options.curves && planned * CURVE_BYTES as f64 > options.memory as f64 {
            let megabytes = (planned * CURVE_BYTES as f64 / 1e6).ceil();
            return Err(Error::Invalid(format!(
                "curves for {planned} hypotheses need {megabytes} MB: narrow --samples or the tests, or raise --memory"
            )));
        }
        let planned = options.only.map_or(planned as usize, <[_]>::len);
        let (correction, alpha) = options.procedure(planned, planned, traces);
        let first = correction.first_level(alpha, planned);
        // A direction that is fixed beforehand halves the p-value.
        let loosest = (options.alpha * if options.only.is_some() { 2.0 } else { 1.0 }).min(0.5).max(first);
        let kept =
            if options.curves { 1.0 } else { first.max(loosest * (MOST_STEPS / planned as f64).min(1.0)) };
        let mut levels: Vec<_> = weights
            .iter()
            .map(|weight| Level::new((kept * weight).min(kept.max(loosest)), first * weight))
            .collect();
        for Groups { variable, halves } in &design.groups {
            let ours = tests.iter().filter(|test| test.variable().name == variable.name);
            let orders: BTreeSet<_> =
                ours.filter(|test| test.kind().is_pointwise()).map(|test| test.order()).chain([1]).collect();
            let controls = orders.into_iter().flat_map(|order| {
                halves.iter().flatten().filter_map(move |half| Moment::new(half.clone(), order))
            });
            tests.extend(controls.map(|control| Box::new(control) as Box<dyn Test>));
        }
        let unmixed = design.unmixed.iter().filter_map(|halves| Moment::new(halves.clone(), 1));
        tests.extend(unmixed.map(|control| Box::new(control) as Box<dyn Test>));
        levels.resize(tests.len(), Level::new(first, first));
        for text in [Public::Plaintext, Public::Ciphertext].into_iter().filter(|_| options.public_controls) {
            tests.extend(
                design
                    .public(text)
                    .into_iter()
                    .filter_map(Control::new)
                    .map(|control| Box::new(control) as Box<dyn Test>),
            );
        }
        levels.resize(tests.len(), Level::new(public::CONTROL_LEVEL, first));
        let real = tests.len();
        let keeping =
            options.snapshot.map(|order| Keeping::start(&mut design, order, &mut tests)).transpose()?;
        levels.resize(tests.len(), Level::new(first, first));
        let mut scanned = scan(set, &design.all, (&tests, &levels), probes, options)?;
        tests.truncate(real);
        scanned.ledger.findings.truncate(real);
        let snapshot = keeping.map(|keeping| keeping.finish(set.sample_type(), &scanned.ledger.findings));
        Ok(Self { design, tests, chosen, levels, planned, traces, scanned, snapshot })
    }

    /// Runs and decides the chosen tests once more, on other rows or samples.
    fn again(
        capture: &'a Capture,
        set: &dyn TraceSet,
        keep: Vec<bool>,
        options: &Options,
        choose: Choose,
    ) -> Result<Self> {
        let options = Options { curves: false, public_controls: false, snapshot: None, ..*options };
        let mut round = Self::scan(capture, set, keep, None, &options, choose)?;
        round.decide(set, &options)?;
        Ok(round)
    }

    /// Runs the tests that join samples, and settles which places count as tested.
    fn conclude(&mut self, set: &dyn TraceSet, options: &Options) -> Result<()> {
        let Scanned { ledger, summaries, populations, .. } = &mut self.scanned;
        for (index, test) in self.tests.iter().enumerate() {
            let (summary, level) = (&summaries[populations[index]], self.levels[index]);
            let pass = Pass { set, summary, level, options };
            ledger.findings[index].picture =
                test.conclude(&pass, &mut |points| ledger.record(index, points))?;
            ledger.findings[index].settle(&**test, summary, level.first);
        }
        Ok(())
    }

    fn decide(&mut self, set: &dyn TraceSet, options: &Options) -> Result<Family> {
        self.conclude(set, options)?;
        let (tests, findings) = (&self.tests, &mut self.scanned.ledger.findings);
        let mut weights = weights(&tests[..self.chosen], set.samples());
        if let Some(only) = options.only {
            findings
                .iter_mut()
                .zip(&tests[..self.chosen])
                .for_each(|(finding, test)| finding.restrict(&**test, only));
            weights.fill(1.0);
        }
        let sizes: Vec<f64> = findings
            .iter()
            .zip(&weights)
            .map(|(finding, weight)| weight * finding.hypotheses as f64)
            .collect();
        // With its direction fixed, a two-sided p-value counts half.
        for (weight, test) in weights.iter_mut().zip(tests) {
            *weight *= if options.only.is_some() && test.kind().is_two_sided() { 2.0 } else { 1.0 };
        }
        let whole = sizes.iter().sum::<f64>().max(1.0);
        let (correction, alpha) = options.procedure(self.planned, whole.round() as usize, self.traces);
        let rule = |members: Vec<usize>| {
            let size: f64 = members.iter().map(|&test| sizes[test]).sum();
            Rule {
                correction,
                alpha: alpha * size / whole,
                size: size.round() as usize,
                members: members.into_iter().map(|test| (test, weights[test])).collect(),
            }
        };
        // Each resampled test steps down by itself, inside its share of α.
        let (resampled, plain): (Vec<_>, _) = (0..self.chosen).partition(|&test| tests[test].is_resampled());
        rule(plain).decide(Some(set), tests, findings, options)?;
        for test in resampled {
            let rule = rule(vec![test]);
            rule.decide(Some(set), tests, findings, options)?;
            if let Some(rejected) = tests[test].step_down(rule.alpha) {
                findings[test].hits = rejected.into_iter().map(Hit::at_sample).collect();
            }
        }
        let controls: Vec<_> = (self.chosen..tests.len())
            .filter(|&test| findings[test].variable.role != Role::Time)
            .map(|test| (test, 1.0))
            .collect();
        let size = controls.len() * set.samples();
        Rule { correction: Correction::Bonferroni, alpha: options.alpha, size, members: controls }.decide(
            Some(set),
            tests,
            findings,
            options,
        )?;
        let hypotheses = findings[..self.chosen].iter().map(|finding| finding.hypotheses).sum();
        Ok(Family {
            correction,
            alpha: options.alpha,
            hypotheses,
            planned: self.planned,
            level: correction.first_level(alpha, whole.round() as usize),
        })
    }
}
