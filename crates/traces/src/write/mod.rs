//! Writes a capture with all that is known of its traces, a batch at a time.

mod hdf5;
mod numpy;
mod trs;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ndarray::Array2;
use rayon::prelude::*;

use crate::error::refuse;
use crate::output::{Staged, put_in_place};
use crate::views::row_blocks;
use crate::{Batch, Capture, Error, Field, Labels, Result, Strings, TraceSet};

/// Is told of each further number of traces that was written.
type Advance<'a> = &'a (dyn Fn(usize) + Sync);

/// What [`write`] did.
#[derive(Clone, Debug, Default)]
pub struct Written {
    /// The files, of which the first holds the traces.
    pub files: Vec<PathBuf>,
    /// The names of the fields.
    pub fields: Vec<String>,
    /// What the format could not hold as it was.
    pub notes: Vec<String>,
}

/// Writes a capture in the format that the path's ending names: `.npy`, `.npz`, `.h5`, `.hdf5`, `.ets` or `.trs`.
///
/// The fields of `a.npy` go beside it, as `a_plaintext.npy` and so on, where readers find them again.
pub fn write(path: &Path, capture: &Capture<'_>, advance: Advance<'_>) -> Result<Written> {
    let write = || {
        let fields = fields(capture);
        let mut written =
            Written { fields: fields.iter().map(|field| field.name.clone()).collect(), ..Written::default() };
        let mut staged = vec![Staged::new(path)?];
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("npy") => numpy::npy(&mut staged, capture, &fields, advance)?,
            Some("npz") => numpy::npz(&staged[0], capture, &fields, advance)?,
            Some("h5" | "hdf5" | "ets") => hdf5::plain(&staged[0], capture, &fields, advance)?,
            Some("trs") => written.notes = trs::write(&staged[0], capture, &fields, advance)?,
            _ => refuse!("the name must end in .npy, .npz, .h5, .hdf5, .ets or .trs"),
        }
        // The traces come last, so that they are never there without their fields.
        written.files = put_in_place(staged)?;
        Ok(written)
    };
    write().map_err(|error: Error| error.in_file(path))
}

/// Writes HDF5 in ASCAD's layout. Each group's `labels` are its capture's first variable, and its
/// `metadata` has plaintext, ciphertext, key and the numbers among [`Capture::fields`], such as `masks`.
pub fn write_ascad(
    path: &Path,
    profiling: &Capture<'_>,
    attack: &Capture<'_>,
    advance: Advance<'_>,
) -> Result<Written> {
    let staged = Staged::new(path)?;
    hdf5::ascad(&staged, [profiling, attack], advance).map_err(|error| error.in_file(path))?;
    let fields = fields(profiling).into_iter().map(|field| field.name).collect();
    Ok(Written { files: put_in_place(vec![staged])?, fields, notes: Vec::new() })
}

/// One column for each variable, in the smallest of three types that holds them, or text.
fn label_field(name: &str, variables: &[Labels]) -> Field {
    let Some(values) = variables.iter().map(|labels| labels.values.as_ref()).collect::<Option<Vec<_>>>()
    else {
        return Field::text(
            name,
            variables[0]
                .classes
                .iter()
                .map(|&class| &variables[0].names[class as usize])
                .collect::<Strings>(),
        );
    };
    let shape = (variables[0].classes.len(), variables.len());
    let value = |(row, column): (usize, usize)| values[column][variables[column].classes[row] as usize];
    let all = |fits: fn(f64) -> bool| values.iter().all(|values| values.iter().copied().all(fits));
    let batch: Batch = if all(|value| f64::from(value as u8) == value) {
        Array2::from_shape_fn(shape, |place| value(place) as u8).into()
    } else if all(|value| f64::from(value as i32) == value) {
        Array2::from_shape_fn(shape, |place| value(place) as i32).into()
    } else {
        Array2::from_shape_fn(shape, value).into()
    };
    Field::numbers(name, Arc::new(batch))
}

/// All per-trace data, under distinct names that are safe in a path.
fn fields(capture: &Capture<'_>) -> Vec<Field> {
    let mut fields = Vec::new();
    match &capture.labels[..] {
        [] => {}
        all if all.len() == 1 || all.iter().all(|labels| labels.values.is_some()) => {
            fields.push(label_field("labels", all))
        }
        mixed => fields.extend(mixed.chunks(1).map(|one| label_field(&one[0].name, one))),
    }
    for (name, bytes) in
        [("plaintext", &capture.plaintext), ("ciphertext", &capture.ciphertext), ("key", &capture.key)]
    {
        if let Some(bytes) = bytes {
            fields.push(Field::of_blocks(name, bytes.clone(), capture.traces.traces()));
        }
    }
    fields.extend(capture.fields.iter().cloned());
    let mut taken = vec!["traces".to_owned()];
    for field in &mut fields {
        let leaf = field.name.rsplit('/').next().unwrap_or_default();
        let base = leaf.replace(|letter: char| !letter.is_alphanumeric(), "_");
        let mut names = std::iter::once(base.clone()).chain((2..).map(|number| format!("{base}_{number}")));
        field.name = names
            .find(|name| !name.is_empty() && !taken.contains(&name.to_lowercase()))
            .expect("there are always more numbers");
        taken.push(field.name.to_lowercase());
    }
    fields
}

/// Hands a set's batches to `take` in order, with their first rows, while other threads read ahead.
fn stream(
    set: &dyn TraceSet,
    advance: Advance<'_>,
    take: &mut (dyn FnMut(usize, &Batch<'_>) -> Result<()> + Send),
) -> Result<()> {
    let blocks = row_blocks(set, 2 << 20);
    let mut ready: Vec<(usize, Batch)> = Vec::new();
    for group in blocks.chunks(2 * rayon::current_num_threads()).chain([&[][..]]) {
        let read = || {
            group
                .par_iter()
                .map(|rows| Ok((rows.start, set.read(rows.clone(), 0..set.samples())?)))
                .collect::<Result<_>>()
        };
        let write = || {
            ready.iter().try_for_each(|(first, batch)| {
                take(*first, batch)?;
                set.release(*first..first + batch.rows());
                advance(batch.rows());
                Ok(())
            })
        };
        let (written, next): (Result<()>, _) = rayon::join(write, read);
        written?;
        ready = next?;
    }
    Ok(())
}
