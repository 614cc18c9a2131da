//! Named arrays, which are loaded only when they are needed.

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use ndarray::Array2;

use crate::bytes::Bytes;
use crate::dense::{Dense, Element, product};
use crate::error::{invalid, refuse};
use crate::transposed::transposed;
use crate::views::{Repeated, Shared, joined, window};
use crate::{Batch, Result, SampleType};

/// A column of byte strings, packed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Strings {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Strings {
    /// Adds a row.
    pub fn push(&mut self, text: &[u8]) {
        self.bytes.extend_from_slice(text);
        self.ends.push(self.bytes.len());
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.ends.len()
    }

    /// One row.
    pub fn get(&self, row: usize) -> &[u8] {
        &self.bytes[row.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[row]]
    }

    /// Rows × bytes, filled with zeros to one length.
    pub(crate) fn padded(&self) -> Array2<u8> {
        let width = self.iter().map(<[u8]>::len).max().unwrap_or(0).max(1);
        Array2::from_shape_fn((self.rows(), width), |(row, at)| self.get(row).get(at).copied().unwrap_or(0))
    }

    /// Every row.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> + Clone {
        (0..self.rows()).map(|row| self.get(row))
    }
}

impl<T: AsRef<[u8]>> FromIterator<T> for Strings {
    fn from_iter<I: IntoIterator<Item = T>>(rows: I) -> Self {
        let mut strings = Self::default();
        rows.into_iter().for_each(|row| strings.push(row.as_ref()));
        strings
    }
}

/// What a field holds.
#[derive(Clone)]
pub enum Values {
    /// Rows × columns of numbers.
    Numbers(Shared),
    /// One string a row.
    Text(Arc<Strings>),
}

struct Lazy {
    load: Box<dyn Fn() -> Result<Values> + Send + Sync>,
    loaded: OnceLock<Values>,
}

/// A named matrix of numbers or column of text.
#[derive(Clone)]
pub struct Field {
    /// Its name, with `/` between the levels of a file that has them.
    pub name: String,
    /// The number of rows. A plain vector is one row.
    pub rows: usize,
    /// The number of values in a row.
    pub columns: usize,
    /// `None` for text, and for what cannot be read.
    pub sample_type: Option<SampleType>,
    /// The file's own shape for it.
    pub shape: Vec<usize>,
    stored: Arc<Lazy>,
    /// What is stored is columns × rows.
    flipped: bool,
    /// Every row is known to be the first.
    repeated: bool,
}

impl Field {
    pub(crate) fn lazy(
        name: &str,
        (rows, columns): (usize, usize),
        sample_type: Option<SampleType>,
        load: impl Fn() -> Result<Values> + Send + Sync + 'static,
    ) -> Self {
        let stored = Arc::new(Lazy { load: Box::new(load), loaded: OnceLock::new() });
        Self {
            name: name.to_owned(),
            rows,
            columns,
            sample_type,
            shape: vec![rows, columns],
            stored,
            flipped: false,
            repeated: false,
        }
    }

    /// A field of numbers.
    pub fn numbers(name: &str, values: Shared) -> Self {
        let (shape, sample_type) = ((values.traces(), values.samples()), values.sample_type());
        Self::lazy(name, shape, Some(sample_type), move || Ok(Values::Numbers(values.clone())))
    }

    /// A field of bytes for so many traces, from one row for each or one for all.
    pub fn of_blocks(name: &str, bytes: Array2<u8>, traces: usize) -> Self {
        let field = Self::numbers(name, Arc::new(Batch::from(bytes)));
        if field.rows == 1 { field.repeated(traces) } else { field }
    }

    /// A field of text.
    pub fn text(name: &str, values: Strings) -> Self {
        let values = Arc::new(values);
        Self::lazy(name, (values.rows(), 1), None, move || Ok(Values::Text(values.clone())))
    }

    /// Something that a file holds and we cannot read. It is an error only to ask for it.
    pub(crate) fn unreadable(name: &str, cause: impl ToString) -> Self {
        let cause = cause.to_string();
        Self::lazy(name, (0, 0), None, move || Err(invalid(&cause)))
    }

    /// An array of any rank, as its first axis × the rest. `load` is given the stored rows and columns.
    pub(crate) fn array(
        name: &str,
        shape: &[usize],
        column_major: bool,
        sample_type: SampleType,
        load: impl Fn(usize, usize) -> Result<Shared> + Send + Sync + 'static,
    ) -> Result<Self> {
        let (rows, columns) = matrix_shape(shape)?;
        let flipped = column_major && rows > 1 && columns > 1;
        let stored = if flipped { (columns, rows) } else { (rows, columns) };
        let load = move || load(stored.0, stored.1).map(Values::Numbers);
        Ok(Self {
            shape: shape.to_vec(),
            flipped,
            ..Self::lazy(name, (rows, columns), Some(sample_type), load)
        })
    }

    /// An array whose numbers follow each other with no gap.
    pub(crate) fn packed(
        name: &str,
        shape: &[usize],
        column_major: bool,
        element: Element,
        bytes: impl Fn() -> Result<Bytes> + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::array(name, shape, column_major, element.sample_type, move |rows, columns| {
            Ok(Arc::new(Dense::packed(&bytes()?, element, rows, columns)?))
        })
    }

    /// Loads the values, once.
    pub fn values(&self) -> Result<Values> {
        let stored = match self.stored.loaded.get() {
            Some(loaded) => loaded,
            None => {
                let loaded = (self.stored.load)()?;
                self.stored.loaded.get_or_init(|| loaded)
            }
        };
        Ok(match stored.clone() {
            Values::Numbers(numbers) if self.flipped => Values::Numbers(transposed(numbers)),
            other => other,
        })
    }

    /// Loads the values, which must be numbers.
    pub fn matrix(&self) -> Result<Shared> {
        match self.values()? {
            Values::Numbers(numbers) => Ok(numbers),
            Values::Text(_) => refuse!("`{}` holds text, not numbers", self.name),
        }
    }

    /// The same under another name.
    pub fn named(self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self }
    }

    /// Makes a failure to load name the file.
    pub(crate) fn in_file(self, path: &Path) -> Self {
        let (path, stored) = (path.to_owned(), self.stored.clone());
        let load = Box::new(move || (stored.load)().map_err(|error| error.in_file(&path)));
        Self { stored: Arc::new(Lazy { load, loaded: OnceLock::new() }), ..self }
    }

    /// Columns × rows. Text has one orientation only.
    pub fn transposed(self) -> Self {
        if self.sample_type.is_none() {
            return self;
        }
        Self { rows: self.columns, columns: self.rows, flipped: !self.flipped, repeated: false, ..self }
    }

    /// Some of the rows.
    pub fn select(self, rows: Range<usize>) -> Self {
        if rows.len() == self.rows {
            return self;
        }
        if self.repeated {
            return self.repeated(rows.len());
        }
        Self::lazy(&self.name.clone(), (rows.len(), self.columns), self.sample_type, move || {
            Ok(match self.values()? {
                Values::Numbers(numbers) => Values::Numbers(window(numbers, rows.clone(), 0..self.columns)),
                Values::Text(text) => Values::Text(Arc::new(rows.clone().map(|row| text.get(row)).collect())),
            })
        })
    }

    /// The first row, for each of `rows` traces.
    pub fn repeated(self, rows: usize) -> Self {
        let field = Self::lazy(&self.name.clone(), (rows, self.columns), self.sample_type, move || {
            Ok(match self.values()? {
                Values::Numbers(set) => Values::Numbers(Arc::new(Repeated { set, rows })),
                Values::Text(text) => {
                    Values::Text(Arc::new(std::iter::repeat_n(text.get(0), rows).collect()))
                }
            })
        });
        Self { repeated: true, ..field }
    }

    /// Whether this is one row that stands for all, so that there is no need to read the rest.
    pub fn is_repeated(&self) -> bool {
        self.repeated
    }

    /// One or more fields one after the other, if they are of one width and type.
    pub fn join(mut parts: Vec<Self>) -> Option<Self> {
        let first = parts.first()?.clone();
        if parts.iter().any(|part| (part.columns, part.sample_type) != (first.columns, first.sample_type)) {
            return None;
        }
        if parts.len() == 1 {
            return parts.pop();
        }
        let rows = parts.iter().map(|part| part.rows).sum();
        Some(Self::lazy(&first.name, (rows, first.columns), first.sample_type, move || {
            let (mut numbers, mut strings) = (Vec::new(), Strings::default());
            for part in &parts {
                match part.values()? {
                    Values::Numbers(values) => numbers.push(values),
                    Values::Text(text) => text.iter().for_each(|row| strings.push(row)),
                }
            }
            Ok(if numbers.is_empty() {
                Values::Text(Arc::new(strings))
            } else {
                Values::Numbers(joined(numbers))
            })
        }))
    }

    /// A copy in memory, which keeps no file open.
    pub(crate) fn detached(&self) -> Result<Self> {
        Ok(match self.values()? {
            Values::Numbers(numbers) => {
                Self::numbers(&self.name, Arc::new(numbers.read(0..self.rows, 0..self.columns)?.into_owned()))
            }
            Values::Text(text) => Self::text(&self.name, (*text).clone()),
        })
    }
}

/// Rows and columns for an array of any rank.
pub(crate) fn matrix_shape(shape: &[usize]) -> Result<(usize, usize)> {
    let count = product(shape)?;
    Ok(match shape {
        [] | [_] => (1, count),
        [rows, rest @ ..] => (*rows, product(rest)?),
    })
}
