//! Each accumulator's settings and statistics.

use ndarray::{Array2, ArrayD, ArrayView2, Ix2};
use numpy::{IntoPyArray, PyArray2, PyArray3, PyReadonlyArrayDyn};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyType;
use sidelight::accumulate;
use sidelight_cli::Outcome;
use sidelight_targets::Target;

use crate::accumulator::{Accumulator, Sums};
use crate::error::raised;
use crate::threads::detached;

type Curves<'py> = PyResult<Bound<'py, PyArray2<f64>>>;

fn made<T: pyo3::PyClass<BaseType = Accumulator>>(sums: Sums, own: T) -> PyClassInitializer<T> {
    PyClassInitializer::from(Accumulator::new(sums)).add_subclass(own)
}

/// Works on the sums of the kind that the class has.
macro_rules! on {
    ($this:expr, $kind:ident($own:ident) => $body:expr) => {
        $this.as_super().get().with($this.py(), |sums| {
            let Sums::$kind($own) = sums else { unreachable!("a class has one kind of sums") };
            Ok($body?)
        })
    };
}

/// The t-test of the traces labelled 0 against those labelled 1, at each order up to `order`.
///
/// It gives curves and no verdict: nothing is screened or corrected. `Campaign` does that.
#[pyclass(frozen, extends = Accumulator, module = "sidelight")]
pub struct TTest;

#[pymethods]
impl TTest {
    #[new]
    #[pyo3(signature = (order=1))]
    fn new(order: usize) -> PyResult<PyClassInitializer<Self>> {
        Ok(made(Sums::T(accumulate::TTest::new(order).map_err(raised)?), Self))
    }

    /// The accumulator whose `to_bytes` this is.
    #[classmethod]
    fn from_bytes(class: &Bound<PyType>, content: &[u8]) -> PyResult<Py<Self>> {
        let sums = detached(class.py(), None, || Ok(accumulate::TTest::from_bytes(content)?))?;
        Py::new(class.py(), made(Sums::T(sums), Self))
    }

    /// Orders × samples, as `detect` reports it: at order 1, Welch's t. It is NaN where a sample cannot be tested.
    fn statistic<'py>(this: &Bound<'py, Self>) -> Curves<'py> {
        Ok(on!(this, T(test) => test.statistic())?.into_pyarray(this.py()))
    }

    /// The same for the statistic of Schneider and Moradi, which SCALib and published curves show.
    fn classic<'py>(this: &Bound<'py, Self>) -> Curves<'py> {
        Ok(on!(this, T(test) => test.classic())?.into_pyarray(this.py()))
    }
}

/// The signal-to-noise ratio of labels from 0 to `classes - 1`, with one column of labels for each variable.
#[pyclass(frozen, extends = Accumulator, module = "sidelight", name = "SNR")]
pub struct Snr;

#[pymethods]
impl Snr {
    #[new]
    #[pyo3(signature = (classes=256))]
    fn new(classes: usize) -> PyResult<PyClassInitializer<Self>> {
        Ok(made(Sums::Snr(accumulate::Snr::new(classes).map_err(raised)?), Self))
    }

    /// The accumulator whose `to_bytes` this is.
    #[classmethod]
    fn from_bytes(class: &Bound<PyType>, content: &[u8]) -> PyResult<Py<Self>> {
        let sums = detached(class.py(), None, || Ok(accumulate::Snr::from_bytes(content)?))?;
        Py::new(class.py(), made(Sums::Snr(sums), Self))
    }

    /// Variables × samples: the variance between the classes over that within them.
    fn statistic<'py>(this: &Bound<'py, Self>) -> Curves<'py> {
        Ok(on!(this, Snr(snr) => snr.statistic())?.into_pyarray(this.py()))
    }
}

/// Correlation of every guess of a target's key bytes with every sample. `byte` is one or several; left out, all.
#[pyclass(frozen, extends = Accumulator, module = "sidelight", name = "CPA")]
pub struct Cpa;

#[derive(FromPyObject)]
enum Bytes {
    One(usize),
    Several(Vec<usize>),
}

/// What each guess predicts for each input byte, from that itself or from what each value of the target leaks.
fn predictions(cpa: &accumulate::Cpa, table: ArrayD<f64>) -> Outcome<Array2<f64>> {
    if table.shape() != [256] {
        let shape = format!("{:?}", table.shape());
        let refusal =
            |_| format!("a model has 256 values, or guesses × 256 inputs, and not the shape {shape}");
        return Ok(table.into_dimensionality::<Ix2>().map_err(refusal)?);
    }
    let mut functions =
        cpa.bytes().iter().filter_map(|&byte| cpa.target().hypothesis(byte)).map(|own| own.table);
    let function = functions.next().filter(|first| functions.all(|other| other == *first));
    let function = function.ok_or("this target's bytes are different functions: take one byte at a time")?;
    Ok(Array2::from_shape_fn((256, 256), |(guess, input)| table[usize::from(function[guess ^ input])]))
}

#[pymethods]
impl Cpa {
    #[new]
    #[pyo3(signature = (target="aes.sbox", byte=None))]
    fn new(target: &str, byte: Option<Bytes>) -> PyResult<PyClassInitializer<Self>> {
        let bytes = match byte {
            None => Vec::new(),
            Some(Bytes::One(byte)) => vec![byte],
            Some(Bytes::Several(bytes)) => bytes,
        };
        let sums = accumulate::Cpa::new(target.parse::<Target>().map_err(raised)?, bytes).map_err(raised)?;
        Ok(made(Sums::Cpa(sums.into()), Self))
    }

    /// The accumulator whose `to_bytes` this is.
    #[classmethod]
    fn from_bytes(class: &Bound<PyType>, content: &[u8]) -> PyResult<Py<Self>> {
        let sums = detached(class.py(), None, || Ok(accumulate::Cpa::from_bytes(content)?))?;
        Py::new(class.py(), made(Sums::Cpa(sums.into()), Self))
    }

    /// Adds traces with their whole plaintexts, or for a last-round target their ciphertexts, as `TTest.update` does.
    #[pyo3(signature = (traces, labels=None, *, client=None, plaintext=None, ciphertext=None))]
    fn update(
        this: &Bound<Self>,
        traces: &Bound<PyAny>,
        labels: Option<&Bound<PyAny>>,
        client: Option<&Bound<PyAny>>,
        plaintext: Option<&Bound<PyAny>>,
        ciphertext: Option<&Bound<PyAny>>,
    ) -> PyResult<()> {
        let role = &this.as_super().get().role;
        let (own, other) =
            if role == "plaintext" { (plaintext, ciphertext) } else { (ciphertext, plaintext) };
        if (labels.is_some() && own.is_some()) || (labels.or(own).is_none() && other.is_some()) {
            return Err(PyTypeError::new_err(format!("this target needs the {role}, once")));
        }
        Accumulator::update(this.as_super(), traces, labels.or(own), client)
    }

    /// Bytes × guesses × samples: Pearson's correlation.
    ///
    /// `model` is "hw" (the default) or "value"; a function from the target's values to what they leak, or those 256
    /// numbers; or, for any cipher, what each guess (row) predicts for each input byte (column).
    #[pyo3(signature = (model=None))]
    fn statistic<'py>(
        this: &Bound<'py, Self>,
        model: Option<&Bound<PyAny>>,
    ) -> PyResult<Bound<'py, PyArray3<f32>>> {
        let correlations = match model.map_or(Ok("hw"), |model| model.extract::<&str>()) {
            Ok(name) => on!(this, Cpa(cpa) => cpa.statistic(name.parse()?)),
            Err(_) => {
                let table = this.py().import("sidelight._models")?.call_method1("leakage_table", (model,))?;
                let table = table.extract::<PyReadonlyArrayDyn<f64>>()?.as_array().to_owned();
                on!(this, Cpa(cpa) => predictions(cpa, table).map(|table| cpa.statistic_with(ArrayView2::from(&table)))?)
            }
        };
        Ok(correlations?.into_pyarray(this.py()))
    }

    /// Bytes × guesses: the largest size of the correlation at any sample.
    #[pyo3(signature = (model="hw"))]
    fn peaks<'py>(this: &Bound<'py, Self>, model: &str) -> Curves<'py> {
        Ok(on!(this, Cpa(cpa) => cpa.peaks(model.parse()?))?.into_pyarray(this.py()))
    }

    /// The best guess of each byte of the round key. Whether it stands out is for `attack` to say.
    #[pyo3(signature = (model="hw"))]
    fn key(this: &Bound<Self>, model: &str) -> PyResult<Vec<u8>> {
        on!(this, Cpa(cpa) => cpa.key(model.parse()?))
    }
}
