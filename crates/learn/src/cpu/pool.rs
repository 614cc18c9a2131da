//! Maximum and average pooling.

use rayon::prelude::*;
use sidelight_kernels::vectorized;

use super::math::{deactivate, piece};
use super::{Backward, TASK_VALUES};
use crate::Pooling;
use crate::network::{LANES, Pool};

type Vector = [f32; LANES];

#[inline(always)]
fn lanes(lane: impl FnMut(usize) -> f32) -> Vector {
    std::array::from_fn(lane)
}

/// Calls `visit(output, input)` with the index of each output vector, and of the first vector in its window.
#[inline(always)]
fn each_window(layer: &Pool, traces: usize, mut visit: impl FnMut(usize, usize)) {
    let width = layer.channels / LANES;
    for trace in 0..traces {
        for window in 0..layer.count {
            let (output, input) =
                (trace * layer.count + window, trace * layer.length + window * layer.pooling.stride);
            for vector in 0..width {
                visit(output * width + vector, input * width + vector);
            }
        }
    }
}

pub fn forward(layer: &Pool, batch: usize, input: &[f32], output: &mut [f32]) {
    let Pool { length, count, channels, pooling: Pooling { max, size, .. } } = *layer;
    let (traces, width) = (piece(batch, TASK_VALUES / (length * channels)), channels / LANES);
    let share = 1.0 / size as f32;
    let tasks =
        output.par_chunks_mut(traces * count * channels).zip(input.par_chunks(traces * length * channels));
    tasks.for_each(|(output, input)| {
        let traces = input.len() / (length * channels);
        let (output, input) = (output.as_chunks_mut::<LANES>().0, input.as_chunks::<LANES>().0);
        vectorized(
            #[inline(always)]
            || {
                each_window(
                    layer,
                    traces,
                    #[inline(always)]
                    |to, from| {
                        let mut pooled = input[from];
                        for tap in 1..size {
                            let next = input[from + tap * width];
                            pooled = if max {
                                lanes(
                                    |lane| if next[lane] > pooled[lane] { next[lane] } else { pooled[lane] },
                                )
                            } else {
                                lanes(|lane| pooled[lane] + next[lane])
                            };
                        }
                        output[to] = if max { pooled } else { lanes(|lane| pooled[lane] * share) };
                    },
                )
            },
        );
    });
}

pub fn backward(layer: &Pool, output: &[f32], step: Backward) {
    let Backward { batch, input, above, below, activation, .. } = step;
    let Pool { length, count, channels, pooling: Pooling { max, size, .. } } = *layer;
    let (traces, width) = (piece(batch, TASK_VALUES / (length * channels)), channels / LANES);
    let (inputs, outputs, share) = (traces * length * channels, traces * count * channels, 1.0 / size as f32);
    let tasks = (
        below.par_chunks_mut(inputs),
        input.par_chunks(inputs),
        above.par_chunks(outputs),
        output.par_chunks(outputs),
    );
    tasks.into_par_iter().for_each(|(below, input, above, output)| {
        vectorized(
            #[inline(always)]
            || {
                below.fill(0.0);
                let sums = below.as_chunks_mut::<LANES>().0;
                let [inputs, above, output] =
                    [input, above, output].map(|values| values.as_chunks::<LANES>().0);
                each_window(
                    layer,
                    input.len() / (length * channels),
                    #[inline(always)]
                    |from, to| {
                        let (mut left, top) = (above[from], output[from]);
                        for tap in 0..size {
                            let (at, value) = (to + tap * width, inputs[to + tap * width]);
                            let sum = sums[at];
                            if max {
                                // The first of equal maxima takes the whole gradient.
                                let taken =
                                    lanes(|lane| if value[lane] == top[lane] { left[lane] } else { 0.0 });
                                left = lanes(|lane| left[lane] - taken[lane]);
                                sums[at] = lanes(|lane| sum[lane] + taken[lane]);
                            } else {
                                sums[at] = lanes(|lane| sum[lane] + left[lane] * share);
                            }
                        }
                    },
                );
                deactivate(activation, below, input);
            },
        );
    });
}
