//! What an attack needs from a model that was fitted on a device with a known key.

use ndarray::Array2;
use sidelight_targets::{Model, Target};
use sidelight_traces::{Batch, SampleAxis};

use crate::{Marks, Result};

/// What a model was fitted on.
#[derive(Clone, Debug, PartialEq)]
pub struct Profiled {
    /// The intermediate value that it predicts.
    pub target: Target,
    /// Its classes: `Hw` or `Value`.
    pub model: Model,
    /// The target's bytes that it predicts.
    pub bytes: Vec<usize>,
    /// Where the samples that it takes lay in the profiling file.
    pub axis: SampleAxis,
    /// Each sample's mean over the profiling traces, against which attack traces are checked.
    pub mean: Vec<f64>,
    /// Each sample's standard deviation there.
    pub deviation: Vec<f64>,
    /// The profiling traces, on which an attack would prove nothing.
    pub marks: Marks,
}

/// Templates or a trained network.
pub trait Profile: Sync {
    /// What the model was fitted on.
    fn profiled(&self) -> Profiled;

    /// For each of `outputs`, which index the bytes: traces × classes of natural log scores, up to any constant for each trace.
    /// The batch has the profiled samples, as stored.
    fn log_scores(&self, traces: &Batch, outputs: &[usize]) -> Result<Vec<Array2<f32>>>;
}
