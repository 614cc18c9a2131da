//! The sums of some traces, and the rules for adding those of others.

use serde::{Deserialize, Serialize};
use sidelight_detect::{Outcome, Snapshot, misalignment};
use sidelight_traces::{Capture, Pipeline, SampleAxis, SampleType};

use super::sketch::{Hashing, Sketch};
use crate::evaluate::coverage::listed;
use crate::{Error, Result};

/// Offsets below this share of the noise cost under 0.2% of the sensitivity, and are left in.
const HARMLESS_OFFSET: f64 = 0.1;

/// All that is known of the traces beside their sums. What format 1 lacks has a default.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct About {
    pub sample_type: SampleType,
    pub axis: SampleAxis,
    pub preprocessing: Pipeline,
    #[serde(flatten)]
    pub sketch: Sketch,
    pub non_finite: usize,
    /// Where the groups may differ through public data, and through drift, by an amount that format 1 did not keep.
    pub public: Vec<usize>,
    pub drifting: Vec<usize>,
    pub offsets_removed: bool,
    /// What centring each capture took from n₀n₁/n, the weight of two groups' difference.
    #[serde(default)]
    pub weight_lost: f64,
    /// Whether some traces were hashed in another way than others, so that no overlap between them could show.
    #[serde(default)]
    pub overlap_unchecked: bool,
    /// By the largest part.
    #[serde(default)]
    pub appearance: Appearance,
}

/// What is judged from a capture's first traces.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Appearance {
    /// The traces of the part that was judged.
    pub traces: u64,
    pub misaligned_by: Option<usize>,
    pub clipped: Vec<usize>,
}

#[derive(Clone, Debug)]
pub(super) struct Summed {
    pub about: About,
    pub snapshot: Snapshot,
}

/// The weight of the difference between the first class and the rest.
pub(super) fn weight(counts: &[u64]) -> f64 {
    let traces = counts.iter().sum::<u64>() as f64;
    counts[0] as f64 * (traces - counts[0] as f64) / traces
}

impl Summed {
    /// From a pass over `hashing`, the capture's traces, that kept a snapshot. `judged` traces have been looked at before.
    pub fn new(capture: &Capture, hashing: &Hashing, outcome: &mut Outcome, judged: u64) -> Result<Self> {
        let (snapshot, keep) = (outcome.snapshot.take().expect("one was asked for"), &outcome.screening.keep);
        let mut appearance = Appearance::default();
        if snapshot.traces() > 2 * judged {
            let misaligned_by = misalignment(&*capture.traces, keep)?;
            appearance =
                Appearance { traces: snapshot.traces(), misaligned_by, clipped: outcome.clipped.clone() };
        }
        let about = About {
            sample_type: capture.traces.sample_type(),
            axis: capture.axis,
            preprocessing: capture.steps.clone(),
            sketch: hashing.sketch(keep, &snapshot)?,
            non_finite: outcome.non_finite.count,
            public: Vec::new(),
            drifting: Vec::new(),
            offsets_removed: false,
            weight_lost: 0.0,
            overlap_unchecked: false,
            appearance,
        };
        Ok(Self { about, snapshot })
    }

    /// Says why another's sums cannot be added. Unless there are to be `many_classes`, two groups must stay two.
    pub fn check(&self, other: &Self, many_classes: bool) -> Result<()> {
        let ((ours, sums), (theirs, more)) = ((&self.about, &self.snapshot), (&other.about, &other.snapshot));
        let classes = sums.classes_with(more).len();
        let difference = if sums.pivot.len() != more.pivot.len() {
            format!("they have {} samples, not {}", more.pivot.len(), sums.pivot.len())
        } else if ours.sample_type != theirs.sample_type {
            format!("their samples are {}, not {}", theirs.sample_type.name(), ours.sample_type.name())
        } else if ours.axis != theirs.axis || ours.preprocessing != theirs.preprocessing {
            "they have another window, alignment or preprocessing".to_owned()
        } else if classes > 2 && !many_classes && (sums.classes.len() == 2 || more.classes.len() == 2) {
            let [now, before] = [more, sums].map(|side| listed(side.classes.iter().take(5)));
            format!("their labels are {now}, not {before} (for more than two classes, name --test anova)")
        } else if classes > Snapshot::MOST_CLASSES {
            format!("there would be {classes} classes, and a state holds {}", Snapshot::MOST_CLASSES)
        } else if sums.loads.iter().zip(&more.loads).any(|(ours, theirs)| ours.bytes != theirs.bytes) {
            "they come with other plaintext or ciphertext bytes".to_owned()
        } else if ours.sketch.overlaps(&theirs.sketch) {
            "some of them are counted already".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::Request(format!("these traces cannot be added to those before them: {difference}")))
    }

    /// Adds sums that passed [`Self::check`]. Those of another capture may be centred first.
    pub fn add(&mut self, mut other: Self, of_one_capture: bool) {
        if !of_one_capture {
            self.centre(&mut other);
        }
        let (ours, theirs) = (&mut self.about, other.about);
        self.snapshot.merge(other.snapshot, of_one_capture);
        ours.overlap_unchecked |= theirs.overlap_unchecked || ours.sketch.hashed != theirs.sketch.hashed;
        ours.sketch.merge(theirs.sketch);
        ours.non_finite += theirs.non_finite;
        ours.public.extend(theirs.public);
        ours.drifting.extend(theirs.drifting);
        ours.offsets_removed |= theirs.offsets_removed;
        ours.weight_lost += theirs.weight_lost;
        if theirs.appearance.traces > ours.appearance.traces {
            ours.appearance = theirs.appearance;
        }
    }

    /// An offset between captures would pass for noise, or for a leak if their classes' shares differ.
    fn centre(&mut self, other: &mut Self) {
        let classes = self.snapshot.classes_with(&other.snapshot);
        self.snapshot.regroup(&classes);
        other.snapshot.regroup(&classes);
        let (ours, theirs) = (&self.snapshot, &other.snapshot);
        let ([our_mean, variance], [their_mean, _]) = (ours.moments(), theirs.moments());
        let [our_traces, their_traces] = [ours, theirs].map(|sums| sums.traces() as f64);
        let (offset, chance) = (their_mean - our_mean, (1.0 / our_traces + 1.0 / their_traces).sqrt());
        let is_offset = offset
            .iter()
            .zip(&variance)
            .any(|(offset, variance)| offset.abs() > HARMLESS_OFFSET.max(6.0 * chance) * variance.sqrt());
        let counts = || ours.counts.iter().zip(&theirs.counts);
        let shares_differ = counts().any(|(&a, &b)| {
            let share = (a + b) as f64 / (our_traces + their_traces);
            (a as f64 / our_traces - b as f64 / their_traces).abs()
                > 5.0 * chance * (share * (1.0 - share)).sqrt()
        });
        if is_offset || shares_differ {
            let together: Vec<_> = counts().map(|(a, b)| a + b).collect();
            self.about.weight_lost += weight(&together) - weight(&ours.counts) - weight(&theirs.counts);
            self.about.offsets_removed = true;
            other.snapshot.lower(&offset);
        }
    }
}
