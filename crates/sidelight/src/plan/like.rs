//! Power for the very tests that `evaluate` would run.

use sidelight_stats::power::Family;
use sidelight_traces::Capture;

use super::solve::Model;
use super::{Method, Plan, family, require};
use crate::evaluate::{Correction, Forecast, Orders, Run};
use crate::{Context, Result};

/// Also gives the first group's share of the pilot, if it has two.
pub(super) fn model(
    plan: &Plan,
    pilot: &Capture,
    context: &Context,
) -> Result<(Model<'static>, Option<f64>)> {
    require(
        plan.correction != Some(Correction::Tvla) || plan.alpha.is_none(),
        "`evaluate` runs TVLA at its own threshold, so leave out --alpha",
    )?;
    let run = Run {
        goal: plan.goal.unwrap_or_default(),
        order: plan.order.map(|order| Orders(order..=order)),
        correction: plan.correction,
        leaks: plan.leaks.unwrap_or(1) as usize,
        windows: plan.windows.clone(),
        stop_early: plan.stop_early,
        two_stage: plan.two_stage,
        seed: plan.seed,
        ..Run::default()
    };
    let forecast = Forecast::new(pilot, &run, context)?;
    // The verdict needs any one of the leaks to be found, and the first hit has no help from a stepwise rule.
    let stated = family(plan, Some(forecast.hypotheses))?;
    let notion = if stated.leaks > 1 { super::Notion::AtLeast(1) } else { plan.notion };
    let family = Family { correction: run.correction(), notion, ..stated };
    let (traces, share) = (forecast.pilot_traces, forecast.share);
    let mut notes = vec![format!(
        "Judged from {traces} pilot traces, for the weakest hypothesis, with an allowance for chance group sizes and for extremes that grow with the traces."
    )];
    notes.extend(share.map(|share| {
        format!("Capture in the pilot's proportions: {:.1}% in the first group.", 100.0 * share)
    }));
    if plan.stop_early {
        notes.push("This is the most that the campaign takes under the stopping boundary. A larger leak ends it sooner.".into());
    }
    if forecast.is_obstructed {
        notes.push("The pilot has samples or pairs that are not finite or could not be tested. If the real capture has them too, its verdict cannot be no-leak-found.".into());
    }
    notes.extend(pilot.notes.iter().cloned());
    let scope = forecast.scope.clone();
    let rates = move |traces, effect, alpha| {
        let family = Family { alpha, ..family };
        let alarm = if family.correction == Correction::Tvla { 0.5 * alpha * alpha } else { family.level() };
        let each_leak = 1.0 - (1.0 - forecast.power(traces, effect, alpha)).powf(1.0 / family.leaks as f64);
        Ok(family.independent(each_leak, alarm))
    };
    let rates = Box::new(rates);
    Ok((
        Model { method: Method::Like, family, scope, fewest_traces: 20.0, most_alpha: 0.5, rates, notes },
        share,
    ))
}
