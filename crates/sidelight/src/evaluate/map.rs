//! The goal `map`: which intermediate leaks when.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Serialize;
use sidelight_detect::{Cause, Finding, Role};
use sidelight_targets::{Inputs, Target};
use sidelight_traces::{SampleAxis, write_whole};

use super::Evaluation;
use crate::Result;

/// Two variables that correlate this well rise and fall together, so a leak of one shows in both.
const ALIKE: f64 = 0.6;

/// The values and transitions of every round that the data allows, beyond the usual targets.
pub(super) fn inner_targets(inputs: &Inputs) -> Vec<Target> {
    let rounds = inputs.key.map_or(10, |key| key.ncols() / 4 + 6);
    let of_round = |round: usize| {
        let input = format!("addkey@{}", round - 1);
        [
            format!("sbox@{round}"),
            format!("mixcolumns@{round}"),
            format!("{input}+sbox@{round}"),
            format!("{input}+addkey@{round}"),
            input,
        ]
    };
    let usual = Target::usual();
    let targets =
        (1..=rounds).flat_map(of_round).filter_map(|name| format!("aes.{name}").parse::<Target>().ok());
    // Under other names, the last round's input and its distance to the ciphertext are among the usual ones.
    let known = [format!("aes.addkey@{}", rounds - 1), format!("aes.addkey@{}+addkey@{rounds}", rounds - 1)]
        .map(|name| name.parse().ok());
    targets.filter(|target| !usual.contains(target) && !known.contains(&Some(target.clone()))).collect()
}

/// Two intermediates that leak at the same samples and are too alike to say which of them does.
#[derive(Clone, Debug, Serialize)]
pub struct Ambiguity {
    /// The two variables.
    pub variables: [String; 2],
    /// Their correlation over the traces.
    pub correlation: f64,
    /// Where both are significant.
    pub samples: Vec<usize>,
}

/// Compares each sample's strongest intermediate with the others that are significant there.
pub(super) fn ambiguities(findings: &[Finding], axis: SampleAxis) -> Vec<Ambiguity> {
    let mut at_sample = BTreeMap::<usize, Vec<(f64, usize)>>::new();
    let specific = |finding: &Finding| {
        matches!(finding.variable.role, Role::Intermediate(_))
            && finding.test.is_pointwise()
            && finding.variable.counts.len() <= 9
    };
    for (index, finding) in findings.iter().enumerate().filter(|(_, finding)| specific(finding)) {
        for hit in finding.hits.iter().filter(|hit| hit.cause == Cause::Secret) {
            at_sample.entry(hit.samples[0]).or_default().push((hit.ln_p, index));
        }
    }
    let mut together = BTreeMap::<[usize; 2], BTreeSet<usize>>::new();
    for (sample, hits) in at_sample {
        let best = hits.iter().min_by(|a, b| a.0.total_cmp(&b.0)).expect("a sample is listed for its hits").1;
        for (_, other) in hits
            .into_iter()
            .filter(|&(_, other)| findings[other].variable.source != findings[best].variable.source)
        {
            together.entry([best.min(other), best.max(other)]).or_default().insert(axis.position(sample));
        }
    }
    let compare = |(pair, samples): ([usize; 2], BTreeSet<usize>)| {
        let [a, b] = pair.map(|index| &findings[index].variable);
        Ambiguity {
            variables: [a.name.clone(), b.name.clone()],
            correlation: a.correlation(b),
            samples: samples.into_iter().collect(),
        }
    };
    together.into_iter().map(compare).filter(|found| found.correlation.abs() >= ALIKE).collect()
}

/// Keeps a spreadsheet from running a user's column name as a formula.
fn as_text(cell: &str) -> String {
    if cell.starts_with(['=', '+', '-', '@', '\t', '\r']) { format!("'{cell}") } else { cell.to_owned() }
}

impl Evaluation {
    /// Writes one row for each significant hypothesis, those of the public controls included.
    pub fn write_csv(&self, path: &Path) -> Result<()> {
        crate::data::check_not_input(path, &self.inputs)?;
        write_whole(path, |file| {
            let (mut out, failed) =
                (csv::Writer::from_writer(file), |cause| sidelight_traces::Error::file(path, cause));
            out.write_record([
                "variable",
                "test",
                "order",
                "samples",
                "statistic",
                "neg_log10_p",
                "explained_by",
            ])
            .map_err(failed)?;
            for (test, hit) in self
                .tests
                .iter()
                .chain(&self.controls)
                .flat_map(|test| test.hits.iter().map(move |hit| (test, hit)))
            {
                let samples = hit.samples.iter().map(usize::to_string).collect::<Vec<_>>().join(" ");
                let cause = hit.explained_by.clone().unwrap_or_default();
                let numbers =
                    [test.order.to_string(), samples, hit.statistic.to_string(), hit.neg_log10_p.to_string()];
                out.write_record(
                    [as_text(&test.variable), test.test.to_string()]
                        .into_iter()
                        .chain(numbers)
                        .chain([cause]),
                )
                .map_err(failed)?;
            }
            Ok(out.flush().map_err(|cause| failed(cause.into()))?)
        })
    }
}
