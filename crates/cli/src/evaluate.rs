//! The commands that end in a verdict.

use std::path::PathBuf;
use std::process::ExitCode;

use sidelight::evaluate::{Evaluation, Run, TestName, Verdict, demo, evaluate};

use crate::frame::{Frame, Outcome};

pub const DEMO_REPORT: &str = "sidelight-demo.html";

/// What to do with the verdict.
#[derive(clap::Args)]
#[command(next_help_heading = "Output and resources", about = None, long_about = None)]
struct Ending {
    /// Exit with status 1 unless the verdict is no-leak-found
    #[arg(long)]
    gate: bool,
    /// Write every significant hypothesis as a row of CSV
    #[arg(short, long, value_name = "FILE.csv")]
    output: Option<PathBuf>,
}

impl Ending {
    fn show(&self, result: &Evaluation, frame: &Frame) -> Outcome {
        if let Some(path) = &self.output {
            result.write_csv(path)?;
        }
        frame.show(result)?;
        Ok(ExitCode::from(u8::from(self.gate && result.verdict != Verdict::NoLeakFound)))
    }
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Merge {
    #[command(flatten)]
    spec: sidelight::evaluate::Merge,
    /// Exit with status 1 unless the verdict is no-leak-found
    #[arg(long)]
    gate: bool,
}

impl Merge {
    pub fn run(self, frame: &Frame) -> Outcome {
        Ending { gate: self.gate, output: None }
            .show(&sidelight::evaluate::merge(&self.spec, &frame.context())?, frame)
    }
}

#[derive(clap::Args)]
pub struct Evaluate {
    #[command(flatten)]
    run: Run,
    #[command(flatten)]
    ending: Ending,
}

impl Evaluate {
    pub fn evaluate(mut self, frame: &Frame) -> Outcome {
        self.run.attack_curves = frame.report.is_some();
        self.ending.show(&evaluate(&self.run, &frame.context())?, frame)
    }

    pub fn detect(mut self, frame: &Frame) -> Outcome {
        if self.run.tests.is_empty() {
            self.run.tests.push(if self.run.tuples.is_empty() { TestName::T } else { TestName::Tuples });
        }
        self.evaluate(frame)
    }
}

#[derive(clap::Args)]
pub struct Protocol {
    /// A TOML protocol, or a result saved with --json
    file: PathBuf,
    /// The key, which a result never holds
    #[arg(long, value_name = "X")]
    key: Option<String>,
    #[command(flatten)]
    ending: Ending,
}

impl Protocol {
    pub fn run(self, frame: &Frame) -> Outcome {
        let mut run = Run::load(&self.file)?;
        run.data.key = self.key.or(run.data.key);
        if let Some(output) = &self.ending.output {
            sidelight::data::check_not_input(output, [&self.file])?;
        }
        Evaluate { run, ending: self.ending }.evaluate(frame)
    }
}

#[derive(clap::Args)]
pub struct Demo {
    /// The device's seed
    #[arg(long, default_value_t = 0, value_name = "N")]
    seed: u64,
    #[command(flatten)]
    ending: Ending,
}

impl Demo {
    pub fn run(self, frame: &Frame) -> Outcome {
        self.ending.show(&demo(self.seed, &frame.context())?, frame)
    }
}
