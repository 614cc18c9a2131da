//! Rows of numbers at a fixed distance in a file: the body of most binary formats.

use std::ops::Range;

use crate::builder::{Builder, builder};
use crate::bytes::Bytes;
use crate::error::invalid;
use crate::{Batch, Piece, Result, SampleType, TraceSet};

/// A read that would map more than this for a narrow window copies it strip by strip instead.
const LARGEST_SPAN: usize = 64 << 20;

/// How one number is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Element {
    /// The type that it is read as.
    pub sample_type: SampleType,
    pub big_endian: bool,
    /// Stored as float16, which is read as float32.
    pub half: bool,
}

impl Element {
    pub fn new(sample_type: SampleType, big_endian: bool) -> Self {
        Self { sample_type, big_endian, half: false }
    }

    /// From NumPy's letter for the kind of number, and the size in bytes.
    pub fn of_kind(kind: char, size: usize, big_endian: bool) -> Option<Self> {
        if (kind, size) == ('f', 2) {
            return Some(Self { sample_type: SampleType::F32, big_endian, half: true });
        }
        let kind = if kind == 'b' { 'u' } else { kind };
        let found =
            SampleType::ALL.iter().find(|found| found.name().starts_with(kind) && found.bytes() == size);
        found.map(|&found| Self::new(found, big_endian))
    }

    /// From NumPy's short form, such as `<i2`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut letters = text.trim_start_matches(['<', '>', '|', '=']).chars();
        Self::of_kind(letters.next()?, letters.as_str().parse().ok()?, text.starts_with('>'))
    }

    pub fn size(self) -> usize {
        if self.half { 2 } else { self.sample_type.bytes() }
    }

    fn is_swapped(self) -> bool {
        self.size() > 1 && self.big_endian != cfg!(target_endian = "big")
    }

    /// Appends stored numbers as native ones.
    pub fn decode(self, stored: &[u8], native: &mut dyn Builder) {
        if self.half {
            let read = if self.big_endian { half::f16::from_be_bytes } else { half::f16::from_le_bytes };
            let singles: Vec<f32> = stored.as_chunks().0.iter().map(|&bytes| read(bytes).to_f32()).collect();
            native.add(bytemuck::cast_slice(&singles));
        } else if self.is_swapped() {
            native.add_swapped(stored);
        } else {
            native.add(stored);
        }
    }
}

/// The product of sizes that a file claims.
pub(crate) fn product(sizes: &[usize]) -> Result<usize> {
    // Leaving zeros out of the check keeps every partial product in range too.
    let nonzero = sizes.iter().try_fold(1usize, |product, &size| product.checked_mul(size.max(1)));
    let nonzero = nonzero.filter(|&product| product < usize::MAX / 64);
    let nonzero =
        nonzero.ok_or_else(|| invalid(format!("the header claims an impossible size, {sizes:?}")))?;
    Ok(if sizes.contains(&0) { 0 } else { nonzero })
}

/// A matrix whose rows each hold adjacent numbers.
pub(crate) struct Dense {
    bytes: Bytes,
    element: Element,
    rows: usize,
    columns: usize,
    stride: usize,
}

impl Dense {
    /// Rows that follow each other with no gap, from the start of `bytes`.
    pub fn packed(bytes: &Bytes, element: Element, rows: usize, columns: usize) -> Result<Self> {
        Self::strided(bytes, element, rows, columns, product(&[columns, element.size()])?)
    }

    /// Rows that start `stride` bytes apart.
    pub fn strided(
        bytes: &Bytes,
        element: Element,
        rows: usize,
        columns: usize,
        stride: usize,
    ) -> Result<Self> {
        let row = product(&[columns, element.size()])?;
        let length = if rows == 0 { 0 } else { product(&[rows - 1, stride])? + row };
        if rows > 1 && stride < row {
            return Err(invalid(format!("rows of {row} bytes cannot lie {stride} bytes apart")));
        }
        if length > bytes.len() {
            let whole = bytes.len().checked_sub(row).map_or(0, |rest| rest / stride.max(1) + 1);
            return Err(invalid(format!(
                "the file is cut short: its header claims {rows} × {columns} values in {length} bytes, but {} bytes \
                 are there ({whole} whole rows)",
                bytes.len()
            )));
        }
        Ok(Self { bytes: bytes.part(0, length)?, element, rows, columns, stride })
    }
}

impl TraceSet for Dense {
    fn traces(&self) -> usize {
        self.rows
    }

    fn samples(&self) -> usize {
        self.columns
    }

    fn sample_type(&self) -> SampleType {
        self.element.sample_type
    }

    fn read(&self, rows: Range<usize>, samples: Range<usize>) -> Result<Batch<'_>> {
        assert!(rows.end <= self.rows && samples.end <= self.columns, "the rectangle lies outside the set");
        let (element, shape) = (self.element, (rows.len(), samples.len()));
        if rows.is_empty() || samples.is_empty() {
            return Ok(Batch::zeros(element.sample_type, shape.0, shape.1));
        }
        let width = samples.len() * element.size();
        let start = rows.start * self.stride + samples.start * element.size();
        let span = &self.bytes[start..start + (rows.len() - 1) * self.stride + width];
        let sparse = span.len() > LARGEST_SPAN && width < self.stride / 2;
        if !(sparse || element.half || element.is_swapped())
            && let Some(lent) = Batch::lend(element.sample_type, span, shape, self.stride)
        {
            return Ok(lent);
        }
        let (mut native, mut released) = (builder(element.sample_type, shape.0 * shape.1), 0);
        for offset in (0..shape.0).map(|row| row * self.stride) {
            element.decode(&span[offset..][..width], &mut *native);
            if offset - released > LARGEST_SPAN / 4 {
                self.bytes.release(start + released..start + offset);
                released = offset;
            }
        }
        Ok(native.finish(shape.0, shape.1))
    }

    fn piece(&self, _: usize, _: usize) -> Option<Piece> {
        let size = self.element.size();
        let is_aligned = (self.bytes.as_ptr().addr() | self.stride).is_multiple_of(size);
        (!is_aligned || self.element.half || self.element.is_swapped()).then(|| Piece::cached(self))
    }

    fn release(&self, rows: Range<usize>) {
        self.bytes.release(rows.start * self.stride..rows.end * self.stride);
    }
}
