//! What the traces are sorted by.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use sidelight_targets::{Model, PublicByte};
use sidelight_traces::{Result, TraceSet};

/// Which rows take part. Variables that share one also share each column's overall moments.
pub(crate) type Population = Arc<Vec<bool>>;

/// The class of a row that takes no part.
pub(crate) const LEFT_OUT: u32 = u32::MAX;

enum Codes {
    Bytes(Vec<u8>),
    Words(Vec<u32>),
}

/// The classes that an accumulator keeps. Many variables, such as a byte's bits and weight, are read off one.
pub(crate) struct Partition {
    codes: Codes,
    pub population: Population,
    pub counts: Vec<f64>,
}

impl Partition {
    pub fn new(classes: usize, codes: impl Iterator<Item = u32>, population: &Population) -> Arc<Self> {
        let codes = if classes <= 256 {
            Codes::Bytes(codes.map(|code| code as u8).collect())
        } else {
            Codes::Words(codes.collect())
        };
        let counts = match &codes {
            Codes::Bytes(codes) => count(classes, codes, population),
            Codes::Words(codes) => count(classes, codes, population),
        };
        Arc::new(Self { codes, population: population.clone(), counts })
    }

    /// The partition of traces that are gone.
    pub fn of_counts(counts: Vec<f64>, population: &Population) -> Arc<Self> {
        Arc::new(Self { codes: Codes::Bytes(Vec::new()), population: population.clone(), counts })
    }

    /// Each row's class, or [`LEFT_OUT`].
    pub fn labels(&self, rows: Range<usize>) -> Vec<u32> {
        let (kept, label) =
            (&self.population[rows.clone()], |code, kept: bool| if kept { code } else { LEFT_OUT });
        match &self.codes {
            Codes::Bytes(codes) => {
                codes[rows].iter().zip(kept).map(|(&code, &kept)| label(code.into(), kept)).collect()
            }
            Codes::Words(codes) => {
                codes[rows].iter().zip(kept).map(|(&code, &kept)| label(code, kept)).collect()
            }
        }
    }
}

/// The kept rows with each code.
fn count<T: Copy + Into<u32>>(classes: usize, codes: &[T], kept: &[bool]) -> Vec<f64> {
    // Interleaved counts, since with few classes each increment would wait for the one before.
    let mut counts = vec![[0u64; 4]; classes];
    let mut add = |codes: &[T], kept: &[bool]| {
        for (part, (&code, &kept)) in codes.iter().zip(kept).enumerate() {
            counts[code.into() as usize][part] += u64::from(kept);
        }
    };
    let ((codes, last_codes), (kept, last_kept)) = (codes.as_chunks::<4>(), kept.as_chunks::<4>());
    codes.iter().zip(kept).for_each(|(codes, kept)| add(codes, kept));
    add(last_codes, last_kept);
    counts.iter().map(|parts| parts.iter().sum::<u64>() as f64).collect()
}

/// What it would mean if the samples depended on a variable.
#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    /// The user's labels, or fixed against random: a leak, unless public data or drift explains it.
    Labels,
    /// An intermediate value: a leak, unless these public bytes explain it.
    Intermediate(Vec<PublicByte>),
    /// A public byte, tested only as a control.
    Public(PublicByte),
    /// The first half of one group against its second, tested only as a control.
    Time,
}

/// A class for each trace, and perhaps a number for each class.
#[derive(Clone)]
pub struct Variable {
    /// The full name, such as `aes.sbox[3].bit2`.
    pub name: String,
    /// What it is part of, such as `aes.sbox`.
    pub source: String,
    /// The byte of the source, if it has bytes.
    pub byte: Option<usize>,
    /// What a hit means.
    pub role: Role,
    /// The traces in each class.
    pub counts: Vec<f64>,
    /// The name of each class, or none if they are known by number.
    pub class_names: Arc<[String]>,
    /// The number that each class stands for.
    pub values: Option<Vec<f64>>,
    pub(crate) partition: Arc<Partition>,
    /// The class of each of the partition's classes.
    pub(crate) map: Vec<u32>,
    pub(crate) members: OnceLock<Members>,
}

/// Which of a partition's classes make up each of a variable's.
#[derive(Clone)]
pub(crate) struct Members {
    /// Those that have traces. The list of `rest` is left empty.
    pub groups: Vec<Vec<u32>>,
    /// A class that is cheaper to get as what the others leave of the total.
    pub rest: Option<usize>,
}

impl Variable {
    pub(crate) fn new(source: &str, byte: Option<usize>, role: Role, partition: Arc<Partition>) -> Self {
        let name = byte.map_or_else(|| source.to_owned(), |byte| format!("{source}[{byte}]"));
        let (counts, map) = (partition.counts.clone(), (0..partition.counts.len() as u32).collect());
        Self {
            name,
            source: source.to_owned(),
            byte,
            role,
            counts,
            class_names: Arc::default(),
            values: None,
            partition,
            map,
            members: OnceLock::new(),
        }
    }

    /// Regroups the classes, leaving out those that `class` gives no place.
    pub(crate) fn derive(
        &self,
        suffix: &str,
        classes: usize,
        class: impl Fn(usize) -> Option<usize>,
    ) -> Self {
        let regroup = |&old: &u32| {
            if old == LEFT_OUT { old } else { class(old as usize).map_or(LEFT_OUT, |new| new as u32) }
        };
        let map: Vec<u32> = self.map.iter().map(regroup).collect();
        let mut counts = vec![0.0; classes];
        map.iter()
            .zip(&self.partition.counts)
            .filter(|&(&class, _)| class != LEFT_OUT)
            .for_each(|(&class, count)| counts[class as usize] += count);
        Self {
            name: format!("{}{suffix}", self.name),
            source: self.source.clone(),
            byte: self.byte,
            role: self.role.clone(),
            counts,
            class_names: Arc::default(),
            values: None,
            partition: self.partition.clone(),
            map,
            members: OnceLock::new(),
        }
    }

    /// The same traces in finer classes: `refine` gets each row's index and class.
    pub(crate) fn refined(&self, classes: usize, mut refine: impl FnMut(usize, usize) -> usize) -> Self {
        let labels = self.labels();
        let population = if self.is_partial() {
            Arc::new(labels.iter().map(|&label| label != LEFT_OUT).collect())
        } else {
            self.partition.population.clone()
        };
        let codes = labels
            .iter()
            .enumerate()
            .map(|(row, &label)| if label == LEFT_OUT { 0 } else { refine(row, label as usize) as u32 });
        Self {
            name: self.name.clone(),
            ..Self::new(
                &self.source,
                self.byte,
                self.role.clone(),
                Partition::new(classes, codes, &population),
            )
        }
    }

    /// The same variable over a partition that has no other traces than its own.
    pub(crate) fn without_strangers(&self) -> Self {
        if !self.is_partial() {
            return self.clone();
        }
        let (class_names, values) = (self.class_names.clone(), self.values.clone());
        Self { class_names, values, ..self.refined(self.counts.len(), |_, class| class) }
    }

    /// The number of a class: its value, or else its index.
    fn number(&self, class: usize) -> f64 {
        self.values.as_ref().map_or(class as f64, |values| values[class])
    }

    /// Whether every class stands for a number from 0 to 255, so that leakage models apply.
    pub fn is_byte(&self) -> bool {
        self.values.as_ref().is_some_and(|values| values.iter().all(|&value| value == f64::from(value as u8)))
    }

    /// The variables that a leakage model makes of a byte.
    pub fn model(&self, model: Model) -> Vec<Self> {
        let variable = |index| {
            let class = |class| Some(model.class(self.number(class) as u8, index).into());
            match model {
                Model::Bits => self.derive(&format!(".bit{index}"), 2, class),
                Model::Hw => {
                    Self { values: Some((0..9).map(f64::from).collect()), ..self.derive(".hw", 9, class) }
                }
                Model::Value => self.clone(),
            }
        };
        (0..model.variables()).map(variable).collect()
    }

    /// A class's name.
    pub fn class_name(&self, class: usize) -> String {
        self.class_names.get(class).cloned().unwrap_or_else(|| class.to_string())
    }

    /// One class against another, or against all the rest.
    pub fn against(&self, one: usize, other: Option<usize>) -> Self {
        let class_names =
            vec![self.class_name(one), other.map_or("the rest".to_owned(), |other| self.class_name(other))];
        let side = |class| {
            if class == one { Some(0) } else { other.is_none_or(|other| other == class).then_some(1) }
        };
        self.derive(&format!("={} vs {}", class_names[0], class_names[1]), 2, side).named(class_names)
    }

    pub(crate) fn named(self, class_names: impl Into<Arc<[String]>>) -> Self {
        Self { class_names: class_names.into(), ..self }
    }

    /// The traces that have a class.
    pub fn traces(&self) -> f64 {
        self.counts.iter().sum()
    }

    /// The classes that have a trace.
    pub fn occupied(&self) -> usize {
        self.counts.iter().filter(|&&count| count > 0.0).count()
    }

    /// The correlation of two variables' numbers over the first few thousand traces.
    pub fn correlation(&self, other: &Self) -> f64 {
        let rows = 0..self.partition.population.len().min(8192);
        let both = self
            .labels_of(rows.clone())
            .into_iter()
            .zip(other.labels_of(rows))
            .filter(|&(a, b)| a != LEFT_OUT && b != LEFT_OUT);
        let pairs: Vec<_> = both.map(|(a, b)| [self.number(a as usize), other.number(b as usize)]).collect();
        let means = [0, 1].map(|side| pairs.iter().map(|pair| pair[side]).sum::<f64>() / pairs.len() as f64);
        let scatter = |a: usize, b: usize| {
            pairs.iter().map(|pair| (pair[a] - means[a]) * (pair[b] - means[b])).sum::<f64>()
        };
        scatter(0, 1) / (scatter(0, 0) * scatter(1, 1)).sqrt()
    }

    /// Each class's finite samples in one column, from the first `rows` traces.
    pub fn samples_by_class(&self, set: &dyn TraceSet, column: usize, rows: usize) -> Result<Vec<Vec<f64>>> {
        let (rows, mut classes) = (0..rows.min(set.traces()), vec![Vec::new(); self.counts.len()]);
        for (label, &sample) in self
            .labels_of(rows.clone())
            .into_iter()
            .zip(&set.read(rows.clone(), column..column + 1)?.to_f64())
        {
            if label != LEFT_OUT && sample.is_finite() {
                classes[label as usize].push(sample);
            }
        }
        set.release(rows);
        Ok(classes)
    }

    /// The same variable, read off the partition of another that has the same classes.
    pub(crate) fn over(self, other: Self) -> Self {
        Self { partition: other.partition, map: other.map, members: other.members, ..self }
    }

    pub(crate) fn members(&self) -> &Members {
        self.members.get_or_init(|| {
            let largest = (0..self.counts.len()).max_by(|&a, &b| self.counts[a].total_cmp(&self.counts[b]));
            let rest = largest.filter(|_| !self.is_partial() && self.map.len() > 8);
            let mut groups = vec![Vec::new(); self.counts.len()];
            for ((member, &class), &count) in (0..).zip(&self.map).zip(&self.partition.counts) {
                if count > 0.0 && class != LEFT_OUT && Some(class as usize) != rest {
                    groups[class as usize].push(member);
                }
            }
            Members { groups, rest }
        })
    }

    /// Whether its classes are just those that are accumulated.
    pub(crate) fn is_its_partition(&self) -> bool {
        self.map.iter().copied().eq(0..self.counts.len() as u32)
    }

    /// Whether some of the population's traces have no class.
    pub(crate) fn is_partial(&self) -> bool {
        self.map.contains(&LEFT_OUT)
    }

    pub(crate) fn labels_of(&self, rows: Range<usize>) -> Vec<u32> {
        let mut labels = self.partition.labels(rows);
        if self.is_its_partition() {
            return labels;
        }
        labels
            .iter_mut()
            .for_each(|label| *label = self.map.get(*label as usize).copied().unwrap_or(LEFT_OUT));
        labels
    }

    /// Every row's class, or [`LEFT_OUT`].
    pub(crate) fn labels(&self) -> Vec<u32> {
        self.labels_of(0..self.partition.population.len())
    }

    /// The classes and the samples of the rows that take part.
    pub(crate) fn select(&self, column: &[f64]) -> (Vec<usize>, Vec<f64>) {
        self.labels()
            .into_iter()
            .zip(column)
            .filter(|&(label, _)| label != LEFT_OUT)
            .map(|(label, &sample)| (label as usize, sample))
            .unzip()
    }
}
