//! The tests' view of the accumulators: a few hundred columns, sorted by any variable.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use ndarray::{Array1, Array2, ArrayView2, Axis, s};
use sidelight_kernels::{ClassSums, Histograms};

use crate::layout::Layout;
use crate::score::{Score, slice};
use crate::variable::Members;
use crate::{Snapshot, Variable};

/// Classes × columns, for each power from 1.
pub(crate) type PowerSums = Vec<Rc<Array2<f64>>>;

/// Finished sums: an accumulator's, or saved ones. A slot is a partition.
pub(crate) trait Sums: Sync {
    fn traces(&self, slot: usize) -> u64;
    fn pivot(&self, columns: Range<usize>) -> Vec<f64>;
    fn sums(&self, slot: usize, power: usize, columns: Range<usize>) -> Array2<f64>;
    /// Groups of classes × columns.
    fn grouped(&self, slot: usize, groups: &[Vec<u32>], power: usize, columns: Range<usize>) -> Array2<f64>;
    fn total(&self, slot: usize, power: usize, columns: Range<usize>) -> Vec<f64>;
    fn extremes(&self, slot: usize, columns: Range<usize>) -> [Vec<f64>; 2];

    /// The accumulator itself, which has faster ways for some tests.
    fn accumulator(&self) -> Option<&ClassSums> {
        None
    }
}

impl Sums for ClassSums {
    fn accumulator(&self) -> Option<&ClassSums> {
        Some(self)
    }

    fn traces(&self, slot: usize) -> u64 {
        self.counts(slot).iter().sum()
    }

    fn pivot(&self, columns: Range<usize>) -> Vec<f64> {
        self.pivot(columns)
    }

    fn sums(&self, slot: usize, power: usize, columns: Range<usize>) -> Array2<f64> {
        self.sums(slot, power, columns)
    }

    fn grouped(&self, slot: usize, groups: &[Vec<u32>], power: usize, columns: Range<usize>) -> Array2<f64> {
        self.grouped(slot, groups, power, columns)
    }

    fn total(&self, slot: usize, power: usize, columns: Range<usize>) -> Vec<f64> {
        self.total(slot, power, columns)
    }

    fn extremes(&self, slot: usize, columns: Range<usize>) -> [Vec<f64>; 2] {
        self.extremes(slot, columns)
    }
}

/// The finished sums of some columns.
pub struct Tile<'a> {
    /// The columns, counted in the whole set.
    pub columns: Range<usize>,
    local: Range<usize>,
    sums: &'a dyn Sums,
    histograms: &'a [Histograms],
    layout: &'a Layout,
    /// The partition that was read last, since tests of one partition follow each other.
    partition: RefCell<(usize, PowerSums)>,
    totals: RefCell<HashMap<(usize, usize), Array1<f64>>>,
    scores: RefCell<HashMap<(usize, usize), Rc<Score>>>,
}

impl<'a> Tile<'a> {
    /// The sums and histograms start at column `first`.
    pub(crate) fn new(
        sums: &'a dyn Sums,
        histograms: &'a [Histograms],
        first: usize,
        layout: &'a Layout,
        columns: Range<usize>,
    ) -> Self {
        let local = columns.start - first..columns.end - first;
        Self {
            columns,
            local,
            sums,
            histograms,
            layout,
            partition: RefCell::default(),
            totals: RefCell::default(),
            scores: RefCell::default(),
        }
    }

    fn partition_sums(&self, slot: usize, degree: usize) -> PowerSums {
        let (held, sums) = &mut *self.partition.borrow_mut();
        if std::mem::replace(held, slot) != slot {
            sums.clear();
        }
        sums.extend(
            (sums.len() + 1..=degree).map(|power| Rc::new(self.sums.sums(slot, power, self.local.clone()))),
        );
        sums[..degree].to_vec()
    }

    /// Σ(x − pivot)ᵖ over the population whose totals are kept in `slot`.
    fn total_in(&self, slot: usize, power: usize) -> Array1<f64> {
        let read = || self.sums.total(slot, power, self.local.clone()).into();
        self.totals.borrow_mut().entry((slot, power)).or_insert_with(read).clone()
    }

    /// The power sums of a variable's own classes.
    pub(crate) fn sums(&self, variable: &Variable, degree: usize) -> PowerSums {
        if variable.is_its_partition() {
            return self.partition_sums(self.layout.slot(variable), degree);
        }
        let Members { groups, rest } = variable.members();
        let regroup = |power| {
            let mut sums = self.grouped(variable, groups, power);
            if let Some(rest) = *rest {
                let mut remainder = self.total(variable, power);
                sums.outer_iter().for_each(|class| remainder -= &class);
                sums.row_mut(rest).assign(&remainder);
            }
            Rc::new(sums)
        };
        (1..=degree).map(regroup).collect()
    }

    /// One power's sums over groups of the classes of a variable's partition.
    pub(crate) fn grouped(&self, variable: &Variable, groups: &[Vec<u32>], power: usize) -> Array2<f64> {
        self.sums.grouped(self.layout.slot(variable), groups, power, self.local.clone())
    }

    /// Σ(x − pivot)ᵖ over a variable's population.
    pub(crate) fn total(&self, variable: &Variable, power: usize) -> Array1<f64> {
        self.total_in(self.layout.totals_slot(variable), power)
    }

    /// The share of each column's variance that lies between a variable's classes, if that can be had without their sums.
    pub(crate) fn explained(&self, variable: &Variable) -> Option<Vec<f64>> {
        // Classes that are only renamed, as an S-box renames its inputs, scatter as they did before.
        let occupied = variable.partition.counts.iter().filter(|&&count| count > 0.0).count();
        let sums =
            self.sums.accumulator().filter(|_| !variable.is_partial() && variable.occupied() == occupied)?;
        let (traces, score) = (variable.traces(), self.score(variable, 1));
        let means = self.total(variable, 1) / traces;
        let scatter =
            sums.scatter_of_means(self.layout.slot(variable), slice(means.view()), self.local.clone());
        Some(
            scatter
                .iter()
                .zip(score.slope())
                .map(|(scatter, slope)| scatter * slope * slope / traces)
                .collect(),
        )
    }

    /// The score of an order, standardised over the variable's traces.
    pub(crate) fn score(&self, variable: &Variable, order: usize) -> Rc<Score> {
        let slot = self.layout.totals_slot(variable);
        let build = |total: &dyn Fn(usize) -> Array1<f64>| {
            let means = (1..=2 * order).map(|power| total(power) / variable.traces());
            let moments: Vec<_> = std::iter::once(Array1::ones(self.local.len())).chain(means).collect();
            let pivot = Array1::from(self.sums.pivot(self.local.clone()));
            Rc::new(Score::new(
                &moments,
                self.sums.extremes(slot, self.local.clone()).map(|side| Array1::from(side) - &pivot),
            ))
        };
        if variable.is_partial() {
            let sums = self.sums(variable, 2 * order);
            return build(&|power| sums[power - 1].sum_axis(Axis(0)));
        }
        self.scores
            .borrow_mut()
            .entry((slot, order))
            .or_insert_with(|| build(&|power| self.total_in(slot, power)))
            .clone()
    }

    /// Each column's mean, standard deviation, least and greatest sample over the population in `slot`.
    pub(crate) fn summary(&self, slot: usize) -> [Vec<f64>; 4] {
        let traces = self.sums.traces(slot) as f64;
        let offset = self.total_in(slot, 1) / traces;
        let deviation =
            (self.total_in(slot, 2) / traces - &offset * &offset).mapv(|variance| variance.abs().sqrt());
        let [low, high] = self.sums.extremes(slot, self.local.clone());
        [(offset + Array1::from(self.sums.pivot(self.local.clone()))).to_vec(), deviation.to_vec(), low, high]
    }

    /// Copies a two-group variable's sums into their columns of a snapshot.
    pub(crate) fn copy_into(&self, snapshot: &mut Snapshot, variable: &Variable) {
        let columns = self.columns.clone();
        snapshot
            .pivot
            .slice_mut(s![columns.clone()])
            .assign(&Array1::from(self.sums.pivot(self.local.clone())));
        for (power, sums) in self.sums(variable, 2 * snapshot.order()).iter().enumerate() {
            snapshot.sums.slice_mut(s![power, .., columns.clone()]).assign(sums);
        }
        for (side, values) in
            self.sums.extremes(self.layout.totals_slot(variable), self.local.clone()).into_iter().enumerate()
        {
            snapshot.extremes.slice_mut(s![side, columns.clone()]).assign(&Array1::from(values));
        }
    }

    /// Classes × bins at one of the tile's columns. The bins are equally wide.
    pub(crate) fn histogram(&self, variable: &Variable, column: usize) -> ArrayView2<'a, u32> {
        self.histograms[self.layout.histogram_slot(variable)].column(self.local.start + column)
    }
}
