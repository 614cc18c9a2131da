//! A second look at a few whole columns.

use ndarray::{Array2, Axis};
use rayon::prelude::*;
use sidelight_traces::{Result, Sample, TraceSet, with_samples};

/// Some columns of a set, every row of each.
pub(crate) struct Columns {
    indices: Vec<usize>,
    /// Columns × rows.
    values: Array2<f64>,
}

impl Columns {
    /// How many columns to hold at once. A small part of the budget does, as reading more at once gains little.
    pub fn capacity(set: &dyn TraceSet, memory: usize) -> usize {
        (memory / 8 / (8 * set.traces()).max(1)).max(1)
    }

    pub fn read(set: &dyn TraceSet, mut indices: Vec<usize>) -> Result<Self> {
        indices.sort_unstable();
        indices.dedup();
        let mut values = Array2::zeros((indices.len(), set.traces()));
        if let (Some(&first), Some(&last)) = (indices.first(), indices.last()) {
            let block_rows = ((8 << 20) / (set.samples() * set.sample_type().bytes())).clamp(8, 4096);
            values.axis_chunks_iter_mut(Axis(1), block_rows).into_par_iter().enumerate().try_for_each(|(block, mut part)| {
                let rows = block * block_rows..block * block_rows + part.ncols();
                with_samples!(set.read(rows.clone(), first..last + 1)?, batch => {
                    for (mut out, index) in part.outer_iter_mut().zip(&indices) {
                        out.zip_mut_with(&batch.column(index - first), |out, sample| *out = sample.to_f64());
                    }
                });
                set.release(rows);
                Result::Ok(())
            })?;
        }
        Ok(Self { indices, values })
    }

    pub fn get(&self, column: usize) -> &[f64] {
        let row = self.indices.binary_search(&column).expect("the column was read");
        self.values.row(row).to_slice().expect("a new array is contiguous")
    }
}

/// Calls `look` for each request with its columns at hand, reading each column once if the requests are in column order.
pub(crate) fn look_at<T: Sync, R: Send>(
    set: &dyn TraceSet,
    memory: usize,
    requests: &[(Vec<usize>, T)],
    look: impl Fn(&[&[f64]], &T) -> R + Sync,
) -> Result<Vec<R>> {
    let (capacity, mut results) = (Columns::capacity(set, memory), Vec::new());
    while results.len() < requests.len() {
        let (rest, mut wanted) = (&requests[results.len()..], std::collections::BTreeSet::new());
        let fits = |(samples, _): &&(Vec<usize>, T)| {
            let room = wanted.is_empty()
                || wanted.len() + samples.iter().filter(|sample| !wanted.contains(*sample)).count()
                    <= capacity;
            room.then(|| wanted.extend(samples.iter().copied())).is_some()
        };
        let taken = rest.iter().take_while(fits).count();
        let columns = Columns::read(set, wanted.into_iter().collect())?;
        results.par_extend(rest[..taken].par_iter().map(|(samples, request)| {
            look(&samples.iter().map(|&sample| columns.get(sample)).collect::<Vec<_>>(), request)
        }));
    }
    Ok(results)
}
