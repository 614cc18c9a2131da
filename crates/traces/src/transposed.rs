//! Sets that are stored samples × traces, as Fortran order and MATLAB store them.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use crate::views::Shared;
use crate::{Batch, Result, SampleType, TraceSet};

/// Sets above this size give their pages back while they are read.
const LARGEST_RESIDENT: usize = 128 << 20;
/// How much of such a set is gathered in one sweep of the file.
const BAND_BYTES: usize = 48 << 20;
const BANDS_KEPT: usize = 4;
/// The stored rows that are turned at once: their cache lines must stay in the first-level cache.
const STRIP: usize = 64;

pub(crate) fn transposed(stored: Shared) -> Shared {
    Arc::new(Transposed { stored, bands: Mutex::default() })
}

/// Some whole traces, gathered from all over the file.
struct Band {
    rows: Range<usize>,
    samples: Range<usize>,
    values: OnceLock<Result<Batch<'static>, String>>,
}

struct Transposed {
    stored: Shared,
    /// The most recently used is last.
    bands: Mutex<Vec<Arc<Band>>>,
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

    fn band(&self, rows: Range<usize>, samples: Range<usize>) -> Arc<Band> {
        let mut bands = self.bands.lock().expect("no reader panics with the lock");
        let band = match bands.iter().position(|band| band.rows == rows && band.samples == samples) {
            Some(index) => bands.remove(index),
            None => Arc::new(Band { rows, samples, values: OnceLock::new() }),
        };
        if bands.len() == BANDS_KEPT {
            bands.remove(0);
        }
        bands.push(band.clone());
        band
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
        let height = BAND_BYTES / (samples.len() * self.sample_type().bytes());
        if !self.is_large() || rows.len() >= height / 2 || samples.len() < STRIP {
            return self.gather(rows, samples);
        }
        // A sweep maps a page for each sample however few traces it takes, so small reads share one.
        let mut batch = Batch::zeros(self.sample_type(), rows.len(), samples.len());
        for start in (rows.start / height * height..rows.end).step_by(height) {
            let band = self.band(start..self.traces().min(start + height), samples.clone());
            let gather =
                || self.gather(band.rows.clone(), samples.clone()).map_err(|error| error.to_string());
            let values = band.values.get_or_init(gather).as_ref().map_err(crate::error::invalid)?;
            let wanted = rows.start.max(start)..rows.end.min(band.rows.end);
            let part = values.slice(wanted.start - start..wanted.end - start, 0..samples.len());
            batch.paste(&part, wanted.start - rows.start, 0);
        }
        Ok(batch)
    }
}
