//! The one pass over the traces, and the tests' results as each window of it finishes.

use std::ops::Range;
use std::sync::Mutex;

use rayon::prelude::*;
use sidelight_kernels::{Bins, ClassSums, Grouping, Histograms, Sweep, spans, sweep};
use sidelight_traces::{Batch, Result, TraceSet};

use crate::finding::Ledger;
use crate::hygiene::Probes;
use crate::layout::Layout;
use crate::tile::Sums;
use crate::variable::Population;
use crate::{Level, Needs, Options, Snapshot, Test, Tile};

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

struct Accumulators {
    columns: Range<usize>,
    sums: ClassSums,
    histograms: Vec<Histograms>,
}

/// What a pass leaves.
pub(crate) struct Scanned {
    pub ledger: Ledger,
    /// One for each population, all usable traces first.
    pub summaries: Vec<Summary>,
    /// Each test's index into `summaries`.
    pub populations: Vec<usize>,
}

/// Runs the tests on finished sums, and gathers their results.
struct Tester<'a> {
    tests: &'a [Box<dyn Test>],
    levels: &'a [Level],
    /// The tests, those of one partition together.
    order: Vec<usize>,
    layout: Layout,
    results: Mutex<Scanned>,
}

impl<'a> Tester<'a> {
    fn new(
        tests: &'a [Box<dyn Test>],
        levels: &'a [Level],
        all: &Population,
        samples: usize,
        options: &Options,
    ) -> Self {
        let layout = Layout::new(tests, all);
        let mut order: Vec<_> = (0..tests.len()).collect();
        order.sort_by_key(|&index| {
            if let Needs::Sums(variable, _) = tests[index].needs() { layout.slot(variable) } else { 0 }
        });
        let zeros = || vec![0.0; samples];
        let results = Mutex::new(Scanned {
            ledger: Ledger::new(tests, samples, options),
            summaries: layout
                .populations
                .iter()
                .map(|_| Summary { mean: zeros(), deviation: zeros(), low: zeros(), high: zeros() })
                .collect(),
            populations: tests.iter().map(|test| layout.population(&test.variable().partition)).collect(),
        });
        Self { tests, levels, order, layout, results }
    }

    fn test(&self, window: Range<usize>, sums: &dyn Sums, histograms: &[Histograms]) {
        let tiles: Vec<_> = spans(window.clone(), self.layout.tile_width()).collect();
        tiles.into_par_iter().for_each(|columns| {
            let tile = Tile::new(sums, histograms, window.start, &self.layout, columns.clone());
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

    fn results(self) -> Scanned {
        self.results.into_inner().expect("no test panicked")
    }
}

struct Scan<'a> {
    set: &'a dyn TraceSet,
    tester: &'a Tester<'a>,
    layout: &'a Layout,
    bins: Vec<Bins>,
    probes: Option<&'a Probes>,
}

/// Reads the set once for all of the tests.
pub(crate) fn scan(
    set: &dyn TraceSet,
    all: &Population,
    (tests, levels): (&[Box<dyn Test>], &[Level]),
    probes: Option<&Probes>,
    options: &Options,
) -> Result<Scanned> {
    let tester = Tester::new(tests, levels, all, set.samples(), options);
    let bins = if tester.layout.histograms.is_empty() { Vec::new() } else { Bins::fit(set, all)? };
    (options.start)("Reading traces", (set.traces() * set.samples()) as u64);
    sweep(
        set,
        &Scan { set, tester: &tester, layout: &tester.layout, bins, probes },
        options.memory,
        options.advance,
    )?;
    Ok(tester.results())
}

/// Runs tests of one variable on its saved sums.
pub(crate) fn scan_snapshot(
    snapshot: &Snapshot,
    tests: &[Box<dyn Test>],
    level: Level,
    options: &Options,
) -> Scanned {
    let (levels, samples) = (vec![level; tests.len()], snapshot.pivot.len());
    let tester = Tester::new(tests, &levels, &tests[0].variable().partition.population, samples, options);
    tester.test(0..samples, snapshot, &[]);
    tester.results()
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
        self.layout.classes()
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
        self.tester.test(columns, &state.sums, &state.histograms);
    }
}
