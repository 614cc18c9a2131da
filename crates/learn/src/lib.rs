//! Losses, networks, training and search.
//!
//! An [`Architecture`] is laid out as a [`Network`]: a short list of operations on batches, which a
//! [`Machine`] runs on the processor or on a GPU. Everything above that is written once. [`train`]
//! fits one [`Recipe`] to a [`Dataset`], and [`search`] runs the many trainings of a random search.
//! Nothing here knows of ciphers: [`Examples`] give each trace's class under each candidate key, or plain labels.

mod architecture;
mod audit;
mod cpu;
mod cuda;
mod error;
pub mod file;
mod loss;
mod machine;
mod network;
mod rows;
mod schedule;
pub mod search;
mod train;
mod trained;
mod validation;

pub use architecture::{Activation, Architecture};
pub use audit::Comparison;
pub use cuda::PROGRAM as CUDA_PROGRAM;
pub use error::{Error, Result};
pub use loss::{Loss, Objective, Optimizer, Tuning, loss_and_gradient};
pub use machine::{Examples, Lead, Learning, MOST_BATCH, Machine, Pick, Setup};
pub use network::{Network, Pass, Tensor};
pub use rows::{Rows, Scaling};
pub use schedule::{Demand, Scheduler};
pub use train::{Dataset, Epoch, History, Recipe, Watch, random, train};
pub use trained::{Reliance, Trained};
pub use validation::Validation;

use architecture::Pooling;
