//! The little linear algebra that regressions and tests of several samples share.

use ndarray::{Array1, Array2, ArrayView2, Axis, s};
use rayon::prelude::*;
use sidelight_kernels::linalg::{product_f64, symmetric_eigen};

use crate::Variable;

pub(crate) fn product(a: ArrayView2<f64>, b: ArrayView2<f64>) -> Array2<f64> {
    let mut out = Array2::zeros((a.nrows(), b.ncols()));
    product_f64(out.view_mut(), false, a, b);
    out
}

/// [`product`] on all threads, if it is large.
pub(crate) fn shared_product(a: ArrayView2<f64>, b: ArrayView2<f64>) -> Array2<f64> {
    let height = a.nrows().div_ceil(rayon::current_num_threads()).max(64);
    let mut out = Array2::zeros((a.nrows(), b.ncols()));
    let parts = out.axis_chunks_iter_mut(Axis(0), height).into_par_iter();
    parts.zip(a.axis_chunks_iter(Axis(0), height)).for_each(|(out, a)| product_f64(out, false, a, b));
    out
}

/// Byte values × their bits.
pub(crate) fn bit_table() -> Array2<f64> {
    Array2::from_shape_fn((256, 8), |(byte, bit)| (byte >> bit & 1) as f64)
}

/// A byte variable's values × their bits less the bits' means, and the values' counts as a column.
pub(crate) fn centred_bits(byte: &Variable) -> (Array2<f64>, Array2<f64>) {
    let (bits, counts) = (bit_table(), Array1::from(byte.counts.clone()).insert_axis(Axis(1)));
    (&bits - (&bits * &counts).sum_axis(Axis(0)) / byte.traces(), counts)
}

/// W such that WᵀSW = I, with one column for each dimension that S has. `scale` is the size of S's diagonal.
pub(crate) fn whitening(scatter: ArrayView2<f64>, scale: f64) -> Array2<f64> {
    let Some((values, vectors)) = symmetric_eigen(scatter) else {
        return Array2::zeros((scatter.nrows(), 0));
    };
    let null = values.iter().take_while(|&&value| value <= 1e-9 * scale).count();
    &vectors.slice(s![.., null..]) / &values.slice(s![null..]).sqrt()
}
