//! Side-channel leakage evaluation with verdicts that can be defended.
//!
//! Each job has a module with a serializable description of the run, a function that carries it
//! out, and a serializable result. The command line's flags are those same descriptions.

pub mod accumulate;
pub mod attack;
pub mod calibrate;
mod context;
pub mod convert;
pub mod data;
mod error;
pub mod evaluate;
pub mod info;
pub mod paper;
pub mod plan;
pub mod search;
pub mod train;

pub use context::{Context, Device, Progress, Stop, Stopped};
pub use error::{Error, Result};
pub use sidelight_traces as traces;
pub mod simulate;
