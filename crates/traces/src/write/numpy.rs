//! Writes `.npy` and `.npz`.

use std::io::{BufWriter, Write};
use std::mem::ManuallyDrop;

use zip::write::SimpleFileOptions;

use super::{Advance, stream};
use crate::error::invalid;
use crate::formats::npy::header;
use crate::output::Staged;
use crate::{Capture, Error, Field, Result, TraceSet, Values};

type Out<'a> = &'a mut (dyn Write + Send);

fn matrix(out: Out<'_>, set: &dyn TraceSet, shape: &[usize], advance: Advance<'_>) -> Result<()> {
    let (order, sample_type) = (if cfg!(target_endian = "big") { '>' } else { '<' }, set.sample_type());
    let mut out = BufWriter::with_capacity(1 << 20, out);
    out.write_all(&header(&format!("{order}{}{}", &sample_type.name()[..1], sample_type.bytes()), shape))
        .map_err(invalid)?;
    stream(set, advance, &mut |_, batch| {
        (0..batch.rows()).try_for_each(|row| out.write_all(batch.row_bytes(row))).map_err(invalid)
    })?;
    out.flush().map_err(invalid)
}

fn traces(out: Out<'_>, capture: &Capture<'_>, advance: Advance<'_>) -> Result<()> {
    matrix(out, &*capture.traces, &[capture.traces.traces(), capture.traces.samples()], advance)
}

fn field(out: Out<'_>, field: &Field) -> Result<()> {
    match field.values()? {
        Values::Numbers(set) => {
            matrix(out, &*set, &[field.rows, field.columns][..field.columns.min(2)], &|_| {})
        }
        Values::Text(text) => {
            let padded = text.padded();
            out.write_all(&header(&format!("|S{}", padded.ncols()), &[text.rows()])).map_err(invalid)?;
            out.write_all(&padded.into_raw_vec_and_offset().0).map_err(invalid)
        }
    }
}

/// Fills the first staged file, and stages one more for each field.
pub fn npy(
    staged: &mut Vec<Staged>,
    capture: &Capture<'_>,
    fields: &[Field],
    advance: Advance<'_>,
) -> Result<()> {
    let path = staged[0].path.clone();
    let beside = |name: &str| {
        let mut file = path.file_stem().unwrap_or_default().to_owned();
        file.push(format!("_{name}.npy"));
        path.with_file_name(file)
    };
    let is_written = |name: &str| fields.iter().any(|field| field.name == name);
    let names =
        fields.iter().map(|field| field.name.as_str()).chain(["labels", "plaintext", "ciphertext", "key"]);
    for (name, sibling) in names.map(|name| (name, beside(name))).filter(|(_, sibling)| sibling.exists()) {
        let real = sibling.canonicalize().ok();
        let cause = if capture.inputs.iter().any(|input| input.canonicalize().ok() == real) {
            "it is one of the inputs, which are never changed"
        } else if !is_written(name) {
            "it would be taken for a field of the new traces"
        } else if !path.exists() {
            "it would be replaced by a field of the new traces"
        } else {
            continue;
        };
        return Err(Error::file(sibling, format!("{cause}; choose another name for the output")));
    }
    traces(&mut staged[0].file, capture, advance)?;
    for own in fields {
        let mut sibling = Staged::new(&beside(&own.name))?;
        field(&mut sibling.file, own)?;
        staged.push(sibling);
    }
    Ok(())
}

pub fn npz(staged: &Staged, capture: &Capture<'_>, fields: &[Field], advance: Advance<'_>) -> Result<()> {
    // Aligned and uncompressed, the arrays can be mapped like plain `.npy` files.
    let options = SimpleFileOptions::default()
        .compression_method(zip::CompressionMethod::STORE)
        .large_file(true)
        .with_alignment(64);
    // A writer that is dropped after a failure would try to finish, and print its own complaint.
    let mut zip = ManuallyDrop::new(zip::ZipWriter::new(staged.file.as_file()));
    zip.start_file("traces.npy", options).map_err(invalid)?;
    traces(&mut *zip, capture, advance)?;
    for own in fields {
        zip.start_file(format!("{}.npy", own.name), options).map_err(invalid)?;
        field(&mut *zip, own)?;
    }
    ManuallyDrop::into_inner(zip).finish().map(drop).map_err(invalid)
}
