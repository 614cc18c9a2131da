//! Rows that are collected from small batches, to be handled as one.

use crate::{Batch, SampleType};

/// A batch that grows, and keeps its memory when it is emptied.
#[derive(Clone, Debug)]
pub struct Gathered {
    sample_type: SampleType,
    columns: usize,
    rows: usize,
    /// The samples, in words so that any type is aligned.
    words: Vec<u64>,
}

impl Gathered {
    /// For rows of this type and length, which must not be zero.
    pub fn new(sample_type: SampleType, columns: usize) -> Self {
        Self { sample_type, columns, rows: 0, words: Vec::new() }
    }

    /// The rows so far.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The size of one row.
    pub fn row_bytes(&self) -> usize {
        self.columns * self.sample_type.bytes()
    }

    /// Appends a batch of the same type and width.
    pub fn push(&mut self, batch: &Batch) {
        let (size, rows) = (self.row_bytes(), self.rows + batch.rows());
        self.words.resize(self.words.len().max((rows * size).div_ceil(8)), 0);
        let free = &mut bytemuck::cast_slice_mut(&mut self.words)[self.rows * size..rows * size];
        for (row, place) in free.chunks_exact_mut(size).enumerate() {
            place.copy_from_slice(batch.row_bytes(row));
        }
        self.rows = rows;
    }

    /// All the rows.
    pub fn batch(&self) -> Batch<'_> {
        self.lend(self.rows)
    }

    /// All the rows, which are then forgotten.
    pub fn take(&mut self) -> Batch<'_> {
        let rows = std::mem::take(&mut self.rows);
        self.lend(rows)
    }

    fn lend(&self, rows: usize) -> Batch<'_> {
        if rows == 0 {
            return Batch::zeros(self.sample_type, 0, self.columns);
        }
        Batch::lend(
            self.sample_type,
            bytemuck::cast_slice(&self.words),
            (rows, self.columns),
            self.row_bytes(),
        )
        .expect("the rows were copied")
    }
}
