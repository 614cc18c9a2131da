//! The cipher of FIPS 197, one step at a time.

use crate::{Error, Result};

/// A state or round key. Byte `i` is row `i % 4` of column `i / 4`.
pub type Block = [u8; 16];

const fn double(byte: u8) -> u8 {
    (byte << 1) ^ ((byte >> 7) * 0x1b)
}

/// SubBytes: the inverse in GF(2⁸), then the affine map.
pub const SBOX: [u8; 256] = {
    // The powers of 3 are all the nonzero elements, and 3^i has the inverse 3^(255 − i).
    let mut powers = [1u8; 256];
    let mut i = 1;
    while i < 256 {
        powers[i] = powers[i - 1] ^ double(powers[i - 1]);
        i += 1;
    }
    let mut table = [0x63; 256];
    while i > 1 {
        i -= 1;
        let x = powers[255 - i];
        table[powers[i] as usize] ^=
            x ^ x.rotate_left(1) ^ x.rotate_left(2) ^ x.rotate_left(3) ^ x.rotate_left(4);
    }
    table
};

/// InvSubBytes.
pub const INVERSE_SBOX: [u8; 256] = {
    let mut table = [0; 256];
    let mut i = 0;
    while i < 256 {
        table[SBOX[i] as usize] = i as u8;
        i += 1;
    }
    table
};

/// The position whose byte ShiftRows moves to `byte`.
pub const fn shifted_from(byte: usize) -> usize {
    (byte + 4 * (byte % 4)) % 16
}

/// The position to which ShiftRows moves `byte`.
pub const fn shifted_to(byte: usize) -> usize {
    (byte + 12 * (byte % 4)) % 16
}

#[inline(always)]
pub(super) fn xor(a: Block, b: Block) -> Block {
    (u128::from_le_bytes(a) ^ u128::from_le_bytes(b)).to_le_bytes()
}

#[inline(always)]
pub(super) fn shift_rows(state: Block) -> Block {
    std::array::from_fn(|i| state[shifted_from(i)])
}

#[inline(always)]
fn unshift_rows(state: Block) -> Block {
    std::array::from_fn(|i| state[shifted_to(i)])
}

#[inline(always)]
fn substitute(state: Block, table: &[u8; 256]) -> Block {
    std::array::from_fn(|i| table[usize::from(state[i])])
}

#[inline(always)]
fn double_bytes(column: u32) -> u32 {
    ((column & 0x7f7f_7f7f) << 1) ^ (((column >> 7) & 0x0101_0101) * 0x1b)
}

#[inline(always)]
fn mix(column: u32) -> u32 {
    let next = column.rotate_right(8);
    double_bytes(column ^ next) ^ next ^ (column ^ next).rotate_right(16)
}

/// The inverse's polynomial is that of MixColumns times 4x² + 5.
#[inline(always)]
fn unmix(column: u32) -> u32 {
    mix(column ^ double_bytes(double_bytes(column ^ column.rotate_right(16))))
}

#[inline(always)]
fn each_column(mut state: Block, map: impl Fn(u32) -> u32) -> Block {
    for column in state.as_chunks_mut::<4>().0 {
        *column = map(u32::from_le_bytes(*column)).to_le_bytes();
    }
    state
}

/// The step that makes a state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// SubBytes.
    Sbox,
    /// ShiftRows.
    ShiftRows,
    /// MixColumns. The last round has none, and leaves the state as it is.
    MixColumns,
    /// AddRoundKey, which ends a round. Round 0 has only this step.
    AddKey,
}

impl Step {
    /// The number of steps from the plaintext to this step's output in a round, which is at least 1
    /// unless the step is `AddKey`.
    pub const fn position(self, round: usize) -> usize {
        4 * round + self as usize - 2
    }
}

/// An expanded key of 128, 192 or 256 bits.
#[derive(Clone)]
pub struct Aes {
    round_keys: [Block; 15],
    rounds: usize,
}

/// The number of rounds for a key of so many bytes.
pub(super) fn rounds_for(key_bytes: usize) -> Result<usize> {
    match key_bytes {
        16 | 24 | 32 => Ok(key_bytes / 4 + 6),
        _ => Err(Error(format!("an AES key has 16, 24 or 32 bytes, and this one has {key_bytes}"))),
    }
}

/// What word `i` of the schedule adds to word `i − key_words`, given word `i − 1`.
#[inline(always)]
fn schedule_term(previous: u32, i: usize, key_words: usize) -> u32 {
    const ROUND_CONSTANTS: [u32; 10] = [1, 2, 4, 8, 0x10, 0x20, 0x40, 0x80, 0x1b, 0x36];
    let substituted = || u32::from_le_bytes(previous.to_le_bytes().map(|byte| SBOX[usize::from(byte)]));
    match i % key_words {
        0 => substituted().rotate_right(8) ^ ROUND_CONSTANTS[i / key_words - 1],
        4 if key_words == 8 => substituted(),
        _ => previous,
    }
}

impl Aes {
    /// Expands a key.
    pub fn new(key: &[u8]) -> Result<Self> {
        Ok(Self::expanded_to(key, rounds_for(key.len())?))
    }

    /// Expands a key of a valid length only as far as one round's key.
    pub(super) fn expanded_to(key: &[u8], round: usize) -> Self {
        let mut round_keys = [[0; 16]; 15];
        round_keys.as_flattened_mut()[..key.len()].copy_from_slice(key);
        let words = round_keys.as_flattened_mut().as_chunks_mut::<4>().0;
        let mut expand = |key_words: usize| {
            for i in key_words..4 * (round + 1) {
                let term = schedule_term(u32::from_le_bytes(words[i - 1]), i, key_words);
                words[i] = (u32::from_le_bytes(words[i - key_words]) ^ term).to_le_bytes();
            }
        };
        // A constant length spares two divisions a word, which count when each trace has its own key.
        if key.len() == 16 {
            expand(4)
        } else {
            expand(key.len() / 4)
        }
        Self { round_keys, rounds: key.len() / 4 + 6 }
    }

    /// Inverts the schedule: the master key from as many bytes at the schedule's end.
    /// For AES-128 those are the last round key.
    pub fn master_key(end: &[u8]) -> Result<Vec<u8>> {
        let (total, key_words) = (4 * (rounds_for(end.len())? + 1), end.len() / 4);
        let mut words = vec![0; total - key_words];
        words.extend(end.as_chunks::<4>().0.iter().map(|word| u32::from_le_bytes(*word)));
        for i in (key_words..total).rev() {
            words[i - key_words] = words[i] ^ schedule_term(words[i - 1], i, key_words);
        }
        Ok(words[..key_words].iter().flat_map(|word| word.to_le_bytes()).collect())
    }

    /// 10, 12 or 14.
    pub fn rounds(&self) -> usize {
        self.rounds
    }

    /// The keys of rounds 0 to `rounds()`.
    pub fn round_keys(&self) -> &[Block] {
        &self.round_keys[..=self.rounds]
    }

    /// The ciphertext of a block.
    pub fn encrypt(&self, plaintext: Block) -> Block {
        self.forward(plaintext, 0, Step::AddKey.position(self.rounds))
    }

    /// The plaintext of a block.
    pub fn decrypt(&self, ciphertext: Block) -> Block {
        self.backward(ciphertext, Step::AddKey.position(self.rounds), 0)
    }

    /// Takes the state at one [position](Step::position) to a later one. The plaintext is at 0.
    pub fn forward(&self, mut state: Block, mut at: usize, to: usize) -> Block {
        while at < to {
            let round = at.div_ceil(4);
            if at % 4 == 1 && at + 4 <= to && round < self.rounds {
                // A whole round at once lets the compiler fold the shift into the look-ups.
                state = xor(each_column(shift_rows(substitute(state, &SBOX)), mix), self.round_keys[round]);
                at += 4;
                continue;
            }
            state = match at % 4 {
                0 => xor(state, self.round_keys[round]),
                1 => substitute(state, &SBOX),
                2 => shift_rows(state),
                _ if round < self.rounds => each_column(state, mix),
                _ => state,
            };
            at += 1;
        }
        state
    }

    /// Takes the state at one [position](Step::position) to an earlier one.
    pub fn backward(&self, mut state: Block, from: usize, to: usize) -> Block {
        for at in (to..from).rev() {
            let round = at.div_ceil(4);
            state = match at % 4 {
                0 => xor(state, self.round_keys[round]),
                1 => substitute(state, &INVERSE_SBOX),
                2 => unshift_rows(state),
                _ if round < self.rounds => each_column(state, unmix),
                _ => state,
            };
        }
        state
    }
}
