//! JSON with its lists of floats set apart, so that curves reach NumPy without becoming text.

use std::io::{self, Write};

use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;
use serde::Serialize;
use serde_json::ser::{CompactFormatter, Formatter};

/// JSON in which `{"\u0000": N}` stands for the Nth curve.
pub struct Parted {
    text: String,
    curves: Vec<Vec<f64>>,
}

impl Parted {
    pub fn of(value: &impl Serialize) -> serde_json::Result<Self> {
        let (mut text, mut curves) = (Vec::new(), Vec::new());
        let parter = Parter { open: None, curves: &mut curves };
        value.serialize(&mut serde_json::Serializer::with_formatter(&mut text, parter))?;
        Ok(Self { text: String::from_utf8(text).expect("JSON is UTF-8"), curves })
    }

    pub fn for_python(self, py: Python<'_>) -> ForPython<'_> {
        (self.text, self.curves.into_iter().map(|curve| curve.into_pyarray(py)).collect())
    }
}

pub type ForPython<'py> = (String, Vec<Bound<'py, PyArray1<f64>>>);

struct Parter<'a> {
    /// The innermost list, held back for as long as it has only floats and nulls.
    open: Option<Vec<f64>>,
    curves: &'a mut Vec<Vec<f64>>,
}

impl Parter<'_> {
    /// Writes out what was held back, since something else follows it.
    fn give_up<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        let Some(values) = self.open.take() else { return Ok(()) };
        out.write_all(b"[")?;
        values.iter().try_for_each(|value| write!(out, "{},", serde_json::json!(value)))
    }

    fn hold(&mut self, value: f64) -> Option<io::Result<()>> {
        self.open.as_mut()?.push(value);
        Some(Ok(()))
    }
}

macro_rules! ends_a_curve {
    ($($method:ident($($value:ident: $type:ty)?)),*) => {
        $(fn $method<W: Write + ?Sized>(&mut self, out: &mut W $(, $value: $type)?) -> io::Result<()> {
            self.give_up(out)?;
            CompactFormatter.$method(out $(, $value)?)
        })*
    };
}

impl Formatter for Parter<'_> {
    ends_a_curve!(begin_object(), begin_string(), write_bool(value: bool));
    ends_a_curve!(write_u8(value: u8), write_u16(value: u16), write_u32(value: u32), write_u64(value: u64));
    ends_a_curve!(write_i8(value: i8), write_i16(value: i16), write_i32(value: i32), write_i64(value: i64));
    ends_a_curve!(write_u128(value: u128), write_i128(value: i128));

    fn write_null<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.hold(f64::NAN).unwrap_or_else(|| CompactFormatter.write_null(out))
    }

    fn write_f32<W: Write + ?Sized>(&mut self, out: &mut W, value: f32) -> io::Result<()> {
        self.hold(value.into()).unwrap_or_else(|| CompactFormatter.write_f32(out, value))
    }

    fn write_f64<W: Write + ?Sized>(&mut self, out: &mut W, value: f64) -> io::Result<()> {
        self.hold(value).unwrap_or_else(|| CompactFormatter.write_f64(out, value))
    }

    fn begin_array<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.give_up(out)?;
        self.open = Some(Vec::new());
        Ok(())
    }

    fn begin_array_value<W: Write + ?Sized>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        CompactFormatter.begin_array_value(out, first || self.open.is_some())
    }

    fn end_array<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        match self.open.take() {
            None => out.write_all(b"]"),
            Some(values) if values.is_empty() => out.write_all(b"[]"),
            Some(values) => {
                self.curves.push(values);
                write!(out, r#"{{"\u0000":{}}}"#, self.curves.len() - 1)
            }
        }
    }
}
