//! Finds the trace files in folders, and the files beside them that hold their fields.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::{Member, Options, Source, read_fields};
use crate::output::PARTIAL;
use crate::role::Named;
use crate::{Error, Result, Role};

/// Endings of files that lie among traces and are never data.
const NOT_DATA: &[&str] = &[
    "bak", "c", "cfg", "db", "docx", "htm", "html", "ini", "ipynb", "jpeg", "jpg", "json", "log", "m", "md",
    "pdf", "png", "py", "sh", "svg", "toml", "xml", "yaml", "yml", PARTIAL,
];

/// Endings of files that hold traces, whatever their names suggest.
const ONLY_TRACES: [&str; 4] = ["trc", "wfm", "isf", "trs"];

/// The files of one folder whose names give a role.
#[derive(Default)]
struct Neighbours {
    /// By the words before and after the role's.
    by_context: HashMap<(String, String), Vec<(Role, PathBuf)>>,
    trace_files: usize,
}

pub(super) struct Listing {
    /// The trace files, in natural order.
    pub files: Vec<PathBuf>,
    notes: Vec<String>,
    /// What else lies in the folders that were named.
    others: Vec<PathBuf>,
    /// The folder that holds all the traces, if it alone was named.
    home: Option<PathBuf>,
    folders: HashMap<PathBuf, Neighbours>,
}

pub(super) fn ending(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn named(path: &Path) -> Option<Named> {
    Named::of(&path.file_stem()?.to_string_lossy())
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new(""))
}

/// A folder's entries, less hidden ones and those that are never data.
fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let listed =
        std::fs::read_dir(Path::new(".").join(folder)).map_err(|cause| Error::file(folder, cause))?;
    let mut paths = Vec::new();
    for entry in listed {
        let name = entry.map_err(|cause| Error::file(folder, cause))?.file_name();
        let lower = name.to_string_lossy().to_lowercase();
        let is_other =
            [".", "~", "readme", "license", "__macosx"].iter().any(|start| lower.starts_with(start));
        if !is_other && !lower.ends_with('~') && !NOT_DATA.contains(&ending(name.as_ref()).as_str()) {
            paths.push(folder.join(name));
        }
    }
    Ok(paths)
}

pub(super) fn is_store(folder: &Path) -> bool {
    [".zarray", ".zgroup", "zarr.json"].iter().any(|name| folder.join(name).is_file())
}

fn trace_files(folder: &Path, depth: usize, others: &mut Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    let (folders, mut files): (Vec<_>, Vec<_>) =
        entries(folder)?.into_iter().partition(|path| path.is_dir() && !is_store(path));
    let everything = files.clone();
    let role = |path: &PathBuf| {
        if ONLY_TRACES.contains(&ending(path).as_str()) {
            Some(Role::Traces)
        } else {
            named(path).map(|named| named.role)
        }
    };
    files.retain(|path| role(path).is_none_or(|role| role == Role::Traces));
    if files.iter().any(|path| ending(path) == "cwp") {
        files.retain(|path| ending(path) == "cwp");
    } else if files.iter().filter(|path| role(path).is_some()).count() * 4 >= files.len() {
        // Beside `traces.npy`, `masks.npy` holds no more traces.
        files.retain(|path| role(path).is_some());
    }
    let mut endings: HashMap<String, usize> = HashMap::new();
    files.iter().for_each(|path| *endings.entry(ending(path)).or_default() += 1);
    let mut endings: Vec<(String, usize)> = endings.into_iter().collect();
    endings.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
    match &endings[..] {
        [] => match &folders[..] {
            [only] if depth < 4 => return trace_files(only, depth + 1, others),
            _ => {
                return Err(Error::file(
                    folder,
                    "the folder holds no trace files; those named as keys, plaintexts or labels do not count",
                ));
            }
        },
        [(first, most), (second, next), ..] if next * 4 > *most => {
            return Err(Error::file(
                folder,
                format!("the folder holds both .{first} and .{second} files: name those to read"),
            ));
        }
        [(usual, _), ..] => files.retain(|path| ending(path) == *usual),
    }
    let kept: HashSet<&PathBuf> = files.iter().collect();
    others.extend(everything.into_iter().filter(|path| !kept.contains(path)));
    Ok(files)
}

/// Paths share long beginnings, which are skipped up to the number that they differ in.
fn natural_order(a: &str, b: &str) -> std::cmp::Ordering {
    let shared = a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count();
    let start =
        a[..a.floor_char_boundary(shared)].trim_end_matches(|letter: char| letter.is_ascii_digit()).len();
    natord::compare(&a[start..], &b[start..])
}

impl Listing {
    pub fn of(paths: &[PathBuf]) -> Result<Self> {
        let (mut files, mut notes, mut others) = (Vec::new(), Vec::new(), Vec::new());
        for path in paths {
            if path.is_dir() && !is_store(path) {
                files.extend(trace_files(path, 0, &mut others)?);
            } else {
                files.push(path.clone());
            }
        }
        let given = files.clone();
        let mut keyed: Vec<(String, PathBuf)> =
            files.into_iter().map(|path| (path.to_string_lossy().to_lowercase(), path)).collect();
        keyed.par_sort_by(|a, b| natural_order(&a.0, &b.0).then_with(|| a.1.cmp(&b.1)));
        let files: Vec<PathBuf> = keyed.into_iter().map(|(_, path)| path).collect();
        if let Some(pair) = files.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(Error::file(
                &pair[0],
                "it is named twice, and repeated traces would overstate the evidence",
            ));
        }
        match &files[..] {
            [] => return Err(Error::Invalid("no trace file was named".to_owned())),
            [first, .., last] => {
                let order = if paths.len() == files.len() && given != files {
                    ", not in the order given"
                } else {
                    ""
                };
                notes.push(format!(
                    "{} files were joined in natural order{order}, from {} to {}",
                    files.len(),
                    first.display(),
                    last.display()
                ));
            }
            [_] => {}
        }
        let mut folders = HashMap::new();
        for folder in files.iter().map(|path| parent(path)) {
            if !folders.contains_key(folder) {
                folders.insert(folder.to_owned(), Neighbours::of(folder));
            }
        }
        let home = (paths.len() == 1 && files.len() > 1).then(|| parent(&files[0]).to_owned());
        Ok(Self { files, notes, others, home, folders })
    }

    /// Adds the fields that a folder has for all its traces, such as `plaintexts.txt`, and tells what was not read.
    pub fn finish(&self, source: &mut Source, options: &Options) {
        if let Some(home) = &self.home {
            self.folders[home].add_fields(&[Default::default()], source, options);
        }
        let read: HashSet<&PathBuf> = source.inputs.iter().collect();
        let is_given = |path: &PathBuf| named(path).is_some_and(|named| options.given.contains(&named.role));
        let unread: Vec<&PathBuf> =
            self.others.iter().filter(|path| !read.contains(path) && !is_given(path)).collect();
        let note = unread.iter().min().map(|example| {
            format!(
                "the folder's other files ({}) were not read, such as {}",
                unread.len(),
                example.display()
            )
        });
        source.notes.splice(..0, self.notes.iter().cloned().chain(note));
    }

    /// Adds the fields that the file lacks from files named like it: `a_textin.npy` for `a_traces.npy`.
    pub fn add_siblings(&self, source: &mut Source, options: &Options) {
        let neighbours = &self.folders[parent(&source.path)];
        // `convert` writes `a_plaintext.npy` beside `a.npy`.
        let stem = crate::role::words(&source.path.file_stem().unwrap_or_default().to_string_lossy());
        let mut contexts = vec![(stem.join(" "), String::new())];
        if let Some(own) = named(&source.path).filter(|own| own.role == Role::Traces) {
            contexts.push((own.before.clone(), own.after));
            if neighbours.trace_files == 1 {
                contexts.push((own.before, String::new()));
            }
        }
        neighbours.add_fields(&contexts, source, options);
    }
}

impl Neighbours {
    /// For each role that is still open, adds the only file of the first context that has any.
    fn add_fields(&self, contexts: &[(String, String)], source: &mut Source, options: &Options) {
        for role in [Role::Labels, Role::Plaintext, Role::Ciphertext, Role::Key] {
            if options.given.contains(&role) || source.members.iter().any(|member| member.role == Some(role))
            {
                continue;
            }
            let claimants = |context| -> Vec<&PathBuf> {
                let files = self.by_context.get(context).into_iter().flatten();
                files.filter(|(claim, _)| *claim == role).map(|(_, path)| path).collect()
            };
            match contexts.iter().map(claimants).find(|found| !found.is_empty()).as_deref() {
                None => {}
                Some([path]) => match read_fields(path, role, None, &mut source.notes) {
                    Ok(fields) => {
                        let member =
                            |field| Member { role: Some(role), field, origin: Some((*path).clone()) };
                        source.members.extend(fields.into_iter().map(member));
                        source.inputs.push((*path).clone());
                    }
                    Err(error) => source.notes.push(format!("not used for --{}: {error}", role.name())),
                },
                Some(several) => {
                    let names: Vec<String> = several.iter().map(|path| path.display().to_string()).collect();
                    source.notes.push(format!(
                        "{} could each be the {1}: name one with --{1}",
                        names.join(" and "),
                        role.name()
                    ));
                }
            }
        }
    }

    fn of(folder: &Path) -> Self {
        let mut neighbours = Self::default();
        let mut paths = entries(folder).unwrap_or_default();
        paths.sort();
        for path in paths {
            match named(&path) {
                Some(Named { role: Role::Traces, .. }) => neighbours.trace_files += 1,
                Some(Named { role, before, after }) if !path.is_dir() => {
                    neighbours.by_context.entry((before, after)).or_default().push((role, path));
                }
                _ => {}
            }
        }
        neighbours
    }
}
