//! Any job's result, with its views made when they are asked for.

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use serde::Serialize;
use sidelight_report::View;

use crate::curves::{ForPython, Parted};
use crate::error::raised;
use crate::threads::detached;

pub trait AnyResult: View + Send + Sync {
    fn json(&self) -> serde_json::Result<String>;
    fn parted(&self) -> serde_json::Result<Parted>;
}

impl<T: Serialize + View + Send + Sync> AnyResult for T {
    fn json(&self) -> serde_json::Result<String> {
        serde_json::to_string(self)
    }

    fn parted(&self) -> serde_json::Result<Parted> {
        Parted::of(self)
    }
}

/// A job's result.
#[pyclass(frozen, module = "sidelight._core")]
pub struct Shown {
    result: Arc<dyn AnyResult>,
    reproduction: String,
}

impl Shown {
    pub fn new(result: Arc<dyn AnyResult>, reproduction: String) -> Self {
        Self { result, reproduction }
    }
}

#[pymethods]
impl Shown {
    /// What `--json` prints.
    fn json(&self, py: Python) -> PyResult<String> {
        detached(py, None, || Ok(self.result.json()?))
    }

    /// The same, with its curves set apart.
    fn data<'py>(&self, py: Python<'py>) -> PyResult<ForPython<'py>> {
        Ok(detached(py, None, || Ok(self.result.parted()?))?.for_python(py))
    }

    fn headline(&self) -> String {
        self.result.document().first_line().to_owned()
    }

    fn terminal(&self) -> String {
        self.result.document().terminal()
    }

    fn html(&self, py: Python) -> PyResult<String> {
        detached(py, None, || Ok(self.result.document().html(&self.reproduction)))
    }

    fn tables<'py>(&self, py: Python<'py>) -> PyResult<ForPython<'py>> {
        Ok(detached(py, None, || Ok(Parted::of(&self.result.document().tables())?))?.for_python(py))
    }

    fn figures<'py>(&self, py: Python<'py>) -> PyResult<ForPython<'py>> {
        Ok(detached(py, None, || Ok(Parted::of(&self.result.document().figures())?))?.for_python(py))
    }
}

/// Writes a file whole or not at all.
#[pyfunction]
pub fn write_text(py: Python, path: PathBuf, text: &str) -> PyResult<()> {
    detached(py, None, || Ok(sidelight_cli::write_text(&path, text)?))
}

/// Refuses an output that is one of the inputs, under any name.
#[pyfunction]
pub fn check_not_input(output: PathBuf, inputs: Vec<PathBuf>) -> PyResult<()> {
    sidelight::data::check_not_input(&output, &inputs).map_err(raised)
}
