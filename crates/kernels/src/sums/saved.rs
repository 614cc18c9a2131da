//! The sums as bytes, whatever their layout in memory and however their columns were shared out.
//!
//! After [`MAGIC`] stand, in postcard's encoding, the format's number, the [`Header`] and each [`Column`].
//! The last eight bytes are the little-endian XXH64 of all before.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use sidelight_traces::{Error, Result, SampleType};
use xxhash_rust::xxh64::xxh64;

use super::{Aligned, CHUNK, ClassSums, Shape, chunk_start};

const MAGIC: &[u8] = b"sidelight sums\n";
const FORMAT: u32 = 1;
/// The rows for which the sums are exact.
const MOST_ROWS: u64 = 1 << 48;

#[derive(Serialize, Deserialize)]
pub(crate) struct Header {
    sample_type: String,
    pub columns: usize,
    pub shapes: Vec<Shape>,
    counts: Vec<Vec<u64>>,
}

/// Variable by variable: each class's sums, any pooled squares, and any extremes.
#[derive(Serialize, Deserialize)]
struct Column {
    /// Of 8-bit and 16-bit samples, unsigned ones less half their range: all sums, then all squares.
    whole: Vec<i128>,
    /// The pivot, and then the powers of x − pivot that are not whole, class by class.
    real: Vec<f64>,
}

/// Saves sums of the same rows and of neighbouring columns as one.
pub(crate) fn save(strips: &[ClassSums]) -> Vec<u8> {
    let first = &strips[0];
    let header = Header {
        sample_type: first.sample_type.name().to_owned(),
        columns: strips.iter().map(|strip| strip.columns).sum(),
        shapes: first.shapes(),
        counts: first.variables.iter().map(|variable| variable.counts.clone()).collect(),
    };
    let mut bytes = postcard::to_extend(&(FORMAT, header), MAGIC.to_vec()).expect("a vector grows");
    for strip in strips {
        for chunk in 0..strip.columns.div_ceil(CHUNK) {
            let (whole, real) = strip.saved(chunk);
            let start = chunk_start(chunk, strip.columns);
            for at in chunk * CHUNK - start..CHUNK.min(strip.columns) {
                let column = Column {
                    whole: whole.iter().map(|values| values[at]).collect(),
                    real: real.iter().map(|values| values[at]).collect(),
                };
                bytes = postcard::to_extend(&column, bytes).expect("a vector grows");
            }
        }
    }
    bytes.extend(xxh64(&bytes, 0).to_le_bytes());
    bytes
}

/// Loads sums into the empty strips that `start` makes for their type and header.
pub(crate) fn load(
    bytes: &[u8],
    start: impl FnOnce(SampleType, &Header) -> Vec<ClassSums>,
) -> Result<Vec<ClassSums>> {
    let invalid = |cause: &str| Error::Invalid(format!("these are not sums that can be read: {cause}"));
    let damaged = || invalid("they are cut short or damaged");
    let rest = bytes.strip_prefix(MAGIC).ok_or_else(|| invalid("sidelight did not save them"))?;
    let (format, rest): (u32, _) = postcard::take_from_bytes(rest).map_err(|_| damaged())?;
    if format != FORMAT {
        return Err(invalid(&format!("their format is {format}, and this version knows only {FORMAT}")));
    }
    let (rest, checksum) = rest.split_last_chunk().ok_or_else(damaged)?;
    if xxh64(&bytes[..bytes.len() - 8], 0) != u64::from_le_bytes(*checksum) {
        return Err(damaged());
    }
    let (header, mut rest): (Header, _) = postcard::take_from_bytes(rest).map_err(|_| damaged())?;
    let sample_type = SampleType::ALL.iter().find(|kind| kind.name() == header.sample_type);
    let sample_type = *sample_type.filter(|_| header.fits(rest.len())).ok_or_else(damaged)?;
    let mut strips = start(sample_type, &header);
    for strip in &mut strips {
        strip.restore(&header.counts, &mut rest).ok_or_else(damaged)?;
    }
    Ok(strips)
}

impl Header {
    /// Whether it describes sums, and no more of them than these bytes can hold.
    fn fits(&self, bytes: usize) -> bool {
        let is_sound = |(shape, counts): (&Shape, &Vec<u64>)| {
            let rows = counts.iter().fold(0u64, |rows, &count| rows.saturating_add(count));
            (1..=Shape::MAX_DEGREE).contains(&shape.degree)
                && shape.classes == counts.len().max(1)
                && rows < MOST_ROWS
        };
        let values = || self.shapes.iter().map(|shape| shape.classes * shape.degree).sum::<usize>();
        self.shapes.len() == self.counts.len().max(1)
            && self.shapes.iter().zip(&self.counts).all(is_sound)
            && (1..=bytes / values()).contains(&self.columns)
    }
}

impl ClassSums {
    /// Bytes that [`Self::from_bytes`] turns into the very same sums, in this version and every later one.
    pub fn to_bytes(&self) -> Vec<u8> {
        save(std::slice::from_ref(self))
    }

    /// The opposite of [`Self::to_bytes`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Ok(load(bytes, |kind, header| vec![Self::new(kind, header.columns, &header.shapes)])?.swap_remove(0))
    }

    fn saved(&self, chunk: usize) -> (Vec<[i128; CHUNK]>, Vec<[f64; CHUNK]>) {
        let whole = self.variables.iter().flat_map(|of| &of.exact).flat_map(|exact| exact.saved(chunk));
        let real = self.variables.iter().flat_map(|of| &of.powers).flat_map(|powers| powers.saved(chunk));
        (whole.collect(), std::iter::once(*self.pivot_of(chunk)).chain(real.map(|lanes| lanes.0)).collect())
    }

    fn restore(&mut self, counts: &[Vec<u64>], bytes: &mut &[u8]) -> Option<()> {
        let (whole, real) = self.saved(0);
        let lengths = (whole.len(), real.len());
        self.variables.iter_mut().zip(counts).for_each(|(of, counts)| of.counts.clone_from(counts));
        let has_rows = counts.iter().flatten().any(|&count| count > 0);
        // The last chunk overlaps the one before, so the latest columns are kept.
        let mut latest = VecDeque::<Column>::new();
        for chunk in 0..self.columns.div_ceil(CHUNK) {
            for _ in chunk * CHUNK..self.columns.min((chunk + 1) * CHUNK) {
                let column: Column;
                (column, *bytes) = postcard::take_from_bytes(bytes).ok()?;
                ((column.whole.len(), column.real.len()) == lengths).then(|| latest.push_back(column))?;
            }
            latest.drain(..latest.len().saturating_sub(CHUNK));
            let mut whole = (0..lengths.0).map(|index| {
                std::array::from_fn(|at| latest.get(at).map_or(0, |column| column.whole[index]))
            });
            let mut real = (0..lengths.1).map(|index| {
                std::array::from_fn(|at| latest.get(at).map_or(0.0, |column| column.real[index]))
            });
            self.pivot.extend(real.next().filter(|_| has_rows).map(Aligned));
            for of in &mut self.variables {
                of.exact.iter_mut().for_each(|exact| exact.restore(&of.counts, chunk, &mut whole));
                of.powers.iter_mut().for_each(|powers| powers.restore(chunk, &mut real));
            }
        }
        Some(())
    }
}
