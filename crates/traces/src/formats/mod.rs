//! File formats, each known by its content.

pub(crate) mod npy;

use std::path::{Path, PathBuf};

use crate::bytes::Bytes;
use crate::error::refuse;
use crate::{Field, Result};

/// How a scope's codes become volts: `code × gain + offset`.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Scale {
    /// Volts for one step of the code.
    pub gain: f64,
    /// Volts at code 0.
    pub offset: f64,
}

/// What a reader found in a file.
#[derive(Clone, Default)]
pub struct Contents {
    /// The format's name.
    pub format: &'static str,
    /// Every array.
    pub arrays: Vec<Field>,
    /// The format itself says that the first array is the traces, one a row.
    pub traces_first: bool,
    /// What the codes stand for.
    pub scale: Option<Scale>,
    /// Samples a second.
    pub sample_rate: Option<f64>,
    /// What the user should know.
    pub notes: Vec<String>,
    /// Further files that were read.
    pub inputs: Vec<PathBuf>,
}

impl Contents {
    fn of(format: &'static str, arrays: Vec<Field>) -> Self {
        Self { format, arrays, ..Self::default() }
    }
}

struct Format {
    recognises: fn(&[u8]) -> bool,
    read: fn(&Bytes, &Path) -> Result<Contents>,
}

/// Formats that have a signature come before those that are known by their structure.
const FORMATS: &[Format] = &[npy::FORMAT];

/// Reads a file of any format that describes itself. Gives `None` for text and for raw binary.
pub fn read(bytes: &Bytes, path: &Path) -> Result<Option<Contents>> {
    let read = || {
        refuse_stand_ins(bytes)?;
        FORMATS
            .iter()
            .find(|format| (format.recognises)(bytes))
            .map(|format| (format.read)(bytes, path))
            .transpose()
    };
    let mut contents = read().map_err(|error| error.in_file(path))?;
    if let Some(contents) = &mut contents {
        contents.arrays = contents.arrays.drain(..).map(|array| array.in_file(path)).collect();
    }
    Ok(contents)
}

/// Names the things that a failed download or a wrong export leaves under a data file's name.
fn refuse_stand_ins(bytes: &[u8]) -> Result<()> {
    let start = bytes[..bytes.len().min(64)].trim_ascii_start().to_ascii_lowercase();
    if bytes.is_empty() {
        refuse!("the file is empty");
    }
    if start.starts_with(b"version https://git-lfs") {
        refuse!("this is a Git LFS pointer, not the data: fetch that with `git lfs pull`");
    }
    if start.starts_with(b"/annex/objects/") {
        refuse!("this is a git-annex pointer, not the data: fetch that with `git annex get`");
    }
    if start.starts_with(b"<!doctype html") || start.starts_with(b"<html") {
        refuse!("this is a web page (HTML text), not the data: the download probably failed");
    }
    Ok(())
}
