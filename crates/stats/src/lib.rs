//! Distributions in log space, corrections and power analysis.

pub mod distribution;
pub mod power;
pub mod root;
