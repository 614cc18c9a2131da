//! The one error type of the public API.

/// Why a job could not run.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file could not be read or written.
    #[error(transparent)]
    Traces(#[from] sidelight_traces::Error),
    /// No simulated device fits the description.
    #[error(transparent)]
    Simulate(#[from] sidelight_simulate::Error),
    /// The request cannot be met with this data.
    #[error("{0}")]
    Request(String),
}

/// The result of a job.
pub type Result<T, E = Error> = std::result::Result<T, E>;
