//! Columns in which the converter ran out of range.

use ndarray::ArrayView2;
use num_traits::AsPrimitive;
use sidelight_kernels::vectorized;
use sidelight_traces::{Result, Sample, TraceSet, with_samples};

const SAMPLED_ROWS: usize = 256;

fn count_at_rails<T: Sample>(values: ArrayView2<T>, rails: [f64; 2], counts: &mut [u32])
where
    f64: AsPrimitive<T>,
{
    let [floor, ceiling]: [T; 2] = rails.map(f64::as_);
    vectorized(
        #[inline(always)]
        || {
            for row in values.outer_iter() {
                for (count, &sample) in
                    counts.iter_mut().zip(row.to_slice().expect("a batch's samples are adjacent"))
                {
                    *count += u32::from((sample == floor) | (sample == ceiling));
                }
            }
        },
    );
}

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
        let (mut at_rails, least) = (vec![0u32; batch.columns()], 4.max(batch.rows() / 100));
        with_samples!(&batch, values => count_at_rails(values.view(), [floor, ceiling], &mut at_rails));
        for &column in near.iter().filter(|&column| at_rails[column - near[0]] as usize >= least) {
            let samples = batch.slice(0..batch.rows(), column - near[0]..column - near[0] + 1).to_f64();
            let mut samples: Vec<f64> =
                samples.into_iter().zip(keep).filter(|kept| *kept.1).map(|kept| kept.0).collect();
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
