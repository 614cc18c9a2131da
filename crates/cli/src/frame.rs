//! What every job shares: resources going in, and a result and its report coming out.

use std::error::Error;
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use serde::Serialize;
use sidelight::traces::write_whole;
use sidelight::{Context, Device, Progress};
use sidelight_report::View;

/// An exit status, or why the job could not run.
pub type Outcome<T = u8> = Result<T, Box<dyn Error + Send + Sync>>;

// The flags that every job takes. A doc comment here would replace the command's help.
#[allow(missing_docs)]
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Output and resources")]
pub struct Frame {
    /// Print one JSON object on stdout, and nothing else
    #[arg(long, global = true)]
    pub json: bool,
    /// Write a self-contained HTML report
    #[arg(long, global = true, value_name = "FILE.html", value_parser = html_path)]
    pub report: Option<PathBuf>,
    /// Worker threads [default: one a core]
    #[arg(long, global = true, value_name = "N")]
    pub threads: Option<NonZeroUsize>,
    /// Budget for accumulators and buffers, such as 512MB
    #[arg(long, global = true, value_name = "SIZE", default_value = "2GiB", value_parser = |size: &str| parse_size::parse_size(size))]
    memory: u64,
    /// Where the arithmetic runs
    #[arg(long, global = true, value_enum, default_value_t)]
    device: Device,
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
    /// What a job runs on.
    pub fn context<'a>(&self, progress: &'a dyn Progress) -> Context<'a> {
        Context { memory: self.memory.try_into().unwrap_or(usize::MAX), device: self.device, progress }
    }

    /// Refuses a report path that could only fail after the job.
    pub fn check(&self) -> Outcome<()> {
        let folder = self.report.as_deref().and_then(Path::parent);
        match folder.filter(|folder| !folder.as_os_str().is_empty() && !folder.is_dir()) {
            Some(folder) => Err(format!("{}: the report's folder does not exist", folder.display()).into()),
            None => Ok(()),
        }
    }
}

/// Writes a file whole or not at all.
pub fn write_text(path: &Path, text: &str) -> sidelight::traces::Result<()> {
    write_whole(path, |file| {
        file.write_all(text.as_bytes()).map_err(|cause| sidelight::traces::Error::file(path, cause))
    })
}

/// Where a job's progress and result go.
pub trait Front {
    /// The flags that every job takes.
    fn frame(&self) -> &Frame;

    /// Where progress goes.
    fn progress(&self) -> &dyn Progress;

    /// What gives the result again, with no secret in it.
    fn reproduction(&self) -> String;

    /// Hands the result to the user.
    fn present(&self, result: impl Serialize + View + Send + Sync + 'static) -> Outcome<()>;

    /// What the job runs on.
    fn context(&self) -> Context<'_> {
        self.frame().context(self.progress())
    }

    /// Writes the report if one was asked for, and presents the result.
    fn show(&self, result: impl Serialize + View + Send + Sync + 'static) -> Outcome {
        if let Some(path) = &self.frame().report {
            write_text(path, &result.document().html(&self.reproduction()))?;
        }
        self.present(result).map(|()| 0)
    }
}
