//! The groups of samples that Hotelling's test takes together. They are formed without labels, so all variables share them.

use std::sync::{Arc, Mutex};

use ndarray::{Array2, ArrayView2, Axis};
use rayon::prelude::*;
use sidelight_kernels::{CrossProducts, ProductRequest, spans};

use crate::algebra::whitening;
use crate::variable::Population;
use crate::{Error, Pass, Result, Variable};

/// Small blocks are multiplied several at a time, in windows about this wide.
const WINDOW: usize = 256;
/// Beyond this, factorising one matrix takes many minutes.
const MOST_JOINT_SAMPLES: usize = 8192;

/// How a trace is divided.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Division {
    /// Runs of this many samples.
    Blocks(usize),
    /// This many clusters, by correlation distance and average linkage.
    Clusters(usize),
}

/// One group of samples.
pub(super) struct Group {
    pub members: Vec<usize>,
    /// Members × dimensions: takes the standardised samples to uncorrelated ones.
    pub whitening: Array2<f64>,
}

/// A division of the trace, worked out when it is first needed.
pub struct SampleGroups {
    division: Division,
    samples: usize,
    known: Mutex<Vec<(Population, Arc<Vec<Group>>)>>,
}

impl SampleGroups {
    /// Refuses a division whose matrices would not fit in `memory` bytes.
    pub fn new(division: Division, samples: usize, memory: usize) -> Result<Arc<Self>> {
        let joint = if let Division::Blocks(size) = division { size.min(samples) } else { samples };
        let bytes = joint * joint * 8 * (2 * rayon::current_num_threads()).max(5)
            + if joint < samples { samples * joint * 8 } else { 0 };
        if joint > MOST_JOINT_SAMPLES || bytes > memory {
            return Err(Error::Invalid(format!(
                "Hotelling's test on {joint} samples at once needs {} MB, and takes {MOST_JOINT_SAMPLES} samples at most: \
                 test smaller blocks with --block, narrow --samples, or raise --memory",
                bytes.div_ceil(1_000_000)
            )));
        }
        Ok(Arc::new(Self { division, samples, known: Mutex::default() }))
    }

    pub(super) fn count(&self) -> usize {
        match self.division {
            Division::Blocks(size) => self.samples.div_ceil(size),
            Division::Clusters(count) => count.min(self.samples),
        }
    }

    /// The groups over the traces of a variable that takes in its whole population.
    pub(super) fn groups(&self, variable: &Variable, pass: &Pass) -> Result<Arc<Vec<Group>>> {
        let (population, mut known) =
            (&variable.partition.population, self.known.lock().expect("no test panicked"));
        if let Some((_, groups)) = known.iter().find(|(known, _)| Arc::ptr_eq(known, population)) {
            return Ok(groups.clone());
        }
        let (labels, scale): (Vec<u32>, _) =
            (population.iter().map(|&kept| u32::from(!kept)).collect(), pass.summary.scale());
        let block = if let Division::Blocks(size) = self.division { Some(size) } else { None };
        let width = block.map_or(self.samples, |size| size * if size > 64 { 1 } else { WINDOW / size });
        let mut groups = Vec::new();
        (pass.options.start)("Correlating samples", self.samples as u64);
        for window in spans(0..self.samples, width) {
            let windows = [window.clone(), window.clone()];
            let request = ProductRequest {
                windows,
                centre: &pass.summary.mean,
                scale: &scale,
                labels: &labels,
                classes: 1,
                squares: false,
                precise: true,
            };
            // The smallest blocks would not fill a register.
            let block = block.map(|size| size * 8usize.div_ceil(size));
            let products = CrossProducts::compute_blocks(pass.set, &request, pass.options.processor, block)?;
            let correlation = products.sums.remove_axis(Axis(0)) / variable.traces();
            let members = match self.division {
                Division::Blocks(size) => spans(0..window.len(), size).map(Vec::from_iter).collect(),
                Division::Clusters(_) => clusters(correlation.view(), self.count()),
            };
            groups.par_extend(members.into_par_iter().map(|members: Vec<usize>| Group {
                whitening: whitening(
                    correlation.select(Axis(0), &members).select(Axis(1), &members).view(),
                    1.0,
                ),
                members: members.into_iter().map(|member| window.start + member).collect(),
            }));
            (pass.options.advance)(window.len() as u64);
        }
        let groups = Arc::new(groups);
        known.push((population.clone(), groups.clone()));
        Ok(groups)
    }
}

/// In order of their first samples.
fn clusters(correlation: ArrayView2<f64>, count: usize) -> Vec<Vec<usize>> {
    let samples = correlation.nrows();
    let mut distances: Vec<f64> =
        (0..samples).flat_map(|a| (a + 1..samples).map(move |b| 1.0 - correlation[(a, b)])).collect();
    let mut clusters: Vec<_> = (0..samples).map(|sample| vec![sample]).collect();
    for step in &kodama::linkage(&mut distances, samples, kodama::Method::Average).steps()[..samples - count]
    {
        let mut joined =
            [step.cluster1, step.cluster2].map(|cluster| std::mem::take(&mut clusters[cluster])).concat();
        joined.sort_unstable();
        clusters.push(joined);
    }
    clusters.retain(|members| !members.is_empty());
    clusters.sort_unstable();
    clusters
}
