//! Welch's test on a standardised score, which the moment, pair and tuple tests share.

use std::f64::consts::LN_2;

use sidelight_stats::distribution::student;
use sidelight_stats::permutation::Terms;

use crate::{Level, Points, Sensitivity, Variable};

/// Keeps the statistic finite where each group is constant. The permutation tail then gives the p-value.
const LEAST_VARIANCE: f64 = 1e-12;

pub(super) struct Welch {
    counts: [f64; 2],
    pub terms: Terms,
}

/// A group's sums of the score and of its square, at each place.
pub(super) type Sums<'a> = [&'a [f64]; 2];

impl Welch {
    pub fn new(variable: &Variable) -> Option<Self> {
        let counts = <[f64; 2]>::try_from(&variable.counts[..]).ok()?;
        Some(Self { counts, terms: Terms::new(&counts, &[1.0, 0.0])? })
    }

    /// A group of one trace has no variance.
    pub fn ln_p_floor(&self) -> f64 {
        if self.counts.contains(&1.0) { 0.0 } else { self.terms.ln_p_floor() }
    }

    /// Tests one place from each group's sum and sum of squares of values that are near 0, and at most `largest` in size.
    pub fn of_sums(&self, place: usize, sums: [[f64; 2]; 2], largest: f64, level: Level) -> Points {
        let [mean, square] =
            [0, 1].map(|power| (sums[0][power] + sums[1][power]) / (self.counts[0] + self.counts[1]));
        let variance = square - mean * mean;
        let scale = if variance > LEAST_VARIANCE * square { variance.sqrt().recip() } else { f64::NAN };
        let sums = [0, 1].map(|group| {
            let ([sum, squares], count) = (sums[group], self.counts[group]);
            [(sum - count * mean) * scale, (squares - mean * (2.0 * sum - count * mean)) * scale * scale]
        });
        let largest = (largest + mean.abs()) * scale;
        self.points(place, sums.each_ref().map(|sums| [&sums[..1], &sums[1..]]), level, largest, |_| largest)
    }

    /// Tests one whole column of scores.
    pub fn of_column(&self, variable: &Variable, column: &[f64], place: usize, level: Level) -> Points {
        let (groups, scores) = super::tails::scores(variable, column, 1).unwrap_or_default();
        let (mut sums, mut largest) = ([[0.0; 2]; 2], 0f64);
        for (group, score) in groups.into_iter().zip(scores) {
            (sums[group], largest) =
                ([sums[group][0] + score, sums[group][1] + score * score], largest.max(score.abs()));
        }
        self.of_sums(place, sums, largest, level)
    }

    /// Tests places whose scores have variance 1 over both groups, or are NaN.
    ///
    /// `largest_score` is about the largest at any place, and `largest` gives a bound at one.
    pub fn points(
        &self,
        first: usize,
        groups: [Sums; 2],
        level: Level,
        largest_score: f64,
        largest: impl Fn(usize) -> f64,
    ) -> Points {
        let [n0, n1] = self.counts;
        let (traces, places) = (n0 + n1, groups[0][0].len());
        let groups = groups.map(|sums| sums.map(|sums| &sums[..places]));
        let (per_trace, per_freedom) =
            (self.counts.map(f64::recip), self.counts.map(|count| (count - 1.0).recip()));
        let moments = |group: usize, at: usize| {
            let [sums, squares] = groups[group];
            let mean = sums[at] * per_trace[group];
            let variance = (squares[at] - sums[at] * mean) * per_freedom[group];
            (mean, if variance < LEAST_VARIANCE { LEAST_VARIANCE } else { variance })
        };
        let (mut statistic, mut first_share) = (vec![0.0; places], vec![0.0; places]);
        for at in 0..places {
            let ((m0, v0), (m1, v1)) = (moments(0, at), moments(1, at));
            let inverse = (v0 * n0.recip() + v1 * n1.recip()).recip();
            (statistic[at], first_share[at]) = ((m0 - m1) * inverse.sqrt(), v0 * n0.recip() * inverse);
        }
        let freedom = |share: f64| (share * share / (n0 - 1.0) + (1.0 - share).powi(2) / (n1 - 1.0)).recip();
        // Both the degrees of freedom and the ratio of standard errors are at their worst at an extreme share.
        let shares = first_share.iter().fold([f64::INFINITY, 0.0], |[low, high], &share| {
            [if share < low { share } else { low }, if share > high { share } else { high }]
        });
        let weakest = shares[0].is_finite().then(|| {
            let pooled =
                |share: f64| (share * n0 * (n0 - 1.0) + (1.0 - share) * n1 * (n1 - 1.0)) / (traces - 2.0);
            // The permutation tail works with the pooled error, so the larger of the two decides.
            let variance =
                shares.map(|share| pooled(share).recip()).into_iter().fold(traces / (n0 * n1), f64::max);

            Sensitivity {
                standard_error: variance.sqrt(),
                freedom: freedom(shares[0]).min(freedom(shares[1])),
                largest_score,
                terms: self.terms.clone(),
            }
        });
        let suspect = |at: usize, t: f64| {
            (t.abs() >= level.z).then(|| {
                let correlation = (moments(0, at).0 - moments(1, at).0) * (n0 * n1).sqrt() / traces;
                let ln_p = (LN_2 + student::ln_sf(t.abs(), freedom(first_share[at]))).min(0.0);
                [
                    ln_p,
                    if ln_p <= level.ln_p_bounded {
                        self.terms.ln_p_bound(correlation, largest(at))
                    } else {
                        0.0
                    },
                ]
            })
        };
        Points { weakest, ..Points::new(first, statistic, suspect) }
    }
}
