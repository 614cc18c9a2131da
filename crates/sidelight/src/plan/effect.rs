//! The test's statistic, and its effect size from whichever way the user stated it.

use std::path::Path;

use sidelight_stats::power::Statistic;
use sidelight_stats::power::effect::{MaskedBit, mahalanobis, triangular};
use sidelight_stats::root;

use super::dependence::read_correlation;
use super::{Plan, require};
use crate::evaluate::TestName;
use crate::{Error, Result};

/// The steps that factorising a block's covariance may take: a few seconds.
const MOST_FACTORISING: f64 = 3e10;

/// A test and the scale that its effect is stated on.
#[derive(Clone, Copy)]
pub(super) struct Measure {
    pub statistic: Statistic,
    /// The Mahalanobis distance of d = 1 at each leaking sample, if the effect is stated so.
    pub distance: Option<f64>,
}

impl Measure {
    pub fn new(plan: &Plan) -> Result<Self> {
        let share = plan.share;
        let variance_ratio = match (&plan.deviation[..], plan.snr) {
            ([first, second], _) => (second / first).powi(2),
            (_, Some(snr)) => masked_bit(plan).effect(snr).1,
            _ => 1.0,
        };
        let statistic = match plan.test {
            TestName::Hotelling => Statistic::Hotelling { share, dimension: plan.dimension.unwrap_or(1) },
            TestName::Anova => Statistic::Anova { classes: plan.classes.unwrap_or(256) },
            _ => Statistic::T { share, variance_ratio, exact: plan.exact },
        };
        Ok(Self {
            statistic,
            distance: plan.leaking_samples.map(|leaking| distance(plan, leaking)).transpose()?,
        })
    }

    /// A stated effect on the statistic's own scale.
    pub fn seen(self, effect: f64) -> f64 {
        effect * self.distance.unwrap_or(1.0)
    }

    /// The effect that the user stated, if any.
    pub fn stated(self, plan: &Plan, alpha: f64) -> Result<Option<f64>> {
        let from_snr =
            |snr: f64| if plan.test == TestName::Anova { snr.sqrt() } else { masked_bit(plan).effect(snr).0 };
        let of_adversary = |traces: u64| {
            let fewest = self.statistic.fewest_traces();
            require(
                traces as f64 >= fewest,
                format!("--adversary: this test needs {fewest} traces at least"),
            )?;
            require(
                (1e-12..0.5).contains(&alpha),
                "--adversary has power 1 − α, so --alpha must be from 1e-12 to below 0.5",
            )?;
            let excess =
                |effect| self.statistic.power(traces as f64, self.seen(effect), alpha) - (1.0 - alpha);
            Ok(root::positive(excess, 0.1, 1e-12))
        };
        let raw = plan
            .difference
            .zip(pooled_deviation(plan))
            .map(|(difference, deviation)| difference.abs() / deviation);
        let effect = plan.effect.or(raw).or(plan.snr.map(from_snr)).map(Ok);
        let effect = effect
            .or(plan.adversary.map(of_adversary))
            .or(plan.effect_from.as_deref().map(stable_effect))
            .transpose()?;
        require(
            effect.is_none_or(|effect| effect.is_normal()),
            "that gives no effect that a number can hold",
        )?;
        Ok(effect)
    }
}

pub(super) fn masked_bit(plan: &Plan) -> MaskedBit {
    MaskedBit { order: plan.order(), bits: plan.bits, share: plan.share }
}

/// The SNR that goes with an effect, for the tests that `--snr` is defined for.
pub(super) fn snr(plan: &Plan, effect: f64) -> Option<f64> {
    match plan.test {
        TestName::Anova => (plan.order() == 1).then_some(effect * effect),
        TestName::Pairs | TestName::Tuples => None,
        _ => plan.snr.or_else(|| masked_bit(plan).snr(effect)),
    }
}

pub(super) fn pooled_deviation(plan: &Plan) -> Option<f64> {
    let (first, second) = (plan.deviation.first()?, plan.deviation.last()?);
    Some((plan.share * first * first + (1.0 - plan.share) * second * second).sqrt())
}

fn distance(plan: &Plan, leaking: usize) -> Result<f64> {
    let block = plan.dimension.unwrap_or(1);
    // Samples that are independent of the leaking ones add nothing to the distance.
    let samples = if plan.isolated { leaking } else { block };
    let found = if let Some(path) = &plan.covariance {
        let matrix = read_correlation(path)?;
        require(
            matrix.nrows() == block,
            format!("{} is for {} samples, and --dimension is {block}", path.display(), matrix.nrows()),
        )?;
        mahalanobis(samples, leaking, samples, |row, column| matrix[[row, column]])
    } else {
        let length = plan.correlation_length.unwrap_or(1);
        let band = length.min(samples) as f64;
        require(
            samples as f64 * band * band.max(500.0) <= MOST_FACTORISING,
            "--dimension and --correlation-length are too large together",
        )?;
        mahalanobis(samples, leaking, band as usize, |row, column| triangular(length, row - column))
    };
    found.ok_or_else(|| {
        Error::Request("the covariance is not positive definite, so it gives no Mahalanobis distance".into())
    })
}

pub(super) fn read_json(path: &Path) -> Result<serde_json::Value> {
    let failed = |cause: String| Error::from(sidelight_traces::Error::file(path, cause));
    let file = std::fs::File::open(path).map_err(|cause| failed(cause.to_string()))?;
    serde_json::from_reader(std::io::BufReader::new(file))
        .map_err(|cause| failed(format!("not JSON: {cause}")))
}

fn stable_effect(path: &Path) -> Result<f64> {
    let cause = "it holds no stable effect: save the output of `sidelight attack --method dom --json`, run with the key known";
    let effect =
        read_json(path)?["stable_effects"]["standardised"]["min"].as_f64().filter(|&effect| effect > 0.0);
    effect.ok_or_else(|| sidelight_traces::Error::file(path, cause).into())
}
