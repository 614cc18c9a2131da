//! Hypothesis tests for leakage, and the procedure that turns them into decisions.
//!
//! A [`Design`] lists the [`Variable`]s that a capture offers. A [`Test`] asks whether the samples depend
//! on one of them; each kind has a module in [`methods`]. [`run`] then
//!
//! 1. reads the traces once through the accumulators that the tests need, screening rows on the way,
//! 2. corrects all p-values as one family, returning to the few columns whose far tail decides,
//! 3. sets apart the hits that public data or drift explains.

mod algebra;
mod columns;
mod decide;
mod design;
mod drift;
mod finding;
mod hygiene;
mod kind;
mod layout;
pub mod methods;
mod options;
mod outliers;
mod public;
mod run;
mod scan;
mod score;
mod sensitivity;
mod snapshot;
mod statistics;
mod test;
mod tile;
mod variable;

pub use design::{Design, Groups};
pub use finding::{Cause, Envelope, Finding, Hit, Picture};
pub use hygiene::{NonFinite, Patched, Screening, clipped_columns, fixed_group, misalignment, screen};
pub use kind::{Extent, Kind, Statistic};
pub use options::{Candidate, Family, Options, Outcome};
pub use outliers::outliers;
pub use run::run;
pub use scan::Summary;
pub use sensitivity::Sensitivity;
pub use snapshot::{Comparison, Loads, Snapshot, Timing, judge};
pub use statistics::{moment_statistics, signal_to_noise};
pub use test::{Level, Needs, Pass, Points, Suspect, Test};
pub use tile::Tile;
pub use variable::{Role, Variable};

/// Failures are those of reading, and requests that the data cannot meet.
pub use sidelight_traces::{Error, Result};
