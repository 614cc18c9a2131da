//! From the paths that a user names to one set of traces with its fields.

mod choose;
mod folder;
mod held;
mod join;
mod reopened;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::bytes::Bytes;
use crate::error::refuse;
use crate::formats::archive::Archive;
use crate::formats::{self, Contents, Scale};
use crate::text::{self, byte_rows, table};
use crate::{Batch, Error, Field, Result, Role};
pub use held::Held;

const TEXT_ENDINGS: [&str; 3] = ["csv", "tsv", "txt"];
const BINARY_ENDINGS: [&str; 9] = ["npy", "npz", "h5", "hdf5", "ets", "trs", "trc", "wfm", "zip"];

/// A part of a file that holds one set for profiling and another for the attack, as ASCAD's do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    /// The traces to learn from.
    #[default]
    Profiling,
    /// The traces to attack.
    Attack,
}

/// What a file cannot say for itself.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The array, group or column that holds the traces.
    pub dataset: Option<String>,
    /// The part to take when `dataset` does not say.
    pub part: Part,
    /// Whether each trace is a column, if the user has said.
    pub in_columns: Option<bool>,
    /// The type of raw binary samples: `int16`, or `>i2` for big-endian.
    pub dtype: Option<String>,
    /// The number of samples in each raw trace.
    pub length: Option<usize>,
    /// The bytes before the first raw trace.
    pub skip_bytes: usize,
    /// Turns a scope's codes into volts.
    pub volts: bool,
    /// Roles for which no neighbouring file is needed.
    pub given: Vec<Role>,
}

/// A field that comes with the traces.
#[derive(Clone)]
pub struct Member {
    /// What its name says it is, if no other field of the set has the same claim.
    pub role: Option<Role>,
    /// The field, as it lies in the file.
    pub field: Field,
    /// The file, if it is not that of the traces.
    pub origin: Option<PathBuf>,
}

/// Traces, and all that came with them.
#[derive(Clone)]
pub struct Source {
    /// The first path, for messages.
    pub path: PathBuf,
    /// The format's name.
    pub format: &'static str,
    /// Traces × samples.
    pub traces: Field,
    /// The format does not say whether a trace is a row or a column.
    pub may_be_transposed: bool,
    /// The file has a profiling and an attack part.
    pub has_parts: bool,
    /// The other arrays of the file, and those of files beside it.
    pub members: Vec<Member>,
    /// What the codes stand for.
    pub scale: Option<Scale>,
    /// Samples a second.
    pub sample_rate: Option<f64>,
    /// What was decided or noticed.
    pub notes: Vec<String>,
    /// Every file that was read.
    pub inputs: Vec<PathBuf>,
}

impl Source {
    /// Opens files and folders, and joins them in natural order.
    pub fn open(paths: &[PathBuf], options: &Options) -> Result<Self> {
        if let Some(source) = held::source(paths, options)? {
            return Ok(source);
        }
        let listing = folder::Listing::of(paths)?;
        let count = listing.files.len();
        let open = |path: &PathBuf| {
            let (mut source, file) = Self::open_file(path, options, count > 1)?;
            listing.add_siblings(&mut source, options);
            if count > 1 { join::prepare(source, &file, options, count) } else { Ok(source) }
        };
        // Collecting all results first makes the error that of the first bad file, whatever the threads do.
        let parts: Vec<Result<Self>> = listing.files.par_iter().map(open).collect();
        let mut source = join::join(parts.into_iter().collect::<Result<_>>()?)?;
        listing.finish(&mut source, options);
        if options.volts {
            source.use_volts();
        }
        Ok(source)
    }

    /// Also gives the file's content.
    fn open_file(path: &Path, options: &Options, one_of_many: bool) -> Result<(Self, Bytes)> {
        let open = || {
            let (contents, bytes) = match Bytes::open(path) {
                Err(_) if path.is_dir() => (formats::zarr::read(&Archive::folder(path))?, Vec::new().into()),
                bytes => bytes.and_then(|bytes| Ok((read_traces(&bytes, path, options)?, bytes)))?,
            };
            Ok((choose::traces(contents, path, options)?.turned_as_told(options, one_of_many), bytes))
        };
        open().map_err(|error: Error| error.in_file(path))
    }

    fn turned_as_told(mut self, options: &Options, one_of_many: bool) -> Self {
        if options.in_columns.unwrap_or(one_of_many && self.may_be_transposed && self.traces.columns == 1) {
            // A plain vector is a column as much as it is a row.
            if self.traces.shape.len() > 1 {
                self.traces = self.traces.transposed();
            }
        }
        self.may_be_transposed &= options.in_columns.is_none();
        self
    }

    fn use_volts(&mut self) {
        if let Some(scale) = self.scale.take() {
            self.traces = crate::volts::scaled(self.traces.clone(), scale);
        }
    }

    /// Turns the traces round if `evidence`, which has one entry a trace, fits only their columns.
    pub fn orient(&mut self, evidence: &Field) {
        let (rows, columns) = (self.traces.rows, self.traces.columns);
        // The 16 bytes of each of many plaintexts are no count of traces.
        let counts = [evidence.rows, if evidence.columns > evidence.rows { evidence.columns } else { 0 }];
        let fitting = counts.into_iter().find(|&count| count > 1 && (count == rows || count == columns));
        let is_one_row = rows == 1 && evidence.rows == 1 && evidence.columns != columns;
        if self.may_be_transposed && !is_one_row && fitting.is_some_and(|count| count != rows) {
            self.traces = self.traces.clone().transposed();
            self.notes.push(format!(
                "{} holds {rows} × {columns} values and `{}` has {columns} entries, so it was transposed: each column is a trace",
                self.path.display(),
                evidence.name
            ));
        }
        self.may_be_transposed &= fitting.is_none();
    }

    /// The member of a name, whole or by its last levels, in any case.
    pub fn member(&self, name: &str) -> Option<&Member> {
        let by_name = self.members.iter().find(|member| choose::is_called(&member.field.name, name));
        by_name.or_else(|| {
            self.members.iter().find(|member| member.role.is_some_and(|role| role.name() == name))
        })
    }
}

impl Field {
    /// The field with one row for each of `traces` traces, if it can be read so. One row stands for all, if `shared`.
    pub fn fitted(&self, traces: usize, shared: bool) -> Option<Self> {
        let count = self.rows * self.columns;
        let is_key = shared && (self.rows == 1 || self.columns == 1) && matches!(count, 16 | 24 | 32);
        match (self.rows, self.columns) {
            (_, 1) if is_key && self.sample_type.is_some() => {
                Some(self.clone().transposed().repeated(traces))
            }
            (1, _) if is_key => Some(self.clone().repeated(traces)),
            (rows, _) if rows == traces => Some(self.clone()),
            (rows, columns) if columns == traces && columns > rows && self.sample_type.is_some() => {
                Some(self.clone().transposed())
            }
            (1, _) if shared => Some(self.clone().repeated(traces)),
            _ => None,
        }
    }
}

fn read_traces(bytes: &Bytes, path: &Path, options: &Options) -> Result<Contents> {
    let is_binary_name = BINARY_ENDINGS.contains(&folder::ending(path).as_str());
    let contents = match (formats::read(bytes, path), &options.dtype) {
        (Ok(Some(contents)), Some(_)) if is_binary_name => {
            refuse!("--dtype is for raw binary, but the format of this file is {}", contents.format)
        }
        (Ok(_), Some(dtype)) => formats::raw::read(bytes, dtype, options),
        // Raw samples may start like a format by chance.
        (Err(_), Some(dtype)) if !is_binary_name && !text::is_text(bytes) => {
            formats::raw::read(bytes, dtype, options)
        }
        (Err(error), _) => Err(error),
        (Ok(Some(contents)), None) => Ok(contents),
        (Ok(None), None) if !text::is_text(bytes) => {
            refuse!(
                "the format is not known, or the file's start is damaged; for raw binary, give --dtype and --length"
            )
        }
        (Ok(None), None) if is_binary_name => {
            refuse!("this is text, not what its name says: it starts {}", text::excerpt(bytes))
        }
        (Ok(None), None) => formats::csv::read(bytes),
    };
    bytes.release(0..bytes.len());
    contents
}

/// The bytes of a key that is written out in hex, as a field.
pub fn written_key(text: &str) -> Result<Field> {
    Ok(Field::numbers("key", Arc::new(Batch::from(byte_rows::written_key(text)?))))
}

/// Reads labels, plaintexts, ciphertexts or keys from a file of their own. `wanted` names an array or column in it.
pub fn read_fields(
    path: &Path,
    role: Role,
    wanted: Option<&str>,
    notes: &mut Vec<String>,
) -> Result<Vec<Field>> {
    let mut read = || {
        if let Some(fields) = held::fields(path, role, wanted)? {
            return Ok(fields);
        }
        let bytes = if path.is_dir() { Vec::new().into() } else { Bytes::open(path)? };
        let contents = if path.is_dir() {
            Some(formats::zarr::read(&Archive::folder(path))?)
        } else {
            formats::read(&bytes, path)?
        };
        if let Some(contents) = contents {
            let field = choose::field(contents, role, wanted)?;
            field.values()?;
            return Ok(vec![field.named(wanted.unwrap_or(role.name()))]);
        }
        // Any bytes would do as raw labels, so words with many accents must not pass for those.
        let is_named_text = role == Role::Labels
            && TEXT_ENDINGS.contains(&folder::ending(path).as_str())
            && !bytes.contains(&0);
        if is_named_text || text::is_text(&bytes) {
            let mut own = Vec::new();
            let fields = table::read(&bytes, role, wanted, &mut own)?;
            notes.extend(own.into_iter().map(|note| format!("{}: {note}", path.display())));
            return Ok(fields);
        }
        let width = match role {
            Role::Labels => 1,
            Role::Key if bytes.len() <= 32 => bytes.len(),
            _ if bytes.len() % 16 == 0 => 16,
            _ => refuse!(
                "this is no known format, and its {} bytes are no whole number of 16-byte blocks",
                bytes.len()
            ),
        };
        notes.push(format!("{}: read as raw bytes, {width} a trace", path.display()));
        let byte = crate::dense::Element::new(crate::SampleType::U8, false);
        Ok(vec![Field::packed(role.name(), &[bytes.len() / width, width], false, byte, move || {
            Ok(bytes.clone())
        })?])
    };
    read().map_err(|error: Error| error.in_file(path))
}
