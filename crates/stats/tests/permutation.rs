//! The saddlepoint against exact permutation laws, and the bound against the saddlepoint.

use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_distr::{Distribution, Exp1, StandardNormal};
use rand_xoshiro::Xoshiro256PlusPlus;
use sidelight_stats::distribution::ln_choose;
use sidelight_stats::permutation::{Terms, ln_p};

fn standardised(values: &[f64]) -> Vec<f64> {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    let deviation =
        (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / values.len() as f64).sqrt();
    values.iter().map(|value| (value - mean) / deviation).collect()
}

fn two_groups(values: &[f64], first: &[bool]) -> (Terms, f64) {
    let size = first.iter().filter(|&&first| first).count() as f64;
    let terms = Terms::new(&[size, first.len() as f64 - size], &[1.0, 0.0]).unwrap();
    let found = ln_p(
        &terms,
        first.iter().map(|&first| usize::from(!first)).zip(standardised(values).iter().copied()),
    );
    (terms, found)
}

/// P(sum of `size` of the whole numbers ≥ total), by counting subsets.
fn exact_tail(values: &[usize], size: usize, total: usize) -> f64 {
    let mut ways = vec![vec![0f64; values.iter().sum::<usize>() + 1]; size + 1];
    ways[0][0] = 1.0;
    for &value in values {
        for taken in (1..=size).rev() {
            for sum in (value..ways[0].len()).rev() {
                ways[taken][sum] += ways[taken - 1][sum - value];
            }
        }
    }
    ways[size][total..].iter().sum::<f64>() / ways[size].iter().sum::<f64>()
}

#[test]
fn the_tail_is_near_the_exact_one_on_skewed_coarse_and_unequal_data() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    for (traces, size, spread) in
        [(60, 30, 8.0), (200, 20, 6.0), (300, 8, 3.0), (100, 50, 0.7), (400, 12, 0.5)]
    {
        let mut values: Vec<usize> = (0..traces)
            .map(|_| (spread * Distribution::<f64>::sample(&Exp1, &mut random)) as usize)
            .collect();
        for strength in [1.0, 2.0, 4.0] {
            // A noisy sort puts large values first, the more so the greater the strength.
            values.sort_by_cached_key(|&value| {
                -(1e3 * (strength * value as f64 / spread + 6.0 * random.random::<f64>())) as i64
            });
            let exact = (2.0 * exact_tail(&values, size, values[..size].iter().sum())).ln();
            let first: Vec<bool> = (0..traces).map(|index| index < size).collect();
            let (_, found) =
                two_groups(&values.iter().map(|&value| value as f64).collect::<Vec<_>>(), &first);
            assert!(
                exact > -2.0 || (found - exact).abs() < 0.35,
                "{size} of {traces}: {found} is not {exact}"
            );
        }
    }
}

#[test]
fn perfect_separation_gets_its_own_probability() {
    let values: Vec<f64> =
        (0..100).map(|index| f64::from(index) + if index < 40 { 1e4 } else { 0.0 }).collect();
    let (terms, found) = two_groups(&values, &(0..100).map(|index| index < 40).collect::<Vec<_>>());
    assert!((found - (2f64.ln() - ln_choose(100.0, 40.0))).abs() < 1e-9);
    assert_eq!(terms.ln_p_floor().to_bits() >> 20, found.to_bits() >> 20);
}

#[test]
fn the_tail_of_many_classes_matches_shuffling() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(2);
    let mut classes: Vec<usize> = (0..40).map(|_| random.random::<u8>().count_ones() as usize).collect();
    let scores = standardised(
        &classes
            .iter()
            .map(|&class| 0.45 * class as f64 + Distribution::<f64>::sample(&Exp1, &mut random))
            .collect::<Vec<_>>(),
    );
    let counts: Vec<f64> =
        (0..9).map(|class| classes.iter().filter(|&&other| other == class).count() as f64).collect();
    let terms = Terms::new(&counts, &(0..9).map(f64::from).collect::<Vec<_>>()).unwrap();
    let found = ln_p(&terms, classes.iter().copied().zip(scores.iter().copied())).exp();
    let sum = |classes: &[usize]| {
        classes.iter().zip(&scores).map(|(&class, score)| terms.weights()[class] * score).sum::<f64>()
    };
    let (observed, shuffles) = (sum(&classes), 1_000_000);
    let mut shuffled = || {
        classes.shuffle(&mut random);
        sum(&classes)
    };
    let beyond = (0..shuffles).filter(|_| shuffled() >= observed).count() as f64;
    assert!(
        beyond > 50.0 && (found / 2.0 * f64::from(shuffles) / beyond - 1.0).abs() < 0.3,
        "{found} against {beyond} in {shuffles}"
    );
}

#[test]
fn the_bound_from_the_extremes_is_never_below_the_tail() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(3);
    let mut far = 0;
    for case in 0..1500 {
        let traces = [30, 100, 1000, 10_000][case % 4];
        let size = (traces / [2, 2, 3, 10, 100][case % 5]).max(4);
        let shift = random.random_range(3.0..12.0) / (size as f64).sqrt();
        let noise = |index: usize| {
            let normal = Distribution::<f64>::sample(&StandardNormal, &mut random)
                + if index < size { shift } else { 0.0 };
            [
                normal,
                normal.exp(),
                (normal / 2.0).round(),
                f64::from(normal > 0.0),
                normal.powi(3),
                normal.clamp(-0.5, 0.5),
                -normal.exp(),
            ][case % 7]
        };
        let values: Vec<f64> = (0..traces).map(noise).collect();
        let (terms, found) = two_groups(&values, &(0..traces).map(|index| index < size).collect::<Vec<_>>());
        let scores = standardised(&values);
        let correlation = scores
            .iter()
            .enumerate()
            .map(|(index, score)| score * terms.weights()[usize::from(index >= size)])
            .sum::<f64>()
            / traces as f64;
        let bound =
            terms.ln_p_bound(correlation, scores.iter().fold(0.0, |largest, score| score.abs().max(largest)));
        far += usize::from(bound < -7.0);
        assert!(bound > -7.0 || bound >= found - 0.01, "case {case}: the bound {bound} is below {found}");
    }
    assert!(far > 500);
}
