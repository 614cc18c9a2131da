//! The variables that a capture offers.

use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::prelude::*;
use sidelight_targets::{Inputs, Public, PublicByte, Target};
use sidelight_traces::{Capture, Labels};

use crate::drift::{comes_in_runs, halved, is_interleaved};
use crate::hygiene::fixed_inputs;
use crate::variable::{Partition, Population};
use crate::{Error, Result, Role, Variable};

/// Longer texts are messages, not blocks, and only their start is used as a control.
const MOST_PUBLIC_BYTES: usize = 64;

/// A two-group variable, as the experiment has it.
#[derive(Clone)]
pub struct Groups {
    /// The groups.
    pub variable: Variable,
    /// If the groups were not interleaved: each group's first half against its second.
    pub halves: Option<[Variable; 2]>,
}

/// A capture with its usable rows, ready to be sorted by variables.
pub struct Design<'a> {
    /// The capture.
    pub capture: &'a Capture<'a>,
    /// Every two-group variable that [`Self::labels`] has given out.
    pub groups: Vec<Groups>,
    /// What was asked for, or usual, and cannot be tested with this data.
    pub skipped: Vec<String>,
    /// For each variable of more classes that were not interleaved: their first halves against their second.
    pub(crate) unmixed: Vec<Variable>,
    pub(crate) all: Population,
    /// The rows outside any fixed group. With those in, one offset between the groups would flag every bit.
    random: Population,
    fixed: Option<Labels>,
    pub(crate) public: BTreeMap<PublicByte, Variable>,
}

impl<'a> Design<'a> {
    pub(crate) fn new(capture: &'a Capture<'a>, keep: Vec<bool>) -> Self {
        let fixed = fixed_inputs(capture, &keep);
        let all = Arc::new(keep);
        let random = fixed.as_ref().map_or_else(
            || all.clone(),
            |fixed| {
                Arc::new(
                    all.iter()
                        .zip(&fixed.classes)
                        .map(|(&kept, &class)| kept && class as usize == fixed.names.len() - 1)
                        .collect(),
                )
            },
        );
        Self {
            capture,
            groups: Vec::new(),
            skipped: Vec::new(),
            unmixed: Vec::new(),
            all,
            random,
            fixed,
            public: BTreeMap::new(),
        }
    }

    /// The data that targets are computed from.
    pub fn inputs(&self) -> Inputs<'a> {
        Inputs::new(&self.capture.plaintext, &self.capture.ciphertext, &self.capture.key)
    }

    /// The traces whose inputs are not fixed, which are those that specific tests use.
    pub fn random_traces(&self) -> usize {
        self.random.iter().filter(|&&kept| kept).count()
    }

    /// The user's variables. With none, each fixed plaintext against the random ones, or two fixed ones against each other.
    pub fn labels(&mut self) -> Result<Vec<Variable>> {
        let mut variables: Vec<_> =
            self.capture.labels.par_iter().map(|labels| self.labelled(labels)).collect();
        if let (true, Some(fixed)) = (variables.is_empty(), &self.fixed) {
            let all = self.labelled(fixed);
            let last = all.counts.iter().rposition(|&count| count > 0.0).unwrap_or(0);
            variables = match all.occupied() {
                0 | 1 => Vec::new(),
                2 => vec![
                    all.derive("", 2, |class| Some(usize::from(class == last)))
                        .named(vec![all.class_name(0), all.class_name(last)]),
                ],
                _ => (0..last).map(|class| all.against(class, Some(last))).collect(),
            };
        }
        if let Some(lone) = variables
            .iter()
            .find(|variable| variable.occupied() < 2)
            .filter(|_| variables.iter().all(|other| other.occupied() < 2))
        {
            let class = lone.class_name(lone.counts.iter().position(|&count| count > 0.0).unwrap_or(0));
            return Err(Error::Invalid(format!(
                "{} has only one group: {} traces are labelled {class} and 0 are labelled anything else",
                lone.name,
                lone.traces()
            )));
        }
        self.drop_constant(&mut variables);
        for variable in variables.iter_mut().filter(|variable| variable.counts.len() == 2) {
            let mut halves = None;
            if !is_interleaved(variable) {
                let quarters = halved(variable);
                let within = |group| Variable {
                    role: Role::Time,
                    ..quarters.derive("", 2, |class| (class / 2 == group).then_some(class % 2))
                };
                halves = Some([0, 1].map(within));
                *variable = variable.clone().over(quarters.derive("", 2, |class| Some(class / 2)));
            }
            self.groups.push(Groups { variable: variable.clone(), halves });
        }
        for variable in
            variables.iter().filter(|variable| variable.counts.len() > 2 && comes_in_runs(variable))
        {
            self.unmixed.push(Variable {
                role: Role::Time,
                ..halved(variable).derive("", 2, |class| Some(class % 2))
            });
            self.skipped.push(format!("An offset between the classes of {}, which came one after the other. Their halves were compared to catch drift.", variable.name));
        }
        Ok(variables)
    }

    pub(crate) fn labelled(&self, labels: &Labels) -> Variable {
        let over =
            |population| Partition::new(labels.names.len(), labels.classes.iter().copied(), population);
        let mut variable = Variable::new(&labels.name, None, Role::Labels, over(&self.random));
        // Labels that set the fixed rows against the random ones, a few strays aside, need those rows.
        if self.fixed.is_some() {
            let all = Variable::new(&labels.name, None, Role::Labels, over(&self.all));
            let usual = (0..all.counts.len())
                .max_by(|&a, &b| variable.counts[a].total_cmp(&variable.counts[b]))
                .unwrap_or(0);
            let fixed_elsewhere =
                all.counts[usual] - variable.counts[usual] < 0.5 * (all.traces() - variable.traces());
            if variable.occupied() < 2
                || (fixed_elsewhere && variable.counts[usual] > 0.95 * variable.traces())
            {
                variable = all;
            }
        }
        Variable { class_names: labels.names[..].into(), values: labels.values.clone(), ..variable }
    }

    fn drop_constant(&mut self, variables: &mut Vec<Variable>) {
        let constant: Vec<_> = variables
            .extract_if(.., |variable| variable.occupied() < 2)
            .map(|variable| variable.name)
            .collect();
        if !constant.is_empty() {
            self.skipped.push(format!("Variables that take one value only: {}.", constant.join(", ")));
        }
    }

    fn byte_variable(
        &self,
        source: &str,
        byte: usize,
        role: Role,
        values: ndarray::ArrayView1<u8>,
    ) -> Variable {
        let partition = Partition::new(256, values.iter().map(|&value| value.into()), &self.random);
        Variable {
            values: Some((0..256).map(f64::from).collect()),
            ..Variable::new(source, Some(byte), role, partition)
        }
    }

    /// The plaintext's or ciphertext's bytes that vary, as controls.
    pub fn public(&mut self, text: Public) -> Vec<Variable> {
        if let Some(rows) =
            self.inputs().text(text).filter(|_| !self.public.contains_key(&PublicByte { text, index: 0 }))
        {
            let variable = |index| {
                let byte = PublicByte { text, index };
                (byte, self.byte_variable(&text.to_string(), index, Role::Public(byte), rows.column(index)))
            };
            let variables: Vec<_> =
                (0..rows.ncols().min(MOST_PUBLIC_BYTES)).into_par_iter().map(variable).collect();
            self.public.extend(variables);
        }
        self.public
            .iter()
            .filter(|(byte, variable)| byte.text == text && variable.occupied() > 1)
            .map(|(_, variable)| variable.clone())
            .collect()
    }

    /// Public bytes standing in for whatever the device makes of them with its unknown key, named `f(plaintext)[0]` and so on.
    pub fn keyless(&mut self, text: Public, bytes: &[usize]) -> Vec<Variable> {
        let wanted =
            |variable: &Variable| bytes.is_empty() || variable.byte.is_some_and(|byte| bytes.contains(&byte));
        let stand_in = |variable: Variable| {
            let byte = PublicByte { text, index: variable.byte.unwrap_or(0) };
            let stand_in = Variable::new(
                &format!("f({text})"),
                variable.byte,
                Role::Intermediate(vec![byte]),
                variable.partition,
            );
            Variable { values: variable.values, ..stand_in }
        };
        self.public(text).into_iter().filter(wanted).map(stand_in).collect()
    }

    /// The bytes of a target that vary: those listed, or all. If only their `weights` will be tested, each may have
    /// one class for each weight, whose sums are far fewer.
    pub fn target(&mut self, target: &Target, bytes: &[usize], weights: bool) -> Result<Vec<Variable>> {
        if let Some(byte) = bytes.iter().find(|&&byte| byte >= target.bytes()) {
            return Err(Error::Invalid(format!(
                "--byte {byte}: {target} has bytes 0 to {}",
                target.bytes() - 1
            )));
        }
        let values = target.values(&self.inputs()).map_err(|cause| Error::Invalid(cause.to_string()))?;
        let (name, one_key) = (target.name(), self.capture.key.as_ref().is_some_and(|key| key.nrows() == 1));
        self.public(Public::Plaintext);
        self.public(Public::Ciphertext);
        let variable = |byte| {
            let public: Vec<_> =
                target.public_bytes(byte).into_iter().filter(|byte| self.public.contains_key(byte)).collect();
            let role = Role::Intermediate(public.clone());
            if !one_key || public.len() != 1 || target.public_bytes(byte).len() != 1 {
                if !weights {
                    return self.byte_variable(&name, byte, role, values.column(byte));
                }
                let codes = values.column(byte).into_iter().map(|value| value.count_ones());
                let variable = Variable::new(&name, Some(byte), role, Partition::new(9, codes, &self.random));
                return Variable {
                    values: Some((0..9).map(|weight| f64::from((1 << weight) - 1)).collect()),
                    ..variable
                };
            }
            // A function of one public byte needs no accumulator of its own.
            let (base, mut table) = (&self.public[&public[0]], [0; 256]);
            let inputs = self.inputs().column(public[0]).expect("the byte is a control");
            inputs
                .iter()
                .zip(values.column(byte))
                .for_each(|(&input, &value)| table[usize::from(input)] = value);
            let derived =
                Variable::new(&name, Some(byte), role, base.partition.clone())
                    .derive("", 256, |input| Some(table[input].into()));
            Variable { values: base.values.clone(), ..derived }
        };
        let wanted = |byte: &usize| bytes.is_empty() || bytes.contains(byte);
        let mut variables = (0..target.bytes()).into_par_iter().filter(wanted).map(variable).collect();
        self.drop_constant(&mut variables);
        Ok(variables)
    }

    /// Which rows are in the later half of their group, for TVLA's repeat.
    pub(crate) fn later_half(&self) -> Vec<bool> {
        let groups =
            self.groups.first().map_or_else(|| vec![0; self.all.len()], |groups| groups.variable.labels());
        let group = |row: usize| if self.all[row] { groups[row].min(2) as usize } else { 3 };
        let (mut sizes, mut seen) = ([0; 4], [0; 4]);
        (0..groups.len()).for_each(|row| sizes[group(row)] += 1);
        let is_later = |row| {
            seen[group(row)] += 1;
            2 * seen[group(row)] > sizes[group(row)]
        };
        (0..groups.len()).map(is_later).collect()
    }
}
