//! What a run covered and what it did not, worked out from the tests that really ran.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use ndarray::Array2;
use serde::Serialize;
use sidelight_detect::{Extent, Finding, Role};
use sidelight_traces::Capture;

use super::{Assurance, Run};

/// Distinct inputs are counted up to this many.
const MOST_COUNTED: usize = 1000;

/// One respect in which a trial can be thorough or not.
#[derive(Clone, Debug, Serialize)]
pub struct Dimension {
    /// Which respect.
    pub dimension: &'static str,
    /// What was tested.
    pub covered: String,
    /// What was not.
    pub not_covered: String,
}

/// `a`, `a and b`, `a, b and c`.
pub(super) fn listed(items: impl IntoIterator<Item: ToString>) -> String {
    match &items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>()[..] {
        [] => "none".to_owned(),
        [only] => only.clone(),
        [most @ .., last] => format!("{} and {last}", most.join(", ")),
    }
}

fn orders(orders: &BTreeSet<usize>) -> String {
    match (orders.first(), orders.last()) {
        (Some(low), Some(high)) if high - low > 1 && high - low + 1 == orders.len() => {
            format!("orders {low} to {high}")
        }
        _ => format!("order{} {}", if orders.len() == 1 { "" } else { "s" }, listed(orders)),
    }
}

/// The orders and tests, as the verdict's first line names them.
pub(super) fn scope(findings: &[Finding]) -> String {
    let mut tests: Vec<_> = findings.iter().map(|finding| finding.test.name).collect();
    tests.dedup();
    let moments = findings
        .iter()
        .filter(|finding| !finding.test.sees_any_form())
        .map(|finding| finding.order)
        .collect::<BTreeSet<_>>();
    format!(
        "{}, test{} {}",
        if moments.is_empty() { "whole distributions".to_owned() } else { orders(&moments) },
        if tests.len() == 1 { "" } else { "s" },
        listed(tests)
    )
}

fn distinct(rows: &Option<Array2<u8>>, noun: &str) -> String {
    let Some(rows) = rows else { return format!("unknown {noun}s") };
    let mut seen = HashSet::new();
    let many = rows.outer_iter().any(|row| seen.insert(row) && seen.len() > MOST_COUNTED);
    if many {
        format!("over {MOST_COUNTED} {noun}s")
    } else {
        format!("{} {noun}{}", seen.len(), if seen.len() == 1 { "" } else { "s" })
    }
}

/// The six dimensions of Whitnall and Oswald's section 6.2.
pub(super) fn coverage(
    capture: &Capture,
    run: &Run,
    findings: &[Finding],
    traces: usize,
    assurance: &Assurance,
) -> Vec<Dimension> {
    let ran = || findings.iter().filter(|finding| finding.hypotheses > 0);
    let mut sources = BTreeMap::<_, BTreeSet<_>>::new();
    ran().for_each(|finding| {
        sources
            .entry((finding.variable.role != Role::Labels, &finding.variable.source))
            .or_default()
            .extend(finding.variable.byte)
    });
    let specific = sources.keys().any(|(specific, _)| *specific);
    let source = |((specific, name), bytes): (&(bool, &String), &BTreeSet<usize>)| match specific {
        true => format!("{name} ({} of its bytes)", bytes.len()),
        false => format!("whatever differs between the classes of {name}"),
    };
    let moments: BTreeSet<_> = ran()
        .filter(|finding| finding.test.is_pointwise() && !finding.test.sees_any_form())
        .map(|finding| finding.order)
        .collect();
    let shapes = ran().any(|finding| finding.test.sees_any_form());
    let transitions = ran()
        .any(|finding| finding.variable.source.contains('+') || finding.variable.source.ends_with("-hd"));
    let forms = [
        (!moments.is_empty()).then(|| format!("moments of {}", orders(&moments))),
        shapes.then(|| "whole distributions".to_owned()),
        ran()
            .any(|finding| !finding.test.is_pointwise())
            .then(|| "joint statistics of several samples".to_owned()),
        specific.then(|| if transitions { "values and the named transitions" } else { "values" }.to_owned()),
    ];
    let other_forms = [
        Some(if shapes {
            "small differences in any one moment that was not tested"
        } else {
            "other moments, and differences of shape"
        }),
        specific.then_some(if transitions { "other transitions" } else { "transitions between values" }),
    ];
    let count = |extent| {
        ran().filter(|finding| finding.test.extent == extent).map(|finding| finding.hypotheses).max()
    };
    let (samples, axis) = (capture.traces.samples(), capture.axis);
    let singly = ran().filter(|finding| finding.test.is_pointwise()).map(|finding| finding.hypotheses).min();
    let places = [
        singly.map(|singly| {
            format!(
                "{singly} of the {samples} samples from {} to {}, one at a time",
                axis.first,
                axis.position(samples - 1)
            )
        }),
        count(Extent::Pair).map(|pairs| format!("{pairs} of the {} pairs", samples * (samples - 1) / 2)),
        count(Extent::Tuple).map(|tuples| format!("{tuples} chosen tuples")),
        count(Extent::Group).map(|groups| format!("{groups} groups of samples")),
        count(Extent::Trace).map(|_| "the trace as a whole".to_owned()),
    ];
    let unpaired = match count(Extent::Pair) {
        Some(pairs) if pairs == samples * (samples - 1) / 2 => "products of three samples or more",
        Some(_) => "other pairs, and products of three samples or more",
        None => "products of two samples or more, where masked shares leak",
    };
    let size = assurance.detectable_effect.map(|effect| format!("d = {effect:.3}"));
    let dimension = |dimension, covered: String, not_covered: &str| Dimension {
        dimension,
        covered,
        not_covered: not_covered.to_owned(),
    };
    vec![
        dimension(
            "intermediates",
            sources.iter().map(source).collect::<Vec<_>>().join("; "),
            if specific {
                "every other intermediate value"
            } else {
                "any value by name, and values that the classes share"
            },
        ),
        dimension(
            "leakage forms",
            forms.into_iter().flatten().collect::<Vec<_>>().join("; "),
            &other_forms.into_iter().flatten().collect::<Vec<_>>().join("; "),
        ),
        dimension(
            "locations and tuples",
            places.into_iter().flatten().collect::<Vec<_>>().join("; "),
            &format!("{unpaired}; anything outside these samples"),
        ),
        dimension(
            "input space",
            format!("{}, {}", distinct(&capture.plaintext, "plaintext"), distinct(&capture.key, "key")),
            "all other inputs and keys, which may leak more",
        ),
        dimension(
            "sample size",
            size.as_ref().map_or(format!("{traces} traces"), |size| {
                format!("{traces} traces, enough for {size} with probability {}", run.power)
            }),
            &size.map_or("leaks of any stated size, as no test with an effect size ran".to_owned(), |size| {
                format!("leaks smaller than {size}")
            }),
        ),
        dimension(
            "channel",
            "the one signal in this capture".to_owned(),
            "other probes and positions, timing, and every other side channel",
        ),
    ]
}
