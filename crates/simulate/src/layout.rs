//! Where in a trace each value leaks.

use std::ops::Range;

use crate::device::require;
use crate::{Device, Result, Shares};

/// Evenly spaced slots: one for each plaintext byte if those leak, then those of each byte's shares.
pub(crate) struct Layout {
    plaintext_slots: usize,
    pub slots_per_byte: usize,
    spacing: usize,
    width: usize,
}

impl Layout {
    pub fn new(device: &Device) -> Result<Self> {
        let plaintext_slots = if device.plaintext_snr > 0.0 { device.bytes.len() } else { 0 };
        let slots_per_byte = if device.shares == Shares::Sequential { device.masks + 1 } else { 1 };
        let slots = plaintext_slots + if device.snr > 0.0 { device.bytes.len() * slots_per_byte } else { 0 };
        let needed = slots * device.width + device.jitter;
        require(
            needed <= device.samples,
            format!(
                "{slots} leaking values of --width {} with --jitter {} need {needed} samples, not {}: \
                 raise --samples, or name fewer bytes with --byte",
                device.width, device.jitter, device.samples
            ),
        )?;
        let spacing = (device.samples - device.jitter) / slots.max(1);
        Ok(Self { plaintext_slots, slots_per_byte, spacing, width: device.width })
    }

    /// The samples of the plaintext byte that is handled at `place`, before jitter.
    pub fn plaintext(&self, place: usize) -> Range<usize> {
        let start = place * self.spacing + (self.spacing - self.width) / 2;
        start..start + self.width
    }

    /// The samples of one share of the byte that is handled at `place`, before jitter.
    pub fn share(&self, place: usize, share: usize) -> Range<usize> {
        self.plaintext(
            self.plaintext_slots + place * self.slots_per_byte + share.min(self.slots_per_byte - 1),
        )
    }
}
