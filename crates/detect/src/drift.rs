//! Drift, which passes for leakage when one group was captured after the other.

use rayon::prelude::*;
use sidelight_kernels::spans;
use sidelight_stats::distribution::normal;

use crate::variable::LEFT_OUT;
use crate::{Cause, Finding, Role, Variable};

/// A random order falls this far short in about one capture of 10,000.
const UNMIXED: f64 = 3.7;
/// A steady drift moves the groups apart by twice what it moves their halves. A wandering one may do more.
const DRIFT_MARGIN: f64 = 4.0;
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

/// Marks the hits that would not be significant without what drift, or the offset to a control capture, can account for.
pub(crate) fn explain(findings: &mut [Finding], level: f64, offset: Option<&[f64]>) {
    let critical = normal::isf_ln((level / 2.0).ln());
    let (controls, others): (Vec<_>, Vec<_>) =
        findings.iter_mut().partition(|finding| finding.variable.role == Role::Time);
    for finding in
        others.into_iter().filter(|finding| finding.variable.role == Role::Labels && !finding.hits.is_empty())
    {
        let mut allowances = vec![0f64; finding.hits.len()];
        let mut allow = |control: &[f64], margin: f64, signed: bool| {
            let hits = &finding.hits;
            let agrees = |sample: usize, z: f64| {
                let hit = hits.binary_search_by(|hit| hit.samples[..].cmp(&[sample]));
                signed && hit.is_ok_and(|hit| z * hits[hit].statistic.signum() > 2.33)
            };
            let size = sizes(control, |sample, z| z.abs() > UNMIXED || agrees(sample, z));
            for (allowance, hit) in allowances.iter_mut().zip(hits) {
                *allowance =
                    hit.samples.iter().map(|&sample| margin * size(sample)).fold(*allowance, f64::max);
            }
        };
        let ours = |control: &&&mut Finding| {
            control.variable.name == finding.variable.name
                && (control.order == 1 || control.order == finding.order)
        };
        for halves in controls.iter().filter(ours).collect::<Vec<_>>().chunks_exact(2) {
            // Added where both groups move the same way; where they do not, the larger move counts.
            let combine = |(a, b): (&f64, &f64)| {
                let [a, b] = [a, b].map(|z| if z.is_nan() { 0.0 } else { *z });
                if a * b < 0.0 && a.abs().max(b.abs()) > UNMIXED {
                    a.abs().max(b.abs())
                } else {
                    (a + b) / 2f64.sqrt()
                }
            };
            let control: Vec<f64> =
                halves[0].statistic.iter().zip(&halves[1].statistic).map(combine).collect();
            allow(&control, DRIFT_MARGIN, finding.test == "t" && halves[0].order == finding.order);
        }
        if let Some(offset) = offset {
            allow(offset, OFFSET_MARGIN, finding.test == "t" && finding.order == 1);
        }
        for (hit, allowance) in
            finding.hits.iter_mut().zip(allowances).filter(|&(_, allowance)| allowance > 0.0)
        {
            let z = if finding.test == "t" {
                hit.statistic.abs()
            } else {
                normal::isf_ln(hit.ln_p - std::f64::consts::LN_2)
            };
            if z - allowance < critical {
                hit.cause = Cause::Drift;
            }
        }
    }
}
