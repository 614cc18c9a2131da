//! What is left of the order in which two groups were captured, in a form that merges in any order.

use serde::{Deserialize, Serialize};
use sidelight_stats::distribution::chi_square;

/// Parts of a capture in random order differ this much in their groups' shares about once in 10,000.
const UNEVEN: f64 = 1e-4;

/// How two groups were mixed, within the parts that were summed and between them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    /// The traces of parts whose groups were not interleaved.
    pub unmixed: u64,
    /// At each sample, the sum over those parts of √traces × the z between the groups' halves. Empty if there are none.
    pub drift: Vec<f64>,
    /// The scatter of the first class's share among the parts.
    scatter: f64,
    /// Its degrees of freedom.
    freedom: u64,
}

impl Timing {
    /// For one part that was not interleaved, from the z between its groups' halves.
    pub fn of_unmixed(traces: u64, halves: &[f64]) -> Self {
        let drift = halves.iter().map(|z| z * (traces as f64).sqrt()).collect();
        Self { unmixed: traces, drift, ..Self::default() }
    }

    pub(super) fn merge(&mut self, other: Self, counts: Option<[&[u64]; 2]>) {
        self.drift.resize(self.drift.len().max(other.drift.len()), 0.0);
        self.drift.iter_mut().zip(other.drift).for_each(|(ours, theirs)| *ours += theirs);
        self.unmixed += other.unmixed;
        self.scatter += other.scatter;
        self.freedom += other.freedom;
        if let Some(counts) = counts {
            let [(ours, a), (theirs, b)] = counts.map(|counts| {
                let traces = counts.iter().sum::<u64>() as f64;
                (counts[0] as f64 / traces, traces)
            });
            self.scatter += (ours - theirs).powi(2) * a * b / (a + b);
            self.freedom += 1;
        }
    }

    /// Whether the classes' shares changed from part to part. No sum then tells a leak from drift between the parts.
    pub fn is_uneven(&self, counts: &[u64]) -> bool {
        let (share, freedom) = (counts[0] as f64 / counts.iter().sum::<u64>() as f64, self.freedom as f64);
        let statistic = self.scatter / (share * (1.0 - share));
        // One class among many is too rare in small parts for the χ² tail.
        (counts.len() == 2 || statistic > 4.0 * freedom + 30.0)
            && freedom > 0.0
            && chi_square::ln_sf(statistic, freedom) < UNEVEN.ln()
    }
}
