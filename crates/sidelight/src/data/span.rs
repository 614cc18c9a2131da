//! `A:B`, as `--rows` and `--samples` take it.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// A zero-based, half-open range whose end may be left open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Span {
    /// The first index.
    pub start: usize,
    /// The index after the last; `None` for all that follow.
    pub end: Option<usize>,
}

impl Span {
    /// The range among `count` things, which the error calls `things`, for the option `flag`.
    pub fn within(self, count: usize, flag: &str, things: &str) -> Result<Range<usize>> {
        let range = self.start..self.end.unwrap_or(count);
        if range.is_empty() || range.end > count {
            return Err(Error::Request(format!("{flag} {self} does not lie within the {count} {things}")));
        }
        Ok(range)
    }
}

impl From<Range<usize>> for Span {
    fn from(range: Range<usize>) -> Self {
        Self { start: range.start, end: Some(range.end) }
    }
}

impl FromStr for Span {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "write it as A:B, from A up to but not including B; either may be left out";
        let (start, end) = text.split_once(':').ok_or(FORM)?;
        let index = |text: &str| {
            Some(text.trim()).filter(|text| !text.is_empty()).map(str::parse).transpose().map_err(|_| FORM)
        };
        let span = Self { start: index(start)?.unwrap_or(0), end: index(end)? };
        if span.end.is_some_and(|end| end <= span.start) { Err("the range is empty") } else { Ok(span) }
    }
}

impl TryFrom<String> for Span {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl fmt::Display for Span {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.start, self.end.map(|end| end.to_string()).unwrap_or_default())
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        span.to_string()
    }
}
