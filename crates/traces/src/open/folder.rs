//! Finds the trace files in folders, and the files beside them that hold their fields.

use std::collections::{HashMap, HashSet};
use std::fs::DirEntry;
use std::io;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::{Member, Options, Source, read_fields};
use crate::formats::zarr;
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

#[derive(Default)]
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

/// Something in a folder, with what its name says.
struct Entry {
    path: PathBuf,
    ending: String,
    named: Option<Named>,
    is_folder: bool,
}

/// A folder's entries, less hidden ones and those that are never data.
fn entries(folder: &Path) -> Result<Vec<Entry>> {
    let listed =
        std::fs::read_dir(Path::new(".").join(folder)).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let entry = |listed: DirEntry| {
        let name = listed.file_name();
        let (lower, path) = (name.to_string_lossy().to_lowercase(), folder.join(name));
        let (ending, is_file) = (ending(&path), listed.file_type().is_ok_and(|kind| kind.is_file()));
        let is_other =
            [".", "~", "readme", "license", "__macosx"].iter().any(|start| lower.starts_with(start));
        (!is_other && !lower.ends_with('~') && !NOT_DATA.contains(&ending.as_str())).then(|| Entry {
            ending,
            named: named(&path),
            is_folder: !is_file && path.is_dir(),
            path,
        })
    };
    Ok(listed.map_err(|cause| Error::file(folder, cause))?.into_par_iter().filter_map(entry).collect())
}

pub(super) fn is_store(folder: &Path) -> bool {
    zarr::MARKERS.iter().any(|name| folder.join(name).is_file())
}

impl Entry {
    fn role(&self) -> Option<Role> {
        let by_name = self.named.as_ref().map(|named| named.role);
        if ONLY_TRACES.contains(&self.ending.as_str()) { Some(Role::Traces) } else { by_name }
    }
}

/// Which of a folder's files hold traces.
fn trace_files<'a>(folder: &Path, mut files: Vec<&'a Entry>) -> Result<Vec<&'a Entry>> {
    files.retain(|file| file.role().is_none_or(|role| role == Role::Traces));
    if files.iter().any(|file| file.ending == "cwp") {
        files.retain(|file| file.ending == "cwp");
    } else if files.iter().filter(|file| file.role().is_some()).count() * 4 >= files.len() {
        // Beside `traces.npy`, `masks.npy` holds no more traces.
        files.retain(|file| file.role().is_some());
    }
    let mut endings: HashMap<&str, usize> = HashMap::new();
    files.iter().for_each(|file| *endings.entry(&file.ending).or_default() += 1);
    let mut endings: Vec<(&str, usize)> = endings.into_iter().collect();
    endings.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(b.0)));
    match endings[..] {
        [] => {}
        [(first, most), (second, next), ..] if next * 4 > most => {
            let cause = format!("the folder holds both .{first} and .{second} files: name those to read");
            return Err(Error::file(folder, cause));
        }
        [(usual, _), ..] => files.retain(|file| file.ending == usual),
    }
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
        let mut listing = Self::default();
        for path in paths {
            if path.is_dir() && !is_store(path) {
                listing.add_folder(path, 0)?;
            } else {
                listing.files.push(path.clone());
            }
        }
        let Self { files, mut notes, others, mut folders, .. } = listing;
        let given = (paths.len() == files.len()).then(|| files.clone());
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
                let order =
                    if given.is_some_and(|given| given != files) { ", not in the order given" } else { "" };
                notes.push(format!(
                    "{} files were joined in natural order{order}, from {} to {}",
                    files.len(),
                    first.display(),
                    last.display()
                ));
            }
            [_] => {}
        }
        for folder in
            files.chunk_by(|a, b| parent(a).as_os_str() == parent(b).as_os_str()).map(|run| parent(&run[0]))
        {
            if !folders.contains_key(folder) {
                folders.insert(folder.to_owned(), Neighbours::of(&entries(folder).unwrap_or_default()));
            }
        }
        let home = (paths.len() == 1 && files.len() > 1).then(|| parent(&files[0]).to_owned());
        Ok(Self { files, notes, others, home, folders })
    }

    /// Adds the trace files of a folder, or else of the only folder in it.
    fn add_folder(&mut self, folder: &Path, depth: usize) -> Result<()> {
        let entries = entries(folder)?;
        let (folders, files): (Vec<_>, Vec<_>) =
            entries.iter().partition(|entry| entry.is_folder && !is_store(&entry.path));
        let kept = trace_files(folder, files.clone())?;
        match (&kept[..], &folders[..]) {
            ([], [only]) if depth < 4 => return self.add_folder(&only.path, depth + 1),
            ([], _) => {
                let cause =
                    "the folder holds no trace files; those named as keys, plaintexts or labels do not count";
                return Err(Error::file(folder, cause));
            }
            _ => {}
        }
        self.files.extend(kept.iter().map(|file| file.path.clone()));
        let mut kept = kept.into_iter().peekable();
        let others = files.into_iter().filter(|&file| kept.next_if(|&own| std::ptr::eq(own, file)).is_none());
        self.others.extend(others.map(|file| file.path.clone()));
        self.folders.insert(folder.to_owned(), Neighbours::of(&entries));
        Ok(())
    }

    /// Adds the fields that a folder has for all its traces, such as `plaintexts.txt`, and tells what was not read.
    pub fn finish(&self, source: &mut Source, options: &Options) {
        if let Some(home) = &self.home {
            self.folders[home].add_fields(&[Default::default()], source, options);
        }
        let read: HashSet<&PathBuf> = source.inputs.iter().filter(|_| !self.others.is_empty()).collect();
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
        if neighbours.by_context.is_empty() {
            return;
        }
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

    fn of(entries: &[Entry]) -> Self {
        let mut neighbours = Self::default();
        for Entry { path, named, is_folder, .. } in entries {
            match named {
                Some(Named { role: Role::Traces, .. }) => neighbours.trace_files += 1,
                Some(Named { role, before, after }) if !is_folder => {
                    neighbours
                        .by_context
                        .entry((before.clone(), after.clone()))
                        .or_default()
                        .push((*role, path.clone()));
                }
                _ => {}
            }
        }
        neighbours.by_context.values_mut().for_each(|files| files.sort_by(|a, b| a.1.cmp(&b.1)));
        neighbours
    }
}
