//! Sums of products of two columns, for every pair between two windows, as matrix products.

use std::ops::Range;

use ndarray::{Array2, Array3, ArrayView2, ArrayViewMut2, Axis, NdFloat, s};
use num_traits::AsPrimitive;
use rayon::prelude::*;
use sidelight_traces::{Result, Sample, TraceSet, with_samples};

use crate::linalg::{product_f32, product_f64};
use crate::{Grouping, read_in_parallel, spans, vectorized};

/// Rows summed in working precision before the sums go into double precision.
const DEPTH: usize = 1024;
/// The width of the panels in which a symmetric product skips its lower triangle.
const PANEL: usize = 64;

/// Where matrix products run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Processor {
    /// All threads of the current pool.
    #[default]
    Cpu,
    /// The first NVIDIA GPU.
    Cuda,
}

/// What to sum, of u = (x − centre) · scale.
#[derive(Clone)]
pub struct ProductRequest<'a> {
    /// The first factor's columns and the second's.
    pub windows: [Range<usize>; 2],
    /// One for each column of the set.
    pub centre: &'a [f64],
    /// One for each column of the set. It should bring the column's deviation to about 1.
    pub scale: &'a [f64],
    /// One for each row of the set. A label of `classes` or more leaves the row out.
    pub labels: &'a [u32],
    /// The number of classes.
    pub classes: usize,
    /// Whether to sum the products' squares too.
    pub squares: bool,
    /// Whether to multiply in double precision, as a matrix that will be inverted needs. Else the error is about 10⁻⁷ of Σ|uᵢuⱼ|.
    pub precise: bool,
}

/// Classes × first window × second window.
#[derive(Clone)]
pub struct CrossProducts {
    /// Σ uᵢuⱼ.
    pub sums: Array3<f64>,
    /// Σ uᵢ²uⱼ², or no classes if it was not asked for.
    pub squares: Array3<f64>,
}

impl ProductRequest<'_> {
    /// The memory that [`CrossProducts::compute`] takes for each pair, at most.
    pub fn bytes_per_pair(&self) -> usize {
        8 * (self.classes * (1 + usize::from(self.squares)) + 1) * rayon::current_num_threads()
    }

    fn is_symmetric(&self) -> bool {
        self.windows[0] == self.windows[1]
    }
}

impl CrossProducts {
    /// All zeros.
    pub fn empty(request: &ProductRequest) -> Self {
        let zeros = |classes| Array3::zeros((classes, request.windows[0].len(), request.windows[1].len()));
        Self {
            sums: zeros(request.classes),
            squares: zeros(if request.squares { request.classes } else { 0 }),
        }
    }

    /// Adds the sums of other rows.
    pub fn merge(&mut self, other: &Self) {
        self.sums += &other.sums;
        self.squares += &other.squares;
    }

    /// Reads the two windows of every row.
    pub fn compute(set: &dyn TraceSet, request: &ProductRequest, processor: Processor) -> Result<Self> {
        match processor {
            Processor::Cpu if request.precise => on_threads(set, request, product_f64),
            Processor::Cpu => on_threads(set, request, product_f32),
            Processor::Cuda => crate::cuda::products::compute(set, request),
        }
    }
}

type Product<F> = fn(ArrayViewMut2<F>, bool, ArrayView2<F>, ArrayView2<F>);

fn on_threads<F: NdFloat + AsPrimitive<f64>>(
    set: &dyn TraceSet,
    request: &ProductRequest,
    product: Product<F>,
) -> Result<CrossProducts>
where
    f64: AsPrimitive<F>,
{
    let parts: Vec<_> = spans(0..set.traces(), set.traces().div_ceil(rayon::current_num_threads())).collect();
    let states = parts.into_par_iter().map(|part| {
        let mut state = CrossProducts::empty(request);
        let sides = &request.windows[..2 - usize::from(request.is_symmetric())];
        let mut factors: Vec<_> = sides.iter().map(|window| Array2::<F>::zeros((DEPTH.min(part.len()), window.len()))).collect();
        let mut scratch = Array2::<F>::zeros((request.windows[0].len(), request.windows[1].len()));
        for rows in spans(part, (2 * DEPTH * request.classes).min(8 * DEPTH)) {
            let grouping = Grouping::new(request.classes, &request.labels[rows.clone()]);
            let batches = sides.iter().map(|window| read_in_parallel(set, rows.clone(), window.clone())).collect::<Result<Vec<_>>>()?;
            for (class, run) in grouping.runs() {
                for picked in grouping.order()[run.clone()].chunks(run.len().div_ceil(run.len().div_ceil(DEPTH))) {
                    for ((factor, batch), window) in factors.iter_mut().zip(&batches).zip(sides) {
                        let (centre, scale) = (&request.centre[window.clone()], &request.scale[window.clone()]);
                        with_samples!(batch, values => standardise(values.view(), picked, centre, scale, factor));
                    }
                    let mut add = |sums: &mut Array3<f64>, factors: &[Array2<F>]| {
                        let [left, right] = [0, factors.len() - 1].map(|side| factors[side].slice(s![..picked.len(), ..]));
                        let width = if factors.len() == 1 { PANEL.max(left.ncols() / 8 / PANEL * PANEL) } else { left.ncols() };
                        for panel in spans(0..left.ncols(), width) {
                            let part = s![panel.clone(), panel.start..];
                            product(scratch.slice_mut(part), false, left.slice(s![.., panel.clone()]).t(), right.slice(s![.., panel.start..]));
                            sums.index_axis_mut(Axis(0), class).slice_mut(part).zip_mut_with(&scratch.slice(part), |sum, term| *sum += term.as_());
                        }
                    };
                    add(&mut state.sums, &factors);
                    if request.squares {
                        factors.iter_mut().for_each(|factor| factor.slice_mut(s![..picked.len(), ..]).mapv_inplace(|u| u * u));
                        add(&mut state.squares, &factors);
                    }
                }
            }
            set.release(rows);
        }
        Ok(state)
    });
    let mut states = states.collect::<Result<Vec<_>>>()?.into_iter();
    let mut all = states.next().unwrap_or_else(|| CrossProducts::empty(request));
    states.for_each(|state| all.merge(&state));
    if request.is_symmetric() {
        for mut matrix in all.sums.outer_iter_mut().chain(all.squares.outer_iter_mut()) {
            (0..matrix.nrows())
                .for_each(|row| (0..row).for_each(|column| matrix[(row, column)] = matrix[(column, row)]));
        }
    }
    Ok(all)
}

fn standardise<T: Sample, F: NdFloat>(
    values: ArrayView2<T>,
    rows: &[u16],
    centre: &[f64],
    scale: &[f64],
    out: &mut Array2<F>,
) where
    f64: AsPrimitive<F>,
{
    let out = out.as_slice_mut().expect("a new array is contiguous");
    vectorized(
        #[inline(always)]
        || {
            for (out, &row) in out.chunks_exact_mut(centre.len()).zip(rows) {
                let samples = values.row(row.into()).to_slice().expect("a batch's samples are adjacent");
                for ((out, sample), (centre, scale)) in
                    out.iter_mut().zip(samples).zip(centre.iter().zip(scale))
                {
                    *out = ((sample.to_f64() - centre) * scale).as_();
                }
            }
        },
    );
}
