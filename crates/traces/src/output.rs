//! Outputs that appear whole or not at all.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::Error;

/// The ending of a file that is still being written. It is not hidden, since a killed run may leave a large one.
pub(crate) const PARTIAL: &str = "sidelight-partial";

/// A temporary file beside its final path, locked while it lives. Dropping it removes it.
pub(crate) struct Staged {
    pub file: NamedTempFile,
    pub path: PathBuf,
    /// Where `path` leads, if it is a link.
    target: PathBuf,
}

/// Removes the partial files of runs that were killed, which are those that nobody has locked.
fn remove_abandoned(folder: &Path) -> io::Result<()> {
    let paths = fs::read_dir(Path::new(".").join(folder))?.flatten().map(|entry| entry.path());
    for path in
        paths.filter(|path| path.extension().is_some_and(|ending| ending == PARTIAL) && path.is_file())
    {
        let Ok(file) = File::options().write(true).open(&path) else { continue };
        let about = file.metadata()?;
        // A file that was made this moment is empty, and not locked yet.
        let is_new = about.len() == 0 && !about.modified()?.elapsed().is_ok_and(|age| age.as_secs() > 2);
        if !is_new && file.try_lock().is_ok() {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

impl Staged {
    pub fn new(path: &Path) -> Result<Self, Error> {
        let stage = || {
            let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
            let earlier = path.metadata().ok();
            if earlier.as_ref().is_some_and(|earlier| !earlier.is_file()) {
                return Err(io::Error::other(
                    "this is a folder, pipe or device, and an output must be a file",
                ));
            }
            let folder = target.parent().unwrap_or(Path::new(""));
            // Tidying is a courtesy, and a folder need not be readable to be written to.
            if cfg!(unix) {
                let _ = remove_abandoned(folder);
            }
            // `File::create_new` gives the permissions of an ordinary new file, which `tempfile` alone would not.
            let file = tempfile::Builder::new()
                .prefix("")
                .suffix(&format!(".{PARTIAL}"))
                .make_in(folder, |name| File::create_new(name))?;
            // A file system without locks grants none to `remove_abandoned` either.
            // On Windows a lock would keep out the HDF5 library, which opens the file by name.
            #[cfg(unix)]
            let _ = file.as_file().lock();
            if let Some(earlier) = earlier {
                file.as_file().set_permissions(earlier.permissions())?;
            }
            Ok(Self { file, path: path.to_owned(), target })
        };
        stage().map_err(|cause: io::Error| Error::file(path, cause))
    }
}

/// Gives files their names, the first one last. None is replaced until all are safely on disk.
pub(crate) fn put_in_place(files: Vec<Staged>) -> Result<Vec<PathBuf>, Error> {
    for staged in &files {
        staged.file.as_file().sync_all().map_err(|cause| Error::file(&staged.path, cause))?;
    }
    let paths = files.iter().map(|staged| staged.path.clone()).collect();
    for Staged { file, path, target } in files.into_iter().rev() {
        file.persist(target).map_err(|failure| Error::file(path, failure.error))?;
    }
    Ok(paths)
}

/// Lets `write` fill a temporary file beside `path`, and puts it in place only if that succeeds.
pub fn write_whole<T, E: From<Error>>(
    path: &Path,
    write: impl FnOnce(&mut File) -> Result<T, E>,
) -> Result<T, E> {
    let mut staged = Staged::new(path)?;
    let value = write(staged.file.as_file_mut())?;
    put_in_place(vec![staged])?;
    Ok(value)
}
