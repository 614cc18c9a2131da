//! CSV and other text: one trace a row, or a scope's export with a preamble and a time column.
//!
//! The start of the file gives the [`Layout`]. All lines are then parsed once, in parallel, into a spool.

mod head;
mod layout;

use std::io::{Read, Write};
use std::sync::Arc;

use rayon::prelude::*;

use super::Contents;
use crate::bytes::{Bytes, Spool};
use crate::dense::{Dense, Element};
use crate::error::{invalid, refuse};
use crate::text::{decoded, excerpt, is_blank, lines, miscount, number};
use crate::views::{Shared, window};
use crate::{Field, Result, SampleType, Strings};
use layout::{Column, Layout};

const BLOCK: usize = 4 << 20;
/// The text that one thread parses at a time.
const PIECE: usize = 128 << 10;
const LONGEST_LINE: usize = 1 << 30;

/// The file as blocks of whole lines.
struct Blocks<R> {
    stream: R,
    text: Vec<u8>,
    /// How much of `text` was handed out last.
    used: usize,
}

/// The length of the whole lines that a text starts with. A final CR may be half of a CRLF.
fn whole_lines(text: &[u8]) -> usize {
    let bare_return = || memchr::memrchr(b'\r', &text[..text.len().saturating_sub(1)]);
    memchr::memrchr(b'\n', text).or_else(bare_return).map_or(0, |end| end + 1)
}

impl<R: Read> Blocks<R> {
    /// At least `least` lines if the file has them; nothing at its end.
    fn next(&mut self, least: usize) -> Result<&[u8]> {
        self.text.drain(..self.used);
        loop {
            let wanted = BLOCK.max(self.text.len());
            if (&mut self.stream).take(wanted as u64).read_to_end(&mut self.text).map_err(invalid)? < wanted {
                self.used = self.text.len();
                break;
            }
            self.used = whole_lines(&self.text);
            if lines(&self.text[..self.used]).nth(least - 1).is_some() {
                break;
            }
            if self.text.len() >= LONGEST_LINE {
                refuse!("a line is too long: the limit is {LONGEST_LINE} bytes for {least} lines");
            }
        }
        Ok(&self.text[..self.used])
    }
}

/// What a piece of the text holds.
struct Parsed {
    samples: Vec<f64>,
    fields: Vec<Strings>,
    lines: usize,
}

impl Layout {
    /// Parses a line of bare numbers with no lookahead, or leaves it to [`Layout::parse_cells`].
    fn parse_plain(&self, mut line: &[u8], samples: &mut Vec<f64>) -> Option<()> {
        for (index, column) in self.columns.iter().enumerate() {
            if index > 0 {
                line = line.strip_prefix(&[self.delimiter.0])?;
            }
            while let [b' ', rest @ ..] = line {
                line = rest;
            }
            let (value, length) = fast_float2::parse_partial(line).ok()?;
            if *column == Column::Sample {
                samples.push(value);
            }
            line = &line[length..];
        }
        line.iter().all(|&byte| byte == self.delimiter.0 || byte == b' ').then_some(())
    }

    fn parse_cells(&self, line: &[u8], parsed: &mut Parsed) -> Result<(), String> {
        let (mut cells, mut count) = (self.delimiter.cells(line), 0);
        let mut texts = vec![Vec::new(); self.fields.len()];
        for (column, cell) in self.columns.iter().zip(&mut cells) {
            count += 1;
            let bad = || {
                format!(
                    ", column {count}: {} is not a number",
                    if cell.is_empty() { "an empty cell".to_owned() } else { excerpt(cell) }
                )
            };
            match *column {
                Column::Sample => parsed.samples.push(number(cell).ok_or_else(bad)?),
                Column::Axis => drop(number(cell).ok_or_else(bad)?),
                Column::Field(field) if texts[field].is_empty() => texts[field].extend_from_slice(cell),
                Column::Field(field) => texts[field].extend([b" ", cell].concat()),
                Column::Ignored => {}
            }
        }
        count += cells.count();
        if count != self.columns.len() {
            return Err(miscount(line, count, self.columns.len()));
        }
        parsed.fields.iter_mut().zip(texts).for_each(|(field, text)| field.push(&text));
        Ok(())
    }

    /// An error comes with its line's number in the piece.
    fn parse(&self, piece: &[u8]) -> Result<Parsed, (usize, String)> {
        let fields = vec![Strings::default(); self.fields.len()];
        let mut parsed = Parsed { samples: Vec::with_capacity(piece.len() / 4), fields, lines: 0 };
        for (place, line) in lines(piece) {
            parsed.lines = place;
            let before = parsed.samples.len();
            if !self.fields.is_empty() || self.parse_plain(line, &mut parsed.samples).is_none() {
                parsed.samples.truncate(before);
                if !is_blank(line) {
                    self.parse_cells(line, &mut parsed).map_err(|cause| (place, cause))?;
                }
            }
        }
        if !self.order.is_empty() {
            let rows = parsed.samples.chunks(self.order.len());
            parsed.samples = rows.flat_map(|row| self.order.iter().map(|&column| row[column])).collect();
        }
        Ok(parsed)
    }
}

/// Cuts whole lines into pieces of whole lines.
fn pieces(mut text: &[u8]) -> Vec<&[u8]> {
    let mut pieces = Vec::new();
    while !text.is_empty() {
        let end = text
            .get(PIECE..)
            .and_then(|rest| memchr::memchr(b'\n', rest))
            .map_or(text.len(), |end| PIECE + end + 1);
        pieces.push(text.split_off(..end).expect("the end lies inside the text"));
    }
    pieces
}

pub fn read(bytes: &Bytes) -> Result<Contents> {
    let mut blocks =
        Blocks { stream: decoded(bytes), text: Vec::with_capacity(bytes.len().min(2 * BLOCK) + 64), used: 0 };
    let mut text = blocks.next(4)?;
    let layout = Layout::of(text)?;
    text = &text[layout.start..];
    let (mut spool, mut fields) = (Spool::default(), vec![Strings::default(); layout.fields.len()]);
    let (mut line, mut unwritten) = (layout.lines_above, Vec::<Parsed>::new());
    while !(text.is_empty() && unwritten.is_empty()) {
        let parse = || pieces(text).par_iter().map(|piece| layout.parse(piece)).collect::<Vec<_>>();
        let write = || {
            unwritten.drain(..).try_for_each(|piece| spool.write_all(bytemuck::cast_slice(&piece.samples)))
        };
        let (written, parsed) = rayon::join(write, parse);
        written.map_err(invalid)?;
        for piece in parsed {
            let piece = piece.map_err(|(place, cause)| invalid(format!("line {}{cause}", line + place)))?;
            line += piece.lines;
            fields
                .iter_mut()
                .zip(&piece.fields)
                .for_each(|(all, own)| own.iter().for_each(|cell| all.push(cell)));
            unwritten.push(piece);
        }
        text = blocks.next(1)?;
    }
    fields.iter().try_for_each(refuse_summary)?;
    contents(layout, &spool.finish().map_err(invalid)?, fields)
}

/// A spreadsheet's row of totals would pass for one more trace.
fn refuse_summary(field: &Strings) -> Result<()> {
    let Some(last) = field.iter().last() else { return Ok(()) };
    let is_summary =
        |word: &String| ["total", "sum", "mean", "average"].contains(&word.trim_end_matches('s'));
    let words = crate::role::words(&String::from_utf8_lossy(last));
    if words.iter().any(is_summary) && field.iter().filter(|&cell| cell == last).count() == 1 {
        refuse!("the last row is marked {}, and so is no trace: delete it", excerpt(last));
    }
    Ok(())
}

fn contents(layout: Layout, values: &Bytes, fields: Vec<Strings>) -> Result<Contents> {
    let width = layout.columns.iter().filter(|&&column| column == Column::Sample).count();
    let count = values.len() / 8 / width;
    let double = Element::new(SampleType::F64, cfg!(target_endian = "big"));
    let matrix =
        |rows, columns| -> Result<Shared> { Ok(Arc::new(Dense::packed(values, double, rows, columns)?)) };
    let mut contents =
        Contents::of("text", Vec::new()).with_axes(layout.scale, layout.interval.unwrap_or(0.0));
    if let Some((segments, length)) =
        layout.claimed.filter(|&(segments, length)| segments.checked_mul(length) != Some(count))
    {
        refuse!("the preamble counts {} samples, but {count} lines follow", segments as f64 * length as f64);
    }
    contents.traces_first = layout.runs_down && layout.channels.len() < 2;
    contents.arrays = match layout.claimed {
        Some((segments, length)) if width == 1 => vec![Field::numbers("traces", matrix(segments, length)?)],
        _ if layout.channels.len() > 1 => {
            let all = matrix(count, width)?;
            let channel = |(index, name): (usize, &String)| {
                Field::numbers(name, window(all.clone(), 0..count, index..index + 1)).transposed()
            };
            layout.channels.iter().enumerate().map(channel).collect()
        }
        _ if width == 1 => vec![Field::packed("traces", &[count], false, double, {
            let values = values.clone();
            move || Ok(values.clone())
        })?],
        _ if layout.runs_down => vec![Field::numbers("traces", matrix(count, width)?).transposed()],
        _ => vec![Field::numbers("traces", matrix(count, width)?)],
    };
    contents.arrays.extend(layout.fields.iter().zip(fields).map(|(name, cells)| Field::text(name, cells)));
    contents.traces_first |= !layout.fields.is_empty() && width > 1;
    Ok(Contents { notes: layout.notes, ..contents })
}
