//! The power of any test, by running it on simulated captures.

use std::ops::Range;
use std::sync::Arc;

use ndarray::Array2;
use rand::SeedableRng;
use rand::distr::Distribution;
use rand_distr::weighted::WeightedAliasIndex;
use rand_xoshiro::Xoshiro256PlusPlus;
use rayon::prelude::*;
use sidelight_simulate::{Device, HexBlock, Inputs, Leakage, Planted, Simulation, Source};
use sidelight_stats::correction::Correction;
use sidelight_stats::law::Law;
use sidelight_stats::power::effect::{MaskedBit, cohens_d};
use sidelight_stats::power::{Errors, Family, Rates};
use sidelight_stats::root;
use sidelight_targets::aes::INVERSE_SBOX;
use sidelight_traces::{Batch, Capture};

use super::effect::{Measure, read_json};
use super::formula::closed_form;
use super::pilot::Pilot;
use super::solve::Model;
use super::{Method, Plan, family, require};
use crate::evaluate::{Orders, Run, TestName, evaluate_capture};
use crate::{Context, Error, Result};

/// The samples that one estimate of power may simulate: about a minute. A trace costs as much as 30 more.
const MOST_SAMPLES: f64 = 1e10;

pub(super) fn model<'a>(
    plan: &'a Plan,
    measure: Measure,
    pilot: Option<&Pilot>,
    context: &'a Context,
) -> Result<Model<'a>> {
    require(
        plan.covariance.is_none(),
        "simulated captures take --correlation-length or --pilot, not --covariance",
    )?;
    require(plan.test != TestName::Tuples, "--test tuples has a formula, and is not simulated")?;
    require(
        plan.correction != Some(Correction::Tvla) || plan.alpha.is_none(),
        "`detect` runs TVLA at its own threshold, so leave out --alpha",
    )?;
    if let Some(pilot) = pilot {
        return resampled(plan, measure, pilot, context);
    }
    let given = plan.truth.as_deref().map(|path| {
        let device = serde_json::from_value::<Device>(read_json(path)?["device"].take());
        device.map_err(|cause| {
            Error::from(sidelight_traces::Error::file(
                path,
                format!("this is no truth file of `simulate`: {cause}"),
            ))
        })
    });
    let given = given.transpose()?;
    let family = match &given {
        Some(device) => {
            let leaks = findable(&Simulation::new(device)?, plan).len();
            require(leaks > 0, "this device leaks nothing that the test could find")?;
            family(&Plan { leaks: Some(leaks as u64), ..plan.clone() }, Some(device.samples.max(leaks)))?
        }
        None => family(plan, None)?,
    };
    let rates = move |traces: f64, effect, alpha| {
        let device = given.clone().map_or_else(|| with_effect(plan, &family, effect), Ok)?;
        let device = Device { traces: traces as usize, attack_traces: 0, ..device };
        affordable(plan, traces, device.samples as f64 + 30.0)?;
        context.progress.start(&format!("Simulating {traces} traces"), plan.runs as u64);
        let silent =
            Context { progress: &(), memory: context.memory / rayon::current_num_threads(), ..*context };
        let run = |index: usize| {
            let seed = plan.seed.rotate_left(32) ^ index as u64;
            let counts = once(plan, Family { alpha, ..family }, &Device { seed, ..device.clone() }, &silent);
            context.progress.advance(1);
            counts
        };
        // One run for each thread at a time: left to steal work, a waiting thread would pile runs up in memory.
        let mut counts = Vec::new();
        for runs in Vec::from_iter(0..plan.runs).chunks(rayon::current_num_threads()) {
            counts.extend(runs.par_iter().map(|&index| run(index)).collect::<Result<Vec<_>>>()?);
        }
        Ok(family.tally(&counts))
    };
    let fewest_traces = (2.0 * measure.statistic.fewest_traces()).max(20.0);
    Ok(Model {
        method: Method::Trial,
        rates: Box::new(rates),
        most_alpha: 0.5,
        fewest_traces,
        ..closed_form(plan, family, measure)
    })
}

fn affordable(plan: &Plan, traces: f64, samples: f64) -> Result<()> {
    let advice = "lower --runs or --points, or check that the test can see this leak at all";
    require(
        plan.runs as f64 * traces * samples <= MOST_SAMPLES,
        format!("{} captures of {traces} traces are too many to simulate: {advice}", plan.runs),
    )
}

/// A device with an effect at its leaks: a shifted mean, or above order 1 a masked bit.
fn with_effect(plan: &Plan, family: &Family, effect: f64) -> Result<Device> {
    let (block, order, share) = (plan.dimension.unwrap_or(1), plan.order(), plan.share);
    require(plan.test != TestName::Pairs, "to simulate --test pairs, give a device with --truth")?;
    require(
        plan.test != TestName::Anova || plan.classes == Some(2),
        "to simulate the F-test on many classes, give a device with --truth",
    )?;
    let effect = if plan.test == TestName::Anova { 2.0 * effect } else { effect };
    let correlation_length = plan.correlation_length.unwrap_or(1);
    let quiet = Device {
        share,
        correlation_length,
        bits: 12,
        ..Device::quiet(0, family.points.saturating_mul(block))
    };
    require(
        quiet.samples as f64 * plan.runs as f64 * 20.0 <= MOST_SAMPLES,
        "there are too many --points to simulate whole captures",
    )?;
    if order == 1 {
        let leaking = if plan.isolated { None } else { Some(plan.leaking_samples.unwrap_or(1)) };
        let leaking =
            leaking.ok_or_else(|| Error::Request("--isolated has a formula, and is not simulated".into()))?;
        let first = (family.points - family.leaks) / 2;
        let samples = (first..first + family.leaks).flat_map(|point| point * block..point * block + leaking);
        return Ok(Device { planted: samples.map(|sample| Planted { sample, effect }).collect(), ..quiet });
    }
    require(family.leaks <= 16, "above order 1 a simulated device has 16 leaks at most, one for each byte")?;
    let snr = MaskedBit { order, bits: 1, share }.snr(effect);
    let [fixed, second_fixed] = [0, 1].map(|output: usize| HexBlock([INVERSE_SBOX[output]; 16]));
    Ok(Device {
        snr: snr.ok_or_else(|| {
            Error::Request(format!("no masked bit has an effect as large as {effect} at order {order}"))
        })?,
        inputs: Inputs::FixedVsFixed,
        fixed,
        second_fixed,
        key: HexBlock([0; 16]),
        bytes: (0..family.leaks).collect(),
        leakage: Leakage::Weighted,
        weights: vec![1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
        masks: order - 1,
        width: 1,
        ..quiet
    })
}

/// The samples of each leak that the test should find. A test of means cannot see an effect of zero.
fn findable(simulation: &Simulation, plan: &Plan) -> Vec<Range<usize>> {
    use TestName::{Anova, D, Hc, Hotelling, Rho, T};
    let of_means = plan.order() == 1 && matches!(plan.test, T | Anova | Rho | Hotelling | D | Hc);
    let truth = simulation
        .truth()
        .into_iter()
        .filter(|leak| !matches!(leak.source, Source::Plaintext | Source::Mask));
    let mut leaks: Vec<_> =
        truth.filter(|leak| !of_means || leak.effect != Some(0.0)).map(|leak| leak.samples).collect();
    if let Some(block) = plan.dimension {
        leaks.dedup_by_key(|leak| leak.start / block);
    }
    leaks
}

fn detection(plan: &Plan, family: Family, seed: u64) -> Run {
    Run {
        tests: vec![plan.test],
        order: plan.order.map(|order| Orders(order..=order)),
        block: plan.dimension,
        correction: Some(family.correction),
        alpha: family.alpha,
        // The verdict is not read, so any valid power will do.
        power: 0.5 * (1.0 + family.alpha),
        keep_repeats: true,
        seed,
        ..Run::default()
    }
}

/// The leaks found and the false alarms in one capture.
fn once(plan: &Plan, family: Family, device: &Device, context: &Context) -> Result<(usize, usize)> {
    let simulation = Arc::new(Simulation::new(device)?);
    let (mut capture, mut run) =
        (simulation.capture(0..device.traces)?, detection(plan, family, device.seed));
    if device.inputs == Inputs::Random {
        (run.targets, run.bytes) = (simulation.target().parse().into_iter().collect(), device.bytes.clone());
    } else {
        (capture.plaintext, capture.ciphertext, capture.key) = (None, None, None);
    }
    let evaluation = evaluate_capture(&capture, &run, context)?;
    let hits: Vec<_> = evaluation
        .tests
        .iter()
        .flat_map(|test| &test.hits)
        .filter(|hit| hit.explained_by.is_none())
        .collect();
    let touches = |samples: &[usize], leak: &Range<usize>| samples.iter().any(|sample| leak.contains(sample));
    let found = findable(&simulation, plan)
        .iter()
        .filter(|leak| hits.iter().any(|hit| touches(&hit.samples, leak)))
        .count();
    let truth = simulation.truth();
    Ok((
        found,
        hits.iter().filter(|hit| !truth.iter().any(|leak| touches(&hit.samples, &leak.samples))).count(),
    ))
}

/// Power in a pilot's own noise. Each group draws from one sample's values, tilted so that the score differs by the effect.
fn resampled<'a>(plan: &'a Plan, measure: Measure, pilot: &Pilot, context: &'a Context) -> Result<Model<'a>> {
    require(
        plan.test == TestName::T && plan.truth.is_none(),
        "a pilot's noise can be simulated for --test t only",
    )?;
    let family = family(plan, plan.points.is_none().then(|| pilot.positions().len()))?;
    require(
        family.has_one_level() && family.correction != Correction::Tvla,
        "with a pilot's noise, use --correction bonferroni, sidak or none",
    )?;
    let (position, law) = pilot.least_normal(plan.order())?;
    let rates = move |traces: f64, effect, alpha| {
        affordable(plan, traces, 5.0)?;
        let (family, groups) = (Family { alpha, ..family }, tilted(&law, plan, effect)?);
        let labels = Device { share: plan.share, seed: plan.seed, ..Device::quiet(traces as usize, 1) }
            .capture()?
            .labels;
        let column = |index: usize| {
            let mut random = Xoshiro256PlusPlus::seed_from_u64(plan.seed.rotate_left(32) ^ index as u64);
            Vec::from_iter(
                labels[0]
                    .classes
                    .iter()
                    .map(|&group| law.values()[groups[group as usize].sample(&mut random)] as f32),
            )
        };
        // Each run is one column, tested without correction at the family's level.
        let (run, mut found) = (detection(plan, Family::single(family.level()), plan.seed), 0);
        context.progress.start(&format!("Simulating {traces} traces"), plan.runs as u64);
        for runs in Vec::from_iter(0..plan.runs).chunks((context.memory / 64 / traces as usize).max(1)) {
            let columns: Vec<_> = runs.par_iter().map(|&index| column(index)).collect();
            let samples =
                Array2::from_shape_fn((traces as usize, runs.len()), |(row, run)| columns[run][row]);
            let capture = Capture { labels: labels.clone(), ..Capture::new(Batch::from(samples)) };
            found += evaluate_capture(&capture, &run, &Context { progress: &(), ..*context })?.tests[0]
                .leaks
                .len();
            context.progress.advance(runs.len() as u64);
        }
        let (hit, runs) = (found as f64 / plan.runs as f64, plan.runs as f64);
        let (at, error) = (
            |hit: f64| family.independent(hit.clamp(0.0, 1.0), family.level()),
            (runs * hit * (1.0 - hit) + 1.0).sqrt() / runs,
        );
        let errors =
            Errors { power: 0.5 * (at(hit + error).power - at(hit - error).power), ..Errors::default() };
        Ok(Rates { errors: Some(errors), ..at(hit) })
    };
    let note = format!(
        "The noise is that of sample {position} in {} pilot traces, whose score has the heaviest tails. Tails beyond the pilot's own are missed, and error rates are nominal.",
        pilot.traces()
    );
    Ok(Model {
        method: Method::Trial,
        rates: Box::new(rates),
        most_alpha: 0.5,
        notes: vec![note],
        ..closed_form(plan, family, measure)
    })
}

/// Each group's weights on the law's values. Mixed in their shares they give the law again, unless a weight reaches zero.
fn tilted(law: &Law, plan: &Plan, effect: f64) -> Result<[WeightedAliasIndex<f64>; 2]> {
    let unreachable =
        || Error::Request(format!("the pilot's noise cannot carry an effect as large as {effect}"));
    let score = law.score(plan.order()).ok_or_else(unreachable)?;
    let groups = |tilt: f64| {
        let weights = |side: f64| {
            score.values().iter().map(|score| (1.0 + side * tilt.min(1e6) * score).max(0.0)).collect()
        };
        [1.0 - plan.share, -plan.share].map(|side| Law::new(score.values().to_vec(), weights(side)))
    };
    let excess = |tilt| {
        let [first, second] = groups(tilt);
        cohens_d(&first, &second, plan.share) - effect
    };
    let tilt =
        Some(root::positive(excess, effect, 1e-6)).filter(|tilt| tilt.is_finite()).ok_or_else(unreachable)?;
    let [first, second] = groups(tilt)
        .map(|group| WeightedAliasIndex::new(group.weights().to_vec()).map_err(|_| unreachable()));
    Ok([first?, second?])
}
