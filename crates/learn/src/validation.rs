//! Guessing entropy on validation traces, from two sums for each candidate.
//!
//! Over n traces a wrong candidate's lead is close to normal, so it is ahead with probability Φ(z√n),
//! where z is one trace's mean lead over its deviation. That needs no orderings, so it is cheap enough
//! for every epoch. Averaging over n = 1..N, with a = z√N, gives Φ(a) − (Φ(a) − ½ − aφ(a)) / a².

use serde::{Deserialize, Serialize};
use sidelight_stats::distribution::normal;

use crate::Lead;

/// How a network does on traces that it was not trained on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Validation {
    /// The guessing entropy, averaged over attacks of 1 to all the validation traces. Unlike the
    /// last value alone, it keeps falling as attacks succeed sooner.
    pub guessing_entropy: f64,
    /// The mean of −ln p(label).
    pub cross_entropy: f64,
}

fn time_ahead([sum, squares]: Lead, traces: f64) -> f64 {
    let a = sum / (squares - sum * sum / traces).max(0.0).sqrt();
    if sum == 0.0 || a.abs() < 1e-3 {
        0.5
    } else if a.is_infinite() {
        f64::from(a > 0.0)
    } else {
        normal::cdf(a) - (normal::cdf(a) - 0.5 - a * normal::ln_pdf(a).exp()) / (a * a)
    }
}

impl Validation {
    /// From each candidate's lead over so many traces.
    pub fn new(leads: &[Lead], traces: usize) -> Self {
        let traces = traces as f64;
        Self {
            guessing_entropy: leads[1..].iter().map(|&lead| time_ahead(lead, traces)).sum(),
            cross_entropy: -leads[0][0] / traces,
        }
    }
}
