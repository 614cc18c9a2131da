//! A cache for sets that can only be read well in large pieces, such as compressed chunks.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use crate::error::invalid;
use crate::views::Shared;
use crate::{Batch, Piece, Result, SampleType, TraceSet};

/// The most that one band of whole traces may take. One band a thread is kept, and one more.
pub(crate) const LARGEST_BAND: usize = 64 << 20;
const SMALLEST_TILE: usize = 256 << 10;

/// Reads `set` in tiles made of chunks of `height` × `width`, and keeps the latest.
pub fn tiled(set: Shared, height: usize, width: usize) -> Shared {
    let size = set.sample_type().bytes();
    let height = height.min(set.traces()).min(LARGEST_BAND / (set.samples() * size).max(1)).max(1);
    let width = width.clamp(1, set.samples().max(1));
    let width = width * SMALLEST_TILE.div_ceil(height * width * size);
    Arc::new(Tiled { set, height, width, bands: Mutex::default() })
}

type Band = Vec<OnceLock<Result<Batch<'static>, String>>>;

struct Tiled {
    set: Shared,
    height: usize,
    width: usize,
    /// Each with its first row. The most recently used is last.
    bands: Mutex<VecDeque<(usize, Arc<Band>)>>,
}

impl Tiled {
    fn band(&self, start: usize) -> Arc<Band> {
        let mut bands = self.bands.lock().expect("no reader panics with the lock");
        let kept = bands.iter().position(|(first, _)| *first == start).and_then(|index| bands.remove(index));
        let empty = || (0..self.samples().div_ceil(self.width)).map(|_| OnceLock::new()).collect();
        let band = kept.map_or_else(|| Arc::new(empty()), |(_, band)| band);
        if bands.len() > rayon::current_num_threads() {
            bands.pop_front();
        }
        bands.push_back((start, band.clone()));
        band
    }
}

/// What two ranges share, counted from the start of the second.
pub(crate) fn overlap(range: &Range<usize>, frame: &Range<usize>) -> Range<usize> {
    range.start.max(frame.start) - frame.start..range.end.min(frame.end) - frame.start
}

impl TraceSet for Tiled {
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
        let is_strip =
            self.piece(rows.start, samples.start).and_then(|piece| piece.samples) >= Some(samples.len());
        if is_strip
            || rows.len() >= (4 * self.height).min(self.traces())
            || rows.is_empty()
            || samples.is_empty()
        {
            return self.set.read(rows, samples);
        }
        let mut batch = Batch::zeros(self.sample_type(), rows.len(), samples.len());
        let mut tiles: Vec<usize> = (samples.start / self.width..samples.end.div_ceil(self.width)).collect();
        // Threads that need the same band start at different tiles, and so share the work.
        let turn = rayon::current_thread_index().unwrap_or(0) * tiles.len() / rayon::current_num_threads();
        tiles.rotate_left(turn);
        for start in (rows.start / self.height * self.height..rows.end).step_by(self.height) {
            let (band, band_rows) = (self.band(start), start..self.traces().min(start + self.height));
            for &tile in &tiles {
                let columns = tile * self.width..self.samples().min((tile + 1) * self.width);
                let read = || self.set.read(band_rows.clone(), columns.clone()).map(Batch::into_owned);
                let values = band[tile].get_or_init(|| read().map_err(|error| error.to_string()));
                let part = values
                    .as_ref()
                    .map_err(invalid)?
                    .slice(overlap(&rows, &band_rows), overlap(&samples, &columns));
                batch.paste(&part, overlap(&band_rows, &rows).start, overlap(&columns, &samples).start);
            }
        }
        Ok(batch)
    }

    /// A set that is best read in strips of columns needs no cache for those.
    fn piece(&self, row: usize, sample: usize) -> Option<Piece> {
        self.set.piece(row, sample).filter(|piece| piece.samples.is_some())
    }

    fn release(&self, rows: Range<usize>) {
        self.set.release(rows);
    }
}
