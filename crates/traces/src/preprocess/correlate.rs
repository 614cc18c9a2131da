//! Finds where a piece of a reference fits a trace best, by normalised cross-correlation.

use std::ops::Range;

use realfft::num_complex::Complex32;
use serde::{Deserialize, Serialize};

use super::fourier::{Buffers, Transform, centre, sum_of};
use crate::Batch;

/// A piece of the reference trace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Template {
    /// Where it lies in the reference.
    pub start: usize,
    /// How far to either side it is looked for.
    pub reach: usize,
    /// Its samples.
    pub values: Vec<f32>,
}

impl Template {
    pub(super) fn window(&self) -> Range<usize> {
        self.start..self.start + self.values.len()
    }
}

/// Where a template fits, and how well.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Match {
    /// The trace's position of the reference's sample 0.
    pub shift: isize,
    /// Pearson's correlation; 0 where either side is constant.
    pub correlation: f32,
}

pub(super) struct Matcher {
    window: Range<usize>,
    reach: usize,
    transform: Transform,
    /// The conjugate spectrum of the template, which has mean 0 and norm 1.
    gains: Vec<Complex32>,
}

/// What one thread needs to run a [`Matcher`].
pub(super) struct Workspace {
    buffers: Buffers,
    /// For each shift, the sum of squared deviations under the template.
    energies: Vec<f32>,
}

impl Matcher {
    pub fn new(template: &Template) -> Self {
        let length = template.values.len();
        // At every shift the template lies inside the stretch searched, so the transform needs no room for wrapping.
        let transform = Transform::at_least(length + 2 * template.reach);
        let mut buffers = transform.buffers();
        let row = ndarray::ArrayView2::from_shape((1, length), &template.values).expect("the shape fits");
        centre(&row.into(), 0, 0..length, &mut buffers.signal);
        let scale =
            sum_of(&buffers.signal, |value| f64::from(value).powi(2)).sqrt() * transform.length() as f64;
        transform.forward(&mut buffers);
        let scale = if scale > 0.0 { scale.recip() as f32 } else { 0.0 };
        let gains = buffers.spectrum.iter().map(|bin| bin.conj() * scale).collect();
        Self { window: template.window(), reach: template.reach, transform, gains }
    }

    pub fn workspace(&self) -> Workspace {
        Workspace { buffers: self.transform.buffers(), energies: Vec::new() }
    }

    /// The samples that are searched around a shift, in a trace of `length`.
    pub fn searched(&self, around: isize, length: usize) -> Range<usize> {
        let place = |position: usize, by: isize| position.saturating_add_signed(around + by).min(length);
        place(self.window.start, -(self.reach as isize))..place(self.window.end, self.reach as isize)
    }

    /// The best match around a shift. The batch holds the samples from `first` on, to the end of those searched.
    pub fn find(
        &self,
        batch: &Batch<'_>,
        row: usize,
        first: usize,
        around: isize,
        space: &mut Workspace,
    ) -> Option<Match> {
        let (length, shifts) = (self.window.len(), 2 * self.reach + 1);
        let searched = Some(self.searched(around, first + batch.columns())).filter(|own| !own.is_empty())?;
        // Beyond its ends a trace counts as its mean, so a template that overhangs them still matches in part.
        let lead =
            (searched.start as isize - (self.window.start as isize + around - self.reach as isize)) as usize;
        let signal = &mut space.buffers.signal;
        signal[..lead].fill(0.0);
        signal[lead + searched.len()..].fill(0.0);
        centre(batch, row, searched.start - first..searched.end - first, &mut signal[lead..]);
        let trace = &signal[..length + shifts - 1];
        let mut sum = sum_of(&trace[..length], f64::from);
        let mut squares = sum_of(&trace[..length], |value| f64::from(value) * f64::from(value));
        // A stretch that is flat but for rounding would correlate with anything.
        let floor = 1e-9 * (squares + sum_of(&trace[length..], |value| f64::from(value) * f64::from(value)));
        let share = (length as f64).recip();
        let energy = |sum: f64, squares: f64| (squares - sum * sum * share).max(floor) as f32;
        space.energies.clear();
        space.energies.push(energy(sum, squares));
        space.energies.extend(trace.iter().zip(&trace[length..]).map(|(&leaving, &entering)| {
            let (leaving, entering) = (f64::from(leaving), f64::from(entering));
            sum += entering - leaving;
            squares += (entering - leaving) * (entering + leaving);
            energy(sum, squares)
        }));
        self.transform.convolve(&mut space.buffers, &self.gains);
        let scores = &mut space.buffers.signal[..shifts];
        scores.iter_mut().zip(&space.energies).for_each(|(score, energy)| *score /= energy.sqrt());
        let correlation = greatest(scores);
        let best = scores.iter().position(|&score| score == correlation).filter(|_| correlation > 0.0)?;
        Some(Match { shift: around + best as isize - self.reach as isize, correlation })
    }
}

/// The greatest of 0 and some values, passing over NaN.
fn greatest(values: &[f32]) -> f32 {
    let greater = |best: f32, value: f32| if value > best { value } else { best };
    let (chunks, rest) = values.as_chunks::<16>();
    let lanes = chunks
        .iter()
        .fold([0.0; 16], |lanes, chunk| std::array::from_fn(|lane| greater(lanes[lane], chunk[lane])));
    lanes.iter().chain(rest).copied().fold(0.0, greater)
}
