//! Running one of the command's jobs for Python.

use std::ffi::OsString;
use std::sync::{Arc, OnceLock};

use pyo3::prelude::*;
use serde::Serialize;
use sidelight::Progress;
use sidelight_cli::{Cli, Command, Frame, Front, Outcome};
use sidelight_report::View;

use crate::error::raised;
use crate::shown::Shown;
use crate::threads::supervised;

/// A front that keeps the result.
pub struct Keeper<'a> {
    frame: &'a Frame,
    progress: &'a dyn Progress,
    reproduction: String,
    kept: OnceLock<Shown>,
}

impl Front for Keeper<'_> {
    fn frame(&self) -> &Frame {
        self.frame
    }

    fn progress(&self) -> &dyn Progress {
        self.progress
    }

    fn reproduction(&self) -> String {
        self.reproduction.clone()
    }

    fn present(&self, result: impl Serialize + View + Send + Sync + 'static) -> Outcome<()> {
        self.kept.get_or_init(|| Shown::new(Arc::new(result), self.reproduction()));
        Ok(())
    }
}

pub fn parse(words: &[OsString]) -> PyResult<Cli> {
    let cli = Cli::of(words).map_err(raised)?;
    cli.frame.check().map_err(raised)?;
    Ok(cli)
}

/// Runs `work` as a supervised job, and gives the result that it shows.
pub fn shown_by(
    py: Python,
    Cli { command, frame }: Cli,
    reproduction: String,
    progress: Option<&Bound<PyAny>>,
    work: impl FnOnce(&Command, &Keeper) -> Outcome + Send + 'static,
) -> PyResult<Shown> {
    supervised(py, frame.threads, progress, move |progress| {
        let keeper = Keeper { frame: &frame, progress, reproduction, kept: OnceLock::new() };
        work(&command, &keeper)?;
        Ok(keeper.kept.into_inner().expect("every job shows its result"))
    })
}

/// Runs a command line, and gives its result. Reports end with `reproduction`.
#[pyfunction]
pub fn run(
    py: Python,
    words: Vec<OsString>,
    reproduction: String,
    progress: Option<&Bound<PyAny>>,
) -> PyResult<Shown> {
    shown_by(py, parse(&words)?, reproduction, progress, |command, keeper| command.run(keeper))
}

/// Is the `sidelight` command, and gives its exit status.
#[pyfunction]
pub fn command(py: Python, words: Vec<OsString>) -> u8 {
    py.detach(|| sidelight_cli::main(&words))
}

/// Refuses a command line whose flags are wrong.
#[pyfunction]
pub fn check(words: Vec<OsString>) -> PyResult<()> {
    parse(&words).map(drop)
}
