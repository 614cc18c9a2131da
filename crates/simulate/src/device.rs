//! The description of a simulated device, and its limits.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sidelight_targets::aes::Block;

use crate::options::{Flaw, HexBlock, Leakage, Noise, Planted, Round, Shares};
use crate::{Error, FIXED_PLAINTEXT, Inputs, Result, Schedule};

/// The example key of FIPS 197, which a device has unless told otherwise.
pub const NIST_KEY: Block = 0x2b7e1516_28aed2a6_abf71588_09cf4f3c_u128.to_be_bytes();

/// The most masks that a value can have.
pub(crate) const MOST_MASKS: usize = 255;

/// An AES-128 device and the campaign run on it. Amplitudes are in standard deviations of the noise.
#[derive(Clone, Debug, PartialEq, clap::Parser, Serialize, Deserialize)]
#[command(about = None, long_about = None)]
#[group(id = "simulated")]
#[serde(default, deny_unknown_fields)]
pub struct Device {
    /// Traces to make
    #[arg(long, default_value_t = 10_000, value_name = "N", help_heading = "Campaign")]
    pub traces: usize,
    /// Samples in each trace
    #[arg(long, default_value_t = 500, value_name = "N", help_heading = "Campaign")]
    pub samples: usize,
    /// The same seed gives the same traces, on any number of threads
    #[arg(long, default_value_t = 0, value_name = "N", help_heading = "Campaign")]
    pub seed: u64,
    /// How plaintexts are chosen
    #[arg(long, value_enum, default_value_t, help_heading = "Campaign")]
    pub inputs: Inputs,
    /// Share of the traces in the first group
    #[arg(long, default_value_t = 0.5, value_name = "SHARE", help_heading = "Campaign")]
    pub share: f64,
    /// Capture one group after the other instead of interleaving them
    #[arg(long, help_heading = "Campaign")]
    pub blocked: bool,
    /// The first group's plaintext
    #[arg(long, default_value_t = HexBlock(FIXED_PLAINTEXT), value_name = "HEX", help_heading = "Campaign")]
    pub fixed: HexBlock,
    /// The second group's plaintext, for fixed-vs-fixed
    #[arg(long, default_value_t = HexBlock([0; 16]), value_name = "HEX", help_heading = "Campaign")]
    pub second_fixed: HexBlock,
    /// The key
    #[arg(long, default_value_t = HexBlock(NIST_KEY), value_name = "HEX", help_heading = "Campaign")]
    pub key: HexBlock,
    /// Draw a new key for each trace, except the attack traces
    #[arg(long, help_heading = "Campaign")]
    pub random_keys: bool,
    /// Keep the last N traces as an attack set, and write ASCAD's layout
    #[arg(long, default_value_t = 0, value_name = "N", help_heading = "Campaign")]
    pub attack_traces: usize,

    /// The round whose S-boxes leak
    #[arg(long, value_enum, default_value_t, help_heading = "Leakage")]
    pub round: Round,
    /// The bytes that leak, one after the other
    #[arg(
        long = "byte",
        value_delimiter = ',',
        default_value = "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
        hide_default_value = true,
        value_name = "B,B",
        help_heading = "Leakage"
    )]
    pub bytes: Vec<usize>,
    /// How a byte becomes a signal
    #[arg(long, value_enum, default_value_t, help_heading = "Leakage")]
    pub leakage: Leakage,
    /// The eight weights of `weighted`, lowest bit first [default: 1.0,0.9,…,0.3]
    #[arg(
        long,
        value_delimiter = ',',
        allow_hyphen_values = true,
        value_name = "W,W",
        help_heading = "Leakage"
    )]
    pub weights: Vec<f64>,
    /// The 256 signals of `table`; if empty, a nonlinear stand-in
    #[arg(skip)]
    pub table: Vec<f64>,
    /// Variance of a leaking sample's signal over that of its noise; 0 leaks nothing
    #[arg(long, default_value_t = 1.0, help_heading = "Leakage")]
    pub snr: f64,
    /// Adjacent samples at which each value leaks
    #[arg(long, default_value_t = 3, value_name = "N", help_heading = "Leakage")]
    pub width: usize,
    /// Also leak the clear plaintext's Hamming weight, at this SNR
    #[arg(long, default_value_t = 0.0, value_name = "SNR", help_heading = "Leakage")]
    pub plaintext_snr: f64,
    /// Raise the first group's mean at a sample by Cohen's d
    #[arg(long = "plant", value_delimiter = ',', value_parser = Planted::from_str, value_name = "SAMPLE:D",
        help_heading = "Leakage")]
    pub planted: Vec<Planted>,

    /// Boolean masks on each value: the masking order
    #[arg(long, default_value_t = 0, value_name = "N", help_heading = "Countermeasures")]
    pub masks: usize,
    /// When a value's shares leak
    #[arg(long, value_enum, default_value_t, help_heading = "Countermeasures")]
    pub shares: Shares,
    /// A fault in the masking
    #[arg(long, value_enum, help_heading = "Countermeasures")]
    pub flaw: Option<Flaw>,
    /// The flaw's size, from 0 to 1
    #[arg(long, default_value_t = 0.1, value_name = "X", help_heading = "Countermeasures")]
    pub flaw_strength: f64,
    /// Handle the bytes in a new random order in each trace
    #[arg(long, help_heading = "Countermeasures")]
    pub shuffle: bool,
    /// Delay each trace by 0 to N samples
    #[arg(long, default_value_t = 0, value_name = "N", help_heading = "Countermeasures")]
    pub jitter: usize,

    /// The law of the noise
    #[arg(long, value_enum, default_value_t, help_heading = "Measurement")]
    pub noise: Noise,
    /// Noise at samples i and j has correlation 1 − |i − j|/N; 1 is white
    #[arg(long, default_value_t = 1, value_name = "N", help_heading = "Measurement")]
    pub correlation_length: usize,
    /// Size of the waveform that all traces share, in noise deviations
    #[arg(long, default_value_t = 2.0, value_name = "X", help_heading = "Measurement")]
    pub pattern: f64,
    /// Rise of the offset from first trace to last, in noise deviations
    #[arg(
        long,
        default_value_t = 0.0,
        allow_negative_numbers = true,
        value_name = "X",
        help_heading = "Measurement"
    )]
    pub drift: f64,
    /// Converter resolution: up to 8 gives int8, up to 16 int16, and 0 unquantised float32
    #[arg(long, default_value_t = 8, value_name = "N", help_heading = "Measurement")]
    pub bits: u32,
    /// Codes to one noise deviation [default: fill the range; 1 for float32]
    #[arg(long, value_name = "X", help_heading = "Measurement")]
    pub gain: Option<f64>,
}

impl Default for Device {
    fn default() -> Self {
        <Self as clap::Parser>::parse_from(["device"])
    }
}

impl Device {
    /// A stand-in for ASCAD: 50,000 + 10,000 traces of 700 int8 samples in white noise. The Hamming
    /// weights of byte 2's mask and masked S-box output each leak at 10 samples, at SNR 1.
    pub fn masked_benchmark() -> Self {
        Self {
            traces: 60_000,
            attack_traces: 10_000,
            samples: 700,
            inputs: Inputs::Random,
            bytes: vec![2],
            width: 10,
            masks: 1,
            shares: Shares::Sequential,
            pattern: 0.0,
            ..Self::default()
        }
    }

    /// [`Device::masked_benchmark`] with each trace delayed by 0 to 50 samples.
    pub fn jittered_benchmark() -> Self {
        Self { jitter: 50, ..Self::masked_benchmark() }
    }

    /// Two groups of white normal noise in which nothing leaks, to plant effects in.
    pub fn quiet(traces: usize, samples: usize) -> Self {
        Self { traces, samples, bytes: Vec::new(), pattern: 0.0, ..Self::default() }
    }

    /// The order of the campaign's inputs.
    pub fn schedule(&self) -> Schedule {
        Schedule {
            traces: self.traces,
            first_group: (self.share * self.traces as f64).round() as usize,
            plaintexts: match self.inputs {
                Inputs::FixedVsRandom => [Some(self.fixed.0), None],
                Inputs::FixedVsFixed => [Some(self.fixed.0), Some(self.second_fixed.0)],
                Inputs::Random => [None, None],
            },
            interleaved: !self.blocked && self.inputs != Inputs::Random,
            seed: self.seed,
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        for (name, value, low, high) in [
            ("traces", self.traces as f64, 1.0, 1e12),
            ("samples", self.samples as f64, 1.0, 1e8),
            ("share", self.share, 0.0, 1.0),
            ("attack-traces", self.attack_traces as f64, 0.0, self.traces as f64 - 1.0),
            ("snr", self.snr, 0.0, 1e12),
            ("plaintext-snr", self.plaintext_snr, 0.0, 1e12),
            ("width", self.width as f64, 1.0, 1e8),
            ("masks", self.masks as f64, 0.0, MOST_MASKS as f64),
            ("flaw-strength", self.flaw_strength, 0.0, 1.0),
            ("jitter", self.jitter as f64, 0.0, self.samples as f64 - 1.0),
            ("correlation-length", self.correlation_length as f64, 1.0, 1e6),
            ("pattern", self.pattern, 0.0, 1e6),
            ("drift", self.drift, -1e6, 1e6),
            ("bits", f64::from(self.bits), 0.0, 16.0),
            ("gain", self.gain.unwrap_or(1.0), 1e-12, 1e12),
        ] {
            require(
                (low..=high).contains(&value),
                format!("--{name} must be from {low} to {high}, not {value}"),
            )?;
        }
        let grouped = self.inputs != Inputs::Random;
        require(
            !grouped || (1..self.traces).contains(&self.schedule().first_group),
            format!("--share {} of {} traces leaves a group empty", self.share, self.traces),
        )?;
        require(grouped || self.planted.is_empty(), "--plant needs two groups, not --inputs random")?;
        for Planted { sample, effect } in &self.planted {
            require(
                *sample < self.samples,
                format!("--plant {sample}: a trace has {} samples", self.samples),
            )?;
            require(effect.abs() <= 1e6, format!("--plant {sample}: the effect must be at most a million"))?;
        }
        for (place, byte) in self.bytes.iter().enumerate() {
            require(*byte < 16, format!("--byte {byte}: AES has bytes 0 to 15"))?;
            require(!self.bytes[..place].contains(byte), format!("--byte names {byte} twice"))?;
        }
        for (name, values, length, leakage, kind) in [
            ("weights", &self.weights, 8, Leakage::Weighted, "weighted"),
            ("table", &self.table, 256, Leakage::Table, "table"),
        ] {
            require(
                values.is_empty() || self.leakage == leakage,
                format!("--{name} needs --leakage {kind}"),
            )?;
            require(
                values.is_empty() || values.len() == length,
                format!("--{name} needs {length} numbers, not {}", values.len()),
            )?;
        }
        require(
            self.flaw.is_none() || self.masks > 0,
            "--flaw is a fault in the masking, so it needs --masks",
        )
    }
}

pub(crate) fn require(condition: bool, otherwise: impl Into<String>) -> Result<()> {
    if condition { Ok(()) } else { Err(Error(otherwise.into())) }
}
