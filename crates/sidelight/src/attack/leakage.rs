//! A user's own leakage model: a table for any cipher, or what each value of a built-in target leaks.

use std::array::from_fn;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use ndarray::Array2;
use sidelight_attack::Subkey;
use sidelight_attack::correlation::{Hypotheses, Level, Table};
use sidelight_attack::sets::select;
use sidelight_kernels::read_in_parallel;
use sidelight_traces::{Batch, Error as FileError, Role, SampleType, TraceSet, read_fields};

use super::correlate::Question;
use super::{Spec, Usable};
use crate::{Error, Result};

const MOST_CANDIDATES: usize = 1 << 16;
/// Keys are counted in double precision.
pub const MOST_BITS: f64 = 512.0;

/// Traces × (subkeys · guesses) of the level that each guess predicts, for the targets whose sums by input would not do.
struct Predicted {
    levels: [u16; 256],
    subkeys: Vec<Subkey>,
}

impl TraceSet for Predicted {
    fn traces(&self) -> usize {
        self.subkeys[0].operands.len()
    }

    fn samples(&self) -> usize {
        256 * self.subkeys.len()
    }

    fn sample_type(&self) -> SampleType {
        SampleType::U16
    }

    fn read(&self, rows: Range<usize>, columns: Range<usize>) -> sidelight_traces::Result<Batch<'_>> {
        let level = |(row, at): (usize, usize)| {
            let column = columns.start + at;
            self.levels[usize::from(self.subkeys[column / 256].value(rows.start + row, column as u8))]
        };
        Ok(Array2::from_shape_fn((rows.len(), columns.len()), level).into())
    }
}

/// The hypotheses of `--leakage`.
pub fn of_values(path: &Path, subkeys: Vec<Subkey>) -> Result<Hypotheses<'static>> {
    let levels = crate::simulate::read_table(path)?;
    let (low, high) =
        levels.iter().fold((f64::MAX, f64::MIN), |(low, high), &at| (low.min(at), high.max(at)));
    if levels.len() != 256 || low == high || !levels.iter().all(|level| level.is_finite()) {
        let cause = "a leakage model gives a finite number for each of a byte's 256 values, not all equal";
        return Err(FileError::file(path, cause).into());
    }
    let levels: [u16; 256] =
        from_fn(|value| ((levels[value] - low) / (high - low) * f64::from(u16::MAX)).round() as u16);
    if !subkeys.iter().any(Subkey::is_masked) {
        return Ok(Hypotheses::Subkeys(subkeys, vec![Level::Table(levels)]));
    }
    let parts = (0..subkeys.len()).collect();
    Ok(Hypotheses::Table(Table {
        predictions: Arc::new(Predicted { levels, subkeys }),
        candidates: 256,
        parts,
    }))
}

/// Each part's right candidate, if the key is known.
fn truths(usable: &Usable, parts: usize, candidates: usize) -> Result<Option<Vec<usize>>> {
    let (Some(keys), width) = (&usable.key, if candidates > 256 { 2 } else { 1 }) else { return Ok(None) };
    if keys.nrows() > 1 {
        let message = "the key changes between traces, and your own hypotheses cannot be folded into one key: \
                           fold it in yourself, then give that key or --key none";
        return Err(Error::Request(message.into()));
    }
    let number = |bytes: &[u8]| bytes.iter().fold(0, |number, &byte| number << 8 | usize::from(byte));
    let truths: Vec<usize> = keys.row(0).to_vec().chunks(width).map(number).collect();
    if keys.ncols() != parts * width || truths.iter().any(|&truth| truth >= candidates) {
        return Err(Error::Request(format!(
            "with --hypotheses, the key is each part's right candidate: {parts} numbers below {candidates}, \
                 of {} hex digits each (or --key none)",
            2 * width
        )));
    }
    Ok(Some(truths))
}

/// The question that `--hypotheses` asks.
pub fn question(path: &Path, spec: &Spec, usable: &Usable, memory: usize) -> Result<Question> {
    let refuse = |cause: String| Err(FileError::file(path, cause).into());
    let field = read_fields(path, Role::Traces, None, &mut Vec::new())?.swap_remove(0);
    let (first_row, traces) = (usable.capture.first_row, usable.capture.traces.traces());
    let is_cut = spec.data.rows.is_some_and(|rows| rows.end.is_some());
    if field.rows < first_row + traces || (field.rows > first_row + traces && !is_cut) {
        let (shape, needed) = (&field.shape, first_row + traces);
        return refuse(format!(
            "its shape is {shape:?}, but it needs one row for each of the {needed} traces"
        ));
    }
    let candidates = if field.shape.len() == 3 { field.shape[2] } else { field.columns };
    let all_parts = field.columns / candidates.max(1);
    if all_parts == 0
        || !(2..=MOST_CANDIDATES).contains(&candidates)
        || all_parts as f64 * (candidates as f64).log2() > MOST_BITS
    {
        return refuse(format!(
            "it has {all_parts} parts of {candidates} candidates; the limits are 2 to {MOST_CANDIDATES} candidates and {MOST_BITS} bits"
        ));
    }
    let parts = spec.bytes_among(0..all_parts);
    if let Some(part) = parts.iter().find(|&&part| part >= all_parts) {
        return refuse(format!("it has parts 0 to {}, and --byte asks for {part}", all_parts - 1));
    }
    let truths = truths(usable, all_parts, candidates)?;
    let asked = parts.iter().map(|&part| (part, truths.as_ref().map(|truths| truths[part]))).collect();

    let rows: Vec<usize> = usable.rows.iter().map(|row| first_row + row).collect();
    let mut predictions = select(&field.matrix()?, &rows);
    // They are read several times, which is slow if they must be decoded or computed.
    if (rows.len() * predictions.sample_type().bytes()).saturating_mul(field.columns) <= memory / 8 {
        let held = read_in_parallel(&*predictions, 0..rows.len(), 0..field.columns)?.into_owned();
        predictions = Arc::new(held);
    }
    let table = Table { predictions, candidates, parts };
    table.check(memory).map_err(|cause| FileError::file(path, cause))?;
    Ok(Question { hypotheses: Hypotheses::Table(table), parts: asked })
}
