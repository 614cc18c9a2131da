//! The verdict on a state's traces, with all that their sums could not show.

use sidelight_detect::{Cause, Comparison, judge};
use sidelight_traces::{Batch, Capture};

use super::History;
use super::summed::{Summed, weight};
use crate::evaluate::{Evaluation, Run, TestName, assurance, with_options};
use crate::{Context, Error, Result};

/// Fewer repeats than this inflate no statistic by more than 2%.
const NOTABLE_REPEATS: f64 = 0.02;

impl Summed {
    /// The classes that have traces.
    pub fn occupied(&self) -> Vec<String> {
        let classes = self.snapshot.classes.iter().zip(&self.snapshot.counts);
        classes.filter(|(_, count)| **count > 0).map(|(class, _)| class.clone()).collect()
    }

    pub fn evaluate(&mut self, run: &Run, history: &History, context: &Context) -> Result<Evaluation> {
        let occupied = self.occupied();
        let Self { about, snapshot } = self;
        if let [only] = &occupied[..] {
            let (name, traces) = (&snapshot.variable, snapshot.traces());
            return Err(Error::Request(format!(
                "{name} has only one group: {traces} traces are labelled {only} and 0 are labelled anything else"
            )));
        }
        snapshot.regroup(&occupied);
        snapshot.settle();
        let mut run = Run { stop_early: run.stop_early || history.sequential, ..run.clone() };
        if run.tests.is_empty() {
            run.tests.push(if occupied.len() == 2 { TestName::T } else { TestName::Anova });
        }
        run.check()?;
        run.check_leaks(snapshot.pivot.len())?;
        let comparisons = [(TestName::T, Comparison::Groups), (TestName::Anova, Comparison::Classes)];
        let comparisons =
            comparisons.iter().filter(|(name, _)| run.tests.contains(name)).map(|named| named.1);
        let comparisons: Vec<_> = comparisons.collect();
        let mut outcome =
            with_options(&run, context, |options| judge(snapshot, &comparisons, run.orders(), &options))?;
        let weight_kept = 1.0 - about.weight_lost / weight(&snapshot.counts);
        for finding in &mut outcome.findings {
            for hit in &mut finding.hits {
                if about.drifting.contains(&hit.samples[0]) {
                    hit.cause = Cause::Drift;
                } else if about.public.contains(&hit.samples[0]) {
                    // Without the traces, a secret's share of this hit cannot be told from the public one.
                    (hit.cause, finding.missed_varying) = (Cause::Public(Vec::new()), true);
                }
            }
            // Centring each capture takes away the part of a difference that lay between the captures.
            finding.weakest.take_if(|_| weight_kept < 1e-9);
            finding.weakest.iter_mut().for_each(|weakest| weakest.standard_error /= weight_kept);
        }
        outcome.non_finite.count = about.non_finite;
        outcome.clipped.clone_from(&about.appearance.clipped);
        outcome.skipped.push(format!(
            "{}products of samples, and all else but the moments of {}, which are all that a state holds.",
            if history.keyed {
                "Intermediate values, although the key was given; "
            } else {
                "Intermediate values, "
            },
            snapshot.variable
        ));
        let (is_uneven, repeats) =
            (snapshot.timing.is_uneven(&snapshot.counts), about.sketch.repeated_share());
        let notes = [
            about.offsets_removed.then(|| {
                "The captures differ in level or in their groups' shares, so each was centred on its own mean.".to_owned()
            }),
            is_uneven.then(|| {
                "The groups' shares changed from batch to batch, so their sums cannot tell a leak from drift. \
                 The whole capture, evaluated at once, can."
                    .to_owned()
            }),
            (history.left_out > 0).then(|| {
                format!("{} traces were left out as empty, repeated, rejected or of no group.", history.left_out)
            }),
            (repeats > NOTABLE_REPEATS).then(|| {
                format!(
                    "About {:.0}% of the distinct traces occur more than once, which overstates the evidence \
                     unless they are coarse or noise-free.",
                    100.0 * repeats
                )
            }),
            about.overlap_unchecked.then(|| {
                "A state of format 1 could not be checked for traces that another one holds too.".to_owned()
            }),
        ];
        let capture = Capture {
            axis: about.axis,
            steps: about.preprocessing.clone(),
            notes: notes.into_iter().flatten().collect(),
            ..Capture::new(Batch::zeros(about.sample_type, 0, snapshot.pivot.len()))
        };
        let assurance = assurance::assess(&run, &outcome);
        let mut evaluation = Evaluation::new(&capture, &run, outcome, assurance)?;
        evaluation.add_misalignment(about.appearance.misaligned_by);
        // Among many parts, a few look unmixed by chance.
        let interleaved = !is_uneven && 100 * snapshot.timing.unmixed <= snapshot.traces();
        evaluation.health.groups.iter_mut().for_each(|groups| groups.interleaved = interleaved);
        Ok(evaluation)
    }
}
