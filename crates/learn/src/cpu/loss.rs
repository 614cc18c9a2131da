//! The losses and their gradients.
//!
//! Each loss gives its slope `s` by every log-probability; the slope by logit `c` is then `s(c) − p(c) Σ s`.

use ndarray::ArrayView2;
use rayon::prelude::*;
use sidelight_kernels::vectorized;

use super::math::{each, exp, ln, log_softmax, piece, sigmoid, sum};
use crate::loss::LEAST_LOG_PROBABILITY;
use crate::network::padded;
use crate::{Objective, Pick};

const WIDEST: usize = 256;

/// −(1 − p)^γ ln p and its slope by ln p, where `power` raises to γ.
#[inline(always)]
fn focal(gamma: f32, power: impl Fn(f32) -> f32, p: f32, log_p: f32) -> (f32, f32) {
    let miss = if p < 1.0 - 1e-7 { 1.0 - p } else { 1e-7 };
    let focus = power(miss);
    (-focus * log_p, focus * (gamma * p * log_p / miss - 1.0))
}

#[inline(always)]
fn through_softmax(slopes: &mut [f32], probabilities: &[f32]) {
    let total = sum(slopes);
    each(slopes, probabilities, |slope, p| slope - p * total);
}

/// One trace's loss, with its slopes by the log-probabilities.
#[inline(always)]
fn own_loss(
    objective: &Objective,
    label: usize,
    classes: usize,
    log_p: &[f32],
    p: &[f32],
    slopes: &mut [f32],
) -> f32 {
    let share = 1.0 / classes as f32;
    let terms = &mut [0.0; WIDEST][..p.len()];
    slopes.fill(0.0);
    match *objective {
        Objective::Absolute => {
            slopes[label] = -2.0 * p[label] * share;
            2.0 * (1.0 - p[label]) * share
        }
        Objective::Squared => {
            terms[label] = 1.0;
            each(terms, p, |wanted, p| p - wanted);
            slopes.copy_from_slice(terms);
            each(slopes, p, |error, p| 2.0 * share * error * p);
            each(terms, p, |error, _| error * error);
            sum(terms) * share
        }
        Objective::Focal { gamma, ref weights, .. } => {
            let (value, slope) = focal(gamma, |miss| exp(gamma * ln(miss)), p[label], log_p[label]);
            slopes[label] = weights[label] * slope;
            weights[label] * value
        }
        Objective::Ranking { slope } => {
            let (own, bits) = (log_p[label], std::f32::consts::LOG2_E);
            each(
                slopes,
                log_p,
                #[inline(always)]
                |_, other| bits * slope * sigmoid(slope * (other - own)),
            );
            each(
                terms,
                log_p,
                #[inline(always)]
                |_, other| {
                    let lead = slope * (other - own);
                    (if lead < 0.0 { 0.0 } else { lead }) + ln(1.0 + exp(-lead.abs()))
                },
            );
            for values in [&mut *slopes, &mut *terms] {
                values[classes..].fill(0.0);
                values[label] = 0.0;
            }
            slopes[label] = -sum(slopes);
            bits * sum(terms)
        }
        Objective::GuessingEntropy { .. } => unreachable!("it is a loss of groups"),
    }
}

/// One trace's focal loss averaged over other labels, each class counting `shares`.
#[inline(always)]
fn shuffled_loss(
    gamma: f32,
    power: impl Fn(f32) -> f32 + Copy,
    shares: &[f32],
    log_p: &[f32],
    p: &[f32],
    slopes: &mut [f32],
) -> f32 {
    let terms = &mut [0.0; WIDEST][..p.len()];
    for ((((term, slope), &share), &log_p), &p) in terms.iter_mut().zip(slopes).zip(shares).zip(log_p).zip(p)
    {
        let clipped = log_p < LEAST_LOG_PROBABILITY;
        let (value, rise) = focal(gamma, power, p, if clipped { LEAST_LOG_PROBABILITY } else { log_p });
        (*term, *slope) = (share * value, if clipped { 0.0 } else { share * rise });
    }
    sum(terms)
}

/// The smooth rank of the truth in one group, times its size, with its slopes by the logits.
fn group_loss(slope: f32, table: ArrayView2<u8>, picks: &[Pick], logits: &[f32], slopes: &mut [f32]) -> f32 {
    let (width, size) = (logits.len() / picks.len(), picks.len() as f32);
    let candidates = |pick: &Pick| table.row(pick[0] as usize).to_slice().expect("rows are whole");
    let scores = &mut [0.0; WIDEST][..table.ncols()];
    for (pick, logits) in picks.iter().zip(logits.chunks(width)) {
        scores
            .iter_mut()
            .zip(candidates(pick))
            .for_each(|(score, &class)| *score += logits[usize::from(class)]);
    }
    let (truth, steepness) = (scores[0], slope / size.sqrt());
    let (mut rank, mut pull) = (0.0, 0.0);
    for score in &mut scores[1..] {
        let ahead = sigmoid(steepness * (*score - truth));
        *score = size * steepness * ahead * (1.0 - ahead);
        (rank, pull) = (rank + ahead, pull + *score);
    }
    scores[0] = -pull;
    slopes.fill(0.0);
    for (pick, slopes) in picks.iter().zip(slopes.chunks_mut(width)) {
        scores.iter().zip(candidates(pick)).for_each(|(slope, &class)| slopes[usize::from(class)] += slope);
    }
    size * rank
}

/// The batch's loss. Overwrites `logits`, and fills `gradient` with the loss's slopes by them.
pub fn loss(
    objective: &Objective,
    candidates: ArrayView2<u8>,
    classes: usize,
    picks: &[Pick],
    logits: &mut [f32],
    gradient: &mut [f32],
) -> f32 {
    let (batch, width) = (picks.len(), padded(classes));
    let label = |row: usize| usize::from(candidates[(picks[row % batch][0] as usize, 0)]);
    let ratio = match *objective {
        Objective::Focal { gamma, ref weights, shuffles: Some(shuffles) } => {
            Some((gamma, weights, shuffles as usize))
        }
        _ => None,
    };
    let shares_of = |first: usize, count: usize, weights: &[f32]| {
        let mut shares = [0.0; WIDEST];
        (first..first + count).map(label).for_each(|class| shares[class] += weights[class] / count as f32);
        shares
    };
    let exact = ratio.map(|(_, weights, _)| shares_of(0, batch, weights));
    let rows = match *objective {
        Objective::GuessingEntropy { group, .. } => batch.min(group as usize),
        _ => piece(batch, 64),
    };
    // A ratio's denominator leaves its slopes in `logits`, until the sums show how to weigh the two.
    let tasks = logits.par_chunks_mut(rows * width).zip(gradient.par_chunks_mut(rows * width)).enumerate();
    let sums: Vec<[f32; 2]> = tasks
        .map(|(task, (logits, gradient))| {
            if let Objective::GuessingEntropy { slope, .. } = *objective {
                let picks = &picks[task * rows..][..logits.len() / width];
                return [group_loss(slope, candidates, picks, logits, gradient), 0.0];
            }
            vectorized(
                #[inline(always)]
                || {
                    let (mut sums, mut p, mut others) = ([0.0; 2], [0.0; WIDEST], [0.0; WIDEST]);
                    let (p, others) = (&mut p[..width], &mut others[..width]);
                    for (row, (log_p, slopes)) in
                        (task * rows..).zip(logits.chunks_mut(width).zip(gradient.chunks_mut(width)))
                    {
                        log_softmax(log_p, p, classes);
                        sums[0] += own_loss(objective, label(row), classes, log_p, p, slopes);
                        through_softmax(slopes, p);
                        let (Some((gamma, weights, shuffles)), Some(exact)) = (ratio, &exact) else {
                            continue;
                        };
                        let shares =
                            if shuffles == 0 { exact } else { &shares_of(row + 1, shuffles, weights) };
                        sums[1] += match gamma {
                            0.0 => shuffled_loss(gamma, |_| 1.0, shares, log_p, p, others),
                            2.0 => shuffled_loss(gamma, |miss| miss * miss, shares, log_p, p, others),
                            _ => shuffled_loss(
                                gamma,
                                #[inline(always)]
                                |miss| exp(gamma * ln(miss)),
                                shares,
                                log_p,
                                p,
                                others,
                            ),
                        };
                        through_softmax(others, p);
                        log_p.copy_from_slice(others);
                    }
                    sums
                },
            )
        })
        .collect();
    let own: f32 = sums.iter().map(|sums| sums[0]).sum();
    let divisor = if ratio.is_some() {
        sums.iter().map(|sums| sums[1]).sum::<f32>().max(f32::MIN_POSITIVE)
    } else {
        batch as f32
    };
    let (value, factor) = (own / divisor, divisor.recip());
    let of_others = if ratio.is_some() { value } else { 0.0 };
    vectorized(
        #[inline(always)]
        || each(gradient, logits, |own, others| (own - of_others * others) * factor),
    );
    value
}
