//! `simulate`: writes the traces of a synthetic device, and the truth about what leaks in them.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::CommandFactory;
use ndarray::Array2;
use serde::{Deserialize, Serialize};
pub use sidelight_simulate::{
    Device, Flaw, Inputs, Leak, Leakage, Noise, Planted, Round, Shares, Simulation, Source,
};
use sidelight_traces::{SampleType, write_whole};

use crate::data::{Data, check_not_input};
use crate::{Context, Error, Result};

/// The report draws this many samples of the first few traces.
const PREVIEW: (usize, usize) = (3, 100_000);

/// A ready-made device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Preset {
    /// A stand-in for ASCAD: 50,000 + 10,000 traces of a masked S-box output
    MaskedBenchmark,
    /// The same, with each trace delayed by 0 to 50 samples
    JitteredBenchmark,
}

// What to simulate, and where to write it.
#[allow(missing_docs)]
#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
#[serde(default)]
pub struct Simulate {
    /// The file to write: .npy (fields go beside it), .npz, .h5, .ets or .trs. Without it, only the truth is shown
    #[arg(short, long, value_name = "OUT")]
    pub output: Option<PathBuf>,
    /// A ready-made device, of which only the seed can be changed
    #[arg(long, value_enum, conflicts_with_all = flags_that_a_preset_fixes())]
    pub preset: Option<Preset>,
    /// A file of 256 numbers for --leakage table [default: a nonlinear stand-in]
    #[arg(long, value_name = "FILE", conflicts_with = "preset")]
    pub table: Option<PathBuf>,
    #[command(flatten)]
    pub device: Device,
}

fn flags_that_a_preset_fixes() -> Vec<clap::Id> {
    Device::command().get_arguments().map(|flag| flag.get_id().clone()).filter(|id| id != "seed").collect()
}

/// The result of [`simulate`], which is also saved beside the traces as their ground truth.
#[derive(Clone, Debug, Serialize)]
pub struct Simulated {
    /// The version of this result's layout.
    pub format: u32,
    /// The number of traces.
    pub traces: usize,
    /// The number of samples in each.
    pub samples: usize,
    /// The samples' type.
    pub dtype: SampleType,
    /// The noise's standard deviation in the samples' units.
    pub noise_deviation: f64,
    /// The `--target` whose value leaks.
    pub target: &'static str,
    /// Every run of samples that depends on the data.
    pub leaks: Vec<Leak>,
    /// The files written: first the traces, last this result.
    pub files: Vec<PathBuf>,
    /// What the user should know.
    pub notes: Vec<String>,
    /// The device in full, with any preset and table filled in.
    pub device: Device,
    /// What was asked for.
    pub run: Simulate,
    /// The first few traces.
    #[serde(skip)]
    pub preview: Array2<f64>,
}

/// Reads a small file of numbers in any trace format.
pub(crate) fn read_matrix(path: &Path, most_values: usize) -> Result<Array2<f64>> {
    let set = Data { traces: vec![path.to_owned()], ..Data::default() }.open()?.traces;
    let (rows, columns) = (set.traces(), set.samples());
    if rows.saturating_mul(columns) > most_values {
        let cause = format!("it holds {rows} × {columns} numbers, and at most {most_values} can be used");
        return Err(sidelight_traces::Error::file(path, cause).into());
    }
    Ok(set.read(0..rows, 0..columns)?.to_f64())
}

/// Reads one signal for each value of a byte.
pub(crate) fn read_table(path: &Path) -> Result<Vec<f64>> {
    let table: Vec<f64> = read_matrix(path, 256)?.iter().copied().collect();
    if table.len() < 256 {
        let cause = format!("a table needs 256 numbers, one for each byte value, not {}", table.len());
        return Err(sidelight_traces::Error::file(path, cause).into());
    }
    Ok(table)
}

/// Simulates the device that `run` describes.
pub fn simulate(run: &Simulate, context: &Context) -> Result<Simulated> {
    let seed = run.device.seed;
    let mut device = match run.preset {
        Some(Preset::MaskedBenchmark) => Device { seed, ..Device::masked_benchmark() },
        Some(Preset::JitteredBenchmark) => Device { seed, ..Device::jittered_benchmark() },
        None => run.device.clone(),
    };
    if let Some(path) = &run.table {
        device.table = read_table(path)?;
    }
    let simulation = Arc::new(Simulation::new(&device)?);
    let mut result = Simulated {
        format: 1,
        traces: device.traces,
        samples: device.samples,
        dtype: simulation.sample_type(),
        noise_deviation: simulation.noise_deviation(),
        target: simulation.target(),
        leaks: simulation.truth(),
        files: Vec::new(),
        notes: Vec::new(),
        preview: simulation
            .render(0..device.traces.min(PREVIEW.0), 0..device.samples.min(PREVIEW.1))
            .to_f64(),
        run: run.clone(),
        device,
    };
    if result.device.leakage == Leakage::Table && result.device.table.is_empty() {
        result.notes.push(
            "The table is a nonlinear stand-in, not a real circuit's toggle counts. --table takes your own."
                .into(),
        );
    }
    if let Some(path) = &run.output {
        write(path, &simulation, &mut result, context)?;
    }
    Ok(result)
}

fn write(path: &Path, simulation: &Arc<Simulation>, result: &mut Simulated, context: &Context) -> Result<()> {
    let mut truth = path.file_stem().unwrap_or_default().to_owned();
    truth.push("_truth.json");
    let truth = path.with_file_name(truth);
    for output in [path, &truth] {
        check_not_input(output, &result.run.table)?;
    }
    context.progress.start("Simulating", result.traces as u64);
    let advance = |rows| context.progress.advance(rows as u64);
    let written = if result.device.attack_traces == 0 {
        sidelight_traces::write(path, &simulation.streamed(), &advance)?
    } else if path
        .extension()
        .is_some_and(|end| end.eq_ignore_ascii_case("h5") || end.eq_ignore_ascii_case("hdf5"))
    {
        let [profiling, attack] = simulation.ascad()?;
        sidelight_traces::write_ascad(path, &profiling, &attack, &advance)?
    } else {
        return Err(Error::Request(format!(
            "{}: ASCAD's layout needs a name that ends in .h5",
            path.display()
        )));
    };
    result.notes.extend(written.notes);
    result.files = [written.files, vec![truth.clone()]].concat();
    let failed = |cause: String| sidelight_traces::Error::file(&truth, cause);
    let text = serde_json::to_vec(result).map_err(|cause| failed(cause.to_string()))?;
    Ok(write_whole(&truth, |file| file.write_all(&text).map_err(|cause| failed(cause.to_string())))?)
}
