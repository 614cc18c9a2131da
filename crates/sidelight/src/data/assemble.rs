//! Brings traces and their labels, plaintexts and keys together, row for row.

use std::ops::Range;
use std::path::{Path, PathBuf};

use ndarray::s;
use sidelight_traces::{self as traces, Capture, Field, Labels, Member, Part, Role, Scale, Source};

use super::{Data, WITHHELD, is_literal_key};
use crate::{Error, Result};

/// A capture before `--samples` and preprocessing, with what its file says of itself.
pub struct Opened<'a> {
    /// The selected rows, with all their samples.
    pub capture: Capture<'a>,
    /// The format's name.
    pub format: &'static str,
    /// What the codes stand for.
    pub scale: Option<Scale>,
    /// Samples a second.
    pub sample_rate: Option<f64>,
}

/// Fields that the user named by a file, or wrote out.
struct External {
    role: Role,
    fields: Vec<Field>,
    origin: Option<PathBuf>,
}

fn request(message: String) -> Error {
    Error::Request(message)
}

/// Reads what a flag names, unless that is no file. `FILE:NAME` picks one array or column.
fn external(role: Role, name: &str, notes: &mut Vec<String>) -> Result<Option<External>> {
    if role == Role::Key && name == WITHHELD {
        return Err(request("the key was left out of the stored run: give it again with --key".to_owned()));
    }
    if role == Role::Key && is_literal_key(name) {
        return Ok(Some(External { role, fields: vec![traces::written_key(name)?], origin: None }));
    }
    let (path, wanted) = match name.rsplit_once(':') {
        Some((path, wanted)) if !Path::new(name).exists() => (Path::new(path), Some(wanted)),
        _ => (Path::new(name), None),
    };
    if !path.exists() && !traces::Held::is_at(path) {
        return Ok(None);
    }
    let fields = traces::read_fields(path, role, wanted, notes)?;
    Ok(Some(External { role, fields, origin: Some(path.to_owned()) }))
}

/// Gives a role to the member that the user named for it, and to no other.
fn appoint(source: &mut Source, role: Role, name: Option<&str>) -> Result<()> {
    let chosen = name.map(|name| source.member(name).cloned().ok_or(name)).transpose().map_err(|name| {
        let fields: Vec<&str> =
            source.members.iter().take(20).map(|member| member.field.name.as_str()).collect();
        let known = if fields.is_empty() {
            "which has none".to_owned()
        } else {
            format!("which has {}", fields.join(", "))
        };
        // A key with a slip in it is still a secret.
        let is_secret = role == Role::Key
            && name.bytes().filter(u8::is_ascii_hexdigit).count() >= 24
            && !name.contains(['/', '.']);
        let what = if is_secret { "the value is not hex, and".to_owned() } else { name.to_owned() };
        request(format!(
            "--{}: {what} is neither a file nor a field of {}, {known}",
            role.name(),
            source.path.display()
        ))
    })?;
    source.members.retain(|member| member.role != Some(role));
    source.members.extend(chosen.map(|member| Member { role: Some(role), ..member }));
    Ok(())
}

impl Data {
    /// Opens the selected rows as they are stored.
    pub fn open_as_stored(&self, part: Part) -> Result<Opened<'static>> {
        if self.labels.is_some() && !self.versus.is_empty() {
            return Err(request("--versus makes the two groups, so --labels cannot be given too".to_owned()));
        }
        let sets = [&self.traces, &self.versus]
            .into_iter()
            .enumerate()
            .filter(|(index, paths)| *index == 0 || !paths.is_empty());
        let mut sources: Vec<Source> =
            sets.map(|(_, paths)| Source::open(paths, &self.options(part))).collect::<Result<_, _>>()?;
        let (mut externals, mut notes) = (Vec::new(), Vec::new());
        for (role, name) in self.named().into_iter().filter_map(|(role, name)| Some((role, name?))) {
            let found = if name == "none" { None } else { external(role, name, &mut notes)? };
            let member = Some(name).filter(|&name| name != "none" && found.is_none());
            sources.iter_mut().try_for_each(|source| appoint(source, role, member))?;
            externals.extend(found);
        }
        let alone = sources.len() == 1;
        sources.iter_mut().for_each(|source| self.orient(source, if alone { &externals } else { &[] }));
        self.share_out(&mut sources, &externals)?;
        let mut first_row = 0;
        for source in &mut sources {
            let things = format!("traces of {}", source.path.display());
            let rows = self.rows.unwrap_or_default().within(source.traces.rows, "--rows", &things)?;
            let rows = self.portion.map_or(rows.clone(), |portion| portion.within(rows));
            first_row = rows.start;
            // A count that is off by one may come of a line that was wrongly taken for a header.
            let with_notes = |error: Error| request([&[error.to_string()], &notes[..]].concat().join(". "));
            self.select(source, rows).map_err(with_notes)?;
        }
        let mut source = sources.remove(0);
        let versus_from = (!alone).then_some(source.traces.rows);
        if let Some(second) = sources.pop() {
            source = source.followed_by(second)?;
        }
        source.notes.append(&mut notes);
        source.inputs.extend(externals.into_iter().filter_map(|external| external.origin));
        let (format, scale, sample_rate) = (source.format, source.scale, source.sample_rate);
        let mut capture = Capture { first_row, versus_from, ..self.capture(source)? };
        if let Some(second) = versus_from {
            let groups = (0..capture.traces.traces()).map(|row| f64::from(row >= second));
            capture.labels = vec![Labels::from_numbers("labels", groups)?];
        }
        Ok(Opened { capture, format, scale, sample_rate })
    }

    fn is_named(&self, role: Role) -> bool {
        self.named().iter().any(|&(own, name)| own == role && name.is_some())
    }

    fn orient(&self, source: &mut Source, externals: &[External]) {
        // Asking for exactly the rows that there are says that they are the traces.
        if self.rows.is_some_and(|rows| rows.end == Some(source.traces.rows)) {
            return;
        }
        let given = externals.iter().map(|external| (Some(external.role), external.fields[0].clone()));
        let found: Vec<_> = source.members.iter().map(|member| (member.role, member.field.clone())).collect();
        for (role, field) in given.chain(found) {
            if role.is_some_and(|role| role != Role::Key || field.rows.min(field.columns) > 1) {
                source.orient(&field);
            }
        }
    }

    /// Makes each external field a member. With `--versus`, it covers both captures, one after the other.
    fn share_out(&self, sources: &mut [Source], externals: &[External]) -> Result<()> {
        let total = sources.iter().map(|source| source.traces.rows).sum();
        let alone = sources.len() == 1;
        for external in externals {
            for field in &external.fields {
                let member =
                    |field| Member { role: Some(external.role), field, origin: external.origin.clone() };
                if alone {
                    sources[0].members.push(member(field.clone()));
                    continue;
                }
                let whole = field.fitted(total, external.role == Role::Key);
                let whole = whole.ok_or_else(|| {
                    mismatch(&member(field.clone()), total, "the two captures together have", "")
                })?;
                let mut start = 0;
                for source in sources.iter_mut() {
                    source.members.push(member(whole.clone().select(start..start + source.traces.rows)));
                    start += source.traces.rows;
                }
            }
        }
        Ok(())
    }

    /// Cuts the traces and every member down to the same rows.
    fn select(&self, source: &mut Source, rows: Range<usize>) -> Result<()> {
        let traces = source.traces.rows;
        for member in std::mem::take(&mut source.members) {
            let is_named = member.role.is_some_and(|role| self.is_named(role));
            let entries = member.field.entries();
            let reaches = member.role.is_some()
                && self.rows.is_some_and(|rows| rows.end.is_some_and(|end| end <= entries));
            let fitted = member.field.fitted(traces, member.role == Some(Role::Key));
            match fitted.or_else(|| member.field.fitted(entries, false).filter(|_| reaches)) {
                Some(field) => source.members.push(Member { field: field.select(rows.clone()), ..member }),
                None if is_named => {
                    let advice = format!(
                        "; if their first rows belong together, say --rows 0:{}",
                        entries.min(traces)
                    );
                    let set = format!("{} has", source.path.display());
                    return Err(mismatch(&member, traces, &set, if entries > 1 { &advice } else { "" }));
                }
                None if member.role.is_some() => source.notes.push(member.misfit(traces)),
                None => {}
            }
        }
        source.traces = source.traces.clone().select(rows);
        Ok(())
    }

    /// Loads the members that have a role. One that was found unasked and cannot serve is left out, with a note.
    fn capture(&self, source: Source) -> Result<Capture<'static>> {
        let empty = Capture::new(traces::Batch::zeros(traces::SampleType::U8, 0, 0));
        let traces = crate::context::stoppable(source.traces.matrix()?);
        let mut capture = Capture { traces, notes: source.notes, inputs: source.inputs, ..empty };
        for Member { role, field, origin } in source.members {
            let Some(role) = role else {
                capture.fields.push(field);
                continue;
            };
            let place = origin
                .as_ref()
                .map_or_else(|| format!("the field `{}`", field.name), |path| path.display().to_string());
            match (load(&mut capture, role, &field), self.is_named(role)) {
                (Ok(()), true) => {}
                (Ok(()), false) => capture.notes.push(format!("{}: taken from {place}", role.name())),
                (Err(error), true) => return Err(error.in_file(origin.unwrap_or(source.path)).into()),
                (Err(error), false) => {
                    capture.notes.push(format!("{place} was not used as the {}: {error}", role.name()));
                    capture.fields.push(field);
                }
            }
        }
        capture.notes.dedup();
        Ok(capture)
    }
}

fn mismatch(member: &Member, traces: usize, set_has: &str, advice: &str) -> Error {
    let flag = member.role.map_or("", Role::name);
    let name =
        member.origin.as_ref().map_or_else(|| member.field.name.clone(), |path| path.display().to_string());
    request(format!(
        "--{flag}: {name} has {} entries, but {set_has} {traces} traces{advice}",
        member.field.entries()
    ))
}

/// Tells with no copy of the whole, which for one key and many traces would be most of the memory used.
fn is_one_row_throughout(field: &Field) -> traces::Result<bool> {
    let traces::Values::Numbers(set) = field.values()? else { return Ok(false) };
    let first = set.read(0..1, 0..field.columns)?;
    for rows in traces::row_blocks(&*set, 1 << 20) {
        let batch = set.read(rows.clone(), 0..field.columns)?;
        if (0..batch.rows()).any(|row| batch.row_bytes(row) != first.row_bytes(0)) {
            return Ok(false);
        }
        set.release(rows);
    }
    Ok(true)
}

fn load(capture: &mut Capture<'_>, role: Role, field: &Field) -> traces::Result<()> {
    match role {
        Role::Labels if field.name.ends_with("/labels") => {
            capture.labels.extend(field.clone().named("labels").labels()?)
        }
        Role::Labels => capture.labels.extend(field.labels()?),
        Role::Plaintext => capture.plaintext = Some(field.bytes(false)?),
        Role::Ciphertext => capture.ciphertext = Some(field.bytes(false)?),
        Role::Key if field.is_repeated() || is_one_row_throughout(field)? => {
            capture.key = Some(field.clone().select(0..1).bytes(true)?)
        }
        Role::Key => {
            let keys = field.bytes(true)?;
            let is_shared = keys.rows().into_iter().all(|key| key == keys.row(0));
            capture.key = Some(if is_shared { keys.slice(s![..1, ..]).to_owned() } else { keys });
        }
        Role::Traces => unreachable!("no member has the role of the traces"),
    }
    Ok(())
}
