//! A file that is opened again for each read, so that a folder of any size holds nothing open.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;

use super::join::shape;
use super::{Options, Source};
use crate::bytes::SMALLEST_MAPPING;
use crate::{Batch, Error, Result, SampleType, TraceSet};

pub(super) struct Reopened {
    path: PathBuf,
    shape: (usize, usize, SampleType),
    way: Way,
}

enum Way {
    /// The file's one trace lies at this offset just as it does in memory.
    At(usize),
    Parse(Box<Options>),
}

/// Where a file holds these very bytes.
fn place_of(bytes: &[u8], file: &[u8]) -> Option<usize> {
    let places = memchr::memmem::find_iter(file, &bytes[..bytes.len().min(16)]);
    places.take(16).find(|&place| file[place..].starts_with(bytes))
}

impl Reopened {
    pub fn new(source: &Source, file: &[u8], options: &Options) -> Result<Self> {
        let (rows, columns, sample_type) = shape(&source.traces);
        // Parsing a small file takes longer than reading it.
        let is_small =
            rows == 1 && (columns * sample_type.bytes()).max(file.len()) < SMALLEST_MAPPING as usize;
        let place = match is_small {
            true => place_of(source.traces.matrix()?.read(0..1, 0..columns)?.row_bytes(0), file),
            false => None,
        };
        let way = place.map_or_else(|| Way::Parse(Box::new(options.clone())), Way::At);
        Ok(Self { path: source.path.clone(), shape: (rows, columns, sample_type), way })
    }
}

impl TraceSet for Reopened {
    fn traces(&self) -> usize {
        self.shape.0
    }

    fn samples(&self) -> usize {
        self.shape.1
    }

    fn sample_type(&self) -> SampleType {
        self.shape.2
    }

    fn read(&self, rows: Range<usize>, samples: Range<usize>) -> Result<Batch<'_>> {
        match &self.way {
            Way::At(offset) => {
                let mut batch = Batch::zeros(self.sample_type(), rows.len(), samples.len());
                let start = offset + samples.start * self.sample_type().bytes();
                let read = File::open(&self.path).and_then(|mut file| {
                    file.seek(SeekFrom::Start(start as u64))?;
                    file.read_exact(batch.bytes_mut())
                });
                read.map(|()| batch).map_err(|cause| Error::file(&self.path, cause))
            }
            Way::Parse(options) => {
                let traces = Source::open_file(&self.path, options, true)?.0.traces;
                if shape(&traces) != self.shape {
                    return Err(Error::file(&self.path, "the file changed while it was being read"));
                }
                Ok(traces.matrix()?.read(rows, samples)?.into_owned())
            }
        }
    }
}
