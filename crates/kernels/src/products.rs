//! Sums of products of two columns, for every pair between two windows, as matrix products.

use std::ops::Range;

use ndarray::{Array2, Array3, ArrayView2, ArrayViewMut2, Axis, NdFloat, s};
use num_traits::AsPrimitive;
use rayon::prelude::*;
use sidelight_traces::{Result, Sample, TraceSet, with_samples};

use crate::linalg::{product_f32, product_f64};
use crate::{Grouping, prefetch, read_in_parallel, spans, vectorized};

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
        Self::compute_blocks(set, request, processor, None)
    }

    /// The same, but if the two windows are one, only blocks of this size along the diagonal need be right.
    pub fn compute_blocks(
        set: &dyn TraceSet,
        request: &ProductRequest,
        processor: Processor,
        block: Option<usize>,
    ) -> Result<Self> {
        let block = block.filter(|&size| request.is_symmetric() && size <= PANEL);
        match processor {
            Processor::Cpu if request.precise => on_threads(set, request, block, product_f64),
            Processor::Cpu => on_threads(set, request, block, product_f32),
            Processor::Cuda => crate::cuda::products::compute(set, request),
        }
    }
}

type Product<F> = fn(ArrayViewMut2<F>, bool, ArrayView2<F>, ArrayView2<F>);

fn on_threads<F: NdFloat + AsPrimitive<f64>>(
    set: &dyn TraceSet,
    request: &ProductRequest,
    block: Option<usize>,
    product: Product<F>,
) -> Result<CrossProducts>
where
    f64: AsPrimitive<F>,
{
    let sides = &request.windows[..2 - usize::from(request.is_symmetric())];
    let [height, width] = request.windows.each_ref().map(Range::len);
    let panel_height = if sides.len() == 1 { PANEL.max(height / 8 / PANEL * PANEL) } else { height };
    let panels: Vec<_> = spans(0..height, block.unwrap_or(panel_height))
        .map(|rows| [rows.clone(), rows.start..if block.is_some() { rows.end } else { width }])
        .collect();
    // Thin blocks do too little with each number to wait for the second cache.
    let depth = if block.is_some() { DEPTH / 8 } else { DEPTH };
    let longest = if request.classes > 64 { Grouping::MAX_ROWS } else { 8 * DEPTH };
    // Each part has its own sums, which only enough rows in each class pay for.
    let share = set.traces().div_ceil(rayon::current_num_threads()).max(256 * request.classes);
    let parts: Vec<_> = spans(0..set.traces(), share).collect();
    let states = parts.into_par_iter().map(|part| {
        let mut state = CrossProducts::empty(request);
        let factor = |window: &Range<usize>| Array2::<F>::zeros((depth.min(part.len()), window.len()));
        let mut factors: Vec<_> = sides.iter().map(factor).collect();
        let mut scratch = Array2::<F>::zeros((height, width));
        let mut add = |mut sums: ArrayViewMut2<f64>, factors: &[Array2<F>], rows: usize| {
            let [left, right] = [0, factors.len() - 1].map(|side| factors[side].slice(s![..rows, ..]));
            for [ours, theirs] in &panels {
                let (left, right) = (left.slice(s![.., ours.clone()]), right.slice(s![.., theirs.clone()]));
                let panel = s![ours.clone(), theirs.clone()];
                product(scratch.slice_mut(panel), false, left.t(), right);
                sums.slice_mut(panel).zip_mut_with(&scratch.slice(panel), |sum, term| *sum += term.as_());
            }
        };
        for rows in spans(part, (2 * DEPTH * request.classes).min(longest)) {
            let grouping = Grouping::new(request.classes, &request.labels[rows.clone()]);
            let read = |window: &Range<usize>| read_in_parallel(set, rows.clone(), window.clone());
            let batches = sides.iter().map(read).collect::<Result<Vec<_>>>()?;
            for (class, run) in grouping.runs() {
                let even_depth = run.len().div_ceil(run.len().div_ceil(depth));
                for picked in grouping.order()[run].chunks(even_depth) {
                    for ((factor, batch), window) in factors.iter_mut().zip(&batches).zip(sides) {
                        let to = [request.centre, request.scale].map(|all| &all[window.clone()]);
                        with_samples!(batch, values => standardise(values.view(), picked, to, factor));
                    }
                    add(state.sums.index_axis_mut(Axis(0), class), &factors, picked.len());
                    if request.squares {
                        for factor in &mut factors {
                            factor.slice_mut(s![..picked.len(), ..]).mapv_inplace(|u| u * u);
                        }
                        add(state.squares.index_axis_mut(Axis(0), class), &factors, picked.len());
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
    [centre, scale]: [&[f64]; 2],
    out: &mut Array2<F>,
) where
    f64: AsPrimitive<F>,
{
    let out = out.as_slice_mut().expect("a new array is contiguous");
    vectorized(
        #[inline(always)]
        || {
            for (index, (out, &row)) in out.chunks_exact_mut(centre.len()).zip(rows).enumerate() {
                // The rows lie far apart, in an order that the hardware cannot foresee.
                if let Some(&later) = rows.get(index + 6) {
                    let start = values.as_ptr().wrapping_offset(later as isize * values.strides()[0]);
                    let lines = (centre.len() * size_of::<T>()).div_ceil(64).min(16);
                    (0..=lines).for_each(|line| prefetch(start.wrapping_byte_add(64 * line)));
                }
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
