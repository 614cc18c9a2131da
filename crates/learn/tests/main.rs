//! One suite for both devices. The GPU's half is ignored unless asked for: `cargo test -- --include-ignored`.

/// Makes a test for each device from each function of a `Processor`.
macro_rules! on_both_devices {
    ($($test:ident),+) => {
        mod cpu {
            $(#[test]
            fn $test() {
                super::$test(sidelight_kernels::Processor::Cpu)
            })+
        }

        mod cuda {
            $(#[test]
            #[ignore = "needs an NVIDIA GPU"]
            fn $test() {
                super::$test(sidelight_kernels::Processor::Cuda)
            })+
        }
    };
}

mod agreement;
mod oracle;
mod training;

use std::sync::Arc;

use sidelight_learn::{Activation, Rows, Scaling};
use sidelight_traces::Batch;

fn rows_of<'a>(traces: impl Into<Batch<'a>>) -> Arc<Rows> {
    let traces = traces.into();
    Rows::read(&traces, &(0..traces.rows()).collect::<Vec<_>>()).unwrap().into()
}

fn unscaled(samples: usize) -> Scaling {
    Scaling { mean: vec![0.0; samples], deviation: vec![1.0; samples] }
}

/// ‖found − wanted‖ / ‖wanted‖.
fn relative_error(pairs: impl IntoIterator<Item = (f32, f32)>) -> f64 {
    let squares = |(error, size): (f64, f64), (found, wanted): (f32, f32)| {
        (error + f64::from(found - wanted).powi(2), size + f64::from(wanted).powi(2))
    };
    let (error, size) = pairs.into_iter().fold((0.0, 0.0), squares);
    (error / size.max(f64::MIN_POSITIVE)).sqrt()
}

/// Rounding to bfloat16 can tip a ReLU or a maximum, which moves that element's whole gradient.
fn gpu_gradient_limit(net: &str, activation: Activation) -> f64 {
    if net.contains("max") || activation == Activation::Relu { 2e-1 } else { 5e-2 }
}

/// Gathers every error against its limit, so that one run shows them all.
#[derive(Default)]
struct Errors(Vec<String>);

impl Errors {
    fn check(&mut self, what: String, error: f64, limit: f64) {
        println!("{what}: {error:.1e}");
        if error.is_nan() || error > limit {
            self.0.push(format!("{what}: {error:.1e} > {limit:.0e}"));
        }
    }

    fn finish(self) {
        assert!(self.0.is_empty(), "{}", self.0.join("\n"));
    }
}
