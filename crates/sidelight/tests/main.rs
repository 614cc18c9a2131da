//! Tests of the Rust API. The command line's are in the repository's `tests` folder.

mod learning;
mod state;
