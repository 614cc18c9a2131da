//! Picks the traces, and the fields that belong to them, among a file's arrays.

use std::path::Path;

use super::{Member, Options, Part, Source};
use crate::error::refuse;
use crate::formats::Contents;
use crate::role::Named;
use crate::{Field, Result, Role};

const PROFILING: [&str; 2] = ["profil", "train"];
const ATTACK: [&str; 2] = ["attack", "test"];

fn split(name: &str) -> (&str, &str) {
    name.rsplit_once('/').unwrap_or(("", name))
}

/// Whether `wanted` is a name or its last levels, with `/` or `.` between them.
pub(super) fn is_called(name: &str, wanted: &str) -> bool {
    let tidy = |name: &str| format!("/{}", name.trim_matches('/').replace('.', "/").to_lowercase());
    tidy(name).ends_with(&tidy(wanted))
}

fn size(array: &Field) -> usize {
    array.rows * array.columns
}

fn list<'a>(arrays: impl IntoIterator<Item = &'a Field>) -> String {
    let mut entries: Vec<String> =
        arrays.into_iter().take(21).map(|array| format!("{} {:?}", array.name, array.shape)).collect();
    if entries.len() > 20 {
        entries[20] = "…".to_owned();
    }
    entries.join(", ")
}

fn mentions(array: &Field, words: &[&str]) -> bool {
    words.iter().any(|word| array.name.to_lowercase().contains(word))
}

/// The arrays that could be the traces.
fn candidates<'a>(arrays: &[&'a Field]) -> Vec<&'a Field> {
    let role = |array: &Field| Role::of(split(&array.name).1);
    let numeric = || arrays.iter().copied().filter(|array| array.sample_type.is_some() && size(array) > 0);
    let is_axis =
        |array: &Field| ["t", "time", "times"].contains(&split(&array.name).1.to_lowercase().as_str());
    let others: Vec<&Field> = numeric()
        .filter(|array| role(array).is_none_or(|role| role == Role::Traces) && !is_axis(array))
        .collect();
    let largest = others.iter().map(|array| size(array)).max().unwrap_or(0);
    // `num_samples` and `sample_rate` have the word too.
    let named = others.iter().filter(|array| role(array).is_some() && (size(array) > 1 || largest == 1));
    let named: Vec<&Field> = named.copied().collect();
    if let Some(largest) = named.iter().map(|array| size(array)).max() {
        let has_parts = named.iter().any(|array| mentions(array, &PROFILING));
        return named.into_iter().filter(|array| has_parts || size(array) * 16 > largest).collect();
    }
    match numeric().count() {
        1 => numeric().collect(),
        _ => others
            .into_iter()
            .filter(|array| {
                size(array) * 4 > largest
                    || (mentions(array, &ATTACK) && array.columns > 32 && array.rows > 1)
            })
            .collect(),
    }
}

/// The traces of a group that has one dataset for each.
fn stacked(mut vectors: Vec<&Field>) -> Result<Option<Field>> {
    let group = vectors.first().map_or("", |first| split(&first.name).0);
    let in_series = |array: &&Field| {
        let (parent, leaf) = split(&array.name);
        let numbered = leaf.bytes().any(|byte| byte.is_ascii_digit()) && Role::of(leaf).is_some();
        parent == group
            && array.rows == 1
            && (numbered || Role::of(parent).is_some() || leaf.parse::<u64>().is_ok())
    };
    if vectors.len() < 2 || !vectors.iter().all(in_series) {
        return Ok(None);
    }
    vectors.sort_by(|a, b| natord::compare(&a.name, &b.name));
    let kind = |array: &Field| (array.columns, array.sample_type);
    if let Some(odd) = vectors.iter().find(|array| kind(array) != kind(vectors[0])) {
        refuse!("the traces differ in length or type: {}", list([vectors[0], *odd]));
    }
    Ok(Field::join(vectors.into_iter().cloned().collect()).map(|traces| traces.named(group)))
}

pub(super) fn traces(mut contents: Contents, path: &Path, options: &Options) -> Result<Source> {
    let all: Vec<&Field> = contents.arrays.iter().collect();
    let everywhere = candidates(&all);
    let parts = [PROFILING, ATTACK]
        .map(|words| everywhere.iter().copied().filter(|array| mentions(array, &words)).collect::<Vec<_>>());
    let has_parts = parts.iter().all(|part| part.len() == 1) && parts[0][0].name != parts[1][0].name;
    let mut notes = std::mem::take(&mut contents.notes);
    let found = match options.dataset.as_deref() {
        Some(wanted) => called(&all, wanted)?,
        None if contents.traces_first => vec![all[0]],
        None if has_parts => parts[usize::from(options.part == Part::Attack)].clone(),
        None => everywhere.clone(),
    };
    let (mut traces, mut may_be_transposed) = match (stacked(found.clone())?, &found[..]) {
        (Some(traces), _) => {
            notes.push(format!(
                "each of {} datasets is one trace, in the natural order of their names",
                found.len()
            ));
            (traces, false)
        }
        (None, [only]) => ((*only).clone(), !contents.traces_first && !has_parts),
        (None, []) => {
            all.iter()
                .filter(|array| array.sample_type.is_none())
                .try_for_each(|array| array.values().map(drop))?;
            refuse!("it holds no traces; its arrays are: {}", list(all));
        }
        (None, _) => refuse!("several arrays could be the traces; pick one with --dataset: {}", list(found)),
    };
    traces.matrix()?;
    if size(&traces) == 0 {
        refuse!("it holds no samples: the shape is {:?}", traces.shape);
    }
    if options.dataset.is_none()
        && everywhere.len() + usize::from(!traces.name.is_empty() && Role::of(&traces.name).is_none()) > 1
        && found.len() == 1
        && !contents.traces_first
    {
        notes.push(format!("the traces are `{}`; --dataset picks another array", traces.name));
    }
    if traces.shape.iter().skip(1).filter(|&&size| size > 1).count() > 1 {
        notes.push(format!(
            "the shape is {:?}: the first axis counts traces, and the others were joined",
            traces.shape
        ));
        may_be_transposed = false;
    }
    if contents.format.starts_with("MATLAB") && traces.columns == 1 && options.in_columns.is_none() {
        // MATLAB has no plain vectors, and scopes save a waveform as a column.
        traces = traces.transposed();
    }
    let rivals = everywhere.iter().filter(|array| !found.iter().any(|chosen| chosen.name == array.name));
    let rest = all
        .iter()
        .copied()
        .filter(|array| !found.iter().chain(&everywhere).any(|other| other.name == array.name));
    Ok(Source {
        path: path.to_owned(),
        format: contents.format,
        members: members(&traces, &rivals.copied().collect::<Vec<_>>(), rest),
        traces,
        may_be_transposed,
        has_parts,
        scale: contents.scale,
        sample_rate: contents.sample_rate,
        notes,
        inputs: [vec![path.to_owned()], contents.inputs].concat(),
    })
}

/// The array that `--dataset` names, or the candidates inside the group that it names or begins.
fn called<'a>(arrays: &[&'a Field], wanted: &str) -> Result<Vec<&'a Field>> {
    let matching = |test: &dyn Fn(&str) -> bool| -> Vec<&'a Field> {
        arrays.iter().copied().filter(|array| test(&array.name)).collect()
    };
    let lower = wanted.trim_matches('/').to_lowercase();
    let found = [
        matching(&|name| name == wanted.trim_matches('/')),
        matching(&|name| is_called(name, wanted)),
        candidates(&matching(&|name| name.to_lowercase().starts_with(&format!("{lower}/")))),
        candidates(&matching(&|name| name.to_lowercase().contains(&lower))),
    ];
    match found.into_iter().find(|found| !found.is_empty()) {
        Some(found) => Ok(found),
        None => {
            refuse!("nothing in it is called `{wanted}`; its arrays are: {}", list(arrays.iter().copied()))
        }
    }
}

/// How much two names have in common: levels, and then words other than the one that gives the role.
fn closeness(a: &str, b: &str) -> (usize, usize) {
    let levels =
        split(a).0.split('/').zip(split(b).0.split('/')).take_while(|(a, b)| a == b && !a.is_empty()).count();
    let others = crate::role::words(split(b).1);
    (levels, crate::role::words(split(a).1).iter().filter(|word| others.contains(word)).count())
}

/// The arrays that lie no closer to other traces than to these. A role goes to its only claimant.
fn members<'a>(traces: &Field, rivals: &[&Field], arrays: impl Iterator<Item = &'a Field>) -> Vec<Member> {
    let belongs = |array: &&Field| {
        let own = closeness(&traces.name, &array.name);
        size(array) > 0 && rivals.iter().take(64).all(|rival| closeness(&rival.name, &array.name) <= own)
    };
    let role = |array: &Field| Named::of(split(&array.name).1).filter(|named| named.role != Role::Traces);
    let arrays: Vec<&Field> = arrays.filter(belongs).collect();
    let mut members: Vec<Member> =
        arrays.iter().map(|&field| Member { role: None, field: field.clone(), origin: None }).collect();
    let context = crate::role::words(split(&traces.name).1);
    // `key_length` and `plaintext_mask` are something else.
    let is_plain = |named: &Named| {
        let mut words = named.before.split(' ').chain(named.after.split(' '));
        words.all(|word| {
            ["", "array", "data", "known", "aes"].contains(&word) || context.iter().any(|own| own == word)
        })
    };
    let claims: Vec<Option<Role>> =
        arrays.iter().map(|array| role(array).filter(is_plain).map(|named| named.role)).collect();
    for wanted in [Role::Labels, Role::Plaintext, Role::Ciphertext, Role::Key] {
        if let [only] =
            (0..claims.len()).filter(|&index| claims[index] == Some(wanted)).collect::<Vec<_>>()[..]
        {
            members[only].role = Some(wanted);
        }
    }
    members
}

/// The array of a file that was named for one role.
pub(super) fn field(contents: Contents, role: Role, wanted: Option<&str>) -> Result<Field> {
    let arrays = &contents.arrays;
    let is_meant = |array: &&Field| match wanted {
        Some(wanted) => is_called(&array.name, wanted),
        None => arrays.len() == 1 || Role::of(split(&array.name).1) == Some(role),
    };
    match arrays.iter().filter(is_meant).collect::<Vec<_>>()[..] {
        [only] => Ok(only.clone()),
        _ => refuse!("name the array for --{} as FILE:NAME; its arrays are: {}", role.name(), list(arrays)),
    }
}
