//! The signal-to-noise ratio of any number of variables.

use ndarray::Array2;
use sidelight_kernels::Shape;
use sidelight_traces::Batch;

use super::{Sums, check_settings, labels};
use crate::{Error, Result};

const MOST_CLASSES: usize = 1 << 16;

/// The variance between classes over that within them, each weighted by the classes' sizes.
#[derive(Clone)]
pub struct Snr {
    classes: usize,
    sums: Sums,
}

impl Snr {
    /// For labels from 0 to `classes − 1`.
    pub fn new(classes: usize) -> Result<Self> {
        if !(2..=MOST_CLASSES).contains(&classes) {
            return Err(Error::Request(format!("there must be 2 to {MOST_CLASSES} classes, not {classes}")));
        }
        Ok(Self { classes, sums: Sums::default() })
    }

    fn shapes(&self, variables: usize) -> Vec<Shape> {
        (0..variables).map(|index| Shape { classes: self.classes, degree: 1, totals: index == 0 }).collect()
    }

    /// The number of classes.
    pub fn classes(&self) -> usize {
        self.classes
    }

    /// The traces so far.
    pub fn traces(&self) -> u64 {
        self.sums.traces()
    }

    /// Adds traces, with one column of labels for each variable. After an error nothing has been added.
    pub fn update(&mut self, traces: &Batch, labels: &Batch) -> Result<()> {
        labels::check("labels", labels, traces.rows(), self.classes)?;
        let shapes = self.shapes(labels.columns());
        self.sums.check(traces, &shapes)?;
        self.sums.update(traces, &shapes, &|variable, rows| labels::column(labels, variable, rows));
        Ok(())
    }

    /// Adds another's traces.
    pub fn merge(&mut self, other: &Self) -> Result<()> {
        check_settings("classes", self.classes, other.classes)?;
        self.sums.merge(&other.sums)
    }

    /// Variables × samples. It is NaN at a sample that is constant or not finite, and for a variable whose
    /// traces so far are all in one class, or each in a class of its own.
    pub fn statistic(&mut self) -> Result<Array2<f64>> {
        Ok(sidelight_detect::signal_to_noise(&self.sums.strips()?))
    }

    /// Bytes that this and every later version can read.
    pub fn to_bytes(&mut self) -> Vec<u8> {
        self.sums.save("SNR", self.classes)
    }

    /// The opposite of [`Self::to_bytes`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let shapes = |&classes: &usize, variables| Some(Self::new(classes).ok()?.shapes(variables));
        let (classes, sums) = Sums::load(bytes, "SNR", shapes)?;
        Ok(Self { classes, sums })
    }
}
