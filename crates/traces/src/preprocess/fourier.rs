//! Filters and spectra, by the fast Fourier transform.

use std::f64::consts::PI;
use std::ops::Range;
use std::sync::Arc;

use ndarray::Array2;
use num_traits::AsPrimitive;
use realfft::num_complex::Complex32;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use serde::{Deserialize, Serialize};

use super::{Set, Step, stepped};
use crate::error::refuse;
use crate::{Batch, Result, Sample, SampleType, with_samples};

const BUTTERWORTH_ORDER: i32 = 4;

/// The transforms of one length.
pub(super) struct Transform {
    forward: Arc<dyn RealToComplex<f32>>,
    inverse: Arc<dyn ComplexToReal<f32>>,
}

/// What one thread needs to run a [`Transform`].
pub(super) struct Buffers {
    pub signal: Vec<f32>,
    pub spectrum: Vec<Complex32>,
    scratch: Vec<Complex32>,
}

impl Transform {
    pub fn exactly(length: usize) -> Self {
        let mut planner = RealFftPlanner::new();
        Self { forward: planner.plan_fft_forward(length), inverse: planner.plan_fft_inverse(length) }
    }

    /// Of the next length that has only small factors.
    pub fn at_least(length: usize) -> Self {
        let candidates =
            [1, 3, 5, 9, 15, 25, 27].map(|odd| odd * length.div_ceil(odd).next_power_of_two().max(4));
        Self::exactly(candidates.into_iter().fold(usize::MAX, usize::min))
    }

    pub fn length(&self) -> usize {
        self.forward.len()
    }

    pub fn buffers(&self) -> Buffers {
        let scratch =
            vec![Complex32::default(); self.forward.get_scratch_len().max(self.inverse.get_scratch_len())];
        Buffers { signal: self.forward.make_input_vec(), spectrum: self.forward.make_output_vec(), scratch }
    }

    /// Turns the signal, which is used up, into the spectrum.
    pub fn forward(&self, Buffers { signal, spectrum, scratch }: &mut Buffers) {
        self.forward.process_with_scratch(signal, spectrum, scratch).expect("the buffers fit");
    }

    /// Multiplies the signal's spectrum by `gains`, which include the division by the length.
    pub fn convolve(&self, buffers: &mut Buffers, gains: &[Complex32]) {
        self.forward(buffers);
        let Buffers { signal, spectrum, scratch } = buffers;
        spectrum.iter_mut().zip(gains).for_each(|(bin, gain)| *bin *= gain);
        // The only complaint can be of an imaginary part at either end, which overflow alone causes.
        let _ = self.inverse.process_with_scratch(spectrum, signal, scratch);
    }
}

/// The sum of `term` over some values, in lanes that the compiler can keep in vectors.
#[inline(always)]
pub(super) fn sum_of<T: Copy>(values: &[T], term: impl Fn(T) -> f64) -> f64 {
    let (chunks, rest) = values.as_chunks::<8>();
    let mut lanes = [0.0; 8];
    for chunk in chunks {
        lanes = std::array::from_fn(|lane| lanes[lane] + term(chunk[lane]));
    }
    lanes.iter().sum::<f64>() + rest.iter().map(|&value| term(value)).sum::<f64>()
}

/// Writes a trace less its mean, which keeps single precision enough whatever the offset. Samples that
/// are not finite become 0. Gives what was taken off, and whether all samples are finite.
pub(super) fn centre(
    batch: &Batch<'_>,
    row: usize,
    samples: Range<usize>,
    centred: &mut [f32],
) -> (f64, bool) {
    fn centre<T: Sample + AsPrimitive<i32>>(values: &[T], centred: &mut [f32]) -> (f64, bool) {
        if size_of::<T>() <= 2 {
            // These are exact in single precision, and a mean that is rounded to a whole number keeps them so.
            let sum = |run: &[T]| run.iter().map(|&value| AsPrimitive::<i32>::as_(value)).sum::<i32>();
            let mean = (values.chunks(1 << 15).map(|run| f64::from(sum(run))).sum::<f64>()
                / values.len() as f64)
                .round();
            centred
                .iter_mut()
                .zip(values)
                .for_each(|(to, &from)| *to = AsPrimitive::<f32>::as_(from) - mean as f32);
            return (mean, true);
        }
        let mean = sum_of(values, T::to_f64) / values.len() as f64;
        if mean.is_finite() {
            centred.iter_mut().zip(values).for_each(|(to, from)| *to = (from.to_f64() - mean) as f32);
            return (mean, true);
        }
        let finite = values.iter().map(|value| value.to_f64()).filter(|value| value.is_finite());
        let mean = finite.clone().sum::<f64>() / finite.count().max(1) as f64;
        for (to, from) in centred.iter_mut().zip(values) {
            *to = Some((from.to_f64() - mean) as f32).filter(|value| value.is_finite()).unwrap_or(0.0);
        }
        (mean, false)
    }
    with_samples!(batch, values => centre(&values.row(row).to_slice().expect("samples are adjacent")[samples], centred))
}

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
    transform: Transform,
    gains: Vec<Complex32>,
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
    let transform = Transform::at_least(length + 2 * margin);
    let size = transform.length() as f64;
    let gain = |bin: usize| filters.iter().map(|filter| filter.gain(bin as f64 / size)).product::<f64>();
    let gains = (0..=transform.length() / 2).map(|bin| Complex32::from((gain(bin) / size) as f32)).collect();
    let is_narrow = traces.sample_type().bytes() <= 2 || gain(0) == 0.0;
    let sample_type = if is_narrow { SampleType::F32 } else { SampleType::F64 };
    Ok(stepped(
        traces,
        length,
        sample_type,
        Filtering { transform, gains, constant_gain: gain(0), length, sample_type },
    ))
}

impl Step for Filtering {
    fn needs(&self, _: &Range<usize>) -> Range<usize> {
        0..self.length
    }

    fn compute(&self, input: &Batch<'_>, _: usize, samples: &Range<usize>) -> Batch<'static> {
        let (mut buffers, mut output) =
            (self.transform.buffers(), Batch::zeros(self.sample_type, input.rows(), samples.len()));
        for row in 0..input.rows() {
            let (trace, margins) = buffers.signal.split_at_mut(self.length);
            let (mean, is_finite) = centre(input, row, 0..self.length, trace);
            // The transform is circular, so the margins mirror the trace's end and then its start.
            margins.fill(0.0);
            let (after, before) = margins.split_at_mut(margins.len() / 2);
            after.iter_mut().zip(trace.iter().rev().skip(1)).for_each(|(to, from)| *to = *from);
            before.iter_mut().rev().zip(trace.iter().skip(1)).for_each(|(to, from)| *to = *from);
            self.transform.convolve(&mut buffers, &self.gains);
            let filtered = &mut buffers.signal[samples.clone()];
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

struct Spectrum(Transform);

pub(super) fn spectra(traces: Set<'_>) -> Set<'_> {
    let length = traces.samples();
    stepped(traces, length / 2 + 1, SampleType::F32, Spectrum(Transform::exactly(length)))
}

impl Step for Spectrum {
    fn needs(&self, _: &Range<usize>) -> Range<usize> {
        0..self.0.length()
    }

    fn compute(&self, input: &Batch<'_>, _: usize, bins: &Range<usize>) -> Batch<'static> {
        let (mut buffers, mut magnitudes) =
            (self.0.buffers(), Array2::from_elem((input.rows(), bins.len()), f32::NAN));
        for (row, mut magnitudes) in magnitudes.rows_mut().into_iter().enumerate() {
            // Every bin depends on every sample, so a trace with one that is not finite has no spectrum.
            if let (mean, true) = centre(input, row, 0..input.columns(), &mut buffers.signal) {
                self.0.forward(&mut buffers);
                buffers.spectrum[0] += (mean * input.columns() as f64) as f32;
                let magnitude =
                    |bin: &Complex32| (f64::from(bin.re).powi(2) + f64::from(bin.im).powi(2)).sqrt() as f32;
                magnitudes.zip_mut_with(&ndarray::aview1(&buffers.spectrum[bins.clone()]), |to, bin| {
                    *to = magnitude(bin)
                });
            }
        }
        magnitudes.into()
    }
}
