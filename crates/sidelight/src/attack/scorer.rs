//! Each key byte's scores under a model, as many bytes at a time as the memory holds.

use ndarray::{Array2, s};
use rayon::prelude::*;
use sidelight_attack::{Profile, Scores, Subkey};
use sidelight_kernels::{read_in_parallel, spans};
use sidelight_targets::Model;
use sidelight_traces::TraceSet;

use crate::{Context, Error, Result};

/// What is kept of a trace beside its classes' scores, and what one byte's scores take by guess.
const BESIDE_BYTES: usize = 64;
const BY_GUESS_BYTES: usize = 4 * 256;

pub struct Scorer<'a> {
    pub profile: &'a dyn Profile,
    pub model: Model,
    /// The model's output for each subkey.
    pub outputs: &'a [usize],
    pub subkeys: &'a [Subkey],
    pub set: &'a dyn TraceSet,
    pub context: &'a Context<'a>,
    /// The scores that were made last, and the first of their subkeys.
    pub held: Option<(usize, Vec<Scores<'a>>)>,
}

impl<'a> Scorer<'a> {
    fn score(&self, parts: std::ops::Range<usize>) -> Result<Vec<Scores<'a>>> {
        let (traces, samples, progress) = (self.set.traces(), self.set.samples(), self.context.progress);
        let mut all: Vec<_> = parts.clone().map(|_| Array2::zeros((traces, self.model.classes()))).collect();
        progress.start("Scoring", traces as u64);
        for rows in spans(0..traces, ((4 << 20) / samples).min(4096)) {
            let batch = read_in_parallel(self.set, rows.clone(), 0..samples)?;
            let outputs = self.profile.log_scores(&batch, &self.outputs[parts.clone()])?;
            all.par_iter_mut()
                .zip(outputs)
                .for_each(|(all, output)| all.slice_mut(s![rows.clone(), ..]).assign(&output));
            progress.advance(rows.len() as u64);
            self.set.release(rows);
        }
        Ok(all
            .into_iter()
            .zip(&self.subkeys[parts])
            .map(|(all, subkey)| subkey.scores(all, self.model, 0))
            .collect())
    }

    /// Calls `visit(first, scores)` for each group of subkeys, in order. A single group is scored only once.
    pub fn each_group(&mut self, mut visit: impl FnMut(usize, &[Scores])) -> Result<()> {
        let traces = self.set.traces();
        let (each, extra) = (traces * (4 * self.model.classes() + BESIDE_BYTES), traces * BY_GUESS_BYTES);
        let at_once = self.context.memory.saturating_sub(extra) / each;
        if at_once == 0 {
            return Err(Error::Request(format!(
                "the scores of {traces} traces need {} MB: raise --memory, or attack fewer --rows",
                (each + extra).div_ceil(1_000_000)
            )));
        }
        for parts in spans(0..self.subkeys.len(), at_once) {
            let held = self.held.take().filter(|(first, _)| *first == parts.start);
            let (first, scores) =
                held.map_or_else(|| self.score(parts.clone()).map(|scores| (parts.start, scores)), Ok)?;
            visit(first, &scores);
            self.held = Some((first, scores));
        }
        Ok(())
    }
}
