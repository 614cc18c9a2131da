//! Points of interest: the samples with the highest signal-to-noise ratio.

use sidelight_kernels::ClassSums;
use sidelight_stats::distribution::fisher;
use sidelight_targets::{Inputs, Model, Target};
use sidelight_traces::TraceSet;

use crate::sets::{Variable, by_class};
use crate::{Resources, Result};

/// The weights of the public bytes behind each of a target's bytes, with that byte's index in `bytes`.
///
/// Under one key the target is a function of public data, so a model could learn that data's leakage instead, and
/// would then "recover" the profiling key from any device. Changing keys need no controls.
pub fn controls(target: &Target, bytes: &[usize], inputs: &Inputs) -> Vec<(usize, Variable)> {
    let (has_one_key, mut controls) = (inputs.key.is_some_and(|keys| keys.nrows() == 1), Vec::new());
    for (index, &byte) in bytes.iter().enumerate().filter(|_| has_one_key) {
        let columns = target.public_bytes(byte).into_iter().filter_map(|public| inputs.column(public).ok());
        controls.extend(columns.map(|column| (index, Variable::new(column, Model::Hw))));
    }
    controls
}

/// The samples at which a control is significant, and explains half as much as any of the target's bytes can.
pub fn public_samples(
    set: &dyn TraceSet,
    inputs: &Inputs,
    target: &Target,
    bytes: &[usize],
    resources: Resources,
) -> Result<Vec<usize>> {
    let controls = controls(target, bytes, inputs);
    if controls.is_empty() {
        return Ok(Vec::new());
    }
    let values = target.values(inputs)?;
    let own: Vec<_> = bytes.iter().map(|&byte| Variable::new(values.column(byte), Model::Value)).collect();
    let variables: Vec<_> = own.iter().chain(controls.iter().map(|(_, control)| control)).collect();
    let explained = explained(set, &variables, resources)?;
    let (own, public) = explained.split_at(bytes.len());
    let least: Vec<f32> = public.iter().map(|one| one.significant(0.01 / public.len() as f64)).collect();
    let is_public = |&at: &usize| {
        let most = own.iter().map(|own| own.beyond_chance(at)).fold(0.0, f64::max);
        public
            .iter()
            .zip(&least)
            .any(|(one, &least)| one.share[at] >= least && one.beyond_chance(at) >= 0.5 * most)
    };
    Ok((0..set.samples()).filter(is_public).collect())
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

    /// The share from which F is significant at a level, over the whole trace.
    fn significant(&self, level: f64) -> f32 {
        let (between, within) = self.freedom;
        let f = fisher::isf_ln((level / self.share.len() as f64).ln(), between, within);
        (f * between / (f * between + within)) as f32
    }

    /// Up to `count` of the `allowed` samples, rising. Unless `all` are wanted, only the first and those
    /// whose F is significant at 0.05 over the whole trace are taken, since the others add only noise.
    pub fn best(&self, count: usize, all: bool, allowed: impl Fn(usize) -> bool) -> Vec<usize> {
        let least = if all { 0.0 } else { self.significant(0.05) };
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
    let strips = by_class(set, variables, resources, &|sums| shares(sums, variables.len()))?;
    let one = |(index, variable): (usize, &&Variable)| {
        let mut seen = [false; 256];
        variable.labels.iter().for_each(|&label| seen[usize::from(label)] = true);
        let classes = seen.iter().filter(|&&seen| seen).count() as f64;
        let share = strips.iter().flat_map(|strip| strip[index].iter().copied()).collect();
        Explained { share, freedom: ((classes - 1.0).max(1.0), (set.traces() as f64 - classes).max(1.0)) }
    };
    Ok(variables.iter().enumerate().map(one).collect())
}

/// For each variable, the share of each column's variance that lies between its classes.
fn shares(sums: &ClassSums, variables: usize) -> Vec<Vec<f32>> {
    let (all, traces) = (0..sums.columns(), sums.counts(0).iter().sum::<u64>() as f64);
    let (total, squares) = (sums.total(0, 1, all.clone()), sums.total(0, 2, all.clone()));
    let means: Vec<_> = total.iter().map(|total| total / traces).collect();
    let shares = |variable: usize| {
        let between = sums.scatter_of_means(variable, &means, all.clone());
        let share = |at: usize| between[at] / (squares[at] - total[at].powi(2) / traces);
        all.clone()
            .map(share)
            .map(|share| if share.is_finite() { share.min(1.0) as f32 } else { 0.0 })
            .collect()
    };
    (0..variables).map(shares).collect()
}
