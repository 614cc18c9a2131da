//! Circular convolution of real signals, by the fast Fourier transform.

use std::f64::consts::PI;
use std::ops::Range;
use std::sync::Arc;

use num_traits::AsPrimitive;
use rustfft::num_complex::Complex32;
use rustfft::{Fft, FftPlanner};

use crate::{Batch, Sample, with_samples};

/// The next even length that has only small factors.
pub(super) fn smooth_length(length: usize) -> usize {
    let candidates =
        [1, 3, 5, 9, 15, 25, 27].map(|odd| odd * length.div_ceil(odd).next_power_of_two().max(4));
    candidates.into_iter().fold(usize::MAX, usize::min)
}

/// Multiplies a signal's spectrum by fixed gains.
///
/// Pairs of samples are transformed as complex numbers, Z. A real transform would untangle Z, and its inverse would
/// tangle the product again. All three steps are linear in Z(k) and the conjugate of Z(−k), so here they are one.
pub(super) struct Convolution {
    forward: Arc<dyn Fft<f32>>,
    inverse: Arc<dyn Fft<f32>>,
    /// The factors of Z(k).
    direct: Vec<Complex32>,
    /// The factors of the conjugate of Z(−k).
    mirrored: Vec<Complex32>,
}

/// What one thread needs to run a [`Convolution`].
pub(super) struct Buffers {
    pub signal: Vec<f32>,
    pub result: Vec<f32>,
    spectrum: Vec<Complex32>,
    scratch: Vec<Complex32>,
}

impl Convolution {
    /// From the gains at 0 to half the sample rate, of which there is one more than half the length.
    pub fn new(gains: &[Complex32]) -> Self {
        let (half, mut planner) = (gains.len() - 1, FftPlanner::new());
        let factors = |bin: usize| {
            let [low, high] = [gains[bin], gains[half - bin].conj()].map(|gain| gain / (2 * half) as f32);
            let (sine, cosine) = ((PI * bin as f64 / half as f64) as f32).sin_cos();
            (low + high - (low - high) * sine, (low - high) * Complex32::new(0.0, cosine))
        };
        let (direct, mirrored) = (0..half).map(factors).unzip();
        Self {
            forward: planner.plan_fft_forward(half),
            inverse: planner.plan_fft_inverse(half),
            direct,
            mirrored,
        }
    }

    pub fn buffers(&self) -> Buffers {
        let (half, zeros) = (self.direct.len(), |count| vec![Complex32::ZERO; count]);
        let scratch = self.forward.get_immutable_scratch_len().max(self.inverse.get_outofplace_scratch_len());
        Buffers {
            signal: vec![0.0; 2 * half],
            result: vec![0.0; 2 * half],
            spectrum: zeros(half),
            scratch: zeros(scratch),
        }
    }

    /// Fills the result, and leaves the signal as it is.
    #[inline(always)]
    pub fn apply(&self, Buffers { signal, result, spectrum, scratch }: &mut Buffers) {
        let result: &mut [Complex32] = bytemuck::cast_slice_mut(result);
        self.forward.process_immutable_with_scratch(bytemuck::cast_slice(signal), result, scratch);
        spectrum[0] = self.direct[0] * result[0] + self.mirrored[0] * result[0].conj();
        let (bins, factors) = (&result[1..], self.direct[1..].iter().zip(&self.mirrored[1..]));
        for ((to, (own, mirror)), (direct, mirrored)) in
            spectrum[1..].iter_mut().zip(bins.iter().zip(bins.iter().rev())).zip(factors)
        {
            *to = direct * own + mirrored * mirror.conj();
        }
        self.inverse.process_outofplace_with_scratch(spectrum, result, scratch);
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
#[inline(always)]
pub(super) fn centre(
    batch: &Batch<'_>,
    row: usize,
    samples: Range<usize>,
    centred: &mut [f32],
) -> (f64, bool) {
    #[inline(always)]
    fn centre<T: Sample + AsPrimitive<i32>>(values: &[T], centred: &mut [f32]) -> (f64, bool) {
        if size_of::<T>() <= 2 {
            // These are exact in single precision, and a mean that is rounded to a whole number keeps them so.
            let mut total = 0.0;
            for run in values.chunks(1 << 15) {
                total += f64::from(run.iter().fold(0i32, |sum, &value| sum.wrapping_add(value.as_())));
            }
            let mean = (total / values.len() as f64).round();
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
