//! A page's tables and figures as plain data, for a front end that draws them itself.

use serde::Serialize;

use crate::document::{Block, Cell, Document, Shown};
use crate::figure::{Figure, Guides, Style};

/// A table, or a run of facts as two columns.
#[derive(Serialize)]
struct Tabled<'a> {
    heading: &'a str,
    header: Vec<&'a str>,
    rows: Vec<Vec<&'a str>>,
}

#[derive(Serialize)]
struct Drawn {
    title: String,
    caption: Option<String>,
    guides: Guides,
    series: Vec<Line>,
    heat_map: Option<Grid>,
}

#[derive(Serialize)]
struct Line {
    style: Style,
    x: Vec<f64>,
    y: Vec<f64>,
    low: Vec<f64>,
    high: Vec<f64>,
}

#[derive(Serialize)]
struct Grid {
    label: String,
    shape: (usize, usize),
    values: Vec<f64>,
    /// The first position and the step, along x and y.
    grid: [(f64, f64); 2],
}

impl From<Figure> for Drawn {
    fn from(Figure { title, caption, guides, series, heat_map, .. }: Figure) -> Self {
        let series = series.into_iter().map(|series| Line {
            x: (0..series.y.len().max(series.low.len())).map(|index| series.x.at(index)).collect(),
            style: series.style,
            y: series.y,
            low: series.low,
            high: series.high,
        });
        let heat_map = heat_map.filter(|map| !map.values.is_empty()).map(|map| Grid {
            label: map.label,
            shape: map.values.dim(),
            values: map.values.iter().copied().collect(),
            grid: map.grid,
        });
        Self { title, caption, guides, series: series.collect(), heat_map }
    }
}

fn texts(cells: &[Cell]) -> Vec<&str> {
    cells.iter().map(|cell| &*cell.text).collect()
}

impl<'a> Document<'a> {
    fn page_blocks(&self) -> impl Iterator<Item = (&str, &Block<'a>)> {
        self.sections.iter().flat_map(|section| {
            let blocks = section.blocks.iter().filter(|(_, shown)| *shown != Shown::OnTerminal);
            blocks.map(|(block, _)| (&*section.heading, block))
        })
    }

    /// The headline, or else the title.
    pub fn first_line(&self) -> &str {
        self.headline.as_ref().map_or(&self.title, |(_, text)| text)
    }

    /// The page's tables and facts, each with its section's `heading`, a `header` and `rows` of text.
    pub fn tables(&self) -> impl Serialize {
        let tables = self.page_blocks().filter_map(|(heading, block)| {
            let (header, rows) = match block {
                Block::Table(table) => (
                    table.header.iter().map(String::as_str).collect(),
                    table.rows.iter().map(|row| texts(row)).collect(),
                ),
                Block::Facts(facts) => (
                    vec!["fact", "value"],
                    facts.iter().map(|(name, cell)| vec![&**name, &*cell.text]).collect(),
                ),
                _ => return None,
            };
            Some(Tabled { heading, header, rows })
        });
        tables.collect::<Vec<_>>()
    }

    /// The page's figures, with every value.
    pub fn figures(&self) -> impl Serialize + use<> {
        let figures = self.page_blocks().flat_map(|(_, block)| match block {
            Block::Figures(make) => make(),
            _ => Vec::new(),
        });
        figures.map(Drawn::from).collect::<Vec<_>>()
    }
}
