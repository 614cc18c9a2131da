//! Random access to a set of equally long traces.

use std::ops::Range;

use crate::{Batch, Result, SampleType};

/// A copy of this size stays in cache until it is used.
const CACHED_BYTES: usize = 1 << 20;

/// See [`TraceSet::piece`]. It is only advice, and may reach beyond the set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    /// How many rows to read.
    pub rows: usize,
    /// How many samples of each, if whole rows are slow to read.
    pub samples: Option<usize>,
}

impl Piece {
    pub(crate) fn of_rows(rows: usize) -> Self {
        Self { rows, samples: None }
    }

    /// For a set that copies or computes its rows.
    pub(crate) fn cached(set: &dyn TraceSet) -> Self {
        Self::of_rows((CACHED_BYTES / (set.samples() * set.sample_type().bytes()).max(1)).max(1))
    }

    /// For a set whose chunks have `height` rows, and are best read whole.
    pub(crate) fn of_chunks(set: &dyn TraceSet, row: usize, height: usize) -> Self {
        Self::of_rows((Self::cached(set).rows / height).max(1) * height - row % height)
    }
}

/// Traces of one length and type. Threads read different parts at once, in any order.
pub trait TraceSet: Send + Sync {
    /// The number of traces.
    fn traces(&self) -> usize;

    /// The number of samples in each trace.
    fn samples(&self) -> usize;

    /// The type of every batch.
    fn sample_type(&self) -> SampleType;

    /// Reads a rectangle, which must lie inside the set. Mapped and in-memory sets lend it with no copy.
    fn read(&self, rows: Range<usize>, samples: Range<usize>) -> Result<Batch<'_>>;

    /// The rectangle from a row and sample on that is cheapest to read at once, if the shape matters.
    fn piece(&self, _row: usize, _sample: usize) -> Option<Piece> {
        None
    }

    /// Says that these rows will not be read again soon, so that a mapped set can give their pages back.
    fn release(&self, _rows: Range<usize>) {}
}

impl TraceSet for Batch<'_> {
    fn traces(&self) -> usize {
        self.rows()
    }

    fn samples(&self) -> usize {
        self.columns()
    }

    fn sample_type(&self) -> SampleType {
        Batch::sample_type(self)
    }

    fn read(&self, rows: Range<usize>, samples: Range<usize>) -> Result<Batch<'_>> {
        Ok(self.slice(rows, samples))
    }
}
