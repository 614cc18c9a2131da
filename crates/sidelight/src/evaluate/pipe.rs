//! Raw traces from a running capture, each after one byte for its class unless a file holds the labels.

use std::io::BufRead;
use std::path::Path;

use sidelight_traces::{Batch, Field, Labels, Role, SampleType, read_fields, with_samples};

use super::{Run, TestName};
use crate::{Error, Result};

/// The most of a pipe that is held at once.
const BATCH_BYTES: usize = 16 << 20;

pub(super) struct Pipe<R> {
    input: R,
    sample_type: SampleType,
    samples: usize,
    schedule: Option<Labels>,
    /// Whether a trace's first byte may be more than 1.
    many_classes: bool,
    /// The batch that was read last, whose memory serves the next.
    held: Batch<'static>,
    read: usize,
}

impl<R: BufRead> Pipe<R> {
    pub fn new(input: R, run: &Run) -> Result<Self> {
        let data = &run.data;
        let sample_type = SampleType::ALL.iter().find(|known| Some(known.name()) == data.dtype.as_deref());
        let (Some(&sample_type), Some(samples @ 1..=100_000_000)) = (sample_type, data.length) else {
            return Err(Error::Request(
                "traces on stdin need --dtype, such as int16, and --length".to_owned(),
            ));
        };
        let texts = [&data.plaintext, &data.ciphertext, &data.key];
        if texts.iter().any(|text| text.as_ref().is_some_and(|text| text != "none"))
            || data.rows.is_some()
            || data.skip_bytes.is_some()
            || !data.versus.is_empty()
        {
            let flags = "--plaintext, --ciphertext, --key, --versus, --rows or --skip-bytes";
            return Err(Error::Request(format!(
                "traces on stdin come with labels alone, and take no {flags}"
            )));
        }
        let schedule = |name: &str| {
            let fields = read_fields(Path::new(name), Role::Labels, None, &mut Vec::new())?;
            // A flat array reads as one row.
            let upright = |field: Field| if field.rows == 1 { field.transposed() } else { field };
            let labels = fields
                .into_iter()
                .map(|field| upright(field).labels())
                .collect::<Result<Vec<_>, _>>()?
                .concat();
            let only = <[Labels; 1]>::try_from(labels).map(|[only]| only);
            only.map_err(|_| sidelight_traces::Error::file(name, "a pipe's labels must be one column"))
        };
        Ok(Self {
            input,
            sample_type,
            samples,
            schedule: data.labels.as_deref().map(schedule).transpose()?,
            many_classes: run.tests.contains(&TestName::Anova),
            held: Batch::zeros(sample_type, 0, samples),
            read: 0,
        })
    }

    /// The traces that are to come, or 0 if that is not known.
    pub fn scheduled(&self) -> usize {
        self.schedule.as_ref().map_or(0, |schedule| schedule.classes.len())
    }

    /// Reads one trace into a row of the batch, and gives its class. `None` if the pipe has ended.
    fn trace(&mut self, row: usize) -> std::io::Result<Option<u32>> {
        let Some(&first) = self.input.fill_buf()?.first() else { return Ok(None) };
        let class = match &self.schedule {
            Some(schedule) => schedule.classes.get(self.read).copied().ok_or("--labels has no more rows"),
            None if first < 2 || self.many_classes => Ok(first.into()),
            None => Err("its first byte must be its group, 0 or 1: check --dtype and --length"),
        };
        let class = class.map_err(std::io::Error::other)?;
        self.input.consume(usize::from(self.schedule.is_none()));
        let bytes = with_samples!(&mut self.held, values => {
            bytemuck::cast_slice_mut(values.row_mut(row).into_slice().expect("a new batch is contiguous"))
        });
        self.input.read_exact(bytes).map_err(|cause| match cause.kind() {
            std::io::ErrorKind::UnexpectedEof => {
                std::io::Error::other("it is cut short: check --dtype and --length")
            }
            _ => cause,
        })?;
        Ok(Some(class))
    }

    /// Up to `rows` traces. `None` if the pipe has ended.
    pub fn batch(&mut self, rows: usize) -> Result<Option<(Batch<'_>, Labels)>> {
        let rows = rows.min(BATCH_BYTES / (self.samples * self.sample_type.bytes())).max(1);
        if rows > self.held.rows() {
            self.held = Batch::zeros(self.sample_type, rows, self.samples);
        }
        let mut classes = Vec::new();
        while classes.len() < rows {
            let class = self.trace(classes.len());
            let failed =
                |cause| sidelight_traces::Error::file("stdin", format!("trace {}: {cause}", self.read));
            let Some(class) = class.map_err(failed)? else { break };
            classes.push(class);
            self.read += 1;
        }
        let batch = self.held.slice(0..classes.len(), 0..self.samples);
        let labels = match &self.schedule {
            _ if classes.is_empty() => return Ok(None),
            Some(Labels { names, .. }) => {
                Labels { name: "labels".to_owned(), classes, names: names.clone(), values: None }
            }
            None => Labels::from_numbers("labels", classes.into_iter().map(f64::from))?,
        };
        Ok(Some((batch, labels)))
    }
}
