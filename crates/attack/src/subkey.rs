//! One key byte, as a set of traces lets it be guessed.

use std::array::from_fn;

use ndarray::Array2;
use rayon::prelude::*;
use sidelight_targets::{Hypothesis, Inputs, Model, Target};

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
        let hypotheses =
            bytes.iter().map(|&byte| Self::hypothesis(target, byte)).collect::<Result<Vec<_>>>()?;
        let mut subkeys = Self::of(&hypotheses, inputs)?;
        for Self { key_byte, operands, truth, .. } in &mut subkeys {
            if keys.len() > 1 && keys.len() != operands.len() {
                return Err(Error::Invalid(format!(
                    "there are {} keys for {} traces",
                    keys.len(),
                    operands.len()
                )));
            }
            for ((input, _), key) in operands.iter_mut().zip(&keys) {
                *input ^= key[*key_byte] ^ keys[0][*key_byte];
            }
            *truth = keys.first().map(|key| key[*key_byte]);
        }
        Ok(subkeys)
    }

    /// How a byte of a target follows from a guess, or why it does not.
    pub fn hypothesis(target: &Target, byte: usize) -> Result<Hypothesis> {
        target.hypothesis(byte).ok_or_else(|| {
            Error::Invalid(if byte < target.bytes() {
                format!("{target} cannot be attacked: it must follow from public data and one key byte")
            } else {
                format!("{target} has bytes 0 to {}, and no byte {byte}", target.bytes() - 1)
            })
        })
    }

    /// The key bytes that these hypotheses guess, with no regard to any known key.
    pub fn of(hypotheses: &[Hypothesis], inputs: &Inputs) -> Result<Vec<Self>> {
        let one = |of: &Hypothesis| {
            Ok(Self { key_byte: of.key_byte, table: of.table, operands: of.operands(inputs)?, truth: None })
        };
        // A few rows are not worth another thread.
        let rows = inputs.plaintext.or(inputs.ciphertext).map_or(0, |texts| texts.nrows());
        let all: Vec<_> = hypotheses.par_iter().with_min_len((1 << 17) / rows.max(1)).map(one).collect();
        all.into_iter().collect()
    }

    /// The same for some of the traces.
    pub fn rows(&self, rows: &[usize]) -> Self {
        Self { operands: rows.iter().map(|&row| self.operands[row]).collect(), ..*self }
    }

    /// Whether the input changes between traces. If not, no guess can be told from another by correlation.
    pub fn varies(&self) -> bool {
        self.operands.iter().any(|(input, _)| *input != self.operands[0].0)
    }

    /// Whether any trace has a mask.
    pub fn is_masked(&self) -> bool {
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
    pub fn scores(&self, classes: Array2<f32>, model: Model, bit: usize) -> Scores<'_> {
        assert_eq!(classes.dim(), (self.operands.len(), model.classes()));
        let class_of: [u8; 256] = from_fn(|value| model.class(value as u8, bit));
        let masks = if self.is_masked() { 256 } else { 1 };
        let by_input: Vec<[u8; 256]> =
            (0..masks).map(|mask| self.table.map(|value| class_of[usize::from(value) ^ mask])).collect();
        let mut shares = Array2::zeros((masks, model.classes()));
        for (mut shares, classes) in shares.outer_iter_mut().zip(&by_input) {
            classes.iter().for_each(|&class| shares[usize::from(class)] += 1.0 / 256.0);
        }
        Scores::by_class(classes, Some(Guesses { operands: &self.operands, by_input, shares }))
    }
}

/// The class that each guess of a subkey predicts in each trace.
pub(crate) struct Guesses<'a> {
    operands: &'a [(u8, u8)],
    /// Mask × (input ⊕ guess).
    by_input: Vec<[u8; 256]>,
    /// Mask × class: the share of the guesses that predict it.
    shares: Array2<f32>,
}

impl Guesses<'_> {
    pub fn class(&self, trace: usize, guess: u8) -> usize {
        let (input, mask) = self.operands[trace];
        self.by_input[usize::from(mask)][usize::from(input ^ guess)].into()
    }

    #[inline(always)]
    pub fn shares(&self, trace: usize) -> &[f32] {
        self.shares.row(self.operands[trace].1.into()).to_slice().unwrap_or_default()
    }

    /// Gives each guess its class's score.
    #[inline(always)]
    pub fn spread(&self, trace: usize, scores: &[f32], out: &mut [f32; 256]) {
        let (input, mask) = self.operands[trace];
        for (at, &class) in self.by_input[usize::from(mask)].iter().enumerate() {
            out[usize::from(at as u8 ^ input)] = scores[usize::from(class)];
        }
    }
}
