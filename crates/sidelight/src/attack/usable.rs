//! The rows of a capture that an attack can use.

use std::sync::Arc;

use ndarray::{Array2, Axis};
use sidelight_attack::sets::{Set, Survey, select};
use sidelight_attack::{Marks, Subkey};
use sidelight_detect::{NonFinite, Patched, fixed_group, screen};
use sidelight_targets::{Inputs, Target};
use sidelight_traces::Capture;

use super::Spec;
use crate::{Error, Result};

/// The most positions that a note lists.
const LISTED: usize = 8;

/// A capture without its empty, repeated, rejected and fixed-input rows.
#[derive(Clone)]
pub struct Usable<'a> {
    pub capture: &'a Capture<'a>,
    /// The capture's rows that are kept.
    pub rows: Vec<usize>,
    /// Those rows.
    pub traces: Set<'a>,
    /// The capture's keys, as [`keys_of`] gives them.
    pub key: Option<Array2<u8>>,
    pub notes: Vec<String>,
}

pub fn listed(positions: impl ExactSizeIterator<Item = usize>) -> String {
    let more = if positions.len() > LISTED { ", …" } else { "" };
    positions.take(LISTED).map(|position| position.to_string()).collect::<Vec<_>>().join(", ") + more
}

/// One key if these rows share it, whatever the others have. Else all, starting with that of the first of these rows.
fn keys_of(capture: &Capture, mut rows: impl Iterator<Item = usize>) -> Option<Array2<u8>> {
    let keys = capture.key.as_ref()?;
    let Some(first) = rows.next().filter(|_| keys.nrows() > 1) else { return Some(keys.clone()) };
    if rows.all(|row| keys.row(row) == keys.row(first)) {
        return Some(keys.select(Axis(0), &[first]));
    }
    let mut changing = keys.clone();
    changing.row_mut(0).assign(&keys.row(first));
    Some(changing)
}

impl<'a> Usable<'a> {
    pub fn of(capture: &'a Capture<'a>) -> Result<Self> {
        let (screening, mut notes) = (screen(capture)?, capture.notes.clone());
        for (rows, what) in [
            (&screening.empty, "all zeros, or with no finite sample"),
            (&screening.repeated, "copies of earlier ones"),
            (&screening.rejected, "rejected by preprocessing"),
        ] {
            if !rows.is_empty() {
                let positions = listed(rows.iter().map(|row| capture.first_row + row));
                notes.push(format!("rows left out as {what}: {positions} ({} in all)", rows.len()));
            }
        }
        Self::keeping(capture, screening.keep, notes)
    }

    /// The rows to `keep`, less any fixed group.
    pub fn keeping(capture: &'a Capture<'a>, mut keep: Vec<bool>, mut notes: Vec<String>) -> Result<Self> {
        let key = keys_of(capture, (0..keep.len()).filter(|&row| keep[row]));
        let fixed = match (&capture.plaintext, &key) {
            // Under changing keys, a fixed plaintext is as good as any.
            (_, Some(keys)) if keys.nrows() > 1 => None,
            (Some(_), _) => fixed_group(capture, &keep),
            (None, _) => {
                fixed_group(&Capture { plaintext: capture.ciphertext.clone(), ..capture.clone() }, &keep)
            }
        };
        if let Some(fixed) = fixed {
            let before = keep.iter().filter(|&&keep| keep).count();
            keep.iter_mut().zip(fixed).for_each(|(keep, fixed)| *keep &= !fixed);
            match keep.iter().filter(|&&keep| keep).count() {
                0 => return Err(unvarying("all traces have one fixed input, or one of a few")),
                after => notes.push(format!("rows left out as the fixed group: {}", before - after)),
            }
        }
        let rows: Vec<usize> = (0..keep.len()).filter(|&row| keep[row]).collect();
        Ok(Self { capture, traces: select(&capture.traces, &rows), rows, key, notes })
    }

    /// Refuses fewer than `least` traces.
    pub fn require(&self, least: usize) -> Result<()> {
        if self.rows.len() >= least {
            return Ok(());
        }
        let (kept, all) = (self.rows.len(), self.capture.traces.traces());
        Err(Error::Request(format!(
            "this attack needs {least} traces or more, and {kept} of the {all} are usable"
        )))
    }

    /// Some of the usable rows, rising.
    pub fn part(&self, places: impl IntoIterator<Item = usize>) -> Self {
        let rows: Vec<usize> = places.into_iter().map(|place| self.rows[place]).collect();
        let (capture, notes) = (self.capture, self.notes.clone());
        Self {
            capture,
            traces: select(&capture.traces, &rows),
            key: keys_of(capture, rows.iter().copied()),
            rows,
            notes,
        }
    }

    /// Gives each usable trace's public data, as far as a target reads it.
    fn public_data(&self, target: &Target) -> impl Fn(usize) -> Vec<u8> + Sync {
        let texts = target.hypothesis(0).and_then(|guess| self.inputs().text(guess.input.text));
        move |place| texts.map_or(Vec::new(), |texts| texts.row(self.rows[place]).to_vec())
    }

    /// What a model of a target keeps, to know these traces again.
    pub fn marks(&self, target: &Target) -> Result<Marks> {
        Ok(Marks::of(&*select(&self.capture.traces, &self.rows), &self.public_data(target))?)
    }

    /// The same without a model's profiling traces, whose noise it may have learned by heart.
    pub fn unseen(self, marks: &Marks, target: &Target) -> Result<Self> {
        let unseen = marks.unseen(&*self.traces, &self.public_data(target))?;
        match self.rows.len() - unseen.len() {
            0 => Ok(self),
            _ if unseen.is_empty() => Err(Error::Request(
                "the model was fitted on these very traces, so an attack on them would prove nothing: attack \
                 another capture, or fit it on some --rows only"
                    .into(),
            )),
            seen => {
                let mut rest = self.part(unseen);
                rest.notes.push(format!("rows left out because the model was fitted on them: {seen}"));
                Ok(rest)
            }
        }
    }

    /// Surveys the traces, and replaces whatever is not finite.
    pub fn mend(&mut self, memory: usize) -> Result<Survey> {
        let survey = Survey::of(&*self.traces, memory)?;
        if survey.damaged.is_empty() {
            return Ok(survey);
        }
        let patched = Patched::new(&*self.capture.traces, &survey.damaged, &self.keep(), memory)?;
        let NonFinite { count, samples, .. } = &patched.found;
        if *count == 0 {
            return Err(Error::Request(
                "some samples are so large that their squares overflow: scale the traces down".into(),
            ));
        }
        self.notes.push(format!(
            "{count} values are NaN or infinite, in {} samples ({}): infinities were clipped to the sample's range, \
             and NaN was taken as its mean",
            samples.len(),
            listed(samples.iter().map(|&sample| self.capture.axis.position(sample))),
        ));
        self.traces = select(&(Arc::new(patched) as Set), &self.rows);
        Ok(Survey::of(&*self.traces, memory)?)
    }

    /// Whether each of the capture's rows is usable.
    pub fn keep(&self) -> Vec<bool> {
        let mut keep = vec![false; self.capture.traces.traces()];
        self.rows.iter().for_each(|&row| keep[row] = true);
        keep
    }

    /// The inputs of all the capture's rows.
    pub fn inputs(&self) -> Inputs<'_> {
        Inputs::new(&self.capture.plaintext, &self.capture.ciphertext, &self.key)
    }

    /// The plaintexts, ciphertexts and keys of the usable rows alone.
    pub fn own_inputs(&self) -> [Option<Array2<u8>>; 3] {
        let kept = |rows: &Array2<u8>| {
            if rows.nrows() == 1 { rows.clone() } else { rows.select(Axis(0), &self.rows) }
        };
        [&self.capture.plaintext, &self.capture.ciphertext, &self.key].map(|rows| rows.as_ref().map(kept))
    }

    /// The targets that were named, or else the usual ones whose public data is at hand.
    pub fn targets(&self, spec: &Spec) -> Result<Vec<Target>> {
        if !spec.targets.is_empty() {
            return Ok(spec.targets.clone());
        }
        let mut usual = Target::usual();
        usual.retain(|target| {
            target.hypothesis(0).is_some_and(|guess| self.inputs().text(guess.input.text).is_some())
        });
        if usual.is_empty() {
            let missed = self.notes.iter().map(|note| format!("; {note}")).collect::<String>();
            return Err(Error::Request(format!(
                "an attack needs --plaintext or --ciphertext, or --hypotheses{missed}"
            )));
        }
        Ok(usual)
    }

    /// The subkeys behind a target's bytes, each with that byte. One whose input is constant is an
    /// error if the user named it or no other is left.
    pub fn subkeys(
        &mut self,
        target: &Target,
        bytes: &[usize],
        are_named: bool,
    ) -> Result<(Vec<usize>, Vec<Subkey>)> {
        let mut subkeys = Subkey::several(target, bytes, &self.inputs())?;
        if self.rows.len() < self.capture.traces.traces() {
            subkeys = subkeys.iter().map(|subkey| subkey.rows(&self.rows)).collect();
        }
        let (varying, constant): (Vec<_>, Vec<_>) = bytes
            .iter()
            .copied()
            .zip(subkeys)
            .partition(|(_, subkey)| subkey.varies() || self.rows.len() == 1);
        if !constant.is_empty() {
            let cause = format!(
                "the input of {target} is the same in every trace at bytes {}",
                listed(constant.iter().map(|(byte, _)| *byte))
            );
            if are_named || varying.is_empty() {
                return Err(unvarying(&cause));
            }
            self.notes.push(format!("{cause}, which were not attacked"));
        }
        Ok(varying.into_iter().unzip())
    }
}

fn unvarying(cause: &str) -> Error {
    Error::Request(format!("the hypothesis does not vary, so no guess can be told from another: {cause}"))
}
