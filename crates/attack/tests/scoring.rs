use ndarray::{Array2, array};
use rand::RngExt;
use sidelight_attack::{Orderings, Scores, Subkey, rank};
use sidelight_stats::distribution::normal::cdf;
use sidelight_targets::{Inputs, Model, Target};

use crate::{normal, random};

/// Log-likelihoods of independent unit normals, where that of candidate 0 has the mean `lead`.
fn gaussian_scores(seed: u64, traces: usize, candidates: usize, lead: f64) -> Scores<'static> {
    let mut random = random(seed);
    let mut score = |candidate| (lead * (normal(&mut random) + f64::from(candidate == 0) * lead)) as f32;
    Scores::new(Array2::from_shape_fn((traces, candidates), |(_, candidate)| score(candidate)))
}

#[test]
fn ties_share_their_mean_rank() {
    assert_eq!(
        [0, 1, 3, 4].map(|at| rank(&[2.0, 1.0, 1.0, f64::NEG_INFINITY, f64::NAN], at)),
        [0.0, 1.5, 3.5, 3.5]
    );
    let uniform = Scores::new(Array2::from_elem((50, 256), -5.5));
    let guessing = uniform.guessing(7, &Orderings::default());
    assert!(guessing.guessing_entropy.iter().all(|&entropy| entropy == 127.5));
    assert!(guessing.success_rate.iter().all(|&rate| rate == 0.0) && guessing.traces_to_disclosure.is_none());
    assert_eq!(uniform.perceived_information(7).bits, 0.0);
}

#[test]
fn exact_zeros_on_the_true_class_rank_it_last() {
    let zero = |(trace, guess)| if guess == 7 || guess == trace % 256 { f32::NEG_INFINITY } else { 0.0 };
    let scores = Scores::new(Array2::from_shape_fn((600, 256), zero));
    assert_eq!(rank(scores.totals(), 7), 255.0);
    assert!(scores.perceived_information(7).bits < -100.0);
}

#[test]
fn intervals_cover_the_closed_form() {
    let (lead, runs) = (0.3, 200);
    let mut covered = [[0; 2]; 3];
    for seed in 0..runs {
        let orderings = Orderings { seed, traces: Some(60), ..Orderings::default() };
        let entropy = gaussian_scores(seed, 400, 32, lead).guessing(0, &orderings);
        let rate = gaussian_scores(seed, 400, 2, lead).guessing(0, &orderings);
        for (covered, traces) in covered.iter_mut().zip([5, 20, 60]) {
            let wins = cdf(lead * (traces as f64 / 2.0).sqrt());
            let holds = |[low, high]: [f64; 2], truth: f64| u64::from(low <= truth && truth <= high);
            covered[0] += holds(entropy.guessing_entropy_interval[traces - 1], 31.0 * (1.0 - wins));
            covered[1] += holds(rate.success_rate_interval[traces - 1], wins);
        }
    }
    println!("{covered:?}");
    assert!(covered.as_flattened().iter().all(|&count| count >= runs * 9 / 10), "{covered:?}");
}

#[test]
fn disclosure_is_where_the_closed_form_passes_one_and_follows_the_seed() {
    let scores = gaussian_scores(3, 10_000, 256, 0.4);
    let orderings = Orderings { count: 400, seed: 5, traces: Some(300) };
    let guessing = scores.guessing(0, &orderings);
    // 255·Φ(−0.4·√(n/2)) = 1 at n = 88.
    let traces = guessing.traces_to_disclosure.unwrap();
    assert!((70..110).contains(&traces), "{traces}");
    assert_eq!(guessing.disjoint_attacks, Some(10_000 / traces));
    assert_eq!(guessing, scores.guessing(0, &orderings));
    assert_ne!(guessing, scores.guessing(0, &Orderings { seed: 6, ..orderings }));
}

#[test]
fn a_perfect_weight_model_perceives_the_entropy_of_the_weight_under_any_keys() {
    let mut random = random(4);
    let mut bytes = || Some(Array2::from_shape_simple_fn((8000, 16), || random.random::<u8>()));
    let (plaintext, keys, target) = (bytes(), bytes(), Target::default());
    let inputs = Inputs::new(&plaintext, &None, &keys);
    let values = target.values(&inputs).unwrap();
    let certain = |(trace, weight)| (f32::from(values[(trace, 2)].count_ones() as usize == weight)).ln();
    let subkey = Subkey::new(&target, 2, &inputs).unwrap();
    let scores = subkey.scores(Array2::from_shape_fn((8000, 9), certain), Model::Hw, 0);
    let truth = usize::from(keys.as_ref().unwrap()[(0, 2)]);
    assert_eq!((subkey.truth, rank(scores.totals(), truth)), (Some(truth as u8), 0.0));
    let [low, high] = scores.perceived_information(truth).interval;
    assert!(low < 2.5442 && 2.5442 < high && high - low < 0.05, "{low} {high}");
    assert!(Scores::new(array![[0.0, 1.0]]).perceived_information(1).interval[0].is_nan());
}

#[test]
fn a_confident_model_finds_no_evidence_in_noise() {
    let mut random = random(6);
    let alarms = (0..1500).filter(|run| {
        let (traces, sharpness) = ([1, 5, 40][run % 3], [0.3, 3.0, 100.0, 1e4][run % 4]);
        let scores = Array2::from_shape_simple_fn((traces, 32), || (sharpness * normal(&mut random)) as f32);
        Scores::new(scores).evidence().ln_p < 0.05f64.ln()
    });
    assert!(alarms.count() <= 75);
    let scores = gaussian_scores(7, 400, 256, 0.5);
    assert!(scores.evidence().confidence(scores.totals(), 16) > 0.999);
}
