//! Small batches, gathered until they are worth a pass and can be screened together.

use ndarray::Array2;
use sidelight_traces::{Capture, Gathered, Labels, Pipeline, SampleAxis, SampleType};

use crate::Result;

const BLOCK_BYTES: usize = 32 << 20;

/// What batches must share to be gathered.
#[derive(Clone, Debug, PartialEq)]
struct Layout {
    sample_type: SampleType,
    samples: usize,
    axis: SampleAxis,
    steps: Pipeline,
    variables: Vec<String>,
    /// The bytes in a plaintext and in a ciphertext.
    texts: [Option<usize>; 2],
}

impl Layout {
    fn of(capture: &Capture) -> Self {
        Self {
            sample_type: capture.traces.sample_type(),
            samples: capture.traces.samples(),
            axis: capture.axis,
            steps: capture.steps.clone(),
            variables: capture.labels.iter().map(|labels| labels.name.clone()).collect(),
            texts: [&capture.plaintext, &capture.ciphertext].map(|text| text.as_ref().map(Array2::ncols)),
        }
    }

    fn block_rows(&self) -> usize {
        (BLOCK_BYTES / (self.samples * self.sample_type.bytes())).clamp(16, 1 << 16)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Waiting {
    layout: Layout,
    traces: Gathered,
    labels: Vec<Labels>,
    texts: [Vec<u8>; 2],
}

impl Waiting {
    /// For batches like this one.
    pub fn new(capture: &Capture) -> Self {
        let empty = |labels: &Labels| Labels {
            name: labels.name.clone(),
            classes: Vec::new(),
            names: Vec::new(),
            values: None,
        };
        let labels = capture.labels.iter().map(empty).collect();
        let traces = Gathered::new(capture.traces.sample_type(), capture.traces.samples());
        Self { layout: Layout::of(capture), traces, labels, texts: Default::default() }
    }

    pub fn rows(&self) -> usize {
        self.traces.rows()
    }

    pub fn is_full(&self) -> bool {
        self.rows() >= self.layout.block_rows()
    }

    /// Takes a batch, unless it is unlike the others or large enough by itself.
    pub fn add(&mut self, capture: &Capture) -> Result<bool> {
        let rows = capture.traces.traces();
        if 8 * rows > self.layout.block_rows().max(128)
            || !capture.rejected.is_empty()
            || Layout::of(capture) != self.layout
        {
            return Ok(false);
        }
        self.traces.push(&capture.traces.read(0..rows, 0..self.layout.samples)?);
        for (ours, theirs) in self.labels.iter_mut().zip(&capture.labels) {
            let mut known = vec![None; theirs.names.len()];
            for &class in &theirs.classes {
                let name = &theirs.names[class as usize];
                ours.classes.push(*known[class as usize].get_or_insert_with(|| {
                    ours.names.iter().position(|own| own == name).unwrap_or_else(|| {
                        ours.names.push(name.clone());
                        ours.names.len() - 1
                    }) as u32
                }));
            }
        }
        for (ours, theirs) in self.texts.iter_mut().zip([&capture.plaintext, &capture.ciphertext]) {
            ours.extend(theirs.iter().flatten());
        }
        Ok(true)
    }

    /// All that is waiting, which then waits no more.
    pub fn take(&mut self) -> Capture<'_> {
        let Layout { axis, steps, texts, .. } = self.layout.clone();
        let (rows, batch) = (self.rows(), self.traces.take());
        let [plaintext, ciphertext] = [0, 1].map(|side| {
            Array2::from_shape_vec((rows, texts[side]?), std::mem::take(&mut self.texts[side])).ok()
        });
        let labels = |labels: &mut Labels| Labels {
            classes: std::mem::take(&mut labels.classes),
            names: std::mem::take(&mut labels.names),
            ..labels.clone()
        };
        let labels = self.labels.iter_mut().map(labels).collect();
        Capture { axis, steps, labels, plaintext, ciphertext, ..Capture::new(batch) }
    }
}
