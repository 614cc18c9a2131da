//! NumPy's `.npy`: a Python dictionary, then the array.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::cell::{Cell, Fetch};
use super::{Contents, Format};
use crate::bytes::Bytes;
use crate::dense::product;
use crate::error::{invalid, refuse};
use crate::{Field, Result};

pub const MAGIC: &[u8] = b"\x93NUMPY";
pub(super) const FORMAT: Format = Format { recognises: |bytes| bytes.starts_with(MAGIC), read };

const LONGEST_HEADER: usize = 1 << 20;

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
