//! Reading a user's own hypotheses.

use sidelight_attack::correlation::{Hypotheses, Table};
use sidelight_attack::sets::select;
use sidelight_traces::{Error as FileError, Role, read_fields};

use super::correlate::Question;
use super::{Spec, Usable};
use crate::{Error, Result};

const MOST_CANDIDATES: usize = 1 << 16;
/// Keys are counted in double precision.
const MOST_BITS: f64 = 512.0;

pub fn question(spec: &Spec, usable: &Usable) -> Result<Question> {
    let path = spec.hypotheses.as_deref().expect("only a table has no target");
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
    if !(2..=MOST_CANDIDATES).contains(&candidates)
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

    let width = if candidates > 256 { 2 } else { 1 };
    let truth = |part: usize| {
        match &usable.key {
        None => Ok(None),
        Some(keys) if keys.nrows() > 1 => Err(Error::Request(
            "the key changes between traces, and your own hypotheses cannot be folded into one key: fold it in \
             yourself, then give that key or --key none"
                .into(),
        )),
        Some(keys) => {
            let guess = || (0..width).fold(0, |guess, at| guess << 8 | usize::from(keys[(0, part * width + at)]));
            (keys.ncols() == all_parts * width).then(guess).filter(|&guess| guess < candidates).map(Some).ok_or_else(|| {
                Error::Request(format!(
                    "with --hypotheses, the key is each part's right candidate: {all_parts} numbers below {candidates}, \
                     of {} hex digits each (or --key none)",
                    2 * width
                ))
            })
        }
    }
    };
    let truths = parts.iter().map(|&part| Ok((part, truth(part)?))).collect::<Result<_>>()?;
    let rows: Vec<usize> = usable.rows.iter().map(|row| first_row + row).collect();
    let table = Table { predictions: select(&field.matrix()?, &rows), candidates, parts };
    table.check().map_err(|cause| FileError::file(path, cause))?;
    Ok(Question { hypotheses: Hypotheses::Table(table), parts: truths })
}
