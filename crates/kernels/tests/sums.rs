use std::ops::Range;

use ndarray::{Array2, s};
use proptest::prelude::*;
use sidelight_kernels::{ClassSums, Grouping, InstructionSet, RunningSums, Shape, Sweep, spans, sweep};
use sidelight_traces::{Batch, SampleType};

/// A cheap seeded stream; the kernels care only that all bit patterns turn up.
pub fn scramble(seed: u64, index: usize) -> u64 {
    let mixed = (seed ^ index as u64).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9).rotate_left(27)
}

pub fn random_batch(kind: SampleType, rows: usize, columns: usize, seed: u64) -> Batch<'static> {
    let bits = Array2::from_shape_fn((rows, columns), |(row, column)| scramble(seed, row * columns + column));
    match kind {
        SampleType::I8 => bits.mapv(|bits| bits as i8).into(),
        SampleType::U8 => bits.mapv(|bits| bits as u8).into(),
        SampleType::I16 => bits.mapv(|bits| if bits % 7 == 0 { i16::MIN } else { bits as i16 }).into(),
        SampleType::U16 => bits.mapv(|bits| bits as u16).into(),
        SampleType::I32 => bits.mapv(|bits| bits as i32).into(),
        SampleType::U32 => bits.mapv(|bits| bits as u32).into(),
        SampleType::I64 => bits.mapv(|bits| bits as i64 >> 20).into(),
        SampleType::U64 => bits.mapv(|bits| bits >> 20).into(),
        SampleType::F32 => bits.mapv(|bits| 10_000.0 + f32::from(bits as i8) * 1e-3).into(),
        SampleType::F64 => bits.mapv(|bits| f64::from(bits as i32) * 1e-15).into(),
    }
}

/// One label in `classes + 1` leaves its row out.
fn random_labels(shapes: &[Shape], rows: usize, seed: u64) -> Vec<Vec<u32>> {
    let labels = |(index, shape): (usize, &Shape)| {
        (0..rows).map(|row| (scramble(!seed, row * 8 + index) % (shape.classes as u64 + 1)) as u32).collect()
    };
    shapes.iter().enumerate().map(labels).collect()
}

fn groupings(shapes: &[Shape], labels: &[Vec<u32>], rows: Range<usize>) -> Vec<Grouping> {
    shapes
        .iter()
        .zip(labels)
        .map(|(shape, labels)| Grouping::new(shape.classes, &labels[rows.clone()]))
        .collect()
}

fn check(sums: &ClassSums, batch: &Batch, shapes: &[Shape], labels: &[Vec<u32>]) {
    let (values, all) = (batch.to_f64(), 0..batch.columns());
    let deviations = &values - &ndarray::Array1::from(sums.pivot(all.clone()));
    for (variable, (shape, labels)) in shapes.iter().zip(labels).enumerate() {
        let compare = |found: &[f64], power: usize, member: &dyn Fn(usize) -> bool| {
            for (column, &found) in deviations.columns().into_iter().zip(found) {
                let terms = column
                    .iter()
                    .zip(labels)
                    .filter(|&(_, &label)| member(label as usize))
                    .map(|(x, _)| x.powi(power as i32));
                let scale: f64 = column.iter().map(|x| (2.0 * x.abs()).powi(power as i32)).sum();
                let tolerance =
                    if power <= 2 && batch.sample_type().bytes() <= 2 { 0.0 } else { 1e-11 * scale };
                let expected: f64 = terms.sum();
                assert!((found - expected).abs() <= tolerance, "power {power}: {found} is not {expected}");
            }
        };
        for power in 1..=shape.degree {
            for (class, found) in sums.sums(variable, power, all.clone()).outer_iter().enumerate() {
                assert_eq!(
                    sums.counts(variable)[class],
                    labels.iter().filter(|&&label| label as usize == class).count() as u64
                );
                compare(found.as_slice().unwrap(), power, &|label| label == class);
            }
            let classes = 0..shape.classes as u32;
            let groups = [classes.clone().step_by(2).collect(), Vec::new(), classes.rev().collect()];
            for (group, found) in
                groups.iter().zip(sums.grouped(variable, &groups, power, all.clone()).outer_iter())
            {
                compare(found.as_slice().unwrap(), power, &|label| group.contains(&(label as u32)));
            }
        }
        if shape.totals && sums.counts(variable).iter().any(|&count| count > 0) {
            compare(&sums.total(variable, 2, all.clone()), 2, &|label| label < shape.classes);
            let [low, high] = sums.extremes(variable, all.clone());
            for (index, column) in values.columns().into_iter().enumerate() {
                let kept = || {
                    column
                        .iter()
                        .zip(labels)
                        .filter(|&(_, &label)| (label as usize) < shape.classes)
                        .map(|(&x, _)| x)
                };
                assert_eq!(
                    (low[index], high[index]),
                    (kept().fold(f64::MAX, f64::min), kept().fold(f64::MIN, f64::max))
                );
            }
        }
    }
}

fn any_shapes() -> impl Strategy<Value = Vec<Shape>> {
    let degree = prop::sample::select(vec![1, 1, 2, 2, 4, 6, 16]);
    prop::collection::vec(
        (1..6usize, degree, any::<bool>()).prop_map(|(classes, degree, totals)| Shape {
            classes,
            degree,
            totals,
        }),
        1..5,
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn sums_match_a_naive_loop_for_any_batches_merges_and_instructions(
        kind in prop::sample::select(SampleType::ALL), shapes in any_shapes(),
        rows in 1..150usize, columns in 1..100usize, batch_rows in 1..80usize, seed: u64,
    ) {
        let wider = random_batch(kind, rows, columns + 3, seed);
        let (batch, labels) = (wider.slice(0..rows, 1..columns + 1), random_labels(&shapes, rows, seed));
        for set in InstructionSet::available() {
            let mut parts = [(); 2].map(|()| ClassSums::new(kind, columns, &shapes).with_instructions(set));
            for (index, span) in spans(0..rows, batch_rows).enumerate() {
                parts[index % 2].update(&batch.slice(span.clone(), 0..columns), &groupings(&shapes, &labels, span));
            }
            let [mut all, other] = parts;
            all.merge(&ClassSums::from_bytes(&other.to_bytes()).unwrap());
            check(&all, &batch, &shapes, &labels);
        }
    }
}

#[test]
fn many_variables_match_a_naive_loop() {
    let shape = |(classes, degree, totals)| Shape { classes, degree, totals };
    let shapes =
        [(3, 1, true), (2, 1, false), (40, 1, false), (7, 2, false), (1, 1, false), (1, 2, false)].map(shape);
    for (&kind, (rows, columns)) in
        SampleType::ALL.iter().flat_map(|kind| [(150, 45), (21, 550)].map(|size| (kind, size)))
    {
        let (batch, labels) = (random_batch(kind, rows, columns, 3), random_labels(&shapes, rows, 4));
        for set in InstructionSet::available() {
            let mut sums = ClassSums::new(kind, columns, &shapes).with_instructions(set);
            for span in spans(0..rows, 100) {
                sums.update(&batch.slice(span.clone(), 0..columns), &groupings(&shapes, &labels, span));
            }
            check(&sums, &batch, &shapes, &labels);
        }
    }
}

#[test]
fn many_float32_variables_lose_a_ten_millionth_of_the_spread() {
    let shapes = [Shape { classes: 5, degree: 1, totals: false }; 3];
    let (rows, columns) = (9000, 33);
    // Every bit of the mantissa is in use, and the odd columns have a large offset.
    let sample = |(row, column): (usize, usize)| {
        (scramble(9, row * columns + column) as i32) as f32 * 1e-9 + (column % 2 * 5000) as f32
    };
    let (batch, labels) =
        (Batch::from(Array2::from_shape_fn((rows, columns), sample)), random_labels(&shapes, rows, 2));
    let mut sums = ClassSums::new(SampleType::F32, columns, &shapes);
    sums.update(&batch, &groupings(&shapes, &labels, 0..rows));
    let mut errors = -sums.sums(2, 1, 0..columns);
    let deviations = batch.to_f64() - ndarray::Array1::from(sums.pivot(0..columns));
    for (row, &label) in deviations.outer_iter().zip(&labels[2]).filter(|&(_, &label)| label < 5) {
        errors.row_mut(label as usize).scaled_add(1.0, &row);
    }
    // In standard errors of a class's sum, since the samples' deviation is 1.24.
    let worst = errors.fold(0.0, |worst, error| error.abs().max(worst)) / (1.24 * (rows as f64 / 6.0).sqrt());
    assert!(worst < 1e-6, "{worst}");
}

#[test]
fn full_range_samples_do_not_overflow_in_billions_of_rows() {
    let shapes =
        [Shape { classes: 2, degree: 2, totals: true }, Shape { classes: 2, degree: 1, totals: true }];
    let rows = Grouping::MAX_ROWS;
    let edge = |(row, column): (usize, usize)| column == 0 || row % 4 == 0;
    let batches: [Batch; 4] = [
        Array2::from_shape_fn((rows, 2), |at| if edge(at) { i16::MIN } else { i16::MAX }).into(),
        Array2::from_shape_fn((rows, 2), |at| if edge(at) { 0 } else { u16::MAX }).into(),
        Array2::from_shape_fn((rows, 2), |at| if edge(at) { i8::MIN } else { i8::MAX }).into(),
        Array2::from_shape_fn((rows, 2), |at| if edge(at) { 0 } else { u8::MAX }).into(),
    ];
    let grouped = groupings(&shapes, &[vec![0; rows], vec![0; rows]], 0..rows);
    for (batch, set) in
        batches.iter().flat_map(|batch| InstructionSet::available().into_iter().map(move |set| (batch, set)))
    {
        let mut sums = ClassSums::new(batch.sample_type(), 2, &shapes).with_instructions(set);
        (0..8).for_each(|_| sums.update(batch, &grouped));
        (0..16).for_each(|_| sums.merge(&ClassSums::from_bytes(&sums.to_bytes()).unwrap()));
        assert_eq!(sums.counts(0), [1 << 34, 0]);
        let deviations = batch.to_f64() - ndarray::Array1::from(sums.pivot(0..2));
        for (variable, power) in [(0, 1), (0, 2), (1, 1), (1, 2)] {
            let expected = deviations.powi(power).sum_axis(ndarray::Axis(0)) * f64::from(1 << 19);
            assert_eq!(sums.total(variable, power as usize, 0..2), expected.to_vec());
        }
    }
}

#[test]
fn groups_of_classes_stay_exact_past_what_one_lane_holds() {
    let (shapes, rows) = ([Shape { classes: 6, degree: 2, totals: true }], 200_000);
    // The first class outgrows its lanes, and the others do so only together.
    let labels = [(0..rows as u32).map(|row| (row % 9).saturating_sub(3)).collect::<Vec<_>>()];
    let sample = |(row, column)| if column == 0 || row % 50 > 0 { i16::MIN } else { i16::MAX };
    let batch = Batch::from(Array2::from_shape_fn((rows, 2), sample));
    let mut sums = ClassSums::new(SampleType::I16, 2, &shapes);
    for span in spans(0..rows, Grouping::MAX_ROWS) {
        sums.update(&batch.slice(span.clone(), 0..2), &groupings(&shapes, &labels, span));
    }
    check(&sums, &batch, &shapes, &labels);
}

#[test]
fn running_sums_match_a_naive_loop_for_any_batches_threads_and_saves() {
    let shape = |(classes, degree, totals)| Shape { classes, degree, totals };
    let many = [(40, 1, true), (256, 1, false), (256, 1, false), (256, 1, false)].map(shape);
    let few = [shape((2, 4, true))];
    for (shapes, kind, rows, columns, batch_rows) in [
        (&few[..], SampleType::I16, 3000, 70, 1300),
        (&few[..], SampleType::F32, 40, 20_000, 7),
        (&many[..], SampleType::U8, 130, 700, 30),
        (&many[..], SampleType::F64, 4500, 3, 100),
    ] {
        let (batch, labels) = (random_batch(kind, rows, columns, 6), random_labels(shapes, rows, 6));
        let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
        let mut parts = [(); 2].map(|()| RunningSums::new(kind, columns, shapes));
        for (index, span) in spans(0..rows, batch_rows).enumerate() {
            let labels = |variable: usize, rows: Range<usize>| labels[variable][span.clone()][rows].to_vec();
            pool.install(|| {
                parts[usize::from(index == 1)].update(&batch.slice(span.clone(), 0..columns), &labels)
            });
        }
        let mut all = RunningSums::from_bytes(&parts[0].to_bytes()).unwrap();
        all.merge(&parts[1]);
        assert_eq!(
            all.rows(),
            labels[0].iter().filter(|&&label| (label as usize) < shapes[0].classes).count() as u64
        );
        check(&ClassSums::from_bytes(&all.to_bytes()).unwrap(), &batch, shapes, &labels);
    }
}

#[test]
fn exact_running_sums_read_the_same_for_any_batches() {
    let (shapes, batch) =
        ([Shape { classes: 2, degree: 4, totals: true }], random_batch(SampleType::U16, 90, 40, 8));
    let labels = random_labels(&shapes, 90, 8).remove(0);
    let [whole, parts] = [90, 7].map(|rows| {
        let mut sums = RunningSums::new(SampleType::U16, 40, &shapes);
        for span in spans(0..90, rows) {
            sums.update(&batch.slice(span.clone(), 0..40), &|_, rows| labels[span.clone()][rows].to_vec());
        }
        [1, 2].map(|power| sums.strips()[0].1.sums(0, power, 0..40))
    });
    assert_eq!(whole, parts);
}

#[test]
fn saved_sums_that_are_cut_or_changed_are_refused() {
    let shapes = [Shape { classes: 2, degree: 4, totals: true }];
    let mut sums = ClassSums::new(SampleType::I16, 3, &shapes);
    sums.update(
        &random_batch(SampleType::I16, 9, 3, 1),
        &groupings(&shapes, &random_labels(&shapes, 9, 1), 0..9),
    );
    let bytes = sums.to_bytes();
    for at in 0..bytes.len() {
        let mut changed = bytes.clone();
        changed[at] ^= 4;
        assert!(ClassSums::from_bytes(&bytes[..at]).is_err() && ClassSums::from_bytes(&changed).is_err());
    }
}

struct Collect(SampleType, Vec<Shape>, Vec<Vec<u32>>);

impl Sweep for Collect {
    type State = ClassSums;
    type Block = Vec<Grouping>;
    type Output = (Range<usize>, ClassSums);

    fn bytes_per_column(&self) -> usize {
        self.1.iter().map(|shape| shape.bytes_per_column(self.0, 0)).sum()
    }
    fn classes(&self) -> usize {
        self.1[0].classes
    }
    fn start(&self, columns: Range<usize>) -> ClassSums {
        ClassSums::new(self.0, columns.len(), &self.1)
    }
    fn prepare(&self, rows: Range<usize>) -> Vec<Grouping> {
        groupings(&self.1, &self.2, rows)
    }
    fn update(&self, state: &mut ClassSums, block: &Vec<Grouping>, batch: &Batch) {
        state.update(batch, block);
    }
    fn merge(&self, state: &mut ClassSums, later: ClassSums) {
        state.merge(&later);
    }
    fn finish(&self, columns: Range<usize>, state: ClassSums) -> Self::Output {
        (columns, state)
    }
}

#[test]
fn the_driver_gives_the_same_sums_for_any_threads_and_budget() {
    for (rows, columns, classes, memory) in [
        (3000, 70, 2, 1 << 30),
        (3000, 70, 2, 20_000),
        (200, 1300, 9, 1 << 30),
        (700, 150, 9, 30_000),
        (60, 1500, 256, 1 << 30),
    ] {
        let shapes = vec![Shape { classes, degree: 2, totals: true }];
        let batch = random_batch(SampleType::I16, rows, columns, 5);
        let job = Collect(SampleType::I16, shapes.clone(), random_labels(&shapes, rows, 5));
        for threads in [1, 3] {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            let mut next = 0;
            for (window, sums) in pool.install(|| sweep(&batch, &job, memory, &|_| ())).unwrap() {
                assert_eq!(std::mem::replace(&mut next, window.end), window.start);
                assert!(window.len() * job.bytes_per_column() <= memory);
                check(&sums, &batch.slice(0..rows, window.clone()), &shapes, &job.2);
                let part = 1..window.len();
                assert_eq!(
                    sums.sums(0, 2, part.clone()),
                    sums.sums(0, 2, 0..window.len()).slice(s![.., part])
                );
            }
            assert_eq!(next, columns);
        }
        assert!(sweep(&batch, &job, 1000, &|_| ()).err().unwrap().to_string().contains("--memory"));
    }
}
