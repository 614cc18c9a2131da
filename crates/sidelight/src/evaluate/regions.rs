//! Leaks gathered by where they are and by what leaks.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use sidelight_detect::{Kind, Statistic};

use super::{Significant, Tested};

/// A stretch of the trace in which one source leaks.
#[derive(Clone, Debug, Serialize)]
pub struct Region {
    /// The labels, or an intermediate's byte, such as `aes.sbox[3]`.
    pub source: String,
    /// The first leaking sample and the last.
    pub span: [usize; 2],
    /// How many samples between them leak.
    pub samples: usize,
    /// The lowest order at which it leaks, since a strong leak at one order shows at higher ones too.
    pub order: usize,
    /// The test with the strongest evidence at that order.
    pub test: Kind,
    /// That test's variable.
    pub variable: String,
    /// Its strongest hit.
    pub strongest: Significant,
}

/// Joins each source's hits that are at most `gap` apart. `wanted` picks the hits.
pub(super) fn regions<'a>(
    tests: impl Iterator<Item = &'a Tested> + Clone,
    gap: usize,
    wanted: impl Fn(&Significant) -> bool,
) -> Vec<Region> {
    // The F-test cannot tell one function of a byte from another, so it names a source only where no model does.
    let modelled =
        tests.clone().filter(|test| test.test.statistic != Statistic::VarianceRatio && test.byte.is_some());
    let modelled: BTreeSet<_> = modelled
        .flat_map(|test| test.hits.iter().filter(|hit| wanted(hit)).map(|hit| (test.byte, hit.samples[0])))
        .collect();
    let mut by_source = BTreeMap::<_, Vec<(&Tested, &Significant)>>::new();
    for test in tests {
        // Hits of several samples are kept apart from the rest, and are placed by their first sample.
        let joint = test.hits.first().is_some_and(|hit| hit.samples.len() > 1).then_some(test.test);
        let counts = |hit: &&Significant| {
            wanted(hit)
                && (test.test.statistic != Statistic::VarianceRatio
                    || !modelled.contains(&(test.byte, hit.samples[0])))
        };
        by_source
            .entry((&test.source, test.byte, joint))
            .or_default()
            .extend(test.hits.iter().filter(counts).map(|hit| (test, hit)));
    }
    let mut regions = Vec::new();
    for ((source, byte, _), mut hits) in by_source {
        hits.sort_by_key(|(_, hit)| hit.samples[0]);
        for run in hits.chunk_by(|a, b| b.1.samples[0] - a.1.samples[0] <= gap) {
            let samples: BTreeSet<_> = run.iter().flat_map(|(_, hit)| &hit.samples).collect();
            let best = |a: &&(&Tested, &Significant), b: &&(&Tested, &Significant)| {
                b.0.order.cmp(&a.0.order).then(a.1.strength(b.1))
            };
            let (test, strongest) = run.iter().max_by(best).expect("a run is not empty");
            regions.push(Region {
                source: byte.map_or_else(|| source.clone(), |byte| format!("{source}[{byte}]")),
                span: [samples.first(), samples.last()].map(|sample| **sample.expect("a hit has samples")),
                samples: samples.len(),
                order: test.order,
                test: test.test,
                variable: test.variable.clone(),
                strongest: (*strongest).clone(),
            });
        }
    }
    regions.sort_by(|a, b| a.order.cmp(&b.order).then(b.strongest.strength(&a.strongest)));
    regions
}
