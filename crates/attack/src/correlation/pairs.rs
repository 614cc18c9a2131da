//! The pass at second order: each input byte's sums of products, on the kernel that the all-pairs test uses.
//!
//! No product is ever stored. The pairs go in square blocks, whose sums for all 256 inputs stay in the cache.

use std::array::from_fn;
use std::ops::Range;

use ndarray::{Array2, Array3, Axis, Zip};
use rayon::prelude::*;
use sidelight_kernels::{CrossProducts, Processor, ProductRequest, spans, vectorized};
use sidelight_traces::TraceSet;

use super::walsh::{Predictor, Tile};
use super::{Coverage, LANES, Level, Strip, Visit};
use crate::sets::{Pairing, pick};
use crate::{Resources, Result, Subkey};

/// The side of a block on the processor, and on a GPU.
const SIDES: (usize, usize) = (64, 256);
/// The strips that are read out of the sums together, as one stretch of memory for each input.
const STRIPS: usize = 4;
/// A product whose variance is less than this share of its mean square is constant but for rounding.
const LEAST_VARIANCE: f64 = 1e-5;

type Block = [Range<usize>; 2];

/// The standardised samples of the two windows.
struct Factors<'a> {
    set: &'a dyn TraceSet,
    /// Each window's first sample, and the column of `set` that holds it.
    starts: [(usize, usize); 2],
    centre: Vec<f64>,
    scale: Vec<f64>,
    device: Processor,
}

impl Factors<'_> {
    fn sums(&self, block: &Block, labels: &[u32], classes: usize, squares: bool) -> Result<CrossProducts> {
        let windows = [0, 1].map(|side| {
            let start = block[side].start - self.starts[side].0 + self.starts[side].1;
            start..start + block[side].len()
        });
        let (centre, scale) = (&self.centre[..], &self.scale[..]);
        let request = ProductRequest { windows, centre, scale, labels, classes, squares, precise: false };
        Ok(CrossProducts::compute(self.set, &request, self.device)?)
    }
}

/// Each product's mean and √Σ(x − x̄)² over all the traces.
struct Moments {
    mean: Array2<f64>,
    norms: Array2<f64>,
}

impl Moments {
    fn of(factors: &Factors, block: &Block) -> Result<Self> {
        let traces = factors.set.traces();
        let CrossProducts { sums, squares } = factors.sums(block, &vec![0; traces], 1, true)?;
        let mean = sums.remove_axis(Axis(0)) / traces as f64;
        let norm = |&squares: &f64, mean: &f64| match squares - traces as f64 * mean * mean {
            centred if centred > LEAST_VARIANCE * squares => centred.sqrt(),
            _ => 0.0,
        };
        Ok(Self { norms: Zip::from(squares.index_axis(Axis(0), 0)).and(&mean).map_collect(norm), mean })
    }
}

/// One block's sums by input, over all traces or over those with one bit of the mask set.
struct ByInput {
    counts: [f64; 256],
    sums: Array3<f64>,
}

impl ByInput {
    fn of(factors: &Factors, block: &Block, subkey: &Subkey, bit: u8) -> Result<Self> {
        let label = |&(input, mask): &(u8, u8)| if mask & bit == bit { input.into() } else { 256 };
        let (labels, mut counts): (Vec<u32>, _) = (subkey.operands.iter().map(label).collect(), [0.0; 257]);
        labels.iter().for_each(|&label| counts[label as usize] += 1.0);
        Ok(Self {
            counts: from_fn(|input| counts[input]),
            sums: factors.sums(block, &labels, 256, false)?.sums,
        })
    }

    /// Hands `store(strip, input, lanes)` the standardised sums of `count` neighbouring pairs, from the block's `first` on.
    #[inline(always)]
    fn read(
        &self,
        moments: &Moments,
        first: usize,
        count: usize,
        mut store: impl FnMut(usize, usize, [f32; LANES]),
    ) {
        let padded = |values: &Array2<f64>| -> [f64; STRIPS * LANES] {
            let values = &values.as_slice().expect("made in row order")[first..first + count];
            from_fn(|at| values.get(at).copied().unwrap_or(0.0))
        };
        let mean = padded(&moments.mean);
        let scale = padded(&moments.norms).map(|norm| if norm > 0.0 { norm.recip() } else { 0.0 });
        let classes = self.sums.as_slice().expect("made in row order").chunks(moments.mean.len());
        for (input, (sums, traces)) in classes.zip(self.counts).enumerate() {
            let mut standard = [0.0; STRIPS * LANES];
            for (((out, sum), mean), scale) in
                standard.iter_mut().zip(&sums[first..first + count]).zip(&mean).zip(&scale)
            {
                *out = ((sum - traces * mean) * scale) as f32;
            }
            for (strip, &lanes) in standard.as_chunks().0.iter().enumerate().take(count.div_ceil(LANES)) {
                store(strip, input, lanes);
            }
        }
    }
}

/// Correlates one part with one block. `sums` holds those of all traces, and then those of each mask bit.
fn finish(
    (part, predictor): (usize, &Predictor),
    (block, moments): (&Block, &Moments),
    sums: &[ByInput],
    pairing: &Pairing,
    visit: Visit,
) {
    let width = if predictor.masked { 8 } else { 1 };
    let buffers = || (vec![Tile::ZERO; STRIPS * width], vec![[0.0; LANES]; predictor.inverse_norms.len()]);
    let norms = moments.norms.as_slice().expect("made in row order");
    pairing.within(block).into_par_iter().with_min_len(SIDES.0).for_each_init(
        buffers,
        |(tiles, correlations), run| {
            for seconds in spans(run.seconds.clone(), STRIPS * LANES) {
                let first = (run.first - block[0].start) * block[1].len() + seconds.start - block[1].start;
                vectorized(
                    #[inline(always)]
                    || {
                        sums[0].read(
                            moments,
                            first,
                            seconds.len(),
                            #[inline(always)]
                            |strip, input, lanes| {
                                tiles[strip * width..][..width]
                                    .iter_mut()
                                    .for_each(|tile| tile.0[input] = lanes);
                            },
                        );
                        for (bit, ones) in sums[1..].iter().enumerate() {
                            ones.read(
                                moments,
                                first,
                                seconds.len(),
                                #[inline(always)]
                                |strip, input, lanes| {
                                    let all = &mut tiles[strip * width + bit].0[input];
                                    *all = from_fn(|lane| all[lane] - 2.0 * lanes[lane]);
                                },
                            );
                        }
                    },
                );
                let column = run.start + seconds.start - run.seconds.start;
                for (strip, tiles) in spans(0..seconds.len(), LANES).zip(tiles.chunks_mut(width)) {
                    predictor.correlate(tiles, correlations);
                    visit(&Strip {
                        part,
                        columns: column + strip.start..column + strip.end,
                        correlations,
                        trace_norms: &norms[first..][strip],
                        inverse_norms: &predictor.inverse_norms,
                    });
                }
            }
        },
    );
}

pub fn scan(
    subkeys: &[Subkey],
    levels: &[Level],
    (set, pairing): (&dyn TraceSet, &Pairing),
    resources: Resources,
    visit: Visit,
) -> Result<Coverage> {
    let ([firsts, seconds], Resources { memory, device, advance }) = (pairing.windows.clone(), resources);
    // Every block and part reads its columns again, so they are held in memory if they fit.
    let kept: Vec<usize> = firsts.clone().chain(seconds.clone().filter(|_| seconds != firsts)).collect();
    let fits = set.traces() * kept.len() * set.sample_type().bytes() <= (memory / 4).min(256 << 20);
    let held = fits.then(|| pick(set, 0..set.traces(), &kept)).transpose()?;
    let of_kept = |values: &[f64]| {
        if fits { kept.iter().map(|&sample| values[sample]).collect() } else { values.to_vec() }
    };
    let factors = Factors {
        set: held.as_ref().map_or(set, |held| held),
        starts: if fits {
            [(firsts.start, 0), (seconds.start, kept.len() - seconds.len())]
        } else {
            [(0, 0); 2]
        },
        centre: of_kept(&pairing.mean),
        scale: of_kept(&pairing.scale),
        device,
    };

    let predictors: Vec<_> = subkeys.par_iter().map(|subkey| Predictor::of(subkey, levels)).collect();
    // The GPU takes one block at a time. The processor's threads each take their own.
    let (widest, at_once, together) = match device {
        Processor::Cpu => (SIDES.0, rayon::current_num_threads(), 1),
        Processor::Cuda => (SIDES.1, 1, usize::MAX),
    };
    let copies = at_once * if predictors.iter().any(|predictor| predictor.masked) { 10 } else { 2 };
    let side = (memory / 2 / (copies * 256 * size_of::<f64>())).isqrt().clamp(4, widest);
    let blocks = spans(firsts, side)
        .flat_map(|first| spans(seconds.clone(), side).map(move |second| [first.clone(), second]));
    let blocks: Vec<Block> = blocks.filter(|block| !pairing.within(block).is_empty()).collect();
    let one = |block: &Block| {
        let moments = Moments::of(&factors, block)?;
        predictors.par_iter().enumerate().with_min_len(together).try_for_each(|(part, predictor)| {
            let bits = [0].into_iter().chain((0..8).filter(|_| predictor.masked).map(|bit| 1 << bit));
            let sums = bits
                .map(|bit| ByInput::of(&factors, block, &subkeys[part], bit))
                .collect::<Result<Vec<_>>>()?;
            finish((part, predictor), (block, &moments), &sums, pairing, visit);
            advance(0);
            Result::<()>::Ok(())
        })?;
        let mut norms = Vec::new();
        for run in pairing.within(block) {
            norms.extend(
                run.seconds
                    .map(|second| moments.norms[(run.first - block[0].start, second - block[1].start)]),
            );
        }
        advance((norms.len() * set.traces()) as u64);
        Ok(Coverage::of(&norms))
    };
    Ok(Coverage::sum(blocks.par_iter().with_min_len(together).map(one).collect::<Result<Vec<_>>>()?))
}
