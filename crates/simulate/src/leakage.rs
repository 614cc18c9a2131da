//! From a plaintext and key to the signal of each share.

use rand::RngExt;
use sidelight_targets::aes::{Aes, Block, INVERSE_SBOX, SBOX, shifted_from};

use crate::device::require;
use crate::random::Stream;
use crate::{Device, Flaw, Leakage, Result, Round, Shares};

const DEFAULT_WEIGHTS: [f64; 8] = [1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3];

/// Our stand-in for the toggle counts of an S-box circuit; no real circuit gave these numbers.
///
/// It is the value's own bits plus an S-box's output, whose wires switch three times, not once, when
/// the value's second bit is set. So every bit leaks a little in the mean, and that one far more in
/// the spread: under masking, neither the obvious bit nor the obvious order is the best.
pub fn stand_in_toggle_counts() -> [f64; 256] {
    std::array::from_fn(|value| {
        let output = SBOX[value].count_ones();
        f64::from(value.count_ones() + if value & 2 == 0 { output + 8 } else { 3 * output })
    })
}

/// Each byte value's signal, with mean 0 and a chosen variance over uniform values.
pub(crate) struct Signal([f32; 256]);

impl Signal {
    /// The signal of one share. Shares in parallel divide the device's SNR among them.
    pub fn of_share(device: &Device) -> Result<Self> {
        let together = if device.shares == Shares::Parallel { device.masks + 1 } else { 1 };
        let weights = if device.weights.is_empty() { &DEFAULT_WEIGHTS } else { &device.weights[..] };
        let raw = match device.leakage {
            Leakage::Value | Leakage::Transition => hamming_weights(),
            Leakage::Weighted => {
                std::array::from_fn(|value| (0..8).map(|bit| weights[bit] * (value >> bit & 1) as f64).sum())
            }
            Leakage::Table => device.table[..].try_into().unwrap_or_else(|_| stand_in_toggle_counts()),
        };
        Self::scaled(raw, device.snr / together as f64)
    }

    pub fn of_plaintext(device: &Device) -> Result<Self> {
        Self::scaled(hamming_weights(), device.plaintext_snr)
    }

    fn scaled(raw: [f64; 256], variance: f64) -> Result<Self> {
        let mean = raw.iter().sum::<f64>() / 256.0;
        let spread = raw.iter().map(|signal| (signal - mean).powi(2)).sum::<f64>() / 256.0;
        require(
            spread.is_normal() && raw.iter().any(|signal| *signal != raw[0]),
            "the weights or table must be finite, and give different values different signals",
        )?;
        Ok(Self(raw.map(|signal| ((signal - mean) * (variance / spread).sqrt()) as f32)))
    }

    #[inline]
    pub fn of(&self, value: u8) -> f32 {
        self.0[usize::from(value)]
    }

    pub fn peak(&self) -> f64 {
        f64::from(self.0.iter().fold(0.0f32, |peak, signal| peak.max(signal.abs())))
    }
}

fn hamming_weights() -> [f64; 256] {
    std::array::from_fn(|value| f64::from(value.count_ones()))
}

pub(crate) fn cipher(key: &Block) -> Aes {
    Aes::new(key).expect("a block is as long as an AES-128 key")
}

/// The secret value behind each byte's leakage.
pub(crate) fn intermediates(device: &Device, aes: &Aes, plaintext: Block) -> Block {
    match device.round {
        Round::First => std::array::from_fn(|byte| {
            let input = plaintext[byte] ^ aes.round_keys()[0][byte];
            SBOX[usize::from(input)] ^ if device.leakage == Leakage::Transition { input } else { 0 }
        }),
        Round::Last => {
            let (ciphertext, key) = (aes.encrypt(plaintext), aes.round_keys()[aes.rounds()]);
            std::array::from_fn(|byte| {
                INVERSE_SBOX[usize::from(ciphertext[byte] ^ key[byte])] ^ ciphertext[shifted_from(byte)]
            })
        }
    }
}

/// Fills `masks` for one byte of one trace.
pub(crate) fn draw_masks(device: &Device, mut stream: Stream, masks: &mut [u8]) {
    let stuck = device.flaw == Some(Flaw::StuckMasks) && stream.random_bool(device.flaw_strength);
    masks.fill_with(|| if stuck { 0 } else { stream.word() as u8 });
}

/// The signal of each mask in turn, and last that of the masked value, with what the flaw adds to it.
pub(crate) fn share_signals(
    device: &Device,
    signal: &Signal,
    value: u8,
    masks: &[u8],
) -> impl Iterator<Item = f32> {
    let masked = masks.iter().fold(value, |masked, mask| masked ^ mask);
    let slip = match (device.flaw, masks.last()) {
        (Some(Flaw::Glitch), _) => signal.of(value),
        (Some(Flaw::ShareTransition), Some(mask)) => signal.of(masked ^ mask),
        _ => 0.0,
    };
    masks.iter().map(|&mask| signal.of(mask)).chain([signal.of(masked) + device.flaw_strength as f32 * slip])
}
