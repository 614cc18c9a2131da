//! Outputs that appear whole or not at all.

use std::fs::File;
use std::path::Path;

use crate::Error;

/// Lets `write` fill a temporary file beside `path`, and puts it in place only if that succeeds.
pub fn write_whole<T, E: From<Error>>(
    path: &Path,
    write: impl FnOnce(&mut File) -> Result<T, E>,
) -> Result<T, E> {
    let failed = |cause: std::io::Error| Error::file(path, cause);
    let folder = path.parent().unwrap_or(Path::new(""));
    // `File::create_new` gives the permissions of an ordinary new file, which `tempfile` alone would not.
    let mut file = tempfile::Builder::new()
        .prefix(".sidelight-")
        .make_in(folder, |name| File::create_new(name))
        .map_err(failed)?;
    let value = write(file.as_file_mut())?;
    file.as_file().sync_all().map_err(failed)?;
    file.persist(path).map_err(|error| failed(error.error))?;
    Ok(value)
}
