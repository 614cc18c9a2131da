//! Correlation and distance-of-means attacks, at first and second order.

use sidelight_attack::correlation::{Columns, Course, Hypotheses, Level, Peaks};
use sidelight_attack::sets::{Pairing, Survey};
use sidelight_targets::{Model, Target};

use super::judge::Scored;
use super::{Attack, Method, Outcome, Peak, Recovery, Spec, Usable, in_stage, leakage, repeat};
use crate::data::Span;
use crate::{Context, Error, Result};

/// With fewer traces, every correlation is near 1.
pub const FEWEST_TRACES: usize = 4;
const MOST_PAIRS: usize = 1 << 22;

/// What the guesses predict, and which of them are right.
pub struct Question {
    pub hypotheses: Hypotheses<'static>,
    /// Each part's index in the key, and its true guess.
    pub parts: Vec<(usize, Option<usize>)>,
}

struct Answer {
    hypotheses: Hypotheses<'static>,
    scored: Vec<Scored>,
    recovery: Recovery,
}

struct Correlator<'a> {
    spec: &'a Spec,
    context: &'a Context<'a>,
    usable: Usable<'a>,
    pairing: Option<Pairing>,
}

fn pairing(spec: &Spec, usable: &Usable, survey: &Survey) -> Result<Pairing> {
    let (axis, samples) = (usable.capture.axis, usable.traces.samples());
    let window = |span: Span| {
        let (start, end) = (span.start, span.end.unwrap_or(axis.position(samples)));
        let index = |position: usize| position.saturating_sub(axis.first).div_ceil(axis.step);
        if (start > 0 && start < axis.first) || index(end) > samples || index(start) >= index(end) {
            let (first, end) = (axis.first, axis.position(samples));
            return Err(Error::Request(format!(
                "--windows {span} does not lie within the samples {first}:{end}"
            )));
        }
        Ok(index(start)..index(end))
    };
    let [first, second] =
        [spec.windows.first(), spec.windows.last()].map(|span| window(span.copied().unwrap_or_default()));
    let pairing = Pairing::new(survey, [first?, second?]);
    match pairing.pairs() {
        pairs if pairs > MOST_PAIRS => Err(Error::Request(format!(
            "that makes {pairs} pairs of samples, and the limit is {MOST_PAIRS}: say where the two shares leak with \
             --windows A:B,C:D (`sidelight detect --test pairs` finds them)"
        ))),
        _ => Ok(pairing),
    }
}

impl Correlator<'_> {
    fn columns(&self) -> Columns<'_> {
        Columns { set: &*self.usable.traces, pairing: self.pairing.as_ref() }
    }

    fn question(&mut self, target: Option<&Target>) -> Result<Question> {
        let spec = self.spec;
        let Some(target) = target else {
            let path = spec.hypotheses.as_deref().expect("only a table has no target");
            return leakage::question(path, spec, &self.usable, self.context.memory);
        };
        let (_, subkeys) =
            self.usable.subkeys(target, &spec.bytes_among(0..target.bytes()), !spec.bytes.is_empty())?;
        let levels = match (spec.chosen_method(), spec.bit, spec.model) {
            (_, Some(bit), _) => vec![Level::Weight(1 << bit)],
            (Method::Dom, ..) => Level::bits(),
            (_, _, Some(Model::Value)) => vec![Level::Value],
            _ => vec![Level::Weight(0xff)],
        };
        let parts = subkeys.iter().map(|subkey| (subkey.key_byte, subkey.truth.map(usize::from))).collect();
        let hypotheses = match &spec.leakage {
            Some(path) => leakage::of_values(path, subkeys)?,
            None => Hypotheses::Subkeys(subkeys, levels),
        };
        Ok(Question { hypotheses, parts })
    }

    fn peak(&self, peaks: &Peaks, guess: usize) -> Peak {
        let (column, axis) = (peaks.column[guess], self.usable.capture.axis);
        let pair = self.pairing.as_ref().map(|pairing| pairing.pair(column));
        let rivals = peaks.strength.iter().enumerate().filter(|&(other, _)| other != guess);
        Peak {
            correlation: peaks.strength[guess].sqrt(),
            runner_up: rivals.map(|(_, &strength)| strength).fold(0.0, f64::max).sqrt(),
            sample: axis.position(pair.map_or(column, |pair| pair[0])),
            second_sample: pair.map(|pair| axis.position(pair[1])),
        }
    }

    fn answer(&mut self, target: Option<&Target>, attempts: usize) -> Result<Answer> {
        let Question { hypotheses, parts } = self.question(target)?;
        let context = self.context;
        let pass = |columns: Columns| {
            in_stage(context, "Correlating", columns, 1, |resources| hypotheses.peaks(columns, resources))
        };
        let (mut peaks, mut coverage) = pass(self.columns())?;
        if coverage.damaged > 0 {
            self.usable.mend(context.memory)?;
            (peaks, coverage) = pass(self.columns())?;
        }
        if coverage.usable == 0 {
            return Err(Error::Request(
                "no sample varies from trace to trace, so there is nothing to attack".into(),
            ));
        }
        let score = |(peaks, (byte, truth)): (&Peaks, _)| Scored {
            byte,
            truth,
            scores: peaks.scores(),
            evidence: peaks.evidence(coverage.usable),
        };
        let scored: Vec<Scored> = peaks.iter().zip(parts).map(score).collect();
        let mut recovery = self.usable.judge(target, &scored, attempts);
        for (byte, peaks) in recovery.bytes.iter_mut().zip(&peaks) {
            byte.peak = Some(self.peak(peaks, byte.guess));
        }
        Ok(Answer { hypotheses, scored, recovery })
    }

    /// At second order, each sample shows its best pair.
    fn by_sample(&self, course: Course) -> Course {
        let Some(pairing) = &self.pairing else { return course };
        let mut best = [(); 2].map(|()| vec![f32::NAN; self.usable.traces.samples()]);
        for (column, values) in course.followed.iter().zip(&course.others).enumerate() {
            for sample in pairing.pair(column) {
                best[0][sample] = best[0][sample].max(values.0.abs());
                best[1][sample] = best[1][sample].max(*values.1);
            }
        }
        let [followed, others] = best;
        Course { followed, others }
    }
}

/// Higher is better: the outcome, then the known key's rank, or else the evidence.
fn merit(recovery: &Recovery) -> (Outcome, f64) {
    let evidence = recovery.bytes.iter().map(|byte| byte.confidence).sum();
    (recovery.outcome, recovery.log2_key_rank.map_or(evidence, |[_, high]| recovery.key_bits - high))
}

pub fn attack<'a>(
    spec: &'a Spec,
    usable: Usable<'a>,
    context: &'a Context<'a>,
) -> Result<(Attack, Usable<'a>)> {
    usable.require(FEWEST_TRACES)?;
    let targets: Vec<Option<Target>> = if spec.hypotheses.is_some() {
        vec![None]
    } else {
        usable.targets(spec)?.into_iter().map(Some).collect()
    };
    let mut correlator = Correlator { spec, context, usable, pairing: None };
    if spec.is_second_order() {
        let survey = correlator.usable.mend(context.memory)?;
        correlator.pairing = Some(pairing(spec, &correlator.usable, &survey)?);
    }
    let (mut chosen, mut attempts, mut refusal): (Option<Answer>, _, _) = (None, Vec::new(), None);
    for target in &targets {
        let answer = match correlator.answer(target.as_ref(), targets.len()) {
            // A usual target that the data cannot serve, as when the ciphertexts are all zeros, is passed over.
            Err(error @ Error::Request(_)) if spec.targets.is_empty() => {
                refusal.get_or_insert(error);
                continue;
            }
            answer => answer?,
        };
        attempts.push(answer.recovery.attempt());
        let is_done = answer.recovery.outcome == Outcome::Recovered;
        if chosen.as_ref().is_none_or(|best| merit(&answer.recovery) > merit(&best.recovery)) {
            chosen = Some(answer);
        }
        if is_done && spec.targets.is_empty() {
            break;
        }
    }
    let Answer { hypotheses, scored, recovery } =
        chosen.ok_or_else(|| refusal.take().expect("a target was tried"))?;
    let mut attack = Attack { attempts, ..Attack::new(spec, &correlator.usable, recovery) };
    attack.notes.extend(refusal.map(|error| format!("a usual target was passed over: {error}")));
    let usual_model = if attack.method == Method::Dom { Model::Bits } else { Model::Hw };
    attack.model = spec.own_model().is_none().then(|| spec.model.unwrap_or(usual_model));
    if spec.curves {
        let (columns, guesses) =
            (correlator.columns(), scored.iter().map(Scored::followed).collect::<Vec<_>>());
        let courses = in_stage(context, "Following", columns, 1, |resources| {
            hypotheses.courses(columns, &guesses, resources)
        })?;
        for (byte, course) in attack.recovery.bytes.iter_mut().zip(courses) {
            byte.over_time = Some(correlator.by_sample(course));
        }
        repeat::add_curves(
            &mut attack,
            &hypotheses,
            &correlator.usable.traces,
            columns.pairing,
            &scored,
            context,
        )?;
    }
    Ok((attack, correlator.usable))
}
