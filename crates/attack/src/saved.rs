//! The frame of a saved model: a safetensors file whose metadata give its format, kind and description.

use std::collections::HashMap;
use std::io::Write;
use std::path::Path;

use ndarray::{Array, Dimension};
use safetensors::SafeTensors;
use safetensors::tensor::{Dtype, TensorView};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sidelight_traces::{Error, write_whole};
use xxhash_rust::xxh64::Xxh64;

const FORMAT: u32 = 1;

/// Why a file is not the model that it should be.
pub type Failure = Box<dyn std::error::Error>;

fn checksum(description: &str, tensors: &[(String, TensorView)]) -> String {
    let (mut hash, mut sorted) = (Xxh64::new(0), Vec::from_iter(tensors));
    sorted.sort_by_key(|(name, _)| name);
    hash.update(description.as_bytes());
    for (name, tensor) in sorted {
        hash.update(name.as_bytes());
        hash.update(tensor.data());
    }
    format!("{:016x}", hash.digest())
}

/// A model's file, which is the same for the same model.
pub fn serialize(kind: &str, description: &impl Serialize, tensors: Vec<(String, TensorView)>) -> Vec<u8> {
    serialize_as(kind, FORMAT, description, tensors)
}

/// [`serialize`], for a kind that has reached a later format.
pub fn serialize_as(
    kind: &str,
    format: u32,
    description: &impl Serialize,
    tensors: Vec<(String, TensorView)>,
) -> Vec<u8> {
    let format = format.to_string();
    let description = serde_json::to_string(description).expect("plain data");
    let checksum = checksum(&description, &tensors);
    let metadata =
        [("format", format.as_str()), ("kind", kind), ("description", &description), ("checksum", &checksum)];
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

/// Writes a file whole, or not at all.
pub fn write(path: &Path, content: &[u8]) -> sidelight_traces::Result<()> {
    write_whole(path, |file| file.write_all(content).map_err(|cause| Error::file(path, cause)))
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
    Ok(description_up_to(file, kind, FORMAT)?.1)
}

/// The format and description of a file of this kind, and of a format up to `latest`.
pub fn description_up_to<T: DeserializeOwned>(
    file: &[u8],
    kind: &str,
    latest: u32,
) -> Result<(u32, T), Failure> {
    let metadata = metadata(file)?;
    let entry = |name| metadata.get(name).map_or("", String::as_str);
    let format = entry("format").parse().unwrap_or(0);
    if entry("kind") != kind || !(1..=latest).contains(&format) {
        return Err(format!("this version reads only {kind} files of format {latest} at most").into());
    }
    let tensors = SafeTensors::deserialize(file)?.tensors();
    if metadata.get("checksum").is_some_and(|stored| *stored != checksum(entry("description"), &tensors)) {
        return Err("it is damaged: its content does not match its checksum".into());
    }
    Ok((format, serde_json::from_str(entry("description"))?))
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
