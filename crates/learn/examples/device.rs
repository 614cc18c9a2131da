//! What the benchmarks and the kernels' compile check call:
//!
//! - `device compile` builds every CUDA kernel, with no GPU.
//! - `device train cpu|cuda NET BATCH TRACES TRIALS` prints the traces a second of that many trainings at once.
//! - `device products cpu|cuda pairs|covariance TRACES SAMPLES DTYPE` prints the seconds that the sums take.

use std::error::Error;
use std::time::Instant;

use ndarray::Array2;
use rand::RngExt;
use sidelight_kernels::{CrossProducts, Processor, ProductRequest, cuda};
use sidelight_learn::{Activation, CUDA_PROGRAM, Dataset, Examples, Recipe, Rows, Tuning, random, train};
use sidelight_traces::Batch;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

fn noise(traces: usize, samples: usize) -> Array2<i8> {
    let mut codes = Array2::zeros((traces, samples));
    random(0, "noise").fill(codes.as_slice_mut().expect("a new array is contiguous"));
    codes
}

/// The best of three runs, after one that loads the kernels.
fn seconds(mut work: impl FnMut() -> Outcome) -> Outcome<f64> {
    work()?;
    (0..3).try_fold(f64::INFINITY, |best, _| {
        let started = Instant::now();
        work().map(|()| best.min(started.elapsed().as_secs_f64()))
    })
}

/// Times whole trainings, with their set-up and with a tenth of the traces validated on after each epoch.
fn training(device: Processor, net: &str, batch: usize, traces: usize, trials: usize) -> Outcome<f64> {
    let (all, mut random) = (traces + traces / 10, random(0, "labels"));
    let rows = Rows::read(&Batch::from(noise(all, 700)), &(0..all).collect::<Vec<_>>())?;
    let labels: Vec<u8> = (0..all).map(|_| random.random()).collect();
    let data = Dataset::new(Examples::labelled(rows.into(), &labels, 256, device)?, 1.0 / 11.0, 0)?;
    let (epochs, tuning) =
        (if device == Processor::Cuda { 4 } else { 1 }, Tuning { shuffles: 3, ..Tuning::default() });
    let recipe = Recipe {
        net: net.parse()?,
        activation: Activation::Selu,
        batch,
        epochs,
        learning_rate: 1e-4,
        tuning,
        ..Recipe::default()
    };
    let time = seconds(|| {
        std::thread::scope(|scope| {
            let running: Vec<_> =
                (0..trials).map(|_| scope.spawn(|| train(&data, &recipe, &|_| {}))).collect();
            running
                .into_iter()
                .try_for_each(|trial| Ok(trial.join().expect("no training panics").map(drop)?))
        })
    })?;
    Ok((trials * epochs * traces) as f64 / time)
}

fn products(device: Processor, pairs: bool, traces: usize, samples: usize, dtype: &str) -> Outcome<f64> {
    let set: Batch = match (dtype, noise(traces, samples)) {
        ("int8", codes) => codes.into(),
        ("int16", codes) => codes.mapv(i16::from).into(),
        (_, codes) => codes.mapv(f32::from).into(),
    };
    let mut random = random(0, "labels");
    let labels: Vec<u32> = (0..traces).map(|_| random.random_range(0..2)).collect();
    let (centre, scale) = (&vec![-0.5; samples], &vec![1.0 / 74.0; samples]);
    let windows = [0..samples, 0..samples];
    let request = ProductRequest {
        windows,
        centre,
        scale,
        labels: &labels,
        classes: 2,
        squares: pairs,
        precise: !pairs,
    };
    // Freeing the sums is no part of making them.
    let mut results = Vec::new();
    seconds(|| Ok(CrossProducts::compute(&set, &request, device).map(|sums| results.push(sums))?))
}

fn main() -> Outcome {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let device = |name| if name == "cuda" { Processor::Cuda } else { Processor::Cpu };
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["compile"] => {
            for capability in [cuda::OLDEST_CAPABILITY, 90] {
                for program in [&CUDA_PROGRAM, &cuda::PRODUCTS] {
                    let code = String::from_utf8_lossy(&program.compile(capability)?).into_owned();
                    if let Some(name) =
                        program.names.iter().find(|name| !code.contains(&format!(".text.{name}\0")))
                    {
                        return Err(format!("the kernel {name} was not built").into());
                    }
                    println!("sm_{capability} {}", code.len());
                }
            }
        }
        ["train", on, net, batch, traces, trials] => {
            println!("{}", training(device(on), net, batch.parse()?, traces.parse()?, trials.parse()?)?)
        }
        ["products", on, kind, traces, samples, dtype] => {
            println!("{}", products(device(on), kind == "pairs", traces.parse()?, samples.parse()?, dtype)?)
        }
        _ => return Err("see the top of examples/device.rs for the arguments".into()),
    }
    Ok(())
}
