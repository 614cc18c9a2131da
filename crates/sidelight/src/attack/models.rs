//! Where a profiled attack's model comes from: a saved file, or templates fitted now.

use std::io::Write;
use std::path::{Path, PathBuf};

use ndarray::{Array2, Axis};
use sidelight_attack::Profile;
use sidelight_attack::templates::{self, Design, Templates};
use sidelight_targets::{Inputs, Model};
use sidelight_traces::{Capture, Error as FileError, Part, Pipeline, write_whole};

use super::{Spec, Usable, in_stage};
use crate::data::{Data, Span};
use crate::{Context, Error, Result};

/// From 100 traces a class, all 256 values get a template of their own.
const TRACES_FOR_VALUES: usize = 25_600;

/// A model that is ready to score traces.
pub enum Fitted {
    Templates(Box<Templates>),
    Network(Box<dyn Profile>),
}

/// Reads a saved model, with the preprocessing that its traces had.
pub fn load(path: &Path, context: &Context) -> Result<(Fitted, Pipeline)> {
    let failed = |cause: &dyn std::fmt::Display| FileError::file(path, cause);
    let file = std::fs::File::open(path).map_err(|cause| failed(&cause))?;
    // A model opens with the length of its JSON header. Checking that first keeps a trace file out of memory.
    let mut start = [0; 9];
    if std::io::Read::read_exact(&mut &file, &mut start).is_err() || start[8] != b'{' {
        return Err(failed(&"this is no saved model: `attack -o` and `train -o` write them").into());
    }
    let content = std::fs::read(path).map_err(|cause| failed(&cause))?;
    match sidelight_attack::saved::kind(&content).map_err(|cause| failed(&cause))?.as_str() {
        templates::KIND => {
            let templates = Templates::from_bytes(&content).map_err(|cause| failed(&cause))?;
            let steps = serde_json::from_str(&templates.preprocessing).map_err(|cause| failed(&cause))?;
            Ok((Fitted::Templates(Box::new(templates)), steps))
        }
        sidelight_learn::file::KIND => {
            let (network, steps) =
                crate::train::parse_profile(&content, context).map_err(|cause| failed(&cause))?;
            Ok((Fitted::Network(network), steps))
        }
        kind => Err(failed(&format!("it holds a {kind}, which no attack takes")).into()),
    }
}

/// Opens the traces to attack and, unless those are to be split, the traces to profile on.
pub fn open_for_templates(spec: &Spec) -> Result<(Capture<'static>, Option<Capture<'static>>)> {
    let (mut attacked, has_parts) = (spec.data.clone(), spec.data.has_parts()?);
    let mut profiled = Data { rows: spec.profile_rows, ..attacked.clone() };
    if !spec.profile.is_empty() {
        profiled = Data {
            traces: spec.profile.clone(),
            labels: Some("none".into()),
            versus: Vec::new(),
            plaintext: spec.profile_plaintext.clone(),
            ciphertext: spec.profile_ciphertext.clone(),
            key: spec.profile_key.clone(),
            ..profiled
        };
    } else if has_parts {
        // A key on the command line is the attack part's; the profiling part carries its own.
        profiled.key = None;
    } else if spec.profile_rows.is_none() {
        return Ok((attacked.open()?, None));
    }
    let files =
        |paths: &[PathBuf]| paths.iter().filter_map(|path| path.canonicalize().ok()).collect::<Vec<_>>();
    if !has_parts && files(&profiled.traces).iter().any(|file| files(&attacked.traces).contains(file)) {
        let taken = profiled.rows.unwrap_or_default();
        let rest = match taken.end {
            Some(end) if taken.start == 0 => Span { start: end, end: None },
            _ => Span { start: 0, end: Some(taken.start) },
        };
        let rows = *attacked.rows.get_or_insert(rest);
        let ends_before =
            |first: Span, second: Span| first.end.is_some_and(|end| end > 0 && end <= second.start);
        if !ends_before(rows, taken) && !ends_before(taken, rows) {
            return Err(Error::Request(
                "the profiling and attack traces overlap, which would flatter the attack: part them with --profile-rows and --rows".into(),
            ));
        }
    }
    let profiling = profiled.open()?;
    Ok((attacked.open_like(Part::Attack, &profiling.steps)?, Some(profiling)))
}

/// Fits templates, and saves them if asked to.
pub fn fit(spec: &Spec, profiling: &mut Usable, context: &Context) -> Result<Templates> {
    let capture = profiling.capture;
    if capture.key.is_none() {
        let flag = if spec.profile.is_empty() { "--key" } else { "--profile-key" };
        return Err(Error::Request(format!(
            "templates are fitted on traces whose key is known: give {flag}, or such traces as --profile"
        )));
    }
    profiling.require(2)?;
    let survey = profiling.mend()?;
    let kept = |rows: &Option<Array2<u8>>| {
        rows.as_ref()
            .map(|rows| if rows.nrows() == 1 { rows.clone() } else { rows.select(Axis(0), &profiling.rows) })
    };
    let (plaintext, ciphertext, key) =
        (kept(&capture.plaintext), kept(&capture.ciphertext), kept(&profiling.key));
    let inputs = Inputs::new(&plaintext, &ciphertext, &key);
    let usual_model = if profiling.rows.len() >= TRACES_FOR_VALUES { Model::Value } else { Model::Hw };
    let (targets, mut best) = (profiling.targets(spec)?, None::<Templates>);
    for target in targets {
        let bytes =
            match profiling.subkeys(&target, &spec.bytes_among(0..target.bytes()), !spec.bytes.is_empty()) {
                Err(Error::Request(_)) if best.is_some() => continue,
                subkeys => subkeys?.0,
            };
        let design = Design {
            target,
            model: spec.model.unwrap_or(usual_model),
            bytes,
            points: spec.points,
            dimensions: spec.dimensions,
        };
        let set = &profiling.traces;
        let fitted = in_stage(context, "Profiling", set, 1, |resources| {
            Templates::fit(set, &survey, capture.axis, &inputs, &design, resources)
        })?;
        // The target is chosen on the profiling traces, so that the attack stays a fair test.
        let strength = |templates: &Templates| templates.snr.iter().map(|snr| snr.ln_1p()).sum::<f64>();
        if best.as_ref().is_none_or(|best| strength(&fitted) > strength(best)) {
            best = Some(fitted);
        }
    }
    let preprocessing =
        serde_json::to_string(&capture.steps).map_err(|cause| Error::Request(cause.to_string()))?;
    let templates = Templates { preprocessing, ..best.expect("there is a target") };
    if let Some(path) = &spec.output {
        write_whole(path, |file| {
            file.write_all(&templates.to_bytes()).map_err(|cause| FileError::file(path, cause))
        })?;
    }
    Ok(templates)
}
