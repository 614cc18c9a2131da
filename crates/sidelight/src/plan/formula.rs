//! Power from the laws of the test statistics: in closed form, or by Porter's simulation.

use sidelight_stats::correction::Correction;
use sidelight_stats::power::{Draws, Family, Statistic};

use super::dependence::Dependence;
use super::effect::Measure;
use super::pilot::Pilot;
use super::solve::Model;
use super::{Method, Plan, Unknown, family, require, scope};
use crate::{Error, Result};

/// The statistics that a simulation may keep, and those that it may draw.
const MOST_KEPT: f64 = 5e7;
const MOST_DRAWN: f64 = 2e9;

/// A simulation keeps the null statistics that any α up to this could reject.
const MOST_SIMULATED_ALPHA: f64 = 0.5;

pub(super) fn closed_form(plan: &Plan, family: Family, measure: Measure) -> Model<'static> {
    let rates = move |traces, effect, alpha| {
        Ok(Family { alpha, ..family }.closed_form(measure.statistic, traces, measure.seen(effect)))
    };
    Model {
        method: Method::ClosedForm,
        family,
        scope: scope(plan),
        fewest_traces: measure.statistic.fewest_traces()
            * if family.correction == Correction::Tvla { 2.0 } else { 1.0 },
        most_alpha: 1.0 - 1e-9,
        rates: Box::new(rates),
        notes: Vec::new(),
    }
}

pub(super) fn model(
    plan: &Plan,
    measure: Measure,
    pilot: Option<&Pilot>,
    unknown: Unknown,
) -> Result<Model<'static>> {
    let is_t = matches!(measure.statistic, Statistic::T { .. });
    let read = if is_t { Dependence::read(plan, pilot)? } else { None };
    let family = family(plan, read.as_ref().map(|dependence| dependence.positions.len()))?;
    let dependent = is_t && plan.dependences_given() > 0 && family.points > 1;
    let mut model = closed_form(plan, family, measure);
    if !dependent && family.has_one_level() {
        if family.leaks > 1 {
            model.notes.push("The tests are taken to be independent. Adjacent samples seldom are, which lowers the chance of finding any leak.".into());
        }
        return Ok(model);
    }

    let widest = Family {
        alpha: if unknown == Unknown::Alpha { MOST_SIMULATED_ALPHA } else { family.alpha },
        ..family
    };
    require(
        widest.alpha <= MOST_SIMULATED_ALPHA,
        format!("a simulated plan needs an --alpha of {MOST_SIMULATED_ALPHA} at most"),
    )?;
    let (draws, points) = (plan.draws as f64, family.points as f64);
    let uncorrected =
        dependent && matches!(family.correction, Correction::None | Correction::Tvla | Correction::MaxT);
    let kept =
        draws * (2.0 * family.leaks as f64 + if uncorrected { 4.0 * widest.alpha * points } else { 0.0 });
    let too_large = "this simulation is too large: lower --draws, or use --correction bonferroni with independent points, which never overstates a lone leak's power";
    require(kept <= MOST_KEPT && (!dependent || draws * points <= MOST_DRAWN), too_large)?;
    // Max-T's levels are quantiles of the draws, so enough of them must lie beyond.
    let needs_tail = dependent && family.correction == Correction::MaxT;
    require(
        !needs_tail || unknown != Unknown::Alpha,
        "max-T with dependent points cannot be solved for α: give --alpha",
    )?;
    require(
        !needs_tail || draws * family.alpha >= 20.0,
        format!("max-T at this α needs --draws {} or more", (20.0 / family.alpha).ceil()),
    )?;

    let noise = if dependent {
        let stated =
            || Dependence::triangular(family.points, plan.correlation_length.unwrap_or(1), plan.seed);
        let dependence = read.map_or_else(stated, Ok)?;
        let leaking = leaking(plan, &dependence.positions, family.leaks)?;
        if plan.leak_at.is_empty() {
            let [first, last] =
                [leaking[0], leaking[family.leaks - 1]].map(|point| dependence.positions[point]);
            model.notes.push(format!(
                "The leaks are taken to be at samples {first}:{}; --leak-at moves them.",
                last + 1
            ));
        }
        Draws::dependent(&[widest], &leaking, plan.draws, &|rows| dependence.rows(rows))
    } else {
        Draws::independent(&widest, measure.statistic, plan.draws, plan.seed)
    };
    let rates = move |traces, effect, alpha| {
        Ok(noise.rates(&Family { alpha, ..family }, measure.statistic, traces, measure.seen(effect)))
    };
    Ok(Model { method: Method::Porter, most_alpha: widest.alpha, rates: Box::new(rates), ..model })
}

/// The indices of the points that leak.
fn leaking(plan: &Plan, positions: &[usize], leaks: usize) -> Result<Vec<usize>> {
    if plan.leak_at.is_empty() {
        return Ok((0..leaks).map(|leak| (positions.len() - leaks) / 2 + leak).collect());
    }
    let find = |sample: &usize| {
        positions.binary_search(sample).map_err(|_| {
            Error::Request(format!("--leak-at {sample}: there is no such sample, or it does not vary"))
        })
    };
    let mut points = plan.leak_at.iter().map(find).collect::<Result<Vec<_>>>()?;
    points.sort_unstable();
    require(points.is_sorted_by(|a, b| a < b), "--leak-at names a sample twice")?;
    Ok(points)
}
