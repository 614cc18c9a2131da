//! Measured false-alarm rates.

use sidelight::calibrate::{CONFIDENCE, Calibration, Measured, POINT_LEVEL, RUN_LEVEL, Rate};

use crate::number::{NONE, count, percent, significant};
use crate::{Cell, Document, Section, Table, Tone, View};

fn cell(rate: Option<Rate>) -> Cell {
    let Some(Rate { alarms, trials, interval: [low, high], too_high }) = rate else { return NONE.into() };
    let text = format!(
        "{} ({} to {}; {} of {})",
        significant(alarms as f64 / trials as f64, 2),
        significant(low, 2),
        significant(high, 2),
        count(alarms),
        count(trials)
    );
    if too_high { Cell::toned(Tone::Alarm, format!("{text} too high")) } else { text.into() }
}

impl View for Calibration {
    fn document(&self) -> Document<'_> {
        let too_high = self
            .rates
            .iter()
            .flat_map(|found| [found.per_point, found.per_run])
            .flatten()
            .filter(|rate| rate.too_high)
            .count();
        let (tone, headline) = match too_high {
            0 => (Tone::Clear, "No false-alarm rate is above nominal beyond sampling error".to_owned()),
            _ => (Tone::Alarm, format!("{too_high} of the false-alarm rates are above nominal")),
        };
        let header = |first: &[&str]| {
            let rates = [format!("Per point, at {POINT_LEVEL}"), format!("Per run, at {RUN_LEVEL}")];
            Table::new(first.iter().map(|&name| name.to_owned()).chain(rates))
        };
        let mut rates: Vec<&Measured> = self.rates.iter().collect();
        rates.sort_by_key(|found| self.rates.iter().position(|first| first.test == found.test));
        let pooled = rates.chunk_by(|a, b| a.test == b.test).map(|cases| {
            let pool = |rate: fn(&Measured) -> Option<Rate>, nominal| {
                cell(Rate::new(
                    cases
                        .iter()
                        .filter_map(|case| rate(case))
                        .fold([0; 2], |[alarms, trials], rate| [alarms + rate.alarms, trials + rate.trials]),
                    nominal,
                ))
            };
            [
                cases[0].test.into(),
                pool(|case| case.per_point, POINT_LEVEL),
                pool(|case| case.per_run, RUN_LEVEL),
            ]
        });
        let row = |found: &&Measured| {
            [
                found.test.into(),
                found.noise.into(),
                format!("{}:{}", found.groups[0], found.groups[1]).into(),
                cell(found.per_point),
                cell(found.per_run),
            ]
        };
        Document::new("Calibration")
            .headline(tone, headline)
            .section(Section::new("").paragraph(format!(
                "Each rate has its {} interval. A dash means that the test does not run there.",
                percent(CONFIDENCE)
            )))
            .section(
                Section::new("Each case")
                    .table(header(&["Test", "Noise", "Groups"]).rows(rates.iter().map(row))),
            )
            .section(Section::new("All cases together").table(header(&["Test"]).rows(pooled)))
    }
}
