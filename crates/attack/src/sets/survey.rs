//! Each sample's mean and spread over its finite values, and a set with the other values mended.

use std::ops::Range;
use std::sync::Arc;

use ndarray::Array2;
use rayon::prelude::*;
use sidelight_kernels::{spans, vectorized};
use sidelight_traces::{Batch, Result, SampleType, TraceSet};

use super::{BLOCK_SAMPLES, Set};

/// One entry a sample. A sample with no finite value has the mean 0.
#[derive(Clone, Debug)]
pub struct Survey {
    /// The number of traces.
    pub traces: usize,
    /// The number of finite values.
    pub finite: Vec<f64>,
    /// Their mean.
    pub mean: Vec<f64>,
    squares: Vec<f64>,
    least: Vec<f64>,
    greatest: Vec<f64>,
}

impl Survey {
    /// Reads the whole set.
    pub fn of(set: &dyn TraceSet) -> Result<Self> {
        let samples = set.samples();
        let block_rows = (BLOCK_SAMPLES / 8 / samples.max(1)).max(8);
        // Parts that do not depend on the threads make the sums the same on any machine.
        let parts: Vec<_> = spans(0..set.traces(), set.traces().div_ceil(16).max(block_rows)).collect();
        let part = |part| {
            spans(part, block_rows).try_fold(Self::empty(samples), |survey, rows| {
                let block = set.read(rows.clone(), 0..samples)?.to_f64();
                set.release(rows);
                Ok(survey.merged(&vectorized(
                    #[inline(always)]
                    || Self::of_block(&block),
                )))
            })
        };
        let parts = parts.into_par_iter().map(part).collect::<Result<Vec<_>>>()?;
        Ok(parts.iter().fold(Self::empty(samples), Self::merged))
    }

    fn empty(samples: usize) -> Self {
        let all = |value| vec![value; samples];
        Self {
            traces: 0,
            finite: all(0.0),
            mean: all(0.0),
            squares: all(0.0),
            least: all(f64::MAX),
            greatest: all(f64::MIN),
        }
    }

    #[inline(always)]
    fn of_block(block: &Array2<f64>) -> Self {
        let (samples, mut of) = (block.ncols(), Self { traces: block.nrows(), ..Self::empty(block.ncols()) });
        let block = block.as_standard_layout();
        let rows = || block.as_slice().unwrap_or_default().chunks_exact(samples.max(1));
        let (finite, mean, squares) =
            (&mut of.finite[..samples], &mut of.mean[..samples], &mut of.squares[..samples]);
        let (least, greatest) = (&mut of.least[..samples], &mut of.greatest[..samples]);
        for row in rows() {
            for (at, &value) in row[..samples].iter().enumerate() {
                let counts = value.is_finite();
                finite[at] += if counts { 1.0 } else { 0.0 };
                mean[at] += if counts { value } else { 0.0 };
                least[at] = if counts & (value < least[at]) { value } else { least[at] };
                greatest[at] = if counts & (value > greatest[at]) { value } else { greatest[at] };
            }
        }
        for at in 0..samples {
            // Rounding must not give a constant sample a spread.
            mean[at] = if least[at] == greatest[at] { least[at] } else { mean[at] / finite[at].max(1.0) };
        }
        for row in rows() {
            for (at, &value) in row[..samples].iter().enumerate() {
                squares[at] += if value.is_finite() { (value - mean[at]).powi(2) } else { 0.0 };
            }
        }
        of
    }

    fn merged(mut self, other: &Self) -> Self {
        for at in 0..self.mean.len() {
            let share = other.finite[at] / (self.finite[at] + other.finite[at]).max(1.0);
            let step = other.mean[at] - self.mean[at];
            self.squares[at] += other.squares[at] + step * step * self.finite[at] * share;
            self.mean[at] += step * share;
            self.finite[at] += other.finite[at];
            self.least[at] = self.least[at].min(other.least[at]);
            self.greatest[at] = self.greatest[at].max(other.greatest[at]);
        }
        Self { traces: self.traces + other.traces, ..self }
    }

    /// Each sample's standard deviation.
    pub fn deviation(&self) -> Vec<f64> {
        self.squares
            .iter()
            .zip(&self.finite)
            .map(|(squares, count)| (squares / count.max(1.0)).sqrt())
            .collect()
    }

    /// Each sample's factor to unit variance, or 0 if it is constant.
    pub(crate) fn scale(&self) -> Vec<f64> {
        self.deviation()
            .into_iter()
            .map(|deviation| if deviation > 0.0 { 1.0 / deviation } else { 0.0 })
            .collect()
    }

    /// The samples that are NaN or infinite in some trace.
    pub fn damaged(&self) -> Vec<usize> {
        (0..self.finite.len()).filter(|&at| self.finite[at] < self.traces as f64).collect()
    }

    /// The number of values that are NaN or infinite.
    pub fn damaged_values(&self) -> usize {
        self.finite.iter().map(|&finite| self.traces - finite as usize).sum()
    }

    /// The set with ±∞ clipped to the sample's finite range, as a scope's over-range is, and NaN at its mean.
    pub fn mend<'a>(&self, set: &Set<'a>) -> Set<'a> {
        if self.damaged_values() == 0 {
            set.clone()
        } else {
            Arc::new(Mended { set: set.clone(), survey: self.clone() })
        }
    }
}

struct Mended<'a> {
    set: Set<'a>,
    survey: Survey,
}

impl TraceSet for Mended<'_> {
    fn traces(&self) -> usize {
        self.set.traces()
    }

    fn samples(&self) -> usize {
        self.set.samples()
    }

    fn sample_type(&self) -> SampleType {
        SampleType::F64
    }

    fn read(&self, rows: Range<usize>, samples: Range<usize>) -> Result<Batch<'_>> {
        let (mut values, of) = (self.set.read(rows, samples.clone())?.to_f64(), &self.survey);
        for row in values.rows_mut() {
            for (at, value) in samples.clone().zip(row).filter(|(_, value)| !value.is_finite()) {
                let is_unknown = value.is_nan() || of.finite[at] == 0.0;
                *value = if is_unknown { of.mean[at] } else { value.clamp(of.least[at], of.greatest[at]) };
            }
        }
        Ok(values.into())
    }

    fn release(&self, rows: Range<usize>) {
        self.set.release(rows);
    }
}
