//! Samples at which a few wild values make the variance, so that a leak of any size beside the real noise is drowned.

use sidelight_traces::{Result, SampleType, TraceSet};

use crate::Summary;

/// Normal noise does not reach this many deviations.
const FAR: f64 = 7.0;
/// Wild values that inflate the deviation less than this are heavy tails.
const INFLATION: f64 = 2.0;
const SAMPLED_ROWS: usize = 240;
/// The width of a normal law's central 95%.
const CENTRAL_WIDTH: f64 = 3.92;

/// The samples whose deviation is over twice that of their central 95% of the `traces` to `keep`.
///
/// If the traces are gone, and `keep` is empty, only a single wild value can show.
pub fn outliers(set: &dyn TraceSet, keep: &[bool], summary: &Summary, traces: usize) -> Result<Vec<usize>> {
    let Summary { mean, deviation, low, high } = summary;
    let reach = |at: usize| (high[at] - mean[at]).max(mean[at] - low[at]) / deviation[at];
    let mut suspects: Vec<_> = (0..mean.len()).filter(|&at| low[at] < high[at] && reach(at) > FAR).collect();
    let (Some(&first), Some(&last)) = (suspects.first(), suspects.last()) else { return Ok(suspects) };
    if keep.is_empty() {
        // One code off an otherwise constant column hides nothing.
        let is_float = matches!(set.sample_type(), SampleType::F32 | SampleType::F64);
        let share = |at: usize| reach(at).powi(2) / traces as f64;
        suspects
            .retain(|&at| share(at) > 1.0 - INFLATION.powi(-2) && (is_float || high[at] - low[at] > 16.0));
        return Ok(suspects);
    }
    let mut columns = vec![Vec::new(); suspects.len()];
    for row in (0..keep.len()).filter(|&row| keep[row]).step_by((traces / SAMPLED_ROWS) | 1) {
        let samples = set.read(row..row + 1, first..last + 1)?.to_f64();
        columns.iter_mut().zip(&suspects).for_each(|(column, at)| column.push(samples[(0, at - first)]));
        set.release(row..row + 1);
    }
    let is_drowned = |(at, column): &mut (usize, Vec<f64>)| {
        column.sort_unstable_by(f64::total_cmp);
        let tail = column.len().div_ceil(40);
        let usual = (column[column.len() - 1 - tail] - column[tail]) / CENTRAL_WIDTH;
        usual > 0.0 && deviation[*at] > INFLATION * usual
    };
    let mut suspects: Vec<_> = suspects.into_iter().zip(columns).collect();
    suspects.retain_mut(is_drowned);
    Ok(suspects.into_iter().map(|(at, _)| at).collect())
}
