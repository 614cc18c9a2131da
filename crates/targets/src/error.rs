//! Why a target cannot be named or computed.

/// A target that does not exist, or that the data does not allow.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

/// The result of naming or computing a target.
pub type Result<T, E = Error> = std::result::Result<T, E>;
