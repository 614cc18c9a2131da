//! Python's arrays as fields, and fields as Python's arrays.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use numpy::{IntoPyArray, PyArrayDescr};
use pyo3::exceptions::{PyIndexError, PyTypeError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyList};
use sidelight::traces::{self, Batch, Field, SampleType, TraceSet, Values, with_samples};

use crate::error::raised;
use crate::lent::{Lent, sample_type};
use crate::threads::detached;

/// A matrix that a Python function hands out by the rectangle.
struct Fetched {
    fetch: Py<PyAny>,
    shape: (usize, usize),
    sample_type: SampleType,
}

impl TraceSet for Fetched {
    fn traces(&self) -> usize {
        self.shape.0
    }

    fn samples(&self) -> usize {
        self.shape.1
    }

    fn sample_type(&self) -> SampleType {
        self.sample_type
    }

    fn read(&self, rows: Range<usize>, samples: Range<usize>) -> traces::Result<Batch<'_>> {
        if rows.is_empty() || samples.is_empty() {
            return Ok(Batch::zeros(self.sample_type, rows.len(), samples.len()));
        }
        let fetch = |py: Python| {
            let part = self.fetch.bind(py).call1((rows.start, rows.end, samples.start, samples.end));
            let part = Lent::of(&part.map_err(|error| error.to_string())?);
            let wanted = (rows.len(), samples.len(), self.sample_type);
            let part = part.filter(|part| (part.traces(), part.samples(), part.sample_type()) == wanted);
            part.ok_or_else(|| "a slice of the array has another shape or type than it should".to_owned())
        };
        let part = Python::try_attach(fetch).unwrap_or_else(|| Err("Python is shutting down".to_owned()));
        Ok(part.map_err(traces::Error::Invalid)?.batch().into_owned())
    }
}

/// Rows × columns of numbers, or one string a row, read only when needed.
#[pyclass(frozen, module = "sidelight._core")]
pub struct Array(pub Field);

pub fn to_numpy<'py>(py: Python<'py>, batch: Batch<'static>) -> Bound<'py, PyAny> {
    with_samples!(batch, values => values.into_owned().into_pyarray(py).into_any())
}

#[pymethods]
impl Array {
    /// The matrix with no copy, or None if its type or layout does not allow that.
    #[staticmethod]
    fn lend(matrix: &Bound<PyAny>) -> Option<Self> {
        Lent::of(matrix).map(|lent| Self(Field::numbers("", Arc::new(lent))))
    }

    /// A matrix read through `fetch(top, bottom, left, right)`, in tiles made of whole chunks.
    #[staticmethod]
    fn lazy(
        fetch: Py<PyAny>,
        shape: (usize, usize),
        dtype: &Bound<PyArrayDescr>,
        chunk: (usize, usize),
    ) -> PyResult<Self> {
        let sample_type =
            sample_type(dtype).ok_or_else(|| PyTypeError::new_err(format!("{dtype} is no sample type")))?;
        let set = Arc::new(Fetched { fetch, shape, sample_type });
        Ok(Self(Field::numbers("", traces::tiled(set, chunk.0, chunk.1))))
    }

    /// One string a row.
    #[staticmethod]
    fn text(rows: Vec<PyBackedBytes>) -> Self {
        Self(Field::text("", rows.iter().collect()))
    }

    /// Columns × rows.
    fn transposed(&self) -> Self {
        Self(self.0.clone().transposed())
    }

    #[getter]
    fn shape(&self) -> (usize, usize) {
        (self.0.rows, self.0.columns)
    }

    /// NumPy's name for the type, or None for text.
    #[getter]
    fn dtype(&self) -> Option<&'static str> {
        self.0.sample_type.map(SampleType::name)
    }

    /// A copy of a rectangle of numbers.
    fn read<'py>(
        &self,
        py: Python<'py>,
        top: usize,
        bottom: usize,
        left: usize,
        right: usize,
    ) -> PyResult<Bound<'py, PyAny>> {
        if top > bottom || bottom > self.0.rows || left > right || right > self.0.columns {
            return Err(PyIndexError::new_err("the rectangle lies outside the array"));
        }
        let batch = detached(py, None, || {
            let set = self.0.matrix()?;
            if top == bottom || left == right {
                return Ok(Batch::zeros(set.sample_type(), bottom - top, right - left));
            }
            let batch = set.read(top..bottom, left..right)?.into_owned();
            set.release(top..bottom);
            Ok(batch)
        })?;
        Ok(to_numpy(py, batch))
    }

    /// Each row of text.
    fn strings<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        match self.0.values().map_err(raised)? {
            Values::Text(text) => {
                PyList::new(py, (0..text.rows()).map(|row| PyBytes::new(py, text.get(row))))
            }
            Values::Numbers(_) => Err(PyTypeError::new_err("the array holds numbers")),
        }
    }
}

/// Arrays that stand in for a file at `path`, until `close`.
#[pyclass(frozen, module = "sidelight._core")]
pub struct Held {
    held: Mutex<Option<traces::Held>>,
    path: PathBuf,
}

/// An array with its name and its own shape.
type Entry = (String, Py<Array>, Vec<usize>);

#[pymethods]
impl Held {
    #[new]
    fn new(name: &str, parts: Vec<Vec<Entry>>) -> Self {
        let field = |(name, array, shape): Entry| {
            let mut field = array.get().0.clone().named(&name);
            field.shape = shape;
            field
        };
        let held = traces::Held::new(
            name,
            parts.into_iter().map(|part| part.into_iter().map(field).collect()).collect(),
        );
        Self { path: held.path().to_owned(), held: Mutex::new(Some(held)) }
    }

    #[getter]
    fn path(&self) -> String {
        self.path.display().to_string()
    }

    fn close(&self) {
        let held = self.held.lock().expect("nothing panics with the lock").take();
        drop(held);
    }
}
