//! The experiment's own faults: rows that are no evidence, samples that are no numbers, clipping, misalignment and fixed inputs.

mod alignment;
mod clipping;
mod finite;
mod fixed;
mod rows;

pub use alignment::misalignment;
pub use clipping::clipped_columns;
pub use finite::NonFinite;
pub use finite::Patched;
pub use fixed::fixed_group;
pub(crate) use fixed::fixed_inputs;
pub(crate) use rows::Probes;
pub use rows::{Screening, screen};
