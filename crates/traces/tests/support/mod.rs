//! What the tests share with the fuzzer.

pub mod encode;
pub mod mutate;
