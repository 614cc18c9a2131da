//! Porter's simulation: draw every test statistic, run the correction, and count.
//!
//! The noise is drawn once and shifted for each number of traces, so power is a smooth function to
//! solve. Of the points that do not leak, only those that could ever be rejected are kept.

use std::f64::consts::LN_2;

use rand::{RngExt, SeedableRng};
use rand_distr::{ChiSquared, Exp1, StandardNormal};
use rand_xoshiro::Xoshiro256PlusPlus;
use rayon::prelude::*;

use super::statistic::Alternative;
use super::{Family, Rates, Statistic, critical_z};
use crate::correction::Correction;
use crate::distribution::{chi_square, ln_complement, normal};

/// Noise is asked for in about this many values at a time.
const VALUES_A_BLOCK: usize = 1 << 18;

/// One experiment's noise.
#[derive(Default)]
struct Draw {
    /// The standard normal noise of each leak's statistic.
    noise: Vec<f32>,
    /// The χ² that each leak's other dimensions add, if it has any.
    other_dimensions: Vec<f32>,
    /// The smallest log p-values of the other points, rising.
    quiet_ln_p: Vec<f64>,
    /// The position and sign of each of those, if the points are dependent.
    quiet_places: Vec<(u32, bool)>,
}

/// Many experiments' noise.
pub struct Draws {
    experiments: Vec<Draw>,
    /// A second set: the other half under TVLA's repeat, and the null law under max-T.
    seconds: Vec<Draw>,
}

fn two_sided_ln_p(z: f64) -> f64 {
    LN_2 + normal::ln_sf(z.abs())
}

impl Draws {
    /// Independent tests under a stepwise correction, at the family's α or less.
    ///
    /// The smallest null p-values are drawn directly as order statistics, so points cost nothing.
    pub fn independent(family: &Family, statistic: Statistic, draws: usize, seed: u64) -> Self {
        let quiet = family.points - family.leaks;
        // Benjamini–Hochberg rejects α·leaks / (1 − α) of them on average; this is far out in that count's tail.
        let most =
            ((2.0 * family.alpha * family.leaks as f64 + 60.0) / (1.0 - family.alpha).powi(2)) as usize;
        let others = ChiSquared::new(statistic.dimension() as f32 - 1.0).ok();
        let draw = |index: usize| {
            let mut random = Xoshiro256PlusPlus::seed_from_u64(seed.rotate_left(32) ^ index as u64);
            let mut ln_above = 0.0;
            let next_smallest = |rank| {
                ln_above -= random.sample::<f64, _>(Exp1) / (quiet - rank) as f64;
                ln_complement(ln_above)
            };
            let mut quiet_ln_p: Vec<f64> = (0..most.min(quiet)).map(next_smallest).collect();
            quiet_ln_p.truncate(rejectable(family, &quiet_ln_p));
            quiet_ln_p.shrink_to_fit();
            let noise = (0..family.leaks).map(|_| random.sample(StandardNormal)).collect();
            let other_dimensions = others.map(|law| random.sample_iter(law).take(family.leaks).collect());
            Draw {
                noise,
                other_dimensions: other_dimensions.unwrap_or_default(),
                quiet_ln_p,
                ..Draw::default()
            }
        };
        Self { experiments: (0..draws).into_par_iter().map(draw).collect(), seconds: Vec::new() }
    }

    /// t-tests with any dependence, for any of some families of one size, at their α or less.
    ///
    /// `noise(rows)` gives those rows of one endless matrix of standard normals, with a column for each point.
    pub fn dependent(
        families: &[Family],
        leaking: &[usize],
        draws: usize,
        noise: &(dyn Fn(std::ops::Range<usize>) -> Vec<f32> + Sync),
    ) -> Self {
        let points = families[0].points;
        let mut is_leak = vec![false; points];
        leaking.iter().for_each(|&point| is_leak[point] = true);
        let least_z = critical_z(families.iter().fold(0.0, |most, family| family.alpha.max(most))) as f32;
        let draw = |row: &[f32]| {
            let quiet = || (0..points).filter(|&point| !is_leak[point]);
            let mut largest: Vec<usize> = quiet().filter(|&point| row[point].abs() >= least_z).collect();
            if largest.is_empty() {
                largest.extend(quiet().max_by(|&a, &b| row[a].abs().total_cmp(&row[b].abs())));
            }
            largest.sort_unstable_by(|&a, &b| row[b].abs().total_cmp(&row[a].abs()));
            let ln_p: Vec<f64> = largest.iter().map(|&point| two_sided_ln_p(row[point].into())).collect();
            let kept =
                families.iter().map(|family| rejectable(family, &ln_p)).fold(ln_p.len().min(1), usize::max);
            Draw {
                noise: leaking.iter().map(|&point| row[point]).collect(),
                quiet_ln_p: ln_p[..kept].to_vec(),
                quiet_places: largest[..kept].iter().map(|&point| (point as u32, row[point] > 0.0)).collect(),
                ..Draw::default()
            }
        };
        let twice =
            families.iter().any(|family| matches!(family.correction, Correction::Tvla | Correction::MaxT));
        let (rows, block) = (if twice { 2 * draws } else { draws }, (VALUES_A_BLOCK / points).max(64));
        let of_block = |index: usize| {
            noise(index * block..rows.min((index + 1) * block)).chunks(points).map(draw).collect::<Vec<_>>()
        };
        let mut experiments: Vec<Draw> =
            (0..rows.div_ceil(block)).into_par_iter().flat_map_iter(of_block).collect();
        Self { seconds: experiments.split_off(draws), experiments }
    }

    /// The rates of one of the families that the draws were made for.
    pub fn rates(&self, family: &Family, statistic: Statistic, traces: f64, effect: f64) -> Rates {
        if family.correction == Correction::Tvla {
            return self.repeated(family, statistic.alternative(0.5 * traces, effect, family.alpha));
        }
        let (alternative, dimension) =
            (statistic.alternative(traces, effect, family.level()), statistic.dimension());
        if family.correction != Correction::MaxT {
            let rule = |ln_p: &[f64]| family.correction.rejections(family.alpha, family.points, ln_p);
            return self.stepwise(family, alternative, dimension, &rule);
        }
        let step_down = |alpha: f64| {
            let levels = self.max_t_ln_levels(family, alpha);
            let passes = |(rank, ln_p): &(usize, &f64)| **ln_p <= levels[(*rank).min(levels.len() - 1)];
            self.stepwise(family, alternative, dimension, &|ln_p| {
                ln_p.iter().enumerate().take_while(passes).count()
            })
        };
        let mut rates = step_down(family.alpha);
        if let Some(errors) = rates.errors.as_mut().filter(|_| !self.seconds.is_empty()) {
            // The levels are estimates too: move them by their own standard error and see what follows.
            let moved = step_down(family.alpha - (family.alpha / self.seconds.len() as f64).sqrt());
            errors.power = errors.power.hypot(rates.power - moved.power);
            errors.error_rate = errors.error_rate.hypot(rates.error_rate - moved.error_rate);
        }
        rates
    }

    fn stepwise(
        &self,
        family: &Family,
        Alternative { shift, inflation }: Alternative,
        dimension: usize,
        rejections: &(dyn Fn(&[f64]) -> usize + Sync),
    ) -> Rates {
        let run = |sorted: &mut Vec<f64>, draw: &Draw| {
            let leak_ln_p = |(leak, &noise): (usize, &f32)| {
                let z = (shift + f64::from(noise)) / inflation;
                let joint = |&others: &f32| chi_square::ln_sf(z * z + f64::from(others), dimension as f64);
                draw.other_dimensions.get(leak).map_or_else(|| two_sided_ln_p(z), joint)
            };
            sorted.clear();
            sorted.extend(draw.noise.iter().enumerate().map(leak_ln_p));
            sorted.extend(&draw.quiet_ln_p);
            sorted.sort_unstable_by(f64::total_cmp);
            let Some(last) = rejections(sorted).checked_sub(1) else { return (0, 0) };
            let alarms = draw.quiet_ln_p.partition_point(|&ln_p| ln_p <= sorted[last]).min(last + 1);
            (last + 1 - alarms, alarms)
        };
        family.tally(&self.experiments.par_iter().map_init(Vec::new, run).collect::<Vec<_>>())
    }

    fn repeated(&self, family: &Family, Alternative { shift, inflation }: Alternative) -> Rates {
        let (critical, ln_level) = (critical_z(family.alpha) * inflation, family.alpha.ln());
        let side =
            |noise: &f32| Some(shift + f64::from(*noise)).filter(|z| z.abs() > critical).map(|z| z > 0.0);
        let alarms = |draw: &Draw| {
            let mut places =
                draw.quiet_places[..draw.quiet_ln_p.partition_point(|&ln_p| ln_p <= ln_level)].to_vec();
            places.sort_unstable();
            places
        };
        let run = |(first, second): (&Draw, &Draw)| {
            let both = first
                .noise
                .iter()
                .zip(&second.noise)
                .filter(|(a, b)| side(a).is_some() && side(a) == side(b));
            let again = alarms(second);
            (both.count(), alarms(first).iter().filter(|place| again.binary_search(place).is_ok()).count())
        };
        family.tally(&self.experiments.par_iter().zip(&self.seconds).map(run).collect::<Vec<_>>())
    }

    /// The level of each step: the α quantile of the smallest null p-value among the points that are left.
    ///
    /// For independent points that is Šidák's level. Otherwise leaks are taken to leave in order of position.
    fn max_t_ln_levels(&self, family: &Family, alpha: f64) -> Vec<f64> {
        let steps = 0..=family.leaks.min(family.points - 1);
        if self.seconds.is_empty() {
            return steps
                .map(|step| Correction::Sidak.first_level(alpha, family.points - step).ln())
                .collect();
        }
        let mut smallest: Vec<f64> =
            self.seconds.iter().map(|draw| *draw.quiet_ln_p.first().unwrap_or(&0.0)).collect();
        let rank = (alpha * smallest.len() as f64) as usize;
        let level = |step: usize| {
            for (smallest, draw) in smallest.iter_mut().zip(&self.seconds) {
                *smallest =
                    draw.noise.get(step).map_or(*smallest, |&z| two_sided_ln_p(z.into()).min(*smallest));
            }
            *smallest.clone().select_nth_unstable_by(rank, f64::total_cmp).1
        };
        let mut levels: Vec<f64> = steps.rev().map(level).collect();
        levels.reverse();
        levels
    }
}

/// How many of the quiet points' rising p-values could be rejected, however strong the leaks are.
fn rejectable(family: &Family, quiet_ln_p: &[f64]) -> usize {
    if let Correction::Tvla | Correction::MaxT = family.correction {
        return quiet_ln_p.partition_point(|&ln_p| ln_p <= family.alpha.ln());
    }
    let all = [&vec![f64::NEG_INFINITY; family.leaks], quiet_ln_p].concat();
    family.correction.rejections(family.alpha, family.points, &all) - family.leaks
}
