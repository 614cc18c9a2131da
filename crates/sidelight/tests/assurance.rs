//! What a verdict says could have been missed, against captures whose effects are known.

use clap::Parser;
use ndarray::Array2;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_distr::{Distribution, Exp1, StandardNormal};
use rand_xoshiro::Xoshiro256PlusPlus as Random;
use sidelight::Context;
use sidelight::evaluate::{Run, evaluate_capture};
use sidelight::traces::{Batch, Capture, Labels};
use sidelight_stats::distribution::binomial_interval;

const RUNS: u64 = 1000;

/// Asserts that the bound is above the largest true effect in 95% of runs or more, and not idly far above it.
fn assert_covers(
    flags: &str,
    counts: &[usize],
    samples: usize,
    effect: f64,
    sample: impl Fn(usize, f64, &mut Random) -> f64,
) {
    let run = Run::parse_from(format!("detect traces {flags}").split_whitespace());
    let (mut random, mut bounds) = (Random::seed_from_u64(1), Vec::new());
    let mut classes: Vec<f64> =
        (0..counts.len()).flat_map(|class| vec![class as f64; counts[class]]).collect();
    for _ in 0..RUNS {
        classes.shuffle(&mut random);
        let traces = Array2::from_shape_fn((classes.len(), samples), |(row, at)| {
            sample(at, classes[row], &mut random)
        });
        let labels = vec![Labels::from_numbers("labels", classes.iter().copied()).unwrap()];
        let result = evaluate_capture(
            &Capture { labels, ..Capture::new(Batch::from(traces)) },
            &run,
            &Context::default(),
        );
        bounds.push(result.unwrap().assurance.effect_bound.unwrap());
    }
    let missed = bounds.iter().filter(|&&bound| bound < effect).count() as u64;
    let mean = bounds.iter().sum::<f64>() / RUNS as f64;
    assert!(
        binomial_interval(missed, RUNS, 0.99).0 < 0.05 && mean < 2.5 * effect,
        "{flags} {counts:?}: {missed} missed, mean {mean}"
    );
    println!(
        "{flags} {counts:?} × {samples}: {missed} of {RUNS} missed, mean bound {mean:.3} for {effect:.3}"
    );
}

fn normal(random: &mut Random) -> f64 {
    StandardNormal.sample(random)
}

#[test]
fn the_bound_covers_a_shift_of_the_mean() {
    let planted = |at: usize, class: f64| if at == 0 { 0.3 * class } else { -0.1 * class };
    assert_covers("--test t", &[200, 200], 1, 0.3, |at, class, random| normal(random) + planted(at, class));
    assert_covers("--test t", &[200, 200], 10, 0.3, |at, class, random| normal(random) + planted(at, class));
    assert_covers("--test t", &[15, 15], 1, 1.0, |_, class, random| normal(random) + class);
    for sign in [1.0, -1.0] {
        let skewed = |random: &mut Random| sign * random.sample::<f64, _>(Exp1);
        assert_covers("--test t", &[60, 540], 1, 0.3, |at, class, random| {
            skewed(random) + planted(at, class)
        });
    }
}

#[test]
fn the_bound_covers_a_correlation_and_second_order_leaks() {
    // The classes' values have variance ½, so r = 0.15.
    let slope = 0.15 / (0.5 * (1.0 - 0.15 * 0.15f64)).sqrt();
    assert_covers("--test rho", &[100, 200, 100], 1, 0.3, |_, class, random| normal(random) + slope * class);
    // With variances of 1 ± v the square has means 2v apart, and variance 2(1 + v²) within the groups.
    let spread = |class: f64| (0.8 + 0.4 * class).sqrt();
    assert_covers("--test t --order 2", &[200, 200], 1, 0.4 / 2.08f64.sqrt(), |_, class, random| {
        spread(class) * normal(random)
    });
    // With correlations of ±ρ the product has means 2ρ apart, and variance 1 + ρ².
    let first = std::cell::Cell::new(0.0);
    assert_covers("--test pairs", &[200, 200], 2, 0.3 / 1.0225f64.sqrt(), |at, class, random| {
        let (own, shared) = (normal(random), (0.3 * class - 0.15) * at as f64);
        shared * first.replace(own) + (1.0 - shared * shared).sqrt() * own
    });
}
