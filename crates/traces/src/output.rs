//! Outputs that appear whole or not at all.

use std::fs::File;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::Error;

/// A temporary file beside its final path. Dropping it removes it.
pub(crate) struct Staged {
    pub file: NamedTempFile,
    pub path: PathBuf,
}

impl Staged {
    pub fn new(path: &Path) -> Result<Self, Error> {
        let folder = path.parent().unwrap_or(Path::new(""));
        // `File::create_new` gives the permissions of an ordinary new file, which `tempfile` alone would not.
        let file =
            tempfile::Builder::new().prefix(".sidelight-").make_in(folder, |name| File::create_new(name));
        Ok(Self { file: file.map_err(|cause| Error::file(path, cause))?, path: path.to_owned() })
    }

    pub fn put_in_place(self) -> Result<PathBuf, Error> {
        self.file.as_file().sync_all().map_err(|cause| Error::file(&self.path, cause))?;
        self.file.persist(&self.path).map_err(|error| Error::file(&self.path, error.error))?;
        Ok(self.path)
    }
}

/// Lets `write` fill a temporary file beside `path`, and puts it in place only if that succeeds.
pub fn write_whole<T, E: From<Error>>(
    path: &Path,
    write: impl FnOnce(&mut File) -> Result<T, E>,
) -> Result<T, E> {
    let mut staged = Staged::new(path)?;
    let value = write(staged.file.as_file_mut())?;
    staged.put_in_place()?;
    Ok(value)
}
