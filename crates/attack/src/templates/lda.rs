//! Gaussian templates with one pooled covariance, in the subspace of linear discriminant analysis.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayView2, Axis, s};
use rayon::prelude::*;
use sidelight_kernels::linalg::{product_f32, product_f64, symmetric_eigen};
use sidelight_kernels::{spans, vectorized};
use sidelight_traces::{Batch, Sample, TraceSet, with_samples};

use crate::sets::BLOCK_SAMPLES;
use crate::{Error, Result};

/// Rows whose products are added in single precision before they join the double-precision sums.
const BLOCK_ROWS: usize = 512;
/// The least noise in any direction, as a share of a point's variance. It stands above the sums'
/// rounding, and keeps noise-free or repeated points from making the covariance singular.
const LEAST_NOISE: f64 = 1e-5;
/// The scatter is built in column blocks of this width, only on and below the diagonal.
const PANEL: usize = 48;

/// What one template is fitted to.
pub struct Problem<'a> {
    /// The samples that it uses, rising.
    pub points: &'a [usize],
    /// Each trace's class.
    pub labels: &'a [u8],
    /// For each class, a number that its mean is roughly linear in, used where the class has no trace.
    pub levels: &'a [f64],
}

/// A fitted template. In its projection the noise is white, with variance 1.
#[derive(Clone, Debug, PartialEq)]
pub struct Lda {
    /// The samples that it uses.
    pub points: Vec<usize>,
    /// Their means.
    pub centre: Array1<f64>,
    /// Points × dimensions.
    pub projection: Array2<f64>,
    /// Classes × dimensions.
    pub means: Array2<f64>,
}

/// Sums over the points less a pivot.
struct Sums {
    counts: Array1<f64>,
    classes: Array2<f64>,
    scatter: Array2<f64>,
}

#[inline(always)]
fn gather<T: Sample>(
    values: ArrayView2<T>,
    first: usize,
    points: &[usize],
    mut store: impl FnMut(usize, &[f64]),
) {
    let (mut gathered, adjacent) =
        (vec![0.0; points.len()], points[points.len() - 1] - points[0] + 1 == points.len());
    for (index, row) in values.outer_iter().enumerate() {
        let row = row.to_slice().expect("a batch's samples are adjacent");
        if adjacent {
            gathered.iter_mut().zip(&row[points[0] - first..]).for_each(|(out, value)| *out = value.to_f64());
        } else {
            gathered.iter_mut().zip(points).for_each(|(out, point)| *out = row[point - first].to_f64());
        }
        store(index, &gathered);
    }
}

/// Traces × points of a batch that starts at the sample `first`.
fn points_of(batch: &Batch, first: usize, points: &[usize]) -> Array2<f64> {
    let mut all = Vec::with_capacity(batch.rows() * points.len());
    with_samples!(batch, values => gather(values.view(), first, points, |_, row| all.extend_from_slice(row)));
    Array2::from_shape_vec((batch.rows(), points.len()), all).expect("each row gave its points")
}

fn product(a: ArrayView2<f64>, b: ArrayView2<f64>) -> Array2<f64> {
    let mut out = Array2::zeros((a.nrows(), b.ncols()));
    product_f64(out.view_mut(), false, a, b);
    out
}

impl Sums {
    fn new(problem: &Problem) -> Self {
        let (classes, points) = (problem.levels.len(), problem.points.len());
        Self {
            counts: Array1::zeros(classes),
            classes: Array2::zeros((classes, points)),
            scatter: Array2::zeros((points, points)),
        }
    }

    fn add(&mut self, batch: &Batch, first: usize, points: &[usize], labels: &[u8], pivot: &[f64]) {
        let width = points.len();
        let (mut centred, classes) =
            (vec![0.0; labels.len() * width], self.classes.as_slice_mut().expect("made in row order"));
        vectorized(
            #[inline(always)]
            || {
                with_samples!(batch, values => gather(values.view(), first, points, #[inline(always)] |row, values| {
                    let (centred, sums) = (&mut centred[row * width..], &mut classes[usize::from(labels[row]) * width..]);
                    for (((centred, sum), value), pivot) in centred.iter_mut().zip(sums).zip(values).zip(pivot) {
                        *centred = (value - pivot) as f32;
                        *sum += value - pivot;
                    }
                }))
            },
        );
        labels.iter().for_each(|&label| self.counts[usize::from(label)] += 1.0);
        let centred = ArrayView2::from_shape((labels.len(), width), &centred).expect("made in this shape");
        for panel in spans(0..width, if width < 2 * PANEL { width } else { PANEL }) {
            let mut block = Array2::zeros((panel.len(), panel.end));
            product_f32(
                block.view_mut(),
                false,
                centred.slice(s![.., panel.clone()]).t(),
                centred.slice(s![.., ..panel.end]),
            );
            self.scatter
                .slice_mut(s![panel.clone(), ..panel.end])
                .zip_mut_with(&block, |sum, &part| *sum += f64::from(part));
        }
    }

    fn solve(self, problem: &Problem, pivot: &Array1<f64>, dimensions: Option<usize>) -> Option<Lda> {
        let (traces, width) = (self.counts.sum(), problem.points.len());
        let seen = self.counts.iter().filter(|&&count| count > 0.0).count();
        let offset = self.classes.sum_axis(Axis(0)) / traces;
        let class_means =
            &self.classes / &self.counts.mapv(|count| count.max(1.0)).insert_axis(Axis(1)) - &offset;
        let weighted = &class_means * &self.counts.mapv(f64::sqrt).insert_axis(Axis(1));
        let between = product(weighted.t(), weighted.view());
        let total = |a: usize, b: usize| self.scatter[(a.max(b), a.min(b))] - traces * offset[a] * offset[b];
        let scale = Array1::from_shape_fn(width, |at| {
            if total(at, at) > 0.0 { (traces / total(at, at)).sqrt() } else { 0.0 }
        });
        let freedom = (traces - seen as f64).max(1.0);
        let noise = Array2::from_shape_fn((width, width), |(a, b)| {
            (total(a, b) - between[(a, b)]) * scale[a] * scale[b] / freedom
        });

        let (variances, directions) = symmetric_eigen(noise.view())?;
        let whitening = directions * &scale.insert_axis(Axis(1))
            / variances.mapv(|variance| variance.max(LEAST_NOISE).sqrt());
        let signal = product(weighted.view(), whitening.view());
        let (strengths, directions) = symmetric_eigen(product(signal.t(), signal.view()).view())?;
        // Noise alone spreads the means as a random matrix does, whose eigenvalues end here.
        let noise_edge = ((seen as f64 - 1.0).sqrt() + (width as f64).sqrt()).powi(2);
        let dimensions =
            dimensions.unwrap_or(strengths.iter().filter(|&&strength| strength > noise_edge).count());
        let kept = dimensions.min(seen - 1).clamp(1, width);
        let projection = product(whitening.view(), directions.slice(s![.., width - kept..;-1]));

        let mut means = product(class_means.view(), projection.view());
        let levels = Array1::from(problem.levels.to_vec());
        let levels = &levels - (&levels * &self.counts).sum() / traces;
        let weights = &levels * &self.counts;
        let slope = (&means * &weights.view().insert_axis(Axis(1))).sum_axis(Axis(0))
            / (&weights * &levels).sum().max(1.0);
        for class in (0..levels.len()).filter(|&class| self.counts[class] == 0.0) {
            means.row_mut(class).assign(&(&slope * levels[class]));
        }
        Some(Lda { points: problem.points.to_vec(), centre: pivot + offset, projection, means })
    }
}

impl Lda {
    /// Fits several templates in one pass over finite traces. With no `dimensions`, each keeps those that rise above noise.
    pub fn fit(set: &dyn TraceSet, problems: &[Problem], dimensions: Option<usize>) -> Result<Vec<Self>> {
        let ends = problems.iter().flat_map(|problem| problem.points).copied();
        let window = ends.clone().min().unwrap_or(0)..ends.max().map_or(0, |last| last + 1);
        let block_rows = (8 * BLOCK_SAMPLES / window.len().max(1)).clamp(16, BLOCK_ROWS);
        let start = set.read(0..set.traces().min(block_rows).min(64), window.clone())?;
        let pivot = |problem: &Problem| {
            points_of(&start, window.start, problem.points).mean_axis(Axis(0)).unwrap_or_default()
        };
        let pivots: Vec<Array1<f64>> = problems.iter().map(pivot).collect();

        let add_rows = |part: Range<usize>| {
            let mut all: Vec<Sums> = problems.iter().map(Sums::new).collect();
            for rows in spans(part, block_rows) {
                let batch = set.read(rows.clone(), window.clone())?;
                for ((sums, problem), pivot) in all.iter_mut().zip(problems).zip(&pivots) {
                    let pivot = pivot.as_slice().unwrap_or_default();
                    sums.add(&batch, window.start, problem.points, &problem.labels[rows.clone()], pivot);
                }
            }
            Ok(all)
        };
        let share = set.traces().div_ceil(rayon::current_num_threads()).next_multiple_of(block_rows);
        let parts = spans(0..set.traces(), share)
            .collect::<Vec<_>>()
            .into_par_iter()
            .map(add_rows)
            .collect::<Result<Vec<_>>>()?;
        let solve = |(index, problem): (usize, &Problem)| {
            let mut sums = Sums::new(problem);
            for part in parts.iter().map(|part| &part[index]) {
                sums.counts += &part.counts;
                sums.classes += &part.classes;
                sums.scatter += &part.scatter;
            }
            sums.solve(problem, &pivots[index], dimensions)
                .ok_or_else(|| Error::Invalid("the profiling traces' covariance is not finite".into()))
        };
        problems.par_iter().enumerate().map(solve).collect()
    }

    /// Traces × classes of log-likelihoods, each trace's best being 0.
    pub fn log_likelihoods(&self, traces: &Batch) -> Array2<f32> {
        let projected =
            product((points_of(traces, 0, &self.points) - &self.centre).view(), self.projection.view());
        // −½‖z − μ‖² without the −½‖z‖² that all classes share, which would swamp them far from the profile.
        let mut scores =
            product(projected.view(), self.means.t()) - self.means.pow2().sum_axis(Axis(1)) / 2.0;
        for mut row in scores.rows_mut() {
            row -= row.fold(f64::NEG_INFINITY, |best, &score| best.max(score));
        }
        scores.mapv(|score| score.max(f32::MIN.into()) as f32)
    }
}
