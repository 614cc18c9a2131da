//! The tests' view of the accumulators: a few hundred columns, sorted by any variable.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use ndarray::{Array1, Array2, ArrayView2, Axis};
use sidelight_kernels::vectorized;

use crate::Variable;
use crate::scan::{Accumulators, Layout};
use crate::score::{Score, slice};
use crate::variable::LEFT_OUT;

/// Classes × columns, for each power from 1.
pub(crate) type PowerSums = Vec<Rc<Array2<f64>>>;

/// The finished sums of some columns.
pub struct Tile<'a> {
    /// The columns, counted in the whole set.
    pub columns: Range<usize>,
    local: Range<usize>,
    state: &'a Accumulators,
    layout: &'a Layout,
    /// The partition that was read last, since tests of one partition follow each other.
    partition: RefCell<(usize, PowerSums)>,
    totals: RefCell<HashMap<(usize, usize), Array1<f64>>>,
    scores: RefCell<HashMap<(usize, usize), Rc<Score>>>,
}

impl<'a> Tile<'a> {
    pub(crate) fn new(state: &'a Accumulators, layout: &'a Layout, columns: Range<usize>) -> Self {
        let local = columns.start - state.columns.start..columns.end - state.columns.start;
        Self {
            columns,
            local,
            state,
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
            (sums.len() + 1..=degree)
                .map(|power| Rc::new(self.state.sums.sums(slot, power, self.local.clone()))),
        );
        sums[..degree].to_vec()
    }

    /// Σ(x − pivot)ᵖ over the population whose totals are kept in `slot`.
    fn total(&self, slot: usize, power: usize) -> Array1<f64> {
        let read = || self.state.sums.total(slot, power, self.local.clone()).into();
        self.totals.borrow_mut().entry((slot, power)).or_insert_with(read).clone()
    }

    /// The power sums of a variable's own classes.
    pub(crate) fn sums(&self, variable: &Variable, degree: usize) -> PowerSums {
        let fine = self.partition_sums(self.layout.slot(variable), degree);
        if variable.map.iter().copied().eq(0..variable.counts.len() as u32) {
            return fine;
        }
        // The largest class is what the others leave of the total.
        let largest =
            (0..variable.counts.len()).max_by(|&a, &b| variable.counts[a].total_cmp(&variable.counts[b]));
        let rest = largest.filter(|_| !variable.is_partial() && variable.map.len() > 8);
        let regroup = |(power, fine): (usize, &Rc<Array2<f64>>)| {
            let mut sums = Array2::zeros((variable.counts.len(), self.local.len()));
            let flat = sums.as_slice_mut().expect("a new array is contiguous");
            vectorized(
                #[inline(always)]
                || {
                    for (index, &class) in variable.map.iter().enumerate() {
                        if class != LEFT_OUT
                            && Some(class as usize) != rest
                            && variable.partition.counts[index] > 0.0
                        {
                            let sums = &mut flat[class as usize * self.local.len()..];
                            sums.iter_mut().zip(slice(fine.row(index))).for_each(|(sum, term)| *sum += term);
                        }
                    }
                },
            );
            if let Some(rest) = rest {
                let remainder = self.total(self.layout.totals_slot(variable), power) - sums.sum_axis(Axis(0));
                sums.row_mut(rest).assign(&remainder);
            }
            Rc::new(sums)
        };
        (1..).zip(&fine).map(regroup).collect()
    }

    /// The score of an order, standardised over the variable's traces.
    pub(crate) fn score(&self, variable: &Variable, order: usize) -> Rc<Score> {
        let slot = self.layout.totals_slot(variable);
        let build = |total: &dyn Fn(usize) -> Array1<f64>| {
            let means = (1..=2 * order).map(|power| total(power) / variable.traces());
            let moments: Vec<_> = std::iter::once(Array1::ones(self.local.len())).chain(means).collect();
            let pivot = Array1::from(self.state.sums.pivot(self.local.clone()));
            Rc::new(Score::new(
                &moments,
                self.state.sums.extremes(slot, self.local.clone()).map(|side| Array1::from(side) - &pivot),
            ))
        };
        if variable.is_partial() {
            let sums = self.sums(variable, 2 * order);
            return build(&|power| sums[power - 1].sum_axis(Axis(0)));
        }
        self.scores
            .borrow_mut()
            .entry((slot, order))
            .or_insert_with(|| build(&|power| self.total(slot, power)))
            .clone()
    }

    /// Each column's mean, standard deviation, least and greatest sample over the population in `slot`.
    pub(crate) fn summary(&self, slot: usize) -> [Vec<f64>; 4] {
        let traces = self.state.sums.counts(slot).iter().sum::<u64>() as f64;
        let offset = self.total(slot, 1) / traces;
        let deviation =
            (self.total(slot, 2) / traces - &offset * &offset).mapv(|variance| variance.abs().sqrt());
        let [low, high] = self.state.sums.extremes(slot, self.local.clone());
        [
            (offset + Array1::from(self.state.sums.pivot(self.local.clone()))).to_vec(),
            deviation.to_vec(),
            low,
            high,
        ]
    }

    /// Classes × bins at one of the tile's columns. The bins are equally wide.
    pub(crate) fn histogram(&self, variable: &Variable, column: usize) -> ArrayView2<'a, u32> {
        self.state.histograms[self.layout.histogram_slot(variable)].column(self.local.start + column)
    }
}
