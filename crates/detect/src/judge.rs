//! The t-tests of a [`Snapshot`].
//!
//! There is no column to return to, so the bound from each column's extremes takes the place of the permutation tail.

use crate::decide::Rule;
use crate::methods::Moment;
use crate::scan::scan_snapshot;
use crate::variable::Partition;
use crate::{Family, Groups, Level, Options, Outcome, Result, Role, Snapshot, Test, Variable};

/// Tests the orders, none above the snapshot's own, as one family. The groups go by `name` and `labels`.
pub fn judge(
    snapshot: &Snapshot,
    name: &str,
    labels: &[String],
    orders: std::ops::RangeInclusive<usize>,
    options: &Options,
) -> Result<Outcome> {
    let (samples, traces) = (snapshot.pivot.len(), snapshot.traces() as usize);
    let variable = Variable::new(
        name,
        None,
        Role::Labels,
        Partition::of_counts(snapshot.counts.map(|count| count as f64).to_vec()),
    )
    .named(labels.to_vec());
    let tests: Vec<_> = orders
        .filter_map(|order| Moment::new(variable.clone(), order))
        .map(|test| Box::new(test) as Box<dyn Test>)
        .collect();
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
    Rule { correction, alpha, size: hypotheses, members: (0..tests.len()).map(|test| (test, 1.0)).collect() }
        .decide(None, &tests, &mut ledger.findings, options)?;
    let family = Family {
        correction,
        alpha: options.alpha,
        hypotheses,
        level: correction.first_level(alpha, hypotheses),
        planned,
    };
    ledger.set_thresholds(&tests, family.level);
    Ok(Outcome {
        family,
        traces,
        chosen: tests.len(),
        findings: scanned.ledger.findings,
        envelopes: scanned.ledger.envelopes,
        summary,
        groups: vec![Groups { variable, halves: None }],
        skipped: Vec::new(),
        screening: Default::default(),
        non_finite: Default::default(),
        clipped: Vec::new(),
        snapshot: None,
    })
}
