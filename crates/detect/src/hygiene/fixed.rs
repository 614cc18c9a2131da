//! Finding the fixed group from the plaintexts.

use std::collections::BTreeMap;

use sidelight_traces::{Capture, Labels};

const SAMPLED_ROWS: usize = 4096;
/// More frequent plaintexts than this are a small input space, not fixed groups.
const MOST_FIXED: usize = 8;
/// Just under one value in 256.
const LEAST_SHARE: f64 = 0.003;

/// The plaintexts that fill far more rows than the others do, most frequent first, and a last class for the rest.
pub(crate) fn fixed_inputs(capture: &Capture, keep: &[bool]) -> Option<Labels> {
    let plaintext = capture.plaintext.as_ref()?.as_standard_layout();
    let rows = plaintext.as_slice()?.chunks_exact(plaintext.ncols().max(1));
    let mut sampled = BTreeMap::<_, usize>::new();
    for index in 0..rows.len().min(SAMPLED_ROWS) {
        // A prime stride cannot fall in step with alternating groups.
        let row = if rows.len() <= SAMPLED_ROWS { index } else { index * 2_654_435_761 % rows.len() };
        *sampled.entry(rows.clone().nth(row)?).or_default() += usize::from(keep[row]);
    }
    let total: usize = sampled.values().sum();
    let mut frequent: Vec<_> = sampled.into_iter().collect();
    frequent.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let ordinary = frequent.get(MOST_FIXED).map_or(0, |&(_, count)| count);
    frequent.retain(|&(_, count)| count >= 5.max(4 * ordinary) && count as f64 >= LEAST_SHARE * total as f64);
    let name =
        |index: usize| if frequent.len() == 1 { "fixed".to_owned() } else { format!("fixed {}", index + 1) };
    let class =
        |row: &[u8]| frequent.iter().position(|&(fixed, _)| fixed == row).unwrap_or(frequent.len()) as u32;
    (!frequent.is_empty()).then(|| Labels {
        name: "fixed-plaintext".to_owned(),
        classes: rows.map(class).collect(),
        names: (0..frequent.len()).map(name).chain(["random".to_owned()]).collect(),
        values: None,
    })
}

/// Which rows have a fixed plaintext, judging by the rows to `keep`. `None` if no plaintext is fixed.
pub fn fixed_group(capture: &Capture, keep: &[bool]) -> Option<Vec<bool>> {
    let Labels { classes, names, .. } = fixed_inputs(capture, keep)?;
    Some(classes.iter().map(|&class| (class as usize) < names.len() - 1).collect())
}
