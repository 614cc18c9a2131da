//! Streaming preprocessing: filter, align, cut, reduce, spectrum, in that order.
//!
//! Each step wraps a [`TraceSet`] in another, and works on one trace at a time. No step is given
//! the labels, so none can make the groups differ.

mod align;
mod correlate;
mod filter;
mod fourier;
mod reduce;

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::refuse;
use crate::views::window;
use crate::{Batch, Capture, Piece, Result, SampleAxis, SampleType, TraceSet};
pub use align::{AlignOptions, Alignment, Shifts};
pub use correlate::Template;
pub use filter::Filter;
pub use reduce::Reduction;

type Set<'a> = Arc<dyn TraceSet + 'a>;

/// Preprocessing with everything that it learned from the data, so that it can be applied again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pipeline {
    /// Zero-phase filters.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub filters: Vec<Filter>,
    /// What each trace is aligned to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alignment: Option<Alignment>,
    /// The file's samples that are kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub samples: Option<Range<usize>>,
    /// How neighbouring samples become one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reduction: Option<Reduction>,
    /// Each trace becomes the magnitude of its spectrum.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub spectrum: bool,
}

impl Pipeline {
    /// Learns the alignment from some of the traces.
    pub fn learn_alignment(&mut self, traces: Set<'_>, options: &AlignOptions) -> Result<()> {
        let within = self.kept_samples(&*traces)?;
        self.alignment = Some(Alignment::learn(&*filter::filtered(traces, &self.filters)?, within, options)?);
        Ok(())
    }

    fn kept_samples(&self, traces: &dyn TraceSet) -> Result<Range<usize>> {
        let kept = self.samples.clone().unwrap_or(0..traces.samples());
        if kept.is_empty() || kept.end > traces.samples() {
            refuse!(
                "--samples {}:{} does not lie within the {} samples",
                kept.start,
                kept.end,
                traces.samples()
            );
        }
        Ok(kept)
    }

    /// Wraps a capture's traces in the steps. Alignment reads all traces once, here, and tells how each moved.
    pub fn apply<'a>(&self, mut capture: Capture<'a>) -> Result<(Capture<'a>, Option<Shifts>)> {
        let kept = self.kept_samples(&*capture.traces)?;
        let mut traces = filter::filtered(capture.traces, &self.filters)?;
        let shifts = self.alignment.as_ref().map(|alignment| alignment.measure(&*traces)).transpose()?;
        if let Some(shifts) = &shifts {
            capture.rejected = shifts.rejected();
            traces = shifts.shifted(traces);
        }
        capture.axis.first = capture.axis.position(kept.start);
        traces = window(traces.clone(), 0..traces.traces(), kept);
        if let Some(reduction) = self.reduction {
            capture.axis.step *= reduction.factor();
            traces = reduction.apply(traces)?;
        }
        if self.spectrum {
            capture.axis = SampleAxis { first: 0, step: 1 };
            traces = filter::spectra(traces);
        }
        Ok((Capture { traces, steps: self.clone(), ..capture }, shifts))
    }
}

/// Makes each trace of a new set from the same trace of another.
trait Step: Send + Sync {
    /// The input samples that some output samples are made from.
    fn needs(&self, samples: &Range<usize>) -> Range<usize>;

    /// The output `samples` for the traces from `first_row` on, of which `input` holds the samples needed.
    fn compute(&self, input: &Batch<'_>, first_row: usize, samples: &Range<usize>) -> Batch<'static>;
}

struct Stepped<'a> {
    input: Set<'a>,
    step: Box<dyn Step>,
    samples: usize,
    sample_type: SampleType,
}

fn stepped<'a>(
    input: Set<'a>,
    samples: usize,
    sample_type: SampleType,
    step: impl Step + 'static,
) -> Set<'a> {
    Arc::new(Stepped { input, step: Box::new(step), samples, sample_type })
}

impl TraceSet for Stepped<'_> {
    fn traces(&self) -> usize {
        self.input.traces()
    }

    fn samples(&self) -> usize {
        self.samples
    }

    fn sample_type(&self) -> SampleType {
        self.sample_type
    }

    fn read(&self, rows: Range<usize>, samples: Range<usize>) -> Result<Batch<'_>> {
        if rows.is_empty() || samples.is_empty() {
            return Ok(Batch::zeros(self.sample_type, rows.len(), samples.len()));
        }
        let needed = self.step.needs(&samples);
        let compute = |rows: Range<usize>| {
            Ok(self.step.compute(&self.input.read(rows.clone(), needed.clone())?, rows.start, &samples))
        };
        // The input may be far wider than the output, so it is read in blocks.
        let height = ((2 * rows.len() * samples.len()).clamp(2 << 20, 8 << 20) / needed.len()).max(1);
        if rows.len() <= height {
            return compute(rows);
        }
        let mut batch = Batch::zeros(self.sample_type, rows.len(), samples.len());
        for start in rows.clone().step_by(height) {
            let block = start..rows.end.min(start + height);
            batch.paste(&compute(block.clone())?, start - rows.start, 0);
            self.input.release(block);
        }
        Ok(batch)
    }

    fn piece(&self, _: usize, _: usize) -> Option<Piece> {
        Some(Piece::cached(self))
    }

    fn release(&self, rows: Range<usize>) {
        self.input.release(rows);
    }
}
