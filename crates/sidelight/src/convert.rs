//! `convert`: writes a trace set, with its fields, in another format.

use std::ops::Range;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use sidelight_traces::{Capture, Field, Labels, Pipeline, SampleType};

use crate::data::{Data, Part, check_not_input};
use crate::{Context, Result};

// What to write, and where. A doc comment here would replace the command's help.
#[allow(missing_docs)]
#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
pub struct Convert {
    /// The file to write: .npy (fields go beside it), .npz, .h5, .ets or .trs
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,
    #[command(flatten)]
    #[serde(flatten)]
    pub data: Data,
}

/// The result of [`convert`].
#[derive(Clone, Debug, Serialize)]
pub struct Converted {
    /// The version of this result's layout.
    pub format: u32,
    /// The number of traces written.
    pub traces: usize,
    /// The number of samples in each.
    pub samples: usize,
    /// The samples' type, unless a note says that the format lacks it.
    pub dtype: SampleType,
    /// The names of the per-trace data written.
    pub fields: Vec<String>,
    /// The files written, of which the first holds the traces.
    pub files: Vec<PathBuf>,
    /// The input's rows that alignment gave up on. They were left out, fields and all.
    pub rejected_rows: Vec<usize>,
    /// What was decided or noticed on the way.
    pub notes: Vec<String>,
    /// The preprocessing.
    pub steps: Pipeline,
    /// What was asked for.
    pub run: Convert,
}

/// Writes the data that `run` names.
pub fn convert(run: &Convert, context: &Context) -> Result<Converted> {
    let mut opened = run.data.open_as_stored(Part::Profiling)?;
    if let Some(scale) = opened.scale {
        let (gain, offset) = (scale.gain, scale.offset);
        opened.capture.notes.push(format!("the samples are the scope's codes, and volts are code × {gain:e} + {offset:e}; --volts writes those"));
    }
    convert_on(run, run.data.prepare_at(opened.capture, opened.sample_rate)?, context)
}

/// Writes a capture as it is.
pub fn convert_on(run: &Convert, capture: Capture<'static>, context: &Context) -> Result<Converted> {
    check_not_input(&run.output, &capture.inputs)?;
    let rejected_rows = capture.rejected.iter().map(|row| capture.first_row + row).collect();
    let capture = without_rejected(with_blocks_as_fields(capture))?;
    context.progress.start("Writing", capture.traces.traces() as u64);
    let written =
        sidelight_traces::write(&run.output, &capture, &|rows| context.progress.advance(rows as u64))?;
    Ok(Converted {
        format: 1,
        traces: capture.traces.traces(),
        samples: capture.traces.samples(),
        dtype: capture.traces.sample_type(),
        fields: written.fields,
        files: written.files,
        rejected_rows,
        notes: [capture.notes, written.notes].concat(),
        steps: capture.steps,
        run: run.clone(),
    })
}

/// Hands plaintexts, ciphertexts and keys over to the writer, which would otherwise copy them.
fn with_blocks_as_fields(mut capture: Capture<'static>) -> Capture<'static> {
    let blocks = [
        ("plaintext", capture.plaintext.take()),
        ("ciphertext", capture.ciphertext.take()),
        ("key", capture.key.take()),
    ];
    let fields = blocks
        .into_iter()
        .filter_map(|(name, bytes)| Some(Field::of_blocks(name, bytes?, capture.traces.traces())));
    capture.fields.splice(..0, fields);
    capture
}

fn without_rejected(capture: Capture<'static>) -> Result<Capture<'static>> {
    if capture.rejected.is_empty() {
        return Ok(capture);
    }
    let starts = [0].into_iter().chain(capture.rejected.iter().map(|row| row + 1));
    let ends = capture.rejected.iter().copied().chain([capture.traces.traces()]);
    let runs: Vec<Range<usize>> = starts.zip(ends).map(|(start, end)| start..end).collect();
    let kept: Vec<usize> = runs.iter().cloned().flatten().collect();
    let field = |field: Field| {
        Field::join(runs.iter().map(|run| field.clone().select(run.clone())).collect())
            .expect("the runs are alike")
    };
    let labels =
        |labels: Labels| Labels { classes: kept.iter().map(|&row| labels.classes[row]).collect(), ..labels };
    Ok(Capture {
        traces: field(Field::numbers("traces", capture.traces)).matrix()?,
        labels: capture.labels.into_iter().map(labels).collect(),
        fields: capture.fields.into_iter().map(field).collect(),
        rejected: Vec::new(),
        ..capture
    })
}
