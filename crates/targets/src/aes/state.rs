//! The names of AES states, and what each depends on.

use std::fmt;
use std::str::FromStr;

use super::cipher::{INVERSE_SBOX, SBOX, Step, shifted_from, shifted_to};
use crate::{Error, Public, PublicByte, Result};

const STEPS: [(&str, Step, usize); 5] = [
    ("sbox", Step::Sbox, 1),
    ("shiftrows", Step::ShiftRows, 1),
    ("mixcolumns", Step::MixColumns, 1),
    ("addkey", Step::AddKey, 0),
    ("round", Step::AddKey, 1),
];

/// A round, counted from either end so that a name holds for every key length.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Round {
    Number(usize),
    BeforeLast(usize),
}

/// One state of an encryption.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Public(Public),
    After(Step, Round),
}

/// A state's byte that is `table[input ⊕ key byte]`, or with no table the public byte itself.
pub struct Term {
    pub input: PublicByte,
    pub table: Option<[u8; 256]>,
}

impl State {
    /// The number of steps from the plaintext.
    pub fn position(self, rounds: usize) -> Result<usize> {
        let (step, round) = match self {
            Self::Public(Public::Plaintext) => return Ok(0),
            Self::Public(Public::Ciphertext) => (Step::AddKey, Some(rounds)),
            Self::After(step, Round::Number(round)) => (step, Some(round)),
            Self::After(step, Round::BeforeLast(back)) => (step, rounds.checked_sub(back)),
        };
        let first = usize::from(step != Step::AddKey);
        let last = rounds - usize::from(step == Step::MixColumns);
        round.filter(|round| (first..=last).contains(round)).map(|round| step.position(round)).ok_or_else(
            || {
                Error(format!(
                    "there is no {self}: with {rounds} rounds, that step runs in rounds {first} to {last}"
                ))
            },
        )
    }

    /// A byte in terms of one public byte, where the state lies before the first MixColumns or after the last.
    pub fn term(self, byte: usize) -> Option<Term> {
        use {Public::*, Round::*, Step::*};
        let identity = std::array::from_fn(|value| value as u8);
        let (text, index, table) = match self {
            Self::Public(text) => (text, byte, None),
            Self::After(AddKey, Number(0)) => (Plaintext, byte, Some(identity)),
            Self::After(Sbox, Number(1)) => (Plaintext, byte, Some(SBOX)),
            Self::After(ShiftRows, Number(1)) => (Plaintext, shifted_from(byte), Some(SBOX)),
            Self::After(AddKey, BeforeLast(1)) => (Ciphertext, shifted_to(byte), Some(INVERSE_SBOX)),
            Self::After(Sbox, BeforeLast(0)) => (Ciphertext, shifted_to(byte), Some(identity)),
            Self::After(ShiftRows, BeforeLast(0)) => (Ciphertext, byte, Some(identity)),
            Self::After(AddKey, BeforeLast(0)) => (Ciphertext, byte, None),
            Self::After(..) => return None,
        };
        Some(Term { input: PublicByte { text, index }, table })
    }

    /// The one public byte that determines a byte under a fixed key.
    pub fn public_byte(self, byte: usize) -> Option<PublicByte> {
        // The last MixColumns output takes two key bytes to guess, but is a fixed offset from the next state.
        let state = match self {
            Self::After(Step::MixColumns, round @ Round::BeforeLast(1)) => Self::After(Step::AddKey, round),
            state => state,
        };
        state.term(byte).map(|term| term.input)
    }
}

impl FromStr for State {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "plaintext" => return Ok(Self::Public(Public::Plaintext)),
            "ciphertext" => return Ok(Self::Public(Public::Ciphertext)),
            _ => {}
        }
        let (name, round) = text.split_once('@').map_or((text, None), |(name, round)| (name, Some(round)));
        let &(_, step, usual_round) = STEPS.iter().find(|(known, ..)| *known == name).ok_or_else(|| {
            Error(
                "AES has last-round, last-round-hd, plaintext, ciphertext, and the steps addkey, sbox, shiftrows, \
                 mixcolumns and round, as in aes.sbox, aes.sbox@3, aes.round@last-1 or aes.addkey+sbox"
                    .into(),
            )
        })?;
        let number = |digits: &str| {
            let unknown = |_| Error("a round is a number, `last` or `last-N`".into());
            digits.parse::<u8>().map(usize::from).map_err(unknown)
        };
        let round = match round {
            None => Round::Number(usual_round),
            Some("last") => Round::BeforeLast(0),
            Some(round) => match round.strip_prefix("last-") {
                Some(back) => Round::BeforeLast(number(back)?),
                None => Round::Number(number(round)?),
            },
        };
        let state = Self::After(step, round);
        state.position(14).map(|_| state)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (step, round) = match *self {
            Self::Public(text) => return text.fmt(f),
            Self::After(step, round) => (step, round),
        };
        let is_round_output = step == Step::AddKey && round != Round::Number(0);
        let (name, _, usual_round) = STEPS[step as usize + usize::from(is_round_output)];
        match round {
            Round::Number(round) if round == usual_round => f.write_str(name),
            Round::Number(round) => write!(f, "{name}@{round}"),
            Round::BeforeLast(0) => write!(f, "{name}@last"),
            Round::BeforeLast(back) => write!(f, "{name}@last-{back}"),
        }
    }
}
