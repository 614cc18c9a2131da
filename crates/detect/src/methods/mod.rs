//! The tests, one module each. A constructor gives `None` for a variable that its test does not apply to.

mod anova;
mod blocks;
mod contingency;
mod control;
mod correlation;
mod distance;
mod global;
mod grouping;
mod held_out;
mod hotelling;
mod information;
mod kolmogorov;
mod moment;
mod pairs;
mod profiled;
mod shape;
mod tails;
mod tuples;
mod welch;

pub use anova::Anova;
pub use blocks::Blocks;
pub use contingency::{ChiSquare, DiscreteInformation};
pub(crate) use control::Control;
pub use correlation::Correlation;
pub use distance::DistanceCorrelation;
pub use global::{Combination, Global};
pub use grouping::{Division, SampleGroups};
pub use held_out::{HeldOut, Scorer};
pub use hotelling::Hotelling;
pub use information::ContinuousInformation;
pub use kolmogorov::KolmogorovSmirnov;
pub use moment::Moment;
pub use pairs::Pairs;
pub use profiled::Profiled;
pub use shape::{Shape, ShapeStatistic};
pub use tuples::Tuples;
