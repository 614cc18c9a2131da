//! Zip files and folders, as trees of named files. A zip holds `.npz` arrays, a project or a Zarr store.

use std::collections::BTreeMap;
use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use zip::{CompressionMethod, ZipArchive};

use super::cell::once;
use super::npy::Header;
use super::{Contents, Format, chipwhisperer, zarr};
use crate::bytes::{Bytes, unpack};
use crate::error::{invalid, refuse};
use crate::{Field, Result};

pub(super) const FORMAT: Format = Format { recognises: |bytes| bytes.starts_with(b"PK\x03\x04"), read };

/// One file of a zip.
#[derive(Clone)]
pub struct Entry {
    stored: Bytes,
    deflated: bool,
    length: usize,
    checksum: u32,
}

impl Entry {
    fn stream(&self) -> Box<dyn Read> {
        let stored = self.stored.reader();
        if self.deflated { Box::new(flate2::read::DeflateDecoder::new(stored)) } else { Box::new(stored) }
    }

    fn fetch(&self) -> Result<Bytes> {
        if !self.deflated {
            return Ok(self.stored.clone());
        }
        let mut checked = flate2::CrcReader::new(self.stream());
        let bytes = unpack(&mut checked, self.stored.len(), self.length)?;
        if checked.crc().sum() != self.checksum {
            refuse!("the compressed data is damaged: its checksum is wrong");
        }
        Ok(bytes)
    }
}

/// Files by their relative paths, with `/` between the levels.
#[derive(Clone)]
pub enum Archive {
    Folder(PathBuf),
    Zip(Arc<BTreeMap<String, Entry>>),
}

impl Archive {
    pub fn folder(path: &Path) -> Self {
        Self::Folder(path.to_owned())
    }

    fn zip(bytes: &Bytes) -> Result<BTreeMap<String, Entry>> {
        let damaged = |cause| invalid(format!("the zip file is damaged or cut short: {cause}"));
        let mut zip = ZipArchive::new(Cursor::new(bytes.clone())).map_err(damaged)?;
        let (mut entries, mut total) = (BTreeMap::new(), 0);
        for index in 0..zip.len() {
            let file = zip.by_index_raw(index).map_err(damaged)?;
            let name = file.name().map_err(damaged)?.replace('\\', "/");
            let deflated = file.compression() == CompressionMethod::DEFLATE;
            if file.encrypted() || !(deflated || file.compression() == CompressionMethod::STORE) {
                refuse!(
                    "`{name}` is encrypted, or compressed by another method than deflate: unpack the file first"
                );
            }
            let size = |size: u64| usize::try_from(size).map_err(invalid);
            let stored =
                bytes.part(size(file.data_start().unwrap_or(u64::MAX))?, size(file.compressed_size())?)?;
            total += stored.len();
            if total > bytes.len() {
                refuse!("the zip file's entries overlap, so that it would expand without bound");
            }
            let length = if deflated { size(file.size())? } else { stored.len() };
            if !name.starts_with("__MACOSX") {
                entries.insert(name, Entry { stored, deflated, length, checksum: file.crc32() });
            }
        }
        Ok(entries)
    }

    /// Whether [`Archive::fetch`] gives each file where it lies, with no copy.
    pub fn maps(&self) -> bool {
        match self {
            Self::Folder(_) => true,
            Self::Zip(entries) => entries.values().all(|entry| !entry.deflated),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        match self {
            Self::Folder(folder) => folder.join(name).is_file(),
            Self::Zip(entries) => entries.contains_key(name),
        }
    }

    /// The names of what lies directly inside a folder, whose own name is empty or ends in `/`.
    pub fn children(&self, folder: &str) -> Vec<String> {
        let mut names: Vec<String> = match self {
            Self::Folder(root) => {
                let entries =
                    std::fs::read_dir(Path::new(".").join(root).join(folder)).into_iter().flatten().flatten();
                entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
            }
            Self::Zip(entries) => {
                let inside =
                    entries.range(folder.to_owned()..).map_while(|(name, _)| name.strip_prefix(folder));
                inside.filter_map(|name| name.split('/').next()).map(str::to_owned).collect()
            }
        };
        names.retain(|name| !name.is_empty());
        names.sort();
        names.dedup();
        names
    }

    pub fn fetch(&self, name: &str) -> Result<Bytes> {
        match self {
            Self::Folder(folder) => Bytes::open(&folder.join(name)),
            Self::Zip(entries) => {
                entries.get(name).ok_or_else(|| invalid(format!("`{name}` is missing")))?.fetch()
            }
        }
    }

    /// The arrays of the `.npy` file `file`, under the name `name`. Only its header is unpacked yet.
    pub fn npy(&self, file: &str, name: &str) -> Result<Vec<Field>> {
        let entry = match self {
            Self::Zip(entries) if entries.contains_key(file) => entries[file].clone(),
            _ => self.fetch(file).map(|stored| Entry {
                length: stored.len(),
                stored,
                deflated: false,
                checksum: 0,
            })?,
        };
        let fields = Header::read(&mut entry.stream())
            .and_then(|header| header.fields(name, entry.length, once(move || entry.fetch())));
        fields.map_err(|error| invalid(format!("{file}: {error}")))
    }
}

fn read(bytes: &Bytes, _: &Path) -> Result<Contents> {
    let entries = Arc::new(Archive::zip(bytes)?);
    let archive = Archive::Zip(entries.clone());
    let ending_in =
        |ending: &str| -> Vec<&String> { entries.keys().filter(|name| name.ends_with(ending)).collect() };
    match ending_in(".cwp")[..] {
        [] => {}
        [project] => return chipwhisperer::project(&archive, project),
        _ => refuse!("the zip file holds several ChipWhisperer projects: unpack it and name those to read"),
    }
    if zarr::MARKERS.iter().any(|marker| archive.has(marker)) {
        return zarr::read(&archive);
    }
    let files = ending_in(".npy");
    if files.is_empty() {
        refuse!("the zip file holds no NumPy arrays, ChipWhisperer project or Zarr store: unpack it first");
    }
    let arrays = files.into_iter().flat_map(|file| {
        let name = file.trim_end_matches(".npy");
        archive.npy(file, name).unwrap_or_else(|cause| vec![Field::unreadable(name, cause)])
    });
    Ok(Contents::of("NumPy .npz", arrays.collect()))
}
