//! Whether the traces are shifted against each other, which smears a leak over many samples.

use ndarray::{ArrayView1, s};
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
    let mut shifts = Vec::new();
    for pair in rows.chunks_exact(2) {
        let [first, second] =
            [read(pair[0])?, read(pair[1])?].map(|trace| &trace.row(0) - trace.mean().unwrap_or(0.0));
        let reference = first.slice(s![reach..reach + width]);
        let norm = reference.dot(&reference);
        let likeness = |part: ArrayView1<f64>| reference.dot(&part) / (norm * part.dot(&part)).sqrt();
        let by_lag: Vec<f64> = second.windows(width).into_iter().map(likeness).collect();
        let best = (0..by_lag.len()).max_by(|&a, &b| by_lag[a].total_cmp(&by_lag[b])).unwrap_or(reach);
        shifts.extend(
            (by_lag[best] > ALIKE && by_lag[best] > by_lag[reach] + GAIN).then_some(best.abs_diff(reach)),
        );
    }
    Ok(shifts.iter().max().copied().filter(|_| 2 * shifts.len() >= PAIRS))
}
