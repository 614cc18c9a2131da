//! Rust's errors as Python's exceptions.

use std::error::Error as StdError;

use pyo3::PyErr;
use sidelight::traces::{self, Held};

pyo3::import_exception!(sidelight._errors, Error);
pyo3::import_exception!(sidelight._errors, MissingFileError);

pub type Failure = Box<dyn StdError + Send + Sync>;

pub fn raised(error: impl Into<Failure>) -> PyErr {
    let error = error.into();
    if let Some(error) = error.downcast_ref::<clap::Error>() {
        // The paragraphs after the first are about the command's usage.
        let text = error.to_string();
        let fault = text.split("\n\n").next().unwrap_or_default();
        return Error::new_err(fault.trim_start_matches("error: ").to_owned());
    }
    let of_traces = match error.downcast_ref() {
        Some(sidelight::Error::Traces(error)) => Some(error),
        _ => error.downcast_ref(),
    };
    match of_traces {
        Some(traces::Error::File { path, .. })
            if !path.exists() && !Held::is_at(path) && is_absence(&*error) =>
        {
            MissingFileError::new_err(error.to_string())
        }
        _ => Error::new_err(error.to_string()),
    }
}

/// A file's error keeps only the text of its cause.
fn is_absence(error: &dyn StdError) -> bool {
    error.to_string().ends_with("(os error 2)")
}
