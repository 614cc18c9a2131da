//! An architecture laid out as device operations over one vector of parameters.
//!
//! Layer `i` reads tensor `i` and writes tensor `i + 1`. A tensor is traces × positions × channels,
//! with the channels padded to a multiple of [`LANES`]. Padding holds zeros and gets zero gradients,
//! so it stays zero with no masking. A convolution is the product of a matrix of [`Windows`] with
//! its weights, so one affine layer serves convolutions and dense layers alike.

use rand::{Rng, RngExt};

use crate::{Activation, Architecture, Error, Pooling, Result};

/// Eight values are one AVX2 vector of `f32`, and one 16-byte GPU load of bfloat16.
pub(crate) const LANES: usize = 8;
const MOST_PARAMETERS: usize = 1 << 28;

pub(crate) fn padded(count: usize) -> usize {
    count.next_multiple_of(LANES)
}

/// The stretches of a trace that a convolution reads. Those that pooling would skip are left out:
/// windows come in runs of `run` neighbours, `step` apart.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Windows {
    pub length: usize,
    pub channels: usize,
    pub count: usize,
    pub run: usize,
    pub step: usize,
    pub taps: usize,
    pub left: usize,
}

impl Windows {
    /// Where a window starts, which may be in the zeros before the trace, and its taps inside the trace.
    #[inline(always)]
    pub fn inside(&self, start: usize) -> (usize, std::ops::Range<usize>) {
        let first = self.left.saturating_sub(start);
        (start + first - self.left, first..self.taps.min(self.length + self.left - start))
    }

    /// Each window's position, before the padding is taken off.
    #[inline(always)]
    pub fn starts(&self) -> impl Iterator<Item = usize> + use<> {
        let Self { count, run, step, .. } = *self;
        let (mut group, mut within) = (0, 0);
        (0..count).map(move |_| {
            let start = group + within;
            (group, within) = if within + 1 == run { (group + step, 0) } else { (group, within + 1) };
            start
        })
    }
}

/// `activation(input · weights + bias)`. The bias is one more row after the inputs × outputs weights.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Affine {
    /// Rows for each trace.
    pub rows: usize,
    pub inputs: usize,
    pub outputs: usize,
    /// `None` where the input tensor already is the matrix.
    pub windows: Option<Windows>,
    pub activation: Option<Activation>,
    pub offset: usize,
}

/// Batch normalisation. Its parameters are four rows: scale, shift, running mean and running
/// variance. The last two have no gradient, so optimisers leave them alone.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Normalise {
    pub rows: usize,
    pub channels: usize,
    pub offset: usize,
}

impl Normalise {
    pub const EPSILON: f32 = 1e-5;
    pub const MOMENTUM: f32 = 0.1;
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Pool {
    pub length: usize,
    pub count: usize,
    pub channels: usize,
    pub pooling: Pooling,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Layer {
    Affine(Affine),
    Normalise(Normalise),
    Pool(Pool),
}

impl Layer {
    /// Its place in the parameter vector.
    pub fn parameters(&self) -> std::ops::Range<usize> {
        match *self {
            Self::Affine(Affine { inputs, outputs, offset, .. }) => offset..offset + (inputs + 1) * outputs,
            Self::Normalise(Normalise { channels, offset, .. }) => offset..offset + 4 * channels,
            Self::Pool(_) => 0..0,
        }
    }
}

/// What a device must be able to do to one batch.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Operation {
    /// Picks, shifts and scales traces, and lays their windows out as tensor 0.
    Gather,
    Forward {
        layer: usize,
        training: bool,
    },
    /// The loss, and its gradient at the logits.
    Loss,
    /// The gradients of a layer's parameters and of its input, before the activation that made that input.
    Backward {
        layer: usize,
    },
    Update,
    /// Appends the batch's log-probabilities to the scores.
    Score,
}

/// The sequences of operations that are run on batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    /// One step of the optimiser.
    Train,
    /// Log-probabilities, with batch normalisation's running statistics.
    Score,
}

/// One named array of parameters, in PyTorch's shape and order.
#[derive(Clone, Debug)]
pub struct Tensor {
    /// Such as `0.weight`, numbering the layers that have parameters.
    pub name: String,
    /// The array's shape.
    pub shape: Vec<usize>,
    offset: usize,
    /// The length, and the stride in the parameter vector, of outputs, channels and taps.
    axes: [(usize, usize); 3],
    start: Start,
}

#[derive(Clone, Copy, Debug)]
enum Start {
    Constant(f32),
    Within(f32),
}

impl Tensor {
    /// Where each element lies in the parameter vector.
    pub fn places(&self) -> impl Iterator<Item = usize> + use<> {
        let along =
            |from: usize, (length, stride): (usize, usize)| (0..length).map(move |at| from + at * stride);
        let [outputs, channels, taps] = self.axes;
        along(self.offset, outputs)
            .flat_map(move |at| along(at, channels))
            .flat_map(move |at| along(at, taps))
    }
}

/// An architecture fitted to a trace length and a number of classes.
#[derive(Clone, Debug)]
pub struct Network {
    pub(crate) samples: usize,
    pub(crate) classes: usize,
    /// How the first layer sees a trace: as one window if it is dense.
    pub(crate) input: Windows,
    pub(crate) layers: Vec<Layer>,
    /// Each tensor's values for one trace.
    pub(crate) sizes: Vec<usize>,
    pub(crate) parameters: usize,
    tensors: Vec<Tensor>,
}

impl Network {
    /// Lays an architecture out, or says why it does not fit.
    pub fn new(
        architecture: &Architecture,
        activation: Activation,
        samples: usize,
        classes: usize,
    ) -> Result<Self> {
        if samples == 0 || !(2..=256).contains(&classes) {
            return Err(Error::Invalid(format!(
                "a network needs samples and 2 to 256 classes, not {samples} and {classes}"
            )));
        }
        let input =
            Windows { length: samples, channels: 1, count: 1, run: 1, step: 1, taps: samples, left: 0 };
        let mut network =
            Self { samples, classes, input, layers: vec![], sizes: vec![], parameters: 0, tensors: vec![] };
        let (mut length, mut channels) = (samples, 1);
        let layers = architecture.0.iter().flat_map(|block| std::iter::repeat_n(block, block.repeat));
        for block in layers {
            let mut pooling = block.pooling;
            let windows = block.kernel.map(|taps| Windows {
                length,
                channels: padded(channels),
                count: length,
                run: 1,
                step: 1,
                taps,
                left: (taps - 1) / 2,
            });
            let windows = match (windows, &mut pooling) {
                (_, Some(Pooling { size, .. })) if *size > length => {
                    return Err(Error::Invalid(format!(
                        "{architecture} does not fit traces of {samples} samples: it pools {size} positions where {length} are left"
                    )));
                }
                // Batch normalisation averages over every position, so it needs them all.
                (Some(all), Some(Pooling { size, stride, .. })) if *stride > *size && !block.normalise => {
                    let kept = Windows {
                        count: ((length - *size) / *stride + 1) * *size,
                        run: *size,
                        step: *stride,
                        ..all
                    };
                    *stride = *size;
                    Some(kept)
                }
                _ => windows,
            };
            network.add_affine(windows, (length, channels), block.width, Some(activation))?;
            (length, channels) = (windows.map_or(1, |windows| windows.count), block.width);
            if block.normalise {
                network.add_normalise(length, channels);
            }
            if let Some(pooling) = pooling {
                let count = (length - pooling.size) / pooling.stride + 1;
                network.layers.push(Layer::Pool(Pool { length, count, channels: padded(channels), pooling }));
                network.sizes.push(count * padded(channels));
                length = count;
            }
        }
        network.add_affine(None, (length, channels), classes, None)?;
        Ok(network)
    }

    fn add_affine(
        &mut self,
        mut windows: Option<Windows>,
        (length, channels): (usize, usize),
        width: usize,
        activation: Option<Activation>,
    ) -> Result<()> {
        let first = self.layers.is_empty();
        let (rows, taps) = windows.map_or((1, length), |windows| (windows.count, windows.taps));
        let shape =
            if windows.is_some() { vec![width, channels, taps] } else { vec![width, channels * taps] };
        let tap_width = if first { 1 } else { padded(channels) };
        let (inputs, outputs, offset) = (padded(taps * tap_width), padded(width), self.parameters);
        if first {
            self.input = windows.take().map_or(self.input, |windows| Windows { channels: 1, ..windows });
            self.sizes.push(rows * inputs);
        }
        self.parameters = (inputs + 1).saturating_mul(outputs).saturating_add(offset);
        if self.parameters > MOST_PARAMETERS {
            return Err(Error::Invalid(format!(
                "the network would have over {MOST_PARAMETERS} parameters; choose fewer samples with --samples, or smaller layers"
            )));
        }
        let name = format!("{}.weight", self.weighted_layers());
        let axes = [(width, 1), (channels, outputs), (taps, tap_width * outputs)];
        let start = Start::Within(((channels * taps) as f32).sqrt().recip());
        self.tensors.push(Tensor { name, shape, offset, axes, start });
        self.add_vector("bias", width, offset + inputs * outputs, 0.0);
        self.layers.push(Layer::Affine(Affine { rows, inputs, outputs, windows, activation, offset }));
        self.sizes.push(rows * outputs);
        Ok(())
    }

    fn add_normalise(&mut self, rows: usize, width: usize) {
        let (channels, offset) = (padded(width), self.parameters);
        let vectors = [("weight", 1.0), ("bias", 0.0), ("running_mean", 0.0), ("running_var", 1.0)];
        for (row, (name, start)) in vectors.into_iter().enumerate() {
            self.add_vector(name, width, offset + row * channels, start);
        }
        self.parameters += vectors.len() * channels;
        self.layers.push(Layer::Normalise(Normalise { rows, channels, offset }));
        self.sizes.push(rows * channels);
    }

    fn add_vector(&mut self, name: &str, length: usize, offset: usize, start: f32) {
        let name = format!("{}.{name}", self.weighted_layers());
        let axes = [(length, 1), (1, 0), (1, 0)];
        self.tensors.push(Tensor { name, shape: vec![length], offset, axes, start: Start::Constant(start) });
    }

    fn weighted_layers(&self) -> usize {
        self.layers.iter().filter(|layer| !matches!(layer, Layer::Pool(_))).count()
    }

    /// The named parameters.
    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }

    /// The number of classes.
    pub fn classes(&self) -> usize {
        self.classes
    }

    /// The number of parameters, without padding.
    pub fn size(&self) -> usize {
        self.tensors.iter().map(|tensor| tensor.shape.iter().product::<usize>()).sum()
    }

    /// A parameter vector with weights uniform within ±1/√inputs.
    pub fn initial_parameters(&self, random: &mut impl Rng) -> Vec<f32> {
        let mut parameters = vec![0.0; self.parameters];
        for tensor in &self.tensors {
            tensor.places().for_each(|place| {
                parameters[place] = match tensor.start {
                    Start::Constant(value) => value,
                    Start::Within(bound) => bound * (2.0 * random.random::<f32>() - 1.0),
                }
            });
        }
        parameters
    }

    /// Multiplications in one trace's forward pass.
    pub(crate) fn products(&self) -> usize {
        let products = |layer: &Layer| match layer {
            Layer::Affine(affine) => affine.rows * affine.inputs * affine.outputs,
            _ => 0,
        };
        self.layers.iter().map(products).sum()
    }

    /// The activation whose output a layer reads.
    pub(crate) fn activation_before(&self, layer: usize) -> Option<Activation> {
        match self.layers[layer.checked_sub(1)?] {
            Layer::Affine(affine) => affine.activation,
            _ => None,
        }
    }

    pub(crate) fn operations(&self, pass: Pass) -> Vec<Operation> {
        let (layers, training) = (0..self.layers.len(), pass == Pass::Train);
        let mut operations = vec![Operation::Gather];
        operations.extend(layers.clone().map(|layer| Operation::Forward { layer, training }));
        if training {
            operations.push(Operation::Loss);
            operations.extend(layers.rev().map(|layer| Operation::Backward { layer }));
        }
        operations.push(if training { Operation::Update } else { Operation::Score });
        operations
    }
}
