//! What can go wrong in training.

use sidelight_kernels::cuda;

/// Why a network could not be built, trained or used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file could not be read or written.
    #[error(transparent)]
    Traces(#[from] sidelight_traces::Error),
    /// The GPU is missing, full or at fault.
    #[error(transparent)]
    Gpu(#[from] cuda::Error),
    /// The request does not fit the data or the limits.
    #[error("{0}")]
    Invalid(String),
}

/// The result of building, training or using a network.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Refuses with the first rule that does not hold.
pub(crate) fn require<const N: usize>(rules: [(bool, &str); N]) -> Result<()> {
    rules.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, rule)| Err(Error::Invalid(rule.into())))
}
