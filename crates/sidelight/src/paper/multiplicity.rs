//! Sections 4 and 5, and Appendix B: the t-test's power, alone and among many.

use sidelight_stats::correction::Correction;
use sidelight_stats::distribution::normal;
use sidelight_stats::power::{Draws, Family, Notion, Rates, Statistic, critical_z};
use sidelight_stats::root;

use super::exhibit::{Basis, Chart, Curve, Exhibit, Mark, Value, decades, evenly};
use super::{EFFECT, LEAKS, LEVELS, POINTS};
use crate::Result;
use crate::plan::dependence::Dependence;

const T: Statistic = Statistic::PLAIN;
const POWER: [&str; 2] = ["traces", "power"];
const NOTIONS: [Notion; 3] = [Notion::Individual, Notion::Complete, Notion::AtLeast(1)];

fn family(points: usize, leaks: usize, correction: Correction, alpha: f64) -> Family {
    Family { points, leaks, correction, alpha, notion: Notion::Individual }
}

fn traces_for(family: Family, power: f64) -> f64 {
    root::positive(|traces| family.closed_form(T, traces, EFFECT).power - power, 1e4, 1e-9)
}

fn power_curve(name: impl ToString, family: Family, most_traces: f64) -> Curve {
    Curve::of(name, &evenly(0.0, most_traces, 80), |traces| family.closed_form(T, traces, EFFECT).power)
}

pub(super) fn table_2() -> Exhibit {
    let printed = [
        (0.05, "0.721 0.228 0.072 0.023 0.007"),
        (0.01, "0.980 0.310 0.098 0.031 0.010"),
        (1e-5, "1.736 0.549 0.174 0.055 0.017"),
    ];
    let row = |(alpha, printed): (f64, &'static str)| {
        let effect =
            |traces| root::positive(|effect| T.power(traces, effect, alpha) - (1.0 - alpha), 1.0, 1e-9);
        (
            alpha,
            decades(2.0, 6.0, 4)
                .into_iter()
                .zip(printed.split(' '))
                .map(|(traces, text)| Value::matching(effect(traces), text))
                .collect(),
        )
    };
    Exhibit::new(
        "Table 2",
        "Effects detectable with balanced errors",
        Basis::Paper,
        "Cohen's d that is found with power 1 − α.",
    )
    .grid(&["α", "100 traces", "1,000", "10,000", "100,000", "1,000,000"], printed.map(row))
}

pub(super) fn figure_4() -> Exhibit {
    let rate = |points: f64, correction, alpha| {
        family(points as usize, 0, correction, alpha).closed_form(T, 0.0, 0.0).error_rate
    };
    let chart = |(alpha, digits): (f64, f64)| {
        let points = decades(0.0, digits, 100);
        let once = |points, alpha| rate(points, Correction::None, alpha);
        let curves = [
            Curve::of("one experiment", &points, |points| once(points, alpha)),
            Curve::of("both of two", &points, |points| once(points, alpha).powi(2)),
            Curve::of("both, same sign", &points, |points| once(points, alpha) * once(points, alpha / 2.0)),
            Curve::of("both, same sign and place", &points, |points| rate(points, Correction::Tvla, alpha)),
        ];
        Chart::new(format!("α = {alpha} for each test"), ["points", "chance of a false alarm"], curves)
            .logarithmic()
    };
    let threshold = Correction::Tvla.first_level(0.05, 1);
    let overall = [1e3, 1e4, 1e5, 1e6].into_iter().zip(["0.0068", "0.0661", "0.4957", "0.9987"]);
    let overall =
        overall.map(|(points, text)| Value::matching(rate(points, Correction::None, threshold), text));
    let remark = "Section 5 quotes its overall rates from other work. Three of them differ from 1 − (1 − α)ⁿ at the α of |t| > 4.5.";
    Exhibit::new("Figure 4", "False alarms as traces get longer", Basis::Paper, remark)
        .grid(&["points", "1,000", "10,000", "100,000", "1,000,000"], [("any |t| > 4.5", overall.collect())])
        .values([
            ("α of |t| > 4.5", Value::beside(threshold, "≈ 0.00001")),
            (
                "coinciding alarm, α = 0.05, 600 points",
                Value::beside(rate(600.0, Correction::Tvla, 0.05), "over a half"),
            ),
        ])
        .charts([(0.05, 4.0), (1e-5, 12.0)].map(chart))
}

pub(super) fn figure_5() -> Exhibit {
    let chart = |(alpha, lengths): (f64, [usize; 3])| {
        let plain = [("one experiment", Correction::None), ("repeated", Correction::Tvla)];
        let plain = plain.map(|(name, correction)| power_curve(name, family(1, 1, correction, alpha), 2.5e5));
        let corrected = lengths.map(|points| {
            power_curve(
                format!("Bonferroni, {points:e} points"),
                family(points, 1, Correction::Bonferroni, alpha),
                2.5e5,
            )
        });
        Chart::new(format!("α = {alpha}"), POWER, plain.into_iter().chain(corrected))
    };
    let row = |(alpha, [total, repeated]): (f64, [&'static str; 2])| {
        let traces = traces_for(Family::single(alpha), 0.8);
        let twice = traces_for(family(1, 1, Correction::Tvla, alpha), 0.8) / traces;
        (
            alpha,
            vec![
                Value::beside(traces, total),
                Value::matching(T.repeated_power(traces, EFFECT, alpha), repeated),
                Value::beside(twice, "over 2"),
            ],
        )
    };
    Exhibit::new(
        "Figure 5",
        "What repeating the experiment costs",
        Basis::Paper,
        "Power against d = 0.04, by the traces of both halves together.",
    )
    .grid(
        &["α", "traces for power 0.8", "power of a repeat with those", "traces for a repeat ÷ those"],
        [(0.05, ["≈ 20,000", "0.26"]), (1e-5, ["≈ 70,000", "0.06"])].map(row),
    )
    .charts([(0.05, [100, 1000, 10_000]), (1e-5, [100, 100_000, 100_000_000])].map(chart))
}

pub(super) fn figure_6() -> Exhibit {
    let under = |alpha, notion| Family { notion, ..family(12_000, LEAKS, Correction::Tvla, alpha) };
    let notions = [
        ("individual", NOTIONS[0]),
        ("complete", NOTIONS[1]),
        ("1-minimal", NOTIONS[2]),
        ("10-minimal", Notion::AtLeast(10)),
    ];
    let chart = |alpha: f64| {
        let most = 1.2 * traces_for(under(alpha, Notion::Complete), 0.95);
        Chart::new(
            format!("α = {alpha}"),
            POWER,
            notions.map(|(name, notion)| power_curve(name, under(alpha, notion), most)),
        )
    };
    let row = |(alpha, printed)| {
        let [all, any] =
            [Notion::Complete, Notion::AtLeast(1)].map(|notion| traces_for(under(alpha, notion), 0.95));
        (alpha, vec![Value::alone(all), Value::alone(any), Value::matching(all / any, printed)])
    };
    Exhibit::new(
        "Figure 6",
        "Notions of power under TVLA's repeat",
        Basis::Paper,
        "30 independent leaks of d = 0.04 among 12,000 points.",
    )
    .grid(
        &["α", "traces for complete power 0.95", "for 1-minimal", "ratio"],
        [(0.05, "12"), (1e-5, "4")].map(row),
    )
    .charts(LEVELS.map(chart))
}

type Rate = fn(&Rates) -> f64;

/// Where a simulated power reaches 0.95. Its normal quantile is nearly straight in √traces.
fn crossing(curve: &[(f64, Rates)], rate: Rate) -> f64 {
    let quantile = |power: f64| normal::isf_ln((1.0 - power).clamp(1e-4, 1.0 - 1e-4).ln());
    let Some([low, high]) = curve.array_windows().find(|[_, high]| rate(&high.1) >= 0.95) else {
        return f64::NAN;
    };
    let part = (quantile(0.95) - quantile(rate(&low.1))) / (quantile(rate(&high.1)) - quantile(rate(&low.1)));
    (low.0.sqrt() + part * (high.0.sqrt() - low.0.sqrt())).powi(2)
}

pub(super) fn figure_7(seed: u64) -> Result<Exhibit> {
    use Correction::{Bh, Bonferroni, Holm, MaxT, None, Sidak, Tvla};
    let methods = LEVELS
        .into_iter()
        .flat_map(|alpha| [None, Bonferroni, Sidak, Holm, Bh, Tvla].map(|correction| (correction, alpha)));
    let families: Vec<Family> = methods
        .chain([(MaxT, 0.05)])
        .map(|(correction, alpha)| family(POINTS, LEAKS, correction, alpha))
        .collect();
    let noise = Dependence::triangular(POINTS, 10, seed)?;
    let draws =
        Draws::dependent(&families, &Vec::from_iter(685..685 + LEAKS), 5000, &|rows| noise.rows(rows));
    let sizes = Vec::from_iter(evenly(0.0, 520.0, 26).into_iter().map(|root| root * root));
    let curve = |family: &Family| {
        Vec::from_iter(sizes.iter().map(|&traces| (traces, draws.rates(family, T, traces, EFFECT))))
    };
    let curves: Vec<_> = families.iter().map(curve).collect();

    let name = |family: &Family| format!("{}, α = {}", family.correction.title(), family.alpha);
    let rates: [(&str, Rate); 5] = [
        ("Individual power", |rates| rates.individual),
        ("Complete power", |rates| rates.complete),
        ("1-minimal power", |rates| rates.minimal),
        ("Chance of any false alarm", |rates| rates.error_rate),
        ("False discovery rate", |rates| rates.false_discovery_rate),
    ];
    let drawn = [(None, 0.05), (Bonferroni, 0.05), (Bh, 0.05), (None, 1e-5), (Tvla, 1e-5)];
    let drawn = drawn.map(|method| {
        families.iter().take_while(|family| (family.correction, family.alpha) != method).count()
    });
    let chart = |(title, rate): (&str, Rate)| {
        let line = |method: usize| {
            Curve::new(
                name(&families[method]),
                Mark::Line,
                curves[method].iter().map(|(traces, rates)| (*traces, rate(rates))),
            )
        };
        Chart::new(title, ["traces", "probability"], drawn.map(line))
    };
    let needed = |method: usize| [0, 1, 2].map(|notion| crossing(&curves[method], rates[notion].1));
    let simulated =
        (0..families.len()).map(|method| (name(&families[method]), needed(method).map(Value::alone).into()));
    let independent = families.iter().filter(|family| family.has_one_level());
    let independent = independent.map(|family| {
        (
            name(family),
            NOTIONS.map(|notion| Value::alone(traces_for(Family { notion, ..*family }, 0.95))).into(),
        )
    });
    let [plain, bonferroni, bh, strict, repeated] = drawn.map(needed);
    let settled = |method: usize| curves[drawn[method]][sizes.len() - 1].1;
    let remark = "5,000 draws of 1,400 statistics, 30 of which leak with d = 0.04. The ARM traces' covariance is not public: in its place, correlation \
        falls linearly to zero over 10 samples and the leaks are adjacent. The 1-minimal figures depend most on that choice.";
    Ok(Exhibit::new("Figure 7", "Power and errors under each correction", Basis::StandIn, remark)
        .values([
            ("individual: Bonferroni ÷ none", Value::beside(bonferroni[0] / plain[0], "2.5")),
            ("individual: Benjamini–Hochberg ÷ none", Value::beside(bh[0] / plain[0], "under 2")),
            ("individual: repeated ÷ once, α = 0.00001", Value::beside(repeated[0] / strict[0], "over 2")),
            ("no correction: complete ÷ individual", Value::beside(plain[1] / plain[0], "nearly 2")),
            ("complete: Bonferroni ÷ none", Value::beside(bonferroni[1] / plain[1], "2")),
            ("complete: Benjamini–Hochberg ÷ none", Value::beside(bh[1] / plain[1], "1.5")),
            ("1-minimal: traces with no correction", Value::beside(plain[2], "just over 3,500")),
            ("1-minimal: Bonferroni ÷ none", Value::beside(bonferroni[2] / plain[2], "about 9")),
            ("any false alarm, Benjamini–Hochberg", Value::beside(settled(2).error_rate, "about 0.75")),
            (
                "false discovery rate, no correction",
                Value::beside(settled(0).false_discovery_rate, "around 0.75"),
            ),
        ])
        .grid(&["traces for power 0.95, simulated", "individual", "complete", "1-minimal"], simulated)
        .grid(
            &["the same for independent points, in closed form", "individual", "complete", "1-minimal"],
            independent,
        )
        .charts(rates.map(chart)))
}

pub(super) fn figure_14() -> Exhibit {
    let (z, critical) = (evenly(-4.0, 7.0, 220), critical_z(0.05));
    let shift = sidelight_stats::power::noncentrality_for(critical, 0.8);
    let density = |name, mean: f64| Curve::of(name, &z, |z| normal::ln_pdf(z - mean).exp());
    let area = |name, mean: f64, rejected: bool| {
        let inside = z.iter().filter(|z| (z.abs() > critical) == rejected);
        Curve::new(name, Mark::Bars, inside.map(|&z| (z, normal::ln_pdf(z - mean).exp())))
    };
    let curves = [
        area("α: false alarms", 0.0, true),
        area("β: misses", shift, false),
        density("no leak", 0.0),
        density("leak", shift),
    ];
    Exhibit::new("Figure 14", "The two kinds of error", Basis::Paper, "Drawn for α = 0.05 and power 0.8.")
        .charts([Chart::new("The statistic's law", ["statistic", "density"], curves)])
}
