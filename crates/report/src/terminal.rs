//! A document as plain text. Lines are left for the terminal to wrap, so that they can be searched and copied.

use unicode_width::UnicodeWidthStr;

use crate::document::{Block, Document, Shown, Table, Tone};
use crate::number::count;

impl Document<'_> {
    /// The text for a terminal or a log: no figures, colours or control characters.
    pub fn terminal(&self) -> String {
        let mut parts = vec![self.headline.as_ref().map_or(&self.title, |(_, text)| text).clone()];
        for section in &self.sections {
            let blocks: Vec<String> = (section.blocks.iter().filter(|(_, shown)| *shown != Shown::OnPage))
                .map(|(block, _)| {
                    let indent = if section.heading.is_empty() { "" } else { "  " };
                    let lines = lines(block).into_iter().map(|line| format!("{indent}{}", line.trim_end()));
                    lines.collect::<Vec<_>>().join("\n")
                })
                .collect();
            if !blocks.is_empty() {
                let heading =
                    if section.heading.is_empty() { String::new() } else { format!("{}\n", section.heading) };
                parts.push(heading + &blocks.join("\n\n"));
            }
        }
        parts.join("\n\n") + "\n"
    }
}

fn lines(block: &Block) -> Vec<String> {
    match block {
        Block::Note(Tone::Alarm | Tone::Caution, text) => vec![format!("! {text}")],
        Block::Paragraph(text) | Block::Note(_, text) => vec![text.clone()],
        Block::Code(text) => vec![format!("  {text}")],
        Block::List(items) => items.iter().map(|item| format!("- {item}")).collect(),
        Block::Facts(facts) => {
            columns(facts.iter().map(|(name, value)| vec![&**name, &value.text]).collect(), &[false; 2])
        }
        Block::Table(table) => table_lines(table),
        Block::Figures(_) => Vec::new(),
    }
}

fn table_lines(table: &Table) -> Vec<String> {
    let mut rows = vec![table.header.iter().map(String::as_str).collect()];
    rows.extend(
        table.rows.iter().take(table.terminal_rows).map(|row| row.iter().map(|cell| &*cell.text).collect()),
    );
    let mut lines = columns(rows, &table.numeric_columns());
    if table.rows.len() > table.terminal_rows {
        lines.push(format!("… and {} more", count(table.rows.len() - table.terminal_rows)));
    }
    lines
}

fn columns(rows: Vec<Vec<&str>>, to_the_right: &[bool]) -> Vec<String> {
    let widths: Vec<usize> = (0..to_the_right.len())
        .map(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0))
        .collect();
    let pad = |(column, text): (usize, &&str)| {
        let space = " ".repeat(widths[column] - text.width());
        if to_the_right[column] { format!("{space}{text}") } else { format!("{text}{space}") }
    };
    rows.iter().map(|row| row.iter().enumerate().map(pad).collect::<Vec<_>>().join("  ")).collect()
}
