//! A named intermediate value of some cipher.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;
use std::sync::Arc;

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use crate::{Error, Hypothesis, Inputs, PublicByte, Result, aes};

/// Parses the part of a target's name after the dot.
type Parse = fn(&str) -> Result<Arc<dyn Intermediate>>;

/// Every cipher: the start of its targets' names, and their parser.
const CIPHERS: &[(&str, Parse)] = &[("aes", aes::parse)];

/// The targets that are tried when the user names none.
const USUAL: &[&str] = &["aes.sbox", "aes.last-round", "aes.last-round-hd"];

/// What a cipher provides for each of its targets.
pub trait Intermediate: Send + Sync {
    /// The full name, which parses back to this target.
    fn name(&self) -> String;

    /// The number of bytes.
    fn bytes(&self) -> usize;

    /// Says why [`values`](Self::values) would fail, without computing them.
    fn check(&self, inputs: &Inputs) -> Result<()>;

    /// The value in each trace, as traces × bytes.
    fn values(&self, inputs: &Inputs) -> Result<Array2<u8>>;

    /// The one or two public bytes that alone determine a byte under a fixed key, or none if more are needed.
    fn public_bytes(&self, byte: usize) -> Vec<PublicByte>;

    /// How a byte follows from public data and a guess of one key byte, if it does.
    fn hypothesis(&self, byte: usize) -> Option<Hypothesis>;

    /// The key bytes that the hypotheses guess: the first or last round key of a master key.
    fn subkeys(&self, key: &[u8]) -> Result<Vec<u8>>;

    /// The master key of the cipher's shortest length that has these subkeys.
    fn master_key(&self, subkeys: &[u8]) -> Option<Vec<u8>>;

    /// Whether the key takes this plaintext to this ciphertext.
    fn encrypts(&self, key: &[u8], plaintext: &[u8], ciphertext: &[u8]) -> bool;
}

/// An intermediate value, such as `aes.sbox`. It is parsed from, shown as and saved as its name.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Target(Arc<dyn Intermediate>);

impl Target {
    /// The usual first- and last-round targets, whatever the data. Filter them with `check`.
    pub fn usual() -> Vec<Self> {
        USUAL.iter().map(|name| name.parse().expect("the usual targets exist")).collect()
    }
}

impl Default for Target {
    /// `aes.sbox`.
    fn default() -> Self {
        Self::usual().swap_remove(0)
    }
}

impl Deref for Target {
    type Target = dyn Intermediate;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase();
        let (cipher, rest) = name.split_once('.').unwrap_or((&name, ""));
        let (_, parse) = CIPHERS.iter().find(|(prefix, _)| *prefix == cipher).ok_or_else(|| {
            Error(format!("no target is called {text:?}: the usual ones are {}", USUAL.join(", ")))
        })?;
        parse(rest).map(Self).map_err(|cause| Error(format!("no target is called {text:?}: {cause}")))
    }
}

impl TryFrom<String> for Target {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        name.parse()
    }
}

impl From<Target> for String {
    fn from(target: Target) -> Self {
        target.name()
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name())
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl PartialEq for Target {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Target {}
