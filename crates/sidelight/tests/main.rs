//! Tests of the Rust API. The command line's are in the repository's `tests` folder.

mod assurance;
mod learning;
mod state;
