//! Some of a set's traces.

use std::ops::Range;
use std::sync::Arc;

use ndarray::{Array2, ArrayView2};
use sidelight_traces::{Batch, Result, Sample, SampleType, TraceSet, with_samples};

use super::Set;

/// The given rows, which must rise.
pub fn select<'a>(set: &Set<'a>, rows: &[usize]) -> Set<'a> {
    if rows.len() == set.traces() {
        set.clone()
    } else {
        Arc::new(Selection { set: set.clone(), rows: rows.to_vec() })
    }
}

struct Selection<'a> {
    set: Set<'a>,
    rows: Vec<usize>,
}

fn span(rows: &[usize]) -> Range<usize> {
    rows.first().map_or(0..0, |&first| first..rows[rows.len() - 1] + 1)
}

fn gather<T: Sample>(
    _like: ArrayView2<T>,
    set: &dyn TraceSet,
    rows: &[usize],
    samples: Range<usize>,
) -> Result<Batch<'static>> {
    let mut values = Vec::with_capacity(rows.len() * samples.len());
    // Near rows are read together, gaps and all, since a compressed set decodes whole chunks anyway.
    for near in rows.chunk_by(|a, b| b - a <= 8).flat_map(|near| near.chunks(64)) {
        let batch = set.read(span(near), samples.clone())?;
        let read = T::view(&batch).expect("a set has one sample type");
        for row in near {
            values.extend_from_slice(read.row(row - near[0]).to_slice().expect("samples are adjacent"));
        }
    }
    Ok(Array2::from_shape_vec((rows.len(), samples.len()), values).expect("each row was read").into())
}

impl TraceSet for Selection<'_> {
    fn traces(&self) -> usize {
        self.rows.len()
    }

    fn samples(&self) -> usize {
        self.set.samples()
    }

    fn sample_type(&self) -> SampleType {
        self.set.sample_type()
    }

    fn read(&self, rows: Range<usize>, samples: Range<usize>) -> Result<Batch<'_>> {
        let rows = &self.rows[rows];
        if span(rows).len() == rows.len() {
            // A lent first row tells the driver that the set is cheap to read on one thread.
            let batch = self.set.read(span(rows), samples)?;
            let has_gaps = span(&self.rows).len() > self.rows.len();
            return Ok(if has_gaps && rows.len() == 1 { batch.into_owned() } else { batch });
        }
        let empty = Batch::zeros(self.sample_type(), 0, 0);
        with_samples!(empty, like => gather(like.view(), &*self.set, rows, samples))
    }

    fn release(&self, rows: Range<usize>) {
        self.set.release(span(&self.rows[rows]));
    }
}
