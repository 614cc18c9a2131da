//! The choice of vector instructions, made at run time.

use std::sync::LazyLock;

#[cfg(target_arch = "aarch64")]
use pulp::aarch64::Neon;
#[cfg(target_arch = "x86_64")]
use pulp::x86::{V3, V4};
use pulp::{Simd, WithSimd};

use crate::sums::words::Words;

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug)]
pub enum InstructionSet {
    /// Whatever the compiler makes of plain 128-bit arrays.
    Portable,
    /// AVX2 with FMA.
    #[cfg(target_arch = "x86_64")]
    Avx2(V3),
    /// AVX-512 F, BW, CD, DQ and VL.
    #[cfg(target_arch = "x86_64")]
    Avx512(V4),
    /// Arm's Advanced SIMD.
    #[cfg(target_arch = "aarch64")]
    Neon(Neon),
}

/// A loop that is written once and compiled for each instruction set. `run` must be `#[inline(always)]`.
pub(crate) trait Kernel {
    fn run<S: Words>(self, simd: S);
}

impl InstructionSet {
    /// All that this processor has, the fastest last.
    pub fn available() -> Vec<Self> {
        let mut sets = vec![Self::Portable];
        #[cfg(target_arch = "x86_64")]
        sets.extend(V3::try_new().map(Self::Avx2).into_iter().chain(V4::try_new().map(Self::Avx512)));
        #[cfg(target_arch = "aarch64")]
        sets.extend(Neon::try_new().map(Self::Neon));
        sets
    }

    /// The fastest, unless the environment variable `SIDELIGHT_SIMD` names another that is available.
    pub fn chosen() -> Self {
        static CHOSEN: LazyLock<InstructionSet> = LazyLock::new(|| {
            let sets = InstructionSet::available();
            let wanted = std::env::var("SIDELIGHT_SIMD").unwrap_or_default();
            *sets.iter().find(|set| set.name() == wanted).unwrap_or(&sets[sets.len() - 1])
        });
        *CHOSEN
    }

    /// The name that `SIDELIGHT_SIMD` takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "avx512",
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => "neon",
        }
    }

    /// Runs a loop that is written in `pulp`'s vectors.
    pub fn dispatch<W: WithSimd>(self, work: W) -> W::Output {
        match self {
            Self::Portable => work.with_simd(pulp::Scalar128b),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(simd) => Simd::vectorize(simd, work),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(simd) => Simd::vectorize(simd, work),
            #[cfg(target_arch = "aarch64")]
            Self::Neon(simd) => Simd::vectorize(simd, work),
        }
    }

    pub(crate) fn run(self, kernel: impl Kernel) {
        match self {
            Self::Portable => kernel.run(pulp::Scalar128b),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(simd) => simd.vectorize(
                #[inline(always)]
                || kernel.run(simd),
            ),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(simd) => simd.vectorize(
                #[inline(always)]
                || kernel.run(simd),
            ),
            #[cfg(target_arch = "aarch64")]
            Self::Neon(simd) => kernel.run(simd),
        }
    }
}

/// Lets the compiler vectorise the plain loops of a closure, which must be `#[inline(always)]`.
#[inline(always)]
pub fn vectorized<R>(loops: impl FnOnce() -> R) -> R {
    match InstructionSet::chosen() {
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx2(simd) => simd.vectorize(loops),
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx512(simd) => simd.vectorize(loops),
        _ => loops(),
    }
}
