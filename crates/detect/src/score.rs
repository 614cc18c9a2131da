//! The score of the moment test: the orthogonal polynomial of a column's pooled samples.
//!
//! A plain power carries the lower moments along, and with them the wrong variance. The polynomial
//! of degree d that is orthogonal to all lower ones has mean 0 and variance 1 under the null, and
//! its sums follow from each class's power sums.

use std::rc::Rc;

use ndarray::{Array1, Array2, ArrayView1, Zip};

/// A polynomial whose norm is this small beside its terms is rounding error: the column has too few distinct values.
const DEGENERATE: f64 = 1e-12;

/// One polynomial for each column, in x − pivot. NaN where there is none.
pub(crate) struct Score {
    /// The coefficient of each power, from 0.
    linear: Vec<Array1<f64>>,
    /// The same for the polynomial's square.
    squared: Vec<Array1<f64>>,
    /// The least and greatest x − pivot.
    range: [Array1<f64>; 2],
}

impl Score {
    /// From the means of (x − pivot)ᵖ for p from 0 to twice the order, by the three-term recurrence.
    pub fn new(moments: &[Array1<f64>], range: [Array1<f64>; 2]) -> Self {
        let (order, zero) = (moments.len() / 2, Array1::zeros(moments[0].len()));
        let against_power = |polynomial: &[Array1<f64>], power: usize| {
            polynomial
                .iter()
                .zip(&moments[power..])
                .fold(zero.clone(), |sum, (coefficient, moment)| sum + coefficient * moment)
        };
        let (mut before, mut current) = (Vec::<Array1<f64>>::new(), vec![moments[0].clone()]);
        let (mut norm_before, mut norm) = (moments[0].clone(), moments[0].clone());
        for degree in 0..order {
            let centre = against_power(&current, degree + 1) / &norm
                + degree.checked_sub(1).map_or(&zero, |below| &current[below]);
            let ratio = &norm / &norm_before;
            let mut next: Vec<_> = std::iter::once(zero.clone()).chain(current.iter().cloned()).collect();
            next.iter_mut().zip(&current).for_each(|(next, current)| *next -= &(&centre * current));
            next.iter_mut().zip(&before).for_each(|(next, before)| *next -= &(&ratio * before));
            before = std::mem::replace(&mut current, next);
            norm_before = std::mem::replace(&mut norm, against_power(&current, degree + 1));
            let size = current
                .iter()
                .zip(moments.iter().step_by(2))
                .fold(zero.clone(), |sum, (term, moment)| sum + term * term * moment);
            norm.zip_mut_with(&size, |norm, size| {
                *norm = if *norm > DEGENERATE * size { *norm } else { f64::NAN }
            });
        }
        let scale = norm.mapv(|norm| norm.sqrt().recip());
        current.iter_mut().for_each(|coefficient| *coefficient *= &scale);
        let mut squared = vec![zero; 2 * order + 1];
        for (a, left) in current.iter().enumerate() {
            for (sum, right) in squared[a..].iter_mut().zip(&current) {
                Zip::from(sum).and(left).and(right).for_each(|sum, left, right| *sum += left * right);
            }
        }
        Self { linear: current, squared, range }
    }

    /// The scores of one whole column. `None` if it has too few distinct values.
    pub fn of_column(samples: &[f64], order: usize) -> Option<Vec<f64>> {
        let mean = samples.iter().sum::<f64>() / samples.len() as f64;
        let mut moments = vec![0.0; 2 * order + 1];
        for sample in samples {
            moments.iter_mut().fold(1.0, |power, sum| {
                *sum += power;
                power * (sample - mean)
            });
        }
        let moments: Vec<_> =
            moments.iter().map(|sum| Array1::from_elem(1, sum / samples.len() as f64)).collect();
        let score = Self::new(&moments, [Array1::zeros(1), Array1::zeros(1)]);
        score.exists(0).then(|| samples.iter().map(|sample| score.at(0, sample - mean)).collect())
    }

    pub fn exists(&self, column: usize) -> bool {
        self.linear[0][column].is_finite()
    }

    /// The leading coefficient, which at order 1 is one over the standard deviation.
    pub fn slope(&self) -> &Array1<f64> {
        &self.linear[self.linear.len() - 1]
    }

    fn at(&self, column: usize, x: f64) -> f64 {
        self.linear.iter().rev().fold(0.0, |value, coefficient| value * x + coefficient[column])
    }

    /// The score's size at the column's two extreme samples, which is its largest unless the column is unruly.
    pub fn largest_at_ends(&self, column: usize) -> f64 {
        self.at(column, self.range[0][column]).abs().max(self.at(column, self.range[1][column]).abs())
    }

    /// The score's largest size anywhere in the column's range.
    pub fn largest(&self, column: usize) -> f64 {
        let (low, high, steps) =
            (self.range[0][column], self.range[1][column], 8 * (self.linear.len() - 2) + 1);
        // Chebyshev's points: a polynomial cannot be more than 2% larger between this many of them.
        let point = |step: usize| {
            low + (high - low) * 0.5 * (1.0 - (std::f64::consts::PI * step as f64 / steps as f64).cos())
        };
        (1..steps)
            .map(|step| 1.02 * self.at(column, point(step)).abs())
            .fold(self.largest_at_ends(column), f64::max)
    }

    /// The sum of a class's scores, from its count and its row of each power's sums.
    #[inline(always)]
    pub fn sum_into(&self, out: &mut [f64], count: f64, sums: &[Rc<Array2<f64>>], class: usize) {
        combine(out, &self.linear, count, sums, class);
    }

    /// [`Self::sum_into`] at one column.
    pub fn sum_at(&self, column: usize, count: f64, sums: &[Rc<Array2<f64>>], class: usize) -> f64 {
        let terms = self.linear[1..]
            .iter()
            .zip(sums)
            .map(|(coefficient, sums)| coefficient[column] * sums[(class, column)]);
        count * self.linear[0][column] + terms.sum::<f64>()
    }

    /// The sums of a class's scores, and of their squares.
    pub fn sums(&self, count: f64, sums: &[Rc<Array2<f64>>], class: usize) -> [Vec<f64>; 2] {
        [&self.linear, &self.squared].map(|coefficients| {
            let mut out = vec![0.0; self.range[0].len()];
            combine(&mut out, coefficients, count, sums, class);
            out
        })
    }
}

#[inline(always)]
fn combine(
    out: &mut [f64],
    coefficients: &[Array1<f64>],
    count: f64,
    sums: &[Rc<Array2<f64>>],
    class: usize,
) {
    out.iter_mut().zip(slice(coefficients[0].view())).for_each(|(out, constant)| *out = count * constant);
    for (coefficients, sums) in coefficients[1..].iter().zip(sums) {
        let terms = slice(coefficients.view()).iter().zip(slice(sums.row(class)));
        out.iter_mut().zip(terms).for_each(|(out, (coefficient, sum))| *out += coefficient * sum);
    }
}

#[inline(always)]
pub(crate) fn slice<'a>(row: ArrayView1<'a, f64>) -> &'a [f64] {
    row.to_slice().expect("rows are contiguous")
}
