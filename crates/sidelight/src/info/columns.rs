//! Each sample's range and mean over the traces.

use std::ops::Range;

use sidelight_kernels::{ClassSums, Grouping, Shape, Sweep};
use sidelight_traces::{Batch, Result, TraceSet, row_blocks};

const SHAPE: Shape = Shape { classes: 1, degree: 1, totals: true };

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
}

/// Gathers [`Columns`] over the rows to keep.
pub(super) struct Scan<'a> {
    pub set: &'a dyn TraceSet,
    pub keep: &'a [bool],
}

impl Scan<'_> {
    /// Reads the columns whose sums are not finite again, sample by sample. `found` starts at the set's column `first`.
    fn mend(&self, found: &mut Columns, first: usize) -> Result<()> {
        let damaged: Vec<usize> = (0..found.sums.len()).filter(|&at| !found.sums[at].is_finite()).collect();
        let (Some(&start), Some(&last)) = (damaged.first(), damaged.last()) else { return Ok(()) };
        for &at in &damaged {
            (found.low[at], found.high[at], found.sums[at]) = (f64::INFINITY, f64::NEG_INFINITY, 0.0);
        }
        for rows in row_blocks(self.set, 1 << 20) {
            let values = self.set.read(rows.clone(), first + start..first + last + 1)?.to_f64();
            for (row, _) in values.rows().into_iter().zip(&self.keep[rows.clone()]).filter(|(_, keep)| **keep)
            {
                for (at, value) in damaged.iter().map(|&at| (at, row[at - start])) {
                    if value.is_finite() {
                        (found.low[at], found.high[at]) =
                            (found.low[at].min(value), found.high[at].max(value));
                        found.sums[at] += value;
                    } else {
                        found.non_finite[at] += 1;
                    }
                }
            }
            self.set.release(rows);
        }
        Ok(())
    }
}

impl Sweep for Scan<'_> {
    type State = ClassSums;
    type Block = [Grouping; 1];
    type Output = Result<Columns>;

    fn bytes_per_column(&self) -> usize {
        SHAPE.bytes_per_column(self.set.sample_type(), self.set.traces())
    }

    fn classes(&self) -> usize {
        1
    }

    fn start(&self, columns: Range<usize>) -> ClassSums {
        ClassSums::new(self.set.sample_type(), columns.len(), &[SHAPE])
    }

    fn prepare(&self, rows: Range<usize>) -> Self::Block {
        // A label beyond the only class leaves its row out.
        [Grouping::new(1, &self.keep[rows].iter().map(|&keep| u32::from(!keep)).collect::<Vec<_>>())]
    }

    fn update(&self, state: &mut ClassSums, block: &Self::Block, batch: &Batch) {
        state.update(batch, block);
    }

    fn merge(&self, state: &mut ClassSums, later: ClassSums) {
        state.merge(&later);
    }

    fn finish(&self, columns: Range<usize>, state: ClassSums) -> Self::Output {
        let (width, count) = (columns.len(), state.counts(0)[0] as f64);
        let filled = |value| vec![value; width];
        let mut found = Columns {
            low: filled(f64::INFINITY),
            high: filled(f64::NEG_INFINITY),
            sums: filled(0.0),
            non_finite: vec![0; width],
        };
        if count > 0.0 {
            [found.low, found.high] = state.extremes(0, 0..width);
            let totals = state.total(0, 1, 0..width).into_iter().zip(state.pivot(0..width));
            found.sums = totals.map(|(total, pivot)| total + count * pivot).collect();
            self.mend(&mut found, columns.start)?;
        }
        Ok(found)
    }
}
