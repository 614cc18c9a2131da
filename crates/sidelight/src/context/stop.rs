//! Stopping a job from outside.
//!
//! A stopped job unwinds at its next read of traces or report of progress. Unlike an error, that
//! cannot be taken for a test that failed to run, and no job needs code for it.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use sidelight_traces::{Batch, Result, SampleType, Shared, TraceSet};

thread_local! {
    static OWN: OnceCell<Stop> = const { OnceCell::new() };
}

/// What a stopped job unwinds with.
#[derive(Debug)]
pub struct Stopped;

/// A switch that stops the jobs on some threads. Its clones are the same switch.
#[derive(Clone, Debug, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    /// Puts this thread's jobs under the switch for good. Call it from a pool's `start_handler`.
    pub fn govern_thread(&self) {
        OWN.with(|own| own.set(self.clone()).ok());
    }

    /// Asks the jobs to stop.
    pub fn request(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Unwinds with [`Stopped`] if that was asked for. No panic message is printed.
    pub fn heed(&self) {
        if self.0.load(Ordering::Relaxed) {
            std::panic::resume_unwind(Box::new(Stopped));
        }
    }

    /// Heeds the switch that governs this thread, if any does.
    pub(super) fn heed_own() {
        OWN.with(|own| own.get().map(Self::heed));
    }
}

/// The set, with a look at this thread's switch before each read.
pub(crate) fn stoppable(set: Shared) -> Shared {
    match OWN.with(|own| own.get().cloned()) {
        Some(stop) => Arc::new(Stoppable { set, stop }),
        None => set,
    }
}

struct Stoppable {
    set: Shared,
    stop: Stop,
}

impl TraceSet for Stoppable {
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
        self.stop.heed();
        self.set.read(rows, samples)
    }

    fn piece(&self, row: usize, sample: usize) -> Option<sidelight_traces::Piece> {
        self.set.piece(row, sample)
    }

    fn release(&self, rows: Range<usize>) {
        self.set.release(rows);
    }
}
