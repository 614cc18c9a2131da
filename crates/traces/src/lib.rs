//! Trace sets: file formats, batches and preprocessing.
//!
//! A [`TraceSet`] hands out rectangular [`Batch`]es of samples in their stored type. A [`Capture`]
//! is a set together with what is known of each trace: labels, plaintexts, ciphertexts and keys.
//!
//! Each module of `formats` lists a file's arrays as lazy [`Field`]s. [`Source::open`] picks the traces
//! among them, finds their fields and joins files. A [`Pipeline`] wraps the result in further sets.

mod batch;
mod builder;
mod bytes;
mod capture;
mod dense;
mod error;
mod field;
mod formats;
mod gathered;
mod labels;
mod open;
mod output;
mod preprocess;
mod role;
mod set;
mod text;
mod tiled;
mod transposed;
mod turn;
mod views;
mod volts;
mod write;

pub use batch::{Batch, Sample, SampleType};
pub use capture::{Capture, Labels, SampleAxis};
pub use error::{Error, Result};
pub use field::{Field, Strings, Values};
pub use formats::Scale;
pub use gathered::Gathered;
pub use open::{Held, Member, Options, Part, Source, read_fields, written_key};
pub use output::write_whole;
pub use preprocess::{AlignOptions, Alignment, Filter, Pipeline, Reduction, Shifts, Template};
pub use role::Role;
pub use set::{Piece, TraceSet};
pub use text::byte_rows::is_written_key;
pub use tiled::tiled;
pub use views::{Shared, row_blocks, window};
pub use write::{Written, write, write_ascad};
