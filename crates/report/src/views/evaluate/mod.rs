//! An evaluation: the verdict, where it leaks, and what was and was not tested.

mod figures;
mod health;
mod multivariate;
mod verdict;

use std::collections::BTreeMap;

use sidelight::evaluate::{Evaluation, Exploit, Kind, Region, Tested};

use crate::number::{NONE, count, p_value, plural, real, runs};
use crate::{Document, Section, Table, View};

/// Longer tables belong in the JSON or CSV.
const MOST_ROWS: usize = 200;

impl View for Evaluation {
    fn document(&self) -> Document<'_> {
        let files: Vec<_> = self
            .run
            .data
            .traces
            .iter()
            .chain(&self.run.data.versus)
            .take(4)
            .map(|path| path.display().to_string())
            .collect();
        let (tone, headline) = verdict::headline(self);
        Document::new("Leakage evaluation")
            .subtitle(if files.is_empty() {
                self.notes.first().cloned().unwrap_or_default()
            } else {
                files.join(", ")
            })
            .headline(tone, headline)
            .section(verdict::summary(self))
            .sections(self.attack.iter().flat_map(|exploit| attack(exploit)))
            .section(figures::overview(self))
            .section(leaks(self))
            .section(figures::by_intermediate(self))
            .section(public(self))
            .section(figures::statistics(self))
            .sections(multivariate::sections(self))
            .section(health::section(self))
            .section(coverage(self))
            .section(tests(self))
            .section(Section::new("Notes on the data").list(&self.notes))
    }
}

fn span(region: &Region) -> String {
    let [first, last] = region.span;
    if first == last { first.to_string() } else { format!("{first}–{last}") }
}

/// A hit's samples: those of a product are multiplied.
fn place(test: Kind, samples: &[usize]) -> String {
    if test.is_product() {
        samples.iter().map(usize::to_string).collect::<Vec<_>>().join(" × ")
    } else {
        runs(samples, 2)
    }
}

fn more_rows<'a>(section: Section<'a>, rows: usize) -> Section<'a> {
    if rows > MOST_ROWS {
        section.page_only().paragraph(format!("{} more are in the JSON.", count(rows - MOST_ROWS)))
    } else {
        section
    }
}

fn attack(exploit: &Exploit) -> Vec<Section<'_>> {
    let chosen = exploit.choice.as_ref().map_or("The attack below chose nothing from the tests, and so used every trace.".to_owned(), |choice| {
let [first, last] = choice.samples;
format!("The first {} traces chose {} ({}) at samples {first} to {last}. The attack below used only the others.", count(choice.traces), choice.target, choice.model)
});
    std::iter::once(Section::new("The attack").paragraph(chosen))
        .chain(exploit.attack.document().into_sections())
        .collect()
}

fn leaks(result: &Evaluation) -> Section<'_> {
    let row = |region: &Region| {
        let (hit, model) = (
            &region.strongest,
            region.variable.strip_prefix(&region.source).unwrap_or_default().trim_start_matches('.'),
        );
        let test = format!(
            "{}{}",
            region.test,
            if model.is_empty() { String::new() } else { format!(" ({model})") }
        );
        let statistic = format!("{} = {}", region.test.symbol, real(hit.statistic));
        [
            region.source.clone(),
            span(region),
            region.order.to_string(),
            test,
            place(region.test, &hit.samples),
            statistic,
            p_value(hit.neg_log10_p),
        ]
    };
    let table = Table::new(["What", "Samples", "Order", "Best test", "At", "Statistic", "p"])
        .rows(result.regions.iter().take(MOST_ROWS).map(row));
    let alike = result.ambiguities.iter().take(MOST_ROWS).map(|found| {
        let [a, b] = &found.variables;
        format!(
            "{a} and {b} cannot be told apart at {} (correlation {}).",
            runs(&found.samples, 4),
            real(found.correlation)
        )
    });
    let section =
        more_rows(Section::new("Where it leaks").table(table.terminal_rows(10)), result.regions.len())
            .everywhere();
    let section = if result.is_map() { section.list(alike.clone().take(3)) } else { section };
    section.page_only().list(alike.skip(if result.is_map() { 3 } else { 0 }))
}

fn public(result: &Evaluation) -> Section<'_> {
    let section = Section::new("Public data in the traces");
    if result.public_regions.is_empty() {
        return section;
    }
    let mut regions: Vec<_> = result.public_regions.iter().collect();
    regions.sort_by_key(|region| (!region.test.is_control(), region.span));
    let row = |region: &&Region| {
        let cause = if region.test.is_control() {
            "is public itself".to_owned()
        } else {
            region.strongest.explained_by.clone().unwrap_or_default()
        };
        [
            region.source.clone(),
            span(region),
            region.test.to_string(),
            cause,
            p_value(region.strongest.neg_log10_p),
        ]
    };
    let mut samples: Vec<_> = result
        .controls
        .iter()
        .chain(&result.tests)
        .flat_map(|test| &test.hits)
        .filter(|hit| hit.explained_by.as_ref().is_some_and(|cause| cause != "drift"))
        .flat_map(|hit| hit.samples.clone())
        .collect();
    samples.sort_unstable();
    samples.dedup();
    let text = format!(
        "The plaintext or ciphertext shows at {}: {}. That is no secret, so what it explains is not counted as a leak.",
        plural(samples.len(), "sample"),
        runs(&samples, 4)
    );
    let table = Table::new(["What", "Samples", "Test", "Explained by", "p"])
        .rows(regions.iter().take(MOST_ROWS).map(row));
    more_rows(section.paragraph(text).page_only().table(table), regions.len())
}

fn coverage(result: &Evaluation) -> Section<'_> {
    let rows = result.coverage.iter().map(|found| [found.dimension, &found.covered, &found.not_covered]);
    Section::new("What was and was not tested")
        .list(result.not_tested.iter().map(|what| format!("Not tested: {what}")))
        .page_only()
        .table(Table::new(["", "Tested", "Not tested"]).rows(rows))
}

fn tests(result: &Evaluation) -> Section<'_> {
    let mut kinds = BTreeMap::<_, Vec<&Tested>>::new();
    result
        .tests
        .iter()
        .for_each(|test| kinds.entry((&test.source, test.test, test.order)).or_default().push(test));
    let row = |((source, kind, order), tests): ((&String, Kind, usize), Vec<&Tested>)| {
        let total = |each: fn(&Tested) -> usize| count(tests.iter().map(|test| each(test)).sum::<usize>());
        let peak = tests
            .iter()
            .filter_map(|test| test.peak.as_ref())
            .max_by(|a, b| a.statistic.abs().total_cmp(&b.statistic.abs()));
        let largest = peak.map_or(NONE.to_owned(), |peak| {
            let snr = peak
                .snr
                .zip(peak.nicv)
                .map_or(String::new(), |(snr, nicv)| format!(" (SNR {}, NICV {})", real(snr), real(nicv)));
            format!("{} = {} at {}{snr}", kind.symbol, real(peak.statistic), place(kind, &peak.samples))
        });
        let leaks = total(|test| test.hits.iter().filter(|hit| hit.explained_by.is_none()).count());
        [
            source.clone(),
            kind.to_string(),
            order.to_string(),
            count(tests.len()),
            total(|test| test.hypotheses),
            total(|test| test.untestable.len()),
            leaks,
            total(|test| test.hits.iter().filter(|hit| hit.explained_by.is_some()).count()),
            largest,
        ]
    };
    let header = [
        "Source",
        "Test",
        "Order",
        "Variables",
        "Hypotheses",
        "Untestable",
        "Leaks",
        "Explained",
        "Largest statistic",
    ];
    Section::new("The tests").page_only().table(Table::new(header).rows(kinds.into_iter().map(row)))
}
