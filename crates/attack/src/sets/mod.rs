//! Passes over a trace set, and sets that are computed from another as they are read.

mod classes;
mod columns;
mod products;
mod rows;
mod survey;

use std::sync::Arc;

pub(crate) use classes::{Variable, by_class};
pub(crate) use columns::pick;
pub use products::Pairing;
pub(crate) use products::standardised;
pub use rows::select;
use sidelight_kernels::Processor;
use sidelight_traces::TraceSet;
pub use survey::Survey;

/// A shared trace set.
pub type Set<'a> = Arc<dyn TraceSet + 'a>;

/// What a pass over a set may use.
#[derive(Clone, Copy)]
pub struct Resources<'a> {
    /// The budget for accumulators and buffers, in bytes.
    pub memory: usize,
    /// Where sums of products are taken.
    pub device: Processor,
    /// Is told of each count of samples done.
    pub advance: &'a (dyn Fn(u64) + Sync),
}

impl Default for Resources<'_> {
    fn default() -> Self {
        Self { memory: 2 << 30, device: Processor::Cpu, advance: &|_| {} }
    }
}
