//! The view of `simulate`.

use sidelight::simulate::{Leak, Simulated, Source};

use crate::number::{NONE, count, plural, real};
use crate::{Document, Figure, Positions, Section, Series, Table, Tone, View};

impl View for Simulated {
    fn document(&self) -> Document<'_> {
        let shape = format!("{} of {}", plural(self.traces, "trace"), plural(self.samples, "sample"));
        let headline = match self.files.first() {
            Some(path) => format!("Wrote {shape} to {}", path.display()),
            None => format!("This device gives {shape}. Nothing was written: add -o FILE."),
        };
        let device = &self.device;
        let beside: Vec<String> = self.files.iter().skip(1).map(|path| path.display().to_string()).collect();
        let split = format!(
            "{} to profile, {} to attack",
            count(self.traces - device.attack_traces),
            count(device.attack_traces)
        );
        let facts = Section::new("")
            .fact("Target", format!("{}, {}, SNR {}", self.target, plural(device.masks, "mask"), device.snr))
            .fact("Samples", format!("{}, noise deviation {}", self.dtype.name(), real(self.noise_deviation)))
            .facts((device.attack_traces > 0).then_some(("ASCAD layout", split)))
            .facts((!beside.is_empty()).then(|| ("Also written", beside.join(", "))));
        let leaks = Table::new(["samples", "what leaks", "byte", "lowest order", "d between groups"]);
        let truth = Section::new("Ground truth");
        let truth =
            if self.leaks.is_empty() { truth.paragraph("No sample depends on the data.") } else { truth };
        Document::new("Simulated device")
            .headline(Tone::Neutral, headline)
            .section(facts)
            .section(
                truth.figure(|| preview(self)).table(leaks.rows(self.leaks.iter().map(row)).terminal_rows(8)),
            )
            .section(Section::new("Notes").list(&self.notes))
    }
}

fn name(source: Source) -> &'static str {
    match source {
        Source::Plaintext => "plaintext",
        Source::Value => "secret value",
        Source::Mask => "mask",
        Source::MaskedValue => "masked value",
        Source::Planted => "planted effect",
    }
}

fn row(leak: &Leak) -> [String; 5] {
    [
        format!("{}:{}", leak.samples.start, leak.samples.end),
        name(leak.source).to_owned(),
        leak.byte.map_or(NONE.to_owned(), count),
        leak.order.map_or("only with the other shares".to_owned(), count),
        leak.effect.map_or(NONE.to_owned(), |effect| format!("{effect:.3}")),
    ]
}

fn preview(result: &Simulated) -> Figure {
    let traces = result.preview.outer_iter().enumerate();
    let figure =
        Figure::new("The first traces", "sample", "value").all_series(traces.map(|(row, trace)| {
            Series::line(format!("trace {row}"), Positions::INDEX, trace.iter().copied())
        }));
    result.leaks.iter().filter(|leak| leak.samples.start < result.preview.ncols()).fold(
        figure,
        |figure, leak| {
            figure.region(leak.samples.start as f64 - 0.5, leak.samples.end as f64 - 0.5, name(leak.source))
        },
    )
}
