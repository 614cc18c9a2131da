//! Text files: lines, cells and numbers, as people and spreadsheets write them.

pub(crate) mod byte_rows;
pub(crate) mod table;

use std::io::Read;

use crate::bytes::Bytes;

/// The file as UTF-8, whichever encoding its byte-order mark names.
pub(crate) fn decoded(bytes: &Bytes) -> impl Read + use<> {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes.reader())
}

/// Whether a file starts like text. A stray control character, or a `µ` in an old encoding, does not count.
pub(crate) fn is_text(bytes: &Bytes) -> bool {
    let mut start = Vec::new();
    let is_odd = |letter: &char| {
        *letter == char::REPLACEMENT_CHARACTER || (letter.is_control() && !letter.is_whitespace())
    };
    decoded(bytes).take(4096).read_to_end(&mut start).is_ok()
        && 20 * String::from_utf8_lossy(&start).chars().filter(is_odd).count() < start.len()
}

/// Whether a cell that is no number stands where one should, as a column's name does not.
pub(crate) fn is_spoilt_value(cell: &[u8]) -> bool {
    let text = String::from_utf8_lossy(cell).to_lowercase();
    let has_decimals = cell.windows(3).any(|three| matches!(three, [b'0'..=b'9', b'.', b'0'..=b'9']));
    let is_error = text.starts_with('#') && text.ends_with(['!', '?']);
    MISSING.contains(&text.as_str())
        || is_error
        || has_decimals
        || text.chars().all(|letter| letter.is_numeric() || letter == '．')
}

/// How programs write that a value is missing, in lower case.
pub(crate) const MISSING: [&str; 8] = ["", "-", "?", "nan", "na", "n/a", "#n/a", "null"];

/// Old Windows programs end a file with it.
const CONTROL_Z: u8 = 0x1a;

/// Each line with its number, counted from 1, whichever way lines end.
pub(crate) fn lines(mut text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> + Clone {
    let lines = std::iter::from_fn(move || {
        if text.is_empty() {
            return None;
        }
        let near = text.iter().take(8).position(|byte| matches!(byte, b'\n' | b'\r'));
        let (line, rest) =
            text.split_at(near.or_else(|| memchr::memchr2(b'\n', b'\r', text)).unwrap_or(text.len()));
        text = &rest[if rest.starts_with(b"\r\n") { 2 } else { rest.len().min(1) }..];
        Some(line)
    });
    (1..).zip(lines)
}

/// Whether a line holds no value: it is empty, a comment, or a spreadsheet's row of empty cells.
pub(crate) fn is_blank(line: &[u8]) -> bool {
    let is_filler = |byte: &u8| matches!(*byte, b' ' | b'\t' | b',' | b';' | b'"' | CONTROL_Z);
    // A row that is just `""` is the empty cell of a single column.
    (line.iter().all(is_filler) && line != b"\"\"")
        || line.trim_ascii_start().starts_with(b"# ")
        || line == b"#"
}

/// Takes spaces of all kinds, padding and quotes off a cell.
pub(crate) fn trim(mut cell: &[u8]) -> &[u8] {
    const WRAPPERS: [&[u8]; 8] =
        [b" ", b"\t", b"\"", b"'", b"\0", "\u{a0}".as_bytes(), "\u{200b}".as_bytes(), "\u{feff}".as_bytes()];
    if cell.first().is_some_and(u8::is_ascii_alphanumeric)
        && cell.last().is_some_and(u8::is_ascii_alphanumeric)
    {
        return cell;
    }
    while let Some(rest) =
        WRAPPERS.iter().find_map(|wrapper| cell.strip_prefix(*wrapper).or(cell.strip_suffix(*wrapper)))
    {
        cell = rest;
    }
    cell
}

/// What lies between cells. A space stands for any run of spaces and tabs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Delimiter(pub u8);

impl Delimiter {
    /// The delimiter of a line of data. A comma comes after the others because it may be a decimal mark.
    pub fn of(line: &[u8]) -> Self {
        let bare: Vec<u8> =
            line.trim_ascii().split(|&byte| byte == b'"').step_by(2).flatten().copied().collect();
        Self(*b";\t|,".iter().find(|delimiter| bare.contains(delimiter)).unwrap_or(&b' '))
    }

    /// A line's trimmed cells, less the empty ones at its end.
    pub fn cells(self, line: &[u8]) -> impl Iterator<Item = &[u8]> {
        let end = line.iter().rposition(|&byte| byte != self.0 && !byte.is_ascii_whitespace());
        let mut quoted = false;
        let splits = move |&byte: &u8| {
            quoted ^= byte == b'"';
            !quoted && (byte == self.0 || (self.0 == b' ' && byte == b'\t'))
        };
        let cells = line[..end.map_or(0, |last| last + 1)].split(splits);
        cells.filter(move |cell| self.0 != b' ' || !cell.is_empty()).map(trim)
    }
}

/// A cell's number, with a decimal point or comma.
pub(crate) fn number(cell: &[u8]) -> Option<f64> {
    fast_float2::parse(cell).ok().or_else(|| {
        let text = std::str::from_utf8(cell).ok()?;
        fast_float2::parse(text.replacen(',', ".", 1).replace('\u{2212}', "-").replace('∞', "inf")).ok()
    })
}

/// What follows "line N" in the error for a line with the wrong number of cells.
pub(crate) fn miscount(line: &[u8], found: usize, expected: usize) -> String {
    if memchr::memchr_iter(b'"', line).count() % 2 == 1 {
        return " ends inside quotes: a cell cannot hold a line break".to_owned();
    }
    format!(" has {found} values, where most lines have {expected}; nothing is padded or cut")
}

/// The start of a cell or line, fit to be quoted in a message.
pub(crate) fn excerpt(text: &[u8]) -> String {
    let start = String::from_utf8_lossy(&text[..text.len().min(40)]).replace(char::is_control, " ");
    format!("`{start}{}`", if text.len() > 40 { "…" } else { "" })
}
