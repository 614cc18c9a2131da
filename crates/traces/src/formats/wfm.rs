//! Tektronix's `.wfm`, versions 1 to 3, with FastFrame.

use std::path::Path;
use std::sync::Arc;

use super::{Contents, Format, Scale};
use crate::bytes::Bytes;
use crate::dense::{Dense, Element};
use crate::error::refuse;
use crate::{Field, Result, SampleType};

pub(super) const FORMAT: Format = Format { recognises, read };

const BYTES_PER_POINT: usize = 15;
const CURVE_BUFFER: usize = 16;
const FRAMES_LESS_ONE: usize = 72;
const DATA_TYPE: usize = 122;
const VECTOR: usize = 2;
/// From version 2 on.
const SUMMARY_FRAME: usize = 154;
/// By their codes in the header.
const TYPES: [SampleType; 8] = {
    use SampleType::{F32, F64, I8, I16, I32, U8, U32, U64};
    [I16, I32, U32, U64, F32, F64, U8, I8]
};

fn recognises(bytes: &[u8]) -> bool {
    matches!(bytes, [0x0f, 0x0f, rest @ ..] | [0xf0, 0xf0, rest @ ..] if rest.starts_with(b":WFM#"))
}

fn read(bytes: &Bytes, _: &Path) -> Result<Contents> {
    let big_endian = bytes[0] == 0xf0;
    let header = bytes.numbers(big_endian);
    // Where the vertical axis, the time axis and the first curve's offsets are described.
    let (vertical, horizontal, curve) = match bytes.get(7..10) {
        Some(b"001") => (166, 478, 800),
        Some(b"002") => (168, 480, 802),
        Some(b"003") => (168, 488, 818),
        _ => refuse!("this version of .wfm is not known"),
    };
    let sample_type = TYPES
        .get(header.count(vertical + 72, 4)?)
        .filter(|known| Some(known.bytes()) == bytes.get(BYTES_PER_POINT).map(|&size| size.into()));
    let (Some(&sample_type), VECTOR, 0) =
        (sample_type, header.count(DATA_TYPE, 4)?, header.count(vertical + 76, 4)?)
    else {
        refuse!(
            "only analog waveforms of plain samples are supported, not digital, envelope or pixel-map ones"
        );
    };
    // Each frame has some samples before and after it, for interpolation.
    let (start, end, stride) =
        (header.count(curve + 4, 4)?, header.count(curve + 8, 4)?, header.count(curve + 12, 4)?);
    if start > end || end > stride {
        refuse!("the header is damaged: the curve's offsets are out of order");
    }
    let (mut frames, mut notes) = (header.count(FRAMES_LESS_ONE, 4)? + 1, Vec::new());
    if frames > 1 && vertical == 168 && header.count(SUMMARY_FRAME, 2)? != 0 {
        frames -= 1;
        notes.push("the last frame is a summary of the others, and was left out".to_owned());
    }
    let codes = bytes.tail(header.count(CURVE_BUFFER, 4)? + start)?;
    let traces = Dense::strided(
        &codes,
        Element::new(sample_type, big_endian),
        frames,
        (end - start) / sample_type.bytes(),
        stride,
    )?;
    let scale = Scale { gain: header.f64(vertical)?, offset: header.f64(vertical + 8)? };
    let contents =
        Contents::of_traces("Tektronix .wfm", Field::numbers("traces", Arc::new(traces)), Vec::new());
    Ok(Contents { notes, ..contents.with_axes(Some(scale), header.f64(horizontal)?) })
}
