//! From a description of a leak to the effect size that a test sees.

use crate::distribution::{ln_choose, normal};
use crate::law::Law;
use crate::root;

/// The correlation of samples `lag` apart, when it falls linearly to zero at `length`.
pub fn triangular(length: usize, lag: usize) -> f64 {
    (1.0 - lag as f64 / length as f64).max(0.0)
}

/// The Mahalanobis distance of d = 1 at the first `leaking` of `dimension` samples.
///
/// `correlation(i, j)` is asked for j ≤ i < j + `band`, and is zero further out. The result is `None`
/// unless the matrix is positive definite. It takes `dimension · band²` steps, by Cholesky's method.
pub fn mahalanobis(
    dimension: usize,
    leaking: usize,
    band: usize,
    correlation: impl Fn(usize, usize) -> f64,
) -> Option<f64> {
    let (mut factor, mut whitened) = (Vec::<Vec<f64>>::new(), Vec::new());
    // Rows of the factor are aligned at their ends, so a product runs backwards until one is spent.
    let product = |a: &[f64], b: &[f64]| a.iter().rev().zip(b.iter().rev()).map(|(a, b)| a * b).sum::<f64>();
    for row in 0..dimension {
        let mut entries = Vec::with_capacity(band.min(row + 1));
        for (column, above) in factor.iter().enumerate().skip((row + 1).saturating_sub(band)) {
            let (diagonal, before) = above.split_last()?;
            entries.push((correlation(row, column) - product(&entries, before)) / diagonal);
        }
        let diagonal =
            Some(correlation(row, row) - product(&entries, &entries)).filter(|&rest| rest > 1e-12)?.sqrt();
        whitened.push((f64::from(row < leaking) - product(&entries, &whitened)) / diagonal);
        entries.push(diagonal);
        factor.push(entries);
    }
    Some(product(&whitened, &whitened).sqrt())
}

/// A value in `order` Boolean shares whose Hamming weights leak at one sample, in normal noise.
/// The two groups are those of one of its bits.
#[derive(Clone, Copy, Debug)]
pub struct MaskedBit {
    /// The number of shares, which is the order of the test. One share is no masking.
    pub order: usize,
    /// The width of the value.
    pub bits: usize,
    /// The first group's share of the traces.
    pub share: f64,
}

impl MaskedBit {
    /// Cohen's d on the moment test's score, and the second group's variance of it over the first's.
    pub fn effect(self, snr: f64) -> (f64, f64) {
        let wires = self.order * self.bits;
        let amplitude = (snr / wires as f64).sqrt();
        let binomial =
            |ones: usize, of: usize| (ln_choose(of as f64, ones as f64) - of as f64 * 2f64.ln()).exp();
        // The tested bit is the parity of its own shares, and the other wires are free.
        let chance = |ones: usize, bit: usize| -> f64 {
            let own = (bit..=self.order.min(ones)).step_by(2);
            own.map(|own| 2.0 * binomial(own, self.order) * binomial(ones - own, wires - self.order)).sum()
        };
        let signals = (0..=wires)
            .map(|ones| (amplitude * (2.0 * ones as f64 - wires as f64), [chance(ones, 0), chance(ones, 1)]));
        Contrast::in_noise(signals, self.share).on_score(self.order)
    }

    /// The SNR that gives an effect, if any does: the masks and the other bits are noise too.
    pub fn snr(self, effect: f64) -> Option<f64> {
        const NOISELESS: f64 = 1e9;
        Some(root::positive(|snr| self.effect(snr.min(NOISELESS)).0 - effect, 1.0, 1e-10))
            .filter(|snr| snr.is_finite())
    }
}

/// One sample's law in each of two groups, on the same values.
pub struct Contrast {
    pooled: Law,
    groups: [Vec<f64>; 2],
    share: f64,
}

impl Contrast {
    /// Each signal comes with its chance in either group, and standard normal noise is added.
    fn in_noise(signals: impl Iterator<Item = (f64, [f64; 2])>, share: f64) -> Self {
        let (mut values, mut groups) = (Vec::new(), [Vec::new(), Vec::new()]);
        for (signal, chances) in signals {
            for noise in (-48..=48).map(|step| 0.25 * f64::from(step)) {
                values.push(signal + noise);
                (0..2).for_each(|group| groups[group].push(chances[group] * normal::ln_pdf(noise).exp()));
            }
        }
        let pooled = groups[0].iter().zip(&groups[1]).map(|(a, b)| share * a + (1.0 - share) * b).collect();
        Self { pooled: Law::new(values, pooled), groups, share }
    }

    /// The groups of one bit of a value whose Boolean shares each leak by `table`, at one sample.
    ///
    /// The table is rounded to at most 256 levels, which leaves counts below 256 as they are.
    pub fn of_table(table: &[f64], bit: usize, shares: usize, snr: f64) -> Self {
        let (low, high) =
            table.iter().fold((f64::MAX, f64::MIN), |(low, high), &x| (low.min(x), high.max(x)));
        let is_counts = high - low < 256.0 && table.iter().all(|signal| signal.fract() == 0.0);
        let step = if is_counts { 1.0 } else { (high - low) / 255.0 };
        let levels: Vec<f64> = table.iter().map(|signal| ((signal - low) / step).round()).collect();
        // The chance of each sum of levels, by the parity of the bit's shares so far.
        let mut sums = vec![[2.0, 0.0]];
        for _ in 0..shares {
            let mut next = vec![[0.0; 2]; sums.len() + ((high - low) / step).round() as usize];
            for (sum, chances) in sums.iter().enumerate() {
                for (value, &level) in levels.iter().enumerate() {
                    for (parity, chance) in chances.iter().enumerate() {
                        next[sum + level as usize][parity ^ (value >> bit & 1)] +=
                            chance / levels.len() as f64;
                    }
                }
            }
            sums = next;
        }
        let amplitude = (snr / (shares as f64 * Law::empirical(levels).variance())).sqrt();
        Self::in_noise(
            sums.into_iter().enumerate().map(|(sum, chances)| (amplitude * sum as f64, chances)),
            0.5,
        )
    }

    /// The size of Cohen's d on the moment test's score, and the second group's variance over the first's.
    pub fn on_score(&self, order: usize) -> (f64, f64) {
        self.pooled.score(order).map_or((f64::NAN, f64::NAN), |score| self.on(&score))
    }

    /// The same on the standardised sample's plain power, which the classic test compares.
    pub fn on_power(&self, order: usize) -> (f64, f64) {
        self.on(&self.pooled.standardised().map(|value| value.powi(order as i32)))
    }

    fn on(&self, scores: &Law) -> (f64, f64) {
        let [first, second] = self.groups.clone().map(|weights| Law::new(scores.values().to_vec(), weights));
        (cohens_d(&first, &second, self.share).abs(), second.variance() / first.variance())
    }
}

/// The difference of two laws' means over their pooled standard deviation.
pub fn cohens_d(first: &Law, second: &Law, share: f64) -> f64 {
    (first.mean() - second.mean()) / (share * first.variance() + (1.0 - share) * second.variance()).sqrt()
}
