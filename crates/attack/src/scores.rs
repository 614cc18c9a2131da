//! Each trace's evidence for each candidate, and what follows from its sum.

use std::array::from_fn;
use std::f64::consts::LN_2;
use std::sync::OnceLock;

use ndarray::{Array2, Axis};
use rayon::prelude::*;
use serde::Serialize;
use sidelight_kernels::{prefetch, vectorized};
use sidelight_stats::distribution::student;

use crate::guessing::{Guessing, Orderings, Tally};
use crate::subkey::Guesses;

/// The least that a score can be, below its trace's best: about ln of the least positive `f32`.
/// Without it, one prediction of exactly 0 would outweigh any number of traces.
const FLOOR: f32 = -87.0;
/// Per-trace scores are tried at full weight, at half, and so on.
pub(crate) const TEMPERS: usize = 10;
/// How many traces ahead their scores are asked for.
const ROWS_AHEAD: usize = 3;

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

/// Each trace's log score for each candidate, its best being 0.
pub struct Scores<'a> {
    /// Traces × candidates, or with `guesses` traces × classes.
    values: Array2<f32>,
    guesses: Option<Guesses<'a>>,
    totals: OnceLock<Vec<f64>>,
    ln_means: OnceLock<Vec<[f32; TEMPERS]>>,
}

/// Makes a trace's best score 0, among those that have a share of the candidates.
#[inline(always)]
fn level(scores: &mut [f32], shares: &[f32]) {
    let mut tops = [f32::NEG_INFINITY; 8];
    for (scores, shares) in scores.chunks(8).zip(shares.chunks(8)) {
        for ((top, &score), &share) in tops.iter_mut().zip(scores).zip(shares) {
            *top = if (score > *top) & (share > 0.0) { score } else { *top };
        }
    }
    let best = tops.into_iter().fold(f32::NEG_INFINITY, f32::max);
    scores
        .iter_mut()
        .for_each(|score| *score = if *score >= best { 0.0 } else { (*score - best).max(FLOOR) });
}

/// ln of the candidates' mean exp(βs), for β = 1, ½, ¼ and so on.
///
/// At the least β the exponent is small enough for a short series, and each squaring then doubles β.
#[inline(always)]
fn tempered_means(scores: &[f32], shares: &[f32]) -> [f32; TEMPERS] {
    let mut sums = [[0.0; 8]; TEMPERS];
    let whole = |values: &[f32]| {
        values.try_into().unwrap_or_else(|_| from_fn(|at| values.get(at).copied().unwrap_or(0.0)))
    };
    for (scores, shares) in scores.chunks(8).zip(shares.chunks(8)) {
        let (scores, shares): ([f32; 8], [f32; 8]) = (whole(scores), whole(shares));
        // Less 1, which keeps the digits that the squarings magnify.
        let mut rise: [f32; 8] = from_fn(|lane| {
            let x = scores[lane] / (1 << (TEMPERS - 1)) as f32;
            x * (1.0 + x * (0.5 + x * (1.0 / 6.0 + x * (1.0 / 24.0 + x * (1.0 / 120.0 + x / 720.0)))))
        });
        for sums in sums.iter_mut().rev() {
            *sums = from_fn(|lane| sums[lane] + shares[lane] * (1.0 + rise[lane]));
            rise = from_fn(|lane| rise[lane] * (2.0 + rise[lane]));
        }
    }
    sums.map(|sums| sums.iter().sum::<f32>().ln())
}

impl<'a> Scores<'a> {
    /// Takes traces × candidates of natural logarithms, up to any constant for each trace. −∞ and NaN become very low scores.
    pub fn new(scores: Array2<f32>) -> Self {
        Self::by_class(scores, None)
    }

    pub(crate) fn by_class(values: Array2<f32>, guesses: Option<Guesses<'a>>) -> Self {
        let mut values =
            if values.is_standard_layout() { values } else { values.as_standard_layout().into_owned() };
        let even = vec![1.0; values.ncols()];
        let rows = values.as_slice_mut().expect("in row order").par_chunks_mut(even.len().max(1));
        rows.enumerate().with_min_len(256).for_each(|(trace, row)| {
            vectorized(
                #[inline(always)]
                || level(row, guesses.as_ref().map_or(&even, |guesses| guesses.shares(trace))),
            );
        });
        Self { values, guesses, totals: OnceLock::new(), ln_means: OnceLock::new() }
    }

    /// The number of traces.
    pub fn traces(&self) -> usize {
        self.values.nrows()
    }

    fn candidates(&self) -> usize {
        if self.guesses.is_some() { 256 } else { self.values.ncols() }
    }

    #[inline(always)]
    fn stored(&self, trace: usize) -> &[f32] {
        self.values.row(trace).to_slice().unwrap_or_default()
    }

    /// One trace's score for each candidate, which may have to be spread out in `room`.
    #[inline(always)]
    fn row<'r>(&'r self, trace: usize, room: &'r mut [f32; 256]) -> &'r [f32] {
        let Some(guesses) = &self.guesses else { return self.stored(trace) };
        guesses.spread(trace, self.stored(trace), room);
        room
    }

    /// The same scores by candidate, which take more memory but add up faster.
    fn spread(&self) -> Scores<'static> {
        let mut values = Array2::zeros((self.traces(), self.candidates()));
        values.axis_iter_mut(Axis(0)).into_par_iter().enumerate().for_each(|(trace, mut row)| {
            row.assign(&ndarray::aview1(self.row(trace, &mut [0.0; 256])));
        });
        Scores { values, guesses: None, totals: OnceLock::new(), ln_means: OnceLock::new() }
    }

    /// Each trace's [`tempered_means`].
    pub(crate) fn ln_means(&self) -> &[[f32; TEMPERS]] {
        if let Some(means) = self.ln_means.get() {
            return means;
        }
        let even = vec![1.0 / self.values.ncols() as f32; self.values.ncols()];
        let one = |trace| {
            let shares = self.guesses.as_ref().map_or(&even[..], |guesses| guesses.shares(trace));
            vectorized(
                #[inline(always)]
                || tempered_means(self.stored(trace), shares),
            )
        };
        // Outside the lock, since a waiting thread of the pool may take up a task that asks again.
        let means = (0..self.traces()).into_par_iter().with_min_len(256).map(one).collect();
        self.ln_means.get_or_init(|| means)
    }

    /// Adds up the traces in `order`, and calls `visit(index, totals)` as each of the rising `counts` is reached.
    pub fn accumulate(
        &self,
        order: impl IntoIterator<Item = usize, IntoIter: Clone>,
        counts: &[usize],
        mut visit: impl FnMut(usize, &[f64]),
    ) {
        let (mut order, mut totals, mut done) = (order.into_iter(), vec![0.0; self.candidates()], 0);
        let (mut room, mut ahead) = ([0.0; 256], order.clone().skip(ROWS_AHEAD));
        vectorized(
            #[inline(always)]
            || {
                for (index, &count) in counts.iter().enumerate() {
                    for trace in order.by_ref().take(count - done) {
                        // No processor foresees a random ordering.
                        if let Some(later) = ahead.next().filter(|&later| later < self.traces()) {
                            self.stored(later).iter().step_by(16).for_each(|score| prefetch(score));
                        }
                        for (total, &score) in totals.iter_mut().zip(self.row(trace, &mut room)) {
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
    pub fn totals(&self) -> &[f64] {
        self.totals.get_or_init(|| {
            let mut all = Vec::new();
            self.accumulate(0.., &[self.traces()], |_, totals| all = totals.to_vec());
            all
        })
    }

    /// The true candidate's rank against the number of traces, over random orderings.
    pub fn guessing(&self, truth: usize, orderings: &Orderings) -> Guessing {
        let available = self.traces();
        let counts = orderings.counts(available, 1.01);
        if self.guesses.is_some() && orderings.count * counts[counts.len() - 1] > 8 * available {
            return self.spread().guessing(truth, orderings);
        }
        let ranks = |ordering| {
            let mut ranks = vec![0.0; counts.len()];
            self.accumulate(orderings.order(ordering, available).iter().copied(), &counts, |at, totals| {
                ranks[at] = rank(totals, truth)
            });
            ranks
        };
        let ranks: Vec<Vec<f64>> = (0..orderings.count).into_par_iter().map(ranks).collect();
        Tally { counts: &counts, ranks: &ranks, available }.guessing()
    }

    /// The perceived information: log2 of the number of candidates, plus the mean log2 of the true one's probability.
    pub fn perceived_information(&self, truth: usize) -> Information {
        let bits = |(trace, ln_means): (usize, &[f32; TEMPERS])| {
            let column = self.guesses.as_ref().map_or(truth, |guesses| guesses.class(trace, truth as u8));
            f64::from(self.stored(trace)[column] - ln_means[0]) / LN_2
        };
        let each: Vec<f64> = self.ln_means().iter().enumerate().map(bits).collect();
        let (count, bits) = (each.len() as f64, each.iter().sum::<f64>() / each.len() as f64);
        let variance = each.iter().map(|one| (one - bits).powi(2)).sum::<f64>() / (count - 1.0);
        let reach = student::isf_ln(0.025f64.ln(), (count - 1.0).max(1.0)) * (variance / count).sqrt();
        Information { bits, interval: [bits - reach, bits + reach] }
    }
}
