//! An evaluation's state, which takes batches and merges.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use sidelight::data::Part;
use sidelight::traces::{Capture, Field, TraceSet};
use sidelight::{Context, evaluate};
use sidelight_cli::{Command, Evaluate, Frame, Outcome};

use crate::error::raised;
use crate::flags;
use crate::job::{parse, shown_by};
use crate::lent::Lent;
use crate::shown::Shown;
use crate::threads::{all_or_nothing, detached, locked, supervised};

/// The `--threads`, `--memory` and `--device` of a command line.
#[pyclass(frozen, module = "sidelight._core")]
pub struct Resources(Frame);

#[pymethods]
impl Resources {
    #[new]
    fn new(words: Vec<OsString>) -> PyResult<Self> {
        Ok(Self(parse(&words)?.frame))
    }
}

/// The sums behind a campaign.
#[pyclass(frozen, module = "sidelight._core")]
pub struct State(Arc<Mutex<evaluate::State>>);

fn description(command: &Command) -> Outcome<&Evaluate> {
    match command {
        Command::Evaluate(job) | Command::Detect(job) => Ok(job),
        _ => Err("this is no evaluation".into()),
    }
}

fn add(state: &mut evaluate::State, capture: Capture, context: &Context) -> Outcome<Vec<PathBuf>> {
    state.update(&capture, context)?;
    Ok(capture.inputs)
}

impl From<evaluate::State> for State {
    fn from(state: evaluate::State) -> Self {
        Self(Arc::new(Mutex::new(state)))
    }
}

#[pymethods]
impl State {
    /// The state that an evaluation's command line starts from: an empty one, or that of `--resume`.
    #[new]
    fn new(py: Python, words: Vec<OsString>) -> PyResult<Self> {
        let cli = parse(&words)?;
        detached(py, None, || Ok(evaluate::State::start(&description(&cli.command)?.run)?.into()))
    }

    /// Adds the data that the words name, or a portion of it, and gives the files that were read.
    fn update(
        &self,
        py: Python,
        words: Vec<OsString>,
        portion: Option<(usize, usize)>,
        resources: &Resources,
        is_small: bool,
        progress: Option<&Bound<PyAny>>,
    ) -> PyResult<Vec<PathBuf>> {
        let (data, frame) = (flags::data(&words, portion)?, resources.0.clone());
        if is_small {
            // The state gathers small batches before it fits any preprocessing to them.
            return detached(py, frame.threads, || {
                let capture = data.open_as_stored(Part::Profiling)?.capture;
                add(&mut *locked(&self.0)?, capture, &frame.context(&()))
            });
        }
        let state = self.0.clone();
        supervised(py, frame.threads, progress, move |progress| {
            all_or_nothing(&state, |state| {
                let capture = match state.preprocessing() {
                    Some(steps) => data.open_like(Part::Profiling, steps)?,
                    None => data.open()?,
                };
                add(state, capture, &frame.context(progress))
            })
        })
    }

    /// Adds a small batch of plain arrays with no further ado, if its labels and texts have one row a trace.
    fn update_plainly(
        &self,
        traces: &Bound<PyAny>,
        fields: [Option<Bound<PyAny>>; 3],
        resources: &Resources,
    ) -> PyResult<bool> {
        let (py, frame) = (traces.py(), &resources.0);
        let Some(traces) = Lent::of(traces) else { return Ok(false) };
        let lend = |field: &Bound<PyAny>| Lent::of(field).filter(|field| field.traces() == traces.traces());
        let [Some(labels), Some(plaintext), Some(ciphertext)] =
            fields.map(|field| field.map_or(Some(None), |field| lend(&field).map(Some)))
        else {
            return Ok(false);
        };
        detached(py, frame.threads, || {
            let field = |name, lent: Option<Lent>| lent.map(|lent| Field::numbers(name, Arc::new(lent)));
            let bytes = |name, lent| {
                field(name, lent).map(|text| text.bytes(false).map_err(|error| error.in_file(name)))
            };
            let capture = Capture {
                labels: field("labels", labels)
                    .map(|labels| labels.labels())
                    .transpose()?
                    .unwrap_or_default(),
                plaintext: bytes("plaintext", plaintext).transpose()?,
                ciphertext: bytes("ciphertext", ciphertext).transpose()?,
                ..Capture::new(traces)
            };
            add(&mut *locked(&self.0)?, capture, &frame.context(&())).map(|_| true)
        })
    }

    fn should_stop(&self, py: Python, resources: &Resources) -> PyResult<bool> {
        detached(py, resources.0.threads, || Ok(locked(&self.0)?.should_stop(&resources.0.context(&()))?))
    }

    /// The verdict so far, with the outputs that an evaluation's command line asks for.
    fn result(&self, py: Python, words: Vec<OsString>, reproduction: String) -> PyResult<Shown> {
        let cli = parse(&words)?;
        let evaluation =
            detached(py, cli.frame.threads, || Ok(locked(&self.0)?.evaluate(&cli.frame.context(&()))?))?;
        shown_by(py, cli, reproduction, None, |command, keeper| {
            description(command)?.show(evaluation, keeper)
        })
    }

    /// Adds another part of the same capture, or else another capture.
    fn merge(&self, py: Python, other: &Self, is_another_capture: bool) -> PyResult<()> {
        detached(py, None, || {
            let other = locked(&other.0)?.clone();
            let mut state = locked(&self.0)?;
            Ok(if is_another_capture { state.join(other) } else { state.merge(other) }?)
        })
    }

    fn emptied(&self, py: Python) -> PyResult<Self> {
        detached(py, None, || Ok(locked(&self.0)?.emptied().into()))
    }

    #[getter]
    fn traces(&self, py: Python) -> PyResult<u64> {
        detached(py, None, || Ok(locked(&self.0)?.traces()))
    }

    fn save(&self, py: Python, path: PathBuf) -> PyResult<()> {
        detached(py, None, || Ok(locked(&self.0)?.save(&path)?))
    }

    fn to_bytes(&self, py: Python) -> PyResult<Vec<u8>> {
        detached(py, None, || Ok(locked(&self.0)?.to_bytes()?))
    }

    #[staticmethod]
    fn from_bytes(content: &[u8]) -> PyResult<Self> {
        Ok(evaluate::State::from_bytes(content).map_err(raised)?.into())
    }
}
