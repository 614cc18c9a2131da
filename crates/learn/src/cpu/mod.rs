//! The operations on the processor, in `f32`, on the threads of the current pool.

mod affine;
mod gather;
mod loss;
mod math;
mod normalise;
mod pool;

use ndarray::{Array2, ArrayView2, s};
use rayon::prelude::*;
use sidelight_kernels::vectorized;

pub use self::loss::loss;
use self::math::{log_softmax, piece};
use crate::machine::whole_batches;
use crate::network::{LANES, Layer, Operation};
use crate::rows::with_values;
use crate::{Activation, Lead, Learning, Machine, Optimizer, Pass, Pick, Result, Scaling, Setup};

/// Values that one task streams through: few enough to stay in its core's cache.
const TASK_VALUES: usize = 1 << 15;

/// What a layer's backward pass reads and writes.
struct Backward<'a> {
    batch: usize,
    parameters: &'a [f32],
    gradients: &'a mut [f32],
    input: &'a [f32],
    /// The gradient at the layer's output.
    above: &'a [f32],
    /// The gradient at its input, before `activation`.
    below: &'a mut [f32],
    activation: Option<Activation>,
}

pub struct Cpu {
    setup: Setup,
    scaling: Vec<f32>,
    pub parameters: Vec<f32>,
    pub gradients: Vec<f32>,
    /// The optimiser's running means of the gradient and of its square.
    moments: [Vec<f32>; 2],
    steps: i32,
    pub tensors: Vec<Vec<f32>>,
    pub tensor_gradients: Vec<Vec<f32>>,
    standards: Vec<normalise::Standard>,
    losses: Vec<f32>,
    pub scored: Vec<Pick>,
    scores: Vec<f32>,
}

impl Cpu {
    pub fn new(setup: Setup) -> Self {
        let (network, learns) = (&setup.network, setup.learning.is_some());
        let zeros = |count: usize, needed: bool| vec![0.0; if needed { count } else { 0 }];
        let tensors = || network.sizes.iter().map(|size| size * setup.batch).enumerate();
        Self {
            scaling: Vec::new(),
            parameters: Vec::new(),
            gradients: zeros(network.parameters, learns),
            moments: [(); 2].map(|()| zeros(network.parameters, learns)),
            steps: 0,
            tensors: tensors().map(|(_, size)| zeros(size, true)).collect(),
            tensor_gradients: tensors().map(|(index, size)| zeros(size, learns && index > 0)).collect(),
            standards: vec![Default::default(); network.layers.len()],
            losses: Vec::new(),
            scored: Vec::new(),
            scores: Vec::new(),
            setup,
        }
    }

    pub fn execute(&mut self, operation: Operation, picks: &[Pick]) {
        let Setup { network, examples, batch, .. } = &self.setup;
        let last = network.layers.len();
        match operation {
            Operation::Gather => with_values!(&examples.rows.values, values => {
                gather::gather(network.input, values, &self.scaling, picks, &mut self.tensors[0])
            }),
            Operation::Forward { layer, training } => {
                let [input, output] = self.tensors.get_disjoint_mut([layer, layer + 1]).expect("two tensors");
                match &network.layers[layer] {
                    Layer::Affine(affine) => affine::forward(affine, *batch, &self.parameters, input, output),
                    Layer::Pool(pool) => pool::forward(pool, *batch, input, output),
                    Layer::Normalise(normalise) => {
                        self.standards[layer] = normalise::forward(
                            normalise,
                            *batch,
                            training,
                            &mut self.parameters,
                            input,
                            output,
                        );
                    }
                }
            }
            Operation::Loss => {
                let (objective, gradient) =
                    (&self.setup.learning().objective, &mut self.tensor_gradients[last]);
                let (candidates, logits) = (examples.candidates.view(), &mut self.tensors[last]);
                self.losses.push(loss(objective, candidates, examples.classes, picks, logits, gradient));
            }
            Operation::Backward { layer } => {
                let [below, above] =
                    self.tensor_gradients.get_disjoint_mut([layer, layer + 1]).expect("two tensors");
                let step = Backward {
                    batch: *batch,
                    parameters: &self.parameters,
                    gradients: &mut self.gradients,
                    input: &self.tensors[layer],
                    above,
                    below,
                    activation: network.activation_before(layer),
                };
                match &network.layers[layer] {
                    Layer::Affine(affine) => affine::backward(affine, step),
                    Layer::Pool(pool) => pool::backward(pool, &self.tensors[layer + 1], step),
                    Layer::Normalise(normalise) => {
                        normalise::backward(normalise, &self.standards[layer], step)
                    }
                }
            }
            Operation::Update => self.update(),
            Operation::Score => {
                let width = self.setup.logits();
                self.tensors[last].par_chunks_mut(piece(*batch, 64) * width).for_each(|rows| {
                    let mut probabilities = vec![0.0; width];
                    vectorized(
                        #[inline(always)]
                        || {
                            for logits in rows.chunks_mut(width) {
                                log_softmax(logits, &mut probabilities, network.classes);
                            }
                        },
                    );
                });
                self.scores.extend_from_slice(&self.tensors[last]);
            }
        }
    }

    fn update(&mut self) {
        let Learning { optimizer, rate, .. } = *self.setup.learning();
        self.steps = self.steps.saturating_add(1);
        let (mean_decay, square_decay) = optimizer.decays();
        // Adam makes up for its moments having started at zero. RMSprop is Adam with neither that nor momentum.
        let filled = |decay: f32| {
            if mean_decay.is_some() { (1.0 - f64::from(decay).powi(self.steps)) as f32 } else { 1.0 }
        };
        let mean_decay = mean_decay.unwrap_or(0.0);
        let (rate, unbias) = (rate / filled(mean_decay), filled(square_decay).sqrt().recip());
        let [means, squares] = &mut self.moments;
        let size = piece(self.parameters.len(), TASK_VALUES).next_multiple_of(2 * LANES);
        let tasks = (
            self.parameters.par_chunks_mut(size),
            self.gradients.par_chunks(size),
            means.par_chunks_mut(size),
            squares.par_chunks_mut(size),
        );
        tasks.into_par_iter().for_each(|(parameters, gradients, means, squares)| {
            vectorized(
                #[inline(always)]
                move || {
                    // The moments of a dead neuron would decay into denormals, which are slow.
                    let flushed = |value: f32| if value.abs() < 1e-30 { 0.0 } else { value };
                    for (((parameter, &gradient), mean), square) in
                        parameters.iter_mut().zip(gradients).zip(means).zip(squares)
                    {
                        let gradient = if gradient.abs() < 1e-17 { 0.0 } else { gradient };
                        *mean = flushed(mean_decay * *mean + (1.0 - mean_decay) * gradient);
                        *square =
                            flushed(square_decay * *square + (1.0 - square_decay) * gradient * gradient);
                        *parameter -= rate * *mean / (square.sqrt() * unbias + Optimizer::EPSILON);
                    }
                },
            );
        });
    }
}

impl Machine for Cpu {
    fn set_scaling(&mut self, scaling: &Scaling) -> Result<()> {
        self.scaling = scaling.for_rows(&self.setup.examples.rows);
        Ok(())
    }

    fn set_parameters(&mut self, parameters: &[f32]) -> Result<()> {
        parameters.clone_into(&mut self.parameters);
        Ok(())
    }

    fn parameters(&self) -> Result<Vec<f32>> {
        Ok(self.parameters.clone())
    }

    fn gradients(&self) -> Result<Vec<f32>> {
        Ok(self.gradients.clone())
    }

    fn run_watched(&mut self, pass: Pass, picks: &[Pick], watch: &(dyn Fn() + Sync)) -> Result<()> {
        match pass {
            Pass::Train => self.losses.clear(),
            Pass::Score => {
                self.scores.clear();
                picks.clone_into(&mut self.scored);
            }
        }
        let (operations, batch) = (self.setup.network.operations(pass), self.setup.batch);
        // From inside the pool, handing out a task wakes no sleeping caller.
        rayon::scope(|_| {
            for picks in whole_batches(pass, picks, batch).chunks(batch) {
                watch();
                operations.iter().for_each(|&operation| self.execute(operation, picks));
            }
        });
        Ok(())
    }

    fn loss(&self) -> Result<f32> {
        Ok(self.losses.iter().sum::<f32>() / self.losses.len() as f32)
    }

    fn scores(&self) -> Result<Array2<f32>> {
        let scores = ArrayView2::from_shape((self.scored.len(), self.setup.logits()), &self.scores);
        Ok(scores.expect("whole batches were scored").slice(s![.., ..self.setup.network.classes]).to_owned())
    }

    fn leads(&self) -> Result<Vec<Lead>> {
        let candidates = &self.setup.examples.candidates;
        let mut leads = vec![[0.0; 2]; candidates.ncols()];
        for (pick, scores) in self.scored.iter().zip(self.scores.chunks(self.setup.logits())) {
            let classes = candidates.row(pick[0] as usize).to_slice().expect("rows are whole");
            let mut rival = 0.0;
            for ([sum, squares], &class) in leads.iter_mut().zip(classes) {
                let lead = f64::from(scores[usize::from(class)] - rival);
                (*sum, *squares, rival) =
                    (*sum + lead, *squares + lead * lead, scores[usize::from(classes[0])]);
            }
        }
        Ok(leads)
    }
}
