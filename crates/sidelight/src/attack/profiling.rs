//! Naming the profiling traces, and keeping them apart from those that are attacked.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use sidelight_traces::{Capture, Part};

use super::Usable;
use crate::data::{Data, Span, without_literal_key};
use crate::{Error, Result};

// The traces that a model is fitted on. A doc comment here would replace the command's help.
#[allow(missing_docs)]
#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[serde(default)]
pub struct Profiling {
    /// The profiling traces [default: the file's profiling part, or the first three quarters of TRACES]
    #[arg(long, value_name = "TRACES", num_args = 1.., help_heading = "Profiling traces")]
    pub profile: Vec<PathBuf>,
    /// The rows to profile on. Without --profile they are rows of TRACES, and the rest are attacked
    #[arg(long, value_name = "A:B", help_heading = "Profiling traces")]
    pub profile_rows: Option<Span>,
    /// The plaintexts of --profile, as for --plaintext
    #[arg(long, value_name = "X", help_heading = "Profiling traces")]
    pub profile_plaintext: Option<String>,
    /// The ciphertexts of --profile
    #[arg(long, value_name = "X", help_heading = "Profiling traces")]
    pub profile_ciphertext: Option<String>,
    /// The key of --profile
    #[arg(long, value_name = "X", help_heading = "Profiling traces")]
    #[serde(serialize_with = "without_literal_key")]
    pub profile_key: Option<String>,
}

impl Profiling {
    pub(crate) fn check(&self) -> Result<()> {
        let described = [&self.profile_plaintext, &self.profile_ciphertext, &self.profile_key];
        if self.profile.is_empty() && described.iter().any(|data| data.is_some()) {
            let message = "--profile-plaintext, --profile-ciphertext and --profile-key describe --profile";
            return Err(Error::Request(message.into()));
        }
        Ok(())
    }

    /// Opens the traces to attack and, unless those are to be split, the traces to profile on.
    pub fn open(&self, data: &Data) -> Result<(Capture<'static>, Option<Capture<'static>>)> {
        let (mut attacked, has_parts) = (data.clone(), data.has_parts()?);
        let mut profiled = Data { rows: self.profile_rows, ..attacked.clone() };
        if !self.profile.is_empty() {
            profiled = Data {
                traces: self.profile.clone(),
                labels: Some("none".into()),
                versus: Vec::new(),
                plaintext: self.profile_plaintext.clone(),
                ciphertext: self.profile_ciphertext.clone(),
                key: self.profile_key.clone(),
                ..profiled
            };
        } else if has_parts {
            // A key on the command line is the attack part's; the profiling part carries its own.
            profiled.key = None;
        } else if self.profile_rows.is_none() {
            return Ok((attacked.open()?, None));
        }
        let files = |paths: &[PathBuf]| {
            paths.iter().map(|path| path.canonicalize().unwrap_or(path.clone())).collect::<Vec<_>>()
        };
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
}

/// The traces to profile on and those to attack. With no `profiling`, the first three quarters of `attacked` serve.
pub(crate) fn parted<'a>(
    attacked: &'a Capture<'a>,
    profiling: Option<&'a Capture<'a>>,
) -> Result<[Usable<'a>; 2]> {
    let usable = Usable::of(attacked)?;
    if let Some(profiling) = profiling {
        return Ok([Usable::of(profiling)?, usable]);
    }
    let (all, split) = (usable.rows.len(), usable.rows.len() * 3 / 4);
    let mut rest = usable.part(split..all);
    rest.notes.push(format!(
        "the first {split} usable traces were profiled, and the other {} attacked",
        all - split
    ));
    Ok([usable.part(0..split), rest])
}
