//! The standard normal law.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2};

/// ln √(2π).
const LN_SCALE: f64 = 0.918_938_533_204_672_7;

/// From here the tail's asymptotic series is exact to rounding, and `erfc` is about to underflow.
const FAR: f64 = 30.0;

/// P(Z ≤ z).
pub fn cdf(z: f64) -> f64 {
    0.5 * libm::erfc(-z * FRAC_1_SQRT_2)
}

/// The logarithm of the density.
pub fn ln_pdf(z: f64) -> f64 {
    -0.5 * z * z - LN_SCALE
}

/// ln P(Z > z).
pub fn ln_sf(z: f64) -> f64 {
    if z < 0.0 {
        (-cdf(z)).ln_1p()
    } else if z < FAR {
        cdf(-z).ln()
    } else {
        ln_pdf(z) + far_mills_ratio(z).ln()
    }
}

/// The tail over the density, for `z ≥ FAR`.
fn far_mills_ratio(z: f64) -> f64 {
    let s = 1.0 / (z * z);
    (1..=7).rev().fold(1.0, |rest, k| 1.0 - f64::from(2 * k - 1) * s * rest) / z
}

/// The upper tail at `z ≥ 0` as a logarithm and a factor, and the density over that tail.
pub(super) fn tail_and_hazard(z: f64) -> (f64, f64, f64) {
    if z < FAR {
        let tail = cdf(-z);
        (0.0, tail, ln_pdf(z).exp() / tail)
    } else {
        let ratio = far_mills_ratio(z);
        (ln_pdf(z), ratio, 1.0 / ratio)
    }
}

/// The `z` with `ln_sf(z) = ln_p`.
pub fn isf_ln(ln_p: f64) -> f64 {
    if ln_p > -LN_2 {
        return -isf_ln(super::ln_complement(ln_p).clamp(f64::NEG_INFINITY, -LN_2));
    }
    // The log tail is concave, so Newton's steps fall steadily from this bound to the root.
    let mut z = (-2.0 * (ln_p + LN_2)).sqrt();
    while z.is_finite() {
        let (ln_scale, tail, hazard) = tail_and_hazard(z);
        let step = (ln_scale + tail.ln() - ln_p) / hazard;
        z += step;
        if step.abs() <= 1e-9 * (1.0 + z) {
            break;
        }
    }
    z
}
