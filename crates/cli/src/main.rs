//! The `sidelight` command: parses flags, runs one job of the library and shows its result.

mod evaluate;
mod frame;
mod progress;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use frame::{Frame, Outcome};

/// Tells whether a chip's power or EM traces leak its secrets, where, and what could have been missed.
#[derive(Parser)]
#[command(name = "sidelight", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    frame: Frame,
}

#[derive(Subcommand)]
enum Command {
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

fn run(command: Command, frame: &Frame) -> Outcome {
    match command {
        Command::Paper(run) => frame.show(&sidelight::paper::paper(&run, &frame.context())?),
        Command::Plan(run) => frame.show(&sidelight::plan::plan(&run, &frame.context())?),
        Command::Demo(demo) => demo.run(frame),
        Command::Evaluate(job) => job.evaluate(frame),
        Command::Detect(job) => job.detect(frame),
        Command::Run(protocol) => protocol.run(frame),
        Command::Merge(merge) => merge.run(frame),
        Command::Calibrate(run) => frame.show(&sidelight::calibrate::calibrate(&run, &frame.context())?),
        Command::Attack(mut run) => {
            run.curves |= frame.report.is_some();
            frame.show(&sidelight::attack::attack(&run, &frame.context())?)
        }
        Command::Simulate(run) => frame.show(&sidelight::simulate::simulate(&run, &frame.context())?),
        Command::Train(run) => frame.show(&sidelight::train::train(&run, &frame.context())?),
        Command::Search(run) => frame.show(&sidelight::search::search(&run, &frame.context())?),
        Command::Info(run) => frame.show(&sidelight::info::info(&run, &frame.context())?),
        Command::Convert(run) => frame.show(&sidelight::convert::convert(&run, &frame.context())?),
    }
}

fn main() -> ExitCode {
    let Cli { command, mut frame } = Cli::parse();
    if matches!(command, Command::Demo(_)) {
        frame.report.get_or_insert_with(|| evaluate::DEMO_REPORT.into());
    }
    frame.start().and_then(|()| run(command, &frame)).unwrap_or_else(|error| frame.fail(&*error))
}
