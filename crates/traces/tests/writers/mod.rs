//! What is written reads back, and a failure leaves nothing.

use std::ops::Range;
use std::sync::Arc;

use ndarray::Array2;
use sidelight_traces::{
    Batch, Capture, Error, Field, Labels, Options, Part, Result, Role, SampleType, Source, TraceSet, write,
    write_ascad,
};

fn capture(rows: usize) -> Capture<'static> {
    let bytes =
        |salt: usize| Array2::from_shape_fn((rows, 16), |(row, column)| (row * 7 + column * salt) as u8);
    Capture {
        labels: vec![Labels::from_numbers("labels", (0..rows).map(|row| (row % 3) as f64)).unwrap()],
        plaintext: Some(bytes(1)),
        key: Some(Array2::from_elem((1, 16), 9)),
        fields: vec![Field::numbers("masks", Arc::new(Batch::from(bytes(2))))],
        ..Capture::new(Batch::from(Array2::from_shape_fn((rows, 700), |(row, column)| {
            (row * 31 + column * 17) as i16
        })))
    }
}

fn assert_holds(source: &Source, expected: &Capture) {
    let (rows, set) = (expected.traces.traces(), source.traces.matrix().unwrap());
    let field = |role| {
        source
            .members
            .iter()
            .find(|member| member.role == Some(role))
            .unwrap()
            .field
            .fitted(rows, false)
            .unwrap()
    };
    assert_eq!(set.read(0..rows, 0..700).unwrap(), expected.traces.read(0..rows, 0..700).unwrap());
    assert_eq!(field(Role::Labels).labels().unwrap()[0].classes, expected.labels[0].classes);
    assert_eq!(field(Role::Plaintext).bytes(false).ok(), expected.plaintext);
    assert_eq!(field(Role::Key).bytes(true).unwrap(), Array2::from_elem((rows, 16), 9));
}

#[test]
fn each_format_reads_back_with_its_fields() {
    // 5,000 rows take several batches.
    for (ending, rows) in
        ["npy", "npz", "h5", "trs"].into_iter().flat_map(|ending| [(ending, 3), (ending, 5000)])
    {
        let (folder, capture) = (tempfile::tempdir().unwrap(), capture(rows));
        let path = folder.path().join(format!("out.{ending}"));
        assert_eq!(write(&path, &capture, &|_| {}).unwrap().fields, ["labels", "plaintext", "key", "masks"]);
        assert_holds(&Source::open(&[path], &Options::default()).unwrap(), &capture);
    }
}

#[test]
fn each_part_of_an_ascad_file_has_its_own_fields() {
    let (folder, profiling, attack) = (tempfile::tempdir().unwrap(), capture(900), capture(20));
    let paths = [folder.path().join("ascad.h5")];
    write_ascad(&paths[0], &profiling, &attack, &|_| {}).unwrap();
    for (part, expected) in [(Part::Profiling, profiling), (Part::Attack, attack)] {
        let source = Source::open(&paths, &Options { part, ..Options::default() }).unwrap();
        assert_holds(&source, &expected);
        assert_eq!(source.member("masks").unwrap().field.rows, expected.traces.traces());
    }
}

struct FailsLate;

impl TraceSet for FailsLate {
    fn traces(&self) -> usize {
        10_000
    }

    fn samples(&self) -> usize {
        1000
    }

    fn sample_type(&self) -> SampleType {
        SampleType::I16
    }

    fn read(&self, rows: Range<usize>, samples: Range<usize>) -> Result<Batch<'_>> {
        let batch = Batch::zeros(SampleType::I16, rows.len(), samples.len());
        if rows.end < self.traces() { Ok(batch) } else { Err(Error::file("input", "unreadable")) }
    }
}

#[test]
fn a_failure_leaves_no_file() {
    let folder = tempfile::tempdir().unwrap();
    for ending in ["npy", "npz", "h5", "trs"] {
        let error = write(&folder.path().join(format!("out.{ending}")), &Capture::new(FailsLate), &|_| {})
            .unwrap_err();
        assert_eq!(error.to_string(), "input: unreadable");
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
