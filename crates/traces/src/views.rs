//! Sets made of other sets: a window, a join, one row repeated.

use std::ops::Range;
use std::sync::Arc;

use crate::builder::builder;
use crate::{Batch, Piece, Result, SampleType, TraceSet};

/// A set that is shared and borrows nothing.
pub type Shared = Arc<dyn TraceSet>;

/// Splits a set's rows into ranges of about `bytes` bytes.
pub fn row_blocks(set: &dyn TraceSet, bytes: usize) -> Vec<Range<usize>> {
    let step = (bytes / (set.samples() * set.sample_type().bytes()).max(1)).max(1);
    (0..set.traces()).step_by(step).map(|start| start..set.traces().min(start + step)).collect()
}

/// A rectangle of a set, which must lie inside it.
pub fn window<'a>(
    set: Arc<dyn TraceSet + 'a>,
    rows: Range<usize>,
    samples: Range<usize>,
) -> Arc<dyn TraceSet + 'a> {
    if rows.len() == set.traces() && samples.len() == set.samples() {
        set
    } else {
        Arc::new(Window { set, rows, samples })
    }
}

struct Window<'a> {
    set: Arc<dyn TraceSet + 'a>,
    rows: Range<usize>,
    samples: Range<usize>,
}

fn inside(part: Range<usize>, whole: &Range<usize>) -> Range<usize> {
    assert!(part.end <= whole.len(), "the rectangle lies outside the set");
    whole.start + part.start..whole.start + part.end
}

impl TraceSet for Window<'_> {
    fn traces(&self) -> usize {
        self.rows.len()
    }

    fn samples(&self) -> usize {
        self.samples.len()
    }

    fn sample_type(&self) -> SampleType {
        self.set.sample_type()
    }

    fn read(&self, rows: Range<usize>, samples: Range<usize>) -> Result<Batch<'_>> {
        self.set.read(inside(rows, &self.rows), inside(samples, &self.samples))
    }

    fn piece(&self, row: usize, sample: usize) -> Option<Piece> {
        let piece = self.set.piece(self.rows.start + row, self.samples.start + sample)?;
        // So few samples of each row need as many more rows to fill the cache.
        let is_cached = piece == Piece::cached(&*self.set);
        Some(if is_cached { Piece::cached(self) } else { piece })
    }

    fn release(&self, rows: Range<usize>) {
        self.set.release(inside(rows, &self.rows));
    }
}

/// One or more sets of one length and type, one after the other.
pub(crate) fn joined(mut parts: Vec<Shared>) -> Shared {
    if parts.len() == 1 {
        return parts.remove(0);
    }
    let mut starts = vec![0];
    for part in &parts {
        starts.push(starts[starts.len() - 1] + part.traces());
    }
    Arc::new(Joined { parts, starts })
}

struct Joined {
    parts: Vec<Shared>,
    /// Each part's first row, and then the number of rows.
    starts: Vec<usize>,
}

impl Joined {
    /// The parts that some rows lie in, each with its own numbers for them.
    fn parts_of(&self, rows: Range<usize>) -> impl Iterator<Item = (&Shared, Range<usize>)> {
        let first = self.starts.partition_point(|&start| start <= rows.start) - 1;
        let parts = self.parts.iter().zip(&self.starts).skip(first);
        parts.take_while(move |&(_, &start)| start < rows.end).map(move |(part, &start)| {
            (part, rows.start.saturating_sub(start)..part.traces().min(rows.end - start))
        })
    }
}

impl TraceSet for Joined {
    fn traces(&self) -> usize {
        self.starts[self.parts.len()]
    }

    fn samples(&self) -> usize {
        self.parts[0].samples()
    }

    fn sample_type(&self) -> SampleType {
        self.parts[0].sample_type()
    }

    fn read(&self, rows: Range<usize>, samples: Range<usize>) -> Result<Batch<'_>> {
        if let Some((part, own)) =
            self.parts_of(rows.clone()).next().filter(|(_, own)| own.len() == rows.len())
        {
            return part.read(own, samples);
        }
        let mut all = builder(self.sample_type(), rows.len() * samples.len());
        for (part, own) in self.parts_of(rows.clone()) {
            let batch = part.read(own, samples.clone())?;
            (0..batch.rows()).for_each(|row| all.add(batch.row_bytes(row)));
        }
        Ok(all.finish(rows.len(), samples.len()))
    }

    fn piece(&self, row: usize, sample: usize) -> Option<Piece> {
        let (part, own) = self.parts_of(row..self.traces()).next()?;
        if part.traces() < Piece::cached(self).rows {
            return Some(Piece::cached(self));
        }
        let piece = part.piece(own.start, sample).unwrap_or(Piece::of_rows(own.len()));
        Some(Piece { rows: piece.rows.min(own.len()), ..piece })
    }

    fn release(&self, rows: Range<usize>) {
        self.parts_of(rows).for_each(|(part, own)| part.release(own));
    }
}

/// A set's first row, again and again.
pub(crate) struct Repeated {
    pub set: Shared,
    pub rows: usize,
}

impl TraceSet for Repeated {
    fn traces(&self) -> usize {
        self.rows
    }

    fn samples(&self) -> usize {
        self.set.samples()
    }

    fn sample_type(&self) -> SampleType {
        self.set.sample_type()
    }

    fn read(&self, rows: Range<usize>, samples: Range<usize>) -> Result<Batch<'_>> {
        let row = self.set.read(0..1, samples)?;
        let mut batch = Batch::zeros(self.sample_type(), rows.len(), row.columns());
        (0..rows.len()).for_each(|index| batch.paste(&row, index, 0));
        Ok(batch)
    }
}
