//! Cutting rows and columns into pieces.

use std::ops::Range;

/// Windows and strips start at multiples of this.
pub(crate) const NARROWEST: usize = 32;

/// Cuts a range into pieces of `length`, the last one shorter.
pub fn spans(range: Range<usize>, length: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let (end, length) = (range.end, length.max(1));
    range.step_by(length).map(move |start| start..end.min(start + length))
}

/// Cuts a range into the fewest nearly equal pieces of at most `longest`.
pub(crate) fn even_spans(range: Range<usize>, longest: usize) -> impl Iterator<Item = Range<usize>> {
    spans(range.clone(), range.len().div_ceil(range.len().div_ceil(longest).max(1)))
}

/// The same for columns, in whole chunks, and as far as they allow into a multiple of `sharers` pieces.
pub(crate) fn even_strips(
    columns: Range<usize>,
    widest: usize,
    sharers: usize,
) -> impl Iterator<Item = Range<usize>> {
    let count = columns.len().div_ceil((widest / NARROWEST).max(1) * NARROWEST).max(1);
    spans(
        columns.clone(),
        columns.len().div_ceil(count.next_multiple_of(sharers)).next_multiple_of(NARROWEST),
    )
}
