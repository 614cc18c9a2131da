//! One test's results, in the file's own positions.

use std::f64::consts::LN_10;
use std::sync::Arc;

use serde::Serialize;
use sidelight_detect::methods::Anova;
use sidelight_detect::{Cause, Finding, Kind, Picture, Role, Statistic};
use sidelight_traces::SampleAxis;

/// Samples, or for `pairs` and `tuples`, the samples that were multiplied.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Places {
    /// Rising positions. A test of whole groups of samples implicates all of them.
    Samples(Arc<[usize]>),
    /// Each in rising order.
    Tuples(Vec<Vec<usize>>),
}

impl Places {
    fn new(tuples: bool, places: impl Iterator<Item = Vec<usize>>) -> Self {
        if tuples {
            return Self::Tuples(places.collect());
        }
        let mut samples: Vec<_> = places.flatten().collect();
        samples.sort_unstable();
        Self::Samples(samples.into())
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        match self {
            Self::Samples(samples) => samples.len(),
            Self::Tuples(tuples) => tuples.len(),
        }
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// A significant hypothesis.
#[derive(Clone, Debug, Serialize)]
pub struct Significant {
    /// The samples that it is about.
    pub samples: Vec<usize>,
    /// The test's statistic.
    pub statistic: f64,
    /// −log10 of p before correction. Far past the threshold it may be a lower bound.
    pub neg_log10_p: f64,
    /// The public bytes, or `drift`, if it is no leak by itself.
    pub explained_by: Option<String>,
}

/// Where a test's statistic is largest in size, significant or not.
#[derive(Clone, Debug, Serialize)]
pub struct Peak {
    /// The samples.
    pub samples: Vec<usize>,
    /// The statistic.
    pub statistic: f64,
    /// For `anova`: the variance between classes over that within.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snr: Option<f64>,
    /// For `anova`: the variance between classes over the total.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nicv: Option<f64>,
}

/// Samples that Hotelling's test took together.
#[derive(Clone, Debug, Serialize)]
pub struct SampleGroup {
    /// The samples.
    pub samples: Vec<usize>,
    /// The observed Mahalanobis distance between the two groups of traces.
    pub mahalanobis: f64,
    /// Whether it is significant.
    pub leaks: bool,
}

/// One test of one variable at one order.
#[derive(Clone, Debug, Serialize)]
pub struct Tested {
    /// The test.
    pub test: Kind,
    /// Its order.
    pub order: usize,
    /// The variable's name.
    pub variable: String,
    /// The significant places that nothing harmless explains.
    pub leaks: Places,
    /// The significant places that the plaintext or ciphertext explains as well.
    #[serde(skip_serializing_if = "Places::is_empty")]
    pub public: Places,
    /// The significant places that drift explains.
    #[serde(skip_serializing_if = "Places::is_empty")]
    pub drift: Places,
    /// The places that could not be tested; of pairs, the first 10,000.
    pub untestable: Places,
    /// How many hypotheses were tested.
    pub hypotheses: usize,
    /// The largest statistic.
    pub peak: Option<Peak>,
    /// The strongest of the leaks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub strongest: Option<Significant>,
    /// With `curves`: the statistic at each place, NaN where untestable.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub statistic: Vec<f64>,
    /// With `curves`: −log10 of the calibrated p before correction.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub neg_log10_p: Vec<f64>,
    /// With `curves`, for `anova`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub snr: Vec<f64>,
    /// With `curves`, for `anova`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nicv: Vec<f64>,
    /// With `classic`: the usual higher-order t statistic at each sample.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub classic_statistic: Vec<f64>,
    /// For `hotelling`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<SampleGroup>,
    /// What the variable is part of, such as `aes.sbox`.
    #[serde(skip)]
    pub source: String,
    /// The byte of the source.
    #[serde(skip)]
    pub byte: Option<usize>,
    /// Every significant hypothesis.
    #[serde(skip)]
    pub hits: Vec<Significant>,
    /// For `pairs`, in sample indices.
    #[serde(skip)]
    pub picture: Option<Picture>,
}

impl Tested {
    /// `earlier` lends its list of untestable samples if it is the same, as it mostly is.
    pub(super) fn new(finding: Finding, axis: SampleAxis, earlier: Option<&Self>) -> Self {
        let Finding { variable, hits, .. } = &finding;
        let positions =
            |samples: &[usize]| samples.iter().map(|&sample| axis.position(sample)).collect::<Vec<_>>();
        let (tuples, is_control) = (finding.test.is_product(), matches!(variable.role, Role::Public(_)));
        let places = |wanted: fn(&Cause) -> bool| {
            Places::new(
                tuples,
                hits.iter().filter(|hit| wanted(&hit.cause)).map(|hit| positions(&hit.samples)),
            )
        };
        let untestable = if finding.test.is_pointwise() {
            Places::Samples(
                finding.untestable.iter().cloned().flatten().map(|sample| axis.position(sample)).collect(),
            )
        } else {
            Places::new(tuples, finding.untestable_samples.iter().map(|samples| positions(samples)))
        };
        let significant = |hit: &sidelight_detect::Hit| Significant {
            samples: positions(&hit.samples),
            statistic: hit.statistic,
            neg_log10_p: -hit.ln_p / LN_10,
            explained_by: match &hit.cause {
                Cause::Secret => is_control.then(|| variable.name.clone()),
                Cause::Public(bytes) if bytes.is_empty() => Some("public data".to_owned()),
                Cause::Public(bytes) => Some(
                    bytes
                        .iter()
                        .map(|byte| format!("{}[{}]", byte.text, byte.index))
                        .collect::<Vec<_>>()
                        .join(" "),
                ),
                Cause::Drift => Some("drift".to_owned()),
            },
        };
        let all: Vec<_> = hits.iter().map(significant).collect();
        let unit_snr =
            (finding.test.statistic == Statistic::VarianceRatio).then(|| Anova::snr(variable, 1.0));
        let (snr, nicv) =
            (|f: f64| Some(f * unit_snr?), |f: f64| Some(f * unit_snr? / (1.0 + f * unit_snr?)));
        let groups = match &finding.picture {
            Some(Picture::Groups { members, distances }) => {
                let leaking: std::collections::HashSet<_> = hits.iter().map(|hit| hit.samples[0]).collect();
                let group = |(members, &mahalanobis): (&Vec<usize>, _)| SampleGroup {
                    samples: positions(members),
                    mahalanobis,
                    leaks: leaking.contains(&members[0]),
                };
                members.iter().zip(distances).map(group).collect()
            }
            _ => Vec::new(),
        };
        Self {
            test: finding.test,
            order: finding.order,
            variable: variable.name.clone(),
            leaks: places(if is_control { |_| false } else { |cause| *cause == Cause::Secret }),
            public: places(if is_control { |_| true } else { |cause| matches!(cause, Cause::Public(_)) }),
            drift: places(|cause| *cause == Cause::Drift),
            untestable: earlier
                .map(|earlier| &earlier.untestable)
                .filter(|&earlier| *earlier == untestable)
                .cloned()
                .unwrap_or(untestable),
            hypotheses: finding.hypotheses,
            peak: finding.peak.as_ref().map(|(samples, f)| Peak {
                samples: positions(samples),
                statistic: *f,
                snr: snr(*f),
                nicv: nicv(*f),
            }),
            strongest: all
                .iter()
                .filter(|hit| hit.explained_by.is_none())
                .max_by(|a, b| a.strength(b))
                .cloned(),
            neg_log10_p: finding.ln_p.iter().map(|ln_p| 0.0 - ln_p / LN_10).collect(),
            snr: finding.statistic.iter().filter_map(|&f| snr(f)).collect(),
            nicv: finding.statistic.iter().filter_map(|&f| nicv(f)).collect(),
            source: variable.source.clone(),
            byte: variable.byte,
            hits: all,
            groups,
            statistic: finding.statistic,
            classic_statistic: finding.classic,
            picture: finding.picture.filter(|picture| matches!(picture, Picture::Pairs { .. })),
        }
    }
}

impl Significant {
    /// Orders by evidence. Where groups separate perfectly the p-values tie, and the statistic decides.
    pub fn strength(&self, other: &Self) -> std::cmp::Ordering {
        self.neg_log10_p
            .total_cmp(&other.neg_log10_p)
            .then(self.statistic.abs().total_cmp(&other.statistic.abs()))
    }
}
