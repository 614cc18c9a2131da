//! Trace sets: file formats, batches and preprocessing.
//!
//! A [`TraceSet`] hands out rectangular [`Batch`]es of samples in their stored type. A [`Capture`]
//! is a set together with what is known of each trace: labels, plaintexts, ciphertexts and keys.

mod batch;
mod capture;
mod error;
mod output;
mod set;

pub use batch::{Batch, Sample, SampleType};
pub use capture::{Capture, Labels, SampleAxis};
pub use error::{Error, Result};
pub use output::write_whole;
pub use set::TraceSet;
