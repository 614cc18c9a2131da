//! How near the mean of many traces is to normal.

use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;
use rand_xoshiro::Xoshiro256PlusPlus;
use rayon::prelude::*;
use realfft::RealFftPlanner;

use crate::distribution::normal;
use crate::law::Law;

/// Shapiro and Wilk's test by Royston's approximations, for samples of 12 to 5,000.
pub struct ShapiroWilk {
    weights: Vec<f64>,
}

fn polynomial(rising: &[f64], x: f64) -> f64 {
    rising.iter().rev().fold(0.0, |sum, coefficient| sum * x + coefficient)
}

impl ShapiroWilk {
    /// The test for samples of one size, if that is within its range.
    pub fn new(size: usize) -> Option<Self> {
        const LAST: [f64; 6] = [0.0, 0.221157, -0.147981, -2.071190, 4.434685, -2.706056];
        const BEFORE_LAST: [f64; 6] = [0.0, 0.042981, -0.293762, -1.752461, 5.682633, -3.582633];
        let count = (12..=5000).contains(&size).then_some(size as f64)?;
        let quantile = |rank: usize| -normal::isf_ln(((rank as f64 + 0.625) / (count + 0.25)).ln());
        let mut weights: Vec<f64> = (0..size).map(quantile).collect();
        let squares = |values: &[f64]| values.iter().map(|value| value * value).sum::<f64>();
        let ends = [(size - 1, LAST), (size - 2, BEFORE_LAST)].map(|(rank, terms)| {
            weights[rank] / squares(&weights).sqrt() + polynomial(&terms, count.powf(-0.5))
        });
        let scale = ((1.0 - 2.0 * squares(&ends)) / squares(&weights[2..size - 2])).sqrt();
        weights.iter_mut().for_each(|weight| *weight *= scale);
        for (rank, end) in ends.into_iter().enumerate() {
            (weights[rank], weights[size - 1 - rank]) = (-end, end);
        }
        Some(Self { weights })
    }

    /// W, and the logarithm of its p-value, for a sample in rising order.
    pub fn test(&self, sorted: &[f64]) -> (f64, f64) {
        let count = sorted.len() as f64;
        let mean = sorted.iter().sum::<f64>() / count;
        let fitted: f64 =
            sorted.iter().zip(&self.weights).map(|(value, weight)| (value - mean) * weight).sum();
        let statistic = fitted * fitted / sorted.iter().map(|value| (value - mean).powi(2)).sum::<f64>();
        let centre = polynomial(&[-1.5861, -0.31082, -0.083751, 0.0038915], count.ln());
        let spread = polynomial(&[-0.4803, -0.082676, 0.0030302], count.ln()).exp();
        (statistic, normal::ln_sf(((1.0 - statistic).ln() - centre) / spread))
    }
}

/// The law of a standardised mean of independent draws, by convolution on a grid.
///
/// Drawing from it costs the same for any number of traces, and its tails need no simulation.
pub struct MeanLaw {
    /// The probability below the upper edge of each cell. The middle cell is centred on zero.
    cumulative: Vec<f64>,
    cell: f64,
}

impl MeanLaw {
    /// Above this, rounding in the convolution would reach the far tail.
    pub const MOST_TRACES: u64 = 100_000_000;

    /// The mean of `traces` draws from a law that is not constant.
    pub fn new(law: &Law, traces: u64) -> Self {
        let (law, count) = (law.standardised(), traces as f64);
        let likely = || law.values().iter().zip(law.weights()).filter(|&(_, weight)| weight * count > 1e-13);
        let reach = 12.0 * count.sqrt() + 2.0 * likely().fold(0.0, |most, (value, _)| value.abs().max(most));
        let cells = ((16.0 * reach) as usize).next_power_of_two().clamp(1 << 14, 1 << 21);
        let step = 2.0 * reach / cells as f64;
        let (mut grid, mut variance) = (vec![0.0; cells], 0.0);
        for (value, weight) in likely() {
            // Splitting a value between two cells keeps the mean exact.
            let (below, above) = ((value / step).floor(), (value / step).rem_euclid(1.0));
            for (cell, part) in [(below, 1.0 - above), (below + 1.0, above)] {
                grid[cell.rem_euclid(cells as f64) as usize] += weight * part;
                variance += weight * part * (cell * step).powi(2);
            }
        }
        let mut planner = RealFftPlanner::<f64>::new();
        let (forward, inverse) = (planner.plan_fft_forward(cells), planner.plan_fft_inverse(cells));
        let mut spectrum = forward.make_output_vec();
        forward.process(&mut grid, &mut spectrum).expect("the lengths are the plan's");
        let total = spectrum[0].re;
        spectrum.iter_mut().for_each(|term| *term = (*term / total).powu(traces as u32));
        inverse.process(&mut spectrum, &mut grid).expect("a real term's power is real");
        grid.rotate_left(cells / 2);
        let running = |sum: &mut f64, term: &f64| {
            *sum += term / cells as f64;
            Some(*sum)
        };
        Self { cumulative: grid.iter().scan(0.0, running).collect(), cell: step / (variance * count).sqrt() }
    }

    fn below(&self, z: f64) -> f64 {
        let place = (z / self.cell + 0.5 * self.cumulative.len() as f64 - 0.5).max(0.0);
        let at = |index: usize| *self.cumulative.get(index).unwrap_or(&1.0);
        at(place as usize) + place.fract() * (at(place as usize + 1) - at(place as usize))
    }

    /// The chance of landing beyond ±`z` standard errors.
    pub fn beyond(&self, z: f64) -> f64 {
        (self.below(-z) + 1.0 - self.below(z)).max(0.0)
    }

    fn quantile(&self, share: f64) -> f64 {
        let cell =
            self.cumulative.partition_point(|&below| below < share).clamp(1, self.cumulative.len() - 1);
        let (low, high) = (self.cumulative[cell - 1], self.cumulative[cell]);
        let within = if high > low { (share - low) / (high - low) } else { 0.5 };
        (cell as f64 - 0.5 * self.cumulative.len() as f64 - 0.5 + within) * self.cell
    }

    /// In how many of some experiments the test rejects normality of a sample of such means.
    pub fn rejections(&self, test: &ShapiroWilk, level: f64, experiments: usize, seed: u64) -> usize {
        let rejects = |index: &usize| {
            let mut random = Xoshiro256PlusPlus::seed_from_u64(seed.rotate_left(32) ^ *index as u64);
            // Running sums of exponential gaps are sorted uniforms, up to their total.
            let mut total = 0.0;
            let mut next = || {
                total += random.sample::<f64, _>(Exp1);
                total
            };
            let mut means: Vec<f64> = test.weights.iter().map(|_| next()).collect();
            let total = next();
            means.iter_mut().for_each(|mean| *mean = self.quantile(*mean / total));
            test.test(&means).1 <= level.ln()
        };
        (0..experiments).into_par_iter().filter(rejects).count()
    }
}
