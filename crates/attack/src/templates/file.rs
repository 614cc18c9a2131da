//! Templates as a safetensors file of double-precision arrays. It holds no key.

use std::collections::HashMap;

use ndarray::{Array, ArrayViewD, Dimension, Ix1, Ix2};
use safetensors::SafeTensors;
use safetensors::tensor::{Dtype, TensorView};
use serde::{Deserialize, Serialize};
use sidelight_targets::{Model, Target};
use sidelight_traces::SampleAxis;

use super::{Lda, Templates};
use crate::Profiled;

/// The metadata's `kind` in a file of templates.
pub const KIND: &str = "templates";
const FORMAT: &str = "1";

type Failure = Box<dyn std::error::Error>;

#[derive(Serialize, Deserialize)]
struct Description {
    target: Target,
    model: Model,
    bytes: Vec<usize>,
    axis: SampleAxis,
    traces: usize,
    points: Vec<Vec<usize>>,
    snr: Vec<f64>,
    preprocessing: String,
}

fn metadata(file: &[u8]) -> Result<HashMap<String, String>, Failure> {
    let (_, header) =
        SafeTensors::read_metadata(file).map_err(|cause| format!("this is no saved model ({cause})"))?;
    Ok(header.metadata().clone().unwrap_or_default())
}

/// What a saved model says that it is.
pub fn saved_kind(file: &[u8]) -> Result<String, Failure> {
    Ok(metadata(file)?.remove("kind").ok_or("this safetensors file was not written by sidelight")?)
}

fn array<D: Dimension>(tensors: &SafeTensors, name: &str) -> Result<Array<f64, D>, Failure> {
    let tensor = tensors.tensor(name)?;
    let values: Vec<f64> =
        tensor.data().as_chunks().0.iter().map(|bytes| f64::from_le_bytes(*bytes)).collect();
    if tensor.dtype() != Dtype::F64 || !values.iter().all(|value| value.is_finite()) {
        return Err(format!("its {name} is not an array of finite doubles").into());
    }
    Ok(Array::from_shape_vec(tensor.shape(), values)?.into_dimensionality()?)
}

impl Templates {
    /// The file's content, which is the same for the same templates.
    pub fn to_bytes(&self) -> Vec<u8> {
        let Profiled { target, model, bytes, axis, mean, deviation } = self.profiled.clone();
        let mut arrays: Vec<(String, ArrayViewD<f64>)> = vec![
            ("mean".into(), ndarray::aview1(&mean).into_dyn()),
            ("deviation".into(), ndarray::aview1(&deviation).into_dyn()),
        ];
        for (byte, template) in bytes.iter().zip(&self.bytes) {
            arrays.push((format!("centre.{byte}"), template.centre.view().into_dyn()));
            arrays.push((format!("projection.{byte}"), template.projection.view().into_dyn()));
            arrays.push((format!("means.{byte}"), template.means.view().into_dyn()));
        }
        let data: Vec<Vec<u8>> = arrays
            .iter()
            .map(|(_, array)| array.iter().flat_map(|value| value.to_le_bytes()).collect())
            .collect();
        let tensors = arrays.iter().zip(&data).map(|((name, array), data)| {
            (name, TensorView::new(Dtype::F64, array.shape().to_vec(), data).expect("the data has the shape"))
        });
        let (traces, snr, preprocessing) = (self.traces, self.snr.clone(), self.preprocessing.clone());
        let points = self.bytes.iter().map(|template| template.points.clone()).collect();
        let description = Description { target, model, bytes, axis, traces, points, snr, preprocessing };
        let description = serde_json::to_string(&description).expect("plain data");
        let metadata = [("format", FORMAT), ("kind", KIND), ("description", &description)];
        let metadata = metadata.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let mut file = safetensors::serialize(tensors, Some(metadata.into())).expect("the tensors are valid");
        // The library writes the metadata in a hash map's order. Sorting the header keeps its length.
        let length = u64::from_le_bytes(*file.first_chunk().expect("a header was written")) as usize;
        let mut header: serde_json::Value =
            serde_json::from_slice(&file[8..8 + length]).expect("the header is JSON");
        header.sort_all_objects();
        let sorted = header.to_string();
        file[8..8 + sorted.len()].copy_from_slice(sorted.as_bytes());
        file
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote, and refuses anything inconsistent.
    pub fn from_bytes(file: &[u8]) -> Result<Self, Failure> {
        let metadata = metadata(file)?;
        let entry = |name| metadata.get(name).map_or("", String::as_str);
        if (entry("kind"), entry("format")) != (KIND, FORMAT) {
            return Err(format!(
                "these are no templates of format {FORMAT}, which is what this version reads"
            )
            .into());
        }
        let Description { target, model, bytes, axis, traces, points, snr, preprocessing } =
            serde_json::from_str(entry("description"))?;
        let tensors = SafeTensors::deserialize(file)?;
        let (mean, deviation) =
            (array::<Ix1>(&tensors, "mean")?.to_vec(), array::<Ix1>(&tensors, "deviation")?.to_vec());
        let template = |(byte, points): (&usize, Vec<usize>)| {
            let matrix = |name| array::<Ix2>(&tensors, &format!("{name}.{byte}"));
            let centre = array(&tensors, &format!("centre.{byte}"))?;
            Ok(Lda { points, centre, projection: matrix("projection")?, means: matrix("means")? })
        };
        let templates = bytes.iter().zip(points).map(template).collect::<Result<Vec<_>, Failure>>()?;
        let fits = |Lda { points, centre, projection, means }: &Lda| {
            points.is_sorted_by(|a, b| a < b)
                && points.last().is_some_and(|&last| last < mean.len())
                && (centre.len(), projection.nrows()) == (points.len(), points.len())
                && means.dim() == (model.classes(), projection.ncols())
        };
        let counts_agree =
            (templates.len(), snr.len(), deviation.len()) == (bytes.len(), bytes.len(), mean.len());
        if !(counts_agree && !bytes.is_empty() && axis.step > 0 && templates.iter().all(fits)) {
            return Err("the templates' arrays do not fit each other".into());
        }
        let profiled = Profiled { target, model, bytes, axis, mean, deviation };
        Ok(Self { profiled, traces, bytes: templates, snr, preprocessing })
    }
}
