//! The centred products of pairs of samples, in which two shares of a masked value meet.

use std::ops::Range;

use ndarray::{Array2, Zip};
use sidelight_kernels::vectorized;
use sidelight_traces::{Batch, Result, Sample, SampleType, TraceSet, with_samples};

use super::Survey;

/// A batch less `mean` and times `scale`, which start at its first column.
pub(crate) fn standardised(batch: &Batch, mean: &[f64], scale: &[f64]) -> Array2<f32> {
    let mut out = Array2::zeros((batch.rows(), batch.columns()));
    let (mean, scale) = (&mean[..batch.columns()], &scale[..batch.columns()]);
    with_samples!(batch, values => Zip::from(&mut out).and(values).and_broadcast(mean).and_broadcast(scale).for_each(
        |out, &value, mean, scale| *out = if *scale > 0.0 { ((Sample::to_f64(value) - mean) * scale) as f32 } else { 0.0 }
    ));
    out
}

/// One sample's products with a range of others.
pub(crate) struct Run {
    /// The column of the first product.
    pub start: usize,
    pub first: usize,
    pub seconds: Range<usize>,
}

/// One column for each pair of a sample in one window and a sample in the other.
/// Where the windows overlap, each pair comes once, and a sample is also paired with itself.
pub struct Pairing {
    pub(crate) windows: [Range<usize>; 2],
    pub(crate) mean: Vec<f64>,
    pub(crate) scale: Vec<f64>,
    runs: Vec<Run>,
    pairs: usize,
}

impl Pairing {
    /// The pairs within the set of which `survey` is the survey.
    pub fn new(survey: &Survey, [firsts, others]: [Range<usize>; 2]) -> Self {
        let (mut runs, mut pairs) = (Vec::new(), 0);
        for first in firsts.clone() {
            let repeats = if others.contains(&first) {
                firsts.start.max(others.start)..first
            } else {
                others.end..others.end
            };
            for seconds in [others.start..repeats.start, repeats.end..others.end]
                .into_iter()
                .filter(|run| !run.is_empty())
            {
                pairs += seconds.len();
                runs.push(Run { start: pairs - seconds.len(), first, seconds });
            }
        }
        Self { windows: [firsts, others], mean: survey.mean.clone(), scale: survey.scale(), runs, pairs }
    }

    /// The number of pairs.
    pub fn pairs(&self) -> usize {
        self.pairs
    }

    /// The pairs within parts of the two windows: each first sample with neighbouring seconds, and their first column.
    pub(crate) fn within(&self, [firsts, seconds]: &[Range<usize>; 2]) -> Vec<Run> {
        let [start, end] =
            [firsts.start, firsts.end].map(|first| self.runs.partition_point(|run| run.first < first));
        let cut = |run: &Run| {
            let seconds = run.seconds.start.max(seconds.start)..run.seconds.end.min(seconds.end);
            Run { start: run.start + seconds.start - run.seconds.start, first: run.first, seconds }
        };
        self.runs[start..end].iter().map(cut).filter(|run| !run.seconds.is_empty()).collect()
    }

    /// The centred products of these pairs, as a set.
    pub fn products<'a>(&'a self, set: &'a dyn TraceSet) -> impl TraceSet {
        CentredProducts { set, pairing: self }
    }

    fn run_of(&self, column: usize) -> usize {
        self.runs.partition_point(|run| run.start <= column) - 1
    }

    /// The samples that a column multiplies, the earlier first.
    pub fn pair(&self, column: usize) -> [usize; 2] {
        let run = &self.runs[self.run_of(column)];
        let second = run.seconds.start + column - run.start;
        [run.first.min(second), run.first.max(second)]
    }
}

struct CentredProducts<'a> {
    set: &'a dyn TraceSet,
    pairing: &'a Pairing,
}

impl CentredProducts<'_> {
    fn factors(&self, rows: Range<usize>, samples: Range<usize>) -> Result<Array2<f32>> {
        let from = samples.start;
        Ok(standardised(
            &self.set.read(rows, samples)?,
            &self.pairing.mean[from..],
            &self.pairing.scale[from..],
        ))
    }
}

impl TraceSet for CentredProducts<'_> {
    fn traces(&self) -> usize {
        self.set.traces()
    }

    fn samples(&self) -> usize {
        self.pairing.pairs
    }

    fn sample_type(&self) -> SampleType {
        SampleType::F32
    }

    fn read(&self, rows: Range<usize>, columns: Range<usize>) -> Result<Batch<'_>> {
        let mut products = Vec::with_capacity(rows.len() * columns.len());
        if !columns.is_empty() {
            let runs =
                &self.pairing.runs[self.pairing.run_of(columns.start)..=self.pairing.run_of(columns.end - 1)];
            let (low, high) = runs.iter().fold((usize::MAX, 0), |(low, high), run| {
                (low.min(run.seconds.start), high.max(run.seconds.end))
            });
            let firsts = self.factors(rows.clone(), runs[0].first..runs[runs.len() - 1].first + 1)?;
            let seconds = self.factors(rows.clone(), low..high)?;
            vectorized(
                #[inline(always)]
                || {
                    for (firsts, seconds) in firsts.rows().into_iter().zip(seconds.rows()) {
                        let seconds = seconds.to_slice().unwrap_or_default();
                        for run in runs {
                            let wanted = columns.start.saturating_sub(run.start)
                                ..run.seconds.len().min(columns.end - run.start);
                            let first = firsts[run.first - runs[0].first];
                            products.extend(
                                seconds[run.seconds.start - low..][wanted]
                                    .iter()
                                    .map(|second| first * second),
                            );
                        }
                    }
                },
            );
        }
        Ok(Array2::from_shape_vec((rows.len(), columns.len()), products)
            .expect("each pair gave a product")
            .into())
    }

    fn release(&self, rows: Range<usize>) {
        self.set.release(rows);
    }
}
