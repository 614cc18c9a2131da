//! Curves against the number of traces, for any kind of attack.

use sidelight_attack::{Guessing, key_rank, rank};

use super::judge::Scored;
use super::{Attack, Race};

/// Curves run to this many times the traces that the attack needed in the file's order.
const HORIZON: usize = 4;
const LEAST_HORIZON: usize = 20;
/// The width of the key rank's bounds in curves, in bits. Their midpoint is far closer than that.
const CURVE_BITS: f64 = 3.0;

impl Race {
    pub(super) fn push(&mut self, traces: usize, values: &[f64], followed: usize) {
        let others = values.iter().enumerate().filter(|&(guess, _)| guess != followed);
        self.traces.push(traces);
        self.followed.push(values[followed]);
        self.others.push(
            others.fold([f64::MAX, f64::MIN], |[low, high], (_, &value)| [low.min(value), high.max(value)]),
        );
    }

    /// The count from which the followed guess stays ahead, if it ends ahead.
    fn leads_from(&self) -> Option<usize> {
        let ahead =
            self.followed.iter().zip(&self.others).rev().take_while(|(own, [_, rival])| *own > rival).count();
        self.traces.get(self.traces.len() - ahead).copied()
    }
}

/// How far repeated attacks need to run: well past where the last byte came out, or over all `available` traces.
pub fn horizon(races: &[Race], available: usize) -> usize {
    let needed = races.iter().map(|race| race.leads_from().unwrap_or(available)).max().unwrap_or(available);
    (HORIZON * needed).max(LEAST_HORIZON).min(available)
}

/// The whole key's rank from its parts' scores, which is 0 only if each part is first and alone.
pub fn whole_rank(scores: &[Vec<f64>], parts: &[Scored]) -> f64 {
    let truth: Vec<usize> = parts.iter().map(Scored::followed).collect();
    let at_least = scores.iter().zip(&truth).map(|(scores, &truth)| rank(scores, truth)).fold(0.0, f64::max);
    let [low, high] = key_rank(scores, &truth, CURVE_BITS);
    (((1.0 + low) * (1.0 + high)).sqrt() - 1.0).max(at_least)
}

impl Attack {
    pub(super) fn set_guessing(&mut self, guessing: Vec<Guessing>) {
        let needs = guessing.iter().map(|guessing| guessing.traces_to_disclosure);
        self.traces_to_disclosure =
            needs.collect::<Option<Vec<_>>>().and_then(|needs| needs.into_iter().max());
        for (byte, guessing) in self.recovery.bytes.iter_mut().zip(guessing) {
            byte.traces_to_disclosure = guessing.traces_to_disclosure;
            byte.guessing = self.run.curves.then_some(guessing);
        }
    }

    pub(super) fn set_races(&mut self, races: Vec<Race>) {
        for (byte, race) in self.recovery.bytes.iter_mut().zip(races) {
            byte.over_traces = self.run.curves.then_some(race);
        }
    }
}
