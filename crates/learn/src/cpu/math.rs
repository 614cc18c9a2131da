//! Branch-free scalar functions that the compiler turns into vector code, the same on every instruction set.

use crate::Activation;
use crate::network::LANES;

const SELU_SCALE: f32 = 1.050_701;
const SELU_FLOOR: f32 = 1.758_099_3;

/// eˣ to about one part in 10⁷. Clamping x to ±40 keeps products of results from going denormal, which is slow.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    // Adding this rounds to an integer, which lands in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    let x = x.clamp(-40.0, 40.0);
    let rounded = x * std::f32::consts::LOG2_E + ROUNDER;
    let twos = rounded - ROUNDER;
    let rest = x - twos * 0.693_359_4 + twos * 2.121_944_4e-4;
    let square = rest * rest;
    let high = (1.0 / 24.0 + rest * (1.0 / 120.0)) + square * (1.0 / 720.0);
    let series = (1.0 + rest) + square * ((0.5 + rest * (1.0 / 6.0)) + square * high);
    f32::from_bits(series.to_bits().wrapping_add(rounded.to_bits() << 23))
}

/// ln x for a positive, normal x.
#[inline(always)]
pub fn ln(x: f32) -> f32 {
    let twos = (x.to_bits() as i32 - std::f32::consts::FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let mantissa = f32::from_bits((x.to_bits() as i32 - (twos << 23)) as u32);
    let ratio = (mantissa - 1.0) / (mantissa + 1.0);
    let square = ratio * ratio;
    let series = 2.0 + square * (2.0 / 3.0 + square * (2.0 / 5.0 + square * (2.0 / 7.0)));
    twos as f32 * std::f32::consts::LN_2 + ratio * series
}

#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

/// Folds a slice of whole vectors, each lane apart and then the lanes together.
#[inline(always)]
pub fn fold(values: &[f32], start: f32, join: impl Fn(f32, f32) -> f32) -> f32 {
    let mut lanes = [start; LANES];
    for vector in values.as_chunks::<LANES>().0 {
        for lane in 0..LANES {
            lanes[lane] = join(lanes[lane], vector[lane]);
        }
    }
    lanes.into_iter().fold(start, join)
}

#[inline(always)]
pub fn sum(values: &[f32]) -> f32 {
    fold(values, 0.0, |sum, value| sum + value)
}

/// Calls `combine(to, from)` on matching elements of two slices of whole vectors, however short.
#[inline(always)]
pub fn each(to: &mut [f32], from: &[f32], combine: impl Fn(f32, f32) -> f32) {
    for (to, from) in to.as_chunks_mut::<LANES>().0.iter_mut().zip(from.as_chunks::<LANES>().0) {
        let (old, from) = (*to, *from);
        *to = std::array::from_fn(|lane| combine(old[lane], from[lane]));
    }
}

#[inline(always)]
pub fn add(to: &mut [f32], from: &[f32]) {
    each(to, from, |to, from| to + from);
}

#[inline(always)]
fn map(values: &mut [f32], function: impl Fn(f32) -> f32) {
    for value in values {
        *value = function(*value);
    }
}

/// Applies an activation in place.
#[inline(always)]
pub fn activate(activation: Option<Activation>, values: &mut [f32]) {
    match activation {
        None => {}
        Some(Activation::Relu) => map(values, |x| if x < 0.0 { 0.0 } else { x }),
        Some(Activation::Tanh) => map(
            values,
            #[inline(always)]
            |x| 1.0 - 2.0 / (exp(2.0 * x) + 1.0),
        ),
        Some(Activation::Elu) => map(
            values,
            #[inline(always)]
            |x| if x > 0.0 { x } else { exp(x) - 1.0 },
        ),
        Some(Activation::Selu) => map(
            values,
            #[inline(always)]
            |x| if x > 0.0 { SELU_SCALE * x } else { SELU_FLOOR * (exp(x) - 1.0) },
        ),
    }
}

/// Carries gradients back through an activation, whose slope follows from its outputs.
#[inline(always)]
pub fn deactivate(activation: Option<Activation>, gradients: &mut [f32], outputs: &[f32]) {
    match activation {
        None => {}
        Some(Activation::Relu) => each(gradients, outputs, |g, y| if y > 0.0 { g } else { 0.0 }),
        Some(Activation::Tanh) => each(gradients, outputs, |g, y| g * (1.0 - y * y)),
        Some(Activation::Elu) => each(gradients, outputs, |g, y| g * if y > 0.0 { 1.0 } else { y + 1.0 }),
        Some(Activation::Selu) => {
            each(gradients, outputs, |g, y| g * if y > 0.0 { SELU_SCALE } else { y + SELU_FLOOR })
        }
    }
}

/// Turns a padded row of logits into log-probabilities, and writes the probabilities, zero in the padding.
#[inline(always)]
pub fn log_softmax(logits: &mut [f32], probabilities: &mut [f32], classes: usize) {
    let first = logits[0];
    logits[classes..].fill(first);
    let top = fold(logits, first, |top, logit| if logit > top { logit } else { top });
    each(
        probabilities,
        logits,
        #[inline(always)]
        |_, logit| exp(logit - top),
    );
    probabilities[classes..].fill(0.0);
    let total = sum(probabilities);
    let (share, log_total) = (total.recip(), ln(total));
    map(probabilities, |value| value * share);
    // `ln` works on bits, so a NaN total must be passed on by hand.
    map(logits, |logit| (logit - top) - (log_total + 0.0 * total));
}

/// How many of `count` items go in each of the fewest even pieces of at most `most`, and no fewer than two pieces.
/// Work is cut by its shape alone, so the number of threads never changes a result.
pub fn piece(count: usize, most: usize) -> usize {
    count.div_ceil(count.div_ceil(most.max(1)).next_multiple_of(2))
}
