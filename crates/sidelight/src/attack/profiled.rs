//! Attacks with templates or a network: each trace is scored once, and the scores add up.

use ndarray::{Array2, s};
use rayon::prelude::*;
use sidelight_attack::sets::Survey;
use sidelight_attack::{Orderings, Profile, Profiled, Scores, Subkey, Tally};
use sidelight_kernels::{read_in_parallel, spans};

use super::curves::{horizon, whole_rank};
use super::judge::Scored;
use super::models::Fitted;
use super::{Attack, Method, Race, Spec, Template, Usable};
use crate::{Context, Error, Result};

/// The growth from one count to the next, in the curves of the candidates and of the whole key.
const RACE_GROWTH: f64 = 1.1;
const KEY_GROWTH: f64 = 1.3;
/// The whole key's curve keeps every byte's totals, so it takes no more orderings than this.
const MOST_KEY_ORDERINGS: usize = 100;

fn check_fit(spec: &Spec, profiled: &Profiled, bytes: &[usize], samples: usize) -> Result<()> {
    let Profiled { target, model, axis, .. } = profiled;
    let refusal = if spec.targets.iter().any(|named| named != target)
        || spec.model.is_some_and(|named| named != *model)
    {
        format!("the model predicts {target} as {model}: leave out --target and --model")
    } else if let Some(byte) = bytes.iter().find(|byte| !profiled.bytes.contains(byte)) {
        format!("the model predicts bytes {:?}, and not byte {byte}", profiled.bytes)
    } else if samples != profiled.mean.len() {
        let (count, end) = (profiled.mean.len(), axis.position(profiled.mean.len()));
        format!(
            "the model takes {count} samples ({}:{end} of its profiling traces), and these traces have {samples}: choose as many with --samples",
            axis.first
        )
    } else {
        return Ok(());
    };
    Err(Error::Request(refusal))
}

/// Names the samples at which the attack traces are unlike the profiling traces, beyond what chance or another key explains.
pub(crate) fn mismatch(profiled: &Profiled, survey: &Survey, usable: &Usable) -> Option<String> {
    let (deviation, traces) = (survey.deviation(), survey.traces as f64);
    let shift = |at: usize| (survey.mean[at] - profiled.mean[at]).abs() / profiled.deviation[at];
    let is_off = |&at: &usize| {
        let spread = deviation[at] / profiled.deviation[at];
        shift(at) > 1.0 + 6.0 / traces.sqrt() || spread > 3.0 || (traces >= 30.0 && spread < 1.0 / 3.0)
    };
    let varying = (0..deviation.len()).filter(|&at| profiled.deviation[at] > 0.0);
    let off: Vec<usize> = varying.clone().filter(is_off).collect();
    let worst = off
        .iter()
        .copied()
        .max_by(|&a, &b| shift(a).total_cmp(&shift(b)))
        .filter(|_| 20 * off.len() > varying.count())?;
    Some(format!(
        "Mismatch: the attack traces lie outside the profiled range at {} of {} samples. At sample {} they are \
         {:.3e} ± {:.1e}, and the profiling traces were {:.3e} ± {:.1e}. Check the gain, offset and alignment.",
        off.len(),
        deviation.len(),
        usable.capture.axis.position(worst),
        survey.mean[worst],
        deviation[worst],
        profiled.mean[worst],
        profiled.deviation[worst],
    ))
}

/// Traces × classes for each of the model's outputs that is `wanted`.
fn class_scores(
    profile: &dyn Profile,
    classes: usize,
    wanted: &[usize],
    usable: &Usable,
    context: &Context,
) -> Result<Vec<Array2<f32>>> {
    let (traces, samples) = (usable.traces.traces(), usable.traces.samples());
    let needed = traces * 4 * (wanted.len() * classes + 256);
    if needed > context.memory {
        return Err(Error::Request(format!(
            "the scores of {traces} traces need {} MB: raise --memory, or attack fewer --rows or bytes",
            needed.div_ceil(1_000_000)
        )));
    }
    let mut all = vec![Array2::zeros((traces, classes)); wanted.len()];
    context.progress.start("Scoring", traces as u64);
    for rows in spans(0..traces, ((4 << 20) / samples).min(4096)) {
        let outputs = profile.log_scores(&read_in_parallel(&*usable.traces, rows.clone(), 0..samples)?)?;
        all.iter_mut()
            .zip(wanted)
            .for_each(|(all, &output)| all.slice_mut(s![rows.clone(), ..]).assign(&outputs[output]));
        context.progress.advance(rows.len() as u64);
        usable.traces.release(rows);
    }
    Ok(all)
}

fn race(scores: &Scores, followed: usize) -> Race {
    let (mut race, counts) =
        (Race::default(), Orderings::default().counts(scores.view().nrows(), RACE_GROWTH));
    scores.accumulate(0.., &counts, |at, totals| {
        let mean = totals.iter().sum::<f64>() / totals.len() as f64;
        race.push(
            counts[at],
            &totals.iter().map(|total| (total - mean) / counts[at] as f64).collect::<Vec<_>>(),
            followed,
        );
    });
    race
}

/// Adds guessing entropy, and for curves the whole key's rank, over orderings of up to `length` traces.
fn reorder(
    attack: &mut Attack,
    parts: &[Scored],
    scores_of: impl Fn(usize) -> Scores,
    length: usize,
    context: &Context,
) {
    let (available, count) = (attack.traces, attack.run.orderings.unwrap_or(Orderings::default().count));
    let orderings = Orderings { count, seed: attack.run.seed, traces: Some(length) };
    let counts = orderings.counts(available, KEY_GROWTH);
    // Ordering × count × part.
    let mut totals = vec![
        vec![Vec::new(); counts.len()];
        if attack.run.curves { count.min(MOST_KEY_ORDERINGS) } else { 0 }
    ];
    context.progress.start("Reordering", parts.len() as u64);
    let guessing = parts.iter().enumerate().map(|(index, part)| {
        let scores = scores_of(index);
        totals.par_iter_mut().enumerate().for_each(|(ordering, totals)| {
            scores.accumulate(orderings.order(ordering, available), &counts, |at, sums| {
                totals[at].push(sums.to_vec())
            });
        });
        context.progress.advance(1);
        scores.guessing(part.followed(), &orderings)
    });
    attack.set_guessing(guessing.collect());
    let ranks: Vec<Vec<f64>> = totals
        .par_iter()
        .map(|totals| totals.iter().map(|scores| whole_rank(scores, parts)).collect())
        .collect();
    attack.key_curve =
        attack.run.curves.then(|| Tally { counts: &counts, ranks: &ranks, available }.key_curve());
}

pub fn attack(spec: &Spec, fitted: &Fitted, usable: &mut Usable, context: &Context) -> Result<Attack> {
    let (profile, profiled) = (fitted.profile(), fitted.profile().profiled());
    let bytes = spec.bytes_among(profiled.bytes.iter().copied());
    check_fit(spec, &profiled, &bytes, usable.traces.samples())?;
    usable.require(1)?;
    let (bytes, subkeys): (_, Vec<Subkey>) =
        usable.subkeys(&profiled.target, &bytes, !spec.bytes.is_empty())?;
    let outputs: Vec<usize> =
        bytes.iter().filter_map(|byte| profiled.bytes.iter().position(|own| own == byte)).collect();
    // A score of −∞ is no damage.
    let survey = if matches!(fitted, Fitted::Outside(_)) { None } else { Some(usable.mend()?) };
    let classes = class_scores(profile, profiled.model.classes(), &outputs, usable, context)?;
    let scores_of = |index: usize| subkeys[index].scores(classes[index].view(), profiled.model, 0);

    let (mut parts, mut races, mut information) = (Vec::new(), Vec::new(), Vec::new());
    for (index, subkey) in subkeys.iter().enumerate() {
        let (scores, truth) = (scores_of(index), subkey.truth.map(usize::from));
        let part =
            Scored { byte: subkey.key_byte, truth, scores: scores.totals(), evidence: scores.evidence() };
        races.push(race(&scores, part.followed()));
        information.push(truth.map(|truth| scores.perceived_information(truth)));
        parts.push(part);
    }
    let mut attack = Attack::new(spec, usable, usable.judge(Some(&profiled.target), &parts, 1));
    attack.model = Some(profiled.model);
    attack.warnings.extend(survey.and_then(|survey| mismatch(&profiled, &survey, usable)));
    attack
        .recovery
        .bytes
        .iter_mut()
        .zip(information)
        .for_each(|(byte, information)| byte.perceived_information = information);
    match fitted {
        Fitted::Outside(_) => {}
        Fitted::Network(_) => attack.method = Method::Network,
        Fitted::Templates(templates) => {
            (attack.method, attack.profiling_traces) = (Method::Template, Some(templates.traces));
            for (byte, &output) in attack.recovery.bytes.iter_mut().zip(&outputs) {
                let (lda, snr) = (&templates.bytes[output], templates.snr[output]);
                let points = lda.points.iter().map(|&point| attack.axis.position(point)).collect();
                byte.template = Some(Template { points, dimensions: lda.projection.ncols(), snr });
            }
        }
    }
    let length = horizon(&races, attack.traces);
    attack.set_races(races);
    if usable.capture.key.is_some() {
        reorder(&mut attack, &parts, scores_of, length, context);
        if attack.traces_to_disclosure.is_none() && length < attack.traces {
            reorder(&mut attack, &parts, scores_of, usable.rows.len(), context);
        }
    }
    Ok(attack)
}
