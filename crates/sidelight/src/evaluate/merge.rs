//! `merge`: one verdict on the saved states of several rigs.

use std::path::PathBuf;

use super::{Correction, Evaluation, Orders, Run, State};
use crate::{Context, Error, Result};

// What to merge. A doc comment here would replace the command's help.
#[allow(missing_docs)]
#[derive(Clone, Debug, clap::Args)]
pub struct Merge {
    /// States that `evaluate --save-state` wrote
    #[arg(value_name = "STATES", required = true)]
    pub states: Vec<PathBuf>,
    /// Save the merged state
    #[arg(short, long, value_name = "STATE")]
    pub output: Option<PathBuf>,
    /// The orders to test [default: all that the states hold]
    #[arg(long, value_name = "N")]
    pub order: Option<Orders>,
    /// Put the statistic and p-value at every sample into the JSON
    #[arg(long)]
    pub curves: bool,
    /// holm, bonferroni, sidak, bh, by or none [default: holm]
    #[arg(long, value_name = "NAME")]
    pub correction: Option<Correction>,
    /// The error rate of the whole run
    #[arg(long, default_value_t = Run::default().alpha, value_name = "P")]
    pub alpha: f64,
    /// The smallest leak that matters, as Cohen's d
    #[arg(long, default_value_t = Run::default().effect, value_name = "D")]
    pub effect: f64,
    /// How likely such a leak must be found before the verdict can be no-leak-found
    #[arg(long, default_value_t = Run::default().power, value_name = "P")]
    pub power: f64,
    /// Decide by the stopping boundary, so that more states may be added whatever the verdict
    #[arg(long)]
    pub stop_early: bool,
}

/// Combines the states of several rigs, and gives the verdict on all their traces.
pub fn merge(spec: &Merge, context: &Context) -> Result<Evaluation> {
    let mut states = spec.states.iter().map(|path| State::load(path).map(|state| (path, state)));
    let (_, mut all) = states.next().ok_or_else(|| Error::Request("no states are named".to_owned()))??;
    for state in states {
        let (path, state) = state?;
        all.merge(state).map_err(|cause| {
            sidelight_traces::Error::file(
                path,
                format!("this state cannot be added to those before it: {cause}"),
            )
        })?;
    }
    let Merge { correction, alpha, effect, power, stop_early, curves, .. } = *spec;
    let mut run = Run {
        order: spec.order.clone(),
        correction,
        alpha,
        effect,
        power,
        stop_early,
        curves,
        ..Run::default()
    };
    run.data.traces.clone_from(&spec.states);
    let mut evaluation = all.evaluate(&run, context)?;
    evaluation.inputs.clone_from(&spec.states);
    if let Some(output) = &spec.output {
        crate::data::check_not_input(output, &spec.states)?;
        all.save(output)?;
    }
    Ok(evaluation)
}
