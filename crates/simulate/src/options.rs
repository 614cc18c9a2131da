//! The choices that a device's description is made of.

use std::fmt;
use std::str::FromStr;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use sidelight_targets::aes::Block;

/// Where in the cipher the device leaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Round {
    /// The first round's S-box output
    #[default]
    First,
    /// The bits that flip as the ciphertext overwrites the last round's input
    Last,
}

/// How a byte becomes a signal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Leakage {
    /// The value's Hamming weight
    #[default]
    Value,
    /// The Hamming distance between the S-box's input and output
    Transition,
    /// A weighted sum of the value's bits
    Weighted,
    /// Any function of the value, such as a circuit's toggle count
    Table,
}

/// When a masked value's shares leak.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Shares {
    /// Summed at the same samples, as in hardware
    #[default]
    Parallel,
    /// Each at its own samples, as in software
    Sequential,
}

/// A fault that lowers the order of a masking.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Flaw {
    /// The generator gives all-zero masks, with the flaw's strength as probability
    StuckMasks,
    /// The unmasked value leaks beside the masked one, scaled by the flaw's strength
    Glitch,
    /// The masked value overwrites the last mask, and their distance leaks, scaled likewise
    ShareTransition,
}

/// The law of the noise, always scaled to variance 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Noise {
    /// Normal
    #[default]
    Normal,
    /// Student's t with 5 degrees of freedom
    Heavy,
    /// Gamma with shape 2
    Skewed,
}

/// A difference of means between the groups that has nothing to do with the cipher.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Planted {
    /// The sample, before any jitter.
    pub sample: usize,
    /// The first group's mean less the second's, in standard deviations of the noise.
    pub effect: f64,
}

impl FromStr for Planted {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.split_once(':')
            .and_then(|(sample, effect)| {
                Some(Self { sample: sample.trim().parse().ok()?, effect: effect.trim().parse().ok()? })
            })
            .ok_or("write a sample and an effect, as in 120:0.04")
    }
}

/// Sixteen bytes, written in hex.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HexBlock(pub Block);

impl FromStr for HexBlock {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let digits: String = text.to_lowercase().replace("0x", "").split([' ', ':', ',']).collect();
        hex::FromHex::from_hex(digits.trim()).map(Self).map_err(|_| "a block is 32 hex digits".to_owned())
    }
}

impl fmt::Display for HexBlock {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&hex::encode(self.0))
    }
}

impl TryFrom<String> for HexBlock {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<HexBlock> for String {
    fn from(block: HexBlock) -> Self {
        block.to_string()
    }
}
