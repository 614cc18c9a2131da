//! A search in shares, for the workers of a cluster. Trainings travel as bytes.

use std::ffi::OsString;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use sidelight::search::{self, Search, Share, Trainings};
use sidelight_cli::{Command, Front, Outcome};

use crate::job::{parse, shown_by};
use crate::shown::Shown;
use crate::threads::{detached, supervised};

fn description(command: &Command) -> Outcome<&Search> {
    if let Command::Search(run) = command { Ok(run) } else { Err("this is no search".into()) }
}

fn merged(parts: &[PyBackedBytes]) -> Outcome<Trainings> {
    let mut all = Trainings::default();
    for part in parts {
        all.merge(Trainings::from_bytes(part)?)?;
    }
    Ok(all)
}

/// Trains one share of the next round that `done` lacks.
#[pyfunction]
pub fn search_share(
    py: Python,
    words: Vec<OsString>,
    done: Vec<PyBackedBytes>,
    index: usize,
    of: usize,
) -> PyResult<Vec<u8>> {
    let cli = parse(&words)?;
    supervised(py, cli.frame.threads, None, move |progress| {
        let (run, context) = (description(&cli.command)?, cli.frame.context(progress));
        let ((attacked, profiling), share) = (run.open()?, Share { index, of });
        Ok(search::search_share(run, &attacked, profiling.as_ref(), &merged(&done)?, share, &context)?
            .to_bytes())
    })
}

/// The trainings together, and whether they are all that the search needs.
#[pyfunction]
pub fn search_merge(py: Python, parts: Vec<PyBackedBytes>) -> PyResult<(Vec<u8>, bool)> {
    detached(py, None, || merged(&parts).map(|all| (all.to_bytes(), all.is_complete())))
}

/// The result of a search whose trainings are done.
#[pyfunction]
pub fn search_finish(
    py: Python,
    words: Vec<OsString>,
    done: Vec<PyBackedBytes>,
    reproduction: String,
) -> PyResult<Shown> {
    shown_by(py, parse(&words)?, reproduction, None, move |command, keeper| {
        let run = description(command)?;
        let (attacked, profiling) = run.open()?;
        keeper.show(search::search_finish(
            run,
            &attacked,
            profiling.as_ref(),
            &merged(&done)?,
            &keeper.context(),
        )?)
    })
}
