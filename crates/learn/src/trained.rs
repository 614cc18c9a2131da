//! A trained network: scoring traces, and finding the samples that it relies on.

use std::sync::Arc;

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use crate::{
    Activation, Architecture, Dataset, Error, Examples, Machine, Network, Pass, Pick, Result, Scaling, Setup,
};

/// Scoring takes this many traces at a time, or as many as keep its tensors within `SCORING_VALUES`.
const SCORING_BATCH: usize = 250;
const SCORING_VALUES: usize = 1 << 24;
const MOST_STRETCHES: usize = 70;
const MOST_PROBED_TRACES: usize = 1000;

/// A network with its parameters, and the scaling that it was trained with.
#[derive(Clone, Debug)]
pub struct Trained {
    pub(crate) architecture: Architecture,
    pub(crate) activation: Activation,
    pub(crate) network: Network,
    pub(crate) scaling: Scaling,
    pub(crate) parameters: Vec<f32>,
}

/// How much a network relies on each stretch of the trace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reliance {
    /// Samples in each stretch; the last may have fewer.
    pub width: usize,
    /// For each stretch, what the truth loses of its lead over the wrong candidates, in nats a
    /// validation trace, when the stretch is replaced by its mean.
    pub lost: Vec<f64>,
}

impl Trained {
    /// The scaling of the training traces.
    pub fn scaling(&self) -> &Scaling {
        &self.scaling
    }

    /// The layers.
    pub fn network(&self) -> &Network {
        &self.network
    }

    fn machine(&self, examples: &Arc<Examples>, traces: usize) -> Result<Box<dyn Machine>> {
        let (given, taken) = (examples.rows.samples, self.network.samples);
        if given != taken {
            return Err(Error::Invalid(format!(
                "the network takes traces of {taken} samples, and these have {given}"
            )));
        }
        let batch =
            (SCORING_VALUES / self.network.sizes.iter().sum::<usize>()).min(traces).clamp(1, SCORING_BATCH);
        let setup =
            Setup { network: self.network.clone(), examples: examples.clone(), batch, learning: None };
        setup.start(&self.scaling, &self.parameters)
    }

    /// Each trace's log-probability of each class, on the device that holds the examples. Their labels are not read.
    pub fn scores(&self, examples: &Arc<Examples>) -> Result<Array2<f32>> {
        let picks: Vec<Pick> = (0..examples.rows.traces() as u32).map(|trace| [trace, 0]).collect();
        let mut machine = self.machine(examples, picks.len())?;
        machine.run(Pass::Score, &picks)?;
        machine.scores()
    }

    /// Hides one stretch of the validation traces at a time. Unlike an input gradient, this
    /// gives no credit to samples whose noise the network has memorised.
    pub fn reliance(&self, data: &Dataset) -> Result<Reliance> {
        let picks = &data.validation[..data.validation.len().min(MOST_PROBED_TRACES)];
        let mut machine = self.machine(&data.examples, picks.len())?;
        let mut lead_without = |hidden: std::ops::Range<usize>| -> Result<f64> {
            let mut scaling = self.scaling.clone();
            scaling.deviation[hidden].fill(0.0);
            machine.set_scaling(&scaling)?;
            machine.run(Pass::Score, picks)?;
            let wrong = &machine.leads()?[1..];
            Ok(-wrong.iter().map(|lead| lead[0]).sum::<f64>() / (wrong.len() * picks.len()) as f64)
        };
        let (samples, whole) = (self.network.samples, lead_without(0..0)?);
        let width = samples.div_ceil(MOST_STRETCHES);
        let lost = (0..samples)
            .step_by(width)
            .map(|first| Ok(whole - lead_without(first..samples.min(first + width))?));
        Ok(Reliance { width, lost: lost.collect::<Result<_>>()? })
    }
}
