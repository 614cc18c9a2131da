//! Loads that are too faint to show by themselves.
//!
//! A fixed byte whose weight is far from 4 sets its group apart by more than the random group's slope on that weight
//! shows, so fixed-vs-random fires first. Such hits are weighed together: all of a secret, or all of some byte's weight.

use ndarray::{Array1, ArrayView1};
use sidelight_targets::PublicByte;

use super::Explainer;
use crate::columns::{Columns, look_at};
use crate::{Cause, Finding, Hit, Result, Role};

/// A load leaves its hit this many standard errors from what it predicts about once in 15,000.
const MISFIT: f64 = 4.0;
/// No faint load gives a larger t, since a weight lies at most 4 from the mean.
const LARGEST_T: f64 = 20.0;
/// More hits than this would show a load, if it were one, at some of them.
const MOST_HITS: usize = 1000;
/// A load fades over about this many samples.
const NEAR: usize = 16;

/// How one byte's Hamming weight bears on a hit.
#[derive(Clone, Copy)]
pub(crate) struct Slope {
    pub byte: PublicByte,
    /// The sample's slope on the weight within the groups, in standard errors.
    pub z: f64,
    /// The t between the groups that a slope of one standard error would give.
    pub lever: f64,
    /// Whether the byte shows at samples nearby, so that no search was needed to find it.
    pub is_near: bool,
}

/// The hits of two labelled groups' means that are still taken for leaks, unless no faint load could give them all.
pub(crate) fn doubtful(finding: &Finding) -> Vec<&Hit> {
    let applies = finding.variable.role == Role::Labels && finding.test.is_t_curve() && finding.order == 1;
    let hits: Vec<_> = finding.hits.iter().filter(|hit| applies && hit.cause == Cause::Secret).collect();
    let are_faint = hits.len() <= MOST_HITS && hits.iter().all(|hit| hit.statistic.abs() < LARGEST_T);
    if are_faint { hits } else { Vec::new() }
}

/// Marks the [`doubtful`] hits as public if each fits some byte, and loads are the likelier cause of them all.
/// `slopes` has every byte's for each of those hits.
pub(crate) fn explain(finding: &mut Finding, slopes: &[Vec<Slope>]) {
    let (mut ln_odds, mut best) = (0.0, Vec::new());
    for (hit, slopes) in doubtful(finding).into_iter().zip(slopes) {
        let misfit = |slope: &Slope| (hit.statistic - slope.lever * slope.z) / slope.lever.hypot(1.0);
        // The likelihood of t and z under this load over that under a secret, for any size of either.
        let odds = |slope: &Slope| {
            let prior = if slope.is_near { 1.0 } else { 1.0 / slopes.len() as f64 };
            let exponent = ((slope.z.powi(2) - misfit(slope).powi(2)) / 2.0).min(100.0);
            prior * slope.lever.abs() / slope.lever.hypot(1.0) * exponent.exp()
        };
        let fitting = slopes.iter().filter(|slope| misfit(slope).abs() < MISFIT);
        let Some(likeliest) = fitting.clone().max_by(|a, b| odds(a).total_cmp(&odds(b))) else { return };
        ln_odds += fitting.map(odds).sum::<f64>().ln();
        best.push(*likeliest);
    }
    if ln_odds > 0.0 {
        let secret = finding.hits.iter_mut().filter(|hit| hit.cause == Cause::Secret);
        secret.zip(&best).for_each(|(hit, slope)| hit.cause = Cause::Public(vec![slope.byte]));
        finding.widen(best.iter().map(|slope| slope.lever.hypot(1.0)).fold(1.0, f64::max));
    }
}

impl Explainer<'_> {
    /// How the weight of each public byte bears on each of a finding's doubtful hits.
    pub(super) fn slopes(&self, finding: &Finding, findings: &[Finding]) -> Result<Vec<Vec<Slope>>> {
        let requests: Vec<_> =
            doubtful(finding).iter().map(|hit| (hit.samples.clone(), hit.samples[0])).collect();
        let inputs = self.inputs();
        let controls = findings.iter().filter(|_| !requests.is_empty()).filter_map(|control| {
            match control.variable.role {
                Role::Public(byte) => Some((byte, inputs.column(byte).ok()?, &control.hits)),
                _ => None,
            }
        });
        let controls: Vec<_> = controls.collect();
        if controls.is_empty() {
            return Ok(Vec::new());
        }
        let (labels, counts) = (finding.variable.labels(), &finding.variable.counts);
        // The values less their group's mean, and the difference of those means.
        let within = |values: &mut dyn Iterator<Item = f64>| {
            let (rows, mut means) =
                (Vec::from_iter(labels.iter().zip(values).filter(|row| *row.0 < 2)), [0.0; 2]);
            rows.iter().for_each(|&(&group, value)| means[group as usize] += value / counts[group as usize]);
            let centred = rows.iter().map(|&(&group, value)| (value - means[group as usize]) as f32);
            (Array1::from_iter(centred), means[0] - means[1])
        };
        let mut slopes = vec![Vec::new(); requests.len()];
        // A few bytes at a time, since each takes as much memory as a column.
        for controls in controls.chunks(Columns::capacity(self.set, self.options.memory)) {
            let weights =
                |values: &ArrayView1<u8>| within(&mut values.iter().map(|value| value.count_ones().into()));
            let weights: Vec<_> = controls.iter().map(|(_, values, _)| weights(values)).collect();
            let some = look_at(self.set, self.options.memory, &requests, |columns, &sample| {
                let (samples, _) = within(&mut columns[0].iter().copied());
                let noise = f64::from(samples.dot(&samples)) / samples.len() as f64;
                let slopes = controls.iter().zip(&weights).map(|((byte, _, hits), (weights, gap))| {
                    let scatter = f64::from(weights.dot(weights));
                    Slope {
                        byte: *byte,
                        z: f64::from(weights.dot(&samples)) / (scatter * noise).sqrt(),
                        lever: gap / (scatter * (counts[0].recip() + counts[1].recip())).sqrt(),
                        is_near: hits.iter().any(|hit| hit.samples[0].abs_diff(sample) <= NEAR),
                    }
                });
                slopes.collect::<Vec<_>>()
            })?;
            slopes.iter_mut().zip(some).for_each(|(all, some)| all.extend(some));
        }
        Ok(slopes)
    }
}
