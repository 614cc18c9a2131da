//! Campaigns that are looked at as they grow: a file read bit by bit, a pipe, or a saved state with more traces.

use serde::Serialize;
use sidelight_traces::Capture;

use super::pipe::Pipe;
use super::state::FIRST_LOOK;
use super::{Evaluation, Run, State, Verdict, evaluate_once};
use crate::data::{Part, check_not_input};
use crate::{Context, Result};

/// How a campaign under the stopping boundary went.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Stopping {
    /// How often it was looked at in this run.
    pub looks: usize,
    /// Whether it stopped before its traces ran out.
    pub early: bool,
}

/// Looks at ever longer starts of the capture until there is a verdict.
///
/// Each is twice as long as the one before and the last is the whole, so that all together cost two passes at most.
pub(super) fn stop_early(
    capture: &Capture,
    run: &Run,
    offset: Option<&[f64]>,
    context: &Context,
) -> Result<Evaluation> {
    let traces = capture.traces.traces();
    let halvings = (traces / FIRST_LOOK as usize).max(1).ilog2() as usize;
    for looks in 1..=halvings {
        // A start that cannot be tested yet, as one of a single group, is no reason to stop; a real fault recurs below.
        let so_far =
            evaluate_once(&capture.rows(0..traces >> (halvings + 1 - looks)), run, offset, context).ok();
        if let Some(so_far) = so_far.filter(|so_far| so_far.verdict != Verdict::Inconclusive) {
            return Ok(Evaluation { stopping: Some(Stopping { looks, early: true }), ..so_far });
        }
    }
    Ok(Evaluation {
        stopping: Some(Stopping { looks: halvings + 1, early: false }),
        ..evaluate_once(capture, run, offset, context)?
    })
}

/// Adds the run's traces, which may be piped, to the state that it resumes, if any.
pub(super) fn continue_campaign(run: &Run, context: &Context) -> Result<Evaluation> {
    let (mut state, mut inputs) = (State::start(run)?, Vec::from_iter(run.resume.clone()));
    let check_output =
        |inputs: &[_]| run.save_state.iter().try_for_each(|output| check_not_input(output, inputs));
    if run.is_piped() {
        inputs.extend(run.data.labels.iter().map(Into::into));
        check_output(&inputs)?;
        follow(Pipe::new(std::io::stdin().lock(), run)?, &mut state, context)?;
    } else {
        let capture = match state.preprocessing() {
            Some(steps) => run.data.open_like(Part::Profiling, steps)?,
            None => run.data.open()?,
        };
        inputs.extend(capture.inputs.iter().cloned());
        check_output(&inputs)?;
        state.update(&capture, context)?;
    }
    let evaluation = state.evaluate(context)?;
    run.save_state.iter().try_for_each(|output| state.save(output))?;
    Ok(Evaluation { inputs, ..evaluation })
}

fn follow(mut pipe: Pipe<impl std::io::BufRead>, state: &mut State, context: &Context) -> Result<()> {
    let (quiet, watches) =
        (Context { progress: &(), ..*context }, state.run().stop_early || state.run().resume.is_some());
    context.progress.start("Following stdin", pipe.scheduled() as u64);
    while let Some((batch, labels)) = pipe.batch(FIRST_LOOK.max(state.traces() / 8) as usize)? {
        context.progress.advance(batch.rows() as u64);
        state.update_batch(batch, labels, &quiet)?;
        context.progress.status(&format!("{} traces", state.traces()));
        if watches && state.should_stop(&quiet)? {
            break;
        }
    }
    Ok(())
}
