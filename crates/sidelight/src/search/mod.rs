//! `search`: a random search for each network, leakage model, loss and misalignment, and the attack of each winner.

mod prepared;
mod spec;

use std::path::PathBuf;
use std::time::Instant;

use prepared::Prepared;
use serde::Serialize;
pub use sidelight_learn::search::{Cell, Family, Retraining, Share, Trainings, Trial};
use sidelight_targets::Model;
use sidelight_traces::{Capture, Pipeline, SampleAxis};
pub use spec::Search;

use crate::{Context, Result};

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
    let (attacked, profiling) = run.open()?;
    search_captures(run, &attacked, profiling.as_ref(), context)
}

/// Searches on captures as they stand. With no `profiling`, the first three quarters of `attacked` serve.
pub fn search_captures(
    run: &Search,
    attacked: &Capture,
    profiling: Option<&Capture>,
    context: &Context,
) -> Result<Searched> {
    search_finish(run, attacked, profiling, &Trainings::default(), context)
}

/// Trains one share of the next round that `done` lacks, and gives those trainings alone.
///
/// To spread a search over processes, merge every share into `done` until it is complete, and call [`search_finish`].
pub fn search_share(
    run: &Search,
    attacked: &Capture,
    profiling: Option<&Capture>,
    done: &Trainings,
    share: Share,
    context: &Context,
) -> Result<Trainings> {
    let (prepared, mut own) = (Prepared::new(run, attacked, profiling, context)?, Trainings::default());
    prepared.each_dataset(done, |_, _, search| search.share(&run.cells(), share, &mut own))?;
    Ok(own)
}

/// [`search_captures`], which trains only what `done` lacks.
pub fn search_finish(
    run: &Search,
    attacked: &Capture,
    profiling: Option<&Capture>,
    done: &Trainings,
    context: &Context,
) -> Result<Searched> {
    let (started, prepared, mut table) =
        (Instant::now(), Prepared::new(run, attacked, profiling, context)?, Vec::new());
    let resumed = prepared.each_dataset(done, |desync, model, search| {
        table.extend(search.run(&run.cells())?.into_iter().map(|cell| {
            let median = cell.median().and_then(|median| Some((&median.recipe, median.attack.as_ref()?)));
            let file = median.and_then(|(recipe, _)| search.journal.network_path(recipe));
            let traces_to_disclosure = median.and_then(|(_, attack)| attack.traces_to_disclosure);
            Entry { desync, model, traces_to_disclosure, file, cell }
        }));
        Ok(())
    })?;
    let profiled = prepared.known.usable.capture;
    Ok(Searched {
        format: 1,
        run: run.clone(),
        profiling_traces: prepared.known.rows.traces(),
        attack_traces: prepared.unknown.rows.traces(),
        samples: profiled.traces.samples(),
        axis: profiled.axis,
        preprocessing: profiled.steps.clone(),
        notes: prepared.notes(),
        gpu: prepared.gpu,
        seconds: started.elapsed().as_secs_f64(),
        resumed,
        table,
    })
}
