//! `plan`: how many traces a fair trial takes, before any are captured.
//!
//! ```
//! use sidelight::plan::{Plan, plan};
//!
//! let question = Plan { effect: Some(0.04), power: Some(0.8), ..Plan::default() };
//! assert_eq!(plan(&question, &Default::default())?.traces, 19_623);
//! # Ok::<(), sidelight::Error>(())
//! ```

pub(crate) mod dependence;
mod effect;
mod formula;
mod like;
pub(crate) mod normality;
mod pilot;
mod result;
mod schedule;
mod solve;
mod spec;
mod trial;

pub use normality::{Convergence, Normality};
pub use result::{Analysis, Hypotheses, Method, Planned, Point, Unknown};
use sidelight_stats::correction::Correction;
pub use sidelight_stats::power::{Errors, Notion, Rates};
use sidelight_stats::power::{Family, Statistic};
pub use spec::Plan;

use self::effect::Measure;
use self::pilot::Pilot;
use self::solve::Model;
use crate::data::check_not_input;
use crate::evaluate::{Run, TestName};
use crate::{Context, Error, Result};

/// A loss of power that is worth a mention.
const VISIBLE_LOSS: f64 = 0.005;

/// Answers the question that `run` asks, and writes the schedule if it names one.
pub fn plan(run: &Plan, context: &Context) -> Result<Planned> {
    run.check()?;
    run.output.as_deref().map(|path| schedule::check(path, run)).transpose()?;
    let pilot = Pilot::open(run)?;
    let like = run.is_like().then(|| run.like.open()).transpose()?;
    for capture in like.iter().chain(pilot.as_ref().map(|pilot| &pilot.capture)) {
        run.output.as_deref().map(|path| check_not_input(path, &capture.inputs)).transpose()?;
    }
    let mut share = run.share;
    let mut planned = match question(run)? {
        Some(unknown) => {
            let measure = Measure::new(run)?;
            let model = match &like {
                Some(capture) => {
                    let (model, pilots) = like::model(run, capture, context)?;
                    require(
                        pilots.is_some() || run.output.is_none(),
                        "a schedule is of two groups, which the pilot does not have",
                    )?;
                    share = pilots.unwrap_or(share);
                    model
                }
                None if run.is_trial() => trial::model(run, measure, pilot.as_ref(), context)?,
                None => formula::model(run, measure, pilot.as_ref(), unknown)?,
            };
            analyse(run, measure, model, unknown)?
        }
        None => Planned::new(run, run.traces.unwrap_or(0)),
    };
    if run.normality {
        planned.normality = Some(normality::study(run, planned.traces, pilot.as_ref())?);
    }
    if let Some(path) = &run.output {
        schedule::write(path, &Plan { share, ..run.clone() }, planned.traces, context)?;
        planned.schedule = Some(path.clone());
    }
    Ok(planned)
}

/// The quantity that was left out, or none if the traces alone are enough for what was asked.
fn question(plan: &Plan) -> Result<Option<Unknown>> {
    let unknown = match (plan.traces.is_some(), plan.effects_given() > 0, plan.power.is_some()) {
        (false, true, true) => Unknown::Traces,
        (true, false, true) => Unknown::Effect,
        (true, true, false) => Unknown::Power,
        (true, true, true) => Unknown::Alpha,
        // A verdict has its own default effect and power.
        (false, ..) if plan.is_like() => Unknown::Traces,
        (true, ..) if plan.is_like() => Unknown::Power,
        (true, ..) if plan.normality || plan.output.is_some() => return Ok(None),
        _ => {
            return Err(Error::Request(
                "give two of --traces, --effect and --power to get the third, or all three to get α".into(),
            ));
        }
    };
    if unknown == Unknown::Alpha {
        require(
            plan.alpha.is_none(),
            "nothing is left to solve for: leave out one of --traces, --effect, --power and --alpha",
        )?;
        require(plan.adversary.is_none(), "an adversary's effect depends on α, so α cannot be solved for")?;
        let runs_tvla = plan.correction == Some(Correction::Tvla) && (plan.is_like() || plan.is_trial());
        require(!runs_tvla, "`detect` runs TVLA at its own threshold, so α cannot be solved for")?;
    } else if let Some(power) = plan.power {
        let alpha = alpha(plan);
        require(
            power > alpha,
            format!(
                "--power {power} is not above α = {alpha}: a test rejects that often with no leak at all"
            ),
        )?;
    }
    Ok(Some(unknown))
}

fn alpha(plan: &Plan) -> f64 {
    let usual = if plan.correction == Some(Correction::Tvla) { Correction::Tvla } else { Correction::None };
    plan.alpha.unwrap_or(usual.first_level(0.05, 1))
}

/// The family that the flags state. `known_points` is its size, if a file gives that.
fn family(plan: &Plan, known_points: Option<usize>) -> Result<Family> {
    let stated = plan.points.map(|points| points as usize);
    let points = known_points.or(stated).unwrap_or(1);
    require(
        stated.is_none_or(|stated| stated == points),
        format!("the file has {points} samples that vary, so leave out --points"),
    )?;
    let leaks = plan.leaks.map_or(plan.leak_at.len().max(1), |leaks| leaks as usize);
    require(
        plan.leak_at.is_empty() || plan.leak_at.len() == leaks,
        format!("--leak-at must name {leaks} samples, as --leaks says"),
    )?;
    require(
        leaks <= points,
        format!("there cannot be more leaks ({leaks}) than points ({points}): raise --points"),
    )?;
    if let Notion::AtLeast(found) = plan.notion {
        require(
            found <= leaks,
            format!("--notion {found} asks to find more leaks than there are ({leaks})"),
        )?;
    }
    Ok(Family {
        points,
        leaks,
        correction: plan.correction.unwrap_or(Correction::Bonferroni),
        alpha: alpha(plan),
        notion: plan.notion,
    })
}

fn scope(plan: &Plan) -> String {
    match plan.test {
        TestName::T => format!("t-test at order {}", plan.order()),
        TestName::Hotelling if plan.truth.is_none() => {
            format!("Hotelling's T² in dimension {}", plan.dimension.unwrap_or(1))
        }
        TestName::Anova if plan.truth.is_none() => {
            format!("F-test on {} classes", plan.classes.unwrap_or(256))
        }
        other => format!("{other:?} test").to_lowercase(),
    }
}

fn analyse(plan: &Plan, measure: Measure, model: Model, unknown: Unknown) -> Result<Planned> {
    let (alpha, verdict) = (model.family.alpha, Run::default());
    let power = plan.power.unwrap_or(verdict.power);
    let effect =
        measure.stated(plan, alpha)?.unwrap_or(if plan.truth.is_some() { f64::NAN } else { verdict.effect });
    let fewest = model.fewest_traces;
    require(
        plan.traces.is_none_or(|traces| traces as f64 >= fewest),
        format!("this test needs {fewest} traces at least"),
    )?;
    let mut start =
        Point { traces: plan.traces.unwrap_or(100) as f64, effect, alpha, rates: Rates::default() };
    if matches!(model.method, Method::Porter | Method::Trial) && plan.truth.is_none() {
        // The formula's answer is near, which saves most of the simulations.
        start =
            formula::closed_form(plan, model.family, measure).solve(start, unknown, power).unwrap_or(start);
    }
    let point = model.solve(start, unknown, power)?;

    let (family, effect) =
        (Family { alpha: point.alpha, ..model.family }, Some(point.effect).filter(|effect| !effect.is_nan()));
    let exact_power = match (measure.statistic, model.method) {
        (Statistic::T { share, variance_ratio, exact: false }, Method::ClosedForm | Method::Porter) => {
            let by = |exact| {
                family
                    .closed_form(Statistic::T { share, variance_ratio, exact }, point.traces, point.effect)
                    .power
            };
            Some(by(false) - by(true))
                .filter(|&loss| loss > VISIBLE_LOSS)
                .map(|loss| (point.rates.power - loss).max(0.0))
        }
        _ => None,
    };
    let Family { correction, points: hypotheses, leaks, notion, .. } = family;
    let analysis = Analysis {
        effect,
        alpha: point.alpha,
        power: plan.power.unwrap_or(point.rates.power),
        solved: unknown,
        standard_error: model.standard_error(point, unknown)?,
        method: model.method,
        family: Hypotheses { correction, hypotheses, leaks, notion, level: family.level() },
        rates: point.rates,
        snr: effect.and_then(|effect| effect::snr(plan, effect)),
        difference: effect.zip(effect::pooled_deviation(plan)).map(|(effect, deviation)| effect * deviation),
        mahalanobis: effect.zip(measure.distance).map(|(effect, distance)| effect * distance),
        exact_power,
        by_traces: model.curve(point, Unknown::Traces)?,
        by_effect: model.curve(point, Unknown::Effect)?,
        scope: model.scope,
    };
    Ok(Planned { analysis: Some(analysis), notes: model.notes, ..Planned::new(plan, point.traces as u64) })
}

impl Planned {
    fn new(plan: &Plan, traces: u64) -> Self {
        Self {
            format: 1,
            traces,
            analysis: None,
            normality: None,
            schedule: None,
            notes: Vec::new(),
            run: plan.clone(),
        }
    }
}

fn require(condition: bool, otherwise: impl Into<String>) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::Request(otherwise.into())) }
}
