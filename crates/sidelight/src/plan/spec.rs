//! The description of a plan.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use sidelight_simulate::{FIXED_PLAINTEXT, HexBlock};
use sidelight_stats::correction::Correction;
use sidelight_stats::power::Notion;

use super::require;
use crate::Result;
use crate::data::{Data, Span};
use crate::evaluate::{Goal, TestName};

/// Whole numbers are exact in a double up to here.
pub(super) const MOST_TRACES: f64 = 9e15;

// The question to answer. A doc comment here would replace the command's help.
#[allow(missing_docs)]
#[derive(Clone, Debug, PartialEq, clap::Parser, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[command(mut_arg("traces", |files| files.long("like").required(false).num_args(1..).value_name("PILOT")
    .help_heading("Like evaluate").help("Plan for the very tests that `evaluate` would run on a capture like this one")))]
pub struct Plan {
    /// Traces in all, such as 250000 or 1e6
    #[arg(id = "count", long = "traces", value_parser = parse_count, value_name = "N")]
    pub traces: Option<u64>,
    /// Cohen's d (on the score above order 1), Mahalanobis distance for hotelling, or Cohen's f for anova
    #[arg(long, allow_negative_numbers = true, value_name = "D")]
    pub effect: Option<f64>,
    /// The chance of finding the leak
    #[arg(long, value_name = "P")]
    pub power: Option<f64>,
    /// The error rate of the whole run [default: 0.05; that of |t| > 4.5 for tvla]
    #[arg(long, value_name = "P")]
    pub alpha: Option<f64>,

    /// Tests that are corrected together: samples × variables × orders, or Hotelling's blocks [default: 1]
    #[arg(long, value_parser = parse_count, value_name = "N", help_heading = "Many tests")]
    pub points: Option<u64>,
    /// How many of them face a leak [default: 1]
    #[arg(long, value_parser = parse_count, value_name = "N", help_heading = "Many tests")]
    pub leaks: Option<u64>,
    /// bonferroni, sidak, tvla, none, holm, bh, by or max-t [default: bonferroni]
    #[arg(long, value_name = "NAME", help_heading = "Many tests")]
    pub correction: Option<Correction>,
    /// What success is: individual (a given leak is found), complete (all are), or R (at least R are)
    #[arg(long, default_value_t, value_name = "NOTION", help_heading = "Many tests")]
    pub notion: Notion,

    /// The test. Those without a formula are simulated
    #[arg(
        long,
        value_enum,
        default_value = "t",
        ignore_case = true,
        hide_possible_values = true,
        help_heading = "Test"
    )]
    pub test: TestName,
    /// The moment that is compared [default: 1]
    #[arg(long, value_name = "N", help_heading = "Test")]
    pub order: Option<usize>,
    /// Samples in each of Hotelling's tests: the whole trace, a block or a cluster [default: 1]
    #[arg(long, value_name = "P", help_heading = "Test")]
    pub dimension: Option<usize>,
    /// Equally likely classes of the F-test [default: 256]
    #[arg(long, value_name = "K", help_heading = "Test")]
    pub classes: Option<usize>,
    /// Share of the traces in the first group
    #[arg(long, default_value_t = 0.5, value_name = "SHARE", help_heading = "Test")]
    pub share: f64,
    /// The noise's standard deviation, or each group's
    #[arg(long, value_delimiter = ',', value_name = "S[,S]", help_heading = "Test")]
    pub deviation: Vec<f64>,
    /// Use Student's law for the t-test instead of the normal approximation
    #[arg(long, help_heading = "Test")]
    pub exact: bool,

    /// A difference of means, in the units of --deviation
    #[arg(
        long,
        allow_negative_numbers = true,
        value_name = "X",
        help_heading = "Other ways to state the effect"
    )]
    pub difference: Option<f64>,
    /// The SNR of a value whose --order shares leak at one sample. The groups differ in one of its bits
    #[arg(long, value_name = "SNR", help_heading = "Other ways to state the effect")]
    pub snr: Option<f64>,
    /// The width of that value: 8 for a byte's Hamming weight
    #[arg(long, default_value_t = 1, value_name = "B", help_heading = "Other ways to state the effect")]
    pub bits: usize,
    /// The effect that an adversary with N traces detects at one point, with power 1 − α
    #[arg(long, value_parser = parse_count, value_name = "N", help_heading = "Other ways to state the effect")]
    pub adversary: Option<u64>,
    /// The smallest stable effect in the JSON result of an attack
    #[arg(long, value_name = "FILE", help_heading = "Other ways to state the effect")]
    pub effect_from: Option<PathBuf>,
    /// For hotelling: the effect is Cohen's d at the first K samples of a block
    #[arg(long, value_name = "K", help_heading = "Other ways to state the effect")]
    pub leaking_samples: Option<usize>,
    /// Those samples are independent of the block's others
    #[arg(long, requires = "leaking_samples", help_heading = "Other ways to state the effect")]
    pub isolated: bool,

    /// Samples i and j have correlation 1 − |i − j|/N
    #[arg(long, value_name = "N", help_heading = "Dependent samples")]
    pub correlation_length: Option<usize>,
    /// A file with the samples' covariance matrix
    #[arg(long, value_name = "FILE", help_heading = "Dependent samples")]
    pub covariance: Option<PathBuf>,
    /// Traces that give the covariance, or the noise for --simulate and --normality
    #[arg(long, num_args = 1.., value_name = "TRACES", help_heading = "Dependent samples")]
    pub pilot: Vec<PathBuf>,
    /// The samples that leak [default: a run in the middle]
    #[arg(long, value_delimiter = ',', value_name = "I,J", help_heading = "Dependent samples")]
    pub leak_at: Vec<usize>,

    /// Draws of all test statistics, in Porter's simulation
    #[arg(long, default_value_t = 5000, value_name = "N", help_heading = "Simulation")]
    pub draws: usize,
    /// Run `detect` on simulated captures, even if there is a formula
    #[arg(long, help_heading = "Simulation")]
    pub simulate: bool,
    /// Likewise, on the device in a truth file of `simulate`, which then is the effect
    #[arg(long, value_name = "FILE", help_heading = "Simulation")]
    pub truth: Option<PathBuf>,
    /// Simulated captures of each size
    #[arg(long, default_value_t = 200, value_name = "N", help_heading = "Simulation")]
    pub runs: usize,
    /// The same seed gives the same simulation and schedule
    #[arg(long, default_value_t = 0, value_name = "N", help_heading = "Simulation")]
    pub seed: u64,

    /// Check whether a group's mean is near enough to normal at this order
    #[arg(long, help_heading = "Before capture")]
    pub normality: bool,
    /// Write a balanced, randomly interleaved fixed-vs-random schedule as CSV
    #[arg(short, long, value_name = "FILE.csv", help_heading = "Before capture")]
    pub output: Option<PathBuf>,
    /// The schedule's fixed plaintext
    #[arg(long, default_value_t = HexBlock(FIXED_PLAINTEXT), value_name = "HEX", help_heading = "Before capture")]
    pub fixed: HexBlock,

    /// The evaluation's goal [default: vulnerability]
    #[arg(long, value_enum, hide_possible_values = true, help_heading = "Like evaluate")]
    pub goal: Option<Goal>,
    /// The samples that the goal security pairs, as for `evaluate`
    #[arg(long = "window", value_name = "A:B", help_heading = "Like evaluate")]
    pub windows: Vec<Span>,
    /// Plan for the stopping boundary, as `evaluate --stop-early` and --resume use
    #[arg(long, help_heading = "Like evaluate")]
    pub stop_early: bool,
    /// Plan for `evaluate --two-stage`
    #[arg(long, value_name = "SHARE", num_args = 0..=1, default_missing_value = "0.5", help_heading = "Like evaluate")]
    pub two_stage: Option<f64>,
    #[command(flatten)]
    pub like: Data,
}

impl Default for Plan {
    fn default() -> Self {
        clap::Parser::parse_from(["plan"])
    }
}

/// Reads `250000`, `250,000` or `2.5e5`.
fn parse_count(text: &str) -> Result<u64, String> {
    let plain =
        text.split([',', '_']).skip(1).all(|group| group.len() == 3).then(|| text.replace([',', '_'], ""));
    let count = plain.and_then(|plain| plain.parse::<f64>().ok());
    let count = count.filter(|count| (0.0..=MOST_TRACES).contains(count) && count.fract() == 0.0);
    count.map(|count| count as u64).ok_or_else(|| format!("give a whole number up to {MOST_TRACES:e}"))
}

impl Plan {
    pub(super) fn order(&self) -> usize {
        self.order.unwrap_or(1)
    }

    pub(super) fn is_like(&self) -> bool {
        !self.like.traces.is_empty()
    }

    pub(super) fn is_trial(&self) -> bool {
        use TestName::{Anova, Hotelling, Pairs, T, Tuples};
        self.simulate || self.truth.is_some() || !matches!(self.test, T | Pairs | Tuples | Anova | Hotelling)
    }

    /// How many of the flags that state an effect were given.
    pub(super) fn effects_given(&self) -> usize {
        let numbers = [self.effect, self.difference, self.snr].iter().flatten().count();
        numbers
            + usize::from(self.adversary.is_some())
            + [&self.effect_from, &self.truth].into_iter().flatten().count()
    }

    pub(super) fn dependences_given(&self) -> usize {
        usize::from(self.correlation_length.is_some())
            + usize::from(self.covariance.is_some())
            + usize::from(!self.pilot.is_empty())
    }

    /// Every file that the plan names as an input.
    pub(super) fn inputs(&self) -> impl Iterator<Item = &PathBuf> {
        let files = [&self.effect_from, &self.covariance, &self.truth].into_iter().flatten();
        files.chain(&self.pilot).chain(&self.like.traces).chain(&self.like.versus)
    }

    pub(super) fn check(&self) -> Result<()> {
        let effects =
            [("effect", self.effect), ("difference", self.difference.map(f64::abs)), ("snr", self.snr)];
        for (name, value) in
            effects.into_iter().chain(self.deviation.iter().map(|&value| ("deviation", Some(value))))
        {
            let why = if name == "deviation" { "" } else { ": no number of traces finds an effect of zero" };
            require(value.is_none_or(|value| value > 0.0), format!("--{name} must be above 0{why}"))?;
            require(
                value.is_none_or(|value| (1e-30..=1e30).contains(&value)),
                format!("--{name} must be from 1e-30 to 1e30"),
            )?;
        }
        for (name, value) in [("power", self.power), ("alpha", self.alpha), ("share", Some(self.share))] {
            require(
                value.is_none_or(|value| (1e-290..1.0).contains(&value)),
                format!("--{name} must be between 0 and 1, such as 0.95 for 95%"),
            )?;
        }
        for (name, value, range) in [
            ("traces", self.traces.map(|traces| traces as usize), 4..=MOST_TRACES as usize),
            ("adversary", self.adversary.map(|traces| traces as usize), 4..=MOST_TRACES as usize),
            ("points", self.points.map(|points| points as usize), 1..=MOST_TRACES as usize),
            ("leaks", self.leaks.map(|leaks| leaks as usize), 1..=MOST_TRACES as usize),
            ("order", self.order, 1..=8),
            ("dimension", self.dimension, 1..=10_000_000),
            ("classes", self.classes, 2..=1 << 32),
            ("bits", Some(self.bits), 1..=32),
            ("leaking-samples", self.leaking_samples, 1..=self.dimension.unwrap_or(1)),
            ("correlation-length", self.correlation_length, 1..=1_000_000),
            ("draws", Some(self.draws), 100..=1_000_000),
            ("runs", Some(self.runs), 10..=100_000),
        ] {
            let (low, high) = (range.start(), range.end());
            require(
                value.is_none_or(|value| range.contains(&value)),
                format!("--{name} must be from {low} to {high}"),
            )?;
        }
        self.check_combination()
    }

    /// A flag that would be ignored is refused.
    fn check_combination(&self) -> Result<()> {
        let (hotelling, anova) = (self.test == TestName::Hotelling, self.test == TestName::Anova);
        let unequal = self.deviation.first() != self.deviation.last();
        let dependent = self.dependences_given() > 0;
        let has_data = self.is_like() || !self.pilot.is_empty();
        let shaped =
            self.points.is_some() || dependent || self.share != 0.5 || unequal || !self.leak_at.is_empty();
        let rules = [
            (
                self.effects_given() <= 1,
                "state the effect once: --effect, --difference, --snr, --adversary, --effect-from or --truth",
            ),
            (
                self.dependences_given() <= 1,
                "give only one of --correlation-length, --covariance and --pilot",
            ),
            (self.deviation.len() <= 2, "--deviation takes one value, or one for each of the two groups"),
            (
                self.difference.is_none() || !self.deviation.is_empty(),
                "--difference needs the noise's --deviation",
            ),
            (
                self.deviation.is_empty() || (self.order() == 1 && !anova),
                "--deviation is for a difference of two means, at order 1",
            ),
            (
                !unequal || (self.test == TestName::T && !self.is_trial()),
                "unequal deviations are for the t-test's formula",
            ),
            (
                hotelling || (self.dimension.is_none() && self.leaking_samples.is_none()),
                "--dimension and --leaking-samples are for --test hotelling",
            ),
            (anova || self.classes.is_none(), "--classes is for --test anova"),
            (!anova || self.share == 0.5, "--share is for tests of two groups"),
            (
                self.order() == 1
                    || matches!(
                        self.test,
                        TestName::T | TestName::Anova | TestName::Rho | TestName::D | TestName::Hc
                    ),
                "this test has no --order",
            ),
            (
                self.snr.is_none()
                    || !(matches!(self.test, TestName::Pairs | TestName::Tuples)
                        || anova && self.order() > 1),
                "state this test's effect with --effect, not --snr",
            ),
            (
                self.leak_at.is_empty() || (dependent && !self.is_trial() && !hotelling),
                "--leak-at is for t-tests with --correlation-length, --covariance or --pilot",
            ),
            (
                !dependent || !(anova || matches!(self.test, TestName::Pairs | TestName::Tuples)),
                "this test is planned for independent points only",
            ),
            (
                !hotelling || !dependent || (self.leaking_samples.is_some() && self.pilot.is_empty()),
                "for hotelling, give --leaking-samples with --correlation-length or --covariance: a Mahalanobis distance already allows for the covariance",
            ),
            (!self.normality || self.test == TestName::T, "--normality is for --test t"),
            (self.goal.is_none() || self.is_like(), "--goal needs a pilot capture: --like PILOT"),
            (
                self.is_like() || !(self.stop_early || self.two_stage.is_some() || !self.windows.is_empty()),
                "--window, --stop-early and --two-stage need a pilot capture: --like PILOT",
            ),
            (has_data || self.like == Data::default(), "the flags that describe data need --like or --pilot"),
            (
                self.truth.is_none() || !(shaped || self.leaks.is_some() || self.leaking_samples.is_some()),
                "--truth gives the points, leaks, groups and noise, so leave those flags out",
            ),
            (
                !self.is_like() || !(shaped || self.is_trial() || self.test != TestName::T || self.normality),
                "--like takes its tests, points and groups from the pilot and the goal, so leave those flags out",
            ),
            (
                !self.is_like() || matches!(self.notion, Notion::Individual | Notion::AtLeast(1)),
                "--like plans for the verdict, which needs one of the --leaks to be found",
            ),
        ];
        rules.into_iter().try_for_each(|(holds, rule)| require(holds, rule))
    }
}
