//! `merge`: one verdict on the saved states of several rigs.

use std::path::{Path, PathBuf};

use super::{Correction, Evaluation, Orders, Run, State, TestName};
use crate::{Context, Result};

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
    /// t or anova [default: t for two groups, else anova]
    #[arg(
        long = "test",
        value_enum,
        value_delimiter = ',',
        hide_possible_values = true,
        value_name = "TEST"
    )]
    pub tests: Vec<TestName>,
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
    let Merge { correction, alpha, effect, power, stop_early, curves, .. } = *spec;
    let mut run = Run {
        tests: spec.tests.clone(),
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
    combine(&run, spec.output.as_deref(), context)
}

/// The verdict on the states that stand in place of the run's traces, as they do in the result of a merge.
pub(super) fn combine(run: &Run, output: Option<&Path>, context: &Context) -> Result<Evaluation> {
    let paths = &run.data.traces;
    output.iter().try_for_each(|output| crate::data::check_not_input(output, paths))?;
    let mut all = State::new(run)?;
    for path in paths {
        all.join(State::load(path)?).map_err(|cause| sidelight_traces::Error::file(path, cause))?;
    }
    all.set_run(run)?;
    let evaluation = all.evaluate(context)?;
    output.iter().try_for_each(|output| all.save(output))?;
    Ok(Evaluation { inputs: paths.clone(), ..evaluation })
}
