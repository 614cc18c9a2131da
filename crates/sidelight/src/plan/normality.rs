//! Whether the mean of a pre-processed sample is near enough to normal.

use serde::Serialize;
use sidelight_stats::correction::TVLA_THRESHOLD;
use sidelight_stats::distribution::{binomial_at_least, normal};
use sidelight_stats::law::Law;
use sidelight_stats::normality::{MeanLaw, ShapiroWilk};

use super::Plan;
use super::pilot::Pilot;
use crate::Result;

/// As in Whitnall and Oswald's Appendix A: so many experiments, each on so many means, at this level.
const EXPERIMENTS: usize = 1000;
const MEANS: usize = 1000;
const LEVEL: f64 = 0.05;

/// The mean of so many traces.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Convergence {
    /// The traces in the mean.
    pub traces: u64,
    /// How often Shapiro and Wilk's test rejects normality at the 5% level.
    pub rejection_rate: f64,
    /// Whether that is within sampling error of 5%.
    pub converged: bool,
    /// The chance of a mean beyond 4.5 standard errors, over the normal law's.
    pub tail_ratio: f64,
}

/// The study for the smaller group. The last entry of each list is at that group's size.
#[derive(Clone, Debug, Serialize)]
pub struct Normality {
    /// The pilot's sample that was studied, or none for normal noise.
    pub sample: Option<usize>,
    /// The centred sample raised to the order, as the classic test has it.
    pub power: Vec<Convergence>,
    /// The moment test's score.
    pub score: Vec<Convergence>,
}

/// Runs the study on the mean of `traces` draws from a law.
pub(crate) fn convergence(law: &Law, traces: u64, seed: u64) -> Convergence {
    let test = ShapiroWilk::new(MEANS).expect("the size is in the test's range");
    let means = MeanLaw::new(law, traces);
    let rejections = means.rejections(&test, LEVEL, EXPERIMENTS, seed);
    Convergence {
        traces,
        rejection_rate: rejections as f64 / EXPERIMENTS as f64,
        converged: binomial_at_least(rejections as u64, EXPERIMENTS as u64, LEVEL) > 0.001,
        tail_ratio: means.beyond(TVLA_THRESHOLD) / (2.0 * normal::cdf(-TVLA_THRESHOLD)),
    }
}

pub(super) fn study(plan: &Plan, traces: u64, pilot: Option<&Pilot>) -> Result<Normality> {
    let (sample, law) = pilot.map(|pilot| pilot.least_normal(plan.order())).transpose()?.unzip();
    let law = law.unwrap_or_else(Law::normal);
    let group = ((traces as f64 * plan.share.min(1.0 - plan.share)) as u64).clamp(1, MeanLaw::MOST_TRACES);
    let sizes = (1..8).map(|digits| 10u64.pow(digits)).take_while(|&size| size < group).chain([group]);
    let curve = |law: &Law| sizes.clone().map(|size| convergence(law, size, plan.seed)).collect();
    let score = law.score(plan.order()).expect("the law has enough distinct values");
    Ok(Normality {
        sample,
        power: curve(&law.map(|value| value.powi(plan.order() as i32))),
        score: curve(&score),
    })
}
