//! Cheap resampling that keeps the dependence between samples, and the max-T correction built on it.
//!
//! Each group's traces are dealt at random into blocks of one size. Under the null the blocks are
//! exchangeable, so permuting their labels is exact, and costs the same for any number of traces.

use std::ops::Range;
use std::sync::Arc;

use ndarray::{Array2, ArrayView2, Axis};
use rand::SeedableRng;
use rand::seq::{SliceRandom, index};
use sidelight_kernels::{spans, vectorized};
use sidelight_stats::distribution::{ln_choose, normal};

use super::tails::Random;
use crate::{Suspect, Tile, Variable};

const BLOCKS: f64 = 512.0;
/// The smaller group gets this many blocks at least, if it has the traces.
const FEWEST_BLOCKS: f64 = 32.0;
const LANES: usize = 32;

/// Two groups dealt into blocks, with the resamples that every column shares.
#[derive(Clone)]
pub struct Blocks {
    /// The first group's blocks, the second's, and then each group's leftover traces.
    dealt: Variable,
    blocks: [usize; 2],
    class_names: std::sync::Arc<[String]>,
    /// Each row picks the smaller group's blocks: first as they are, then at random.
    picks: Arc<Array2<u32>>,
}

impl Blocks {
    /// For a variable of two groups.
    pub fn new(variable: &Variable, resamples: usize, seed: u64) -> Option<Self> {
        let counts =
            <[f64; 2]>::try_from(&variable.counts[..]).ok().filter(|counts| !counts.contains(&0.0))?;
        let size =
            (variable.traces() / BLOCKS).min(counts[0].min(counts[1]) / FEWEST_BLOCKS).max(1.0) as usize;
        let blocks = counts.map(|count| count as usize / size);
        let (all, mut random) = (blocks[0] + blocks[1], Random::seed_from_u64(seed));
        let mut decks = [0, 1].map(|group| {
            let block = |trace: usize| {
                if trace / size < blocks[group] { group * blocks[0] + trace / size } else { all + group }
            };
            let mut deck: Vec<u32> = (0..counts[group] as usize).map(|trace| block(trace) as u32).collect();
            deck.shuffle(&mut random);
            deck.into_iter()
        });
        let dealt = variable.refined(all + 2, |_, group| decks[group].next().unwrap_or(0) as usize);
        let observed = if blocks[0] <= blocks[1] { 0..blocks[0] } else { blocks[0]..all };
        let resampled = (0..resamples).flat_map(|_| index::sample(&mut random, all, observed.len()));
        let picks = observed.clone().chain(resampled).map(|block| block as u32).collect();
        let picks = Arc::new(
            Array2::from_shape_vec((resamples + 1, observed.len()), picks).expect("each row is as long"),
        );
        Some(Self { dealt, blocks, class_names: variable.class_names.clone(), picks })
    }

    /// The two groups, read off the blocks' sums.
    pub(super) fn groups(&self) -> Variable {
        let all = self.blocks[0] + self.blocks[1];
        self.dealt
            .derive("", 2, |block| {
                Some(block.checked_sub(all).unwrap_or(usize::from(block >= self.blocks[0])))
            })
            .named(self.class_names.clone())
    }

    pub(super) fn ln_p_floor(&self) -> f64 {
        let arrangements = ln_choose((self.blocks[0] + self.blocks[1]) as f64, self.blocks[0] as f64)
            - std::f64::consts::LN_2;
        -(self.picks.nrows() as f64).ln().min(arrangements)
    }

    /// Hands on, for a few columns at a time, resamples × columns of the size of the groups' standardised
    /// difference in the score. The first row is the observed one. A column with no score is NaN.
    pub(super) fn resample(
        &self,
        tile: &Tile,
        order: usize,
        mut take: impl FnMut(Range<usize>, ArrayView2<f32>),
    ) {
        let (sums, score) = (tile.sums(&self.dealt, order), tile.score(&self.dealt, order));
        let (all, picked) = (self.blocks[0] + self.blocks[1], self.picks.ncols());
        let mut totals = Array2::zeros((all, tile.columns.len()));
        for (block, out) in totals.outer_iter_mut().enumerate() {
            score.sum_into(
                out.into_slice().expect("a new array is contiguous"),
                self.dealt.counts[block],
                &sums,
                block,
            );
        }
        totals -= &(totals.sum_axis(Axis(0)) / all as f64);
        totals /= &(totals.pow2().sum_axis(Axis(0)) * (picked * (all - picked)) as f64
            / (all * (all - 1)) as f64)
            .sqrt();
        for columns in spans(0..tile.columns.len(), LANES) {
            let lanes = |row: ndarray::ArrayView1<f64>| {
                std::array::from_fn(|lane| row[(columns.start + lane).min(columns.end - 1)] as f32)
            };
            let blocks: Vec<[f32; LANES]> = totals.outer_iter().map(lanes).collect();
            let mut statistics = vec![[0f32; LANES]; self.picks.nrows()];
            vectorized(
                #[inline(always)]
                || {
                    for (out, picks) in statistics
                        .iter_mut()
                        .zip(self.picks.as_slice().expect("a new array is contiguous").chunks_exact(picked))
                    {
                        let mut sum = [0f32; LANES];
                        for &block in picks {
                            let block = &blocks[block as usize];
                            (0..LANES).for_each(|lane| sum[lane] += block[lane]);
                        }
                        *out = sum.map(f32::abs);
                    }
                },
            );
            let statistics = Array2::from(statistics);
            take(
                tile.columns.start + columns.start..tile.columns.start + columns.end,
                statistics.slice(ndarray::s![.., ..columns.len()]),
            );
        }
    }
}

/// Single precision may order equal sums differently, and a tie must count against the observed one.
pub(super) const TIE: f32 = 1.0 - 1e-5;
/// Beyond this a column is rejected whatever the others do, so its resamples need not be kept.
const LN_P_CERTAIN: f64 = -30.0;

/// Westfall and Young's step-down.
#[derive(Default)]
pub(super) struct StepDown {
    /// Each resample's maximum over the columns that cannot be rejected.
    rest: Vec<f32>,
    /// The others, each with its observed statistic and its resamples.
    candidates: Vec<(Suspect, f32, Vec<f32>)>,
}

impl StepDown {
    pub fn add(&mut self, columns: Range<usize>, statistics: ArrayView2<f32>, suspects: &[Suspect]) {
        self.rest.resize(statistics.nrows() - 1, 0.0);
        for (place, column) in columns.zip(statistics.columns()) {
            let resamples = column.iter().skip(1).copied();
            match suspects.binary_search_by_key(&place, |suspect| suspect.place).map(|index| suspects[index])
            {
                Ok(found) if found.ln_p.max(found.ln_p_bound) < LN_P_CERTAIN => {
                    self.candidates.push((found, f32::INFINITY, Vec::new()))
                }
                // Welch's test must agree, or unequal variances in unequal groups would pass for unequal means.
                Ok(found) if found.ln_p < 0.05f64.ln() => {
                    let welch = normal::isf_ln(found.ln_p - std::f64::consts::LN_2) as f32;
                    self.candidates.push((found, column[0].min(welch), resamples.collect()));
                }
                _ => self
                    .rest
                    .iter_mut()
                    .zip(resamples)
                    .for_each(|(rest, resample)| *rest = rest.max(resample)),
            }
        }
    }

    /// The rejected places, in order.
    pub fn rejected(&mut self, alpha: f64) -> Vec<Suspect> {
        self.candidates.sort_by(|a, b| a.1.total_cmp(&b.1).then(a.0.place.cmp(&b.0.place)));
        let (mut maxima, mut kept) = (self.rest.clone(), 0);
        for (index, (_, observed, resamples)) in self.candidates.iter().enumerate() {
            maxima
                .iter_mut()
                .zip(resamples)
                .for_each(|(maximum, &resample)| *maximum = maximum.max(resample));
            let as_large = maxima.iter().filter(|&&maximum| maximum >= observed * TIE).count();
            if observed.is_finite() && (as_large + 1) as f64 > alpha * (maxima.len() + 1) as f64 {
                kept = index + 1;
            }
        }
        let mut rejected: Vec<_> = self.candidates[kept..].iter().map(|candidate| candidate.0).collect();
        rejected.sort_by_key(|found| found.place);
        rejected
    }
}
