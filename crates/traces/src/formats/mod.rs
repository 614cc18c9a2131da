//! File formats, each known by its content.

pub(crate) mod archive;
mod cell;
mod chipwhisperer;
pub(crate) mod csv;
mod hdf5;
mod isf;
mod lecroy;
mod mat4;
mod mat5;
pub(crate) mod npy;
pub(crate) mod raw;
pub(crate) mod trs;
mod wfm;
pub(crate) mod zarr;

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

    /// For a format that says which array the traces are.
    fn of_traces(format: &'static str, traces: Field, fields: Vec<Field>) -> Self {
        Self { traces_first: true, ..Self::of(format, [vec![traces], fields].concat()) }
    }

    /// Adds a scope's settings, as far as they make sense.
    fn with_axes(self, scale: Option<Scale>, interval: f64) -> Self {
        let scale = scale.filter(|scale| scale.gain.is_normal() && scale.offset.is_finite());
        Self {
            scale,
            sample_rate: Some(1.0 / interval).filter(|rate| rate.is_normal() && *rate > 0.0),
            ..self
        }
    }
}

struct Format {
    recognises: fn(&[u8]) -> bool,
    read: fn(&Bytes, &Path) -> Result<Contents>,
}

/// Formats that have a signature come before those that are known by their structure.
const FORMATS: &[Format] = &[
    npy::FORMAT,
    archive::FORMAT,
    hdf5::FORMAT,
    mat5::FORMAT,
    wfm::FORMAT,
    lecroy::FORMAT,
    isf::FORMAT,
    chipwhisperer::FORMAT,
    trs::FORMAT,
    mat4::FORMAT,
];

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
    if bytes.starts_with(b"\x1f\x8b\x08") {
        refuse!("this is a gzip file: unpack it first");
    }
    if let [0x80, 4 | 5, 0x95, .., b'.'] | [0x80, 2 | 3, b'c' | b']' | b'}', .., b'.'] = bytes {
        refuse!("this is a Python pickle, and unpickling can run code: save the arrays with np.save instead");
    }
    if start.starts_with(b"<!doctype html") || start.starts_with(b"<html") {
        refuse!("this is a web page (HTML text), not the data: the download probably failed");
    }
    Ok(())
}
