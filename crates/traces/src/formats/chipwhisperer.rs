//! ChipWhisperer projects: a `.cwp` file lists segments, each a `.cfg` file beside some `.npy` files.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;

use super::archive::Archive;
use super::{Contents, Format};
use crate::bytes::Bytes;
use crate::error::{invalid, refuse};
use crate::{Field, Result, text};

pub(super) const FORMAT: Format = Format { recognises, read };

/// Each field, with the files that may hold it.
const FIELDS: [(&str, &[&str]); 3] =
    [("textin", &["textin"]), ("textout", &["textout"]), ("keylist", &["keylist", "knownkey"])];

fn recognises(bytes: &[u8]) -> bool {
    memchr::memmem::find(&bytes[..bytes.len().min(4096)], b"[Trace Management]").is_some()
}

fn read(_: &Bytes, path: &Path) -> Result<Contents> {
    let folder = path.parent().unwrap_or(Path::new(""));
    let mut contents =
        project(&Archive::folder(folder), &path.file_name().unwrap_or_default().to_string_lossy())?;
    contents.inputs = contents.inputs.iter().map(|name| folder.join(name)).collect();
    Ok(contents)
}

/// The `name = value` lines of a file. No name that we need occurs in two sections.
fn settings(archive: &Archive, name: &str) -> Result<HashMap<String, String>> {
    let mut bytes = Vec::new();
    text::decoded(&archive.fetch(name)?).take(16 << 20).read_to_end(&mut bytes).map_err(invalid)?;
    let text = String::from_utf8_lossy(&bytes);
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    Ok(pairs
        .map(|(name, value)| (name.trim().to_lowercase(), value.trim().trim_matches('"').to_owned()))
        .collect())
}

fn folder_of(name: &str) -> &str {
    &name[..name.rfind('/').map_or(0, |slash| slash + 1)]
}

/// Finds a path that was written on another system: absolute, with backslashes, or in another case.
fn locate(archive: &Archive, project: &str, written: &str) -> Result<String> {
    let levels: Vec<&str> =
        written.split(['\\', '/']).filter(|level| !matches!(*level, "" | "." | "..")).collect();
    let follow = |levels: &[&str]| {
        let path = levels.iter().try_fold(folder_of(project).to_owned(), |folder, level| {
            let children = archive.children(&folder);
            let exact = children.iter().find(|child| child == level);
            Some(format!(
                "{folder}{}/",
                exact.or(children.iter().find(|child| child.eq_ignore_ascii_case(level)))?
            ))
        })?;
        Some(path.trim_end_matches('/').to_owned()).filter(|path| archive.has(path))
    };
    let found =
        (levels.len().saturating_sub(16)..levels.len()).find_map(|skipped| follow(&levels[skipped..]));
    found.ok_or_else(|| invalid(format!("the segment {written} is missing")))
}

struct Segment {
    name: String,
    traces: Field,
    fields: Vec<Option<Field>>,
}

fn segment(archive: &Archive, config: &str, contents: &mut Contents) -> Result<Option<Segment>> {
    let settings = settings(archive, config)?;
    let count = settings.get("numtraces").and_then(|count| count.parse::<usize>().ok());
    let (Some(count), Some(prefix)) = (count, settings.get("prefix")) else {
        refuse!("{config} does not give numTraces and prefix");
    };
    contents.inputs.push(config.into());
    if count == 0 {
        return Ok(None);
    }
    contents.sample_rate = settings
        .get("scopesamplerate")
        .and_then(|rate| rate.parse().ok())
        .filter(|&rate: &f64| rate > 0.0 && rate.is_finite());
    let file = |kind: &str| format!("{}{prefix}{kind}.npy", folder_of(config));
    let array =
        |kind: &str| archive.npy(&file(kind), kind)?.pop().ok_or_else(|| invalid("the array is empty"));
    let traces = array("traces")?;
    if traces.rows < count || traces.sample_type.is_none() {
        refuse!("{config} counts {count} traces, but {} holds {}", file("traces"), traces.rows);
    }
    if traces.rows > count {
        let spare = traces.rows - count;
        contents.notes.push(format!(
            "{}: only the {count} traces that the project counts were read, not the {spare} after them",
            file("traces")
        ));
    }
    contents.inputs.push(file("traces").into());
    let mut fields = Vec::new();
    for (_, kinds) in FIELDS {
        contents.inputs.extend(kinds.iter().map(|kind| file(kind).into()));
        let fitted = |kind: &&str| match array(kind).ok().filter(|field| field.columns > 0)? {
            field if field.rows >= count => Some(field.select(0..count)),
            field => (*kind == "knownkey" && field.rows == 1).then(|| field.repeated(count)),
        };
        fields.push(kinds.iter().find_map(fitted));
    }
    Ok(Some(Segment { name: file("traces"), traces: traces.select(0..count), fields }))
}

/// The project whose `.cwp` file is `name`. Its inputs are named as in the archive.
pub(super) fn project(archive: &Archive, name: &str) -> Result<Contents> {
    let settings = settings(archive, name)?;
    let mut listed: Vec<(usize, &String)> = settings
        .iter()
        .filter_map(|(key, path)| Some((key.strip_prefix("tracefile")?.parse().ok()?, path)))
        .collect();
    listed.sort();
    let (mut contents, mut segments) = (Contents::default(), Vec::new());
    for (index, path) in listed {
        if settings
            .get(&format!("enabled{index}"))
            .is_some_and(|enabled| enabled.eq_ignore_ascii_case("false"))
        {
            contents.notes.push(format!("segment {index} is disabled in the project, and was left out"));
        } else {
            segments.extend(segment(archive, &locate(archive, name, path)?, &mut contents)?);
        }
    }
    let Some(first) = segments.first() else { refuse!("the project holds no traces") };
    let kind =
        |segment: &Segment| (segment.traces.columns, segment.traces.sample_type.map_or("", |own| own.name()));
    if let Some(odd) = segments.iter().find(|segment| kind(segment) != kind(first)) {
        let [a, b] =
            [first, odd].map(|own| format!("{} has {} samples of {}", own.name, kind(own).0, kind(own).1));
        refuse!("segments of different length or type cannot be joined: {a}, but {b}");
    }
    contents.arrays.extend(Field::join(segments.iter().map(|segment| segment.traces.clone()).collect()));
    for (index, (name, _)) in FIELDS.into_iter().enumerate() {
        let parts: Option<Vec<Field>> =
            segments.iter().map(|segment| segment.fields[index].clone()).collect();
        match parts.and_then(Field::join) {
            Some(field) => contents.arrays.push(field.named(name)),
            None => contents.notes.push(format!(
                "`{name}` was not used: in some segment it is missing, pickled or of another shape"
            )),
        }
    }
    if matches!(archive, Archive::Zip(_)) {
        contents.inputs.clear();
    }
    Ok(Contents { format: "ChipWhisperer project", traces_first: true, ..contents })
}
