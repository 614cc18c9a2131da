//! What the Rust API offers beyond the command line: shares of a search, losses, and ranks of outside scores.

use ndarray::{Array2, array};
use rand::RngExt;
use serde_json::Value;
use sidelight::Context;
use sidelight::attack::{Orderings, Scale, guessing_entropy, log2_key_rank};
use sidelight::search::{
    Family, Search, Searched, Share, Trainings, search_captures, search_finish, search_share,
};
use sidelight::train::{Loss, Tuning, loss_and_gradient};
use sidelight_learn::random;
use sidelight_simulate::Device;
use sidelight_targets::Model;

fn table(searched: Searched) -> Value {
    let mut table = serde_json::to_value(searched.table).unwrap();
    for entry in table.as_array_mut().unwrap() {
        for retraining in entry["retrainings"].as_array_mut().unwrap() {
            retraining["history"]["traces_per_second"].take();
        }
    }
    table
}

#[test]
fn shares_combine_into_the_result_of_one_process_even_if_some_are_lost_or_repeated() {
    let device = |seed| Device {
        traces: 120,
        attack_traces: 0,
        samples: 24,
        width: 2,
        seed,
        ..Device::masked_benchmark()
    };
    let (capture, context) = (device(0).capture().unwrap(), Context::default());
    let run = Search {
        nets: vec![Family::Cnn],
        models: vec![Model::Hw],
        losses: vec![Loss::Flr],
        desync: vec![0, 2],
        trials: 3,
        retrainings: 1,
        epochs: 3,
        ..Search::default()
    };
    let share = |capture: &_, done: &_, index| {
        search_share(&run, capture, None, done, Share { index, of: 2 }, &context)
    };
    let (mut done, mut rounds) = (Trainings::default(), 0);
    while !done.is_complete() {
        let indices: &[usize] = if rounds == 0 { &[1, 1] } else { &[1, 0] };
        let sent: Vec<_> =
            indices.iter().map(|&index| share(&capture, &done, index).unwrap().to_bytes()).collect();
        sent.iter().for_each(|part| done.merge(Trainings::from_bytes(part).unwrap()).unwrap());
        rounds += 1;
    }
    assert_eq!((rounds, done.len()), (4, 2 * (3 + 1 + 1)));
    let finished = search_finish(&run, &capture, None, &done, &context).unwrap();
    assert_eq!(table(finished), table(search_captures(&run, &capture, None, &context).unwrap()));

    let other = device(1).capture().unwrap();
    assert!(share(&other, &done, 0).unwrap_err().to_string().contains("other traces"));
    assert!(done.merge(share(&other, &Trainings::default(), 1).unwrap()).is_err());
    let sent = done.to_bytes();
    assert!(Trainings::from_bytes(&sent[..sent.len() - 1]).is_err());
}

#[test]
fn a_loss_of_plain_logits_has_its_textbook_value_and_its_own_gradient() {
    let slides = array![[0.3_f32, 0.5, 0.2]].mapv(f32::ln);
    let (focal, _) =
        loss_and_gradient(Loss::Focal, Tuning::default(), slides.view(), array![[1]].view(), None).unwrap();
    assert!((focal - 0.25 * 0.25 * std::f32::consts::LN_2).abs() < 1e-6);

    let mut random = random(0, "logits");
    let logits = Array2::from_shape_simple_fn((9, 14), || random.random_range(-2.0..2.0_f32)).reversed_axes();
    let labels = Array2::from_shape_simple_fn((14, 1), || random.random_range(0..9));
    for &loss in <Loss as clap::ValueEnum>::value_variants() {
        let at = |logits: Array2<f32>| {
            loss_and_gradient(loss, Tuning::default(), logits.view(), labels.view(), None).unwrap()
        };
        let (_, gradient) = at(logits.clone());
        let step = &gradient * (0.1 / gradient.pow2().sum().sqrt());
        let rise = (at(&logits + &step).0 - at(&logits - &step).0) / 2.0;
        assert!((rise / (&gradient * &step).sum() - 1.0).abs() < 2e-3, "{loss:?}");
    }
    assert!(
        loss_and_gradient(Loss::Cce, Tuning::default(), slides.view(), array![[3]].view(), None).is_err()
    );
}

#[test]
fn outside_scores_give_ranks_that_can_be_counted_by_hand() {
    // Candidate 1 trails only if the first trace is drawn alone.
    let (probabilities, orderings) =
        (array![[0.6_f32, 0.4], [0.1, 0.9]], Orderings { count: 2000, ..Orderings::default() });
    let found = guessing_entropy(probabilities.view(), Scale::Probabilities, 1, &orderings).unwrap();
    assert!((found.guessing_entropy[0] - 0.5).abs() < 0.05 && found.guessing_entropy[1] == 0.0);
    let logs = probabilities.mapv(f32::ln);
    assert_eq!(
        guessing_entropy(logs.view(), Scale::Logs, 1, &orderings).unwrap().guessing_entropy,
        found.guessing_entropy
    );
    assert!(guessing_entropy(logs.view(), Scale::Probabilities, 1, &orderings).is_err());
    assert!(guessing_entropy(probabilities.view(), Scale::Logs, 1, &orderings).is_err());

    let scores = array![[0.0, -1.0], [0.0, -2.0]];
    assert_eq!(log2_key_rank(scores.view(), &[1, 1]).unwrap(), [2.0, 2.0]);
    assert!(log2_key_rank(scores.view(), &[1, 2]).is_err());
}
