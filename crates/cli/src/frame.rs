//! What every command shares: resources going in, and JSON, terminal text or a report coming out.

use std::error::Error;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use serde::Serialize;
use sidelight::traces::write_whole;
use sidelight::{Context, Device};
use sidelight_report::View;

use crate::progress::Bar;

pub type Outcome<T = ExitCode> = Result<T, Box<dyn Error>>;

#[derive(clap::Args)]
#[command(next_help_heading = "Output and resources")]
pub struct Frame {
    /// Print one JSON object on stdout, and nothing else
    #[arg(long, global = true)]
    json: bool,
    /// Write a self-contained HTML report
    #[arg(long, global = true, value_name = "FILE.html", value_parser = html_path)]
    pub report: Option<PathBuf>,
    /// Worker threads [default: one a core]
    #[arg(long, global = true, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Budget for accumulators and buffers, such as 512MB
    #[arg(long, global = true, value_name = "SIZE", default_value = "2GiB", value_parser = |size: &str| parse_size::parse_size(size))]
    memory: u64,
    /// Where the arithmetic runs
    #[arg(long, global = true, value_enum, default_value_t)]
    device: Device,
    #[arg(skip)]
    bar: Bar,
}

/// The ending keeps a slip such as `--report traces.npy` from replacing an input.
fn html_path(text: &str) -> Result<PathBuf, &'static str> {
    let path = PathBuf::from(text);
    let is_html = path
        .extension()
        .is_some_and(|end| end.eq_ignore_ascii_case("html") || end.eq_ignore_ascii_case("htm"));
    if is_html { Ok(path) } else { Err("a report's name must end in .html") }
}

impl Frame {
    /// Sets up the threads, and refuses a report path that could only fail after the job.
    pub fn start(&self) -> Outcome<()> {
        let folder = self
            .report
            .as_deref()
            .and_then(|path| path.parent())
            .filter(|folder| !folder.as_os_str().is_empty());
        if let Some(folder) = folder.filter(|folder| !folder.is_dir()) {
            return Err(format!("{}: the report's folder does not exist", folder.display()).into());
        }
        Ok(rayon::ThreadPoolBuilder::new()
            .num_threads(self.threads.map_or(0, NonZeroUsize::get))
            .build_global()?)
    }

    pub fn context(&self) -> Context<'_> {
        Context {
            memory: self.memory.try_into().unwrap_or(usize::MAX),
            device: self.device,
            progress: &self.bar,
        }
    }

    /// Writes the report if one was asked for, and prints the result.
    pub fn show(&self, result: &(impl Serialize + View)) -> Outcome {
        self.bar.clear();
        if let Some(path) = &self.report {
            let page = result.document().html(&command_line());
            write_whole(path, |file| {
                file.write_all(page.as_bytes()).map_err(|cause| sidelight::traces::Error::file(path, cause))
            })?;
        }
        let text = if self.json { serde_json::to_string(result)? } else { result.document().terminal() };
        match writeln!(io::stdout(), "{}", text.trim_end()) {
            // A reader that has seen enough, as `head` has, is no failure.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                return Err(format!("stdout: {error}").into());
            }
            _ => {}
        }
        if let Some(path) = self.report.as_ref().filter(|_| !self.json) {
            let _ = writeln!(io::stderr(), "\nReport: {}", path.display());
        }
        Ok(ExitCode::SUCCESS)
    }

    pub fn fail(&self, error: &dyn Error) -> ExitCode {
        self.bar.clear();
        let _ = writeln!(
            io::stderr(),
            "error: {}",
            error.to_string().lines().map(sidelight_report::visible).collect::<Vec<_>>().join("\n")
        );
        ExitCode::from(2)
    }
}

/// The command as typed, quoted for a shell, with a key given in hex left out.
fn command_line() -> String {
    let mut words = vec!["sidelight".to_owned()];
    for argument in std::env::args_os().skip(1) {
        let word = argument.to_string_lossy();
        let is_secret = |value: &str| sidelight::data::is_literal_key(value);
        words.push(
            if words.last().is_some_and(|flag| flag.starts_with("--") && flag.ends_with("key"))
                && is_secret(&word)
            {
                "\"$KEY\"".to_owned()
            } else if let Some((flag, _)) =
                word.split_once('=').filter(|(flag, value)| flag.ends_with("key") && is_secret(value))
            {
                format!("{flag}=\"$KEY\"")
            } else {
                shell_words::quote(&word).into_owned()
            },
        );
    }
    words.join(" ")
}
