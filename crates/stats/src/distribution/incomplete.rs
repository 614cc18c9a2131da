//! The regularised incomplete beta and gamma functions, as logarithms.
//!
//! Each is a density-like factor over a continued fraction. The factor is taken relative to its peak
//! (Loader's saddle-point form), since differences of ln Γ lose every digit at 10⁹ degrees of freedom.
//! The fraction is DiDonato and Morris's, whose terms hold the distance from the mean with no cancellation.

use std::f64::consts::TAU;

use super::{ln_complement, ln_gamma};

/// ln Γ(x) less Stirling's approximation.
fn stirling_error(x: f64) -> f64 {
    if x < 15.0 {
        return ln_gamma(x) - (x - 0.5) * x.ln() + x - 0.5 * TAU.ln();
    }
    let s = 1.0 / (x * x);
    (1.0 / 12.0 - s * (1.0 / 360.0 - s * (1.0 / 1260.0 - s * (1.0 / 1680.0 - s / 1188.0)))) / x
}

/// `shape · ln(shape / x) + x − shape`, where `excess` is an accurate `x − shape`.
fn deviance(shape: f64, x: f64, excess: f64) -> f64 {
    let v = excess / (x + shape);
    if v.abs() > 0.1 {
        return excess - shape * (x / shape).ln();
    }
    // ln(x / shape) = 2 atanh v, and the first term of that series cancels against `excess`.
    let series = (1..=8).rev().fold(0.0, |sum, k| (sum + 1.0 / f64::from(2 * k + 1)) * v * v);
    v * (excess - 2.0 * shape * series)
}

/// ln(xᵃ(1 − x)ᵇ / B(a, b)) at its peak, x = a / (a + b).
pub(super) fn ln_beta_peak(a: f64, b: f64) -> f64 {
    0.5 * (a / (a + b) * b / TAU).ln() + stirling_error(a + b) - stirling_error(a) - stirling_error(b)
}

/// ln(xᵃ e⁻ˣ / Γ(a)).
pub(super) fn ln_gamma_factor(a: f64, x: f64) -> f64 {
    0.5 * (a / TAU).ln() - stirling_error(a) - deviance(a, x, x - a)
}

/// b₀ + a₁/(b₁ + a₂/(b₂ + …)) by Lentz's method, where `term(m)` is (aₘ, bₘ).
fn continued_fraction(first: f64, term: impl Fn(f64) -> (f64, f64)) -> f64 {
    let nonzero = |x: f64| if x == 0.0 { 1e-150 } else { x };
    let mut value = nonzero(first);
    let (mut upper, mut lower) = (value, 0.0);
    // The steps needed grow as the cube root of the shape at worst: 10⁵ at a shape of 10¹².
    for m in 1..10_000_000 {
        let (a, b) = term(f64::from(m));
        lower = 1.0 / nonzero(b + a * lower);
        upper = nonzero(b + a / upper);
        let change = upper * lower;
        value *= change;
        if (change - 1.0).abs() <= 2.0 * f64::EPSILON || change.is_nan() {
            return value;
        }
    }
    f64::NAN
}

/// ln Iₓ(a, b). The caller gives `y = 1 − x` too, because it can often do so without rounding.
pub(super) fn ln_beta_lower(a: f64, b: f64, x: f64, y: f64) -> f64 {
    if !(a > 0.0 && b > 0.0) || x.is_nan() {
        f64::NAN
    } else if x <= 0.0 {
        f64::NEG_INFINITY
    } else if y <= 0.0 {
        0.0
    } else if x * (b + 1.0) <= y * (a + 1.0) {
        ln_beta_tail(a, b, x, y)
    } else {
        ln_complement(ln_beta_tail(b, a, y, x))
    }
}

/// ln Iₓ(a, b) for an `x` below the bulk, where the fraction converges quickly.
fn ln_beta_tail(a: f64, b: f64, x: f64, y: f64) -> f64 {
    let (total, gap) = (a + b, a * y - b * x);
    let fraction = continued_fraction(a * (gap + 1.0) / (a + 1.0), |m| {
        let scaled = x / (a + 2.0 * m - 1.0);
        let shared = m * (b - m) * scaled;
        let last = (a + m) * (gap + 1.0 + m * (1.0 + y)) / (a + 2.0 * m + 1.0);
        ((a + m - 1.0) * (total + m - 1.0) * scaled * shared, m + shared + last)
    });
    let ln_factor = ln_beta_peak(a, b) - deviance(a, total * x, -gap) - deviance(b, total * y, gap);
    (ln_factor - fraction.ln()).clamp(f64::NEG_INFINITY, 0.0)
}

/// ln Q(a, x). Its two fractions are the limits of the beta function's as one shape grows.
pub(super) fn ln_gamma_upper(a: f64, x: f64) -> f64 {
    if a <= 0.0 || a.is_nan() || x.is_nan() {
        f64::NAN
    } else if x <= 0.0 {
        0.0
    } else if x == f64::INFINITY {
        f64::NEG_INFINITY
    } else if x >= a + 1.0 {
        let fraction = continued_fraction(x - a + 1.0, |m| (m * (a - m), x - a + 1.0 + 2.0 * m));
        ln_gamma_factor(a, x) - fraction.ln()
    } else {
        let fraction = continued_fraction(a * (a - x + 1.0) / (a + 1.0), |m| {
            let scaled = x / (a + 2.0 * m - 1.0);
            let last = (a + m) * (a - x + 1.0 + 2.0 * m) / (a + 2.0 * m + 1.0);
            ((a + m - 1.0) * m * scaled * scaled, m + m * scaled + last)
        });
        ln_complement((ln_gamma_factor(a, x) - fraction.ln()).min(0.0))
    }
}
