//! Sets that are stored samples × traces, as Fortran order and MATLAB store them.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use crate::bytes::LARGEST_FAULT;
use crate::tiled::tiled;
use crate::turn::{STRIP, turn};
use crate::views::Shared;
use crate::{Batch, Piece, Result, SampleType, TraceSet};

/// Sets above this size give their pages back while they are read.
const LARGEST_RESIDENT: usize = 128 << 20;
/// A piece of a strip, which must stay in the second-level cache.
const PIECE_BYTES: usize = 256 << 10;

/// Neighbouring samples that are gathered together, when a large set is read in tiles.
const TILE_WIDTH: usize = 192;
/// Such a set is swept at least so many times. More sweeps map more pages, and fewer need more memory.
const SWEEPS: usize = 24;

pub(crate) fn transposed(stored: Shared) -> Shared {
    let set = Transposed { stored, mapped: Mutex::default() };
    // A sweep of the file maps a page for each sample however few traces it takes, so small reads share one.
    if set.is_large() && set.samples() > STRIP {
        let height = set.traces().div_ceil(SWEEPS);
        tiled(Arc::new(set), height, TILE_WIDTH)
    } else {
        Arc::new(set)
    }
}

struct Transposed {
    stored: Shared,
    /// The stored rows that threads are at, each with how far along, latest last.
    mapped: Mutex<VecDeque<(Range<usize>, usize)>>,
}

impl Transposed {
    fn is_large(&self) -> bool {
        self.traces() * self.samples() * self.sample_type().bytes() > LARGEST_RESIDENT
    }

    /// Keeps a strip that was read from `along` on for its next piece, and gives back one that a thread has left.
    fn keep_mapped(&self, stored_rows: Range<usize>, along: usize) {
        let place = (stored_rows, along * self.sample_type().bytes() / LARGEST_FAULT);
        let mut mapped = self.mapped.lock().expect("nothing panics with the lock");
        mapped.retain(|other| *other != place);
        mapped.push_back(place);
        let left = (mapped.len() > rayon::current_num_threads()).then(|| mapped.pop_front()).flatten();
        drop(mapped);
        if let Some((stored_rows, _)) = left {
            self.stored.release(stored_rows);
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
        let size = self.sample_type().bytes();
        let mut batch = Batch::zeros(self.sample_type(), rows.len(), samples.len());
        if rows.is_empty() {
            return Ok(batch);
        }
        let step = ((16 << 20) / (self.traces() * size) / STRIP).clamp(1, 256) * STRIP;
        for start in samples.clone().step_by(step) {
            let part = start..samples.end.min(start + step);
            let stored = self.stored.read(part.clone(), rows.clone())?;
            let sources: Vec<&[u8]> = (0..stored.rows()).map(|row| stored.row_bytes(row)).collect();
            turn(
                &sources,
                size,
                &mut batch.bytes_mut()[(start - samples.start) * size..],
                samples.len() * size,
            );
            match self.is_large() {
                true if samples.len() <= STRIP => self.keep_mapped(part, rows.start),
                true => self.stored.release(part),
                false => {}
            }
        }
        Ok(batch)
    }

    fn piece(&self, _: usize, _: usize) -> Option<Piece> {
        let values = PIECE_BYTES / self.sample_type().bytes();
        let rows = (values / STRIP).min(self.traces()).max(1);
        Some(Piece { rows, samples: Some(values / rows / STRIP * STRIP) })
    }
}
