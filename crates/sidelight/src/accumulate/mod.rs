//! Accumulators for callers who have the batches: they take any number, merge, save, and give a statistic.
//!
//! They give no verdict: nothing is screened or corrected. [`crate::evaluate::State`] does that for batches.
//!
//! ```
//! # fn main() -> sidelight::Result<()> {
//! let traces = ndarray::array![[1i16, 7], [2, 9], [5, 8], [7, 6]];
//! let mut test = sidelight::accumulate::TTest::new(1)?;
//! test.update(&traces.view().into(), &ndarray::array![[0u8], [0], [1], [1]].into())?;
//! assert!(test.statistic()?[(0, 0)] < -4.0);
//! # Ok(()) }
//! ```

mod cpa;
mod labels;
mod snr;
mod t_test;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sidelight_kernels::{Labels, RunningSums, Shape, Strip};
use sidelight_traces::Batch;

pub use self::cpa::Cpa;
pub use self::snr::Snr;
pub use self::t_test::TTest;
use crate::{Error, Result};

const FORMAT: u32 = 1;

/// Sums that take their type and width from the first batch.
#[derive(Clone, Default)]
struct Sums(Option<RunningSums>);

impl Sums {
    /// Says why a batch cannot be added.
    fn check(&self, traces: &Batch, shapes: &[Shape]) -> Result<()> {
        if traces.columns() == 0 {
            return Err(Error::Request("the traces have no samples".into()));
        }
        self.agrees_with((traces.sample_type(), traces.columns(), shapes))
    }

    fn agrees_with(&self, theirs: (sidelight_traces::SampleType, usize, &[Shape])) -> Result<()> {
        let Some(ours) = self.0.as_ref().map(RunningSums::layout).filter(|&ours| ours != theirs) else {
            return Ok(());
        };
        let [ours, theirs] = if (ours.0, ours.1) == (theirs.0, theirs.1) {
            [ours, theirs].map(|(.., shapes)| format!("{} variables", shapes.len()))
        } else {
            [ours, theirs].map(|(kind, samples, _)| format!("{samples} samples of {}", kind.name()))
        };
        Err(Error::Request(format!("these traces have {theirs}, but the earlier ones have {ours}")))
    }

    /// Adds a batch that has passed [`Self::check`].
    fn update(&mut self, traces: &Batch, shapes: &[Shape], labels: Labels) {
        let start = || RunningSums::new(traces.sample_type(), traces.columns(), shapes);
        self.0.get_or_insert_with(start).update(traces, labels);
    }

    fn merge(&mut self, other: &Self) -> Result<()> {
        let Some(theirs) = &other.0 else { return Ok(()) };
        self.agrees_with(theirs.layout())?;
        match &mut self.0 {
            Some(ours) => ours.merge(theirs),
            empty => *empty = Some(theirs.clone()),
        }
        Ok(())
    }

    fn traces(&self) -> u64 {
        self.0.as_ref().map_or(0, RunningSums::rows)
    }

    fn strips(&mut self) -> Result<Vec<Strip<'_>>> {
        let sums = self.0.as_mut().filter(|sums| sums.rows() > 0);
        sums.map(RunningSums::strips).ok_or_else(|| Error::Request("no traces have been added yet".into()))
    }

    /// The format's number, the accumulator's kind and its settings in postcard's encoding, and then any sums.
    fn save(&mut self, kind: &str, settings: impl Serialize) -> Vec<u8> {
        let mut bytes =
            postcard::to_stdvec(&(FORMAT, kind, settings, self.0.is_some())).expect("a vector grows");
        bytes.extend(self.0.as_mut().map(RunningSums::to_bytes).unwrap_or_default());
        bytes
    }

    /// The opposite of [`Self::save`]. `shapes` gives what the settings need for so many variables, if they are sound.
    fn load<S: DeserializeOwned>(
        bytes: &[u8],
        kind: &str,
        shapes: impl FnOnce(&S, usize) -> Option<Vec<Shape>>,
    ) -> Result<(S, Self)> {
        let damaged = || Error::Request(format!("this is not a saved {kind}, or it is damaged"));
        let (head, rest): ((u32, &str), _) = postcard::take_from_bytes(bytes).map_err(|_| damaged())?;
        match head {
            (_, found) if found != kind => return Err(damaged()),
            (FORMAT, _) => {}
            (format, _) => {
                return Err(Error::Request(format!("this {kind} has format {format}: upgrade sidelight")));
            }
        }
        let ((settings, has_sums), rest) = postcard::take_from_bytes(rest).map_err(|_| damaged())?;
        let sums = if has_sums { Some(RunningSums::from_bytes(rest)?) } else { None };
        let found = sums.as_ref().map(|sums| sums.layout().2);
        let needed = shapes(&settings, found.map_or(1, <[_]>::len)).ok_or_else(damaged)?;
        if found.is_some_and(|found| found != needed) { Err(damaged()) } else { Ok((settings, Self(sums))) }
    }
}

fn check_settings<S: PartialEq + std::fmt::Debug>(what: &str, ours: S, theirs: S) -> Result<()> {
    let differ = || {
        Error::Request(format!("accumulators cannot merge if their {what} differ: {ours:?} and {theirs:?}"))
    };
    if ours == theirs { Ok(()) } else { Err(differ()) }
}
