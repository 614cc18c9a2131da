//! Columns in which the converter ran out of range.

use ndarray::{ArrayView1, ArrayView2, s};
use num_traits::AsPrimitive;
use rayon::prelude::*;
use sidelight_kernels::vectorized;
use sidelight_traces::{Result, Sample, TraceSet, with_samples};

const SAMPLED_ROWS: usize = 256;
/// The columns that are looked at side by side.
const LANES: usize = 16;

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
    let clipped_among = |near: &[usize]| {
        let batch = set.read(0..set.traces().min(SAMPLED_ROWS), near[0]..near[near.len() - 1] + 1)?;
        let (mut at_rails, least) = (vec![0u32; batch.columns()], 4.max(batch.rows() / 100));
        for close in near.chunk_by(|a, b| b - a <= 4 * LANES) {
            let columns = close[0] - near[0]..close[close.len() - 1] - near[0] + 1;
            let counts = &mut at_rails[columns.clone()];
            with_samples!(&batch, values => count_at_rails(values.slice(s![.., columns]), [floor, ceiling], counts));
        }
        let often: Vec<_> =
            near.iter().copied().filter(|&column| at_rails[column - near[0]] as usize >= least).collect();
        let mut clipped = Vec::new();
        for group in often.chunk_by(|a, b| a / LANES == b / LANES) {
            let columns = group[0] - near[0]..group[group.len() - 1] - near[0] + 1;
            let rows = with_samples!(&batch, values => kept_rows(values.slice(s![.., columns]), keep));
            let piles = vectorized(
                #[inline(always)]
                || piles_up(&rows, [floor, ceiling], least as f64),
            );
            clipped.extend(group.iter().filter(|&column| piles[column - group[0]]));
        }
        Ok(clipped)
    };
    let parts: Vec<_> = suspects.chunk_by(|a, b| a / 1024 == b / 1024).collect();
    Ok(parts.into_par_iter().map(clipped_among).collect::<Result<Vec<Vec<usize>>>>()?.concat())
}

fn kept_rows<T: Sample>(values: ArrayView2<T>, keep: &[bool]) -> Vec<[f64; LANES]> {
    let padded = |row: ArrayView1<T>| {
        let (mut lanes, row) = ([0.0; LANES], row.to_slice().expect("a batch's samples are adjacent"));
        lanes.iter_mut().zip(row).for_each(|(lane, sample)| *lane = sample.to_f64());
        lanes
    };
    values.outer_iter().zip(keep).filter(|&(_, &kept)| kept).map(|(row, _)| padded(row)).collect()
}

/// Whether a column has five levels or more, and is at a rail `least` times and more often than at the level next to it.
#[inline(always)]
fn piles_up(rows: &[[f64; LANES]], [floor, ceiling]: [f64; 2], least: f64) -> [bool; LANES] {
    let rails = [[floor; LANES], [ceiling; LANES]];
    let next = inside(rows, &rails);
    let ([at_floor, at_ceiling], [above, below], [low, high]) =
        (counts(rows, &rails), counts(rows, &next), inside(rows, &next));
    std::array::from_fn(|at| {
        let has_five = low[at] < high[at] || (low[at] == high[at] && at_floor[at].min(at_ceiling[at]) > 0.0);
        let piles = |at_rail: f64, beside: f64| at_rail >= least && at_rail > beside;
        has_five && (piles(at_floor[at], above[at]) || piles(at_ceiling[at], below[at]))
    })
}

/// A lower and an upper level for each column.
type Levels = [[f64; LANES]; 2];

/// The least and greatest samples strictly between two levels.
#[inline(always)]
fn inside(rows: &[[f64; LANES]], [lower, upper]: &Levels) -> Levels {
    let [mut least, mut greatest] = [[f64::MAX; LANES], [f64::MIN; LANES]];
    for row in rows {
        for (at, &sample) in row.iter().enumerate() {
            let is_inside = (sample > lower[at]) & (sample < upper[at]);
            least[at] = if is_inside & (sample < least[at]) { sample } else { least[at] };
            greatest[at] = if is_inside & (sample > greatest[at]) { sample } else { greatest[at] };
        }
    }
    [least, greatest]
}

#[inline(always)]
fn counts(rows: &[[f64; LANES]], levels: &Levels) -> Levels {
    let mut counts = [[0.0; LANES]; 2];
    for row in rows {
        for (counts, levels) in counts.iter_mut().zip(levels) {
            for ((count, level), sample) in counts.iter_mut().zip(levels).zip(row) {
                *count += if sample == level { 1.0 } else { 0.0 };
            }
        }
    }
    counts
}
