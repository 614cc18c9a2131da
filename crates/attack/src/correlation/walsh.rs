//! From sums by input byte to all 256 guesses' covariances, by the Walsh–Hadamard transform.
//!
//! Every level is a weighted sum of the target's bits, and bit b is ½ − ½·s_b(x ⊕ k)·σ_b, where
//! s_b = ±1 is that bit of the table and σ_b = ±1 that of the mask. Against centred traces the
//! constant drops out, which leaves Σ_x s_b(x ⊕ k)·t_b(x), with t_b(x) the sum of σ_b·trace over
//! the traces with input x. That is a convolution over XOR, so it is a product of transforms.
//! With no mask all t_b are the same, and one transform serves.

use std::array::from_fn;

use pulp::{Simd, WithSimd};
use sidelight_kernels::{InstructionSet, vectorized};

use super::{LANES, Lanes, Level};
use crate::Subkey;

/// One row for each value of a byte.
#[derive(Clone)]
#[repr(C, align(64))]
pub struct Tile(pub [Lanes; 256]);

impl Tile {
    pub const ZERO: Self = Self([[0.0; LANES]; 256]);
}

/// `log2(ROWS)` of the transform's eight stages in one trip through the tile, on rows that lie `stride` vectors apart.
#[inline(always)]
fn stages<S: Simd, const ROWS: usize>(simd: S, tile: &mut [S::f32s], stride: usize) {
    for group in tile.chunks_exact_mut(ROWS * stride) {
        for first in 0..stride {
            let mut held = [group[0]; ROWS];
            for row in 0..ROWS {
                held[row] = group[first + row * stride];
            }
            for stage in 0..ROWS.ilog2() {
                for pair in 0..ROWS / 2 {
                    let low = pair + (pair >> stage << stage);
                    let (a, b) = (held[low], held[low + (1 << stage)]);
                    (held[low], held[low + (1 << stage)]) = (simd.add_f32s(a, b), simd.sub_f32s(a, b));
                }
            }
            for row in 0..ROWS {
                group[first + row * stride] = held[row];
            }
        }
    }
}

struct Transform<'a>(&'a mut [Lanes; 256]);

impl WithSimd for Transform<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let (tile, row) = (S::as_mut_simd_f32s(self.0.as_flattened_mut()).0, LANES / S::F32_LANES);
        stages::<S, 8>(simd, tile, row);
        stages::<S, 8>(simd, tile, 8 * row);
        stages::<S, 4>(simd, tile, 64 * row);
    }
}

fn transform(rows: &mut [Lanes; 256]) {
    InstructionSet::chosen().dispatch(Transform(rows));
}

/// Rows times a factor each. The vectors are spelled out, since with AVX-512 the compiler would gather across rows.
enum Scale<'a> {
    InPlace(&'a mut [Lanes], &'a [f32]),
    /// Writes the products to the first rows, or adds them there.
    Into {
        out: &'a mut [Lanes],
        rows: &'a [Lanes],
        factors: &'a [f32],
        adds: bool,
    },
}

impl WithSimd for Scale<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        match self {
            Self::InPlace(rows, factors) => {
                for (row, &factor) in rows.iter_mut().zip(factors) {
                    for value in S::as_mut_simd_f32s(row).0 {
                        *value = simd.mul_f32s(*value, simd.splat_f32s(factor));
                    }
                }
            }
            Self::Into { out, rows, factors, adds } => {
                for ((out, row), &factor) in out.iter_mut().zip(rows).zip(factors) {
                    for (out, &value) in S::as_mut_simd_f32s(out).0.iter_mut().zip(S::as_simd_f32s(row).0) {
                        let product = simd.mul_f32s(value, simd.splat_f32s(factor));
                        *out = if adds { simd.add_f32s(*out, product) } else { product };
                    }
                }
            }
        }
    }
}

/// What one subkey's hypotheses need for finishing.
pub struct Predictor {
    /// Whether there is a tile for each bit of the mask, rather than one in all.
    pub masked: bool,
    /// For each level, the tiles that it draws on, each with its spectrum.
    terms: Vec<Vec<(usize, [f32; 256])>>,
    /// Level × guess.
    pub inverse_norms: Vec<f32>,
}

impl Predictor {
    pub fn of(subkey: &Subkey, levels: &[Level]) -> Self {
        let mut counts = OperandCounts::new(subkey.is_masked());
        counts.add(&subkey.operands);
        Self::new(&subkey.table, &counts, levels)
    }

    pub fn new(table: &[u8; 256], counts: &OperandCounts, levels: &[Level]) -> Self {
        let masked = counts.is_masked();
        let sign = |value: u8, bit: usize| if bit < 8 && value >> bit & 1 == 1 { 1.0 } else { -1.0 };
        let mut spectra = table.map(|value| from_fn(|bit| sign(value, bit) / 512.0));
        transform(&mut spectra);
        let terms = |level: &Level| {
            let term = |bit: usize, input: usize| f32::from(level.of(1 << bit)) * spectra[input][bit];
            if let Level::Table(_) = level {
                assert!(!masked, "a table of levels takes no mask");
                // Centred traces do not see the mean, whose rounding would only cost digits.
                let mean = table.iter().map(|&value| f32::from(level.of(value))).sum::<f32>() / 256.0;
                let mut spectrum = table.map(|value| [(f32::from(level.of(value)) - mean) / 256.0; LANES]);
                transform(&mut spectrum);
                vec![(0, spectrum.map(|lanes| lanes[0]))]
            } else if masked {
                (0..8)
                    .filter(|bit| level.of(1 << bit) > 0)
                    .map(|bit| (bit, from_fn(|input| term(bit, input))))
                    .collect()
            } else {
                vec![(0, from_fn(|input| (0..8).map(|bit| term(bit, input)).sum()))]
            }
        };
        Self {
            masked,
            terms: levels.iter().map(terms).collect(),
            inverse_norms: inverse_norms(table, counts, levels),
        }
    }

    /// Turns tiles of standardised sums, which it overwrites, into level × guess correlations.
    pub fn correlate(&self, tiles: &mut [Tile], correlations: &mut [Lanes]) {
        tiles.iter_mut().for_each(|tile| transform(&mut tile.0));
        let levels =
            self.terms.iter().zip(correlations.as_chunks_mut::<256>().0).zip(self.inverse_norms.chunks(256));
        let set = InstructionSet::chosen();
        for ((terms, out), inverse_norms) in levels {
            for (index, (tile, factors)) in terms.iter().enumerate() {
                set.dispatch(Scale::Into { out, rows: &tiles[*tile].0, factors, adds: index > 0 });
            }
            transform(out);
            set.dispatch(Scale::InPlace(out, inverse_norms));
        }
    }
}

/// The traces with each mask, if there are masks, and each input.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct OperandCounts(Vec<u64>);

impl OperandCounts {
    pub fn new(is_masked: bool) -> Self {
        Self(vec![0; if is_masked { 256 * 256 } else { 256 }])
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_masked(&self) -> bool {
        self.len() > 256
    }

    pub fn add(&mut self, operands: &[(u8, u8)]) {
        operands
            .iter()
            .for_each(|&(input, mask)| self.0[usize::from(u16::from_le_bytes([input, mask]))] += 1);
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(ours, theirs)| *ours += theirs);
    }
}

/// Adds each guess's predictions for so many traces of each input, and their squares. `predictions` are guess 0's.
fn add_predictions(predictions: &[f64; 256], counts: &[u64], [sums, squares]: &mut [[f64; 256]; 2]) {
    const RUN: usize = 8;
    // With a copy for each value of its low bits, an input only reorders whole runs of guesses.
    let copies: [[[f64; RUN]; 256 / RUN]; RUN] =
        from_fn(|low| from_fn(|run| from_fn(|at| predictions[((RUN * run + at) ^ low) % 256])));
    vectorized(
        #[inline(always)]
        || {
            for (input, &count) in counts.iter().enumerate().filter(|&(_, &count)| count > 0) {
                let runs = sums.as_chunks_mut::<RUN>().0.iter_mut().zip(squares.as_chunks_mut::<RUN>().0);
                for (run, (sums, squares)) in runs.enumerate() {
                    let predictions = copies[input % RUN][run ^ (input / RUN)];
                    let terms: [f64; RUN] = from_fn(|at| count as f64 * predictions[at]);
                    *sums = from_fn(|at| sums[at] + terms[at]);
                    *squares = from_fn(|at| squares[at] + terms[at] * predictions[at]);
                }
            }
        },
    );
}

/// 1 / √Σ(h − h̄)² for each level and guess, over the traces at hand, or 0 where h is constant.
fn inverse_norms(table: &[u8; 256], OperandCounts(counts): &OperandCounts, levels: &[Level]) -> Vec<f32> {
    // Whole numbers in the sums stay exact up to 2³⁷ traces, or with a table of levels 2²¹.
    let mut sums = vec![[[0.0f64; 256]; 2]; levels.len()];
    for (mask, counts) in
        (0..=u8::MAX).zip(counts.chunks(256)).filter(|(_, counts)| counts.iter().any(|&count| count > 0))
    {
        for (level, sums) in levels.iter().zip(&mut sums) {
            add_predictions(&table.map(|value| level.of(value ^ mask).into()), counts, sums);
        }
    }
    let traces = counts.iter().sum::<u64>() as f64;
    let inverse = |(sum, squares): (&f64, &f64)| match squares - sum * (sum / traces) {
        // Whole numbers that are not all equal give at least ½.
        centred if centred > 0.25 => centred.sqrt().recip() as f32,
        _ => 0.0,
    };
    sums.iter().flat_map(|[sums, squares]| sums.iter().zip(squares).map(inverse)).collect()
}
