//! Filters and spectra.

use std::f64::consts::PI;
use std::ops::Range;
use std::sync::Arc;

use ndarray::Array2;
use realfft::num_complex::Complex32;
use realfft::{RealFftPlanner, RealToComplex};
use serde::{Deserialize, Serialize};

use super::fourier::{Convolution, centre, smooth_length};
use super::{Set, Step, stepped};
use crate::error::refuse;
use crate::{Batch, Result, SampleType};

const BUTTERWORTH_ORDER: i32 = 4;

/// A zero-phase filter. Frequencies are in cycles a sample, from 0 to 0.5.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Filter {
    /// A Butterworth filter of order 4, run forwards and backwards.
    BandPass {
        /// 0 makes it a low-pass filter.
        low: f64,
        /// 0.5 makes it a high-pass filter.
        high: f64,
    },
    /// A second-order notch, run forwards and backwards.
    Notch {
        /// The frequency that is removed.
        centre: f64,
        /// The distance between the frequencies whose amplitude is halved.
        width: f64,
    },
}

impl Filter {
    fn is_valid(self) -> bool {
        match self {
            Self::BandPass { low, high } => 0.0 <= low && low < high && high <= 0.5,
            Self::Notch { centre, width } => 0.0 < centre && centre <= 0.5 && 0.0 < width && width < 0.5,
        }
    }

    /// The squared magnitude of the digital filter that the bilinear transform gives.
    fn gain(self, frequency: f64) -> f64 {
        let warp = |frequency: f64| (PI * frequency).tan();
        match self {
            Self::BandPass { low, high } => {
                let distance = match (low > 0.0, high < 0.5) {
                    (true, true) => {
                        (warp(frequency) - warp(low) * warp(high) / warp(frequency))
                            / (warp(high) - warp(low))
                    }
                    (true, false) => warp(low) / warp(frequency),
                    (false, true) => warp(frequency) / warp(high),
                    (false, false) => 0.0,
                };
                1.0 / (1.0 + distance.powi(2 * BUTTERWORTH_ORDER))
            }
            Self::Notch { centre, width } => {
                let angle = 2.0 * PI * frequency;
                let distance = (angle.cos() - (2.0 * PI * centre).cos()).powi(2);
                distance / (distance + (warp(width) * angle.sin()).powi(2)).max(f64::MIN_POSITIVE)
            }
        }
    }

    /// After this many samples the impulse response is down to about 10⁻⁵.
    fn ringing(self) -> f64 {
        let narrowest = match self {
            Self::BandPass { low, high } => [low, (high - low) / 2.0, 0.5 - high]
                .into_iter()
                .filter(|&edge| edge > 0.0)
                .fold(0.5, f64::min),
            Self::Notch { width, .. } => width,
        };
        5.0 / narrowest
    }
}

struct Filtering {
    convolution: Convolution,
    /// The share of the mean that passes.
    constant_gain: f64,
    length: usize,
    sample_type: SampleType,
}

pub(super) fn filtered<'a>(traces: Set<'a>, filters: &[Filter]) -> Result<Set<'a>> {
    if filters.is_empty() {
        return Ok(traces);
    }
    if let Some(filter) = filters.iter().find(|filter| !filter.is_valid()) {
        refuse!(
            "a filter's frequencies must rise, and lie from 0 to half the sample rate; in cycles a sample they are {filter:?}"
        );
    }
    let length = traces.samples();
    let margin = (filters.iter().map(|filter| filter.ringing()).sum::<f64>() as usize).min(length);
    let size = smooth_length(length + 2 * margin);
    let gain =
        |bin: usize| filters.iter().map(|filter| filter.gain(bin as f64 / size as f64)).product::<f64>();
    let gains: Vec<Complex32> = (0..=size / 2).map(|bin| Complex32::from(gain(bin) as f32)).collect();
    let is_narrow = traces.sample_type().bytes() <= 2 || gain(0) == 0.0;
    let sample_type = if is_narrow { SampleType::F32 } else { SampleType::F64 };
    Ok(stepped(
        traces,
        length,
        sample_type,
        Filtering { convolution: Convolution::new(&gains), constant_gain: gain(0), length, sample_type },
    ))
}

impl Step for Filtering {
    fn needs(&self, _: &Range<usize>) -> Range<usize> {
        0..self.length
    }

    fn compute(&self, input: &Batch<'_>, _: usize, samples: &Range<usize>) -> Batch<'static> {
        let (mut buffers, mut output) =
            (self.convolution.buffers(), Batch::zeros(self.sample_type, input.rows(), samples.len()));
        for row in 0..input.rows() {
            let (trace, margins) = buffers.signal.split_at_mut(self.length);
            let (mean, is_finite) = centre(input, row, 0..self.length, trace);
            // The transform is circular, so the margins mirror the trace's end and then its start.
            margins.fill(0.0);
            let (after, before) = margins.split_at_mut(margins.len() / 2);
            after.iter_mut().zip(trace.iter().rev().skip(1)).for_each(|(to, from)| *to = *from);
            before.iter_mut().rev().zip(trace.iter().skip(1)).for_each(|(to, from)| *to = *from);
            self.convolution.apply(&mut buffers);
            let filtered = &mut buffers.result[samples.clone()];
            if !is_finite {
                let stored = input.slice(row..row + 1, samples.clone()).to_f64();
                filtered
                    .iter_mut()
                    .zip(stored)
                    .filter(|(_, stored)| !stored.is_finite())
                    .for_each(|(to, _)| *to = f32::NAN);
            }
            let offset = mean * self.constant_gain;
            match &mut output {
                Batch::F32(values) => values
                    .row_mut(row)
                    .zip_mut_with(&ndarray::aview1(filtered), |to, from| *to = from + offset as f32),
                Batch::F64(values) => values
                    .row_mut(row)
                    .zip_mut_with(&ndarray::aview1(filtered), |to, from| *to = f64::from(*from) + offset),
                _ => unreachable!("filtered samples are floats"),
            }
        }
        output
    }
}

struct Spectrum(Arc<dyn RealToComplex<f32>>);

pub(super) fn spectra(traces: Set<'_>) -> Set<'_> {
    let length = traces.samples();
    stepped(traces, length / 2 + 1, SampleType::F32, Spectrum(RealFftPlanner::new().plan_fft_forward(length)))
}

impl Step for Spectrum {
    fn needs(&self, _: &Range<usize>) -> Range<usize> {
        0..self.0.len()
    }

    fn compute(&self, input: &Batch<'_>, _: usize, bins: &Range<usize>) -> Batch<'static> {
        let (mut signal, mut spectrum, mut scratch) =
            (self.0.make_input_vec(), self.0.make_output_vec(), self.0.make_scratch_vec());
        let mut magnitudes = Array2::from_elem((input.rows(), bins.len()), f32::NAN);
        for (row, mut magnitudes) in magnitudes.rows_mut().into_iter().enumerate() {
            // Every bin depends on every sample, so a trace with one that is not finite has no spectrum.
            if let (mean, true) = centre(input, row, 0..input.columns(), &mut signal) {
                self.0
                    .process_with_scratch(&mut signal, &mut spectrum, &mut scratch)
                    .expect("the buffers fit");
                spectrum[0] += (mean * input.columns() as f64) as f32;
                let magnitude =
                    |bin: &Complex32| (f64::from(bin.re).powi(2) + f64::from(bin.im).powi(2)).sqrt() as f32;
                magnitudes
                    .zip_mut_with(&ndarray::aview1(&spectrum[bins.clone()]), |to, bin| *to = magnitude(bin));
            }
        }
        magnitudes.into()
    }
}
