//! Each trace's evidence for each candidate, and what follows from its sum.

use std::f64::consts::LN_2;

use ndarray::{Array2, ArrayView2, Axis};
use rayon::prelude::*;
use serde::Serialize;
use sidelight_kernels::vectorized;
use sidelight_stats::distribution::student;

use crate::guessing::{Guessing, Orderings, Tally};

/// The least that a score can be, below its trace's best: about ln of the least positive `f32`.
/// Without it, one prediction of exactly 0 would outweigh any number of traces.
const FLOOR: f32 = -87.0;

/// A candidate's rank: the number of better ones, plus half of those that tie with it. NaN is worst.
#[inline]
pub fn rank(scores: &[f64], candidate: usize) -> f64 {
    let own = scores[candidate].max(f64::NEG_INFINITY);
    let halves: u64 = if own == f64::NEG_INFINITY {
        scores.iter().map(|&score| 1 + u64::from(score > own)).sum()
    } else {
        scores.iter().map(|&score| u64::from(score > own) + u64::from(score >= own)).sum()
    };
    (halves - 1) as f64 / 2.0
}

/// The first of the best candidates.
pub fn best(scores: &[f64]) -> usize {
    (1..scores.len())
        .fold(0, |best, at| if scores[at] > scores[best].max(f64::NEG_INFINITY) { at } else { best })
}

/// Each candidate's probability, from log-likelihoods and an even prior.
pub fn posterior(scores: &[f64]) -> Vec<f64> {
    let best = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let weight = |&score: &f64| if score == best { 1.0 } else { (score - best).exp().max(0.0) };
    let total: f64 = scores.iter().map(weight).sum();
    scores.iter().map(|score| weight(score) / total).collect()
}

/// What one trace tells of a key byte through a model, in bits. It is negative for a model that misleads.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Information {
    /// The mean over the traces.
    pub bits: f64,
    /// Its 95% interval.
    pub interval: [f64; 2],
}

/// Log scores as traces × candidates, each trace's best being 0.
#[derive(Clone, Debug)]
pub struct Scores(Array2<f32>);

impl Scores {
    /// Takes natural logarithms, up to any constant for each trace. −∞ and NaN become very low scores.
    pub fn new(scores: Array2<f32>) -> Self {
        let mut scores =
            if scores.is_standard_layout() { scores } else { scores.as_standard_layout().into_owned() };
        scores.axis_iter_mut(Axis(0)).into_par_iter().for_each(|mut row| {
            let best = row.fold(f32::NEG_INFINITY, |best, &score| if score > best { score } else { best });
            row.mapv_inplace(|score| if score == best { 0.0 } else { (score - best).max(FLOOR) });
        });
        Self(scores)
    }

    /// Traces × candidates.
    pub fn view(&self) -> ArrayView2<'_, f32> {
        self.0.view()
    }

    #[inline(always)]
    pub(crate) fn row(&self, trace: usize) -> &[f32] {
        self.0.row(trace).to_slice().unwrap_or_default()
    }

    /// Adds up the traces in `order`, and calls `visit(index, totals)` as each of the rising `counts` is reached.
    pub fn accumulate(
        &self,
        order: impl IntoIterator<Item = usize>,
        counts: &[usize],
        mut visit: impl FnMut(usize, &[f64]),
    ) {
        let (mut order, mut totals, mut done) = (order.into_iter(), vec![0.0; self.0.ncols()], 0);
        vectorized(
            #[inline(always)]
            || {
                for (index, &count) in counts.iter().enumerate() {
                    for trace in order.by_ref().take(count - done) {
                        for (total, &score) in totals.iter_mut().zip(self.row(trace)) {
                            *total += f64::from(score);
                        }
                    }
                    done = count;
                    visit(index, &totals);
                }
            },
        );
    }

    /// Each candidate's log-likelihood from all the traces.
    pub fn totals(&self) -> Vec<f64> {
        let mut all = Vec::new();
        self.accumulate(0.., &[self.0.nrows()], |_, totals| all = totals.to_vec());
        all
    }

    /// The true candidate's rank against the number of traces, over random orderings.
    pub fn guessing(&self, truth: usize, orderings: &Orderings) -> Guessing {
        let available = self.0.nrows();
        let counts = orderings.counts(available, 1.01);
        let ranks = |ordering| {
            let mut ranks = vec![0.0; counts.len()];
            self.accumulate(orderings.order(ordering, available), &counts, |at, totals| {
                ranks[at] = rank(totals, truth)
            });
            ranks
        };
        let ranks: Vec<Vec<f64>> = (0..orderings.count).into_par_iter().map(ranks).collect();
        Tally { counts: &counts, ranks: &ranks, available }.guessing()
    }

    /// The perceived information: log2 of the number of candidates, plus the mean log2 of the true one's probability.
    pub fn perceived_information(&self, truth: usize) -> Information {
        let bits = |trace| {
            let row = self.row(trace);
            let mean = row.iter().map(|score| f64::from(score.exp())).sum::<f64>() / row.len() as f64;
            (f64::from(row[truth]) - mean.ln()) / LN_2
        };
        let each: Vec<f64> = (0..self.0.nrows()).into_par_iter().map(bits).collect();
        let (count, bits) = (each.len() as f64, each.iter().sum::<f64>() / each.len() as f64);
        let variance = each.iter().map(|one| (one - bits).powi(2)).sum::<f64>() / (count - 1.0);
        let reach = student::isf_ln(0.025f64.ln(), (count - 1.0).max(1.0)) * (variance / count).sqrt();
        Information { bits, interval: [bits - reach, bits + reach] }
    }
}
