//! What can go wrong with a file.

use std::path::{Path, PathBuf};

/// A failure to read or write trace data.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// One file is at fault.
    #[error("{}: {cause}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// The inputs do not fit each other or the request.
    #[error("{0}")]
    Invalid(String),
}

impl Error {
    /// An error that names a file and the cause.
    pub fn file(path: impl AsRef<Path>, cause: impl ToString) -> Self {
        Self::File { path: path.as_ref().to_owned(), cause: cause.to_string() }
    }
}

/// The result of reading or writing trace data.
pub type Result<T, E = Error> = std::result::Result<T, E>;
