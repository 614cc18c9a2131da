//! One key byte, as a set of traces lets it be guessed.

use ndarray::{Array2, ArrayView2, Zip};
use rayon::prelude::*;
use sidelight_targets::{Inputs, Model, Target};

use crate::{Error, Result, Scores};

/// A key byte and its target's value in each trace: `table[input ⊕ guess] ⊕ mask`.
#[derive(Clone, Debug)]
pub struct Subkey {
    /// The byte's index in the round key.
    pub key_byte: usize,
    /// The function of input and guess.
    pub table: [u8; 256],
    /// Each trace's `(input, mask)`.
    pub operands: Vec<(u8, u8)>,
    /// The right guess, if the key is known.
    pub truth: Option<u8>,
}

impl Subkey {
    /// The key byte behind one byte of a target.
    ///
    /// Known keys that change from trace to trace are folded into the first: the target sees only
    /// input ⊕ key, so a key's difference from the first can be moved into the input.
    pub fn new(target: &Target, byte: usize, inputs: &Inputs) -> Result<Self> {
        Ok(Self::several(target, &[byte], inputs)?.swap_remove(0))
    }

    /// [`new`](Self::new) for several bytes, expanding each key only once.
    pub fn several(target: &Target, bytes: &[usize], inputs: &Inputs) -> Result<Vec<Self>> {
        let keys = inputs.key.iter().flat_map(|keys| keys.rows()).map(|key| target.subkeys(&key.to_vec()));
        let keys = keys.collect::<Result<Vec<_>, _>>()?;
        let one = |&byte: &usize| {
            let hypothesis = target.hypothesis(byte).ok_or_else(|| {
                Error::Invalid(if byte < target.bytes() {
                    format!("{target} cannot be attacked: it must follow from public data and one key byte")
                } else {
                    format!("{target} has bytes 0 to {}, and no byte {byte}", target.bytes() - 1)
                })
            })?;
            let (key_byte, mut operands) = (hypothesis.key_byte, hypothesis.operands(inputs)?);
            if keys.len() > 1 && keys.len() != operands.len() {
                return Err(Error::Invalid(format!(
                    "there are {} keys for {} traces",
                    keys.len(),
                    operands.len()
                )));
            }
            for ((input, _), key) in operands.iter_mut().zip(&keys) {
                *input ^= key[key_byte] ^ keys[0][key_byte];
            }
            Ok(Self {
                key_byte,
                table: hypothesis.table,
                operands,
                truth: keys.first().map(|key| key[key_byte]),
            })
        };
        bytes.par_iter().map(one).collect::<Vec<_>>().into_iter().collect()
    }

    /// The same for some of the traces.
    pub fn rows(&self, rows: &[usize]) -> Self {
        Self { operands: rows.iter().map(|&row| self.operands[row]).collect(), ..*self }
    }

    /// Whether the input changes between traces. If not, no guess can be told from another by correlation.
    pub fn varies(&self) -> bool {
        self.operands.iter().any(|(input, _)| *input != self.operands[0].0)
    }

    pub(crate) fn is_masked(&self) -> bool {
        self.operands.iter().fold(0, |all, (_, mask)| all | mask) != 0
    }

    /// The target's value in one trace.
    #[inline]
    pub fn value(&self, trace: usize, guess: u8) -> u8 {
        let (input, mask) = self.operands[trace];
        self.table[usize::from(input ^ guess)] ^ mask
    }

    /// Gives each guess the score of the class that it predicts.
    ///
    /// `classes` is traces × the model's classes, in natural logarithms and up to any constant for
    /// each trace, so logits will do. `bit` matters only for [`Model::Bits`].
    ///
    /// # Panics
    /// If `classes` has another shape.
    pub fn scores(&self, classes: ArrayView2<f32>, model: Model, bit: usize) -> Scores {
        assert_eq!(classes.dim(), (self.operands.len(), model.classes()));
        let class_of: [u8; 256] = std::array::from_fn(|value| model.class(value as u8, bit));
        let mut scores = Array2::zeros((classes.nrows(), 256));
        Zip::indexed(scores.rows_mut()).and(classes.rows()).par_for_each(|trace, scores, classes| {
            for (guess, score) in (0..=255).zip(scores) {
                *score = classes[usize::from(class_of[usize::from(self.value(trace, guess))])];
            }
        });
        Scores::new(scores)
    }
}
