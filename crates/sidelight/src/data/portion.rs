//! One worker's share of the rows.

use std::ops::Range;

/// One of several nearly equal runs of rows, which together hold each row once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Portion {
    /// Which run, from 0.
    pub index: usize,
    /// How many runs there are.
    pub of: usize,
}

impl Portion {
    /// Its part of `rows`.
    pub fn within(self, rows: Range<usize>) -> Range<usize> {
        let start =
            |index: usize| rows.start + (rows.len() as u128 * index as u128 / self.of as u128) as usize;
        start(self.index)..start(self.index + 1)
    }
}
