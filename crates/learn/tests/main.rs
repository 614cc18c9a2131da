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

use sidelight_learn::{Comparison, Rows, Scaling};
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

    /// Every single value must be right, but for one rounding to bfloat16 where the GPU makes one, and for
    /// what single precision leaves, as a share of the output's greatest value.
    fn check_audit(&mut self, case: &str, audit: Vec<Comparison>) {
        for Comparison { name, found, wanted, is_rounded } in audit {
            let rounding = if is_rounded { 1.0 / 256.0 } else { 0.0 };
            let greatest = wanted.iter().fold(f32::MIN_POSITIVE, |most, value| value.abs().max(most));
            let excess = found.iter().zip(&wanted).map(|(found, wanted)| {
                ((found - wanted).abs() - rounding * wanted.abs()).clamp(0.0, f32::MAX).abs()
            });
            let worst = excess.max_by(f32::total_cmp).unwrap_or(0.0);
            // A step is a small difference of two parameters.
            let limit = if name == "Update moves" { 1e-3 } else { 1e-4 };
            self.check(format!("{case} {name}"), f64::from(worst / greatest), limit);
        }
    }

    fn finish(self) {
        assert!(self.0.is_empty(), "{}", self.0.join("\n"));
    }
}
