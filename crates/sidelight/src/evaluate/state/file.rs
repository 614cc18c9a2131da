//! A state as bytes: a safetensors file.
//!
//! Format 1 holds two groups' sums. Format 2 holds any number of classes, exact sums, public loads and the run.

use std::io::Read;
use std::path::Path;

use ndarray::{Array3, ArrayViewD};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};
use sidelight_attack::saved::{self, Failure};
use sidelight_detect::methods::Moment;
use sidelight_detect::{Loads, Snapshot, Timing};
use sidelight_targets::PublicByte;
use xxhash_rust::xxh64::xxh64;

use super::summed::{About, Summed};
use super::{History, State};
use crate::data::Data;
use crate::evaluate::{Orders, Run};
use crate::{Context, Error, Result};

const KIND: &str = "state";
const FORMAT: u32 = 2;
const DAMAGED: &str = "this state is damaged";

#[derive(Serialize, Deserialize)]
struct Description {
    run: Run,
    history: History,
    summed: Option<(About, Classes)>,
}

/// What a snapshot holds beside its arrays.
#[derive(Serialize, Deserialize)]
struct Classes {
    variable: String,
    labels: Vec<String>,
    counts: Vec<u64>,
    public_bytes: Option<Vec<PublicByte>>,
    timing: Timing,
}

#[derive(Deserialize)]
struct FirstFormat {
    variable: String,
    labels: Vec<String>,
    sequential: bool,
    interleaved: bool,
    #[serde(flatten)]
    about: About,
}

impl State {
    /// The state and its run, with no path or key. Traces that wait in its buffer are summed first.
    pub fn to_bytes(&mut self) -> Result<Vec<u8>> {
        self.flush(&Context::default())?;
        let (mut parts, mut summed) = (Vec::new(), None);
        if let Some(Summed { about, snapshot }) = &mut self.summed {
            snapshot.settle();
            let mut add = |name, array: ArrayViewD<f64>| {
                let bytes: Vec<_> = array.iter().flat_map(|value| value.to_le_bytes()).collect();
                parts.push((name, Dtype::F64, array.shape().to_vec(), bytes));
            };
            add("pivot", snapshot.pivot.view().into_dyn());
            add("sums", snapshot.sums.view().into_dyn());
            add("extremes", snapshot.extremes.view().into_dyn());
            if let Some(loads) = &snapshot.loads {
                add("products", loads.products.view().into_dyn());
                add("scatter", loads.scatter.view().into_dyn());
                add("ones", loads.ones.view().into_dyn());
            }
            if let Some(exact) = &snapshot.exact {
                let bytes = exact.iter().flat_map(|sum| sum.to_le_bytes()).collect();
                parts.push(("exact", Dtype::U8, [exact.shape(), &[16]].concat(), bytes));
            }
            let classes = Classes {
                variable: snapshot.variable.clone(),
                labels: snapshot.classes.clone(),
                counts: snapshot.counts.clone(),
                public_bytes: snapshot.loads.as_ref().map(|loads| loads.bytes.clone()),
                timing: snapshot.timing.clone(),
            };
            summed = Some((about.clone(), classes));
        }
        let Data { samples, preprocess, .. } = self.run.data.clone();
        let data = Data { samples, preprocess, ..Data::default() };
        let run = Run { data, save_state: None, resume: None, ..self.run.clone() };
        let description = Description { run, history: self.history.clone(), summed };
        let tensors = parts.iter().map(|(name, kind, shape, bytes)| {
            (
                name.to_string(),
                TensorView::new(*kind, shape.clone(), bytes).expect("the bytes are the array's"),
            )
        });
        Ok(saved::serialize_as(KIND, FORMAT, &description, tensors.collect()))
    }

    /// Reads what [`Self::to_bytes`] or [`Self::save`] wrote, in this version or an earlier one.
    pub fn from_bytes(file: &[u8]) -> Result<Self> {
        read(file).map_err(|cause| Error::Request(cause.to_string()))
    }

    /// Writes the state to a file, whole or not at all.
    pub fn save(&mut self, path: &Path) -> Result<()> {
        Ok(saved::write(path, &self.to_bytes()?)?)
    }

    /// Whether a file starts as states do, which no file of traces does.
    pub(in crate::evaluate) fn is_saved_at(path: &Path) -> bool {
        let mut start = [0; 22];
        path.is_file()
            && std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
            && start.ends_with(br#"{"__metadata__"#)
    }

    /// Reads a saved state.
    pub fn load(path: &Path) -> Result<Self> {
        let state = std::fs::read(path).map_err(Failure::from).and_then(|file| read(&file));
        Ok(state.map_err(|cause| sidelight_traces::Error::file(path, cause))?)
    }
}

fn read(file: &[u8]) -> Result<State, Failure> {
    let (format, description) = saved::description_up_to::<serde_json::Value>(file, KIND, FORMAT)?;
    let tensors = SafeTensors::deserialize(file)?;
    let Description { mut run, history, summed } = if format == 1 {
        let (first, counts, checksum): (FirstFormat, Vec<u64>, u64) = serde_json::from_value(description)?;
        let hash = |hash, name| tensors.tensor(name).map(|tensor| xxh64(tensor.data(), hash));
        if ["pivot", "sums", "extremes"].into_iter().try_fold(0, hash)? != checksum {
            return Err(DAMAGED.into());
        }
        let FirstFormat { variable, labels, sequential, interleaved, about } = first;
        let unmixed = counts.iter().fold(0u64, |all, &count| all.saturating_add(count));
        let timing = if interleaved { Timing::default() } else { Timing::of_unmixed(unmixed, &[]) };
        Description {
            run: Run::default(),
            history: History { looked: true, sequential, ..History::default() },
            summed: Some((about, Classes { variable, labels, counts, public_bytes: None, timing })),
        }
    } else {
        serde_json::from_value(description)?
    };
    let summed = summed.map(|(about, classes)| sums(about, classes, &tensors)).transpose()?;
    if let (1, Some(summed)) = (format, &summed) {
        run.order = Some(Orders(1..=summed.snapshot.order()));
    }
    Ok(State { history, summed, ..State::new(&run)? })
}

fn sums(about: About, classes: Classes, tensors: &SafeTensors) -> Result<Summed, Failure> {
    let Classes { variable, labels, counts, public_bytes, timing } = classes;
    let pivot: ndarray::Array1<f64> = saved::doubles(tensors, "pivot")?;
    let (samples, classes) = (pivot.len(), counts.len());
    let exact = tensors.tensor("exact").ok().map(|tensor| {
        let sums = tensor.data().as_chunks().0.iter().map(|bytes| i128::from_le_bytes(*bytes));
        Array3::from_shape_vec((2, classes, samples), sums.collect())
    });
    let loads = public_bytes.map(|bytes| -> Result<_, Failure> {
        Ok(Loads {
            bytes,
            products: saved::doubles(tensors, "products")?,
            scatter: saved::doubles(tensors, "scatter")?,
            ones: saved::doubles(tensors, "ones")?,
        })
    });
    let snapshot = Snapshot {
        variable,
        classes: labels,
        counts,
        pivot,
        sums: saved::doubles(tensors, "sums")?,
        exact: exact.transpose()?,
        extremes: saved::doubles(tensors, "extremes")?,
        loads: loads.transpose()?,
        timing,
    };
    let loads_fit = |loads: &Loads| {
        let bits = 8 * loads.bytes.len();
        (loads.products.dim(), loads.scatter.len(), loads.ones.dim())
            == ((bits, samples), bits, (classes, bits + 1))
    };
    let is_sound = snapshot.sums.dim() == (2 * snapshot.order(), classes, samples)
        && snapshot.extremes.dim() == (2, samples)
        && (1..=Moment::MAX_ORDER).contains(&snapshot.order())
        && snapshot.loads.iter().all(loads_fit)
        && [0, samples].contains(&snapshot.timing.drift.len())
        && snapshot.classes_with(&snapshot).len() == classes
        && snapshot.classes.len() == classes
        && snapshot.exact.iter().flatten().all(|sum| sum.unsigned_abs() < 1 << 96)
        && snapshot.counts.iter().all(|&count| count < 1 << 48)
        && snapshot.traces() > 0
        && samples > 0
        && (1..1 << 32).contains(&about.axis.step)
        && about.axis.first < 1 << 48;
    if is_sound { Ok(Summed { about, snapshot }) } else { Err(DAMAGED.into()) }
}
