//! Campaigns that are fed in batches, and merged from parts.

use ndarray::Array2;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use sidelight::Context;
use sidelight::evaluate::{
    Evaluation, Goal, Obstacle, Orders, Run, State, TestName, Verdict, evaluate_capture,
};
use sidelight::traces::{Batch, Capture, Labels};
use sidelight_simulate::Device;

/// Labels from `class`, and samples from `sample`, which gets the row, the column, the class and a uniform draw.
fn capture(
    seed: u64,
    shape: (usize, usize),
    class: impl Fn(usize, f64) -> f64,
    sample: impl Fn(usize, usize, f64, f64) -> f64,
) -> Capture<'static> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let classes: Vec<f64> = (0..shape.0).map(|row| class(row, random.random()).floor()).collect();
    let traces =
        Array2::from_shape_fn(shape, |(row, at)| sample(row, at, classes[row], random.random()) as i16);
    let labels = vec![Labels::from_numbers("labels", classes.into_iter()).unwrap()];
    Capture { labels, ..Capture::new(Batch::from(traces)) }
}

fn two_groups(_: usize, draw: f64) -> f64 {
    2.0 * draw
}

/// Noise with a deviation of 100.
fn noise(draw: f64) -> f64 {
    346.0 * draw
}

fn fed(run: &Run, capture: &Capture, batch: usize) -> State {
    let (mut state, traces) = (State::new(run).unwrap(), capture.traces.traces());
    for first in (0..traces).step_by(batch) {
        state.update(&capture.rows(first..traces.min(first + batch)), &Context::default()).unwrap();
    }
    state
}

/// The states of a capture's parts, each sent as bytes.
fn parts(run: &Run, capture: &Capture, rows: usize) -> Vec<State> {
    let part = |first| fed(run, &capture.rows(first..first + rows), rows).to_bytes().unwrap();
    (0..capture.traces.traces()).step_by(rows).map(|first| State::from_bytes(&part(first)).unwrap()).collect()
}

fn merged(states: Vec<State>) -> State {
    let merge = |mut all: State, part| {
        all.merge(part).unwrap();
        all
    };
    states.into_iter().reduce(merge).unwrap()
}

fn verdict(mut state: State) -> Evaluation {
    state.evaluate(&Context::default()).unwrap()
}

fn assert_close(ours: &Evaluation, theirs: &Evaluation) {
    assert_eq!((ours.traces, ours.tests.len()), (theirs.traces, theirs.tests.len()));
    for (ours, theirs) in ours.tests.iter().zip(&theirs.tests) {
        assert!(!ours.statistic.is_empty() && ours.leaks == theirs.leaks);
        assert!(
            ours.statistic.iter().zip(&theirs.statistic).all(|(a, b)| (a - b).abs() < 1e-8 * (1.0 + b.abs()))
        );
    }
}

#[test]
fn batches_of_any_size_give_the_whole_captures_statistics() {
    let leak = |_, at, class: f64, draw| noise(draw) + if at == 3 { 60.0 * (class % 2.0) } else { 0.0 };
    for classes in [2.0, 12.0] {
        let capture = capture(1, (3000, 40), |_, draw| classes * draw, leak);
        let run = Run { order: Some(Orders(1..=3)), curves: true, ..Run::default() };
        let whole = evaluate_capture(&capture, &run, &Context::default()).unwrap();
        assert_eq!(whole.verdict, Verdict::Leak);
        for batch in [1, 700, 3000] {
            assert_close(&verdict(fed(&run, &capture, batch)), &whole);
        }
        // Parts of three traces lack classes, or have one only.
        let run = Run { tests: vec![if classes > 2.0 { TestName::Anova } else { TestName::T }], ..run };
        let mut states = parts(&run, &capture.rows(0..30), 3);
        states.extend([State::new(&run).unwrap(), fed(&run, &capture.rows(30..3000), 999)]);
        assert_close(&verdict(merged(states)), &whole);
    }
}

#[test]
fn integer_sums_merge_exactly_in_any_order() {
    // The squares of the parts that lie far from the pivot pass 2⁵³, where doubles round.
    let far =
        |row, _, _, draw: f64| if row < 100_000 { -32768.0 + 999.0 * draw } else { 32767.0 - 999.0 * draw };
    let (capture, run) =
        (capture(2, (5_000_000, 1), two_groups, far), Run { curves: true, ..Run::default() });
    let (mut states, mut random) = (parts(&run, &capture, 100_000), Xoshiro256PlusPlus::seed_from_u64(0));
    let in_order = verdict(merged(states.clone())).tests.remove(0).statistic;
    for _ in 0..4 {
        states.shuffle(&mut random);
        let tree = merged(states.chunks(7).map(|branch| merged(branch.to_vec())).collect());
        assert_eq!(verdict(tree).tests[0].statistic, in_order);
    }
}

#[test]
fn a_state_does_not_grow_and_refuses_a_part_twice() {
    let (capture, run) = (capture(3, (60_000, 200), two_groups, |_, _, _, draw| noise(draw)), Run::default());
    let states = parts(&run, &capture, 100);
    let size = |count: usize| merged(states[..count].to_vec()).to_bytes().unwrap().len();
    assert!(size(600) < size(300) + 500 && size(600) < 55_000);
    let mut all = merged(states[..100].to_vec());
    for again in [states[7].clone(), fed(&run, &capture.rows(9_500..12_000), 2500)] {
        assert!(all.merge(again).unwrap_err().to_string().contains("counted already"));
    }
    assert_eq!(all.traces(), 10_000);
}

#[test]
fn coarse_traces_that_repeat_by_chance_are_not_refused() {
    for levels in [2.0, 6.0, 20.0] {
        let capture = capture(4, (20_000, 4), two_groups, |_, _, _, draw| 1.0 + levels * draw);
        let states = parts(&Run::default(), &capture, 500);
        assert_eq!(merged(states.chunks(8).map(|branch| merged(branch.to_vec())).collect()).traces(), 20_000);
    }
}

#[test]
fn a_watched_campaign_holds_its_error_rate_and_stops_with_a_verdict() {
    let (run, context) = (Run { effect: 0.2, ..Run::default() }, Context::default());
    let watch = |seed, shift: f64| {
        let capture = capture(seed, (8000, 3), two_groups, |_, at, class, draw| {
            noise(draw) + shift * class * f64::from(at == 1)
        });
        let mut state = State::new(&run).unwrap();
        for first in (0..8000).step_by(100) {
            state.update(&capture.rows(first..first + 100), &context).unwrap();
            if state.should_stop(&context).unwrap() {
                break;
            }
        }
        let result = verdict(state);
        assert!(result.stopping.unwrap().early && result.run.stop_early);
        result.verdict == Verdict::Leak
    };
    assert!((0..100).filter(|&seed| watch(seed, 0.0)).count() <= 8);
    assert!((100..200).filter(|&seed| watch(seed, 20.0)).count() >= 90);
}

#[test]
fn going_on_after_a_look_brings_the_stopping_boundary() {
    let (capture, context) =
        (capture(5, (2000, 5), two_groups, |_, _, _, draw| noise(draw)), Context::default());
    let mut state = fed(&Run { effect: 0.1, ..Run::default() }, &capture.rows(0..1000), 100);
    let first = state.evaluate(&context).unwrap();
    let mut state = State::from_bytes(&state.to_bytes().unwrap()).unwrap();
    state.update(&capture.rows(1000..2000), &context).unwrap();
    let second = verdict(state);
    assert!(!first.run.stop_early && second.run.stop_early && second.family.level < first.family.level / 5.0);
}

#[test]
fn drift_is_no_leak_within_parts_or_between_them() {
    let sorted = |row, _| f64::from(row >= 4000);
    let (capture, run) =
        (capture(6, (8000, 30), sorted, |row, _, _, draw| noise(draw) + row as f64 / 200.0), Run::default());
    for rows in [8000, 500] {
        let result = verdict(merged(parts(&run, &capture, rows)));
        assert!(result.verdict == Verdict::Inconclusive && result.obstacles.contains(&Obstacle::Drift));
        assert!(!result.health.groups[0].interleaved);
    }
}

#[test]
fn captures_of_nearly_one_group_each_give_little_assurance() {
    let run = Run { effect: 0.3, ..Run::default() };
    let rig = |seed, share| {
        let leak = |_, _, class, draw| noise(draw) + 30.0 * class;
        fed(&run, &capture(seed, (2000, 5), |_, draw| f64::from(draw < share), leak), 2000)
    };
    let mut state = rig(7, 0.005);
    state.join(rig(8, 0.995)).unwrap();
    assert_eq!(verdict(state).verdict, Verdict::Inconclusive);
}

#[test]
fn a_plaintext_that_shows_only_over_many_parts_is_no_leak_but_a_secret_is() {
    let device = Device {
        traces: 20_000,
        samples: 60,
        bytes: vec![0],
        masks: 1,
        plaintext_snr: 0.02,
        ..Device::default()
    };
    let result = verdict(merged(parts(&Run::default(), &device.capture().unwrap(), 200)));
    assert!(result.verdict != Verdict::Leak && !result.public_regions.is_empty());
    assert!(result.not_tested[0].contains("although the key was given"));
    let unmasked = Device { masks: 0, ..device }.capture().unwrap();
    assert_eq!(verdict(merged(parts(&Run::default(), &unmasked, 200))).verdict, Verdict::Leak);
}

#[test]
fn what_sums_cannot_test_is_refused() {
    for run in [
        Run { goal: Goal::Security, ..Run::default() },
        Run { tests: vec![TestName::Ks], ..Run::default() },
        Run { bytes: vec![0], ..Run::default() },
    ] {
        assert!(State::new(&run).unwrap_err().to_string().contains("needs the whole capture"));
    }
    let one_group = capture(9, (500, 5), |_, _| 1.0, |_, _, _, draw| noise(draw));
    let refusal = fed(&Run::default(), &one_group, 100).evaluate(&Context::default()).unwrap_err();
    assert!(refusal.to_string().contains("only one group"));
}
