//! Sets that are stored samples × traces, as Fortran order and MATLAB store them.

use std::ops::Range;
use std::sync::Arc;

use crate::tiled::tiled;
use crate::views::Shared;
use crate::{Batch, Result, SampleType, TraceSet};

/// Sets above this size give their pages back while they are read.
const LARGEST_RESIDENT: usize = 128 << 20;
/// The stored rows that are turned at once: their cache lines must stay in the first-level cache.
const STRIP: usize = 64;

/// Neighbouring samples that are gathered together, when a large set is read in tiles.
const TILE_WIDTH: usize = 512;

pub(crate) fn transposed(stored: Shared) -> Shared {
    let set = Transposed { stored };
    // A sweep of the file maps a page for each sample however few traces it takes, so small reads share one.
    if set.is_large() && set.samples() > STRIP {
        tiled(Arc::new(set), usize::MAX, TILE_WIDTH)
    } else {
        Arc::new(set)
    }
}

struct Transposed {
    stored: Shared,
}

impl Transposed {
    fn is_large(&self) -> bool {
        self.traces() * self.samples() * self.sample_type().bytes() > LARGEST_RESIDENT
    }

    fn gather(&self, rows: Range<usize>, samples: Range<usize>) -> Result<Batch<'static>> {
        let size = self.sample_type().bytes();
        let mut batch = Batch::zeros(self.sample_type(), rows.len(), samples.len());
        let step = ((16 << 20) / (self.traces() * size).max(1)).max(STRIP);
        for start in samples.clone().step_by(step) {
            let part = start..samples.end.min(start + step);
            let stored = self.stored.read(part.clone(), rows.clone())?;
            let turn = match size {
                1 => turn::<1>,
                2 => turn::<2>,
                4 => turn::<4>,
                _ => turn::<8>,
            };
            turn(&stored, &mut batch.bytes_mut()[(start - samples.start) * size..], samples.len());
            if self.is_large() {
                self.stored.release(part);
            }
        }
        Ok(batch)
    }
}

/// Writes each stored row down a column of `turned`, whose rows are `width` values long.
fn turn<const N: usize>(stored: &Batch<'_>, turned: &mut [u8], width: usize) {
    let turned = turned.as_chunks_mut::<N>().0;
    for first in (0..stored.rows()).step_by(STRIP) {
        let strip = first..stored.rows().min(first + STRIP);
        let sources: Vec<&[[u8; N]]> = strip.map(|row| stored.row_bytes(row).as_chunks().0).collect();
        for column in 0..stored.columns() {
            for (value, source) in turned[column * width + first..].iter_mut().zip(&sources) {
                *value = source[column];
            }
        }
    }
}

impl TraceSet for Transposed {
    fn traces(&self) -> usize {
        self.stored.samples()
    }

    fn samples(&self) -> usize {
        self.stored.traces()
    }

    fn sample_type(&self) -> SampleType {
        self.stored.sample_type()
    }

    fn read(&self, rows: Range<usize>, samples: Range<usize>) -> Result<Batch<'_>> {
        if rows.is_empty() || samples.is_empty() {
            return Ok(Batch::zeros(self.sample_type(), rows.len(), samples.len()));
        }
        self.gather(rows, samples)
    }
}
