//! Cipher intermediates and leakage models.
//!
//! A [`Target`] names an intermediate value. Given the key, it yields that value for every trace
//! from the [`Inputs`]; without the key, a [`Hypothesis`] yields it for each guess of a key byte.
//! A [`Model`] turns a byte into classes. Another cipher is a module that implements
//! [`Intermediate`], and a line in the list of ciphers in `target.rs`.

pub mod aes;
mod error;
mod hypothesis;
mod inputs;
mod model;
mod target;

pub use error::{Error, Result};
pub use hypothesis::Hypothesis;
pub use inputs::{Inputs, Public, PublicByte};
pub use model::Model;
pub use target::{Intermediate, Target};
