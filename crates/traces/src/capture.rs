//! A trace set with what is known of each trace.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use ndarray::{Array2, s};
use serde::{Deserialize, Serialize};

use crate::{Field, Pipeline, TraceSet, window};

/// One variable that puts each trace in a class.
#[derive(Clone, Debug, PartialEq)]
pub struct Labels {
    /// The variable's name: `labels`, or its column's.
    pub name: String,
    /// Each trace's index into `names`.
    pub classes: Vec<u32>,
    /// The distinct labels, lowest first: by value if they are numbers, else by text.
    pub names: Vec<String>,
    /// Each class's value, if the labels are numbers.
    pub values: Option<Vec<f64>>,
}

/// Where a set's samples lie in the file, after windows and decimation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SampleAxis {
    /// The file's position of sample 0.
    pub first: usize,
    /// The distance in the file between neighbouring samples.
    pub step: usize,
}

impl SampleAxis {
    /// The file's position of a sample.
    pub fn position(self, sample: usize) -> usize {
        self.first + sample * self.step
    }
}

/// Everything that an analysis reads. All per-trace data has one row for each row of `traces`.
#[derive(Clone)]
pub struct Capture<'a> {
    /// The selected, preprocessed traces.
    pub traces: Arc<dyn TraceSet + 'a>,
    /// The file's index of row 0.
    pub first_row: usize,
    /// The file's positions of the samples.
    pub axis: SampleAxis,
    /// The user's variables.
    pub labels: Vec<Labels>,
    /// The first row of the second capture, when two were joined as the two groups.
    pub versus_from: Option<usize>,
    /// Traces × bytes.
    pub plaintext: Option<Array2<u8>>,
    /// Traces × bytes.
    pub ciphertext: Option<Array2<u8>>,
    /// A single row if all traces share the key, else one row a trace.
    pub key: Option<Array2<u8>>,
    /// Rows that preprocessing gave up on, in order. They read as zeros, and analyses leave them out.
    pub rejected: Vec<usize>,
    /// What was decided or noticed while opening the data, for the user to read.
    pub notes: Vec<String>,
    /// Further per-trace data, such as masks. No analysis reads it; writers keep it.
    pub fields: Vec<Field>,
    /// The preprocessing that `traces` went through, ready to be applied to other traces.
    pub steps: Pipeline,
    /// Every file that was read.
    pub inputs: Vec<PathBuf>,
}

impl<'a> Capture<'a> {
    /// A capture of which nothing is known but the traces.
    pub fn new(traces: impl TraceSet + 'a) -> Self {
        Self {
            traces: Arc::new(traces),
            first_row: 0,
            axis: SampleAxis { first: 0, step: 1 },
            labels: Vec::new(),
            versus_from: None,
            plaintext: None,
            ciphertext: None,
            key: None,
            rejected: Vec::new(),
            notes: Vec::new(),
            fields: Vec::new(),
            steps: Pipeline::default(),
            inputs: Vec::new(),
        }
    }

    /// Some of the traces, with all that is known of them.
    pub fn rows(&self, rows: Range<usize>) -> Self {
        let cut = |bytes: &Array2<u8>| bytes.slice(s![rows.clone(), ..]).to_owned();
        let labels = |all: &Labels| Labels {
            name: all.name.clone(),
            classes: all.classes[rows.clone()].to_vec(),
            names: all.names.clone(),
            values: all.values.clone(),
        };
        Self {
            traces: window(self.traces.clone(), rows.clone(), 0..self.traces.samples()),
            first_row: self.first_row + rows.start,
            axis: self.axis,
            labels: self.labels.iter().map(labels).collect(),
            versus_from: self.versus_from.map(|second| second.clamp(rows.start, rows.end) - rows.start),
            plaintext: self.plaintext.as_ref().map(cut),
            ciphertext: self.ciphertext.as_ref().map(cut),
            key: self.key.as_ref().map(|key| if key.nrows() == 1 { key.clone() } else { cut(key) }),
            rejected: self
                .rejected
                .iter()
                .filter(|row| rows.contains(row))
                .map(|row| row - rows.start)
                .collect(),
            notes: self.notes.clone(),
            fields: self.fields.iter().map(|field| field.clone().select(rows.clone())).collect(),
            steps: self.steps.clone(),
            inputs: self.inputs.clone(),
        }
    }
}
