//! Plaintexts, ciphertexts and keys written as text: hex in its many spellings, or decimal bytes.

use ndarray::Array2;

use super::{excerpt, number};
use crate::Result;
use crate::error::{invalid, refuse};

fn tokens(row: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    let separates = |byte: &u8| b" \t,;:|\"'[](){}\\\0\xc2\xa0".contains(byte);
    row.split(separates).filter(|token| !token.is_empty())
}

fn without_prefix(token: &[u8]) -> &[u8] {
    [b"0x".as_slice(), b"0X", b"x"].iter().find_map(|prefix| token.strip_prefix(*prefix)).unwrap_or(token)
}

/// Dashes separate bytes too, as in `2B-7E-15`.
fn hex_groups(token: &[u8]) -> impl Iterator<Item = &[u8]> {
    without_prefix(token).split(|&byte| byte == b'-')
}

fn is_hex(token: &[u8]) -> bool {
    hex_groups(token).all(|group| !group.is_empty() && group.iter().all(u8::is_ascii_hexdigit))
}

/// Whether a row could be bytes, as a header could not.
pub(crate) fn looks_like_bytes(row: &[u8]) -> bool {
    tokens(row).next().is_some() && tokens(row).all(|token| is_hex(token) || number(token).is_some())
}

/// Decides between hex and decimal from the first token that can be only one of them.
fn is_decimal<'a>(rows: impl Iterator<Item = &'a [u8]>) -> Result<bool> {
    let mut short = false;
    for token in rows.flat_map(tokens).take(100_000) {
        let digits = token.iter().all(u8::is_ascii_digit);
        match token {
            _ if token.contains(&b'.') => return Ok(true),
            _ if !digits || token.len() > 3 => return Ok(false),
            [_, _, _] => return Ok(true),
            [b'0', _] => return Ok(false),
            [_] => short = true,
            _ => {}
        }
    }
    if !short {
        refuse!(
            "every value has two digits and no letter, so it could be hex or decimal: write 0x before hex bytes"
        );
    }
    Ok(true)
}

fn push_hex(token: &[u8], bytes: &mut Vec<u8>) -> Option<()> {
    for group in hex_groups(token) {
        match group {
            [] => return None,
            [digit] => bytes.push(char::from(*digit).to_digit(16)? as u8),
            _ => {
                let start = bytes.len();
                bytes.resize(start + group.len() / 2, 0);
                hex::decode_to_slice(group, &mut bytes[start..]).ok()?;
            }
        }
    }
    Some(())
}

/// Rows × bytes. Each row comes with its number, which errors give after the word `unit`.
/// They never quote a value of a `secret`.
pub(crate) fn parse<'a>(
    rows: impl Iterator<Item = (usize, &'a [u8])> + Clone,
    unit: &str,
    secret: bool,
) -> Result<Array2<u8>> {
    let decimal = is_decimal(rows.clone().map(|(_, row)| row))?;
    let (mut bytes, mut count, mut width) = (Vec::new(), 0, 0);
    for (place, row) in rows {
        let start = bytes.len();
        // Most files hold one run of hex digits a row.
        if decimal || push_hex(row, &mut bytes).is_none() {
            bytes.truncate(start);
            for token in tokens(row) {
                let value = || number(token).filter(|value| f64::from(*value as u8) == *value);
                if if decimal {
                    value().map(|value| bytes.push(value as u8))
                } else {
                    push_hex(token, &mut bytes)
                }
                .is_none()
                {
                    let what = if secret { "a value".to_owned() } else { excerpt(token) };
                    match (decimal, is_hex(token)) {
                        (true, _) => refuse!("{unit} {place}: {what} is no byte from 0 to 255"),
                        (_, true) => refuse!(
                            "{unit} {place}: {what} has an odd number of hex digits ({})",
                            without_prefix(token).len()
                        ),
                        _ => refuse!("{unit} {place}: {what} is not hex"),
                    }
                }
            }
        }
        if count == 0 {
            width = bytes.len();
        } else if bytes.len() - start != width {
            refuse!("{unit} {place} has {} bytes, but those before it have {width}", bytes.len() - start);
        }
        count += 1;
    }
    if bytes.is_empty() {
        refuse!("there are no values");
    }
    Array2::from_shape_vec((count, width), bytes).map_err(invalid)
}

/// Whether a text is a key written out, rather than the name of a file or a field.
pub fn is_written_key(text: &str) -> bool {
    looks_like_bytes(text.as_bytes()) && text.bytes().filter(u8::is_ascii_hexdigit).count() >= 8
}

/// The bytes of a key that is written out.
pub(crate) fn written_key(text: &str) -> Result<Array2<u8>> {
    parse([(1, text.as_bytes())].into_iter(), "line", true)
        .map_err(|error| invalid(format!("--key: {}", error.to_string().trim_start_matches("line 1: "))))
}
