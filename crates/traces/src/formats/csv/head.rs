//! The first lines of a text file: how they are cut into cells, and which of them stand above the data.

use std::collections::HashMap;

use crate::Result;
use crate::error::refuse;
use crate::text::{Delimiter, excerpt, is_spoilt_value, number};

type Cells<'a> = Vec<&'a [u8]>;

/// A block in hex, which may happen to look like a number.
pub fn is_block(cell: &[u8]) -> bool {
    let digits = cell.strip_prefix(b"0x").unwrap_or(cell);
    digits.len() >= 16 && digits.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b' ')
}

pub fn is_sample(cell: &[u8]) -> bool {
    !is_block(cell) && number(cell).is_some()
}

fn lower(cell: &[u8]) -> String {
    String::from_utf8_lossy(cell).to_lowercase()
}

/// Whether numbers count up in ones from 0 or 1.
pub fn counts_up<'a>(cells: impl Iterator<Item = &'a [u8]> + Clone) -> bool {
    let from = |first: u32| {
        cells
            .clone()
            .zip(first..)
            .all(|(cell, index)| std::str::from_utf8(cell).is_ok_and(|text| text.parse() == Ok(index)))
    };
    cells.clone().count() >= 3 && (from(0) || from(1))
}

/// The delimiter of the lines at the end of the head, where a comma may also be a decimal mark.
pub fn delimiter(head: &[(usize, &[u8])]) -> Result<Delimiter> {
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

/// The size of a unit such as `mV`, `(us)` or `[s]`, in volts or seconds.
fn unit_size(cell: &[u8]) -> Option<f64> {
    const PREFIXES: [(&str, f64); 7] =
        [("", 1.0), ("m", 1e-3), ("u", 1e-6), ("µ", 1e-6), ("μ", 1e-6), ("n", 1e-9), ("p", 1e-12)];
    let unit = std::str::from_utf8(cell).ok()?.trim_matches(['(', ')', '[', ']']);
    let prefix = unit.strip_suffix(['s', 'V'])?;
    PREFIXES.iter().find(|(known, _)| *known == prefix).map(|&(_, size)| size)
}

fn is_units(cells: &Cells) -> bool {
    cells.iter().all(|cell| matches!(cell, [] | [b'-'] | [b'(' | b'[', ..]) || unit_size(cell).is_some())
}

/// Whether the last of the lines above a single column is its first value with a slip in it, such as `about 0.4`.
fn ends_in_spoilt_value(above: &[Cells]) -> bool {
    let Some((last, earlier)) = above.split_last() else { return false };
    let follows_name = earlier.last().is_some_and(|cells| cells.len() == 1);
    let is_setting = last.iter().any(|cell| cell.contains(&b':') || cell.contains(&b'='));
    match last[..] {
        [b"-"] => !follows_name,
        _ if is_setting => false,
        [only] => is_spoilt_value(only),
        _ => last.iter().any(|cell| is_sample(cell) && (follows_name || cell.contains(&b'.'))),
    }
}

/// The lines at the start of a file, cut into cells.
pub struct Head<'a> {
    pub above: Vec<Cells<'a>>,
    pub data: Vec<Cells<'a>>,
    /// For each column, whether most lines have a number there.
    pub numeric: Vec<bool>,
}

impl<'a> Head<'a> {
    pub fn of(mut rows: Vec<Cells<'a>>) -> Option<Self> {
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
        if width == 1 && ends_in_spoilt_value(&rows[..first]) {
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

    pub fn column(&self, column: usize) -> impl Iterator<Item = &'a [u8]> + Clone {
        self.data.iter().map(move |cells| cells[column])
    }

    /// The line of names. A line of units may stand below it, or in its place.
    pub fn header(&self) -> Option<&Cells<'a>> {
        let spans_all = |cells: &&Cells| cells.len() >= self.numeric.len();
        let named = self.above.iter().rev().find(|cells| !is_units(cells));
        named.filter(spans_all).or(self.above.last().filter(spans_all))
    }

    /// The columns' names, or empty ones.
    pub fn names(&self) -> Vec<String> {
        let header = self.header();
        let name = |column: usize| header.map(|cells| String::from_utf8_lossy(cells[column]).into_owned());
        (0..self.numeric.len()).map(|column| name(column).unwrap_or_default()).collect()
    }

    /// The number that follows a name in the preamble.
    pub fn setting(&self, name: &str) -> Option<f64> {
        let mut pairs =
            self.above.iter().chain(self.data.iter().take(1)).flat_map(|cells| cells.windows(2).take(8));
        pairs.find(|pair| lower(pair[0]) == name).and_then(|pair| number(pair[1]))
    }

    /// The size of the unit that a line such as `(us),(mV)` gives a column.
    pub fn unit(&self, column: usize) -> Option<f64> {
        unit_size(self.above.last().filter(|cells| is_units(cells))?.get(column)?)
    }

    /// A cell such as `1,234`, if all that have the mark could be whole numbers with their thousands set off by it.
    pub fn grouped(&self, mark: u8) -> Option<&'a [u8]> {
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
