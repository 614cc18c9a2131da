//! The ranges that Kerkhof, Wu, Perin and Picek search.

use rand::seq::IndexedRandom;
use rand::{Rng, RngExt};
use serde::{Deserialize, Serialize};

use crate::architecture::{Block, Pooling};
use crate::{Activation, Architecture, Error, Loss, Network, Optimizer, Recipe, Result, random};

/// CNNs that pool a short trace away are drawn again, this many times at most.
const DRAWS: usize = 1000;

/// A kind of network, with its own ranges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Family {
    /// 2 to 8 dense layers
    Mlp,
    /// 1 or 2 pooled convolutions, then 2 or 3 dense layers
    Cnn,
}

fn stepped(random: &mut impl Rng, first: usize, last: usize, step: usize) -> usize {
    first + step * random.random_range(0..=((last - first) / step) as u32) as usize
}

fn one_of<T: Copy>(random: &mut impl Rng, options: &[T]) -> T {
    *options.choose(random).expect("there are options")
}

impl Family {
    fn architecture(self, random: &mut impl Rng) -> Architecture {
        let neurons = stepped(random, 100, 1000, 100);
        Architecture(match self {
            Self::Mlp => vec![Block::dense(stepped(random, 2, 8, 1), neurons)],
            Self::Cnn => vec![
                Block {
                    repeat: stepped(random, 1, 2, 1),
                    width: stepped(random, 8, 32, 4),
                    kernel: Some(stepped(random, 10, 20, 2)),
                    normalise: false,
                    pooling: Some(Pooling {
                        max: random.random(),
                        size: stepped(random, 2, 5, 1),
                        stride: stepped(random, 2, 10, 1),
                    }),
                },
                Block::dense(stepped(random, 2, 3, 1), neurons),
            ],
        })
    }

    /// One trial's recipe: `base` with the searched values drawn from its seed. Every loss gets the same draws.
    pub fn draw(self, base: &Recipe, trial: usize, samples: usize) -> Result<Recipe> {
        let random = &mut random(base.seed, &format!("trial {trial}"));
        let fits = |net: &Architecture| Network::new(net, base.activation, samples, 2).is_ok();
        let net = (0..DRAWS).map(|_| self.architecture(random)).find(fits);
        let mut recipe = Recipe {
            net: net.ok_or_else(|| {
                Error::Invalid(format!("no network in the search's ranges fits traces of {samples} samples"))
            })?,
            activation: one_of(
                random,
                &[Activation::Relu, Activation::Tanh, Activation::Elu, Activation::Selu],
            ),
            optimizer: one_of(random, &[Optimizer::Rmsprop, Optimizer::Adam]),
            learning_rate: stepped(random, 1, 1000, 10) as f32 / 1e6,
            batch: stepped(random, 100, 1000, 100),
            seed: random.random::<u32>().into(),
            ..base.clone()
        };
        if base.loss == Loss::FlrOptimized {
            recipe.tuning.gamma = one_of(random, &[0.0, 0.5, 1.0, 2.0, 3.0, 5.0]);
            recipe.tuning.balance = one_of(random, &[0.0, 0.25, 0.5, 0.75, 1.0]);
        }
        Ok(recipe)
    }
}
