//! AES-128, AES-192 and AES-256, and their targets.
//!
//! | name | value |
//! |---|---|
//! | `aes.addkey`, `aes.sbox`, `aes.shiftrows`, `aes.mixcolumns`, `aes.round` | The step's first output |
//! | `aes.sbox@3`, `aes.sbox@last`, `aes.round@last-1` | Its output in another round |
//! | `aes.plaintext`, `aes.ciphertext` | The public data |
//! | `aes.addkey+sbox`, `aes.round@2+round@3` | The XOR of two states, whose weight is their distance |
//! | `aes.last-round` | The last round's S-box input, numbered by ciphertext byte |
//! | `aes.last-round-hd` | That, XOR the ciphertext byte which overwrites it |

mod cipher;
mod state;

use std::sync::Arc;

use ndarray::{Array2, ArrayView2};
use rayon::prelude::*;

pub use cipher::{Aes, Block, INVERSE_SBOX, SBOX, Step, shifted_from, shifted_to};
use cipher::{rounds_for, shift_rows, xor};
use state::{Round, State, Term};

use crate::{Error, Hypothesis, Inputs, Intermediate, Public, PublicByte, Result};

const ROWS_A_TASK: usize = 4096;

/// The XOR of one or two states.
struct AesTarget {
    states: Vec<State>,
    /// Bytes are numbered as after ShiftRows, so that byte `i` depends on byte `i` of the last round key.
    shifted: bool,
    /// The text that its hypotheses start from, if it has any.
    guessed_from: Option<Public>,
}

pub(crate) fn parse(name: &str) -> Result<Arc<dyn Intermediate>> {
    let last_input = State::After(Step::AddKey, Round::BeforeLast(1));
    let (states, shifted) = match name {
        "last-round" => (vec![last_input], true),
        "last-round-hd" => (vec![last_input, State::Public(Public::Ciphertext)], true),
        _ => (name.split('+').map(str::parse).collect::<Result<_>>()?, false),
    };
    if states.len() > 2 || states.get(1) == states.first() {
        return Err(Error("a distance is between two different states".into()));
    }
    let target = AesTarget { states, shifted, guessed_from: None };
    Ok(Arc::new(AesTarget { guessed_from: target.hypothesis(0).map(|guess| guess.input.text), ..target }))
}

/// The way to one state from the nearer known end of the encryption.
struct Route<'a> {
    texts: ArrayView2<'a, u8>,
    from: usize,
    to: usize,
}

fn block(rows: &ArrayView2<u8>, row: usize) -> Block {
    let row = rows.row(row);
    row.as_slice().and_then(|bytes| bytes.try_into().ok()).unwrap_or_else(|| std::array::from_fn(|i| row[i]))
}

impl AesTarget {
    fn position_of(&self, byte: usize) -> usize {
        if self.shifted { shifted_from(byte) } else { byte }
    }

    fn routes<'a>(&self, inputs: &Inputs<'a>) -> Result<Vec<Route<'a>>> {
        let name = self.name();
        let rounds = inputs.key.map_or(Ok(10), |key| rounds_for(key.ncols()))?;
        let ends = [(Public::Plaintext, 0), (Public::Ciphertext, Step::AddKey.position(rounds))];
        let route = |state: &State| {
            let to = state.position(rounds)?;
            let known = ends.iter().filter_map(|&(text, from)| Some((text, inputs.text(text)?, from)));
            let (text, texts, from) = known
                .min_by_key(|&(_, texts, from)| (texts.ncols() != 16, from.abs_diff(to)))
                .ok_or_else(|| Error(format!("{name} needs --plaintext or --ciphertext")))?;
            if texts.ncols() != 16 {
                return Err(Error(format!(
                    "{name} needs {text}s of 16 bytes, and these have {}",
                    texts.ncols()
                )));
            }
            if from != to && inputs.key.is_none() {
                return Err(Error(format!("{name} needs the key: give --key")));
            }
            Ok(Route { texts, from, to })
        };
        inputs.traces()?;
        self.states.iter().map(route).collect()
    }
}

impl Intermediate for AesTarget {
    fn name(&self) -> String {
        match (self.shifted, self.states.as_slice()) {
            (true, [_]) => "aes.last-round".into(),
            (true, _) => "aes.last-round-hd".into(),
            (false, states) => {
                format!("aes.{}", states.iter().map(State::to_string).collect::<Vec<_>>().join("+"))
            }
        }
    }

    fn bytes(&self) -> usize {
        16
    }

    fn check(&self, inputs: &Inputs) -> Result<()> {
        self.routes(inputs).map(drop)
    }

    fn values(&self, inputs: &Inputs) -> Result<Array2<u8>> {
        let routes = self.routes(inputs)?;
        let deepest_key = routes.iter().map(|route| route.from.max(route.to).saturating_sub(1) / 4).max();
        let keys = inputs.key.as_ref().map(|keys| keys.as_standard_layout());
        // Only public states can be asked for without a key, and no step runs for those.
        let keys: Vec<&[u8]> = match &keys {
            Some(keys) => keys.as_slice().unwrap_or_default().chunks(keys.ncols()).collect(),
            None => vec![&[0; 16]],
        };
        let expand = |row: usize| Aes::expanded_to(keys[row], deepest_key.unwrap_or(0));
        let mut values = vec![[0; 16]; inputs.traces()?];
        values.par_chunks_mut(ROWS_A_TASK).enumerate().for_each(|(task, values)| {
            let mut aes = expand(0);
            for (row, value) in (task * ROWS_A_TASK..).zip(values) {
                if keys.len() > 1 {
                    aes = expand(row);
                }
                for &Route { ref texts, from, to } in &routes {
                    let text = block(texts, row);
                    let state =
                        if from < to { aes.forward(text, from, to) } else { aes.backward(text, from, to) };
                    *value = xor(*value, if self.shifted { shift_rows(state) } else { state });
                }
            }
        });
        Ok(values.into())
    }

    fn public_bytes(&self, byte: usize) -> Vec<PublicByte> {
        let bytes = self.states.iter().map(|state| state.public_byte(self.position_of(byte)));
        let mut bytes = bytes.collect::<Option<Vec<_>>>().unwrap_or_default();
        bytes.dedup();
        bytes
    }

    fn hypothesis(&self, byte: usize) -> Option<Hypothesis> {
        let terms = self.states.iter().map(|state| state.term(self.position_of(byte)));
        let mut terms = terms.collect::<Option<Vec<Term>>>().filter(|_| byte < 16)?;
        terms.sort_by_key(|term| term.table.is_none());
        let (input, mut table, mut mask) = (terms[0].input, terms[0].table?, None);
        match terms.get(1) {
            None => {}
            Some(Term { input: public, table: None }) => mask = Some(*public),
            Some(Term { input: same, table: Some(other) }) if *same == input => {
                table = std::array::from_fn(|value| table[value] ^ other[value]);
            }
            Some(_) => return None,
        }
        Some(Hypothesis { key_byte: input.index, input, table, mask })
    }

    fn subkeys(&self, key: &[u8]) -> Result<Vec<u8>> {
        let aes = Aes::new(key)?;
        let is_last = self.guessed_from == Some(Public::Ciphertext);
        Ok(aes.round_keys()[if is_last { aes.rounds() } else { 0 }].to_vec())
    }

    fn master_key(&self, subkeys: &[u8]) -> Option<Vec<u8>> {
        match self.guessed_from.filter(|_| subkeys.len() == 16)? {
            Public::Plaintext => Some(subkeys.to_vec()),
            Public::Ciphertext => Aes::master_key(subkeys).ok(),
        }
    }

    fn encrypts(&self, key: &[u8], plaintext: &[u8], ciphertext: &[u8]) -> bool {
        matches!((Aes::new(key), plaintext.try_into()), (Ok(aes), Ok(block)) if aes.encrypt(block) == ciphertext)
    }
}
