//! The t-test of two groups, to any order.

use ndarray::Array2;
use sidelight_detect::methods::Moment;
use sidelight_kernels::Shape;
use sidelight_traces::Batch;

use super::{Sums, check_settings, labels};
use crate::{Error, Result};

/// Compares the traces labelled 0 with those labelled 1.
#[derive(Clone)]
pub struct TTest {
    order: usize,
    sums: Sums,
}

impl TTest {
    /// For every order from 1 to `order`.
    pub fn new(order: usize) -> Result<Self> {
        if !(1..=Moment::MAX_ORDER).contains(&order) {
            return Err(Error::Request(format!(
                "the order must be from 1 to {}, not {order}",
                Moment::MAX_ORDER
            )));
        }
        Ok(Self { order, sums: Sums::default() })
    }

    fn shapes(&self) -> [Shape; 1] {
        [Shape { classes: 2, degree: 2 * self.order, totals: true }]
    }

    /// The highest order.
    pub fn order(&self) -> usize {
        self.order
    }

    /// The traces so far.
    pub fn traces(&self) -> u64 {
        self.sums.traces()
    }

    /// Adds traces, with one column of labels. After an error nothing has been added.
    pub fn update(&mut self, traces: &Batch, labels: &Batch) -> Result<()> {
        labels::check("labels", labels, traces.rows(), 2)?;
        if labels.columns() > 1 {
            return Err(Error::Request(format!(
                "a t-test takes one label a trace, not {}",
                labels.columns()
            )));
        }
        let shapes = self.shapes();
        self.sums.check(traces, &shapes)?;
        self.sums.update(traces, &shapes, &|variable, rows| labels::column(labels, variable, rows));
        Ok(())
    }

    /// Adds another's traces.
    pub fn merge(&mut self, other: &Self) -> Result<()> {
        check_settings("orders", self.order, other.order)?;
        self.sums.merge(&other.sums)
    }

    /// Orders × samples: what `detect --test t` reports, which at order 1 is Welch's t of group 0 less group 1.
    /// It is NaN at a sample that is not finite, or has too few distinct values for the order.
    pub fn statistic(&mut self) -> Result<Array2<f64>> {
        self.curves(false)
    }

    /// The same for the statistic of Schneider and Moradi, which published curves show. Above order 1 it is not
    /// normal under the null.
    pub fn classic(&mut self) -> Result<Array2<f64>> {
        self.curves(true)
    }

    fn curves(&mut self, classic: bool) -> Result<Array2<f64>> {
        sidelight_detect::moment_statistics(&self.sums.strips()?, self.order, classic).ok_or_else(|| {
            Error::Request("all traces so far have the same label, so there is nothing to compare".into())
        })
    }

    /// Bytes that this and every later version can read.
    pub fn to_bytes(&mut self) -> Vec<u8> {
        self.sums.save("TTest", self.order)
    }

    /// The opposite of [`Self::to_bytes`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (order, sums) =
            Sums::load(bytes, "TTest", |&order, _| Some(Self::new(order).ok()?.shapes().into()))?;
        Ok(Self { order, sums })
    }
}
