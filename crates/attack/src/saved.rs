//! The frame of a saved model: a safetensors file whose metadata give its format, kind and description.

use std::collections::HashMap;

use ndarray::{Array, Dimension};
use safetensors::SafeTensors;
use safetensors::tensor::{Dtype, TensorView};
use serde::Serialize;
use serde::de::DeserializeOwned;

const FORMAT: &str = "1";

/// Why a file is not the model that it should be.
pub type Failure = Box<dyn std::error::Error>;

/// A model's file, which is the same for the same model.
pub fn serialize(kind: &str, description: &impl Serialize, tensors: Vec<(String, TensorView)>) -> Vec<u8> {
    let description = serde_json::to_string(description).expect("plain data");
    let metadata = [("format", FORMAT), ("kind", kind), ("description", &description)];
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

fn metadata(file: &[u8]) -> Result<HashMap<String, String>, Failure> {
    let (_, header) = SafeTensors::read_metadata(file)
        .map_err(|cause| format!("this is no whole saved model ({cause})"))?;
    Ok(header.metadata().clone().unwrap_or_default())
}

/// What a saved model says that it is.
pub fn kind(file: &[u8]) -> Result<String, Failure> {
    Ok(metadata(file)?.remove("kind").ok_or("this safetensors file was not written by sidelight")?)
}

/// The description of a model, which must be of this kind and of the current format.
pub fn description<T: DeserializeOwned>(file: &[u8], kind: &str) -> Result<T, Failure> {
    let metadata = metadata(file)?;
    let entry = |name| metadata.get(name).map_or("", String::as_str);
    if (entry("kind"), entry("format")) != (kind, FORMAT) {
        return Err(format!("this version reads only {kind} files of format {FORMAT}").into());
    }
    Ok(serde_json::from_str(entry("description"))?)
}

/// One array, which must hold finite doubles.
pub fn doubles<D: Dimension>(tensors: &SafeTensors, name: &str) -> Result<Array<f64, D>, Failure> {
    let tensor = tensors.tensor(name)?;
    let values: Vec<f64> =
        tensor.data().as_chunks().0.iter().map(|bytes| f64::from_le_bytes(*bytes)).collect();
    if tensor.dtype() != Dtype::F64 || !values.iter().all(|value| value.is_finite()) {
        return Err(format!("its {name} is not an array of finite doubles").into());
    }
    Ok(Array::from_shape_vec(tensor.shape(), values)?.into_dimensionality()?)
}
