//! The view of `plan`.

use sidelight::evaluate::{Correction, TestName};
use sidelight::plan::{Analysis, Convergence, Method, Normality, Notion, Planned, Point, Rates, Unknown};

use crate::number::{count, percent, plural, real, significant};
use crate::{Axis, Document, Figure, Section, Series, Table, Tone, View};

impl View for Planned {
    fn document(&self) -> Document<'_> {
        let traces = format!("{} traces", count(self.traces));
        let headline = match (&self.analysis, &self.normality) {
            (Some(analysis), _) => headline(self, analysis, &traces),
            (None, Some(normality)) => finding(normality),
            (None, None) => format!("Wrote a schedule of {traces}"),
        };
        let schedule = self.schedule.as_ref().map(|path| {
            let labels = "label 0 is the fixed plaintext, 1 a random one";
            Section::new("Schedule")
                .paragraph(format!("{}: {traces} in random order; {labels}.", path.display()))
        });
        Document::new("Campaign plan")
            .headline(Tone::Neutral, headline)
            .sections(
                self.analysis.iter().flat_map(|analysis| [summary(self, analysis), curves(self, analysis)]),
            )
            .sections(self.normality.as_ref().map(|normality| study(normality, self.analysis.is_some())))
            .sections(schedule)
            .section(Section::new("Notes").list(&self.notes))
    }
}

fn symbol(plan: &Planned) -> &'static str {
    match plan.run.test {
        TestName::Hotelling if plan.run.leaking_samples.is_none() => "D",
        TestName::Anova => "f",
        _ => "d",
    }
}

fn headline(plan: &Planned, analysis: &Analysis, traces: &str) -> String {
    let size = analysis
        .effect
        .map_or("in this device".to_owned(), |effect| format!("of {} = {}", symbol(plan), real(effect)));
    let (leaks, power) = (analysis.family.leaks, percent(analysis.power));
    let what = match analysis.family.notion {
        _ if leaks == 1 => format!("a leak {size}"),
        Notion::Individual => format!("any given one of {leaks} leaks {size}"),
        Notion::Complete => format!("all {leaks} leaks {size}"),
        Notion::AtLeast(found) => format!("at least {found} of {leaks} leaks {size}"),
    };
    match analysis.solved {
        Unknown::Traces => format!("Capture {traces} to find {what} with power {power}"),
        Unknown::Effect => format!("{traces} find {what} with power {power}"),
        Unknown::Power => format!("Power is {power} to find {what} with {traces}"),
        Unknown::Alpha => format!("At α = {}, {traces} find {what} with power {power}", real(analysis.alpha)),
    }
}

fn summary<'a>(plan: &Planned, analysis: &Analysis) -> Section<'a> {
    let (family, rates, run) = (&analysis.family, &analysis.rates, &plan.run);
    let with_error = |rate: f64, error: Option<f64>| match error.filter(|&error| error > 0.0) {
        Some(error) => format!("{} ± {}", percent(rate), percent(error)),
        None => percent(rate),
    };
    let method = match analysis.method {
        Method::ClosedForm => "closed form".to_owned(),
        Method::Porter => format!("Porter's simulation, {} draws", count(run.draws)),
        Method::Trial => format!("`detect` on {} simulated captures of each size", count(run.runs)),
        Method::Like => "the verdict's own formula".to_owned(),
    };
    let error = analysis.standard_error.map(|error| match analysis.solved {
        Unknown::Traces => format!("± {} traces", significant(error, 2)),
        Unknown::Power => format!("± {} in power", percent(error)),
        Unknown::Effect => format!("± {} in {}", significant(error, 2), symbol(plan)),
        Unknown::Alpha => format!("± {} in α", significant(error, 2)),
    });
    let corrected = match (family.hypotheses, family.correction) {
        (tests, _) if run.stop_early || run.two_stage.is_some() => {
            let rule = if run.stop_early { "stopping boundary" } else { "two stages" };
            format!("{}, {rule}, α = {}", plural(tests, "test"), real(analysis.alpha))
        }
        (1, correction) if correction != Correction::Tvla => {
            format!("one test at α = {}", real(analysis.alpha))
        }
        // Max-T's level comes from the dependence, and the family's is only a bound on it.
        (tests, Correction::MaxT) => {
            format!("{}, max-T, α = {}", plural(tests, "test"), real(analysis.alpha))
        }
        (tests, correction) => format!(
            "{}, {}, α = {}; a lone leak needs p < {}",
            plural(tests, "test"),
            correction.title(),
            real(analysis.alpha),
            real(family.level)
        ),
    };
    let first = (run.share * plan.traces as f64).round() as u64;
    let has_groups = run.test != TestName::Anova && analysis.method != Method::Like && run.truth.is_none();
    let leaking = match (run.test, run.order.unwrap_or(1), run.bits) {
        (TestName::Anova, ..) => String::new(),
        (_, 1, 1) => " for one bit".to_owned(),
        (_, 1, bits) => format!(" for the Hamming weight of {bits} bits"),
        (_, shares, bits) => format!(" for {} in {shares} shares", plural(bits, "bit")),
    };
    let notions = format!(
        "a given leak {}, at least one {}, all {}",
        percent(rates.individual),
        percent(rates.minimal),
        percent(rates.complete)
    );
    // A verdict's family is planned at its first level, which says nothing of a stepwise rule's error rates.
    let has_errors = family.hypotheses > family.leaks && analysis.method != Method::Like;
    let alarms = with_error(rates.error_rate, rates.errors.map(|errors| errors.error_rate));
    let discoveries =
        with_error(rates.false_discovery_rate, rates.errors.map(|errors| errors.false_discovery_rate));
    let section = Section::new("")
        .fact("Test", &analysis.scope)
        .fact("Family", corrected)
        .facts(has_groups.then(|| ("Groups", format!("{} and {}", count(first), count(plan.traces - first)))))
        .facts(analysis.snr.map(|snr| ("Same effect as", format!("SNR {}{leaking}", real(snr)))))
        .facts(analysis.difference.map(|difference| ("Difference of means", real(difference))))
        .facts(analysis.mahalanobis.map(|distance| ("Mahalanobis distance", real(distance))))
        .facts((family.leaks > 1).then_some(("Chance of finding", notions)))
        .facts(has_errors.then_some(("Any false alarm", alarms)))
        .facts(has_errors.then_some(("False discovery rate", discoveries)))
        .fact("Method", method)
        .facts(error.map(|error| ("Monte Carlo error", error)));
    match analysis.exact_power {
        Some(power) => section.note(
            Tone::Caution,
            format!("With so few traces the normal approximation flatters: Student's law gives power {}. Plan with --exact.", percent(power)),
        ),
        None => section,
    }
}

fn curves<'a>(plan: &'a Planned, analysis: &'a Analysis) -> Section<'a> {
    let figure = move |points: &[Point], along: fn(&Point) -> f64, title: &str, axis: &str, planned: f64| {
        let x = Vec::from_iter(points.iter().map(along));
        let line = |name: &str, rate: fn(&Rates) -> f64| {
            Series::line(name, &x[..], points.iter().map(|point| rate(&point.rates)))
        };
        let edge = |side: f64| {
            points.iter().map(move |point| {
                point.rates.power + side * point.rates.errors.map_or(0.0, |errors| errors.power)
            })
        };
        let others = [
            (Notion::Individual, line("a given leak", |rates| rates.individual)),
            (Notion::AtLeast(1), line("at least one leak", |rates| rates.minimal)),
            (Notion::Complete, line("all leaks", |rates| rates.complete)),
        ];
        let family = &analysis.family;
        let own = line(if family.leaks > 1 { "as planned" } else { "power" }, |rates| rates.power);
        Figure::new(title, Axis::new(axis).min(0.0), Axis::new("power").min(0.0).max(1.0))
            .series(if analysis.rates.errors.is_some() { own.interval(edge(-2.0), edge(2.0)) } else { own })
            .all_series(
                others
                    .into_iter()
                    .filter(|(notion, _)| family.leaks > 1 && *notion != family.notion)
                    .map(|(_, series)| series.dashed()),
            )
            .marker(planned, "plan")
    };
    Section::new("Power curves").figures(move || {
        let by_traces = figure(
            &analysis.by_traces,
            |point| point.traces,
            "Power by traces",
            "traces",
            plan.traces as f64,
        );
        let effect = analysis.effect.filter(|_| !analysis.by_effect.is_empty());
        let by_effect = effect.map(|effect| {
            figure(&analysis.by_effect, |point| point.effect, "Power by effect", symbol(plan), effect)
        });
        [by_traces].into_iter().chain(by_effect).collect()
    })
}

fn finding(normality: &Normality) -> String {
    let Some(last) = normality.score.last() else { return String::new() };
    let near = match (last.converged, last.tail_ratio < 2.0) {
        (true, true) => "is near enough to normal",
        (true, false) => "looks normal in the middle, but not in the far tail",
        (false, _) => "is not yet normal",
    };
    format!("The mean score of a group of {} traces {near}", count(last.traces))
}

fn study(normality: &Normality, with_finding: bool) -> Section<'_> {
    let row = |(power, score): (&Convergence, &Convergence)| {
        [
            count(power.traces),
            percent(score.rejection_rate),
            real(score.tail_ratio),
            percent(power.rejection_rate),
            real(power.tail_ratio),
        ]
    };
    let header = ["traces", "score: rejected", "score: tail", "raw power: rejected", "raw power: tail"];
    let noise =
        normality.sample.map_or("normal noise".to_owned(), |sample| format!("the pilot's sample {sample}"));
    let opening = if with_finding { format!("{}. ", finding(normality)) } else { String::new() };
    Section::new("Normality of the mean")
        .paragraph(format!(
            "{opening}For {noise}: how often Shapiro–Wilk rejects 1,000 such means (5% if normal), and the chance of a mean beyond \
             4.5 standard errors over the normal one (1 if normal). `detect` does not rely on that tail."
        ))
        .table(Table::new(header).rows(normality.power.iter().zip(&normality.score).map(row)))
        .figure(move || {
            Figure::new("Rejections of normality", Axis::log("traces in the mean"), Axis::new("rejection rate").min(0.0).max(1.0))
                .all_series([("score", &normality.score), ("raw power", &normality.power)].map(|(name, curve)| rejections(name, curve)))
                .threshold(0.05, "level")
        })
}

fn rejections(name: &str, curve: &[Convergence]) -> Series {
    Series::line(
        name,
        Vec::from_iter(curve.iter().map(|at| at.traces as f64)),
        curve.iter().map(|at| at.rejection_rate),
    )
}
