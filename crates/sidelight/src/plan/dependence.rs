//! How the test statistics at different samples move together.

use std::ops::Range;
use std::path::Path;

use ndarray::{Array2, Axis};
use sidelight_kernels::linalg::{product_f32, symmetric_eigen};
use sidelight_simulate::{Device, Simulation};
use sidelight_stats::power::effect::triangular;
use sidelight_traces::{Batch, Error as FileError};

use super::pilot::Pilot;
use super::{Plan, require};
use crate::Result;
use crate::simulate::read_matrix;

/// A stated covariance is factorised whole, in cubic time.
const MOST_STATED_SAMPLES: usize = 4096;

/// Correlated standard normals: the simulator's noise, times a factor of the correlation if there is one.
pub(crate) struct Dependence {
    noise: Simulation,
    factor: Option<Array2<f32>>,
    /// The file's position of each point.
    pub positions: Vec<usize>,
}

impl Dependence {
    pub fn triangular(points: usize, correlation_length: usize, seed: u64) -> Result<Self> {
        let device =
            Device { correlation_length, seed, bits: 0, blocked: true, ..Device::quiet(1 << 30, points) };
        Ok(Self { noise: Simulation::new(&device)?, factor: None, positions: (0..points).collect() })
    }

    /// The correlation is `factorᵀ · factor`.
    fn factored(factor: Array2<f32>, positions: Vec<usize>, seed: u64) -> Result<Self> {
        let white = Self::triangular(factor.nrows(), 1, seed)?;
        Ok(Self { positions, factor: Some(factor), ..white })
    }

    /// The dependence of the plan's scores, where that takes a matrix. In normal noise, the correlation
    /// of two scores is that of the samples raised to the order.
    pub(super) fn read(plan: &Plan, pilot: Option<&Pilot>) -> Result<Option<Self>> {
        let (order, points) = (plan.order(), plan.points.unwrap_or(1) as usize);
        if let Some(pilot) = pilot {
            // The standardised scores are themselves a factor of their own correlation.
            return Self::factored(pilot.unit_scores(order), pilot.positions(), plan.seed).map(Some);
        }
        let (correlation, name) = match (&plan.covariance, plan.correlation_length) {
            (Some(path), _) => (read_correlation(path)?, path.as_path()),
            (_, Some(length)) if order > 1 => {
                let limit = format!(
                    "above order 1, --correlation-length takes {MOST_STATED_SAMPLES} --points at most"
                );
                require(points <= MOST_STATED_SAMPLES, limit)?;
                let matrix =
                    Array2::from_shape_fn((points, points), |(i, j)| triangular(length, i.abs_diff(j)));
                (matrix, Path::new("--correlation-length"))
            }
            _ => return Ok(None),
        };
        // A matrix that was saved with few digits has slightly negative eigenvalues where it should have zeros.
        let rounding = -1e-3 * (correlation.nrows() as f64).sqrt();
        let eigen = symmetric_eigen(correlation.powi(order as i32).view());
        let (values, vectors) = eigen.filter(|(values, _)| values[0] > rounding).ok_or_else(|| {
            FileError::file(name, "this is no covariance matrix: it has a negative eigenvalue")
        })?;
        let mut factor = vectors * values.mapv(|value| value.max(0.0).sqrt());
        factor /= &factor.pow2().sum_axis(Axis(1)).sqrt().insert_axis(Axis(1));
        Self::factored(factor.t().mapv(|value| value as f32), (0..values.len()).collect(), plan.seed)
            .map(Some)
    }

    /// Some rows of an endless matrix, with a column for each point.
    pub fn rows(&self, rows: Range<usize>) -> Vec<f32> {
        let Batch::F32(noise) = self.noise.render(rows, 0..self.noise.device().samples) else {
            unreachable!("the device has no converter")
        };
        let Some(factor) = &self.factor else { return noise.into_owned().into_raw_vec_and_offset().0 };
        let mut mixed = Array2::zeros((noise.nrows(), factor.ncols()));
        product_f32(mixed.view_mut(), false, noise.view(), factor.view());
        mixed.into_raw_vec_and_offset().0
    }
}

/// Reads a covariance matrix and scales it to a unit diagonal.
pub(super) fn read_correlation(path: &Path) -> Result<Array2<f64>> {
    let matrix = read_matrix(path, MOST_STATED_SAMPLES.pow(2))?;
    let refuse =
        |cause: &str| Err(FileError::file(path, format!("this is no covariance matrix: {cause}")).into());
    if !matrix.is_square() || matrix.is_empty() {
        return refuse(&format!(
            "it is {} × {}, not square (traces go with --pilot)",
            matrix.nrows(),
            matrix.ncols()
        ));
    }
    let deviations = matrix.diag().sqrt();
    let correlation = &matrix / &deviations / deviations.view().insert_axis(Axis(1));
    if !correlation.iter().all(|value| value.is_finite()) {
        return refuse("every entry must be finite, and every variance above 0");
    }
    if correlation.iter().zip(correlation.t()).any(|(value, mirrored)| (value - mirrored).abs() > 1e-4) {
        return refuse("it is not symmetric");
    }
    Ok(correlation)
}
