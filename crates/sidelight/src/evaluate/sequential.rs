//! Campaigns that are looked at as they grow: a file read bit by bit, a pipe, or a saved state with more traces.

use std::io::{BufRead, Read};
use std::path::Path;

use serde::Serialize;
use sidelight_traces::{Batch, Capture, Labels, Role, SampleType, read_fields, with_samples};

use super::{Evaluation, Run, State, Verdict, evaluate_once};
use crate::data::Part;
use crate::{Context, Error, Result};

const FIRST_LOOK: usize = 256;
/// The most of a pipe that is held at once.
const BATCH_BYTES: usize = 128 << 20;

/// How a campaign under the stopping boundary went.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Stopping {
    /// How often it was looked at in this run.
    pub looks: usize,
    /// Whether it stopped before its traces ran out.
    pub early: bool,
}

/// Looks at ever longer starts of the capture, each half again as long, until there is a verdict.
pub(super) fn stop_early(
    capture: &Capture,
    run: &Run,
    offset: Option<&[f64]>,
    context: &Context,
) -> Result<Evaluation> {
    let (traces, mut rows, mut looks) = (capture.traces.traces(), FIRST_LOOK, 1);
    while rows < traces {
        // A start that cannot be tested yet, as one of a single group, is no reason to stop; a real fault recurs below.
        let so_far = evaluate_once(&capture.rows(0..rows), run, offset, context).ok();
        if let Some(so_far) = so_far.filter(|so_far| so_far.verdict != Verdict::Inconclusive) {
            return Ok(Evaluation { stopping: Some(Stopping { looks, early: true }), ..so_far });
        }
        (rows, looks) = (rows + rows / 2, looks + 1);
    }
    Ok(Evaluation {
        stopping: Some(Stopping { looks, early: false }),
        ..evaluate_once(capture, run, offset, context)?
    })
}

fn add(campaign: &mut Option<State>, capture: &Capture, run: &Run, context: &Context) -> Result<()> {
    let order = run.order.clone().or(campaign.as_ref().map(|state| super::Orders(1..=state.order())));
    let more = State::of(capture, &Run { order, ..run.clone() }, context)?;
    match campaign {
        Some(state) => state.merge(more).map_err(|cause| {
            Error::Request(format!("this capture cannot be added to the traces before it: {cause}"))
        })?,
        None => *campaign = Some(more),
    }
    Ok(())
}

/// Adds the run's traces, which may be piped, to the state that it resumes, if any.
pub(super) fn continue_campaign(run: &Run, context: &Context) -> Result<Evaluation> {
    let mut campaign = run.resume.as_deref().map(State::load).transpose()?;
    campaign.iter_mut().for_each(State::extend_after_a_look);
    let (mut inputs, mut stopping) =
        (Vec::from_iter(run.resume.clone()), Stopping { looks: 1, early: false });
    if let Some(output) = &run.save_state {
        crate::data::check_not_input(output, &inputs)?;
        run.data.check_output(output)?;
    }
    match &campaign {
        Some(state) if !run.is_piped() => {
            let capture = run.data.open_like(Part::Profiling, state.preprocessing())?;
            inputs.extend(capture.inputs.iter().cloned());
            add(&mut campaign, &capture, run, context)?;
        }
        _ => stopping = follow_pipe(&mut std::io::stdin().lock(), &mut campaign, run, context)?,
    }
    let state =
        campaign.ok_or_else(|| Error::Request("stdin ended before both groups had two traces".to_owned()))?;
    let evaluation = state.evaluate(run, context)?;
    if let Some(output) = &run.save_state {
        crate::data::check_not_input(output, &inputs)?;
        state.save(output)?;
    }
    Ok(Evaluation { stopping: evaluation.run.stop_early.then_some(stopping), inputs, ..evaluation })
}

/// Raw traces, each after one byte for its group unless a file holds the labels.
struct Pipe<'a, R> {
    input: &'a mut R,
    sample_type: SampleType,
    samples: usize,
    schedule: Option<Labels>,
    read: usize,
}

impl<R: BufRead> Pipe<'_, R> {
    fn is_over(&mut self) -> Result<bool> {
        Ok(self.input.fill_buf().map_err(|cause| sidelight_traces::Error::file("stdin", cause))?.is_empty())
    }

    /// Adds one trace's bytes, and gives its group.
    fn trace(&mut self, bytes: &mut Vec<u8>) -> Result<u32> {
        let (row, size, start) = (
            self.read,
            self.samples * self.sample_type.bytes() + usize::from(self.schedule.is_none()),
            bytes.len(),
        );
        let failed = |cause: &dyn std::fmt::Display| {
            Error::from(sidelight_traces::Error::file("stdin", format!("trace {row}: {cause}")))
        };
        if self.input.take(size as u64).read_to_end(bytes).map_err(|cause| failed(&cause))? < size {
            return Err(failed(&format!(
                "it ends after {} of its {size} bytes: check --dtype and --length",
                bytes.len() - start
            )));
        }
        self.read += 1;
        match &self.schedule {
            Some(schedule) => {
                schedule.classes.get(row).copied().ok_or_else(|| failed(&"--labels has no more rows"))
            }
            None => Some(bytes.remove(start).into()).filter(|&group| group < 2).ok_or_else(|| {
                failed(&"its first byte must be its group, 0 or 1: check --dtype and --length")
            }),
        }
    }

    /// About `rows` traces, with two of each group at least. `None` if the pipe ends first.
    fn batch(&mut self, rows: usize) -> Result<Option<Capture<'static>>> {
        let (mut bytes, mut classes, mut counts, first_row) = (Vec::new(), Vec::new(), [0; 2], self.read);
        while (counts[0].min(counts[1]) < 2 || (classes.len() < rows && bytes.len() < BATCH_BYTES))
            && !self.is_over()?
        {
            classes.push(self.trace(&mut bytes)?);
            counts[classes[classes.len() - 1] as usize] += 1;
            if bytes.len() > 4 * BATCH_BYTES {
                return Err(Error::Request(format!(
                    "stdin: {} traces in a row are of one group, and a pipe's groups must be interleaved",
                    classes.len()
                )));
            }
        }
        let mut batch = Batch::zeros(self.sample_type, classes.len(), self.samples);
        with_samples!(&mut batch, values => bytemuck::cast_slice_mut(values.as_slice_mut().expect("a new batch is contiguous")).copy_from_slice(&bytes));
        let names = self
            .schedule
            .as_ref()
            .map_or_else(|| vec!["0".to_owned(), "1".to_owned()], |schedule| schedule.names.clone());
        let labels = vec![Labels { name: "labels".to_owned(), classes, names, values: None }];
        Ok((counts[0].min(counts[1]) >= 2).then(|| Capture { labels, first_row, ..Capture::new(batch) }))
    }
}

fn follow_pipe(
    input: &mut impl BufRead,
    campaign: &mut Option<State>,
    run: &Run,
    context: &Context,
) -> Result<Stopping> {
    let sample_type = SampleType::ALL.iter().find(|known| Some(known.name()) == run.data.dtype.as_deref());
    let (Some(&sample_type), Some(samples @ 1..=100_000_000)) = (sample_type, run.data.length) else {
        return Err(Error::Request("traces on stdin need --dtype, such as int16, and --length".to_owned()));
    };
    let schedule = |name: &str| {
        let fields = read_fields(Path::new(name), Role::Labels, None, &mut Vec::new())?;
        let labels = fields
            .first()
            .map(|field| field.labels())
            .transpose()?
            .and_then(|labels| labels.into_iter().next());
        labels
            .filter(|labels| labels.names.len() == 2)
            .ok_or_else(|| sidelight_traces::Error::file(name, "a pipe's labels must be of two groups"))
    };
    let mut pipe = Pipe {
        input,
        sample_type,
        samples,
        schedule: run.data.labels.as_deref().map(schedule).transpose()?,
        read: 0,
    };
    let (quiet, mut looks) = (Context { progress: &(), ..*context }, 0);
    context
        .progress
        .start("Following stdin", pipe.schedule.as_ref().map_or(0, |schedule| schedule.classes.len() as u64));
    while let Some(batch) = pipe.batch(FIRST_LOOK.max(pipe.read / 8))? {
        context.progress.advance(batch.traces.traces() as u64);
        let batch = match campaign {
            Some(state) => crate::data::apply_steps(state.preprocessing(), batch)?,
            None => run.data.prepare(batch)?,
        };
        add(campaign, &batch, run, &quiet)?;
        looks += 1;
        let so_far = campaign.as_ref().map(|state| state.evaluate(run, &quiet)).transpose()?;
        context.progress.status(&format!("{} traces", pipe.read));
        if so_far.is_some_and(|so_far| so_far.run.stop_early && so_far.verdict != Verdict::Inconclusive) {
            return Ok(Stopping { looks, early: true });
        }
    }
    Ok(Stopping { looks, early: false })
}
