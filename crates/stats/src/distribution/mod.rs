//! Tails and their inverses as natural logarithms, so that p = 10⁻¹⁰⁰⁰⁰⁰ is an ordinary number.
//!
//! `ln_sf` is the logarithm of the upper tail, and `isf_ln` its inverse. Degrees of freedom may be
//! fractional and as large as 10¹². A NaN or an impossible parameter gives NaN, never a panic.

mod incomplete;
pub mod noncentral;
pub mod normal;
pub mod student;

use crate::root;
use incomplete::{ln_beta_lower, ln_gamma_upper};

/// ln Γ(x).
pub fn ln_gamma(x: f64) -> f64 {
    libm::lgamma(x)
}

/// The logarithm of the binomial coefficient, accurate for a small `k` beside a huge `n`.
pub fn ln_choose(n: f64, k: f64) -> f64 {
    if k < 0.0 || k > n {
        return f64::NEG_INFINITY;
    }
    let (few, many) = (k.min(n - k), k.max(n - k));
    if few == 0.0 {
        return 0.0;
    }
    few * (n / few).ln() - many * (-few / n).ln_1p() + incomplete::ln_beta_peak(few, many)
        - (few * many / n).ln()
}

/// ln(1 − p), given ln p.
pub fn ln_complement(ln_p: f64) -> f64 {
    if ln_p > -std::f64::consts::LN_2 { (-ln_p.exp_m1()).ln() } else { (-ln_p.exp()).ln_1p() }
}

/// Inverts the falling tail of a positive variable.
fn invert(ln_sf: impl Fn(f64) -> f64, ln_p: f64, guess: f64) -> f64 {
    match ln_p {
        0.0 => 0.0,
        f64::NEG_INFINITY => f64::INFINITY,
        ..0.0 if guess > 0.0 => root::positive(|x| ln_p - ln_sf(x), guess, 1e-14),
        _ => f64::NAN,
    }
}

/// The χ² law.
pub mod chi_square {
    /// ln P(X > x).
    pub fn ln_sf(x: f64, df: f64) -> f64 {
        super::ln_gamma_upper(0.5 * df, 0.5 * x)
    }

    /// The `x` with `ln_sf(x, df) = ln_p`.
    pub fn isf_ln(ln_p: f64, df: f64) -> f64 {
        super::invert(|x| ln_sf(x, df), ln_p, df - 2.0 * ln_p)
    }
}

/// Fisher's F law.
pub mod fisher {
    /// ln P(F > f).
    pub fn ln_sf(f: f64, df1: f64, df2: f64) -> f64 {
        if df2 == f64::INFINITY {
            return super::chi_square::ln_sf(f * df1, df1);
        }
        let odds = f.clamp(0.0, f64::INFINITY) * (df1 / df2);
        super::ln_beta_lower(0.5 * df2, 0.5 * df1, 1.0 / (1.0 + odds), 1.0 / (1.0 + 1.0 / odds))
    }

    /// The `f` with `ln_sf(f, df1, df2) = ln_p`.
    pub fn isf_ln(ln_p: f64, df1: f64, df2: f64) -> f64 {
        super::invert(|f| ln_sf(f, df1, df2), ln_p, 1.0 - 2.0 * ln_p / df1)
    }
}

/// The beta law.
pub mod beta {
    /// ln P(X > x).
    pub fn ln_sf(x: f64, a: f64, b: f64) -> f64 {
        super::ln_beta_lower(b, a, 1.0 - x, x)
    }

    /// ln P(X ≤ x).
    pub fn ln_cdf(x: f64, a: f64, b: f64) -> f64 {
        super::ln_beta_lower(a, b, x, 1.0 - x)
    }
}

/// The chance of at least `successes` in `trials`, each of probability `p`.
pub fn binomial_at_least(successes: u64, trials: u64, p: f64) -> f64 {
    match successes {
        0 => 1.0,
        _ if successes > trials => 0.0,
        _ => beta::ln_cdf(p, successes as f64, (trials - successes + 1) as f64).exp(),
    }
}

/// Clopper and Pearson's two-sided interval for a probability, at a confidence such as 0.95.
pub fn binomial_interval(successes: u64, trials: u64, confidence: f64) -> (f64, f64) {
    let ln_tail = (0.5 * (1.0 - confidence)).ln();
    let (hits, misses) = (successes as f64, trials as f64 - successes as f64);
    let guess = (hits + 1.0) / (trials as f64 + 2.0);
    let low = || root::positive(|p| beta::ln_cdf(p, hits, misses + 1.0) - ln_tail, guess, 1e-13);
    let high = || root::positive(|p| ln_tail - beta::ln_sf(p, hits + 1.0, misses), guess, 1e-13);
    (if successes == 0 { 0.0 } else { low() }, if successes >= trials { 1.0 } else { high().min(1.0) })
}
