//! For outside models: labels to train on, the losses, guessing entropy and key rank.

use clap::ValueEnum;
use ndarray::Array2;
use numpy::{IntoPyArray, PyArray2, PyReadonlyArray2};
use pyo3::prelude::*;
use sidelight::attack::{self, Orderings};
use sidelight::train::{self, Tuning};
use sidelight_attack::Subkey;
use sidelight_cli::Outcome;
use sidelight_targets::{Inputs, Model, Target};

use crate::curves::{ForPython, Parted};
use crate::threads::detached;

type Bytes<'py> = Option<PyReadonlyArray2<'py, u8>>;

fn chosen<T: ValueEnum>(what: &str, name: &str) -> Outcome<T> {
    T::from_str(name, true).map_err(|_| {
        let known = T::value_variants().iter().filter_map(T::to_possible_value);
        let known: Vec<_> = known.map(|choice| choice.get_name().to_owned()).collect();
        format!("no {what} is called {name:?}: choose from {}", known.join(", ")).into()
    })
}

/// A target's classes as traces × bytes, or those of one `byte` as traces × (the true key byte ⊕ each value).
#[pyfunction]
pub fn intermediates<'py>(
    py: Python<'py>,
    target: &str,
    model: &str,
    inputs: (Bytes, Bytes, Bytes),
    byte: Option<usize>,
) -> PyResult<Bound<'py, PyArray2<u8>>> {
    let [plaintext, ciphertext, key] =
        [&inputs.0, &inputs.1, &inputs.2].map(|rows| rows.as_ref().map(|rows| rows.as_array()));
    let classes = detached(py, None, || {
        let (target, model): (Target, Model) = (target.parse()?, model.parse()?);
        let inputs = Inputs { plaintext, ciphertext, key };
        if model == Model::Bits {
            return Err("the model is value or hw here: take the bits from the value".into());
        }
        target.check(&inputs)?;
        let values = match byte {
            None => target.values(&inputs)?,
            Some(byte) => {
                let subkey = Subkey::new(&target, byte, &inputs)?;
                let truth = subkey.truth.ok_or("the key is needed")?;
                Array2::from_shape_fn((subkey.operands.len(), 256), |(trace, by)| {
                    subkey.value(trace, truth ^ by as u8)
                })
            }
        };
        Ok(values.mapv_into(|value| model.class(value, 0)))
    })?;
    Ok(classes.into_pyarray(py))
}

#[pyfunction]
pub fn guessing_entropy<'py>(
    py: Python<'py>,
    scores: PyReadonlyArray2<f32>,
    scale: &str,
    truth: usize,
    count: usize,
    seed: u64,
) -> PyResult<ForPython<'py>> {
    let (scores, orderings) = (scores.as_array(), Orderings { count, seed, traces: None });
    let curves = detached(py, None, || {
        Ok(Parted::of(&attack::guessing_entropy(scores, chosen("scale", scale)?, truth, &orderings)?)?)
    })?;
    Ok(curves.for_python(py))
}

#[pyfunction]
pub fn log2_key_rank(py: Python, scores: PyReadonlyArray2<f64>, truth: Vec<usize>) -> PyResult<[f64; 2]> {
    let scores = scores.as_array();
    detached(py, None, || Ok(attack::log2_key_rank(scores, &truth)?))
}

/// The losses' default constants, as JSON.
#[pyfunction]
pub fn tuning() -> String {
    serde_json::json!(Tuning::default()).to_string()
}

#[pyfunction]
pub fn loss_and_gradient<'py>(
    py: Python<'py>,
    loss: &str,
    tuning: &str,
    logits: PyReadonlyArray2<f32>,
    labels: PyReadonlyArray2<u8>,
    counts: Option<Vec<usize>>,
) -> PyResult<(f32, Bound<'py, PyArray2<f32>>)> {
    let (logits, labels) = (logits.as_array(), labels.as_array());
    let (value, gradient) = detached(py, None, || {
        let (loss, tuning) = (chosen("loss", loss)?, serde_json::from_str(tuning)?);
        Ok(train::loss_and_gradient(loss, tuning, logits, labels, counts.as_deref())?)
    })?;
    Ok((value, gradient.into_pyarray(py)))
}
