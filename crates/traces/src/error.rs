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

    /// Blames a file, unless one is named already.
    pub fn in_file(self, path: impl AsRef<Path>) -> Self {
        match self {
            Self::Invalid(cause) => Self::file(path, cause),
            named => named,
        }
    }
}

/// A library's error, to which the caller adds the file with [`Error::in_file`].
pub(crate) fn invalid(cause: impl ToString) -> Error {
    Error::Invalid(cause.to_string())
}

/// Returns an [`Error::Invalid`] with a formatted message.
macro_rules! refuse {
    ($($message:tt)*) => { return Err($crate::Error::Invalid(format!($($message)*))) };
}
pub(crate) use refuse;

/// The result of reading or writing trace data.
pub type Result<T, E = Error> = std::result::Result<T, E>;
