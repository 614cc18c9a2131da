//! Random access to a set of equally long traces.

use std::ops::Range;

use crate::{Batch, Result, SampleType};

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
