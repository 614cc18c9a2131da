//! The sizes of the effects that can be exploited, after Whitnall and Oswald.
//!
//! A bit at a sample is *stable* if a distance-of-means attack on that one bit and sample ranks the
//! true key first, both on all traces and on a random 99% of them.

use std::collections::HashSet;
use std::sync::Mutex;

use pulp::{Simd, WithSimd};
use serde::Serialize;
use sidelight_kernels::InstructionSet;
use sidelight_stats::distribution::student;
use sidelight_traces::{SampleAxis, TraceSet};

use super::{Hypotheses, LANES, Lanes, Level};
use crate::sets::{Set, select};
use crate::{Error, Orderings, Resources, Result, Subkey};

/// The least, middle and greatest of some magnitudes. They are NaN if there are none.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Spread {
    /// The least.
    pub min: f64,
    /// The median.
    pub median: f64,
    /// The greatest.
    pub max: f64,
}

impl Spread {
    fn of(values: impl Iterator<Item = f64>) -> Self {
        let mut values: Vec<f64> = values.map(f64::abs).collect();
        values.sort_unstable_by(f64::total_cmp);
        let (at, last) =
            (|index: usize| values.get(index).copied().unwrap_or(f64::NAN), values.len().saturating_sub(1));
        Self { min: at(0), median: at(last / 2).midpoint(at(values.len() / 2)), max: at(last) }
    }
}

/// The effects at some pairs of a bit and a sample.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Effects {
    /// The number of pairs.
    pub points: usize,
    /// Their share of all pairs.
    pub proportion: f64,
    /// The differences of means, in the traces' units.
    pub raw: Spread,
    /// The same as Cohen's d.
    pub standardised: Spread,
}

/// One bit's effect at every sample.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct EffectCurve {
    /// The key byte.
    pub byte: usize,
    /// The target's bit.
    pub bit: usize,
    /// The file's positions of the samples.
    pub axis: SampleAxis,
    /// The mean where the bit is 1, less that where it is 0.
    pub raw: Vec<f32>,
    /// The same as Cohen's d.
    pub standardised: Vec<f32>,
    /// The indices at which the bit is stable.
    pub stable: Vec<usize>,
}

/// The stable effects over all bits of the attacked bytes.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StableEffects {
    /// The number of bits.
    pub bits: usize,
    /// All stable pairs. Up to 1 in 256 of the pairs that do not leak are among them by chance.
    #[serde(flatten)]
    pub stable: Effects,
    /// Those whose difference is also significant at 0.05, corrected over all pairs.
    pub significant: Effects,
    /// The first byte's chosen bit.
    #[serde(skip)]
    pub curve: EffectCurve,
}

struct Win {
    /// The part, bit and column.
    place: (usize, usize, usize),
    correlation: f64,
    raw: f64,
    standardised: f64,
}

/// The largest size of r/‖h‖ in each column, among the guesses but one.
struct Rival<'a> {
    correlations: &'a [Lanes],
    inverse_norms: &'a [f32],
    own: usize,
}

impl WithSimd for Rival<'_> {
    type Output = Lanes;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Lanes {
        let mut highest = [0.0; LANES];
        for (guess, (row, &inverse_norm)) in self.correlations.iter().zip(self.inverse_norms).enumerate() {
            let factor = simd.splat_f32s(if guess == self.own { 0.0 } else { inverse_norm });
            for (high, &value) in S::as_mut_simd_f32s(&mut highest).0.iter_mut().zip(S::as_simd_f32s(row).0) {
                *high = simd.max_f32s(*high, simd.abs_f32s(simd.mul_f32s(value, factor)));
            }
        }
        highest
    }
}

/// The places where the true key is first and alone, and all of the first part's `followed` bit.
fn wins(
    hypotheses: &Hypotheses,
    truth: &[usize],
    set: &dyn TraceSet,
    followed: usize,
    resources: Resources,
) -> Result<[Vec<Win>; 2]> {
    let (found, freedom) = (Mutex::new([Vec::new(), Vec::new()]), set.traces() as f64 - 2.0);
    hypotheses.scan(set, resources, &|strip| {
        let own = truth[strip.part];
        for (bit, (correlations, inverse_norms)) in
            strip.correlations.chunks(256).zip(strip.inverse_norms.chunks(256)).enumerate()
        {
            // The difference of means is the regression's slope: r·‖x‖/‖h‖.
            let rival = InstructionSet::chosen().dispatch(Rival { correlations, inverse_norms, own });
            for (lane, column) in strip.columns.clone().enumerate() {
                let correlation = f64::from(correlations[own][lane]);
                let slope = correlation * f64::from(inverse_norms[own]);
                let lists =
                    [slope.abs() > f64::from(rival[lane]) * (1.0 + 1e-5), (strip.part, bit) == (0, followed)];
                for list in (0..2).filter(|&list| lists[list]) {
                    found.lock().expect("no thread panics")[list].push(Win {
                        place: (strip.part, bit, column),
                        correlation,
                        raw: slope * strip.trace_norms[lane],
                        standardised: slope * (freedom / (1.0 - correlation * correlation).max(1e-6)).sqrt(),
                    });
                }
            }
        }
    })?;
    Ok(found.into_inner().expect("no thread panics"))
}

/// Attacks every bit of the subkeys at every sample, twice. `bit` is the one whose curve is kept.
pub fn stable_effects(
    subkeys: Vec<Subkey>,
    set: &Set,
    axis: SampleAxis,
    bit: usize,
    seed: u64,
    resources: Resources,
) -> Result<StableEffects> {
    let truth: Option<Vec<usize>> = subkeys.iter().map(|subkey| subkey.truth.map(usize::from)).collect();
    let truth = truth.ok_or_else(|| Error::Invalid("stable effects need the true key: give --key".into()))?;
    let (byte, bits, traces) = (subkeys[0].key_byte, 8 * subkeys.len(), set.traces());
    let hypotheses = Hypotheses::Subkeys(subkeys, Level::bits());
    let mut most = Orderings { count: 1, seed, traces: Some(traces * 99 / 100) }.order(0, traces);
    most.sort_unstable();
    let [mut stable, mut curve] = wins(&hypotheses, &truth, &**set, bit, resources)?;
    let [again, _] = wins(&hypotheses.rows(&most), &truth, &*select(set, &most), bit, resources)?;
    let again: HashSet<_> = again.iter().map(|win| win.place).collect();
    stable.retain(|win| again.contains(&win.place));
    stable.sort_unstable_by_key(|win| win.place);
    curve.sort_unstable_by_key(|win| win.place);

    let (pairs, freedom) = ((bits * set.samples()) as f64, traces as f64 - 2.0);
    let beyond = |least: f64| {
        let wins = || stable.iter().filter(move |win| win.correlation.abs() >= least);
        Effects {
            points: wins().count(),
            proportion: wins().count() as f64 / pairs,
            raw: Spread::of(wins().map(|win| win.raw)),
            standardised: Spread::of(wins().map(|win| win.standardised)),
        }
    };
    let t = student::isf_ln((0.025 / pairs).ln(), freedom);
    let curve = EffectCurve {
        byte,
        bit,
        axis,
        raw: curve.iter().map(|win| win.raw as f32).collect(),
        standardised: curve.iter().map(|win| win.standardised as f32).collect(),
        stable: stable
            .iter()
            .filter(|win| (win.place.0, win.place.1) == (0, bit))
            .map(|win| win.place.2)
            .collect(),
    };
    Ok(StableEffects { bits, stable: beyond(0.0), significant: beyond(t / (t * t + freedom).sqrt()), curve })
}
