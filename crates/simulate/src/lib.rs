//! Seeded synthetic devices with known ground truth.
//!
//! A [`Device`] describes an AES implementation, its countermeasures, the measurement and the
//! campaign. [`Device::capture`] turns it into a capture whose samples are made as they are read:
//! every random number is a function of the seed and its position, so batch sizes and threads
//! change nothing. A [`Simulation`] also tells what really leaks, and each trace's masks and delay.
//!
//! ```
//! # use sidelight_simulate::Device;
//! let capture = Device { traces: 2_000, masks: 1, snr: 4.0, ..Device::default() }.capture()?;
//! ```

mod capture;
mod device;
mod layout;
mod leakage;
mod measurement;
mod options;
mod random;
mod schedule;
mod simulation;
mod truth;
mod ziggurat;

pub use device::{Device, NIST_KEY};
pub use leakage::stand_in_toggle_counts;
pub use options::{Flaw, HexBlock, Leakage, Noise, Planted, Round, Shares};
pub use schedule::{FIXED_PLAINTEXT, Inputs, Schedule};
pub use simulation::Simulation;
pub use truth::{Leak, Source};

/// A description that no device fits.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// The result of checking a description.
pub type Result<T, E = Error> = std::result::Result<T, E>;
