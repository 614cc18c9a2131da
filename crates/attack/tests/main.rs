//! The attacks and their scores, against brute force and simulation.

mod correlation;
mod devices;
mod key_rank;
mod scoring;

use rand::SeedableRng;
use rand_xoshiro::Xoshiro256PlusPlus;

fn random(seed: u64) -> Xoshiro256PlusPlus {
    Xoshiro256PlusPlus::seed_from_u64(seed)
}

fn normal(random: &mut Xoshiro256PlusPlus) -> f64 {
    rand::RngExt::sample(random, rand_distr::StandardNormal)
}
