//! The score of the moment test: the orthogonal polynomial of a column's pooled samples.
//!
//! A plain power carries the lower moments along, and with them the wrong variance. The polynomial
//! of degree d that is orthogonal to all lower ones has mean 0 and variance 1 under the null, and
//! its sums follow from each class's power sums.

use std::cell::OnceCell;
use std::rc::Rc;

use ndarray::{Array1, Array2, ArrayView1};
use sidelight_kernels::vectorized;

/// A polynomial whose norm is this small beside its terms is rounding error: the column has too few distinct values.
const DEGENERATE: f64 = 1e-12;

/// One polynomial for each column, in x − pivot. NaN where there is none.
pub(crate) struct Score {
    /// The coefficient of each power, from 0.
    linear: Vec<Vec<f64>>,
    /// The same for the polynomial's square.
    squared: Vec<Vec<f64>>,
    /// The least and greatest x − pivot.
    range: [Array1<f64>; 2],
    largest_at_ends: OnceCell<f64>,
}

impl Score {
    /// From the means of (x − pivot)ᵖ for p from 0 to twice the order, by the three-term recurrence.
    pub fn new(moments: &[Array1<f64>], range: [Array1<f64>; 2]) -> Self {
        vectorized(
            #[inline(always)]
            || Self::by_recurrence(moments, range),
        )
    }

    #[inline(always)]
    fn by_recurrence(moments: &[Array1<f64>], range: [Array1<f64>; 2]) -> Self {
        let (order, width) = (moments.len() / 2, moments[0].len());
        let (moments, zero): (Vec<_>, _) =
            (moments.iter().map(|moment| slice(moment.view())).collect(), vec![0.0; width]);
        let (mut before, mut current) = (Vec::<Vec<f64>>::new(), vec![moments[0].to_vec()]);
        let (mut norm_before, mut norm) = (moments[0].to_vec(), moments[0].to_vec());
        for degree in 0..order {
            let (mut centre, mut ratio) = (against(&current, &moments[degree + 1..]), zero.clone());
            let below = degree.checked_sub(1).map_or(&zero, |below| &current[below]);
            for at in 0..width {
                (centre[at], ratio[at]) = (-(centre[at] / norm[at] + below[at]), -norm[at] / norm_before[at]);
            }
            let mut next: Vec<_> = std::iter::once(&zero).chain(&current).cloned().collect();
            for (power, next) in next.iter_mut().enumerate().take(degree + 1) {
                add_product(next, &centre, &current[power]);
                add_product(next, &ratio, before.get(power).unwrap_or(&zero));
            }
            before = std::mem::replace(&mut current, next);
            norm_before = std::mem::replace(&mut norm, against(&current, &moments[degree + 1..]));
            let mut size = zero.clone();
            for (term, moment) in current.iter().zip(moments.iter().step_by(2)) {
                for ((size, term), moment) in size.iter_mut().zip(term).zip(*moment) {
                    *size += term * term * moment;
                }
            }
            for (norm, size) in norm.iter_mut().zip(size) {
                *norm = if *norm > DEGENERATE * size { *norm } else { f64::NAN };
            }
        }
        for norm in &mut norm {
            *norm = norm.sqrt().recip();
        }
        let (mut linear, mut squared) = (vec![zero.clone(); order + 1], vec![zero; 2 * order + 1]);
        for (scaled, coefficient) in linear.iter_mut().zip(&current) {
            add_product(scaled, coefficient, &norm);
        }
        for (a, left) in linear.iter().enumerate() {
            for (sum, right) in squared[a..].iter_mut().zip(&linear) {
                add_product(sum, left, right);
            }
        }
        Self { linear, squared, range, largest_at_ends: OnceCell::new() }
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
    pub fn slope(&self) -> ArrayView1<'_, f64> {
        ArrayView1::from(&self.linear[self.linear.len() - 1])
    }

    fn at(&self, column: usize, x: f64) -> f64 {
        self.linear.iter().rev().fold(0.0, |value, coefficient| value * x + coefficient[column])
    }

    /// The score's largest size at any column's extreme samples, which is its largest anywhere unless a column is unruly.
    pub fn largest_at_ends(&self) -> f64 {
        let at_end = |end: &Array1<f64>| {
            let mut values = vec![0.0; end.len()];
            for coefficients in self.linear.iter().rev() {
                values
                    .iter_mut()
                    .zip(slice(end.view()))
                    .zip(coefficients)
                    .for_each(|((value, x), coefficient)| *value = *value * x + coefficient);
            }
            values
                .into_iter()
                .fold(0.0, |largest, value: f64| if value.abs() > largest { value.abs() } else { largest })
        };
        *self.largest_at_ends.get_or_init(|| at_end(&self.range[0]).max(at_end(&self.range[1])))
    }

    /// The score's largest size anywhere in the column's range.
    pub fn largest(&self, column: usize) -> f64 {
        let (low, high, steps) =
            (self.range[0][column], self.range[1][column], 8 * (self.linear.len() - 2) + 1);
        // Chebyshev's points: a polynomial cannot be more than 2% larger between this many of them.
        let point = |step: usize| {
            low + (high - low) * 0.5 * (1.0 - (std::f64::consts::PI * step as f64 / steps as f64).cos())
        };
        let ends = self.at(column, low).abs().max(self.at(column, high).abs());
        (1..steps).map(|step| 1.02 * self.at(column, point(step)).abs()).fold(ends, f64::max)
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
            vectorized(
                #[inline(always)]
                || combine(&mut out, coefficients, count, sums, class),
            );
            out
        })
    }
}

#[inline(always)]
fn add_product(out: &mut [f64], a: &[f64], b: &[f64]) {
    for ((out, a), b) in out.iter_mut().zip(a).zip(b) {
        *out += a * b;
    }
}

/// The mean of a polynomial times a power, given the moments from that power on.
#[inline(always)]
fn against(polynomial: &[Vec<f64>], moments: &[&[f64]]) -> Vec<f64> {
    let mut mean = vec![0.0; polynomial[0].len()];
    for (coefficient, moment) in polynomial.iter().zip(moments) {
        add_product(&mut mean, coefficient, moment);
    }
    mean
}

#[inline(always)]
fn combine(out: &mut [f64], coefficients: &[Vec<f64>], count: f64, sums: &[Rc<Array2<f64>>], class: usize) {
    for (out, constant) in out.iter_mut().zip(&coefficients[0]) {
        *out = count * constant;
    }
    for (coefficients, sums) in coefficients[1..].iter().zip(sums) {
        add_product(
            out,
            coefficients,
            &sums.as_slice().expect("a new array is contiguous")[class * out.len()..],
        );
    }
}

#[inline(always)]
pub(crate) fn slice<'a>(row: ArrayView1<'a, f64>) -> &'a [f64] {
    row.to_slice().expect("rows are contiguous")
}
