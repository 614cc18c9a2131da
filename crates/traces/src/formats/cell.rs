//! The cells of arrays and records, as NumPy, HDF5 and Zarr have them.

use std::sync::Arc;

use crate::bytes::Bytes;
use crate::dense::{Dense, Element};
use crate::error::{invalid, refuse};
use crate::{Field, Result, SampleType, Strings, Values};

const PICKLED: &str = "the array is pickled (dtype=object), and unpickling can run code. Where you trust it, save it \
                       plainly: np.save(name, np.array(np.load(name, allow_pickle=True).tolist()))";

/// Fetches stored bytes, which may mean unpacking them.
pub type Fetch = Arc<dyn Fn() -> Result<Bytes> + Send + Sync>;

/// Fetches on first use only.
pub fn once(fetch: impl Fn() -> Result<Bytes> + Send + Sync + 'static) -> Fetch {
    let fetched = std::sync::OnceLock::new();
    Arc::new(move || match fetched.get() {
        Some(bytes) => Ok(Bytes::clone(bytes)),
        None => fetch().map(|bytes| fetched.get_or_init(|| bytes).clone()),
    })
}

/// What one cell of an array holds.
#[derive(Clone, Copy)]
pub enum Cell {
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
    /// From NumPy's short form of the type.
    pub fn parse(descr: &str) -> Result<Self> {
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

    pub fn size(self) -> usize {
        match self {
            Self::Number(element) => element.size(),
            Self::Opaque(size) | Self::Bytes(size) => size,
            Self::Unicode { letters, .. } => 4 * letters,
        }
    }

    /// A field of `rows` × `width` cells, whose rows are `stride` bytes apart from `offset` on.
    pub fn field(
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
                    let bytes = fetch()?.part(
                        0,
                        rows.checked_sub(1).map_or(0, |last| offset + last * stride + self.size()),
                    )?;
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
