//! What a view says, apart from how it is shown.

use std::fmt::Display;

use crate::Figure;

/// How a finding should strike the reader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tone {
    /// The device is at risk.
    Alarm,
    /// Nothing was found, and that means something.
    Clear,
    /// The result needs care.
    Caution,
    /// A plain result.
    #[default]
    Neutral,
}

/// A result as the reader meets it: a headline, then sections.
#[must_use]
pub struct Document<'a> {
    pub(crate) title: String,
    pub(crate) subtitle: Option<String>,
    pub(crate) headline: Option<(Tone, String)>,
    pub(crate) sections: Vec<Section<'a>>,
}

impl<'a> Document<'a> {
    /// An empty document. The terminal shows the title only if there is no headline.
    pub fn new(title: impl Display) -> Self {
        Self { title: visible(title), subtitle: None, headline: None, sections: Vec::new() }
    }

    /// A line under the page's title, such as the input's name.
    pub fn subtitle(self, text: impl Display) -> Self {
        Self { subtitle: Some(visible(text)), ..self }
    }

    /// The finding in one line, which is the first on the terminal.
    pub fn headline(self, tone: Tone, text: impl Display) -> Self {
        Self { headline: Some((tone, visible(text))), ..self }
    }

    /// Adds a section. One with nothing to show is left out.
    pub fn section(mut self, section: Section<'a>) -> Self {
        self.sections.push(section);
        self
    }

    /// Adds several sections, or an optional one.
    pub fn sections(mut self, sections: impl IntoIterator<Item = Section<'a>>) -> Self {
        self.sections.extend(sections);
        self
    }

    /// The sections alone, for a view that includes another.
    pub fn into_sections(self) -> Vec<Section<'a>> {
        self.sections
    }
}

pub(crate) enum Block<'a> {
    Paragraph(String),
    Note(Tone, String),
    Code(String),
    List(Vec<String>),
    Facts(Vec<(String, Cell)>),
    Table(Table),
    /// Made only when a page is, so that the terminal never pays for them.
    Figures(Box<dyn Fn() -> Vec<Figure> + 'a>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shown {
    Everywhere,
    OnPage,
    OnTerminal,
}

/// Blocks under a heading. Empty lists, facts and tables are left out.
#[must_use]
pub struct Section<'a> {
    pub(crate) heading: String,
    pub(crate) blocks: Vec<(Block<'a>, Shown)>,
    shown: Shown,
}

impl<'a> Section<'a> {
    /// An empty section. Its heading may be `""`.
    pub fn new(heading: impl Display) -> Self {
        Self { heading: visible(heading), blocks: Vec::new(), shown: Shown::Everywhere }
    }

    /// Keeps the blocks added after this call off the terminal.
    pub fn page_only(self) -> Self {
        Self { shown: Shown::OnPage, ..self }
    }

    /// Keeps the blocks added after this call off the page, which may be handed on: for secrets.
    pub fn terminal_only(self) -> Self {
        Self { shown: Shown::OnTerminal, ..self }
    }

    /// Shows the blocks added after this call in both forms again.
    pub fn everywhere(self) -> Self {
        Self { shown: Shown::Everywhere, ..self }
    }

    fn with(mut self, block: Block<'a>) -> Self {
        let is_empty = match &block {
            Block::List(items) => items.is_empty(),
            Block::Facts(facts) => facts.is_empty(),
            Block::Table(table) => table.rows.is_empty(),
            _ => false,
        };
        if !is_empty {
            let shown = if matches!(block, Block::Figures(_)) { Shown::OnPage } else { self.shown };
            self.blocks.push((block, shown));
        }
        self
    }

    /// Adds a paragraph.
    pub fn paragraph(self, text: impl Display) -> Self {
        self.with(Block::Paragraph(visible(text)))
    }

    /// Adds a paragraph that stands out, such as a warning.
    pub fn note(self, tone: Tone, text: impl Display) -> Self {
        self.with(Block::Note(tone, visible(text)))
    }

    /// Adds a line in fixed-width type, such as a command.
    pub fn code(self, text: impl Display) -> Self {
        self.with(Block::Code(visible(text)))
    }

    /// Adds a list.
    pub fn list(self, items: impl IntoIterator<Item: Display>) -> Self {
        self.with(Block::List(items.into_iter().map(visible).collect()))
    }

    /// Adds a named value, aligned with the facts just before it.
    pub fn fact(mut self, name: impl Display, value: impl Into<Cell>) -> Self {
        let fact = (visible(name), value.into());
        match self.blocks.last_mut() {
            Some((Block::Facts(facts), shown)) if *shown == self.shown => facts.push(fact),
            _ => return self.with(Block::Facts(vec![fact])),
        }
        self
    }

    /// Adds several facts, or an optional one.
    pub fn facts(self, facts: impl IntoIterator<Item = (impl Display, impl Into<Cell>)>) -> Self {
        facts.into_iter().fold(self, |section, (name, value)| section.fact(name, value))
    }

    /// Adds a table.
    pub fn table(self, table: Table) -> Self {
        self.with(Block::Table(table))
    }

    /// Adds a figure to the page. `make` runs only if a page is made.
    pub fn figure(self, make: impl Fn() -> Figure + 'a) -> Self {
        self.figures(move || vec![make()])
    }

    /// Adds figures to the page. Two or more stand side by side, in a grid.
    pub fn figures(self, make: impl Fn() -> Vec<Figure> + 'a) -> Self {
        self.with(Block::Figures(Box::new(make)))
    }
}

/// A value in a table or a fact. Anything that can be displayed converts to one.
#[derive(Clone, Debug)]
pub struct Cell {
    pub(crate) text: String,
    pub(crate) tone: Tone,
    pub(crate) is_code: bool,
}

impl<T: Display> From<T> for Cell {
    fn from(text: T) -> Self {
        Self { text: visible(text), tone: Tone::Neutral, is_code: false }
    }
}

impl Cell {
    /// Text in fixed-width type, such as hex.
    pub fn code(text: impl Display) -> Self {
        Self { is_code: true, ..text.into() }
    }

    /// Coloured text. The words must carry the meaning too, as the terminal has no colour.
    pub fn toned(tone: Tone, text: impl Display) -> Self {
        Self { tone, ..text.into() }
    }
}

/// Rows under a header. Columns of numbers are aligned to the right.
#[derive(Clone, Debug)]
#[must_use]
pub struct Table {
    pub(crate) header: Vec<String>,
    pub(crate) rows: Vec<Vec<Cell>>,
    pub(crate) terminal_rows: usize,
}

impl Table {
    /// A table with no rows yet.
    pub fn new(header: impl IntoIterator<Item: Display>) -> Self {
        Self {
            header: header.into_iter().map(visible).collect(),
            rows: Vec::new(),
            terminal_rows: usize::MAX,
        }
    }

    /// Adds a row. A short one is filled with empty cells.
    pub fn row(mut self, cells: impl IntoIterator<Item: Into<Cell>>) -> Self {
        let cells = cells.into_iter().map(Into::into).chain(std::iter::repeat("".into()));
        self.rows.push(cells.take(self.header.len()).collect());
        self
    }

    /// Adds several rows.
    pub fn rows(self, rows: impl IntoIterator<Item: IntoIterator<Item: Into<Cell>>>) -> Self {
        rows.into_iter().fold(self, Self::row)
    }

    /// Shows only so many rows on the terminal, and counts the rest.
    pub fn terminal_rows(self, terminal_rows: usize) -> Self {
        Self { terminal_rows, ..self }
    }

    pub(crate) fn numeric_columns(&self) -> Vec<bool> {
        let is_number = |cell: &Cell| {
            let text = cell.text.trim_start_matches(['<', '>', '≤', '≥', '≈', '±', '-', '−', '+', ' ']);
            !cell.is_code && text.starts_with(|c: char| c.is_ascii_digit()) && text.chars().count() <= 24
        };
        let is_numeric = |column: usize| {
            2 * self.rows.iter().filter(|row| is_number(&row[column])).count()
                > self.rows.iter().filter(|row| row[column].text.chars().any(char::is_alphanumeric)).count()
        };
        (0..self.header.len()).map(is_numeric).collect()
    }
}

/// Spells out the characters that would steer a terminal or reorder the text around them.
pub fn visible(text: impl Display) -> String {
    let steers = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut shown = String::new();
    for c in text.to_string().chars() {
        if steers(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}
