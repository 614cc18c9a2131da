//! Arrays in memory that stand in for a file, so that they are chosen, joined and cut exactly as a file's are.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use super::{Options, Source, choose, join};
use crate::error::refuse;
use crate::formats::Contents;
use crate::{Field, Result, Role};

/// Each name's parts, which are joined as several files are.
type Shelf = BTreeMap<PathBuf, Vec<Vec<Field>>>;

fn shelf() -> MutexGuard<'static, Shelf> {
    static SHELF: Mutex<Shelf> = Mutex::new(BTreeMap::new());
    SHELF.lock().expect("nothing panics with the lock")
}

/// While this lives, its [`path`](Self::path) names the arrays wherever a file is expected.
pub struct Held(PathBuf);

impl Held {
    /// Holds one or more parts, each a list of arrays, as `<name>`, or `<name 2>` if that is taken.
    pub fn new(name: &str, parts: Vec<Vec<Field>>) -> Self {
        let mut shelf = shelf();
        let mut names =
            [format!("<{name}>")].into_iter().chain((2..).map(|count| format!("<{name} {count}>")));
        let path =
            PathBuf::from(names.find(|name| !shelf.contains_key(Path::new(name))).expect("there is no last"));
        shelf.insert(path.clone(), parts);
        Self(path)
    }

    /// What to give in place of a file's path.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Whether a path names held arrays.
    pub fn is_at(path: &Path) -> bool {
        shelf().contains_key(path)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        // Letting go of an array may run its owner's code, which must not find the shelf locked.
        let parts = shelf().remove(&self.0);
        drop(parts);
    }
}

fn parts_at(path: &Path) -> Option<Vec<Contents>> {
    let parts = shelf().get(path)?.clone();
    Some(
        parts
            .into_iter()
            .map(|arrays| Contents { format: "arrays", arrays, ..Contents::default() })
            .collect(),
    )
}

/// The traces that `paths` name, if they are held.
pub(super) fn source(paths: &[PathBuf], options: &Options) -> Result<Option<Source>> {
    let [path] = paths else { return Ok(None) };
    let Some(parts) = parts_at(path) else { return Ok(None) };
    let count = parts.len();
    let part = |contents| {
        let source = choose::traces(contents, path, options).map_err(|error| error.in_file(path))?;
        let source = source.turned_as_told(options, false);
        if count > 1 { join::prepare(source, &[], options, 2) } else { Ok(source) }
    };
    join::join(parts.into_iter().map(part).collect::<Result<_>>()?).map(Some)
}

/// The array for one role at `path`, if that is held. Of labels, each array is a variable.
pub(super) fn fields(path: &Path, role: Role, wanted: Option<&str>) -> Result<Option<Vec<Field>>> {
    let Some(mut parts) = parts_at(path) else { return Ok(None) };
    let (Some(contents), true) = (parts.pop(), parts.is_empty()) else { refuse!("this must be one array") };
    if role == Role::Labels && wanted.is_none() {
        return Ok(Some(contents.arrays));
    }
    Ok(Some(vec![choose::field(contents, role, wanted)?]))
}
