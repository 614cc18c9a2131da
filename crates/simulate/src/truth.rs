//! What a simulated device really leaks.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::leakage::intermediates;
use crate::{Flaw, Inputs, Planted, Round, Shares, Simulation};

/// What leaks at some samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    /// A byte of the clear plaintext, which is no secret.
    Plaintext,
    /// A secret value, unmasked or with all of its shares at once.
    Value,
    /// One mask, which tells nothing without the other shares.
    Mask,
    /// A secret value under its masks.
    MaskedValue,
    /// A planted difference between the groups.
    Planted,
}

/// One run of samples that depends on data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Leak {
    /// The samples, widened by the jitter.
    pub samples: Range<usize>,
    /// What leaks there.
    pub source: Source,
    /// The byte, unless it changes from trace to trace or there is none.
    pub byte: Option<usize>,
    /// The lowest moment of one sample that can depend on the data. None if only a product of samples does.
    pub order: Option<usize>,
    /// Cohen's d between the groups, first less second, before quantisation. Given for unmasked
    /// values at fixed samples; it is 0 where the fixed value happens to have the average signal.
    pub effect: Option<f64>,
}

impl Simulation {
    /// Every run of samples that depends on the data. All other samples are independent of it.
    pub fn truth(&self) -> Vec<Leak> {
        let device = &self.device;
        let steady = device.jitter == 0 && device.drift == 0.0;
        let exact = steady && !device.shuffle && device.inputs != Inputs::Random;
        let fixed = self.schedule.plaintexts;
        let values = fixed.map(|text| text.map(|text| intermediates(device, &self.aes, text)));
        let mut leaks = Vec::new();
        let mut add = |samples: Range<usize>, source, byte, order, effect| {
            leaks.push(Leak {
                samples: samples.start..samples.end + device.jitter,
                source,
                byte,
                order,
                effect,
            });
        };
        for (place, &byte) in device.bytes.iter().enumerate() {
            let named = Some(byte).filter(|_| !device.shuffle);
            if device.plaintext_snr > 0.0 {
                let means = fixed.map(|text| text.map(|text| self.plaintext_signal.of(text[byte])));
                let effect = exact.then(|| self.effect(means, device.plaintext_snr));
                add(self.layout.plaintext(place), Source::Plaintext, named, Some(1), effect);
            }
            if device.snr == 0.0 {
                continue;
            }
            for mask in 0..self.layout.slots_per_byte - 1 {
                add(self.layout.share(place, mask), Source::Mask, named, None, None);
            }
            let means = values.map(|block| block.map(|block| self.signal.of(block[byte])));
            let effect =
                (exact && device.masks == 0 && !device.random_keys).then(|| self.effect(means, device.snr));
            let source = if self.layout.slots_per_byte == 1 { Source::Value } else { Source::MaskedValue };
            add(self.layout.share(place, device.masks), source, named, self.lowest_order(), effect);
        }
        for &Planted { sample, effect } in &device.planted {
            add(sample..sample + 1, Source::Planted, None, Some(1), steady.then_some(effect));
        }
        leaks.sort_by_key(|leak| leak.samples.start);
        leaks
    }

    /// The name that `--target` gives to the value that leaks.
    pub fn target(&self) -> &'static str {
        match (self.device.round, self.device.leakage) {
            (Round::Last, _) => "aes.last-round-hd",
            (Round::First, crate::Leakage::Transition) => "aes.addkey+sbox",
            (Round::First, _) => "aes.sbox",
        }
    }

    fn lowest_order(&self) -> Option<usize> {
        let device = &self.device;
        let together = device.shares == Shares::Parallel || device.masks == 0;
        match device.flaw.filter(|_| device.flaw_strength > 0.0) {
            Some(Flaw::StuckMasks | Flaw::Glitch) => Some(1),
            Some(Flaw::ShareTransition) if together || device.masks == 1 => Some(device.masks),
            _ => together.then_some(device.masks + 1),
        }
    }

    /// Cohen's d from each group's fixed signal. A random group has mean 0 and the signal's variance.
    fn effect(&self, means: [Option<f32>; 2], signal_variance: f64) -> f64 {
        let second_share = 1.0 - self.schedule.first_group as f64 / self.schedule.traces as f64;
        let pooled = 1.0 + if means[1].is_none() { second_share * signal_variance } else { 0.0 };
        f64::from(means[0].unwrap_or(0.0) - means[1].unwrap_or(0.0)) / pooled.sqrt()
    }
}
