//! Distinguishers, templates, guessing entropy and key rank.
//!
//! A [`Subkey`] says what each guess of a key byte predicts for each trace. A [`Profile`] gives
//! per-trace [`Scores`] for the guesses, and those give a [`rank`], a [`Guessing`] curve and, over
//! all bytes, bounds on the [`key_rank`].

mod error;
mod guessing;
mod key_rank;
mod profile;
mod scores;
mod subkey;

pub use error::{Error, Result};
pub use guessing::{Guessing, Orderings, Tally};
pub use key_rank::key_rank;
pub use profile::{Profile, Profiled};
pub use scores::{Information, Scores, posterior, rank};
pub use subkey::Subkey;
