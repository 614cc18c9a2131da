//! A NumPy array's memory, mapped as a batch with no copy.
#![allow(unsafe_code)]

use std::ops::Range;

use ndarray::{ArrayView2, ShapeBuilder};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use sidelight::traces::{Batch, Result, Sample, SampleType, TraceSet, with_samples};

/// An array of one or two dimensions, aligned, native, and with each row's values adjacent. A vector is one column.
pub struct Lent {
    /// NumPy neither frees nor resizes an array to which a reference is held.
    _owner: Py<PyUntypedArray>,
    start: *const u8,
    shape: (usize, usize),
    /// From one row to the next, in values.
    stride: usize,
    sample_type: SampleType,
}

// SAFETY: the memory is only read, and the owner, which may itself be shared, keeps it alive.
unsafe impl Send for Lent {}
// SAFETY: as for `Send`.
unsafe impl Sync for Lent {}

/// Our name for one of NumPy's native types.
pub fn sample_type(dtype: &Bound<PyArrayDescr>) -> Option<SampleType> {
    // A bool is a byte.
    let (kind, bytes) = (if dtype.kind() == b'b' { b'u' } else { dtype.kind() }, dtype.itemsize());
    // Each of our names starts with NumPy's letter for its kind.
    let found = SampleType::ALL.iter().find(|own| own.bytes() == bytes && own.name().as_bytes()[0] == kind);
    found.copied().filter(|_| dtype.is_native_byteorder() != Some(false))
}

impl Lent {
    /// Lends a plain `ndarray` if its layout allows. A subclass, such as a masked array, may mean more than its memory.
    pub fn of(object: &Bound<PyAny>) -> Option<Self> {
        let array = object.cast_exact::<PyUntypedArray>().ok()?;
        let sample_type = sample_type(&array.dtype())?;
        let size = sample_type.bytes() as isize;
        let (shape, between_rows, between_columns) = match (array.shape(), array.strides()) {
            (&[rows], &[stride]) => ((rows, 1), stride, size),
            (&[rows, columns], &[stride, step]) => ((rows, columns), stride, step),
            _ => return None,
        };
        let row_bytes = shape.1 as isize * size;
        // The stride of an axis with fewer than two entries means nothing.
        let between_rows = if shape.0 > 1 && shape.1 > 0 { between_rows } else { row_bytes };
        let is_adjacent = between_columns == size || shape.1 < 2 || shape.0 == 0;
        // SAFETY: the pointer is that of a live array, and we are attached to the interpreter.
        let start = unsafe { (*numpy::npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data }
            .cast_const()
            .cast::<u8>();
        let is_aligned = start.addr().is_multiple_of(size as usize) && between_rows % size == 0;
        (is_adjacent && is_aligned && between_rows >= row_bytes && !start.is_null()).then(|| Self {
            _owner: array.clone().unbind(),
            start,
            shape,
            stride: (between_rows / size) as usize,
            sample_type,
        })
    }

    /// All of it.
    pub fn batch(&self) -> Batch<'_> {
        self.part(0..self.shape.0, 0..self.shape.1)
    }

    fn part(&self, rows: Range<usize>, columns: Range<usize>) -> Batch<'_> {
        with_samples!(Batch::zeros(self.sample_type, 0, 0), none => self.part_as(none.first(), rows, columns))
    }

    fn part_as<T: Sample>(&self, _: Option<&T>, rows: Range<usize>, columns: Range<usize>) -> Batch<'_> {
        assert_eq!(T::TYPE, self.sample_type);
        // SAFETY: `of` checked the type, the alignment and the strides, and NumPy vouches for the extent. The
        // owner outlives the view. As with NumPy's own functions that release the GIL, the user must not write to
        // the array meanwhile; every bit pattern is a valid sample.
        let whole = unsafe {
            ArrayView2::from_shape_ptr(self.shape.strides((self.stride, 1)), self.start.cast::<T>())
        };
        whole.slice_move(ndarray::s![rows, columns]).into()
    }
}

impl TraceSet for Lent {
    fn traces(&self) -> usize {
        self.shape.0
    }

    fn samples(&self) -> usize {
        self.shape.1
    }

    fn sample_type(&self) -> SampleType {
        self.sample_type
    }

    fn read(&self, rows: Range<usize>, samples: Range<usize>) -> Result<Batch<'_>> {
        Ok(self.part(rows, samples))
    }
}
