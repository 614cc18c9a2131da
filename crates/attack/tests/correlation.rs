use std::sync::Arc;

use ndarray::{Array1, Array2, ArrayView1};
use rand::RngExt;
use sidelight_attack::correlation::{Columns, Hypotheses, Level, Table};
use sidelight_attack::sets::{Pairing, Set, Survey, select};
use sidelight_attack::{Resources, Subkey, best};
use sidelight_targets::aes::SBOX;
use sidelight_traces::{Batch, TraceSet};

use crate::{normal, random};

pub fn subkey(seed: u64, traces: usize, masked: bool) -> Subkey {
    let mut random = random(seed);
    let operands = (0..traces).map(|_| (random.random(), if masked { random.random() } else { 0 })).collect();
    Subkey { key_byte: 0, table: SBOX, operands, truth: None }
}

pub fn pearson(a: ArrayView1<f64>, b: ArrayView1<f64>) -> f64 {
    let (a, b) = (&a - a.mean().unwrap(), &b - b.mean().unwrap());
    (&a * &b).sum() / (a.pow2().sum() * b.pow2().sum()).sqrt()
}

pub fn predictions(subkey: &Subkey, level: Level) -> Array2<f64> {
    Array2::from_shape_fn((subkey.operands.len(), 256), |(trace, guess)| {
        match (level, subkey.value(trace, guess as u8)) {
            (Level::Weight(bits), value) => (value & bits).count_ones().into(),
            (Level::Value, value) => value.into(),
            (Level::Table(levels), value) => levels[usize::from(value)].into(),
        }
    })
}

#[test]
fn every_path_matches_two_pass_pearson() {
    let mut random = random(1);
    let mut noise = Array2::from_shape_simple_fn((300, 75), || normal(&mut random));
    noise.row_mut(0).fill(30.0);
    noise.column_mut(40).fill(1.0);
    let batches: [Batch; 4] = [
        noise.mapv(|value| (value * 16_000.0) as i16).into(),
        noise.mapv(|value| (value * 30.0 + 128.0) as u8).into(),
        noise.mapv(|value| (10_000.0 + value * 0.01) as f32).into(),
        noise.mapv(|value| value * 1e-6).into(),
    ];
    let cases = [
        (false, Level::Table(SBOX.map(|value| u16::from(value).pow(2)))),
        (true, Level::Weight(255)),
        (true, Level::Value),
        (false, Level::Weight(4)),
    ];
    for (case, batch) in batches.iter().enumerate() {
        let (traces, (masked, level)) = (batch.to_f64(), cases[case]);
        let subkey = subkey(2, 300, masked);
        let predicted = predictions(&subkey, level);
        let one = |(guess, sample)| {
            Some(pearson(predicted.column(guess), traces.column(sample))).filter(|_| sample != 40)
        };
        let expected = Array2::from_shape_fn((256, 75), |at| one(at).unwrap_or(0.0));
        let table =
            Table { predictions: Arc::new(Batch::from(predicted.clone())), candidates: 256, parts: vec![0] };
        for hypotheses in [Hypotheses::Subkeys(vec![subkey], vec![level]), Hypotheses::Table(table)] {
            let (peaks, coverage) = hypotheses.peaks(Columns::of(batch), Resources::default()).unwrap();
            assert_eq!(coverage.usable, 74);
            for (guess, row) in expected.outer_iter().enumerate() {
                let column = best(row.abs().as_slice().unwrap());
                assert!((peaks[0].strength[guess].sqrt() - row[column].abs()).abs() < 3e-5, "{case} {guess}");
                let there = row[peaks[0].column[guess]].abs();
                assert!(row[column].abs() - there < 3e-5, "{case} {guess}: {there} {}", row[column]);
            }
            let narrow = Resources { memory: 900_000, ..Resources::default() };
            let course = hypotheses.courses(Columns::of(batch), &[9], narrow).unwrap().remove(0);
            assert!(
                course
                    .followed
                    .iter()
                    .zip(expected.row(9))
                    .all(|(&ours, r)| (f64::from(ours) - r).abs() < 1e-5)
            );
        }
    }
}

#[test]
fn noise_is_significant_no_more_often_than_the_p_value_says() {
    let (mut random, runs) = (random(3), 1600);
    let laws: [fn(f64) -> f64; 4] = [|z| z, |z| z.powi(3), |z| f64::from(z > 0.0), |z| f64::from(z > 1.5)];
    for (traces, levels) in [
        (20, vec![Level::Weight(255)]),
        (300, vec![Level::Weight(255)]),
        (30, vec![Level::Weight(1)]),
        (60, Level::bits()),
    ] {
        for (index, law) in laws.into_iter().enumerate() {
            let mut alarms = 0;
            for _ in 0..runs / 16 {
                let batch =
                    Batch::from(Array2::from_shape_simple_fn((traces, 16), || law(normal(&mut random))));
                let subkeys = (0..16).map(|_| subkey(random.random(), traces, false)).collect();
                let (peaks, coverage) = Hypotheses::Subkeys(subkeys, levels.clone())
                    .peaks(Columns::of(&batch), Resources::default())
                    .unwrap();
                alarms +=
                    peaks.iter().filter(|peaks| peaks.evidence(coverage.usable).ln_p < 0.01f64.ln()).count();
            }
            // 16 are expected at the nominal rate, and 30 or more has a chance of 0.001.
            println!("{traces} traces, {} levels, law {index}: {alarms}", levels.len());
            assert!(alarms < 30, "{traces} traces, law {index}: {alarms}");
        }
    }
}

#[test]
fn leakage_of_the_s_box_input_or_the_plaintext_makes_no_guess_sure() {
    let subkey = subkey(4, 20_000, false);
    let confidence = |leak: &dyn Fn(u8) -> u8| {
        let trace: Array1<u8> =
            subkey.operands.iter().map(|&(input, _)| leak(input).count_ones() as u8).collect();
        let batch = Batch::from(trace.insert_axis(ndarray::Axis(1)));
        let (peaks, _) = Hypotheses::Subkeys(vec![subkey.clone()], vec![Level::Weight(255)])
            .peaks(Columns::of(&batch), Resources::default())
            .unwrap();
        peaks[0].evidence(1).confidence(&peaks[0].scores(), 1)
    };
    let highest = (0..=255).map(|key| confidence(&|input| input ^ key)).fold(0.0, f64::max);
    assert!(highest < 0.99, "{highest}");
    assert!(confidence(&|input| SBOX[usize::from(input ^ 7)]) > 0.999);
}

#[test]
fn products_hold_each_pair_once_in_any_rectangle() {
    let mut random = random(5);
    let traces = Array2::from_shape_simple_fn((40, 12), || 5.0 + normal(&mut random));
    let rows: Vec<usize> = (0..40).filter(|row| row % 7 != 0 && !(20..31).contains(row)).collect();
    let set = select(&(Arc::new(Batch::from(traces.clone())) as Set), &rows);
    let traces = traces.select(ndarray::Axis(0), &rows);
    let standard =
        (&traces - &traces.mean_axis(ndarray::Axis(0)).unwrap()) / traces.std_axis(ndarray::Axis(0), 0.0);
    for windows in [[0..12, 0..12], [0..3, 7..10], [2..8, 5..11], [5..11, 2..8], [4..6, 0..12], [0..12, 4..6]]
    {
        let pairing = Pairing::new(&Survey::of(&*set, 1 << 30).unwrap(), windows.clone());
        let products = pairing.products(&*set);
        let mut expected: Vec<_> =
            windows[0].clone().flat_map(|a| windows[1].clone().map(move |b| [a.min(b), a.max(b)])).collect();
        let mut pairs: Vec<_> = (0..products.samples()).map(|column| pairing.pair(column)).collect();
        pairs.sort_unstable();
        expected.sort_unstable();
        expected.dedup();
        assert_eq!(pairs, expected);
        for ((row, column), product) in
            products.read(3..9, 2..pairs.len() - 1).unwrap().to_f64().indexed_iter()
        {
            let [a, b] = pairing.pair(column + 2);
            assert!((product - standard[(row + 3, a)] * standard[(row + 3, b)]).abs() < 1e-5);
        }
    }
}
