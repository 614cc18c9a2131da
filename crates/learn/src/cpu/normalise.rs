//! Batch normalisation, over traces and positions.

use rayon::prelude::*;
use sidelight_kernels::vectorized;

use super::math::{deactivate, piece};
use super::{Backward, TASK_VALUES};
use crate::network::{LANES, Normalise};

/// What the forward pass subtracted from each channel, and multiplied it by, before the learned scale.
#[derive(Clone, Default)]
pub struct Standard {
    mean: Vec<f32>,
    factor: Vec<f32>,
}

fn task_size(layer: &Normalise, batch: usize) -> usize {
    piece(batch * layer.rows, TASK_VALUES / layer.channels) * layer.channels
}

/// Each channel's sums of `left` and of `left · right`, each less its centre. Without centres, the
/// variance of a channel that barely changes would be lost to rounding.
fn column_sums(
    layer: &Normalise,
    batch: usize,
    [left, right]: [&[f32]; 2],
    centres: [&[f32]; 2],
) -> Vec<[f64; 2]> {
    let (size, width) = (task_size(layer, batch), layer.channels / LANES);
    let parts: Vec<Vec<[[f32; LANES]; 2]>> = (left.par_chunks(size).zip(right.par_chunks(size)))
        .map(|(left, right)| {
            let (left, right) = (left.as_chunks::<LANES>().0, right.as_chunks::<LANES>().0);
            let mut part = vec![[[0.0; LANES]; 2]; width];
            vectorized(
                #[inline(always)]
                || {
                    for (first, part) in part.iter_mut().enumerate() {
                        let [mut sums, mut products] = *part;
                        let [left_centre, right_centre] =
                            centres.map(|centres| centres.as_chunks::<LANES>().0[first]);
                        for at in (first..left.len()).step_by(width) {
                            let left: [f32; LANES] =
                                std::array::from_fn(|lane| left[at][lane] - left_centre[lane]);
                            let right = right[at];
                            sums = std::array::from_fn(|lane| sums[lane] + left[lane]);
                            products = std::array::from_fn(|lane| {
                                products[lane] + left[lane] * (right[lane] - right_centre[lane])
                            });
                        }
                        *part = [sums, products];
                    }
                },
            );
            part
        })
        .collect();
    let total = |channel: usize, which: usize| {
        parts.iter().map(|part| f64::from(part[channel / LANES][which][channel % LANES])).sum()
    };
    (0..layer.channels).map(|channel| [total(channel, 0), total(channel, 1)]).collect()
}

/// `out = a · left + b · right + c`, with one `[a, b, c]` for each channel.
fn combine(out: &mut [f32], left: &[f32], right: &[f32], terms: &[[[f32; LANES]; 3]]) {
    let (out, left, right) =
        (out.as_chunks_mut::<LANES>().0, left.as_chunks::<LANES>().0, right.as_chunks::<LANES>().0);
    vectorized(
        #[inline(always)]
        || {
            for (first, &[a, b, c]) in terms.iter().enumerate() {
                for at in (first..out.len()).step_by(terms.len()) {
                    let (left, right) = (left[at], right[at]);
                    out[at] =
                        std::array::from_fn(|lane| a[lane] * left[lane] + b[lane] * right[lane] + c[lane]);
                }
            }
        },
    );
}

fn as_vectors(channels: usize, mut terms: impl FnMut(usize) -> [f32; 3]) -> Vec<[[f32; LANES]; 3]> {
    let vector = |first: usize| {
        let terms: [_; LANES] = std::array::from_fn(|lane| terms(first + lane));
        [0, 1, 2].map(|term| terms.map(|terms| terms[term]))
    };
    (0..channels).step_by(LANES).map(vector).collect()
}

pub fn forward(
    layer: &Normalise,
    batch: usize,
    training: bool,
    parameters: &mut [f32],
    input: &[f32],
    output: &mut [f32],
) -> Standard {
    let channels = layer.channels;
    let (learned, running) = parameters[layer.offset..][..4 * channels].split_at_mut(2 * channels);
    let mut moments = running.to_vec();
    if training {
        let count = (batch * layer.rows) as f64;
        for (channel, [sum, squares]) in
            column_sums(layer, batch, [input; 2], [&input[..channels]; 2]).into_iter().enumerate()
        {
            let (mean, variance) =
                (f64::from(input[channel]) + sum / count, (squares / count - (sum / count).powi(2)).max(0.0));
            (moments[channel], moments[channels + channel]) = (mean as f32, variance as f32);
            for (at, value) in
                [(channel, mean), (channels + channel, variance * count / (count - 1.0).max(1.0))]
            {
                running[at] += Normalise::MOMENTUM * (value as f32 - running[at]);
            }
        }
    }
    let factor: Vec<f32> =
        moments.drain(channels..).map(|variance| (variance + Normalise::EPSILON).sqrt().recip()).collect();
    let terms = as_vectors(channels, |channel| {
        let scale = learned[channel] * factor[channel];
        [scale, 0.0, learned[channels + channel] - scale * moments[channel]]
    });
    let size = task_size(layer, batch);
    output
        .par_chunks_mut(size)
        .zip(input.par_chunks(size))
        .for_each(|(output, input)| combine(output, input, input, &terms));
    Standard { mean: moments, factor }
}

pub fn backward(layer: &Normalise, standard: &Standard, step: Backward) {
    let Backward { batch, parameters, gradients, input, above, below, activation } = step;
    let sums = column_sums(layer, batch, [above, input], [&vec![0.0; layer.channels], &standard.mean]);
    let count = (batch * layer.rows) as f32;
    let terms = as_vectors(layer.channels, |channel| {
        let ([sum, products], mean, factor) =
            (sums[channel], standard.mean[channel], standard.factor[channel]);
        let (of_scale, of_shift) = (products as f32 * factor, sum as f32);
        gradients[layer.offset + channel] = of_scale;
        gradients[layer.offset + layer.channels + channel] = of_shift;
        let scale = parameters[layer.offset + channel] * factor;
        let slope = -scale * factor * of_scale / count;
        [scale, slope, -scale * of_shift / count - slope * mean]
    });
    let size = task_size(layer, batch);
    (below.par_chunks_mut(size), above.par_chunks(size), input.par_chunks(size)).into_par_iter().for_each(
        |(below, above, input)| {
            combine(below, above, input, &terms);
            vectorized(
                #[inline(always)]
                || deactivate(activation, below, input),
            );
        },
    );
}
