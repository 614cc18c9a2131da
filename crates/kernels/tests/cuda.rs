//! The GPU's sums of products against the processor's. Run with `--include-ignored` where there is a GPU.

use ndarray::{Array2, Array3};
use sidelight_kernels::cuda::Queue;
use sidelight_kernels::{CrossProducts, Processor, ProductRequest};
use sidelight_traces::Batch;

fn codes(traces: usize, samples: usize) -> Array2<u8> {
    let mixed = |index: usize| {
        (index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(31).wrapping_mul(0xbf58_476d_1ce4_e5b9)
    };
    Array2::from_shape_fn((traces, samples), |(trace, sample)| (mixed(trace * samples + sample) >> 57) as u8)
}

fn labels(traces: usize) -> Vec<u32> {
    // With three classes, label 3 leaves a row out, and class 1 is empty.
    codes(traces, 1).iter().map(|code| [0, 2, 2, 3][usize::from(code % 4)]).collect()
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn integer_sums_and_squares_are_exact_and_others_close() {
    let small = codes(1001, 300);
    macro_rules! typed {
        ($($type:ty),*) => { [$(Batch::from(small.mapv(|code| code as $type))),*] };
    }
    let sets =
        typed!(i8, u8, i16, u16, i32, u32, i64, u64, f32, f64).into_iter().chain([codes(70_000, 300).into()]);
    let windows = [[0..300, 0..300], [5..6, 5..6], [3..140, 100..300], [0..290, 299..300]];
    for (set, windows) in sets.zip(windows.into_iter().cycle()) {
        let labels = &labels(set.rows());
        let both = |centre: f64, scale: f64| {
            let centre: &Vec<f64> = &(0..300).map(|sample| centre + f64::from(sample % 3)).collect();
            let request = ProductRequest {
                windows: windows.clone(),
                centre,
                scale: &[scale; 300],
                labels,
                classes: 3,
                squares: true,
                precise: true,
            };
            [Processor::Cpu, Processor::Cuda]
                .map(|device| CrossProducts::compute(&set, &request, device).unwrap())
        };
        let [wanted, found] = both(64.0, 1.0);
        assert!(
            wanted.sums == found.sums && wanted.squares == found.squares,
            "{:?} {windows:?}",
            set.sample_type()
        );
        let [wanted, found] = both(63.4, 1.0 / 37.0);
        let close = |found: &Array3<f64>, wanted| {
            (found - wanted as &Array3<f64>).iter().all(|error| error.abs() < 1e-12 * set.rows() as f64)
        };
        assert!(
            close(&found.sums, &wanted.sums) && close(&found.squares, &wanted.squares),
            "{:?} {windows:?}",
            set.sample_type()
        );
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU, and fills it: run with --test-threads 1"]
fn sums_that_do_not_fit_are_tiled() {
    let (set, labels) = (Batch::from(codes(64, 6000)), &labels(64));
    let request = ProductRequest {
        windows: [0..6000, 0..6000],
        centre: &[64.0; 6000],
        scale: &[1.0; 6000],
        labels,
        classes: 3,
        squares: true,
        precise: true,
    };
    let wanted = CrossProducts::compute(&set, &request, Processor::Cuda).unwrap();
    // The sums take 887 MB. This leaves 256 to 512 MB.
    let (queue, mut taken) = (Queue::new().unwrap(), Vec::new());
    while let Ok(block) = queue.zeros::<u8>(256 << 20) {
        taken.push(block);
    }
    taken.pop();
    queue.wait().unwrap();
    let found = CrossProducts::compute(&set, &request, Processor::Cuda).unwrap();
    assert!(wanted.sums == found.sums && wanted.squares == found.squares);
}
