//! The command's flags, described so that Python can take each as a keyword.

use std::any::TypeId;
use std::ffi::OsString;
use std::num::{NonZeroU16, NonZeroUsize};
use std::path::PathBuf;

use clap::{Arg, ArgAction, CommandFactory, Parser};
use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;
use sidelight::data::{Data, Portion};
use sidelight_cli::Cli;

use crate::error::raised;

#[derive(IntoPyObject)]
pub struct Flag {
    /// The long name, or `""` for the positional argument.
    name: String,
    kind: &'static str,
    /// What the help calls its value, such as `A:B`.
    form: String,
    repeats: bool,
    value_is_optional: bool,
    choices: Vec<String>,
    default: String,
    help: String,
}

fn kind(arg: &Arg) -> &'static str {
    macro_rules! is_any {
        ($($type:ty),*) => { [$(TypeId::of::<$type>()),*].iter().any(|id| arg.get_value_parser().type_id() == *id) };
    }
    match () {
        () if !arg.get_action().takes_values() => "switch",
        () if is_any!(PathBuf) => "path",
        () if is_any!(u8, u16, u32, u64, usize, NonZeroU16, NonZeroUsize) => "integer",
        () if is_any!(f32, f64) => "number",
        () if is_any!(String) => "name",
        () => "other",
    }
}

fn describe(arg: &Arg) -> Flag {
    let defaults: Vec<_> = arg.get_default_values().iter().map(|value| value.to_string_lossy()).collect();
    let choices = arg.get_possible_values().into_iter().filter(|choice| !choice.is_hide_set());
    Flag {
        name: arg.get_long().unwrap_or_default().to_owned(),
        kind: kind(arg),
        form: arg.get_value_names().and_then(<[_]>::first).map(ToString::to_string).unwrap_or_default(),
        repeats: matches!(arg.get_action(), ArgAction::Append),
        value_is_optional: arg.get_num_args().is_some_and(|count| count.min_values() == 0),
        choices: choices.map(|choice| choice.get_name().to_owned()).collect(),
        default: defaults.join(","),
        help: arg.get_help().map(ToString::to_string).unwrap_or_default(),
    }
}

/// The flags that name the data, on their own.
#[derive(Parser)]
struct Named {
    #[command(flatten)]
    data: Data,
}

/// Parses the flags of the pseudo-command `open`.
pub fn data(words: &[OsString], portion: Option<(usize, usize)>) -> PyResult<Data> {
    let Named { data } = Named::try_parse_from(words.iter().skip(1)).map_err(raised)?;
    Ok(Data { portion: portion.map(|(index, of)| Portion { index, of }), ..data })
}

/// The flags of one command, or for "open" those that name the data.
#[pyfunction]
pub fn flags(job: &str) -> PyResult<Vec<Flag>> {
    if job == "open" {
        return Ok(Named::command().get_arguments().map(describe).collect());
    }
    let cli = Cli::command();
    let own = cli.find_subcommand(job).ok_or_else(|| PyKeyError::new_err(job.to_owned()))?;
    Ok(own.get_arguments().chain(cli.get_arguments()).map(describe).collect())
}
