//! What the accumulators share: batches in, merges, and bytes.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyType;
use sidelight::accumulate::{Cpa, Snr, TTest};
use sidelight::traces::{Batch, TraceSet, row_blocks, with_samples};
use sidelight_cli::Outcome;

use crate::array::Array;
use crate::error::raised;
use crate::lent::Lent;
use crate::threads::{all_or_nothing, detached, locked, supervised};

/// The most that is added between two looks for Ctrl-C.
const LENT_BYTES: usize = 1 << 30;
/// The same for traces that are copied as they are read.
const COPIED_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub enum Sums {
    T(TTest),
    Snr(Snr),
    Cpa(Box<Cpa>),
}

macro_rules! each {
    ($sums:expr, $own:ident => $body:expr) => {
        match $sums {
            Sums::T($own) => $body,
            Sums::Snr($own) => $body,
            Sums::Cpa($own) => $body,
        }
    };
}

impl Sums {
    fn update(&mut self, traces: &Batch, labels: &Batch) -> Outcome<()> {
        Ok(each!(self, own => own.update(traces, labels))?)
    }

    fn update_from(
        &mut self,
        set: &dyn TraceSet,
        labels: &Batch,
        runs: &[Range<usize>],
        heed: impl Fn(),
    ) -> Outcome<()> {
        for rows in runs {
            heed();
            self.update(
                &set.read(rows.clone(), 0..set.samples())?,
                &labels.slice(rows.clone(), 0..labels.columns()),
            )?;
            set.release(rows.clone());
        }
        Ok(())
    }

    fn merge(&mut self, other: &Self) -> Outcome<()> {
        Ok(match (self, other) {
            (Self::T(ours), Self::T(theirs)) => ours.merge(theirs),
            (Self::Snr(ours), Self::Snr(theirs)) => ours.merge(theirs),
            (Self::Cpa(ours), Self::Cpa(theirs)) => ours.merge(theirs),
            _ => return Err("only accumulators of one kind can merge".into()),
        }?)
    }

    fn emptied(&self) -> sidelight::Result<Self> {
        Ok(match self {
            Self::T(own) => Self::T(TTest::new(own.order())?),
            Self::Snr(own) => Self::Snr(Snr::new(own.classes())?),
            Self::Cpa(own) => Self::Cpa(Cpa::new(own.target().clone(), own.bytes().to_vec())?.into()),
        })
    }

    /// The field that says what each trace's classes are.
    fn role(&self) -> String {
        let Self::Cpa(cpa) = self else { return "labels".to_owned() };
        cpa.target().hypothesis(cpa.bytes()[0]).expect("the byte is attacked").input.text.to_string()
    }
}

/// The set's rows in blocks, less those that are left out, which are in order.
fn runs(set: &dyn TraceSet, left_out: &[usize]) -> Outcome<Vec<Range<usize>>> {
    let lends =
        set.traces() > 0 && with_samples!(set.read(0..1, 0..set.samples())?, values => values.is_view());
    let (mut runs, mut left_out) = (Vec::new(), left_out.iter().peekable());
    for mut block in row_blocks(set, if lends { LENT_BYTES } else { COPIED_BYTES }) {
        while let Some(&row) = left_out.next_if(|&row| block.contains(row)) {
            runs.push(block.start..row);
            block.start = row + 1;
        }
        runs.push(block);
    }
    runs.retain(|run| !run.is_empty());
    Ok(runs)
}

/// Sums that take batches, merge and pickle. Threads may share one.
#[pyclass(frozen, subclass, module = "sidelight._core")]
pub struct Accumulator {
    sums: Arc<Mutex<Sums>>,
    /// The name of the second argument of `update`.
    #[pyo3(get, name = "_role")]
    pub role: String,
}

impl Accumulator {
    pub fn new(sums: Sums) -> Self {
        Self { role: sums.role(), sums: Arc::new(Mutex::new(sums)) }
    }

    /// Works on the sums with the GIL released.
    pub fn with<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&mut Sums) -> Outcome<T> + Send,
    ) -> PyResult<T> {
        detached(py, None, || work(&mut *locked(&self.sums)?))
    }
}

fn matrix(traces: &Bound<PyAny>) -> Option<Lent> {
    let is_matrix = traces.cast::<PyUntypedArray>().is_ok_and(|array| array.ndim() == 2);
    Lent::of(traces)
        .filter(|lent| is_matrix && lent.traces() * lent.samples() * lent.sample_type().bytes() <= LENT_BYTES)
}

#[pymethods]
impl Accumulator {
    /// Adds traces × samples, with one row of labels for each trace. If that fails, nothing is added.
    ///
    /// `traces` may also be a file, a `Capture` or a Dask array, or an iterator of `(traces, labels)`, whose
    /// batches are added one by one. With a Dask `client`, the workers read their own parts.
    #[pyo3(signature = (traces, labels=None, *, client=None))]
    pub fn update(
        this: &Bound<Self>,
        traces: &Bound<PyAny>,
        labels: Option<&Bound<PyAny>>,
        client: Option<&Bound<PyAny>>,
    ) -> PyResult<()> {
        match (matrix(traces), labels.and_then(Lent::of), client) {
            (Some(traces), Some(labels), None) if traces.traces() == labels.traces() => {
                this.get().with(this.py(), |sums| sums.update(&traces.batch(), &labels.batch()))
            }
            _ => this
                .py()
                .import("sidelight._feed")?
                .call_method1("feed", (this, traces, labels, client))
                .map(drop),
        }
    }

    #[pyo3(name = "_add")]
    fn add(&self, py: Python, traces: &Array, labels: &Bound<PyAny>, left_out: Vec<usize>) -> PyResult<()> {
        let (role, set) = (&self.role, traces.0.matrix().map_err(raised)?);
        let labels =
            Lent::of(labels).ok_or_else(|| raised(format!("{role}: one row for each trace is needed")))?;
        if labels.traces() != set.traces() {
            return Err(raised(format!(
                "{role}: there are {} rows for {} traces",
                labels.traces(),
                set.traces()
            )));
        }
        let runs = detached(py, None, || runs(&*set, &left_out))?;
        if runs.len() < 2 {
            return self.with(py, |sums| sums.update_from(&*set, &labels.batch(), &runs, || ()));
        }
        let sums = self.sums.clone();
        supervised(py, None, None, move |progress| {
            all_or_nothing(&sums, |sums| {
                sums.update_from(&*set, &labels.batch(), &runs, || progress.advance(0))
            })
        })
    }

    /// Adds the traces of another accumulator with the same settings.
    fn merge(&self, py: Python, other: &Self) -> PyResult<()> {
        let (ours, theirs) = (&self.sums, &other.sums);
        if Arc::ptr_eq(ours, theirs) {
            return Err(raised("merging an accumulator with itself would count its traces twice"));
        }
        detached(py, None, || {
            // Locking in the order of the addresses lets two threads merge the same two either way round.
            let early = (Arc::as_ptr(theirs) < Arc::as_ptr(ours)).then(|| locked(theirs));
            let mut ours = locked(ours)?;
            ours.merge(&*early.unwrap_or_else(|| locked(theirs))?)
        })
    }

    /// The traces so far.
    #[getter]
    fn traces(&self, py: Python) -> PyResult<u64> {
        self.with(py, |sums| Ok(each!(sums, own => own.traces())))
    }

    /// The settings and sums, for `from_bytes` of this or any later version.
    fn to_bytes(&self, py: Python) -> PyResult<Vec<u8>> {
        self.with(py, |sums| Ok(each!(sums, own => own.to_bytes())))
    }

    #[pyo3(name = "_empty_bytes")]
    fn empty_bytes(&self, py: Python) -> PyResult<Vec<u8>> {
        self.with(py, |sums| Ok(each!(&mut sums.emptied()?, own => own.to_bytes())))
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<(Bound<'py, PyAny>, (Vec<u8>,))> {
        let kind: Bound<PyType> = this.get_type();
        Ok((kind.getattr("from_bytes")?, (this.get().to_bytes(this.py())?,)))
    }

    fn __repr__(this: &Bound<Self>) -> PyResult<String> {
        Ok(format!("<{} of {} traces>", this.get_type().name()?, this.get().traces(this.py())?))
    }
}
