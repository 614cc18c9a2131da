//! What Hotelling's groups of samples look like, and how their findings compare with the t-test's.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::Tested;

/// The groups' sizes and leaks.
#[derive(Clone, Debug, Serialize)]
pub struct Clusters {
    /// The number of groups.
    pub count: usize,
    /// Their mean size.
    pub mean_size: f64,
    /// Their sizes' minimum, quartiles, 99th percentile and maximum.
    pub size_percentiles: [usize; 6],
    /// The groups of one sample.
    pub singletons: usize,
    /// The groups larger than the 99th percentile.
    pub large: usize,
    /// The share of samples in those.
    pub share_in_large: f64,
    /// For each group, how many intermediates' bytes, or label variables, leak in it.
    pub intermediates_per_cluster: Vec<usize>,
    /// For each of those, how many groups it leaks in.
    pub clusters_per_intermediate: Vec<(String, usize)>,
    /// If `t` ran too: samples × variables by whether t (row) and T² (column) implicate them, no before yes.
    pub against_t: Option<[[usize; 2]; 2]>,
}

impl Clusters {
    pub(super) fn new(tests: &[Tested]) -> Option<Self> {
        let first = tests.iter().find(|test| test.groups.len() > 1)?;
        // Variables of other traces have other clusters.
        let alike = || {
            tests.iter().filter(|test| {
                test.groups
                    .iter()
                    .map(|group| &group.samples)
                    .eq(first.groups.iter().map(|group| &group.samples))
            })
        };
        let mut sizes: Vec<_> = first.groups.iter().map(|group| group.samples.len()).collect();
        sizes.sort_unstable();
        let (count, samples) = (sizes.len(), sizes.iter().sum::<usize>());
        let size_percentiles =
            [0, 25, 50, 75, 99, 100].map(|percent| sizes[(count * percent).div_ceil(100).max(1) - 1]);
        let large = &sizes[sizes.partition_point(|&size| size <= size_percentiles[4])..];
        let mut leaking = BTreeMap::<_, BTreeSet<_>>::new();
        let mut against_t = None;
        for test in alike() {
            leaking
                .entry((&test.source, test.byte))
                .or_default()
                .extend((0..count).filter(|&group| test.groups[group].leaks));
            if let Some(t) =
                tests.iter().find(|t| t.test.is_t_curve() && (t.order, &t.variable) == (1, &test.variable))
            {
                let (by_t, table): (BTreeSet<_>, &mut [[usize; 2]; 2]) =
                    (t.hits.iter().map(|hit| hit.samples[0]).collect(), against_t.get_or_insert_default());
                for group in &test.groups {
                    group.samples.iter().for_each(|sample| {
                        table[usize::from(by_t.contains(sample))][usize::from(group.leaks)] += 1
                    });
                }
            }
        }
        let name = |(source, byte): &(&String, Option<usize>)| {
            byte.map_or_else(|| (*source).clone(), |byte| format!("{source}[{byte}]"))
        };
        Some(Self {
            count,
            mean_size: samples as f64 / count as f64,
            size_percentiles,
            singletons: sizes.partition_point(|&size| size == 1),
            large: large.len(),
            share_in_large: large.iter().sum::<usize>() as f64 / samples as f64,
            intermediates_per_cluster: (0..count)
                .map(|group| leaking.values().filter(|groups| groups.contains(&group)).count())
                .collect(),
            clusters_per_intermediate: leaking
                .iter()
                .map(|(key, groups)| (name(key), groups.len()))
                .collect(),
            against_t,
        })
    }
}
