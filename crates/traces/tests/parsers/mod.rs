//! Each parser of our own gives back what was encoded, and survives damage.

use ndarray::s;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use sidelight_traces::{Options, Role, Source, read_fields};

use crate::support::{encode, mutate};

#[test]
fn any_rectangle_of_any_file_reads_as_it_was_encoded() {
    let folder = tempfile::tempdir().unwrap();
    for (parser, seed) in
        encode::PARSERS.into_iter().flat_map(|parser| (0..200).map(move |seed| (parser, seed)))
    {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let (encoded, path) =
            (encode::random(parser, &mut rng), folder.path().join(format!("{seed}.{parser}")));
        std::fs::write(&path, &encoded.bytes).unwrap();
        let field = match parser {
            "txt" => {
                read_fields(&path, Role::Plaintext, None, &mut Vec::new()).map(|mut fields| fields.remove(0))
            }
            _ => Source::open(std::slice::from_ref(&path), &Options::default()).map(|source| source.traces),
        };
        let (set, (rows, columns)) = (field.unwrap().matrix().unwrap(), encoded.values.dim());
        assert_eq!((set.traces(), set.samples()), (rows, columns), "{parser}, seed {seed}");
        assert_eq!(set.read(0..rows, 0..columns).unwrap().to_f64(), encoded.values, "{parser}, seed {seed}");
        let [rows, columns] =
            [rows, columns].map(|size| rng.random_range(0..=size / 2)..rng.random_range(size / 2..=size));
        let expected = encoded.values.slice(s![rows.clone(), columns.clone()]);
        assert_eq!(set.read(rows, columns).unwrap().to_f64(), expected, "{parser}, seed {seed}");
        std::fs::remove_file(path).unwrap();
    }
}

#[test]
fn damaged_files_give_errors_and_never_panics() {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), Xoshiro256PlusPlus::seed_from_u64(1));
    for parser in encode::PARSERS {
        let path = folder.path().join(format!("input.{parser}"));
        let reads = |_: &usize| {
            let mut bytes = encode::random(parser, &mut rng).bytes;
            mutate::mutate(&mut bytes, &mut rng);
            std::fs::write(&path, bytes).unwrap();
            let is_read = mutate::exercise(parser, &path);
            std::fs::remove_file(&path).unwrap();
            is_read
        };
        let read = (0..500).filter(reads).count();
        assert!(
            0 < read && read < 500,
            "{parser}: the damage should be fatal only at times, but {read} of 500 were read"
        );
    }
}

#[test]
fn a_binary_file_that_is_cut_short_is_refused() {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), Xoshiro256PlusPlus::seed_from_u64(2));
    for parser in encode::PARSERS.into_iter().filter(|parser| !matches!(*parser, "csv" | "txt")) {
        for round in 0..50 {
            let (bytes, path) =
                (encode::random(parser, &mut rng).bytes, folder.path().join(format!("{round}.{parser}")));
            std::fs::write(&path, &bytes[..rng.random_range(bytes.len() / 2..bytes.len() - 16)]).unwrap();
            let error = Source::open(std::slice::from_ref(&path), &Options::default())
                .err()
                .map(|error| error.to_string());
            assert!(
                error.is_some_and(|error| error.contains(&*path.to_string_lossy())),
                "{parser}, round {round}"
            );
        }
    }
}
