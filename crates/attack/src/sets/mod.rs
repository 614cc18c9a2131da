//! Trace sets that are computed from another as they are read.

mod products;
mod rows;
mod survey;

use std::sync::Arc;

pub use products::CentredProducts;
pub(crate) use products::standardised;
pub use rows::select;
use sidelight_traces::TraceSet;
pub use survey::Survey;

/// A shared trace set.
pub type Set<'a> = Arc<dyn TraceSet + 'a>;

/// What a pass over a set may use.
#[derive(Clone, Copy)]
pub struct Resources<'a> {
    /// The budget for accumulators and buffers, in bytes.
    pub memory: usize,
    /// Is told of each count of samples done.
    pub advance: &'a (dyn Fn(u64) + Sync),
}

impl Default for Resources<'_> {
    fn default() -> Self {
        Self { memory: 2 << 30, advance: &|_| {} }
    }
}

/// The samples in a block that one thread works on at a time.
pub(crate) const BLOCK_SAMPLES: usize = 1 << 19;
