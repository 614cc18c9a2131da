//! Networks of real size, whose products span many tiles and tasks, give one result everywhere.

use ndarray::Array2;
use rand::RngExt;
use sidelight_kernels::Processor;
use sidelight_learn::{Activation, Dataset, Examples, Loss, Pass, Pick, Recipe, Scaling, Setup, random};
use sidelight_traces::Batch;

use crate::{Errors, relative_error, rows_of};

const TRACES: usize = 1300;
const SAMPLES: usize = 301;
const CASES: [(&str, Activation, Loss, usize, usize); 8] = [
    ("mlp:3x300", Activation::Selu, Loss::Flr, 256, 300),
    ("mlp:1x128:1x100+bn", Activation::Tanh, Loss::Ge, 256, 1100),
    ("mlp:2x70", Activation::Relu, Loss::Rkl, 2, 33),
    ("cnn:2x20k14+avg3s5:2x100", Activation::Selu, Loss::Cer, 256, 100),
    ("cnn:2x32k20+max5s2:1x100", Activation::Elu, Loss::FlrBalanced, 9, 50),
    ("cnn:1x4k3+bn+avg2:2x10", Activation::Elu, Loss::Mse, 256, 50),
    ("cnn:1x4k1+bn+avg2:2x10", Activation::Selu, Loss::Mse, 256, 50),
    ("cnn:1x8k3:1x72k5+bn+avg2s10", Activation::Tanh, Loss::Cce, 9, 20),
];

#[derive(PartialEq)]
struct Outcome {
    /// Log-probabilities less their mean, the candidates' leads, and the loss.
    values: [Vec<f32>; 3],
    gradients: Vec<f32>,
    later_loss: f32,
}

/// A case with its first parameters, and three batches and a bit.
fn prepared(case: usize, device: Processor) -> (Setup, Scaling, Vec<f32>, Vec<Pick>) {
    let ((net, activation, loss, classes, batch), mut random) =
        (CASES[case], random(case as u64, "agreement"));
    let codes = Array2::from_shape_simple_fn((TRACES, SAMPLES), || random.random_range(-100..100_i8));
    let traces: Batch = match case % 3 {
        0 => codes.into(),
        1 => codes.mapv(|code| 300 * i16::from(code)).into(),
        _ => codes.mapv(|code| if code == 0 { f64::NAN } else { 1e4 + 1e-4 * f64::from(code) }).into(),
    };
    let candidates =
        Array2::from_shape_simple_fn((TRACES, classes), || random.random_range(0..classes) as u8);
    let data =
        Dataset::new(Examples::new(rows_of(traces), candidates, classes, device).unwrap(), 0.1, 0).unwrap();
    let recipe = Recipe {
        net: net.parse().unwrap(),
        activation,
        loss,
        batch,
        learning_rate: 1e-4,
        ..Recipe::default()
    };
    let setup = data.setup(&recipe).unwrap();
    let parameters = setup.network.initial_parameters(&mut random);
    let mut pick = || [random.random_range(0..TRACES as u32), random.random_range(-9..9_i32) as u32];
    let picks: Vec<Pick> = (0..3 * batch + 7).map(|_| pick()).collect();
    (setup, data.scaling().clone(), parameters, picks)
}

fn outcome(case: usize, device: Processor) -> Outcome {
    let (setup, scaling, parameters, picks) = prepared(case, device);
    let (batch, mut machine) = (setup.batch, setup.start(&scaling, &parameters).unwrap());
    machine.run(Pass::Score, &picks).unwrap();
    let scores = machine.scores().unwrap();
    let (level, leads) = (
        scores.mean().unwrap(),
        machine.leads().unwrap()[1..].iter().flatten().map(|&sum| sum as f32).collect(),
    );
    machine.run(Pass::Train, &picks[..batch]).unwrap();
    let values =
        [scores.into_iter().map(|score| score - level).collect(), leads, vec![machine.loss().unwrap()]];
    let gradients = machine.gradients().unwrap();
    machine.run(Pass::Train, &picks).unwrap();
    Outcome { values, gradients, later_loss: machine.loss().unwrap() }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn cuda_agrees_with_the_processor() {
    let mut errors = Errors::default();
    for (case, (net, ..)) in CASES.iter().enumerate() {
        let (wanted, found) = (outcome(case, Processor::Cpu), outcome(case, Processor::Cuda));
        for (what, (found, wanted)) in
            ["scores", "leads", "loss"].iter().zip(found.values.into_iter().zip(wanted.values))
        {
            errors.check(format!("{net} {what}"), relative_error(found.into_iter().zip(wanted)), 2e-2);
        }
        errors.check(
            format!("{net} later loss"),
            relative_error([(found.later_loss, wanted.later_loss)]),
            1e-2,
        );
    }
    errors.finish();
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn each_cuda_operation_agrees_with_the_processor() {
    let mut errors = Errors::default();
    for (case, (net, ..)) in CASES.iter().enumerate() {
        let (setup, scaling, parameters, picks) = prepared(case, Processor::Cuda);
        let two_batches = &picks[..2 * setup.batch];
        errors.check_audit(net, setup.audit(&scaling, &parameters, two_batches).unwrap());
    }
    errors.finish();
}

fn any_number_of_threads_gives_the_same_bits(device: Processor) {
    let on_threads = |threads, case| {
        rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .build()
            .unwrap()
            .install(|| outcome(case, device))
    };
    for (case, (net, ..)) in CASES.iter().enumerate() {
        assert!(on_threads(1, case) == on_threads(3, case), "{net}");
    }
}

on_both_devices!(any_number_of_threads_gives_the_same_bits);
