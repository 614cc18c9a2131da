//! Corrections for testing many hypotheses at once.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::distribution::normal;

/// TVLA's threshold on |t|.
pub const TVLA_THRESHOLD: f64 = 4.5;

/// How the error rate is shared among a family of hypotheses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Correction {
    /// Holm's step-down: the chance of any false alarm is at most α, whatever the dependence.
    #[default]
    Holm,
    /// α ÷ m for each hypothesis.
    Bonferroni,
    /// 1 − (1 − α)^(1/m) for each.
    Sidak,
    /// Benjamini–Hochberg: false discoveries are at most α of all, on average, under positive dependence.
    Bh,
    /// Benjamini–Yekutieli: the same under any dependence.
    By,
    /// Westfall–Young's step-down. It needs resampled statistics; given p-values alone it is Holm's.
    MaxT,
    /// |t| > 4.5 in both halves of the traces, whatever α and m. The levels here are those of one half.
    Tvla,
    /// α for each.
    None,
}

impl Correction {
    /// Every correction.
    pub const ALL: [Self; 8] =
        [Self::Holm, Self::Bonferroni, Self::Sidak, Self::Bh, Self::By, Self::MaxT, Self::Tvla, Self::None];

    /// The name on the command line.
    pub fn name(self) -> &'static str {
        ["holm", "bonferroni", "sidak", "bh", "by", "max-t", "tvla", "none"][self as usize]
    }

    /// The name in prose.
    pub fn title(self) -> &'static str {
        [
            "Holm",
            "Bonferroni",
            "Šidák",
            "Benjamini–Hochberg",
            "Benjamini–Yekutieli",
            "max-T",
            "TVLA's repeat",
            "no correction",
        ][self as usize]
    }

    /// The level that the smallest p-value must reach: what a lone leak has to beat.
    pub fn first_level(self, alpha: f64, hypotheses: usize) -> f64 {
        let count = hypotheses.max(1) as f64;
        match self {
            Self::Holm | Self::Bonferroni | Self::Bh | Self::MaxT => alpha / count,
            Self::Sidak => -((-alpha).ln_1p() / count).exp_m1(),
            Self::By => alpha / (count * harmonic(hypotheses.max(1))),
            Self::Tvla => 2.0 * normal::cdf(-TVLA_THRESHOLD),
            Self::None => alpha,
        }
    }

    /// The level for the p-value that has `smaller` others before it.
    pub fn level(self, alpha: f64, hypotheses: usize, smaller: usize) -> f64 {
        match self {
            Self::Holm | Self::MaxT => self.first_level(alpha, hypotheses.saturating_sub(smaller)),
            Self::Bh | Self::By => self.first_level(alpha, hypotheses) * (smaller + 1) as f64,
            _ => self.first_level(alpha, hypotheses),
        }
    }

    /// How many hypotheses are rejected, given the logarithms of the family's smallest p-values in rising order.
    pub fn rejections(self, alpha: f64, hypotheses: usize, sorted_ln_p: &[f64]) -> usize {
        let passes = |rank: &usize| sorted_ln_p[*rank] <= self.level(alpha, hypotheses, *rank).ln();
        match self {
            Self::Bh | Self::By => (0..sorted_ln_p.len()).rfind(passes).map_or(0, |rank| rank + 1),
            _ => (0..sorted_ln_p.len()).take_while(passes).count(),
        }
    }
}

/// The two-sided p-value that stops a campaign after so many traces, such that the chance of ever stopping
/// without a leak is at most `level`, however often one looks.
///
/// It is Robbins's boundary: the likelihood ratio, averaged over effects that are normal with deviation `effect`,
/// is a martingale, and so reaches 1/level with probability `level` at most.
pub fn boundary_level(level: f64, traces: f64, effect: f64) -> f64 {
    let information = traces * effect * effect / 4.0;
    let z = ((1.0 + information.recip()) * (information.ln_1p() - 2.0 * level.ln())).sqrt();
    (2.0 * normal::ln_sf(z).exp()).max(1e-300)
}

/// 1 + 1/2 + … + 1/n.
fn harmonic(n: usize) -> f64 {
    if n < 32 {
        return (1..=n).map(|k| 1.0 / k as f64).sum();
    }
    let n = n as f64;
    n.ln() + std::f64::consts::EULER_GAMMA + 0.5 / n - 1.0 / (12.0 * n * n) + 1.0 / (120.0 * n.powi(4))
}

impl fmt::Display for Correction {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl FromStr for Correction {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = Self::ALL.into_iter().find(|known| known.name().eq_ignore_ascii_case(name));
        known.ok_or_else(|| format!("choose one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}
