//! The regression against plain least squares, and its p-values and the control's where nothing is there to find.

use std::sync::Arc;

use ndarray::{Array1, Array2};
use rand::{RngExt, SeedableRng};
use rand_distr::{Distribution, Gamma, StandardNormal, StudentT};
use rand_xoshiro::Xoshiro256PlusPlus as Random;
use sidelight_kernels::Processor;
use sidelight_stats::correction::Correction;
use sidelight_stats::distribution::{binomial_interval, fisher};
use sidelight_targets::{Inputs, Model, Public, PublicByte};
use sidelight_traces::{Batch, Capture};

use super::features::{Features, Form};
use super::regression::Regression;
use crate::methods::Control;
use crate::variable::Partition;
use crate::{Design, Options, Role, Test, Variable};

const BYTES: [PublicByte; 2] =
    [PublicByte { text: Public::Plaintext, index: 0 }, PublicByte { text: Public::Plaintext, index: 1 }];

/// A byte that is no simple function of the first two of the plaintext, over all rows but every seventh.
fn secret(plaintext: &Array2<u8>) -> Variable {
    let population = Arc::new((0..plaintext.nrows()).map(|row| row % 7 > 0).collect());
    let codes =
        plaintext.outer_iter().map(|row| (u32::from(row[0]).pow(3) % 257 % 256) ^ u32::from(row[1] >> 7));
    Variable::new("secret", None, Role::Intermediate(Vec::new()), Partition::new(256, codes, &population))
}

/// The residual squares and the rank, by Gram and Schmidt.
fn least_squares(samples: &Array1<f64>, features: &[Array1<f64>]) -> (f64, f64) {
    let mut basis = Vec::<Array1<f64>>::new();
    let rest = |basis: &[Array1<f64>], vector: &Array1<f64>| {
        basis.iter().fold(vector.clone(), |rest, unit| &rest - &(unit * unit.dot(&rest)))
    };
    for feature in features {
        let new = rest(&basis, feature);
        basis.extend((new.dot(&new) > 1e-8).then(|| &new / new.dot(&new).sqrt()));
    }
    (rest(&basis, samples).pow2().sum(), basis.len() as f64)
}

fn f_test(traces: usize, (before, low): (f64, f64), (after, high): (f64, f64)) -> f64 {
    let freedom = traces as f64 - high;
    fisher::ln_sf((before - after) / (high - low) / (after / freedom), high - low, freedom)
}

#[test]
fn the_regression_is_that_of_least_squares() {
    let mut random = Random::seed_from_u64(1);
    let plaintext = Array2::from_shape_simple_fn((700, 2), || random.random::<u8>());
    let (whole, inputs) =
        (secret(&plaintext), Inputs { plaintext: Some(plaintext.view()), ..Inputs::default() });
    let sample = |(row, class): (ndarray::ArrayView1<u8>, u32)| {
        1000.0 + f64::from(row[0].count_ones()) / 4.0 + f64::from(class & 1) / 3.0 + random.random::<f64>()
    };
    let column: Vec<f64> = plaintext.outer_iter().zip(whole.labels()).map(sample).collect();
    let rows: Vec<_> = (0..700).filter(|row| row % 7 > 0).collect();
    let over = |value: &dyn Fn(usize) -> f64| Array1::from_iter(rows.iter().map(|&row| value(row)));
    let (samples, one) = (over(&|row| column[row]), vec![over(&|_| 1.0)]);
    let variables = [whole.model(Model::Bits).remove(0), whole.model(Model::Hw).remove(0), whole.clone()];
    for (bytes, weights, couplings) in
        [(1, false, false), (2, false, true), (1, true, true), (2, true, false)]
    {
        let mut public = one.clone();
        for factor in 0..bytes + usize::from(bytes == 2 && weights) {
            let byte = |row| {
                [plaintext[(row, 0)], plaintext[(row, 1)], plaintext[(row, 0)] ^ plaintext[(row, 1)]][factor]
            };
            let masks = (1..=255u8).filter(|mask| mask.count_ones() <= 1 + u32::from(couplings));
            public.extend(masks.map(|mask| over(&|row| f64::from(byte(row) & mask == mask))));
            public.extend(
                (0..=8)
                    .filter(|_| weights)
                    .map(|weight| over(&|row| f64::from(byte(row).count_ones() == weight))),
            );
        }
        let features =
            Features::new(whole.partition.clone(), &inputs, &BYTES[..bytes], Form { weights, couplings });
        let (features, alone) = (Arc::new(features), least_squares(&samples, &public));
        for variable in &variables {
            let (labels, numeric, mut both) = (variable.labels(), variable.counts.len() == 9, public.clone());
            if numeric {
                both.push(over(&|row| labels[row].into()));
            } else {
                both.extend(
                    (0..variable.counts.len() as u32)
                        .map(|class| over(&|row| f64::from(labels[row] == class))),
                );
            }
            let regression = Regression::new(variable.clone(), numeric, features.clone());
            let fit = regression.fit(&features.column(&column));
            let close = |ours: f64, theirs: f64| {
                assert!((ours - theirs).abs() < 1e-6 * theirs.abs(), "{ours} {theirs}")
            };
            close(fit.ln_p_public, f_test(rows.len(), least_squares(&samples, &one), alone));
            close(fit.ln_p_beyond.unwrap(), f_test(rows.len(), alone, least_squares(&samples, &both)));
            let residual = regression.residual(&fit, &column);
            close(least_squares(&over(&|row| residual[row]), &one).0, alone.0);
        }
    }
}

/// Normal, skewed, heavy-tailed or coarse.
fn noise(kind: usize, random: &mut Random) -> f64 {
    match kind {
        0 => StandardNormal.sample(random),
        1 => Gamma::new(2.0, 1.0).unwrap().sample(random),
        2 => StudentT::new(5.0).unwrap().sample(random),
        _ => (noise(0, random) / 3.0).round(),
    }
}

/// The rate must not be above the nominal one, and on normal noise not far below it.
fn assert_rate(alarms: usize, trials: usize, nominal: f64, noise: usize) {
    let (low, high) = binomial_interval(alarms as u64, trials as u64, 0.999);
    assert!(low < nominal && (noise > 0 || high > nominal / 4.0), "{alarms} of {trials} in noise {noise}");
    println!("{alarms} of {trials} at {nominal} in noise {noise}");
}

#[test]
fn a_load_alone_seldom_leaves_anything_to_the_variable() {
    let mut random = Random::seed_from_u64(2);
    let plaintext = Array2::from_shape_simple_fn((1400, 2), || random.random::<u8>());
    let (whole, inputs) =
        (secret(&plaintext), Inputs { plaintext: Some(plaintext.view()), ..Inputs::default() });
    let features =
        Features::new(whole.partition.clone(), &inputs, &BYTES[..1], Form { weights: true, couplings: true });
    let (features, bit, weight) =
        (Arc::new(features), whole.model(Model::Bits).remove(0), whole.model(Model::Hw).remove(0));
    let regressions = [(bit, false), (weight, true), (whole, false)]
        .map(|(variable, numeric)| Regression::new(variable, numeric, features.clone()));
    let load =
        |byte: u8| f64::from(byte.count_ones()).sqrt() + f64::from(byte & 3 == 3) - f64::from(byte >> 7);
    for kind in 0..3 {
        let mut alarms = [0; 3];
        for seed in 0..3000 {
            let samples: Vec<_> =
                plaintext.column(0).iter().map(|&byte| load(byte) + noise(kind, &mut random)).collect();
            let column = features.column(&samples);
            for (alarms, regression) in alarms.iter_mut().zip(&regressions) {
                let ln_p = regression.ln_p_beyond(&regression.fit(&column), &samples, 0.01f64.ln(), seed);
                *alarms += usize::from(ln_p.unwrap() < 0.01f64.ln());
            }
        }
        alarms.into_iter().for_each(|alarms| assert_rate(alarms, 3000, 0.01, kind));
    }
}

#[test]
fn the_controls_p_values_hold_on_unruly_noise() {
    let options = Options {
        correction: Correction::None,
        alpha: 1e-3,
        curves: false,
        drop_repeats: false,
        public_controls: false,
        offset: None,
        rows: None,
        only: None,
        stopping: None,
        snapshot: None,
        seed: 0,
        memory: 1 << 30,
        processor: Processor::Cpu,
        start: &|_, _| {},
        advance: &|_| {},
    };
    let controls = |design: &mut Design| {
        let controls = design.public(Public::Plaintext).into_iter().filter_map(Control::new);
        Ok(controls.map(|control| Box::new(control) as Box<dyn Test>).collect())
    };
    let mut random = Random::seed_from_u64(3);
    // The F tail is taken as it is from 2,000 traces on. Some bytes are text, or nearly always below 128.
    for (traces, kind) in [60, 2100].into_iter().flat_map(|traces| (0..4).map(move |kind| (traces, kind))) {
        let byte = |(_, index): (usize, usize)| match index % 4 {
            0 => random.random_range(b'0'..=b'9'),
            1 => random.random_range(0..=129),
            _ => random.random(),
        };
        let plaintext = Some(Array2::from_shape_fn((traces, 64), byte));
        let samples = Array2::from_shape_simple_fn((traces, 800), || noise(kind, &mut random));
        let outcome =
            crate::run(&Capture { plaintext, ..Capture::new(Batch::from(samples)) }, &options, &controls)
                .unwrap();
        let count = |each: fn(&crate::Finding) -> usize| outcome.findings.iter().map(each).sum();
        assert_rate(count(|found| found.hits.len()), count(|found| found.hypotheses), 1e-3, kind);
    }
}
