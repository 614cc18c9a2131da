//! The losses and optimisers by name, and the forms in which devices compute them.

use serde::{Deserialize, Serialize};

/// A loss function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Loss {
    /// Mean absolute error of the probabilities
    Mae,
    /// Mean squared error of the probabilities
    Mse,
    /// Categorical cross-entropy
    Cce,
    /// Focal loss
    Focal,
    /// Cross-entropy ratio
    Cer,
    /// Ranking loss
    Rkl,
    /// Focal loss ratio
    #[default]
    Flr,
    /// Focal loss ratio, with rare classes weighted up
    FlrBalanced,
    /// Focal loss ratio, with gamma and the class weights searched
    FlrOptimized,
    /// A smooth guessing entropy over groups of traces
    Ge,
}

// The constants inside the losses, each read by those that have it. A doc comment would replace the help.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default)]
pub struct Tuning {
    /// How strongly the focal losses favour hard traces
    #[arg(long, default_value_t = Self::default().gamma)]
    pub gamma: f32,
    /// For flr-optimized: each class weighs its count to the minus this power
    #[arg(long, default_value_t = Self::default().balance, value_name = "POWER")]
    pub balance: f32,
    /// Label shuffles in a ratio loss's denominator; 0 takes the exact mean over all shuffles
    #[arg(long, default_value_t = Self::default().shuffles, value_name = "N")]
    pub shuffles: u32,
    /// The slope of the sigmoid in rkl and ge
    #[arg(long, default_value_t = Self::default().slope)]
    pub slope: f32,
    /// Traces in each group of the ge loss
    #[arg(long, default_value_t = Self::default().group, value_name = "N")]
    pub group: u32,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { gamma: 2.0, balance: 0.0, shuffles: 0, slope: 1.0, group: 10 }
    }
}

/// A ratio's denominator counts no probability below 10⁻⁷, or it could grow without bound.
pub(crate) const LEAST_LOG_PROBABILITY: f32 = -16.118_095;
const FOCAL_ALPHA: f32 = 0.25;
const BALANCE_BETA: f64 = 0.999;

/// A loss with its constants filled in. `p` is the softmax of the logits and `y` the label.
#[derive(Clone, Debug, PartialEq)]
pub enum Objective {
    /// The mean over classes of |p − onehot(y)|.
    Absolute,
    /// The mean over classes of (p − onehot(y))².
    Squared,
    /// −weight(y) (1 − p(y))^γ ln p(y).
    Focal {
        /// γ.
        gamma: f32,
        /// Each class's weight.
        weights: Vec<f32>,
        /// Divides by the same with shuffled labels. A batch is in random order already, so shuffle
        /// `j` is a rotation by `j`; 0 shuffles stands for all rotations, the exact expectation.
        shuffles: Option<u32>,
    },
    /// Σ over wrong classes c of log₂(1 + exp(slope · (logit(c) − logit(y)))).
    Ranking {
        /// The sigmoid's slope.
        slope: f32,
    },
    /// Σ over wrong candidates of sigmoid(slope · (its lead over the true one in a group) / √traces).
    GuessingEntropy {
        /// The sigmoid's slope.
        slope: f32,
        /// Traces in a group. A batch's last group may be smaller, and weighs less.
        group: u32,
    },
}

impl Loss {
    /// The loss for training traces with these class counts.
    pub fn objective(self, tuning: Tuning, counts: &[usize]) -> Objective {
        let Tuning { gamma, balance, shuffles, slope, group } = tuning;
        let focal = |gamma, shuffles, weight: &dyn Fn(f64) -> f64| {
            let weights = counts.iter().map(|&count| weight(count.max(1) as f64) as f32).collect();
            Objective::Focal { gamma, weights, shuffles }
        };
        match self {
            Self::Mae => Objective::Absolute,
            Self::Mse => Objective::Squared,
            Self::Cce => focal(0.0, None, &|_| 1.0),
            Self::Focal => focal(gamma, None, &|_| FOCAL_ALPHA.into()),
            Self::Cer => focal(0.0, Some(shuffles), &|_| 1.0),
            Self::Flr => focal(gamma, Some(shuffles), &|_| FOCAL_ALPHA.into()),
            Self::FlrBalanced => {
                focal(gamma, Some(shuffles), &|count| (1.0 - BALANCE_BETA) / (1.0 - BALANCE_BETA.powf(count)))
            }
            Self::FlrOptimized => focal(gamma, Some(shuffles), &|count| count.powf((-balance).into())),
            Self::Rkl => Objective::Ranking { slope },
            Self::Ge => Objective::GuessingEntropy { slope, group },
        }
    }
}

/// The rule that turns gradients into steps, with Keras's default constants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Optimizer {
    /// Adam, with decays 0.9 and 0.999
    #[default]
    Adam,
    /// RMSprop, with decay 0.9
    Rmsprop,
}

impl Optimizer {
    pub(crate) const EPSILON: f32 = 1e-7;

    /// The decay of the gradient's running mean, if one is kept, and that of its square.
    pub(crate) fn decays(self) -> (Option<f32>, f32) {
        match self {
            Self::Adam => (Some(0.9), 0.999),
            Self::Rmsprop => (None, 0.9),
        }
    }
}
