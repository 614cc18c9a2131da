//! The description of an attack.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use sidelight_attack::templates::MOST_POINTS;
use sidelight_targets::{Model, Target};

use super::{Profiling, Scale};
use crate::data::{Data, Span};
use crate::{Error, Result};

pub(super) const MOST_ORDERINGS: usize = 10_000;

/// How guesses are told apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// Correlation with a leakage model
    Cpa,
    /// Distance of means, over the target's bits
    Dom,
    /// Gaussian templates, fitted on traces with a known key
    Template,
    /// A trained network, which `--with` names
    #[value(skip)]
    Network,
    /// A model that ran elsewhere, whose `--scores` stand in place of the traces
    #[value(skip)]
    Outside,
}

// A doc comment here would replace the command's help.
#[allow(missing_docs)]
#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[group(id = "attack")]
#[serde(default)]
pub struct Spec {
    /// How guesses are told apart [default: cpa]
    #[arg(long, value_enum, help_heading = "Attack")]
    pub method: Option<Method>,
    /// The intermediate value: aes.sbox, aes.last-round-hd and more [default: each usual one that the data allows]
    #[arg(long = "target", value_delimiter = ',', value_name = "NAME", help_heading = "Attack")]
    pub targets: Vec<Target>,
    /// How the target leaks: bits, hw or value [default: hw; value for templates from 25,600 traces]
    #[arg(long, help_heading = "Attack")]
    pub model: Option<Model>,
    /// The target's bytes [default: all]
    #[arg(long = "byte", value_delimiter = ',', value_name = "B,B", help_heading = "Attack")]
    pub bytes: Vec<usize>,
    /// The one bit for the distance of means, 0 being the lowest [default: all eight together]
    #[arg(long, value_name = "N", help_heading = "Attack")]
    pub bit: Option<usize>,
    /// 2 attacks the centred products of pairs of samples, for masked targets [default: 1]
    #[arg(long, value_name = "N", help_heading = "Attack")]
    pub order: Option<usize>,
    /// The two windows of a second-order attack, in the file's positions [default: all pairs]
    #[arg(long, value_delimiter = ',', value_name = "A:B,C:D", help_heading = "Attack")]
    pub windows: Vec<Span>,
    /// Your own model of the target: 256 numbers, what each value of its byte leaks
    #[arg(long, value_name = "FILE", help_heading = "Attack")]
    pub leakage: Option<PathBuf>,
    /// Your own predicted leakage, for any cipher: traces × candidates, or traces × parts × candidates
    #[arg(long, value_name = "FILE", help_heading = "Attack")]
    pub hypotheses: Option<PathBuf>,

    /// Attack with saved templates or a trained network
    #[arg(long, value_name = "MODEL", help_heading = "Profiled attacks")]
    pub with: Option<PathBuf>,
    /// TRACES holds an outside model's scores: one row a trace, with 9 or 256 classes for each --byte
    #[arg(long, value_enum, value_name = "SCALE", help_heading = "Profiled attacks")]
    pub scores: Option<Scale>,
    /// Points of interest for each byte, by SNR [default: the significant ones, up to 64]
    #[arg(long, value_name = "N", help_heading = "Profiled attacks")]
    pub points: Option<usize>,
    /// Dimensions that LDA keeps [default: those that rise above noise]
    #[arg(long, value_name = "N", help_heading = "Profiled attacks")]
    pub dimensions: Option<usize>,
    /// Save the templates
    #[arg(short, long, value_name = "MODEL", help_heading = "Profiled attacks")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    #[serde(flatten)]
    pub profiling: Profiling,

    /// Also follow the candidates over time and trace count, and repeat the attack for its guessing entropy. --report implies it
    #[arg(long, help_heading = "Scoring")]
    pub curves: bool,
    /// Random orderings behind the guessing entropy [default: 100, or fewer where correlation would take long]
    #[arg(long, value_name = "N", help_heading = "Scoring")]
    pub orderings: Option<usize>,
    /// Measure the effect sizes that give up the known key, for `plan --effect-from`. --method dom implies it
    #[arg(long, help_heading = "Scoring")]
    pub effects: bool,
    /// Seeds the orderings and resamples
    #[arg(long, default_value_t, value_name = "N", help_heading = "Scoring")]
    pub seed: u64,
    /// Put the recovered key in the HTML report too
    #[arg(long, help_heading = "Scoring")]
    pub show_key: bool,

    #[command(flatten)]
    pub data: Data,
}

impl Spec {
    fn asks_for_fitting(&self) -> bool {
        let describes_profile = !self.profiling.profile.is_empty() || self.profiling.profile_rows.is_some();
        describes_profile || self.points.is_some() || self.dimensions.is_some() || self.output.is_some()
    }

    /// The method that was named, or that the other options imply.
    pub(super) fn chosen_method(&self) -> Method {
        let is_bitwise = self.bit.is_some() || self.model == Some(Model::Bits);
        match self.method {
            None if self.scores.is_some() => Method::Outside,
            None if self.asks_for_fitting() || self.with.is_some() => Method::Template,
            None | Some(Method::Cpa) if is_bitwise => Method::Dom,
            method => method.unwrap_or(Method::Cpa),
        }
    }

    /// The file of the user's own leakage model.
    pub fn own_model(&self) -> Option<&PathBuf> {
        self.hypotheses.as_ref().or(self.leakage.as_ref())
    }

    pub(super) fn is_second_order(&self) -> bool {
        self.order == Some(2) || !self.windows.is_empty()
    }

    /// The bytes that were named, in order, or else `all`.
    pub(super) fn bytes_among(&self, all: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let mut bytes = if self.bytes.is_empty() { all.into_iter().collect() } else { self.bytes.clone() };
        let mut seen = std::collections::HashSet::new();
        bytes.retain(|&byte| seen.insert(byte));
        bytes
    }

    /// Refuses options that contradict each other, rather than ignoring one.
    pub(super) fn check(&self) -> Result<()> {
        self.profiling.check()?;
        let method = self.chosen_method();
        let is_profiled = matches!(method, Method::Template | Method::Network | Method::Outside);
        let is_outside = |value: Option<usize>, most| value.is_some_and(|value| !(1..=most).contains(&value));
        let points = format!("--points and --dimensions run from 1 to {MOST_POINTS}");
        let orderings = format!("--orderings runs from 1 to {MOST_ORDERINGS}");
        let faults = [
            (is_outside(self.order, 2), "--order is 1 or 2"),
            (self.bit.is_some_and(|bit| bit > 7), "--bit runs from 0 to 7"),
            (is_outside(self.points, MOST_POINTS) || is_outside(self.dimensions, MOST_POINTS), &points),
            (is_outside(self.orderings, MOST_ORDERINGS), &orderings),
            (self.windows.len() > 2, "--windows takes two windows, or one to pair with itself"),
            (self.order == Some(1) && !self.windows.is_empty(), "--windows is for --order 2"),
            (
                is_profiled && self.is_second_order(),
                "--order 2 is for cpa and dom; against masking, `sidelight train` fits a network",
            ),
            (
                is_profiled && (self.bit.is_some() || self.model == Some(Model::Bits)),
                "profiled attacks take --model hw or value",
            ),
            (is_profiled && self.targets.len() > 1, "a profiled attack takes one --target"),
            (
                method == Method::Dom && self.model.is_some_and(|model| model != Model::Bits),
                "the distance of means works on bits: leave out --model",
            ),
            (!is_profiled && self.with.is_some(), "--with brings its own method: leave out --method"),
            (method == Method::Network && self.with.is_none(), "a network is named by --with"),
            (
                !is_profiled && self.asks_for_fitting(),
                "--profile, --profile-rows, --points, --dimensions and -o are for --method template",
            ),
            (
                self.with.is_some() && self.asks_for_fitting(),
                "--with takes a model as it was fitted: leave out the options for fitting one",
            ),
            (
                self.scores.is_some()
                    && (method != Method::Outside
                        || self.with.is_some()
                        || self.asks_for_fitting()
                        || self.effects),
                "--scores come from a model that has run already: leave out --method, --with, --effects and the options for fitting one",
            ),
            (method == Method::Outside && self.scores.is_none(), "an outside model is named by --scores"),
            (
                self.own_model().is_some() && (method != Method::Cpa || self.model.is_some() || self.effects),
                "--hypotheses and --leakage are correlated as they stand: leave out --method, --model and --effects",
            ),
            (
                self.hypotheses.is_some() && (self.leakage.is_some() || !self.targets.is_empty()),
                "--hypotheses needs no cipher: leave out --target and --leakage",
            ),
            (
                self.effects && self.is_second_order(),
                "--effects are those of single samples: leave out --order 2",
            ),
        ];
        faults
            .iter()
            .find(|(is_fault, _)| *is_fault)
            .map_or(Ok(()), |(_, message)| Err(Error::Request(message.to_string())))
    }
}
