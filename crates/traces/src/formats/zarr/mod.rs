//! Zarr stores, versions 2 and 3, in a folder or a zip: JSON that describes each array, and a file for each chunk.

mod chunks;
mod codec;

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::Contents;
use super::archive::Archive;
use super::cell::Cell;
use crate::dense::{Element, product};
use crate::error::{invalid, refuse};
use crate::tiled::tiled;
use crate::views::Shared;
use crate::{Field, Result, SampleType};
use chunks::{Chunks, Shards};
use codec::Codec;

/// The files by which a folder is known as an array or a group.
pub const MARKERS: [&str; 3] = [".zarray", "zarr.json", ".zgroup"];

const DEEPEST: usize = 8;
const LARGEST_CHUNK: usize = 1 << 30;
/// Chunks that were never written hold the fill value, so no file bounds an array's size.
const MOST_CHUNKS: usize = 1 << 28;

pub fn read(archive: &Archive) -> Result<Contents> {
    let mut arrays = Vec::new();
    if !walk(archive, "", 0, &mut arrays)? {
        refuse!("this is a folder, and no Zarr store");
    }
    Ok(Contents::of("Zarr", arrays))
}

/// Lists the arrays in and below a folder. Says whether it belongs to the store.
fn walk(archive: &Archive, folder: &str, depth: usize, arrays: &mut Vec<Field>) -> Result<bool> {
    let Some(file) = MARKERS.iter().map(|marker| format!("{folder}{marker}")).find(|file| archive.has(file))
    else {
        return Ok(false);
    };
    let about: Value = serde_json::from_slice(&archive.fetch(&file)?)
        .map_err(|cause| invalid(format!("{file}: {cause}")))?;
    let name = folder.trim_end_matches('/');
    if about.get("shape").is_some() {
        arrays.push(
            array(archive, folder, &about)
                .unwrap_or_else(|cause| Field::unreadable(name, format!("{file}: {cause}"))),
        );
    } else if depth < DEEPEST {
        for child in archive.children(folder) {
            walk(archive, &format!("{folder}{child}/"), depth + 1, arrays)?;
        }
    }
    Ok(true)
}

/// A shape of one or two axes, as rows and columns.
fn plane(sizes: &Value) -> Result<[usize; 2]> {
    match Vec::<usize>::deserialize(sizes).map_err(invalid)?[..] {
        [columns] => Ok([1, columns]),
        [rows, columns] => Ok([rows, columns]),
        _ => refuse!("only arrays of one or two axes are supported"),
    }
}

fn chunk_shape(sizes: &Value) -> Result<[usize; 2]> {
    Some(plane(sizes)?).filter(|shape| !shape.contains(&0)).ok_or_else(|| invalid("a chunk cannot be empty"))
}

fn fill_value(value: &Value) -> f64 {
    let named = value.as_str().and_then(|name| name.parse().ok());
    value.as_f64().or(named).or(value.as_bool().map(f64::from)).unwrap_or(0.0)
}

fn array(archive: &Archive, folder: &str, about: &Value) -> Result<Field> {
    let shape = Vec::<usize>::deserialize(&about["shape"]).map_err(invalid)?;
    let mut chunks = Chunks {
        archive: archive.clone(),
        prefix: folder.to_owned(),
        separator: about["dimension_separator"].as_str().unwrap_or(".").to_owned(),
        is_vector: shape.len() == 1,
        shape: plane(&about["shape"])?,
        chunk: [1, 1],
        column_major: about["order"] == "F",
        element: Element::new(SampleType::U8, false),
        fill: fill_value(&about["fill_value"]),
        codecs: Vec::new(),
        shards: None,
        mapped: Vec::new(),
    };
    if about["zarr_format"] == 3 {
        version_3(&mut chunks, about)?
    } else {
        version_2(&mut chunks, about)?
    }
    let [height, width] = chunks.chunk;
    let count = product(&[chunks.shape[0].div_ceil(height), chunks.shape[1].div_ceil(width)])?;
    if product(&[height, width, chunks.element.size()])? > LARGEST_CHUNK || count > MOST_CHUNKS {
        refuse!("it has a chunk of more than {LARGEST_CHUNK} bytes, or more than {MOST_CHUNKS} chunks");
    }
    chunks.keep_mapped();
    let chunks = Arc::new(chunks);
    Field::array(folder.trim_end_matches('/'), &shape, false, chunks.element.sample_type, move |_, _| {
        chunks.check_presence()?;
        let set: Shared = chunks.clone();
        Ok(if chunks.is_in_place() { set } else { tiled(set, height, width) })
    })
}

fn version_2(chunks: &mut Chunks, about: &Value) -> Result<()> {
    let Cell::Number(element) = Cell::parse(about["dtype"].as_str().unwrap_or("records"))? else {
        refuse!("only arrays of numbers are supported");
    };
    (chunks.element, chunks.chunk) = (element, chunk_shape(&about["chunks"])?);
    let filters = about["filters"].as_array().into_iter().flatten();
    for codec in filters.chain([&about["compressor"]]).filter(|codec| !codec.is_null()) {
        chunks.codecs.push(Codec::named(&codec["id"])?);
    }
    Ok(())
}

fn version_3(chunks: &mut Chunks, about: &Value) -> Result<()> {
    let name = about["data_type"].as_str().unwrap_or_default();
    let known = SampleType::ALL.iter().find(|known| known.name() == name.replace("bool", "uint8"));
    let element =
        known.map(|&known| Element::new(known, false)).or(Element::parse("f2").filter(|_| name == "float16"));
    chunks.element = element.ok_or_else(|| invalid("only arrays of real numbers are supported"))?;
    chunks.chunk = chunk_shape(&about["chunk_grid"]["configuration"]["chunk_shape"])?;
    let keys = &about["chunk_key_encoding"];
    let is_default = keys["name"] != "v2";
    chunks.separator =
        keys["configuration"]["separator"].as_str().unwrap_or(if is_default { "/" } else { "." }).to_owned();
    if is_default {
        chunks.prefix += &format!("c{}", chunks.separator);
    }
    let mut codecs = &about["codecs"];
    if codecs[0]["name"] == "sharding_indexed" && codecs[1].is_null() {
        let sharding = &codecs[0]["configuration"];
        let (outer, inner) = (chunks.chunk, chunk_shape(&sharding["chunk_shape"])?);
        let grid = [0, 1].map(|axis| outer[axis] / inner[axis]);
        if product(&grid)? > MOST_CHUNKS
            || (0..2).any(|axis| outer[axis] == 0 || outer[axis] % inner[axis] != 0)
        {
            refuse!("its shards are no whole number of chunks");
        }
        let has_checksum = sharding["index_codecs"][1]["name"] == "crc32c";
        chunks.shards =
            Some(Shards { grid, index_first: sharding["index_location"] == "start", has_checksum });
        (chunks.chunk, codecs) = (inner, &sharding["codecs"]);
    }
    for codec in codecs.as_array().into_iter().flatten() {
        match codec["name"].as_str() {
            Some("bytes") => chunks.element.big_endian = codec["configuration"]["endian"] == "big",
            Some("transpose") => chunks.column_major ^= codec["configuration"]["order"][0] == 1,
            _ => chunks.codecs.push(Codec::named(&codec["name"])?),
        }
    }
    Ok(())
}
