//! Continuous mutual information, by kernel density estimate, against a resampled null.
//!
//! Mutual information is the same on any monotone scale, so it is estimated on ranks. Every column then
//! has the same null law, and one set of resamples, large enough for a corrected level, serves them all.
//! The value is biased, and no measure of a leak's size.

use std::sync::{Arc, Mutex, OnceLock};

use ndarray::ArrayView2;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;
use sidelight_stats::distribution::ln_choose;

use super::ShapeStatistic;
use super::shape::two_groups;
use super::tails::Random;
use crate::Level;

/// Equally full cells of ranks, on which the densities are evaluated.
const CELLS: usize = 20;
const FEWEST_RESAMPLES: usize = 20_000;
const MOST_RESAMPLES: usize = 4_000_000;
/// Beyond this a draw's own steps cost more than its binomial coefficients do.
const TABLED_FACTORIALS: usize = 1 << 17;

/// The mutual information between sample and group, in bits, for two groups.
pub struct ContinuousInformation {
    counts: [u64; 2],
    sizes: [u64; CELLS],
    /// How each cell's traces spread over the cells: a Gaussian, reflected at both ends.
    kernel: [[f64; CELLS]; CELLS],
    null: OnceLock<Arc<[f32]>>,
}

/// How many of the first group are among `taken` traces drawn from `all`: by inversion, outwards from the mode.
///
/// With `rand_distr`'s sampler in its place, coarse samples raised four times the nominal false alarms.
fn draw(all: u64, first: u64, taken: u64, ln_choose: impl Fn(f64, f64) -> f64, random: &mut Random) -> u64 {
    let (least, most) = ((first + taken).saturating_sub(all), first.min(taken));
    if least == most {
        return least;
    }
    let [all, first, taken, least, most] = [all, first, taken, least, most].map(|count| count as f64);
    let mode = ((taken + 1.0) * (first + 1.0) / (all + 2.0)).floor().clamp(least, most);
    let peak = (ln_choose(first, mode) + ln_choose(all - first, taken - mode) - ln_choose(all, taken)).exp();
    // P(k + 1) ÷ P(k) as a fraction, which takes the probabilities to 0 beyond either end.
    let rise = |k: f64| ((first - k) * (taken - k), (k + 1.0) * (all - first - taken + k + 1.0));
    let (mut left, mut low, mut high) = (random.random::<f64>() - peak, (mode, peak), (mode, peak));
    while left > 0.0 && low.1.max(high.1) > 1e-18 {
        let ((up, over), (under, down)) = (rise(high.0), rise(low.0 - 1.0));
        (high, low) = ((high.0 + 1.0, high.1 * up / over), (low.0 - 1.0, low.1 * down / under));
        for (count, probability) in [high, low] {
            left -= probability;
            if left <= 0.0 {
                return count as u64;
            }
        }
    }
    mode as u64
}

impl ContinuousInformation {
    /// From the first group's traces in each cell.
    fn information(&self, first: &[u64; CELLS]) -> f32 {
        let (mut joint, traces) = ([[0.0; CELLS]; 2], (self.counts[0] + self.counts[1]) as f64);
        for ((kernel, &first), size) in self.kernel.iter().zip(first).zip(self.sizes) {
            for (joint, count) in joint.iter_mut().zip([first as f64, (size - first) as f64]) {
                joint.iter_mut().zip(kernel).for_each(|(density, spread)| *density += count * spread);
            }
        }
        let term = |group: usize, cell: usize| {
            let expected = (joint[0][cell] + joint[1][cell]) * self.counts[group] as f64 / traces;
            joint[group][cell] * (joint[group][cell].max(1e-300) / expected).log2()
        };
        ((0..CELLS).map(|cell| term(0, cell) + term(1, cell)).sum::<f64>() / traces) as f32
    }

    /// The sorted null. It depends on the groups' sizes alone, so the last one is kept for the next run.
    fn null(&self, resamples: usize) -> Arc<[f32]> {
        type Known = ([u64; 2], usize, Arc<[f32]>);
        static LAST: Mutex<Option<Known>> = Mutex::new(None);
        let mut last = LAST.lock().expect("resampling does not panic");
        last.take_if(|known| (known.0, known.1) != (self.counts, resamples));
        last.get_or_insert_with(|| (self.counts, resamples, self.resample(resamples).into())).2.clone()
    }

    fn resample(&self, resamples: usize) -> Vec<f32> {
        let tabled = (1..=self.counts[0] + self.counts[1]).take(TABLED_FACTORIALS).scan(0.0, |sum, count| {
            *sum += (count as f64).ln();
            Some(*sum)
        });
        let ln_factorials = &Vec::from_iter(std::iter::once(0.0).chain(tabled));
        let choose = move |all: f64, some: f64| match ln_factorials.get(all as usize) {
            Some(whole) => whole - ln_factorials[some as usize] - ln_factorials[(all - some) as usize],
            None => ln_choose(all, some),
        };
        let some = |batch: usize| {
            let mut random = Random::seed_from_u64(batch as u64);
            (0..1000).map(move |_| {
                let (mut all, mut first) = (self.counts[0] + self.counts[1], self.counts[0]);
                self.information(&self.sizes.map(|size| {
                    let drawn = draw(all, first, size, choose, &mut random);
                    (all, first) = (all - size, first - drawn);
                    drawn
                }))
            })
        };
        // A pool of its own: a thread that waited in the caller's might take up work that needs these very resamples.
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(rayon::current_num_threads())
            .build()
            .expect("threads can be started");
        let compute = || {
            pool.install(|| {
                (0..resamples.div_ceil(1000)).into_par_iter().flat_map_iter(some).collect::<Vec<_>>()
            })
        };
        let mut null =
            std::thread::scope(|scope| scope.spawn(compute).join().expect("resampling does not panic"));
        null.sort_unstable_by(f32::total_cmp);
        null
    }
}

impl ShapeStatistic for ContinuousInformation {
    const NAME: &'static str = "cmi";
    const SYMBOL: &'static str = "MI";

    fn new(counts: &[f64]) -> Option<Self> {
        let counts = <[f64; 2]>::try_from(counts).ok()?.map(|count| count as u64);
        let traces = counts[0] + counts[1];
        let edge = |cell: usize| traces * cell as u64 / CELLS as u64;
        // Silverman's rule for the smaller group, on ranks, whose deviation is 1/√12.
        let bandwidth = CELLS as f64 * 1.06 / 12f64.sqrt() * (counts[0].min(counts[1]) as f64).powf(-0.2);
        let kernel = std::array::from_fn(|from| {
            let bell = |distance: usize| (-0.5 * (distance as f64 / bandwidth).powi(2)).exp();
            let spread: [f64; CELLS] = std::array::from_fn(|to| {
                bell(from.abs_diff(to)) + bell(from + to + 1) + bell(2 * CELLS - 1 - from - to)
            });
            spread.map(|weight| weight / spread.iter().sum::<f64>())
        });
        Some(Self {
            counts,
            sizes: std::array::from_fn(|cell| edge(cell + 1) - edge(cell)),
            kernel,
            null: OnceLock::new(),
        })
    }

    fn ln_p_floor(&self) -> f64 {
        let [first, second] = self.counts.map(|count| count as f64);
        (-(MOST_RESAMPLES as f64).ln()).max(std::f64::consts::LN_2 - ln_choose(first + second, first))
    }

    fn test(&self, table: ArrayView2<u32>, level: Level, seed: u64) -> Option<[f64; 2]> {
        if level.first.ln() < self.ln_p_floor() {
            return None;
        }
        // Tied traces that straddle two cells are dealt between them at random, and anew for other traces.
        let seed = table.iter().fold(seed, |seed, &count| {
            (seed ^ u64::from(count)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(31)
        });
        let (mut random, mut cells, mut room, mut cell) =
            (Random::seed_from_u64(seed), [0; CELLS], self.sizes, 0);
        for [a, b] in two_groups(table) {
            let (mut all, mut first) = ((a + b) as u64, a as u64);
            while all > 0 {
                let taken = all.min(room[cell]);
                let drawn = draw(all, first, taken, ln_choose, &mut random);
                (cells[cell], room[cell], all, first) =
                    (cells[cell] + drawn, room[cell] - taken, all - taken, first - drawn);
                cell += usize::from(room[cell] == 0);
            }
        }
        let information = self.information(&cells);
        let null = self.null.get_or_init(|| {
            self.null(((5.0 / level.first) as usize).clamp(FEWEST_RESAMPLES, MOST_RESAMPLES))
        });
        let as_large = null.len() - null.partition_point(|&resampled| resampled < information * (1.0 - 1e-6));
        Some([information.into(), ((as_large + 1) as f64 / (null.len() + 1) as f64).ln()])
    }
}
