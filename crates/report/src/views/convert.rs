//! The view of `convert`.

use sidelight::convert::Converted;

use crate::number::{plural, runs};
use crate::{Document, Section, Tone, View};

impl View for Converted {
    fn document(&self) -> Document<'_> {
        let (traces, samples) = (plural(self.traces, "trace"), plural(self.samples, "sample"));
        let beside: Vec<String> = self.files.iter().skip(1).map(|path| path.display().to_string()).collect();
        let facts = [
            ("Fields", self.fields.join(", ")),
            ("Also written", beside.join(", ")),
            (
                "Rows left out",
                if self.rejected_rows.is_empty() { String::new() } else { runs(&self.rejected_rows, 8) },
            ),
        ];
        Document::new("Conversion")
            .headline(Tone::Neutral, format!("Wrote {traces} of {samples} to {}", self.run.output.display()))
            .section(Section::new("").facts(facts.into_iter().filter(|(_, value)| !value.is_empty())))
            .section(Section::new("Notes").list(&self.notes))
    }
}
