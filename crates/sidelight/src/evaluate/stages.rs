//! Two stages: explore everything on some traces, and confirm the few best hypotheses on the rest.

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_xoshiro::Xoshiro256PlusPlus;
use serde::Serialize;
use sidelight_detect::{Candidate, Cause, Finding, Hit, Outcome};
use sidelight_traces::Capture;

use super::assurance::{Procedure, effect_bound};
use super::{Assurance, Correction, Evaluation, Run};
use crate::{Context, Result};

const CANDIDATES: usize = 10;

/// How the traces were split, and what was carried over.
#[derive(Clone, Debug, Serialize)]
pub struct Stages {
    /// The traces that suggested the hypotheses.
    pub explored: usize,
    /// The traces that tested them.
    pub confirmed: usize,
    /// The hypotheses, with their statistics in the first stage.
    pub candidates: Vec<Candidate>,
}

/// The levels that a lone leak must reach: to be among the best of so many hypotheses, and then for its share of α.
pub(super) fn levels(alpha: f64, hypotheses: usize) -> [f64; 2] {
    [(CANDIDATES as f64 / hypotheses as f64).min(0.5) / 2.0, (2.0 * alpha / CANDIDATES as f64).min(0.5)]
}

/// Runs the tests with a level that lets about `wanted` hypotheses through by chance.
pub(super) fn explore(
    capture: &Capture,
    run: &Run,
    rows: Option<&[bool]>,
    wanted: usize,
    context: &Context,
) -> Result<Outcome> {
    let run =
        Run { correction: Some(Correction::Bonferroni), curves: false, stop_early: false, ..run.clone() };
    super::with_options(&run, context, |options| {
        super::run_tests(
            capture,
            &run,
            context,
            &sidelight_detect::Options { alpha: wanted as f64, rows, ..options },
        )
    })
}

/// The hits that nothing harmless explains, strongest first.
pub(super) fn promising(outcome: &Outcome) -> Vec<(&Finding, &Hit)> {
    let hits = outcome.findings[..outcome.chosen]
        .iter()
        .flat_map(|finding| finding.hits.iter().map(move |hit| (finding, hit)));
    let mut hits: Vec<_> = hits.filter(|(_, hit)| hit.cause == Cause::Secret).collect();
    hits.sort_by(|a, b| a.1.ln_p.total_cmp(&b.1.ln_p));
    hits
}

pub(super) fn two_stages(
    capture: &Capture,
    run: &Run,
    share: f64,
    offset: Option<&[f64]>,
    context: &Context,
) -> Result<Evaluation> {
    let traces = capture.traces.traces();
    let mut early: Vec<bool> = (0..traces).map(|row| (row as f64) < share * traces as f64).collect();
    early.shuffle(&mut Xoshiro256PlusPlus::seed_from_u64(run.seed));
    let first = explore(capture, run, Some(&early), CANDIDATES, context)?;
    let candidate = |(finding, hit): (&Finding, &Hit)| Candidate {
        test: finding.test,
        order: finding.order,
        variable: finding.variable.name.clone(),
        samples: hit.samples.clone(),
        statistic: hit.statistic,
    };
    let mut candidates: Vec<_> = promising(&first).into_iter().take(CANDIDATES).map(candidate).collect();
    let late: Vec<bool> = early.iter().map(|early| !early).collect();
    let mut second = super::with_options(run, context, |options| {
        super::run_tests(
            capture,
            run,
            context,
            &sidelight_detect::Options { rows: Some(&late), only: Some(&candidates), offset, ..options },
        )
    })?;

    let all = first.traces + second.traces;
    let each = Run { power: run.power.sqrt(), ..run.clone() };
    let assure = |outcome: &Outcome, level: f64| {
        let weakest = outcome.findings[..outcome.chosen]
            .iter()
            .filter_map(|finding| finding.weakest.as_ref())
            .collect();
        Procedure { run: &each, weakest, level: &|_| level }.assurance(all)
    };
    let [to_explore, to_confirm] =
        levels(run.alpha, (CANDIDATES as f64 / first.family.level).round() as usize);
    let [one, two] = [assure(&first, to_explore), assure(&second, to_confirm)];
    let assurance = Assurance {
        detectable_effect: one.detectable_effect.zip(two.detectable_effect).map(|(one, two)| one.max(two)),
        power_at_effect: one.power_at_effect.zip(two.power_at_effect).map(|(one, two)| one * two),
        traces_needed: one.traces_needed.zip(two.traces_needed).map(|(one, two)| one.max(two)),
        effect_bound: effect_bound(
            &second.findings[..second.chosen],
            run.alpha,
            first.family.level / CANDIDATES as f64,
        ),
    };
    for (confirmed, explored) in second.findings.iter_mut().zip(&first.findings) {
        (confirmed.hypotheses, confirmed.missed_varying) =
            (explored.hypotheses, confirmed.missed_varying || explored.missed_varying);
    }
    candidates
        .iter_mut()
        .flat_map(|candidate| &mut candidate.samples)
        .for_each(|sample| *sample = capture.axis.position(*sample));
    let stages =
        Stages { explored: first.traces, confirmed: std::mem::replace(&mut second.traces, all), candidates };
    Ok(Evaluation { stages: Some(stages), ..Evaluation::new(capture, run, second, assurance)? })
}
