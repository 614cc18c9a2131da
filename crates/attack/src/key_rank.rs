//! Bounds on the rank of a whole key, by convolving histograms of its parts' scores.
//!
//! Each candidate's lead over its part's true candidate is `(q + e)·width`, with `q` whole and
//! |e| ≤ ½. The convolution counts the keys at each Σq. A key's Σe lies between the sums of the
//! parts' least and greatest `e`, so only the bins that close to 0 are in doubt: the lower bound
//! takes their keys as worse than the true one, and the upper bound as better.

use sidelight_kernels::vectorized;

/// The first and the finest number of bins. The finest takes about 20 ms for 16 bytes.
const BINS: (f64, f64) = (64.0, 32_768.0);

/// Bounds on the true key's rank among all keys, whose scores are the sums of their parts'.
///
/// As for one part, the rank is the number of better keys plus half of those that tie. The bounds
/// are refined until they are within `bits` of each other as log2(1 + rank), or the bins are at
/// their finest. NaN counts as −∞. There must be fewer than 2¹⁰²³ keys.
pub fn key_rank(scores: &[impl AsRef<[f64]>], truth: &[usize], bits: f64) -> [f64; 2] {
    let parts = || scores.iter().map(AsRef::as_ref).zip(truth);
    let is_possible = |score: &&f64| **score > f64::NEG_INFINITY;
    if parts().any(|(scores, &truth)| !is_possible(&&scores[truth])) {
        let all: f64 = parts().map(|(scores, _)| scores.len() as f64).product();
        let possible: f64 =
            parts().map(|(scores, _)| scores.iter().filter(is_possible).count() as f64).product();
        return [possible + (all - possible - 1.0) / 2.0; 2];
    }
    // The clamp lets +∞ tie with itself, and keeps the sums finite.
    let tame = |score: f64| score.clamp(-1e300, 1e300);
    let mut leads: Vec<Vec<f64>> = parts()
        .map(|(scores, &truth)| {
            scores.iter().filter(is_possible).map(|&score| tame(score) - tame(scores[truth])).collect()
        })
        .collect();
    let best = |leads: &[f64]| leads.iter().copied().fold(0.0, f64::max);
    let reach: f64 = leads.iter().map(|leads| best(leads)).sum();
    let ties: f64 =
        leads.iter().map(|leads| leads.iter().filter(|&&lead| lead == 0.0).count() as f64).product();
    if reach == 0.0 {
        return [(ties - 1.0) / 2.0; 2];
    }
    // A candidate that trails by more than all the other parts can gain is in no key that counts.
    for leads in &mut leads {
        let others = (reach - best(leads)) + 1e-9 * reach;
        leads.retain(|&lead| lead >= -others);
    }
    let (mut bins, mut bounds) = (BINS.0 * (leads.len() as f64).sqrt(), [0.0, f64::INFINITY]);
    loop {
        // A power of two divides exactly, so that scores on a grid, such as whole numbers, have no error.
        let width = (reach / bins).max(f64::MIN_POSITIVE).log2().ceil().exp2();
        let [low, high] = vectorized(
            #[inline(always)]
            || bounds_at(&leads, width, ties),
        );
        bounds = [low.max(bounds[0]), high.min(bounds[1])];
        let gap = (1.0 + bounds[1]).log2() - (1.0 + bounds[0]).log2();
        if gap <= bits || bins >= BINS.1 {
            return bounds;
        }
        bins = (bins * (1.2 * gap / bits).clamp(2.0, 32.0)).min(BINS.1);
    }
}

/// `ties` is the number of keys whose every part ties with the true key's, which are never in doubt.
#[inline(always)]
fn bounds_at(leads: &[Vec<f64>], width: f64, ties: f64) -> [f64; 2] {
    let (mut errors, mut top, mut parts) = ([0.0; 2], 0.0, Vec::new());
    for leads in leads {
        let steps = || leads.iter().map(|lead| lead / width);
        let error = |step: f64| step - step.round_ties_even();
        errors[0] += steps().map(error).fold(0.0, f64::min);
        errors[1] += steps().map(error).fold(0.0, f64::max);
        let best = steps().fold(0.0, f64::max).round_ties_even();
        top += best;
        parts.push(steps().map(|step| (best - step.round_ties_even()) as usize).collect::<Vec<_>>());
    }
    // Bin i holds the keys with Σq = top − i. Those beyond the last are surely worse.
    let bins = (top + errors[1]) as usize + 2;
    let (mut keys, mut next, mut part) = (vec![0.0; bins], vec![0.0; bins], vec![0.0; bins]);
    keys[0] = 1.0;
    let mut filled = 1;
    for shifts in &parts {
        part.fill(0.0);
        next.fill(0.0);
        shifts.iter().filter(|&&shift| shift < bins).for_each(|&shift| part[shift] += 1.0);
        for (shift, &count) in part.iter().enumerate().filter(|(_, count)| **count > 0.0) {
            for (sum, keys) in next[shift..].iter_mut().zip(&keys[..filled]) {
                *sum += count * keys;
            }
        }
        std::mem::swap(&mut keys, &mut next);
        filled = bins.min(filled + shifts.iter().max().unwrap_or(&0));
    }
    keys[top as usize] = (keys[top as usize] - ties).max(0.0);

    let rank = |error: f64, outwards: f64| {
        // Unless the scores lay on the grid, allow for the rounding of the errors' sum.
        let error = if errors == [0.0; 2] { 0.0 } else { error + outwards * 1e-9 };
        let weight = |bin: usize| match top - bin as f64 + error {
            0.0 => 0.5,
            lead => f64::from(lead > 0.0),
        };
        let rank =
            keys.iter().enumerate().map(|(bin, keys)| weight(bin) * keys).sum::<f64>() + (ties - 1.0) / 2.0;
        // Counts are exact up to 2⁵³.
        if rank < 1e15 { rank } else { rank * (1.0 + outwards * 1e-11) }
    };
    [rank(errors[0], -1.0), rank(errors[1], 1.0)]
}
