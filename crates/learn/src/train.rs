//! Training one network: epochs, validation, and keeping the best epoch.

use std::sync::Arc;
use std::time::Instant;

use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use serde::{Deserialize, Serialize};

use crate::error::require;
use crate::validation::Validation;
use crate::{
    Activation, Architecture, Error, Examples, Learning, Loss, MOST_BATCH, Network, Optimizer, Pass, Pick,
    Result, Scaling, Setup, Trained, Tuning,
};

const MOST_EPOCHS: usize = 100_000;

/// Independent random numbers for each use of one seed.
pub fn random(seed: u64, purpose: &str) -> Xoshiro256PlusPlus {
    Xoshiro256PlusPlus::seed_from_u64(xxhash_rust::xxh64::xxh64(purpose.as_bytes(), seed))
}

// Everything that decides one training, given the data. A doc comment here would replace the command's help.
#[allow(missing_docs)]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default)]
pub struct Recipe {
    /// The hidden layers: mlp:LAYERSxNEURONS, or such as cnn:2x16k14+avg3s5:2x400 for two convolutions of 16
    /// filters with kernel 14, each pooled with size 3 and stride 5. Add +bn for batch normalisation
    #[arg(long, default_value_t = Self::default().net)]
    pub net: Architecture,
    /// The activation of every hidden layer
    #[arg(long, value_enum, default_value_t)]
    pub activation: Activation,
    /// The loss function
    #[arg(long, value_enum, default_value_t)]
    pub loss: Loss,
    /// The optimiser
    #[arg(long, value_enum, default_value_t)]
    pub optimizer: Optimizer,
    /// The learning rate
    #[arg(long, value_name = "RATE", default_value_t = Self::default().learning_rate)]
    pub learning_rate: f32,
    /// Traces in each step
    #[arg(long, value_name = "N", default_value_t = Self::default().batch)]
    pub batch: usize,
    /// Passes over the training traces. The one that validates best is kept
    #[arg(long, value_name = "N", default_value_t = Self::default().epochs)]
    pub epochs: usize,
    /// Shift each training trace anew in each epoch, by up to this many samples either way
    #[arg(long, value_name = "N", default_value_t)]
    pub shift: u16,
    /// The seed of all random choices
    #[arg(long, value_name = "N", default_value_t)]
    pub seed: u64,
    #[command(flatten)]
    #[serde(flatten)]
    pub tuning: Tuning,
}

impl Default for Recipe {
    fn default() -> Self {
        Self {
            net: "mlp:2x200".parse().expect("a valid architecture"),
            activation: Activation::default(),
            loss: Loss::default(),
            optimizer: Optimizer::default(),
            learning_rate: 1e-3,
            batch: 200,
            epochs: 100,
            shift: 0,
            seed: 0,
            tuning: Tuning::default(),
        }
    }
}

impl Recipe {
    /// Refuses values that no data could make sense of.
    pub fn check(&self) -> Result<()> {
        require([
            (self.learning_rate > 0.0 && self.learning_rate.is_finite(), "--learning-rate must be above 0"),
            ((2..=MOST_BATCH).contains(&self.batch), &format!("--batch must be from 2 to {MOST_BATCH}")),
            ((1..=MOST_EPOCHS).contains(&self.epochs), &format!("--epochs must be from 1 to {MOST_EPOCHS}")),
        ])?;
        self.tuning.check()
    }
}

/// Examples split at random into training and validation traces, and scaled by the first alone.
pub struct Dataset {
    pub(crate) examples: Arc<Examples>,
    pub(crate) training: Vec<u32>,
    pub(crate) validation: Vec<Pick>,
    pub(crate) scaling: Scaling,
    counts: Vec<usize>,
}

impl Dataset {
    /// Holds a share of the examples out for validation.
    pub fn new(examples: Arc<Examples>, validation_share: f64, seed: u64) -> Result<Self> {
        let traces = examples.rows.traces();
        let held_out = (traces as f64 * validation_share).round() as usize;
        if held_out < 2 || held_out.saturating_add(2) > traces {
            return Err(Error::Invalid(format!(
                "--validation {validation_share} of {traces} traces must leave at least 2 to validate on and 2 to train on"
            )));
        }
        let mut training: Vec<u32> = (0..traces as u32).collect();
        training.shuffle(&mut random(seed, "split"));
        let validation = training.drain(..held_out).map(|trace| [trace, 0]).collect();
        training.sort_unstable();
        let mut counts = vec![0; examples.classes];
        training.iter().for_each(|&trace| counts[examples.label(trace)] += 1);
        if counts.contains(&training.len()) {
            return Err(Error::Invalid(
                "every training trace has the same label, so there is nothing to learn".into(),
            ));
        }
        let scaling = Scaling::fit(&examples.rows, &training);
        if scaling.deviation.iter().all(|&deviation| deviation == 0.0) {
            return Err(Error::Invalid(
                "no sample changes between the training traces, so there is nothing to learn".into(),
            ));
        }
        Ok(Self { examples, training, validation, scaling, counts })
    }

    /// The examples.
    pub fn examples(&self) -> &Arc<Examples> {
        &self.examples
    }

    /// The scaling of the training traces.
    pub fn scaling(&self) -> &Scaling {
        &self.scaling
    }

    /// The numbers of training and validation traces.
    pub fn sizes(&self) -> (usize, usize) {
        (self.training.len(), self.validation.len())
    }

    /// The machine that trains a recipe on this data.
    pub fn setup(&self, recipe: &Recipe) -> Result<Setup> {
        recipe.check()?;
        let objective = recipe.loss.objective(recipe.tuning, &self.counts);
        Ok(Setup {
            network: Network::new(
                &recipe.net,
                recipe.activation,
                self.examples.rows.samples,
                self.examples.classes,
            )?,
            examples: self.examples.clone(),
            batch: recipe.batch.min(self.training.len()),
            learning: Some(Learning { objective, optimizer: recipe.optimizer, rate: recipe.learning_rate }),
        })
    }
}

/// Where one epoch left a network.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Epoch {
    /// The mean training loss.
    pub loss: f32,
    /// How it did on the validation traces.
    pub validation: Validation,
}

/// How a training went.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// Every epoch that ended with finite numbers.
    pub epochs: Vec<Epoch>,
    /// The one with the lowest validation guessing entropy, counted from 1. `None` if the first diverged.
    pub best_epoch: Option<usize>,
    /// Whether training stopped because its numbers were no longer finite.
    pub diverged: bool,
    /// Traces trained on in each second of the epochs, validation included.
    pub traces_per_second: f64,
}

impl History {
    /// The best epoch's validation guessing entropy, or infinity if there is none.
    pub fn best(&self) -> f64 {
        let best = self.best_epoch.and_then(|epoch| self.epochs.get(epoch.wrapping_sub(1)));
        best.map_or(f64::INFINITY, |epoch| epoch.validation.guessing_entropy)
    }
}

/// Follows a training.
pub type Watch<'a> = &'a (dyn Fn(Option<&History>) + Sync);

/// Trains a network, and returns it as it was at its best epoch. `watch` gets the history as each
/// epoch ends, and `None` between batches.
///
/// Training for fewer epochs gives the first epochs of training for more.
pub fn train(data: &Dataset, recipe: &Recipe, watch: Watch) -> Result<(History, Option<Trained>)> {
    let setup = data.setup(recipe)?;
    let (network, batch) = (setup.network.clone(), setup.batch);
    let mut machine =
        setup.start(&data.scaling, &network.initial_parameters(&mut random(recipe.seed, "weights")))?;
    let mut history =
        History { epochs: Vec::new(), best_epoch: None, diverged: false, traces_per_second: 0.0 };
    let (mut random, mut best, started) = (random(recipe.seed, "batches"), None, Instant::now());
    let mut picks: Vec<Pick> = data.training.iter().map(|&trace| [trace, 0]).collect();
    for epoch in 1..=recipe.epochs {
        picks.shuffle(&mut random);
        if let reach @ 1.. = i32::from(recipe.shift) {
            picks.iter_mut().for_each(|pick| pick[1] = random.random_range(-reach..=reach) as u32);
        }
        machine.run_watched(Pass::Train, &picks, &|| watch(None))?;
        machine.run_watched(Pass::Score, &data.validation, &|| watch(None))?;
        let (loss, validation) = (machine.loss()?, Validation::new(&machine.leads()?, data.validation.len()));
        history.traces_per_second =
            (epoch * (picks.len() / batch * batch)) as f64 / started.elapsed().as_secs_f64();
        if !(f64::from(loss) + validation.guessing_entropy + validation.cross_entropy).is_finite() {
            history.diverged = true;
            break;
        }
        if validation.guessing_entropy < history.best() {
            (history.best_epoch, best) = (Some(epoch), Some(machine.parameters()?));
        }
        history.epochs.push(Epoch { loss, validation });
        watch(Some(&history));
    }
    let trained = best.map(|parameters| Trained {
        architecture: recipe.net.clone(),
        activation: recipe.activation,
        network,
        scaling: data.scaling.clone(),
        parameters,
    });
    Ok((history, trained))
}
