//! Shared bytes, mapped from a file or held in memory.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Write};
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;

use memmap2::Mmap;
use rust_hdf5::{H5Type, MappedView};

use crate::error::{invalid, refuse};
use crate::{Result, Sample};

/// Smaller files are cheaper to read than to map.
pub(crate) const SMALLEST_MAPPING: u64 = 128 << 10;
/// The files of one set that may stay mapped, well inside the system's limit on mappings.
pub(crate) const MOST_MAPPINGS: usize = 8192;
/// The most that one page fault maps.
pub(crate) const LARGEST_FAULT: usize = 2 << 20;
/// A spool moves to a temporary file beyond this size.
const LARGEST_SPOOL_IN_MEMORY: usize = 1 << 20;

/// A read-only mapping of a file.
trait Mapping: Send + Sync {
    fn bytes(&self) -> &[u8];
}

impl Mapping for Mmap {
    fn bytes(&self) -> &[u8] {
        self
    }
}

impl<T: H5Type + Sample> Mapping for MappedView<T> {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }
}

enum Storage {
    Mapped(Box<dyn Mapping>),
    Memory(Vec<u8>),
}

/// A range of a file's content. Clones and parts share the storage.
#[derive(Clone)]
pub struct Bytes {
    storage: Arc<Storage>,
    range: Range<usize>,
}

impl Bytes {
    /// A whole file.
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let mut file = File::open(path)?;
            let about = file.metadata()?;
            if about.is_file() && about.len() >= SMALLEST_MAPPING {
                return Self::map(&file);
            }
            if about.is_file() {
                let mut bytes = vec![0; about.len() as usize];
                return io::Read::read_exact(&mut file, &mut bytes).map(|()| bytes.into());
            }
            // A pipe has no length to go by.
            let mut spool = Spool::default();
            io::copy(&mut file, &mut spool)?;
            spool.finish()
        };
        open().map_err(|cause| crate::Error::file(path, cause))
    }

    fn map(file: &File) -> io::Result<Self> {
        // SAFETY: the mapping is read-only and only ever read as plain numbers, so no content is invalid.
        // Like any reader that maps, we rely on no other program cutting the file short meanwhile.
        let mapping = unsafe { Mmap::map(file)? };
        Ok(Self::of_mapping(Box::new(mapping)))
    }

    /// An HDF5 dataset that lies in one piece.
    pub(crate) fn of_view<T: H5Type + Sample>(view: MappedView<T>) -> Self {
        Self::of_mapping(Box::new(view))
    }

    fn of_mapping(mapping: Box<dyn Mapping>) -> Self {
        Self { range: 0..mapping.bytes().len(), storage: Arc::new(Storage::Mapped(mapping)) }
    }

    /// The `length` bytes from `start`, if the file holds them.
    pub(crate) fn part(&self, start: usize, length: usize) -> Result<Self> {
        if start.checked_add(length).is_none_or(|end| end > self.len()) {
            let held = self.len().saturating_sub(start);
            refuse!(
                "the file is cut short: its header claims {length} bytes at offset {start}, and {held} are there"
            );
        }
        let start = self.range.start + start;
        Ok(Self { storage: self.storage.clone(), range: start..start + length })
    }

    /// Everything from `start` on.
    pub(crate) fn tail(&self, start: usize) -> Result<Self> {
        self.part(start, self.len().saturating_sub(start))
    }

    /// Reads a header's numbers in the given byte order.
    pub(crate) fn numbers(&self, big_endian: bool) -> Numbers<'_> {
        Numbers { bytes: self, big_endian }
    }

    /// Gives a range's pages back to the system. Reading them again maps them again.
    pub(crate) fn release(&self, range: Range<usize>) {
        #[cfg(unix)]
        if let Storage::Mapped(mapping) = &*self.storage
            // Touching a page maps its neighbours too, which brings back the end of what was released before.
            && let start = (self.range.start + range.start).saturating_sub(LARGEST_FAULT)
            && let Some(bytes @ [_, ..]) = mapping.bytes().get(start..self.range.start + range.end.min(self.len()))
        {
            // SAFETY: the page size is always there to be asked for.
            let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
            let lead = bytes.as_ptr().addr() % page;
            // SAFETY: a mapping consists of whole pages, so the range lies inside it. It is a read-only
            // mapping of a file, so dropped pages come back with the same content.
            unsafe {
                libc::madvise(
                    bytes.as_ptr().wrapping_sub(lead).cast_mut().cast(),
                    lead + bytes.len(),
                    libc::MADV_DONTNEED,
                )
            };
        }
    }

    /// Reads the bytes in order, giving pages back on the way.
    pub(crate) fn reader(&self) -> Reader {
        Reader { bytes: self.clone(), position: 0, released: 0 }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &*self.storage {
            Storage::Mapped(mapping) => &mapping.bytes()[self.range.clone()],
            Storage::Memory(bytes) => &bytes[self.range.clone()],
        }
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self { range: 0..bytes.len(), storage: Arc::new(Storage::Memory(bytes)) }
    }
}

/// See [`Bytes::numbers`].
#[derive(Clone, Copy)]
pub(crate) struct Numbers<'a> {
    pub bytes: &'a [u8],
    pub big_endian: bool,
}

impl Numbers<'_> {
    /// The unsigned number of `size` bytes, at most 8, at an offset.
    fn bits(self, offset: usize, size: usize) -> Result<u64> {
        let bytes = self.bytes.get(offset..).and_then(|rest| rest.get(..size));
        let bytes = bytes.ok_or_else(|| invalid("the file is cut short inside a header"))?;
        let append = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
        Ok(if self.big_endian { bytes.iter().fold(0, append) } else { bytes.iter().rev().fold(0, append) })
    }

    /// A count, offset or code of `size` bytes, at most 8.
    pub fn count(self, offset: usize, size: usize) -> Result<usize> {
        self.bits(offset, size)?.try_into().map_err(invalid)
    }

    pub fn f32(self, offset: usize) -> Result<f64> {
        Ok(f32::from_bits(self.bits(offset, 4)? as u32).into())
    }

    pub fn f64(self, offset: usize) -> Result<f64> {
        Ok(f64::from_bits(self.bits(offset, 8)?))
    }
}

/// Refuses data that would grow more than real traces ever do, before anything is allocated for it.
pub(crate) fn check_expansion(stored: usize, expanded: usize, most_times: usize) -> Result<()> {
    if expanded > 256 << 20 && expanded / most_times > stored {
        refuse!(
            "{stored} stored bytes claim to hold {expanded}, beyond the limit of {most_times} times as many"
        );
    }
    Ok(())
}

/// Unpacks a stream of `stored` bytes that claims to hold `length`.
pub(crate) fn unpack(stream: impl io::Read, stored: usize, length: usize) -> Result<Bytes> {
    check_expansion(stored, length, 200)?;
    let mut spool = Spool::default();
    // Asking for one byte more reaches the checksum at the stream's end.
    let mut stream = io::BufReader::with_capacity(length.clamp(1, 512 << 10), stream.take(length as u64 + 1));
    let unpacked =
        io::copy(&mut stream, &mut spool).map_err(|cause| invalid(format!("cannot unpack it: {cause}")))?;
    if unpacked != length as u64 {
        refuse!("the compressed data does not unpack to the {length} bytes that it claims");
    }
    spool.finish().map_err(invalid)
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

/// See [`Bytes::reader`].
pub(crate) struct Reader {
    bytes: Bytes,
    position: usize,
    released: usize,
}

impl io::Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = (&self.bytes[self.position..]).read(buffer)?;
        self.position += count;
        if self.position - self.released > 8 << 20 {
            self.bytes.release(self.released..self.position);
            self.released = self.position;
        }
        Ok(count)
    }
}

/// Collects data that had to be unpacked or parsed. Large data goes to a nameless temporary file.
#[derive(Default)]
pub(crate) struct Spool {
    pending: Vec<u8>,
    file: Option<File>,
}

impl Spool {
    pub fn finish(mut self) -> io::Result<Bytes> {
        self.flush()?;
        match self.file {
            Some(file) => Bytes::map(&file),
            None => Ok(self.pending.into()),
        }
    }
}

fn temporary_folder_failed(cause: io::Error) -> io::Error {
    io::Error::other(format!("cannot unpack into {} (set TMPDIR): {cause}", std::env::temp_dir().display()))
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.file.is_none() && self.pending.len() + bytes.len() > LARGEST_SPOOL_IN_MEMORY {
            self.file = Some(tempfile::tempfile().map_err(temporary_folder_failed)?);
        }
        if self.file.is_some() && self.pending.len() + bytes.len() > 256 << 10 {
            self.flush()?;
            self.file.as_ref().expect("just checked").write_all(bytes).map_err(temporary_folder_failed)?;
        } else {
            self.pending.extend_from_slice(bytes);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        if let Some(file) = &mut self.file {
            file.write_all(&self.pending).map_err(temporary_folder_failed)?;
            self.pending.clear();
        }
        Ok(())
    }
}
