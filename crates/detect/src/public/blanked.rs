//! Traces without the samples at which public data shows.

use std::collections::BTreeSet;
use std::ops::Range;

use sidelight_traces::{Batch, Piece, Result, SampleType, TraceSet, with_samples};

/// A set in which some samples are zero throughout.
pub(super) struct Blanked<'a> {
    pub set: &'a dyn TraceSet,
    pub blank: BTreeSet<usize>,
}

impl TraceSet for Blanked<'_> {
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
        let mut batch = self.set.read(rows, samples.clone())?;
        for column in self.blank.range(samples.clone()) {
            with_samples!(&mut batch, values => values.column_mut(column - samples.start).fill(Default::default()));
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
