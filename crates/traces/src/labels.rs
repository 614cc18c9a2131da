//! Turns fields into classes and into bytes.

use std::collections::HashMap;
use std::hash::Hash;

use ndarray::Array2;
use rayon::prelude::*;
use unicode_normalization::UnicodeNormalization;

use crate::error::{invalid, refuse};
use crate::text::{MISSING, byte_rows, number, trim};
use crate::views::row_blocks;
use crate::{Batch, Field, Labels, Result, Sample, Strings, Values, with_samples};

/// Each item's index among the distinct items, and those in order of appearance.
fn intern<T: Copy + Eq + Hash>(
    items: impl Iterator<Item = T>,
    slot: impl Fn(T) -> usize,
) -> (Vec<u32>, Vec<T>) {
    let (mut distinct, mut known) = (Vec::new(), HashMap::new());
    // Labels are mostly few, so a small table in front of the map spares nearly all hashing.
    let mut recent = [None; 1 << 12];
    let classes = items.map(|item| {
        let recent = &mut recent[slot(item) % (1 << 12)];
        match *recent {
            Some((seen, class)) if seen == item => class,
            _ => {
                let class = *known.entry(item).or_insert_with(|| {
                    distinct.push(item);
                    distinct.len() as u32 - 1
                });
                *recent = Some((item, class));
                class
            }
        }
    });
    (classes.collect(), distinct)
}

/// Renumbers classes by the order of their keys, merging those whose keys are equal. Gives the keys left.
fn sort_classes<K: Clone + PartialOrd>(classes: &mut [u32], keys: &[K]) -> Vec<K> {
    let mut sorted = keys.to_vec();
    sorted.sort_by(|a, b| a.partial_cmp(b).expect("no label is NaN"));
    sorted.dedup();
    let ranks: Vec<u32> = keys.iter().map(|key| sorted.partition_point(|other| other < key) as u32).collect();
    classes.iter_mut().for_each(|class| *class = ranks[*class as usize]);
    sorted
}

/// A word without what its spellings differ in: case, spacing, a full stop, and how Unicode composes it.
fn plain_form(word: &[u8]) -> String {
    let word: String = String::from_utf8_lossy(trim(word)).nfkc().collect();
    word.trim_end_matches('.').to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ")
}

impl Labels {
    /// A variable from one number a trace.
    pub fn from_numbers(name: &str, numbers: impl Iterator<Item = f64>) -> Result<Self> {
        let slot = |bits: u64| (bits.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 52 ^ bits >> 40) as usize;
        let (classes, distinct) = intern(numbers.map(f64::to_bits), slot);
        Self::numbered(name, classes, distinct.into_iter().map(f64::from_bits).collect())
    }

    /// A variable from one word a trace. Words that are all numbers count as numbers, and case does not matter.
    pub fn from_text(name: &str, words: &Strings) -> Result<Self> {
        let slot =
            |word: &[u8]| word.iter().fold(0usize, |slot, &byte| slot.wrapping_mul(31) ^ usize::from(byte));
        let (mut classes, distinct) = intern(words.iter(), slot);
        if let Some(values) = distinct.iter().map(|word| number(trim(word))).collect() {
            return Self::numbered(name, classes, values);
        }
        let words: Vec<String> = distinct.iter().map(|word| plain_form(word)).collect();
        let is_missing = |word: &String| MISSING.contains(&word.as_str());
        refuse_missing(&classes, words.iter().position(is_missing))?;
        let names = sort_classes(&mut classes, &words);
        if names.len() < words.len() && words.iter().any(|word| word.contains(char::REPLACEMENT_CHARACTER)) {
            refuse!("some labels are not UTF-8, and cannot be told apart: save the file as UTF-8");
        }
        Ok(Self { name: name.to_owned(), classes, names, values: None })
    }

    /// Small whole numbers serve as their own classes, with no hashing, unless a table of them outweighs the traces.
    fn from_codes(name: &str, codes: Vec<u32>) -> Result<Self> {
        let table = codes.iter().copied().max().map_or(0, |last| last as usize + 1);
        if table > codes.len().max(256) {
            return Self::from_numbers(name, codes.into_iter().map(f64::from));
        }
        // Codes that no trace has get the first trace's value, and so merge with its class.
        let unused = codes.first().map_or(0.0, |&first| first.into());
        let mut values = vec![unused; table];
        codes.iter().for_each(|&code| values[code as usize] = code.into());
        Self::numbered(name, codes, values)
    }

    fn numbered(name: &str, mut classes: Vec<u32>, values: Vec<f64>) -> Result<Self> {
        refuse_missing(&classes, values.iter().position(|value| !value.is_finite()))?;
        // Adding zero turns −0 into 0.
        let values = sort_classes(&mut classes, &values.iter().map(|value| value + 0.0).collect::<Vec<_>>());
        let names = values.iter().map(f64::to_string).collect();
        Ok(Self { name: name.to_owned(), classes, names, values: Some(values) })
    }
}

fn refuse_missing(classes: &[u32], missing: Option<usize>) -> Result<()> {
    match missing.and_then(|missing| classes.iter().position(|&class| class as usize == missing)) {
        Some(row) => refuse!("the label of trace {row} is missing or not finite"),
        None => Ok(()),
    }
}

/// Each row's class, if every row is a single 1 among zeros, as neural networks take their labels.
fn one_hot(batch: &Batch<'_>) -> Option<Vec<f64>> {
    let class = |row: usize| {
        let values = batch.slice(row..row + 1, 0..batch.columns()).to_f64();
        let mut set = values.iter().enumerate().filter(|(_, value)| **value != 0.0);
        set.next().filter(|&(_, &value)| value == 1.0 && set.next().is_none()).map(|(class, _)| class as f64)
    };
    (batch.columns() > 1).then(|| (0..batch.rows()).map(class).collect()).flatten()
}

impl Field {
    /// One variable for each column, or one for all if they are one-hot.
    pub fn labels(&self) -> Result<Vec<Labels>> {
        let numbers = match self.values()? {
            Values::Text(words) => return Ok(vec![Labels::from_text(&self.name, &words)?]),
            Values::Numbers(numbers) => numbers,
        };
        let batch = numbers.read(0..self.rows, 0..self.columns)?;
        if let Some(classes) = one_hot(&batch) {
            return Ok(vec![Labels::from_numbers(&self.name, classes.into_iter())?]);
        }
        let variable = |column: usize| {
            let name = if self.columns == 1 { self.name.clone() } else { format!("{}[{column}]", self.name) };
            let rows = 0..self.rows;
            match &batch {
                Batch::U8(codes) => {
                    Labels::from_codes(&name, rows.map(|row| codes[(row, column)].into()).collect())
                }
                Batch::U16(codes) => {
                    Labels::from_codes(&name, rows.map(|row| codes[(row, column)].into()).collect())
                }
                batch => {
                    with_samples!(batch, values => Labels::from_numbers(&name, rows.map(|row| values[(row, column)].to_f64())))
                }
            }
        };
        // The first error is the first column's, whichever thread meets one.
        (0..self.columns)
            .into_par_iter()
            .with_min_len((1 << 16) / self.rows.max(1))
            .map(variable)
            .collect::<Vec<_>>()
            .into_iter()
            .collect()
    }

    /// Rows × bytes, from numbers of any type or from hex. Errors quote no value of a `secret`.
    pub fn bytes(&self, secret: bool) -> Result<Array2<u8>> {
        let numbers = match self.values()? {
            Values::Text(text) => return text_bytes(&text, secret),
            Values::Numbers(numbers) => numbers,
        };
        let mut bytes = Vec::with_capacity(self.rows * self.columns);
        for rows in row_blocks(&*numbers, 1 << 20) {
            match numbers.read(rows.clone(), 0..self.columns)? {
                // MATLAB and Java have signed bytes.
                batch @ (Batch::U8(_) | Batch::I8(_)) => {
                    (0..batch.rows()).for_each(|row| bytes.extend_from_slice(batch.row_bytes(row)));
                }
                batch => {
                    for ((row, column), &value) in batch.to_f64().indexed_iter() {
                        if f64::from(value as u8) != value {
                            let what = if secret { "the value".to_owned() } else { value.to_string() };
                            refuse!(
                                "row {}, column {column}: {what} is no byte from 0 to 255",
                                rows.start + row
                            );
                        }
                        bytes.push(value as u8);
                    }
                }
            }
            numbers.release(rows);
        }
        Array2::from_shape_vec((self.rows, self.columns), bytes).map_err(invalid)
    }
}

/// Strings of one length that are not all printable are the bytes themselves, as NumPy's `S16` holds them.
fn text_bytes(text: &Strings, secret: bool) -> Result<Array2<u8>> {
    let width = text.iter().next().map_or(0, <[u8]>::len);
    let is_raw =
        |row: &[u8]| trim(row).is_empty() || trim(row).iter().any(|byte| !(b' '..=b'~').contains(byte));
    if width > 0 && text.iter().take(64).any(is_raw) && text.iter().all(|row| row.len() == width) {
        return Array2::from_shape_vec((text.rows(), width), text.iter().flatten().copied().collect())
            .map_err(invalid);
    }
    byte_rows::parse(text.iter().map(trim).enumerate(), "row", secret)
}
