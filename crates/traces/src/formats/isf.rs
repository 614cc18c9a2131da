//! Tektronix's `.isf`: the scope's answers to `WFMPRE?` and `CURVE?`, as it sent them.

use std::path::Path;
use std::sync::Arc;

use super::{Contents, Format, Scale};
use crate::bytes::Bytes;
use crate::dense::{Dense, Element};
use crate::error::{invalid, refuse};
use crate::{Field, Result};

pub(super) const FORMAT: Format = Format { recognises: |bytes| bytes.starts_with(b":WFM"), read };

/// The settings before the curve.
struct Preamble(String);

impl Preamble {
    /// Scopes write a name in full or cut short, so `name` is its shortest form.
    fn get(&self, name: &str) -> Option<&str> {
        self.0.split(';').find_map(|setting| {
            let (path, value) = setting.trim().split_once(' ')?;
            path.rsplit(':').next()?.starts_with(name).then_some(value.trim())
        })
    }

    fn number(&self, name: &str) -> Option<f64> {
        self.get(name)?.parse().ok()
    }
}

/// The block `#<digits><length><data>` that follows `:CURVE`, and what comes after it.
fn curve(bytes: &Bytes, start: usize) -> Result<(Bytes, Bytes)> {
    let number = |start: usize, digits: usize| {
        std::str::from_utf8(bytes.get(start..start + digits)?).ok()?.parse::<usize>().ok()
    };
    let block = || {
        let mark = start + bytes[start..].iter().take(16).position(|&byte| byte == b'#')?;
        let digits = number(mark + 1, 1)?;
        Some((mark + 2 + digits, number(mark + 2, digits)?))
    };
    let (start, length) =
        block().ok_or_else(|| invalid("the curve is no binary block: save it with binary encoding"))?;
    Ok((bytes.part(start, length)?, bytes.tail(start + length)?))
}

fn read(bytes: &Bytes, _: &Path) -> Result<Contents> {
    let end = memchr::memmem::find(&bytes[..bytes.len().min(1 << 16)], b":CURV")
        .ok_or_else(|| invalid("the file has no curve"))?;
    let preamble = Preamble(String::from_utf8_lossy(&bytes[..end]).to_uppercase());
    let (codes, rest) = curve(bytes, end)?;
    if rest.trim_ascii_start().iter().take(64).any(|&byte| byte == b':') {
        refuse!("the file holds more than one curve: save each channel on its own");
    }
    let kind = match preamble.get("BN_F") {
        Some("RP") => 'u',
        Some("FP") => 'f',
        _ => 'i',
    };
    let size = preamble.get("BYT_N").and_then(|size| size.parse().ok());
    let element = size.and_then(|size| Element::of_kind(kind, size, preamble.get("BYT_O") != Some("LSB")));
    let element = element.ok_or_else(|| invalid("the preamble gives no usable BYT_NR"))?;
    let count = codes.len() / element.size();
    if let Some(claimed) = preamble.number("NR_P").filter(|&claimed| claimed != count as f64) {
        refuse!("the preamble counts {claimed} samples, but the curve holds {count}");
    }
    let traces = Field::numbers("traces", Arc::new(Dense::packed(&codes, element, 1, count)?));
    let mut contents = Contents::of_traces("Tektronix .isf", traces, Vec::new());
    if preamble.get("PT_F").is_some_and(|format| format.starts_with("ENV")) {
        contents.notes.push("this is an envelope: its samples are minima and maxima in turn".to_owned());
    }
    let [offset, zero] = ["YOF", "YZE"].map(|name| preamble.number(name).unwrap_or(0.0));
    let scale = preamble.number("YMU").map(|gain| Scale { gain, offset: zero - offset * gain });
    Ok(contents.with_axes(scale, preamble.number("XIN").unwrap_or(0.0)))
}
