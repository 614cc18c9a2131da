//! Rows that are no evidence: empty ones, and copies of earlier ones.
//!
//! A few samples of each row are hashed while the row is in cache anyway. Only rows whose probe is
//! blank, or equal to another's, are then read whole.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use ndarray::ArrayView2;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use sidelight_kernels::{prefetch, spans};
use sidelight_traces::{Batch, Capture, Result, Sample, TraceSet, with_samples};

/// The probe lies inside one aligned run of 32 columns, which the driver never splits.
const PROBE_BYTES: usize = 32;
const BLANK: u32 = 0;
/// How many rows ahead a probe is asked for.
const AHEAD: isize = 24;

/// Which rows an analysis uses, and why it leaves the others out. Rows count from the capture's first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Screening {
    /// One entry a row.
    #[serde(skip)]
    pub keep: Vec<bool>,
    /// Rows of zeros, or with no finite sample.
    pub empty: Vec<usize>,
    /// Exact copies of an earlier row.
    pub repeated: Vec<usize>,
    /// Rows that preprocessing gave up on.
    pub rejected: Vec<usize>,
}

impl Screening {
    pub(crate) fn new(capture: &Capture) -> Self {
        let mut keep = vec![true; capture.traces.traces()];
        capture.rejected.iter().for_each(|&row| keep[row] = false);
        Self { keep, rejected: capture.rejected.clone(), ..Self::default() }
    }
}

/// Screens a capture in a pass of its own.
pub fn screen(capture: &Capture) -> Result<Screening> {
    let (set, mut screening) = (&*capture.traces, Screening::new(capture));
    let probes = Probes::new(set);
    let block_rows = ((16 << 20) / (set.samples() * set.sample_type().bytes()).max(1)).clamp(1, 8192);
    spans(0..set.traces(), block_rows).par_bridge().try_for_each(|rows| {
        probes.record(rows.start, probes.columns.clone(), &set.read(rows.clone(), probes.columns.clone())?);
        set.release(rows);
        Result::Ok(())
    })?;
    probes.exclude(capture, true, &mut screening)?;
    Ok(screening)
}

pub(crate) struct Probes {
    columns: Range<usize>,
    hashes: Vec<AtomicU32>,
}

impl Probes {
    pub fn new(set: &dyn TraceSet) -> Self {
        let start = set.samples() / 64 * 32;
        let columns = start..set.samples().min(start + PROBE_BYTES / set.sample_type().bytes().min(4));
        Self {
            columns,
            hashes: (0..set.traces())
                .into_par_iter()
                .with_min_len(1 << 16)
                .map(|_| AtomicU32::new(BLANK))
                .collect(),
        }
    }

    /// Hashes a batch's rows, if its columns hold the probe.
    pub fn record(&self, first_row: usize, columns: Range<usize>, batch: &Batch) {
        fn record<T: Sample>(values: ArrayView2<T>, hashes: &[AtomicU32]) {
            let mix =
                |hash: u64, word: u64| (hash.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            for (index, hash) in hashes[..values.nrows()].iter().enumerate() {
                let row = values.row(index).to_slice().expect("a batch's samples are adjacent");
                prefetch(row.as_ptr().wrapping_offset(AHEAD * values.strides()[0]));
                let bytes: &[u8] = bytemuck::cast_slice(row);
                // A constant length unrolls the usual case.
                let mixed = match bytes.as_chunks::<PROBE_BYTES>() {
                    (whole, []) => whole.iter().fold(0, |hash, part| {
                        bytemuck::cast::<_, [u64; 4]>(*part).into_iter().fold(hash, mix)
                    }),
                    _ => bytes.iter().fold(0, |hash, &byte| mix(hash, byte.into())),
                };
                hash.store(if row[0].to_f64().is_finite() { (mixed >> 32) as u32 } else { BLANK }, Relaxed);
            }
        }
        if columns.contains(&self.columns.start) {
            let probe = batch
                .slice(0..batch.rows(), self.columns.start - columns.start..self.columns.end - columns.start);
            with_samples!(probe, values => record(values.view(), &self.hashes[first_row..]));
        }
    }

    /// Rows whose probe is blank or not unique, in order.
    fn suspects(&self, keep: &[bool]) -> Vec<usize> {
        // Two bit tables weed out most rows, so that few are left to sort. The second is small enough to stay in cache.
        let mut seen = BitTable::new(keep.len() * 8);
        let again: Vec<_> =
            self.hashes.iter().map(|hash| hash.load(Relaxed)).filter(|&hash| seen.insert(hash)).collect();
        let mut crowded = BitTable::new(again.len() * 32);
        again.into_iter().chain([BLANK]).for_each(|hash| _ = crowded.insert(hash));
        let crowded_in = |(part, hashes): (usize, &[AtomicU32])| {
            let rows = hashes.iter().map(|hash| hash.load(Relaxed)).zip(part << 16..);
            rows.filter(|&(hash, row)| crowded.contains(hash) && keep[row]).collect::<Vec<_>>()
        };
        let mut rows =
            self.hashes.par_chunks(1 << 16).enumerate().map(crowded_in).collect::<Vec<_>>().concat();
        rows.par_sort_unstable();
        let equal = rows.chunk_by(|a, b| a.0 == b.0).filter(|equal| equal.len() > 1 || equal[0].0 == BLANK);
        let mut suspects: Vec<_> = equal.flatten().map(|&(_, row)| row).collect();
        suspects.sort_unstable();
        suspects
    }

    /// Takes empty rows, and perhaps repeated ones, out of the screening. Says whether there were any.
    pub fn exclude(&self, capture: &Capture, drop_repeats: bool, screening: &mut Screening) -> Result<bool> {
        let set = &*capture.traces;
        let suspects = self.suspects(&screening.keep);
        if suspects.is_empty() {
            return Ok(false);
        }
        let block_rows = ((4 << 20) / (set.samples() * set.sample_type().bytes())).max(1);
        let blocks: Vec<_> = suspects.chunk_by(|a, b| a / block_rows == b / block_rows).collect();
        let whole = |rows: &&[usize]| {
            let span = rows[0]..rows[rows.len() - 1] + 1;
            let batch = set.read(span.clone(), 0..set.samples())?;
            let hashes = with_samples!(&batch, values => rows.iter().map(|row| whole_hash(values.row(row - span.start))).collect::<Vec<_>>());
            set.release(span);
            Ok(hashes)
        };
        let hashes = blocks.par_iter().map(whole).collect::<Result<Vec<_>>>()?.concat();
        let mut copies = HashMap::<_, Vec<usize>>::new();
        suspects.iter().zip(hashes).for_each(|(&row, hash)| copies.entry(hash).or_default().push(row));
        let empty = copies.remove(&None).unwrap_or_default();
        copies.retain(|_, rows| {
            drop_repeats && rows.len() > 1 && !is_noise_free_group(capture, &screening.keep, rows)
        });
        if (empty.is_empty() && copies.is_empty()) || !is_noisy(set, &screening.keep, &empty)? {
            return Ok(false);
        }
        screening.empty = empty;
        screening.repeated = copies.values().flat_map(|rows| &rows[1..]).copied().collect();
        screening.repeated.sort_unstable();
        screening.empty.iter().chain(&screening.repeated).for_each(|&row| screening.keep[row] = false);
        Ok(true)
    }
}

/// A set of hashes that may hold more than was put in.
struct BitTable(Vec<u64>);

impl BitTable {
    fn new(bits: usize) -> Self {
        Self(vec![0; bits.next_power_of_two().div_ceil(64)])
    }

    /// A hash's word, and its two bits there.
    #[inline(always)]
    fn place(&self, hash: u32) -> (usize, u64) {
        (hash.rotate_right(12) as usize & (self.0.len() - 1), 1 << (hash % 64) | 1 << (hash / 64 % 64))
    }

    #[inline(always)]
    fn contains(&self, hash: u32) -> bool {
        let (word, bits) = self.place(hash);
        self.0[word] & bits == bits
    }

    /// Says whether it was there already.
    #[inline(always)]
    fn insert(&mut self, hash: u32) -> bool {
        let ((word, bits), was_there) = (self.place(hash), self.contains(hash));
        self.0[word] |= bits;
        was_there
    }
}

/// `None` for an empty row.
fn whole_hash<T: Sample>(row: ndarray::ArrayView1<T>) -> Option<u64> {
    let row = row.to_slice().expect("a batch's samples are adjacent");
    let mut hasher = DefaultHasher::new();
    hasher.write(bytemuck::cast_slice(row));
    row.iter().any(|sample| sample.to_f64() != 0.0 && sample.to_f64().is_finite()).then(|| hasher.finish())
}

/// Whether these equal rows are all that have their label or plaintext, as a simulation's fixed group is.
fn is_noise_free_group(capture: &Capture, keep: &[bool], rows: &[usize]) -> bool {
    let is_exactly = |same: &dyn Fn(usize) -> bool| {
        (0..keep.len()).filter(|&row| keep[row] && same(row)).eq(rows.iter().copied())
    };
    // Few groups can be this large, which bounds the work.
    rows.len() >= 5.max(keep.len() / 512)
        && (capture
            .labels
            .iter()
            .any(|labels| is_exactly(&|row| labels.classes[row] == labels.classes[rows[0]]))
            || capture
                .plaintext
                .as_ref()
                .is_some_and(|text| is_exactly(&|row| text.row(row) == text.row(rows[0]))))
}

/// Whether two honest traces, or one and a row of zeros, would practically never be equal.
///
/// Short or coarse traces repeat by chance. The chance is estimated from how often two rows agree in each
/// column, with each distinct column counted once.
fn is_noisy(set: &dyn TraceSet, keep: &[bool], empty: &[usize]) -> Result<bool> {
    let usable: Vec<_> =
        (0..keep.len()).filter(|row| keep[*row] && empty.binary_search(row).is_err()).collect();
    let picked = usable.iter().step_by(usable.len().div_ceil(64).max(1) | 1);
    let rows = picked
        .map(|&row| Ok(set.read(row..row + 1, 0..set.samples())?.into_owned()))
        .collect::<Result<Vec<_>>>()?;
    let (needed, mut bits, mut patterns) =
        (2.0 * (keep.len() as f64).log2() + 10.0, 0.0, std::collections::HashSet::new());
    for column in 0..set.samples() {
        let values: Vec<u64> = rows
            .iter()
            .map(|row| with_samples!(row, values => values[(0, column)].to_f64().to_bits()))
            .collect();
        let agreeing = values.iter().map(|a| values.iter().filter(|&b| a == b).count() - 1).sum::<usize>();
        // Where no two agree, a wide type is taken to be as fine as a float32.
        let chance = agreeing as f64 / (values.len() * values.len().saturating_sub(1)) as f64;
        if patterns.insert(values) {
            bits +=
                if agreeing == 0 && set.sample_type().bytes() >= 4 { 24.0 } else { -chance.max(1e-3).log2() };
        }
        if bits > needed {
            return Ok(true);
        }
    }
    Ok(usable.is_empty())
}
