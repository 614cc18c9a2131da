//! Devices against what their descriptions promise.

use ndarray::{Array1, Array2, ArrayView1, Axis, s};
use sidelight_simulate::*;
use sidelight_stats::distribution::{chi_square, normal};
use sidelight_targets::aes::{INVERSE_SBOX, SBOX};

fn samples(device: &Device) -> Array2<f64> {
    Simulation::new(device).unwrap().render(0..device.traces, 0..device.samples).to_f64()
}

/// Byte 0 at sample 0 and on, with no waveform and no quantisation.
fn plain(traces: usize, samples: usize) -> Device {
    Device { bytes: vec![0], width: 1, bits: 0, ..Device::quiet(traces, samples) }
}

fn correlation(a: ArrayView1<f64>, b: ArrayView1<f64>) -> f64 {
    (&a - a.mean().unwrap()).dot(&b) / (a.len() as f64 * a.std(0.0) * b.std(0.0))
}

/// Welch's t and Cohen's d between the groups.
fn contrast(device: &Device, scores: ArrayView1<f64>) -> (f64, f64) {
    let schedule = device.schedule();
    let [a, b] = [0, 1].map(|group| -> Array1<f64> {
        (0..device.traces).filter(|&row| schedule.group(row) == group).map(|row| scores[row]).collect()
    });
    let (difference, sizes) = (a.mean().unwrap() - b.mean().unwrap(), [a.len() as f64, b.len() as f64]);
    let pooled = (a.var(0.0) * sizes[0] + b.var(0.0) * sizes[1]) / device.traces as f64;
    (difference / (a.var(1.0) / sizes[0] + b.var(1.0) / sizes[1]).sqrt(), difference / pooled.sqrt())
}

#[test]
fn a_sample_does_not_depend_on_the_rectangle() {
    for (noise, bits, correlation_length) in
        [(Noise::Normal, 8, 1), (Noise::Heavy, 0, 7), (Noise::Skewed, 12, 3)]
    {
        let countermeasures =
            Device { masks: 2, shares: Shares::Sequential, shuffle: true, jitter: 9, ..Device::default() };
        let device = Device {
            traces: 40,
            noise,
            bits,
            correlation_length,
            drift: 1.0,
            plaintext_snr: 1.0,
            ..countermeasures
        };
        let (whole, capture) = (samples(&device), device.capture().unwrap());
        for (rows, columns) in [(3..4, 0..500), (17..40, 123..124), (0..9, 251..499)] {
            let part = capture.traces.read(rows.clone(), columns.clone()).unwrap().to_f64();
            assert_eq!(part, whole.slice(s![rows, columns]));
        }
        assert_ne!(whole, samples(&Device { seed: 1, ..device.clone() }));
        assert_eq!(device, serde_json::from_str(&serde_json::to_string(&device).unwrap()).unwrap());
    }
}

#[test]
fn noise_has_the_stated_moments_and_correlation() {
    for (noise, skew, beyond_four) in
        [(Noise::Normal, 0.0, 6.334e-5), (Noise::Heavy, 0.0, 3.573e-3), (Noise::Skewed, 1.414, 4.093e-3)]
    {
        let values = samples(&Device { noise, bits: 0, ..Device::quiet(4000, 1000) });
        assert!(values.mean().unwrap().abs() < 0.002 && (values.var(0.0) - 1.0).abs() < 0.006);
        assert!((values.powi(3).mean().unwrap() - skew).abs() < 0.06, "{noise:?}");
        let (far, expected) = (values.iter().filter(|x| x.abs() > 4.0).count() as f64, beyond_four * 4e6);
        assert!((far - expected).abs() < 4.0 * f64::sqrt(expected), "{noise:?}: {far}");
    }
    for length in [1, 10] {
        let values = samples(&Device { correlation_length: length, bits: 0, ..Device::quiet(100_000, 12) });
        for lag in 1..12 {
            let expected = (1.0 - lag as f64 / length as f64).max(0.0);
            assert!((correlation(values.column(0), values.column(lag)) - expected).abs() < 0.012);
        }
        assert!(correlation(values.slice(s![1.., 0]), values.slice(s![..-1, 0])).abs() < 0.012);
    }
}

#[test]
fn normal_noise_fills_every_bin_as_the_normal_law_does() {
    let mut counts = [0.0; 90];
    let values = samples(&Device { bits: 0, seed: 2, ..Device::quiet(5000, 2000) });
    values.iter().for_each(|z| counts[(10.0 * z + 45.0).clamp(0.0, 89.0) as usize] += 1.0);
    let below = |edge: usize| {
        if edge.is_multiple_of(90) { edge as f64 / 90.0 } else { normal::cdf(0.1 * edge as f64 - 4.5) }
    };
    let misfit = |bin: usize| {
        let expected = 1e7 * (below(bin + 1) - below(bin));
        (counts[bin] - expected).powi(2) / expected
    };
    assert!(chi_square::ln_sf((0..90).map(misfit).sum(), 89.0) > 0.001f64.ln());
}

#[test]
fn each_model_leaks_its_own_function_at_the_stated_snr() {
    let table: Vec<f64> = (0..256).map(|value| f64::from(value * 37 % 101)).collect();
    let base = Device { inputs: Inputs::Random, snr: 3.0, bytes: vec![5], ..plain(20_000, 1) };
    let check = |device: Device, model: &dyn Fn(u8, ArrayView1<u8>) -> f64| {
        let (capture, values) = (device.capture().unwrap(), samples(&device));
        let (plaintext, ciphertext) = (capture.plaintext.unwrap(), capture.ciphertext.unwrap());
        let expected = Array1::from_shape_fn(20_000, |row| {
            model(plaintext[[row, 5]] ^ NIST_KEY[5], ciphertext.row(row))
        });
        assert!((correlation(values.column(0), expected.view()).powi(2) - 0.75).abs() < 0.012, "{device:?}");
        assert!((values.var(0.0) - 4.0).abs() < 0.15);
    };
    let (sbox, weight) = (|input: u8| SBOX[usize::from(input)], |value: u8| f64::from(value.count_ones()));
    check(base.clone(), &|input, _| weight(sbox(input)));
    check(Device { leakage: Leakage::Transition, ..base.clone() }, &|input, _| weight(sbox(input) ^ input));
    let weights = (0..8).map(|bit| f64::from(1 << bit)).collect();
    check(Device { leakage: Leakage::Weighted, weights, ..base.clone() }, &|input, _| f64::from(sbox(input)));
    check(Device { leakage: Leakage::Table, table: table.clone(), ..base.clone() }, &|input, _| {
        table[usize::from(sbox(input))]
    });
    check(Device { snr: 0.0, plaintext_snr: 3.0, ..base.clone() }, &|input, _| weight(input ^ NIST_KEY[5]));
    // Byte 5 of the last round key, from FIPS 197.
    check(Device { round: Round::Last, ..base }, &|_, text| {
        weight(INVERSE_SBOX[usize::from(text[5] ^ 0xee)] ^ text[9])
    });
}

#[test]
fn masking_hides_the_moments_below_the_order_that_the_truth_names() {
    let flaws = [None, Some(Flaw::StuckMasks), Some(Flaw::Glitch), Some(Flaw::ShareTransition)];
    for (masks, flaw) in (1..=3).flat_map(|masks| flaws.map(|flaw| (masks, flaw))) {
        let weights = vec![1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0];
        let one_bit = Device { leakage: Leakage::Weighted, weights, snr: 20.0, ..plain(40_000, 1) };
        let device = Device { masks, flaw, flaw_strength: 0.5, ..one_bit };
        let (values, lowest) =
            (samples(&device), Simulation::new(&device).unwrap().truth()[0].order.unwrap());
        for order in 1..=lowest {
            let (t, _) = contrast(&device, values.column(0).powi(order as i32).view());
            assert!(
                if order < lowest { t.abs() < 4.0 } else { t.abs() > 8.0 },
                "{masks} {flaw:?} {order}: {t}"
            );
        }
    }
}

#[test]
fn shares_in_sequence_leak_only_together() {
    let device =
        Device { masks: 1, shares: Shares::Sequential, snr: 5.0, bytes: vec![1], ..plain(40_000, 2) };
    let (values, simulation) = (samples(&device), Simulation::new(&device).unwrap());
    for (column, order) in [(0, 1), (0, 2), (1, 1), (1, 2)] {
        assert!(contrast(&device, values.column(column).powi(order).view()).0.abs() < 4.0);
    }
    assert!(contrast(&device, (&values.column(0) * &values.column(1)).view()).0.abs() > 8.0);
    let masked = Array1::from_shape_fn(40_000, |row| {
        let mut mask = [0];
        simulation.masks(row, 1, &mut mask);
        f64::from((simulation.values(row)[1] ^ mask[0]).count_ones())
    });
    assert!(correlation(masked.view(), values.column(1)) > 0.9);
}

#[test]
fn the_truth_gives_every_effect_and_no_other_sample_leaks() {
    for inputs in [Inputs::FixedVsRandom, Inputs::FixedVsFixed] {
        let planted = vec![Planted { sample: 99, effect: -0.2 }];
        let device = Device {
            traces: 30_000,
            samples: 100,
            width: 2,
            share: 0.3,
            plaintext_snr: 0.5,
            inputs,
            planted,
            ..Device::default()
        };
        let (values, truth) = (samples(&device), Simulation::new(&device).unwrap().truth());
        for (sample, column) in values.axis_iter(Axis(1)).enumerate() {
            let expected = truth
                .iter()
                .find(|leak| leak.samples.contains(&sample))
                .map_or(0.0, |leak| leak.effect.unwrap());
            assert!((contrast(&device, column).1 - expected).abs() < 0.06, "{inputs:?} at {sample}");
        }
    }
}

#[test]
fn jitter_shuffling_drift_and_clipping_do_what_they_say() {
    let sharp = Device { snr: 1e8, pattern: 1e4, ..plain(200, 40) };
    let jittered = Device { jitter: 5, ..sharp.clone() };
    let (values, simulation) = (samples(&jittered), Simulation::new(&jittered).unwrap());
    let delays: Vec<usize> = (0..200).map(|row| simulation.delay(row)).collect();
    assert!((0..=5).all(|delay| delays.contains(&delay)));
    assert!((0..200).all(|row| (values[[row, delays[row] + 3]] - values[[0, delays[0] + 3]]).abs() < 10.0));

    let ordered = Device { bytes: (0..16).collect(), samples: 16, pattern: 0.0, ..sharp };
    let (before, after) = (samples(&ordered), samples(&Device { shuffle: true, ..ordered }));
    assert!((&before - &after).std(0.0) > 1e3 && (&before - &after).sum_axis(Axis(1)).std(0.0) < 1.0);

    let drifting = samples(&Device { drift: 3.0, bits: 0, ..Device::quiet(11, 10_000) });
    assert!(((&drifting.row(10) - &drifting.row(0)).mean().unwrap() - 3.0).abs() < 0.06);

    let coarse = samples(&Device { bits: 3, gain: Some(2.0), ..Device::quiet(100, 100) });
    let exact = samples(&Device { bits: 0, gain: Some(2.0), ..Device::quiet(100, 100) });
    assert_eq!(coarse, exact.mapv(|level| level.round_ties_even().clamp(-4.0, 3.0)));
}

#[test]
fn schedules_are_balanced_and_interleaved_at_random() {
    for traces in [2, 10, 257, 100_000] {
        let schedule = Device::quiet(traces, 1).schedule();
        assert_eq!((0..traces).map(|row| schedule.group(row)).sum::<usize>(), traces / 2);
    }
    // Wald and Wolfowitz: the changes of group among n traces have mean n/2 and variance near n/4.
    let changes = Array1::from_shape_fn(400, |seed| {
        let schedule = Device { seed: seed as u64, ..Device::quiet(1000, 1) }.schedule();
        (1..1000).filter(|&row| schedule.group(row) != schedule.group(row - 1)).count() as f64
    });
    assert!((changes.mean().unwrap() - 500.0).abs() < 3.0 && (changes.var(1.0) / 250.0 - 1.0).abs() < 0.25);
}

#[test]
fn impossible_devices_are_refused_by_name() {
    let base = Device::default;
    for (device, words) in [
        (Device { samples: 20, ..base() }, "need 48 samples"),
        (Device { snr: f64::NAN, ..base() }, "--snr"),
        (Device { traces: 1, ..base() }, "group empty"),
        (Device { bytes: vec![16], ..base() }, "--byte 16"),
        (Device { flaw: Some(Flaw::Glitch), ..base() }, "needs --masks"),
        (Device { leakage: Leakage::Table, table: vec![0.1; 256], ..base() }, "different signals"),
    ] {
        let error = device.capture().err().unwrap().to_string();
        assert!(error.contains(words), "{error}");
    }
}
