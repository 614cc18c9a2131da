//! Power for the very tests that `evaluate` would run.

use sidelight_stats::power::Family;
use sidelight_traces::Capture;

use super::solve::Model;
use super::{Method, Plan, family, require};
use crate::evaluate::{Correction, Forecast, Orders, Run};
use crate::{Context, Result};

pub(super) fn model(plan: &Plan, pilot: &Capture, context: &Context) -> Result<Model<'static>> {
    require(
        plan.correction != Some(Correction::Tvla) || plan.alpha.is_none(),
        "`evaluate` runs TVLA at its own threshold, so leave out --alpha",
    )?;
    let run = Run {
        goal: plan.goal.unwrap_or_default(),
        order: plan.order.map(|order| Orders(order..=order)),
        correction: plan.correction,
        seed: plan.seed,
        ..Run::default()
    };
    let forecast = Forecast::new(pilot, &run, context)?;
    // The verdict needs any one of the leaks to be found, and the first hit has no help from a stepwise rule.
    let stated = family(plan, Some(forecast.hypotheses))?;
    let notion = if stated.leaks > 1 { super::Notion::AtLeast(1) } else { plan.notion };
    let family = Family { correction: run.correction(), notion, ..stated };
    let mut notes = vec![format!(
        "Judged from {} pilot traces, for the weakest hypothesis, with an allowance for chance group sizes and for extremes that grow with the traces. Capture in the pilot's proportions.",
        forecast.pilot_traces
    )];
    if forecast.is_obstructed {
        notes.push("The pilot has samples that are not finite or could not be tested. If the real capture has them too, its verdict cannot be no-leak-found.".into());
    }
    notes.extend(pilot.notes.iter().cloned());
    let scope = forecast.scope.clone();
    let rates = move |traces, effect, alpha| {
        let family = Family { alpha, ..family };
        let alarm = if family.correction == Correction::Tvla { 0.5 * alpha * alpha } else { family.level() };
        Ok(family.independent(forecast.power(traces, effect, family.level()), alarm))
    };
    Ok(Model {
        method: Method::Like,
        family,
        scope,
        fewest_traces: 20.0,
        most_alpha: 0.5,
        rates: Box::new(rates),
        notes,
    })
}
