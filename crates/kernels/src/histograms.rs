//! Per-class histograms of every column.

use ndarray::{ArrayView2, Axis};
use rayon::prelude::*;
use sidelight_traces::{Batch, Result, Sample, SampleType, TraceSet, with_samples};

use crate::{Grouping, prefetch, spans, vectorized};

/// Columns whose busy bins fit the first cache level together.
const TILE: usize = 16;
/// Keeps neighbouring columns' central bins out of the same cache sets.
const PADDING: usize = 21 * 16;
const PILOT_ROWS: usize = 512;

/// One column's equally wide bins. Samples beyond the outer bins count in them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bins {
    start: f64,
    per_unit: f64,
}

impl Bins {
    /// The number of bins: one for each 8-bit code, and 1,024 for wider types.
    pub fn count(sample_type: SampleType) -> usize {
        if sample_type.bytes() == 1 { 256 } else { 1024 }
    }

    /// Bins for a column like `samples`: twice as wide as its central 98%, and no finer than whole numbers on integers.
    pub fn around(samples: &mut Vec<f64>, sample_type: SampleType) -> Self {
        if sample_type.bytes() == 1 {
            return Self { start: if sample_type == SampleType::I8 { -128.5 } else { -0.5 }, per_unit: 1.0 };
        }
        samples.retain(|sample| sample.is_finite());
        let mut range = |trim: usize| {
            let last = samples.len().checked_sub(1 + trim)?;
            Some([trim, last].map(|rank| *samples.select_nth_unstable_by(rank, f64::total_cmp).1))
        };
        let trim = PILOT_ROWS / 100;
        let [low, high] =
            range(trim).filter(|[low, high]| low < high).or_else(|| range(0)).unwrap_or_default();
        let is_float = matches!(sample_type, SampleType::F32 | SampleType::F64);
        let finest = if is_float { (low.abs() * 1e-12).max(1e-300) } else { 1.0 };
        let width = ((high - low) / 512.0).max(finest);
        Self { start: (low + high) / 2.0 - 512.25 * width, per_unit: width.recip() }
    }

    /// Bins for every column, from some of the rows to `keep`, taken from all parts of the set. Labels play no part.
    pub fn fit(set: &dyn TraceSet, keep: &[bool]) -> Result<Vec<Self>> {
        let kind = set.sample_type();
        if kind.bytes() == 1 {
            return Ok(vec![Self::around(&mut Vec::new(), kind); set.samples()]);
        }
        let pilot: Vec<_> = spans(0..set.traces(), set.traces().div_ceil(16))
            .map(|part| part.start..part.end.min(part.start + PILOT_ROWS / 16))
            .collect();
        let windows: Vec<_> = spans(0..set.samples(), 256).collect();
        let fitted = windows.into_par_iter().map(|window| {
            let mut columns = vec![Vec::with_capacity(PILOT_ROWS); window.len()];
            for rows in &pilot {
                let values = set.read(rows.clone(), window.clone())?.to_f64();
                for (row, _) in values.outer_iter().zip(&keep[rows.clone()]).filter(|kept| *kept.1) {
                    columns.iter_mut().zip(row).for_each(|(column, &sample)| column.push(sample));
                }
            }
            Ok(columns.iter_mut().map(|samples| Self::around(samples, kind)).collect::<Vec<_>>())
        });
        Ok(fitted.collect::<Result<Vec<_>>>()?.concat())
    }

    /// A sample's bin, of `count`.
    #[inline(always)]
    pub fn index(self, sample: f64, count: usize) -> usize {
        bin(sample, self.start, self.per_unit, (count - 1) as f64) as usize
    }
}

#[inline(always)]
fn bin(sample: f64, start: f64, per_unit: f64, last: f64) -> u32 {
    // Comparisons clamp NaN too, and adding 2⁵² leaves the nearest whole number in the low bits: both vectorise, unlike `as`.
    let position = (sample - start) * per_unit - 0.5;
    let above = if position > 0.0 { position } else { 0.0 };
    (if above < last { above } else { last } + 4_503_599_627_370_496.0).to_bits() as u32
}

/// For each column, class and bin: a count, of at most 2³² − 1.
#[derive(Clone)]
pub struct Histograms {
    bins: Vec<Bins>,
    shape: (usize, usize),
    counts: Vec<u32>,
}

impl Histograms {
    /// Empty histograms for columns with these bins.
    pub fn new(sample_type: SampleType, bins: &[Bins], classes: usize) -> Self {
        let counts = vec![0; bins.len() * Self::bytes_per_column(sample_type, classes) / 4];
        Self { bins: bins.to_vec(), shape: (classes, Bins::count(sample_type)), counts }
    }

    /// The memory for one column.
    pub fn bytes_per_column(sample_type: SampleType, classes: usize) -> usize {
        4 * (classes * Bins::count(sample_type) + PADDING)
    }

    /// Adds a batch.
    pub fn update(&mut self, batch: &Batch, grouping: &Grouping) {
        assert_eq!((batch.columns(), batch.rows()), (self.bins.len(), grouping.batch_rows()));
        with_samples!(batch, values => self.add(values.view(), grouping));
    }

    fn add<T: Sample>(&mut self, values: ArrayView2<T>, grouping: &Grouping) {
        let ((classes, count), order) = (self.shape, grouping.order());
        let stride = classes * count + PADDING;
        for ((tile, bins), counts) in values
            .axis_chunks_iter(Axis(1), TILE)
            .zip(self.bins.chunks(TILE))
            .zip(self.counts.chunks_mut(TILE * stride))
        {
            let [start, per_unit]: [[f64; TILE]; 2] = [0, 1].map(|part| {
                std::array::from_fn(|at| bins.get(at).map_or(0.0, |bins| [bins.start, bins.per_unit][part]))
            });
            vectorized(
                #[inline(always)]
                || {
                    for (class, run) in grouping.runs() {
                        for at in run {
                            let ahead = order[(at + 16).min(order.len() - 1)];
                            prefetch(tile.as_ptr().wrapping_offset(ahead as isize * tile.strides()[0]));
                            let row = tile
                                .row(order[at].into())
                                .to_slice()
                                .expect("a batch's samples are adjacent");
                            let samples: [T; TILE] = row
                                .first_chunk()
                                .copied()
                                .unwrap_or_else(|| std::array::from_fn(|at| row[at.min(row.len() - 1)]));
                            let mut indices = [0; TILE];
                            for at in 0..TILE {
                                indices[at] =
                                    bin(samples[at].to_f64(), start[at], per_unit[at], (count - 1) as f64);
                            }
                            for (column, &index) in indices[..row.len()].iter().enumerate() {
                                counts[column * stride + class * count + index as usize] += 1;
                            }
                        }
                    }
                },
            );
        }
    }

    /// Adds the histograms of other rows, which must have the same bins.
    pub fn merge(&mut self, other: &Self) {
        assert!(self.bins == other.bins && self.shape == other.shape);
        self.counts.iter_mut().zip(&other.counts).for_each(|(ours, theirs)| *ours += theirs);
    }

    /// Classes × bins.
    pub fn column(&self, column: usize) -> ArrayView2<'_, u32> {
        let size = self.shape.0 * self.shape.1;
        ArrayView2::from_shape(self.shape, &self.counts[column * (size + PADDING)..][..size])
            .expect("the slice has that size")
    }
}
