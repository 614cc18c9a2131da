//! `search`: a random search for each network, leakage model, loss and misalignment, and the attack of each winner.

mod spec;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use rand::RngExt;
use serde::Serialize;
use sidelight_learn::search::{self as protocol, Journal};
pub use sidelight_learn::search::{Cell, Family, Retraining, Trial};
use sidelight_learn::{Dataset, Rows, random};
use sidelight_targets::Model;
use sidelight_traces::{Capture, Pipeline, SampleAxis};
pub use spec::Search;

use crate::attack::{Usable, mismatch, open_for_templates};
use crate::data::check_not_input;
use crate::train::profiling::{self, About, Known};
use crate::{Context, Error, Result};

/// One entry of the table.
#[derive(Clone, Debug, Serialize)]
pub struct Entry {
    /// The most by which a trace was delayed.
    pub desync: u16,
    /// The leakage model.
    pub model: Model,
    /// The traces from which the median retraining's guessing entropy stays below 1.
    pub traces_to_disclosure: Option<usize>,
    /// Where that network was saved.
    pub file: Option<PathBuf>,
    /// The trials and retrainings.
    #[serde(flatten)]
    pub cell: Cell,
}

/// The result of `search`.
#[derive(Clone, Debug, Serialize)]
pub struct Searched {
    /// The version of this layout.
    pub format: u32,
    /// What was asked for.
    pub run: Search,
    /// The profiling traces, those held out for validation included.
    pub profiling_traces: usize,
    /// The attack traces.
    pub attack_traces: usize,
    /// The samples in each.
    pub samples: usize,
    /// Where those lie in the file.
    pub axis: SampleAxis,
    /// The preprocessing, as it was fitted.
    pub preprocessing: Pipeline,
    /// The GPU, if one was used.
    pub gpu: Option<String>,
    /// How long this run took.
    pub seconds: f64,
    /// The trainings that an earlier run had finished.
    pub resumed: usize,
    /// By misalignment, leakage model, network and loss.
    pub table: Vec<Entry>,
    /// What was decided or noticed.
    pub notes: Vec<String>,
}

/// Searches on the traces that `run` names.
pub fn search(run: &Search, context: &Context) -> Result<Searched> {
    let (attacked, profiling) = open_for_templates(&run.as_attack())?;
    search_captures(run, &attacked, profiling.as_ref(), context)
}

fn delayed(rows: &Arc<Rows>, most: u16, seed: u64, part: &str) -> Arc<Rows> {
    let (mut rows, mut random) = (rows.clone(), random(seed, part));
    if most > 0 {
        Arc::make_mut(&mut rows).delay(|| random.random_range(0..=most).into());
    }
    rows
}

/// Searches on captures as they stand. With no `profiling`, the first three quarters of `attacked` serve.
pub fn search_captures(
    run: &Search,
    attacked: &Capture,
    profiling: Option<&Capture>,
    context: &Context,
) -> Result<Searched> {
    run.check()?;
    let (started, gpu, profiled) = (Instant::now(), profiling::card(context)?, profiling.unwrap_or(attacked));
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
    let usable = Usable::of(attacked)?;
    let (all, split) = (usable.rows.len(), usable.rows.len() * 3 / 4);
    let parts = match profiling {
        Some(profiling) => [Usable::of(profiling)?, usable],
        None => [usable.part(0..split), usable.part(split..all)],
    };
    // A delayed copy of the traces lies beside them.
    let copies = 1 + usize::from(run.desync != [0]);
    let mut memory = context.memory / copies;
    let [known, unknown] = parts.map(|part| Known::read(part, &run.target, &[run.byte], &mut memory));
    let (known, unknown, memory) = (known?, unknown?, memory * copies);

    let mut notes = known.usable.notes.clone();
    notes.extend(
        unknown
            .usable
            .notes
            .iter()
            .filter(|note| !known.usable.notes.contains(note))
            .map(|note| format!("attack traces: {note}")),
    );
    if profiling.is_none() {
        notes.push(format!(
            "the first {split} usable traces were profiled, and the other {} attacked",
            all - split
        ));
    }
    let wanted: Vec<_> =
        run.nets.iter().flat_map(|&net| run.losses.iter().map(move |&loss| (net, loss))).collect();
    let (mut table, mut resumed, device) = (Vec::new(), 0, context.device.into());
    for (&desync, &model) in
        run.desync.iter().flat_map(|desync| run.models.iter().map(move |model| (desync, model)))
    {
        let examples = |part: &Known, name| {
            profiling::examples(delayed(&part.rows, desync, run.seed, name), &part.subkeys[0], model, device)
        };
        let data = Dataset::new(examples(&known, "profiling delays")?, run.validation, run.seed)?;
        let about = About::new(&run.target, model, &known.bytes, profiled);
        if table.is_empty() {
            let scaling = sidelight_learn::Scaling {
                mean: known.survey.mean.to_vec(),
                deviation: known.survey.deviation().to_vec(),
            };
            notes.extend(mismatch(&about.profiled(&scaling), &unknown.survey, &unknown.usable));
        }
        let about = serde_json::to_value(about).expect("plain data");
        let journal = run.output.as_ref().map(|folder| Journal::open(folder, &data, about)).transpose()?;
        let progress = context.progress;
        let search = protocol::Search {
            data: &data,
            attack: &examples(&unknown, "attack delays")?,
            base: run.base(),
            trials: run.trials,
            retrainings: run.retrainings,
            exact: run.exact,
            scheduler: profiling::scheduler(memory, run.at_once, context),
            journal: journal.as_ref(),
            start: &|stage, epochs| {
                progress.start(&format!("Model {model}, desync {desync}: {stage}"), epochs)
            },
            advance: &|epochs| progress.advance(epochs),
        };
        let (cells, recalled) = search.run(&wanted)?;
        resumed += recalled;
        table.extend(cells.into_iter().map(|cell| {
            let median = cell.median().and_then(|median| Some((&median.recipe, median.attack.as_ref()?)));
            let file =
                journal.as_ref().zip(median).map(|(journal, (recipe, _))| journal.network_path(recipe));
            Entry {
                desync,
                model,
                traces_to_disclosure: median.and_then(|(_, attack)| attack.traces_to_disclosure),
                file,
                cell,
            }
        }));
    }
    Ok(Searched {
        format: 1,
        run: run.clone(),
        profiling_traces: known.rows.traces(),
        attack_traces: unknown.rows.traces(),
        samples,
        axis: profiled.axis,
        preprocessing: profiled.steps.clone(),
        gpu,
        seconds: started.elapsed().as_secs_f64(),
        resumed,
        table,
        notes,
    })
}
