//! Distance correlation between a sample and a two-group label.
//!
//! With two groups the distance covariance is the integral of (F₀ − F₁)², so it comes from the
//! histograms in one sweep. Scaled to mean 1 it is a weighted average of squared z-scores, one for each
//! threshold, and no such average has a heavier tail than a single χ² (Székely and Bakirov).

use ndarray::ArrayView2;
use sidelight_stats::distribution::chi_square;

use super::ShapeStatistic;
use super::shape::two_groups;
use crate::Level;

/// The distance correlation, for two groups.
pub struct DistanceCorrelation([f64; 2]);

impl DistanceCorrelation {
    /// A threshold's squared z-score from its likelihood ratio, less half a count, which holds where few traces are beyond it.
    fn safe_square(&self, below: f64, excess: f64) -> f64 {
        let ([first, second], traces) = (self.0, self.0[0] + self.0[1]);
        let excess = (excess.abs() - 0.5).max(0.0).copysign(excess);
        let cells = [
            (first * below, excess),
            (second * below, -excess),
            (first * (traces - below), -excess),
            (second * (traces - below), excess),
        ];
        cells
            .iter()
            .map(|&(product, excess)| 2.0 * (product / traces + excess) * (excess * traces / product).ln_1p())
            .sum()
    }
}

impl ShapeStatistic for DistanceCorrelation {
    const NAME: &'static str = "dcor";
    const SYMBOL: &'static str = "dCor";

    fn new(counts: &[f64]) -> Option<Self> {
        counts.try_into().ok().map(Self)
    }

    fn ln_p_floor(&self) -> f64 {
        chi_square::ln_sf(self.0[0] + self.0[1], 1.0)
    }

    fn test(&self, table: ArrayView2<u32>, level: Level, _: u64) -> Option<[f64; 2]> {
        let traces = self.0[0] + self.0[1];
        let (share, balance) = (self.0[0] / traces, self.0[0] * self.0[1] / (traces * traces));
        // After each bin but the last: the traces so far, and how many more of them than expected are in the first group.
        let thresholds =
            two_groups(table).take(table.ncols() - 1).scan([0.0; 2], |[below, first], [a, b]| {
                (*below, *first) = (*below + a + b, *first + a);
                Some((*below, *first - share * *below))
            });
        let (mut squares, mut spread, mut sample_variance, mut earlier) = (0.0, 0.0, 0.0, 0.0);
        for (below, excess) in thresholds.clone() {
            let (lower, upper) = (below * traces.recip(), 1.0 - below * traces.recip());
            squares += excess * excess;
            spread += lower * upper;
            sample_variance += upper * upper * (2.0 * earlier + lower * lower);
            earlier += lower * lower;
        }
        let correlation = (squares / (traces * traces) / (balance * sample_variance.sqrt())).sqrt();
        let scale = (traces - 1.0) / (traces * traces * balance);
        if squares * scale / spread < level.z * level.z {
            return Some([correlation, 0.0]);
        }
        let safe = |(below, excess): (f64, f64)| {
            (excess * excess * scale)
                .min(below * (traces - below) / (traces * traces) * self.safe_square(below, excess))
        };
        Some([correlation, chi_square::ln_sf(thresholds.map(safe).sum::<f64>().max(0.0) / spread, 1.0)])
    }
}
