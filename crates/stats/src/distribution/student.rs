//! Student's t law.

use std::f64::consts::LN_2;

use super::{invert, ln_beta_lower, ln_complement, normal};

/// Beyond this, t² could overflow and the tail is a pure power law.
const HUGE: f64 = 1e100;

/// ln P(T > t): one side. Add ln 2 to `ln_sf(t.abs(), df)` for a two-sided p-value.
pub fn ln_sf(t: f64, df: f64) -> f64 {
    if df == f64::INFINITY {
        return normal::ln_sf(t);
    }
    if t < 0.0 {
        return ln_complement(ln_sf(-t, df));
    }
    if t > HUGE {
        return ln_sf(HUGE, df) - df * (t / HUGE).ln();
    }
    let odds = t * t / df;
    if df >= 100.0 && odds < 0.15 {
        return ln_sf_near_normal(odds.ln_1p(), 0.5 * df - 0.25);
    }
    ln_beta_lower(0.5 * df, 0.5, 1.0 / (1.0 + odds), odds / (1.0 + odds)) - LN_2
}

/// The tail as a short series about a normal one, in constant time.
///
/// With s = ln(1 + t²/df), the tail is proportional to ∫ e^(−rate·s) s^(−½) (sinh(s/2) / (s/2))^(−½) ds
/// from `start` up. The last factor's Taylor series turns that into incomplete gamma functions of
/// half-integer shape, which follow from the normal tail by recurrence.
fn ln_sf_near_normal(start: f64, rate: f64) -> f64 {
    const TAYLOR: [f64; 3] = [-1.0 / 48.0, 1.0 / 2560.0, -61.0 / 7_741_440.0];
    let z = (2.0 * rate * start).sqrt();
    let (ln_scale, tail, hazard) = normal::tail_and_hazard(z);
    let per_rate = 1.0 / rate;
    // The moments of s over the tail and over the whole law.
    let (mut tail_moment, mut whole_moment, mut edge) = (1.0, 1.0, 0.5 * z * hazard);
    let (mut tail_sum, mut whole_sum, mut shape) = (1.0, 1.0, 0.5);
    for coefficient in TAYLOR {
        for _ in 0..2 {
            tail_moment = (shape * tail_moment + edge) * per_rate;
            whole_moment *= shape * per_rate;
            edge *= start;
            shape += 1.0;
        }
        tail_sum += coefficient * tail_moment;
        whole_sum += coefficient * whole_moment;
    }
    ln_scale + (tail * tail_sum / whole_sum).ln()
}

/// The `t` with `ln_sf(t, df) = ln_p`; infinite if it is past the largest `f64`.
pub fn isf_ln(ln_p: f64, df: f64) -> f64 {
    if ln_p > -LN_2 {
        return -isf_ln(ln_complement(ln_p).clamp(f64::NEG_INFINITY, -LN_2), df);
    }
    invert(|t| ln_sf(t, df) + LN_2, ln_p + LN_2, normal::isf_ln(ln_p).max(1e-20))
}
