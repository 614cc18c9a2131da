//! A simulation as a capture that any analysis can read.

use std::ops::Range;
use std::sync::Arc;

use ndarray::Array2;
use rayon::prelude::*;
use sidelight_targets::aes::Block;
use sidelight_traces::{Batch, Capture, Labels, SampleType, TraceSet};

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
