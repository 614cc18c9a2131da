//! Power analysis.
//!
//! A [`Statistic`] gives the power of one test. A [`Family`] turns that into the [`Rates`] of many
//! tests under a correction: in closed form where they share one level, and otherwise from [`Draws`].

pub mod effect;
mod family;
mod porter;
mod statistic;

pub use family::{Errors, Family, Notion, Rates};
pub use porter::Draws;
pub use statistic::{Alternative, Statistic, critical_z};

use crate::distribution::normal;
use crate::root;

/// The chance that a unit normal statistic with mean `noncentrality` lands beyond ±`critical_z`.
pub fn two_sided(noncentrality: f64, critical_z: f64) -> f64 {
    normal::cdf(noncentrality - critical_z) + normal::cdf(-noncentrality - critical_z)
}

/// The mean at which [`two_sided`] reaches `power`; 0 if chance alone reaches it.
pub fn noncentrality_for(critical_z: f64, power: f64) -> f64 {
    if power <= two_sided(0.0, critical_z) {
        return 0.0;
    }
    let one_sided = critical_z - normal::isf_ln(power.ln());
    if !one_sided.is_finite() {
        return one_sided;
    }
    root::positive(|mean| two_sided(mean, critical_z) - power, one_sided.max(1e-3), 1e-14)
}
