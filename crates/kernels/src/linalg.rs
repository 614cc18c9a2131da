//! Dense linear algebra on `ndarray` views. No other module names `faer`, so it is compiled once.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par, Side};
use ndarray::{Array1, Array2, ArrayView2, ArrayViewMut2};

#[allow(unsafe_code)]
fn lend<'a, T>(view: ArrayView2<'a, T>) -> MatRef<'a, T> {
    // SAFETY: the pointer, shape and strides are those of a valid view, borrowed for as long.
    unsafe {
        MatRef::from_raw_parts(
            view.as_ptr(),
            view.nrows(),
            view.ncols(),
            view.strides()[0],
            view.strides()[1],
        )
    }
}

#[allow(unsafe_code)]
fn lend_mut<'a, T>(mut view: ArrayViewMut2<'a, T>) -> MatMut<'a, T> {
    let (rows, columns, strides) = (view.nrows(), view.ncols(), [view.strides()[0], view.strides()[1]]);
    // SAFETY: as in `lend`; the view is exclusive and is consumed here.
    unsafe { MatMut::from_raw_parts_mut(view.as_mut_ptr(), rows, columns, strides[0], strides[1]) }
}

/// `out = a · b`, or `out += a · b`, on the calling thread. Views may be transposed or strided.
pub fn product_f32(out: ArrayViewMut2<f32>, add: bool, a: ArrayView2<f32>, b: ArrayView2<f32>) {
    matmul(lend_mut(out), if add { Accum::Add } else { Accum::Replace }, lend(a), lend(b), 1.0, Par::Seq);
}

/// [`product_f32`] in double precision.
pub fn product_f64(out: ArrayViewMut2<f64>, add: bool, a: ArrayView2<f64>, b: ArrayView2<f64>) {
    matmul(lend_mut(out), if add { Accum::Add } else { Accum::Replace }, lend(a), lend(b), 1.0, Par::Seq);
}

/// A symmetric matrix's eigenvalues, rising, and its eigenvectors as columns. `None` if it is not finite.
pub fn symmetric_eigen(matrix: ArrayView2<f64>) -> Option<(Array1<f64>, Array2<f64>)> {
    let eigen = lend(matrix).self_adjoint_eigen(Side::Lower).ok()?;
    let values = eigen.S().column_vector().iter().copied().collect();
    Some((values, Array2::from_shape_fn(matrix.raw_dim(), |at| eigen.U()[at])))
}
