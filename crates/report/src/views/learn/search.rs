//! The view of `search`: a table of networks and leakage models against losses, and each row's curves.

use sidelight::attack::Guessing;
use sidelight::search::{Entry, Retraining, Searched};
use sidelight::train::Loss;

use super::{described, device, figures, notes, word};
use crate::number::{count, plural, significant};
use crate::{Axis, Cell, Document, Figure, Section, Series, Table, Tone, View};

fn row_name(entry: &Entry) -> String {
    let delay = if entry.desync > 0 { format!(", desync {}", entry.desync) } else { String::new() };
    format!("{} {}{delay}", word(entry.cell.net).to_uppercase(), entry.model)
}

fn needed(retraining: Option<&Retraining>) -> String {
    match retraining.and_then(|retraining| retraining.attack.as_ref()) {
        Some(Guessing { traces_to_disclosure: Some(traces), .. }) => count(traces),
        Some(attack) => format!(">{}", count(attack.traces.last().unwrap_or(&0))),
        None => "diverged".to_owned(),
    }
}

/// The median's traces to disclosure, then the range over all the retrainings.
fn with_range(entry: &Entry) -> String {
    let effort = |retraining: &&Retraining| {
        retraining
            .attack
            .as_ref()
            .map_or(usize::MAX, |attack| attack.traces_to_disclosure.unwrap_or(usize::MAX - 1))
    };
    let all = || entry.cell.retrainings.iter();
    let (median, least, most) =
        (needed(entry.cell.median()), needed(all().min_by_key(effort)), needed(all().max_by_key(effort)));
    let range = if least == most { String::new() } else { format!(" ({least} to {most})") };
    let failed = entry
        .cell
        .median()
        .and_then(|median| median.attack.as_ref())
        .filter(|_| entry.traces_to_disclosure.is_none());
    median
        + &range
        + &failed.map_or(String::new(), |attack| format!(", GE {}", significant(attack.last(), 3)))
}

fn chosen(entry: &Entry) -> [String; 5] {
    let cell = &entry.cell;
    let model = cell.median().map_or("none".to_owned(), |Retraining { recipe, .. }| match cell.loss {
        Loss::FlrOptimized => {
            format!("{}, gamma {}, balance {}", described(recipe), recipe.tuning.gamma, recipe.tuning.balance)
        }
        _ => described(recipe),
    });
    let epoch = cell.median().and_then(|median| median.history.best_epoch).map_or(String::new(), count);
    [
        row_name(entry),
        word(cell.loss),
        model,
        epoch,
        count(cell.trials.iter().filter(|trial| trial.diverged).count()),
    ]
}

fn curves(row: &[Entry], searched: &Searched) -> Vec<Figure> {
    let medians = || row.iter().filter_map(|entry| Some((word(entry.cell.loss), entry.cell.median()?)));
    let by_traces = |title: &str, y: Axis, part: crate::views::Curve| {
        let lines = medians().filter_map(|(name, median)| {
            let attack = median.attack.as_ref()?;
            let (values, intervals) = part(attack);
            let [low, high] = [0, 1].map(|end| intervals.iter().map(move |interval| interval[end]));
            Some(Series::line(name, &attack.traces[..], values.iter().copied()).interval(low, high))
        });
        Figure::new(title, Axis::log("attack traces"), y).all_series(lines)
    };
    let mut all = vec![
        by_traces("Guessing entropy", Axis::new("mean rank").min(0.0), |of| {
            (&of.guessing_entropy, &of.guessing_entropy_interval)
        }),
        by_traces("Success rate", Axis::new("success rate").min(0.0).max(1.0), |of| {
            (&of.success_rate, &of.success_rate_interval)
        }),
    ];
    let networks: Vec<_> = medians()
        .filter_map(|(name, median)| Some((name, &median.history, median.reliance.as_ref()?)))
        .collect();
    all.extend(figures(&networks, searched.axis));
    all
}

impl View for Searched {
    fn document(&self) -> Document<'_> {
        let run = &self.run;
        let rows = || self.table.chunks(run.losses.len());
        let best = self
            .table
            .iter()
            .filter_map(|entry| Some((entry.traces_to_disclosure?, entry)))
            .min_by_key(|(traces, _)| *traces);
        let (tone, headline) = match best {
            // Among many entries, one whose true byte comes first on the whole set is no rare accident.
            Some((traces, entry)) if 2 * traces > self.attack_traces => (
                Tone::Caution,
                format!(
                    "Byte {} comes first only after {} of the {}, by {} with {}. Chance does that for one entry in 256: \
                     attack more traces",
                    run.byte,
                    count(traces),
                    plural(self.attack_traces, "attack trace"),
                    row_name(entry),
                    word(entry.cell.loss)
                ),
            ),
            Some((traces, entry)) => (
                Tone::Alarm,
                format!(
                    "Byte {} is disclosed in {}, by {} with {}",
                    run.byte,
                    plural(traces, "trace"),
                    row_name(entry),
                    word(entry.cell.loss)
                ),
            ),
            None => (
                Tone::Caution,
                format!("No network disclosed byte {}. That does not show that none can", run.byte),
            ),
        };
        let header = [String::new()].into_iter().chain(run.losses.iter().map(word));
        let table = Table::new(header)
            .rows(rows().map(|row| [row_name(&row[0])].into_iter().chain(row.iter().map(with_range))));
        let results = Section::new("Traces to disclosure").table(table).paragraph(format!(
            "Attack traces from which the guessing entropy stays below 1, for the median of {}; in brackets, their range. \
             Where it never does, GE is what it ends at, and guessing gives 127.5. \
             Epochs, models and the median were chosen on validation traces alone.",
            plural(run.retrainings, "retraining")
        ));
        let pace =
            if run.exact { "each trained for" } else { "the weak dropped early, the best trained for" };
        let resumed = if self.resumed > 0 {
            format!(", with {} from an earlier run", plural(self.resumed, "training"))
        } else {
            String::new()
        };
        let protocol = Section::new("Search")
            .fact("Predicts", format!("byte {} of {}", run.byte, run.target))
            .fact(
                "Traces",
                format!(
                    "{} to profile and {} to attack, of {}",
                    count(self.profiling_traces),
                    count(self.attack_traces),
                    plural(self.samples, "sample")
                ),
            )
            .fact(
                "Trials",
                format!("{} for each entry, {pace} {}", count(run.trials), plural(run.epochs, "epoch")),
            )
            .fact(
                "Time",
                format!("{} s on {}{resumed}", significant(self.seconds, 3), device(self.gpu.as_ref())),
            )
            .table(
                Table::new(["", "loss", "model chosen", "epoch kept", "trials diverged"])
                    .rows(self.table.iter().map(chosen)),
            );
        let saved = self.table.iter().filter_map(|entry| {
            Some((
                format!("{}, {}", row_name(entry), word(entry.cell.loss)),
                Cell::code(entry.file.as_ref()?.display()),
            ))
        });
        Document::new("Network search")
            .headline(tone, headline)
            .section(results)
            .section(protocol)
            .sections(
                run.output.as_ref().map(|_| Section::new("Saved networks, for attack --with").facts(saved)),
            )
            .sections(notes(&self.notes))
            .sections(
                rows().map(|row| {
                    Section::new(row_name(&row[0])).page_only().figures(move || curves(row, self))
                }),
            )
    }
}
