//! Times jobs on traces that are already in memory, for `benchmarks/speed.py`.
//!
//! Each line on stdin is a JSON list: `detect` or `attack`, and that command's flags. It is answered with the
//! seconds of one run. All lines must name the same traces, which are loaded once.

use std::error::Error;
use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use clap::Parser;
use sidelight::attack::{Spec, attack_capture};
use sidelight::data::Data;
use sidelight::evaluate::{Run, evaluate_capture};
use sidelight::traces::{Capture, TraceSet};

#[derive(Parser)]
#[command(multicall = true)]
enum Job {
    Detect(Box<Run>),
    Attack(Box<Spec>),
}

fn open(data: &Data, loaded: &mut Option<Arc<dyn TraceSet>>) -> sidelight::Result<Capture<'static>> {
    let capture = data.open()?;
    let traces = match loaded {
        Some(traces) => traces,
        None => {
            let set = &capture.traces;
            loaded.insert(Arc::new(set.read(0..set.traces(), 0..set.samples())?.into_owned()))
        }
    };
    Ok(Capture { traces: traces.clone(), ..capture })
}

fn main() -> Result<(), Box<dyn Error>> {
    let (mut loaded, context) = (None, Default::default());
    for line in std::io::stdin().lines() {
        let job = Job::try_parse_from(serde_json::from_str::<Vec<String>>(&line?)?)?;
        let capture = match &job {
            Job::Detect(run) => open(&run.data, &mut loaded)?,
            Job::Attack(spec) => open(&spec.data, &mut loaded)?,
        };
        let start = Instant::now();
        match &job {
            Job::Detect(run) => drop(black_box(evaluate_capture(&capture, run, &context)?)),
            Job::Attack(spec) => drop(black_box(attack_capture(spec, &capture, &context)?)),
        }
        println!("{}", start.elapsed().as_secs_f64());
    }
    Ok(())
}
