//! Captures as Python reads them: those of files and arrays, and those of the simulator.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use ndarray::Array2;
use numpy::{IntoPyArray, PyArray1, PyArray2};
use pyo3::prelude::*;
use sidelight::data::{Part, Span};
use sidelight::simulate::{Device, Simulation};
use sidelight::traces::{Capture, Field};

use crate::array::Array;
use crate::error::raised;
use crate::flags;
use crate::threads::{detached, supervised};

#[derive(IntoPyObject)]
struct Variable<'py> {
    name: String,
    classes: Bound<'py, PyArray1<u32>>,
    names: Vec<String>,
    values: Option<Vec<f64>>,
}

#[derive(IntoPyObject)]
pub struct Opened<'py> {
    traces: Array,
    labels: Vec<Variable<'py>>,
    plaintext: Option<Bound<'py, PyArray2<u8>>>,
    ciphertext: Option<Bound<'py, PyArray2<u8>>>,
    key: Option<Bound<'py, PyArray2<u8>>>,
    fields: Vec<(String, Array)>,
    first_row: usize,
    axis: (usize, usize),
    rejected: Vec<usize>,
    notes: Vec<String>,
}

/// Opens the data that a command line names, or the `(index, of)`th run of its rows.
/// With `to_attack`, it is the attack part, with no preprocessing.
#[pyfunction]
pub fn open(
    py: Python<'_>,
    words: Vec<OsString>,
    to_attack: bool,
    portion: Option<(usize, usize)>,
) -> PyResult<Opened<'_>> {
    let data = flags::data(&words, portion)?;
    let capture: Capture = supervised(py, None, None, move |_| {
        Ok(if to_attack { data.open_as_stored(Part::Attack)?.capture } else { data.open()? })
    })?;
    let bytes = |bytes: Option<Array2<u8>>| bytes.map(|bytes| bytes.into_pyarray(py));
    let labels = capture.labels.into_iter().map(|labels| Variable {
        name: labels.name,
        classes: labels.classes.into_pyarray(py),
        names: labels.names,
        values: labels.values,
    });
    Ok(Opened {
        traces: Array(Field::numbers("traces", capture.traces)),
        labels: labels.collect(),
        plaintext: bytes(capture.plaintext),
        ciphertext: bytes(capture.ciphertext),
        key: bytes(capture.key),
        fields: capture.fields.into_iter().map(|field| (field.name.clone(), Array(field))).collect(),
        first_row: capture.first_row,
        axis: (capture.axis.first, capture.axis.step),
        rejected: capture.rejected,
        notes: capture.notes,
    })
}

/// The arrays of a simulated device, given as JSON, under the names that they would have in its file.
#[pyfunction]
pub fn simulated(py: Python, device: &str) -> PyResult<Vec<(String, Array)>> {
    detached(py, None, || {
        let device: Device = serde_json::from_str(device)?;
        let Capture { traces, fields, .. } = Arc::new(Simulation::new(&device)?).streamed();
        let fields = [vec![Field::numbers("traces", traces)], fields].concat();
        let split = device.traces - device.attack_traces;
        let parts = match device.attack_traces {
            0 => vec![("", 0..split)],
            _ => vec![("Profiling_traces/", 0..split), ("Attack_traces/", split..device.traces)],
        };
        let arrays = parts.iter().flat_map(|(group, rows)| {
            let part = move |field: &Field| {
                (format!("{group}{}", field.name), Array(field.clone().select(rows.clone())))
            };
            fields.iter().map(part)
        });
        Ok(arrays.collect())
    })
}

/// The rows that a command line names, about how many bytes they hold, and their files. It loads the fields of one row only.
#[pyfunction]
pub fn measure(py: Python, words: Vec<OsString>) -> PyResult<(usize, usize, Vec<PathBuf>)> {
    // The last of more portions than there can be rows is the last row.
    let data = flags::data(&words, Some((usize::MAX - 1, usize::MAX)))?;
    supervised(py, None, None, move |_| {
        let Capture { traces, first_row, inputs, .. } = data.open_as_stored(Part::Profiling)?.capture;
        let rows = first_row + 1 - data.rows.map_or(0, |rows| rows.start);
        Ok((
            rows,
            rows.saturating_mul(traces.traces() * traces.samples() * traces.sample_type().bytes()),
            inputs,
        ))
    })
}

/// The ends of `--rows` among so many traces.
#[pyfunction]
pub fn rows_within(span: &str, traces: usize) -> PyResult<(usize, usize)> {
    let rows = span.parse::<Span>().map_err(raised)?.within(traces, "--rows", "traces").map_err(raised)?;
    Ok((rows.start, rows.end))
}
