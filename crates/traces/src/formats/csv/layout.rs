//! Works out from the start of a text file where its data begins and what each column is.

use std::collections::HashMap;

use crate::error::refuse;
use crate::text::{Delimiter, excerpt, is_blank, is_spoilt_value, lines, number};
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
    /// Time runs down the file, so that each column is a trace or a channel.
    pub runs_down: bool,
    pub channels: Vec<String>,
    /// The segments, and the samples in each, that the preamble counts.
    pub claimed: Option<(usize, usize)>,
    pub interval: Option<f64>,
    pub scale: Option<Scale>,
    pub notes: Vec<String>,
}

type Cells<'a> = Vec<&'a [u8]>;

/// A block in hex, which may happen to look like a number.
fn is_block(cell: &[u8]) -> bool {
    let digits = cell.strip_prefix(b"0x").unwrap_or(cell);
    digits.len() >= 16 && digits.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b' ')
}

fn is_sample(cell: &[u8]) -> bool {
    !is_block(cell) && number(cell).is_some()
}

fn lower(cell: &[u8]) -> String {
    String::from_utf8_lossy(cell).to_lowercase()
}

fn is_time(name: &str) -> bool {
    const WORDS: [&str; 9] = ["time", "t", "s", "second", "seconds", "x", "sequence", "zeit", "temps"];
    !name.contains(|letter: char| letter.is_ascii_digit())
        && crate::role::words(name).first().is_some_and(|word| WORDS.contains(&word.as_str()))
}

/// Whether numbers count up in ones from 0 or 1.
fn counts_up<'a>(cells: impl Iterator<Item = &'a [u8]> + Clone) -> bool {
    let from = |first: u32| {
        cells
            .clone()
            .zip(first..)
            .all(|(cell, index)| std::str::from_utf8(cell).is_ok_and(|text| text.parse() == Ok(index)))
    };
    cells.clone().count() >= 3 && (from(0) || from(1))
}

/// The step of numbers that rise evenly, as far as rounding lets one tell.
fn even_step(values: &[f64]) -> Option<f64> {
    let step = (values.last()? - values[0]) / (values.len() - 1) as f64;
    let on_line =
        |(index, value): (usize, &f64)| (value - values[0] - index as f64 * step).abs() < 0.6 * step;
    (step > 0.0 && values.iter().enumerate().all(on_line)).then_some(step)
}

/// The delimiter of the lines at the end of the head, where a comma may also be a decimal mark.
fn delimiter(head: &[(usize, &[u8])]) -> Result<Delimiter> {
    let is_digits = |cell: &[u8]| !cell.is_empty() && cell.iter().all(u8::is_ascii_digit);
    let data = || head[head.len() / 2..].iter().map(|&(_, line)| line.trim_ascii());
    let votes: Vec<Delimiter> = data().take(16).map(Delimiter::of).collect();
    let marked = votes
        .iter()
        .filter(|vote| vote.0 != b' ')
        .max_by_key(|vote| votes.iter().filter(|other| other == vote).count());
    let Some(&found) = marked else { return Ok(Delimiter(b' ')) };
    if found.0 != b',' {
        return Ok(found);
    }
    let is_decimal =
        |line: &[u8]| Delimiter(b' ').cells(line).all(|cell| number(cell).is_some() && !cell.ends_with(b","));
    if !data().all(is_decimal) {
        return Ok(
            if data()
                .all(|line| Delimiter(b' ').cells(line).all(|cell| is_sample(cell) && !cell.ends_with(b",")))
            {
                Delimiter(b' ')
            } else {
                found
            },
        );
    }
    // Each line is `12,34`: one number, or two.
    let pairs: Vec<Cells> = data().map(|line| found.cells(line).collect()).collect();
    let needs_mark = |pair: &Cells| {
        pair.len() != 2
            || pair[0] == b"-0"
            || (pair[1].len() > 1 && pair[1][0] == b'0')
            || !is_digits(pair[1])
    };
    let header = head.iter().rev().map(|&(_, line)| line).find(|line| !is_decimal(line));
    match header.map(|line| found.cells(line).count()) {
        Some(2) => Ok(found),
        Some(1) => Ok(Delimiter(b' ')),
        _ if pairs.iter().any(needs_mark) => Ok(Delimiter(b' ')),
        _ if counts_up(head.iter().filter_map(|(_, line)| found.cells(line).next())) => Ok(found),
        _ => {
            let (place, line) = head[head.len() / 2];
            refuse!(
                "line {place}: {} could be two numbers, or one with a decimal comma; add a header that shows which",
                excerpt(line)
            )
        }
    }
}

/// The lines at the start of a file, cut into cells.
struct Head<'a> {
    above: Vec<Cells<'a>>,
    data: Vec<Cells<'a>>,
    /// For each column, whether most lines have a number there.
    numeric: Vec<bool>,
}

impl<'a> Head<'a> {
    fn of(mut rows: Vec<Cells<'a>>) -> Option<Self> {
        let mut weights: HashMap<usize, usize> = HashMap::new();
        for cells in &rows {
            *weights.entry(cells.len()).or_default() += cells.iter().filter(|cell| is_sample(cell)).count();
        }
        let (width, _) = weights.into_iter().max_by_key(|&(width, weight)| (weight, width))?;
        let usual: Vec<&Cells> = rows.iter().filter(|cells| cells.len() == width).collect();
        let usual = &usual[usual.len() / 2..];
        let is_numeric =
            |column: usize| 2 * usual.iter().filter(|cells| is_sample(cells[column])).count() >= usual.len();
        let numeric: Vec<bool> = (0..width).map(is_numeric).collect();
        let wanted = numeric.iter().filter(|&&numeric| numeric).count();
        // A line of the wrong length or with a slip in it is still data, and gets its error later.
        let is_data = |cells: &Cells| {
            let fitting =
                cells.iter().zip(&numeric).filter(|(cell, numeric)| **numeric && is_sample(cell)).count();
            let numbers = cells.iter().filter(|cell| is_sample(cell)).count();
            if cells.len() == width {
                2 * fitting > wanted
            } else {
                numbers == cells.len() || (numbers > 8 && 2 * numbers > cells.len())
            }
        };
        let mut first = rows.iter().position(is_data).filter(|_| wanted > 0)?;
        if width == 1 && first > 0 && matches!(rows[first - 1][..], [only] if is_spoilt_value(only)) {
            first -= 1;
        }
        // pandas names the columns 0, 1, 2 and so on.
        if rows.len() > first + 1
            && counts_up(rows[first].iter().copied().filter(|cell| is_sample(cell)))
            && !counts_up(rows[first + 1].iter().copied())
        {
            first += 1;
        }
        let mut data = rows.split_off(first);
        data.retain(|cells| cells.len() == width);
        Some(Self { above: rows, data, numeric })
    }

    fn column(&self, column: usize) -> impl Iterator<Item = &'a [u8]> + Clone {
        self.data.iter().map(move |cells| cells[column])
    }

    /// The columns' names, or empty ones. A line of units may stand below them.
    fn names(&self) -> Vec<String> {
        let is_units = |cells: &&Cells| cells.iter().all(|cell| cell.starts_with(b"("));
        let header = self
            .above
            .iter()
            .rev()
            .find(|cells| !is_units(cells))
            .filter(|cells| cells.len() >= self.numeric.len());
        let name = |column: usize| header.map(|cells| String::from_utf8_lossy(cells[column]).into_owned());
        (0..self.numeric.len()).map(|column| name(column).unwrap_or_default()).collect()
    }

    /// The number that follows a name in the preamble.
    fn setting(&self, name: &str) -> Option<f64> {
        let mut pairs =
            self.above.iter().chain(self.data.iter().take(1)).flat_map(|cells| cells.windows(2).take(8));
        pairs.find(|pair| lower(pair[0]) == name).and_then(|pair| number(pair[1]))
    }

    /// The size of the unit that a line such as `(us),(mV)` gives a column.
    fn unit(&self, column: usize) -> Option<f64> {
        let unit = std::str::from_utf8(self.above.last()?.get(column)?)
            .ok()?
            .strip_prefix('(')?
            .strip_suffix(')')?;
        let prefixes =
            [("", 1.0), ("m", 1e-3), ("u", 1e-6), ("µ", 1e-6), ("μ", 1e-6), ("n", 1e-9), ("p", 1e-12)];
        prefixes
            .iter()
            .find(|(prefix, _)| unit.strip_suffix(['s', 'V']) == Some(prefix))
            .map(|&(_, size)| size)
    }

    /// A cell such as `1,234`, if all that have the mark could be whole numbers with their thousands set off by it.
    fn grouped(&self, mark: u8) -> Option<&'a [u8]> {
        let is_grouped = |cell: &[u8]| {
            let mut groups = cell.strip_prefix(b"-").unwrap_or(cell).split(|&byte| byte == mark);
            let leads = groups
                .next()
                .is_some_and(|group| matches!(group, [b'1'..=b'9', rest @ ..] if rest.len() < 3));
            leads && groups.all(|group| group.len() == 3)
        };
        let mut numbers = self.data.iter().flatten().copied().filter(|cell| is_sample(cell));
        let is_whole = |cell: &[u8]| !cell.contains(&b'.') && !cell.contains(&b',');
        let could_be = numbers.clone().all(|cell| is_whole(cell) || is_grouped(cell))
            && (mark == b',' || numbers.clone().any(is_whole));
        numbers.find(|cell| cell.contains(&mark)).filter(|_| could_be)
    }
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
        let Some(&(_, opening)) = head.first() else { refuse!("the file holds no values") };
        let delimiter = delimiter(&head)?;
        let rows = head.iter().map(|(_, line)| delimiter.cells(line).collect()).collect();
        let no_numbers = || {
            format!(
                "this is text with no rows of numbers: it starts {}. For raw binary, give --dtype",
                excerpt(opening)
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
        if let [only] = samples[..] {
            self.scale = head.unit(only).map(|gain| Scale { gain, offset: 0.0 });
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
