//! Distributions in log space, corrections and power analysis.

pub mod correction;
pub mod distribution;
pub mod law;
pub mod normality;
pub mod permutation;
pub mod power;
pub mod root;
