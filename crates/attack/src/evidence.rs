//! How sure an attack can be of its best guess, without knowing the key.
//!
//! Some guess always comes first, so three things are asked of it: that noise would not give a
//! score as high, that it stands out from the other guesses as a ghost peak does not, and that it
//! is far more likely than its rivals.

use sidelight_stats::distribution::normal;

use crate::scores::TEMPERS;
use crate::{Scores, best, posterior};

/// With fewer traces, the guesses' totals are too skewed to judge one by their spread.
const FEWEST_FOR_SPREAD: usize = 100;

/// What speaks for the best guess of one key part.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Evidence {
    /// ln of a bound on the chance that any guess scores as high on traces that do not leak. It may pass 0.
    pub ln_p: f64,
    /// ln of the chance that one of the guesses lies as far from the rest, if all are wrong and
    /// normally spread. Leakage of the plaintext, or of another value, raises all guesses together.
    pub ln_ghost: f64,
    /// The factor on the scores that fits the traces best: below 1 for a model that is too sure of itself.
    pub temper: f64,
}

impl Evidence {
    /// The p-value, corrected for so many attacks.
    pub fn ln_p_among(&self, attacks: usize) -> f64 {
        (self.ln_p + (attacks as f64).ln()).min(0.0)
    }

    /// The probability of the best guess, less the chances that it is noise or a ghost, and at least that of a blind guess.
    pub fn confidence(&self, scores: &[f64], attacks: usize) -> f64 {
        let tempered: Vec<f64> = scores.iter().map(|score| score * self.temper).collect();
        let real = 1.0 - self.ln_p_among(attacks).exp() - (self.ln_ghost + (attacks as f64).ln()).exp();
        (real * posterior(&tempered)[best(scores)]).max(1.0 / scores.len() as f64)
    }
}

impl Scores<'_> {
    /// The evidence for the best candidate.
    ///
    /// If the traces do not depend on uniformly random inputs, a candidate's score in each trace is
    /// a random draw from that trace's scores. Then Π exp(βs) / mean exp(βs) has the mean 1 for any
    /// β and any model, however wrong, and Markov's inequality bounds its tail.
    pub fn evidence(&self) -> Evidence {
        let (ln_means, mut totals) = (self.ln_means(), self.totals().to_vec());
        let (candidates, top) = (totals.len() as f64, totals.swap_remove(best(&totals)));
        let temper = |halvings: usize| 0.5f64.powi(halvings as i32);
        let ln_ratios: Vec<f64> = (0..TEMPERS)
            .map(|at| temper(at) * top - ln_means.iter().map(|means| f64::from(means[at])).sum::<f64>())
            .collect();

        let mean = totals.iter().sum::<f64>() / (candidates - 1.0);
        let deviation =
            (totals.iter().map(|total| (total - mean).powi(2)).sum::<f64>() / (candidates - 1.0)).sqrt();
        let ln_ghost = match ln_means.len() {
            FEWEST_FOR_SPREAD.. => candidates.ln() + normal::ln_sf((top - mean) / deviation.max(1e-9)),
            _ => f64::NEG_INFINITY,
        };
        let fittest = best(&ln_ratios);
        Evidence {
            ln_p: (candidates * TEMPERS as f64).ln() - ln_ratios[fittest],
            ln_ghost,
            temper: temper(fittest),
        }
    }
}
