//! Some of a set's samples, side by side in memory.

use std::ops::Range;

use ndarray::{Array2, ArrayView2};
use rayon::prelude::*;
use sidelight_traces::{Batch, Result, Sample, TraceSet, with_samples};

/// The samples that one thread reads at a time.
const BLOCK_SAMPLES: usize = 1 << 19;

/// Rows × the listed columns, of which there must be some, in the set's own type.
pub fn pick(set: &dyn TraceSet, rows: Range<usize>, columns: &[usize]) -> Result<Batch<'static>> {
    with_samples!(Batch::zeros(set.sample_type(), 0, 0), like => pick_as(like.view(), set, rows, columns))
}

fn pick_as<T: Sample>(
    _like: ArrayView2<T>,
    set: &dyn TraceSet,
    rows: Range<usize>,
    columns: &[usize],
) -> Result<Batch<'static>> {
    let span =
        columns.iter().fold(columns[0]..0, |span, &column| span.start.min(column)..span.end.max(column + 1));
    let (mut all, height) =
        (vec![T::default(); rows.len() * columns.len()], (BLOCK_SAMPLES / span.len()).clamp(8, 1024));
    let is_span = columns.iter().copied().eq(span.clone());
    all.par_chunks_mut(height * columns.len()).enumerate().try_for_each(|(block, picked)| {
        let first = rows.start + block * height;
        let own = first..rows.end.min(first + height);
        let batch = set.read(own.clone(), span.clone())?;
        let values = T::view(&batch).expect("a set has one sample type");
        for (picked, row) in picked.chunks_mut(columns.len()).zip(values.outer_iter()) {
            let row = row.to_slice().expect("a batch's samples are adjacent");
            if is_span {
                picked.copy_from_slice(row);
            } else {
                picked.iter_mut().zip(columns).for_each(|(to, column)| *to = row[column - span.start]);
            }
        }
        set.release(own);
        Result::Ok(())
    })?;
    Ok(Array2::from_shape_vec((rows.len(), columns.len()), all).expect("each row was picked").into())
}
