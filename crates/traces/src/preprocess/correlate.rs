//! Finds where a piece of a reference fits a trace best, by normalised cross-correlation.

use std::ops::Range;

use realfft::num_complex::Complex32;
use serde::{Deserialize, Serialize};

use super::fourier::{Buffers, Transform, centre, sum_of};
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
    transform: Transform,
    /// The conjugate spectrum of the template, which has mean 0 and norm 1.
    gains: Vec<Complex32>,
}

/// What one thread needs to run a [`Matcher`].
pub(super) struct Workspace {
    buffers: Buffers,
    /// The stretch that is searched, less its mean.
    stretch: Vec<f32>,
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
    fn of_block(block: &[f32; BLOCK]) -> Self {
        let (mut sums, mut squares) = ([0.0; 8], [0.0; 8]);
        for chunk in block.as_chunks::<8>().0 {
            sums = std::array::from_fn(|lane| sums[lane] + chunk[lane]);
            squares = std::array::from_fn(|lane| squares[lane] + chunk[lane] * chunk[lane]);
        }
        Self(sums.iter().sum::<f32>().into(), squares.iter().sum::<f32>().into())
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
        let transform = Transform::at_least(length + 2 * template.reach);
        let mut buffers = transform.buffers();
        let row = ndarray::ArrayView2::from_shape((1, length), &template.values).expect("the shape fits");
        centre(&row.into(), 0, 0..length, &mut buffers.signal);
        let scale =
            sum_of(&buffers.signal, |value| f64::from(value).powi(2)).sqrt() * transform.length() as f64;
        transform.forward(&mut buffers);
        let scale = if scale > 0.0 { scale.recip() as f32 } else { 0.0 };
        let gains = buffers.spectrum.iter().map(|bin| bin.conj() * scale).collect();
        Self { window: template.window(), reach: template.reach, transform, gains }
    }

    pub fn workspace(&self) -> Workspace {
        Workspace {
            buffers: self.transform.buffers(),
            stretch: Vec::new(),
            running: Vec::new(),
            bounds: Vec::new(),
        }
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
        let (length, shifts) = (self.window.len(), 2 * self.reach + 1);
        let searched = Some(self.searched(around, first + batch.columns())).filter(|own| !own.is_empty())?;
        // Beyond its ends a trace counts as its mean, so a template that overhangs them still matches in part.
        let lead =
            (searched.start as isize - (self.window.start as isize + around - self.reach as isize)) as usize;
        let signal = &mut space.buffers.signal;
        signal[..lead].fill(0.0);
        signal[lead + searched.len()..].fill(0.0);
        centre(batch, row, searched.start - first..searched.end - first, &mut signal[lead..]);
        space.stretch.clear();
        space.stretch.extend_from_slice(&signal[..length + shifts - 1]);
        self.transform.convolve(&mut space.buffers, &self.gains);
        let (best, correlation) = space.best_shift(length, shifts);
        (correlation > 0.0)
            .then_some(Match { shift: around + best as isize - self.reach as isize, correlation })
    }
}

impl Workspace {
    /// The shift at which the product with the template, over the norm of the samples under it, is greatest.
    ///
    /// Sliding the norm along is serial, and would take longer than the transforms. But all windows of a block of
    /// shifts share a core, whose norm none can fall below, so most blocks are ruled out by their greatest product.
    fn best_shift(&mut self, length: usize, shifts: usize) -> (usize, f32) {
        let Self { buffers, stretch, running, bounds } = self;
        let products = &buffers.signal[..shifts];
        running.clear();
        running.push(Sums::default());
        for block in stretch.as_chunks().0 {
            running.push(running[running.len() - 1].plus(Sums::of_block(block)));
        }
        // A stretch that is flat but for rounding would correlate with anything.
        let floor = 1e-6 * running[running.len() - 1].1 + f64::from(f32::MIN_POSITIVE);
        let whole_blocks = length / BLOCK;
        bounds.clear();
        bounds.extend(products.chunks(BLOCK).enumerate().map(|(block, products)| {
            match whole_blocks {
                0 | 1 => f32::INFINITY,
                _ => {
                    greatest(products)
                        / running[block + whole_blocks]
                            .minus(running[block + 1])
                            .norm((whole_blocks - 1) * BLOCK, floor)
                }
            }
        }));
        let (highest, mut best) = (greatest(bounds), (0, 0.0));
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
fn greatest(values: &[f32]) -> f32 {
    let greater = |best: f32, value: f32| if value > best { value } else { best };
    let (chunks, rest) = values.as_chunks::<16>();
    let lanes = chunks
        .iter()
        .fold([0.0; 16], |lanes, chunk| std::array::from_fn(|lane| greater(lanes[lane], chunk[lane])));
    lanes.iter().chain(rest).copied().fold(0.0, greater)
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
