//! How a byte is assumed to show in a trace.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Error;

/// A leakage model: the variables that one byte of a target gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Model {
    /// Eight variables of two classes, bit 0 being the least significant.
    Bits,
    /// The Hamming weight, which for a distance target is the Hamming distance.
    Hw,
    /// The byte itself.
    Value,
}

impl Model {
    /// The name in flags and results.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bits => "bits",
            Self::Hw => "hw",
            Self::Value => "value",
        }
    }

    /// The number of variables that one byte gives.
    pub fn variables(self) -> usize {
        if self == Self::Bits { 8 } else { 1 }
    }

    /// The number of classes of each variable.
    pub fn classes(self) -> usize {
        match self {
            Self::Bits => 2,
            Self::Hw => 9,
            Self::Value => 256,
        }
    }

    /// A byte's class. `variable` picks the bit, and is 0 for the other models.
    #[inline]
    pub fn class(self, value: u8, variable: usize) -> u8 {
        match self {
            Self::Bits => (value >> variable) & 1,
            Self::Hw => value.count_ones() as u8,
            Self::Value => value,
        }
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Model {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        [Self::Bits, Self::Hw, Self::Value]
            .into_iter()
            .find(|model| model.name().eq_ignore_ascii_case(text.trim()))
            .ok_or_else(|| Error(format!("no model is called {text:?}: choose bits, hw or value")))
    }
}
