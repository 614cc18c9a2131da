//! Correlation attacks repeated on more and more of the traces.
//!
//! A correlation is no sum over traces, and wrong guesses get their pick of the samples too, so each
//! point of a curve is a whole attack on all samples.

use std::sync::Arc;

use rayon::prelude::*;
use sidelight_attack::correlation::{Columns, Hypotheses, Peaks};
use sidelight_attack::sets::{Pairing, Set, select};
use sidelight_attack::{Orderings, Resources, Tally, rank};
use sidelight_kernels::read_in_parallel;

use super::correlate::FEWEST_TRACES;
use super::curves::{horizon, whole_rank};
use super::judge::Scored;
use super::{Attack, Race};
use crate::{Context, Result};

/// The work that orderings get unless the user counts them, in nanoseconds of one core.
const BUDGET: f64 = 10e9;
const FEWEST_ORDERINGS: usize = 5;

/// Counts up to `last`, closest together where attacks begin to succeed.
fn counts(last: usize) -> Vec<usize> {
    let earlier = |&count: &usize| {
        let step = if count * 2 > last {
            1.4
        } else if count * 24 > last {
            1.2
        } else {
            2.0
        };
        Some(((count as f64 / step).round() as usize).min(count - 1)).filter(|&count| count >= FEWEST_TRACES)
    };
    let mut counts: Vec<usize> = std::iter::successors(Some(last), earlier).collect();
    counts.reverse();
    counts
}

struct Repeater<'a> {
    hypotheses: &'a Hypotheses<'a>,
    set: Set<'a>,
    pairing: Option<&'a Pairing>,
    parts: &'a [Scored],
    context: &'a Context<'a>,
}

impl Repeater<'_> {
    fn cost(&self, counts: &[usize]) -> f64 {
        let columns = Columns { set: &*self.set, pairing: self.pairing }.count();
        counts.iter().map(|&count| self.hypotheses.cost(count, columns)).sum()
    }

    fn attack(&self, rows: &[usize], memory: usize) -> Result<Vec<Peaks>> {
        let mut rows = rows.to_vec();
        rows.sort_unstable();
        let resources = Resources { memory, device: self.context.device.into(), ..Resources::default() };
        let set = select(&self.set, &rows);
        let (peaks, _) =
            self.hypotheses.rows(&rows).peaks(Columns { set: &*set, pairing: self.pairing }, resources)?;
        self.context.progress.advance(1);
        Ok(peaks)
    }

    fn races(&self) -> Result<Vec<Race>> {
        let (mut races, rows) =
            (vec![Race::default(); self.parts.len()], (0..self.set.traces()).collect::<Vec<_>>());
        let counts = counts(rows.len());
        self.context.progress.start("Adding traces", counts.len() as u64);
        for count in counts {
            for ((race, peaks), part) in
                races.iter_mut().zip(self.attack(&rows[..count], self.context.memory)?).zip(self.parts)
            {
                race.push(
                    count,
                    &peaks.strength.iter().map(|strength| strength.sqrt()).collect::<Vec<_>>(),
                    part.followed(),
                );
            }
        }
        Ok(races)
    }

    /// For each part and then the whole key: ordering × count of ranks.
    fn ranks(&self, orderings: &Orderings, counts: &[usize]) -> Result<Vec<Vec<Vec<f64>>>> {
        self.context.progress.start("Reordering", (orderings.count * counts.len()) as u64);
        // Small attacks run side by side, since one alone would not fill the threads.
        let side_by_side = self.cost(&counts[counts.len() - 1..]) < 5e7 && self.context.memory >= 1 << 30;
        let memory =
            self.context.memory / if side_by_side { rayon::current_num_threads().min(16) } else { 1 };
        let one = |ordering| {
            let (order, mut ranks) =
                (orderings.order(ordering, self.set.traces()), vec![Vec::new(); self.parts.len() + 1]);
            for &count in counts {
                let scores: Vec<Vec<f64>> =
                    self.attack(&order[..count], memory)?.iter().map(Peaks::scores).collect();
                let parts = scores.iter().zip(self.parts).map(|(scores, part)| rank(scores, part.followed()));
                ranks
                    .iter_mut()
                    .zip(parts.chain([whole_rank(&scores, self.parts)]))
                    .for_each(|(ranks, rank)| ranks.push(rank));
            }
            Ok(ranks)
        };
        let together = if side_by_side { 1 } else { orderings.count };
        let all = (0..orderings.count)
            .into_par_iter()
            .with_min_len(together)
            .map(one)
            .collect::<Result<Vec<_>>>()?;
        Ok((0..=self.parts.len()).map(|part| all.iter().map(|ranks| ranks[part].clone()).collect()).collect())
    }
}

pub fn add_curves(
    attack: &mut Attack,
    hypotheses: &Hypotheses,
    set: &Set,
    pairing: Option<&Pairing>,
    parts: &[Scored],
    context: &Context,
) -> Result<()> {
    let available = set.traces();
    // Decoding or aligning the traces once beats doing so for every point of every curve.
    let fits = (available * set.sample_type().bytes()).saturating_mul(set.samples()) <= context.memory / 2;
    let held: Set =
        if fits { Arc::new(read_in_parallel(&**set, 0..available, 0..set.samples())?) } else { set.clone() };
    let repeater = Repeater { hypotheses, set: held, pairing, parts, context };
    let races = repeater.races()?;
    let mut length = horizon(&races, available);
    attack.set_races(races);
    while parts.iter().all(|part| part.truth.is_some()) {
        let counts = counts(length);
        let affordable =
            ((BUDGET / repeater.cost(&counts)) as usize).clamp(FEWEST_ORDERINGS, Orderings::default().count);
        let orderings = Orderings {
            count: attack.run.orderings.unwrap_or(affordable),
            seed: attack.run.seed,
            traces: Some(length),
        };
        let ranks = repeater.ranks(&orderings, &counts)?;
        let tally = |part: usize| Tally { counts: &counts, ranks: &ranks[part], available };
        attack.set_guessing((0..parts.len()).map(|part| tally(part).guessing()).collect());
        attack.key_curve = Some(tally(parts.len()).key_curve());
        if attack.traces_to_disclosure.is_some() || length == available {
            break;
        }
        length = available.min(8 * length);
    }
    Ok(())
}
