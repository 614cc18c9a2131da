//! The main job: does it leak, where, and how large a leak could have been missed?
//!
//! ```
//! use sidelight::evaluate::{Run, Verdict, demo_device, evaluate_capture};
//!
//! let capture = demo_device(1).capture()?;
//! let result = evaluate_capture(&capture, &Run::default(), &Default::default())?;
//! assert_eq!(result.verdict, Verdict::Leak);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod assurance;
mod catalogue;
mod choose;
mod clusters;
mod coverage;
mod exploit;
mod forecast;
mod growth;
mod health;
mod learned;
mod map;
mod merge;
mod pipe;
mod protocol;
mod regions;
mod result;
mod run;
mod sequential;
mod stages;
mod state;
mod tested;

pub use assurance::Assurance;
pub use catalogue::TestName;
pub use clusters::Clusters;
pub use coverage::Dimension;
pub use exploit::{Choice, Exploit};
pub(crate) use forecast::Forecast;
pub use growth::Growth;
pub use health::{GroupSizes, Health};
pub use map::Ambiguity;
pub use merge::{Merge, merge};
pub use regions::Region;
pub use result::{Evaluation, Obstacle, Plots, Verdict, Worst};
pub use run::{Goal, Orders, Run, Tuple};
pub use sequential::Stopping;
pub use sidelight_detect::{Envelope, Family, Kind, Picture};
use sidelight_detect::{Options, Outcome};
pub use sidelight_stats::correction::Correction;
use sidelight_traces::Capture;
pub use stages::Stages;
pub use state::State;
pub use tested::{Peak, Places, SampleGroup, Significant, Tested};

use crate::data::Data;
use crate::{Context, Result};

/// Opens the run's data and evaluates it.
pub fn evaluate(run: &Run, context: &Context) -> Result<Evaluation> {
    run.check()?;
    if run.resume.is_some() || run.is_piped() {
        return sequential::continue_campaign(run, context);
    }
    if run.data.traces.first().is_some_and(|path| State::is_saved_at(path)) {
        return merge::combine(run, run.save_state.as_deref(), context);
    }
    evaluate_capture(&run.data.open()?, run, context)
}

/// Evaluates a capture that is already open. Of `run.data`, only a `control` capture's preprocessing is used.
pub fn evaluate_capture(capture: &Capture, run: &Run, context: &Context) -> Result<Evaluation> {
    run.check()?;
    crate::train::profiling::card(context)?;
    let offset = control_offset(run, context)?;
    if let Some(output) = &run.save_state {
        crate::data::check_not_input(output, &capture.inputs)?;
    }
    let (offset, is_one_pass) = (offset.as_deref(), run.two_stage.is_none() && !run.stop_early);
    let keeping = |capture: &Capture, snapshot| {
        with_options(run, context, |options| {
            run_tests(capture, run, context, &Options { offset, snapshot, ..options })
        })
    };
    let saved =
        run.save_state.as_ref().map(|_| State::beside(capture, run, is_one_pass.then_some(keeping), context));
    let (state, outcome) = saved.transpose()?.unzip();
    let mut evaluation = match (outcome.flatten(), run.two_stage) {
        (Some(outcome), _) => conclude(capture, run, outcome)?,
        (None, Some(share)) => stages::two_stages(capture, run, share, offset, context)?,
        (None, None) if run.stop_early => sequential::stop_early(capture, run, offset, context)?,
        (None, None) => evaluate_once(capture, run, offset, context)?,
    };
    evaluation.growth = run.growth.then(|| growth::growth(capture, run, context)).transpose()?;
    if run.goal == Goal::Attack {
        match exploit::exploit(capture, run, context) {
            Ok(exploit) => evaluation.add_attack(exploit),
            Err(cause) => evaluation.not_tested.push(format!("Key recovery ({cause}).")),
        }
    }
    if let Some((output, mut state)) = run.save_state.as_ref().zip(state) {
        state.save(output)?;
    }
    Ok(evaluation)
}

fn evaluate_once(
    capture: &Capture,
    run: &Run,
    offset: Option<&[f64]>,
    context: &Context,
) -> Result<Evaluation> {
    conclude(capture, run, detect(capture, run, offset, context)?)
}

fn conclude(capture: &Capture, run: &Run, outcome: Outcome) -> Result<Evaluation> {
    let assurance = assurance::assess(run, &outcome);
    Evaluation::new(capture, run, outcome, assurance)
}

/// Welch's t between the first capture and another of the same input.
fn control_offset(run: &Run, context: &Context) -> Result<Option<Vec<f64>>> {
    if run.control.is_empty() {
        return Ok(None);
    }
    let none = Some("none".to_owned());
    let data = Data {
        versus: run.control.clone(),
        plaintext: none.clone(),
        ciphertext: none.clone(),
        key: none,
        ..run.data.clone()
    };
    let control = Run { tests: vec![TestName::T], curves: true, ..Run::default() };
    Ok(Some(detect(&data.open()?, &control, None, context)?.findings.swap_remove(0).statistic))
}

/// Runs the run's tests as one family.
pub(crate) fn detect(
    capture: &Capture,
    run: &Run,
    offset: Option<&[f64]>,
    context: &Context,
) -> Result<Outcome> {
    with_options(run, context, |options| run_tests(capture, run, context, &Options { offset, ..options }))
}

fn with_options<R>(run: &Run, context: &Context, job: impl FnOnce(Options) -> R) -> R {
    job(Options {
        correction: run.correction(),
        alpha: run.alpha,
        curves: run.curves,
        drop_repeats: !run.keep_repeats,
        public_controls: true,
        offset: None,
        rows: None,
        only: None,
        stopping: run.stop_early.then_some(run.effect),
        snapshot: None,
        seed: run.seed,
        memory: context.memory,
        processor: context.device.into(),
        start: &|stage, total| context.progress.start(stage, total),
        advance: &|units| context.progress.advance(units),
    })
}

fn run_tests(capture: &Capture, run: &Run, context: &Context, options: &Options) -> Result<Outcome> {
    let choose = |design: &mut sidelight_detect::Design| {
        choose::choose(design, run, context.memory)
            .map_err(|cause| sidelight_traces::Error::Invalid(cause.to_string()))
    };
    // Inside the pool, each parallel step starts without waking a thread and waiting for it.
    Ok(rayon::scope(|_| sidelight_detect::run(capture, options, &choose))?)
}

/// Evaluates [`demo_device`].
pub fn demo(seed: u64, context: &Context) -> Result<Evaluation> {
    let mut capture = demo_device(seed).capture()?;
    capture.notes.insert(0, format!("A simulated device (seed {seed}): masked AES with a glitch that lets a fifth of each S-box output through"));
    evaluate_capture(&capture, &Run { seed, ..Run::default() }, context)
}

/// The device of `sidelight demo`: a masked AES with a flaw, which also loads its plaintext in the clear.
pub fn demo_device(seed: u64) -> sidelight_simulate::Device {
    use sidelight_simulate::{Device, Flaw};
    Device {
        traces: 20_000,
        samples: 1000,
        seed,
        masks: 1,
        flaw: Some(Flaw::Glitch),
        flaw_strength: 0.2,
        bytes: vec![0, 5, 10, 15],
        plaintext_snr: 0.2,
        ..Device::default()
    }
}
