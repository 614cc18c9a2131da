//! Random numbers addressed by position, so that any part of a capture can be made alone.

use rand::TryRng;
use rand::rand_core::{Infallible, utils};

/// What a stream is drawn for. Each purpose has its own, so changing one option leaves the rest as it was.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Group,
    Plaintext,
    Key,
    Masks,
    Timing,
    Noise,
    Pattern,
}

/// SplitMix64's output function: a bijection in which every input bit reaches every output bit.
#[inline(always)]
fn mix(mut x: u64) -> u64 {
    x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

/// A counter under [`mix`]. It is not cryptographic.
#[derive(Clone, Copy)]
pub(crate) struct Stream(u64);

impl Stream {
    pub fn new(seed: u64, purpose: Purpose, row: usize) -> Self {
        let family = Self(mix(seed)).at(purpose as usize).word();
        Self(Self(family).at(row).word())
    }

    /// The stream of one position, from which a rejection sampler may draw as often as it needs.
    #[inline(always)]
    pub fn at(self, position: usize) -> Self {
        Self(self.0.wrapping_add((position as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)))
    }

    #[inline(always)]
    pub fn word(&mut self) -> u64 {
        // Not the step of `at`, or a second draw would be the next position's first.
        self.0 = self.0.wrapping_add(0xd1b5_4a32_d192_ed03);
        mix(self.0)
    }

    pub fn block(mut self) -> [u8; 16] {
        (u128::from(self.word()) << 64 | u128::from(self.word())).to_le_bytes()
    }
}

impl TryRng for Stream {
    type Error = Infallible;

    #[inline(always)]
    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok(self.word() as u32)
    }

    #[inline(always)]
    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(self.word())
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        utils::fill_bytes_via_next_word(bytes, || self.try_next_u64())
    }
}

/// Where `index` goes in a random permutation of `0..length`, with no table.
///
/// A Feistel network permutes the next power of four; a value past the end is sent through again.
pub(crate) fn permuted(seed: u64, index: usize, length: usize) -> usize {
    let half = (usize::BITS - length.leading_zeros()).div_ceil(2).max(4);
    let (keys, mask) = (Stream::new(seed, Purpose::Group, 0), (1 << half) - 1);
    let mut value = index;
    loop {
        let (mut left, mut right) = (value >> half, value & mask);
        for round in 0..6 {
            (left, right) = (right, left ^ (keys.at(right * 6 + round).word() as usize & mask));
        }
        value = left << half | right;
        if value < length {
            return value;
        }
    }
}
