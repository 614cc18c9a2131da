//! The compressors of Zarr chunks. Most are HDF5's too, so its library undoes them.

use std::io::Read;

use rust_hdf5::format::messages::filter::{self, Filter, FilterPipeline};
use serde_json::Value;

use crate::Result;
use crate::bytes::Bytes;
use crate::error::{invalid, refuse};

#[derive(Clone, Copy)]
pub enum Codec {
    Hdf5(u16),
    Gzip,
    /// Four bytes at the end.
    Checksum,
}

impl Codec {
    pub fn named(name: &Value) -> Result<Self> {
        Ok(match name.as_str().unwrap_or_default().trim_start_matches("numcodecs.") {
            "blosc" => Self::Hdf5(filter::FILTER_BLOSC),
            "zstd" => Self::Hdf5(filter::FILTER_ZSTD),
            "zlib" => Self::Hdf5(filter::FILTER_DEFLATE),
            "gzip" => Self::Gzip,
            "crc32c" => Self::Checksum,
            _ => refuse!("the codec {name} is not supported; blosc, zstd, gzip and zlib are"),
        })
    }

    /// Undoes the codec, giving at most `limit` bytes.
    pub fn decode(self, stored: &Bytes, limit: usize) -> Result<Bytes> {
        match self {
            Self::Hdf5(id) => {
                let pipeline = FilterPipeline {
                    filters: vec![Filter { id, flags: 0, cd_values: Vec::new(), name: None }],
                };
                Ok(filter::reverse_filters_masked_bounded(&pipeline, stored, 0, limit)
                    .map_err(invalid)?
                    .into())
            }
            Self::Gzip => {
                let mut bytes = Vec::new();
                flate2::bufread::GzDecoder::new(&stored[..])
                    .take(limit as u64)
                    .read_to_end(&mut bytes)
                    .map_err(invalid)?;
                Ok(bytes.into())
            }
            Self::Checksum => stored.part(0, stored.len().saturating_sub(4)),
        }
    }
}
