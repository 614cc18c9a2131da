//! `train`: fits a network to traces whose key is known, one for each byte of a target.

pub(crate) mod profiling;
mod saved;

use std::num::NonZeroU16;
use std::path::PathBuf;

use ndarray::{Array2, ArrayView2};
use serde::{Deserialize, Serialize};
pub use sidelight_learn::{
    Activation, Architecture, Epoch, History, Loss, Optimizer, Recipe, Reliance, Tuning, Validation,
};
use sidelight_learn::{Dataset, Examples, file};
use sidelight_targets::{Model, Target};
use sidelight_traces::{Capture, Pipeline, SampleAxis};

use crate::attack::Usable;
use crate::data::{Data, check_not_input};
use crate::{Context, Error, Result};
use profiling::{About, Known};
pub(crate) use saved::parse_profile;

// A doc comment here would replace the command's help.
#[allow(missing_docs)]
#[derive(Clone, Debug, PartialEq, clap::Args, Serialize, Deserialize)]
#[serde(default)]
pub struct Train {
    /// The intermediate value: aes.sbox, aes.last-round-hd and more
    #[arg(long, value_name = "NAME", default_value_t, help_heading = "Training")]
    pub target: Target,
    /// The classes: hw, or value for the byte itself
    #[arg(long, default_value_t = Self::default().model, help_heading = "Training")]
    pub model: Model,
    /// The target's bytes, each of which gets its own network [default: all]
    #[arg(long = "byte", value_delimiter = ',', value_name = "B,B", help_heading = "Training")]
    pub bytes: Vec<usize>,
    /// The share of the traces that is held out to choose the best epoch
    #[arg(long, value_name = "SHARE", default_value_t = Self::default().validation, help_heading = "Training")]
    pub validation: f64,
    /// Keep the samples that leak the plaintext or ciphertext. Under one profiling key, they pass for the target
    #[arg(long, help_heading = "Training")]
    pub keep_public: bool,
    /// The most networks to train at once [default: one a thread, or 24 on a GPU]
    #[arg(long, value_name = "N", help_heading = "Training")]
    pub at_once: Option<NonZeroU16>,
    /// Save the networks as a safetensors file, for `attack --with`
    #[arg(short, long, value_name = "MODEL", help_heading = "Training")]
    pub output: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Network")]
    #[serde(flatten)]
    pub recipe: Recipe,
    #[command(flatten, next_help_heading = None)]
    pub data: Data,
}

impl Default for Train {
    fn default() -> Self {
        Self {
            target: Target::default(),
            model: Model::Hw,
            bytes: Vec::new(),
            validation: 0.1,
            keep_public: false,
            at_once: None,
            output: None,
            recipe: Recipe::default(),
            data: Data::default(),
        }
    }
}

/// One byte's network.
#[derive(Clone, Debug, Serialize)]
pub struct Fit {
    /// The byte of the target.
    pub byte: usize,
    /// How its training went.
    #[serde(flatten)]
    pub history: History,
    /// The samples that it uses.
    pub reliance: Reliance,
}

/// The result of `train`.
#[derive(Clone, Debug, Serialize)]
pub struct Training {
    /// The version of this layout.
    pub format: u32,
    /// What was asked for.
    pub run: Train,
    /// The traces trained on.
    pub traces: usize,
    /// The traces held out.
    pub validation_traces: usize,
    /// The samples in each.
    pub samples: usize,
    /// Where those lie in the file.
    pub axis: SampleAxis,
    /// The preprocessing, as it was fitted.
    pub preprocessing: Pipeline,
    /// Each network's parameters.
    pub parameters: usize,
    /// The GPU, if one was used.
    pub gpu: Option<String>,
    /// Traces trained on in each second, by one network on average, validation included.
    pub traces_per_second: f64,
    /// The networks.
    pub networks: Vec<Fit>,
    /// What was decided or noticed.
    pub notes: Vec<String>,
}

/// Trains on the traces that `run` names. Of a file with two parts, these are the profiling part.
pub fn train(run: &Train, context: &Context) -> Result<Training> {
    train_capture(run, &run.data.open()?, context)
}

/// Trains on a capture, as it stands: of `run.data`, nothing is opened or applied.
pub fn train_capture(run: &Train, capture: &Capture, context: &Context) -> Result<Training> {
    let (gpu, recipe, mut memory) = (profiling::card(context)?, &run.recipe, context.memory);
    profiling::check_model(run.model)?;
    recipe.check()?;
    if capture.key.is_none() {
        return Err(Error::Request("a network is trained on traces whose key is known: give --key".into()));
    }
    if let Some(output) = &run.output {
        check_not_input(output, &capture.inputs)?;
        let folder = output.parent().filter(|folder| !folder.as_os_str().is_empty());
        if output.is_dir() || folder.is_some_and(|folder| !folder.is_dir()) {
            return Err(Error::Request(format!(
                "{}: -o must name a file in a folder that exists",
                output.display()
            )));
        }
    }
    let mut known = Known::read(Usable::of(capture)?, &run.target, &run.bytes, &mut memory)?;
    if !run.keep_public {
        known.hide_public(&run.target, context.memory)?;
    }
    let Known { usable, rows, bytes, subkeys, .. } = known;
    let candidates = |index: usize| profiling::candidates(&subkeys[index], run.model);
    let examples = Examples::new(rows.clone(), candidates(0), run.model.classes(), context.device.into())?;
    let first = Dataset::new(examples.clone(), run.validation, recipe.seed)?;
    let dataset =
        |index| Dataset::new(examples.with_candidates(candidates(index))?, run.validation, recipe.seed);
    let (setup, (traces, validation_traces)) = (first.setup(recipe)?, first.sizes());

    context.progress.start("Training", (bytes.len() * recipe.epochs) as u64);
    let fit = |index: usize| {
        let own = (index > 0).then(|| dataset(index)).transpose()?;
        let (data, byte) = (own.as_ref().unwrap_or(&first), bytes[index]);
        let (history, trained) = sidelight_learn::train(data, recipe, &|history| {
            let Some(history) = history else { return context.progress.advance(0) };
            let (epoch, last) = (history.epochs.len(), history.epochs[history.epochs.len() - 1]);
            let (now, best) = (last.validation.guessing_entropy, history.best());
            context.progress.advance(1);
            context.progress.status(&format!(
                "byte {byte}, epoch {epoch}: loss {:.4}, GE {now:.2}, best {best:.2}",
                last.loss
            ));
        })?;
        let diverged = || {
            sidelight_learn::Error::Invalid(format!(
                "byte {byte}'s training diverged in its first epoch: lower --learning-rate"
            ))
        };
        let trained = trained.ok_or_else(diverged)?;
        Ok((Fit { byte, history, reliance: trained.reliance(data)? }, trained))
    };
    let fits = profiling::scheduler(memory, run.at_once, context)
        .run(&vec![setup.demand(recipe.epochs); bytes.len()], fit)?;
    let (networks, trained): (Vec<Fit>, Vec<_>) = fits.into_iter().unzip();
    if let Some(output) = &run.output {
        let (about, marks) =
            (About::new(&run.target, run.model, &bytes, capture), usable.marks(&run.target)?);
        sidelight_attack::saved::write(output, &file::to_bytes(&trained, &about, &marks))?;
    }
    Ok(Training {
        format: 1,
        run: run.clone(),
        traces,
        validation_traces,
        samples: rows.samples(),
        axis: capture.axis,
        preprocessing: capture.steps.clone(),
        parameters: setup.network.size(),
        gpu,
        traces_per_second: networks.iter().map(|fit| fit.history.traces_per_second).sum::<f64>()
            / networks.len() as f64,
        networks,
        notes: usable.notes,
    })
}

/// A batch's loss, and its gradient by the logits, for a network that is trained elsewhere.
///
/// `logits` is traces × classes. `labels` has one column of classes, or for [`Loss::Ge`] one for each
/// candidate key, the true one first. `counts` are the training set's class counts, or else the batch's.
pub fn loss_and_gradient(
    loss: Loss,
    tuning: Tuning,
    logits: ArrayView2<f32>,
    labels: ArrayView2<u8>,
    counts: Option<&[usize]>,
) -> Result<(f32, Array2<f32>)> {
    Ok(sidelight_learn::loss_and_gradient(loss, tuning, logits, labels, counts)?)
}
