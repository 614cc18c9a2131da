//! Each sample's range and mean over the traces.

use std::ops::Range;

use ndarray::ArrayView2;
use sidelight_kernels::Sweep;
use sidelight_traces::{Batch, Sample, with_samples};

/// One entry a column, over its finite samples. A column with none has an empty range and no mean.
#[derive(Clone, Debug, Default)]
pub struct Columns {
    /// The least sample.
    pub low: Vec<f64>,
    /// The greatest sample.
    pub high: Vec<f64>,
    /// The sum of the samples.
    pub sums: Vec<f64>,
    /// The number of samples that are NaN or infinite.
    pub non_finite: Vec<u64>,
}

impl Columns {
    pub(super) fn join(parts: Vec<Self>) -> Self {
        parts.into_iter().fold(Self::default(), |mut all, part| {
            all.low.extend(part.low);
            all.high.extend(part.high);
            all.sums.extend(part.sums);
            all.non_finite.extend(part.non_finite);
            all
        })
    }

    fn add<T: Sample>(&mut self, values: ArrayView2<'_, T>, keep: &[bool]) {
        for (row, _) in values.rows().into_iter().zip(keep).filter(|(_, keep)| **keep) {
            let row = row.to_slice().expect("samples are adjacent");
            let (low, high) = (&mut self.low[..row.len()], &mut self.high[..row.len()]);
            let (sums, non_finite) = (&mut self.sums[..row.len()], &mut self.non_finite[..row.len()]);
            for (column, value) in row.iter().map(|value| value.to_f64()).enumerate() {
                let is_finite = value.is_finite();
                low[column] = if is_finite && value < low[column] { value } else { low[column] };
                high[column] = if is_finite && value > high[column] { value } else { high[column] };
                sums[column] += if is_finite { value } else { 0.0 };
                non_finite[column] += u64::from(!is_finite);
            }
        }
    }
}

/// Gathers [`Columns`] over the rows to keep.
pub(super) struct Scan<'a>(pub &'a [bool]);

impl Sweep for Scan<'_> {
    type State = Columns;
    type Block = Range<usize>;
    type Output = Columns;

    fn bytes_per_column(&self) -> usize {
        32
    }

    fn classes(&self) -> usize {
        1
    }

    fn start(&self, columns: Range<usize>) -> Columns {
        let filled = |value| vec![value; columns.len()];
        Columns {
            low: filled(f64::INFINITY),
            high: filled(f64::NEG_INFINITY),
            sums: filled(0.0),
            non_finite: vec![0; columns.len()],
        }
    }

    fn prepare(&self, rows: Range<usize>) -> Range<usize> {
        rows
    }

    fn update(&self, state: &mut Columns, rows: &Range<usize>, batch: &Batch) {
        with_samples!(batch, values => state.add(values.view(), &self.0[rows.clone()]));
    }

    fn merge(&self, state: &mut Columns, later: Columns) {
        for column in 0..state.low.len() {
            state.low[column] = state.low[column].min(later.low[column]);
            state.high[column] = state.high[column].max(later.high[column]);
            state.sums[column] += later.sums[column];
            state.non_finite[column] += later.non_finite[column];
        }
    }

    fn finish(&self, _: Range<usize>, state: Columns) -> Columns {
        state
    }
}
