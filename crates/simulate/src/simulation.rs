//! Making any rectangle of a device's traces.

use std::borrow::Cow;
use std::ops::Range;

use ndarray::Array2;
use rand::RngExt;
use rand::seq::SliceRandom;
use sidelight_targets::aes::{Aes, Block};
use sidelight_traces::{Batch, Sample, SampleType};

use crate::device::MOST_MASKS;
use crate::layout::Layout;
use crate::leakage::{Signal, cipher, draw_masks, intermediates, share_signals};
use crate::measurement::{Converter, fill_noise, waveform};
use crate::random::{Purpose, Stream};
use crate::{Device, Result, Schedule, Shares};

/// A checked device, ready to make traces. It holds nothing for each trace.
pub struct Simulation {
    pub(crate) device: Device,
    pub(crate) schedule: Schedule,
    pub(crate) layout: Layout,
    pub(crate) signal: Signal,
    pub(crate) plaintext_signal: Signal,
    pub(crate) aes: Aes,
    waveform: Vec<f32>,
    converter: Converter,
}

impl Simulation {
    /// Checks the description.
    pub fn new(device: &Device) -> Result<Self> {
        device.check()?;
        let (signal, plaintext_signal) = (Signal::of_share(device)?, Signal::of_plaintext(device)?);
        let together = if device.shares == Shares::Parallel { device.masks + 1 } else { 1 };
        let flaw = device.flaw.map_or(0.0, |_| device.flaw_strength);
        let planted = device.planted.iter().fold(0.0, |peak, planted| planted.effect.abs().max(peak));
        let data = (signal.peak() * (together as f64 + flaw)).max(plaintext_signal.peak()) + planted;
        Ok(Self {
            schedule: device.schedule(),
            layout: Layout::new(device)?,
            aes: cipher(&device.key.0),
            waveform: waveform(device),
            converter: Converter::new(device, data + 2.5 * device.pattern + 0.5 * device.drift.abs()),
            device: device.clone(),
            signal,
            plaintext_signal,
        })
    }

    /// The description.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The noise's standard deviation, in the units of the stored samples.
    pub fn noise_deviation(&self) -> f64 {
        f64::from(self.converter.gain)
    }

    /// The type of the samples.
    pub fn sample_type(&self) -> SampleType {
        match self.device.bits {
            0 => SampleType::F32,
            1..=8 => SampleType::I8,
            _ => SampleType::I16,
        }
    }

    /// A trace's key.
    pub fn key(&self, row: usize) -> Block {
        let device = &self.device;
        let drawn = device.random_keys && row < device.traces - device.attack_traces;
        if drawn { Stream::new(device.seed, Purpose::Key, row).block() } else { device.key.0 }
    }

    pub(crate) fn cipher(&self, row: usize) -> Cow<'_, Aes> {
        if self.device.random_keys { Cow::Owned(cipher(&self.key(row))) } else { Cow::Borrowed(&self.aes) }
    }

    /// The unmasked value behind each of a trace's 16 bytes.
    pub fn values(&self, row: usize) -> Block {
        intermediates(&self.device, &self.cipher(row), self.schedule.input(row).1)
    }

    /// Fills `masks`, which is as long as the masking order, with those of one byte of a trace.
    pub fn masks(&self, row: usize, byte: usize, masks: &mut [u8]) {
        draw_masks(&self.device, Stream::new(self.device.seed, Purpose::Masks, row).at(byte), masks);
    }

    /// How many samples a trace is delayed by.
    pub fn delay(&self, row: usize) -> usize {
        Stream::new(self.device.seed, Purpose::Timing, row).random_range(0..=self.device.jitter as u64)
            as usize
    }

    /// Makes a rectangle of samples on the calling thread. A sample does not depend on the rectangle.
    pub fn render(&self, rows: Range<usize>, samples: Range<usize>) -> Batch<'static> {
        let converter = &self.converter;
        match self.sample_type() {
            SampleType::I8 => self.render_as(rows, samples, |level| converter.code(level) as i8),
            SampleType::I16 => self.render_as(rows, samples, |level| converter.code(level) as i16),
            _ => self.render_as(rows, samples, |level| level * converter.gain),
        }
    }

    fn render_as<T: Sample>(
        &self,
        rows: Range<usize>,
        samples: Range<usize>,
        store: impl Fn(f32) -> T,
    ) -> Batch<'static> {
        let mut stored = Vec::with_capacity(rows.len() * samples.len());
        let mut levels = vec![0.0; samples.len()];
        for row in rows.clone() {
            self.analogue(row, samples.start, &mut levels);
            stored.extend(levels.iter().map(|&level| store(level)));
        }
        Array2::from_shape_vec((rows.len(), samples.len()), stored).expect("every row was filled").into()
    }

    /// One trace from sample `first` on, in noise deviations.
    fn analogue(&self, row: usize, first: usize, levels: &mut [f32]) {
        let device = &self.device;
        fill_noise(device, row, first, levels);
        let delay = if device.jitter > 0 { self.delay(row) } else { 0 };
        let offset = (device.drift * (row as f64 / (device.traces - 1).max(1) as f64 - 0.5)) as f32;
        for (level, wave) in levels.iter_mut().zip(&self.waveform[device.jitter - delay + first..]) {
            *level += wave + offset;
        }

        let end = first + levels.len();
        let mut add = |samples: Range<usize>, signal: f32| {
            for sample in (samples.start + delay).max(first)..(samples.end + delay).min(end) {
                levels[sample - first] += signal;
            }
        };
        let (group, plaintext) = self.schedule.input(row);
        for planted in device.planted.iter().filter(|_| group == 0) {
            add(planted.sample..planted.sample + 1, planted.effect as f32);
        }
        if device.plaintext_snr > 0.0 {
            for (place, &byte) in self.byte_order(row).iter().enumerate() {
                add(self.layout.plaintext(place), self.plaintext_signal.of(plaintext[byte]));
            }
        }
        if device.snr > 0.0 && !device.bytes.is_empty() {
            let values = intermediates(device, &self.cipher(row), plaintext);
            let stream = Stream::new(device.seed, Purpose::Masks, row);
            let masks = &mut [0; MOST_MASKS][..device.masks];
            for (place, &byte) in self.byte_order(row).iter().enumerate() {
                draw_masks(device, stream.at(byte), masks);
                for (share, signal) in share_signals(device, &self.signal, values[byte], masks).enumerate() {
                    add(self.layout.share(place, share), signal);
                }
            }
        }
    }

    fn byte_order(&self, row: usize) -> Cow<'_, [usize]> {
        let mut bytes = Cow::from(&self.device.bytes);
        if self.device.shuffle {
            bytes.to_mut().shuffle(&mut Stream::new(self.device.seed, Purpose::Timing, row).at(1));
        }
        bytes
    }
}
