//! Columns in which the converter ran out of range.

use sidelight_traces::{Result, Sample, TraceSet, with_samples};

const SAMPLED_ROWS: usize = 512;

/// Columns that pile up at the capture's greatest or least value, judging by the first traces.
/// `lows` and `highs` are each column's extremes.
pub fn clipped_columns(set: &dyn TraceSet, keep: &[bool], lows: &[f64], highs: &[f64]) -> Result<Vec<usize>> {
    let varying = || (0..set.samples()).filter(|&column| lows[column] < highs[column]);
    let (floor, ceiling) = varying()
        .fold((f64::MAX, f64::MIN), |(low, high), column| (low.min(lows[column]), high.max(highs[column])));
    let suspects: Vec<_> =
        varying().filter(|&column| lows[column] == floor || highs[column] == ceiling).collect();
    let mut clipped = Vec::new();
    for near in suspects.chunk_by(|a, b| a / 1024 == b / 1024) {
        let batch = set.read(0..set.traces().min(SAMPLED_ROWS), near[0]..near[near.len() - 1] + 1)?;
        for &column in near {
            let mut samples: Vec<f64> = with_samples!(&batch, values => values.column(column - near[0]).iter().zip(keep).filter(|kept| *kept.1).map(|kept| kept.0.to_f64()).collect());
            let least = 4.max(samples.len() / 100);
            if samples.iter().filter(|&&sample| sample == floor || sample == ceiling).count() < least {
                continue;
            }
            samples.sort_unstable_by(f64::total_cmp);
            let levels: Vec<_> = samples.chunk_by(|a, b| a == b).collect();
            let piles_up = |end: &[f64], next: &[f64], rail| {
                end[0] == rail && end.len() >= least && end.len() > next.len()
            };
            if let [first, second, _, .., last_but_one, last] = levels[..]
                && (piles_up(first, second, floor) || piles_up(last, last_but_one, ceiling))
            {
                clipped.push(column);
            }
        }
    }
    Ok(clipped)
}
