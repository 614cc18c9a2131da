//! Streaming preprocessing.

use serde::{Deserialize, Serialize};

/// Preprocessing with everything that it learned from the data, so that it can be applied again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pipeline {
    /// The file's samples that are kept.
    pub samples: Option<std::ops::Range<usize>>,
}
