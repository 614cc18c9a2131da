//! The views of `train` and `search`, and the figures that they share.

mod search;
mod train;

use serde::Serialize;
use sidelight::traces::SampleAxis;
use sidelight::train::{Epoch, History, Recipe, Reliance};

use crate::{Axis, Figure, Positions, Section, Series};

/// An option's name, as it is typed.
fn word(option: impl Serialize) -> String {
    serde_json::to_value(option).ok().and_then(|value| Some(value.as_str()?.to_owned())).unwrap_or_default()
}

fn device(gpu: Option<&String>) -> &str {
    gpu.map_or("the processor", String::as_str)
}

fn notes(notes: &[String]) -> Option<Section<'_>> {
    (!notes.is_empty()).then(|| Section::new("Notes on the data").list(notes))
}

fn described(recipe: &Recipe) -> String {
    let Recipe { net, activation, optimizer, learning_rate, batch, .. } = recipe;
    format!("{net}, {}, {} at {learning_rate}, batch {batch}", word(activation), word(optimizer))
}

/// Named networks' training curves, and the samples that they use.
fn figures(networks: &[(String, &History, &Reliance)], axis: SampleAxis) -> Vec<Figure> {
    let by_epoch = |title: &str, y: Axis, value: fn(&Epoch) -> f64| {
        let epochs = || Positions::Regular { first: 1.0, step: 1.0 };
        let lines = networks
            .iter()
            .map(|(name, history, _)| Series::line(name, epochs(), history.epochs.iter().map(value)));
        let figure = Figure::new(title, "epoch", y).all_series(lines);
        match networks {
            [(_, History { best_epoch: Some(best), .. }, _)] => figure.marker(*best as f64, "kept"),
            _ => figure,
        }
    };
    let used = networks.iter().map(|(name, _, Reliance { width, lost })| {
        let first = axis.first as f64 + ((width - 1) * axis.step) as f64 / 2.0;
        Series::line(
            name,
            Positions::Regular { first, step: (width * axis.step) as f64 },
            lost.iter().copied(),
        )
    });
    vec![
        by_epoch("Validation guessing entropy", Axis::log("mean rank"), |epoch| epoch.validation.guessing_entropy)
            .caption("Averaged over attacks of one to all of the validation traces. The lowest epoch is kept."),
        Figure::new("Samples that the network uses", "sample", "nats a trace").all_series(used).caption(
            "What the true key loses of its lead over the wrong keys, on validation traces, when one stretch of the trace is hidden.",
        ),
        by_epoch("Training loss", Axis::new("loss"), |epoch| epoch.loss.into()),
        by_epoch("Validation cross-entropy", Axis::log("nats a trace"), |epoch| epoch.validation.cross_entropy)
            .caption("The ratio and ranking losses do not aim at good probabilities: they may raise this and still rank keys well."),
    ]
}
