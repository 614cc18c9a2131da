//! The view of `train`.

use sidelight::train::{Fit, Training};

use super::{described, device, figures, notes, word};
use crate::number::{count, plural, significant};
use crate::{Document, Section, Table, Tone, View};

/// The stretch of the file's samples that a network misses most.
fn most_used(fit: &Fit, training: &Training) -> String {
    let (lost, width) = (&fit.reliance.lost, fit.reliance.width);
    let most = (0..lost.len()).max_by(|&a, &b| lost[a].total_cmp(&lost[b])).unwrap_or(0);
    let [first, end] =
        [most, most + 1].map(|stretch| training.axis.position(training.samples.min(stretch * width)));
    format!("{first}:{end}")
}

impl View for Training {
    fn document(&self) -> Document<'_> {
        let (run, worst) =
            (&self.run, self.networks.iter().map(|fit| fit.history.best()).fold(0.0, f64::max));
        let headline = format!(
            "Trained {}: validation guessing entropy {}{}, where guessing gives 127.5",
            plural(self.networks.len(), "network"),
            if self.networks.len() > 1 { "at most " } else { "" },
            significant(worst, 3),
        );
        let row = |fit: &Fit| {
            let epochs = format!(
                "{}{}",
                fit.history.epochs.len(),
                if fit.history.diverged { ", then diverged" } else { "" }
            );
            [
                fit.byte.to_string(),
                fit.history.best_epoch.unwrap_or(0).to_string(),
                epochs,
                significant(fit.history.best(), 3),
                most_used(fit, self),
            ]
        };
        let table = Table::new(["byte", "epoch kept", "epochs", "validation GE", "samples most used"])
            .rows(self.networks.iter().map(row));
        let next = match &run.output {
            Some(path) => format!(
                "Saved as {}. Judge it on other traces, with `attack --with`: the epoch was chosen on this figure, which flatters it.",
                path.display()
            ),
            None => "Nothing was saved: -o MODEL keeps the networks for `attack --with`.".to_owned(),
        };
        let summary = Section::new("Training")
            .fact("Predicts", format!("{} as {}", run.target, run.model))
            .fact("Network", format!("{}; {} parameters", described(&run.recipe), count(self.parameters)))
            .fact("Loss", word(run.recipe.loss))
            .fact(
                "Traces",
                format!(
                    "{} to train on and {} to validate on, of {}",
                    count(self.traces),
                    count(self.validation_traces),
                    plural(self.samples, "sample")
                ),
            )
            .fact(
                "Speed",
                format!(
                    "{} traces a second on {}",
                    count(self.traces_per_second as u64),
                    device(self.gpu.as_ref())
                ),
            )
            .table(table)
            .paragraph(next);
        let curves = move || {
            let named =
                self.networks.iter().map(|fit| (format!("byte {}", fit.byte), &fit.history, &fit.reliance));
            figures(&named.collect::<Vec<_>>(), self.axis)
        };
        Document::new("Network training")
            .headline(Tone::Neutral, headline)
            .section(summary)
            .sections(notes(&self.notes))
            .section(Section::new("Curves").page_only().figures(curves))
    }
}
