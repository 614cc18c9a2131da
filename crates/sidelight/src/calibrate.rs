//! Measures every test's false-alarm rate where nothing leaks: on hard simulated noise, or on the user's own traces.

use std::path::PathBuf;

use clap::Parser;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use sidelight_simulate::Device;
use sidelight_stats::distribution::binomial_interval;
use sidelight_traces::{Batch, Capture, Labels};

use crate::data::Data;
use crate::evaluate::{Correction, Run, detect};
use crate::{Context, Error, Result};

/// The level at which single hypotheses are counted.
pub const POINT_LEVEL: f64 = 1e-4;
/// The error rate that whole runs are given.
pub const RUN_LEVEL: f64 = 0.05;
/// The intervals' confidence: high, since a table has hundreds of them.
pub const CONFIDENCE: f64 = 0.999;
const SAMPLES_PER_RUN: usize = 60;
const SAMPLES_PER_BATCH: usize = 4000;

/// Each test's name, whether its labels are random bytes rather than two groups, and its flags.
const TESTS: &[(&str, bool, &str)] = &[
    ("t", false, "--test t"),
    ("t order 2", false, "--test t --order 2"),
    ("t order 3", false, "--test t --order 3"),
    ("t order 4", false, "--test t --order 4"),
    ("t order 5", false, "--test t --order 5"),
    ("t order 6", false, "--test t --order 6"),
    ("t order 7", false, "--test t --order 7"),
    ("t order 8", false, "--test t --order 8"),
    ("t max-t", false, "--test t --correction max-t --resamples 399"),
    ("pairs", false, "--test pairs --window 0:WINDOW"),
    ("tuples", false, "--test tuples"),
    ("anova value", true, "--test anova"),
    ("anova hw", true, "--test anova --model hw"),
    ("anova order 2", true, "--test anova --model hw --order 2"),
    ("rho hw", true, "--test rho --model hw"),
    ("rho order 2", true, "--test rho --model hw --order 2"),
    ("rho profiled", true, "--test rho --model value"),
    ("chi2", false, "--test chi2"),
    ("ks", false, "--test ks"),
    ("dcor", false, "--test dcor"),
    ("dmi", false, "--test dmi"),
    ("cmi", false, "--test cmi"),
    ("hotelling", false, "--test hotelling --block 5"),
    ("d", false, "--test d --resamples 399"),
    ("hc", false, "--test hc --resamples 399"),
    ("learned", false, "--test learned --net mlp:1x8 --epochs 2"),
];

/// Each kind of noise, as flags of `simulate`.
const NOISES: &[(&str, &str)] = &[
    ("normal", "--bits 0"),
    ("skewed", "--bits 0 --noise skewed"),
    ("heavy-tailed", "--bits 0 --noise heavy"),
    ("clipped", "--gain 120"),
    ("coarse", "--gain 0.3"),
    ("correlated", "--bits 0 --correlation-length 20"),
];

/// The two groups' sizes: equal, 1:9, 1:255, and few.
const GROUPS: [[usize; 2]; 4] = [[500, 500], [200, 1800], [20, 5100], [20, 30]];

// What to calibrate. A doc comment here would replace the command's help.
#[allow(missing_docs)]
#[derive(Clone, Debug, PartialEq, Parser, Serialize, Deserialize)]
pub struct Calibrate {
    /// Real traces, which are given random labels [default: six kinds of simulated noise]
    #[arg(value_name = "TRACES")]
    pub traces: Vec<PathBuf>,
    /// Only the tests whose names start like these
    #[arg(long = "test", value_delimiter = ',', value_name = "NAME")]
    pub tests: Vec<String>,
    /// Whole runs for each test and case
    #[arg(long, default_value_t = 200, value_name = "N")]
    pub runs: usize,
    /// Samples tested one by one for each test and case
    #[arg(long, default_value_t = 100_000, value_name = "N")]
    pub points: usize,
    /// The same seed gives the same result
    #[arg(long, default_value_t = 0, value_name = "N")]
    pub seed: u64,
}

/// False alarms among some trials.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Rate {
    /// The false alarms.
    pub alarms: u64,
    /// The trials that could be tested.
    pub trials: u64,
    /// Clopper and Pearson's interval. It takes the trials as independent, which correlated samples are not.
    pub interval: [f64; 2],
    /// Whether the whole interval is above the nominal rate.
    pub too_high: bool,
}

impl Rate {
    /// `None` if nothing could be tested.
    pub fn new([alarms, trials]: [u64; 2], nominal: f64) -> Option<Self> {
        let (low, high) = (trials > 0).then(|| binomial_interval(alarms, trials, CONFIDENCE))?;
        Some(Self { alarms, trials, interval: [low, high], too_high: low > nominal })
    }
}

/// One test in one case.
#[derive(Clone, Debug, Serialize)]
pub struct Measured {
    /// The test.
    pub test: &'static str,
    /// The kind of noise.
    pub noise: &'static str,
    /// The two groups' sizes. A test of bytes has as many traces in all.
    pub groups: [usize; 2],
    /// Single hypotheses at [`POINT_LEVEL`], if the test has one for each place and can run.
    pub per_point: Option<Rate>,
    /// Whole runs at [`RUN_LEVEL`], if the test can run.
    pub per_run: Option<Rate>,
}

/// What `calibrate` gives.
#[derive(Clone, Debug, Serialize)]
pub struct Calibration {
    /// The version of this layout.
    pub format: u32,
    /// Every test in every case.
    pub rates: Vec<Measured>,
    /// The description.
    pub run: Calibrate,
}

/// Runs the calibration.
pub fn calibrate(spec: &Calibrate, context: &Context) -> Result<Calibration> {
    let wanted = |name: &str| {
        spec.tests.is_empty()
            || spec.tests.iter().any(|wanted| name == wanted || name.starts_with(&format!("{wanted} ")))
    };
    let tests: Vec<_> = TESTS.iter().filter(|test| wanted(test.0)).collect();
    if tests.is_empty() {
        return Err(Error::Request(format!(
            "--test: choose among {}",
            TESTS.iter().map(|test| test.0).collect::<Vec<_>>().join(", ")
        )));
    }
    let real = (!spec.traces.is_empty())
        .then(|| Data { traces: spec.traces.clone(), ..Data::default() }.open())
        .transpose()?;
    let noises = if real.is_some() { &[("real", "")] } else { NOISES };
    let available = real.as_ref().map_or(usize::MAX, |real| real.traces.traces());
    let cases: Vec<_> = noises
        .iter()
        .flat_map(|noise| GROUPS.map(|groups| (noise, groups)))
        .filter(|(_, groups)| groups[0] + groups[1] <= available)
        .collect();
    if cases.is_empty() {
        return Err(Error::Request(format!(
            "calibrating takes 50 traces at least, and there are {available}"
        )));
    }
    context.progress.start("Calibrating", cases.len() as u64);
    let (quiet, mut rates) = (Context { progress: &(), ..*context }, Vec::new());
    for (case, &(&(noise, flags), groups)) in cases.iter().enumerate() {
        // Alarms and trials of each test, over so many captures of about so many samples.
        let count = |captures: usize, samples: usize, singly: bool| {
            let one = |index: usize| {
                let seed =
                    spec.seed.wrapping_mul(1 << 40) ^ ((case << 32 | index << 1) as u64 | u64::from(singly));
                let (traces, mut random) = (groups[0] + groups[1], Xoshiro256PlusPlus::seed_from_u64(seed));
                let batch = null_traces(real.as_ref(), flags, (traces, samples), &mut random)?;
                tests
                    .iter()
                    .map(|&&(_, bytes, flags)| trial(&batch, groups, bytes, flags, singly, seed, &quiet))
                    .collect::<Result<Vec<_>>>()
            };
            let add = |a: Vec<[u64; 2]>, b: Vec<[u64; 2]>| {
                Ok(a.iter().zip(b).map(|(a, b)| [a[0] + b[0], a[1] + b[1]]).collect())
            };
            (0..captures).into_par_iter().map(one).try_reduce(|| vec![[0; 2]; tests.len()], add)
        };
        let width = SAMPLES_PER_BATCH
            .min(spec.points.max(SAMPLES_PER_RUN))
            .min(real.as_ref().map_or(usize::MAX, |real| real.traces.samples()));
        let (points, runs) = (
            count(spec.points.div_ceil(width), width, true)?,
            count(spec.runs, SAMPLES_PER_RUN.min(width), false)?,
        );
        for ((test, points), runs) in tests.iter().zip(points).zip(runs) {
            rates.push(Measured {
                test: test.0,
                noise,
                groups,
                per_point: Rate::new(points, POINT_LEVEL),
                per_run: Rate::new(runs, RUN_LEVEL),
            });
        }
        context.progress.advance(1);
    }
    Ok(Calibration { format: 1, rates, run: spec.clone() })
}

/// A random rectangle of the real traces, or fresh noise.
fn null_traces(
    real: Option<&Capture>,
    noise: &str,
    (traces, samples): (usize, usize),
    random: &mut Xoshiro256PlusPlus,
) -> Result<Batch<'static>> {
    let device = Device {
        traces,
        samples,
        seed: random.random(),
        bytes: Vec::new(),
        pattern: 0.0,
        ..Device::parse_from(format!("simulate {noise}").split_whitespace())
    };
    let set = match real {
        Some(real) => real.traces.clone(),
        None => device.capture()?.traces,
    };
    let (row, sample) =
        (random.random_range(0..=set.traces() - traces), random.random_range(0..=set.samples() - samples));
    Ok(set.read(row..row + traces, sample..sample + samples)?.into_owned())
}

/// One test's alarms and trials on random labels: of single hypotheses, or of the run as a whole.
fn trial(
    batch: &Batch,
    groups: [usize; 2],
    bytes: bool,
    flags: &str,
    singly: bool,
    seed: u64,
    context: &Context,
) -> Result<[u64; 2]> {
    let (samples, mut random) = (batch.columns(), Xoshiro256PlusPlus::seed_from_u64(!seed));
    // About as many pairs as samples, so that every test has a like number of trials.
    let flags = flags.replace("WINDOW", &((2 * samples).isqrt() + 1).min(samples).to_string());
    let mut run = Run {
        seed,
        alpha: RUN_LEVEL,
        ..Run::parse_from(format!("detect traces {flags}").split_whitespace())
    };
    if flags.contains("tuples") {
        run.tuples = (2..samples).step_by(3).map(|last| (last - 2..=last).collect()).collect();
    }
    if (singly && (flags.contains("--resamples") || flags.contains("learned"))) || samples < 3 {
        return Ok([0, 0]);
    }
    if singly {
        (run.correction, run.alpha) = (Some(Correction::None), POINT_LEVEL);
    }
    let mut labels: Vec<u8> = (0..batch.rows())
        .map(|row| if bytes { random.random() } else { u8::from(row >= groups[0]) })
        .collect();
    labels.shuffle(&mut random);
    let capture = Capture {
        labels: vec![Labels::from_numbers("labels", labels.into_iter().map(f64::from))?],
        ..Capture::new(batch.slice(0..batch.rows(), 0..samples))
    };
    let outcome = detect(&capture, &run, None, context)?;
    let (alarms, trials) = (outcome.findings[0].hits.len() as u64, outcome.findings[0].hypotheses as u64);
    Ok(if singly { [alarms, trials] } else { [alarms.min(1), trials.min(1)] })
}
