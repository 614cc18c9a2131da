//! Section 6 and Appendix A: higher orders.

use std::sync::Arc;

use sidelight_simulate::{Device, Inputs, Leakage, Simulation, stand_in_toggle_counts};
use sidelight_stats::distribution::normal;
use sidelight_stats::law::Law;
use sidelight_stats::power::Statistic;
use sidelight_stats::power::effect::Contrast;
use sidelight_traces::{Capture, Labels};

use super::exhibit::{Basis, Chart, Curve, Exhibit, Mark, Value, decades, evenly};
use crate::evaluate::{Correction, Orders, Run, TestName, evaluate_capture};
use crate::plan::normality::convergence;
use crate::{Context, Result};

/// Figure 8's device, its level, and the campaigns that check its curves.
const SHARES: usize = 3;
const SNR: f64 = 10.0;
const LEVEL: f64 = 1e-5;
const CHECKED_TRACES: usize = 100_000;
const CHECKS: u64 = 10;

pub(super) fn figure_8(own: Option<&[f64]>, seed: u64, context: &Context) -> Result<Exhibit> {
    let table = own.map_or_else(|| stand_in_toggle_counts().into(), <[f64]>::to_vec);
    let found = detections(&table, seed, context)?;
    let contrasts = [0, 1].map(|bit| Contrast::of_table(&table, bit, SHARES, SNR));
    let power = |traces: f64, effect: f64| Statistic::PLAIN.power(traces, effect, LEVEL);
    // Rounding leaves about 1e-16 where masking leaves nothing.
    let tidy = |effect: f64| Value::alone(if effect < 1e-12 { 0.0 } else { effect });
    let row = |order: usize| {
        let cells = |bit: usize| {
            let (classic, score) = (contrasts[bit].on_power(order).0, contrasts[bit].on_score(order).0);
            [
                tidy(classic),
                tidy(score),
                Value::alone(power(CHECKED_TRACES as f64, score)),
                Value::alone(found[bit][order - 1]),
            ]
        };
        (order, [cells(0), cells(1)].concat())
    };
    let chart = |bit: usize| {
        let curve = |order: usize| {
            let effect = contrasts[bit].on_power(order).0;
            Curve::of(format!("order {order}"), &decades(3.0, 8.0, 50), |traces| power(traces, effect))
        };
        Chart::new(format!("Bit {}", bit + 1), ["traces", "detection rate"], (1..=8).map(curve)).logarithmic()
    };
    let best = |bit: usize| {
        (1..=8)
            .max_by(|&a, &b| contrasts[bit].on_power(a).0.total_cmp(&contrasts[bit].on_power(b).0))
            .unwrap_or(0)
    };
    let silent = (1..=8)
        .take_while(|&order| contrasts.iter().all(|contrast| contrast.on_power(order).0 < 1e-12))
        .count();
    let remark = "A twice-masked S-box output leaks beside its masks by a table, at SNR 10. The paper's toggle counts are not public, and our stand-in \
        is built to show its lesson, not its curves. Curves are the power of the plain moments at α = 0.00001, from their exact effect sizes. `detect` compares scores \
        instead: the table sets its predicted power with 100,000 traces beside the rate at which it found the leak in 10 simulated captures.";
    let header = [
        "order",
        "bit 1: d, plain",
        "d, score",
        "predicted",
        "found",
        "bit 2: d, plain",
        "d, score",
        "predicted",
        "found",
    ];
    Ok(Exhibit::new(
        "Figure 8",
        "The best order and bit are not the obvious ones",
        own.map_or(Basis::StandIn, |_| Basis::Own),
        remark,
    )
    .values([
        ("orders that are silent", Value::matching(silent as f64, "2")),
        ("best order for bit 1", Value::beside(best(0) as f64, "8")),
        ("best order for bit 2", Value::beside(best(1) as f64, "6")),
    ])
    .grid(&header, (1..=8).map(row))
    .charts([0, 1].map(chart)))
}

/// For each of the two bits and each order, the share of simulated captures in which `detect` finds the leak.
fn detections(table: &[f64], seed: u64, context: &Context) -> Result<[[f64; 8]; 2]> {
    let run = Run {
        tests: vec![TestName::T],
        order: Some(Orders(1..=8)),
        correction: Some(Correction::None),
        alpha: LEVEL,
        keep_repeats: true,
        ..Run::default()
    };
    let leaky = Device {
        leakage: Leakage::Table,
        table: table.into(),
        masks: SHARES - 1,
        snr: SNR,
        bytes: vec![0],
        width: 1,
        ..Device::quiet(CHECKED_TRACES, 1)
    };
    let mut found = [[0.0; 8]; 2];
    for check in 0..CHECKS {
        let simulation = Arc::new(Simulation::new(&Device {
            inputs: Inputs::Random,
            bits: 12,
            seed: seed.rotate_left(32) ^ check,
            ..leaky.clone()
        })?);
        let values: Vec<u8> = (0..CHECKED_TRACES).map(|row| simulation.values(row)[0]).collect();
        let traces = simulation.render(0..CHECKED_TRACES, 0..1);
        for (bit, found) in found.iter_mut().enumerate() {
            let labels = Labels::from_numbers("bit", values.iter().map(|value| f64::from(value >> bit & 1)))?;
            let capture = Capture { labels: vec![labels], ..Capture::new(traces.clone()) };
            for test in evaluate_capture(&capture, &run, context)?.tests {
                found[test.order - 1] += test.leaks.len() as f64;
            }
        }
    }
    Ok(found.map(|counts| counts.map(|count| count / CHECKS as f64)))
}

pub(super) fn figure_12() -> Exhibit {
    let chart = |(title, powers): (&str, [i32; 3])| {
        let curve = |power: i32| {
            let (root, is_even) = (1.0 / f64::from(power), power % 2 == 0);
            let sides = move |y: f64| if is_even { 1.0 + y.signum() } else { 1.0 };
            let density = |y: f64| {
                sides(y) * root * y.abs().powf(root - 1.0) * normal::ln_pdf(y.abs().powf(root)).exp()
            };
            Curve::of(format!("m = {power}"), &evenly(-2.95, 2.95, 59), density)
        };
        Chart::new(title, ["value", "density"], powers.map(curve))
    };
    Exhibit::new(
        "Figure 12",
        "Powers of a normal variable",
        Basis::Paper,
        "From m = 2 the density is infinite at zero.",
    )
    .charts([("Odd powers", [1, 3, 5]), ("Even powers", [2, 4, 6])].map(chart))
}

pub(super) fn table_5() -> Exhibit {
    let printed = [
        "0 1 0 3 0 15 0 105",
        "1 2 3 15 96 755 6.98e3 7.44e4",
        "0 15 0 46 0 1.02e4 0 6.25e6",
        "3 96 10 207 6.92e3 3.44e5 2.39e7 2.2e9",
        "0 945 0 733 0 7.34e6 0 4.01e11",
        "15 1.02e4 33 3.04e3 5.91e5 2.1e8 1.23e11 1.11e14",
    ];
    let row = |(power, printed): (i32, &'static str)| {
        let law = Law::normal().map(|z| z.powi(power));
        let moments = [law.mean(), law.variance()]
            .into_iter()
            .chain((3..=8).map(|order| law.standardised_moment(order)));
        // The moments that symmetry makes zero come out as rounding error.
        let value =
            |(moment, text): (f64, &'static str)| Value::matching((moment * 1e4).round() / 1e4 + 0.0, text);
        (power, moments.zip(printed.split(' ')).map(value).collect())
    };
    Exhibit::new(
        "Table 5",
        "Moments of the powers of a normal variable",
        Basis::Paper,
        "From the third on, the moments are standardised.",
    )
    .grid(
        &["m", "mean", "variance", "skewness", "kurtosis", "5th", "6th", "7th", "8th"],
        (1..).zip(printed).map(row),
    )
}

pub(super) fn figure_13(seed: u64) -> Exhibit {
    let sizes = decades(1.0, 6.0, 10);
    let study = |power: i32| {
        let law = Law::normal().map(|z| z.powi(power));
        (power, Vec::from_iter(sizes.iter().map(|&traces| convergence(&law, traces as u64, seed))))
    };
    let studies = [2, 3, 4, 5].map(study);
    let at_10_000 = |(power, study): &(i32, Vec<crate::plan::Convergence>)| {
        let printed = if *power < 4 { "about 0.05" } else { "not yet 0.05" };
        (
            *power,
            study
                .iter()
                .filter(|at| at.traces == 10_000)
                .flat_map(|at| [Value::beside(at.rejection_rate, printed), Value::alone(at.tail_ratio)])
                .collect(),
        )
    };
    let curves = studies.iter().map(|(power, study)| {
        Curve::new(
            format!("m = {power}"),
            Mark::Line,
            study.iter().map(|at| (at.traces as f64, at.rejection_rate)),
        )
    });
    let remark = "Shapiro–Wilk at the 5% level, in 1,000 experiments of 1,000 means. The test ignores scale, so one chart stands for every standard deviation. \
        The last column is ours: the chance of a mean beyond 4.5 standard errors, over the normal one.";
    Exhibit::new("Figure 13", "How fast the mean of a power becomes normal", Basis::Paper, remark)
        .grid(&["m", "rejection rate at 10,000 traces", "far tail ÷ normal"], studies.iter().map(at_10_000))
        .charts([Chart::new("Rejections of normality", ["traces in the mean", "rejection rate"], curves)
            .logarithmic()])
}
