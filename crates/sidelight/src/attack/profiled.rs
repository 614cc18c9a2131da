//! Attacks with templates or a network: each trace is scored once, and the scores add up.

use rayon::prelude::*;
use sidelight_attack::sets::Survey;
use sidelight_attack::{Orderings, Profiled, Scores, Subkey, Tally};

use super::curves::{horizon, whole_rank};
use super::judge::Scored;
use super::models::Fitted;
use super::scorer::Scorer;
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
    let (deviation, traces) = (&survey.deviation, survey.traces as f64);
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

fn race(scores: &Scores, followed: usize) -> Race {
    let (mut race, counts) = (Race::default(), Orderings::default().counts(scores.traces(), RACE_GROWTH));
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
fn reorder(attack: &mut Attack, parts: &[Scored], scorer: &mut Scorer, length: usize) -> Result<()> {
    let (available, count) = (attack.traces, attack.run.orderings.unwrap_or(Orderings::default().count));
    let orderings = Orderings { count, seed: attack.run.seed, traces: Some(length) };
    let counts = orderings.counts(available, KEY_GROWTH);
    // Ordering × count × part.
    let mut totals = vec![
        vec![Vec::new(); counts.len()];
        if attack.run.curves { count.min(MOST_KEY_ORDERINGS) } else { 0 }
    ];
    let (progress, mut guessing) = (scorer.context.progress, Vec::new());
    scorer.each_group(|first, group| {
        progress.start("Reordering", group.len() as u64);
        totals.par_iter_mut().enumerate().for_each(|(ordering, totals)| {
            let order = orderings.order(ordering, available);
            for scores in group {
                scores.accumulate(order.iter().copied(), &counts, |at, sums| totals[at].push(sums.to_vec()));
            }
        });
        for (scores, part) in group.iter().zip(&parts[first..]) {
            guessing.push(scores.guessing(part.followed(), &orderings));
            progress.advance(1);
        }
    })?;
    attack.set_guessing(guessing);
    let ranks: Vec<Vec<f64>> = totals
        .par_iter()
        .map(|totals| totals.iter().map(|scores| whole_rank(scores, parts)).collect())
        .collect();
    attack.key_curve =
        attack.run.curves.then(|| Tally { counts: &counts, ranks: &ranks, available }.key_curve());
    Ok(())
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
    let survey = if matches!(fitted, Fitted::Outside(_)) { None } else { Some(usable.mend(context.memory)?) };
    let (set, model) = (usable.traces.clone(), profiled.model);
    let mut scorer =
        Scorer { profile, model, outputs: &outputs, subkeys: &subkeys, set: &*set, context, held: None };

    let mut judged = Vec::new();
    scorer.each_group(|first, group| {
        judged.par_extend(group.par_iter().zip(&subkeys[first..]).map(|(scores, subkey)| {
            let truth = subkey.truth.map(usize::from);
            let part = Scored {
                byte: subkey.key_byte,
                truth,
                scores: scores.totals().to_vec(),
                evidence: scores.evidence(),
            };
            let race = race(scores, part.followed());
            (part, race, truth.map(|truth| scores.perceived_information(truth)))
        }));
    })?;
    let (parts, races, information): (Vec<_>, Vec<_>, Vec<_>) = judged.into_iter().collect();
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
        reorder(&mut attack, &parts, &mut scorer, length)?;
        if attack.traces_to_disclosure.is_none() && length < attack.traces {
            reorder(&mut attack, &parts, &mut scorer, usable.rows.len())?;
        }
    }
    Ok(attack)
}
