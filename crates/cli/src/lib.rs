//! The `sidelight` command: parses flags, runs one job of the library and shows its result.
//!
//! The Python package turns keywords into the same flags, and takes the result through a [`Front`] of its own.

mod evaluate;
mod frame;
mod progress;
mod terminal;

use std::cell::RefCell;
use std::ffi::OsString;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

pub use evaluate::Evaluate;
pub use frame::{Frame, Front, Outcome, write_text};
use terminal::Terminal;

/// Tells whether a chip's power or EM traces leak its secrets, where, and what could have been missed.
#[derive(Parser)]
#[command(name = "sidelight", version)]
pub struct Cli {
    /// The job.
    #[command(subcommand)]
    pub command: Command,
    /// What all jobs share.
    #[command(flatten)]
    pub frame: Frame,
}

/// A job with its description.
#[derive(Subcommand)]
pub enum Command {
    /// Evaluate a built-in simulated device, and write the report
    Demo(evaluate::Demo),
    /// Tell whether a capture leaks, where, and how large a leak could have been missed
    Evaluate(Box<evaluate::Evaluate>),
    /// Run the tests that you name
    Detect(Box<evaluate::Evaluate>),
    /// Run the evaluation that a protocol file or an earlier result describes
    Run(evaluate::Protocol),
    /// Combine saved states, and give one verdict on all their traces
    Merge(evaluate::Merge),
    /// Measure every test's false-alarm rate where nothing leaks
    Calibrate(sidelight::calibrate::Calibrate),
    /// Recover the key, and measure how many traces that takes
    Attack(Box<sidelight::attack::Spec>),
    /// Train a network on traces whose key is known, for `attack --with`
    Train(Box<sidelight::train::Train>),
    /// Search for the best network under each loss, and compare their attacks
    Search(Box<sidelight::search::Search>),
    /// Make the traces of a synthetic device, with the truth about what leaks
    Simulate(Box<sidelight::simulate::Simulate>),
    /// Describe a trace set: its shape, fields and range, and anything suspicious
    Info(Box<sidelight::info::Info>),
    /// Write a trace set and its fields in another format, after any preprocessing
    Convert(Box<sidelight::convert::Convert>),
    /// Work out the traces, effect, power or α of a campaign before capturing it
    Plan(Box<sidelight::plan::Plan>),
    /// Regenerate the tables and figures of Whitnall and Oswald's paper on leakage detection
    Paper(Box<sidelight::paper::Paper>),
}

impl Cli {
    /// Parses a command line, and fills in what its command and `--report` imply.
    pub fn of(words: &[OsString]) -> Result<Self, clap::Error> {
        // Describing all the commands takes longer than a small job, and Python runs many.
        thread_local!(static PARSER: RefCell<clap::Command> = RefCell::new(Cli::command()));
        let mut cli = PARSER.with_borrow_mut(|parser| {
            let mut matches = parser.try_get_matches_from_mut(words)?;
            Self::from_arg_matches_mut(&mut matches).map_err(|error| error.format(parser))
        })?;
        let has_report = cli.frame.report.is_some();
        match &mut cli.command {
            Command::Evaluate(job) => job.run.attack_curves = has_report,
            Command::Detect(job) => {
                job.run.attack_curves = has_report;
                job.name_a_test();
            }
            Command::Attack(run) => run.curves |= has_report,
            _ => {}
        }
        Ok(cli)
    }
}

impl Command {
    /// Runs the job, shows its result and gives the exit status.
    pub fn run(&self, front: &impl Front) -> Outcome {
        let context = &front.context();
        match self {
            Self::Demo(demo) => demo.run(front),
            Self::Evaluate(job) | Self::Detect(job) => job.evaluate(front),
            Self::Run(protocol) => protocol.run(front),
            Self::Merge(merge) => merge.run(front),
            Self::Calibrate(run) => front.show(sidelight::calibrate::calibrate(run, context)?),
            Self::Attack(run) => front.show(sidelight::attack::attack(run, context)?),
            Self::Train(run) => front.show(sidelight::train::train(run, context)?),
            Self::Search(run) => front.show(sidelight::search::search(run, context)?),
            Self::Simulate(run) => front.show(sidelight::simulate::simulate(run, context)?),
            Self::Info(run) => front.show(sidelight::info::info(run, context)?),
            Self::Convert(run) => front.show(sidelight::convert::convert(run, context)?),
            Self::Plan(run) => front.show(sidelight::plan::plan(run, context)?),
            Self::Paper(run) => front.show(sidelight::paper::paper(run, context)?),
        }
    }
}

/// Runs a command line, program name first, and gives the exit status. Help and bad flags end the process.
pub fn main(words: &[OsString]) -> u8 {
    let Cli { command, mut frame } = Cli::of(words).unwrap_or_else(|error| {
        // clap quotes the word at fault, which may be a file's name that a shell pattern brought in.
        let printable = words.iter().map(|word| sidelight_report::visible(word.display()).into());
        Cli::of(&printable.collect::<Vec<_>>()).err().unwrap_or(error).exit()
    });
    if matches!(command, Command::Demo(_)) {
        frame.report.get_or_insert_with(|| evaluate::DEMO_REPORT.into());
    }
    let terminal = Terminal::new(frame, words);
    terminal.start().and_then(|()| command.run(&terminal)).unwrap_or_else(|error| terminal.fail(&*error))
}
