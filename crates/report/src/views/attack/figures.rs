//! An attack's curves.

use sidelight::attack::{Attack, Byte, EffectCurve, Guessing, KeyCurve};

use super::part_name;
use crate::number::plural;
use crate::{Axis, Colour, Figure, Section, Series};

fn ends(intervals: &[[f64; 2]], end: usize) -> impl Iterator<Item = f64> {
    intervals.iter().map(move |interval| interval[end])
}

fn with_interval(name: &str, traces: &[usize], values: &[f64], intervals: &[[f64; 2]]) -> Series {
    Series::line(name, traces, values.iter().copied()).interval(ends(intervals, 0), ends(intervals, 1))
}

pub fn sections(attack: &Attack) -> Vec<Section<'_>> {
    let mut sections = Vec::new();
    let curves: Vec<(usize, &Guessing)> =
        attack.recovery.bytes.iter().filter_map(|byte| Some((byte.byte, byte.guessing.as_ref()?))).collect();
    if let (Some((_, first)), Some(key)) = (curves.first(), &attack.key_curve) {
        let text = format!(
            "The attack was repeated on {} of the traces. Orderings of one set share traces, so the 95% intervals count \
             only as many experiments as are disjoint, and widen towards the right.",
            plural(first.orderings, "random ordering")
        );
        sections.push(
            Section::new("Traces needed")
                .page_only()
                .paragraph(text)
                .figures(move || effort(attack, &curves, key)),
        );
    }
    if attack.recovery.bytes.iter().any(|byte| byte.over_traces.is_some()) {
        let text = format!(
            "For each {}, the {} guess against the range of all others, as traces are added in the file's order{}.",
            part_name(attack),
            if attack.recovery.ranks.is_some() { "true" } else { "best" },
            if attack.recovery.bytes[0].over_time.is_some() { " and along the trace" } else { "" },
        );
        let figures = || attack.recovery.bytes.iter().flat_map(|byte| candidates(attack, byte)).collect();
        sections.push(Section::new("Candidates").page_only().paragraph(text).figures(figures));
    }
    sections
}

/// The byte that needs the most traces, with its interval, over the other bytes.
fn hardest_of(attack: &Attack, curves: &[(usize, &Guessing)], part: crate::views::Curve) -> Vec<Series> {
    let effort = |guessing: &Guessing| (guessing.traces_to_disclosure.unwrap_or(usize::MAX), guessing.last());
    let Some(&(hardest, guessing)) =
        curves.iter().reduce(|a, b| if effort(b.1) > effort(a.1) { b } else { a })
    else {
        return Vec::new();
    };
    let (name, (values, intervals)) = (part_name(attack), part(guessing));
    let other = |(_, other): &(usize, &Guessing)| {
        Series::line(format!("other {name}s"), &other.traces[..], part(other).0.iter().copied())
            .colour(Colour::Muted)
    };
    let own = with_interval(&format!("{name} {hardest}, the hardest"), &guessing.traces, values, intervals);
    curves.iter().filter(|(byte, _)| *byte != hardest).map(other).chain([own]).collect()
}

fn effort(attack: &Attack, curves: &[(usize, &Guessing)], key: &KeyCurve) -> Vec<Figure> {
    let (traces, share) = (|| Axis::log("traces"), || Axis::new("success rate").min(0.0).max(1.0));
    let entropy = Figure::new("Guessing entropy", traces(), Axis::new("mean rank").min(0.0))
        .all_series(hardest_of(attack, curves, |of| (&of.guessing_entropy, &of.guessing_entropy_interval)));
    let mut figures = vec![
        attack
            .traces_to_disclosure
            .iter()
            .fold(entropy, |figure, &traces| figure.marker(traces as f64, "disclosure")),
        Figure::new(format!("Success rate of a {}", part_name(attack)), traces(), share())
            .all_series(hardest_of(attack, curves, |of| (&of.success_rate, &of.success_rate_interval))),
    ];
    if curves.len() > 1 {
        let bits = Axis::new("log2 of the rank").min(0.0).max(attack.recovery.key_bits);
        figures.extend([
            Figure::new("Rank of the whole key", traces(), bits)
                .series(with_interval("median", &key.traces, &key.log2_rank, &key.log2_rank_range))
                .caption("The median, within the middle 80% of the orderings."),
            Figure::new("Success rate of the whole key", traces(), share())
                .series(with_interval(
                    "success rate",
                    &key.traces,
                    &key.success_rate,
                    &key.success_rate_interval,
                ))
                .caption(format!("Every {} comes first.", part_name(attack))),
        ]);
    }
    figures
}

fn candidates(attack: &Attack, byte: &Byte) -> Vec<Figure> {
    let title = |along| {
        format!("{} {} {along}", if attack.recovery.target.is_some() { "Byte" } else { "Part" }, byte.byte)
    };
    let followed = if byte.rank.is_some() { "true guess" } else { "best guess" };
    let over_time = byte.over_time.iter().map(|course| {
        let is_signed = course.followed.iter().any(|&correlation| correlation < 0.0);
        let low = course.others.iter().map(|&others| if is_signed { -others } else { 0.0 });
        Figure::new(title("over time"), "sample", "correlation")
            .series(
                Series::band("other guesses", attack.axis, low, course.others.iter().copied())
                    .colour(Colour::Muted),
            )
            .series(
                Series::line(followed, attack.axis, course.followed.iter().copied()).colour(Colour::Alarm),
            )
    });
    let over_traces = byte.over_traces.iter().map(|race| {
        let (score, traces) = (
            if byte.peak.is_some() { "peak correlation" } else { "log-likelihood a trace" },
            &race.traces[..],
        );
        Figure::new(title("over traces"), Axis::log("traces"), score)
            .series(
                Series::band("other guesses", traces, ends(&race.others, 0), ends(&race.others, 1))
                    .colour(Colour::Muted),
            )
            .series(Series::line(followed, traces, race.followed.iter().copied()).colour(Colour::Alarm))
    });
    over_time.chain(over_traces).collect()
}

pub fn effect(curve: &EffectCurve) -> Figure {
    let positions: Vec<usize> = curve.stable.iter().map(|&index| curve.axis.position(index)).collect();
    let stable = curve.stable.iter().map(|&index| curve.standardised[index]);
    Figure::new(format!("The effect of byte {}, bit {}", curve.byte, curve.bit), "sample", "Cohen's d")
        .series(Series::line(
            "standardised difference of means",
            curve.axis,
            curve.standardised.iter().copied(),
        ))
        .series(Series::points("stable", &positions[..], stable).colour(Colour::Alarm))
}
