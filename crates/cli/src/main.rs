//! The `sidelight` command: parses flags, runs one job of the library and shows its result.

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
enum Command {}

fn run(command: Command, frame: &Frame) -> Outcome {
    match command {}
}

fn main() -> ExitCode {
    let Cli { command, frame } = Cli::parse();
    frame.start().and_then(|()| run(command, &frame)).unwrap_or_else(|error| frame.fail(&*error))
}
