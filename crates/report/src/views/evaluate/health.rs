//! What was wrong with the capture itself.

use sidelight::evaluate::Evaluation;

use crate::Section;
use crate::number::{plural, runs};

pub(super) fn section(result: &Evaluation) -> Section<'_> {
    let health = &result.health;
    let listed = |places: &[usize], noun: &str, what: &str| {
        (!places.is_empty()).then(|| format!("{} {what}: {}.", plural(places.len(), noun), runs(places, 6)))
    };
    let non_finite = &health.non_finite;
    let faults: Vec<_> = [
        listed(&health.empty_traces, "trace", "of zeros or with no finite sample, left out"),
        listed(&health.repeated_traces, "trace", "repeated exactly, left out (--keep-repeats keeps those of a noise-free simulation)"),
        listed(&health.rejected_traces, "trace", "rejected by preprocessing, left out"),
        (non_finite.count > 0).then(|| {
            let (samples, traces) = (runs(&non_finite.samples, 6), runs(&non_finite.traces, 6));
            format!("{} NaN or infinite, filled in without regard to labels: at samples {samples}; in traces {traces}.", plural(non_finite.count, "value"))
        }),
        health.misaligned_by.map(|shift| format!("The traces look shifted by up to {}, which can hide a leak: try --align.", plural(shift, "sample"))),
        listed(&health.outlying_samples, "sample", "ruled by a few wild values, which can hide a leak"),
        listed(&health.clipped_samples, "sample", "clipped, which can hide a leak"),
        listed(&health.constant_samples, "sample", "constant, and so untestable"),
        listed(&health.drifting_samples, "sample", "drifting within a group"),
    ]
    .into_iter()
    .flatten()
    .collect();
    let section = Section::new("The capture's health");
    if faults.is_empty() {
        section
            .page_only()
            .paragraph("No empty or repeated traces, non-finite samples or clipping were found.")
    } else {
        section.list(faults)
    }
}
