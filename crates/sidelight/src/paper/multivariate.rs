//! Section 7 and Appendix D: the power of Hotelling's test on clusters.

use sidelight_stats::correction::Correction;
use sidelight_stats::power::effect::{mahalanobis, triangular};
use sidelight_stats::power::{Family, Notion, Statistic};

use super::exhibit::{Basis, Chart, Curve, Exhibit, Value, evenly};
use super::{EFFECT, LEAKS, POINTS};

const SIZES: [usize; 4] = [1, 7, 20, POINTS];

/// The lags at which the correlation reaches zero in the three scenarios.
const SCENARIOS: [(usize, &str); 3] =
    [(1, "independent points"), (10, "medium dependence"), (50, "high dependence")];

fn distance(size: usize, leaking: usize, length: usize) -> f64 {
    EFFECT
        * mahalanobis(size, leaking, length, |row, column| triangular(length, row - column))
            .unwrap_or(f64::NAN)
}

/// The samples that leak in a cluster of half density.
fn half(size: usize) -> usize {
    size.div_ceil(2).min(LEAKS)
}

/// A chart for each notion of power. A case is a cluster size, the clusters that leak, and their distance.
fn charts(cases: [(usize, usize, f64); 4], most_traces: f64) -> [Chart; 3] {
    [("Individual", Notion::Individual), ("Complete", Notion::Complete), ("1-minimal", Notion::AtLeast(1))]
        .map(|(name, notion)| {
            let curve = |(dimension, leaks, distance): (usize, usize, f64)| {
                let family = Family {
                    points: POINTS / dimension,
                    leaks,
                    correction: Correction::Bonferroni,
                    alpha: 0.05,
                    notion,
                };
                let power = |traces| {
                    family.closed_form(Statistic::Hotelling { share: 0.5, dimension }, traces, distance).power
                };
                Curve::of(format!("clusters of {dimension}"), &evenly(0.0, most_traces, 60), power)
            };
            Chart::new(format!("{name} power"), ["traces", "power"], cases.map(curve))
        })
}

pub(super) fn figure_9() -> Exhibit {
    let remark = "Bonferroni at α = 0.05, with D = 0.04 in 30 of 1,400 points, 3 of 140 clusters, 2 of 70, or the whole trace.";
    let cases = [(1, LEAKS), (10, 3), (20, 2), (POINTS, 1)].map(|(size, leaks)| (size, leaks, EFFECT));
    Exhibit::new("Figure 9", "Hotelling's power at a fixed distance", Basis::Paper, remark)
        .charts(charts(cases, 2e5))
}

pub(super) fn table_6() -> Exhibit {
    let printed = [
        "0.040 0.040 0.040 0.040 0.040 0.040 0.040 0.040 0.040",
        "0.106 0.048 0.041 0.080 0.093 0.201 0.080 0.043 0.041",
        "0.179 0.068 0.044 0.126 0.096 0.201 0.126 0.054 0.042",
        "0.219 0.217 0.278 0.219 0.217 0.278 0.219 0.079 0.047",
    ];
    let row = |(size, printed): (usize, &'static str)| {
        let cases = [(size, size.min(LEAKS)), (size, half(size)), (half(size), half(size))];
        let ours = cases
            .into_iter()
            .flat_map(|(size, leaking)| SCENARIOS.map(|(length, _)| distance(size, leaking, length)));
        (size, ours.zip(printed.split(' ')).map(|(ours, text)| Value::matching(ours, text)).collect())
    };
    let remark = "Mahalanobis distance of d = 0.04 at every sample of a cluster, or its first half, 30 at most. Under Σ′ the others are independent of those.";
    Exhibit::new("Table 6", "Multivariate effect sizes", Basis::Paper, remark).grid(
        &[
            "size",
            "all Σ₁",
            "all Σ₂",
            "all Σ₃",
            "half Σ₁",
            "half Σ₂",
            "half Σ₃",
            "half Σ′₁",
            "half Σ′₂",
            "half Σ′₃",
        ],
        SIZES.into_iter().zip(printed).map(row),
    )
}

/// One of Figures 15 to 20.
pub(super) fn scenario(figure: usize) -> Exhibit {
    let ((length, dependence), mixed) = (SCENARIOS[(figure - 15) % 3], figure >= 18);
    let cases = SIZES.map(|size| {
        let leaking = if mixed { half(size) } else { size.min(LEAKS) };
        (size, LEAKS.div_ceil(leaking), distance(if mixed { leaking } else { size }, leaking, length))
    });
    let title =
        format!("Hotelling's power on {} clusters, {dependence}", if mixed { "mixed" } else { "perfect" });
    let remark = "Distances are Table 6's. The paper does not say how many clusters leak: we take the fewest that hold the 30 leaking samples.";
    Exhibit::new(format!("Figure {figure}"), title, Basis::Paper, remark).charts(charts(cases, 1.5e5))
}
