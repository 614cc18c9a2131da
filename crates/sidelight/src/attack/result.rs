//! What an attack found.

use serde::Serialize;
use sidelight_attack::correlation::{Course, StableEffects};
use sidelight_attack::{Guessing, Information, KeyCurve};
use sidelight_targets::{Model, Target};
use sidelight_traces::{Pipeline, SampleAxis};

use super::{Method, Spec};

/// How much of the key an attack gave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// No more than guessing would.
    Nothing,
    /// Some bytes, or a rank far better than chance.
    Partial,
    /// Every byte that was attacked.
    Recovered,
}

/// What the traces alone say of a byte's best guess.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Certainty {
    /// Noise would score as high.
    None,
    /// Something leaks, but no guess stands out.
    Ambiguous,
    /// Something leaks, and several guesses explain it exactly as well.
    Tied,
    /// Its confidence is 0.99 or more.
    Sure,
}

/// One guess against the others as traces are added in the file's order.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Race {
    /// The numbers of traces.
    pub traces: Vec<usize>,
    /// The true guess, or else the best: its peak correlation, or for a profiled attack its
    /// log-likelihood a trace above the mean guess's.
    pub followed: Vec<f64>,
    /// The least and greatest of the same among the other guesses.
    pub others: Vec<[f64; 2]>,
}

/// One key byte, or one part of a user's hypotheses.
#[derive(Clone, Debug, Serialize)]
pub struct Byte {
    /// Its index in the round key.
    pub byte: usize,
    /// The best guess.
    pub guess: usize,
    /// Other guesses that score exactly as well, where something leaks.
    pub tied_with: Vec<usize>,
    /// What the traces alone say of it.
    pub certainty: Certainty,
    /// The probability that it is right, less the chances that it is noise or a ghost peak.
    pub confidence: f64,
    /// The chance that noise scores as high, corrected for all guesses, samples, bytes and targets.
    pub neg_log10_p: f64,
    /// The true byte's rank, 0 being best.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<f64>,
    /// The best guess's peak.
    #[serde(flatten)]
    pub peak: Option<Peak>,
    /// What was fitted for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<Template>,
    /// What a profiled attack learns from one trace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub perceived_information: Option<Information>,
    /// The number of traces from which the guessing entropy stays below 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traces_to_disclosure: Option<usize>,
    /// Guessing entropy and success rate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guessing: Option<Guessing>,
    /// The true guess, or else the best, at each sample.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub over_time: Option<Course>,
    /// The same against the number of traces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub over_traces: Option<Race>,
}

/// Where a guess correlates best.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Peak {
    /// The correlation's magnitude, or over several bits the root of their squares' sum.
    pub correlation: f64,
    /// The same for the second-best guess.
    pub runner_up: f64,
    /// The file's position.
    pub sample: usize,
    /// The pair's other position, at order 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub second_sample: Option<usize>,
}

/// One byte's template.
#[derive(Clone, Debug, Serialize)]
pub struct Template {
    /// The file's positions of its points of interest.
    pub points: Vec<usize>,
    /// The dimensions that LDA kept.
    pub dimensions: usize,
    /// The highest signal-to-noise ratio among the points.
    pub snr: f64,
}

/// The key that one target gave.
#[derive(Clone, Debug, Serialize)]
pub struct Recovery {
    /// `None` for a user's hypotheses.
    pub target: Option<Target>,
    /// How much of the key came out.
    pub outcome: Outcome,
    /// The best master key in hex, with `??` for bytes that were not attacked. `None` where the
    /// attacked bytes do not determine it.
    pub key: Option<String>,
    /// The best guesses themselves, likewise.
    pub round_key: String,
    /// Whether `key` encrypts a plaintext of the set to its ciphertext, where there is such a pair.
    pub verified: Option<bool>,
    /// How many keys were tried on that pair to find it, where the best guesses were not enough.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys_tried: Option<usize>,
    /// The true bytes' ranks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ranks: Option<Vec<f64>>,
    /// Bounds on log2(1 + the rank of the true key among all keys of the attacked bytes).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log2_key_rank: Option<[f64; 2]>,
    /// The size of the attacked part of the key.
    pub key_bits: f64,
    /// Each attacked byte.
    pub bytes: Vec<Byte>,
}

/// A target that was tried.
#[derive(Clone, Debug, Serialize)]
pub struct Attempt {
    /// The target.
    pub target: Option<Target>,
    /// How much it gave.
    pub outcome: Outcome,
    /// The number of bytes that were sure.
    pub sure_bytes: usize,
    /// Bounds on the true key's rank.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log2_key_rank: Option<[f64; 2]>,
}

/// The result of an attack.
#[derive(Clone, Debug, Serialize)]
pub struct Attack {
    /// The version of this layout.
    pub format: u32,
    /// What was asked for.
    pub run: Spec,
    /// The method that ran.
    pub method: Method,
    /// Its leakage model, unless the hypotheses were the user's.
    pub model: Option<Model>,
    /// 1, or 2 for centred products.
    pub order: usize,
    /// The traces that were attacked.
    pub traces: usize,
    /// The samples in each.
    pub samples: usize,
    /// Where they lie in the file.
    pub axis: SampleAxis,
    /// What was done to the traces first.
    pub preprocessing: Pipeline,
    /// The traces that templates were fitted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profiling_traces: Option<usize>,
    /// What the most successful target gave.
    #[serde(flatten)]
    pub recovery: Recovery,
    /// Every target that was tried. Those after a success are not.
    pub attempts: Vec<Attempt>,
    /// The most that any byte needs, if all were disclosed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traces_to_disclosure: Option<usize>,
    /// The whole key's rank and success rate against the number of traces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_curve: Option<KeyCurve>,
    /// The effect sizes that give up the key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stable_effects: Option<StableEffects>,
    /// What may make the result misleading.
    pub warnings: Vec<String>,
    /// What was decided or noticed on the way.
    pub notes: Vec<String>,
}

impl Attack {
    pub(super) fn new(spec: &Spec, usable: &super::Usable, recovery: Recovery) -> Self {
        Self {
            format: 1,
            run: spec.clone(),
            method: spec.chosen_method(),
            model: None,
            order: 1 + usize::from(spec.is_second_order()),
            traces: usable.rows.len(),
            samples: usable.traces.samples(),
            axis: usable.capture.axis,
            preprocessing: usable.capture.steps.clone(),
            profiling_traces: None,
            attempts: vec![recovery.attempt()],
            recovery,
            traces_to_disclosure: None,
            key_curve: None,
            stable_effects: None,
            warnings: Vec::new(),
            notes: Vec::new(),
        }
    }
}

impl Recovery {
    /// The number of bytes that are sure.
    pub fn sure_bytes(&self) -> usize {
        self.bytes.iter().filter(|byte| byte.certainty == Certainty::Sure).count()
    }

    pub(super) fn attempt(&self) -> Attempt {
        let Self { outcome, log2_key_rank, .. } = *self;
        Attempt { target: self.target.clone(), outcome, sure_bytes: self.sure_bytes(), log2_key_rank }
    }
}
