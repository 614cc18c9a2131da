//! Transposes blocks of numbers, in vector registers where it can.

/// The rows that are read side by side. More would be more streams than a processor fetches ahead.
pub(crate) const STRIP: usize = 32;

/// Writes each source, a row of numbers of `size` bytes, down a column of `turned`, whose rows are `stride` bytes apart.
pub(crate) fn turn(sources: &[&[u8]], size: usize, turned: &mut [u8], stride: usize) {
    let turn = match size {
        1 => turn_strip::<1, 16>,
        2 => turn_strip::<2, 8>,
        4 => turn_strip::<4, 4>,
        _ => turn_strip::<8, 2>,
    };
    for (index, strip) in sources.chunks(STRIP).enumerate() {
        turn(strip, &mut turned[index * STRIP * size..], stride);
    }
}

/// `N` numbers of `SIZE` bytes fill 16 bytes.
fn turn_strip<const SIZE: usize, const N: usize>(sources: &[&[u8]], turned: &mut [u8], stride: usize) {
    let (done_rows, done_numbers) = avx2::turn_squares::<N>(sources, turned, stride);
    let length = sources[0].len() / SIZE;
    let undone = if done_rows == sources.len() { done_numbers } else { 0 };
    // A few rows of the output at a time, which stay in the first-level cache.
    for start in (undone..length).step_by(64) {
        for (row, source) in sources.iter().enumerate() {
            let first = start.max(if row < done_rows { done_numbers } else { 0 });
            for at in first..length.min(start + 64) {
                turned[at * stride + row * SIZE..][..SIZE].copy_from_slice(&source[at * SIZE..][..SIZE]);
            }
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod avx2 {
    pub fn turn_squares<const N: usize>(_: &[&[u8]], _: &mut [u8], _: usize) -> (usize, usize) {
        (0, 0)
    }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::{__m256i, _MM_HINT_T0};

    use bytemuck::cast;
    use pulp::x86::V3;
    use pulp::{Simd, WithSimd};

    /// How far ahead each source is fetched, in squares.
    const AHEAD: usize = 16;

    /// Turns all whole pairs of squares of `N` × `N` numbers. Gives the sources, and the numbers of each, that it did.
    pub fn turn_squares<const N: usize>(
        sources: &[&[u8]],
        turned: &mut [u8],
        stride: usize,
    ) -> (usize, usize) {
        let Some(simd) = V3::try_new() else { return (0, 0) };
        let pairs = sources.as_chunks::<N>().0.as_chunks::<2>().0;
        for (index, pair) in pairs.iter().enumerate() {
            Simd::vectorize(simd, Pair { simd, sources: pair, turned: &mut turned[index * 32..], stride });
        }
        (pairs.len() * 2 * N, sources[0].len() / 16 * N)
    }

    /// Two groups of sources, whose squares share registers.
    struct Pair<'a, const N: usize> {
        simd: V3,
        sources: &'a [[&'a [u8]; N]; 2],
        turned: &'a mut [u8],
        stride: usize,
    }

    impl<const N: usize> WithSimd for Pair<'_, N> {
        type Output = ();

        #[inline(always)]
        fn with_simd<S: Simd>(self, _: S) {
            let Self { simd, sources, turned, stride } = self;
            let squares = sources[0][0].len() / 16;
            let [upper, lower] =
                sources.map(|group| group.map(|source| &source.as_chunks::<16>().0[..squares]));
            for (at, below) in (0..squares).zip(turned.chunks_mut(N * stride)) {
                let mut rows = [simd.avx._mm256_setzero_si256(); N];
                for (row, (upper, lower)) in rows.iter_mut().zip(upper.iter().zip(&lower)) {
                    *row = simd.avx._mm256_set_m128i(cast(lower[at]), cast(upper[at]));
                }
                // A cache line holds four squares, so each square fetches for a quarter of the sources.
                for source in sources.as_flattened()[at % 4 * N / 2..][..N / 2].iter() {
                    simd.sse
                        ._mm_prefetch::<_MM_HINT_T0>(source.as_ptr().wrapping_add((at + AHEAD) * 16).cast());
                }
                for (row, values) in interleaved(simd, rows).iter().enumerate() {
                    below[row * stride..][..32].copy_from_slice(bytemuck::bytes_of(values));
                }
            }
        }
    }

    /// Interleaving the upper and the lower half of a square again and again turns it.
    #[inline(always)]
    fn interleaved<const N: usize>(simd: V3, mut rows: [__m256i; N]) -> [__m256i; N] {
        let avx2 = simd.avx2;
        for _ in 0..N.ilog2() {
            let old = rows;
            for pair in 0..N / 2 {
                let (a, b) = (old[pair], old[pair + N / 2]);
                (rows[2 * pair], rows[2 * pair + 1]) = match N {
                    16 => (avx2._mm256_unpacklo_epi8(a, b), avx2._mm256_unpackhi_epi8(a, b)),
                    8 => (avx2._mm256_unpacklo_epi16(a, b), avx2._mm256_unpackhi_epi16(a, b)),
                    4 => (avx2._mm256_unpacklo_epi32(a, b), avx2._mm256_unpackhi_epi32(a, b)),
                    _ => (avx2._mm256_unpacklo_epi64(a, b), avx2._mm256_unpackhi_epi64(a, b)),
                };
            }
        }
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::turn;

    #[test]
    fn every_number_lands_in_its_place() {
        for size in [1, 2, 4, 8] {
            for (rows, length) in [(1, 1), (3, 70), (32, 16), (33, 131), (79, 15), (100, 200)] {
                let byte = |row: usize, at: usize| (row * 131 + at * 7 + row * at) as u8;
                let stored: Vec<Vec<u8>> =
                    (0..rows).map(|row| (0..length * size).map(|at| byte(row, at)).collect()).collect();
                let mut turned = vec![0; rows * length * size];
                turn(&stored.iter().map(Vec::as_slice).collect::<Vec<_>>(), size, &mut turned, rows * size);
                for (index, number) in turned.chunks(size).enumerate() {
                    assert_eq!(number, &stored[index % rows][index / rows * size..][..size]);
                }
            }
        }
    }
}
