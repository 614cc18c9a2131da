//! The experiment's own health.

use serde::Serialize;
use sidelight_detect::{NonFinite, Outcome, Role, outliers};
use sidelight_targets::{Inputs, Target};
use sidelight_traces::Capture;

use crate::Result;

/// A control's |t| beyond this is drift, even at a million samples.
const DRIFTING: f64 = 5.5;

/// The traces of one two-group variable.
#[derive(Clone, Debug, Serialize)]
pub struct GroupSizes {
    /// The variable.
    pub variable: String,
    /// The two labels, lower first.
    pub labels: [String; 2],
    /// The traces that were used of each.
    pub traces: [usize; 2],
    /// Whether the groups were captured in a mixed order.
    pub interleaved: bool,
}

/// What was wrong with the capture. Rows and samples are those of the file.
#[derive(Clone, Debug, Serialize)]
pub struct Health {
    /// The two-group variables.
    pub groups: Vec<GroupSizes>,
    /// Rows of zeros or with no finite sample, which were left out.
    pub empty_traces: Vec<usize>,
    /// Exact copies of an earlier row, which were left out.
    pub repeated_traces: Vec<usize>,
    /// Rows that preprocessing gave up on, which were left out.
    pub rejected_traces: Vec<usize>,
    /// NaN and infinite samples, which were filled in without regard to labels.
    pub non_finite: NonFinite,
    /// Samples at which the converter ran out of range.
    pub clipped_samples: Vec<usize>,
    /// Samples at which a few wild values make the variance.
    pub outlying_samples: Vec<usize>,
    /// Samples that never change.
    pub constant_samples: Vec<usize>,
    /// Samples at which a group's first half differs from its second, where groups were not interleaved.
    pub drifting_samples: Vec<usize>,
    /// If the traces look shifted against each other: by how many samples. Named tests check only before `no-leak-found`.
    pub misaligned_by: Option<usize>,
    /// Whether the key fails to take the plaintexts to the ciphertexts.
    pub wrong_key: bool,
}

impl Health {
    pub(super) fn new(capture: &Capture, outcome: &Outcome) -> Result<Self> {
        let rows = |rows: &[usize]| rows.iter().map(|row| capture.first_row + row).collect();
        let position = |sample: usize| capture.axis.position(sample);
        let samples_where = |holds: &dyn Fn(usize) -> bool| {
            (0..capture.traces.samples()).filter(|&sample| holds(sample)).map(position).collect()
        };
        let sizes = |groups: &sidelight_detect::Groups| GroupSizes {
            variable: groups.variable.name.clone(),
            labels: [0, 1].map(|group| groups.variable.class_name(group)),
            traces: [0, 1].map(|group| groups.variable.counts[group] as usize),
            interleaved: groups.halves.is_none(),
        };
        let halves: Vec<_> = outcome
            .findings
            .iter()
            .filter(|finding| finding.variable.role == Role::Time && finding.order == 1)
            .collect();
        let NonFinite { count, samples, traces } = &outcome.non_finite;
        let outlying = outliers(&*capture.traces, &outcome.screening.keep, &outcome.summary, outcome.traces)?;
        Ok(Self {
            outlying_samples: outlying.into_iter().map(position).collect(),
            groups: outcome.groups.iter().map(sizes).collect(),
            empty_traces: rows(&outcome.screening.empty),
            repeated_traces: rows(&outcome.screening.repeated),
            rejected_traces: rows(&outcome.screening.rejected),
            non_finite: NonFinite {
                count: *count,
                samples: samples.iter().copied().map(position).collect(),
                traces: rows(traces),
            },
            clipped_samples: outcome.clipped.iter().copied().map(position).collect(),
            constant_samples: samples_where(&|sample| {
                outcome.summary.low[sample] == outcome.summary.high[sample]
            }),
            drifting_samples: samples_where(&|sample| {
                halves
                    .iter()
                    .any(|half| half.statistic[sample].abs() > DRIFTING && half.variable.traces() > 30.0)
            }),
            misaligned_by: None,
            wrong_key: is_wrong_key(capture, &outcome.screening.keep),
        })
    }
}

/// Judges by the first few traces.
fn is_wrong_key(capture: &Capture, keep: &[bool]) -> bool {
    let Inputs { plaintext: Some(plaintext), ciphertext: Some(ciphertext), key: Some(key) } =
        Inputs::new(&capture.plaintext, &capture.ciphertext, &capture.key)
    else {
        return false;
    };
    let cipher = Target::default();
    let agrees = |row: usize| {
        cipher.encrypts(
            &key.row(row.min(key.nrows() - 1)).to_vec(),
            &plaintext.row(row).to_vec(),
            &ciphertext.row(row).to_vec(),
        )
    };
    !(0..keep.len()).filter(|&row| keep[row]).take(8).any(agrees)
}
