//! Points of interest: the samples with the highest signal-to-noise ratio.

use std::ops::Range;

use sidelight_kernels::{ClassSums, Grouping, Shape, Sweep, sweep};
use sidelight_stats::distribution::fisher;
use sidelight_traces::{Batch, SampleType, TraceSet};

use crate::{Resources, Result};

/// One class a trace.
pub struct Variable {
    pub classes: usize,
    pub labels: Vec<u8>,
}

/// How much of each sample's variance a variable's classes explain.
pub struct Explained {
    /// The share between the classes, as in the analysis of variance.
    share: Vec<f32>,
    /// The degrees of freedom between and within the classes.
    freedom: (f64, f64),
}

impl Explained {
    /// The share less what chance alone gives so many classes.
    pub fn beyond_chance(&self, sample: usize) -> f64 {
        let (share, (between, within)) = (f64::from(self.share[sample]), self.freedom);
        share - (1.0 - share) * between / within
    }

    /// The variance of the classes' means over that of the noise, without its bias.
    pub fn snr(&self, sample: usize) -> f64 {
        self.beyond_chance(sample).max(0.0) / (1.0 - self.beyond_chance(sample)).max(1e-7)
    }

    /// Up to `count` of the `allowed` samples, rising. Unless `all` are wanted, only the first and those
    /// whose F is significant at 0.05 over the whole trace are taken, since the others add only noise.
    pub fn best(&self, count: usize, all: bool, allowed: impl Fn(usize) -> bool) -> Vec<usize> {
        let (between, within) = self.freedom;
        let f = fisher::isf_ln((0.05 / self.share.len() as f64).ln(), between, within);
        let least = if all { 0.0 } else { (f * between / (f * between + within)) as f32 };
        let mut samples: Vec<usize> = (0..self.share.len()).filter(|&at| self.share[at] > 0.0).collect();
        samples.sort_by(|&a, &b| self.share[b].total_cmp(&self.share[a]));
        let mut chosen: Vec<usize> = samples
            .iter()
            .copied()
            .filter(|&at| self.share[at] >= least && allowed(at))
            .take(count)
            .collect();
        if chosen.is_empty() {
            chosen.extend(samples.iter().find(|&&at| allowed(at)).or(samples.first()));
        }
        chosen.sort_unstable();
        chosen
    }
}

pub fn explained(
    set: &dyn TraceSet,
    variables: &[&Variable],
    resources: Resources,
) -> Result<Vec<Explained>> {
    let shape = |(index, variable): (usize, &&Variable)| Shape {
        classes: variable.classes,
        degree: 1,
        totals: index == 0,
    };
    let shapes = variables.iter().enumerate().map(shape).collect();
    let strips = sweep(
        set,
        &Pass { variables, shapes, sample_type: set.sample_type() },
        resources.memory,
        resources.advance,
    )?;
    let one = |(index, variable): (usize, &&Variable)| {
        let mut seen = [false; 256];
        variable.labels.iter().for_each(|&label| seen[usize::from(label)] = true);
        let classes = seen.iter().filter(|&&seen| seen).count() as f64;
        let share = strips.iter().flat_map(|strip| strip[index].iter().copied()).collect();
        Explained { share, freedom: ((classes - 1.0).max(1.0), (set.traces() as f64 - classes).max(1.0)) }
    };
    Ok(variables.iter().enumerate().map(one).collect())
}

struct Pass<'a> {
    variables: &'a [&'a Variable],
    shapes: Vec<Shape>,
    sample_type: SampleType,
}

impl Sweep for Pass<'_> {
    type State = ClassSums;
    type Block = Vec<Grouping>;
    type Output = Vec<Vec<f32>>;

    fn bytes_per_column(&self) -> usize {
        self.shapes
            .iter()
            .map(|shape| shape.bytes_per_column(self.sample_type, self.variables[0].labels.len()))
            .sum()
    }

    fn classes(&self) -> usize {
        self.variables[0].classes
    }

    fn start(&self, columns: Range<usize>) -> ClassSums {
        ClassSums::new(self.sample_type, columns.len(), &self.shapes)
    }

    fn prepare(&self, rows: Range<usize>) -> Vec<Grouping> {
        let labels = |variable: &Variable| {
            variable.labels[rows.clone()].iter().map(|&label| label.into()).collect::<Vec<_>>()
        };
        self.variables.iter().map(|variable| Grouping::new(variable.classes, &labels(variable))).collect()
    }

    fn update(&self, sums: &mut ClassSums, groupings: &Vec<Grouping>, batch: &Batch) {
        sums.update(batch, groupings);
    }

    fn merge(&self, sums: &mut ClassSums, later: ClassSums) {
        sums.merge(&later);
    }

    fn finish(&self, columns: Range<usize>, sums: ClassSums) -> Vec<Vec<f32>> {
        let (all, traces) = (0..columns.len(), self.variables[0].labels.len() as f64);
        let (total, squares) = (sums.total(0, 1, all.clone()), sums.total(0, 2, all.clone()));
        let shares = |variable: usize| {
            let (mut between, mut class_sums) = (vec![0.0; all.len()], vec![0.0; all.len()]);
            for (class, &count) in sums.counts(variable).iter().enumerate().filter(|(_, count)| **count > 0) {
                sums.read_class(variable, class, 1, all.clone(), &mut class_sums);
                let (share, inverse) = (count as f64 / traces, 1.0 / count as f64);
                for ((between, sum), total) in between.iter_mut().zip(&class_sums).zip(&total) {
                    *between += (sum - share * total).powi(2) * inverse;
                }
            }
            let share = |at: usize| between[at] / (squares[at] - total[at].powi(2) / traces);
            all.clone()
                .map(share)
                .map(|share| if share.is_finite() { share.min(1.0) as f32 } else { 0.0 })
                .collect()
        };
        (0..self.variables.len()).map(shares).collect()
    }
}
