//! Telling when the same traces are counted twice, from a sample of their hashes that never grows.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ndarray::Axis;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use sidelight_detect::Snapshot;
use sidelight_kernels::spans;
use sidelight_traces::{Batch, Piece, Result, SampleType, TraceSet};
use xxhash_rust::xxh64::xxh64;

/// The smallest hashes of traces that are kept. An overlap of 2% of all traces leaves about 20 in both of two sets.
const TRACES: usize = 1024;
/// The smallest hashes of whole parts that are kept.
const PARTS: usize = 256;
/// Coarse traces that have not yet repeated within two sets share this many between them in under one case of 10,000.
const CHANCE_MATCHES: usize = 12;
/// Hashing more of a trace would cost as much as summing it.
const HASHED_BYTES: usize = 256;
/// Parts whose means hold less than this may have equal ones by chance.
const BITS_IN_MEANS: f64 = 48.0;

/// What is remembered of the traces that were counted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Sketch {
    /// The samples of each trace that are hashed. `None` stands for all.
    pub hashed: Option<Range<usize>>,
    traces_seen: BTreeSet<u64>,
    /// Those of them that were seen more than once.
    traces_repeated: BTreeSet<u64>,
    captures_seen: BTreeSet<u64>,
}

impl Sketch {
    /// The middle of a trace, if it is long.
    pub fn usual_samples(set: &dyn TraceSet) -> Option<Range<usize>> {
        let (width, start) = (HASHED_BYTES / set.sample_type().bytes(), set.samples() / 512 * 256);
        (set.samples() > width).then_some(start..set.samples().min(start + width))
    }

    /// Whether the two hold more of the same traces than coarse or noise-free ones would by chance.
    pub fn overlaps(&self, other: &Self) -> bool {
        let by_chance = CHANCE_MATCHES + 4 * (self.traces_repeated.len() + other.traces_repeated.len());
        !self.captures_seen.is_disjoint(&other.captures_seen)
            || self.traces_seen.intersection(&other.traces_seen).count() >= by_chance
    }

    pub fn merge(&mut self, other: Self) {
        self.traces_repeated.extend(self.traces_seen.intersection(&other.traces_seen));
        self.traces_repeated.extend(other.traces_repeated);
        for (ours, theirs, most) in [
            (&mut self.traces_seen, other.traces_seen, TRACES),
            (&mut self.captures_seen, other.captures_seen, PARTS),
        ] {
            *ours = ours.union(&theirs).copied().take(most).collect();
        }
        self.traces_repeated.retain(|hash| self.traces_seen.contains(hash));
    }

    /// The share of the distinct traces that were counted more than once.
    pub fn repeated_share(&self) -> f64 {
        self.traces_repeated.len() as f64 / self.traces_seen.len().max(1) as f64
    }
}

/// A set that hashes its traces as they are read for something else.
pub(super) struct Hashing<'a> {
    set: &'a dyn TraceSet,
    hashed: Option<Range<usize>>,
    /// 0 until the trace has been read.
    hashes: Vec<AtomicU64>,
}

impl<'a> Hashing<'a> {
    pub fn new(set: &'a dyn TraceSet, hashed: Option<Range<usize>>) -> Self {
        Self { set, hashed, hashes: (0..set.traces()).map(|_| AtomicU64::new(0)).collect() }
    }

    fn hashed(&self) -> Range<usize> {
        let all = 0..self.set.samples();
        self.hashed.clone().filter(|hashed| hashed.start < hashed.end && hashed.end <= all.end).unwrap_or(all)
    }

    /// The sketch of the rows to `keep`, whose sums are `snapshot`.
    pub fn sketch(&self, keep: &[bool], snapshot: &Snapshot) -> Result<Sketch> {
        // A pass in narrow windows may never have had the hashed samples in one piece.
        let block_rows = ((8 << 20) / (self.samples() * self.sample_type().bytes())).max(1);
        let unread = spans(0..keep.len(), block_rows)
            .filter(|rows| self.hashes[rows.clone()].iter().any(|hash| hash.load(Relaxed) == 0));
        unread.collect::<Vec<_>>().into_par_iter().try_for_each(|rows| {
            self.read(rows.clone(), self.hashed())?;
            self.release(rows);
            Result::Ok(())
        })?;
        let mut sketch = Sketch { hashed: self.hashed.clone(), ..Sketch::default() };
        let mut largest = u64::MAX;
        for hash in self.hashes.iter().zip(keep).filter(|kept| *kept.1).map(|kept| kept.0.load(Relaxed)) {
            if hash > largest {
                continue;
            }
            if !sketch.traces_seen.insert(hash) {
                sketch.traces_repeated.insert(hash);
            } else if sketch.traces_seen.len() > TRACES {
                largest = sketch.traces_seen.pop_last().expect("the set is not empty");
                sketch.traces_repeated.remove(&largest);
            }
        }
        let [_, variance] = snapshot.moments();
        let varying = variance.iter().filter(|&&variance| variance > 0.0).count() as f64;
        let counts = ndarray::Array1::from_iter(snapshot.counts.iter().map(|&count| count.max(1) as f64));
        // Even a mean of two values has about √n likely ones.
        if varying * counts.sqrt().log2().sum() >= BITS_IN_MEANS {
            let means =
                &snapshot.sums.index_axis(Axis(0), 0) / &counts.insert_axis(Axis(1)) + &snapshot.pivot;
            let means: Vec<_> = means.iter().map(|&mean| mean as f32).collect();
            sketch.captures_seen.insert(xxh64(bytemuck::cast_slice(&means), snapshot.traces()));
        }
        Ok(sketch)
    }
}

impl TraceSet for &Hashing<'_> {
    fn traces(&self) -> usize {
        self.set.traces()
    }

    fn samples(&self) -> usize {
        self.set.samples()
    }

    fn sample_type(&self) -> SampleType {
        self.set.sample_type()
    }

    fn read(&self, rows: Range<usize>, samples: Range<usize>) -> Result<Batch<'_>> {
        let (batch, hashed) = (self.set.read(rows.clone(), samples.clone())?, self.hashed());
        if samples.start <= hashed.start && hashed.end <= samples.end {
            let size = self.sample_type().bytes();
            let bytes = (hashed.start - samples.start) * size..(hashed.end - samples.start) * size;
            for (row, hash) in
                self.hashes[rows].iter().enumerate().filter(|(_, hash)| hash.load(Relaxed) == 0)
            {
                hash.store(xxh64(&batch.row_bytes(row)[bytes.clone()], 0).max(1), Relaxed);
            }
        }
        Ok(batch)
    }

    fn piece(&self, row: usize, sample: usize) -> Option<Piece> {
        self.set.piece(row, sample)
    }

    fn release(&self, rows: Range<usize>) {
        self.set.release(rows);
    }
}
