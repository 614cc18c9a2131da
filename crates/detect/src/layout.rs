//! Which accumulators the tests need.

use std::collections::HashMap;
use std::sync::Arc;

use sidelight_kernels::Shape;

use crate::variable::{Partition, Population};
use crate::{Needs, Test, Variable};

/// Where each variable's sums and histograms are kept.
#[derive(Default)]
pub(crate) struct Layout {
    pub partitions: Vec<Arc<Partition>>,
    pub shapes: Vec<Shape>,
    slots: HashMap<usize, usize>,
    /// For each population, the slot that keeps its totals. The first is all usable traces.
    pub populations: Vec<(Population, usize)>,
    pub histograms: Vec<Variable>,
}

impl Layout {
    pub fn new(tests: &[Box<dyn Test>], all: &Population) -> Self {
        let mut layout = Self::default();
        for test in tests {
            match test.needs() {
                Needs::Sums(variable, degree) => layout.keep(&variable.partition, degree, test.order()),
                Needs::Histograms
                    if layout.histograms.iter().any(|kept| kept.name == test.variable().name) => {}
                Needs::Histograms => layout.histograms.push(test.variable().clone()),
                Needs::Columns => {}
            }
        }
        for population in tests.iter().map(|test| &test.variable().partition.population).chain([all]) {
            if !layout.populations.iter().any(|(kept, _)| Arc::ptr_eq(kept, population)) {
                layout.keep(&Partition::new(1, std::iter::repeat_n(0, all.len()), population), 1, 1);
            }
        }
        layout.populations.sort_by_key(|(population, _)| !Arc::ptr_eq(population, all));
        layout
    }

    fn keep(&mut self, partition: &Arc<Partition>, degree: usize, order: usize) {
        let slot = *self.slots.entry(Arc::as_ptr(partition).addr()).or_insert(self.shapes.len());
        if slot == self.shapes.len() {
            let totals = !self.populations.iter().any(|(kept, _)| Arc::ptr_eq(kept, &partition.population));
            self.populations.extend(totals.then(|| (partition.population.clone(), slot)));
            self.shapes.push(Shape { classes: partition.counts.len(), degree, totals });
            self.partitions.push(partition.clone());
        }
        self.shapes[slot].degree = self.shapes[slot].degree.max(degree);
        if order > 1 {
            let totals = self.populations[self.population(partition)].1;
            self.shapes[totals].degree = self.shapes[totals].degree.max(2 * order);
        }
    }

    /// The most classes or bins in any accumulator.
    pub fn classes(&self) -> usize {
        let classes = self.shapes.iter().map(|shape| shape.classes);
        classes.chain(self.histograms.iter().map(|_| 256)).max().unwrap_or(1)
    }

    /// The columns that are tested together: a partition's sums over them should fit the first cache levels.
    pub fn tile_width(&self) -> usize {
        (32_768 / self.classes()).clamp(32, 384) / 32 * 32
    }

    pub fn population(&self, partition: &Partition) -> usize {
        self.populations
            .iter()
            .position(|(kept, _)| Arc::ptr_eq(kept, &partition.population))
            .expect("every population has totals")
    }

    pub fn slot(&self, variable: &Variable) -> usize {
        self.slots[&Arc::as_ptr(&variable.partition).addr()]
    }

    pub fn totals_slot(&self, variable: &Variable) -> usize {
        self.populations[self.population(&variable.partition)].1
    }

    pub fn histogram_slot(&self, variable: &Variable) -> usize {
        self.histograms
            .iter()
            .position(|kept| kept.name == variable.name)
            .expect("the test asked for histograms")
    }
}
