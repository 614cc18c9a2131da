//! Noncentral laws, as plain probabilities: they give powers, which never need the far tail.

use super::incomplete::ln_gamma_factor;
use super::{chi_square, fisher};

/// The mean of `tail(j)` over a Poisson count `j` of mean `noncentrality / 2`.
fn poisson_mixture(noncentrality: f64, tail: impl Fn(f64) -> f64) -> f64 {
    let mean = 0.5 * noncentrality.min(1e24);
    if mean == 0.0 {
        return tail(0.0);
    }
    // The terms vary smoothly over a standard deviation, so a few in each give the whole sum.
    let stride = (mean.sqrt() / 3.0).floor().max(1.0);
    let reach = 9.0 * mean.sqrt() + 15.0;
    let first = (mean - reach).floor().max(0.0);
    let (mut sum, mut total) = (0.0, 0.0);
    for step in 0..=((mean + reach - first) / stride) as u32 {
        let count = first + stride * f64::from(step);
        let weight = (ln_gamma_factor(count + 1.0, mean) - mean.ln()).exp();
        sum += weight * tail(count);
        total += weight;
    }
    sum / total
}

/// P(X > x) for a noncentral χ².
pub fn chi_square_sf(x: f64, df: f64, noncentrality: f64) -> f64 {
    poisson_mixture(noncentrality, |count| chi_square::ln_sf(x, df + 2.0 * count).exp())
}

/// P(F > f) for a noncentral F. With `df1 = 1` it is the two-sided tail of a noncentral t at √f.
pub fn fisher_sf(f: f64, df1: f64, df2: f64, noncentrality: f64) -> f64 {
    poisson_mixture(noncentrality, |count| {
        let df = df1 + 2.0 * count;
        fisher::ln_sf(f * df1 / df, df, df2).exp()
    })
}
