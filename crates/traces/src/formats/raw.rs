//! Raw binary, whose type and length the user states.

use std::sync::Arc;

use super::Contents;
use crate::bytes::Bytes;
use crate::dense::{Dense, Element, product};
use crate::error::{invalid, refuse};
use crate::{Field, Options, Result, SampleType};

pub fn read(bytes: &Bytes, dtype: &str, options: &Options) -> Result<Contents> {
    let named =
        SampleType::ALL.iter().find(|known| known.name() == dtype).map(|&known| Element::new(known, false));
    let element = named.or_else(|| Element::parse(dtype)).ok_or_else(|| {
        invalid(format!(
            "--dtype {dtype} is not known: use int8, uint8, int16, float32 and so on, or >i2 for big-endian"
        ))
    })?;
    let body = bytes.tail(options.skip_bytes).map_err(|_| invalid("it is shorter than --skip-bytes"))?;
    let columns = options.length.unwrap_or(body.len() / element.size());
    let stride = product(&[columns, element.size()])?;
    if stride == 0 || body.len() % stride != 0 {
        refuse!("its {} bytes are no whole number of traces of {columns} {dtype} samples", body.len());
    }
    let traces = Dense::packed(&body, element, body.len() / stride, columns)?;
    Ok(Contents::of_traces("raw binary", Field::numbers("traces", Arc::new(traces)), Vec::new()))
}
