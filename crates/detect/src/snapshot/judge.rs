//! The tests of a [`Snapshot`].
//!
//! There is no column to return to, so the bound from each column's extremes takes the place of the permutation tail.

use std::ops::RangeInclusive;

use sidelight_stats::correction::Correction;

use super::Snapshot;
use crate::decide::Rule;
use crate::methods::{Anova, Moment};
use crate::scan::scan_snapshot;
use crate::variable::Partition;
use crate::{Cause, Error, Family, Groups, Level, Options, Outcome, Result, Role, Test, Variable, drift};

/// A test that power sums allow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Comparison {
    /// The t-test, of two groups.
    Groups,
    /// The F-test, of any classes.
    Classes,
}

/// Tests the orders, none above the snapshot's own, as one family. Every class must have traces.
pub fn judge(
    snapshot: &Snapshot,
    comparisons: &[Comparison],
    orders: RangeInclusive<usize>,
    options: &Options,
) -> Result<Outcome> {
    let (samples, traces) = (snapshot.pivot.len(), snapshot.traces() as usize);
    let partition = Partition::of_counts(
        snapshot.counts.iter().map(|&count| count as f64).collect(),
        &Default::default(),
    );
    let variable =
        Variable::new(&snapshot.variable, None, Role::Labels, partition).named(snapshot.classes.clone());
    let test = |comparison, order| -> Option<Box<dyn Test>> {
        match comparison {
            Comparison::Groups => Some(Box::new(Moment::new(variable.clone(), order)?)),
            Comparison::Classes => Some(Box::new(Anova::new(variable.clone(), order)?)),
        }
    };
    let tests = comparisons.iter().flat_map(|&kind| orders.clone().map(move |order| test(kind, order)));
    let tests: Vec<_> = tests.collect::<Option<_>>().ok_or_else(|| {
        let (name, classes) = (&variable.name, variable.counts.len());
        Error::Invalid(format!("the t-test of a state needs two groups, and {name} has {classes} classes"))
    })?;
    let planned = tests.len() * samples;
    let (correction, alpha) = options.procedure(planned, planned, traces);
    let first = correction.first_level(alpha, planned);
    let level =
        Level { ln_p_bounded: 0.0, ..Level::new(if options.curves { 1.0 } else { options.alpha }, first) };
    let mut scanned = scan_snapshot(snapshot, &tests, level, options);
    let (ledger, summary) = (&mut scanned.ledger, scanned.summaries.swap_remove(0));
    for (finding, test) in ledger.findings.iter_mut().zip(&tests) {
        finding.settle(&**test, &summary, first);
        finding.weakest.iter_mut().for_each(|weakest| weakest.allow_for_bound(first, traces as f64));
    }
    let hypotheses = ledger.findings.iter().map(|finding| finding.hypotheses).sum();
    let (correction, alpha) = options.procedure(planned, hypotheses, traces);
    let members = (0..tests.len()).map(|test| (test, 1.0)).collect();
    let rule = Rule { correction, alpha, size: hypotheses, members };
    rule.decide(None, &tests, &mut ledger.findings, options)?;
    let family = Family {
        correction,
        alpha: options.alpha,
        hypotheses,
        level: correction.first_level(alpha, hypotheses),
        planned,
    };
    ledger.set_thresholds(&tests, family.level);
    let halves: Vec<_> = snapshot.timing.drift.iter().map(|sum| sum / (traces as f64).sqrt()).collect();
    for finding in &mut ledger.findings {
        snapshot.loads.iter().for_each(|loads| loads.explain(snapshot, finding, family.level));
        if snapshot.timing.is_uneven(&snapshot.counts) {
            finding.hits.iter_mut().for_each(|hit| hit.cause = Cause::Drift);
        } else if !halves.is_empty() {
            drift::explain_by(
                finding,
                &[drift::Control::halves(halves.clone(), 1, snapshot.counts.len())],
                family.level,
            );
        }
    }
    if matches!(correction, Correction::Bh | Correction::By) {
        rule.recount(&mut ledger.findings);
    }
    Ok(Outcome {
        family,
        traces,
        chosen: tests.len(),
        findings: scanned.ledger.findings,
        envelopes: scanned.ledger.envelopes,
        summary,
        groups: Vec::from_iter((variable.counts.len() == 2).then_some(Groups { variable, halves: None })),
        skipped: Vec::new(),
        screening: Default::default(),
        non_finite: Default::default(),
        clipped: Vec::new(),
        snapshot: None,
    })
}
