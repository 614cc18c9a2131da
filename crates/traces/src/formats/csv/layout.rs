//! Works out from the start of a text file where its data begins and what each column is.

use super::head::{Head, counts_up, delimiter, is_block, is_sample};
use crate::error::refuse;
use crate::text::{Delimiter, excerpt, is_blank, lines, number};
use crate::{Result, Role, Scale};

/// How far the layout is looked for.
const MOST_LINES: usize = 256;
const MOST_BYTES: usize = 256 << 10;
/// A scope's export with more columns than this holds traces, not channels.
const MOST_CHANNELS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Column {
    Sample,
    /// Times, or the numbers of the rows.
    Axis,
    /// Part of the field with this index.
    Field(usize),
    Ignored,
}

pub struct Layout {
    pub delimiter: Delimiter,
    /// Where the data starts, in bytes and in lines.
    pub start: usize,
    pub lines_above: usize,
    pub columns: Vec<Column>,
    pub fields: Vec<String>,
    /// Which of a line's samples belongs in each place. Empty if they stand in order.
    pub order: Vec<usize>,
    /// Time runs down the file, so that each column is a trace or a channel.
    pub runs_down: bool,
    pub channels: Vec<String>,
    /// The segments, and the samples in each, that the preamble counts.
    pub claimed: Option<(usize, usize)>,
    pub interval: Option<f64>,
    pub scale: Option<Scale>,
    pub notes: Vec<String>,
}

fn is_time(name: &str) -> bool {
    const WORDS: [&str; 9] = ["time", "t", "s", "second", "seconds", "x", "sequence", "zeit", "temps"];
    !name.contains(|letter: char| letter.is_ascii_digit())
        && crate::role::words(name).first().is_some_and(|word| WORDS.contains(&word.as_str()))
}

/// The step of numbers that rise evenly, as far as rounding lets one tell.
fn even_step(values: &[f64]) -> Option<f64> {
    let step = (values.last()? - values[0]) / (values.len() - 1) as f64;
    let on_line =
        |(index, value): (usize, &f64)| (value - values[0] - index as f64 * step).abs() < 0.6 * step;
    (step > 0.0 && values.iter().enumerate().all(on_line)).then_some(step)
}

impl Layout {
    pub fn of(text: &[u8]) -> Result<Self> {
        let offset = |line: &[u8]| line.as_ptr().addr() - text.as_ptr().addr();
        let filled =
            lines(text).filter(|(_, line)| !is_blank(line) && !line.starts_with(b"sep=")).take(MOST_LINES);
        let head: Vec<(usize, &[u8])> = filled
            .enumerate()
            .take_while(|(index, (_, line))| *index < 8 || offset(line) < MOST_BYTES)
            .map(|(_, line)| line)
            .collect();
        let Some(&(middle, typical)) = head.get(head.len() / 2) else { refuse!("the file holds no values") };
        let delimiter = delimiter(&head)?;
        let rows = head.iter().map(|(_, line)| delimiter.cells(line).collect()).collect();
        let no_numbers = || {
            let odd = delimiter.cells(typical).find(|cell| !is_sample(cell)).unwrap_or(typical);
            format!(
                "this is text with no rows of numbers: line {middle} has {}. For raw binary, give --dtype",
                excerpt(odd)
            )
        };
        let Some(cells) = Head::of(rows).filter(|cells| !cells.data.is_empty()) else {
            refuse!("{}", no_numbers())
        };
        // Where semicolons part the cells, commas mark decimals and points mark thousands.
        if let Some(cell) = cells.grouped(if delimiter.0 == b';' { b'.' } else { b',' }) {
            refuse!(
                "the mark in {} could set off thousands or decimals: save the numbers with no thousands mark",
                excerpt(cell)
            );
        }
        let (place, first) = head[cells.above.len()];
        let count = |name| cells.setting(name).map(|count| count as usize);
        let mut layout = Self {
            delimiter,
            start: offset(first),
            lines_above: place - 1,
            columns: Vec::new(),
            fields: Vec::new(),
            order: Vec::new(),
            runs_down: false,
            channels: Vec::new(),
            claimed: count("segmentsize")
                .or(count("record length"))
                .map(|length| (count("segments").unwrap_or(1), length)),
            interval: cells.setting("sample interval"),
            scale: None,
            notes: Vec::new(),
        };
        if !cells.above.is_empty() {
            layout
                .notes
                .push(format!("the data starts at line {place}; what stands above was taken as a header"));
        }
        layout.assign_columns(&cells);
        let samples = layout.columns.iter().filter(|&&column| column == Column::Sample).count();
        // A sentence with a number in it is no trace.
        if samples == 0 || (samples < layout.fields.len() && delimiter.0 == b' ') {
            refuse!("{}", no_numbers());
        }
        if !layout.runs_down && samples > 1 {
            layout.claimed = None;
        }
        Ok(layout)
    }

    fn assign_columns(&mut self, head: &Head<'_>) {
        let names = head.names();
        let numeric: Vec<usize> = (0..names.len()).filter(|&column| head.numeric[column]).collect();
        let axis =
            numeric.iter().copied().find(|&column| is_time(&names[column])).or(numeric.first().copied());
        let axis =
            axis.filter(|&axis| numeric.len() > 1 && self.take_axis(head, axis, &names[axis], numeric.len()));
        // Among `s0`, `s1` and so on, `temperature` is no sample.
        let has_digit = |name: &String| name.contains(|letter: char| letter.is_ascii_digit());
        let are_numbered = 2 * names.iter().filter(|name| has_digit(name)).count() > names.len();
        let mut blocks = ["plaintext", "ciphertext"].into_iter();
        let unnamed_blocks =
            head.data[0].iter().zip(&names).filter(|(cell, name)| is_block(cell) && name.is_empty()).count();
        for (column, name) in names.iter().enumerate() {
            let role = Role::of(name).filter(|&role| role != Role::Traces && !self.runs_down);
            let is_other =
                role.is_some() || (are_numbered && !self.runs_down && !name.is_empty() && !has_digit(name));
            let kind = match role {
                _ if axis == Some(column) => Column::Axis,
                _ if head.numeric[column] && !is_other => Column::Sample,
                _ if self.runs_down || head.column(column).all(<[u8]>::is_empty) => Column::Ignored,
                Some(role) if role != Role::Labels => self.field(role.name()),
                _ if !name.is_empty() => self.field(name),
                _ if is_block(head.data[0][column]) && unnamed_blocks <= 2 => {
                    let guess = blocks.next().unwrap_or_default();
                    self.notes.push(format!(
                        "column {} holds hex and has no name: it was taken as the {guess}",
                        column + 1
                    ));
                    self.field(guess)
                }
                _ => self.field(&format!("column{}", column + 1)),
            };
            self.columns.push(kind);
        }
        let samples: Vec<usize> =
            (0..names.len()).filter(|&column| self.columns[column] == Column::Sample).collect();
        let is_channel = |&column: &usize| {
            !names[column].is_empty()
                && !is_sample(names[column].as_bytes())
                && Role::of(&names[column]) != Some(Role::Traces)
        };
        if self.runs_down && samples.len() <= MOST_CHANNELS && samples.iter().all(is_channel) {
            self.channels = samples.iter().map(|&column| names[column].clone()).collect();
        }
        if self.channels.is_empty() {
            self.order_by_number(&samples.iter().map(|&column| names[column].as_str()).collect::<Vec<_>>());
        }
        if let Some(name) = head.header().and_then(|header| header.get(names.len())) {
            self.notes.push(format!("the column {} has no values, and was left out", excerpt(name)));
        }
        if let [only] = samples[..] {
            self.scale = head.unit(only).map(|gain| Scale { gain, offset: 0.0 });
        }
    }

    /// Puts `s0`, `s1`, `s10`, `s2`, as sorting by text leaves them, in the order of their numbers.
    fn order_by_number(&mut self, names: &[&str]) {
        let Some(first) = names.first() else { return };
        let stem = first.trim_end_matches(|letter: char| letter.is_ascii_digit());
        let numbers: Option<Vec<u64>> =
            names.iter().map(|name| name.strip_prefix(stem)?.parse().ok()).collect();
        let Some(numbers) = numbers.filter(|numbers| !numbers.is_sorted()) else { return };
        let mut order: Vec<usize> = (0..names.len()).collect();
        order.sort_by_key(|&column| numbers[column]);
        if order.windows(2).all(|pair| numbers[pair[0]] != numbers[pair[1]]) {
            self.order = order;
            self.notes.push("the columns were put in the order of the numbers in their names".to_owned());
        }
    }

    /// Whether a column holds times or row numbers rather than samples.
    fn take_axis(&mut self, head: &Head<'_>, column: usize, name: &str, numeric: usize) -> bool {
        let values: Vec<f64> = head.column(column).filter_map(number).collect();
        let (step, is_index) = (even_step(&values), counts_up(head.column(column)));
        let is_fractional = values.iter().any(|value| value.fract() != 0.0);
        let rises = values.is_sorted() && values.first() < values.last();
        self.runs_down = (is_time(name) && rises)
            || (step.is_some() && values.len() >= 8 && (is_fractional || numeric == 2))
            || (is_index && numeric == 2);
        if self.runs_down && !is_index {
            self.interval = self.interval.or(step.map(|step| step * head.unit(column).unwrap_or(1.0)));
        }
        let is_blank_name = name.is_empty() && head.names().iter().any(|other| !other.is_empty());
        let numbers_rows = is_index || is_blank_name || (step == Some(1.0) && values.len() >= 8);
        if self.runs_down {
            self.notes
                .push(format!("column {} was taken as time, and each other column as a trace", column + 1));
        } else if numbers_rows {
            self.notes.push(format!("column {} only numbers the rows, and was left out", column + 1));
        }
        self.runs_down || numbers_rows
    }

    fn field(&mut self, name: &str) -> Column {
        let known = self.fields.iter().rev().take(64).position(|field| field == name);
        if known.is_none() {
            self.fields.push(name.to_owned());
        }
        Column::Field(self.fields.len() - 1 - known.unwrap_or(0))
    }
}
