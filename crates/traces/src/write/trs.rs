//! Writes Riscure's `.trs`, version 2.

use std::io::{BufWriter, Write};

use super::{Advance, stream};
use crate::error::{invalid, refuse};
use crate::formats::trs::{CODES, STRING, tag};
use crate::output::Staged;
use crate::{Batch, Capture, Field, Result, SampleType, Values, with_samples};

/// Readers take lengths and offsets as signed 16-bit numbers.
const MOST_DATA: usize = i16::MAX as usize;

fn code(sample_type: SampleType) -> u8 {
    CODES.iter().find(|(_, own)| *own == sample_type).expect("only types that have a code are written").0
}

/// The nearest type that samples can have.
fn sample_coding(sample_type: SampleType) -> SampleType {
    use SampleType::{F32, F64, I8, I16, I32, U8};
    match sample_type {
        I8 | I16 => sample_type,
        U8 => I16,
        F32 | F64 => F32,
        _ => I32,
    }
}

/// Converts a batch to another type, and gives the largest change of a finite value.
fn convert(batch: &Batch<'_>, sample_type: SampleType) -> (Batch<'static>, f64) {
    let exact = batch.to_f64();
    let mut converted = Batch::zeros(sample_type, batch.rows(), batch.columns());
    with_samples!(&mut converted, values => values.zip_mut_with(&exact, |to, &from| *to = num_traits::AsPrimitive::as_(from)));
    let changes = converted.to_f64() - &exact;
    (converted, changes.fold(0.0, |most, change| most.max(change.abs())))
}

/// A field as the bytes of one parameter.
struct Parameter {
    name: String,
    code: u8,
    length: usize,
    rows: Batch<'static>,
}

fn parameter(field: &Field) -> Result<Parameter> {
    let usual = [("plaintext", "INPUT"), ("ciphertext", "OUTPUT"), ("key", "KEY")];
    let name = usual
        .iter()
        .find(|(own, _)| *own == field.name)
        .map_or(field.name.as_str(), |(_, usual)| usual)
        .to_owned();
    let (code, rows) = match field.values()? {
        Values::Text(text) => {
            let width = text.iter().map(<[u8]>::len).max().unwrap_or(0).max(1);
            let padded = ndarray::Array2::from_shape_fn((text.rows(), width), |(row, at)| {
                text.get(row).get(at).copied().unwrap_or(0)
            });
            (STRING, padded.into())
        }
        Values::Numbers(set) => match set.read(0..field.rows, 0..field.columns)?.into_owned() {
            batch @ Batch::U8(_) => (code(SampleType::I8), batch),
            Batch::I8(values) => (code(SampleType::I16), values.mapv(i16::from).into()),
            Batch::U16(values) => (code(SampleType::I32), values.mapv(i32::from).into()),
            Batch::U32(values) => (code(SampleType::I64), values.mapv(i64::from).into()),
            Batch::U64(values) if values.iter().any(|&value| value > i64::MAX as u64) => {
                refuse!("`{name}` does not fit the types of .trs")
            }
            batch @ Batch::U64(_) => (code(SampleType::I64), batch),
            batch => (code(batch.sample_type()), batch),
        },
    };
    Ok(Parameter { name, code, length: rows.columns(), rows })
}

fn header(capture: &Capture<'_>, coding: SampleType, parameters: &[Parameter]) -> Result<Vec<u8>> {
    let (mut definitions, mut offset) = ((parameters.len() as u16).to_le_bytes().to_vec(), 0);
    for Parameter { name, code, length, rows } in parameters {
        let short = |number: usize| (number as u16).to_le_bytes();
        definitions.extend(
            [&short(name.len()), name.as_bytes(), &[*code], &short(*length), &short(offset)].concat(),
        );
        offset += length * rows.sample_type().bytes();
    }
    let [Ok(traces), Ok(samples)] = [capture.traces.traces(), capture.traces.samples()].map(i32::try_from)
    else {
        refuse!(".trs cannot count more than {} traces or samples", i32::MAX);
    };
    if offset > MOST_DATA {
        refuse!("the fields take {offset} bytes a trace, and .trs has room for {MOST_DATA}");
    }
    let entries: [(u8, &[u8]); 8] = [
        (tag::TRACES, &traces.to_le_bytes()),
        (tag::SAMPLES, &samples.to_le_bytes()),
        (tag::CODING, &[code(coding)]),
        (tag::DATA_LENGTH, &(offset as u16).to_le_bytes()),
        (tag::TITLE_LENGTH, &[0]),
        (tag::VERSION, &[2]),
        (tag::PARAMETERS, &definitions),
        (tag::END, &[]),
    ];
    let mut header = Vec::new();
    for (tag, value) in entries {
        match value.len() {
            length @ ..0x80 => header.extend([tag, length as u8]),
            length => header.extend([tag, 0x84].into_iter().chain((length as u32).to_le_bytes())),
        }
        header.extend(value);
    }
    Ok(header)
}

/// Gives notes on how the samples had to change.
pub fn write(
    staged: &Staged,
    capture: &Capture<'_>,
    fields: &[Field],
    advance: Advance<'_>,
) -> Result<Vec<String>> {
    let (stored, parameters) =
        (capture.traces.sample_type(), fields.iter().map(parameter).collect::<Result<Vec<_>>>()?);
    let coding = sample_coding(stored);
    let mut out = BufWriter::with_capacity(1 << 20, staged.file.as_file());
    out.write_all(&header(capture, coding, &parameters)?).map_err(invalid)?;
    let (mut error, mut least, mut most) = (0.0, f64::INFINITY, f64::NEG_INFINITY);
    stream(&*capture.traces, advance, &mut |first, batch| {
        let converted = (coding != stored).then(|| convert(batch, coding));
        if let Some((converted, change)) = &converted {
            error = change.max(error);
            for value in converted.to_f64().into_iter().filter(|value| value.is_finite()) {
                (least, most) = (least.min(value), most.max(value));
            }
        }
        let samples = converted.as_ref().map_or(batch, |(converted, _)| converted);
        for row in 0..batch.rows() {
            let data = parameters.iter().map(|parameter| parameter.rows.row_bytes(first + row));
            data.chain([samples.row_bytes(row)])
                .try_for_each(|bytes| out.write_all(bytes))
                .map_err(invalid)?;
        }
        Ok(())
    })?;
    out.flush().map_err(invalid)?;
    let (from, to) = (stored.name(), coding.name());
    // Rounding that is far below the step of a 16-bit converter loses nothing that was measured.
    if error > 0.0 && (coding != SampleType::F32 || error > (most - least) / f64::from(1 << 18)) {
        refuse!(
            ".trs has no {from}, and as {to} these samples would change by up to {error:.1e}: write .npy or .h5 instead"
        );
    }
    let change = if error == 0.0 {
        "no value changed".to_owned()
    } else {
        format!("rounding changed values by up to {error:.1e}")
    };
    Ok(Vec::from_iter(
        (coding != stored).then(|| format!(".trs has no {from}, so the samples are {to}; {change}")),
    ))
}
