//! The pass for a user's own hypotheses: a matrix product of standardised predictions and traces.

use std::array::from_fn;

use ndarray::{Array2, Axis, s};
use rayon::prelude::*;
use sidelight_kernels::linalg::product_f32;
use sidelight_kernels::spans;
use sidelight_traces::TraceSet;

use super::{Coverage, LANES, Lanes, Strip, Visit};
use crate::sets::{Set, Survey, select, standardised};
use crate::{Error, Resources, Result};

const BLOCK_ROWS: usize = 1024;

/// The leakage that each candidate of each key part predicts for each trace.
#[derive(Clone)]
pub struct Table<'a> {
    /// Traces × (parts · candidates).
    pub predictions: Set<'a>,
    /// The number of candidates for each part.
    pub candidates: usize,
    /// The parts to attack.
    pub parts: Vec<usize>,
}

impl Table<'_> {
    pub(super) fn rows(&self, rows: &[usize]) -> Self {
        Self { predictions: select(&self.predictions, rows), ..self.clone() }
    }

    /// Refuses predictions that are not finite, or that are the same for every trace.
    pub fn check(&self, memory: usize) -> Result<()> {
        let Survey { deviation, damaged, .. } = Survey::of(&*self.predictions, memory)?;
        let is_constant = |part: &&usize| {
            deviation[*part * self.candidates..][..self.candidates].iter().all(|&spread| spread == 0.0)
        };
        if !damaged.is_empty() {
            Err(Error::Invalid(format!(
                "the hypotheses of {} candidates are NaN or infinite in some trace",
                damaged.len()
            )))
        } else if let Some(part) = self.parts.iter().find(is_constant) {
            Err(Error::Invalid(format!("the hypothesis for part {part} does not vary from trace to trace")))
        } else {
            Ok(())
        }
    }

    pub(super) fn scan(&self, set: &dyn TraceSet, resources: Resources, visit: Visit) -> Result<Coverage> {
        let (predicted, measured) =
            (Survey::of(&*self.predictions, resources.memory)?, Survey::of(set, resources.memory)?);
        let root = (set.traces() as f64).sqrt();
        let mut norms: Vec<f64> = measured.deviation.iter().map(|deviation| deviation * root).collect();
        measured.damaged.iter().for_each(|&sample| norms[sample] = f64::NAN);
        let scale: Vec<f64> =
            norms.iter().map(|norm| if norm.is_normal() { norm.recip() } else { 0.0 }).collect();
        let predicted_scale: Vec<f64> = predicted.scale().iter().map(|scale| scale / root).collect();

        let guesses = self.parts.len() * self.candidates;
        let width = (resources.memory / 4).min(128 << 20) / (4 * guesses + 12 * BLOCK_ROWS);
        for window in spans(0..set.samples(), width.max(1).next_multiple_of(LANES)) {
            let mut products = Array2::zeros((guesses, window.len()));
            // Each task has its own rows of the products, so a single part still fills the threads.
            let share = self.candidates.div_ceil(rayon::current_num_threads().div_ceil(self.parts.len()));
            for rows in spans(0..set.traces(), BLOCK_ROWS) {
                let batch = set.read(rows.clone(), window.clone())?;
                let traces = standardised(&batch, &measured.mean[window.start..], &scale[window.start..]);
                let parts =
                    products.axis_chunks_iter_mut(Axis(0), self.candidates).into_par_iter().zip(&self.parts);
                parts.try_for_each(|(mut products, part)| {
                    let first = part * self.candidates;
                    let batch = self.predictions.read(rows.clone(), first..first + self.candidates)?;
                    let predictions =
                        standardised(&batch, &predicted.mean[first..], &predicted_scale[first..]);
                    (products.axis_chunks_iter_mut(Axis(0), share).into_par_iter())
                        .zip(predictions.axis_chunks_iter(Axis(1), share))
                        .for_each(|(products, predictions)| {
                            product_f32(products, true, predictions.t(), traces.view())
                        });
                    Ok::<_, Error>(())
                })?;
                (resources.advance)((rows.len() * window.len()) as u64);
                set.release(rows);
            }
            for (part, products) in products.axis_chunks_iter(Axis(0), self.candidates).enumerate() {
                let inverse_norms = &predicted_scale[self.parts[part] * self.candidates..][..self.candidates];
                let inverse_norms: Vec<f32> = inverse_norms.iter().map(|&scale| scale as f32).collect();
                for columns in spans(window.clone(), LANES) {
                    let strip =
                        products.slice(s![.., columns.start - window.start..columns.end - window.start]);
                    let lanes =
                        |row: ndarray::ArrayView1<f32>| from_fn(|lane| row.get(lane).copied().unwrap_or(0.0));
                    let correlations: Vec<Lanes> = strip.outer_iter().map(lanes).collect();
                    let (trace_norms, correlations) = (&norms[columns.clone()], &correlations);
                    visit(&Strip { part, columns, correlations, trace_norms, inverse_norms: &inverse_norms });
                }
            }
        }
        Ok(Coverage::of(&norms))
    }
}
