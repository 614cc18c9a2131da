//! Writes Riscure's `.trs`, version 2.

use std::io::{BufWriter, Write};
use std::ops::Range;
use std::sync::Arc;

use super::{Advance, stream};
use crate::error::{invalid, refuse};
use crate::formats::trs::{CODES, STRING, tag};
use crate::output::Staged;
use crate::{Batch, Capture, Field, Result, SampleType, Shared, Values, with_samples};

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

/// A field as one parameter.
struct Parameter {
    name: String,
    code: u8,
    /// The type that its values are written in.
    coding: SampleType,
    values: Shared,
}

impl Parameter {
    fn read(&self, rows: Range<usize>) -> Result<Batch<'_>> {
        Ok(match self.values.read(rows, 0..self.values.samples())? {
            Batch::I8(values) => values.mapv(i16::from).into(),
            Batch::U16(values) => values.mapv(i32::from).into(),
            Batch::U32(values) => values.mapv(i64::from).into(),
            Batch::U64(values) if values.iter().any(|&value| value > i64::MAX as u64) => {
                refuse!("`{}` does not fit the types of .trs", self.name)
            }
            batch => batch,
        })
    }
}

fn parameter(field: &Field) -> Result<Parameter> {
    let usual = [("plaintext", "INPUT"), ("ciphertext", "OUTPUT"), ("key", "KEY")];
    let name = usual
        .iter()
        .find(|(own, _)| *own == field.name)
        .map_or(field.name.as_str(), |(_, usual)| usual)
        .to_owned();
    let (values, is_text): (Shared, _) = match field.values()? {
        Values::Text(text) => (Arc::new(Batch::from(text.padded())), true),
        Values::Numbers(set) => (set, false),
    };
    // A parameter's bytes are unsigned, and all wider types are signed.
    let coding = match values.sample_type() {
        SampleType::U8 => SampleType::I8,
        SampleType::I8 => SampleType::I16,
        SampleType::U16 => SampleType::I32,
        SampleType::U32 | SampleType::U64 => SampleType::I64,
        other => other,
    };
    Ok(Parameter { name, code: if is_text { STRING } else { code(coding) }, coding, values })
}

fn header(capture: &Capture<'_>, coding: SampleType, parameters: &[Parameter]) -> Result<Vec<u8>> {
    let (mut definitions, mut offset) = ((parameters.len() as u16).to_le_bytes().to_vec(), 0);
    for Parameter { name, code, coding, values } in parameters {
        let short = |number: usize| (number as u16).to_le_bytes();
        definitions.extend(
            [&short(name.len()), name.as_bytes(), &[*code], &short(values.samples()), &short(offset)]
                .concat(),
        );
        offset += values.samples() * coding.bytes();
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
        let rows = first..first + batch.rows();
        let fields =
            parameters.iter().map(|parameter| parameter.read(rows.clone())).collect::<Result<Vec<_>>>()?;
        for row in 0..batch.rows() {
            let data = fields.iter().map(|field| field.row_bytes(row));
            data.chain([samples.row_bytes(row)])
                .try_for_each(|bytes| out.write_all(bytes))
                .map_err(invalid)?;
        }
        parameters.iter().for_each(|parameter| parameter.values.release(rows.clone()));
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
