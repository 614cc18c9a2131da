//! MATLAB v4, which PicoScope writes: matrices one after the other, each behind five numbers and a name.

use std::path::Path;

use super::{Contents, Format, mat5};
use crate::bytes::{Bytes, Numbers};
use crate::dense::{Element, product};
use crate::error::invalid;
use crate::{Field, Result, SampleType};

pub(super) const FORMAT: Format = Format { recognises: |bytes| Header::read(bytes).is_some(), read };

/// By the tens digit of the first number.
const TYPES: [SampleType; 6] = {
    use SampleType::{F32, F64, I16, I32, U8, U16};
    [F64, F32, I32, I16, U16, U8]
};

struct Header<'a> {
    element: Element,
    /// 0 for numbers, 1 for text and 2 for a sparse matrix.
    kind: usize,
    shape: [usize; 2],
    is_complex: bool,
    name: &'a [u8],
}

impl<'a> Header<'a> {
    fn read(bytes: &'a [u8]) -> Option<Self> {
        let big_endian = Numbers { bytes, big_endian: true }.count(0, 4).ok()? / 100 == 10;
        let number = |index: usize| Numbers { bytes, big_endian }.count(4 * index, 4).ok();
        let code = number(0)? - if big_endian { 1000 } else { 0 };
        let name = bytes.get(20..)?.get(..number(4)?.min(256))?.strip_suffix(b"\0")?;
        let header = Self {
            element: Element::new(*TYPES.get(code / 10)?, big_endian),
            kind: code % 10,
            shape: [number(1)?, number(2)?],
            is_complex: number(3)? == 1,
            name,
        };
        let is_name = name.first()?.is_ascii_graphic() && name.len() + 1 == number(4)?;
        (header.kind <= 2 && number(3)? <= 1 && is_name).then_some(header)
    }
}

fn read(bytes: &Bytes, _: &Path) -> Result<Contents> {
    let (mut arrays, mut offset) = (Vec::new(), 0);
    while offset < bytes.len() {
        let header = Header::read(&bytes[offset..]);
        let header =
            header.ok_or_else(|| invalid(format!("the file is damaged or cut short at offset {offset}")))?;
        let name = String::from_utf8_lossy(header.name);
        let name = name.trim_end_matches('\0');
        let size = product(&[
            header.shape[0],
            header.shape[1],
            header.element.size(),
            1 + usize::from(header.is_complex),
        ])?;
        let values = bytes.part(offset + 21 + header.name.len(), size)?;
        offset += 21 + header.name.len() + size;
        let field = Field::packed(name, &header.shape, true, header.element, move || Ok(values.clone()))?;
        arrays.push(match (header.kind, header.is_complex) {
            (0, false) => field,
            (1, _) => mat5::letters(field),
            _ => Field::unreadable(name, format!("`{name}` is sparse or complex, which is not supported")),
        });
    }
    Ok(mat5::contents("MATLAB v4", arrays))
}
