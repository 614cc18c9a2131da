//! Joins files, or a project's segments, into one set.

use std::sync::Arc;

use super::reopened::Reopened;
use super::{Member, Options, Source};
use crate::bytes::MOST_MAPPINGS;
use crate::error::refuse;
use crate::{Field, Result, Role, SampleType, Scale};

/// Up to this many files all stay open.
const FEW_FILES: usize = 64;

pub(super) fn shape(traces: &Field) -> (usize, usize, SampleType) {
    (traces.rows, traces.columns, traces.sample_type.expect("traces are numbers"))
}

/// Makes one of `files` files ready to be joined. `file` is its content.
pub(super) fn prepare(mut source: Source, file: &[u8], options: &Options, files: usize) -> Result<Source> {
    let (rows, columns, sample_type) = shape(&source.traces);
    source.fit_members();
    let is_large = rows * columns * sample_type.bytes() > 1 << 20;
    if files > if is_large { MOST_MAPPINGS } else { FEW_FILES } {
        let reopened = Reopened::new(&source, file, options)?;
        source.traces = Field::numbers(&source.traces.name, Arc::new(reopened));
        // A further channel or a time axis is as large as the traces, and is not kept.
        source.members.retain(|member| member.role.is_some() || member.field.columns < columns);
        for member in &mut source.members {
            member.field = member.field.detached()?;
        }
    }
    Ok(source)
}

impl Source {
    /// Leaves only the members that have one row a trace.
    fn fit_members(&mut self) {
        let traces = self.traces.rows;
        for member in std::mem::take(&mut self.members) {
            match member.field.fitted(traces, member.role == Some(Role::Key)) {
                Some(field) => self.members.push(Member { field, ..member }),
                None if member.role.is_some() => self.notes.push(member.misfit(traces)),
                None => {}
            }
        }
    }
}

impl Member {
    /// Says that the member was left out, and why.
    pub fn misfit(&self, traces: usize) -> String {
        let name = self
            .origin
            .as_ref()
            .map_or_else(|| format!("`{}`", self.field.name), |path| path.display().to_string());
        format!("{name} was not used: it has {} entries for {traces} traces", self.field.entries())
    }
}

impl Field {
    /// How many traces the field is for, going by its shape alone.
    pub fn entries(&self) -> usize {
        if self.shape.len() == 1 { self.rows * self.columns } else { self.rows }
    }
}

/// Joins one or more sets whose members have one row a trace.
pub(super) fn join(mut parts: Vec<Source>) -> Result<Source> {
    if parts.len() == 1 {
        return Ok(parts.remove(0));
    }
    let mut notes = Vec::new();
    if parts.iter().all(|part| part.scale.is_some()) && parts.iter().any(|part| part.scale != parts[0].scale)
    {
        notes.push(
            "the files have different vertical scales, so their codes were turned into volts".to_owned(),
        );
        parts.iter_mut().for_each(Source::use_volts);
    }
    if parts
        .iter()
        .any(|part| part.format.starts_with("MATLAB") && shape(&part.traces).2 != shape(&parts[0].traces).2)
    {
        // MATLAB stores doubles that are whole numbers in the smallest type that holds them.
        let unchanged = Scale { gain: 1.0, offset: 0.0 };
        parts.iter_mut().for_each(|part| part.traces = crate::volts::scaled(part.traces.clone(), unchanged));
    }
    let first = &parts[0];
    let kind = |part: &Source| (part.traces.columns, shape(&part.traces).2);
    if let Some(odd) = parts.iter().find(|part| kind(part) != kind(first)) {
        let [a, b] = [first, odd].map(|part| {
            format!("{} has {} samples of {}", part.path.display(), kind(part).0, kind(part).1.name())
        });
        refuse!("traces of different length or type cannot be joined: {a}, but {b}");
    }
    let rates_differ = |part: &&Source| {
        part.sample_rate.zip(first.sample_rate).is_some_and(|(a, b)| (a / b - 1.0).abs() > 1e-4)
    };
    if let Some(odd) = parts.iter().find(rates_differ) {
        refuse!(
            "{} and {} were sampled at different rates, and cannot be joined",
            first.path.display(),
            odd.path.display()
        );
    }
    let members = join_members(&parts, &mut notes);
    for note in parts.iter().flat_map(|part| &part.notes) {
        if notes.len() < 8 && !notes.contains(note) {
            notes.push(note.clone());
        }
    }
    Ok(Source {
        traces: Field::join(parts.iter().map(|part| part.traces.clone()).collect())
            .expect("the parts are alike"),
        may_be_transposed: false,
        members,
        notes,
        inputs: parts.iter().flat_map(|part| part.inputs.clone()).collect(),
        ..parts.swap_remove(0)
    })
}

/// The members that every part has.
fn join_members(parts: &[Source], notes: &mut Vec<String>) -> Vec<Member> {
    let mut members = Vec::new();
    for member in &parts[0].members {
        let is_same = |other: &&Member| match member.role {
            Some(Role::Labels) | None => other.field.name == member.field.name,
            role => other.role == role,
        };
        let fields = parts.iter().map(|part| part.members.iter().find(is_same).map(|own| own.field.clone()));
        if let Some(field) = fields.collect::<Option<Vec<Field>>>().and_then(Field::join) {
            members.push(Member { field, ..member.clone() });
        }
    }
    for role in [Role::Labels, Role::Plaintext, Role::Ciphertext, Role::Key] {
        let has_role = |members: &[Member]| members.iter().any(|member| member.role == Some(role));
        if !has_role(&members) && parts.iter().any(|part| has_role(&part.members)) {
            notes.push(format!(
                "`{}` was not used: it is missing or of another form for some of the traces",
                role.name()
            ));
        }
    }
    members
}

impl Source {
    /// These traces followed by others, with the members that both have.
    pub fn followed_by(mut self, mut other: Self) -> Result<Self> {
        self.fit_members();
        other.fit_members();
        join(vec![self, other])
    }
}
