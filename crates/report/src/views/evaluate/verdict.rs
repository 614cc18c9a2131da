//! The verdict in plain words.

use std::collections::BTreeSet;

use sidelight::attack::Outcome;
use sidelight::evaluate::{Correction, Evaluation, Obstacle, Region, Verdict};

use crate::number::{count, p_value, percent, plural, real};
use crate::{Section, Tone};

/// Above this a load that gives the labels' t shows by itself.
const FAINT_T: f64 = 6.0;

pub(super) fn headline(result: &Evaluation) -> (Tone, String) {
    let scope = &result.scope;
    let recovered =
        result.attack.as_ref().is_some_and(|exploit| exploit.attack.recovery.outcome == Outcome::Recovered);
    match result.verdict {
        Verdict::Leak if recovered => (Tone::Alarm, format!("Leak: the key was recovered (tested: {scope})")),
        Verdict::Leak => {
            let order = result.regions[0].order;
            let hits = result.tests.iter().filter(|test| test.order == order).flat_map(|test| &test.hits);
            let samples: BTreeSet<_> =
                hits.filter(|hit| hit.explained_by.is_none()).flat_map(|hit| &hit.samples).collect();
            (
                Tone::Alarm,
                format!(
                    "Leak at order {order}, involving {} (tested: {scope})",
                    plural(samples.len(), "sample")
                ),
            )
        }
        Verdict::NoLeakFound => (
            Tone::Clear,
            format!("No leak found of size d = {} or more (tested: {scope})", result.run.effect),
        ),
        Verdict::Inconclusive => (
            Tone::Caution,
            format!(
                "Inconclusive: nothing is shown to leak, but a leak could have been missed (tested: {scope})"
            ),
        ),
    }
}

fn obstacle(result: &Evaluation, obstacle: Obstacle) -> String {
    let (run, assurance) = (&result.run, &result.assurance);
    match obstacle {
        Obstacle::TooFewTraces => {
            let needed = assurance.traces_needed.map_or(String::new(), |needed| {
                format!(" Finding it {} of the time takes {} traces: {} more.", percent(run.power), count(needed), count(needed.saturating_sub(result.traces as u64)))
            });
            format!("A leak of d = {} would have been found with probability {}.{needed}", run.effect, percent(assurance.power_at_effect.unwrap_or(0.0)))
        }
        Obstacle::NoEffectSize => "No test with an effect size could run, so nothing says how large a leak was missed. Two labelled groups, or the key, would allow one.".to_owned(),
        Obstacle::UntestedSamples => "Some tests could not run at samples that vary: there are too few traces in a group, or too few distinct values for the order.".to_owned(),
        Obstacle::NonFiniteSamples => "Some samples are NaN or infinite, and what they hid is unknown.".to_owned(),
        Obstacle::Drift => "The groups differ, but they were not interleaved and the capture drifts enough to explain it. Capture them again in a random order.".to_owned(),
        Obstacle::WrongKey => "The key does not encrypt the plaintexts to the ciphertexts, so the tests of intermediate values prove nothing.".to_owned(),
        Obstacle::Misaligned => "The traces are shifted against each other, which spreads a leak thinly over many samples. Evaluate them with --align.".to_owned(),
        Obstacle::Outliers => "A few wild values make the variance at some samples, and would drown a leak there. Leave out the faulty traces with --rows, or those samples with --samples.".to_owned(),
        Obstacle::UntestedPairs => "Pairs of samples, where masked shares leak, were not tested. They need two labelled groups, or --test pairs with a --target, and a --window in very long traces.".to_owned(),
    }
}

fn promise(result: &Evaluation) -> String {
    let (family, rate) = (&result.family, percent(result.family.alpha));
    let hypotheses = if family.hypotheses == 1 {
        "1 hypothesis".to_owned()
    } else {
        format!("{} hypotheses", count(family.hypotheses))
    };
    match family.correction {
        _ if result.run.stop_early => format!(
            "at most {rate} for {hypotheses}, however often the campaign is looked at (stopping boundary)"
        ),
        Correction::Bh | Correction::By => format!(
            "at most {rate} of the findings, on average, among {hypotheses} ({})",
            family.correction.title()
        ),
        Correction::None => format!("{rate} at each of {hypotheses}, with no correction: expect some"),
        Correction::Tvla => format!("|t| > 4.5 in both halves, at each of {hypotheses} (TVLA's repeat)"),
        _ => format!("at most {rate} for the whole run of {hypotheses} ({})", family.correction.title()),
    }
}

pub(super) fn summary(result: &Evaluation) -> Section<'_> {
    let (run, assurance, found) = (&result.run, &result.assurance, result.verdict == Verdict::Leak);
    let mut section = Section::new("");
    for &reason in result.obstacles.iter().filter(|&&reason| !found || reason == Obstacle::WrongKey) {
        section = section.paragraph(obstacle(result, reason));
    }
    if result.health.groups.iter().any(|groups| !groups.interleaved) && run.control.is_empty() {
        let text = "The groups were not interleaved. Each group's halves were compared to catch drift, but that cannot see an offset \
                    between two captures. A second capture of the same input, given as --control, can.";
        section = section.note(Tone::Caution, text);
    }
    if found
        && result.regions.iter().all(|region| region.source.starts_with("f("))
        && !result.regions.is_empty()
    {
        let text = "The samples depend on public bytes in a way that no load of them explains, as a keyed S-box's output does. \
                    So would a public table that they index: --key or `attack` tells the two apart.";
        section = section.note(Tone::Caution, text);
    }
    let is_faint = |region: &Region| {
        region.test.is_t_curve()
            && region.order == 1
            && region.variable == region.source
            && region.strongest.statistic.abs() < FAINT_T
    };
    let knows_inputs = result.plots.envelopes.iter().any(|envelope| envelope.test.is_control());
    if knows_inputs && !result.regions.is_empty() && result.regions.iter().all(is_faint) {
        let text = "The evidence is near the threshold, where a faint load of a fixed plaintext can pass for a leak. \
                    Twice the traces would tell them apart.";
        section = section.note(Tone::Caution, text);
    }
    let groups = |groups: &sidelight::evaluate::GroupSizes| {
        format!(
            "; {} are labelled {} and {} are labelled {}",
            count(groups.traces[0]),
            groups.labels[0],
            count(groups.traces[1]),
            groups.labels[1]
        )
    };
    let sizes = if let [only] = &result.health.groups[..] { groups(only) } else { String::new() };
    let assumed = if run.leaks > 1 {
        format!(", if it leaks at {} independent samples", run.leaks)
    } else {
        String::new()
    };
    let strongest = result.regions.first().map(|region| {
        let hit = &region.strongest;
        let at = super::place(region.test, &hit.samples);
        (
            "Strongest",
            format!(
                "{} at sample {at}: {} = {}, p = {}",
                region.variable,
                region.test.symbol,
                real(hit.statistic),
                p_value(hit.neg_log10_p)
            ),
        )
    });
    section = section
        .facts(strongest)
        .fact("Traces", format!("{} of {}{sizes}", count(result.traces), plural(result.samples, "sample")))
        .facts(result.stopping.map(|stopping| {
            (
                "Campaign",
                format!(
                    "{} after {}",
                    if stopping.early { "stopped early" } else { "ran to its end" },
                    plural(stopping.looks, "look")
                ),
            )
        }))
        .facts(result.stages.as_ref().map(|stages| {
            (
                "Two stages",
                format!(
                    "{} traces suggested {}, and the other {} tested them",
                    count(stages.explored),
                    plural(stages.candidates.len(), "candidate"),
                    count(stages.confirmed)
                ),
            )
        }))
        .fact("False alarms", promise(result))
        .facts(assurance.detectable_effect.map(|effect| {
            (
                "Detectable",
                format!("Cohen's d = {} with probability {}{assumed}", real(effect), percent(run.power)),
            )
        }))
        .facts(assurance.effect_bound.filter(|_| !found).map(|bound| {
            (
                "What remains",
                format!(
                    "below d = {} at every tested place, with confidence {}",
                    real(bound),
                    percent(1.0 - run.alpha)
                ),
            )
        }));
    if let Some(needed) = result.security_traces {
        let text = "These were the likely tests. --goal security adds order 2 and all pairs of samples, where masked designs leak";
        section = section.paragraph(format!(
            "{text}; to find d = {} there it would take about {} traces.",
            run.effect,
            count(needed)
        ));
    }
    section
}
