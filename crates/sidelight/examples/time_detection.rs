//! Times a detection on traces that are already in memory, for `benchmarks/detection.py`.
//!
//! It takes the flags of `sidelight detect`, and prints the seconds of one run for each line on stdin.

use std::time::Instant;

use clap::Parser;
use sidelight::evaluate::{Run, evaluate_capture};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let run = Run::parse();
    let mut capture = run.data.open()?;
    let traces = capture.traces.read(0..capture.traces.traces(), 0..capture.traces.samples())?.into_owned();
    capture.traces = std::sync::Arc::new(traces);
    for _ in std::io::stdin().lines() {
        let start = Instant::now();
        std::hint::black_box(evaluate_capture(&capture, &run, &Default::default())?);
        println!("{}", start.elapsed().as_secs_f64());
    }
    Ok(())
}
