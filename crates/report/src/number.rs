//! Numbers as every view writes them.

use std::fmt::Display;

/// What stands for a value that does not exist.
pub const NONE: &str = "–";

/// A whole number with thousands separators: `1,335,616`.
pub fn count(value: impl Display) -> String {
    let mut text = value.to_string();
    let start = usize::from(text.starts_with('-'));
    let mut at = text.find('.').unwrap_or(text.len());
    while at > start + 3 {
        at -= 3;
        text.insert(at, ',');
    }
    text
}

/// A count with its noun, which takes an `s` unless there is one: `2,500 traces`.
pub fn plural(value: usize, noun: &str) -> String {
    format!("{} {noun}{}", count(value), if value == 1 { "" } else { "s" })
}

/// A value to so many significant digits, with all of its whole part: `0.0413`, `5,012`, `6.80e-6`.
pub fn significant(value: f64, digits: usize) -> String {
    if value.is_nan() {
        return NONE.into();
    } else if value.is_infinite() {
        return if value > 0.0 { "∞" } else { "-∞" }.into();
    } else if value == 0.0 {
        return "0".into();
    }
    let decimals = digits.saturating_sub(1);
    let scientific = format!("{value:.decimals$e}");
    match scientific.split_once('e').and_then(|(_, exponent)| exponent.parse::<isize>().ok()) {
        Some(exponent @ -4..=11) => count(format!("{value:.*}", decimals.saturating_add_signed(-exponent))),
        _ => scientific,
    }
}

/// A value to three significant digits.
pub fn real(value: f64) -> String {
    significant(value, 3)
}

/// A share as a percentage that never rounds to all or nothing: `95%`, `2.26%`, `>99.9%`.
pub fn percent(share: f64) -> String {
    if share.is_nan() {
        return NONE.into();
    } else if share < 1.0 && share > 0.999 {
        return ">99.9%".into();
    }
    let text = real(100.0 * share);
    let has_decimals = text.contains('.') && !text.contains('e');
    format!("{}%", if has_decimals { text.trim_end_matches('0').trim_end_matches('.') } else { &text })
}

/// A p-value from its −log10, however small: `0.032`, `6.8e-6`, `3.2e-5001`.
pub fn p_value(neg_log10_p: f64) -> String {
    if neg_log10_p <= 3.0 || !neg_log10_p.is_finite() {
        return significant(10f64.powf(-neg_log10_p), 2);
    }
    let exponent = neg_log10_p.ceil();
    match format!("{:.1}", 10f64.powf(exponent - neg_log10_p)).as_str() {
        "10.0" => format!("1.0e-{}", exponent - 1.0),
        mantissa => format!("{mantissa}e-{exponent}"),
    }
}

/// Rising positions as runs, at most `limit` of them: `3, 10–14, 20 and 7 more`.
pub fn runs(positions: &[usize], limit: usize) -> String {
    let runs: Vec<&[usize]> = positions.chunk_by(|a, b| a + 1 == *b).take(limit).collect();
    let text = |run: &&[usize]| match run {
        [first, .., last] => format!("{first}–{last}"),
        _ => run[0].to_string(),
    };
    let listed = runs.iter().map(text).collect::<Vec<_>>().join(", ");
    match positions.len() - runs.iter().map(|run| run.len()).sum::<usize>() {
        0 => listed,
        rest => format!("{listed} and {} more", count(rest)),
    }
}
