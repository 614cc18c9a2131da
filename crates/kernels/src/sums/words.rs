//! The few 16-bit vector operations that exact sums need, for each instruction set.
//!
//! Widening follows x86's unpack order in every set, so that all give the same state: of each eight
//! columns, the first four go to the first half of the result and the others to the second.

use bytemuck::{Pod, cast, pod_read_unaligned};

use super::CHUNK;

/// A chunk of 16-bit samples.
pub(crate) type Narrow = [i16; CHUNK];
/// A chunk of 32-bit sums, in unpack order.
pub(crate) type Wide = [i32; CHUNK];

/// Where a column of a chunk stands in a [`Wide`].
pub(crate) const fn lane(column: usize) -> usize {
    (column & 4) * 4 + column / 8 * 4 + (column & 3)
}

/// Values in unpack order, by column. Moving whole fours keeps the compiler from gathering single lanes.
#[inline(always)]
pub(crate) fn by_column(lanes: [f64; CHUNK]) -> [f64; CHUNK] {
    let [a, b, c, d, e, f, g, h]: [[f64; 4]; 8] = cast(lanes);
    cast([a, e, b, f, c, g, d, h])
}

pub(crate) trait Words: pulp::Simd {
    /// One register.
    type Vector: Pod;
    /// Its 16-bit lanes.
    const LANES: usize = size_of::<Self::Vector>() / 2;

    /// Sign-extends [`Self::LANES`] bytes.
    fn extend(self, bytes: &[u8]) -> Self::Vector;
    /// `a + b`, widened.
    fn sums(self, a: Self::Vector, b: Self::Vector) -> [Self::Vector; 2];
    /// `a² + b²`, widened. It reaches 2³¹, so it is unsigned.
    fn squares(self, a: Self::Vector, b: Self::Vector) -> [Self::Vector; 2];
    /// The top 16 bits of each unsigned 32-bit lane.
    fn top_half(self, a: Self::Vector) -> Self::Vector;

    #[inline(always)]
    fn add32(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        cast(self.add_u32s(cast(a), cast(b)))
    }
    #[inline(always)]
    fn min16(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        cast(self.min_i16s(cast(a), cast(b)))
    }
    #[inline(always)]
    fn max16(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        cast(self.max_i16s(cast(a), cast(b)))
    }
    /// Flips each lane's bits by a pattern.
    #[inline(always)]
    fn flip16(self, a: Self::Vector, pattern: u16) -> Self::Vector {
        cast(self.xor_u32s(cast(a), self.splat_u32s(u32::from(pattern) * 0x1_0001)))
    }
}

impl Words for pulp::Scalar128b {
    type Vector = [i16; 8];

    #[inline(always)]
    fn extend(self, bytes: &[u8]) -> [i16; 8] {
        pod_read_unaligned::<[i8; 8]>(bytes).map(i16::from)
    }
    #[inline(always)]
    fn sums(self, a: [i16; 8], b: [i16; 8]) -> [[i16; 8]; 2] {
        cast::<[i32; 8], _>(std::array::from_fn(|at| i32::from(a[at]) + i32::from(b[at])))
    }
    #[inline(always)]
    fn squares(self, a: [i16; 8], b: [i16; 8]) -> [[i16; 8]; 2] {
        cast::<[i32; 8], _>(std::array::from_fn(|at| {
            i32::from(a[at]).pow(2).wrapping_add(i32::from(b[at]).pow(2))
        }))
    }
    #[inline(always)]
    fn top_half(self, a: [i16; 8]) -> [i16; 8] {
        cast(cast::<_, [u32; 4]>(a).map(|lane| lane >> 16))
    }
}

#[cfg(target_arch = "x86_64")]
macro_rules! x86_words {
    ($simd:ty, $vector:ident, $lanes:literal, $words:ident, $ints:ident:
     $extend:ident, $low:ident, $high:ident, $dot:ident, $shift:ident) => {
        impl Words for $simd {
            type Vector = std::arch::x86_64::$vector;

            #[inline(always)]
            fn extend(self, bytes: &[u8]) -> Self::Vector {
                self.$words.$extend(pod_read_unaligned(bytes))
            }
            #[inline(always)]
            fn sums(self, a: Self::Vector, b: Self::Vector) -> [Self::Vector; 2] {
                let ones = cast([1i16; $lanes]);
                [
                    self.$words.$dot(self.$words.$low(a, b), ones),
                    self.$words.$dot(self.$words.$high(a, b), ones),
                ]
            }
            #[inline(always)]
            fn squares(self, a: Self::Vector, b: Self::Vector) -> [Self::Vector; 2] {
                let (low, high) = (self.$words.$low(a, b), self.$words.$high(a, b));
                [self.$words.$dot(low, low), self.$words.$dot(high, high)]
            }
            #[inline(always)]
            fn top_half(self, a: Self::Vector) -> Self::Vector {
                self.$ints.$shift::<16>(a)
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
x86_words!(pulp::x86::V3, __m256i, 16, avx2, avx2:
    _mm256_cvtepi8_epi16, _mm256_unpacklo_epi16, _mm256_unpackhi_epi16, _mm256_madd_epi16, _mm256_srli_epi32);
#[cfg(target_arch = "x86_64")]
x86_words!(pulp::x86::V4, __m512i, 32, avx512bw, avx512f:
    _mm512_cvtepi8_epi16, _mm512_unpacklo_epi16, _mm512_unpackhi_epi16, _mm512_madd_epi16, _mm512_srli_epi32);

#[cfg(target_arch = "aarch64")]
impl Words for pulp::aarch64::Neon {
    type Vector = std::arch::aarch64::int16x8_t;

    #[inline(always)]
    fn extend(self, bytes: &[u8]) -> Self::Vector {
        self.neon.vmovl_s8(pod_read_unaligned(bytes))
    }
    #[inline(always)]
    fn sums(self, a: Self::Vector, b: Self::Vector) -> [Self::Vector; 2] {
        let neon = self.neon;
        cast([neon.vaddl_s16(neon.vget_low_s16(a), neon.vget_low_s16(b)), neon.vaddl_high_s16(a, b)])
    }
    #[inline(always)]
    fn squares(self, a: Self::Vector, b: Self::Vector) -> [Self::Vector; 2] {
        let neon = self.neon;
        let (a_low, b_low) = (neon.vget_low_s16(a), neon.vget_low_s16(b));
        cast([
            neon.vmlal_s16(neon.vmull_s16(a_low, a_low), b_low, b_low),
            neon.vmlal_high_s16(neon.vmull_high_s16(a, a), b, b),
        ])
    }
    #[inline(always)]
    fn top_half(self, a: Self::Vector) -> Self::Vector {
        cast(self.neon.vshrq_n_u32::<16>(cast(a)))
    }
}
