//! The pass for a cipher's target: sums by input byte, on the accumulator that detection uses.

use std::array::from_fn;
use std::ops::Range;

use rayon::prelude::*;
use sidelight_kernels::{ClassSums, Grouping, Shape, Sweep, spans, sweep, vectorized};
use sidelight_traces::{Batch, SampleType, TraceSet};

use super::walsh::{Predictor, Tile};
use super::{Coverage, LANES, Level, Strip, Visit};
use crate::{Resources, Result, Subkey};

/// The accumulator is read this many columns at a time.
const CHUNK: usize = ClassSums::CHUNK;

pub fn scan(
    subkeys: &[Subkey],
    levels: &[Level],
    set: &dyn TraceSet,
    resources: Resources,
    visit: Visit,
) -> Result<Coverage> {
    let predictors: Vec<_> = subkeys.par_iter().map(|subkey| Predictor::of(subkey, levels)).collect();
    let sorting = Sorting::new(predictors.iter().map(|predictor| predictor.masked));
    let (shapes, sample_type, traces) = (sorting.shapes(), set.sample_type(), set.traces());
    let pass = Pass { subkeys, predictors, sorting, shapes, sample_type, traces, visit };
    Ok(Coverage::sum(sweep(set, &pass, resources.memory, resources.advance)?))
}

/// The variables by which traces are summed: each one's key part, and the bit that a trace's mask must
/// have to count in it. A part's first takes all traces.
pub struct Sorting(Vec<(usize, u8)>);

impl Sorting {
    pub fn new(are_masked: impl Iterator<Item = bool>) -> Self {
        let mut variables = Vec::new();
        for (part, is_masked) in are_masked.enumerate() {
            variables.push((part, 0));
            variables.extend((0..8).filter(|_| is_masked).map(|bit| (part, 1 << bit)));
        }
        Self(variables)
    }

    pub fn shapes(&self) -> Vec<Shape> {
        (0..self.0.len()).map(|index| Shape { classes: 256, degree: 1, totals: index == 0 }).collect()
    }

    pub fn labels(&self, subkeys: &[Subkey], variable: usize, rows: Range<usize>) -> Vec<u32> {
        let (part, bit) = self.0[variable];
        let label = |&(input, mask): &(u8, u8)| if mask & bit == bit { input.into() } else { 256 };
        subkeys[part].operands[rows].iter().map(label).collect()
    }
}

struct Pass<'a> {
    subkeys: &'a [Subkey],
    predictors: Vec<Predictor>,
    sorting: Sorting,
    shapes: Vec<Shape>,
    sample_type: SampleType,
    traces: usize,
    visit: Visit<'a>,
}

/// Brings a chunk of columns to mean 0 and norm 1.
struct Standard {
    first: usize,
    mean: [f64; CHUNK],
    scale: [f64; CHUNK],
}

impl Standard {
    /// Writes each class's standardised sums of one variable into one tile for each half of the chunk.
    #[inline(always)]
    fn read(&self, sums: &ClassSums, variable: usize, halves: [&mut Tile; 2]) {
        for (input, &count) in sums.counts(variable).iter().enumerate() {
            if count == 0 {
                (halves[0].0[input], halves[1].0[input]) = ([0.0; LANES], [0.0; LANES]);
                continue;
            }
            let (raw, count) = (sums.class_chunk(variable, input, 1, self.first), count as i64 as f64);
            let mut standard = [0.0; CHUNK];
            for (at, out) in standard.iter_mut().enumerate() {
                let value = (raw[at] - count * self.mean[at]) * self.scale[at];
                *out = if self.scale[at] > 0.0 { value } else { 0.0 } as f32;
            }
            (halves[0].0[input], halves[1].0[input]) = (standard.as_chunks().0[0], standard.as_chunks().0[1]);
        }
    }

    /// Fills the tiles of both halves of the chunk for a part whose variables start at `variable`.
    #[inline(always)]
    fn fill(&self, sums: &ClassSums, variable: usize, [left, right]: &mut [Vec<Tile>; 2], masked: bool) {
        // Tile 8 keeps the plain sums, from which those with a mask bit set are taken twice.
        let all = if masked { 8 } else { 0 };
        self.read(sums, variable, [&mut left[all], &mut right[all]]);
        for bit in 0..all {
            self.read(sums, variable + 1 + bit, [&mut left[bit], &mut right[bit]]);
            for half in [&mut *left, &mut *right] {
                let (bits, plain) = half.split_at_mut(all);
                for (ones, plain) in bits[bit].0.as_flattened_mut().iter_mut().zip(plain[0].0.as_flattened())
                {
                    *ones = plain - 2.0 * *ones;
                }
            }
        }
    }
}

impl Sweep for Pass<'_> {
    type State = ClassSums;
    type Block = Vec<Grouping>;
    type Output = Coverage;

    fn bytes_per_column(&self) -> usize {
        self.shapes.iter().map(|shape| shape.bytes_per_column(self.sample_type, self.traces)).sum()
    }

    fn classes(&self) -> usize {
        256
    }

    fn start(&self, columns: Range<usize>) -> ClassSums {
        ClassSums::new(self.sample_type, columns.len(), &self.shapes)
    }

    fn prepare(&self, rows: Range<usize>) -> Vec<Grouping> {
        let group = |variable| Grouping::new(256, &self.sorting.labels(self.subkeys, variable, rows.clone()));
        (0..self.shapes.len()).map(group).collect()
    }

    fn update(&self, sums: &mut ClassSums, groupings: &Vec<Grouping>, batch: &Batch) {
        sums.update(batch, groupings);
    }

    fn merge(&self, sums: &mut ClassSums, later: ClassSums) {
        sums.merge(&later);
    }

    fn finish(&self, columns: Range<usize>, sums: ClassSums) -> Coverage {
        correlate(&self.predictors, &sums, columns.start, self.visit)
    }
}

/// Each column's mean, less its pivot, and √Σ(x − x̄)².
pub fn column_norms(sums: &ClassSums) -> (Vec<f64>, Vec<f64>) {
    let (all, traces) = (0..sums.columns(), sums.counts(0).iter().sum::<u64>() as f64);
    let mean: Vec<f64> = sums.total(0, 1, all.clone()).iter().map(|sum| sum / traces).collect();
    let norm = |(squares, mean): (&f64, &f64)| match squares - traces * mean * mean {
        centred if centred < 0.0 => 0.0,
        centred => centred.sqrt(),
    };
    let norms = sums.total(0, 2, all).iter().zip(&mean).map(norm).collect();
    (mean, norms)
}

/// Turns finished sums, whose columns start at `first`, into every guess's correlations.
pub fn correlate(predictors: &[Predictor], sums: &ClassSums, first: usize, visit: Visit) -> Coverage {
    let (mean, norms) = column_norms(sums);
    let most_tiles = if predictors.iter().any(|predictor| predictor.masked) { 9 } else { 1 };
    let buffers = || {
        (
            [(); 2].map(|()| vec![Tile::ZERO; most_tiles]),
            vec![[0.0; LANES]; predictors[0].inverse_norms.len()],
        )
    };
    let chunks: Vec<_> = spans(0..sums.columns(), CHUNK).collect();
    chunks.into_par_iter().with_min_len(4).for_each_init(buffers, |(tiles, correlations), chunk| {
        let usable = |at: usize| chunk.clone().nth(at).filter(|&column| norms[column].is_normal());
        let standard = Standard {
            first: chunk.start,
            mean: from_fn(|at| usable(at).map_or(0.0, |column| mean[column])),
            scale: from_fn(|at| usable(at).map_or(0.0, |column| norms[column].recip())),
        };
        let mut variable = 0;
        for (part, predictor) in predictors.iter().enumerate() {
            vectorized(
                #[inline(always)]
                || standard.fill(sums, variable, tiles, predictor.masked),
            );
            variable += if predictor.masked { 9 } else { 1 };
            for (half, tiles) in spans(chunk.clone(), LANES).zip(tiles.iter_mut()) {
                predictor.correlate(&mut tiles[..if predictor.masked { 8 } else { 1 }], correlations);
                visit(&Strip {
                    part,
                    columns: first + half.start..first + half.end,
                    correlations,
                    trace_norms: &norms[half],
                    inverse_norms: &predictor.inverse_norms,
                });
            }
        }
    });
    Coverage::of(&norms)
}
