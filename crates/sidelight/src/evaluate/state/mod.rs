//! A campaign that grows: the labels' power sums, to which more traces can be added later or elsewhere.

mod file;
mod sketch;
mod summed;
mod verdict;
mod waiting;

use serde::{Deserialize, Serialize};
use sidelight_detect::{Design, Options, Outcome, screen};
use sidelight_traces::{Batch, Capture, Labels, Pipeline};

use self::sketch::{Hashing, Sketch};
use self::summed::Summed;
use self::waiting::Waiting;
use super::{Evaluation, Orders, Run, Stopping, TestName, Verdict, with_options};
use crate::{Context, Error, Result};

/// No verdict is sought among fewer traces.
pub(super) const FIRST_LOOK: u64 = 256;
/// Among fewer traces than this, a fixed plaintext may not stand out.
const FEW_TRACES: usize = 64;

/// What has happened to a campaign, beside its traces.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct History {
    /// The preprocessing, once it has been fitted.
    steps: Option<Pipeline>,
    looked: bool,
    /// Whether it went on after a look, so that only the stopping boundary is valid.
    sequential: bool,
    /// Whether a key came with some traces.
    keyed: bool,
    left_out: u64,
}

/// The sums of a campaign so far, from which the labels' t-test or F-test can be had at any time.
///
/// Its size depends on the samples, classes and order, and not on the traces.
///
/// ```
/// use sidelight::evaluate::{Run, State, Verdict, demo_device};
///
/// let (capture, context) = (demo_device(1).capture()?, Default::default());
/// let mut state = State::new(&Run { effect: 0.1, ..Run::default() })?;
/// for first in (0..20_000).step_by(100) {
///     state.update(&capture.rows(first..first + 100), &context)?;
///     if state.should_stop(&context)? {
///         break;
///     }
/// }
/// assert!(state.traces() < 20_000 && state.evaluate(&context)?.verdict == Verdict::Leak);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct State {
    run: Run,
    history: History,
    summed: Option<Summed>,
    waiting: Option<Waiting>,
    /// What [`Self::should_stop`] last found, and at how many traces.
    watched: Option<(Stopping, u64)>,
    is_resumed: bool,
}

impl State {
    /// A state with no traces. It refuses a run that asks for more than sums allow.
    ///
    /// Of `run.data`, only the samples and the preprocessing are used.
    pub fn new(run: &Run) -> Result<Self> {
        run.check()?;
        run.check_for_state()?;
        Ok(Self::empty(run, None))
    }

    /// The state that a run starts from: that of `--resume`, or else an empty one.
    pub fn start(run: &Run) -> Result<Self> {
        let empty = Self::new(run)?;
        let Some(earlier) = &run.resume else { return Ok(empty) };
        let mut state = Self::load(earlier)?;
        state.set_run(run)?;
        state.resume();
        Ok(state)
    }

    fn empty(run: &Run, steps: Option<Pipeline>) -> Self {
        let history = History { steps, sequential: run.stop_early, ..History::default() };
        Self { run: run.clone(), history, summed: None, waiting: None, watched: None, is_resumed: false }
    }

    /// A state with the same run and the same fitted preprocessing, but no traces.
    pub fn emptied(&self) -> Self {
        Self::empty(&self.run, self.preprocessing().cloned())
    }

    /// The run that decides the verdict.
    pub fn run(&self) -> &Run {
        &self.run
    }

    /// Decides by another run from now on. If that names no order, it gets all that the state holds.
    pub fn set_run(&mut self, run: &Run) -> Result<()> {
        Self::new(run)?;
        self.flush(&Context::default())?;
        let held = self.summed.as_ref().map(|summed| Orders(1..=summed.snapshot.order()));
        let run = Run { order: run.order.clone().or(held), ..run.clone() };
        self.check_order(&run)?;
        self.run = run;
        Ok(())
    }

    fn check_order(&self, run: &Run) -> Result<()> {
        match self.summed.as_ref().map(|summed| summed.snapshot.order()) {
            Some(held) if held < *run.orders().end() => {
                Err(Error::Request(format!("this state allows tests up to order {held}")))
            }
            _ => Ok(()),
        }
    }

    /// The traces so far.
    pub fn traces(&self) -> u64 {
        self.summed.as_ref().map_or(0, |summed| summed.snapshot.traces())
            + self.waiting.as_ref().map_or(0, |waiting| waiting.rows() as u64)
    }

    /// The preprocessing that further traces go through, once it has been fitted to the first.
    pub fn preprocessing(&self) -> Option<&Pipeline> {
        self.summed.as_ref().map(|summed| &summed.about.preprocessing).or(self.history.steps.as_ref())
    }

    /// Adds more traces of the same capture, in any number, with their labels or a fixed plaintext among them.
    ///
    /// Traces that have had no preprocessing get the state's. Small batches wait in a buffer, so an error about their
    /// content may come from a later call, and they are then dropped. After a verdict has been seen, adding traces
    /// makes the stopping boundary decide.
    pub fn update(&mut self, capture: &Capture, context: &Context) -> Result<()> {
        let traces = capture.traces.traces();
        let texts = [&capture.plaintext, &capture.ciphertext].into_iter().flatten().map(|text| text.nrows());
        if let Some(rows) =
            capture.labels.iter().map(|labels| labels.classes.len()).chain(texts).find(|&rows| rows != traces)
        {
            return Err(Error::Request(format!("there are {traces} traces, but {rows} labels or inputs")));
        }
        if capture.traces.samples() == 0 || (capture.labels.is_empty() && capture.plaintext.is_none()) {
            return Err(Error::Request("a state needs traces with samples, and their labels".to_owned()));
        }
        if traces == 0 {
            return Ok(());
        }
        self.history.sequential |= self.history.looked;
        self.history.keyed |= capture.key.is_some();
        let waiting = self.waiting.get_or_insert_with(|| Waiting::new(capture));
        let (waits, is_full) = (waiting.add(capture)?, waiting.is_full());
        if is_full || !waits {
            self.flush(context)?;
        }
        if waits { Ok(()) } else { self.sum(capture, context) }
    }

    /// [`Self::update`] with traces of which only the labels are known.
    pub fn update_batch(&mut self, batch: Batch, labels: Labels, context: &Context) -> Result<()> {
        self.update(&Capture { labels: vec![labels], ..Capture::new(batch) }, context)
    }

    fn flush(&mut self, context: &Context) -> Result<()> {
        let Some(mut waiting) = self.waiting.take_if(|waiting| waiting.rows() > 0) else { return Ok(()) };
        let summed = self.sum(&waiting.take(), context);
        self.waiting = summed.is_ok().then_some(waiting);
        summed
    }

    fn sum(&mut self, capture: &Capture, context: &Context) -> Result<()> {
        let capture = match (capture.steps == Pipeline::default(), self.preprocessing()) {
            (false, _) => capture.clone(),
            (true, Some(steps)) => crate::data::apply_steps(steps, capture.clone())?,
            (true, None) => self.run.data.prepare(capture.clone())?,
        };
        let (run, traces) =
            (Run { curves: false, stop_early: false, ..self.run.clone() }, capture.traces.traces());
        // A part may be of one group, which is no fault until the verdict.
        let no_tests = |design: &mut Design| design.labels().map_or(Ok(Vec::new()), |_| Ok(Vec::new()));
        let summed = self.summing(&capture, |capture, snapshot| {
            Ok(with_options(&run, context, |options| {
                let options = Options { snapshot, public_controls: false, ..options };
                rayon::scope(|_| sidelight_detect::run(capture, &options, &no_tests))
            })?)
        });
        match summed {
            Ok((part, _)) => {
                let left_out = traces as u64 - part.snapshot.traces();
                self.add(part, !self.is_resumed)?;
                self.history.left_out += left_out;
            }
            Err(_) if capture.labels.is_empty() && traces < FEW_TRACES => {
                self.history.left_out += traces as u64
            }
            Err(_) if !screen(&capture)?.keep.contains(&true) => self.history.left_out += traces as u64,
            Err(cause) => return Err(cause),
        }
        Ok(())
    }

    /// Runs a pass that keeps a snapshot of the order that it is told.
    fn summing(
        &self,
        capture: &Capture,
        pass: impl FnOnce(&Capture, Option<usize>) -> Result<Outcome>,
    ) -> Result<(Summed, Outcome)> {
        let (hashed, order, judged) = match &self.summed {
            Some(Summed { about, snapshot }) => {
                (about.sketch.hashed.clone(), snapshot.order(), about.appearance.traces)
            }
            None => (Sketch::usual_samples(&*capture.traces), *self.run.orders().end(), 0),
        };
        let hashing = Hashing::new(&*capture.traces, hashed);
        let mut outcome =
            pass(&Capture { traces: std::sync::Arc::new(&hashing), ..capture.clone() }, Some(order))?;
        Ok((Summed::new(capture, &hashing, &mut outcome, judged)?, outcome))
    }

    /// The state of a whole capture that is being evaluated in any way, from that evaluation's own `pass` if it has one.
    pub(super) fn beside(
        capture: &Capture,
        run: &Run,
        pass: Option<impl FnOnce(&Capture, Option<usize>) -> Result<Outcome>>,
        context: &Context,
    ) -> Result<(Self, Option<Outcome>)> {
        let Run { alpha, effect, power, stop_early, keep_repeats, .. } = *run;
        let order = Some(Orders(1..=*run.orders().end()));
        let mut state =
            Self::new(&Run { order, alpha, effect, power, stop_early, keep_repeats, ..Run::default() })?;
        let passed = pass.map(|pass| state.summing(capture, pass)).transpose()?;
        let (summed, outcome) = passed.unzip();
        if let Some(summed) = summed {
            state.history.left_out = capture.traces.traces() as u64 - summed.snapshot.traces();
            state.summed = Some(summed);
        } else {
            state.sum(capture, context)?;
        }
        (state.history.looked, state.history.keyed) = (true, capture.key.is_some());
        Ok((state, outcome))
    }

    /// Goes on with a campaign that has been looked at, taking all further traces as another capture's.
    pub(super) fn resume(&mut self) {
        (self.history.sequential, self.is_resumed) = (true, true);
    }

    fn add(&mut self, part: Summed, of_one_capture: bool) -> Result<()> {
        let Some(summed) = &mut self.summed else {
            self.summed = Some(part);
            return Ok(());
        };
        summed.check(&part, self.run.tests.contains(&TestName::Anova))?;
        summed.add(part, of_one_capture);
        Ok(())
    }

    fn absorb(&mut self, mut other: Self, of_one_capture: bool) -> Result<()> {
        self.flush(&Context::default())?;
        other.flush(&Context::default())?;
        other.summed.map(|part| self.add(part, of_one_capture)).transpose()?;
        let (ours, theirs) = (&mut self.history, other.history);
        ours.looked |= theirs.looked;
        ours.sequential |= theirs.sequential;
        ours.keyed |= theirs.keyed;
        ours.left_out += theirs.left_out;
        Ok(())
    }

    /// Adds the state of another part of the same capture. If that is refused, this state is as it was.
    ///
    /// The sums and squares of 8-bit and 16-bit samples come out the same in any order of merges.
    pub fn merge(&mut self, other: Self) -> Result<()> {
        self.absorb(other, true)
    }

    /// Adds the state of another capture, as from another rig or day.
    ///
    /// If the two differ in level or in their classes' shares, each is centred on its own mean.
    pub fn join(&mut self, other: Self) -> Result<()> {
        self.absorb(other, false)
    }

    /// The verdict on the traces so far, of which two classes must have some.
    pub fn evaluate(&mut self, context: &Context) -> Result<Evaluation> {
        self.flush(context)?;
        self.check_order(&self.run)?;
        let summed =
            self.summed.as_mut().ok_or_else(|| Error::Request("there are no usable traces".to_owned()))?;
        let mut evaluation = summed.evaluate(&self.run, &self.history, context)?;
        self.history.looked = true;
        let once = Stopping { looks: 1, early: false };
        evaluation.stopping =
            evaluation.run.stop_early.then(|| self.watched.map_or(once, |watched| watched.0));
        Ok(evaluation)
    }

    /// Whether the campaign has its verdict. Asking makes the stopping boundary decide.
    ///
    /// It may be asked after every batch, and looks anew each time that the traces have grown by an eighth.
    pub fn should_stop(&mut self, context: &Context) -> Result<bool> {
        self.history.sequential = true;
        let (mut stopping, seen) = self.watched.unwrap_or((Stopping { looks: 0, early: false }, 0));
        if self.traces() >= FIRST_LOOK.max(seen + seen / 8) {
            self.flush(context)?;
            if self.summed.as_ref().is_some_and(|summed| summed.occupied().len() > 1) {
                let early = self.evaluate(context)?.verdict != Verdict::Inconclusive;
                stopping = Stopping { looks: stopping.looks + 1, early };
            }
            self.watched = Some((stopping, self.traces()));
        }
        Ok(stopping.early)
    }
}
