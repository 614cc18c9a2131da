//! What takes sums of products, on both devices against the textbook formulas. The GPU's half is ignored unless asked for.

use ndarray::{Array2, Axis};
use rand::RngExt;
use sidelight_attack::Resources;
use sidelight_attack::correlation::{Columns, Hypotheses, Level};
use sidelight_attack::sets::{Pairing, Survey};
use sidelight_attack::templates::{Lda, Problem};
use sidelight_kernels::Processor;
use sidelight_traces::Batch;

use crate::correlation::{pearson, predictions, subkey};
use crate::{normal, random};

fn second_order_is_pearsons_r_with_each_centred_product(device: Processor) {
    let mut random = random(6);
    let mut codes = Array2::from_shape_simple_fn((400, 90), || (20.0 * normal(&mut random)) as i8);
    codes.column_mut(5).fill(3);
    codes.column_mut(6).indexed_iter_mut().for_each(|(row, code)| *code = if row % 2 == 0 { 7 } else { -1 });
    let traces = codes.mapv(f64::from);
    let centred = &traces - &traces.mean_axis(Axis(0)).unwrap();
    // The last case has too little memory to hold its windows, and small blocks.
    for (windows, masked, memory, set) in [
        ([0..90, 0..90], false, 1 << 30, Batch::from(codes.clone())),
        ([70..85, 2..81], true, 1 << 30, codes.mapv(|code| 1e4 + f32::from(code)).into()),
        ([3..9, 5..11], false, 100_000, (&traces * 1e-6).into()),
    ] {
        let (pairing, subkey) =
            (Pairing::new(&Survey::of(&set, 1 << 30).unwrap(), windows), subkey(7, 400, masked));
        let (predicted, columns) =
            (predictions(&subkey, Level::Weight(255)), Columns { set: &set, pairing: Some(&pairing) });
        let is_constant = |pair: [usize; 2]| pair.contains(&5) || pair == [6, 6];
        let expected = |column, guess| match pairing.pair(column) {
            pair if is_constant(pair) => 0.0,
            [a, b] => pearson((&centred.column(a) * &centred.column(b)).view(), predicted.column(guess)),
        };
        let hypotheses = Hypotheses::Subkeys(vec![subkey], vec![Level::Weight(255)]);
        let resources = Resources { memory, device, ..Resources::default() };
        let course = hypotheses.courses(columns, &[200], resources).unwrap().remove(0);
        for (column, &found) in course.followed.iter().enumerate() {
            assert!((f64::from(found) - expected(column, 200)).abs() < 1e-5, "{:?}", pairing.pair(column));
        }
        let (peaks, coverage) = hypotheses.peaks(columns, resources).unwrap();
        assert_eq!(
            coverage.usable,
            (0..pairing.pairs()).filter(|&column| !is_constant(pairing.pair(column))).count()
        );
        for (guess, (strength, &column)) in peaks[0].strength.iter().zip(&peaks[0].column).enumerate() {
            assert!((strength.sqrt() - expected(column, guess).abs()).abs() < 1e-5);
        }
    }
}

fn templates_whiten_the_pooled_noise_about_the_classes_means(device: Processor) {
    let mut random = random(8);
    let labels: Vec<u8> = (0..3000).map(|_| random.random_range(0..9)).collect();
    let mut traces = Array2::from_shape_fn((3000, 150), |(row, at)| {
        normal(&mut random) + f64::from(labels[row] >> (at % 4))
    });
    traces.accumulate_axis_inplace(Axis(1), |&before, value| *value += 0.5 * before);
    let set = Batch::from(traces.mapv(|value| (2000.0 + 100.0 * value) as i16));
    let points: [Vec<usize>; 2] = [(5..145).collect(), vec![0, 7, 8, 30, 149]];
    let problems = points.each_ref().map(|points| Problem { points, labels: &labels, levels: &[0.0; 9] });
    let resources = Resources { memory: 1 << 20, device, ..Resources::default() };
    for Lda { points, centre, projection, means } in Lda::fit(&set, &problems, Some(4), resources).unwrap() {
        let noise = (set.to_f64().select(Axis(1), &points) - centre).dot(&projection)
            - means.select(Axis(0), &labels.iter().map(|&label| label.into()).collect::<Vec<_>>());
        let error = noise.t().dot(&noise) / (3000.0 - 9.0) - Array2::<f64>::eye(4);
        assert!(error.iter().all(|error| error.abs() < 1e-4), "{error}");
    }
}

#[test]
fn on_the_processor() {
    second_order_is_pearsons_r_with_each_centred_product(Processor::Cpu);
    templates_whiten_the_pooled_noise_about_the_classes_means(Processor::Cpu);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn on_cuda() {
    second_order_is_pearsons_r_with_each_centred_product(Processor::Cuda);
    templates_whiten_the_pooled_noise_about_the_classes_means(Processor::Cuda);
}
