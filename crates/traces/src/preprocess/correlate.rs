//! Finds where a piece of a reference fits a trace best, by normalised cross-correlation.

use std::ops::Range;

use pulp::Simd;
use realfft::RealFftPlanner;
use serde::{Deserialize, Serialize};

use super::fourier::{Buffers, Convolution, centre, smooth_length, sum_of};
use crate::Batch;

/// Shifts are ruled out so many at a time.
const BLOCK: usize = 64;

/// A piece of the reference trace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Template {
    /// Where it lies in the reference.
    pub start: usize,
    /// How far to either side it is looked for.
    pub reach: usize,
    /// Its samples.
    pub values: Vec<f32>,
}

impl Template {
    pub(super) fn window(&self) -> Range<usize> {
        self.start..self.start + self.values.len()
    }
}

/// Where a template fits, and how well.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Match {
    /// The trace's position of the reference's sample 0.
    pub shift: isize,
    /// Pearson's correlation; 0 where either side is constant.
    pub correlation: f32,
}

pub(super) struct Matcher {
    window: Range<usize>,
    reach: usize,
    /// With the reversed template, which has mean 0 and norm 1.
    convolution: Convolution,
}

/// What one thread needs to run a [`Matcher`].
pub(super) struct Workspace {
    /// Its signal is the stretch that is searched, less its mean.
    buffers: Buffers,
    /// The sums before each block of it.
    running: Vec<Sums>,
    /// The most that the correlation can be in each block of shifts.
    bounds: Vec<f32>,
}

/// The sum of some samples, and of their squares.
#[derive(Clone, Copy, Default)]
struct Sums(f64, f64);

impl Sums {
    fn of(values: &[f32]) -> Self {
        Self(sum_of(values, f64::from), sum_of(values, |value| f64::from(value) * f64::from(value)))
    }

    /// Single precision is enough for so few terms.
    #[inline(always)]
    fn of_block<S: Simd>(simd: S, block: &[f32; BLOCK]) -> Self {
        let (mut sums, mut squares) = (simd.splat_f32s(0.0), simd.splat_f32s(0.0));
        for &values in S::as_simd_f32s(block).0 {
            sums = simd.add_f32s(sums, values);
            squares = simd.mul_add_e_f32s(values, values, squares);
        }
        Self(simd.reduce_sum_f32s(sums).into(), simd.reduce_sum_f32s(squares).into())
    }

    fn plus(self, other: Self) -> Self {
        Self(self.0 + other.0, self.1 + other.1)
    }

    fn minus(self, other: Self) -> Self {
        Self(self.0 - other.0, self.1 - other.1)
    }

    /// The root of the sum of squared deviations, or of `floor` if that is more.
    fn norm(self, count: usize, floor: f64) -> f32 {
        ((self.1 - self.0 * self.0 / count as f64).max(floor) as f32).sqrt()
    }
}

impl Matcher {
    pub fn new(template: &Template) -> Self {
        let length = template.values.len();
        // At every shift the template lies inside the stretch searched, so the transform needs no room for wrapping.
        let transform = RealFftPlanner::new().plan_fft_forward(smooth_length(length + 2 * template.reach));
        let (mut signal, mut gains) = (transform.make_input_vec(), transform.make_output_vec());
        let row = ndarray::ArrayView2::from_shape((1, length), &template.values).expect("the shape fits");
        centre(&row.into(), 0, 0..length, &mut signal);
        let norm = sum_of(&signal, |value| f64::from(value).powi(2)).sqrt();
        transform.process(&mut signal, &mut gains).expect("the buffers fit");
        let scale = if norm > 0.0 { norm.recip() as f32 } else { 0.0 };
        gains.iter_mut().for_each(|bin| *bin = bin.conj() * scale);
        Self { window: template.window(), reach: template.reach, convolution: Convolution::new(&gains) }
    }

    pub fn workspace(&self) -> Workspace {
        Workspace { buffers: self.convolution.buffers(), running: Vec::new(), bounds: Vec::new() }
    }

    /// The samples that are searched around a shift, in a trace of `length`.
    pub fn searched(&self, around: isize, length: usize) -> Range<usize> {
        let place = |position: usize, by: isize| position.saturating_add_signed(around + by).min(length);
        place(self.window.start, -(self.reach as isize))..place(self.window.end, self.reach as isize)
    }

    /// The best match around a shift. The batch holds the samples from `first` on, to the end of those searched.
    pub fn find(
        &self,
        batch: &Batch<'_>,
        row: usize,
        first: usize,
        around: isize,
        space: &mut Workspace,
    ) -> Option<Match> {
        let searched = Some(self.searched(around, first + batch.columns())).filter(|own| !own.is_empty())?;
        // Beyond its ends a trace counts as its mean, so a template that overhangs them still matches in part.
        let lead =
            (searched.start as isize - (self.window.start as isize + around - self.reach as isize)) as usize;
        let signal = &mut space.buffers.signal;
        signal[..lead].fill(0.0);
        signal[lead + searched.len()..].fill(0.0);
        let samples = searched.start - first..searched.end - first;
        let (best, correlation) =
            pulp::Arch::new().dispatch(Search { matcher: self, batch, row, samples, lead, space });
        (correlation > 0.0)
            .then_some(Match { shift: around + best as isize - self.reach as isize, correlation })
    }
}

/// One trace's search. All that is inlined in it is compiled for the processor's widest vectors.
struct Search<'a> {
    matcher: &'a Matcher,
    batch: &'a Batch<'a>,
    row: usize,
    samples: Range<usize>,
    /// Where the samples go in the signal.
    lead: usize,
    space: &'a mut Workspace,
}

impl pulp::WithSimd for Search<'_> {
    type Output = (usize, f32);

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Self::Output {
        let Self { matcher, batch, row, samples, lead, space } = self;
        centre(batch, row, samples, &mut space.buffers.signal[lead..]);
        matcher.convolution.apply(&mut space.buffers);
        space.best_shift(simd, matcher.window.len(), 2 * matcher.reach + 1)
    }
}

impl Workspace {
    /// The shift at which the product with the template, over the norm of the samples under it, is greatest.
    ///
    /// Sliding the norm along is serial, and would take longer than the transforms. But all windows of a block of
    /// shifts share a core, whose norm none can fall below, so most blocks are ruled out by their greatest product.
    #[inline(always)]
    fn best_shift<S: Simd>(&mut self, simd: S, length: usize, shifts: usize) -> (usize, f32) {
        let Self { buffers, running, bounds } = self;
        let (stretch, products) = (&buffers.signal[..length + shifts - 1], &buffers.result[..shifts]);
        running.clear();
        running.push(Sums::default());
        for block in stretch.as_chunks().0 {
            running.push(running[running.len() - 1].plus(Sums::of_block(simd, block)));
        }
        // A stretch that is flat but for rounding would correlate with anything.
        let floor = 1e-6 * running[running.len() - 1].1 + f64::from(f32::MIN_POSITIVE);
        let whole_blocks = length / BLOCK;
        bounds.clear();
        for (block, products) in products.chunks(BLOCK).enumerate() {
            bounds.push(match whole_blocks {
                0 | 1 => f32::INFINITY,
                _ => {
                    let core = running[block + whole_blocks].minus(running[block + 1]);
                    greatest(simd, products) / core.norm((whole_blocks - 1) * BLOCK, floor)
                }
            });
        }
        let (highest, mut best) = (greatest(simd, bounds), (0, 0.0));
        let likeliest = bounds.iter().position(|&bound| bound == highest).unwrap_or(0);
        for block in (likeliest..bounds.len()).chain(0..likeliest) {
            if bounds[block] <= best.1 {
                continue;
            }
            let start = block * BLOCK;
            let rest = Sums::of(&stretch[start + whole_blocks * BLOCK..start + length]);
            let mut sums = running[block + whole_blocks].minus(running[block]).plus(rest);
            for (shift, product) in (start..).zip(&products[start..]).take(BLOCK) {
                let correlation = product / sums.norm(length, floor);
                if correlation > best.1 {
                    best = (shift, correlation);
                }
                let [leaving, entering] =
                    [shift, shift + length].map(|at| f64::from(stretch.get(at).copied().unwrap_or(0.0)));
                sums = sums.plus(Sums(entering - leaving, (entering - leaving) * (entering + leaving)));
            }
        }
        best
    }
}

/// The greatest of 0 and some values, passing over NaN.
#[inline(always)]
fn greatest<S: Simd>(simd: S, values: &[f32]) -> f32 {
    let ((vectors, rest), mut lanes) = (S::as_simd_f32s(values), simd.splat_f32s(0.0));
    for &vector in vectors {
        lanes = simd.select_f32s(simd.greater_than_f32s(vector, lanes), vector, lanes);
    }
    rest.iter().copied().fold(simd.reduce_max_f32s(lanes), f32::max)
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn pearson(a: &[f32], b: &[f32]) -> f64 {
        let centred = |values: &[f32]| {
            let values = ndarray::aview1(values).mapv(f64::from);
            &values - values.mean().unwrap()
        };
        let (a, b) = (centred(a), centred(b));
        a.dot(&b) / (a.dot(&a) * b.dot(&b)).sqrt()
    }

    #[test]
    fn ruling_out_blocks_never_misses_the_best_shift() {
        let mut rng = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(0);
        for _ in 0..300 {
            let (length, reach) = (rng.random_range(8..500), rng.random_range(0..300));
            // Loudness and level change along the trace, so the greatest product is seldom the best match.
            let mut sample =
                |at: usize| rng.random::<f32>() * (1 + at / 90 % 4 * 5) as f32 + (at / 130) as f32;
            let trace: Vec<f32> = (0..length + 2 * reach).map(&mut sample).collect();
            let template = Template { start: reach, reach, values: (0..length).map(|_| sample(0)).collect() };
            let (matcher, batch) =
                (Matcher::new(&template), ndarray::aview1(&trace).insert_axis(ndarray::Axis(0)).into());
            let exact: Vec<f64> =
                trace.windows(length).map(|window| pearson(window, &template.values)).collect();
            let best = exact.iter().copied().fold(0.0, f64::max);
            let found = matcher.find(&batch, 0, 0, 0, &mut matcher.workspace()).unwrap_or_default();
            assert!((f64::from(found.correlation) - best).abs() < 1e-4);
            assert!(best == 0.0 || best - exact[reach.strict_add_signed(found.shift)] < 1e-4);
        }
    }
}
