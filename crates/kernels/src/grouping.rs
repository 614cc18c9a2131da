//! A batch's rows, sorted by class.

use std::sync::OnceLock;

/// The rows in a [`Group`].
pub(crate) const GROUP: usize = 8;

/// Some rows of one class. After the `real` ones stands the row just past the batch's end.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Group {
    pub class: u32,
    pub real: f32,
    pub rows: [u16; GROUP],
}

/// Which rows of one batch belong to each class of one variable.
///
/// Kernels add up a class's rows in registers and touch its sums once, so they want the rows in this order.
#[derive(Clone, Debug)]
pub struct Grouping {
    rows: usize,
    order: Vec<u16>,
    /// Each class that has rows, with the end of its run in `order`.
    runs: Vec<(u32, u16)>,
    groups: OnceLock<Vec<Group>>,
}

impl Grouping {
    /// The most rows that one grouping, and so one batch, may have.
    pub const MAX_ROWS: usize = 1 << 15;

    /// Sorts rows by their labels. A row whose label is `classes` or more is left out.
    ///
    /// # Panics
    /// If there are more than [`Self::MAX_ROWS`] labels.
    pub fn new(classes: usize, labels: &[u32]) -> Self {
        assert!(labels.len() <= Self::MAX_ROWS, "a batch has too many rows");
        let slot = |label: u32| (label as usize).min(classes);
        // Four interleaved counts, since with few classes each increment would wait for the one before.
        let mut next = vec![[0u16; 4]; classes + 1];
        let quarter = labels.len().div_ceil(4);
        let rows_at = |index: usize| (0..4).map(move |part| (part, part * quarter + index));
        for index in 0..quarter {
            for (part, row) in rows_at(index) {
                if let Some(&label) = labels.get(row) {
                    next[slot(label)][part] += 1;
                }
            }
        }
        let (mut runs, mut end) = (Vec::new(), 0);
        for (class, counts) in next.iter_mut().enumerate() {
            let start = end;
            for count in counts {
                end += std::mem::replace(count, end);
            }
            if end > start && class < classes {
                runs.push((class as u32, end));
            }
        }
        let mut order = vec![0; labels.len()];
        for index in 0..quarter {
            for (part, row) in rows_at(index) {
                if let Some(&label) = labels.get(row) {
                    let place = &mut next[slot(label)][part];
                    order[usize::from(*place)] = row as u16;
                    *place += 1;
                }
            }
        }
        order.truncate(runs.last().map_or(0, |&(_, end)| end.into()));
        Self { rows: labels.len(), order, runs, groups: OnceLock::new() }
    }

    /// The number of rows in the batch, those left out included.
    pub fn batch_rows(&self) -> usize {
        self.rows
    }

    /// The rows that have a class, by class and then in their own order.
    pub fn order(&self) -> &[u16] {
        &self.order
    }

    /// The same order, in groups of one size.
    pub(crate) fn groups(&self) -> &[Group] {
        self.groups.get_or_init(|| {
            let mut groups = Vec::with_capacity(self.order.len() / GROUP + self.runs.len());
            for (class, run) in self.runs() {
                for real in self.order[run].chunks(GROUP) {
                    let padded =
                        || std::array::from_fn(|at| real.get(at).copied().unwrap_or(self.rows as u16));
                    let rows = real.try_into().unwrap_or_else(|_| padded());
                    groups.push(Group { class: class as u32, real: real.len() as f32, rows });
                }
            }
            groups
        })
    }

    /// Each class that has rows, and where they stand in [`Self::order`].
    pub fn runs(&self) -> impl Iterator<Item = (usize, std::ops::Range<usize>)> + '_ {
        let mut start = 0;
        self.runs
            .iter()
            .map(move |&(class, end)| (class as usize, std::mem::replace(&mut start, end.into())..end.into()))
    }
}
