//! The statistics against independent references.

mod distribution;
mod permutation;
mod power;
