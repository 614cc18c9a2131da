//! The view of `info`.

use sidelight::info::{Curves, Description, Preview, Suspicious};

use crate::number::{count, plural, real, runs};
use crate::{Document, Figure, Section, Series, Table, Tone, View};

/// How many runs of rows or samples a warning lists.
const LISTED: usize = 8;

fn warnings(found: &Suspicious) -> Vec<String> {
    let non_finite =
        format!("{} that are NaN or infinite, at samples", plural(found.non_finite as usize, "value"));
    let kinds = [
        (&found.empty_rows, "Rows of zeros or with no finite sample, which analyses leave out"),
        (&found.repeated_rows, "Copies of an earlier row, which analyses leave out"),
        (&found.rejected_rows, "Rows that alignment rejected"),
        (&found.non_finite_samples, &non_finite),
        (&found.constant_samples, "Samples that never vary"),
        (&found.clipped_samples, "Samples that look clipped"),
    ];
    let warning = |(places, what): (&Vec<usize>, &str)| {
        format!("{what}: {} ({} in all)", runs(places, LISTED), count(places.len()))
    };
    let shifted = found
        .misaligned_by
        .map(|shift| format!("The traces look shifted by up to {}: try --align", plural(shift, "sample")));
    kinds.into_iter().filter(|(places, _)| !places.is_empty()).map(warning).chain(shifted).collect()
}

fn traces(title: &str, position: &str, preview: &Preview) -> Figure {
    let line = |(row, values): (&usize, Vec<f64>)| Series::line(format!("trace {row}"), preview.axis, values);
    let values = preview.values.rows().into_iter().map(|trace| trace.to_vec());
    Figure::new(title, position, "value").all_series(preview.rows.iter().zip(values).map(line))
}

fn envelope(position: &str, curves: &Curves) -> Figure {
    let mean = Series::line("mean", curves.after.axis, curves.mean.iter().copied());
    Figure::new("All traces", position, "value")
        .series(mean.interval(curves.low.iter().copied(), curves.high.iter().copied()))
        .caption("The band runs from each sample's least value to its greatest.")
}

impl View for Description {
    fn document(&self) -> Document<'_> {
        let (warnings, curves) = (warnings(&self.suspicious), &self.curves);
        let shape = format!(
            "{} of {} ({})",
            plural(self.traces, "trace"),
            plural(self.samples, "sample"),
            self.dtype.name()
        );
        let extreme =
            |value: f64| if self.dtype.name().contains("int") { value.to_string() } else { real(value) };
        let overview = Section::new("")
            .fact("Format", self.file_format)
            .facts(self.range.map(|[low, high]| ("Range", format!("{} to {}", extreme(low), extreme(high)))))
            .facts(self.mean.map(|mean| ("Mean", real(mean))))
            .facts(
                self.scale
                    .map(|scale| ("Volts", format!("code × {} + {}", real(scale.gain), real(scale.offset)))),
            )
            .facts(self.sample_rate.map(|rate| ("Sample rate", format!("{} MS/s", real(rate / 1e6)))));
        let fields = self.field_details.iter().map(|field| {
            [field.name.clone(), field.dtype.to_owned(), count(field.columns), field.summary.clone()]
        });
        let position = if self.steps.spectrum { "spectrum bin" } else { "sample" };
        let mut plots = Section::new("Traces");
        if let Some(before) = &curves.before {
            plots = plots.figure(move || traces("Before preprocessing", "sample", before));
        }
        let title = if curves.before.is_some() { "After preprocessing" } else { "The first traces" };
        let files: Vec<String> =
            self.run.data.traces.iter().take(3).map(|path| path.display().to_string()).collect();
        Document::new("Trace set")
            .subtitle(files.join(", "))
            .headline(if warnings.is_empty() { Tone::Neutral } else { Tone::Caution }, shape)
            .section(overview)
            .section(
                Section::new("Fields")
                    .table(Table::new(["name", "type", "values", "content"]).rows(fields).terminal_rows(24)),
            )
            .section(Section::new("Suspicious").list(warnings))
            .section(Section::new("Notes").list(&self.notes))
            .section(
                plots
                    .figure(move || traces(title, position, &curves.after))
                    .figure(move || envelope(position, curves)),
            )
    }
}
