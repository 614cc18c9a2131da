//! A pass that sums a set's samples by the classes of some variables.

use std::ops::Range;

use ndarray::ArrayView1;
use sidelight_kernels::{ClassSums, Grouping, Shape, Sweep, sweep};
use sidelight_targets::Model;
use sidelight_traces::{Batch, Result, SampleType, TraceSet};

use super::Resources;

/// One class a trace.
pub struct Variable {
    pub classes: usize,
    pub labels: Vec<u8>,
}

impl Variable {
    pub fn new(bytes: ArrayView1<u8>, model: Model) -> Self {
        Self { classes: model.classes(), labels: bytes.iter().map(|&byte| model.class(byte, 0)).collect() }
    }
}

/// Gives `finish` of each strip of columns, in order. The first variable has the totals.
pub fn by_class<T: Send>(
    set: &dyn TraceSet,
    variables: &[&Variable],
    resources: Resources,
    finish: &(dyn Fn(&ClassSums) -> T + Sync),
) -> Result<Vec<T>> {
    let shape = |(index, variable): (usize, &&Variable)| Shape {
        classes: variable.classes,
        degree: 1,
        totals: index == 0,
    };
    let shapes = variables.iter().enumerate().map(shape).collect();
    sweep(
        set,
        &Pass { variables, shapes, sample_type: set.sample_type(), finish },
        resources.memory,
        resources.advance,
    )
}

struct Pass<'a, T> {
    variables: &'a [&'a Variable],
    shapes: Vec<Shape>,
    sample_type: SampleType,
    finish: &'a (dyn Fn(&ClassSums) -> T + Sync),
}

impl<T: Send> Sweep for Pass<'_, T> {
    type State = ClassSums;
    type Block = Vec<Grouping>;
    type Output = T;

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

    fn finish(&self, _: Range<usize>, sums: ClassSums) -> T {
        (self.finish)(&sums)
    }
}
