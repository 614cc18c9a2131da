//! Damages files at random, and reads what is left as far as it goes.

use std::path::Path;

use rand::RngExt;
use rand_xoshiro::Xoshiro256PlusPlus as Rng;
use sidelight_traces::{Field, Options, Result, Role, Source, Values, read_fields};

const WORDS: [&[u8]; 20] = [
    b"0",
    b"1",
    b"-1",
    b"99999999",
    b"4294967296",
    b"9223372036854775807",
    b"18446744073709551615",
    b"1e308",
    b"nan",
    b",",
    b";",
    b"\n",
    b"\"",
    b" ",
    b"[]",
    b"()",
    b"\xff\xfe",
    b"\nSegmentSize,2,Segments,0\n",
    b"\ntime,key,label\n",
    b"\n(us),(mV)\n",
];
const NUMBERS: [u32; 12] = [0, 1, 2, 8, 14, 0x7f, 0x80, 0xffff, 0x1_0000, 0x7fff_ffff, 0x8000_0000, u32::MAX];

/// Most changes keep the length, so that what lies behind the checks of size is reached too.
pub fn mutate(bytes: &mut Vec<u8>, rng: &mut Rng) {
    for _ in 0..rng.random_range(1..=4) {
        let reach = [64, 256, 900, usize::MAX][rng.random_range(0..4)].min(bytes.len());
        let at = rng.random_range(0..=reach);
        let at = if rng.random_ratio(1, 8) { bytes.len() - at } else { at };
        let (word, number) =
            (WORDS[rng.random_range(0..WORDS.len())], NUMBERS[rng.random_range(0..NUMBERS.len())]);
        let end = bytes.len().min(at + rng.random_range(1..64));
        let mut overwrite =
            |at: usize, new: &[u8]| bytes.iter_mut().skip(at).zip(new).for_each(|(old, new)| *old = *new);
        match rng.random_range(0..16) {
            0..=2 => overwrite(at, &[rng.random()]),
            3 | 4 => overwrite(at, &[number as u8]),
            5 | 6 => overwrite(at & !1, &number.to_le_bytes()),
            7 => overwrite(at & !1, &number.to_be_bytes()),
            8 | 9 => overwrite(at, word),
            10 | 11 => {
                let digit = bytes.iter().skip(at).position(u8::is_ascii_digit).map_or(at, |ahead| at + ahead);
                bytes.iter_mut().skip(digit).zip(word).for_each(|(old, new)| *old = *new);
            }
            12 => drop(bytes.splice(at..at, word.iter().copied())),
            13 => drop(bytes.splice(at..at, bytes[at..end].to_vec())),
            14 => drop(bytes.drain(at..end)),
            _ => bytes.truncate(at),
        }
    }
}

/// Reads the corners of a field, and all of a small one in each of the ways that analyses do.
fn touch(field: &Field) -> Result<()> {
    if let Values::Numbers(set) = field.values()? {
        let (rows, columns) = (set.traces(), set.samples());
        assert_eq!((rows, columns), (field.rows, field.columns));
        set.read(0..rows.min(64), 0..columns.min(64))?;
        set.read(rows.saturating_sub(1)..rows, columns.saturating_sub(3)..columns)?;
        set.release(0..rows);
    }
    if field.rows * field.columns < 1 << 8 {
        let _ = (field.labels(), field.bytes(false));
    }
    Ok(())
}

/// Reads a file as its parser's users would. Says whether that gave no error.
pub fn exercise(parser: &str, path: &Path) -> bool {
    if parser == "txt" {
        let read = |role| {
            read_fields(path, role, None, &mut Vec::new())
                .and_then(|fields| fields.iter().try_for_each(touch))
        };
        return read(Role::Labels).is_ok() | read(Role::Plaintext).is_ok();
    }
    Source::open(&[path.to_owned()], &Options::default())
        .and_then(|source| {
            source.members.iter().map(|member| &member.field).chain([&source.traces]).try_for_each(touch)
        })
        .is_ok()
}
