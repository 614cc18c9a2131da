//! A simulation as a capture that any analysis can read.

use std::ops::Range;
use std::sync::Arc;

use ndarray::{Array2, s};
use rayon::prelude::*;
use sidelight_targets::aes::Block;
use sidelight_traces::{Batch, Capture, Field, Labels, SampleType, TraceSet};

use crate::device::require;
use crate::{Device, Inputs, Result, Simulation};

/// A capture holds 36 to 52 bytes of inputs for each trace, though none of its samples.
const MOST_CAPTURED_TRACES: usize = 200_000_000;

/// Some of a simulation's rows, made whenever they are read.
struct Rows {
    simulation: Arc<Simulation>,
    rows: Range<usize>,
}

impl TraceSet for Rows {
    fn traces(&self) -> usize {
        self.rows.len()
    }

    fn samples(&self) -> usize {
        self.simulation.device.samples
    }

    fn sample_type(&self) -> SampleType {
        self.simulation.sample_type()
    }

    fn read(&self, rows: Range<usize>, samples: Range<usize>) -> sidelight_traces::Result<Batch<'_>> {
        Ok(self.simulation.render(self.rows.start + rows.start..self.rows.start + rows.end, samples))
    }
}

impl Device {
    /// The whole campaign, with its plaintexts, ciphertexts, key and, unless all inputs are random, labels.
    pub fn capture(&self) -> Result<Capture<'static>> {
        Arc::new(Simulation::new(self)?).capture(0..self.traces)
    }
}

impl Simulation {
    /// Some of the campaign's rows as a capture of their own.
    pub fn capture(self: &Arc<Self>, rows: Range<usize>) -> Result<Capture<'static>> {
        let device = &self.device;
        require(
            rows.end <= device.traces,
            format!("the campaign has {} traces, not {}", device.traces, rows.end),
        )?;
        require(
            rows.len() <= MOST_CAPTURED_TRACES,
            format!("one capture holds at most {MOST_CAPTURED_TRACES} traces, not {}", rows.len()),
        )?;
        let each_row = || rows.clone().into_par_iter().with_min_len(4096);
        let (classes, plaintexts): (Vec<u32>, Vec<Block>) =
            each_row().map(|row| self.schedule.input(row)).map(|(group, text)| (group as u32, text)).unzip();
        let ciphertexts: Vec<Block> =
            each_row().zip(&plaintexts).map(|(row, &text)| self.cipher(row).encrypt(text)).collect();
        let one_key = !device.random_keys || rows.start >= device.traces - device.attack_traces;
        let keys = if one_key { vec![device.key.0] } else { each_row().map(|row| self.key(row)).collect() };
        let names = match device.inputs {
            Inputs::FixedVsRandom => Some(["fixed", "random"]),
            Inputs::FixedVsFixed => Some(["first", "second"]),
            Inputs::Random => None,
        };
        let labels = names.map(|names| Labels {
            name: "labels".to_owned(),
            classes,
            names: names.map(str::to_owned).into(),
            values: None,
        });
        Ok(Capture {
            labels: labels.into_iter().collect(),
            plaintext: Some(Array2::from(plaintexts)),
            ciphertext: Some(Array2::from(ciphertexts)),
            key: Some(Array2::from(keys)),
            ..Capture::new(Rows { simulation: Arc::clone(self), rows })
        })
    }
}

/// Bytes that are known of each trace, worked out whenever they are read.
struct Known {
    simulation: Arc<Simulation>,
    rows: Range<usize>,
    width: usize,
    fill: fn(&Simulation, usize, &mut [u8]),
}

impl TraceSet for Known {
    fn traces(&self) -> usize {
        self.rows.len()
    }

    fn samples(&self) -> usize {
        self.width
    }

    fn sample_type(&self) -> SampleType {
        SampleType::U8
    }

    fn read(&self, rows: Range<usize>, columns: Range<usize>) -> sidelight_traces::Result<Batch<'_>> {
        let mut bytes = vec![0; rows.len() * self.width];
        let each_row = bytes.par_chunks_mut(self.width).zip(rows.clone()).with_min_len(4096);
        each_row.for_each(|(out, row)| (self.fill)(&self.simulation, self.rows.start + row, out));
        let bytes = Array2::from_shape_vec((rows.len(), self.width), bytes).expect("every row was filled");
        Ok(bytes.slice_move(s![.., columns]).into())
    }
}

impl Simulation {
    /// The whole campaign for writing to a file. Unlike [`Self::capture`] it holds nothing for each
    /// trace, so it has no limit: the inputs and labels are fields, made as they are read.
    pub fn streamed(self: &Arc<Self>) -> Capture<'static> {
        let rows = 0..self.device.traces;
        let known = |name, width, fill| self.known(name, &rows, width, fill);
        let mut fields = vec![
            known("plaintext", 16, |device, row, out| out.copy_from_slice(&device.schedule.input(row).1)),
            known("ciphertext", 16, |device, row, out| {
                out.copy_from_slice(&device.cipher(row).encrypt(device.schedule.input(row).1));
            }),
            known("key", 16, |device, row, out| out.copy_from_slice(&device.key(row))),
        ];
        if self.device.inputs != Inputs::Random {
            fields
                .insert(0, known("labels", 1, |device, row, out| out[0] = device.schedule.group(row) as u8));
        }
        fields.extend(self.mask_field(&rows));
        Capture { fields, ..Capture::new(Rows { simulation: Arc::clone(self), rows }) }
    }

    /// The profiling and attack sets as ASCAD has them, with the first leaking byte's value as label.
    pub fn ascad(self: &Arc<Self>) -> Result<[Capture<'static>; 2]> {
        let device = &self.device;
        let (split, byte) =
            (device.traces - device.attack_traces, device.bytes.first().copied().unwrap_or(0));
        let part = |rows: Range<usize>| {
            let capture = self.capture(rows.clone())?;
            let labels = Labels {
                name: "labels".to_owned(),
                classes: rows.clone().into_par_iter().map(|row| self.values(row)[byte].into()).collect(),
                names: (0..256).map(|value| value.to_string()).collect(),
                values: Some((0..256).map(f64::from).collect()),
            };
            Ok(Capture {
                labels: vec![labels],
                fields: self.mask_field(&rows).into_iter().collect(),
                ..capture
            })
        };
        Ok([part(0..split)?, part(split..device.traces)?])
    }

    /// Byte 0's masks, then byte 1's, and so on.
    fn mask_field(self: &Arc<Self>, rows: &Range<usize>) -> Option<Field> {
        let fill = |simulation: &Self, row, out: &mut [u8]| {
            for (byte, masks) in out.chunks_mut(simulation.device.masks).enumerate() {
                simulation.masks(row, byte, masks);
            }
        };
        (self.device.masks > 0).then(|| self.known("masks", rows, 16 * self.device.masks, fill))
    }

    fn known(
        self: &Arc<Self>,
        name: &str,
        rows: &Range<usize>,
        width: usize,
        fill: fn(&Self, usize, &mut [u8]),
    ) -> Field {
        Field::numbers(
            name,
            Arc::new(Known { simulation: Arc::clone(self), rows: rows.clone(), width, fill }),
        )
    }
}
