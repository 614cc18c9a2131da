//! The two-sample Kolmogorov–Smirnov test.

use ndarray::ArrayView2;
use sidelight_stats::distribution::ln_choose;

use super::ShapeStatistic;
use super::shape::two_groups;
use crate::Level;

/// The greatest distance between two groups' distribution functions, taken between bins, so that ties stay together.
pub struct KolmogorovSmirnov([f64; 2]);

impl ShapeStatistic for KolmogorovSmirnov {
    const NAME: &'static str = "ks";
    const SYMBOL: &'static str = "D";

    fn new(counts: &[f64]) -> Option<Self> {
        counts.try_into().ok().map(Self)
    }

    fn ln_p_floor(&self) -> f64 {
        let [first, second] = self.0;
        self.ln_p(1.0).max(std::f64::consts::LN_2 - ln_choose(first + second, first))
    }

    fn test(&self, table: ArrayView2<u32>, _: Level, _: u64) -> Option<[f64; 2]> {
        let ([first, second], mut gap, mut widest) = (self.0, 0.0, 0f64);
        for [a, b] in two_groups(table) {
            gap += a * second - b * first;
            widest = if gap.abs() > widest { gap.abs() } else { widest };
        }
        let distance = widest / (first * second);
        Some([distance, self.ln_p(distance)])
    }
}

impl KolmogorovSmirnov {
    /// Smirnov's limit, 2·exp(−2λ²). Ties only lighten the tail. In small equal groups it can be a tenth heavier.
    fn ln_p(&self, distance: f64) -> f64 {
        let [first, second] = self.0;
        let constant: f64 = if first.min(second) < 500.0 { 2.2 } else { 2.0 };
        (constant.ln() - 2.0 * distance * distance * first * second / (first + second)).min(0.0)
    }
}
