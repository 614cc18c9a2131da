//! A learned test: any score that is fitted on one half of the traces, and tested once on the other.

use rand::SeedableRng;
use rand::seq::SliceRandom;

use super::tails::{Random, permuted};
use super::welch::Welch;
use crate::{Extent, Kind, Needs, Pass, Picture, Points, Result, Statistic, Test, Variable};

/// Given the training rows, their groups, and the held-out rows, gives each of those a score.
pub type Scorer = Box<dyn Fn(&Pass, &[usize], &[u8], &[usize]) -> Result<Vec<f64>> + Send + Sync>;

/// Fewer traces in a group leave nothing to learn from.
const FEWEST_TRACES: f64 = 100.0;

/// Welch's test of a learned score. A hit does not say where the leak is.
pub struct HeldOut {
    variable: Variable,
    samples: usize,
    scorer: Scorer,
}

impl HeldOut {
    /// For a variable of two groups, in traces of `samples` samples.
    pub fn new(variable: Variable, samples: usize, scorer: Scorer) -> Option<Self> {
        Welch::new(&variable).map(|_| Self { variable, samples, scorer })
    }
}

impl Test for HeldOut {
    fn kind(&self) -> Kind {
        Kind { name: "learned", symbol: "t", statistic: Statistic::LearntDifference, extent: Extent::Trace }
    }

    fn variable(&self) -> &Variable {
        &self.variable
    }

    fn needs(&self) -> Needs<'_> {
        Needs::Columns
    }

    fn places(&self, _: usize) -> usize {
        1
    }

    fn samples(&self, _: usize) -> Vec<usize> {
        (0..self.samples).collect()
    }

    fn conclude(&self, pass: &Pass, take: &mut dyn FnMut(Points)) -> Result<Option<Picture>> {
        let (labels, mut random) = (self.variable.labels(), Random::seed_from_u64(pass.options.seed));
        let (mut training, mut held_out) = (Vec::new(), Vec::new());
        for group in 0..2 {
            let mut rows: Vec<_> = (0..labels.len()).filter(|&row| labels[row] == group).collect();
            rows.shuffle(&mut random);
            held_out.extend(rows.split_off(rows.len() / 2));
            training.extend(rows);
        }
        training.sort_unstable();
        held_out.sort_unstable();
        let mut points = Points::new(0, vec![f64::NAN], |_, _| None);
        if self.variable.counts.iter().all(|&count| count >= FEWEST_TRACES) {
            let groups: Vec<u8> = training.iter().map(|&row| labels[row] as u8).collect();
            let mut column = vec![0.0; labels.len()];
            held_out
                .iter()
                .zip((self.scorer)(pass, &training, &groups, &held_out)?)
                .for_each(|(&row, score)| column[row] = score);
            let halves = self
                .variable
                .refined(4, |row, group| 2 * group + usize::from(held_out.binary_search(&row).is_ok()));
            let tested = halves.derive("", 2, |class| (class % 2 == 1).then_some(class / 2));
            let welch = Welch::new(&tested).expect("each group has held-out traces");
            // What a network could have learnt has no effect size.
            points = Points { weakest: None, ..welch.of_column(&tested, &column, 0, pass.level) };
            for found in &mut points.suspects {
                found.ln_p = found.ln_p.max(permuted(&tested, &welch.terms, &column, 1));
                found.ln_p_bound = found.ln_p;
            }
        }
        take(points);
        Ok(None)
    }
}
