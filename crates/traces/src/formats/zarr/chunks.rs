//! A Zarr array, read chunk by chunk.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::codec::Codec;
use crate::bytes::{Bytes, MOST_MAPPINGS, SMALLEST_MAPPING, check_expansion};
use crate::dense::{Dense, Element};
use crate::error::{invalid, refuse};
use crate::formats::archive::Archive;
use crate::tiled::{LARGEST_BAND, overlap};
use crate::transposed::transposed;
use crate::views::Shared;
use crate::{Batch, Piece, Result, SampleType, TraceSet, with_samples};

/// Several chunks in one file, with an index of their offsets and lengths.
pub struct Shards {
    pub grid: [usize; 2],
    pub index_first: bool,
    pub has_checksum: bool,
}

pub struct Chunks {
    pub archive: Archive,
    /// What the name of each chunk's file starts with.
    pub prefix: String,
    pub separator: String,
    pub is_vector: bool,
    pub shape: [usize; 2],
    pub chunk: [usize; 2],
    pub column_major: bool,
    pub element: Element,
    pub fill: f64,
    /// In the order in which they were applied.
    pub codecs: Vec<Codec>,
    pub shards: Option<Shards>,
    /// Every chunk, once it was read, if they are read in place and few enough to stay mapped.
    pub mapped: Vec<OnceLock<Option<Shared>>>,
}

impl Chunks {
    fn file(&self, place: [usize; 2]) -> String {
        let grid = self.shards.as_ref().map_or([1, 1], |shards| shards.grid);
        let (row, column) = (place[0] / grid[0], place[1] / grid[1]);
        if self.is_vector {
            format!("{}{column}", self.prefix)
        } else {
            format!("{}{row}{}{column}", self.prefix, self.separator)
        }
    }

    fn grid(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.shape[axis].div_ceil(self.chunk[axis]))
    }

    pub fn is_in_place(&self) -> bool {
        self.codecs.is_empty() && !self.column_major
    }

    pub fn keep_mapped(&mut self) {
        let (count, size) =
            (self.grid()[0] * self.grid()[1], self.chunk[0] * self.chunk[1] * self.element.size());
        if self.is_in_place()
            && count <= MOST_MAPPINGS
            && size as u64 >= SMALLEST_MAPPING
            && self.archive.maps()
        {
            self.mapped = vec![OnceLock::new(); count];
        }
    }

    /// Refuses a large array of which next to nothing was written, going by a thousand of its chunks.
    pub fn check_presence(&self) -> Result<()> {
        let grid = self.grid();
        let mut probes = (0..grid[0] * grid[1]).step_by((grid[0] * grid[1] / 1000).max(1)).skip(1);
        if probes.any(|index| self.archive.has(&self.file([index / grid[1], index % grid[1]]))) {
            return Ok(());
        }
        let first = self.archive.fetch(&self.file([0, 0])).map_or(0, |bytes| bytes.len());
        check_expansion(first, self.shape[0] * self.shape[1] * self.element.size(), 1000)
    }

    /// A chunk as it is stored, if it was ever written.
    fn stored(&self, place: [usize; 2]) -> Result<Option<Bytes>> {
        let file = self.file(place);
        if !self.archive.has(&file) {
            return Ok(None);
        }
        let bytes = self.archive.fetch(&file)?;
        let Some(Shards { grid, index_first, has_checksum }) = self.shards else { return Ok(Some(bytes)) };
        let length = 16 * grid[0] * grid[1] + if has_checksum { 4 } else { 0 };
        let index = bytes.part(if index_first { 0 } else { bytes.len().saturating_sub(length) }, length)?;
        let entry = 16 * (place[0] % grid[0] * grid[1] + place[1] % grid[1]);
        match (index.numbers(false).count(entry, 8)?, index.numbers(false).count(entry + 8, 8)?) {
            (usize::MAX, usize::MAX) => Ok(None),
            (offset, length) => bytes.part(offset, length).map(Some),
        }
    }

    fn decoded(&self, place: [usize; 2]) -> Result<Option<Shared>> {
        let Some(stored) = self.stored(place)? else { return Ok(None) };
        let [height, width] = self.chunk;
        let size = height * width * self.element.size();
        // The slack is for checksums that lie under a compressor.
        let bytes = self
            .codecs
            .iter()
            .rev()
            .try_fold(stored.clone(), |bytes, codec| codec.decode(&bytes, size + 64))?;
        stored.release(0..stored.len());
        if bytes.len() != size {
            refuse!("it holds {} bytes, where {size} are expected", bytes.len());
        }
        Ok(Some(match self.column_major {
            true => transposed(Arc::new(Dense::packed(&bytes, self.element, width, height)?)),
            false => Arc::new(Dense::packed(&bytes, self.element, height, width)?),
        }))
    }

    fn kept(&self, place: [usize; 2]) -> Option<&OnceLock<Option<Shared>>> {
        self.mapped.get(place[0] * self.grid()[1] + place[1])
    }

    fn chunk_at(&self, place: [usize; 2]) -> Result<Option<Shared>> {
        if let Some(chunk) = self.kept(place).and_then(OnceLock::get) {
            return Ok(chunk.clone());
        }
        let blame = |cause| invalid(format!("the Zarr chunk {}: {cause}", self.file(place)));
        let chunk = self.decoded(place).map_err(blame)?;
        Ok(match self.kept(place) {
            Some(kept) => kept.get_or_init(|| chunk).clone(),
            None => chunk,
        })
    }

    /// The chunks that a rectangle lies in, each with its rows and columns.
    fn places(&self, rows: &Range<usize>, samples: &Range<usize>) -> Vec<([usize; 2], [Range<usize>; 2])> {
        let [height, width] = self.chunk;
        let columns = samples.start / width..samples.end.div_ceil(width);
        let place = |row: usize, column: usize| {
            ([row, column], [row * height..(row + 1) * height, column * width..(column + 1) * width])
        };
        let rows = rows.start / height..rows.end.div_ceil(height);
        rows.flat_map(|row| columns.clone().map(move |column| place(row, column))).collect()
    }
}

impl TraceSet for Chunks {
    fn traces(&self) -> usize {
        self.shape[0]
    }

    fn samples(&self) -> usize {
        self.shape[1]
    }

    fn sample_type(&self) -> SampleType {
        self.element.sample_type
    }

    fn read(&self, rows: Range<usize>, samples: Range<usize>) -> Result<Batch<'_>> {
        if rows.is_empty() || samples.is_empty() {
            return Ok(Batch::zeros(self.sample_type(), rows.len(), samples.len()));
        }
        let places = self.places(&rows, &samples);
        if let [(place, [own_rows, own_columns])] = &places[..]
            && let Some(kept) = self.kept(*place)
            && self.chunk_at(*place)?.is_some()
            && let Some(Some(chunk)) = kept.get()
        {
            return chunk.read(overlap(&rows, own_rows), overlap(&samples, own_columns));
        }
        let mut batch = Batch::zeros(self.sample_type(), rows.len(), samples.len());
        if self.fill != 0.0 {
            with_samples!(&mut batch, values => values.fill(num_traits::AsPrimitive::as_(self.fill)));
        }
        for (place, [own_rows, own_columns]) in places {
            let Some(chunk) = self.chunk_at(place)? else { continue };
            let part = chunk.read(overlap(&rows, &own_rows), overlap(&samples, &own_columns))?;
            batch.paste(&part, overlap(&own_rows, &rows).start, overlap(&own_columns, &samples).start);
            if self.mapped.is_empty() {
                chunk.release(0..chunk.traces());
            }
        }
        Ok(batch)
    }

    fn piece(&self, row: usize, _: usize) -> Option<Piece> {
        let is_copied_from_mappings = !self.mapped.is_empty() && self.grid()[1] > 1;
        Some(if is_copied_from_mappings {
            Piece::cached(self)
        } else {
            Piece::of_chunks(self, row, self.chunk[0])
        })
    }

    fn release(&self, rows: Range<usize>) {
        if self.mapped.is_empty() || rows.is_empty() {
            return;
        }
        // Each release interrupts every thread, so a small band of chunks goes whole, with its last row.
        let is_band_large = self.chunk[0].saturating_mul(self.samples() * self.element.size()) > LARGEST_BAND;
        for (place, [own_rows, _]) in self.places(&rows, &(0..self.samples())) {
            let Some(Some(chunk)) = self.kept(place).and_then(OnceLock::get) else { continue };
            if is_band_large {
                chunk.release(overlap(&rows, &own_rows));
            } else if rows.end >= own_rows.end.min(self.traces()) {
                chunk.release(0..own_rows.len());
            }
        }
    }
}
