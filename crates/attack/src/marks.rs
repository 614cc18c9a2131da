//! Hashes by which a model knows the traces that it was fitted on.

use rayon::prelude::*;
use safetensors::SafeTensors;
use safetensors::tensor::{Dtype, TensorView};
use sidelight_traces::{TraceSet, row_blocks};
use xxhash_rust::xxh64::xxh64;

use crate::Result;

const TENSOR: &str = "marks";
/// This keeps a model's marks within 8 MB. No model learns much of one trace among more.
const MOST: usize = 1 << 20;

/// The hashes of the profiling traces, sorted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Marks(Vec<[u8; 8]>);

/// Noise-free traces may be equal by chance, so each is hashed together with its input.
fn hashes(set: &dyn TraceSet, input: &(dyn Fn(usize) -> Vec<u8> + Sync)) -> Result<Vec<[u8; 8]>> {
    let block = |rows: std::ops::Range<usize>| {
        let batch = set.read(rows.clone(), 0..set.samples())?;
        let hash = |row| xxh64(batch.row_bytes(row - rows.start), xxh64(&input(row), 0)).to_le_bytes();
        let hashes: Vec<_> = rows.clone().map(hash).collect();
        set.release(rows);
        Ok(hashes)
    };
    Ok(row_blocks(set, 1 << 20).into_par_iter().map(block).collect::<Result<Vec<_>>>()?.concat())
}

impl Marks {
    /// Marks a set's traces, where `input(row)` is a trace's public data.
    pub fn of(set: &dyn TraceSet, input: &(dyn Fn(usize) -> Vec<u8> + Sync)) -> Result<Self> {
        let mut marks = hashes(set, input)?;
        marks.truncate(MOST);
        marks.sort_unstable();
        Ok(Self(marks))
    }

    /// The rows of a set that are not among the marked traces.
    pub fn unseen(
        &self,
        set: &dyn TraceSet,
        input: &(dyn Fn(usize) -> Vec<u8> + Sync),
    ) -> Result<Vec<usize>> {
        if self.0.is_empty() {
            return Ok((0..set.traces()).collect());
        }
        let hashes = hashes(set, input)?;
        Ok((0..hashes.len()).filter(|&row| self.0.binary_search(&hashes[row]).is_err()).collect())
    }

    /// The marks as an array of a model's file, if there are any.
    pub fn tensor(&self) -> Option<(String, TensorView<'_>)> {
        let tensor = TensorView::new(Dtype::U64, vec![self.0.len()], self.0.as_flattened());
        (!self.0.is_empty()).then(|| (TENSOR.to_owned(), tensor.expect("the data has the shape")))
    }

    /// The marks in a model's file.
    pub fn read(tensors: &SafeTensors) -> Self {
        Self(tensors.tensor(TENSOR).map_or(Vec::new(), |tensor| tensor.data().as_chunks().0.to_vec()))
    }
}
