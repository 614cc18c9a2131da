//! Shared bytes, mapped from a file or held in memory.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Write};
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;

use memmap2::Mmap;

use crate::Result;
use crate::error::{invalid, refuse};

/// Smaller files are cheaper to read than to map.
const SMALLEST_MAPPING: u64 = 128 << 10;
/// A spool moves to a temporary file beyond this size.
const LARGEST_SPOOL_IN_MEMORY: usize = 1 << 20;

enum Storage {
    Mapped(Mmap),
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
        Ok(Self { range: 0..mapping.len(), storage: Arc::new(Storage::Mapped(mapping)) })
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

    /// The `N` bytes at an offset.
    pub(crate) fn array<const N: usize>(&self, start: usize) -> Result<[u8; N]> {
        let bytes = self.get(start..).and_then(|rest| rest.first_chunk());
        bytes
            .copied()
            .ok_or_else(|| invalid(format!("the file is cut short inside a header, at offset {start}")))
    }

    /// Gives a range's pages back to the system. Reading them again maps them again.
    pub(crate) fn release(&self, range: Range<usize>) {
        #[cfg(unix)]
        if let Storage::Mapped(mapping) = &*self.storage {
            let (start, end) = (self.range.start + range.start, self.range.start + range.end.min(self.len()));
            if start < end {
                // SAFETY: the mapping is shared and read-only, so dropped pages come back with the same content.
                let _ = unsafe {
                    mapping.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, end - start)
                };
            }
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
            Storage::Mapped(mapping) => &mapping[self.range.clone()],
            Storage::Memory(bytes) => &bytes[self.range.clone()],
        }
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self { range: 0..bytes.len(), storage: Arc::new(Storage::Memory(bytes)) }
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
