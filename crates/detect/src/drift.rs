//! Drift, which passes for leakage when one group was captured after the other.

use std::collections::BTreeSet;

use rayon::prelude::*;
use sidelight_kernels::spans;
use sidelight_stats::distribution::normal;

use crate::variable::LEFT_OUT;
use crate::{Cause, Finding, Role, Variable};

/// A random order falls this far short in about one capture of 10,000.
const UNMIXED: f64 = 3.7;
/// A steady drift moves the groups apart by twice what it moves their halves. A wandering one may do more.
const DRIFT_MARGIN: f64 = 4.0;
/// With a wider margin, chance in the control would explain away any leak.
const MOST_CLASSES_IN_MARGIN: usize = 8;
/// An offset between captures is as likely to be larger the next time as smaller.
const OFFSET_MARGIN: f64 = 2.0;

/// Whether the groups change over as often as in a random order (Wald–Wolfowitz), and neither comes earlier (Wilcoxon).
pub(crate) fn is_interleaved(groups: &Variable) -> bool {
    // In each stretch: its traces, their changes of group, the second group's count and sum of ranks, and the groups at its ends.
    let stretch = |rows| {
        let mut labels = groups.labels_of(rows);
        if labels.contains(&LEFT_OUT) {
            labels.retain(|&group| group != LEFT_OUT);
        }
        let changes: u32 = labels.iter().zip(labels.get(1..)?).map(|(a, b)| a ^ b).sum();
        let ranks: u32 = labels.iter().zip(0..).map(|(group, rank)| group * rank).sum();
        Some((
            [labels.len() as u32, changes, labels.iter().sum(), ranks].map(u64::from),
            [labels[0], labels[labels.len() - 1]],
        ))
    };
    let stretches: Vec<_> = spans(0..groups.partition.population.len(), 1 << 15).collect();
    let (mut seen, mut changes, mut ranks, mut last) = (0, 0, 0, None);
    for ([traces, own_changes, second, own_ranks], ends) in
        stretches.into_par_iter().filter_map(stretch).collect::<Vec<_>>()
    {
        changes += own_changes + u64::from(last.replace(ends[1]).is_some_and(|last| last != ends[0]));
        (ranks, seen) = (ranks + own_ranks + seen * second, seen + traces);
    }
    let (traces, product) = (seen as f64, groups.counts[0] * groups.counts[1]);
    let expected = 2.0 * product / traces;
    let few_changes = (expected - changes as f64) / (expected * (expected - 1.0) / (traces - 1.0)).sqrt();
    let earlier =
        (ranks as f64 - groups.counts[1] * (traces - 1.0) / 2.0) / (product * (traces + 1.0) / 12.0).sqrt();
    !(few_changes > UNMIXED || earlier.abs() > UNMIXED || (changes == 1 && seen > 3))
}

/// Whether, among the first traces, one is of the class before it far more often than in a random order.
pub(crate) fn comes_in_runs(variable: &Variable) -> bool {
    let mut labels = variable.labels_of(0..variable.partition.population.len().min(4096));
    labels.retain(|&class| class != LEFT_OUT);
    let repeats = labels.windows(2).filter(|pair| pair[0] == pair[1]).count() as f64;
    let chance = variable.counts.iter().map(|count| count * count).sum::<f64>() / variable.traces().powi(2);
    let expected = chance * labels.len() as f64;
    // Skewed counts need more room than normal ones, and a real run is far beyond either.
    repeats - expected > 2.0 * UNMIXED * (expected * (1.0 - chance) + 1.0).sqrt()
}

/// Each class's earlier half, and then its later.
pub(crate) fn halved(variable: &Variable) -> Variable {
    let mut seen = vec![0.0; variable.counts.len()];
    variable.refined(2 * seen.len(), |_, class| {
        seen[class] += 1.0;
        2 * class + usize::from(2.0 * seen[class] > variable.counts[class])
    })
}

/// A control's size at each sample, in standard errors: its own where that stands out, and else the trace's typical excess.
fn sizes(control: &[f64], stands_out: impl Fn(usize, f64) -> bool) -> impl Fn(usize) -> f64 {
    let tested = || control.iter().filter(|z| z.is_finite());
    let count = tested().count() as f64;
    // Capped, so that a few drifting samples do not speak for the rest.
    let excess = tested().map(|z| (z * z).min(16.0)).sum::<f64>() / count - 1.0 - 3.0 * (2.0 / count).sqrt();
    move |sample| {
        excess.max(0.0).sqrt().max(if stands_out(sample, control[sample]) {
            control[sample].abs()
        } else {
            0.0
        })
    }
}

/// The comparison between the halves of a variable's classes, if there was one at this order.
pub(crate) fn between_halves(findings: &[Finding], variable: &str, order: usize) -> Option<Control> {
    let mut halves = findings.iter().filter(|control| {
        control.variable.role == Role::Time
            && (control.variable.name.as_str(), control.order) == (variable, order)
    });
    let (first, finite) = (halves.next()?, |z: &f64| if z.is_finite() { *z } else { 0.0 });
    // Added where both groups move the same way; where they do not, the larger move counts.
    let combine = |(a, b): (&f64, &f64)| {
        let [a, b] = [a, b].map(finite);
        if a * b < 0.0 && a.abs().max(b.abs()) > UNMIXED {
            a.abs().max(b.abs())
        } else {
            (a + b) / 2f64.sqrt()
        }
    };
    let z = match halves.next() {
        Some(second) => first.statistic.iter().zip(&second.statistic).map(combine).collect(),
        None => first.statistic.iter().map(finite).collect(),
    };
    Some(Control::halves(z, order, first.variable.map.len() / 2))
}

/// A comparison in which nothing should differ.
pub(crate) struct Control {
    pub z: Vec<f64>,
    order: usize,
    /// How many times its size a hit must exceed the threshold by.
    margin: f64,
}

impl Control {
    /// Under a steady drift, k classes spread √((k² − 1)/3) times as far as two do, for the same move between halves.
    pub fn halves(z: Vec<f64>, order: usize, classes: usize) -> Self {
        let classes = classes.min(MOST_CLASSES_IN_MARGIN) as f64;
        Self { z, order, margin: DRIFT_MARGIN * ((classes * classes - 1.0) / 3.0).sqrt() }
    }
}

/// Marks the labels' hits that drift, or the offset to a control capture, can account for.
pub(crate) fn explain(findings: &mut [Finding], level: f64, offset: Option<&[f64]>) {
    for index in 0..findings.len() {
        let Finding { variable, order, hits, .. } = &findings[index];
        if variable.role == Role::Labels && !hits.is_empty() {
            let halves = |order| {
                [&variable.name, &variable.source]
                    .into_iter()
                    .find_map(|name| between_halves(findings, name, order))
            };
            let offset = offset.map(|z| Control { z: z.to_vec(), order: 1, margin: OFFSET_MARGIN });
            let controls: Vec<_> =
                BTreeSet::from([1, *order]).into_iter().filter_map(halves).chain(offset).collect();
            explain_by(&mut findings[index], &controls, level);
        }
    }
}

/// Marks the hits that would not be significant without what the controls can account for.
pub(crate) fn explain_by(finding: &mut Finding, controls: &[Control], level: f64) {
    let (hits, is_moment) = (&finding.hits, finding.test.is_t_curve());
    let mut allowances = vec![0f64; hits.len()];
    for control in controls {
        let agrees = |sample: usize, z: f64| {
            let hit = hits.binary_search_by(|hit| hit.samples[..].cmp(&[sample]));
            is_moment
                && control.order == finding.order
                && hit.is_ok_and(|hit| z * hits[hit].statistic.signum() > 2.33)
        };
        let size = sizes(&control.z, |sample, z| z.abs() > UNMIXED || agrees(sample, z));
        for (allowance, hit) in allowances.iter_mut().zip(hits) {
            *allowance =
                hit.samples.iter().map(|&sample| control.margin * size(sample)).fold(*allowance, f64::max);
        }
    }
    let critical = normal::isf_ln((level / 2.0).ln());
    for (hit, allowance) in finding.hits.iter_mut().zip(allowances).filter(|&(_, allowance)| allowance > 0.0)
    {
        let z =
            if is_moment { hit.statistic.abs() } else { normal::isf_ln(hit.ln_p - std::f64::consts::LN_2) };
        if z - allowance < critical {
            hit.cause = Cause::Drift;
        }
    }
}
