//! The losses and optimisers by name, and the forms in which devices compute them.

use ndarray::{Array2, ArrayView2, s};
use serde::{Deserialize, Serialize};

use crate::error::require;
use crate::machine::other_classes;
use crate::network::padded;
use crate::{Error, Pick, Result, cpu};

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

impl Tuning {
    /// Refuses constants that no loss could use.
    pub fn check(self) -> Result<()> {
        require([
            ((0.0..=50.0).contains(&self.gamma), "--gamma must be from 0 to 50"),
            ((0.0..=2.0).contains(&self.balance), "--balance must be from 0 to 2"),
            (self.shuffles <= 1000, "--shuffles must be at most 1000; 0 is the mean over all"),
            (self.slope > 0.0 && self.slope.is_finite(), "--slope must be above 0"),
            (self.group > 0, "--group must be at least 1"),
        ])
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

/// A batch's loss, and its gradient by the logits, for a network that is trained elsewhere.
pub fn loss_and_gradient(
    loss: Loss,
    tuning: Tuning,
    logits: ArrayView2<f32>,
    labels: ArrayView2<u8>,
    counts: Option<&[usize]>,
) -> Result<(f32, Array2<f32>)> {
    let ((traces, classes), (rows, columns)) = (logits.dim(), labels.dim());
    tuning.check()?;
    require([
        (traces > 0 && (2..=256).contains(&classes), "logits are traces × 2 to 256 classes"),
        (
            rows == traces && (1..=256).contains(&columns),
            "labels have one row for each row of logits, and 1 to 256 columns",
        ),
        (counts.is_none_or(|counts| counts.len() == classes), "there is one count for each class"),
    ])?;
    if let Some(label) = labels.iter().find(|&&label| usize::from(label) >= classes) {
        return Err(Error::Invalid(format!("the label {label} is none of the logits' {classes} classes")));
    }
    let mut own_counts = vec![0; classes];
    labels.column(0).iter().for_each(|&label| own_counts[usize::from(label)] += 1);
    let objective = loss.objective(tuning, counts.unwrap_or(&own_counts));
    let candidates = match (loss, columns) {
        (Loss::Ge, 1) => other_classes(&labels.column(0).to_vec(), classes).into(),
        _ => labels.as_standard_layout(),
    };
    let [mut wide, mut gradient] = [(); 2].map(|()| Array2::zeros((traces, padded(classes))));
    wide.slice_mut(s![.., ..classes]).assign(&logits);
    let picks: Vec<Pick> = (0..traces as u32).map(|trace| [trace, 0]).collect();
    let [wide, slopes] =
        [&mut wide, &mut gradient].map(|rows| rows.as_slice_mut().expect("made in row order"));
    let value = cpu::loss(&objective, candidates.view(), classes, &picks, wide, slopes);
    Ok((value, gradient.slice(s![.., ..classes]).to_owned()))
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
