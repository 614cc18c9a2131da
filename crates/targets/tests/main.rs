//! AES against the vectors of FIPS 197, and the targets against AES.

use ndarray::{Array2, s};
use sidelight_targets::aes::{Aes, Block, INVERSE_SBOX, Step};
use sidelight_targets::{Inputs, Model, Public, PublicByte, Target};

fn block(text: &str) -> Block {
    hex::decode(text).unwrap().try_into().unwrap()
}

fn target(name: &str) -> Target {
    name.parse().unwrap()
}

/// Plaintexts, ciphertexts and keys.
fn encryptions(traces: usize, key_bytes: usize, key_rows: usize) -> [Option<Array2<u8>>; 3] {
    let noise = |row: usize, i: usize| Aes::new(&[7; 16]).unwrap().encrypt((row as u128).to_le_bytes())[i];
    let plaintext = Array2::from_shape_fn((traces, 16), |(row, i)| noise(row, i));
    let key =
        Array2::from_shape_fn((key_rows, key_bytes), |(row, i)| noise(99_999 + 2 * row + i / 16, i % 16));
    let ciphertext: Vec<Block> = (0..traces)
        .map(|row| {
            let aes = Aes::new(&key.row(row % key_rows).to_vec()).unwrap();
            aes.encrypt(plaintext.row(row).to_vec().try_into().unwrap())
        })
        .collect();
    [Some(plaintext), Some(ciphertext.into()), Some(key)]
}

#[test]
fn matches_appendix_c_and_inverts_the_schedule() {
    let plaintext = block("00112233445566778899aabbccddeeff");
    for (bytes, ciphertext) in [
        (16, "69c4e0d86a7b0430d8cdb78070b4c55a"),
        (24, "dda97ca4864cdfe06eaf70a0ec0d7191"),
        (32, "8ea2b7ca516745bfeafc49904b496089"),
    ] {
        let key: Vec<u8> = (0..bytes).collect();
        let aes = Aes::new(&key).unwrap();
        assert_eq!(aes.encrypt(plaintext), block(ciphertext));
        assert_eq!(aes.decrypt(block(ciphertext)), plaintext);
        let schedule = aes.round_keys().as_flattened();
        assert_eq!(Aes::master_key(&schedule[schedule.len() - key.len()..]).unwrap(), key);
    }
}

#[test]
fn states_match_appendix_b() {
    let row = |text| Some(Array2::from(vec![block(text)]));
    let (plaintext, key) = (row("3243f6a8885a308d313198a2e0370734"), row("2b7e151628aed2a6abf7158809cf4f3c"));
    for (name, state) in [
        ("aes.addkey", "193de3bea0f4e22b9ac68d2ae9f84808"),
        ("aes.sbox", "d42711aee0bf98f1b8b45de51e415230"),
        ("aes.shiftrows", "d4bf5d30e0b452aeb84111f11e2798e5"),
        ("aes.mixcolumns", "046681e5e0cb199a48f8d37a2806264c"),
        ("aes.round", "a49c7ff2689f352b6b5bea43026a5049"),
        ("aes.round@last-1", "eb40f21e592e38848ba113e71bc342d2"),
        ("aes.sbox@10", "e9098972cb31075f3d327d94af2e2cb5"),
        ("aes.ciphertext", "3925841d02dc09fbdc118597196a0b32"),
    ] {
        assert_eq!(target(name).values(&Inputs::new(&plaintext, &None, &key)).ok(), row(state), "{name}");
        assert_eq!(target(name).to_string(), name);
    }
    assert_eq!(Step::AddKey.position(0), 1);
}

#[test]
fn either_end_gives_the_same_values() {
    for (key_bytes, key_rows) in [(16, 1), (16, 9), (24, 9), (32, 1)] {
        let [plaintext, ciphertext, key] = encryptions(9, key_bytes, key_rows);
        for name in
            ["aes.addkey", "aes.sbox@2", "aes.mixcolumns@9", "aes.round@4+round@5", "aes.last-round-hd"]
        {
            let forward = target(name).values(&Inputs::new(&plaintext, &None, &key)).unwrap();
            assert_eq!(
                forward,
                target(name).values(&Inputs::new(&None, &ciphertext, &key)).unwrap(),
                "{name}"
            );
        }
    }
}

#[test]
fn the_true_guess_gives_the_true_values() {
    let [plaintext, ciphertext, key] = encryptions(5000, 16, 1);
    let inputs = Inputs::new(&plaintext, &ciphertext, &key);
    let master = key.as_ref().unwrap().row(0).to_vec();
    for name in [
        "sbox",
        "addkey",
        "shiftrows",
        "addkey+sbox",
        "plaintext+sbox",
        "sbox@last",
        "last-round",
        "last-round-hd",
    ] {
        let target = target(&format!("aes.{name}"));
        let (values, subkeys) = (target.values(&inputs).unwrap(), target.subkeys(&master).unwrap());
        assert_eq!(target.master_key(&subkeys).unwrap(), master);
        for byte in 0..16 {
            let hypothesis = target.hypothesis(byte).unwrap();
            let guess = subkeys[hypothesis.key_byte];
            let operands = hypothesis.operands(&inputs).unwrap();
            let guessed = operands.iter().map(|&(input, mask)| hypothesis.value(input, mask, guess));
            assert!(guessed.eq(values.column(byte).iter().copied()), "{name}");
        }
    }
    assert!(
        target("aes.mixcolumns").hypothesis(0).is_none() && target("aes.plaintext").hypothesis(0).is_none()
    );
}

#[test]
fn last_round_distance_pairs_the_right_bytes() {
    let hypothesis = target("aes.last-round-hd").hypothesis(1).unwrap();
    let byte = |index| PublicByte { text: Public::Ciphertext, index };
    assert_eq!((hypothesis.key_byte, hypothesis.mask, hypothesis.table), (1, Some(byte(5)), INVERSE_SBOX));
    assert_eq!(target("aes.last-round-hd").public_bytes(1), [byte(1), byte(5)]);
    assert_eq!(target("aes.last-round-hd").public_bytes(4), [byte(4)]);
    assert_eq!(target("aes.mixcolumns").public_bytes(4), []);
}

#[test]
fn errors_name_the_cause() {
    let [plaintext, ciphertext, key] = encryptions(4, 16, 1);
    let error = |name, inputs| target(name).values(&inputs).unwrap_err().to_string();
    assert!(error("aes.sbox", Inputs::new(&plaintext, &None, &None)).contains("--key"));
    assert!(error("aes.sbox", Inputs::new(&None, &None, &key)).contains("--plaintext"));
    assert!(error("aes.sbox@12", Inputs::new(&plaintext, &None, &key)).contains("rounds 1 to 10"));
    let fewer = ciphertext.map(|rows| rows.slice(s![..3, ..]).to_owned());
    assert!(
        error("aes.sbox", Inputs::new(&plaintext, &fewer, &key)).contains("4 plaintexts but 3 ciphertexts")
    );
    for name in ["", "des.sbox", "aes", "aes.sbox@0", "aes.sbox@x", "aes.sbox+sbox", "aes.mixcolumns@last"] {
        assert!(name.parse::<Target>().is_err(), "{name}");
    }
    assert_eq!(" HW".parse(), Ok(Model::Hw));
}
