//! Naming the data: the part of every run description that says which traces to read, and how.

mod assemble;
mod portion;
mod preprocess;
mod span;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize, Serializer};
pub use sidelight_traces::Part;
use sidelight_traces::{Capture, Options, Pipeline, Role, Source};

use crate::{Error, Result};
pub use assemble::Opened;
pub use portion::Portion;
pub use preprocess::{Preprocess, apply as apply_steps};
pub use span::Span;

/// What a stored description holds in place of a key that was written out.
const WITHHELD: &str = "(withheld)";

/// Which way the traces lie in a matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TracesIn {
    /// Traces × samples.
    Rows,
    /// Samples × traces.
    Columns,
}

// The traces and what is known of them. A doc comment here would replace the help of each command.
#[allow(missing_docs)]
#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[serde(default)]
pub struct Data {
    /// Trace files or a folder, joined in natural order. The format is known from the content
    #[arg(value_name = "TRACES", required = true)]
    pub traces: Vec<PathBuf>,
    /// One class a trace, or one column a variable: a file, FILE:NAME, a field of the set, or `none`
    #[arg(long, value_name = "X", help_heading = "Data")]
    pub labels: Option<String>,
    /// A second capture, as the other group
    #[arg(long, value_name = "TRACES", num_args = 1.., conflicts_with = "labels", help_heading = "Data")]
    pub versus: Vec<PathBuf>,
    /// Each trace's plaintext [default: a field or neighbouring file with a usual name]
    #[arg(long, value_name = "X", help_heading = "Data")]
    pub plaintext: Option<String>,
    /// Each trace's ciphertext [default: likewise]
    #[arg(long, value_name = "X", help_heading = "Data")]
    pub ciphertext: Option<String>,
    /// The key in hex, or one key or a key for each trace as for --plaintext [default: likewise]
    #[arg(long, value_name = "X", help_heading = "Data")]
    #[serde(serialize_with = "without_literal_key")]
    pub key: Option<String>,
    /// Only these traces, from each input: zero-based, half-open
    #[arg(long, value_name = "A:B", help_heading = "Data")]
    pub rows: Option<Span>,
    /// Only these samples. Reported positions stay those of the file
    #[arg(long, value_name = "A:B", help_heading = "Data")]
    pub samples: Option<Span>,
    /// The array, group or column that holds the traces, such as `attack` in an ASCAD file
    #[arg(long, value_name = "NAME", help_heading = "Data")]
    pub dataset: Option<String>,
    /// Which way the traces lie [default: rows, unless the labels or plaintexts show otherwise]
    #[arg(long, value_enum, value_name = "WAY", help_heading = "Data")]
    pub traces_in: Option<TracesIn>,
    /// Read raw binary samples of this type: int8, int16, float32 and so on; >i2 for big-endian
    #[arg(long, value_name = "TYPE", help_heading = "Data")]
    pub dtype: Option<String>,
    /// The samples in each raw trace [default: one trace a file]
    #[arg(long, value_name = "N", requires = "dtype", help_heading = "Data")]
    pub length: Option<usize>,
    /// Bytes to skip at the start of each raw file
    #[arg(long, value_name = "N", requires = "dtype", help_heading = "Data")]
    pub skip_bytes: Option<usize>,
    /// Turn a scope's codes into volts
    #[arg(long, help_heading = "Data")]
    pub volts: bool,
    #[command(flatten)]
    #[serde(flatten)]
    pub preprocess: Preprocess,
    /// Only this share of the chosen rows, for one of several workers.
    #[arg(skip)]
    #[serde(skip)]
    pub portion: Option<Portion>,
}

/// Whether the value of `--key` is the key itself, rather than the name of a file or field.
pub fn is_literal_key(value: &str) -> bool {
    sidelight_traces::is_written_key(value) && !Path::new(value).exists()
}

pub(crate) fn without_literal_key<S: Serializer>(key: &Option<String>, out: S) -> Result<S::Ok, S::Error> {
    key.as_deref().map(|key| if is_literal_key(key) { WITHHELD } else { key }).serialize(out)
}

/// Refuses an output path that is one of `inputs`, under any name.
pub fn check_not_input<'a>(output: &Path, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    let Ok(existing) = output.canonicalize() else { return Ok(()) };
    // A store, such as Zarr's, is a folder all of which is input.
    if inputs.into_iter().any(|input| input.canonicalize().is_ok_and(|input| existing.starts_with(input))) {
        return Err(Error::Request(format!(
            "{}: this is one of the inputs, which are never changed",
            output.display()
        )));
    }
    Ok(())
}

impl Data {
    /// Opens the data and applies the preprocessing. Of a file with two parts, this is the profiling part.
    pub fn open(&self) -> Result<Capture<'static>> {
        self.open_part(Part::Profiling)
    }

    /// Like [`Data::open`], taking the given part of a file that has two, unless `dataset` names one.
    pub fn open_part(&self, part: Part) -> Result<Capture<'static>> {
        let opened = self.open_as_stored(part)?;
        self.prepare_at(opened.capture, opened.sample_rate)
    }

    /// Opens the data with the preprocessing of an earlier capture, such as the one that a model learned from.
    ///
    /// This description may repeat those steps, or cut a window of the same length elsewhere, but add no others.
    pub fn open_like(&self, part: Part, steps: &Pipeline) -> Result<Capture<'static>> {
        let Opened { capture, sample_rate, .. } = self.open_as_stored(part)?;
        let samples = self
            .samples
            .map(|span| span.within(capture.traces.samples(), "--samples", "samples"))
            .transpose()?;
        let steps = Pipeline { samples: samples.or(steps.samples.clone()), ..steps.clone() };
        if !self.preprocess.is_part_of(&steps, sample_rate)? {
            let message = "the preprocessing asked for is not that which the model was made with: leave it out, and the model's own is applied";
            return Err(Error::Request(message.to_owned()));
        }
        apply_steps(&steps, capture)
    }

    /// Applies `samples` and the preprocessing to any capture.
    pub fn prepare<'a>(&self, capture: Capture<'a>) -> Result<Capture<'a>> {
        self.prepare_at(capture, None)
    }

    /// Like [`Data::prepare`], with the sample rate that the file states.
    pub fn prepare_at<'a>(&self, capture: Capture<'a>, sample_rate: Option<f64>) -> Result<Capture<'a>> {
        apply_steps(&self.preprocess.learn(&capture, self.samples, sample_rate)?, capture)
    }

    /// Whether the traces come as a profiling and an attack part, of which `dataset` names neither.
    pub fn has_parts(&self) -> Result<bool> {
        Ok(self.dataset.is_none() && Source::open(&self.traces, &self.options(Part::Profiling))?.has_parts)
    }

    /// Refuses an output path that is one of the inputs. With a capture at hand, [`check_not_input`] is cheaper.
    pub fn check_output(&self, output: &Path) -> Result<()> {
        if !output.exists() {
            return Ok(());
        }
        check_not_input(output, &self.open_as_stored(Part::Profiling)?.capture.inputs)
    }

    fn named(&self) -> [(Role, Option<&str>); 4] {
        [
            (Role::Labels, self.labels.as_deref().or((!self.versus.is_empty()).then_some("none"))),
            (Role::Plaintext, self.plaintext.as_deref()),
            (Role::Ciphertext, self.ciphertext.as_deref()),
            (Role::Key, self.key.as_deref()),
        ]
    }

    fn options(&self, part: Part) -> Options {
        Options {
            dataset: self.dataset.clone(),
            part,
            in_columns: self.traces_in.map(|way| way == TracesIn::Columns),
            dtype: self.dtype.clone(),
            length: self.length,
            skip_bytes: self.skip_bytes.unwrap_or(0),
            volts: self.volts,
            given: self
                .named()
                .into_iter()
                .filter(|(_, name)| name.is_some())
                .map(|(role, _)| role)
                .collect(),
        }
    }
}
