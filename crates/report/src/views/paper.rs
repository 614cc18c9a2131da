//! The view of `paper`.

use sidelight::paper::{Basis, Chart, Curve, Exhibit, Grid, Mark, Reproduction, Value};

use crate::number::{count, significant};
use crate::{Axis, Cell, Document, Figure, Section, Series, Table, Tone, View};

impl View for Reproduction {
    fn document(&self) -> Document<'_> {
        let row = |exhibit: &Exhibit| {
            let verdicts: Vec<bool> = exhibit.all_values().filter_map(|value| value.agrees).collect();
            let agreeing = verdicts.iter().filter(|&&agrees| agrees).count();
            let matched =
                if verdicts.is_empty() { String::new() } else { format!("{agreeing} of {}", verdicts.len()) };
            [exhibit.name.clone(), exhibit.title.clone(), basis(exhibit.basis).to_owned(), matched]
        };
        let contents = Table::new(["exhibit", "shows", "made from", "values that match"])
            .rows(self.exhibits.iter().map(row));
        // The whole paper is too long for a terminal.
        let page_only = self.run.only.is_empty();
        let overview = Section::new("")
            .paragraph("Each value is ours, followed in brackets by what the paper prints.")
            .table(contents)
            .list(&self.notes)
            .terminal_only()
            .paragraph("--report FILE.html draws the figures, and --only t2 prints one exhibit's values.");
        let headline = match self.compared {
            0 => "The paper prints no exact value for these exhibits".to_owned(),
            compared => format!(
                "{} of the paper's {compared} exact values are reproduced to the printed digit",
                self.agreeing
            ),
        };
        Document::new("A Cautionary Note Regarding the Usage of Leakage Detection Tests, regenerated")
            .subtitle("The paper is by Carolyn Whitnall and Elisabeth Oswald")
            .headline(Tone::Neutral, headline)
            .section(overview)
            .sections(self.exhibits.iter().map(|exhibit| section(exhibit, page_only)))
    }
}

fn basis(basis: Basis) -> &'static str {
    match basis {
        Basis::Paper => "the paper's assumptions",
        Basis::StandIn => "a simulated stand-in",
        Basis::Own => "your data",
    }
}

fn section(exhibit: &Exhibit, page_only: bool) -> Section<'_> {
    let mut section = Section::new(format!("{}. {}", exhibit.name, exhibit.title));
    if page_only {
        section = section.page_only();
    }
    if exhibit.basis != Basis::Paper {
        let from = basis(exhibit.basis);
        section = section.note(
            Tone::Caution,
            format!("Made from {from}, as the authors' data is not public. The values need not match."),
        );
    }
    let section = exhibit.grids.iter().map(table).fold(section.paragraph(&exhibit.remark), Section::table);
    section.figures(|| exhibit.charts.iter().map(figure).collect())
}

fn table(grid: &Grid) -> Table {
    let row = |(name, values): &(String, Vec<Value>)| {
        Vec::from_iter([Cell::from(name)].into_iter().chain(values.iter().map(cell)))
    };
    Table::new(&grid.header).rows(grid.rows.iter().map(row))
}

fn cell(value: &Value) -> Cell {
    let is_whole = value.ours.abs() < 1e7 && (value.ours - value.ours.round()).abs() < 1e-9;
    let printed_digits = value.printed.filter(|_| value.agrees.is_some()).map_or(0, |text| {
        text.trim_start_matches(['0', '.'])
            .chars()
            .take_while(|&letter| letter != 'e')
            .filter(char::is_ascii_digit)
            .count()
    });
    let ours = if is_whole {
        count(value.ours.round() as i64)
    } else {
        significant(value.ours, printed_digits.max(3))
    };
    match (value.printed, value.agrees) {
        (Some(printed), Some(false)) => Cell::toned(Tone::Caution, format!("{ours} (differs: {printed})")),
        (Some(printed), _) => format!("{ours} ({printed})").into(),
        (None, _) => ours.into(),
    }
}

fn figure(chart: &Chart) -> Figure {
    let series = |Curve { name, mark, points }: &Curve| {
        let (x, y): (Vec<f64>, Vec<f64>) = points.iter().copied().unzip();
        match mark {
            Mark::Line => Series::line(name, x, y),
            Mark::Points => Series::points(name, x, y),
            Mark::Bars => Series::bars(name, x, y),
        }
    };
    let [x, y] = chart.axes;
    Figure::new(&chart.title, if chart.log_x { Axis::log(x) } else { Axis::new(x) }, y)
        .all_series(chart.curves.iter().map(series))
}
