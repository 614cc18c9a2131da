//! Traces with a known key, made into a network's examples.

use std::sync::Arc;

use ndarray::Array2;
use serde::{Deserialize, Serialize};
use sidelight_attack::sets::Survey;
use sidelight_attack::templates::public_samples;
use sidelight_attack::{Marks, Profiled, Resources, Subkey};
use sidelight_kernels::cuda::Gpu;
use sidelight_learn::{Rows, Scaling, Scheduler};
use sidelight_targets::{Inputs, Model, Target};
use sidelight_traces::{Capture, Pipeline, SampleAxis};

use crate::attack::{Usable, listed};
use crate::{Context, Device, Error, Result};

impl From<sidelight_learn::Error> for Error {
    fn from(error: sidelight_learn::Error) -> Self {
        match error {
            sidelight_learn::Error::Traces(error) => Self::Traces(error),
            other => Self::Request(other.to_string()),
        }
    }
}

/// What a saved network predicts, and from what.
#[derive(Serialize, Deserialize)]
pub struct About {
    pub target: Target,
    pub model: Model,
    pub bytes: Vec<usize>,
    pub axis: SampleAxis,
    pub preprocessing: Pipeline,
}

impl About {
    pub fn new(target: &Target, model: Model, bytes: &[usize], capture: &Capture) -> Self {
        Self {
            target: target.clone(),
            model,
            bytes: bytes.to_vec(),
            axis: capture.axis,
            preprocessing: capture.steps.clone(),
        }
    }

    pub fn profiled(&self, scaling: &Scaling, marks: Marks) -> Profiled {
        let Scaling { mean, deviation } = scaling.clone();
        Profiled {
            target: self.target.clone(),
            model: self.model,
            bytes: self.bytes.clone(),
            axis: self.axis,
            mean,
            deviation,
            marks,
        }
    }
}

pub fn check_model(model: Model) -> Result<()> {
    match model {
        Model::Bits => Err(Error::Request("networks take --model hw or value".into())),
        _ => Ok(()),
    }
}

/// The GPU's name, if one is asked for. Asking first makes its absence the first error.
pub fn card(context: &Context) -> Result<Option<String>> {
    let gpu =
        (context.device == Device::Cuda).then(Gpu::get).transpose().map_err(sidelight_learn::Error::from)?;
    Ok(gpu.map(|gpu| gpu.name().to_owned()))
}

/// A capture's usable traces in memory, with the key bytes behind some bytes of a target.
pub struct Known<'a> {
    pub usable: Usable<'a>,
    pub survey: Survey,
    pub rows: Arc<Rows>,
    pub bytes: Vec<usize>,
    pub subkeys: Vec<Subkey>,
}

impl<'a> Known<'a> {
    /// Reads the traces, and takes their size off `memory`. No `bytes` means all that can be attacked.
    pub fn read(
        mut usable: Usable<'a>,
        target: &Target,
        bytes: &[usize],
        memory: &mut usize,
    ) -> Result<Self> {
        usable.require(2)?;
        let mut wanted = if bytes.is_empty() { (0..target.bytes()).collect() } else { bytes.to_vec() };
        wanted.sort_unstable();
        wanted.dedup();
        let (bytes, subkeys) = usable.subkeys(target, &wanted, !bytes.is_empty())?;
        let traces = usable.rows.len();
        // Each trace also has a row of 256 candidates.
        let needed = Rows::bytes(&*usable.traces, traces).saturating_add(256 * traces);
        *memory = memory.checked_sub(needed).ok_or_else(|| {
            Error::Request(format!(
                "networks keep their traces in memory, and these need {} MB: raise --memory, or choose fewer --samples or --rows",
                needed.div_ceil(1_000_000)
            ))
        })?;
        let survey = usable.mend(*memory)?;
        let rows = Rows::read(&*usable.traces, &(0..traces).collect::<Vec<_>>())?.into();
        Ok(Self { usable, survey, rows, bytes, subkeys })
    }

    /// Blanks the samples that leak public data, which under one key would pass for the target, and gives their levels.
    pub fn hide_public(&mut self, target: &Target, memory: usize) -> Result<Vec<(usize, f64)>> {
        let ([plaintext, ciphertext, key], usable) = (self.usable.own_inputs(), &mut self.usable);
        let (inputs, resources) =
            (Inputs::new(&plaintext, &ciphertext, &key), Resources { memory, ..Resources::default() });
        let samples = public_samples(&*usable.traces, &inputs, target, &self.bytes, resources)?;
        if !samples.is_empty() {
            usable.notes.push(format!(
                "samples hidden because they leak public data: {} ({} in all). Under one profiling key, a network that \
                 learned them would find that key in any device; --keep-public keeps them",
                listed(samples.iter().map(|&sample| usable.capture.axis.position(sample))),
                samples.len(),
            ));
        }
        if samples.len() == self.rows.samples() {
            return Err(Error::Request(usable.notes.pop().expect("there are samples")));
        }
        let levels: Vec<_> = samples.into_iter().map(|sample| (sample, self.survey.mean[sample])).collect();
        Arc::make_mut(&mut self.rows).blank(&levels);
        Ok(levels)
    }
}

/// Each trace's class under each candidate, candidate c being the true key byte ⊕ c.
pub fn candidates(subkey: &Subkey, model: Model) -> Array2<u8> {
    let truth = subkey.truth.expect("the key is known");
    let class =
        |(trace, candidate): (usize, usize)| model.class(subkey.value(trace, truth ^ candidate as u8), 0);
    Array2::from_shape_fn((subkey.operands.len(), 256), class)
}

pub fn scheduler(memory: usize, at_once: Option<std::num::NonZeroU16>, context: &Context) -> Scheduler {
    Scheduler { device: context.device.into(), memory, at_once: at_once.map(|count| count.get().into()) }
}
