//! From each guess's score to the key, and how far to trust it.

use std::f64::consts::LN_10;

use sidelight_attack::{Evidence, best, rank, search_keys};
use sidelight_targets::Target;

use super::outside::rank_in_bits;
use super::{Attack, Byte, Certainty, Outcome, Recovery, Usable};

const SURE: f64 = 0.99;
/// A known key whose rank is this many bits better than the worst gets there by chance once in 1,024.
const BITS_BEYOND_CHANCE: f64 = 10.0;
/// The most keys that are tried on a plaintext and its ciphertext: about a tenth of a second.
const MOST_KEYS: usize = 1 << 18;
/// That search is made only if some byte's corrected p-value is below this.
const WORTH_A_SEARCH: f64 = 0.5;

/// One key part after an attack.
pub struct Scored {
    pub byte: usize,
    pub truth: Option<usize>,
    /// Each guess's log-likelihood.
    pub scores: Vec<f64>,
    pub evidence: Evidence,
}

impl Scored {
    /// The guess that curves follow.
    pub fn followed(&self) -> usize {
        self.truth.unwrap_or_else(|| best(&self.scores))
    }

    fn judged(&self, attacks: usize) -> Byte {
        let (guess, ln_p) = (best(&self.scores), self.evidence.ln_p_among(attacks));
        let (confidence, leaks) =
            (self.evidence.confidence(&self.scores, attacks), ln_p <= (1.0 - SURE).ln());
        let ties = |&other: &usize| leaks && other != guess && self.scores[other] == self.scores[guess];
        let tied_with: Vec<usize> = (0..self.scores.len()).filter(ties).collect();
        let certainty = match (leaks, tied_with.is_empty()) {
            (false, _) => Certainty::None,
            (true, false) => Certainty::Tied,
            (true, true) if confidence >= SURE => Certainty::Sure,
            (true, true) => Certainty::Ambiguous,
        };
        Byte {
            byte: self.byte,
            guess,
            confidence: if certainty == Certainty::Tied {
                1.0 / (1 + tied_with.len()) as f64
            } else {
                confidence
            },
            tied_with,
            certainty,
            neg_log10_p: ln_p.abs() / LN_10,
            rank: self.truth.map(|truth| rank(&self.scores, truth)),
            peak: None,
            template: None,
            perceived_information: None,
            traces_to_disclosure: None,
            guessing: None,
            over_time: None,
            over_traces: None,
        }
    }
}

/// The round key with these guesses in their places.
fn placed(length: usize, parts: &[Scored], guesses: &[usize]) -> Vec<Option<usize>> {
    let mut key = vec![None; length];
    parts.iter().zip(guesses).for_each(|(part, &guess)| key[part.byte] = Some(guess));
    key
}

fn master_key(target: &Target, parts: &[Scored], guesses: &[usize]) -> Option<Vec<u8>> {
    let mut round_key = vec![0; target.bytes()];
    parts.iter().zip(guesses).for_each(|(part, &guess)| round_key[part.byte] = guess as u8);
    target.master_key(&round_key)
}

impl Usable<'_> {
    /// Whether one round key determines the master key, as far as is known.
    fn has_short_key(&self, target: &Target) -> bool {
        self.capture.key.as_ref().is_none_or(|keys| keys.ncols() == target.bytes())
    }

    /// A few plaintexts with their ciphertexts, made under the key that the attack finds.
    fn pairs(&self) -> Vec<(Vec<u8>, Vec<u8>)> {
        let (Some(plaintext), Some(ciphertext)) = (&self.capture.plaintext, &self.capture.ciphertext) else {
            return Vec::new();
        };
        let is_folded = self.key.as_ref().is_some_and(|keys| keys.nrows() > 1);
        let rows =
            if is_folded { vec![self.rows[0]] } else { vec![self.rows[self.rows.len() / 2], self.rows[0]] };
        let pairs = rows.into_iter().map(|row| (plaintext.row(row).to_vec(), ciphertext.row(row).to_vec()));
        // Capture scripts that never read the device's answer leave zeros.
        pairs
            .filter(|(input, output)| input.len() == output.len() && output.iter().any(|&byte| byte != 0))
            .collect()
    }

    /// Whether the guesses, or a likely key near them which then replaces them, fit a pair; and how many were tried.
    fn verify(
        &self,
        target: &Target,
        parts: &[Scored],
        guesses: &mut Vec<usize>,
        search: bool,
    ) -> Option<(bool, usize)> {
        let pairs = self.pairs();
        let fits = |guesses: &[usize], pairs: &[(Vec<u8>, Vec<u8>)]| {
            let key = master_key(target, parts, guesses).unwrap_or_default();
            pairs.iter().any(|(plaintext, ciphertext)| target.encrypts(&key, plaintext, ciphertext))
        };
        if pairs.is_empty() || parts.len() < target.bytes() || !self.has_short_key(target) {
            return None;
        } else if fits(guesses, &pairs) {
            return Some((true, 1));
        }
        let scores: Vec<Vec<f64>> = parts.iter().map(|part| part.scores.clone()).collect();
        let found = search.then(|| search_keys(&scores, MOST_KEYS, |guesses| fits(guesses, &pairs[..1])));
        let Some((key, tried)) = found.flatten() else { return Some((false, 1)) };
        *guesses = key;
        Some((true, tried))
    }

    /// Judges one target's scores, as one of `attempts` attacks on these traces.
    pub(super) fn judge(&self, target: Option<&Target>, parts: &[Scored], attempts: usize) -> Recovery {
        let attacks = attempts * parts.len();
        let mut bytes: Vec<Byte> = parts.iter().map(|part| part.judged(attacks)).collect();
        let mut guesses: Vec<usize> = bytes.iter().map(|byte| byte.guess).collect();
        let search = parts.iter().any(|part| part.evidence.ln_p_among(attacks) < WORTH_A_SEARCH.ln());
        let check = target.and_then(|target| self.verify(target, parts, &mut guesses, search));
        for (byte, &guess) in bytes.iter_mut().zip(&guesses) {
            byte.tied_with.iter_mut().filter(|tied| **tied == guess).for_each(|tied| *tied = byte.guess);
            byte.guess = guess;
        }

        let candidates = parts[0].scores.len();
        let digits = if candidates > 256 { 4 } else { 2 };
        let length =
            target.map_or(parts.iter().map(|part| part.byte + 1).max().unwrap_or(0), |target| target.bytes());
        let in_hex =
            |guess: Option<usize>| guess.map_or("?".repeat(digits), |guess| format!("{guess:0digits$x}"));
        let round_key: String = placed(length, parts, &guesses).into_iter().map(in_hex).collect();
        let key = target.map_or(Some(round_key.clone()), |target| {
            let key = master_key(target, parts, &guesses).filter(|_| self.has_short_key(target))?;
            let is_round_key = target.subkeys(&key).is_ok_and(|subkeys| subkeys == key);
            if is_round_key {
                Some(round_key.clone())
            } else {
                (parts.len() == length).then(|| hex::encode(key))
            }
        });

        let truth: Option<Vec<usize>> = parts.iter().map(|part| part.truth).collect();
        let scores: Vec<&[f64]> = parts.iter().map(|part| &*part.scores).collect();
        let log2_key_rank = truth.map(|truth| rank_in_bits(&scores, &truth));
        let key_bits = parts.len() as f64 * (candidates as f64).log2();
        let verified = check.map(|(fits, _)| fits);
        let sure = bytes.iter().filter(|byte| byte.certainty == Certainty::Sure).count();
        let is_evident = sure == bytes.len() && verified != Some(false);
        // A key that the traces contradict in most bytes was given by mistake, and must not hide the real one.
        let is_mistaken = 2 * bytes.iter().filter(|byte| byte.rank != Some(0.0)).count() > bytes.len();
        let (all, some) = match log2_key_rank {
            Some([_, high]) => (
                high == 0.0 || (is_evident && is_mistaken),
                high <= key_bits - BITS_BEYOND_CHANCE || sure > 0,
            ),
            None => (is_evident, sure > 0),
        };
        let outcome = match (all || verified == Some(true), some) {
            (true, _) => Outcome::Recovered,
            (false, true) => Outcome::Partial,
            (false, false) => Outcome::Nothing,
        };
        Recovery {
            target: target.cloned(),
            outcome,
            key,
            round_key,
            verified,
            keys_tried: check.map(|(_, tried)| tried).filter(|&tried| tried > 1),
            ranks: bytes.iter().map(|byte| byte.rank).collect(),
            log2_key_rank,
            key_bits,
            bytes,
        }
    }

    /// Adds what the reader must know of the rows and of the key.
    pub(super) fn remark(&self, attack: &mut Attack) {
        let recovery = &attack.recovery;
        let mut notes = self.notes.clone();
        let key = self.key.as_ref();
        if key.is_some_and(|keys| keys.nrows() > 1) {
            notes.push("the key changes between traces: each was folded into the first trace's, which is the key reported".into());
        }
        if recovery.target.as_ref().is_some_and(|target| !self.has_short_key(target)) {
            notes.push("the key is longer than a round key, so one round gives only part of it".into());
        }
        let is_contradicted =
            |byte: &&Byte| byte.certainty == Certainty::Sure && byte.rank.is_some_and(|rank| rank > 0.0);
        match recovery.bytes.iter().filter(is_contradicted).count() {
            0 => {}
            count => attack.warnings.push(format!(
                "The traces clearly point to another key than the one given, in {count} of its bytes: check --key."
            )),
        }
        let are_all_first = recovery.log2_key_rank.is_some_and(|[_, high]| high == 0.0);
        if recovery.verified == Some(false)
            && (are_all_first || recovery.sure_bytes() == recovery.bytes.len())
        {
            attack.warnings.push(
                "The key does not encrypt the plaintexts to the ciphertexts. The cipher may have a longer key, of \
                 which this is one round's, or the ciphertexts may not be those of these plaintexts."
                    .into(),
            );
        }
        notes.append(&mut attack.notes);
        let mut seen = std::collections::HashSet::new();
        notes.retain(|note| seen.insert(note.clone()));
        attack.notes = notes;
    }
}
