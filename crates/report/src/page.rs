//! A document as one HTML page that needs no other file and no network.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::document::{Block, Cell, Document, Section, Shown, Table, Tone, visible};
use crate::encode::encode;
use crate::figure::Figure;

const POLICY: &str =
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:";
const STYLE: &str =
    concat!(include_str!("../assets/uplot/uPlot.min.css"), include_str!("../assets/page.css"));
const SCRIPT: &str = concat!(
    // uPlot reads the ratio once, and paper needs more pixels than most screens have.
    "window.devicePixelRatio = Math.max(2, devicePixelRatio);\n/* uPlot: ",
    include_str!("../assets/uplot/LICENSE"),
    "*/\n",
    include_str!("../assets/uplot/uPlot.iife.min.js"),
    include_str!("../assets/axes.js"),
    include_str!("../assets/draw.js"),
    include_str!("../assets/figures.js"),
);

impl Document<'_> {
    /// The page, which ends with the command that reproduces it.
    pub fn html(&self, command_line: &str) -> String {
        let mut figures = Vec::new();
        let sections: Vec<(&str, Markup)> = (self.sections.iter())
            .map(|section| (&*section.heading, section_body(section, &mut figures)))
            .filter(|(_, body)| !body.0.is_empty())
            .collect();
        let headings = || sections.iter().enumerate().filter(|(_, (heading, _))| !heading.is_empty());
        // With `<` escaped, no string in the data can end the script or open a comment.
        let data = encode(&figures).to_string().replace('<', "\\u003c");
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta http-equiv="Content-Security-Policy" content=(POLICY);
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    link rel="icon" href="data:,";
                    title { (self.title) }
                    style { (PreEscaped(STYLE)) }
                }
                body {
                    header {
                        p.brand { "sidelight" }
                        h1 { (self.title) }
                        @if let Some(subtitle) = &self.subtitle { p.subtitle { (subtitle) } }
                        @if let Some((tone, text)) = &self.headline { p.headline.(tone_class(*tone)) { (text) } }
                        @if headings().count() > 3 {
                            nav { @for (index, (heading, _)) in headings() { a href={ "#section-" (index) } { (heading) } } }
                        }
                    }
                    main {
                        @for (index, (heading, body)) in sections.iter().enumerate() {
                            section id={ "section-" (index) } { @if !heading.is_empty() { h2 { (heading) } } (body) }
                        }
                    }
                    footer {
                        @if !figures.is_empty() {
                            p.hint { "In a figure, drag to zoom, double-click to zoom out, and click a legend entry to hide it." }
                            noscript { p { "The figures need JavaScript." } }
                        }
                        p { "Made by sidelight " (env!("CARGO_PKG_VERSION")) ". To reproduce it, run:" }
                        pre { (visible(command_line)) }
                    }
                    @if !figures.is_empty() {
                        script #figures type="application/json" { (PreEscaped(data)) }
                        script { (PreEscaped(SCRIPT)) }
                    }
                }
            }
        };
        page.into_string()
    }
}

fn tone_class(tone: Tone) -> &'static str {
    match tone {
        Tone::Alarm => "alarm",
        Tone::Clear => "clear",
        Tone::Caution => "caution",
        Tone::Neutral => "neutral",
    }
}

fn section_body(section: &Section, figures: &mut Vec<Figure>) -> Markup {
    html! {
        @for (block, _) in section.blocks.iter().filter(|(_, shown)| *shown != Shown::OnTerminal) {
            @match block {
                Block::Paragraph(text) => p { (text) },
                Block::Note(tone, text) => p.note.(tone_class(*tone)) { (text) },
                Block::Code(text) => pre { (text) },
                Block::List(items) => ul { @for item in items { li { (item) } } },
                Block::Facts(facts) => dl { @for (name, value) in facts { dt { (name) } dd { (cell(value)) } } },
                Block::Table(rows) => (table(rows)),
                Block::Figures(make) => (figure_group(make(), figures)),
            }
        }
    }
}

fn cell(cell: &Cell) -> Markup {
    html! {
        @if cell.is_code { code { (cell.text) } }
        @else if cell.tone == Tone::Neutral { (cell.text) }
        @else { strong.(tone_class(cell.tone)) { (cell.text) } }
    }
}

fn table(table: &Table) -> Markup {
    let classes: Vec<_> =
        table.numeric_columns().into_iter().map(|numeric| numeric.then_some("number")).collect();
    html! {
        div.table { table {
            thead { tr { @for (name, class) in table.header.iter().zip(&classes) { th class=[class] { (name) } } } }
            tbody {
                @for row in &table.rows {
                    tr { @for (value, class) in row.iter().zip(&classes) { td class=[class] { (cell(value)) } } }
                }
            }
        } }
    }
}

/// The script fills the page's `.plot` elements in the order of `all`.
fn figure_group(group: Vec<Figure>, all: &mut Vec<Figure>) -> Markup {
    let markup = html! {
        @if !group.is_empty() {
            div.figures.grid[group.len() > 1] {
                @for figure in &group {
                    figure {
                        h3 { (figure.title) }
                        div.plot role="img" aria-label={ (figure.guides.y.label) " against " (figure.guides.x.label) } {}
                        div.legend {}
                        @if let Some(caption) = &figure.caption { figcaption { (caption) } }
                    }
                }
            }
        }
    };
    all.extend(group);
    markup
}
