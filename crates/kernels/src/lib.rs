//! Accumulators and matrix products on SIMD, threads and CUDA.

pub mod linalg;
