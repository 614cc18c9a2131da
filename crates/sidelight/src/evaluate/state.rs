//! Saved states: the labels' power sums, to which more traces can be added later or elsewhere.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;

use rayon::prelude::*;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};
use sidelight_attack::saved;
use sidelight_detect::{Cause, Options, Role, Snapshot, judge};
use sidelight_traces::{
    Batch, Capture, Pipeline, SampleAxis, SampleType, row_blocks, with_samples, write_whole,
};
use xxhash_rust::xxh64::xxh64;

use super::{Evaluation, Goal, Orders, Run, TestName, assurance, run_tests, with_options};
use crate::{Context, Error, Result};

const KIND: &str = "state";
/// The smallest hashes of a capture's traces. Two captures that share a tenth of their traces share several.
const SKETCH: usize = 128;
/// Offsets below this share of the noise cost under 0.2% of the sensitivity, and are left in.
const HARMLESS_OFFSET: f64 = 0.1;

/// All that a state knows beside its sums. It holds no trace, input or key.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct About {
    variable: String,
    labels: Vec<String>,
    sample_type: SampleType,
    axis: SampleAxis,
    preprocessing: Pipeline,
    /// Hashes of some traces of each capture, and of each capture's sums.
    traces_seen: BTreeSet<u64>,
    captures_seen: BTreeSet<u64>,
    /// Whether the campaign went on after a look, so that only the stopping boundary is valid.
    sequential: bool,
    interleaved: bool,
    non_finite: usize,
    /// Where the groups may differ through public data, and through drift.
    public: BTreeSet<usize>,
    drifting: BTreeSet<usize>,
    offsets_removed: bool,
}

/// A campaign so far.
#[derive(Clone, Debug)]
pub struct State {
    about: About,
    snapshot: Snapshot,
}

impl State {
    /// The sums of a capture's two labelled groups, for the run's orders.
    pub fn of(capture: &Capture, run: &Run, context: &Context) -> Result<Self> {
        let only_labels = Capture { key: None, ..capture.clone() };
        let highest = *run.orders().end();
        let plain = Run {
            tests: vec![TestName::T],
            order: Some(Orders(highest..=highest)),
            keep_repeats: run.keep_repeats,
            ..Run::default()
        };
        let mut outcome = with_options(&plain, context, |options| {
            run_tests(&only_labels, &plain, context, &Options { snapshot: true, ..options })
        })?;
        let (Some((test, snapshot)), [groups]) = (outcome.snapshot.take(), &outcome.groups[..]) else {
            return Err(Error::Request(
                "a state holds the t-test of one variable with two groups: give such --labels".to_owned(),
            ));
        };
        let (variable, controls) = (&outcome.findings[test].variable, &outcome.findings[outcome.chosen..]);
        let drifting = controls
            .iter()
            .filter(|control| control.variable.role == Role::Time)
            .flat_map(|control| control.statistic.iter().enumerate());
        let about = About {
            variable: variable.name.clone(),
            labels: variable.class_names.clone(),
            sample_type: capture.traces.sample_type(),
            axis: capture.axis,
            preprocessing: capture.steps.clone(),
            traces_seen: sketch(capture, &outcome.screening.keep)?,
            captures_seen: [xxh64(
                bytemuck::cast_slice(&snapshot.moments()[0].mapv(|mean| mean as f32).to_vec()),
                snapshot.traces(),
            )]
            .into(),
            sequential: run.stop_early,
            interleaved: groups.halves.is_none(),
            non_finite: outcome.non_finite.count,
            public: controls.iter().flat_map(|control| &control.hits).map(|hit| hit.samples[0]).collect(),
            drifting: drifting.filter(|(_, t)| t.abs() > 2.5).map(|(sample, _)| sample).collect(),
            offsets_removed: false,
        };
        Ok(Self { about, snapshot })
    }

    /// The traces so far.
    pub fn traces(&self) -> u64 {
        self.snapshot.traces()
    }

    /// The highest order that it can test.
    pub fn order(&self) -> usize {
        self.snapshot.order()
    }

    /// The preprocessing that further traces must go through.
    pub fn preprocessing(&self) -> &Pipeline {
        &self.about.preprocessing
    }

    /// Adds another state, or says why it cannot be added.
    pub fn merge(&mut self, mut other: Self) -> Result<(), String> {
        let (ours, theirs) = (&mut self.about, &other.about);
        let differences = [
            (
                self.snapshot.pivot.len() != other.snapshot.pivot.len(),
                format!("it has {} samples, not {}", other.snapshot.pivot.len(), self.snapshot.pivot.len()),
            ),
            (
                ours.sample_type != theirs.sample_type,
                format!("its samples are {}, not {}", theirs.sample_type.name(), ours.sample_type.name()),
            ),
            (
                ours.axis != theirs.axis || ours.preprocessing != theirs.preprocessing,
                "it has another window, alignment or preprocessing".to_owned(),
            ),
            (
                ours.labels != theirs.labels,
                format!("its groups are {}, not {}", theirs.labels.join(" and "), ours.labels.join(" and ")),
            ),
            (
                !ours.captures_seen.is_disjoint(&theirs.captures_seen)
                    || ours.traces_seen.intersection(&theirs.traces_seen).count() > 2,
                "it holds traces that are counted already".to_owned(),
            ),
        ];
        if let Some((_, difference)) = differences.into_iter().find(|(differs, _)| *differs) {
            return Err(difference);
        }
        // An offset between captures would pass for noise, or for a leak if their groups' shares differ.
        let ([our_mean, variance], [their_mean, _]) = (self.snapshot.moments(), other.snapshot.moments());
        let [ours_in_first, theirs_in_first] =
            [&self.snapshot, &other.snapshot].map(|sums| sums.counts[0] as f64 / sums.traces() as f64);
        let (offset, chance) = (
            their_mean - our_mean,
            (1.0 / self.snapshot.traces() as f64 + 1.0 / other.snapshot.traces() as f64).sqrt(),
        );
        let is_offset = offset
            .iter()
            .zip(&variance)
            .any(|(offset, variance)| offset.abs() > HARMLESS_OFFSET.max(6.0 * chance) * variance.sqrt());
        if is_offset || (ours_in_first - theirs_in_first).abs() > 2.5 * chance {
            other.snapshot.lower(&offset);
            ours.offsets_removed = true;
        }
        self.snapshot.merge(&other.snapshot);
        ours.traces_seen.extend(&theirs.traces_seen);
        ours.captures_seen.extend(&theirs.captures_seen);
        ours.public.extend(&theirs.public);
        ours.drifting.extend(&theirs.drifting);
        ours.sequential |= theirs.sequential;
        ours.interleaved &= theirs.interleaved;
        ours.offsets_removed |= theirs.offsets_removed;
        ours.non_finite += theirs.non_finite;
        Ok(())
    }

    /// Marks the campaign as one that went on after a look.
    pub(super) fn extend_after_a_look(&mut self) {
        self.about.sequential = true;
    }

    /// The verdict on the traces so far, by the run's orders and decision flags.
    pub fn evaluate(&self, run: &Run, context: &Context) -> Result<Evaluation> {
        let (about, orders) = (&self.about, run.order.clone().unwrap_or(Orders(1..=self.order())));
        let run = Run {
            stop_early: run.stop_early || about.sequential,
            tests: vec![TestName::T],
            order: Some(orders),
            ..run.clone()
        };
        run.check()?;
        if *run.orders().end() > self.order()
            || run.goal != Goal::Vulnerability
            || matches!(run.correction(), super::Correction::MaxT | super::Correction::Tvla)
        {
            return Err(Error::Request(format!(
                "this state allows t-tests up to order {}, with no other goal, and neither max-t nor tvla",
                self.order()
            )));
        }
        let mut outcome = with_options(&run, context, |options| {
            judge(&self.snapshot, &about.variable, &about.labels, run.orders(), &options)
        })?;
        for finding in &mut outcome.findings {
            for hit in &mut finding.hits {
                if about.drifting.contains(&hit.samples[0]) {
                    hit.cause = Cause::Drift;
                } else if about.public.contains(&hit.samples[0]) {
                    // Without the traces, a secret's share of this hit cannot be told from the public one.
                    (hit.cause, finding.missed_varying) = (Cause::Public(Vec::new()), true);
                }
            }
        }
        outcome.non_finite.count = about.non_finite;
        outcome
            .skipped
            .push("Anything but the t-test of the labels, which is all that a state holds.".to_owned());
        let capture = Capture {
            axis: about.axis,
            steps: about.preprocessing.clone(),
            notes: about.offsets_removed.then(|| "The captures differ in level or in their groups' shares, so each was centred on its own mean.".to_owned()).into_iter().collect(),
            ..Capture::new(Batch::zeros(about.sample_type, 0, self.snapshot.pivot.len()))
        };
        let assurance = assurance::assess(&run, &outcome);
        let mut evaluation = Evaluation::new(&capture, &run, outcome, assurance)?;
        evaluation.health.groups[0].interleaved = about.interleaved;
        Ok(evaluation)
    }

    /// Writes the state as a safetensors file.
    pub fn save(&self, path: &Path) -> Result<()> {
        let Snapshot { counts, pivot, sums, extremes } = &self.snapshot;
        let arrays = [
            ("pivot", pivot.view().into_dyn()),
            ("sums", sums.view().into_dyn()),
            ("extremes", extremes.view().into_dyn()),
        ];
        let bytes = arrays
            .each_ref()
            .map(|(_, array)| array.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>());
        let tensor = |((name, array), bytes): (&(&str, ndarray::ArrayViewD<f64>), _)| {
            (
                name.to_string(),
                TensorView::new(Dtype::F64, array.shape().to_vec(), bytes)
                    .expect("the bytes are the array's"),
            )
        };
        let checksum = bytes.iter().fold(0, |hash, bytes| xxh64(bytes, hash));
        let file = saved::serialize(
            KIND,
            &(&self.about, counts, checksum),
            arrays.iter().zip(bytes.iter().map(Vec::as_slice)).map(tensor).collect(),
        );
        Ok(write_whole(path, |out| {
            out.write_all(&file).map_err(|cause| sidelight_traces::Error::file(path, cause))
        })?)
    }

    /// Reads a saved state.
    pub fn load(path: &Path) -> Result<Self> {
        let read = || -> Result<Self, saved::Failure> {
            let file = std::fs::read(path)?;
            let ((about, counts, checksum), tensors): ((About, [u64; 2], u64), _) =
                (saved::description(&file, KIND)?, SafeTensors::deserialize(&file)?);
            let found = ["pivot", "sums", "extremes"]
                .iter()
                .try_fold(0, |hash, name| tensors.tensor(name).map(|tensor| xxh64(tensor.data(), hash)))?;
            let snapshot = Snapshot {
                counts,
                pivot: saved::doubles(&tensors, "pivot")?,
                sums: saved::doubles(&tensors, "sums")?,
                extremes: saved::doubles(&tensors, "extremes")?,
            };
            let (samples, order) = (snapshot.pivot.len(), snapshot.order());
            let fits = snapshot.sums.dim() == (2 * order, 2, samples)
                && snapshot.extremes.dim() == (2, samples)
                && (1..=8).contains(&order)
                && samples > 0;
            let is_sound = found == checksum
                && fits
                && about.labels.len() == 2
                && about.axis.step > 0
                && counts.iter().all(|count| (1..1 << 48).contains(count));
            if is_sound { Ok(Self { about, snapshot }) } else { Err("this state is damaged".into()) }
        };
        Ok(read().map_err(|cause| sidelight_traces::Error::file(path, cause))?)
    }
}

/// The smallest hashes of whole traces, less any that occurs twice, as those of coarse or noise-free traces do.
fn sketch(capture: &Capture, keep: &[bool]) -> Result<BTreeSet<u64>> {
    let set = &*capture.traces;
    let hashes = row_blocks(set, 8 << 20).into_par_iter().map(|rows| {
        let hashes: Vec<_> = with_samples!(set.read(rows.clone(), 0..set.samples())?, values => {
            let kept = values.outer_iter().zip(&keep[rows.clone()]).filter(|kept| *kept.1);
            kept.map(|(row, _)| xxh64(bytemuck::cast_slice(row.to_slice().expect("a batch's samples are adjacent")), 0)).collect()
        });
        set.release(rows);
        Ok(hashes)
    });
    let mut hashes = hashes.collect::<Result<Vec<_>>>()?.concat();
    hashes.par_sort_unstable();
    let smallest: Vec<_> = hashes.chunk_by(|a, b| a == b).take(SKETCH).collect();
    // Where many traces repeat by chance, even the single ones may turn up in another capture.
    let is_coarse = smallest.iter().filter(|equal| equal.len() > 1).count() > 1;
    Ok(smallest.iter().filter(|equal| equal.len() == 1 && !is_coarse).map(|equal| equal[0]).collect())
}
