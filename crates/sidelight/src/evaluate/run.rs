//! The description of an evaluation.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sidelight_detect::methods::Moment;
use sidelight_learn::Architecture;
use sidelight_stats::correction::Correction;
use sidelight_targets::{Model, Target};

use super::TestName;
use crate::data::{Data, Span};
use crate::{Error, Result};

/// What an evaluation is for, which decides its tests and its correction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Goal {
    /// Show that the device leaks: the likely tests, with false alarms controlled over the whole run
    #[default]
    Vulnerability,
    /// Give it a fair trial: every order up to --order, pairs included, and a bound on what remains
    Security,
    /// Find what leaks on some traces, and recover the key from the others
    Attack,
    /// Chart which intermediate leaks when, with the false discovery rate controlled
    Map,
}

/// One order, `3`, or an inclusive range, `1..4`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "WrittenOrders", into = "String")]
pub struct Orders(pub RangeInclusive<usize>);

#[derive(Deserialize)]
#[serde(untagged)]
enum WrittenOrders {
    Number(usize),
    Text(String),
}

impl FromStr for Orders {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (low, high) = text.split_once("..").unwrap_or((text, text));
        match (low.trim().parse(), high.trim_start_matches('=').trim().parse()) {
            (Ok(low @ 1..), Ok(high @ ..=Moment::MAX_ORDER)) if low <= high => Ok(Self(low..=high)),
            _ => Err(format!("give an order from 1 to {}, or a range such as 1..4", Moment::MAX_ORDER)),
        }
    }
}

impl TryFrom<WrittenOrders> for Orders {
    type Error = String;

    fn try_from(written: WrittenOrders) -> Result<Self, String> {
        match written {
            WrittenOrders::Number(order) => order.to_string().parse(),
            WrittenOrders::Text(text) => text.parse(),
        }
    }
}

impl fmt::Display for Orders {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (low, high) = (self.0.start(), self.0.end());
        if low == high { write!(out, "{low}") } else { write!(out, "{low}..{high}") }
    }
}

impl From<Orders> for String {
    fn from(orders: Orders) -> Self {
        orders.to_string()
    }
}

fn parse_tuple(text: &str) -> Result<Tuple, String> {
    text.split(',')
        .map(|sample| {
            sample.trim().parse().map_err(|_| "give sample positions such as 10,250,700".to_owned())
        })
        .collect()
}

/// The file positions of samples that are multiplied.
pub type Tuple = Vec<usize>;

// Everything that decides an evaluation's result. A doc comment here would replace the commands' help.
#[allow(missing_docs)]
#[derive(Clone, Debug, PartialEq, clap::Parser, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Run {
    /// What the evaluation is for
    #[arg(long, value_enum, default_value_t)]
    pub goal: Goal,
    #[command(flatten)]
    pub data: Data,

    /// The tests to run [default: those of the goal; t for `detect`]
    #[arg(
        long = "test",
        value_enum,
        value_delimiter = ',',
        value_name = "TEST",
        ignore_case = true,
        help_heading = "Tests"
    )]
    pub tests: Vec<TestName>,
    /// The moment to compare, 3, or an inclusive range, 1..4 [default: 1; 1..2 for the goal security]
    #[arg(long, value_name = "N", help_heading = "Tests")]
    pub order: Option<Orders>,
    /// Intermediate values, such as aes.sbox, aes.last-round-hd or aes.mixcolumns@3 [default: the usual ones]
    #[arg(long = "target", value_delimiter = ',', value_name = "NAME", help_heading = "Tests")]
    pub targets: Vec<Target>,
    /// How a byte is taken to leak: bits, hw or value [default: what suits each test]
    #[arg(long = "model", value_delimiter = ',', value_name = "MODEL", help_heading = "Tests")]
    pub models: Vec<Model>,
    /// The targets' bytes [default: all]
    #[arg(long = "byte", value_delimiter = ',', value_name = "N", help_heading = "Tests")]
    pub bytes: Vec<usize>,
    /// For a two-group test of many classes: A against B, or A against the rest [default: each against the rest]
    #[arg(
        long = "value",
        value_delimiter = ',',
        value_name = "A[,B]",
        allow_hyphen_values = true,
        help_heading = "Tests"
    )]
    pub values: Vec<String>,
    /// The samples to pair with each other, or given twice, with those of another window [default: all]
    #[arg(long = "window", value_name = "A:B", help_heading = "Tests")]
    pub windows: Vec<Span>,
    /// Samples whose centred product to test. May be repeated
    #[arg(long = "tuple", value_parser = parse_tuple, value_name = "I,J,K", help_heading = "Tests")]
    pub tuples: Vec<Tuple>,
    /// Run Hotelling's test on blocks of N samples [default: on the whole trace]
    #[arg(long, value_name = "N", help_heading = "Tests")]
    pub block: Option<usize>,
    /// Run Hotelling's test on N clusters of correlated samples
    #[arg(long, value_name = "N", conflicts_with = "block", help_heading = "Tests")]
    pub clusters: Option<usize>,

    /// The layers of the test `learned`, as for `train`
    #[arg(long, default_value = "cnn:1x8k12+avg8s8:1x32", value_name = "NET", help_heading = "Tests")]
    pub net: Architecture,
    /// Its passes over the training traces
    #[arg(long, default_value_t = 10, value_name = "N", help_heading = "Tests")]
    pub epochs: usize,

    /// Stop as soon as there is a verdict, by a boundary that holds α however often it looks. TRACES may be `-`, for stdin
    #[arg(long, help_heading = "Campaign")]
    pub stop_early: bool,
    /// Explore on this share of the traces, and confirm the ten best hypotheses on the rest
    #[arg(long, value_name = "SHARE", num_args = 0..=1, default_missing_value = "0.5", help_heading = "Campaign")]
    pub two_stage: Option<f64>,
    /// Save the labels' sums, for --resume and `merge`
    #[arg(long, value_name = "STATE", help_heading = "Campaign")]
    pub save_state: Option<PathBuf>,
    /// Add the traces to a saved state. Since that has been looked at, the stopping boundary decides
    #[arg(long, value_name = "STATE", help_heading = "Campaign")]
    pub resume: Option<PathBuf>,

    /// holm, bonferroni, sidak, bh, by, max-t, tvla or none [default: holm; bh for the goal map]
    #[arg(long, value_name = "NAME", help_heading = "Decision")]
    pub correction: Option<Correction>,
    /// The error rate of the whole run
    #[arg(long, default_value_t = 0.05, value_name = "P", help_heading = "Decision")]
    pub alpha: f64,
    /// The smallest leak that matters, as Cohen's d
    #[arg(long, default_value_t = 0.01, value_name = "D", help_heading = "Decision")]
    pub effect: f64,
    /// How likely such a leak must be found before the verdict can be no-leak-found
    #[arg(long, default_value_t = 0.95, value_name = "P", help_heading = "Decision")]
    pub power: f64,
    /// How many independent samples a leaking device is assumed to leak at
    #[arg(long, default_value_t = 1, value_name = "N", help_heading = "Decision")]
    pub leaks: usize,
    /// Another capture with the first group's input. What differs between the two is not counted as a leak
    #[arg(long, value_name = "TRACES", num_args = 1.., requires = "versus", help_heading = "Decision")]
    pub control: Vec<PathBuf>,
    /// Keep exact copies of earlier traces, which a noise-free simulation has by right
    #[arg(long, help_heading = "Decision")]
    pub keep_repeats: bool,
    /// Resamples for max-t, d and hc
    #[arg(long, default_value_t = 1999, value_name = "N", help_heading = "Decision")]
    pub resamples: usize,
    /// The same seed gives the same result
    #[arg(long, default_value_t = 0, value_name = "N", help_heading = "Decision")]
    pub seed: u64,

    /// Put each test's statistic and p-value at every sample into the JSON
    #[arg(long, help_heading = "Detail")]
    pub curves: bool,
    /// Also give the usual higher-order t statistic, to compare with published curves
    #[arg(long, help_heading = "Detail")]
    pub classic: bool,
    /// Count the detections as the traces grow, beside a random partition
    #[arg(long, help_heading = "Detail")]
    pub growth: bool,
    /// Print the key that the goal attack recovers in the HTML report too
    #[arg(long, help_heading = "Detail")]
    pub show_key: bool,
    /// Whether the goal `attack` also works out the curves that its report draws.
    #[arg(skip)]
    #[serde(skip)]
    pub attack_curves: bool,
}

impl Default for Run {
    fn default() -> Self {
        let flags: Self = clap::Parser::parse_from(["run", "traces"]);
        Self { data: Data::default(), ..flags }
    }
}

impl Run {
    /// The correction that applies.
    pub fn correction(&self) -> Correction {
        self.correction.unwrap_or(if self.goal == Goal::Map && self.two_stage.is_none() {
            Correction::Bh
        } else {
            Correction::Holm
        })
    }

    /// The orders that apply.
    pub fn orders(&self) -> RangeInclusive<usize> {
        match (&self.order, self.goal) {
            (order, Goal::Security) => 1..=order.as_ref().map_or(2, |order| *order.0.end()),
            (order, _) => order.as_ref().map_or(1..=1, |order| order.0.clone()),
        }
    }

    /// Whether the goal calls for pairs of samples.
    pub(super) fn pairs_by_goal(&self) -> bool {
        self.tests.is_empty() && self.goal == Goal::Security && *self.orders().end() > 1
    }

    pub(super) fn is_piped(&self) -> bool {
        self.data.traces == [PathBuf::from("-")]
    }

    pub(super) fn check(&self) -> Result<()> {
        let needs = |flag: bool, test| !flag || self.tests.contains(&test);
        let any_rate = matches!(self.correction, None | Some(Correction::Holm | Correction::Bonferroni));
        let rules = [
            (
                self.two_stage.is_none_or(|share| (0.05..=0.95).contains(&share)),
                "--two-stage takes a share from 0.05 to 0.95",
            ),
            (self.two_stage.is_none() || !self.stop_early, "--two-stage needs all the traces at once"),
            (
                any_rate || !(self.stop_early || self.two_stage.is_some()),
                "early stopping and two stages have their own correction: leave out --correction",
            ),
            (self.alpha > 0.0 && self.alpha < 1.0, "--alpha must be between 0 and 1"),
            (self.power > self.alpha && self.power < 1.0, "--power must be between --alpha and 1"),
            (self.effect > 0.0 && self.effect.is_finite(), "--effect must be above 0"),
            (
                self.leaks > 0 && self.block != Some(0) && self.clusters != Some(0),
                "--leaks, --block and --clusters must be 1 or more",
            ),
            ((99..=100_000).contains(&self.resamples), "--resamples must be from 99 to 100,000"),
            (self.windows.len() <= 2, "--window may be given twice at most"),
            (self.values.len() <= 2, "--value takes one class or two"),
            (
                self.pairs_by_goal() || needs(!self.windows.is_empty(), TestName::Pairs),
                "--window is for --test pairs; --samples narrows every test",
            ),
            (
                needs(self.block.is_some() || self.clusters.is_some(), TestName::Hotelling),
                "--block and --clusters are for --test hotelling",
            ),
            (
                !self.tests.contains(&TestName::Tuples) || !self.tuples.is_empty(),
                "--test tuples needs --tuple I,J,K",
            ),
            (
                self.tuples.iter().all(|tuple| (2..=Moment::MAX_ORDER).contains(&tuple.len())),
                "a --tuple has 2 to 8 samples",
            ),
        ];
        first_broken(rules)
    }

    pub(super) fn check_leaks(&self, samples: usize) -> Result<()> {
        first_broken([(
            self.leaks <= samples,
            format!("--leaks {} is more than the {samples} samples", self.leaks),
        )])
    }

    /// Refuses what the labels' power sums cannot give.
    pub(super) fn check_for_state(&self) -> Result<()> {
        let names_variables = !(self.targets.is_empty()
            && self.bytes.is_empty()
            && self.models.is_empty()
            && self.values.is_empty());
        let beyond_sums = [
            (self.goal != Goal::Vulnerability, "another --goal than vulnerability"),
            (
                self.tests.iter().any(|test| !matches!(test, TestName::T | TestName::Anova)),
                "a test but t and anova",
            ),
            (matches!(self.correction(), Correction::MaxT | Correction::Tvla), "--correction max-t or tvla"),
            (names_variables, "--target, --byte, --model or --value"),
            (
                self.two_stage.is_some()
                    || self.growth
                    || self.classic
                    || !self.control.is_empty()
                    || !self.tuples.is_empty(),
                "--two-stage, --growth, --classic, --control or --tuple",
            ),
        ];
        let refusal = |(asked, what): (bool, &str)| {
            (
                !asked,
                format!(
                    "a stream or a saved state keeps only the labels' sums, and {what} needs the whole capture"
                ),
            )
        };
        first_broken(beyond_sums.map(refusal))
    }
}

fn first_broken(rules: impl IntoIterator<Item = (bool, impl Into<String>)>) -> Result<()> {
    rules.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, rule)| Err(Error::Request(rule.into())))
}
