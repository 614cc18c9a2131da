//! The t-test at any order: Welch's test on the orthogonal-polynomial score. At order 1 it is Welch's test itself.

use std::sync::Mutex;

use sidelight_kernels::shift_sums;
use sidelight_stats::distribution::student;

use super::blocks::{Blocks, StepDown};
use super::tails::permuted;
use super::welch::Welch;
use crate::tile::PowerSums;
use crate::{Extent, Kind, Level, Needs, Points, Statistic, Suspect, Test, Tile, Variable};

/// Compares one moment of two groups. The statistic is the first group's less the second's.
pub struct Moment {
    variable: Variable,
    order: usize,
    welch: Welch,
    classic: bool,
    resampled: Option<(Blocks, Mutex<StepDown>)>,
}

impl Moment {
    /// The highest order.
    pub const MAX_ORDER: usize = sidelight_kernels::Shape::MAX_DEGREE / 2;

    /// For a variable of two groups.
    pub fn new(variable: Variable, order: usize) -> Option<Self> {
        Some(Self { welch: Welch::new(&variable)?, variable, order, classic: false, resampled: None })
    }

    /// For the groups that were dealt into these blocks, resampled for the max-T correction.
    pub fn resampled(blocks: &Blocks, order: usize) -> Option<Self> {
        Some(Self {
            resampled: Some((blocks.clone(), Mutex::default())),
            ..Self::new(blocks.groups(), order)?
        })
    }

    /// Whether also to give the statistic of Schneider and Moradi, which published curves show.
    pub fn with_classic(self, classic: bool) -> Self {
        Self { classic, ..self }
    }

    /// Each group is centred, and from order 3 standardised, by itself. Its variance ignores that, and is wrong.
    fn classic(&self, sums: &PowerSums, column: usize) -> f64 {
        let group = |group: usize| {
            let count = self.variable.counts[group];
            let raw = sums.iter().map(|sums| sums[(group, column)] / count);
            let mut central: Vec<_> = std::iter::once(1.0).chain(raw).collect();
            let level = central[1];
            shift_sums(&mut central, |moment, lower| moment - level * lower);
            let scale = if self.order > 2 { central[2].powf(self.order as f64 / 2.0) } else { 1.0 };
            let mean = if self.order == 1 { level } else { central[self.order] / scale };
            (mean, (central[2 * self.order] - central[self.order].powi(2)) / (scale * scale * count))
        };
        let ((m0, v0), (m1, v1)) = (group(0), group(1));
        (m0 - m1) / (v0 + v1).sqrt()
    }
}

impl Test for Moment {
    fn kind(&self) -> Kind {
        Kind { name: "t", symbol: "t", statistic: Statistic::Difference, extent: Extent::Sample }
    }

    fn variable(&self) -> &Variable {
        &self.variable
    }

    fn order(&self) -> usize {
        self.order
    }

    fn needs(&self) -> Needs<'_> {
        Needs::Sums(&self.variable, 2 * self.order)
    }

    fn compares_means(&self) -> bool {
        self.order == 1
    }

    fn ln_p_floor(&self) -> f64 {
        self.welch.ln_p_floor()
    }

    fn critical(&self, ln_p: f64) -> Option<f64> {
        Some(student::isf_ln(ln_p - std::f64::consts::LN_2, (self.variable.traces() - 2.0).max(1.0)))
    }

    fn scan(&self, tile: &Tile, level: Level) -> Option<Points> {
        let (sums, score) =
            (tile.sums(&self.variable, 2 * self.order), tile.score(&self.variable, self.order));
        let groups = [0, 1].map(|group| score.sums(self.variable.counts[group], &sums, group));

        let groups = groups.each_ref().map(|[sums, squares]| [&sums[..], &squares[..]]);
        let mut points =
            self.welch.points(tile.columns.start, groups, level, score.largest_at_ends(), |column| {
                score.largest(column)
            });
        if self.classic {
            points.classic = (0..tile.columns.len()).map(|column| self.classic(&sums, column)).collect();
        }
        if let Some((blocks, step_down)) = &self.resampled {
            blocks.resample(tile, self.order, |columns, statistics| {
                step_down.lock().expect("no test panicked").add(columns, statistics, &points.suspects)
            });
        }
        Some(points)
    }

    fn is_resampled(&self) -> bool {
        self.resampled.is_some()
    }

    fn step_down(&self, alpha: f64) -> Option<Vec<Suspect>> {
        // With only a few resamples beyond the level, Holm has more power.
        let (_, step_down) =
            self.resampled.as_ref().filter(|(blocks, _)| blocks.ln_p_floor() < (alpha / 4.0).ln())?;
        Some(step_down.lock().expect("no test panicked").rejected(alpha))
    }

    fn safeguard(&self, columns: &[&[f64]], _seed: u64) -> f64 {
        permuted(&self.variable, &self.welch.terms, columns[0], self.order)
    }
}
