//! Guessing entropy and success rate against the number of traces.

use std::collections::HashMap;

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_xoshiro::Xoshiro256PlusPlus;
use serde::Serialize;
use sidelight_stats::distribution::{binomial_interval, student};

/// The random orderings in which an attack is repeated. They depend only on the seed and the number of traces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Orderings {
    /// How many.
    pub count: usize,
    /// Their seed.
    pub seed: u64,
    /// The most traces that one attack takes, if not all.
    pub traces: Option<usize>,
}

impl Default for Orderings {
    fn default() -> Self {
        Self { count: 100, seed: 0, traces: None }
    }
}

impl Orderings {
    fn length(&self, available: usize) -> usize {
        self.traces.map_or(available, |traces| traces.min(available))
    }

    /// The traces of one ordering.
    pub fn order(&self, ordering: usize, available: usize) -> Vec<usize> {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(self.seed.rotate_left(32) ^ ordering as u64);
        (0..available).collect::<Vec<_>>().partial_shuffle(&mut random, self.length(available)).0.to_vec()
    }

    /// Numbers of traces from 1 to an ordering's length, each at most `growth` times the last, or one more.
    pub fn counts(&self, available: usize, growth: f64) -> Vec<usize> {
        let length = self.length(available);
        let next = |&count: &usize| {
            (count < length).then(|| ((count as f64 * growth) as usize).clamp(count + 1, length))
        };
        std::iter::successors(Some(length.min(1)), next).collect()
    }
}

/// How an attack fares as traces are added. The vectors have one entry for each of `traces`.
///
/// Orderings of one set share traces, so the 95% intervals count only as many experiments as are
/// disjoint. Those of the guessing entropy are NaN where fewer than two are.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Guessing {
    /// The numbers of traces.
    pub traces: Vec<usize>,
    /// The true candidate's mean rank, 0 being best.
    pub guessing_entropy: Vec<f64>,
    /// Its interval.
    pub guessing_entropy_interval: Vec<[f64; 2]>,
    /// The share of orderings in which the true candidate is first, and alone there.
    pub success_rate: Vec<f64>,
    /// Its interval.
    pub success_rate_interval: Vec<[f64; 2]>,
    /// The number of traces from which the guessing entropy stays below 1.
    pub traces_to_disclosure: Option<usize>,
    /// How many disjoint attacks of that size the set holds.
    pub disjoint_attacks: Option<usize>,
    /// The number of orderings.
    pub orderings: usize,
}

impl Guessing {
    /// The guessing entropy at the most traces.
    pub fn last(&self) -> f64 {
        self.guessing_entropy.last().copied().unwrap_or(f64::NAN)
    }
}

/// The ranks that any kind of attack reached.
pub struct Tally<'a> {
    /// The rising numbers of traces.
    pub counts: &'a [usize],
    /// For each ordering, the true candidate's rank at each count.
    pub ranks: &'a [Vec<f64>],
    /// The number of traces that the orderings drew from.
    pub available: usize,
}

impl Tally<'_> {
    fn at(&self, index: usize) -> impl Iterator<Item = f64> {
        self.ranks.iter().map(move |ranks| ranks[index])
    }

    fn mean(&self, values: impl Iterator<Item = f64>) -> f64 {
        values.sum::<f64>() / self.ranks.len() as f64
    }

    /// The mean over all subsets of n traces out of N has a variance of at most σ²·n/N (Hoeffding's
    /// bound on U-statistics), and drawing only some subsets adds to it.
    fn experiments(&self, index: usize) -> f64 {
        let (share, orderings) =
            (self.counts[index].max(1) as f64 / self.available as f64, self.ranks.len() as f64);
        1.0 / (share + (1.0 - share) / orderings)
    }

    fn rank_interval(&self, index: usize, mean: f64, quantile: &mut impl FnMut(u64) -> f64) -> [f64; 2] {
        let experiments = self.experiments(index);
        if experiments < 2.0 {
            return [f64::NAN; 2];
        }
        // The spread among orderings misses the part of the variance that they have in common.
        let variance = self.mean(self.at(index).map(|rank| (rank - mean).powi(2))) / (experiments - 1.0);
        // Ranks are skewed towards the high side, so the interval is taken on the scale of ln(1 + rank).
        let factor = (quantile(experiments as u64) * variance.sqrt() / (1.0 + mean)).exp();
        [((1.0 + mean) / factor - 1.0).max(0.0), (1.0 + mean) * factor - 1.0]
    }

    /// The curves, with their intervals.
    pub fn guessing(&self) -> Guessing {
        let indices = 0..self.counts.len();
        let guessing_entropy: Vec<f64> = indices.clone().map(|index| self.mean(self.at(index))).collect();
        let success_rate: Vec<f64> = indices
            .clone()
            .map(|index| self.mean(self.at(index).map(|rank| f64::from(rank == 0.0))))
            .collect();

        // Neighbouring counts mostly ask for the same quantiles, which cost more than the ranks did.
        let (mut quantiles, mut intervals) = (HashMap::new(), HashMap::new());
        let mut quantile = |experiments| {
            *quantiles
                .entry(experiments)
                .or_insert_with(|| student::isf_ln(0.025f64.ln(), (experiments - 1) as f64))
        };
        let mut exact = |successes: f64, trials| {
            *intervals
                .entry((successes as u64, trials))
                .or_insert_with(|| binomial_interval(successes as u64, trials, 0.95))
        };
        let rate_interval = |index: usize| {
            let trials = (self.experiments(index) as u64).max(1);
            let successes = success_rate[index] * trials as f64;
            [exact(successes.floor(), trials).0, exact(successes.ceil(), trials).1]
        };
        let worst = self.ranks.iter().flatten().copied().fold(0.0, f64::max);
        let rank_interval = |index: usize| {
            self.rank_interval(index, guessing_entropy[index], &mut quantile).map(|end| end.clamp(0.0, worst))
        };
        let disclosed = guessing_entropy.iter().rev().take_while(|&&entropy| entropy < 1.0).count();
        let traces_to_disclosure = self.counts.get(self.counts.len() - disclosed).copied();
        Guessing {
            traces: self.counts.to_vec(),
            guessing_entropy_interval: indices.clone().map(rank_interval).collect(),
            success_rate_interval: indices.map(rate_interval).collect(),
            guessing_entropy,
            success_rate,
            traces_to_disclosure,
            disjoint_attacks: traces_to_disclosure.map(|traces| self.available / traces.max(1)),
            orderings: self.ranks.len(),
        }
    }
}

/// How the whole key's rank falls as traces are added. Ranks are log2(1 + rank), to about a bit.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct KeyCurve {
    /// The numbers of traces.
    pub traces: Vec<usize>,
    /// The median over the orderings.
    pub log2_rank: Vec<f64>,
    /// The range of the middle 80% of the orderings.
    pub log2_rank_range: Vec<[f64; 2]>,
    /// The share of orderings in which every part is first.
    pub success_rate: Vec<f64>,
    /// Its 95% interval.
    pub success_rate_interval: Vec<[f64; 2]>,
}

impl Tally<'_> {
    /// The curve, where the ranks are those of whole keys.
    pub fn key_curve(&self) -> KeyCurve {
        let quantiles = |index: usize| {
            let mut bits: Vec<f64> = self.at(index).map(|rank| (1.0 + rank).log2()).collect();
            bits.sort_unstable_by(f64::total_cmp);
            let at = |share: f64| bits[(share * (bits.len() - 1) as f64).round() as usize];
            (at(0.5), [at(0.1), at(0.9)])
        };
        let (log2_rank, log2_rank_range) = (0..self.counts.len()).map(quantiles).unzip();
        let Guessing { traces, success_rate, success_rate_interval, .. } = self.guessing();
        KeyCurve { traces, log2_rank, log2_rank_range, success_rate, success_rate_interval }
    }
}
