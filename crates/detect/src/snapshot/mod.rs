//! One variable's power sums, kept after their traces are gone, with what it takes to explain their hits.

mod judge;
mod keep;
mod loads;
mod timing;

use std::ops::Range;

use ndarray::{Array1, Array2, Array3, Axis, Zip, s};
use sidelight_kernels::shift_sums;

use crate::tile::Sums;
pub use judge::{Comparison, judge};
pub(crate) use keep::Keeping;
pub use loads::Loads;
pub use timing::Timing;

/// The sums of a variable's classes over some columns.
#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    /// The variable's name.
    pub variable: String,
    /// Its classes' names, lowest first.
    pub classes: Vec<String>,
    /// The traces in each class.
    pub counts: Vec<u64>,
    /// What was taken off each column.
    pub pivot: Array1<f64>,
    /// Powers from 1 × classes × columns: Σ(x − pivot)ᵖ.
    pub sums: Array3<f64>,
    /// For 8-bit and 16-bit integers, 2 × classes × columns: Σx and Σx², which no merge rounds.
    pub exact: Option<Array3<i128>>,
    /// Each column's least sample, and its greatest.
    pub extremes: Array2<f64>,
    /// How the plaintext and ciphertext show, if they were known.
    pub loads: Option<Loads>,
    /// How the groups were mixed in time.
    pub timing: Timing,
}

impl Snapshot {
    /// Beyond this many classes the sums are no longer small beside the traces.
    pub const MOST_CLASSES: usize = 256;

    /// The traces in all.
    pub fn traces(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// The highest order that can be tested.
    pub fn order(&self) -> usize {
        self.sums.len_of(Axis(0)) / 2
    }

    /// Each column's mean and variance over all classes.
    pub fn moments(&self) -> [Array1<f64>; 2] {
        let mean =
            |power: usize| self.sums.index_axis(Axis(0), power - 1).sum_axis(Axis(0)) / self.traces() as f64;
        [&self.pivot + mean(1), mean(2) - mean(1).pow2()]
    }

    /// As if `offset` had been taken off every trace.
    pub fn lower(&mut self, offset: &Array1<f64>) {
        self.settle();
        self.pivot -= offset;
        self.extremes -= offset;
        self.exact = None;
    }

    /// The classes of both, lowest first: by value if all are numbers, and else by text.
    pub fn classes_with(&self, other: &Self) -> Vec<String> {
        let mut classes = [&self.classes[..], &other.classes[..]].concat();
        classes.sort_unstable();
        classes.dedup();
        let value = |class: &String| class.parse::<f64>().ok();
        if classes.iter().all(|class| value(class).is_some()) {
            classes.sort_by(|a, b| value(a).partial_cmp(&value(b)).unwrap_or(a.cmp(b)));
        }
        classes
    }

    /// Keeps just these classes, in this order. Those that it lacks get no traces.
    pub fn regroup(&mut self, classes: &[String]) {
        fn moved<T: Clone + Default, D: ndarray::RemoveAxis>(
            rows: &mut ndarray::Array<T, D>,
            axis: Axis,
            from: &[Option<usize>],
        ) {
            let mut shape = rows.raw_dim();
            shape[axis.0] = from.len();
            let old = std::mem::replace(rows, ndarray::Array::default(shape));
            for (mut row, from) in rows.axis_iter_mut(axis).zip(from) {
                from.iter().for_each(|&from| row.assign(&old.index_axis(axis, from)));
            }
        }
        if self.classes == classes {
            return;
        }
        let from: Vec<_> =
            classes.iter().map(|class| self.classes.iter().position(|own| own == class)).collect();
        self.counts = from.iter().map(|from| from.map_or(0, |from| self.counts[from])).collect();
        moved(&mut self.sums, Axis(1), &from);
        self.exact.iter_mut().for_each(|exact| moved(exact, Axis(1), &from));
        self.loads.iter_mut().for_each(|loads| moved(&mut loads.ones, Axis(0), &from));
        self.classes = classes.to_vec();
    }

    /// Adds the sums of other traces, which must have the same columns and public bytes. The lower order is kept.
    ///
    /// If both are `of_one_capture`, a difference in their groups' shares counts against the groups being mixed.
    pub fn merge(&mut self, mut other: Self, of_one_capture: bool) {
        let (classes, degree) = (self.classes_with(&other), 2 * self.order().min(other.order()));
        let stays_exact = self.exact.is_some() && other.exact.is_some();
        for side in [&mut *self, &mut other] {
            side.regroup(&classes);
            side.sums.slice_collapse(s![..degree, .., ..]);
            if !stays_exact {
                side.settle();
            }
        }
        other.move_pivot(self.pivot.clone());
        self.sums += &other.sums;
        self.exact = self.exact.take().zip(other.exact).map(|(ours, theirs)| ours + theirs);
        self.extremes.row_mut(0).zip_mut_with(&other.extremes.row(0), |low, &theirs| *low = low.min(theirs));
        self.extremes
            .row_mut(1)
            .zip_mut_with(&other.extremes.row(1), |high, &theirs| *high = high.max(theirs));
        self.loads = [self.loads.take(), other.loads].into_iter().flatten().reduce(Loads::merged);
        self.timing.merge(other.timing, of_one_capture.then_some([&self.counts, &other.counts]));
        self.counts.iter_mut().zip(other.counts).for_each(|(ours, theirs)| *ours += theirs);
    }

    fn move_pivot(&mut self, pivot: Array1<f64>) {
        let mut column = vec![0.0; 2 * self.order() + 1];
        for (mut class, &count) in self.sums.axis_iter_mut(Axis(1)).zip(&self.counts) {
            Zip::from(class.columns_mut()).and(&self.pivot).and(&pivot).for_each(|mut sums, old, new| {
                column[0] = count as f64;
                column[1..].iter_mut().zip(&sums).for_each(|(copy, sum)| *copy = *sum);
                shift_sums(&mut column, |sum, lower| sum + (old - new) * lower);
                sums.iter_mut().zip(&column[1..]).for_each(|(sum, moved)| *sum = *moved);
            });
        }
        self.pivot = pivot;
    }

    /// Takes the exact sums from those about the pivot, which must be whole numbers.
    fn make_exact(&mut self) {
        let raw = |(power, class, column): (usize, usize, usize)| {
            let (pivot, count) = (i128::from(self.pivot[column] as i64), i128::from(self.counts[class]));
            let mut sums = [count, 0, 0];
            (0..=power).for_each(|lower| sums[lower + 1] = self.sums[(lower, class, column)].round() as i128);
            shift_sums(&mut sums, |sum, lower| sum + pivot * lower);
            sums[power + 1]
        };
        self.exact = Some(Array3::from_shape_fn((2, self.counts.len(), self.pivot.len()), raw));
    }

    /// Reads the sums and squares off the exact ones, about each column's whole mean, so that they do not depend
    /// on the order of the merges.
    pub fn settle(&mut self) {
        let Some(exact) = self.exact.take() else { return };
        let traces = i128::from(self.traces());
        let pivot = exact.index_axis(Axis(0), 0).sum_axis(Axis(0)).mapv(|sum| (sum + traces / 2) / traces);
        self.move_pivot(pivot.mapv(|pivot| pivot as f64));
        for (class, &count) in self.counts.iter().enumerate() {
            for (column, pivot) in pivot.iter().enumerate() {
                let mut sums = [count.into(), exact[(0, class, column)], exact[(1, class, column)]];
                shift_sums(&mut sums, |sum, lower| sum - pivot * lower);
                (0..2).for_each(|power| self.sums[(power, class, column)] = sums[power + 1] as f64);
            }
        }
        self.exact = Some(exact);
    }
}

impl Sums for Snapshot {
    fn traces(&self, _: usize) -> u64 {
        self.traces()
    }

    fn pivot(&self, columns: Range<usize>) -> Vec<f64> {
        self.pivot.slice(s![columns]).to_vec()
    }

    fn sums(&self, _: usize, power: usize, columns: Range<usize>) -> Array2<f64> {
        self.sums.slice(s![power - 1, .., columns]).as_standard_layout().into_owned()
    }

    fn grouped(&self, _: usize, groups: &[Vec<u32>], power: usize, columns: Range<usize>) -> Array2<f64> {
        Array2::from_shape_fn((groups.len(), columns.len()), |(group, at)| {
            groups[group]
                .iter()
                .map(|&class| self.sums[(power - 1, class as usize, columns.start + at)])
                .sum()
        })
    }

    fn total(&self, slot: usize, power: usize, columns: Range<usize>) -> Vec<f64> {
        Sums::sums(self, slot, power, columns).sum_axis(Axis(0)).to_vec()
    }

    fn extremes(&self, _: usize, columns: Range<usize>) -> [Vec<f64>; 2] {
        [0, 1].map(|side| self.extremes.slice(s![side, columns.clone()]).to_vec())
    }
}
