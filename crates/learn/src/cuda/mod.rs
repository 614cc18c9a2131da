//! The operations on an NVIDIA GPU: bfloat16 tensors, `f32` sums and parameters.
//!
//! Each machine has its own queue, so machines on different threads run side by side. It records
//! each pass once as a graph, and replays that for every batch; a cursor on the GPU says which.
#![allow(unsafe_code)]

mod launch;

use std::sync::Arc;

use half::bf16;
use ndarray::Array2;
use sidelight_kernels::cuda::{self, Graph, Kernels, Memory, Program, Queue};

use crate::machine::whole_batches;
use crate::network::Layer;
use crate::rows::with_values;
use crate::{Error, Lead, Learning, Machine, Objective, Pass, Pick, Result, Rows, Scaling, Setup};

/// Every network kernel.
pub static PROGRAM: Program = Program::new(
    concat!(
        include_str!("common.cu"),
        include_str!("affine.cu"),
        include_str!("layers.cu"),
        include_str!("loss.cu")
    ),
    &[
        "gather",
        "dense_forward",
        "dense_backward",
        "convolution_forward",
        "convolution_backward",
        "sum_parts",
        "pool_forward",
        "pool_backward",
        "column_sums",
        "normalise_forward",
        "normalise_backward",
        "combine",
        "narrow",
        "update",
        "trace_losses",
        "group_losses",
        "finish_loss",
        "score",
        "leads",
    ],
);

/// Scored traces in each part of the leads' sums.
const LEAD_SHARE: usize = 128;

/// A bfloat16's bits.
type Narrow = u16;

/// Examples on the GPU, which all machines share.
pub struct Resident {
    values: Arc<Memory>,
    value_bytes: u32,
    candidates: Memory,
}

impl Resident {
    /// `twin` holds the same rows already.
    pub fn new(rows: &Rows, candidates: &Array2<u8>, twin: Option<&Self>) -> Result<Self> {
        PROGRAM.load()?;
        let queue = Queue::new()?;
        let (stored, value_bytes): (&[u8], _) = with_values!(&rows.values, values => (bytemuck::cast_slice(values), size_of_val(&values[0]) as u32));
        let values = match twin
            .map_or_else(|| queue.upload(stored).map(Arc::new), |twin| Ok(twin.values.clone()))
        {
            Err(cuda::Error::OutOfMemory) => {
                return Err(Error::Invalid(format!(
                    "networks keep their traces on the GPU, which has no room for these {} MB: choose fewer --samples or --rows",
                    stored.len().div_ceil(1_000_000)
                )));
            }
            values => values?,
        };
        Ok(Self {
            values,
            value_bytes,
            candidates: queue.upload(candidates.as_slice().expect("candidates lie in rows"))?,
        })
    }
}

/// A block that is replaced by a larger one when needed.
struct Growing {
    memory: Memory,
    bytes: usize,
}

impl Growing {
    fn new(queue: &Queue) -> Result<Self> {
        Ok(Self { memory: queue.zeros::<u8>(0)?, bytes: 0 })
    }

    /// Makes room for `count` values, and says whether the block moved.
    fn fit<T>(&mut self, queue: &Queue, count: usize) -> Result<bool> {
        let bytes = count * size_of::<T>();
        let moves = bytes > self.bytes;
        if moves {
            *self = Self { memory: queue.zeros::<u8>(bytes)?, bytes };
        }
        Ok(moves)
    }
}

pub struct Cuda {
    queue: Queue,
    kernels: Arc<Kernels>,
    /// The recorded passes, by `Pass`. They hold addresses, so they are dropped when a block moves.
    graphs: [Option<Graph>; 2],
    scaling: Memory,
    parameters: Memory,
    /// The parameters in bfloat16.
    weights: Memory,
    gradients: Memory,
    moments: [Memory; 2],
    tensors: Vec<Memory>,
    tensor_gradients: Vec<Memory>,
    /// For each layer, what batch normalisation keeps of each channel between its kernels.
    standards: Vec<Memory>,
    /// Partial sums, which live no longer than one operation.
    parts: Memory,
    class_weights: Memory,
    /// The `Cursor` of `common.cu`.
    cursor: Memory,
    /// The rows of the batch's traces.
    rows: Memory,
    losses: Memory,
    slopes: Memory,
    picks: Growing,
    scores: Growing,
    leads: Growing,
    steps: usize,
    scored: usize,
    setup: Setup,
}

impl Cuda {
    pub fn new(setup: Setup) -> Result<Self> {
        let (queue, network, batch) = (Queue::new()?, &setup.network, setup.batch);
        let if_learning = |count: usize| if setup.learning.is_some() { count } else { 0 };
        let vector = || queue.zeros::<f32>(if_learning(network.parameters));
        let (mut tensors, mut tensor_gradients, mut standards) = (Vec::new(), Vec::new(), Vec::new());
        for (index, size) in network.sizes.iter().map(|size| size * batch).enumerate() {
            let is_logits = index == network.layers.len();
            tensors.push(if is_logits { queue.zeros::<f32>(size)? } else { queue.zeros::<Narrow>(size)? });
            tensor_gradients.push(queue.zeros::<Narrow>(if index == 0 { 0 } else { if_learning(size) })?);
        }
        for layer in &network.layers {
            let channels = if let Layer::Normalise(normalise) = layer { normalise.channels } else { 0 };
            standards.push(queue.zeros::<[f32; 6]>(channels)?);
        }
        let parts = network.layers.iter().map(|layer| launch::partial_sums(layer, batch)).max();
        let class_weights = match &setup.learning {
            Some(Learning { objective: Objective::Focal { weights, .. }, .. }) => &weights[..],
            _ => &[0.0],
        };
        Ok(Self {
            kernels: PROGRAM.load()?,
            graphs: [None, None],
            scaling: queue.zeros::<f32>(2 * network.samples)?,
            parameters: queue.zeros::<f32>(network.parameters)?,
            weights: queue.zeros::<Narrow>(network.parameters)?,
            gradients: vector()?,
            moments: [vector()?, vector()?],
            tensors,
            tensor_gradients,
            standards,
            parts: queue.zeros::<f32>(if_learning(parts.unwrap_or(0)))?,
            class_weights: queue.upload(class_weights)?,
            cursor: queue.zeros::<u32>(4)?,
            rows: queue.zeros::<u32>(batch)?,
            losses: queue.zeros::<[f32; 2]>(batch)?,
            slopes: queue.zeros::<[f32; 2]>(if_learning(batch * setup.logits()))?,
            picks: Growing::new(&queue)?,
            scores: Growing::new(&queue)?,
            leads: Growing::new(&queue)?,
            steps: 0,
            scored: 0,
            queue,
            setup,
        })
    }

    fn widened(&self, memory: &Memory, count: usize) -> Result<Vec<f32>> {
        Ok(self.queue.read(memory, count)?.into_iter().map(|bits| bf16::from_bits(bits).to_f32()).collect())
    }

    /// A tensor as the last batch left it.
    pub fn tensor(&self, index: usize) -> Result<Vec<f32>> {
        let (memory, count) = (&self.tensors[index], self.setup.network.sizes[index] * self.setup.batch);
        if index == self.setup.network.layers.len() {
            Ok(self.queue.read(memory, count)?)
        } else {
            self.widened(memory, count)
        }
    }

    /// The gradient at a tensor other than the first.
    pub fn tensor_gradient(&self, index: usize) -> Result<Vec<f32>> {
        self.widened(&self.tensor_gradients[index], self.setup.network.sizes[index] * self.setup.batch)
    }

    /// The parameters as the products read them.
    pub fn weights(&self) -> Result<Vec<f32>> {
        self.widened(&self.weights, self.setup.network.parameters)
    }

    fn lead_parts(&self) -> usize {
        self.scored.div_ceil(LEAD_SHARE) * self.setup.examples.candidates.ncols()
    }
}

impl Drop for Cuda {
    /// The examples belong to another queue, and must not be freed under work that is still to run.
    fn drop(&mut self) {
        let _ = self.queue.wait();
    }
}

impl Machine for Cuda {
    fn set_scaling(&mut self, scaling: &Scaling) -> Result<()> {
        Ok(self.queue.write(&mut self.scaling, &scaling.for_rows(&self.setup.examples.rows))?)
    }

    fn set_parameters(&mut self, parameters: &[f32]) -> Result<()> {
        self.queue.write(&mut self.parameters, parameters)?;
        Ok(self.narrow()?)
    }

    fn parameters(&self) -> Result<Vec<f32>> {
        Ok(self.queue.read(&self.parameters, self.setup.network.parameters)?)
    }

    fn gradients(&self) -> Result<Vec<f32>> {
        Ok(self.queue.read(&self.gradients, self.setup.network.parameters)?)
    }

    fn run_watched(&mut self, pass: Pass, picks: &[Pick], watch: &(dyn Fn() + Sync)) -> Result<()> {
        let traces = self.setup.examples.rows.traces();
        assert!(picks.iter().all(|pick| (pick[0] as usize) < traces), "picks name traces");
        let whole = whole_batches(pass, picks, self.setup.batch);
        let batches = whole.len() / self.setup.batch;
        if self.picks.fit::<Pick>(&self.queue, whole.len())? {
            self.graphs = [None, None];
        }
        self.queue.write(&mut self.picks.memory, &whole)?;
        if pass == Pass::Train {
            self.steps = batches;
            self.queue.write(&mut self.cursor, &[0_u32; 2])?;
        } else {
            if self.scores.fit::<f32>(&self.queue, whole.len() * self.setup.network.classes)? {
                self.graphs[Pass::Score as usize] = None;
            }
            let parts = picks.len().div_ceil(LEAD_SHARE) * self.setup.examples.candidates.ncols();
            self.leads.fit::<[f32; 2]>(&self.queue, parts)?;
            self.scored = picks.len();
            self.queue.write(&mut self.cursor, &[0_u32])?;
        }
        let graph = match self.graphs[pass as usize].take() {
            Some(graph) => graph,
            None => {
                let operations = self.setup.network.operations(pass);
                self.queue
                    .record(|| operations.into_iter().try_for_each(|operation| self.execute(operation)))?
            }
        };
        for _ in 0..batches {
            watch();
            // SAFETY: no block has moved since the recording, and the picks and scores hold this many batches.
            unsafe { graph.replay() }?;
        }
        self.graphs[pass as usize] = Some(graph);
        if pass == Pass::Score && !picks.is_empty() {
            self.sum_leads()?;
        }
        Ok(())
    }

    fn loss(&self) -> Result<f32> {
        Ok(self.queue.read::<f32>(&self.cursor, 2)?[1] / self.steps as f32)
    }

    fn scores(&self) -> Result<Array2<f32>> {
        let shape = (self.scored, self.setup.network.classes);
        Ok(Array2::from_shape_vec(shape, self.queue.read(&self.scores.memory, shape.0 * shape.1)?)
            .expect("whole rows"))
    }

    fn leads(&self) -> Result<Vec<Lead>> {
        let mut leads = vec![[0.0; 2]; self.setup.examples.candidates.ncols()];
        for part in self.queue.read::<[f32; 2]>(&self.leads.memory, self.lead_parts())?.chunks(leads.len()) {
            for (lead, more) in leads.iter_mut().zip(part) {
                *lead = [lead[0] + f64::from(more[0]), lead[1] + f64::from(more[1])];
            }
        }
        Ok(leads)
    }
}
