//! Training and searching from end to end, on simulated devices.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier};

use ndarray::Array2;
use rand::RngExt;
use rand::seq::SliceRandom;
use sidelight_attack::{Guessing, Orderings, Scores, Subkey};
use sidelight_kernels::Processor;
use sidelight_kernels::cuda::Error::OutOfMemory;
use sidelight_learn::search::Family;
use sidelight_learn::{
    Activation, Architecture, Dataset, Demand, Error, Examples, Loss, Recipe, Rows, Scheduler, Trained,
    Validation, file, random, train,
};
use sidelight_simulate::Device;
use sidelight_targets::{Inputs, Target};

use crate::rows_of;

/// Rows of a simulated device, with the Hamming weights of byte 2's S-box output under each candidate.
fn simulated(device: &Device, rows: std::ops::Range<usize>) -> (Arc<Rows>, Array2<u8>) {
    let capture = device.capture().unwrap();
    let subkey = Subkey::new(
        &Target::default(),
        2,
        &Inputs::new(&capture.plaintext, &capture.ciphertext, &capture.key),
    )
    .unwrap();
    let weight = |(trace, candidate)| {
        subkey.value(rows.start + trace, subkey.truth.unwrap() ^ candidate as u8).count_ones() as u8
    };
    (
        Rows::read(&*capture.traces, &rows.clone().collect::<Vec<_>>()).unwrap().into(),
        Array2::from_shape_fn((rows.len(), 256), weight),
    )
}

fn small_masked() -> Device {
    Device { traces: 8000, attack_traces: 0, samples: 40, ..Device::masked_benchmark() }
}

fn dataset((rows, candidates): (Arc<Rows>, Array2<u8>), device: Processor) -> Dataset {
    Dataset::new(Examples::new(rows, candidates, 9, device).unwrap(), 0.2, 0).unwrap()
}

fn attack(
    trained: &Trained,
    (rows, candidates): (Arc<Rows>, Array2<u8>),
    device: Processor,
    traces: usize,
) -> Guessing {
    let classes = trained.scores(&Examples::new(rows, candidates.clone(), 9, device).unwrap()).unwrap();
    let scores = Array2::from_shape_fn(candidates.dim(), |at| classes[[at.0, candidates[at].into()]]);
    Scores::new(scores).guessing(0, &Orderings { traces: Some(traces), count: 20, seed: 0 })
}

fn recipe(loss: Loss, epochs: usize) -> Recipe {
    Recipe {
        net: "mlp:2x32".parse().unwrap(),
        activation: Activation::Selu,
        loss,
        epochs,
        batch: 100,
        learning_rate: 5e-3,
        ..Recipe::default()
    }
}

fn the_losses_break_masking(device: Processor) {
    let (data, held_out) =
        (dataset(simulated(&small_masked(), 0..6000), device), simulated(&small_masked(), 6000..8000));
    for loss in
        [Loss::Mse, Loss::Cce, Loss::Focal, Loss::Cer, Loss::Rkl, Loss::Flr, Loss::FlrBalanced, Loss::Ge]
    {
        let (history, trained) =
            train(&data, &Recipe { activation: Activation::Relu, ..recipe(loss, 8) }, &|_| {}).unwrap();
        let needed = attack(&trained.unwrap(), held_out.clone(), device, 1000).traces_to_disclosure;
        assert!(needed.is_some(), "{loss:?}: validation GE {}", history.best());
    }
}

fn shuffled_labels_teach_nothing(device: Processor) {
    let ranks = (0..24).map(|seed| {
        let simulation = Device { traces: 1500, seed, ..small_masked() };
        let (rows, candidates) = simulated(&simulation, 0..1000);
        let mut order: Vec<usize> = (0..1000).collect();
        order.shuffle(&mut random(seed, "shuffle"));
        let data = dataset((rows, candidates.select(ndarray::Axis(0), &order)), device);
        let trained = train(&data, &recipe(Loss::Flr, 3), &|_| {}).unwrap().1.unwrap();
        attack(&trained, simulated(&simulation, 1000..1500), device, 25).last()
    });
    // 24 sets of 500 traces hold over 200 nearly independent attacks of 25, whose ranks have a deviation of 74.
    let mean = ranks.sum::<f64>() / 24.0;
    assert!((mean - 127.5).abs() < 17.0, "{mean}");
}

fn a_ratio_loss_does_not_collapse(device: Processor) {
    let data = dataset(simulated(&small_masked(), 0..3000), device);
    let (history, _) =
        train(&data, &Recipe { learning_rate: 2e-2, ..recipe(Loss::Cer, 60) }, &|_| {}).unwrap();
    // Inflating the denominator alone would drive the loss to 0, and leave the last network useless.
    let last = history.epochs.last().unwrap();
    assert!(!history.diverged && last.loss > 0.1 && last.validation.guessing_entropy < 60.0, "{last:?}");
}

fn the_best_epoch_is_kept_and_saved(device: Processor) {
    let data = dataset(simulated(&small_masked(), 0..2000), device);
    let shifted = |epochs, seed| Recipe {
        shift: 1,
        seed,
        net: "cnn:1x4k5+bn+avg2:1x64".parse().unwrap(),
        ..recipe(Loss::Flr, epochs)
    };
    let saved = |epochs, seed| {
        let (history, trained) = train(&data, &shifted(epochs, seed), &|_| {}).unwrap();
        let trained = [trained.unwrap()];
        let content = file::to_bytes(&trained, &serde_json::json!({}), &Default::default());
        let (read, ..) = file::parse::<serde_json::Value>(&content).unwrap();
        assert_eq!(read[0].scores(data.examples()).unwrap(), trained[0].scores(data.examples()).unwrap());
        (history, content)
    };
    let (history, content) = saved(40, 0);
    let best = history.best_epoch.unwrap();
    assert!(
        best < 40 && history.epochs.iter().all(|epoch| epoch.validation.guessing_entropy >= history.best())
    );
    assert!(content == saved(best, 0).1 && content != saved(best, 1).1);
    assert!(file::parse::<serde_json::Value>(&content[..content.len() - 4]).is_err());
}

fn divergence_ends_a_training(device: Processor) {
    let data = dataset(simulated(&small_masked(), 0..1000), device);
    let (history, trained) =
        train(&data, &Recipe { learning_rate: 1e30, ..recipe(Loss::Flr, 5) }, &|_| {}).unwrap();
    assert!(history.diverged && history.best_epoch.is_none() && trained.is_none());
}

fn two_groups_are_told_apart_by_the_sample_that_differs(device: Processor) {
    let mut random = random(0, "groups");
    let labels: Vec<u8> = (0..2000).map(|_| random.random_range(0..2)).collect();
    // Tiny changes on a large level, which single precision alone could not hold.
    let level = |(trace, sample): (usize, usize)| {
        1e6 + 1e-4 * (random.random::<f64>() + if sample == 7 { f64::from(labels[trace]) } else { 0.0 })
    };
    let examples =
        Examples::labelled(rows_of(Array2::from_shape_fn((2000, 20), level)), &labels, 2, device).unwrap();
    let data = Dataset::new(examples, 0.2, 0).unwrap();
    let (history, trained) = train(&data, &recipe(Loss::Cce, 5), &|_| {}).unwrap();
    assert!(history.epochs[4].validation.cross_entropy < 0.15);
    let lost = trained.unwrap().reliance(&data).unwrap().lost;
    assert!((0..20).all(|sample| sample == 7 || 10.0 * lost[sample].abs() < lost[7]), "{lost:?}");
}

on_both_devices!(
    the_losses_break_masking,
    shuffled_labels_teach_nothing,
    a_ratio_loss_does_not_collapse,
    the_best_epoch_is_kept_and_saved,
    divergence_ends_a_training,
    two_groups_are_told_apart_by_the_sample_that_differs
);

#[test]
fn validation_traces_do_not_reach_the_scaling() {
    // Trace t is 1 at sample t alone, so a mean of 0 marks a trace that was left out.
    let labels: Vec<u8> = (0..50).map(|trace| trace % 2).collect();
    let data = Dataset::new(
        Examples::labelled(rows_of(Array2::<i8>::eye(50)), &labels, 2, Processor::Cpu).unwrap(),
        0.2,
        0,
    )
    .unwrap();
    assert_eq!(
        (data.sizes(), data.scaling().mean.iter().filter(|&&mean| mean == 0.0).count()),
        ((40, 10), 10)
    );
}

#[test]
fn validation_entropy_matches_simulated_attacks() {
    let (traces, attacks, mean, mut random) = (200, 20_000, -0.08, random(0, "attacks"));
    let mut times_ahead = 0;
    for _ in 0..attacks {
        let leads = (0..traces).scan(0.0, |lead, _| {
            *lead += mean + 12_f64.sqrt() * (random.random::<f64>() - 0.5);
            Some(*lead)
        });
        times_ahead += leads.filter(|&lead| lead > 0.0).count();
    }
    let lead = [mean * traces as f64, (1.0 + mean * mean) * traces as f64];
    let estimate = Validation::new(&[[0.0; 2], lead], traces).guessing_entropy;
    assert!((estimate - times_ahead as f64 / (attacks * traces) as f64).abs() < 0.01, "{estimate}");
    assert_eq!(Validation::new(&[[0.0; 2]; 256], traces).guessing_entropy, 127.5);
}

#[test]
fn draws_cover_the_published_ranges_and_are_shared_by_losses() {
    let distinct = |values: Vec<String>| values.into_iter().collect::<std::collections::BTreeSet<_>>();
    for (family, shapes) in [(Family::Mlp, 7 * 10), (Family::Cnn, 2 * 10)] {
        let draw = |loss, trial| family.draw(&Recipe { loss, ..Recipe::default() }, trial, 700).unwrap();
        let recipes: Vec<Recipe> = (0..2000).map(|trial| draw(Loss::Flr, trial)).collect();
        let options = |part: &dyn Fn(&Recipe) -> String| distinct(recipes.iter().map(part).collect()).len();
        assert_eq!(options(&|recipe| recipe.net.to_string().rsplit(':').next().unwrap().into()), shapes);
        assert_eq!(
            options(&|recipe| format!("{:?}{:?}{}", recipe.activation, recipe.optimizer, recipe.batch)),
            4 * 2 * 10
        );
        assert_eq!(options(&|recipe| recipe.learning_rate.to_string()), 100);
        if family == Family::Cnn {
            let part = |recipe: &Recipe, index| {
                recipe.net.to_string().split([':', '+']).nth(index).unwrap().to_owned()
            };
            assert_eq!(
                (options(&|recipe| part(recipe, 1)), options(&|recipe| part(recipe, 2))),
                (2 * 7 * 6, 2 * 4 * 9)
            );
        }
        let other = draw(Loss::FlrOptimized, 5);
        assert_eq!(Recipe { loss: Loss::Flr, tuning: recipes[5].tuning, ..other }, recipes[5]);
    }
}

#[test]
fn architectures_parse_back_and_nonsense_is_refused() {
    for text in ["mlp:2x200", "mlp:1x5+bn:2x3", "cnn:2x16k14+bn+avg3s5:2x400", "cnn:1x8k3"] {
        assert_eq!(text.parse::<Architecture>().unwrap().to_string(), text);
    }
    for text in [
        "mlp",
        "mlp:",
        "mlp:0x5",
        "mlp:2x200+avg2",
        "cnn:2x200",
        "mlp:1x8k3",
        "cnn:1x8:1x8k3",
        "mlp:99x9",
        "cnn:1x8k3+sum2",
    ] {
        assert!(text.parse::<Architecture>().is_err(), "{text}");
    }
}

#[test]
fn a_full_gpu_lowers_the_concurrency_and_loses_nothing() {
    let scheduler = Scheduler { device: Processor::Cuda, memory: 0, at_once: Some(6) };
    let (demands, full) = ([Demand { bytes: 1, work: 1 }; 20], || Error::Gpu(OutOfMemory));
    let (inside, calls, finished, all_started) =
        (AtomicUsize::new(0), AtomicUsize::new(0), AtomicUsize::new(0), Barrier::new(6));
    // A card with room for two, which the first six all ask at once.
    let job = |index| {
        let fits = inside.fetch_add(1, Ordering::SeqCst) < 2;
        if calls.fetch_add(1, Ordering::SeqCst) < 6 {
            all_started.wait();
        }
        inside.fetch_sub(1, Ordering::SeqCst);
        finished.fetch_add(fits.into(), Ordering::SeqCst);
        if fits { Ok(index) } else { Err(full()) }
    };
    assert_eq!(scheduler.run(&demands, job).unwrap(), (0..20).collect::<Vec<_>>());
    assert!(finished.into_inner() == 20 && calls.into_inner() >= 24);
    assert!(matches!(scheduler.run(&demands, |_| Err::<(), _>(full())), Err(Error::Gpu(OutOfMemory))));
}
