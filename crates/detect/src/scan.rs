//! The one pass: which accumulators the tests need, and the tests' results as each window finishes.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use rayon::prelude::*;
use sidelight_kernels::{Bins, ClassSums, Grouping, Histograms, Shape, Sweep, spans, sweep};
use sidelight_traces::{Batch, Result, TraceSet};

use crate::finding::Ledger;
use crate::hygiene::Probes;
use crate::variable::{Partition, Population};
use crate::{Level, Needs, Options, Test, Tile, Variable};

/// Each column over some traces.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// The mean.
    pub mean: Vec<f64>,
    /// The standard deviation.
    pub deviation: Vec<f64>,
    /// The least sample.
    pub low: Vec<f64>,
    /// The greatest sample.
    pub high: Vec<f64>,
}

impl Summary {
    /// What standardises each column, or 0 for a constant one.
    pub(crate) fn scale(&self) -> Vec<f64> {
        let varies =
            |column: usize| self.low[column] < self.high[column] && self.deviation[column].is_normal();
        (0..self.mean.len())
            .map(|column| if varies(column) { self.deviation[column].recip() } else { 0.0 })
            .collect()
    }
}

/// Where each variable's sums and histograms are kept.
#[derive(Default)]
pub(crate) struct Layout {
    partitions: Vec<Arc<Partition>>,
    shapes: Vec<Shape>,
    slots: HashMap<usize, usize>,
    /// For each population, the slot that keeps its totals. The first is all usable traces.
    populations: Vec<(Population, usize)>,
    histograms: Vec<Variable>,
}

impl Layout {
    fn new(tests: &[Box<dyn Test>], all: &Population) -> Self {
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

    fn population(&self, partition: &Partition) -> usize {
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

pub(crate) struct Accumulators {
    pub columns: Range<usize>,
    pub sums: ClassSums,
    pub histograms: Vec<Histograms>,
}

/// What a pass leaves.
pub(crate) struct Scanned {
    pub ledger: Ledger,
    /// One for each population, all usable traces first.
    pub summaries: Vec<Summary>,
    /// Each test's index into `summaries`.
    pub populations: Vec<usize>,
}

struct Scan<'a> {
    set: &'a dyn TraceSet,
    tests: &'a [Box<dyn Test>],
    levels: &'a [Level],
    /// The tests, those of one partition together.
    order: Vec<usize>,
    layout: Layout,
    bins: Vec<Bins>,
    probes: Option<&'a Probes>,
    results: Mutex<Scanned>,
}

/// Reads the set once for all of the tests.
pub(crate) fn scan(
    set: &dyn TraceSet,
    all: &Population,
    (tests, levels): (&[Box<dyn Test>], &[Level]),
    probes: Option<&Probes>,
    options: &Options,
) -> Result<Scanned> {
    let layout = Layout::new(tests, all);
    let bins = if layout.histograms.is_empty() { Vec::new() } else { Bins::fit(set, all)? };
    let mut order: Vec<_> = (0..tests.len()).collect();
    order.sort_by_key(|&index| {
        if let Needs::Sums(variable, _) = tests[index].needs() { layout.slot(variable) } else { 0 }
    });
    let zeros = || vec![0.0; set.samples()];
    let results = Mutex::new(Scanned {
        ledger: Ledger::new(tests, set.samples(), options),
        summaries: layout
            .populations
            .iter()
            .map(|_| Summary { mean: zeros(), deviation: zeros(), low: zeros(), high: zeros() })
            .collect(),
        populations: tests.iter().map(|test| layout.population(&test.variable().partition)).collect(),
    });
    let job = Scan { set, tests, levels, order, layout, bins, probes, results };
    (options.start)("Reading traces", (set.traces() * set.samples()) as u64);
    sweep(set, &job, options.memory, options.advance)?;
    Ok(job.results.into_inner().expect("no test panicked"))
}

impl Sweep for Scan<'_> {
    type State = Accumulators;
    type Block = (usize, Vec<Grouping>);
    type Output = ();

    fn bytes_per_column(&self) -> usize {
        let kind = self.set.sample_type();
        let sums = self.layout.shapes.iter().map(|shape| shape.bytes_per_column(kind, self.set.traces()));
        sums.chain(
            self.layout
                .histograms
                .iter()
                .map(|variable| Histograms::bytes_per_column(kind, variable.counts.len())),
        )
        .sum()
    }

    fn classes(&self) -> usize {
        self.layout
            .shapes
            .iter()
            .map(|shape| shape.classes)
            .chain(self.layout.histograms.iter().map(|_| 256))
            .max()
            .unwrap_or(1)
    }

    fn start(&self, columns: Range<usize>) -> Accumulators {
        let kind = self.set.sample_type();
        let histograms = self
            .layout
            .histograms
            .iter()
            .map(|variable| Histograms::new(kind, &self.bins[columns.clone()], variable.counts.len()));
        Accumulators {
            sums: ClassSums::new(kind, columns.len(), &self.layout.shapes),
            histograms: histograms.collect(),
            columns,
        }
    }

    fn prepare(&self, rows: Range<usize>) -> Self::Block {
        let sums = self
            .layout
            .partitions
            .iter()
            .map(|partition| Grouping::new(partition.counts.len(), &partition.labels(rows.clone())));
        let histograms = self
            .layout
            .histograms
            .iter()
            .map(|variable| Grouping::new(variable.counts.len(), &variable.labels_of(rows.clone())));
        (rows.start, sums.chain(histograms).collect())
    }

    fn update(&self, state: &mut Accumulators, (first_row, groupings): &Self::Block, batch: &Batch) {
        let (for_sums, for_histograms) = groupings.split_at(self.layout.shapes.len());
        state.sums.update(batch, for_sums);
        state
            .histograms
            .iter_mut()
            .zip(for_histograms)
            .for_each(|(histograms, grouping)| histograms.update(batch, grouping));
        if let Some(probes) = self.probes {
            probes.record(*first_row, state.columns.clone(), batch);
        }
    }

    fn merge(&self, state: &mut Accumulators, later: Accumulators) {
        state.sums.merge(&later.sums);
        state.histograms.iter_mut().zip(&later.histograms).for_each(|(ours, theirs)| ours.merge(theirs));
    }

    fn finish(&self, columns: Range<usize>, state: Accumulators) {
        // A partition's sums over one tile should fit the first cache levels.
        let tiles: Vec<_> = spans(columns, (16_384 / self.classes()).clamp(32, 1024) / 32 * 32).collect();
        tiles.into_par_iter().for_each(|columns| {
            let tile = Tile::new(&state, &self.layout, columns.clone());
            let summaries: Vec<_> =
                self.layout.populations.iter().map(|&(_, slot)| tile.summary(slot)).collect();
            let points: Vec<_> = self
                .order
                .iter()
                .filter_map(|&index| Some((index, self.tests[index].scan(&tile, self.levels[index])?)))
                .collect();
            let results = &mut *self.results.lock().expect("no test panicked");
            for (Summary { mean, deviation, low, high }, parts) in results.summaries.iter_mut().zip(summaries)
            {
                [mean, deviation, low, high]
                    .into_iter()
                    .zip(parts)
                    .for_each(|(whole, part)| whole[columns.clone()].copy_from_slice(&part));
            }
            points.into_iter().for_each(|(index, points)| results.ledger.record(index, points));
        });
    }
}
