//! Distinguishers, templates, guessing entropy and key rank.
//!
//! A [`Subkey`] says what each guess of a key byte predicts for each trace. [`correlation`] compares
//! those predictions with the traces directly. A [`Profile`], such as [`templates`] or a network,
//! gives per-trace [`Scores`] instead. Either way the result is a log-likelihood for each guess,
//! from which follow its [`rank`], the [`Evidence`] for the best, a [`Guessing`] curve and, over all
//! bytes, bounds on the [`key_rank`].

pub mod correlation;
mod error;
mod evidence;
mod guessing;
mod key_rank;
mod marks;
mod profile;
pub mod saved;
mod scores;
mod search;
pub mod sets;
mod subkey;
pub mod templates;

pub use error::{Error, Result};
pub use evidence::Evidence;
pub use guessing::{Guessing, KeyCurve, Orderings, Tally};
pub use key_rank::key_rank;
pub use marks::Marks;
pub use profile::{Profile, Profiled};
pub use scores::{Information, Scores, best, posterior, rank};
pub use search::search_keys;
pub use sets::Resources;
pub use subkey::Subkey;
