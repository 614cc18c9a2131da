//! Classes given as numbers of any type, one row a trace.

use std::ops::Range;

use ndarray::{ArrayView1, ArrayView2, s};
use num_traits::AsPrimitive;
use sidelight_kernels::vectorized;
use sidelight_traces::{Batch, Sample, with_samples};

use crate::{Error, Result};

/// Checks that there is a row for each trace, and that every value is a whole number below `classes`.
pub fn check(what: &str, labels: &Batch, traces: usize, classes: usize) -> Result<()> {
    if labels.rows() != traces || labels.columns() == 0 {
        let given = if labels.columns() == 0 { 0 } else { labels.rows() };
        return Err(Error::Request(format!("there are {traces} traces but {given} {what}")));
    }
    match with_samples!(labels, values => first_outside(values.view(), classes as f64)) {
        Some((row, value)) => Err(Error::Request(format!(
            "{what} must be whole numbers from 0 to {}, but row {row} has {value}",
            classes - 1
        ))),
        None => Ok(()),
    }
}

fn first_outside<T: Sample>(labels: ArrayView2<T>, classes: f64) -> Option<(usize, f64)> {
    let is_class = |value: T| {
        let value: f32 = value.as_();
        (value >= 0.0) & (value < classes as f32) & (value == value.trunc())
    };
    let are_all = vectorized(
        #[inline(always)]
        || {
            labels
                .as_slice()
                .is_some_and(|labels| labels.iter().fold(true, |all, &value| all & is_class(value)))
        },
    );
    let found = labels.indexed_iter().take_while(|_| !are_all).find(|&(_, &value)| !is_class(value));
    found.map(|((row, _), value)| (row, value.to_f64()))
}

/// One variable's classes in some rows of labels that have passed [`check`].
pub fn column(labels: &Batch, variable: usize, rows: Range<usize>) -> Vec<u32> {
    with_samples!(labels, values => whole(values.slice(s![rows, variable])))
}

fn whole<T: AsPrimitive<u32>>(labels: ArrayView1<T>) -> Vec<u32> {
    (0..labels.len()).map(|row| labels[row].as_()).collect()
}
