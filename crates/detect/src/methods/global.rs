//! One test of the whole trace from its samples' z-scores: the D-test and higher criticism.
//!
//! Their textbook nulls assume independent samples, which traces never have, so both are resampled.

use std::sync::Mutex;

use sidelight_stats::distribution::normal;

use super::blocks::{Blocks, TIE};
use crate::{Extent, Kind, Level, Needs, Pass, Picture, Points, Result, Statistic, Test, Tile, Variable};

/// Higher criticism counts the z-scores beyond each multiple of this.
const STEP: f32 = 0.125;
const THRESHOLDS: usize = 48;

/// How the samples' z-scores are combined.
#[derive(Clone, Copy, PartialEq)]
pub enum Combination {
    /// The mean of z², for many small leaks.
    Squares,
    /// The most surprising share of z-scores beyond any threshold, for a few.
    HigherCriticism,
}

#[derive(Clone)]
struct Tally {
    squares: f64,
    /// The z-scores between each threshold and the next.
    counts: [u32; THRESHOLDS],
}

/// Tests whether two groups differ anywhere in the trace. A hit does not say where.
pub struct Global {
    variable: Variable,
    blocks: Blocks,
    combination: Combination,
    order: usize,
    samples: usize,
    /// One for the observed labels and one for each resample.
    tallies: Mutex<Vec<Tally>>,
}

impl Global {
    /// For the groups that were dealt into these blocks, in traces of `samples` samples.
    pub fn new(blocks: &Blocks, combination: Combination, order: usize, samples: usize) -> Self {
        Self {
            variable: blocks.groups(),
            blocks: blocks.clone(),
            combination,
            order,
            samples,
            tallies: Mutex::default(),
        }
    }

    fn statistic(&self, tally: &Tally) -> f64 {
        let columns = f64::from(tally.counts.iter().sum::<u32>());
        if self.combination == Combination::Squares || columns == 0.0 {
            return tally.squares / columns;
        }
        let (mut beyond, mut highest) = (0.0, f64::MIN);
        for (threshold, &count) in tally.counts.iter().enumerate().rev() {
            beyond += f64::from(count);
            // As Donoho and Jin advise: p-values up to a half, and none so small that one sample would decide.
            let p = 2.0 * normal::cdf(-f64::from(STEP) * threshold as f64);
            if (columns.recip().min(0.05)..=0.5).contains(&p) {
                highest = highest.max((beyond - columns * p) / (columns * p * (1.0 - p)).sqrt());
            }
        }
        highest
    }
}

impl Test for Global {
    fn kind(&self) -> Kind {
        let (name, symbol) =
            if self.combination == Combination::Squares { ("d", "mean z²") } else { ("hc", "HC") };
        Kind { name, symbol, statistic: Statistic::Distance, extent: Extent::Trace }
    }

    fn variable(&self) -> &Variable {
        &self.variable
    }

    fn order(&self) -> usize {
        self.order
    }

    fn needs(&self) -> Needs<'_> {
        Needs::Sums(&self.variable, self.order)
    }

    fn places(&self, _: usize) -> usize {
        1
    }

    fn samples(&self, _: usize) -> Vec<usize> {
        (0..self.samples).collect()
    }

    fn ln_p_floor(&self) -> f64 {
        self.blocks.ln_p_floor()
    }

    fn scan(&self, tile: &Tile, _: Level) -> Option<Points> {
        self.blocks.resample(tile, self.order, |_, statistics| {
            let mut tallies = self.tallies.lock().expect("no test panicked");
            tallies.resize(statistics.nrows(), Tally { squares: 0.0, counts: [0; THRESHOLDS] });
            for (tally, row) in tallies.iter_mut().zip(statistics.outer_iter()) {
                for &z in row.iter().filter(|z| z.is_finite()) {
                    tally.squares += f64::from(z * z);
                    tally.counts[((z / STEP) as usize).min(THRESHOLDS - 1)] += 1;
                }
            }
        });
        None
    }

    fn conclude(&self, _: &Pass, take: &mut dyn FnMut(Points)) -> Result<Option<Picture>> {
        let statistics: Vec<f64> = self
            .tallies
            .lock()
            .expect("no test panicked")
            .iter()
            .map(|tally| self.statistic(tally))
            .collect();
        let least = statistics[0] - statistics[0].abs() * f64::from(1.0 - TIE);
        let ln_p = (statistics.iter().filter(|&&statistic| statistic >= least).count() as f64
            / statistics.len() as f64)
            .ln();
        take(Points::new(0, vec![statistics[0]], |_, _| Some([ln_p; 2])));
        Ok(None)
    }
}
