//! Each sample's mean and spread.

use sidelight_traces::{Result, TraceSet};

use super::{Resources, Variable, by_class};

/// One entry a sample.
#[derive(Clone, Debug)]
pub struct Survey {
    /// The number of traces.
    pub traces: usize,
    /// The means.
    pub mean: Vec<f64>,
    /// The standard deviations.
    pub deviation: Vec<f64>,
    /// The samples that are NaN or infinite in some trace. Their mean and deviation are 0.
    pub damaged: Vec<usize>,
}

impl Survey {
    /// Reads the whole set, within a budget of bytes.
    pub fn of(set: &dyn TraceSet, memory: usize) -> Result<Self> {
        let (traces, count) = (set.traces(), set.traces() as f64);
        let all = Variable { classes: 1, labels: vec![0; traces] };
        let strips = by_class(set, &[&all], Resources { memory, ..Resources::default() }, &|sums| {
            let columns = || 0..sums.columns();
            let ([total, squares], pivot) =
                ([1, 2].map(|power| sums.total(0, power, columns())), sums.pivot(columns()));
            let [least, greatest] = sums.extremes(0, columns());
            let moments = |at: usize| match (squares[at] - total[at] * (total[at] / count)) / count {
                variance if !variance.is_finite() => None,
                // Rounding must not give a constant sample a spread.
                _ if least[at] == greatest[at] => Some((least[at], 0.0)),
                variance => Some((pivot[at] + total[at] / count, variance.max(0.0).sqrt())),
            };
            columns().map(moments).collect::<Vec<_>>()
        })?;
        let moments = strips.concat();
        let (mean, deviation) = moments.iter().map(|moments| moments.unwrap_or_default()).unzip();
        Ok(Self {
            traces,
            mean,
            deviation,
            damaged: (0..moments.len()).filter(|&at| moments[at].is_none()).collect(),
        })
    }

    /// Each sample's factor to unit variance, or 0 if it is constant.
    pub(crate) fn scale(&self) -> Vec<f64> {
        self.deviation.iter().map(|&deviation| if deviation > 0.0 { 1.0 / deviation } else { 0.0 }).collect()
    }
}
