//! Scores from a model that ran elsewhere.

use ndarray::{Array2, ArrayView2};
use serde::{Deserialize, Serialize};
use sidelight_attack::{Guessing, Orderings, Profile, Profiled, Scores, key_rank};
use sidelight_targets::Model;
use sidelight_traces::{Batch, Capture};

use super::Spec;
use super::leakage::MOST_BITS;
use super::spec::MOST_ORDERINGS;
use crate::{Error, Result};

/// What a model's scores are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scale {
    /// Logits, or natural logarithms of probabilities or likelihoods
    #[value(alias = "logits")]
    #[serde(alias = "logits")]
    Logs,
    /// Probabilities or likelihoods
    Probabilities,
}

impl Scale {
    /// Natural logarithms, each trace's best being 0.
    fn logs(self, scores: &Batch) -> sidelight_attack::Result<Array2<f32>> {
        let mut scores = scores.to_f64();
        let refuse = |cause: &str| Err(sidelight_attack::Error::Invalid(cause.into()));
        let are_positive = scores.iter().all(|&score| score >= 0.0);
        match self {
            _ if scores.iter().any(|score| score.is_nan()) => return refuse("some of the scores are NaN"),
            Self::Logs if are_positive && scores.outer_iter().all(|row| (row.sum() - 1.0).abs() < 0.01) => {
                return refuse("each trace's scores add up to 1, so they are probabilities and not logs");
            }
            Self::Logs => {}
            Self::Probabilities if are_positive => scores.mapv_inplace(f64::ln),
            Self::Probabilities => {
                return refuse("some scores are negative, so they are logs and not probabilities");
            }
        }
        for mut row in scores.rows_mut() {
            let best = row.fold(f64::NEG_INFINITY, |best, &score| best.max(score));
            row.mapv_inplace(|score| if score == best { 0.0 } else { score - best });
        }
        Ok(scores.mapv(|score| score as f32))
    }
}

/// A model whose "traces" are its scores already.
pub(super) struct Outside {
    profiled: Profiled,
    scale: Scale,
}

impl Outside {
    pub fn new(spec: &Spec, scale: Scale, capture: &Capture) -> Result<Self> {
        let (target, columns) = (spec.targets.first().cloned().unwrap_or_default(), capture.traces.samples());
        let bytes = spec.bytes_among(0..target.bytes());
        let fits = |model: &Model| model.classes() * bytes.len() == columns;
        let model = [Model::Hw, Model::Value].into_iter().find(fits).ok_or_else(|| {
            Error::Request(format!(
                "each trace has {columns} scores, which is not 9 (hw) or 256 (value) for each of {} bytes: \
                 say which bytes the model predicts with --byte",
                bytes.len()
            ))
        })?;
        let (mean, deviation, marks) = (vec![0.0; columns], vec![0.0; columns], Default::default());
        Ok(Self {
            profiled: Profiled { target, model, bytes, axis: capture.axis, mean, deviation, marks },
            scale,
        })
    }
}

impl Profile for Outside {
    fn profiled(&self) -> Profiled {
        self.profiled.clone()
    }

    fn log_scores(&self, scores: &Batch, outputs: &[usize]) -> sidelight_attack::Result<Vec<Array2<f32>>> {
        let classes = self.profiled.model.classes();
        let own = |output: usize| scores.slice(0..scores.rows(), output * classes..(output + 1) * classes);
        outputs.iter().map(|&output| self.scale.logs(&own(output))).collect()
    }
}

/// The true candidate's rank against the number of traces, from scores as traces × candidates.
pub fn guessing_entropy(
    scores: ArrayView2<f32>,
    scale: Scale,
    truth: usize,
    orderings: &Orderings,
) -> Result<Guessing> {
    if scores.is_empty() || truth >= scores.ncols() {
        return Err(Error::Request(format!(
            "scores are traces × candidates, and those of shape {:?} have no candidate {truth}",
            scores.shape()
        )));
    } else if !(1..=MOST_ORDERINGS).contains(&orderings.count) || orderings.traces == Some(0) {
        return Err(Error::Request(format!("there are 1 to {MOST_ORDERINGS} orderings, of 1 trace or more")));
    }
    Ok(Scores::new(scale.logs(&scores.into())?).guessing(truth, orderings))
}

/// Bounds on log₂(1 + the true key's rank), from log scores as parts × candidates, and each part's true candidate.
pub fn log2_key_rank(scores: ArrayView2<f64>, truth: &[usize]) -> Result<[f64; 2]> {
    let (parts, candidates) = scores.dim();
    let cause = if parts == 0 || truth.len() != parts || truth.iter().any(|&truth| truth >= candidates) {
        format!(
            "scores for {parts} parts of {candidates} candidates need a key of {parts} numbers below {candidates}"
        )
    } else if parts as f64 * (candidates as f64).log2() > MOST_BITS {
        format!("a key has at most {MOST_BITS} bits")
    } else if scores.iter().any(|score| score.is_nan()) {
        "some of the scores are NaN".into()
    } else {
        return Ok(rank_in_bits(&scores.outer_iter().map(|part| part.to_vec()).collect::<Vec<_>>(), truth));
    };
    Err(Error::Request(cause))
}

pub(super) fn rank_in_bits(scores: &[impl AsRef<[f64]>], truth: &[usize]) -> [f64; 2] {
    key_rank(scores, truth, 0.25).map(|rank| (1.0 + rank).log2())
}
