//! The commands that end in a verdict.

use std::path::PathBuf;

use sidelight::evaluate::{Evaluation, Run, TestName, Verdict, demo, evaluate};

use crate::frame::{Front, Outcome};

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
    fn show(&self, result: Evaluation, front: &impl Front) -> Outcome {
        if let Some(path) = &self.output {
            result.write_csv(path)?;
        }
        let is_stopped = self.gate && result.verdict != Verdict::NoLeakFound;
        front.show(result)?;
        Ok(is_stopped.into())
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
    pub fn run(&self, front: &impl Front) -> Outcome {
        Ending { gate: self.gate, output: None }
            .show(sidelight::evaluate::merge(&self.spec, &front.context())?, front)
    }
}

// The flags of `evaluate` and `detect`. A doc comment here would replace their help.
#[allow(missing_docs)]
#[derive(clap::Args)]
pub struct Evaluate {
    #[command(flatten)]
    pub run: Run,
    #[command(flatten)]
    ending: Ending,
}

impl Evaluate {
    pub(crate) fn evaluate(&self, front: &impl Front) -> Outcome {
        self.show(evaluate(&self.run, &front.context())?, front)
    }

    /// Shows a result of this description, and writes the files that it asks for.
    pub fn show(&self, result: Evaluation, front: &impl Front) -> Outcome {
        self.ending.show(result, front)
    }

    /// `detect` never chooses its tests by a goal.
    pub(crate) fn name_a_test(&mut self) {
        if self.run.tests.is_empty() {
            self.run.tests.push(if self.run.tuples.is_empty() { TestName::T } else { TestName::Tuples });
        }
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
    pub fn run(&self, front: &impl Front) -> Outcome {
        let mut run = Run::load(&self.file)?;
        run.data.key = self.key.clone().or(run.data.key);
        if let Some(output) = &self.ending.output {
            sidelight::data::check_not_input(output, [&self.file])?;
        }
        run.attack_curves = front.frame().report.is_some();
        self.ending.show(evaluate(&run, &front.context())?, front)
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
    pub fn run(&self, front: &impl Front) -> Outcome {
        self.ending.show(demo(self.seed, &front.context())?, front)
    }
}
