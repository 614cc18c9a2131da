//! What is kept of the correlations: each guess's highest, or one guess's course in time.

use std::array::from_fn;
use std::sync::Mutex;

use serde::Serialize;
use sidelight_kernels::vectorized;
use sidelight_stats::distribution::{chi_square, normal, student};

use super::{Columns, Coverage, Hypotheses, LANES, Lanes, Level, Strip};
use crate::{Evidence, Resources, Result, Subkey, best};

/// Squared correlations that agree this closely, relatively, differ only by rounding, and tie.
const ROUNDING: f64 = 2e-5;
/// With fewer candidates, the wrong ones are too few to show what a ghost peak looks like.
const FEWEST_FOR_SPREAD: usize = 128;
/// Two unrelated functions of an input with K values have a correlation of about ±1/√K, and hardly ever so many times that.
const GHOST_DEVIATIONS: f64 = 5.3;

/// The best that each guess of one key part does at any column.
#[derive(Clone, Debug)]
pub struct Peaks {
    /// Each guess's highest squared correlation, summed over the levels.
    pub strength: Vec<f64>,
    /// Where it is.
    pub column: Vec<usize>,
    /// The mean strength of the other guesses, in the column of the highest peak of all.
    background: f64,
    traces: usize,
    levels: usize,
    is_bitwise: bool,
    highest_ghost: f64,
}

/// One guess against the rest, column by column.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Course {
    /// The guess's correlation, or with several levels the root of their squares' sum.
    pub followed: Vec<f32>,
    /// The largest magnitude among the other guesses.
    pub others: Vec<f32>,
}

/// Peaks as their strength's bits above the column's complement, so that the greatest is the highest and earliest.
struct Running {
    peaks: Vec<u64>,
    highest: u64,
    total_there: f32,
}

impl Strip<'_> {
    #[inline(always)]
    fn strength(&self, guess: usize, candidates: usize) -> Lanes {
        let (mut sum, mut row) = ([0.0; LANES], guess);
        while let Some(correlations) = self.correlations.get(row) {
            sum = from_fn(|lane| sum[lane] + correlations[lane] * correlations[lane]);
            row += candidates;
        }
        sum
    }
}

impl Running {
    #[inline(always)]
    fn add(&mut self, strip: &Strip) {
        const LANE: u32 = LANES as u32 - 1;
        let (candidates, mut highest) = (self.peaks.len(), 0);
        for (guess, peak) in self.peaks.iter_mut().enumerate() {
            let (strength, least) = (strip.strength(guess, candidates), strength_of(*peak) as f32);
            // Few strips hold a guess's peak, and comparing is much cheaper than finding the greatest.
            if strength.iter().fold(true, |all, &strength| all & (strength < least)) {
                continue;
            }
            // The lane takes the place of the lowest bits, so that one maximum finds both.
            let tagged: [u32; LANES] =
                from_fn(|lane| strength[lane].to_bits() & !LANE | (LANE - lane as u32));
            let top = tagged.into_iter().fold(0, u32::max);
            let key =
                u64::from(top & !LANE) << 32 | u64::from(!(strip.columns.start as u32 + LANE - (top & LANE)));
            (*peak, highest) = (key.max(*peak), key.max(highest));
        }
        if highest > self.highest {
            let lane = column_of(highest) - strip.columns.start;
            let strengths = (0..candidates).map(|guess| strip.strength(guess, candidates)[lane]);
            (self.highest, self.total_there) = (highest, strengths.sum());
        }
    }
}

/// Every part's running peaks, which threads share.
pub(super) struct Highest(Vec<Mutex<Running>>);

impl Highest {
    pub fn new(parts: usize, candidates: usize) -> Self {
        let empty = |_| Mutex::new(Running { peaks: vec![0; candidates], highest: 0, total_there: 0.0 });
        Self((0..parts).map(empty).collect())
    }

    pub fn add(&self, strip: &Strip) {
        let mut running = self.0[strip.part].lock().expect("no thread panics");
        vectorized(
            #[inline(always)]
            || running.add(strip),
        );
    }

    fn parts(self) -> impl Iterator<Item = Running> {
        self.0.into_iter().map(|part| part.into_inner().expect("no thread panics"))
    }

    /// Parts × guesses.
    pub fn strengths(self) -> ndarray::Array2<f64> {
        let parts: Vec<_> = self.parts().map(|part| part.peaks).collect();
        ndarray::Array2::from_shape_fn((parts.len(), parts[0].len()), |(part, guess)| {
            strength_of(parts[part][guess])
        })
    }
}

fn column_of(key: u64) -> usize {
    !(key as u32) as usize
}

fn strength_of(key: u64) -> f64 {
    f32::from_bits((key >> 32) as u32).into()
}

impl Hypotheses<'_> {
    /// Runs the attack, and gives each part's peaks.
    pub fn peaks(&self, columns: Columns, resources: Resources) -> Result<(Vec<Peaks>, Coverage)> {
        let parts = Highest::new(self.parts(), self.candidates());
        let coverage = self.scan_columns(columns, resources, &|strip| parts.add(strip))?;
        let peaks = |(index, Running { peaks, highest, total_there }): (usize, Running)| Peaks {
            strength: with_ties(peaks.iter().copied().map(strength_of).collect()),
            column: peaks.iter().copied().map(column_of).collect(),
            background: (f64::from(total_there) - strength_of(highest)) / (peaks.len() - 1) as f64,
            traces: columns.set.traces(),
            levels: self.levels(),
            highest_ghost: match self {
                Self::Subkeys(subkeys, _) => {
                    (GHOST_DEVIATIONS / input_values(&subkeys[index]).sqrt()).min(1.0)
                }
                Self::Table(_) => 1.0,
            },
            is_bitwise: matches!(self, Self::Subkeys(_, levels) if matches!(levels[0], Level::Weight(bits) if bits.is_power_of_two())),
        };
        Ok((parts.parts().enumerate().map(peaks).collect(), coverage))
    }

    /// Follows one guess of each part through the columns.
    pub fn courses(&self, columns: Columns, guesses: &[usize], resources: Resources) -> Result<Vec<Course>> {
        let empty = || {
            Mutex::new(Course { followed: vec![0.0; columns.count()], others: vec![0.0; columns.count()] })
        };
        let (parts, candidates): (Vec<_>, _) = (guesses.iter().map(|_| empty()).collect(), self.candidates());
        self.scan_columns(columns, resources, &|strip| {
            let (own, mut others) = (guesses[strip.part], [0.0; LANES]);
            for strength in
                (0..candidates).filter(|&guess| guess != own).map(|guess| strip.strength(guess, candidates))
            {
                others =
                    from_fn(|lane| if strength[lane] > others[lane] { strength[lane] } else { others[lane] });
            }
            let followed = if self.levels() == 1 {
                strip.correlations[own]
            } else {
                strip.strength(own, candidates).map(f32::sqrt)
            };
            let mut course = parts[strip.part].lock().expect("no thread panics");
            for (lane, column) in strip.columns.clone().enumerate() {
                (course.followed[column], course.others[column]) = (followed[lane], others[lane].sqrt());
            }
        })?;
        Ok(parts.into_iter().map(|part| part.into_inner().expect("no thread panics")).collect())
    }
}

/// How many values the input takes in effect: the inverse of the chance that two traces share one, unless that could be 1/256.
fn input_values(subkey: &Subkey) -> f64 {
    let sampled = subkey.operands.iter().step_by(subkey.operands.len().div_ceil(2048).max(1));
    let (mut counts, mut pairs, mut shared) = ([0.0; 256], 0.0, 0.0f64);
    for (earlier, &(input, _)) in sampled.enumerate() {
        pairs += earlier as f64;
        shared += counts[usize::from(input)];
        counts[usize::from(input)] += 1.0;
    }
    (pairs / (shared - 2.0 * shared.sqrt()).max(1e-9)).min(256.0)
}

fn with_ties(mut strength: Vec<f64>) -> Vec<f64> {
    let mut order: Vec<usize> = (0..strength.len()).collect();
    order.sort_unstable_by(|&a, &b| strength[b].total_cmp(&strength[a]));
    for pair in order.windows(2) {
        if strength[pair[1]] >= strength[pair[0]] * (1.0 - ROUNDING) {
            strength[pair[1]] = strength[pair[0]];
        }
    }
    strength
}

impl Peaks {
    fn unexplained(strength: f64) -> f64 {
        // The floor is the correlations' rounding, and the slope below it keeps the order.
        (1.0 - strength).max(ROUNDING * (2.0 - strength) / 2.0)
    }

    /// Each guess's log-likelihood against no leak: that of a regression on its hypothesis, at its best column.
    pub fn scores(&self) -> Vec<f64> {
        let traces = self.traces as f64;
        let score = |&strength: &f64| match self.levels {
            1 => -0.5 * (traces - 2.0).max(1.0) * Self::unexplained(strength).ln(),
            _ => 0.5 * (traces - 1.0) * strength,
        };
        self.strength.iter().map(score).collect()
    }

    /// How strongly the peaks point to the best guess, when `columns` columns were tried.
    pub fn evidence(&self, columns: usize) -> Evidence {
        let (top, traces, levels) =
            (self.strength[best(&self.strength)], self.traces as f64, self.levels as f64);
        let ln_guesses = (self.strength.len() as f64).ln();
        // Student's tail fails for a two-valued hypothesis on two-valued samples, where a perfect
        // match has the chance 2⁻ⁿ. Hoeffding's bound on Σ ±(x − x̄) holds for any samples.
        let ln_single = if self.is_bitwise {
            if self.levels == 1 {
                2f64.ln() - traces * top / 2.0
            } else {
                chi_square::ln_sf(traces * top, levels)
            }
        } else {
            let t = ((traces - 2.0) * top / Self::unexplained(top)).sqrt();
            2f64.ln() + student::ln_sf(t, traces - 2.0)
        };
        let ln_ghost = if self.strength.len() < FEWEST_FOR_SPREAD {
            f64::NEG_INFINITY
        } else {
            // A peak is no ghost if it stands out from the other guesses, or is higher than ghosts get.
            let stands_out = chi_square::ln_sf(levels * top / self.background.max(1e-9 * top), levels);
            let above = (1.0 - Self::unexplained(top)).max(0.0).sqrt().atanh() - self.highest_ghost.atanh();
            let is_higher = if self.is_bitwise { 0.0 } else { normal::ln_sf(above * (traces - 3.0).sqrt()) };
            ln_guesses + stands_out.min(is_higher)
        };
        Evidence { ln_p: ln_single + ln_guesses + (columns.max(1) as f64).ln(), ln_ghost, temper: 1.0 }
    }
}
