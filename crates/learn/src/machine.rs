//! What training asks of a device: to hold examples, and to run a network's operations on batches of them.

use std::sync::Arc;

use ndarray::Array2;
use sidelight_kernels::Processor;

use crate::network::padded;
use crate::{Demand, Error, Network, Objective, Optimizer, Pass, Result, Rows, Scaling, cpu, cuda};

/// The largest batch.
pub const MOST_BATCH: usize = 16_384;

/// Traces, and the class of each under every candidate explanation, resident on a device.
pub struct Examples {
    pub(crate) rows: Arc<Rows>,
    /// Traces × candidates. Candidate 0 is the truth, so column 0 holds the labels.
    pub(crate) candidates: Array2<u8>,
    pub(crate) classes: usize,
    pub(crate) resident: Option<cuda::Resident>,
}

impl Examples {
    /// Examples whose column 0 of `candidates` holds the labels, and whose other columns, 255 at
    /// most, hold the classes that wrong keys would give.
    pub fn new(
        rows: Arc<Rows>,
        candidates: Array2<u8>,
        classes: usize,
        device: Processor,
    ) -> Result<Arc<Self>> {
        Self::beside(rows, candidates, classes, device, None)
    }

    /// The same traces with other candidates. The device holds the traces only once.
    pub fn with_candidates(&self, candidates: Array2<u8>) -> Result<Arc<Self>> {
        Self::beside(self.rows.clone(), candidates, self.classes, self.device(), self.resident.as_ref())
    }

    fn beside(
        rows: Arc<Rows>,
        candidates: Array2<u8>,
        classes: usize,
        device: Processor,
        twin: Option<&cuda::Resident>,
    ) -> Result<Arc<Self>> {
        assert_eq!(candidates.nrows(), rows.traces(), "each trace has a row of candidates");
        assert!((1..=256).contains(&candidates.ncols()), "there are 1 to 256 candidates");
        assert!(candidates.iter().all(|&class| usize::from(class) < classes), "candidates name classes");
        if u32::try_from(rows.traces()).is_err() {
            return Err(Error::Invalid(format!("networks take at most {} traces", u32::MAX)));
        }
        let candidates = if candidates.is_standard_layout() {
            candidates
        } else {
            candidates.as_standard_layout().into_owned()
        };
        let resident = match device {
            Processor::Cpu => None,
            Processor::Cuda => Some(cuda::Resident::new(&rows, &candidates, twin)?),
        };
        Ok(Arc::new(Self { rows, candidates, classes, resident }))
    }

    /// Examples of plain classes, where the wrong candidates are the other classes.
    pub fn labelled(rows: Arc<Rows>, labels: &[u8], classes: usize, device: Processor) -> Result<Arc<Self>> {
        assert!(labels.iter().all(|&label| usize::from(label) < classes), "labels name classes");
        Self::new(rows, other_classes(labels, classes), classes, device)
    }

    /// The traces.
    pub fn rows(&self) -> &Rows {
        &self.rows
    }

    /// Where the examples are.
    pub fn device(&self) -> Processor {
        if self.resident.is_some() { Processor::Cuda } else { Processor::Cpu }
    }

    pub(crate) fn label(&self, trace: u32) -> usize {
        self.candidates[[trace as usize, 0]].into()
    }
}

/// A trace's row, and the number of samples by which to delay it, as an `i32`'s bits.
pub type Pick = [u32; 2];

/// How a machine learns.
#[derive(Clone, Debug)]
pub struct Learning {
    /// The loss.
    pub objective: Objective,
    /// The optimiser.
    pub optimizer: Optimizer,
    /// The learning rate.
    pub rate: f32,
}

/// Everything that is fixed for a machine's life.
#[derive(Clone)]
pub struct Setup {
    /// The network.
    pub network: Network,
    /// The data.
    pub examples: Arc<Examples>,
    /// Traces in a batch.
    pub batch: usize,
    /// `None` for a machine that only scores.
    pub learning: Option<Learning>,
}

/// Over the scored traces, for one candidate: the sum of its lead in log-probability over the truth,
/// and the sum of the lead's squares. The truth itself has the sums of its log-probability instead.
pub type Lead = [f64; 2];

/// One network with its buffers on one device.
pub trait Machine {
    /// Sets the scaling of the traces.
    fn set_scaling(&mut self, scaling: &Scaling) -> Result<()>;

    /// Sets the parameter vector.
    fn set_parameters(&mut self, parameters: &[f32]) -> Result<()>;

    /// The parameter vector.
    fn parameters(&self) -> Result<Vec<f32>>;

    /// The last training step's gradient, laid out like the parameters.
    fn gradients(&self) -> Result<Vec<f32>>;

    /// Runs a pass on each batch of `picks`. Training leaves out a last, partial batch.
    fn run(&mut self, pass: Pass, picks: &[Pick]) -> Result<()> {
        self.run_watched(pass, picks, &|| {})
    }

    /// [`run`](Self::run), which calls `watch` before each batch.
    fn run_watched(&mut self, pass: Pass, picks: &[Pick], watch: &(dyn Fn() + Sync)) -> Result<()>;

    /// The mean loss of the last training run.
    fn loss(&self) -> Result<f32>;

    /// The log-probabilities from the last scoring run, traces × classes.
    fn scores(&self) -> Result<Array2<f32>>;

    /// Each candidate's lead in the last run, which scored.
    fn leads(&self) -> Result<Vec<Lead>>;
}

impl Setup {
    /// About how much of the device's memory a machine takes, at four bytes a value.
    fn bytes(&self) -> usize {
        let (tensors, vectors) = if self.learning.is_some() { (2, 5) } else { (1, 1) };
        let values = self.network.sizes.iter().sum::<usize>().saturating_mul(self.batch * tensors);
        values.saturating_add(vectors * self.network.parameters).saturating_mul(size_of::<f32>())
    }

    /// What training for so many epochs asks of the device.
    pub fn demand(&self, epochs: usize) -> Demand {
        // A step of the optimiser takes about as long for each parameter as 60 traces' products do.
        let work = self.network.products() + 60 * self.network.parameters / self.batch;
        Demand { bytes: self.bytes(), work: work * epochs }
    }

    pub(crate) fn learning(&self) -> &Learning {
        self.learning.as_ref().expect("only a machine that learns is trained")
    }

    /// The width of a row of logits.
    pub(crate) fn logits(&self) -> usize {
        padded(self.network.classes)
    }

    /// Allocates a machine on the device that holds the examples.
    pub fn start(self, scaling: &Scaling, parameters: &[f32]) -> Result<Box<dyn Machine>> {
        let network = &self.network;
        assert_eq!((network.samples, network.classes), (self.examples.rows.samples, self.examples.classes));
        assert_eq!((scaling.mean.len(), parameters.len()), (network.samples, network.parameters));
        if !(1..=MOST_BATCH).contains(&self.batch) {
            return Err(Error::Invalid(format!(
                "a batch holds 1 to {MOST_BATCH} traces, not {}",
                self.batch
            )));
        }
        if network.sizes.iter().any(|size| size.saturating_mul(self.batch) > i32::MAX as usize) {
            return Err(Error::Invalid(
                "a layer's output for one batch passes 2^31 values; lower --batch".into(),
            ));
        }
        let mut machine: Box<dyn Machine> = match self.examples.device() {
            Processor::Cpu => Box::new(cpu::Cpu::new(self)),
            Processor::Cuda => Box::new(cuda::Cuda::new(self)?),
        };
        machine.set_scaling(scaling)?;
        machine.set_parameters(parameters)?;
        Ok(machine)
    }
}

/// Whole batches: training drops the remainder, and scoring repeats a trace to fill up.
pub(crate) fn whole_batches(pass: Pass, picks: &[Pick], batch: usize) -> Vec<Pick> {
    let length = match pass {
        Pass::Train => picks.len() / batch * batch,
        Pass::Score => picks.len().next_multiple_of(batch),
    };
    picks.iter().cycle().take(length).copied().collect()
}

/// Candidates for plain labels: each label, and then every other class.
pub(crate) fn other_classes(labels: &[u8], classes: usize) -> Array2<u8> {
    let rotated = |(trace, by): (usize, usize)| ((usize::from(labels[trace]) + by) % classes) as u8;
    Array2::from_shape_fn((labels.len(), classes), rotated)
}
