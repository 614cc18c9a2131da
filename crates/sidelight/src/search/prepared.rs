//! A search's traces in memory, and the protocol on each of the datasets that they make.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use rand::RngExt;
use sidelight_attack::Marks;
use sidelight_learn::search::{self as protocol, Journal};
use sidelight_learn::{Dataset, Examples, Rows, Scaling, random};
use sidelight_targets::Model;
use sidelight_traces::Capture;

use super::{Search, Trainings};
use crate::attack::{mismatch, parted};
use crate::data::check_not_input;
use crate::train::profiling::{self, About, Known};
use crate::{Context, Error, Result};

pub struct Prepared<'a> {
    run: &'a Search,
    context: &'a Context<'a>,
    /// What the traces leave of the budget.
    memory: usize,
    marks: Marks,
    pub known: Known<'a>,
    pub unknown: Known<'a>,
    pub gpu: Option<String>,
}

fn check(run: &Search, attacked: &Capture, profiled: &Capture) -> Result<()> {
    run.check()?;
    let samples = profiled.traces.samples();
    let faults = [
        (attacked.key.is_none(), "a search ranks the true key: give --key".to_owned()),
        (
            profiled.key.is_none(),
            "a network is trained on traces whose key is known: give --profile-key".to_owned(),
        ),
        (
            attacked.traces.samples() != samples,
            format!(
                "the profiling traces have {samples} samples, and the attack traces {}",
                attacked.traces.samples()
            ),
        ),
        (
            run.desync.iter().any(|&most| usize::from(most) >= samples),
            format!("--desync must be below the traces' {samples} samples"),
        ),
    ];
    if let Some((_, fault)) = faults.into_iter().find(|(is_fault, _)| *is_fault) {
        return Err(Error::Request(fault));
    }
    if let Some(folder) = &run.output {
        check_not_input(folder, attacked.inputs.iter().chain(&profiled.inputs))?;
    }
    Ok(())
}

fn delayed(rows: &Arc<Rows>, most: u16, seed: u64, part: &str) -> Arc<Rows> {
    let (mut rows, mut random) = (rows.clone(), random(seed, part));
    if most > 0 {
        Arc::make_mut(&mut rows).delay(|| random.random_range(0..=most).into());
    }
    rows
}

impl<'a> Prepared<'a> {
    pub fn new(
        run: &'a Search,
        attacked: &'a Capture<'a>,
        profiling: Option<&'a Capture<'a>>,
        context: &'a Context<'a>,
    ) -> Result<Self> {
        let gpu = profiling::card(context)?;
        check(run, attacked, profiling.unwrap_or(attacked))?;
        // A delayed copy of the traces lies beside them.
        let copies = 1 + usize::from(run.desync != [0]);
        let mut memory = context.memory / copies;
        let [known, unknown] = parted(attacked, profiling)?;
        let mut read = |part| Known::read(part, &run.target, &[run.byte], &mut memory);
        let mut known = read(known)?;
        let marks = known.usable.marks(&run.target)?;
        let mut unknown = read(unknown.unseen(&marks, &run.target)?)?;
        if !run.keep_public {
            Arc::make_mut(&mut unknown.rows).blank(&known.hide_public(&run.target, context.memory)?);
        }
        Ok(Self { run, context, memory: memory * copies, marks, known, unknown, gpu })
    }

    fn about(&self, model: Model) -> About {
        About::new(&self.run.target, model, &self.known.bytes, self.known.usable.capture)
    }

    pub fn notes(&self) -> Vec<String> {
        let (Known { usable: known, survey, .. }, unknown) = (&self.known, &self.unknown);
        let own = unknown.usable.notes.iter().filter(|note| !known.notes.contains(note));
        let scaling = Scaling { mean: survey.mean.clone(), deviation: survey.deviation.clone() };
        let profiled = self.about(self.run.models[0]).profiled(&scaling, Default::default());
        (known.notes.iter().cloned())
            .chain(own.map(|note| format!("attack traces: {note}")))
            .chain(mismatch(&profiled, &unknown.survey, &unknown.usable))
            .collect()
    }

    /// Calls `visit(desync, model, search)` for each dataset. Gives the number of trainings that an earlier run had kept.
    pub fn each_dataset(
        &self,
        done: &Trainings,
        mut visit: impl FnMut(u16, Model, &protocol::Search) -> sidelight_learn::Result<()>,
    ) -> Result<usize> {
        let (run, progress, resumed) = (self.run, self.context.progress, AtomicUsize::new(0));
        for (&desync, &model) in
            run.desync.iter().flat_map(|desync| run.models.iter().map(move |model| (desync, model)))
        {
            let examples = |part: &Known, name| {
                let rows = delayed(&part.rows, desync, run.seed, name);
                Examples::new(
                    rows,
                    profiling::candidates(&part.subkeys[0], model),
                    model.classes(),
                    self.context.device.into(),
                )
            };
            let data = Dataset::new(examples(&self.known, "profiling delays")?, run.validation, run.seed)?;
            let about = serde_json::to_value(self.about(model)).expect("plain data");
            let search = protocol::Search {
                data: &data,
                attack: &examples(&self.unknown, "attack delays")?,
                base: run.base(),
                trials: run.trials,
                retrainings: run.retrainings,
                exact: run.exact,
                scheduler: profiling::scheduler(self.memory, run.at_once, self.context),
                journal: &Journal::open(run.output.as_deref(), &data, about, &self.marks)?,
                done,
                resumed: &resumed,
                start: &|stage, epochs| {
                    progress.start(&format!("Model {model}, desync {desync}: {stage}"), epochs)
                },
                advance: &|epochs| progress.advance(epochs),
            };
            visit(desync, model, &search)?;
        }
        Ok(resumed.into_inner())
    }
}
