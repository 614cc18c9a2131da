//! Where a profiled attack's model comes from: a saved file, or templates fitted now.

use std::path::Path;

use sidelight_attack::correlation::Columns;
use sidelight_attack::templates::{self, Design, Templates};
use sidelight_attack::{Profile, saved};
use sidelight_targets::{Inputs, Model};
use sidelight_traces::{Error as FileError, Pipeline};

use super::{Spec, Usable, in_stage};
use crate::{Context, Error, Result};

/// From 100 traces a class, all 256 values get a template of their own.
const TRACES_FOR_VALUES: usize = 25_600;

/// A model that is ready to score traces.
pub enum Fitted {
    Templates(Box<Templates>),
    Network(Box<dyn Profile>),
    /// The capture holds scores in place of traces.
    Outside(Box<dyn Profile>),
}

impl Fitted {
    pub fn profile(&self) -> &dyn Profile {
        match self {
            Self::Templates(templates) => &**templates,
            Self::Network(profile) | Self::Outside(profile) => &**profile,
        }
    }
}

/// Reads a saved model, with the preprocessing that its traces had.
pub fn load(path: &Path, context: &Context) -> Result<(Fitted, Pipeline)> {
    let failed = |cause: &dyn std::fmt::Display| FileError::file(path, cause);
    if path.is_dir() {
        return Err(failed(
            &"this is a folder: name one model in it, as the result of `search` does for each entry",
        )
        .into());
    }
    let file = std::fs::File::open(path).map_err(|cause| failed(&cause))?;
    // A model opens with the length of its JSON header. Checking that first keeps a trace file out of memory.
    let mut start = [0; 9];
    if std::io::Read::read_exact(&mut &file, &mut start).is_err() || start[8] != b'{' {
        return Err(failed(&"this is no saved model: `attack -o` and `train -o` write them").into());
    }
    let content = std::fs::read(path).map_err(|cause| failed(&cause))?;
    match saved::kind(&content).map_err(|cause| failed(&cause))?.as_str() {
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

/// Fits templates, and saves them if asked to.
pub fn fit(spec: &Spec, profiling: &mut Usable, context: &Context) -> Result<Templates> {
    let capture = profiling.capture;
    if capture.key.is_none() {
        let flag = if spec.profiling.profile.is_empty() { "--key" } else { "--profile-key" };
        return Err(Error::Request(format!(
            "templates are fitted on traces whose key is known: give {flag}, or such traces as --profile"
        )));
    }
    profiling.require(2)?;
    let survey = profiling.mend(context.memory)?;
    let [plaintext, ciphertext, key] = profiling.own_inputs();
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
        let fitted = in_stage(context, "Profiling", Columns::of(&**set), 1, |resources| {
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
    let mut templates = Templates { preprocessing, ..best.expect("there is a target") };
    if let Some(path) = &spec.output {
        templates.profiled.marks = profiling.marks(&templates.profiled.target)?;
        saved::write(path, &templates.to_bytes())?;
    }
    Ok(templates)
}
