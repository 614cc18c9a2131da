//! Detections as the traces grow, beside those of a partition that cannot leak.

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_xoshiro::Xoshiro256PlusPlus;
use serde::Serialize;
use sidelight_stats::correction::Correction;
use sidelight_traces::{Capture, Labels};

use super::{Run, TestName, detect};
use crate::{Context, Result};

const STEPS: usize = 10;

/// The significant hypotheses among the first so many traces. It is a picture: stopping by it would inflate false alarms.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Growth {
    /// The traces at each step.
    pub traces: Vec<usize>,
    /// The run's own tests, corrected.
    pub detections: Vec<usize>,
    /// The same at α for each hypothesis.
    pub uncorrected: Vec<usize>,
    /// The t-test on two random groups, corrected.
    pub random: Vec<usize>,
    /// The same at α for each hypothesis.
    pub random_uncorrected: Vec<usize>,
}

pub(super) fn growth(capture: &Capture, run: &Run, context: &Context) -> Result<Growth> {
    let (traces, mut growth) = (capture.traces.traces(), Growth::default());
    let mut groups: Vec<f64> = (0..traces).map(|row| (row % 2) as f64).collect();
    groups.shuffle(&mut Xoshiro256PlusPlus::seed_from_u64(run.seed));
    let random = Capture {
        labels: vec![Labels::from_numbers("random", groups.into_iter())?],
        plaintext: None,
        ciphertext: None,
        ..capture.clone()
    };
    let control = Run {
        tests: vec![TestName::T],
        order: run.order.clone(),
        correction: Some(run.correction()),
        alpha: run.alpha,
        ..Run::default()
    };
    for rows in (1..=STEPS).map(|step| traces * step / STEPS) {
        let count = |capture: &Capture, run: &Run, correction| {
            let run = Run { correction: Some(correction), curves: false, classic: false, ..run.clone() };
            // An early stretch with one group only has nothing to detect.
            let Ok(outcome) = detect(&capture.rows(0..rows), &run, None, context) else { return None };
            Some(outcome.findings[..outcome.chosen].iter().map(|finding| finding.hits.len()).sum())
        };
        let counts = [(capture, run), (&random, &control)].map(|(capture, run)| {
            [run.correction(), Correction::None].map(|correction| count(capture, run, correction))
        });
        if let [[Some(detections), Some(uncorrected)], [Some(random), Some(random_uncorrected)]] = counts {
            growth.traces.push(rows);
            growth.detections.push(detections);
            growth.uncorrected.push(uncorrected);
            growth.random.push(random);
            growth.random_uncorrected.push(random_uncorrected);
        }
    }
    Ok(growth)
}
