//! LeCroy's `.trc`: a `WAVEDESC` block, some optional blocks, then the codes of one or more segments.

use std::path::Path;
use std::sync::Arc;

use super::{Contents, Format, Scale};
use crate::bytes::Bytes;
use crate::dense::{Dense, Element};
use crate::error::refuse;
use crate::{Field, Result, SampleType};

pub(super) const FORMAT: Format = Format { recognises: |bytes| descriptor(bytes).is_some(), read };

// Offsets in the descriptor, under the names of LeCroy's template.
const COMM_TYPE: usize = 32;
const COMM_ORDER: usize = 34;
/// The lengths of the six blocks before the samples follow each other from here.
const WAVE_DESCRIPTOR: usize = 36;
const WAVE_ARRAY_1: usize = 60;
const WAVE_ARRAY_2: usize = 64;
const WAVE_ARRAY_COUNT: usize = 116;
const SUBARRAY_COUNT: usize = 144;
const VERTICAL_GAIN: usize = 156;
const VERTICAL_OFFSET: usize = 160;
const HORIZ_INTERVAL: usize = 176;

/// Where the descriptor starts, after the length that a transfer puts before it.
fn descriptor(bytes: &[u8]) -> Option<usize> {
    memchr::memmem::find(&bytes[..bytes.len().min(64)], b"WAVEDESC")
}

fn read(bytes: &Bytes, _: &Path) -> Result<Contents> {
    let bytes = bytes.tail(descriptor(bytes).unwrap_or(0))?;
    let big_endian = bytes.numbers(false).count(COMM_ORDER, 2)? == 0;
    let header = bytes.numbers(big_endian);
    let sample_type = match header.count(COMM_TYPE, 2)? {
        0 => SampleType::I8,
        1 => SampleType::I16,
        other => refuse!("the sample type {other} is not known"),
    };
    let blocks: Vec<usize> =
        (0..6).map(|block| header.count(WAVE_DESCRIPTOR + 4 * block, 4)).collect::<Result<_>>()?;
    let (count, segments) = (header.count(WAVE_ARRAY_COUNT, 4)?, header.count(SUBARRAY_COUNT, 4)?.max(1));
    if count % segments != 0 || count * sample_type.bytes() > header.count(WAVE_ARRAY_1, 4)? {
        refuse!(
            "the header is damaged: {count} samples do not fit its {segments} segments and its data block"
        );
    }
    let codes = bytes.part(blocks.iter().sum(), count * sample_type.bytes())?;
    let traces = Dense::packed(&codes, Element::new(sample_type, big_endian), segments, count / segments)?;
    let mut fields = Vec::new();
    if blocks[3] == 16 * segments {
        let (times, double) =
            (bytes.tail(blocks[..3].iter().sum())?, Element::new(SampleType::F64, big_endian));
        for (name, offset) in [("trigger_time", 0), ("trigger_offset", 8)] {
            fields.push(Field::numbers(
                name,
                Arc::new(Dense::strided(&times.tail(offset)?, double, segments, 1, 16)?),
            ));
        }
    }
    let scale = Scale { gain: header.f32(VERTICAL_GAIN)?, offset: -header.f32(VERTICAL_OFFSET)? };
    let mut contents = Contents::of_traces("LeCroy .trc", Field::numbers("traces", Arc::new(traces)), fields);
    if header.count(WAVE_ARRAY_2, 4)? > 0 {
        contents
            .notes
            .push("the file's second array (an imaginary part or envelope floor) was left out".to_owned());
    }
    Ok(contents.with_axes(Some(scale), header.f32(HORIZ_INTERVAL)?))
}
