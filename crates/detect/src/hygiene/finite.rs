//! Samples that are NaN or infinite.
//!
//! An infinity is an over-range sample, so it becomes its column's greatest or least finite one; a NaN
//! becomes the column's mean. Neither looks at labels, so no difference between groups is made up.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use sidelight_traces::{Batch, Piece, Result, SampleType, TraceSet};

use crate::columns::Columns;

/// The samples that were not finite. Rows and columns count from the capture's first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NonFinite {
    /// How many there are.
    pub count: usize,
    /// The columns that have any.
    pub samples: Vec<usize>,
    /// The rows that have any.
    pub traces: Vec<usize>,
}

/// A set of floats with its non-finite samples replaced.
pub struct Patched<'a> {
    set: &'a dyn TraceSet,
    /// The least, mean and greatest finite sample.
    fills: BTreeMap<usize, [f64; 3]>,
    /// What was replaced.
    pub found: NonFinite,
}

impl<'a> Patched<'a> {
    /// Patches `suspects`, the columns whose sums were not finite.
    pub fn new(set: &'a dyn TraceSet, suspects: &[usize], keep: &[bool], memory: usize) -> Result<Self> {
        let (mut fills, mut found, mut spoilt) = (
            BTreeMap::new(),
            NonFinite::default(),
            vec![false; if suspects.is_empty() { 0 } else { keep.len() }],
        );
        for suspects in suspects.chunks(Columns::capacity(set, memory)) {
            let columns = Columns::read(set, suspects.to_vec())?;
            for &column in suspects {
                let (mut low, mut sum, mut high, mut finite, before) =
                    (f64::MAX, 0.0, f64::MIN, 0.0, found.count);
                for (row, &sample) in columns.get(column).iter().enumerate().filter(|&(row, _)| keep[row]) {
                    if sample.is_finite() {
                        (low, sum, high, finite) =
                            (low.min(sample), sum + sample, high.max(sample), finite + 1.0);
                    } else {
                        (spoilt[row], found.count) = (true, found.count + 1);
                    }
                }
                if found.count > before {
                    fills.insert(
                        column,
                        if finite > 0.0 { [low, (sum / finite).clamp(low, high), high] } else { [0.0; 3] },
                    );
                }
            }
        }
        found.samples = fills.keys().copied().collect();
        found.traces = (0..spoilt.len()).filter(|&row| spoilt[row]).collect();
        Ok(Self { set, fills, found })
    }
}

impl TraceSet for Patched<'_> {
    fn traces(&self) -> usize {
        self.set.traces()
    }

    fn samples(&self) -> usize {
        self.set.samples()
    }

    fn sample_type(&self) -> SampleType {
        self.set.sample_type()
    }

    fn read(&self, rows: Range<usize>, samples: Range<usize>) -> Result<Batch<'_>> {
        if self.fills.is_empty() {
            return self.set.read(rows, samples);
        }
        let mut batch = self.set.read(rows, samples.clone())?.into_owned();
        for (column, &[low, mean, high]) in self.fills.range(samples.clone()) {
            let fill = |sample: f64| if sample.is_nan() { mean } else { sample.clamp(low, high) };
            match &mut batch {
                Batch::F32(values) => values
                    .column_mut(column - samples.start)
                    .mapv_inplace(|sample| fill(sample.into()) as f32),
                Batch::F64(values) => values.column_mut(column - samples.start).mapv_inplace(fill),
                _ => {}
            }
        }
        Ok(batch)
    }

    fn piece(&self, row: usize, sample: usize) -> Option<Piece> {
        self.set.piece(row, sample)
    }

    fn release(&self, rows: Range<usize>) {
        self.set.release(rows);
    }
}
