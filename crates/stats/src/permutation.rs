//! The far tail of Σ weight · score when the classes are dealt to the traces at random.
//!
//! Normal theory fails out there with unequal groups, few traces or unruly noise; the permutation law
//! does not. [`ln_p`] gets it by saddlepoint from the column itself, and [`Terms::ln_p_bound`] bounds it
//! from the column's extremes alone, which settles most decisions without the column.

use std::f64::consts::LN_2;

use crate::distribution::{ln_gamma, normal};

/// Scores are rounded to this many bins a standard deviation. The test of the rounded scores is as valid.
const BINS_PER_DEVIATION: f64 = 128.0;

/// The classes' side of the sum: a weight for each, standardised over the traces.
#[derive(Clone, Debug)]
pub struct Terms {
    counts: Vec<f64>,
    weights: Vec<f64>,
    traces: f64,
    largest: f64,
    /// The weights' moment generating function is below that of a normal of this variance.
    variance_proxy: f64,
}

impl Terms {
    /// `None` unless the traces have two different weights at least.
    pub fn new(counts: &[f64], weights: &[f64]) -> Option<Self> {
        let present = || counts.iter().zip(weights).filter(|&(&count, _)| count > 0.0);
        let first = present().next()?.1;
        present().find(|&(_, weight)| weight != first)?;
        let traces: f64 = counts.iter().sum();
        let mean = present().map(|(count, weight)| count * weight).sum::<f64>() / traces;
        let deviation =
            (present().map(|(count, weight)| count * (weight - mean).powi(2)).sum::<f64>() / traces).sqrt();
        let standard = |weight: &f64| (weight - mean) / deviation;
        let (low, high) = present().fold((0f64, 0f64), |(low, high), (_, weight)| {
            (low.min(standard(weight)), high.max(standard(weight)))
        });
        // Kearns and Saul's constant for two-point laws, which dominate any other with the same range and mean.
        let ratio = (-high / low).ln();
        let variance_proxy =
            if ratio.abs() < 1e-6 { -low * high } else { (high * high - low * low) / (2.0 * ratio) };
        let weights = weights.iter().map(standard).collect();
        Some(Self { counts: counts.to_vec(), weights, traces, largest: high.max(-low), variance_proxy })
    }

    /// Each class's weight, with mean 0 and variance 1 over the traces.
    pub fn weights(&self) -> &[f64] {
        &self.weights
    }

    /// The logarithm of the smallest two-sided p that any column could give.
    pub fn ln_p_floor(&self) -> f64 {
        LN_2 - ln_multinomial(self.counts.iter().copied())
    }

    /// An upper bound on [`ln_p`], given the correlation of weights and scores and the largest standardised score.
    pub fn ln_p_bound(&self, correlation: f64, largest_score: f64) -> f64 {
        let z = self.normal_equivalent(correlation.abs() * (self.traces - 1.0).sqrt(), largest_score);
        // Chernoff's bound, or the normal tail from one whole term nearer the centre, which is tighter with many traces.
        let step = 2.0 * self.largest * largest_score / self.traces.sqrt();
        (LN_2 + normal::ln_sf(z - step).min(-0.5 * z * z)).max(self.ln_p_floor()).min(0.0)
    }

    /// The normal deviate whose exponent bounds that of a standardised sum `z`.
    pub fn normal_equivalent(&self, z: f64, largest_score: f64) -> f64 {
        bennett(z, self.largest * largest_score / self.traces.sqrt()).max(z / self.variance_proxy.sqrt())
    }
}

/// Bennett's inequality: a sum of variance 1, with terms of at most `largest_term`, exceeds `z`
/// with probability below exp(−y²/2), where y is the value returned.
pub fn bennett(z: f64, largest_term: f64) -> f64 {
    let reach = z * largest_term;
    if reach < 1e-4 { z } else { (2.0 * ((1.0 + reach) * reach.ln_1p() - reach)).sqrt() / largest_term }
}

fn ln_multinomial(counts: impl Iterator<Item = f64>) -> f64 {
    let (total, parts) =
        counts.fold((0.0, 0.0), |(total, parts), count| (total + count, parts + ln_gamma(count + 1.0)));
    ln_gamma(total + 1.0) - parts
}

/// The logarithm of the two-sided permutation p-value: twice the tail on the observed side.
///
/// `traces` gives each trace's class and its score, standardised over these traces. The cost grows
/// with the square of the number of classes.
pub fn ln_p(terms: &Terms, traces: impl Iterator<Item = (usize, f64)> + Clone) -> f64 {
    let (low, high) =
        traces.clone().fold((0f64, 0f64), |(low, high), (_, score)| (low.min(score), high.max(score)));
    let mut bins = vec![[0.0; 3]; ((high - low) * BINS_PER_DEVIATION) as usize + 1];
    for (class, score) in traces {
        let [count, scores, weights] = &mut bins[((score - low) * BINS_PER_DEVIATION) as usize];
        (*count, *scores, *weights) = (*count + 1.0, *scores + score, *weights + terms.weights[class]);
    }
    bins.retain(|&[count, ..]| count > 0.0);
    let total: f64 = bins.iter().map(|[count, scores, weights]| scores / count * weights).sum();
    let values: Vec<_> =
        bins.iter().map(|&[count, scores, _]| Level { value: scores / count, count }).collect();
    let present = terms.counts.iter().zip(&terms.weights).filter(|&(&count, _)| count > 0.0);
    let mut classes: Vec<_> =
        present.map(|(&count, &weight)| Level { value: weight * total.signum(), count }).collect();
    classes.sort_by(|a, b| a.value.total_cmp(&b.value));
    classes.dedup_by(|later, earlier| {
        (later.value == earlier.value).then(|| earlier.count += later.count).is_some()
    });
    if values.len() < 2 {
        return 0.0;
    }
    let (most, ln_p_of_most) = extreme(&values, &classes);
    if total.abs() >= most * (1.0 - 1e-9) {
        return (LN_2 + ln_p_of_most).min(0.0);
    }
    // Coarse data moves in steps, and the observed step counts whole.
    let half_step = 0.5 * typical_gap(&values) * typical_gap(&classes);
    let corrected = total.abs() - half_step;
    if corrected < 0.1 * terms.traces.sqrt() {
        return 0.0;
    }
    (LN_2 + saddlepoint(&values, &classes, corrected, half_step).max(ln_p_of_most)).min(0.0)
}

/// A score or weight, and the traces that have it.
struct Level {
    value: f64,
    count: f64,
}

fn typical_gap(levels: &[Level]) -> f64 {
    let gaps =
        levels.windows(2).map(|pair| (pair[1].value - pair[0].value, pair[0].count.min(pair[1].count)));
    let (sum, weight) =
        gaps.fold((0.0, 0.0), |(sum, weight), (gap, count)| (sum + gap * count, weight + count));
    sum / weight
}

/// The greatest possible sum, which pairs scores and weights in order, and its exact log probability.
fn extreme(values: &[Level], classes: &[Level]) -> (f64, f64) {
    let (mut sum, mut ln_ways, mut class, mut room) = (0.0, 0.0, 0, classes[0].count);
    for level in values {
        ln_ways += ln_gamma(level.count + 1.0);
        let mut left = level.count;
        while left > 0.0 {
            if room == 0.0 {
                class += 1;
                room = classes[class].count;
            }
            let paired = left.min(room);
            sum += paired * level.value * classes[class].value;
            ln_ways -= ln_gamma(paired + 1.0);
            (left, room) = (left - paired, room - paired);
        }
    }
    (sum, ln_ways - ln_multinomial(classes.iter().map(|class| class.count)))
}

/// Skovgaard's double saddlepoint: each trace draws its class independently, given that the class counts come out right.
///
/// The unknowns are the tilt of the sum, in place 0, and the log odds of each other class against class 0.
fn saddlepoint(values: &[Level], classes: &[Level], total: f64, half_step: f64) -> f64 {
    let (size, traces) = (classes.len(), classes.iter().map(|class| class.count).sum::<f64>());
    let evaluate = |at: &[f64]| {
        let mut gradient: Vec<f64> = classes.iter().map(|class| class.count).collect();
        gradient[0] = total;
        let mut objective: f64 = gradient.iter().zip(at).map(|(target, unknown)| target * unknown).sum();
        let (mut curvature, mut shares) = (vec![0.0; size * size], vec![0.0; size]);
        for &Level { value, count } in values {
            for (index, class) in classes.iter().enumerate() {
                shares[index] = if index > 0 { at[index] } else { 0.0 } + at[0] * value * class.value;
            }
            let top = shares.iter().copied().fold(f64::MIN, f64::max);
            shares.iter_mut().for_each(|share| *share = (*share - top).exp());
            let sum: f64 = shares.iter().sum();
            shares.iter_mut().for_each(|share| *share /= sum);
            objective -= count * (top + sum.ln());
            let mean: f64 = shares.iter().zip(classes).map(|(share, class)| share * class.value).sum();
            gradient[0] -= count * value * mean;
            for (row, (&share, class)) in shares.iter().zip(classes).enumerate() {
                let spread = value * (class.value - mean);
                curvature[0] += count * share * spread * spread;
                if row > 0 {
                    gradient[row] -= count * share;
                    curvature[row * size] += count * share * spread;
                    curvature[row * size + row] += count * share;
                    (1..=row)
                        .for_each(|column| curvature[row * size + column] -= count * share * shares[column]);
                }
            }
        }
        (objective, gradient, curvature)
    };
    let mut at: Vec<f64> = classes.iter().map(|class| (class.count / classes[0].count).ln()).collect();
    let (untilted, mut gradient, mut curvature) = evaluate(&at);
    let (mut objective, ln_shares) =
        (untilted, classes.iter().map(|class| (class.count / traces).ln()).sum::<f64>());
    let mut approximation = 0.0;
    'newton: for _ in 0..100 {
        let Some((step, ln_determinant)) = solve(&mut curvature, &gradient) else { break };
        if step.iter().zip(&gradient).map(|(step, slope)| step * slope).sum::<f64>() < 1e-6 {
            let root = (2.0 * (objective - untilted)).sqrt();
            // On a lattice the tilt t becomes sinh(th)/h. Beyond a step's worth of tilt the lattice is too uneven to rely on.
            let lattice = (at[0] * half_step).clamp(1e-9, 2.0);
            let ln_wald = (at[0] * lattice.sinh() / lattice).ln()
                + 0.5 * (ln_determinant - (size - 1) as f64 * traces.ln() - ln_shares);
            approximation = normal::ln_sf(root + (ln_wald - root.ln()) / root);
            break;
        }
        for halvings in 0..40 {
            let next: Vec<f64> =
                at.iter().zip(&step).map(|(at, step)| at + step * 0.5f64.powi(halvings)).collect();
            let there = evaluate(&next);
            if there.0 > objective {
                (at, (objective, gradient, curvature)) = (next, there);
                continue 'newton;
            }
        }
        break;
    }
    // Chernoff's bound, divided by the chance of the counts, holds at any tilt, converged or not.
    (-objective - ln_multinomial(classes.iter().map(|class| class.count))).min(approximation)
}

/// Solves by Cholesky's method, from the lower triangle, and also gives the log determinant.
fn solve(matrix: &mut [f64], right: &[f64]) -> Option<(Vec<f64>, f64)> {
    let (size, mut solution, mut ln_determinant) = (right.len(), right.to_vec(), 0.0);
    for row in 0..size {
        for column in 0..=row {
            let rest = matrix[row * size + column]
                - (0..column).map(|k| matrix[row * size + k] * matrix[column * size + k]).sum::<f64>();
            matrix[row * size + column] = if column < row {
                rest / matrix[column * size + column]
            } else {
                (rest > 0.0).then(|| rest.sqrt())?
            };
        }
        ln_determinant += 2.0 * matrix[row * size + row].ln();
        solution[row] = (solution[row] - (0..row).map(|k| matrix[row * size + k] * solution[k]).sum::<f64>())
            / matrix[row * size + row];
    }
    for row in (0..size).rev() {
        solution[row] = (solution[row]
            - (row + 1..size).map(|k| matrix[k * size + row] * solution[k]).sum::<f64>())
            / matrix[row * size + row];
    }
    Some((solution, ln_determinant))
}
