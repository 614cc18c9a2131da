//! What is known of each trace.

use std::fmt;

use ndarray::{ArrayView1, ArrayView2};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// One end of an encryption.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Public {
    /// The cipher's input.
    Plaintext,
    /// The cipher's output.
    Ciphertext,
}

impl fmt::Display for Public {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Plaintext { "plaintext" } else { "ciphertext" })
    }
}

/// One byte of the plaintext or ciphertext.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PublicByte {
    /// Which of the two.
    pub text: Public,
    /// The byte's index in it.
    pub index: usize,
}

/// The data that targets are computed from, each as traces × bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Inputs<'a> {
    /// One row a trace.
    pub plaintext: Option<ArrayView2<'a, u8>>,
    /// One row a trace.
    pub ciphertext: Option<ArrayView2<'a, u8>>,
    /// One row for all traces, or one a trace.
    pub key: Option<ArrayView2<'a, u8>>,
}

impl<'a> Inputs<'a> {
    /// Borrows arrays as a capture holds them.
    pub fn new(
        plaintext: &'a Option<ndarray::Array2<u8>>,
        ciphertext: &'a Option<ndarray::Array2<u8>>,
        key: &'a Option<ndarray::Array2<u8>>,
    ) -> Self {
        let view = |array: &'a Option<ndarray::Array2<u8>>| array.as_ref().map(|array| array.view());
        Self { plaintext: view(plaintext), ciphertext: view(ciphertext), key: view(key) }
    }

    /// The plaintexts or the ciphertexts, if they are known.
    pub fn text(&self, text: Public) -> Option<ArrayView2<'a, u8>> {
        if text == Public::Plaintext { self.plaintext } else { self.ciphertext }
    }

    /// One public byte of every trace.
    pub fn column(&self, PublicByte { text, index }: PublicByte) -> Result<ArrayView1<'a, u8>> {
        let rows =
            self.text(text).ok_or_else(|| Error(format!("the {text}s are not known: give --{text}")))?;
        if index >= rows.ncols() {
            return Err(Error(format!("byte {index} is needed, but each {text} has {} bytes", rows.ncols())));
        }
        Ok(rows.index_axis_move(ndarray::Axis(1), index))
    }

    /// The number of traces, which all parts must agree on.
    pub(crate) fn traces(&self) -> Result<usize> {
        let parts = [
            ("plaintexts", self.plaintext),
            ("ciphertexts", self.ciphertext),
            ("keys", self.key.filter(|key| key.nrows() != 1)),
        ];
        let mut counts = parts.into_iter().filter_map(|(name, rows)| Some((name, rows?.nrows())));
        let (first_name, first) = counts.next().unwrap_or_default();
        match counts.find(|&(_, count)| count != first) {
            Some((name, count)) => Err(Error(format!("there are {first} {first_name} but {count} {name}"))),
            None => Ok(first),
        }
    }
}
