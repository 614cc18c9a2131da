//! Gaussian templates with one pooled covariance, in the subspace of linear discriminant analysis.

use ndarray::{Array1, Array2, ArrayView2, Axis, s};
use rayon::prelude::*;
use sidelight_kernels::linalg::{product_f64, symmetric_eigen};
use sidelight_kernels::{ClassSums, CrossProducts, Grouping, Processor, ProductRequest, Shape, spans};
use sidelight_traces::{Batch, TraceSet};

use crate::sets::pick;
use crate::{Error, Resources, Result};

/// The bytes of points that are gathered at once for the processor, and for a GPU.
const BLOCK_BYTES: (usize, usize) = (8 << 20, 256 << 20);
/// A block has this many rows for each of a template's points, or adding up its scatter would cost more than making it.
const ROWS_A_POINT: usize = 16;
/// The traces whose scores in double precision stay in the cache.
const SCORED_ROWS: usize = 60;
/// The least noise in any direction, as a share of a point's variance. It stands above the sums'
/// rounding, and keeps noise-free or repeated points from making the covariance singular.
const LEAST_NOISE: f64 = 1e-5;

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

/// Sums over a template's points, less their means in the first traces.
struct Sums {
    pivot: Array1<f64>,
    classes: ClassSums,
    scatter: Array2<f64>,
}

fn product(a: ArrayView2<f64>, b: ArrayView2<f64>) -> Array2<f64> {
    let mut out = Array2::zeros((a.nrows(), b.ncols()));
    product_f64(out.view_mut(), false, a, b);
    out
}

impl Sums {
    fn new(problem: &Problem, set: &dyn TraceSet) -> Result<Self> {
        let (width, shape) =
            (problem.points.len(), Shape { classes: problem.levels.len(), degree: 1, totals: false });
        let first = pick(set, 0..set.traces().min(64), problem.points)?.to_f64();
        Ok(Self {
            pivot: first.mean_axis(Axis(0)).unwrap_or_default(),
            classes: ClassSums::new(set.sample_type(), width, &[shape]),
            scatter: Array2::zeros((width, width)),
        })
    }

    fn add(&mut self, points: &Batch, labels: &[u8], classes: usize, device: Processor) -> Result<()> {
        let (width, centre) = (points.columns(), self.pivot.as_slice().expect("a new array is contiguous"));
        let request = ProductRequest {
            windows: [0..width, 0..width],
            centre,
            scale: &vec![1.0; width],
            labels: &vec![0; labels.len()],
            classes: 1,
            squares: false,
            precise: false,
        };
        self.scatter += &CrossProducts::compute(points, &request, device)?.sums.remove_axis(Axis(0));
        for rows in spans(0..labels.len(), Grouping::MAX_ROWS) {
            let labels: Vec<u32> = labels[rows.clone()].iter().map(|&label| label.into()).collect();
            self.classes.update(&points.slice(rows, 0..width), &[Grouping::new(classes, &labels)]);
        }
        Ok(())
    }

    fn solve(self, problem: &Problem, dimensions: Option<usize>) -> Option<Lda> {
        let (counts, width) = (
            Array1::from_iter(self.classes.counts(0).iter().map(|&count| count as f64)),
            problem.points.len(),
        );
        let (traces, seen) = (counts.sum(), counts.iter().filter(|&&count| count > 0.0).count());
        let shift = Array1::from(self.classes.pivot(0..width)) - &self.pivot;
        let classes = self.classes.sums(0, 1, 0..width) + &counts.view().insert_axis(Axis(1)) * &shift;
        let offset = classes.sum_axis(Axis(0)) / traces;
        let class_means = &classes / &counts.mapv(|count| count.max(1.0)).insert_axis(Axis(1)) - &offset;
        let weighted = &class_means * &counts.mapv(f64::sqrt).insert_axis(Axis(1));
        let between = product(weighted.t(), weighted.view());
        let total = |a: usize, b: usize| self.scatter[(a, b)] - traces * offset[a] * offset[b];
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
        let levels = &levels - (&levels * &counts).sum() / traces;
        let weights = &levels * &counts;
        let slope = (&means * &weights.view().insert_axis(Axis(1))).sum_axis(Axis(0))
            / (&weights * &levels).sum().max(1.0);
        for class in (0..levels.len()).filter(|&class| counts[class] == 0.0) {
            means.row_mut(class).assign(&(&slope * levels[class]));
        }
        Some(Lda { points: problem.points.to_vec(), centre: self.pivot + offset, projection, means })
    }
}

impl Lda {
    /// Fits several templates in one pass over finite traces. With no `dimensions`, each keeps those that rise above noise.
    pub fn fit(
        set: &dyn TraceSet,
        problems: &[Problem],
        dimensions: Option<usize>,
        resources: Resources,
    ) -> Result<Vec<Self>> {
        let columns: Vec<usize> = problems.iter().flat_map(|problem| problem.points).copied().collect();
        let widths = problems.iter().map(|problem| problem.points.len());
        let starts: Vec<usize> =
            widths.clone().scan(0, |next, width| Some(std::mem::replace(next, *next + width))).collect();
        // The GPU takes one template at a time.
        let (block_bytes, together) = match resources.device {
            Processor::Cpu => (BLOCK_BYTES.0, 1),
            Processor::Cuda => (BLOCK_BYTES.1, usize::MAX),
        };
        let row_bytes = (columns.len() * set.sample_type().bytes()).max(1);
        let height = (block_bytes / row_bytes)
            .max(ROWS_A_POINT * widths.max().unwrap_or(0))
            .min(resources.memory / 4 / row_bytes);
        let mut all = problems.iter().map(|problem| Sums::new(problem, set)).collect::<Result<Vec<_>>>()?;
        for rows in spans(0..set.traces(), height) {
            let picked = pick(set, rows.clone(), &columns)?;
            (&mut all, problems, &starts).into_par_iter().with_min_len(together).try_for_each(
                |(sums, problem, &start)| {
                    let points = picked.slice(0..rows.len(), start..start + problem.points.len());
                    sums.add(&points, &problem.labels[rows.clone()], problem.levels.len(), resources.device)
                },
            )?;
            (resources.advance)(0);
        }
        let solve = |(sums, problem): (Sums, &Problem)| {
            sums.solve(problem, dimensions)
                .ok_or_else(|| Error::Invalid("the profiling traces' covariance is not finite".into()))
        };
        (all, problems).into_par_iter().map(solve).collect()
    }

    /// Traces × classes of log-likelihoods, each trace's best being 0.
    pub fn log_likelihoods(&self, traces: &Batch) -> Result<Array2<f32>> {
        let points = pick(traces, 0..traces.rows(), &self.points)?.to_f64();
        let projected = product((points - &self.centre).view(), self.projection.view());
        // −½‖z − μ‖² without the −½‖z‖² that all classes share, which would swamp them far from the profile.
        let (halves, classes) = ((self.means.pow2().sum_axis(Axis(1)) / 2.0).to_vec(), self.means.nrows());
        let mut scores = Array2::zeros((traces.rows(), classes));
        let blocks = scores.axis_chunks_iter_mut(Axis(0), SCORED_ROWS).into_par_iter();
        blocks.zip(projected.axis_chunks_iter(Axis(0), SCORED_ROWS)).for_each(|(mut scores, projected)| {
            let mut exact = product(projected, self.means.t());
            for (scores, exact) in scores.rows_mut().into_iter().zip(exact.rows_mut()) {
                let (scores, exact) = scores.into_slice().zip(exact.into_slice()).expect("made in row order");
                exact.iter_mut().zip(&halves).for_each(|(exact, half)| *exact -= half);
                let mut tops = [f64::NEG_INFINITY; 8];
                for exact in exact.chunks(8) {
                    tops.iter_mut()
                        .zip(exact)
                        .for_each(|(top, &exact)| *top = if exact > *top { exact } else { *top });
                }
                let best = tops.into_iter().fold(f64::NEG_INFINITY, f64::max);
                scores.iter_mut().zip(exact).for_each(|(score, exact)| *score = (*exact - best) as f32);
            }
        });
        Ok(scores)
    }
}
