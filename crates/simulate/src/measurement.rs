//! What the probe and the converter add: noise, the shared waveform and quantisation.

use std::f64::consts::FRAC_1_SQRT_2;

use rand_distr::{Distribution, Exp1, StudentT};

use crate::random::{Purpose, Stream};
use crate::ziggurat::ZIGGURAT;
use crate::{Device, Noise};

/// Fills `out` with a trace's noise from sample `first` on.
pub(crate) fn fill_noise(device: &Device, row: usize, first: usize, out: &mut [f32]) {
    let stream = Stream::new(device.seed, Purpose::Noise, row).at(first);
    let length = device.correlation_length;
    match device.noise {
        Noise::Normal => {
            let normal = &*ZIGGURAT;
            fill(stream, length, out, |stream| normal.draw(stream));
        }
        Noise::Heavy => {
            let law = StudentT::new(5.0).expect("the degrees of freedom are positive");
            fill(stream, length, out, |mut stream| law.sample(&mut stream) * 0.6f64.sqrt());
        }
        Noise::Skewed => fill(stream, length, out, |mut stream| {
            let waits: [f64; 2] = [Exp1.sample(&mut stream), Exp1.sample(&mut stream)];
            (waits[0] + waits[1] - 2.0) * FRAC_1_SQRT_2
        }),
    }
}

/// A moving sum of `length` independent draws, whose correlation falls linearly to zero.
#[inline(always)]
fn fill(stream: Stream, length: usize, out: &mut [f32], draw: impl Fn(Stream) -> f64) {
    if length == 1 {
        for (position, sample) in out.iter_mut().enumerate() {
            *sample = draw(stream.at(position)) as f32;
        }
        return;
    }
    // In fixed point the running sum is exact, so it does not depend on where the window starts.
    const ONE: f64 = (1u64 << 32) as f64;
    let draws: Vec<i64> = (0..out.len() + length).map(|at| (draw(stream.at(at)) * ONE) as i64).collect();
    let scale = 1.0 / (ONE * (length as f64).sqrt());
    let mut sum: i64 = draws[..length].iter().sum();
    for ((sample, leaving), entering) in out.iter_mut().zip(&draws).zip(&draws[length..]) {
        *sample = (sum as f64 * scale) as f32;
        sum += entering - leaving;
    }
}

/// The waveform that all traces share, starting `jitter` samples early. It is smooth and never
/// repeats, so that alignment has one answer.
pub(crate) fn waveform(device: &Device) -> Vec<f32> {
    let mut wave = vec![0.0; device.samples + device.jitter];
    // Seed 0 always: captures that differ in seed come from one device, so a model carries over.
    fill(Stream::new(0, Purpose::Pattern, 0), 6, &mut wave, |stream| ZIGGURAT.draw(stream));
    wave.iter().map(|level| level.clamp(-2.5, 2.5) * device.pattern as f32).collect()
}

/// Turns noise deviations into stored samples.
pub(crate) struct Converter {
    pub gain: f32,
    full_scale: f32,
}

impl Converter {
    /// `peak` bounds everything but the noise.
    pub fn new(device: &Device, peak: f64) -> Self {
        let full_scale = f64::from(1 << device.bits) / 2.0;
        let filling = if device.bits == 0 { 1.0 } else { full_scale / (peak + 6.0) };
        Self { gain: device.gain.unwrap_or(filling) as f32, full_scale: full_scale as f32 }
    }

    /// The nearest code, clipped to the range, in the low 16 bits.
    #[inline(always)]
    pub fn code(&self, level: f32) -> u32 {
        // Adding 1.5 × 2²³ rounds to an integer in the low mantissa bits, and unlike `round` it vectorises.
        ((level * self.gain).max(-self.full_scale).min(self.full_scale - 1.0) + 12_582_912.0).to_bits()
    }
}
