//! A target's byte as a function of public data and one key byte.

use ndarray::Array2;

use crate::{Inputs, PublicByte, Result};

/// A target byte of the form `table[input ⊕ guess] ⊕ mask`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hypothesis {
    /// The index, in [`Target::subkeys`](crate::Target::subkeys), of the byte that is guessed.
    pub key_byte: usize,
    /// The public byte that the guess is added to.
    pub input: PublicByte,
    /// The function of that sum.
    pub table: [u8; 256],
    /// A second public byte that is added to the result, as in a register's overwrite.
    pub mask: Option<PublicByte>,
}

impl Hypothesis {
    /// The target's value under a guess. `mask` is 0 if there is none.
    #[inline]
    pub fn value(&self, input: u8, mask: u8, guess: u8) -> u8 {
        self.table[usize::from(input ^ guess)] ^ mask
    }

    /// Each trace's `(input, mask)`.
    pub fn operands(&self, inputs: &Inputs) -> Result<Vec<(u8, u8)>> {
        let input = inputs.column(self.input)?;
        let traces = 0..inputs.traces()?;
        Ok(match self.mask.map(|mask| inputs.column(mask)).transpose()? {
            Some(mask) => traces.map(|trace| (input[trace], mask[trace])).collect(),
            None => traces.map(|trace| (input[trace], 0)).collect(),
        })
    }

    /// The target's values as traces × 256 guesses.
    pub fn values(&self, inputs: &Inputs) -> Result<Array2<u8>> {
        let operands = self.operands(inputs)?;
        Ok(Array2::from_shape_fn((operands.len(), 256), |(trace, guess)| {
            self.value(operands[trace].0, operands[trace].1, guess as u8)
        }))
    }
}
