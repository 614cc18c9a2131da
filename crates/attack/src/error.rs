//! Why an attack cannot run.

/// An attack that the data does not allow.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The traces could not be read.
    #[error(transparent)]
    Traces(#[from] sidelight_traces::Error),
    /// The target could not be computed.
    #[error(transparent)]
    Targets(#[from] sidelight_targets::Error),
    /// Anything else.
    #[error("{0}")]
    Invalid(String),
}

/// The result of an attack.
pub type Result<T, E = Error> = std::result::Result<T, E>;
