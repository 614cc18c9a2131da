//! Taking a [`Snapshot`] during the one pass, from the sums that the tests use anyway.

use std::sync::{Arc, Mutex};

use ndarray::{Array1, Array2, Array3, Axis, s};
use sidelight_targets::{Public, PublicByte};
use sidelight_traces::SampleType;

use super::{Loads, Snapshot, Timing};
use crate::algebra::{bit_table, centred_bits, product};
use crate::variable::LEFT_OUT;
use crate::{
    Design, Error, Extent, Finding, Kind, Level, Needs, Points, Result, Statistic, Test, Tile, Variable,
    drift,
};

/// A snapshot that is being filled.
pub(crate) struct Keeping(Arc<Mutex<Snapshot>>);

/// Tests nothing, and copies one variable's sums out of each tile.
struct Copier {
    variable: Variable,
    order: usize,
    /// For a public byte: its index among the loads, and its bits less their means × its values.
    bits: Option<(usize, Array2<f64>)>,
    snapshot: Arc<Mutex<Snapshot>>,
}

impl Keeping {
    /// Adds to `tests` what fills a snapshot for tests up to `order`.
    pub fn start(design: &mut Design, order: usize, tests: &mut Vec<Box<dyn Test>>) -> Result<Self> {
        let (variable, samples) = (kept_variable(design)?, design.capture.traces.samples());
        let classes = variable.counts.len();
        let (loads, public) = loads(design, &variable);
        let snapshot = Arc::new(Mutex::new(Snapshot {
            variable: variable.name.clone(),
            classes: (0..classes).map(|class| variable.class_name(class)).collect(),
            counts: variable.counts.iter().map(|&count| count as u64).collect(),
            pivot: Array1::zeros(samples),
            sums: Array3::zeros((2 * order, classes, samples)),
            exact: None,
            extremes: Array2::zeros((2, samples)),
            loads,
            timing: Timing::default(),
        }));
        let copiers = public.into_iter().map(|(variable, bits)| (variable, 1, Some(bits)));
        tests.extend(copiers.chain([(variable, order, None)]).map(|(variable, order, bits)| {
            Box::new(Copier { variable, order, bits, snapshot: snapshot.clone() }) as Box<dyn Test>
        }));
        Ok(Self(snapshot))
    }

    /// The snapshot, once the pass is over and the tests that filled it are dropped.
    pub fn finish(self, sample_type: SampleType, findings: &[Finding]) -> Snapshot {
        let snapshot = Arc::into_inner(self.0).expect("the tests are dropped");
        let mut snapshot = snapshot.into_inner().expect("no test panicked");
        if sample_type.bytes() <= 2 {
            snapshot.make_exact();
        }
        if let Some(halves) = drift::between_halves(findings, &snapshot.variable, 1) {
            snapshot.timing = Timing::of_unmixed(snapshot.traces(), &halves.z);
        }
        snapshot.regroup(&snapshot.classes_with(&snapshot));
        snapshot
    }
}

fn kept_variable(design: &Design) -> Result<Variable> {
    let refuse = |advice: &str| {
        let most = Snapshot::MOST_CLASSES;
        Err(Error::Invalid(format!("a state holds one variable of up to {most} classes: {advice}")))
    };
    match (&design.groups[..], &design.capture.labels[..], &design.capture.plaintext) {
        // Two fixed plaintexts are numbered by their frequency, which another capture need not share.
        ([groups], [], Some(plaintext)) if groups.variable.class_name(1) != "random" => {
            let (variable, labels) = (&groups.variable, groups.variable.labels());
            let input = |group| {
                labels.iter().position(|&label| label == group).map(|row| plaintext.row(row).to_vec())
            };
            let swap = usize::from(input(0) > input(1));
            Ok(variable.derive("", 2, |group| Some(group ^ swap)).named(variable.class_names.clone()))
        }
        ([groups], ..) => Ok(groups.variable.clone()),
        (_, [labels], _) if labels.names.len() <= Snapshot::MOST_CLASSES => Ok(design.labelled(labels)),
        (_, [labels], _) => refuse(&format!("{} has {}", labels.name, labels.names.len())),
        (_, [], _) => refuse("give --labels"),
        _ => refuse("give --labels of one column"),
    }
}

type PublicBits = Vec<(Variable, (usize, Array2<f64>))>;

/// All but the products, and the public bytes that vary.
fn loads(design: &mut Design, variable: &Variable) -> (Option<Loads>, PublicBits) {
    design.public(Public::Plaintext);
    design.public(Public::Ciphertext);
    let bytes: Vec<PublicByte> = design.public.keys().copied().collect();
    if bytes.is_empty() {
        return (None, Vec::new());
    }
    let (bits, classes, labels) = (8 * bytes.len(), variable.counts.len(), variable.labels());
    let (mut scatter, mut ones) = (Array1::zeros(bits), Array2::zeros((classes, bits + 1)));
    ones.column_mut(bits).assign(&Array1::from(variable.counts.clone()));
    let (table, mut varying) = (bit_table(), Vec::new());
    for (index, (&byte, public)) in design.public.iter().enumerate() {
        let (own, mut by_class) = (8 * index..8 * index + 8, Array2::zeros((classes, 256)));
        for (&label, &value) in
            labels.iter().zip(design.inputs().column(byte).expect("the byte is a control"))
        {
            if label != LEFT_OUT {
                by_class[(label as usize, value.into())] += 1.0;
            }
        }
        ones.slice_mut(s![.., own.clone()]).assign(&product(by_class.view(), table.view()));
        if public.occupied() > 1 {
            let (centred, counts) = centred_bits(public);
            scatter.slice_mut(s![own]).assign(&(centred.pow2() * counts).sum_axis(Axis(0)));
            varying.push((public.clone(), (index, centred.reversed_axes())));
        }
    }
    let products = Array2::zeros((bits, design.capture.traces.samples()));
    (Some(Loads { bytes, products, scatter, ones }), varying)
}

impl Test for Copier {
    fn kind(&self) -> Kind {
        Kind { name: "snapshot", symbol: "", statistic: Statistic::Distance, extent: Extent::Trace }
    }

    fn variable(&self) -> &Variable {
        &self.variable
    }

    fn order(&self) -> usize {
        self.order
    }

    fn needs(&self) -> Needs<'_> {
        Needs::Sums(&self.variable, if self.bits.is_some() { 1 } else { 2 * self.order })
    }

    fn places(&self, _: usize) -> usize {
        0
    }

    fn scan(&self, tile: &Tile, _: Level) -> Option<Points> {
        let snapshot = || self.snapshot.lock().expect("no test panicked");
        let Some((index, bits)) = &self.bits else {
            tile.copy_into(&mut snapshot(), &self.variable);
            return None;
        };
        let products = product(bits.view(), tile.sums(&self.variable, 1)[0].view());
        let part = s![8 * index..8 * index + 8, tile.columns.clone()];
        snapshot().loads.as_mut()?.products.slice_mut(part).assign(&products);
        None
    }
}
