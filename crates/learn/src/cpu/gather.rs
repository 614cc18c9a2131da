//! Picking, shifting and scaling a batch's traces, and laying out the first layer's windows.

use num_traits::AsPrimitive;
use rayon::prelude::*;
use sidelight_kernels::vectorized;

use super::TASK_VALUES;
use super::math::piece;
use crate::network::{Windows, padded};
use crate::{Pick, Scaling};

/// For the usual kernel sizes, a window is one to three vector moves.
#[inline(always)]
fn lay_out<const WIDTH: usize>(windows: Windows, line: &[f32], mask: &[f32], out: &mut [f32]) {
    let mask: [f32; WIDTH] = *mask.first_chunk().expect("the mask is a window wide");
    for (start, window) in windows.starts().zip(out.as_chunks_mut::<WIDTH>().0) {
        let from: [f32; WIDTH] = *line[start..].first_chunk().expect("zeros follow the trace");
        for tap in 0..WIDTH {
            window[tap] = from[tap] * mask[tap];
        }
    }
}

pub fn gather<T: AsPrimitive<f32> + Sync>(
    windows: Windows,
    values: &[T],
    scaling: &[f32],
    picks: &[Pick],
    out: &mut [f32],
) {
    let Windows { length, count, taps, left, .. } = windows;
    let ((centres, factors), width) = (scaling.split_at(length), padded(taps));
    let traces = piece(picks.len(), TASK_VALUES / (count * width));
    out.par_chunks_mut(traces * count * width).zip(picks.par_chunks(traces)).for_each(|(out, picks)| {
        // The trace goes between zeros, so that each window is a copy of whole vectors.
        let mut line = vec![0.0; left + length + width];
        let mask: Vec<f32> = (0..width).map(|tap| f32::from(tap < taps)).collect();
        vectorized(
            #[inline(always)]
            || {
                for (out, &[row, delay]) in out.chunks_mut(count * width).zip(picks) {
                    let (trace, scaled) =
                        (&values[row as usize * length..][..length], &mut line[left..left + length]);
                    let gap = length.min((delay as i32).unsigned_abs() as usize);
                    let (kept, edge, filled, copied) = match delay as i32 {
                        0.. => (&trace[..length - gap], trace[0], 0..gap, gap..length),
                        _ => (&trace[gap..], trace[length - 1], length - gap..length, 0..length - gap),
                    };
                    scaled[filled].fill(edge.as_());
                    for (to, from) in scaled[copied].iter_mut().zip(kept) {
                        *to = from.as_();
                    }
                    for ((value, centre), factor) in scaled.iter_mut().zip(centres).zip(factors) {
                        let standard = ((*value - centre) * factor).clamp(-Scaling::LIMIT, Scaling::LIMIT);
                        *value = if value.is_finite() { standard } else { 0.0 };
                    }
                    match width {
                        8 => lay_out::<8>(windows, &line, &mask, out),
                        16 => lay_out::<16>(windows, &line, &mask, out),
                        24 => lay_out::<24>(windows, &line, &mask, out),
                        _ => {
                            for (start, window) in windows.starts().zip(out.chunks_exact_mut(width)) {
                                window[..taps].copy_from_slice(&line[start..start + taps]);
                            }
                        }
                    }
                }
            },
        );
    });
}
