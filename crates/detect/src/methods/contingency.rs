//! Pearson's χ² and discrete mutual information, on a table of classes by merged bins.
//!
//! Pearson's tail is too light where counts are small, since a count of 20 in place of 5 is far likelier
//! than a normal law says. The likelihood ratio G has the right exponent there, so it guards both tests.

use ndarray::ArrayView2;
use sidelight_stats::distribution::chi_square;

use super::ShapeStatistic;
use crate::Level;

/// Neighbouring bins merge until the smallest class expects this many traces in each.
const LEAST_EXPECTED: f64 = 8.0;
/// And until there are no more than about this many, since each further bin costs power.
const MOST_BINS: f64 = 64.0;

struct Contingency {
    counts: Vec<f64>,
    traces: f64,
    least_pooled: f64,
}

struct Statistics {
    pearson: f64,
    likelihood_ratio: f64,
    freedom: f64,
    /// The tail of G.
    ln_p: f64,
}

impl Contingency {
    fn new(counts: &[f64]) -> Option<Self> {
        let (traces, smallest) = (
            counts.iter().sum::<f64>(),
            counts.iter().copied().filter(|&count| count > 0.0).reduce(f64::min)?,
        );
        Some(Self {
            counts: counts.to_vec(),
            traces,
            least_pooled: (LEAST_EXPECTED * traces / smallest).max(traces / MOST_BINS),
        })
    }

    fn statistics(&self, table: ArrayView2<u32>) -> Option<Statistics> {
        let (mut merged, mut start, mut pooled, mut left) = (Vec::new(), 0, 0.0, self.traces);
        for (bin, &count) in table.sum_axis(ndarray::Axis(0)).iter().enumerate() {
            (pooled, left) = (pooled + f64::from(count), left - f64::from(count));
            if (pooled >= self.least_pooled && left >= self.least_pooled) || left == 0.0 {
                merged.push((std::mem::replace(&mut start, bin + 1)..bin + 1, std::mem::take(&mut pooled)));
            }
        }
        let classes = || table.outer_iter().zip(&self.counts).filter(|&(_, &count)| count > 0.0);
        let freedom = ((merged.len() - 1) * (classes().count() - 1)) as f64;
        let (mut pearson, mut likelihood_ratio, mut least_variance) = (0.0, 0.0, f64::MAX);
        for (row, count) in classes() {
            let row = row.to_slice().expect("rows are contiguous");
            for (bins, pooled) in &merged {
                let (observed, expected) =
                    (f64::from(row[bins.clone()].iter().sum::<u32>()), count * pooled / self.traces);
                pearson += (observed - expected).powi(2) / expected;
                likelihood_ratio += 2.0 * observed * (observed.max(1.0) / expected).ln();
                least_variance =
                    least_variance.min(expected * (1.0 - count / self.traces) * (1.0 - pooled / self.traces));
            }
        }
        // Williams's correction for G's mean, and half a count for its steps, which more cells smooth out.
        let spread =
            |sizes: &mut dyn Iterator<Item = f64>| sizes.map(|size| self.traces / size).sum::<f64>() - 1.0;
        let williams = 1.0
            + spread(&mut classes().map(|class| *class.1)) * spread(&mut merged.iter().map(|bin| bin.1))
                / (6.0 * self.traces * freedom);
        let root = (likelihood_ratio.max(0.0) / williams).sqrt() - 0.5 / (least_variance.sqrt() * freedom);
        (freedom > 0.0).then(|| Statistics {
            pearson,
            likelihood_ratio,
            freedom,
            ln_p: chi_square::ln_sf(root.max(0.0).powi(2), freedom),
        })
    }
}

/// Pearson's χ², for any number of classes.
pub struct ChiSquare(Contingency);

impl ShapeStatistic for ChiSquare {
    const NAME: &'static str = "chi2";
    const SYMBOL: &'static str = "χ²";

    fn new(counts: &[f64]) -> Option<Self> {
        Contingency::new(counts).map(Self)
    }

    fn test(&self, table: ArrayView2<u32>, _: Level, _: u64) -> Option<[f64; 2]> {
        self.0
            .statistics(table)
            .map(|found| [found.pearson, found.ln_p.max(chi_square::ln_sf(found.pearson, found.freedom))])
    }
}

/// The mutual information between class and bin, in bits, for any number of classes.
pub struct DiscreteInformation(Contingency);

impl ShapeStatistic for DiscreteInformation {
    const NAME: &'static str = "dmi";
    const SYMBOL: &'static str = "MI";

    fn new(counts: &[f64]) -> Option<Self> {
        Contingency::new(counts).map(Self)
    }

    fn test(&self, table: ArrayView2<u32>, _: Level, _: u64) -> Option<[f64; 2]> {
        self.0.statistics(table).map(|found| {
            [found.likelihood_ratio / (2.0 * self.0.traces * std::f64::consts::LN_2), found.ln_p]
        })
    }
}
