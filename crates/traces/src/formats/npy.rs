//! NumPy's `.npy`: a Python dictionary, then the array.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::{Contents, Format};
use crate::bytes::Bytes;
use crate::dense::{Dense, Element, product};
use crate::error::{invalid, refuse};
use crate::field::{Strings, Values};
use crate::{Field, Result, SampleType};

pub const MAGIC: &[u8] = b"\x93NUMPY";
pub(super) const FORMAT: Format = Format { recognises: |bytes| bytes.starts_with(MAGIC), read };

const LONGEST_HEADER: usize = 1 << 20;
const PICKLED: &str = "the array is pickled (dtype=object), and unpickling can run code. Where you trust it, save it \
                       plainly: np.save(name, np.array(np.load(name, allow_pickle=True).tolist()))";

/// Fetches a whole `.npy` file, which may mean unpacking it.
pub type Fetch = Arc<dyn Fn() -> Result<Bytes> + Send + Sync>;

#[derive(Deserialize)]
pub struct Header {
    descr: Value,
    fortran_order: bool,
    shape: Vec<usize>,
    /// Where the array starts.
    #[serde(skip)]
    length: usize,
}

fn read(bytes: &Bytes, _: &Path) -> Result<Contents> {
    let whole = bytes.clone();
    let arrays =
        Header::read(&mut &bytes[..])?.fields("", bytes.len(), Arc::new(move || Ok(whole.clone())))?;
    Ok(Contents::of("NumPy .npy", arrays))
}

/// Rewrites the few Python literals that a header holds as JSON.
fn as_json(python: &str) -> String {
    let mut json = String::new();
    for (index, piece) in python.split(['\'', '"']).enumerate() {
        if index % 2 == 1 {
            json += &format!("\"{piece}\"");
        } else {
            let bare = piece.replace([' ', 'L', '\0'], "").to_lowercase().replace('(', "[").replace(')', "]");
            json += &bare.replace(",]", "]").replace(",}", "}");
        }
    }
    json
}

/// What one cell of an array holds.
#[derive(Clone, Copy)]
enum Cell {
    Number(Element),
    /// Bytes with no meaning of their own.
    Opaque(usize),
    Bytes(usize),
    Unicode {
        letters: usize,
        big_endian: bool,
    },
}

impl Cell {
    fn parse(descr: &str) -> Result<Self> {
        let code = descr.trim_start_matches(['<', '>', '|', '=']);
        let count = code.get(1..).and_then(|count| count.parse::<u32>().ok()).map(|count| count as usize);
        Ok(match (code.chars().next(), count) {
            (Some('O'), _) => refuse!("{PICKLED}"),
            (Some('c'), _) => refuse!("the numbers are complex: save their magnitude or real part instead"),
            (Some('V'), Some(size @ 1..)) => Self::Opaque(size),
            (Some('S'), Some(size @ 1..)) => Self::Bytes(size),
            (Some('U'), Some(letters @ 1..)) => Self::Unicode { letters, big_endian: descr.starts_with('>') },
            _ => Self::Number(
                Element::parse(descr)
                    .ok_or_else(|| invalid(format!("the type `{descr}` is not supported")))?,
            ),
        })
    }

    fn size(self) -> usize {
        match self {
            Self::Number(element) => element.size(),
            Self::Opaque(size) | Self::Bytes(size) => size,
            Self::Unicode { letters, .. } => 4 * letters,
        }
    }

    /// A field of `rows` × `width` cells, whose rows are `stride` bytes apart from `offset` on.
    fn field(
        self,
        name: &str,
        (rows, width): (usize, usize),
        offset: usize,
        stride: usize,
        fetch: Fetch,
    ) -> Field {
        let (element, columns) = match self {
            Self::Number(element) => (element, width),
            Self::Opaque(size) => (Element::new(SampleType::U8, false), size * width),
            _ if width != 1 => return Field::unreadable(name, "a matrix of text is not supported"),
            _ => {
                return Field::lazy(name, (rows, 1), None, move || {
                    let bytes = fetch()?;
                    let cells = (0..rows).map(|row| &bytes[offset + row * stride..][..self.size()]);
                    Ok(Values::Text(Arc::new(self.strings(cells))))
                });
            }
        };
        Field::lazy(name, (rows, columns), Some(element.sample_type), move || {
            Ok(Values::Numbers(Arc::new(Dense::strided(
                &fetch()?.tail(offset)?,
                element,
                rows,
                columns,
                stride,
            )?)))
        })
    }

    fn strings<'a>(self, cells: impl Iterator<Item = &'a [u8]>) -> Strings {
        let Self::Unicode { big_endian, .. } = self else { return cells.collect() };
        let code = if big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
        let (mut strings, mut text) = (Strings::default(), String::new());
        for cell in cells {
            text.clear();
            text.extend(cell.as_chunks().0.iter().filter_map(|&letter| char::from_u32(code(letter))));
            strings.push(text.trim_end_matches('\0').as_bytes());
        }
        strings
    }
}

impl Header {
    pub fn read(file: &mut dyn Read) -> Result<Self> {
        let mut take = |count: usize| {
            let mut bytes = vec![0; count];
            file.read_exact(&mut bytes).map(|()| bytes).map_err(|_| invalid("the .npy header is cut short"))
        };
        let start = take(8)?;
        let width = match start.strip_prefix(MAGIC) {
            Some([1, _]) => 2,
            Some([2 | 3, _]) => 4,
            _ => refuse!("this is no .npy file of version 1, 2 or 3"),
        };
        let length = take(width)?.iter().rev().fold(0, |length, &byte| length << 8 | usize::from(byte));
        if length > LONGEST_HEADER {
            refuse!("the .npy header claims to be {length} bytes long");
        }
        let header = serde_json::from_str(&as_json(&String::from_utf8_lossy(&take(length)?)));
        Ok(Self { length: 8 + width + length, ..header.map_err(|_| invalid("the .npy header is damaged"))? })
    }

    /// The array, or each member of an array of records. `size` is that of the file that `fetch` gives.
    pub fn fields(&self, name: &str, size: usize, fetch: Fetch) -> Result<Vec<Field>> {
        let (count, start) = (product(&self.shape)?, self.length);
        let Some(descr) = self.descr.as_str() else { return self.members(name, size, fetch) };
        let cell = Cell::parse(descr)?;
        self.check_size(cell.size(), size)?;
        let Cell::Number(element) = cell else {
            return Ok(vec![cell.field(name, (count, 1), start, cell.size(), fetch)]);
        };
        if self.fortran_order && self.shape.iter().skip(1).filter(|&&size| size > 1).count() > 1 {
            refuse!(
                "an array of shape {:?} in Fortran order is not supported: save it with two axes",
                self.shape
            );
        }
        Ok(vec![Field::packed(name, &self.shape, self.fortran_order, element, move || fetch()?.tail(start))?])
    }

    fn members(&self, name: &str, size: usize, fetch: Fetch) -> Result<Vec<Field>> {
        let damaged = || invalid("nested records are not supported");
        let (mut members, mut stride) = (Vec::new(), 0);
        for member in self.descr.as_array().ok_or_else(damaged)? {
            let cell = Cell::parse(member[1].as_str().ok_or_else(damaged)?)?;
            let shape = Option::<Vec<usize>>::deserialize(&member[2]).map_err(|_| damaged())?;
            let width = product(&shape.unwrap_or_default())?;
            members.push((member[0].as_str().ok_or_else(damaged)?, cell, width, stride));
            stride = product(&[stride + product(&[width, cell.size()])?])?;
        }
        self.check_size(stride, size)?;
        let rows = product(&self.shape)?;
        let named = members.into_iter().filter(|(member, _, width, _)| !member.is_empty() && *width > 0);
        let field = |(member, cell, width, offset): (&str, Cell, usize, usize)| {
            let name = format!("{name}/{member}");
            cell.field(
                name.trim_start_matches('/'),
                (rows, width),
                self.length + offset,
                stride,
                fetch.clone(),
            )
        };
        Ok(named.map(field).collect())
    }

    fn check_size(&self, cell: usize, size: usize) -> Result<()> {
        let (claimed, held) = (product(&[product(&self.shape)?, cell])?, size.saturating_sub(self.length));
        if claimed > held {
            refuse!(
                "the file is cut short: its header claims shape {:?} in {claimed} bytes, but {held} are there",
                self.shape
            );
        }
        // Calling `np.save` again and again on one open file gives this. Reading the first array alone would lose data.
        if claimed < held {
            refuse!(
                "the header's shape {:?} accounts for {claimed} bytes, but {held} follow it: the file holds more than \
                 one array, or its header was not updated",
                self.shape
            );
        }
        Ok(())
    }
}

/// The header of a C-order array of a type such as `<i2`, padded so that the data is aligned.
pub fn header(descr: &str, shape: &[usize]) -> Vec<u8> {
    let sizes: String = shape.iter().map(|size| format!("{size}, ")).collect();
    let text = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({sizes}), }}");
    let length = (text.len() + 11).next_multiple_of(64) - 10;
    let padded = format!("{text:<0$}\n", length - 1);
    [MAGIC, &[1, 0], &(length as u16).to_le_bytes(), padded.as_bytes()].concat()
}
