//! A batch's rows, sorted by class.

use std::ops::Range;
use std::sync::OnceLock;

use crate::spans::even_spans;

/// Up to this many classes, a pass for each is faster than a table.
const FEW: usize = 4;
/// The rows in a group.
pub(crate) const GROUP: usize = 8;
/// A cache line of this many rows fills half of a small second-level cache.
const LONGEST_SEGMENT: usize = 4096;
/// What a row's number is multiplied by in a group, so that one addressing mode finds its line.
pub(crate) const ROW_STEP: usize = 8;

/// Some neighbouring rows, in groups of one class and one size.
#[derive(Clone, Debug)]
pub(crate) struct Segment {
    pub rows: Range<usize>,
    /// Rows counted from the segment's first, times [`ROW_STEP`]. The row just past its end fills groups up.
    pub groups: Vec<[u16; GROUP]>,
    /// Each group's class.
    pub classes: Vec<u32>,
}

/// Which rows of one batch belong to each class of one variable.
///
/// Kernels add up a class's rows in registers and touch its sums once, so they want the rows in this order.
#[derive(Clone, Debug)]
pub struct Grouping {
    /// With `classes` for a row that is left out.
    labels: Vec<u32>,
    classes: usize,
    /// Each class that has rows, with the end of its run in `order`.
    runs: Vec<(u32, u16)>,
    /// The rows of each class, and then those left out, in each segment.
    counts: Vec<Vec<u16>>,
    order: OnceLock<Vec<u16>>,
    segments: OnceLock<Vec<Segment>>,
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
        let labels: Vec<u32> = labels.iter().map(|&label| label.min(classes as u32)).collect();
        let count = |part: Range<usize>| {
            let mut counts = vec![0; classes + 1];
            if classes <= FEW {
                for (class, count) in (0..).zip(&mut counts) {
                    *count = labels[part.clone()].iter().map(|&label| u32::from(label == class)).sum::<u32>()
                        as u16;
                }
            } else {
                labels[part].iter().for_each(|&label| counts[label as usize] += 1);
            }
            counts
        };
        let counts: Vec<_> = even_spans(0..labels.len(), LONGEST_SEGMENT).map(count).collect();
        let (mut runs, mut end) = (Vec::new(), 0);
        for class in 0..classes {
            let count: u16 = counts.iter().map(|counts| counts[class]).sum();
            end += count;
            runs.extend((count > 0).then_some((class as u32, end)));
        }
        Self { labels, classes, runs, counts, order: OnceLock::new(), segments: OnceLock::new() }
    }

    /// The number of rows in the batch, those left out included.
    pub fn batch_rows(&self) -> usize {
        self.labels.len()
    }

    pub(crate) fn classes(&self) -> usize {
        self.classes
    }

    /// The number of rows that have a class.
    pub(crate) fn kept_rows(&self) -> usize {
        self.runs.last().map_or(0, |&(_, end)| end.into())
    }

    /// The rows that have a class, by class and then in their own order.
    pub fn order(&self) -> &[u16] {
        self.order.get_or_init(|| {
            let mut order = vec![0; self.labels.len() + 1];
            if self.classes <= FEW {
                // With few classes a counter in memory would wait for its own last store, so each gets a pass.
                let mut end = 0;
                for &(class, _) in &self.runs {
                    for (row, &label) in (0..).zip(&self.labels) {
                        order[end] = row;
                        end += usize::from(label == class);
                    }
                }
            } else {
                let mut next = vec![self.kept_rows() as u16; self.classes + 1];
                self.runs().for_each(|(class, run)| next[class] = run.start as u16);
                for (row, &label) in (0..).zip(&self.labels) {
                    order[usize::from(next[label as usize])] = row;
                    next[label as usize] += 1;
                }
            }
            order.truncate(self.kept_rows());
            order
        })
    }

    /// The same order, for a few thousand rows at a time.
    pub(crate) fn segments(&self) -> &[Segment] {
        let segment = |(rows, counts): (Range<usize>, &Vec<u16>)| {
            let (mut classes, mut next) = (Vec::with_capacity(rows.len() / GROUP + counts.len()), Vec::new());
            for (class, &count) in (0..).zip(counts) {
                next.push((classes.len() * GROUP) as u32);
                classes.extend(std::iter::repeat_n(class, usize::from(count).div_ceil(GROUP)));
            }
            let mut groups = vec![[(rows.len() * ROW_STEP) as u16; GROUP]; classes.len()];
            let (kept, places) = (next[self.classes] as usize / GROUP, groups.as_flattened_mut());
            for (row, &label) in self.labels[rows.clone()].iter().enumerate() {
                places[next[label as usize] as usize] = (row * ROW_STEP) as u16;
                next[label as usize] += 1;
            }
            groups.truncate(kept);
            Segment { rows, groups, classes }
        };
        self.segments.get_or_init(|| {
            even_spans(0..self.labels.len(), LONGEST_SEGMENT).zip(&self.counts).map(segment).collect()
        })
    }

    /// Each class that has rows, and where they stand in [`Self::order`].
    pub fn runs(&self) -> impl Iterator<Item = (usize, Range<usize>)> + '_ {
        let mut start = 0;
        self.runs
            .iter()
            .map(move |&(class, end)| (class as usize, std::mem::replace(&mut start, end.into())..end.into()))
    }
}
