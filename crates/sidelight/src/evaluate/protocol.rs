//! A run's description in a file: TOML as people write it, or the JSON of an earlier result.

use std::path::Path;

use serde::Deserialize;
use sidelight_traces::Error;

use super::Run;
use crate::Result;

/// A result with curves can be large; a file beyond this is something else.
const MOST_BYTES: u64 = 1 << 30;

#[derive(Deserialize)]
struct Earlier {
    format: u32,
    run: Run,
}

impl Run {
    /// Reads a description. Its paths are taken from the current folder, as on the command line.
    pub fn load(path: &Path) -> Result<Self> {
        let failed = |cause: &dyn std::fmt::Display| Error::file(path, cause);
        if path.metadata().map_err(|cause| failed(&cause))?.len() > MOST_BYTES {
            return Err(failed(&"this is too large to be a protocol or a result").into());
        }
        let decoded = |file| encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(file);
        let text = std::fs::File::open(path)
            .map(decoded)
            .and_then(std::io::read_to_string)
            .map_err(|cause| failed(&cause))?;
        let run: Self = if text.trim_start().starts_with('{') {
            match serde_json::from_str(&text).map_err(|cause| failed(&cause))? {
                // The state that it saved may have been replaced by a later one since.
                Earlier { format: 1, run } => Self { save_state: None, ..run },
                Earlier { format, .. } => {
                    return Err(failed(&format!(
                        "this result has format {format}, which needs a later sidelight"
                    ))
                    .into());
                }
            }
        } else {
            toml::from_str(&text).map_err(|cause| failed(&cause))?
        };
        if run.data.traces.is_empty() {
            return Err(failed(&"no traces are named: add `traces = [\"FILE\"]` under `[data]`").into());
        }
        Ok(run)
    }
}
