//! The description of a search.

use std::num::NonZeroU16;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use sidelight_learn::search::Family;
use sidelight_learn::{Loss, Recipe, Tuning};
use sidelight_targets::{Model, Target};
use sidelight_traces::Capture;

use crate::attack::Profiling;
use crate::data::Data;
use crate::train::profiling::check_model;
use crate::{Error, Result};

const MOST_TRIALS: usize = 10_000;

// A doc comment here would replace the command's help.
#[allow(missing_docs)]
#[derive(Clone, Debug, PartialEq, clap::Args, Serialize, Deserialize)]
#[serde(default)]
pub struct Search {
    /// The intermediate value: aes.sbox, aes.last-round-hd and more
    #[arg(long, value_name = "NAME", default_value_t, help_heading = "Search")]
    pub target: Target,
    /// The target's byte
    #[arg(long, value_name = "B", default_value_t = Self::default().byte, help_heading = "Search")]
    pub byte: usize,
    /// The kinds of network
    #[arg(long = "net", value_enum, value_delimiter = ',', value_name = "NET,NET", default_values_t = Self::default().nets, help_heading = "Search")]
    pub nets: Vec<Family>,
    /// The classes: value for the byte itself, and hw
    #[arg(long = "model", value_delimiter = ',', value_name = "MODEL,MODEL", default_values_t = Self::default().models, help_heading = "Search")]
    pub models: Vec<Model>,
    /// The losses, which all get the same random models
    #[arg(long = "loss", value_enum, value_delimiter = ',', value_name = "LOSS,LOSS", default_values_t = Self::default().losses, help_heading = "Search")]
    pub losses: Vec<Loss>,
    /// Search once for each of these misalignments, in which every trace is delayed by 0 to N samples
    #[arg(long, value_delimiter = ',', value_name = "N,N", default_values_t = Self::default().desync, help_heading = "Search")]
    pub desync: Vec<u16>,
    /// Random models for each network, leakage model and loss
    #[arg(long, value_name = "N", default_value_t = Self::default().trials, help_heading = "Search")]
    pub trials: usize,
    /// Retrainings of the best model, of which the median is reported
    #[arg(long, value_name = "N", default_value_t = Self::default().retrainings, help_heading = "Search")]
    pub retrainings: usize,
    /// The most epochs of a training
    #[arg(long, value_name = "N", default_value_t = Self::default().epochs, help_heading = "Search")]
    pub epochs: usize,
    /// Train every model for every epoch, rather than dropping weak ones early
    #[arg(long, help_heading = "Search")]
    pub exact: bool,
    /// Shift each training trace anew in each epoch, by up to this many samples either way
    #[arg(long, value_name = "N", default_value_t, help_heading = "Search")]
    pub shift: u16,
    /// The share of the profiling traces that is held out to choose epochs and models
    #[arg(long, value_name = "SHARE", default_value_t = Self::default().validation, help_heading = "Search")]
    pub validation: f64,
    /// The seed of all random choices
    #[arg(long, value_name = "N", default_value_t, help_heading = "Search")]
    pub seed: u64,
    /// Keep the samples that leak the plaintext or ciphertext. Under one profiling key, they pass for the target
    #[arg(long, help_heading = "Search")]
    pub keep_public: bool,
    /// The most networks to train at once [default: one a thread, or 24 on a GPU]
    #[arg(long, value_name = "N", help_heading = "Search")]
    pub at_once: Option<NonZeroU16>,
    /// Keep finished trainings and the final networks in this folder. The same command then resumes
    #[arg(short, long, value_name = "FOLDER", help_heading = "Search")]
    pub output: Option<PathBuf>,

    #[command(flatten)]
    #[serde(flatten)]
    pub profiling: Profiling,
    #[command(flatten, next_help_heading = "Losses")]
    #[serde(flatten)]
    pub tuning: Tuning,
    #[command(flatten, next_help_heading = None)]
    pub data: Data,
}

impl Default for Search {
    fn default() -> Self {
        Self {
            target: Target::default(),
            byte: 2,
            nets: vec![Family::Mlp, Family::Cnn],
            models: vec![Model::Value, Model::Hw],
            losses: vec![Loss::Focal, Loss::Cce, Loss::Cer, Loss::Flr],
            desync: vec![0],
            trials: 100,
            retrainings: 10,
            epochs: Recipe::default().epochs,
            exact: false,
            shift: 0,
            validation: 0.1,
            seed: 0,
            keep_public: false,
            at_once: None,
            output: None,
            profiling: Profiling::default(),
            tuning: Tuning::default(),
            data: Data::default(),
        }
    }
}

fn is_a_set<T: PartialEq>(items: &[T]) -> bool {
    !items.is_empty() && items.iter().enumerate().all(|(at, item)| !items[..at].contains(item))
}

impl Search {
    /// What every trial shares.
    pub(super) fn base(&self) -> Recipe {
        Recipe {
            epochs: self.epochs,
            shift: self.shift,
            seed: self.seed,
            tuning: self.tuning,
            ..Recipe::default()
        }
    }

    /// Each network with each loss.
    pub(super) fn cells(&self) -> Vec<(Family, Loss)> {
        self.nets.iter().flat_map(|&net| self.losses.iter().map(move |&loss| (net, loss))).collect()
    }

    /// Opens the traces to attack and, unless those are to be split, the traces to profile on.
    pub fn open(&self) -> Result<(Capture<'static>, Option<Capture<'static>>)> {
        self.check()?;
        self.profiling.open(&self.data)
    }

    pub(super) fn check(&self) -> Result<()> {
        self.base().check()?;
        self.profiling.check()?;
        self.models.iter().try_for_each(|&model| check_model(model))?;
        if ![self.trials, self.retrainings].iter().all(|count| (1..=MOST_TRIALS).contains(count)) {
            return Err(Error::Request(format!("--trials and --retrainings run from 1 to {MOST_TRIALS}")));
        }
        if !(is_a_set(&self.nets)
            && is_a_set(&self.models)
            && is_a_set(&self.losses)
            && is_a_set(&self.desync))
        {
            return Err(Error::Request(
                "--net, --model, --loss and --desync each take a list with no repeats".into(),
            ));
        }
        Ok(())
    }
}
