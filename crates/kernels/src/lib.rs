//! Accumulators and matrix products on SIMD, threads and CUDA.

pub mod cuda;
mod grouping;
mod histograms;
mod isa;
pub mod linalg;
mod prefetch;
mod products;
mod running;
mod shift;
mod spans;
mod sums;
mod sweep;

pub use grouping::Grouping;
pub use histograms::{Bins, Histograms};
pub use isa::{InstructionSet, vectorized};
pub use prefetch::prefetch;
pub use products::{CrossProducts, Processor, ProductRequest};
pub use running::{Labels, RunningSums, Strip};
pub use shift::shift_sums;
pub use spans::spans;
pub use sums::{ClassSums, Shape};
pub use sweep::{Sweep, read_in_parallel, sweep};
