use rand::RngExt;
use sidelight_attack::{key_rank, rank, search_keys};

use crate::{normal, random};

fn exact(scores: &[Vec<f64>], truth: &[usize]) -> f64 {
    let (mut sums, mut index) = (vec![0.0], 0);
    for (part, truth) in scores.iter().zip(truth) {
        sums = sums.iter().flat_map(|sum| part.iter().map(move |score| sum + score)).collect();
        index = index * part.len() + truth;
    }
    rank(&sums, index)
}

fn width([low, high]: [f64; 2]) -> f64 {
    (1.0 + high).log2() - (1.0 + low).log2()
}

#[test]
fn bounds_enclose_the_exact_rank() {
    let mut random = random(1);
    for case in 0..3000 {
        let score = |random: &mut _| match (case % 6, normal(random)) {
            (0, value) => value,
            (1, value) => value.round(),
            (2, value) => value.round() * 0.1,
            (3, value) if value < -1.0 => f64::NEG_INFINITY,
            (4, value) => value.powi(15),
            (_, value) => (value * 4.0).round() / 4.0,
        };
        let scores: Vec<Vec<f64>> =
            (0..1 + case % 5).map(|_| (0..6).map(|_| score(&mut random)).collect()).collect();
        let truth: Vec<usize> = scores.iter().map(|_| random.random_range(0..6)).collect();
        let (exact, [low, high]) = (exact(&scores, &truth), key_rank(&scores, &truth, 0.5));
        assert!(low <= exact && exact <= high, "{low} {exact} {high} {scores:?} {truth:?}");
        assert!(case % 6 != 1 || low == high || width([low, high]) <= 0.5);
    }
}

#[test]
fn sixteen_bytes_are_within_one_bit_at_any_strength() {
    let mut random = random(2);
    for case in 0..60 {
        let mut part = || {
            (0..256)
                .map(|guess| normal(&mut random) + f64::from(guess == 0) * f64::from(case) / 12.0)
                .collect()
        };
        let scores: Vec<Vec<f64>> = (0..16).map(|_| part()).collect();
        assert!(width(key_rank(&scores, &[0; 16], 1.0)) <= 1.0);
    }
}

#[test]
fn knowing_nothing_is_the_middle_rank() {
    for score in [0.0, f64::NEG_INFINITY, f64::NAN, f64::INFINITY] {
        assert_eq!(key_rank(&[[score; 256]; 16], &[3; 16], 1.0), [2f64.powi(127); 2]);
    }
}

#[test]
fn the_search_tries_each_key_once_and_likely_keys_early() {
    let mut random = random(3);
    let scores: Vec<Vec<f64>> = (0..4).map(|_| (0..8).map(|_| normal(&mut random)).collect()).collect();
    let seen = std::sync::Mutex::new(std::collections::HashSet::new());
    assert_eq!(search_keys(&scores, usize::MAX, |key| !seen.lock().unwrap().insert(key.to_vec())), None);
    assert_eq!(seen.lock().unwrap().len(), 4096);
    for truth in [[1, 2, 3, 4], [0, 0, 0, 0], [7, 3, 5, 1]] {
        let (key, tried) = search_keys(&scores, 4096, |key| key == truth).unwrap();
        assert!(key == truth && (tried as f64) < 2.0 * (exact(&scores, &truth) + 1.0));
    }
}
