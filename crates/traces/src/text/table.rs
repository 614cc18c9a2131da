//! Text files of labels, plaintexts, ciphertexts or keys, with one line a trace.

use std::io::Read;
use std::sync::Arc;

use super::byte_rows::{self, looks_like_bytes};
use super::{Delimiter, decoded, excerpt, is_blank, is_spoilt_value, lines, miscount, number, trim};
use crate::bytes::Bytes;
use crate::error::{invalid, refuse};
use crate::{Batch, Field, Result, Role, Strings};

/// How many lines of title and header may stand above the data.
const LONGEST_PREAMBLE: usize = 32;

type Line<'a> = (usize, &'a [u8]);

/// The fields that a text file gives for a role. `wanted` picks a column by name.
pub(crate) fn read(
    bytes: &Bytes,
    role: Role,
    wanted: Option<&str>,
    notes: &mut Vec<String>,
) -> Result<Vec<Field>> {
    let mut text = Vec::with_capacity(bytes.len());
    decoded(bytes).read_to_end(&mut text).map_err(invalid)?;
    let filled =
        lines(&text).filter(|(_, line)| !is_blank(line) && !is_comment(line) && !line.starts_with(b"sep="));
    let head: Vec<Line> = filled.clone().take(2 * LONGEST_PREAMBLE).collect();
    let Some(&(_, typical)) = head.last() else { refuse!("the file holds no values") };
    let delimiter = delimiter(&head, role);
    let mut width = delimiter.cells(typical).count();
    let preamble = preamble(&head, delimiter, role, filled.clone());
    let mut names: Vec<String> = Vec::new();
    if let Some(&(line, header)) = head[..preamble].last() {
        notes.push(format!("the data starts below line {line}, which was taken as a header"));
        names = delimiter.cells(header).map(|name| String::from_utf8_lossy(name).into_owned()).collect();
    }
    if names.len() > width
        && !delimiter.0.is_ascii_whitespace()
        && names.iter().any(|name| Role::of(name) == Some(role))
    {
        // The last columns are empty, which must not make another stand in for them.
        width = names.len();
    } else if names.len() != width {
        names.clear();
    }
    let table = Table { rows: filled.skip(preamble), delimiter, width, names };
    let columns = table.columns_for(role, wanted, &head[preamble..])?;
    if role == Role::Labels { table.labels(&columns) } else { Ok(vec![table.bytes(&columns, role)?]) }
}

/// A spreadsheet's `#DIV/0!` is none: it stands for a trace.
fn is_comment(line: &[u8]) -> bool {
    line.starts_with(b"#") && !line.get(1).is_some_and(u8::is_ascii_uppercase)
}

fn delimiter(head: &[Line], role: Role) -> Delimiter {
    let found = Delimiter::of(head[head.len() - 1].1);
    let data = || head[head.len() / 2..].iter().map(|&(_, line)| line);
    let one_column = match found.0 {
        // `0,0` and `1,0` are one column of labels with a decimal comma.
        b',' => {
            head.len() > 1
                && data().all(|line| {
                    line.ends_with(b"0") && number(line).is_some_and(|value| value.fract() == 0.0)
                })
        }
        // `fixed input` is one label.
        b' ' => data().any(|line| found.cells(line).any(|cell| number(cell).is_none())) && head.len() > 1,
        _ => false,
    };
    if role == Role::Labels && one_column { Delimiter(b'\n') } else { found }
}

/// The number of lines above the data.
fn preamble<'a>(
    head: &[Line],
    delimiter: Delimiter,
    role: Role,
    all: impl Iterator<Item = Line<'a>> + Clone,
) -> usize {
    let typical: Vec<&[u8]> = delimiter.cells(head[head.len() - 1].1).collect();
    let is_value =
        |cell: &[u8]| if role == Role::Labels { number(cell).is_some() } else { looks_like_bytes(cell) };
    let is_header = |&(place, line): &Line| {
        let cells: Vec<&[u8]> = delimiter.cells(line).collect();
        // A row with one bad cell is still a row: skipping it would shift all others against their traces.
        let recurs = |column: usize, cell: &[u8]| {
            let mut below = head.iter().filter(|&&(other, _)| other > place);
            below.any(|&(_, other)| delimiter.cells(other).nth(column) == Some(cell))
        };
        let fits = |(column, cell): (usize, &&[u8])| is_value(cell) || recurs(column, cell);
        let is_pandas = matches!(cells[..], [b"", b"0", ..]) && cells.get(2).is_none_or(|cell| *cell == b"1");
        let is_row = match cells[..] {
            [only] => is_spoilt_value(only) && typical.len() == 1,
            _ => {
                cells.len() == typical.len()
                    && 2 * cells.iter().enumerate().filter(|&own| fits(own)).count() >= cells.len()
            }
        };
        if is_row && !is_pandas {
            return false;
        }
        // A value with a slip in it has digits; a name has few.
        let is_name =
            |cell: &[u8]| !is_value(cell) && cell.iter().filter(|byte| byte.is_ascii_digit()).count() <= 8;
        if typical.iter().any(|cell| is_value(cell)) {
            let above_value =
                cells.iter().zip(&typical).any(|(cell, below)| is_value(below) && is_name(cell));
            return above_value || (cells.len() != typical.len() && cells.iter().any(|cell| is_name(cell)));
        }
        // Among words, a header is the line that never comes again.
        let mut later = all.clone().skip_while(|&(other, _)| other <= place).take(100_000);
        role == Role::Labels
            && !later
                .any(|(_, other)| delimiter.cells(other).zip(&cells).any(|(a, b)| a.eq_ignore_ascii_case(b)))
    };
    // An empty cell is a row unless a header follows it.
    let is_empty = |(_, line): &Line| *line == b"\"\"";
    let reach = &head[..LONGEST_PREAMBLE.min(head.len() - 1)];
    let above = reach.iter().take_while(|line| is_empty(line) || is_header(line)).count();
    head[..above].iter().rposition(|line| !is_empty(line)).map_or(0, |last| last + 1)
}

struct Table<I> {
    rows: I,
    delimiter: Delimiter,
    width: usize,
    /// Empty if there is no header.
    names: Vec<String>,
}

impl<'a, I: Iterator<Item = Line<'a>> + Clone> Table<I> {
    /// The columns that are named for the role, or else all but one that only numbers the rows.
    fn columns_for(&self, role: Role, wanted: Option<&str>, head: &[Line]) -> Result<Vec<usize>> {
        let named = |is_meant: &dyn Fn(&str) -> bool| -> Vec<usize> {
            (0..self.names.len()).filter(|&column| is_meant(&self.names[column])).collect()
        };
        let meant = named(&|name| {
            wanted.map_or(Role::of(name) == Some(role), |wanted| wanted.eq_ignore_ascii_case(name))
        });
        if !meant.is_empty() {
            return Ok(meant);
        }
        let has_other_roles =
            !named(&|name| Role::of(name).is_some_and(|other| other != Role::Traces)).is_empty();
        // A lone `input` may well be a decryption's ciphertext, but a lone `plaintext` is not.
        let is_other_block = |name: &str| {
            [Role::Plaintext, Role::Ciphertext].iter().any(|own| own.name().eq_ignore_ascii_case(name))
        };
        let is_misnamed = role != Role::Labels && !named(&is_other_block).is_empty();
        if wanted.is_some() || is_misnamed || (has_other_roles && self.width > 1) {
            refuse!(
                "no column is named `{}`; FILE:NAME picks one of [{}]",
                wanted.unwrap_or(role.name()),
                self.names.join(", ")
            );
        }
        let first = |line: &[u8]| self.delimiter.cells(line).next().and_then(number);
        let counts_from =
            |start: usize| head.iter().zip(start..).all(|((_, line), row)| first(line) == Some(row as f64));
        // Sixteen bytes of which the first counts up are a block, not an index and fifteen bytes.
        let numbered =
            self.width > 1 && head.len() > 2 && (role == Role::Labels || !self.width.is_multiple_of(8));
        Ok((usize::from(numbered && (counts_from(0) || counts_from(1)))..self.width).collect())
    }

    /// Hands each line's cells to `take`.
    fn each_row(&self, mut take: impl FnMut(usize, &[&'a [u8]]) -> Result<()>) -> Result<()> {
        let mut cells = Vec::new();
        for (place, line) in self.rows.clone() {
            cells.clear();
            match line {
                [letter] if letter.is_ascii_alphanumeric() => cells.push(line),
                _ => cells.extend(self.delimiter.cells(line)),
            }
            if cells.len() != self.width {
                refuse!("line {place}{}", miscount(line, cells.len(), self.width));
            }
            take(place, &cells)?;
        }
        Ok(())
    }

    fn labels(&self, columns: &[usize]) -> Result<Vec<Field>> {
        let mut values = vec![Strings::default(); columns.len()];
        let (mut rows, mut kinds) = (0, vec![None; columns.len()]);
        self.each_row(|place, cells| {
            rows += 1;
            for ((values, kind), &column) in values.iter_mut().zip(&mut kinds).zip(columns) {
                let cell = cells[column];
                let is_number = matches!(cell, [b'0'..=b'9']) || number(cell).is_some_and(f64::is_finite);
                if cell.is_empty() || *kind.get_or_insert(is_number) != is_number {
                    refuse!("line {place}: {} is no label like those before it", excerpt(cell));
                }
                values.push(cell);
            }
            Ok(())
        })?;
        if rows == 1 {
            return Ok(vec![Field::text("labels", values.iter().map(|cells| cells.get(0)).collect())]);
        }
        let name = |index: usize| match self.names.get(columns[index]).filter(|name| !name.is_empty()) {
            _ if columns.len() == 1 => "labels".to_owned(),
            Some(name) => name.clone(),
            None => format!("labels[{index}]"),
        };
        Ok(values.into_iter().enumerate().map(|(index, values)| Field::text(&name(index), values)).collect())
    }

    fn bytes(&self, columns: &[usize], role: Role) -> Result<Field> {
        let secret = role == Role::Key;
        let bytes = if columns.len() == self.width {
            byte_rows::parse(self.rows.clone().map(|(place, line)| (place, trim(line))), "line", secret)?
        } else {
            let (mut places, mut rows) = (Vec::new(), Strings::default());
            self.each_row(|place, cells| {
                places.push(place);
                rows.push(&columns.iter().map(|&column| cells[column]).collect::<Vec<_>>().join(&b' '));
                Ok(())
            })?;
            byte_rows::parse(places.iter().copied().zip(rows.iter()), "line", secret)?
        };
        Ok(Field::numbers(role.name(), Arc::new(Batch::from(bytes))))
    }
}
