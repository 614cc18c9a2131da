//! HDF5 of any layout, which includes `.ets`, ASCAD and MATLAB v7.3.

use std::io::Write;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use rust_hdf5::format::messages::datatype::CompoundMember;
use rust_hdf5::{ByteOrder, DatatypeMessage as Type, H5Dataset, H5File, H5Type};

use super::cell::{Cell, once};
use super::{Contents, Format, mat5};
use crate::builder::{Builder, builder};
use crate::bytes::{Bytes, Spool, check_expansion};
use crate::dense::{Dense, Element, product};
use crate::error::{invalid, refuse};
use crate::tiled::tiled;
use crate::views::{Shared, row_blocks};
use crate::{Batch, Error, Field, Piece, Result, Sample, SampleType, TraceSet, Values, with_samples};

pub(super) const FORMAT: Format = Format { recognises, read };

/// A dataset up to this size is read whole.
const SMALL: usize = 1 << 20;

/// The signature is at the start, or after a user block of 512 bytes or a power of two above that.
fn recognises(bytes: &[u8]) -> bool {
    let mut offsets = [0].into_iter().chain((9..=16).map(|power| 1 << power));
    offsets.any(|offset| bytes.get(offset..).is_some_and(|rest| rest.starts_with(b"\x89HDF\r\n\x1a\n")))
}

fn read(bytes: &Bytes, path: &Path) -> Result<Contents> {
    let damaged = |cause| invalid(format!("the HDF5 file is damaged or cut short: {cause}"));
    // With no lock the library maps nothing, so what it reads does not stay resident.
    let file = H5File::options().no_locking().open(path).map_err(damaged)?;
    let is_matlab = bytes.starts_with(b"MATLAB");
    let mut arrays = Vec::new();
    for name in file.dataset_names().map_err(damaged)? {
        let name = name.trim_start_matches('/');
        if is_matlab && name.starts_with('#') {
            continue;
        }
        let stored = file
            .dataset(name)
            .map_err(invalid)
            .and_then(|set| Stored::new(set, path, bytes.len(), is_matlab));
        let fields = stored.and_then(|stored| Arc::new(stored).fields(name));
        arrays.extend(
            fields.unwrap_or_else(|cause| vec![Field::unreadable(name, format!("`{name}`: {cause}"))]),
        );
    }
    Ok(Contents::of(if is_matlab { "MATLAB v7.3" } else { "HDF5" }, arrays))
}

/// What a value of a type holds, and how many of those.
fn cells(datatype: &Type) -> Option<(Cell, usize)> {
    let number = |kind, size: &u32, order: &ByteOrder| {
        Some((Cell::Number(Element::of_kind(kind, *size as usize, *order == ByteOrder::BigEndian)?), 1))
    };
    match datatype {
        Type::FixedPoint { size, byte_order, signed, .. } => {
            number(if *signed { 'i' } else { 'u' }, size, byte_order)
        }
        Type::BitField { size, byte_order, .. } => number('u', size, byte_order),
        Type::FloatingPoint { size, byte_order, .. } if datatype.ieee_format().is_some() => {
            number('f', size, byte_order)
        }
        Type::Opaque { size: size @ 1.., .. } => Some((Cell::Opaque(*size as usize), 1)),
        Type::FixedString { size: size @ 1.., .. } => Some((Cell::Bytes(*size as usize), 1)),
        Type::Enum { base, .. } => cells(base),
        Type::Array { dims, base } => {
            let (cell, count) = cells(base)?;
            Some((
                cell,
                product(&dims.iter().map(|&size| size as usize).chain([count]).collect::<Vec<_>>()).ok()?,
            ))
        }
        _ => None,
    }
}

struct Stored {
    set: H5Dataset,
    path: std::path::PathBuf,
    shape: Vec<usize>,
    is_matlab: bool,
}

impl Stored {
    fn new(set: H5Dataset, path: &Path, file_size: usize, is_matlab: bool) -> Result<Self> {
        let shape =
            set.shape().map_err(invalid)?.into_iter().map(|size| size.try_into().unwrap_or(usize::MAX));
        let stored = Self { set, path: path.to_owned(), shape: shape.collect(), is_matlab };
        let lies_elsewhere = stored.set.virtual_mappings().is_ok_and(|sources| !sources.is_empty())
            || stored.set.external_files().is_ok_and(|files| !files.is_empty());
        let size = product(&[product(&stored.shape)?, stored.set.element_size()])?;
        if !lies_elsewhere {
            check_expansion(file_size, size, 1000)?;
        }
        Ok(stored)
    }

    fn fields(self: Arc<Self>, name: &str) -> Result<Vec<Field>> {
        let (count, stride) = (product(&self.shape)?, self.set.element_size());
        let (this, datatype) = (self.clone(), self.set.datatype().map_err(invalid)?);
        let whole = once(move || Ok(this.set.read_raw_bytes().map_err(invalid)?.into()));
        Ok(match (&datatype, cells(&datatype)) {
            (Type::Compound { members, .. }, _) => {
                let names: Vec<&str> = members.iter().map(|member| member.name.as_str()).collect();
                if matches!(names[..], ["r", "i"] | ["real", "imag"]) {
                    refuse!("the numbers are complex: save their magnitude or real part instead");
                }
                let field = |member: &CompoundMember| {
                    let name = format!("{name}/{}", member.name);
                    match cells(&member.datatype) {
                        Some((cell, width)) => {
                            cell.field(&name, (count, width), member.offset as usize, stride, whole.clone())
                        }
                        None => Field::unreadable(&name, "this type of member is not supported"),
                    }
                };
                members.iter().map(field).collect()
            }
            (Type::VarLenString { .. }, _) => vec![Field::lazy(name, (count, 1), None, move || {
                Ok(Values::Text(Arc::new(self.set.read_vlen_bytes().map_err(invalid)?.into_iter().collect())))
            })],
            (Type::Array { .. }, Some((cell, width)))
            | (_, Some((cell @ (Cell::Bytes(_) | Cell::Opaque(_)), width))) => {
                vec![cell.field(name, (count, width), 0, stride, whole)]
            }
            (_, Some((Cell::Number(element), _))) => vec![self.numbers(name, element)?],
            _ => refuse!("its type is not supported"),
        })
    }

    fn numbers(self: Arc<Self>, name: &str, element: Element) -> Result<Field> {
        let mut shape = self.shape.clone();
        let class = self.set.attr("MATLAB_class").and_then(|class| class.read_string()).unwrap_or_default();
        if self.is_matlab {
            shape.reverse();
            if self.set.attr("MATLAB_empty").is_ok() {
                refuse!("it is empty");
            }
        }
        let field = Field::array(name, &shape, self.is_matlab, element.sample_type, move |rows, columns| {
            self.clone().matrix(element, rows, columns)
        })?;
        Ok(if class == "char" { mat5::letters(field) } else { field })
    }

    fn matrix(self: Arc<Self>, element: Element, rows: usize, columns: usize) -> Result<Shared> {
        let is_split_at_first_axis = self.shape.len() > 1 && self.shape[0] == rows;
        if rows * columns * element.size() <= SMALL || !(is_split_at_first_axis || self.shape.len() == 1) {
            let bytes = self.set.read_raw_bytes().map_err(invalid)?.into();
            return Ok(Arc::new(Dense::packed(&bytes, element, rows, columns)?));
        }
        if let Some(bytes) = self.mapped(element) {
            return Ok(Arc::new(Dense::packed(&bytes, element, rows, columns)?));
        }
        let is_compressed = self.set.filters().is_ok_and(|filters| !filters.is_empty());
        let (chunk, is_matlab) = (self.set.chunk_dims(), self.is_matlab);
        let slabs: Shared = Arc::new(Slabs { stored: self, element, rows, columns });
        Ok(match chunk.as_deref() {
            // MATLAB's chunks run across all traces, so each would be unpacked for every batch.
            Some(&[height, _]) if is_compressed && is_matlab => {
                spooled(tiled(slabs, height as usize, columns))?
            }
            Some(&[height, width]) if is_compressed => tiled(slabs, height as usize, width as usize),
            Some(&[height, _, ..]) if is_compressed => tiled(slabs, height as usize, columns),
            _ => slabs,
        })
    }

    /// The dataset's own bytes, if it lies in one piece and no writer holds the file.
    fn mapped(&self, element: Element) -> Option<Bytes> {
        fn view<T: H5Type + Sample>(set: &H5Dataset, _: Option<&T>) -> Option<Bytes> {
            set.read_mapped::<T>().ok().map(Bytes::of_view)
        }
        if self.set.is_chunked() {
            return None;
        }
        let set = H5File::open(&self.path).ok()?.dataset(self.set.name()).ok()?;
        with_samples!(Batch::zeros(element.sample_type, 0, 0), none => view(&set, none.first()))
    }
}

fn spooled(set: Shared) -> Result<Shared> {
    let mut spool = Spool::default();
    for rows in row_blocks(&*set, 8 << 20) {
        let batch = set.read(rows, 0..set.samples())?;
        (0..batch.rows()).try_for_each(|row| spool.write_all(batch.row_bytes(row))).map_err(invalid)?;
    }
    let element = Element::new(set.sample_type(), cfg!(target_endian = "big"));
    Ok(Arc::new(Dense::packed(&spool.finish().map_err(invalid)?, element, set.traces(), set.samples())?))
}

/// A dataset that the library reads for us, a rectangle at a time.
struct Slabs {
    stored: Arc<Stored>,
    element: Element,
    rows: usize,
    columns: usize,
}

impl Slabs {
    /// A box of the dataset, as a batch of so many rows.
    fn slab(&self, rows: usize, ranges: &[Range<usize>]) -> Result<Batch<'static>> {
        let starts: Vec<u64> = ranges.iter().map(|range| range.start as u64).collect();
        let counts: Vec<u64> = ranges.iter().map(|range| range.len() as u64).collect();
        let (set, columns) = (&self.stored.set, ranges.iter().map(Range::len).product::<usize>() / rows);
        let values: rust_hdf5::Result<Box<dyn Builder>> = if self.element.half {
            let widen = |bits| half::f16::from_bits(bits).to_f32();
            set.read_slice::<u16>(&starts, &counts)
                .map(|bits| Box::new(bits.into_iter().map(widen).collect::<Vec<_>>()) as _)
        } else {
            fn read<T: H5Type + Sample>(
                _: Option<&T>,
                set: &H5Dataset,
                starts: &[u64],
                counts: &[u64],
            ) -> rust_hdf5::Result<Box<dyn Builder>> {
                Ok(Box::new(set.read_slice::<T>(starts, counts)?))
            }
            with_samples!(Batch::zeros(self.sample_type(), 0, 0), none => read(none.first(), set, &starts, &counts))
        };
        Ok(values.map_err(|cause| Error::file(&self.stored.path, cause))?.finish(rows, columns))
    }
}

impl TraceSet for Slabs {
    fn traces(&self) -> usize {
        self.rows
    }

    fn samples(&self) -> usize {
        self.columns
    }

    fn sample_type(&self) -> SampleType {
        self.element.sample_type
    }

    fn piece(&self, row: usize, _: usize) -> Option<Piece> {
        Some(match self.stored.set.chunk_dims().as_deref() {
            Some(&[height, width]) if height > 0 && width < self.columns as u64 => {
                Piece::of_chunks(self, row, height as usize)
            }
            _ => Piece::cached(self),
        })
    }

    fn read(&self, rows: Range<usize>, samples: Range<usize>) -> Result<Batch<'_>> {
        match &self.stored.shape[..] {
            _ if rows.is_empty() || samples.is_empty() => {
                Ok(Batch::zeros(self.sample_type(), rows.len(), samples.len()))
            }
            [_] => self.slab(1, &[samples]),
            [_, _] => self.slab(rows.len(), &[rows, samples]),
            shape => {
                let mut ranges: Vec<Range<usize>> = shape.iter().map(|&size| 0..size).collect();
                let mut all = builder(self.sample_type(), rows.len() * samples.len());
                for row in rows.clone() {
                    ranges[0] = row..row + 1;
                    all.add(self.slab(1, &ranges)?.slice(0..1, samples.clone()).row_bytes(0));
                }
                Ok(all.finish(rows.len(), samples.len()))
            }
        }
    }
}
