//! A rectangle of samples in the type that they were stored in.

use std::ops::Range;

use ndarray::{Array2, ArrayBase, ArrayView2, CowArray, CowRepr, Ix2, ShapeBuilder, s};
use num_traits::AsPrimitive;
use serde::{Deserialize, Serialize};

/// A type that samples are stored in.
pub trait Sample:
    bytemuck::Pod + PartialOrd + Default + Send + Sync + AsPrimitive<f64> + AsPrimitive<f32> + std::fmt::Debug
{
    /// The run-time name of this type.
    const TYPE: SampleType;

    /// Makes a batch of traces × samples, copying only if a trace's samples are not adjacent.
    fn batch(values: CowArray<'_, Self, Ix2>) -> Batch<'_>;

    /// The batch's values, if they are of this type.
    fn view<'a>(batch: &'a Batch<'_>) -> Option<ArrayView2<'a, Self>>;

    /// The nearest `f64`.
    #[inline(always)]
    fn to_f64(self) -> f64 {
        self.as_()
    }
}

macro_rules! sample_types {
    ($($variant:ident $type:ty, $name:literal;)*) => {
        /// The type of a set's samples, under NumPy's names.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum SampleType {
            $(#[doc = $name] #[serde(rename = $name)] $variant,)*
        }

        impl SampleType {
            /// Every type.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// NumPy's name for the type.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The size of one sample in bytes.
            pub fn bytes(self) -> usize {
                match self { $(Self::$variant => size_of::<$type>(),)* }
            }
        }

        /// Traces × samples. Each trace's samples are adjacent in memory; traces may be any distance apart.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Batch<'a> {
            // This is `CowArray`, spelled out so that an owned batch can stand for a borrowed one.
            $(#[doc = $name] $variant(ArrayBase<CowRepr<'a, $type>, Ix2, $type>),)*
        }

        impl Batch<'_> {
            /// The type of the samples.
            pub fn sample_type(&self) -> SampleType {
                match self { $(Self::$variant(_) => SampleType::$variant,)* }
            }

            /// A batch of zeros.
            pub fn zeros(sample_type: SampleType, rows: usize, columns: usize) -> Batch<'static> {
                match sample_type { $(SampleType::$variant => Array2::<$type>::zeros((rows, columns)).into(),)* }
            }

            /// Views native samples in place, if they are aligned. Rows start `stride` bytes apart.
            pub fn lend(
                sample_type: SampleType,
                bytes: &[u8],
                shape: (usize, usize),
                stride: usize,
            ) -> Option<Batch<'_>> {
                let layout = shape.strides((stride / sample_type.bytes(), 1));
                if shape.0 > 1 && !stride.is_multiple_of(sample_type.bytes()) {
                    return None;
                }
                Some(match sample_type {
                    $(SampleType::$variant => {
                        ArrayView2::<$type>::from_shape(layout, bytemuck::try_cast_slice(bytes).ok()?).ok()?.into()
                    })*
                })
            }
        }

        $(impl Sample for $type {
            const TYPE: SampleType = SampleType::$variant;

            fn batch(values: CowArray<'_, Self, Ix2>) -> Batch<'_> {
                let adjacent = values.ncols() <= 1 || values.strides()[1] == 1;
                Batch::$variant(if adjacent { values } else { values.as_standard_layout().into_owned().into() })
            }

            fn view<'a>(batch: &'a Batch<'_>) -> Option<ArrayView2<'a, Self>> {
                match batch {
                    Batch::$variant(values) => Some(values.view()),
                    _ => None,
                }
            }
        })*
    };
}

sample_types! {
    I8 i8, "int8";
    U8 u8, "uint8";
    I16 i16, "int16";
    U16 u16, "uint16";
    I32 i32, "int32";
    U32 u32, "uint32";
    I64 i64, "int64";
    U64 u64, "uint64";
    F32 f32, "float32";
    F64 f64, "float64";
}

/// Evaluates an expression on a batch's array, whatever its sample type.
#[macro_export]
macro_rules! with_samples {
    ($batch:expr, $values:pat => $body:expr) => {
        match $batch {
            $crate::Batch::I8($values) => $body,
            $crate::Batch::U8($values) => $body,
            $crate::Batch::I16($values) => $body,
            $crate::Batch::U16($values) => $body,
            $crate::Batch::I32($values) => $body,
            $crate::Batch::U32($values) => $body,
            $crate::Batch::I64($values) => $body,
            $crate::Batch::U64($values) => $body,
            $crate::Batch::F32($values) => $body,
            $crate::Batch::F64($values) => $body,
        }
    };
}

impl Batch<'_> {
    /// The number of traces.
    pub fn rows(&self) -> usize {
        with_samples!(self, values => values.nrows())
    }

    /// The number of samples in each trace.
    pub fn columns(&self) -> usize {
        with_samples!(self, values => values.ncols())
    }

    /// A part of the batch, with no copy.
    pub fn slice(&self, rows: Range<usize>, columns: Range<usize>) -> Batch<'_> {
        with_samples!(self, values => values.slice(s![rows, columns]).into())
    }

    /// The same samples, no longer borrowed.
    pub fn into_owned(self) -> Batch<'static> {
        with_samples!(self, values => values.into_owned().into())
    }

    /// One trace's samples as native bytes.
    pub fn row_bytes(&self, row: usize) -> &[u8] {
        with_samples!(self, values => bytemuck::cast_slice(values.row(row).to_slice().expect("samples are adjacent")))
    }

    /// All samples of a batch made by [`Batch::zeros`], as native bytes.
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        with_samples!(self, values => bytemuck::cast_slice_mut(values.as_slice_mut().expect("rows are adjacent")))
    }

    /// Copies a batch of the same type into one made by [`Batch::zeros`], from a given row and column on.
    pub(crate) fn paste(&mut self, part: &Batch<'_>, row: usize, column: usize) {
        let (size, columns) = (self.sample_type().bytes(), self.columns());
        let bytes = self.bytes_mut();
        for index in 0..part.rows() {
            let source = part.row_bytes(index);
            bytes[((row + index) * columns + column) * size..][..source.len()].copy_from_slice(source);
        }
    }

    /// A copy in double precision.
    pub fn to_f64(&self) -> Array2<f64> {
        with_samples!(self, values => values.mapv(Sample::to_f64))
    }
}

impl<T: Sample> From<Array2<T>> for Batch<'static> {
    fn from(values: Array2<T>) -> Self {
        T::batch(values.into())
    }
}

impl<'a, T: Sample> From<ArrayView2<'a, T>> for Batch<'a> {
    fn from(values: ArrayView2<'a, T>) -> Self {
        T::batch(values.into())
    }
}
