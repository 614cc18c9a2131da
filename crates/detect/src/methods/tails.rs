//! The two ways to a p-value that holds whatever the noise.

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_distr::{Distribution, StandardNormal};
use rand_xoshiro::Xoshiro256PlusPlus;
use sidelight_stats::permutation::{self, Terms};

use crate::Variable;
use crate::score::Score;

pub(super) type Random = Xoshiro256PlusPlus;

/// The classes and scores of a variable's traces in one column.
pub(super) fn scores(variable: &Variable, column: &[f64], order: usize) -> Option<(Vec<usize>, Vec<f64>)> {
    let (classes, samples) = variable.select(column);
    Some((classes, Score::of_column(&samples, order)?))
}

/// The permutation tail of Σ weight · score.
pub(super) fn permuted(variable: &Variable, terms: &Terms, column: &[f64], order: usize) -> f64 {
    scores(variable, column, order).map_or(0.0, |(classes, scores)| {
        permutation::ln_p(terms, classes.iter().copied().zip(scores.iter().copied()))
    })
}

/// Replaces the values by sorted normal draws, rank for rank, with ties in random order (Bell and Doksum).
///
/// If the values do not depend on the classes, the result is exactly normal noise, so normal theory is exact on it.
pub(crate) fn normalise(values: &mut [f64], seed: u64) {
    let mut random = Random::seed_from_u64(seed);
    let mut ranked: Vec<(f64, usize)> = values.iter().copied().zip(0..).collect();
    ranked.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
    ranked.chunk_by_mut(|a, b| a.0 == b.0).for_each(|ties| ties.shuffle(&mut random));
    let mut draws: Vec<f64> = StandardNormal.sample_iter(&mut random).take(values.len()).collect();
    draws.sort_unstable_by(f64::total_cmp);
    ranked.into_iter().zip(draws).for_each(|((_, index), draw)| values[index] = draw);
}

/// Each class's sum of a column's normalised scores, standardised over the variable's traces.
pub(super) fn normalised_sums(
    variable: &Variable,
    column: &[f64],
    order: usize,
    seed: u64,
) -> Option<Vec<f64>> {
    let (classes, mut values) = scores(variable, column, order)?;
    normalise(&mut values, seed);
    let mut sums = vec![0.0; variable.counts.len()];
    classes.into_iter().zip(Score::of_column(&values, 1)?).for_each(|(class, score)| sums[class] += score);
    Some(sums)
}

/// The ratio of explained to unexplained variance, each over its degrees of freedom. It stays finite when nothing is left.
#[inline(always)]
pub(super) fn variance_ratio(explained_share: f64, freedom: [f64; 2]) -> f64 {
    explained_share / (1.0 - explained_share).max(1e-12) * (freedom[1] / freedom[0])
}
