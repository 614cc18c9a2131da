//! Each operation as kernel launches. The arguments' order and types are those in the `.cu` files.

use sidelight_kernels::cuda::{Memory, Result};

use super::{Cuda, LEAD_SHARE, Narrow, Resident};
use crate::loss::LEAST_LOG_PROBABILITY;
use crate::network::{Affine, LANES, Layer, Normalise, Operation, Pool, Windows};
use crate::{Activation, Objective, Optimizer, Scaling};

const THREADS: usize = 256;
const WARP: usize = 32;
const PRODUCT_THREADS: usize = 128;
const TILE: (usize, usize) = (128, 64);

/// Launches `name` on blocks of threads, or on `THREADS` a block for a count of threads.
macro_rules! launch {
    ($machine:expr, $name:expr, threads $count:expr; $($argument:expr),+) => {
        launch!($machine, $name, usize::div_ceil($count, THREADS), THREADS; $($argument),+)
    };
    ($machine:expr, $name:expr, $blocks:expr, $threads:expr; $($argument:expr),+) => {{
        let (name, blocks, threads) = ($name, $blocks, $threads as u32);
        let arguments: &[&dyn sidelight_kernels::cuda::Argument] = &[$(&$argument),+];
        // SAFETY: each call below lists its kernel's parameters. The blocks that they name were sized
        // from the same network and batch, and the machine waits for its queue before it frees them.
        unsafe { $machine.queue.launch(&$machine.kernels, name, blocks, threads, arguments) }
    }};
}

fn words<const N: usize>(values: [usize; N]) -> [u32; N] {
    values.map(|value| value as u32)
}

fn code(activation: Option<Activation>) -> u32 {
    activation.map_or(0, |activation| activation as u32)
}

fn at<T>(memory: &Memory, offset: usize) -> u64 {
    memory.address() + (offset * size_of::<T>()) as u64
}

fn tiles(rows: usize, columns: usize) -> usize {
    rows.div_ceil(TILE.0) * columns.div_ceil(TILE.1)
}

fn window_words(windows: Windows) -> [u32; 7] {
    let Windows { length, channels, count, run, step, taps, left } = windows;
    words([length, channels, count, run, step, taps, left])
}

fn affine_words(layer: &Affine, batch: usize) -> [u32; 10] {
    let mut all = words([layer.rows * batch, layer.inputs, layer.outputs, 0, 0, 0, 0, 0, 0, 0]);
    all[3..].copy_from_slice(&layer.windows.map_or([0; 7], window_words));
    all
}

/// The rows in each part of a weight gradient, and the number of parts.
fn weight_parts(layer: &Affine, batch: usize) -> (usize, usize) {
    let rows = layer.rows * batch;
    let share = rows.div_ceil(256).max(1024).next_multiple_of(WARP);
    (share, rows.div_ceil(share))
}

fn normalise_words(layer: &Normalise, batch: usize) -> [u32; 3] {
    words([layer.rows * batch, layer.channels, (layer.rows * batch).div_ceil(8 * THREADS).min(64)])
}

fn pool_words(layer: &Pool) -> [u32; 6] {
    let Pool { length, count, channels, pooling } = *layer;
    words([length, count, channels / LANES, pooling.size, pooling.stride, pooling.max.into()])
}

/// The floats that a layer's partial sums take.
pub fn partial_sums(layer: &Layer, batch: usize) -> usize {
    match layer {
        Layer::Affine(affine) => match weight_parts(affine, batch) {
            (_, 1) => 0,
            (_, parts) => parts * (affine.inputs + 1) * affine.outputs,
        },
        Layer::Normalise(normalise) => 2 * normalise.channels * normalise_words(normalise, batch)[2] as usize,
        Layer::Pool(_) => 0,
    }
}

impl Cuda {
    fn resident(&self) -> &Resident {
        self.setup.examples.resident.as_ref().expect("the examples are on the GPU")
    }

    fn vectors(&self, tensor: usize) -> usize {
        self.setup.network.sizes[tensor] * self.setup.batch / LANES
    }

    fn batch_words(&self, traces: usize) -> [u32; 4] {
        words([
            traces,
            self.setup.network.classes,
            self.setup.logits(),
            self.setup.examples.candidates.ncols(),
        ])
    }

    /// A layer's terms for `combine`, and its means and factors.
    fn standards(&self, index: usize, layer: &Normalise) -> (u64, u64) {
        (self.standards[index].address(), at::<[f32; 4]>(&self.standards[index], layer.channels))
    }

    pub(super) fn execute(&self, operation: Operation) -> Result<()> {
        let (network, batch, cursor) = (&self.setup.network, self.setup.batch, self.cursor.address());
        match operation {
            Operation::Gather => launch!(self, "gather", threads self.vectors(0);
                self.vectors(0) as u32, window_words(network.input), batch as u32, self.resident().value_bytes,
                Scaling::LIMIT, self.resident().values.address(), self.scaling.address(),
                self.picks.memory.address(), cursor, self.rows.address(), self.tensors[0].address()),
            Operation::Forward { layer, training } => self.forward(layer, training),
            Operation::Loss => self.losses(),
            Operation::Backward { layer } => self.backward(layer),
            Operation::Update => {
                let learning = self.setup.learning();
                let ((mean_decay, square_decay), quads) =
                    (learning.optimizer.decays(), network.parameters / 4);
                launch!(self, "update", threads quads;
                    quads as u32, learning.rate, mean_decay.unwrap_or(0.0), square_decay, Optimizer::EPSILON, cursor,
                    self.gradients.address(), self.moments[0].address(), self.moments[1].address(),
                    self.parameters.address(), self.weights.address())
            }
            Operation::Score => launch!(self, "score", threads batch * WARP;
                self.batch_words(batch), self.tensors[network.layers.len()].address(), cursor, self.scores.memory.address()),
        }
    }

    fn forward(&self, index: usize, training: bool) -> Result<()> {
        let (batch, vectors) = (self.setup.batch, self.vectors(index + 1));
        let (input, output) = (self.tensors[index].address(), self.tensors[index + 1].address());
        match &self.setup.network.layers[index] {
            Layer::Affine(layer) => {
                let name = if layer.windows.is_some() { "convolution_forward" } else { "dense_forward" };
                let bias = at::<f32>(&self.parameters, layer.offset + layer.inputs * layer.outputs);
                launch!(self, name, tiles(layer.rows * batch, layer.outputs), PRODUCT_THREADS;
                    affine_words(layer, batch), code(layer.activation), input, at::<Narrow>(&self.weights, layer.offset), bias, output)
            }
            Layer::Pool(layer) => {
                launch!(self, "pool_forward", threads vectors; vectors as u32, pool_words(layer), input, output)
            }
            Layer::Normalise(layer) => {
                let (terms, standards) = self.standards(index, layer);
                if training {
                    self.column_sums(layer, input, input)?;
                }
                launch!(self, "normalise_forward", threads layer.channels;
                    normalise_words(layer, batch), u32::from(training), Normalise::EPSILON, Normalise::MOMENTUM,
                    self.parts.address(), at::<f32>(&self.parameters, layer.offset), standards, terms)?;
                launch!(self, "combine", threads vectors; vectors as u32, layer.channels as u32, code(None), terms, input, input, output)
            }
        }
    }

    fn column_sums(&self, layer: &Normalise, left: u64, right: u64) -> Result<()> {
        let shape = normalise_words(layer, self.setup.batch);
        launch!(self, "column_sums", layer.channels / LANES * shape[2] as usize, THREADS; shape, left, right, self.parts.address())
    }

    fn backward(&self, index: usize) -> Result<()> {
        let (batch, vectors, input) = (self.setup.batch, self.vectors(index), self.tensors[index].address());
        let (below, above) =
            (self.tensor_gradients[index].address(), self.tensor_gradients[index + 1].address());
        let activation = code(self.setup.network.activation_before(index));
        match &self.setup.network.layers[index] {
            Layer::Affine(layer) => {
                let ((share, parts), size) = (weight_parts(layer, batch), (layer.inputs + 1) * layer.outputs);
                let (name, input_tiles) = match layer.windows {
                    Some(windows) => {
                        ("convolution_backward", tiles(windows.length * batch, windows.channels))
                    }
                    None => ("dense_backward", if index == 0 { 0 } else { tiles(batch, layer.inputs) }),
                };
                let gradients = at::<f32>(&self.gradients, layer.offset);
                let sums = if parts == 1 { gradients } else { self.parts.address() };
                launch!(self, name, parts * tiles(layer.inputs + 1, layer.outputs) + input_tiles, PRODUCT_THREADS;
                    affine_words(layer, batch), activation, share as u32, input, at::<Narrow>(&self.weights, layer.offset),
                    above, sums, below)?;
                if parts > 1 {
                    launch!(self, "sum_parts", threads size; size as u32, parts as u32, sums, gradients)?;
                }
                Ok(())
            }
            Layer::Pool(layer) => launch!(self, "pool_backward", threads vectors;
                vectors as u32, pool_words(layer), activation, input, self.tensors[index + 1].address(), above, below),
            Layer::Normalise(layer) => {
                let (terms, standards) = self.standards(index, layer);
                self.column_sums(layer, above, input)?;
                launch!(self, "normalise_backward", threads layer.channels;
                    normalise_words(layer, batch), self.parts.address(), at::<f32>(&self.parameters, layer.offset),
                    standards, at::<f32>(&self.gradients, layer.offset), terms)?;
                launch!(self, "combine", threads vectors; vectors as u32, layer.channels as u32, activation, terms, above, input, below)
            }
        }
    }

    fn losses(&self) -> Result<()> {
        let (batch, last) = (self.setup.batch, self.setup.network.layers.len());
        let (shape, candidates, rows) =
            (self.batch_words(batch), self.resident().candidates.address(), self.rows.address());
        let (logits, losses, slopes) =
            (self.tensors[last].address(), self.losses.address(), self.slopes.address());
        let of_traces = |kind: u32, constant: f32, shuffles: u32| {
            launch!(self, "trace_losses", threads batch * WARP;
                shape, kind, constant, shuffles, LEAST_LOG_PROBABILITY, self.class_weights.address(), candidates, rows,
                logits, losses, slopes)
        };
        let objective = &self.setup.learning().objective;
        match *objective {
            Objective::Absolute => of_traces(0, 0.0, 0),
            Objective::Squared => of_traces(1, 0.0, 0),
            Objective::Focal { gamma, shuffles: None, .. } => of_traces(2, gamma, 0),
            Objective::Focal { gamma, shuffles: Some(shuffles), .. } => of_traces(3, gamma, shuffles),
            Objective::Ranking { slope } => of_traces(4, slope, 0),
            Objective::GuessingEntropy { slope, group } => {
                let group = batch.min(group as usize);
                launch!(self, "group_losses", batch.div_ceil(group), THREADS; shape, slope, group as u32, candidates, rows, logits, losses, slopes)
            }
        }?;
        let is_ratio = matches!(objective, Objective::Focal { shuffles: Some(_), .. });
        launch!(self, "finish_loss", threads self.vectors(last);
            shape, u32::from(is_ratio), losses, slopes, self.cursor.address(), self.tensor_gradients[last].address())
    }

    pub(super) fn narrow(&self) -> Result<()> {
        let quads = self.setup.network.parameters / 4;
        launch!(self, "narrow", threads quads; quads as u32, self.parameters.address(), self.weights.address())
    }

    pub(super) fn sum_leads(&self) -> Result<()> {
        launch!(self, "leads", self.scored.div_ceil(LEAD_SHARE), THREADS;
            self.batch_words(self.scored), LEAD_SHARE as u32, self.resident().candidates.address(),
            self.picks.memory.address(), self.scores.memory.address(), self.leads.memory.address())
    }
}
