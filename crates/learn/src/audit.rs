//! The GPU's work beside the processor's, one operation at a time.
//!
//! Over a whole network the two drift apart, since each rounding to bfloat16 tips later ones, and now and
//! then a ReLU or a maximum. So each operation on the processor starts from what the GPU gave that one.

use half::bf16;

use crate::cpu::Cpu;
use crate::cuda::Cuda;
use crate::network::Operation;
use crate::{Machine, Pass, Pick, Result, Scaling, Setup};

/// What one operation made on both devices, from the same input.
pub struct Comparison {
    /// The operation and its output.
    pub name: String,
    /// The GPU's values.
    pub found: Vec<f32>,
    /// The processor's.
    pub wanted: Vec<f32>,
    /// Whether the GPU keeps them in bfloat16.
    pub is_rounded: bool,
}

fn leads(machine: &dyn Machine) -> Result<Vec<f32>> {
    Ok(machine.leads()?.into_flattened().into_iter().map(|sum| sum as f32).collect())
}

impl Setup {
    /// Scores, and then trains on, each whole batch of `picks`. The examples must be on the GPU.
    pub fn audit(self, scaling: &Scaling, parameters: &[f32], picks: &[Pick]) -> Result<Vec<Comparison>> {
        let (mut gpu, mut parameters, mut all) = (Cuda::new(self.clone())?, parameters.to_vec(), Vec::new());
        let mut cpu = Cpu::new(self.clone());
        gpu.set_scaling(scaling)?;
        cpu.set_scaling(scaling)?;
        for picks in picks.chunks_exact(self.batch) {
            parameters.iter_mut().for_each(|value| *value = bf16::from_f32(*value).to_f32());
            gpu.set_parameters(&parameters)?;
            cpu.set_parameters(&parameters)?;
            for pass in [Pass::Score, Pass::Train] {
                gpu.run(pass, picks)?;
                cpu.run(pass, &[])?;
                picks.clone_into(&mut cpu.scored);
                for operation in self.network.operations(pass) {
                    cpu.execute(operation, picks);
                    all.extend(self.compare(operation, &mut cpu, &gpu, &parameters)?);
                }
            }
            parameters = gpu.parameters()?;
        }
        Ok(all)
    }

    /// Compares an operation's outputs, and leaves the GPU's in place of the processor's.
    fn compare(
        &self,
        operation: Operation,
        cpu: &mut Cpu,
        gpu: &Cuda,
        before: &[f32],
    ) -> Result<Vec<Comparison>> {
        let (last, mut all) = (self.network.layers.len(), Vec::new());
        let mut add = |what: &str, is_rounded, found: &[f32], wanted: &mut [f32]| {
            let name = format!("{operation:?} {what}");
            all.push(Comparison { name, found: found.to_vec(), wanted: wanted.to_vec(), is_rounded });
            wanted.copy_from_slice(found);
        };
        match operation {
            Operation::Gather => add("output", true, &gpu.tensor(0)?, &mut cpu.tensors[0]),
            Operation::Forward { layer, .. } => {
                add("output", layer + 1 < last, &gpu.tensor(layer + 1)?, &mut cpu.tensors[layer + 1]);
            }
            Operation::Score => {
                let [found, mut wanted] = [gpu.scores()?, cpu.scores()?].map(Vec::from_iter);
                add("scores", false, &found, &mut wanted);
                add("leads", false, &leads(gpu)?[2..], &mut leads(cpu)?[2..]);
            }
            Operation::Loss => {
                add("value", false, &[gpu.loss()?], &mut [cpu.loss()?]);
                add("gradient", true, &gpu.tensor_gradient(last)?, &mut cpu.tensor_gradients[last]);
            }
            Operation::Backward { layer } => {
                if layer > 0 {
                    add("gradient", true, &gpu.tensor_gradient(layer)?, &mut cpu.tensor_gradients[layer]);
                }
                let own = self.network.layers[layer].parameters();
                add("parameters", false, &gpu.gradients()?[own.clone()], &mut cpu.gradients[own]);
            }
            Operation::Update => {
                let moves =
                    |after: &[f32]| after.iter().zip(before).map(|(to, from)| to - from).collect::<Vec<_>>();
                add("moves", false, &moves(&gpu.parameters()?), &mut moves(&cpu.parameters));
                add("weights", true, &gpu.weights()?, &mut gpu.parameters()?);
            }
        }
        Ok(all)
    }
}
