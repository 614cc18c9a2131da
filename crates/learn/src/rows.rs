//! Traces held in memory as narrowly as they were stored, and the scaling that networks see them through.

use ndarray::ArrayView2;
use num_traits::AsPrimitive;
use rayon::prelude::*;
use sidelight_traces::{Sample, SampleType, TraceSet, with_samples};

use crate::{Error, Result};

#[derive(Clone)]
pub(crate) enum Values {
    I8(Vec<i8>),
    I16(Vec<i16>),
    F32(Vec<f32>),
}

macro_rules! with_values {
    ($values:expr, $name:pat => $body:expr) => {
        match $values {
            $crate::rows::Values::I8($name) => $body,
            $crate::rows::Values::I16($name) => $body,
            $crate::rows::Values::F32($name) => $body,
        }
    };
}
pub(crate) use with_values;

/// Traces × samples in memory. Networks see a NaN or infinite sample as its column's mean.
#[derive(Clone)]
pub struct Rows {
    pub(crate) values: Values,
    pub(crate) samples: usize,
    /// Taken off before rounding to `f32`, so that small changes on a large level survive.
    offset: f64,
}

fn stored_bytes(sample_type: SampleType) -> usize {
    match sample_type {
        SampleType::I8 | SampleType::U8 => 1,
        SampleType::I16 | SampleType::U16 => 2,
        _ => 4,
    }
}

fn read_as<T: Sample>(
    set: &dyn TraceSet,
    rows: &[usize],
    narrow: impl Fn(f64) -> T + Sync,
) -> Result<Vec<T>> {
    let samples = set.samples();
    let at_once = ((1 << 20) / samples).max(1);
    let mut values = vec![T::default(); rows.len() * samples];
    values.par_chunks_mut(at_once * samples).zip(rows.par_chunks(at_once)).try_for_each(|(values, rows)| {
        let mut traces = values.chunks_mut(samples);
        for run in rows.chunk_by(|row, next| row + 1 == *next) {
            let run = run[0]..run[0] + run.len();
            with_samples!(set.read(run.clone(), 0..samples)?, batch => copy_rows(batch.view(), &mut traces, &narrow));
            set.release(run);
        }
        Ok::<_, Error>(())
    })?;
    Ok(values)
}

fn copy_rows<'a, S: Sample, T: 'a>(
    from: ArrayView2<S>,
    to: impl Iterator<Item = &'a mut [T]>,
    narrow: impl Fn(f64) -> T,
) {
    for (from, to) in from.outer_iter().zip(to) {
        to.iter_mut().zip(from).for_each(|(to, from)| *to = narrow(from.to_f64()));
    }
}

impl Rows {
    /// The memory that so many of a set's traces would take.
    pub fn bytes(set: &dyn TraceSet, traces: usize) -> usize {
        traces.saturating_mul(set.samples()).saturating_mul(stored_bytes(set.sample_type()))
    }

    /// Reads the listed rows of a set.
    pub fn read(set: &dyn TraceSet, rows: &[usize]) -> Result<Self> {
        let samples = set.samples();
        let (Some(&first), 1..) = (rows.first(), samples) else {
            return Err(Error::Invalid("there are no traces to read".into()));
        };
        let offset = match set.sample_type() {
            SampleType::I8 | SampleType::I16 => 0.0,
            SampleType::U8 => 128.0,
            SampleType::U16 => 32768.0,
            _ => {
                // The median level of three traces, which one outlier cannot move.
                let mut levels = Vec::new();
                for row in [first, rows[rows.len() / 2], rows[rows.len() - 1]] {
                    levels.extend(
                        set.read(row..row + 1, 0..samples)?
                            .to_f64()
                            .into_iter()
                            .filter(|level| level.is_finite()),
                    );
                }
                levels.sort_by(f64::total_cmp);
                levels.get(levels.len() / 2).copied().unwrap_or(0.0)
            }
        };
        let values = match stored_bytes(set.sample_type()) {
            1 => Values::I8(read_as(set, rows, |value| (value - offset) as i8)?),
            2 => Values::I16(read_as(set, rows, |value| (value - offset) as i16)?),
            _ => Values::F32(read_as(set, rows, |value| (value - offset) as f32)?),
        };
        Ok(Self { values, samples, offset })
    }

    /// The number of traces.
    pub fn traces(&self) -> usize {
        with_values!(&self.values, values => values.len()) / self.samples
    }

    /// The number of samples in a trace.
    pub fn samples(&self) -> usize {
        self.samples
    }

    /// Sets some samples, each given with its level, to that level in every trace.
    pub fn blank(&mut self, levels: &[(usize, f64)]) {
        with_values!(&mut self.values, values => for trace in values.chunks_mut(self.samples) {
            levels.iter().for_each(|&(sample, level)| trace[sample] = (level - self.offset).as_());
        })
    }

    /// Delays each trace by its own number of samples, repeating its first sample in the gap.
    pub fn delay(&mut self, mut delays: impl FnMut() -> usize) {
        with_values!(&mut self.values, values => for trace in values.chunks_mut(self.samples) {
            let (delay, first) = (delays().min(trace.len()), trace[0]);
            trace.copy_within(..trace.len() - delay, delay);
            trace[..delay].fill(first);
        })
    }
}

/// Each sample's mean and standard deviation.
#[derive(Clone, Debug, PartialEq)]
pub struct Scaling {
    /// The means.
    pub mean: Vec<f64>,
    /// The deviations. A sample with none is hidden from the network.
    pub deviation: Vec<f64>,
}

impl Scaling {
    /// Scaled samples are clamped to this, so that any trace gets finite scores.
    pub(crate) const LIMIT: f32 = 1000.0;

    /// Measures the finite samples of some traces.
    pub fn fit(rows: &Rows, traces: &[u32]) -> Self {
        const COLUMNS: usize = 64;
        let fit_columns = |first: usize| {
            let width = COLUMNS.min(rows.samples - first);
            let mean_power = |centre: &[f64], squared: bool| -> Vec<f64> {
                let (mut sums, mut counts) = ([0.0; COLUMNS], [0.0_f64; COLUMNS]);
                with_values!(&rows.values, values => for &trace in traces {
                    let values = &values[trace as usize * rows.samples + first..][..width];
                    for (((sum, count), value), centre) in sums.iter_mut().zip(&mut counts).zip(values).zip(centre) {
                        let value = value.to_f64() - centre;
                        let (value, weight) = if value.is_finite() { (value, 1.0) } else { (0.0, 0.0) };
                        *sum += if squared { value * value } else { value };
                        *count += weight;
                    }
                });
                (0..width).map(|at| sums[at] / counts[at].max(1.0)).collect()
            };
            let means = mean_power(&[0.0; COLUMNS], false);
            let variances = mean_power(&means, true);
            means.into_iter().zip(variances).map(|(mean, variance)| (mean + rows.offset, variance.sqrt()))
        };
        let (mean, deviation) =
            (0..rows.samples).into_par_iter().step_by(COLUMNS).flat_map_iter(fit_columns).unzip();
        Self { mean, deviation }
    }

    /// What to subtract from the stored values of `rows`, followed by what to multiply them by.
    pub(crate) fn for_rows(&self, rows: &Rows) -> Vec<f32> {
        let factors = self.deviation.iter().map(|deviation| deviation.recip() as f32);
        let centres = self.mean.iter().map(|mean| (mean - rows.offset) as f32);
        centres.chain(factors.map(|factor| if factor.is_finite() { factor } else { 0.0 })).collect()
    }
}
