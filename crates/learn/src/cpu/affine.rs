//! Dense layers and convolutions, as matrix products.

use ndarray::{ArrayView2, ArrayViewMut2, s};
use rayon::prelude::*;
use sidelight_kernels::linalg::product_f32;
use sidelight_kernels::vectorized;

use super::math::{activate, add, deactivate, piece};
use super::{Backward, TASK_VALUES};
use crate::network::{Affine, LANES, Windows};

/// Rows of a dense layer's product for one task: enough to pay for packing the other factor.
const TASK_ROWS: usize = 128;
/// A convolution's weight gradient is summed in this many parts.
const PARTS: usize = 16;

fn matrix(values: &[f32], width: usize) -> ArrayView2<'_, f32> {
    ArrayView2::from_shape((values.len() / width, width), values).expect("whole rows")
}

fn matrix_mut(values: &mut [f32], width: usize) -> ArrayViewMut2<'_, f32> {
    ArrayViewMut2::from_shape((values.len() / width, width), values).expect("whole rows")
}

/// Some traces' input as the product's matrix: itself, or its windows copied into `scratch`.
fn unfold<'a>(layer: &Affine, input: &'a [f32], scratch: &'a mut Vec<f32>) -> ArrayView2<'a, f32> {
    let Some(windows) = layer.windows else { return matrix(input, layer.inputs) };
    let Windows { length, channels, count, .. } = windows;
    scratch.resize(input.len() / (length * channels) * count * layer.inputs, 0.0);
    for (trace, rows) in input.chunks(length * channels).zip(scratch.chunks_mut(count * layer.inputs)) {
        for (start, row) in windows.starts().zip(rows.chunks_mut(layer.inputs)) {
            // Scratch keeps its layout from one use to the next, so the padding's zeros stay.
            let (first, taps) = windows.inside(start);
            row[taps.start * channels..taps.end * channels]
                .copy_from_slice(&trace[first * channels..][..taps.len() * channels]);
        }
    }
    matrix(scratch, layer.inputs)
}

/// Sums the gradients of overlapping windows onto the positions that they came from.
#[inline(always)]
fn fold_back(windows: Windows, window_gradients: &[f32], gradient: &mut [f32]) {
    let Windows { length, channels, count, taps, .. } = windows;
    gradient.fill(0.0);
    for (trace, rows) in
        gradient.chunks_mut(length * channels).zip(window_gradients.chunks(count * taps * channels))
    {
        for (start, row) in windows.starts().zip(rows.chunks(taps * channels)) {
            let (first, taps) = windows.inside(start);
            add(&mut trace[first * channels..], &row[taps.start * channels..taps.end * channels]);
        }
    }
}

fn traces_at_once(layer: &Affine, batch: usize) -> usize {
    piece(
        batch,
        if layer.rows == 1 {
            TASK_ROWS
        } else {
            TASK_VALUES / (layer.rows * layer.inputs.max(layer.outputs))
        },
    )
}

pub fn forward(layer: &Affine, batch: usize, parameters: &[f32], input: &[f32], output: &mut [f32]) {
    let Affine { rows, inputs, outputs, offset, .. } = *layer;
    let (weights, bias) = parameters[offset..][..(inputs + 1) * outputs].split_at(inputs * outputs);
    let traces = traces_at_once(layer, batch);
    let tasks =
        output.par_chunks_mut(traces * rows * outputs).zip(input.par_chunks(traces * input.len() / batch));
    tasks.for_each_init(Vec::new, |scratch, (output, input)| {
        product_f32(
            matrix_mut(output, outputs),
            false,
            unfold(layer, input, scratch),
            matrix(weights, outputs),
        );
        vectorized(
            #[inline(always)]
            || {
                // Going down columns keeps the bias in a register, however narrow the rows are.
                let vectors = output.as_chunks_mut::<LANES>().0;
                for (first, &bias) in bias.as_chunks::<LANES>().0.iter().enumerate() {
                    for at in (first..vectors.len()).step_by(outputs / LANES) {
                        let sums = vectors[at];
                        vectors[at] = std::array::from_fn(|lane| sums[lane] + bias[lane]);
                    }
                }
                activate(layer.activation, output);
            },
        );
    });
}

fn add_rows(sums: &mut [f32], rows: &[f32]) {
    vectorized(
        #[inline(always)]
        || {
            let (vectors, width) = (rows.as_chunks::<LANES>().0, sums.len() / LANES);
            for (first, sums) in sums.as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
                let mut running = *sums;
                for at in (first..vectors.len()).step_by(width) {
                    running = std::array::from_fn(|lane| running[lane] + vectors[at][lane]);
                }
                *sums = running;
            }
        },
    );
}

fn parameter_gradients(layer: &Affine, batch: usize, input: &[f32], above: &[f32], gradients: &mut [f32]) {
    let Affine { rows, inputs, outputs, .. } = *layer;
    if rows == 1 && layer.windows.is_none() {
        let (weights, bias) = gradients.split_at_mut(inputs * outputs);
        let height = piece(inputs, 2 * TASK_ROWS);
        weights.par_chunks_mut(height * outputs).enumerate().for_each(|(task, weights)| {
            let columns =
                matrix(input, inputs).slice_move(s![.., task * height..inputs.min((task + 1) * height)]);
            product_f32(matrix_mut(weights, outputs), false, columns.t(), matrix(above, outputs));
        });
        bias.fill(0.0);
        return add_rows(bias, above);
    }
    let (share, traces) = (batch.div_ceil(PARTS), traces_at_once(layer, batch));
    let (input_size, output_size, size) = (input.len() / batch, rows * outputs, gradients.len());
    let parts: Vec<Vec<f32>> = (input
        .par_chunks(share * input_size)
        .zip(above.par_chunks(share * output_size)))
    .map_init(Vec::new, |scratch, (input, above)| {
        let mut part = vec![0.0; size];
        let (weights, bias) = part.split_at_mut(inputs * outputs);
        for (input, above) in input.chunks(traces * input_size).zip(above.chunks(traces * output_size)) {
            product_f32(
                matrix_mut(weights, outputs),
                true,
                unfold(layer, input, scratch).t(),
                matrix(above, outputs),
            );
            add_rows(bias, above);
        }
        part
    })
    .collect();
    gradients.fill(0.0);
    parts.iter().for_each(|part| add_rows(gradients, part));
}

pub fn backward(layer: &Affine, step: Backward) {
    let Backward { batch, parameters, gradients, input, above, below, activation } = step;
    let Affine { rows, inputs, outputs, offset, .. } = *layer;
    let weights = matrix(&parameters[offset..][..inputs * outputs], outputs);
    let gradients = &mut gradients[offset..][..(inputs + 1) * outputs];
    let traces = traces_at_once(layer, batch);
    let size = traces * input.len() / batch;
    // The first layer's `below` is empty, which makes no tasks.
    let tasks =
        below.par_chunks_mut(size).zip(input.par_chunks(size)).zip(above.par_chunks(traces * rows * outputs));
    let input_gradients = || {
        tasks.for_each_init(Vec::new, |scratch, ((below, input), above)| {
            let above = matrix(above, outputs);
            if let Some(windows) = layer.windows {
                scratch.resize(above.nrows() * inputs, 0.0);
                product_f32(matrix_mut(scratch, inputs), false, above, weights.t());
                vectorized(
                    #[inline(always)]
                    || fold_back(windows, scratch, below),
                );
            } else {
                product_f32(matrix_mut(below, inputs), false, above, weights.t());
            }
            vectorized(
                #[inline(always)]
                || deactivate(activation, below, input),
            );
        })
    };
    rayon::join(input_gradients, || parameter_gradients(layer, batch, input, above, gradients));
}
