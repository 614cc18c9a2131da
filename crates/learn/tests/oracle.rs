//! Every layer, loss and optimiser against PyTorch, against finite differences, and against the slides' example.

use std::collections::BTreeMap;

use ndarray::{Array2, array};
use rand::RngExt;
use serde::Deserialize;
use sidelight_kernels::Processor;
use sidelight_learn::{
    Activation, Examples, Learning, Loss, Machine, Network, Optimizer, Pass, Pick, Recipe, Setup, Tuning,
    random,
};

use crate::{Errors, relative_error, rows_of, unscaled};

type Named = BTreeMap<String, Vec<f32>>;

#[derive(Deserialize)]
struct Figures {
    classes: usize,
    steps: usize,
    traces: Vec<Vec<f32>>,
    candidates: Vec<Vec<u8>>,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    recipe: Recipe,
    start: Named,
    scores: Vec<f32>,
    loss: f32,
    gradients: Named,
    end: Named,
}

fn table<T: Copy>(rows: &[Vec<T>]) -> Array2<T> {
    Array2::from_shape_vec((rows.len(), rows[0].len()), rows.concat()).unwrap()
}

fn vector(network: &Network, named: &Named) -> Vec<f32> {
    let mut vector = vec![0.0; network.initial_parameters(&mut random(0, "")).len()];
    for (name, values) in named {
        let tensor = network.tensors().iter().find(|tensor| tensor.name == *name).unwrap();
        assert_eq!(tensor.places().count(), values.len(), "{name}");
        tensor.places().zip(values).for_each(|(place, &value)| vector[place] = value);
    }
    vector
}

fn each_case(
    device: Processor,
    mut check: impl FnMut(String, &Case, &Setup, &mut dyn Machine, &[Pick], usize),
) {
    let figures: Figures = serde_json::from_str(include_str!("pytorch_figures.json")).unwrap();
    let (samples, classes) = (figures.traces[0].len(), figures.classes);
    let examples =
        Examples::new(rows_of(table(&figures.traces)), table(&figures.candidates), classes, device).unwrap();
    let picks: Vec<Pick> = (0..figures.traces.len() as u32).map(|trace| [trace, 0]).collect();
    let count = |class| figures.candidates.iter().filter(|row| usize::from(row[0]) == class).count();
    let counts: Vec<usize> = (0..classes).map(count).collect();
    for (index, case) in figures.cases.iter().enumerate() {
        let Recipe { net, activation, loss, optimizer, learning_rate, tuning, .. } = &case.recipe;
        let network = Network::new(net, *activation, samples, classes).unwrap();
        assert_eq!(network.tensors().len(), case.start.len());
        let learning = Learning {
            objective: loss.objective(*tuning, &counts),
            optimizer: *optimizer,
            rate: *learning_rate,
        };
        let setup = Setup {
            network: network.clone(),
            examples: examples.clone(),
            batch: picks.len(),
            learning: Some(learning),
        };
        let mut machine = setup.clone().start(&unscaled(samples), &vector(&network, &case.start)).unwrap();
        check(format!("{index} {net} {loss:?}"), case, &setup, &mut *machine, &picks, figures.steps);
    }
}

fn matches_pytorch(device: Processor) {
    let mut errors = Errors::default();
    each_case(device, |name, case, setup, machine, picks, steps| {
        // Values, gradients, and the steps taken.
        let (network, limits) =
            (&setup.network, [if device == Processor::Cpu { 1e-5 } else { 1e-2 }, 2e-5, 1e-3]);
        machine.run(Pass::Score, &picks[..4]).unwrap();
        let scores = machine.scores().unwrap().into_iter().zip(case.scores.iter().copied());
        errors.check(format!("{name} scores"), relative_error(scores), limits[0]);

        machine.run(Pass::Train, picks).unwrap();
        errors.check(
            format!("{name} loss"),
            relative_error([(machine.loss().unwrap(), case.loss)]),
            limits[0],
        );
        if device == Processor::Cuda {
            // Its gradients and steps are held to the processor's, and those to PyTorch's.
            let (scaling, start) = (unscaled(setup.examples.rows().samples()), vector(network, &case.start));
            return errors
                .check_audit(&name, setup.clone().audit(&scaling, &start, &picks.repeat(steps)).unwrap());
        }
        let gradients = machine.gradients().unwrap().into_iter().zip(vector(network, &case.gradients));
        errors.check(format!("{name} gradients"), relative_error(gradients), limits[1]);

        machine.run(Pass::Train, &picks.repeat(steps - 1)).unwrap();
        let (found, [start, end, slopes]) = (
            machine.parameters().unwrap(),
            [&case.start, &case.end, &case.gradients].map(|named| vector(network, named)),
        );
        // The optimisers scale even a gradient of rounding noise up to a full step, so those are left out.
        let least = 0.01 * slopes.iter().fold(0.0, |most, slope| slope.abs().max(most));
        let places = network.tensors().iter().flat_map(|tensor| {
            tensor.places().filter(|&place| tensor.name.contains("running") || slopes[place].abs() > least)
        });
        let moves = places.map(|place| (found[place] - start[place], end[place] - start[place]));
        errors.check(format!("{name} steps"), relative_error(moves), limits[2]);
    });
    errors.finish();
}

#[test]
fn gradients_match_finite_differences() {
    let (mut errors, mut random) = (Errors::default(), random(1, "directions"));
    each_case(Processor::Cpu, |name, case, Setup { network, .. }, machine, picks, _| {
        // The stored parameters are round numbers, which put some neurons exactly on a kink.
        let mut centre = vector(network, &case.start);
        network
            .tensors()
            .iter()
            .flat_map(|tensor| tensor.places())
            .for_each(|place| centre[place] += random.random_range(0.0..0.05));
        let mut loss_at = |place: usize, step: f32| {
            let mut parameters = centre.clone();
            parameters[place] += step;
            machine.set_parameters(&parameters).unwrap();
            machine.run(Pass::Train, picks).unwrap();
            (machine.loss().unwrap(), machine.gradients().unwrap()[place])
        };
        let places = network.tensors().iter().flat_map(|tensor| tensor.places());
        let slopes = places.map(|place| {
            let (at, slope) = loss_at(place, 0.0);
            // A kink spoils the differences that step over it, and rounding those that step too little.
            let differences = [2e-3, -2e-3, 2e-4, -2e-4].map(|step| (loss_at(place, step).0 - at) / step);
            (
                differences
                    .into_iter()
                    .min_by(|a, b| (a - slope).abs().total_cmp(&(b - slope).abs()))
                    .unwrap(),
                slope,
            )
        });
        errors.check(name, relative_error(slopes), 2e-2);
    });
    errors.finish();
}

#[test]
fn batch_normalisation_resolves_a_channel_that_barely_changes() {
    // The neuron gives 30 ± 0.01, so its variance is 10⁻⁴, of which a tenth enters the running variance.
    let network = Network::new(&"mlp:1x1+bn".parse().unwrap(), Activation::Relu, 1, 2).unwrap();
    let parameters =
        vector(&network, &Named::from([("0.weight".into(), vec![0.01]), ("0.bias".into(), vec![30.0])]));
    let examples =
        Examples::labelled(rows_of(array![[1.0_f32], [-1.0]]), &[0, 1], 2, Processor::Cpu).unwrap();
    let learning = Learning {
        objective: Loss::Cce.objective(Tuning::default(), &[1, 1]),
        optimizer: Optimizer::Adam,
        rate: 0.1,
    };
    let place = network
        .tensors()
        .iter()
        .find(|tensor| tensor.name == "1.running_var")
        .unwrap()
        .places()
        .next()
        .unwrap();
    let setup = Setup { network, examples, batch: 1000, learning: Some(learning) };
    let mut machine = setup.start(&unscaled(1), &parameters).unwrap();
    machine.run(Pass::Train, &[[0, 0], [1, 0]].repeat(500)).unwrap();
    assert!((machine.parameters().unwrap()[place] / 1.001e-5 - 1.0).abs() < 1e-3);
}

fn gives_the_slides_example(device: Processor) {
    let network = Network::new(&"mlp:1x1".parse().unwrap(), Activation::Relu, 1, 3).unwrap();
    let parameters =
        vector(&network, &Named::from([("1.bias".into(), [0.3_f32, 0.5, 0.2].map(f32::ln).to_vec())]));
    let examples = Examples::labelled(rows_of(array![[0.0_f32]]), &[1], 3, device).unwrap();
    for (loss, wanted) in [
        (Loss::Mae, 0.333_333),
        (Loss::Mse, 0.126_667),
        (Loss::Cce, std::f32::consts::LN_2),
        (Loss::Focal, 0.043_322),
    ] {
        let learning = Learning {
            objective: loss.objective(Tuning::default(), &[0, 1, 0]),
            optimizer: Optimizer::Adam,
            rate: 0.1,
        };
        let setup = Setup {
            network: network.clone(),
            examples: examples.clone(),
            batch: 1,
            learning: Some(learning),
        };
        let mut machine = setup.start(&unscaled(1), &parameters).unwrap();
        machine.run(Pass::Train, &[[0, 0]]).unwrap();
        assert!((machine.loss().unwrap() - wanted).abs() < 2e-6, "{loss:?}: {}", machine.loss().unwrap());
    }
}

on_both_devices!(matches_pytorch, gives_the_slides_example);
