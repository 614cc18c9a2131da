//! The statistics against independent references.

mod distribution;
mod power;
