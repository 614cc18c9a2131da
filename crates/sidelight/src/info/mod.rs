//! `info`: a trace set's shape, fields and range, and anything suspicious in it.

mod columns;
mod fields;

use ndarray::Array2;
use serde::{Deserialize, Serialize};
use sidelight_traces::{Capture, Pipeline, SampleAxis, SampleType, Scale, TraceSet};

use crate::data::{Data, Opened, Part};
use crate::{Context, Result};
use columns::{Columns, Scan};
pub use fields::FieldInfo;

/// How many traces are kept for plotting, and how many samples of theirs at most.
const PREVIEW_TRACES: usize = 5;
const PREVIEW_SAMPLES: usize = 1 << 22;

// What to describe. A doc comment here would replace the command's help.
#[allow(missing_docs)]
#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
pub struct Info {
    #[command(flatten)]
    #[serde(flatten)]
    pub data: Data,
}

/// What should not be in a capture. Rows and samples are numbered as in the file.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Suspicious {
    /// Rows of zeros, or with no finite sample.
    pub empty_rows: Vec<usize>,
    /// Exact copies of an earlier row.
    pub repeated_rows: Vec<usize>,
    /// Rows that alignment gave up on.
    pub rejected_rows: Vec<usize>,
    /// How many samples of the other rows are NaN or infinite.
    pub non_finite: u64,
    /// Where those are.
    pub non_finite_samples: Vec<usize>,
    /// Samples that are the same in all traces.
    pub constant_samples: Vec<usize>,
    /// Samples that pile up at the capture's greatest or least value.
    pub clipped_samples: Vec<usize>,
    /// The largest shift, in the file's samples, if the traces look misaligned.
    pub misaligned_by: Option<usize>,
}

/// A few traces.
#[derive(Clone, Debug)]
pub struct Preview {
    /// Their rows in the file.
    pub rows: Vec<usize>,
    /// Their samples' positions.
    pub axis: SampleAxis,
    /// Traces × samples.
    pub values: Array2<f64>,
}

/// What the figures show.
#[derive(Clone, Debug)]
pub struct Curves {
    /// The traces as stored, if preprocessing changes them.
    pub before: Option<Preview>,
    /// The traces as an analysis gets them.
    pub after: Preview,
    /// Each sample's least value.
    pub low: Vec<f64>,
    /// Each sample's mean.
    pub mean: Vec<f64>,
    /// Each sample's greatest value.
    pub high: Vec<f64>,
}

/// The result of [`info`]. It is of the traces after preprocessing.
#[derive(Clone, Debug, Serialize)]
pub struct Description {
    /// The version of this result's layout.
    pub format: u32,
    /// The file's format.
    pub file_format: &'static str,
    /// The number of traces.
    pub traces: usize,
    /// The number of samples in each.
    pub samples: usize,
    /// The samples' type.
    pub dtype: SampleType,
    /// The names of the per-trace data.
    pub fields: Vec<String>,
    /// The same data in more detail.
    pub field_details: Vec<FieldInfo>,
    /// The least and greatest finite sample of the rows that analyses use.
    pub range: Option<[f64; 2]>,
    /// The mean of those samples.
    pub mean: Option<f64>,
    /// How the stored codes become volts.
    pub scale: Option<Scale>,
    /// The stored samples a second.
    pub sample_rate: Option<f64>,
    /// What should not be there.
    pub suspicious: Suspicious,
    /// What was decided or noticed while opening the data.
    pub notes: Vec<String>,
    /// The preprocessing.
    pub steps: Pipeline,
    /// What was asked for.
    pub run: Info,
    /// For the figures.
    #[serde(skip)]
    pub curves: Curves,
}

/// Describes the data that `run` names.
pub fn info(run: &Info, context: &Context) -> Result<Description> {
    describe(run, run.data.open_as_stored(Part::Profiling)?, context)
}

/// Describes a capture that is at hand, with the preprocessing that `run` names.
///
/// ```
/// let capture = sidelight::evaluate::demo_device(1).capture()?.rows(0..50);
/// let description = sidelight::info::info_on(&Default::default(), capture, &Default::default())?;
/// assert_eq!((description.traces, description.samples), (50, 1000));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn info_on(run: &Info, capture: Capture<'_>, context: &Context) -> Result<Description> {
    describe(run, Opened { capture, format: "array", scale: None, sample_rate: None }, context)
}

fn describe(run: &Info, opened: Opened<'_>, context: &Context) -> Result<Description> {
    let Opened { capture, format: file_format, scale, sample_rate } = opened;
    let stored = (capture.traces.clone(), capture.axis);
    let capture = run.data.prepare_at(capture, sample_rate)?;
    let (traces, samples) = (capture.traces.traces(), capture.traces.samples());
    context.progress.start("Reading", (traces * samples) as u64);
    let screening = sidelight_detect::screen(&capture)?;
    let advance = |done| context.progress.advance(done);
    let scan = Scan { set: &*capture.traces, keep: &screening.keep };
    let columns = sidelight_kernels::sweep(scan.set, &scan, context.memory, &advance)?;
    let Columns { low, high, sums, non_finite } =
        Columns::join(columns.into_iter().collect::<Result<_, _>>()?);
    let kept_rows = (0..traces).filter(|&row| screening.keep[row]);
    let kept = kept_rows.clone().count();
    let in_file = |rows: &[usize]| rows.iter().map(|row| capture.first_row + row).collect();
    let positions = |test: &dyn Fn(usize) -> bool| {
        (0..samples).filter(|&at| test(at)).map(|at| capture.axis.position(at)).collect()
    };
    let clipped = sidelight_detect::clipped_columns(&*capture.traces, &screening.keep, &low, &high)?;
    let misaligned_by = sidelight_detect::misalignment(&*capture.traces, &screening.keep)?;
    let suspicious = Suspicious {
        empty_rows: in_file(&screening.empty),
        repeated_rows: in_file(&screening.repeated),
        rejected_rows: in_file(&screening.rejected),
        non_finite: non_finite.iter().sum(),
        non_finite_samples: positions(&|at| non_finite[at] > 0),
        constant_samples: positions(&|at| kept > 1 && low[at] == high[at]),
        misaligned_by: misaligned_by.map(|shift| shift * capture.axis.step),
        clipped_samples: clipped.into_iter().map(|at| capture.axis.position(at)).collect(),
    };
    let finite = (kept * samples) as u64 - suspicious.non_finite;
    let range = [
        low.iter().copied().fold(f64::INFINITY, f64::min),
        high.iter().copied().fold(f64::NEG_INFINITY, f64::max),
    ];
    let shown: &Vec<usize> =
        &kept_rows.take((PREVIEW_SAMPLES / stored.0.samples()).clamp(1, PREVIEW_TRACES)).collect();
    let field_details = fields::describe(&capture);
    Ok(Description {
        format: 1,
        file_format,
        traces,
        samples,
        dtype: capture.traces.sample_type(),
        fields: field_details.iter().map(|field| field.name.clone()).collect(),
        field_details,
        range: (finite > 0).then_some(range),
        mean: (finite > 0).then(|| sums.iter().sum::<f64>() / finite as f64),
        scale,
        sample_rate,
        suspicious,
        curves: Curves {
            before: (capture.steps != Pipeline::default())
                .then(|| preview(&*stored.0, stored.1, capture.first_row, shown))
                .transpose()?,
            after: preview(&*capture.traces, capture.axis, capture.first_row, shown)?,
            mean: sums
                .iter()
                .zip(&non_finite)
                .map(|(sum, missing)| sum / (kept as u64 - missing) as f64)
                .collect(),
            low,
            high,
        },
        notes: capture.notes,
        steps: capture.steps,
        run: run.clone(),
    })
}

fn preview(set: &dyn TraceSet, axis: SampleAxis, first_row: usize, rows: &[usize]) -> Result<Preview> {
    let mut values = Array2::zeros((rows.len(), set.samples()));
    for (&row, mut trace) in rows.iter().zip(values.rows_mut()) {
        trace.assign(&set.read(row..row + 1, 0..set.samples())?.to_f64().row(0));
    }
    Ok(Preview { rows: rows.iter().map(|row| first_row + row).collect(), axis, values })
}
