//! Whether the traces are shifted against each other, which smears a leak over many samples.

use rayon::prelude::*;
use sidelight_kernels::vectorized;
use sidelight_traces::{Result, TraceSet};

const PAIRS: usize = 8;
const WINDOW: usize = 512;
/// A shift must make two traces this alike, and this much more so than they are as they lie.
const ALIKE: f64 = 0.6;
const GAIN: f64 = 0.15;

/// The largest shift between a few pairs of traces, if at least half of them match better when shifted.
pub fn misalignment(set: &dyn TraceSet, keep: &[bool]) -> Result<Option<usize>> {
    let (width, middle) = (WINDOW.min(set.samples() / 2), set.samples() / 2);
    let reach = WINDOW.min(middle - width / 2).saturating_sub(1);
    let rows: Vec<_> = (0..keep.len()).filter(|&row| keep[row]).take(2 * PAIRS).collect();
    if width < 32 || rows.len() < 2 * PAIRS {
        return Ok(None);
    }
    let start = middle - width / 2 - reach;
    let read =
        |row: usize| set.read(row..row + 1, start..start + width + 2 * reach).map(|batch| batch.to_f64());
    let shift = |pair: &[usize]| {
        let [first, second] = [read(pair[0])?, read(pair[1])?]
            .map(|trace| (&trace.row(0) - trace.mean().unwrap_or(0.0)).to_vec());
        let by_lag = likenesses(&first[reach..reach + width], &second);
        let best = (0..by_lag.len()).max_by(|&a, &b| by_lag[a].total_cmp(&by_lag[b])).unwrap_or(reach);
        Ok((by_lag[best] > ALIKE && by_lag[best] > by_lag[reach] + GAIN).then_some(best.abs_diff(reach)))
    };
    let shifts: Vec<_> =
        rows.par_chunks_exact(2).map(shift).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
    Ok(shifts.iter().max().copied().filter(|_| 2 * shifts.len() >= PAIRS))
}

/// The cosine between `reference` and each part of `trace` that is as long.
fn likenesses(reference: &[f64], trace: &[f64]) -> Vec<f64> {
    let lags = trace.len() + 1 - reference.len();
    let (mut products, mut squares) = (vec![0.0; lags], vec![0.0; lags]);
    vectorized(
        #[inline(always)]
        || {
            for (weight, samples) in reference.iter().zip(trace.windows(lags)) {
                for ((product, square), sample) in products.iter_mut().zip(&mut squares).zip(samples) {
                    (*product, *square) = (*product + weight * sample, *square + sample * sample);
                }
            }
        },
    );
    let norm: f64 = reference.iter().map(|weight| weight * weight).sum();
    products.iter().zip(squares).map(|(product, square)| product / (norm * square).sqrt()).collect()
}
