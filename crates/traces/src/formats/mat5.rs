//! MATLAB v5, which versions 5 to 7 write: tagged elements that nest, and may be compressed.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use flate2::read::ZlibDecoder;

use super::cell::{Fetch, once};
use super::{Contents, Format};
use crate::bytes::{Bytes, Numbers, unpack};
use crate::dense::{Element, product};
use crate::error::{invalid, refuse};
use crate::{Field, Result, SampleType, Values};

pub(super) const FORMAT: Format = Format { recognises, read };

const HEADER: usize = 128;
// Types of element.
const MATRIX: usize = 14;
const COMPRESSED: usize = 15;
// Classes of matrix.
const CELL: usize = 1;
const STRUCT: usize = 2;
const CHAR: usize = 4;
const NUMERIC: std::ops::RangeInclusive<usize> = 6..=15;
const COMPLEX_FLAG: usize = 0x800;

const DEEPEST: usize = 16;
const MOST_ARRAYS: usize = 1 << 20;
/// Enough of a compressed matrix to learn its name, shape and type.
const PREVIEW: u64 = 1024;

fn recognises(bytes: &[u8]) -> bool {
    bytes.starts_with(b"MATLAB 5.0") || matches!(bytes.get(124..HEADER), Some(b"\0\x01IM" | b"\x01\0MI"))
}

fn sample_type(code: usize) -> Result<SampleType> {
    Ok(match code {
        1 => SampleType::I8,
        2 | 16 => SampleType::U8,
        3 => SampleType::I16,
        4 | 17 => SampleType::U16,
        5 => SampleType::I32,
        6 | 18 => SampleType::U32,
        7 => SampleType::F32,
        9 => SampleType::F64,
        12 => SampleType::I64,
        13 => SampleType::U64,
        _ => refuse!("the file is damaged: {code} is no type of number"),
    })
}

/// Where an element's data lies.
struct Tag {
    code: usize,
    start: usize,
    length: usize,
    next: usize,
}

impl Tag {
    fn read(numbers: Numbers<'_>, at: usize) -> Result<Self> {
        let first = numbers.count(at, 4)?;
        if first >> 16 != 0 {
            // Up to four bytes of data share eight with their tag.
            return Ok(Self {
                code: first & 0xffff,
                start: at + 4,
                length: (first >> 16).min(4),
                next: at + 8,
            });
        }
        let length = numbers.count(at + 4, 4)?;
        let padded = if first == COMPRESSED { length } else { length.next_multiple_of(8) };
        Ok(Self { code: first, start: at + 8, length, next: at + 8 + padded })
    }

    fn data<'a>(&self, numbers: Numbers<'a>) -> Result<&'a [u8]> {
        numbers
            .bytes
            .get(self.start..self.start + self.length)
            .ok_or_else(|| invalid("the file is cut short inside a header"))
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

struct Reader {
    big_endian: bool,
    arrays: Vec<Field>,
}

impl Reader {
    /// Lists a matrix. `start` is at least the beginning of the bytes that `fetch` gives.
    fn matrix(&mut self, start: &[u8], fetch: Fetch, name: Option<String>, depth: usize) -> Result<()> {
        if depth > DEEPEST || self.arrays.len() > MOST_ARRAYS {
            refuse!("it nests more than {DEEPEST} deep, or holds more than {MOST_ARRAYS} arrays");
        }
        let numbers = Numbers { bytes: start, big_endian: self.big_endian };
        let flags = Tag::read(numbers, 0)?;
        let (bits, sizes) = (numbers.count(flags.start, 4)?, Tag::read(numbers, flags.next)?);
        let class = bits & 0xff;
        // Objects and function handles are laid out in ways of their own.
        if class > *NUMERIC.end() {
            return Ok(());
        }
        let shape = (0..(sizes.length / 4).min(32))
            .map(|axis| numbers.count(sizes.start + 4 * axis, 4))
            .collect::<Result<Vec<_>>>()?;
        let own_name = Tag::read(numbers, sizes.next)?;
        let name = name.map_or_else(|| own_name.data(numbers).map(text), Ok)?;
        match class {
            // The matrix with no name holds the workspace of objects.
            _ if name.is_empty() => {}
            CELL | STRUCT => {
                self.children(&fetch()?, own_name.next, class == STRUCT, product(&shape)?, &name, depth)?
            }
            _ if bits & COMPLEX_FLAG == 0 && (class == CHAR || NUMERIC.contains(&class)) => {
                let values = Tag::read(numbers, own_name.next)?;
                let element = Element::new(sample_type(values.code)?, self.big_endian);
                let fits = product(&[product(&shape)?, element.size()])? == values.length;
                let field = Field::packed(&name, &shape, true, element, move || {
                    fetch()?.part(values.start, values.length)
                })?;
                self.arrays.push(match (fits, class) {
                    (false, _) => Field::unreadable(
                        &name,
                        format!("`{name}` claims the shape {shape:?}, but holds {} bytes", values.length),
                    ),
                    (_, CHAR) => letters(field),
                    _ => field,
                });
            }
            _ => self.arrays.push(Field::unreadable(
                &name,
                format!("`{name}` is sparse, complex or an object, which is not supported"),
            )),
        }
        Ok(())
    }

    /// Lists what `count` cells or structures hold.
    fn children(
        &mut self,
        bytes: &Bytes,
        mut at: usize,
        is_struct: bool,
        count: usize,
        name: &str,
        depth: usize,
    ) -> Result<()> {
        let numbers = bytes.numbers(self.big_endian);
        let mut members = vec![String::new()];
        if is_struct {
            let width = Tag::read(numbers, at)?;
            let names = Tag::read(numbers, width.next)?;
            let width = numbers.count(width.start, 4)?.clamp(1, 4096);
            members = names
                .data(numbers)?
                .chunks(width)
                .take(MOST_ARRAYS)
                .map(|name| format!("/{}", text(name)))
                .collect();
            at = names.next;
        }
        for index in 0..product(&[count, members.len()])? {
            let child = Tag::read(numbers, at)?;
            let place = if is_struct && count == 1 {
                String::new()
            } else {
                format!("/{}", index / members.len() + 1)
            };
            let body = bytes.part(child.start, child.length)?;
            if child.code == MATRIX && !body.is_empty() {
                let name = format!("{name}{}{place}", members[index % members.len()]);
                self.matrix(&body.clone(), Arc::new(move || Ok(body.clone())), Some(name), depth + 1)?;
            }
            at = child.next;
        }
        Ok(())
    }

    fn compressed(&mut self, stored: Bytes) -> Result<()> {
        let mut start = Vec::new();
        ZlibDecoder::new(stored.reader())
            .take(PREVIEW)
            .read_to_end(&mut start)
            .map_err(|cause| invalid(format!("cannot unpack it: {cause}")))?;
        let inner = Tag::read(Numbers { bytes: &start, big_endian: self.big_endian }, 0)?;
        if inner.code != MATRIX || inner.start != 8 || inner.length == 0 {
            return Ok(());
        }
        let fetch =
            once(move || unpack(ZlibDecoder::new(stored.reader()), stored.len(), 8 + inner.length)?.tail(8));
        self.matrix(&start[8..], fetch, None, 0)
    }
}

fn read(bytes: &Bytes, _: &Path) -> Result<Contents> {
    let mut reader = Reader { big_endian: bytes.part(HEADER - 2, 2)?[0] == b'M', arrays: Vec::new() };
    let mut at = HEADER;
    while at < bytes.len() {
        let tag = Tag::read(bytes.numbers(reader.big_endian), at)?;
        let body = bytes.part(tag.start, tag.length)?;
        match tag.code {
            COMPRESSED => reader.compressed(body)?,
            MATRIX if body.is_empty() => {}
            MATRIX => reader.matrix(&body.clone(), Arc::new(move || Ok(body.clone())), None, 0)?,
            _ => refuse!("the file is damaged at offset {at}"),
        }
        at = tag.next;
    }
    Ok(contents("MATLAB v5", reader.arrays))
}

/// Takes the sample rate from the variables in which PicoScope and Tektronix save it.
pub(super) fn contents(format: &'static str, arrays: Vec<Field>) -> Contents {
    let is_interval = |array: &&Field| {
        ["Tinterval", "sampleInterval"].contains(&array.name.as_str())
            && (array.rows, array.columns) == (1, 1)
    };
    let interval = arrays
        .iter()
        .find(is_interval)
        .and_then(|array| Some(array.matrix().ok()?.read(0..1, 0..1).ok()?.to_f64()[[0, 0]]));
    Contents::of(format, arrays).with_axes(None, interval.unwrap_or(0.0))
}

/// A matrix of character codes, as one string a row.
pub(super) fn letters(codes: Field) -> Field {
    let rows = if codes.columns == 0 { 0 } else { codes.rows };
    Field::lazy(&codes.name.clone(), (rows, 1), None, move || {
        let codes = codes.matrix()?.read(0..rows, 0..codes.columns)?.to_f64();
        let strings = codes
            .rows()
            .into_iter()
            .map(|row| row.iter().filter_map(|&code| char::from_u32(code as u32)).collect::<String>());
        Ok(Values::Text(Arc::new(strings.collect())))
    })
}
