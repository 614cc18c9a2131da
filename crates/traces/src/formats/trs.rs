//! Riscure Inspector's `.trs`, versions 1 and 2: tagged headers, then each trace's title, data and samples.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use super::cell::Cell;
use super::{Contents, Format, Scale};
use crate::bytes::{Bytes, Numbers};
use crate::dense::{Dense, Element, product};
use crate::error::{invalid, refuse};
use crate::{Field, Result, SampleType};

pub(super) const FORMAT: Format = Format { recognises, read };

pub mod tag {
    pub const TRACES: u8 = 0x41;
    pub const SAMPLES: u8 = 0x42;
    pub const CODING: u8 = 0x43;
    pub const DATA_LENGTH: u8 = 0x44;
    pub const TITLE_LENGTH: u8 = 0x45;
    pub const X_SCALE: u8 = 0x4b;
    pub const Y_SCALE: u8 = 0x4c;
    pub const VERSION: u8 = 0x4f;
    pub const END: u8 = 0x5f;
    /// The offsets of input, output and key follow each other, and then their lengths.
    pub const INPUT_OFFSET: u8 = 0x6b;
    pub const INPUT_LENGTH: u8 = 0x6e;
    pub const SET_PARAMETERS: u8 = 0x76;
    pub const PARAMETERS: u8 = 0x77;
}

/// The codes of sample and parameter types. As a parameter, a byte is unsigned.
pub const CODES: [(u8, SampleType); 6] = [
    (0x01, SampleType::I8),
    (0x02, SampleType::I16),
    (0x04, SampleType::I32),
    (0x08, SampleType::I64),
    (0x14, SampleType::F32),
    (0x18, SampleType::F64),
];
pub const STRING: u8 = 0x20;
const BOOLEAN: u8 = 0x31;
const BYTE: Cell = Cell::Opaque(1);

/// Each tag's value, and the header's length.
fn tags(bytes: &[u8]) -> Result<(HashMap<u8, &[u8]>, usize)> {
    let (numbers, mut tags, mut offset) = (Numbers { bytes, big_endian: false }, HashMap::new(), 0);
    for _ in 0..1024 {
        let (tag, mut length) = (numbers.count(offset, 1)? as u8, numbers.count(offset + 1, 1)?);
        offset += 2;
        if length >= 0x80 {
            let width = length - 0x80;
            if width > 8 {
                break;
            }
            length = numbers.count(offset, width)?;
            offset += width;
        }
        let value = bytes[offset..]
            .get(..length)
            .ok_or_else(|| invalid("the file is cut short inside its header"))?;
        offset += length;
        if tag == tag::END {
            return Ok((tags, offset));
        }
        if length > 0 {
            tags.insert(tag, value);
        }
    }
    refuse!("the .trs header is damaged: it has no end")
}

/// There is no signature, but three tags must be there.
fn recognises(bytes: &[u8]) -> bool {
    let has_counts = |tags: HashMap<u8, &[u8]>| {
        let has = |tag, most| tags.get(&tag).is_some_and(|value| value.len() <= most);
        has(tag::TRACES, 8) && has(tag::SAMPLES, 8) && has(tag::CODING, 1)
    };
    matches!(bytes, [tag::TRACES, 4, _, _, _, _, tag::SAMPLES, 4, ..])
        || tags(bytes).is_ok_and(|(tags, _)| has_counts(tags))
}

fn sample_type(code: u8) -> Option<SampleType> {
    CODES.iter().find(|(own, _)| *own == code).map(|&(_, sample_type)| sample_type)
}

/// A named value, or a named part of each trace's data.
struct Parameter {
    name: String,
    cell: Cell,
    width: usize,
    offset: usize,
}

/// Reads a list of parameters. Those of the whole set have their value where those of a trace have an offset.
fn parameters(list: &[u8], with_values: bool) -> Result<Vec<Parameter>> {
    let numbers = Numbers { bytes: list, big_endian: false };
    let (mut parameters, mut at) = (Vec::new(), 2);
    for _ in 0..numbers.count(0, 2)? {
        let end = at + 2 + numbers.count(at, 2)?;
        let (code, length) = (numbers.count(end, 1)? as u8, numbers.count(end + 1, 2)?);
        let name = String::from_utf8_lossy(&list[at + 2..end]).into_owned();
        let (cell, width) = match code {
            0x01 | BOOLEAN => (BYTE, length),
            STRING => (Cell::Bytes(length), 1),
            _ => {
                let known = sample_type(code)
                    .ok_or_else(|| invalid(format!("the parameter {name} has the unknown type {code:#x}")))?;
                (Cell::Number(Element::new(known, false)), length)
            }
        };
        let offset = if with_values { end + 3 } else { numbers.count(end + 3, 2)? };
        at = end + 3 + if with_values { width * cell.size() } else { 2 };
        parameters.push(Parameter { name, cell, width, offset });
    }
    Ok(parameters)
}

/// Version 1 may say where input, output and key lie. If it does not, Inspector's habit is input, then output.
fn legacy_parameters(count: &dyn Fn(u8) -> usize, length: usize, notes: &mut Vec<String>) -> Vec<Parameter> {
    let part = |name: &str, offset, width| Parameter { name: name.to_owned(), cell: BYTE, width, offset };
    let stated = (0..)
        .zip(["INPUT", "OUTPUT", "KEY"])
        .map(|(index, name)| part(name, count(tag::INPUT_OFFSET + index), count(tag::INPUT_LENGTH + index)));
    let mut parts: Vec<Parameter> = stated.filter(|part| part.width > 0).collect();
    if parts.is_empty() && matches!(length, 16 | 32 | 48) {
        let then = if length > 16 { ", and the next 16 as the output" } else { "" };
        notes.push(format!("the file does not say what each trace's {length} data bytes are: the first 16 were taken as the input{then}"));
        parts.extend([part("INPUT", 0, 16), part("OUTPUT", 16, 16)].into_iter().take(length / 16));
    }
    if parts.iter().map(|part| part.width).sum::<usize>() != length {
        parts.push(part("data", 0, length));
    }
    parts
}

fn read(bytes: &Bytes, _: &Path) -> Result<Contents> {
    let (tags, start) = tags(bytes)?;
    let value = |tag: u8| tags.get(&tag).map(|&bytes| Numbers { bytes, big_endian: false });
    let count = |tag: u8| value(tag).and_then(|own| own.count(0, own.bytes.len().min(4)).ok()).unwrap_or(0);
    let [rows, columns, title, data] =
        [tag::TRACES, tag::SAMPLES, tag::TITLE_LENGTH, tag::DATA_LENGTH].map(count);
    let coding = count(tag::CODING) as u8;
    let sample_type =
        sample_type(coding).ok_or_else(|| invalid(format!("the sample coding {coding:#x} is not known")))?;
    let (body, stride) = (bytes.tail(start)?, title + data + columns * sample_type.bytes());
    if rows == 0 && body.is_empty() || columns == 0 {
        refuse!("it holds no samples");
    }
    if product(&[rows, stride])? != body.len() {
        let (whole, spare) = (body.len() / stride, body.len() % stride);
        let more = if spare > 0 { format!(" and {spare} bytes more") } else { String::new() };
        refuse!(
            "the header counts {rows} traces of {columns} samples, but the file holds {whole} whole traces{more}"
        );
    }
    let traces =
        Dense::strided(&body.tail(title + data)?, Element::new(sample_type, false), rows, columns, stride)?;
    let (mut fields, mut notes) = (Vec::new(), Vec::new());
    let mut defined = tags.get(&tag::PARAMETERS).map_or(Ok(Vec::new()), |list| parameters(list, false))?;
    if defined.iter().all(|parameter| parameter.name == "LEGACY_DATA") {
        defined = legacy_parameters(&count, data, &mut notes);
    }
    let field = |name: &str, cell: Cell, width, offset| {
        let body = body.clone();
        cell.field(name, (rows, width), offset, stride, Arc::new(move || Ok(body.clone())))
    };
    for Parameter { name, cell, width, offset } in defined {
        if offset + width * cell.size() > data {
            refuse!("the parameter {name} reaches beyond the {data} bytes of data that each trace has");
        }
        fields.extend((cell.size() > 0).then(|| field(&name, cell, width, title + offset)));
    }
    fields.extend((title > 0).then(|| field("title", Cell::Bytes(title), 1, 0)));
    // The set's own parameters only describe it, so damage to them does no harm.
    let list = value(tag::SET_PARAMETERS);
    let described = list.and_then(|list| parameters(list.bytes, true).ok()).unwrap_or_default();
    let scale = |tag, name: &str| {
        let parameter =
            described.iter().find(|parameter| parameter.name == name && parameter.cell.size() == 4);
        let scale = value(tag).map(|own| own.f32(0)).or_else(|| Some(list?.f32(parameter?.offset)))?;
        // 1 is the default, and says nothing.
        scale.ok().filter(|&scale| scale != 1.0)
    };
    let volts = scale(tag::Y_SCALE, "Y_SCALE").map(|gain| Scale { gain, offset: 0.0 });
    let contents = Contents::of_traces("Riscure .trs", Field::numbers("traces", Arc::new(traces)), fields);
    Ok(Contents { notes, ..contents.with_axes(volts, scale(tag::X_SCALE, "X_SCALE").unwrap_or(0.0)) })
}
