//! Samples at which a few wild values make the variance, so that a leak of any size beside the real noise is drowned.

use ndarray::Array2;
use rayon::prelude::*;
use sidelight_traces::{Result, SampleType, TraceSet};

use crate::Summary;

/// Normal noise does not reach this many deviations.
const FAR: f64 = 7.0;
/// Wild values that inflate the deviation less than this are heavy tails.
const INFLATION: f64 = 2.0;
const SAMPLED_ROWS: usize = 240;
/// The samples of those rows that are held at once.
const HELD_SAMPLES: usize = 1 << 15;
/// The width of a normal law's central 95%.
const CENTRAL_WIDTH: f64 = 3.92;

/// The samples whose deviation is over twice that of their central 95% of the `traces` to `keep`.
///
/// If the traces are gone, and `keep` is empty, only a single wild value can show.
pub fn outliers(set: &dyn TraceSet, keep: &[bool], summary: &Summary, traces: usize) -> Result<Vec<usize>> {
    let Summary { mean, deviation, low, high } = summary;
    let reach = |at: usize| (high[at] - mean[at]).max(mean[at] - low[at]) / deviation[at];
    let mut suspects: Vec<_> = (0..mean.len()).filter(|&at| low[at] < high[at] && reach(at) > FAR).collect();
    if keep.is_empty() || suspects.is_empty() {
        // One code off an otherwise constant column hides nothing.
        let is_float = matches!(set.sample_type(), SampleType::F32 | SampleType::F64);
        let share = |at: usize| reach(at).powi(2) / traces as f64;
        suspects
            .retain(|&at| share(at) > 1.0 - INFLATION.powi(-2) && (is_float || high[at] - low[at] > 16.0));
        return Ok(suspects);
    }
    let rows: Vec<_> =
        (0..keep.len()).filter(|&row| keep[row]).step_by((traces / SAMPLED_ROWS) | 1).collect();
    let mut drowned = Vec::new();
    for near in suspects.chunk_by(|a, b| a / HELD_SAMPLES == b / HELD_SAMPLES) {
        let mut values = Array2::zeros((rows.len(), near.len()));
        for (&row, mut values) in rows.iter().zip(values.outer_iter_mut()) {
            let samples = set.read(row..row + 1, near[0]..near[near.len() - 1] + 1)?.to_f64();
            values.iter_mut().zip(near).for_each(|(value, at)| *value = samples[(0, at - near[0])]);
            set.release(row..row + 1);
        }
        drowned.par_extend(near.par_iter().enumerate().with_min_len(64).filter_map(|(index, &at)| {
            let usual = central_deviation(values.column(index).to_vec());
            (usual > 0.0 && deviation[at] > INFLATION * usual).then_some(at)
        }));
    }
    Ok(drowned)
}

/// The deviation of the normal law whose central 95% is as wide as these values' is.
fn central_deviation(mut values: Vec<f64>) -> f64 {
    let (tail, last) = (values.len().div_ceil(40), values.len() - 1);
    let mut ranked = |rank| *values.select_nth_unstable_by(rank, f64::total_cmp).1;
    (ranked(last - tail) - ranked(tail)) / CENTRAL_WIDTH
}
