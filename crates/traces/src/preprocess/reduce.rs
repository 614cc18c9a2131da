//! Decimation and integration.

use std::ops::Range;

use ndarray::{Array2, ArrayView2, s};
use num_traits::AsPrimitive;
use serde::{Deserialize, Serialize};

use super::{Set, Step, stepped};
use crate::error::refuse;
use crate::{Batch, Result, Sample, SampleType, with_samples};

/// How each run of neighbouring samples becomes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reduction {
    /// The first of every so many.
    Decimate(usize),
    /// The sum of every so many. A shorter run at the end is left out.
    Integrate(usize),
}

impl Reduction {
    pub(super) fn factor(self) -> usize {
        let (Self::Decimate(factor) | Self::Integrate(factor)) = self;
        factor
    }

    /// Sums of up to 2¹⁵ samples of up to 16 bits are exact in 32.
    fn sample_type(self, input: SampleType) -> SampleType {
        match self {
            Self::Decimate(_) => input,
            Self::Integrate(factor) if input.bytes() <= 2 && factor <= 1 << 15 => SampleType::I32,
            Self::Integrate(_) => SampleType::F64,
        }
    }

    pub(super) fn apply(self, traces: Set<'_>) -> Result<Set<'_>> {
        let (length, sample_type) = (traces.samples(), self.sample_type(traces.sample_type()));
        if !(1..=length).contains(&self.factor()) {
            refuse!("--decimate and --integrate need a factor from 1 to the {length} samples");
        }
        let samples = match self {
            Self::Decimate(factor) => length.div_ceil(factor),
            Self::Integrate(factor) => length / factor,
        };
        Ok(stepped(traces, samples, sample_type, self))
    }
}

fn sums<T: Sample + AsPrimitive<S>, S: Sample + std::iter::Sum>(
    values: ArrayView2<'_, T>,
    factor: usize,
) -> Batch<'static> {
    let mut sums = Vec::with_capacity(values.len() / factor);
    for row in values.rows() {
        let runs = row.to_slice().expect("samples are adjacent").chunks_exact(factor);
        sums.extend(runs.map(|run| run.iter().map(|&value| AsPrimitive::<S>::as_(value)).sum::<S>()));
    }
    Array2::from_shape_vec((values.nrows(), values.ncols() / factor), sums)
        .expect("each run has a sum")
        .into()
}

impl Step for Reduction {
    fn needs(&self, samples: &Range<usize>) -> Range<usize> {
        match *self {
            Self::Decimate(factor) => samples.start * factor..(samples.end - 1) * factor + 1,
            Self::Integrate(factor) => samples.start * factor..samples.end * factor,
        }
    }

    fn compute(&self, input: &Batch<'_>, _: usize, _: &Range<usize>) -> Batch<'static> {
        match (*self, self.sample_type(input.sample_type())) {
            (Self::Decimate(factor), _) => {
                with_samples!(input, values => Batch::from(values.slice(s![.., ..;factor])).into_owned())
            }
            (Self::Integrate(factor), SampleType::I32) => {
                with_samples!(input, values => sums::<_, i32>(values.view(), factor))
            }
            (Self::Integrate(factor), _) => {
                with_samples!(input, values => sums::<_, f64>(values.view(), factor))
            }
        }
    }
}
