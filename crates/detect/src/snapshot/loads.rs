//! How the bits of the public bytes show in the samples, which tells a device that loads them from one that leaks.
//!
//! The model is that of a whole capture's labels, any weighting of the bits, with the bits taken as uncorrelated.

use std::f64::consts::LN_2;

use ndarray::{Array1, Array2, Axis, s};
use sidelight_stats::distribution::{chi_square, normal};
use sidelight_targets::PublicByte;

use super::Snapshot;
use crate::public::CONTROL_LEVEL;
use crate::public::faint::{self, Slope};
use crate::{Cause, Finding, Hit};

/// Sums for the regression of each sample on each public bit. A byte's eight bits are adjacent.
#[derive(Clone, Debug, PartialEq)]
pub struct Loads {
    /// The bytes.
    pub bytes: Vec<PublicByte>,
    /// Bits × columns: Σ(bit − its mean)·x over the traces with random inputs.
    pub products: Array2<f64>,
    /// Σ(bit − its mean)² over the same.
    pub scatter: Array1<f64>,
    /// Classes × (bits + 1): the traces in which the bit is set, and last those that were counted.
    pub ones: Array2<f64>,
}

impl Loads {
    pub(super) fn merged(mut self, other: Self) -> Self {
        self.products += &other.products;
        self.scatter += &other.scatter;
        self.ones += &other.ones;
        self
    }

    fn bits(&self, byte: usize) -> impl Iterator<Item = usize> + Clone {
        (8 * byte..8 * byte + 8).filter(|&bit| self.scatter[bit] > 0.0)
    }

    /// Marks the hits that the bits may explain. Where the sums cannot say what is left beside them, the place counts as untested.
    pub(super) fn explain(&self, snapshot: &Snapshot, finding: &mut Finding, level: f64) {
        let (counts, variances) = (finding.variable.counts.clone(), snapshot.moments()[1].clone());
        let shares = &self.ones.slice(s![.., ..-1]) / &self.ones.slice(s![.., -1..]);
        let mut inflation = 1f64;
        for hit in finding.hits.iter_mut().filter(|hit| hit.cause == Cause::Secret) {
            let sample = hit.samples[0];
            let (products, sums) = (self.products.column(sample), snapshot.sums.index_axis(Axis(2), sample));
            let mean = |class: usize| sums[(0, class)] / counts[class];
            let spread = |class: usize| sums[(1, class)] / counts[class] - mean(class).powi(2);
            // Of a fixed group and a random one, the random one varies more.
            let noise = if counts.len() == 2 { spread(0).max(spread(1)) } else { variances[sample] };
            let shown = |byte: usize| {
                self.bits(byte).map(|bit| products[bit].powi(2) / self.scatter[bit] / noise).sum::<f64>()
            };
            let shows = |&byte: &usize| {
                shown(byte) > 0.0
                    && chi_square::ln_sf(shown(byte), self.bits(byte).count() as f64) <= CONTROL_LEVEL.ln()
            };
            let loaded: Vec<_> = (0..self.bytes.len()).filter(shows).collect();
            if loaded.is_empty() {
                continue;
            }
            let measured = finding.order == 1 && counts.len() == 2;
            let mut widening = 1.0;
            let ln_p = if measured {
                let plain = spread(0) / counts[0] + spread(1) / counts[1];
                let (mut difference, mut variance) = (mean(0) - mean(1), plain);
                for bit in loaded.iter().flat_map(|&byte| self.bits(byte)) {
                    let gap = shares[(0, bit)] - shares[(1, bit)];
                    difference -= gap * products[bit] / self.scatter[bit];
                    variance += gap * gap * noise / self.scatter[bit];
                }
                widening = (variance / plain).sqrt();
                LN_2 + normal::ln_sf(difference.abs() / variance.sqrt())
            } else if finding.order == 1 {
                // The classes can take over no more than all that the bits explain.
                let total = counts.iter().enumerate().map(|(class, count)| count * mean(class)).sum::<f64>();
                let between = counts.iter().enumerate().map(|(class, count)| count * mean(class).powi(2));
                let between = (between.sum::<f64>() - total * total / snapshot.traces() as f64) / noise;
                let beyond = between.sqrt() - loaded.iter().map(|&byte| shown(byte)).sum::<f64>().sqrt();
                chi_square::ln_sf(beyond.max(0.0).powi(2), counts.len() as f64 - 1.0)
            } else {
                0.0
            };
            if ln_p.is_nan() || ln_p > level.ln() {
                hit.cause = Cause::Public(loaded.iter().map(|&byte| self.bytes[byte]).collect());
                finding.missed_varying |= !measured || ln_p.is_nan();
                inflation = inflation.max(widening);
            }
        }
        finding.widen(inflation);
        let slopes = |hit: &Hit| {
            let (sample, weight) = (hit.samples[0], counts[0].recip() + counts[1].recip());
            let slope = |(index, &byte): (usize, &PublicByte)| {
                let over_bits = |term: &dyn Fn(usize) -> f64| self.bits(index).map(term).sum::<f64>();
                let scatter = over_bits(&|bit| self.scatter[bit]);
                Slope {
                    byte,
                    z: over_bits(&|bit| self.products[(bit, sample)]) / (scatter * variances[sample]).sqrt(),
                    lever: over_bits(&|bit| shares[(0, bit)] - shares[(1, bit)]) / (scatter * weight).sqrt(),
                    is_near: false,
                }
            };
            self.bytes.iter().enumerate().map(slope).collect()
        };
        let slopes: Vec<_> = faint::doubtful(finding).into_iter().map(slopes).collect();
        faint::explain(finding, &slopes);
    }
}
