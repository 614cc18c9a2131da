//! Correlation attacks: every guess of every key part against every sample, in one pass.
//!
//! The distance of means is the same computation on one bit, since the correlation with a bit is
//! the difference of its two classes' means, standardised.

mod classes;
mod effects;
mod pairs;
mod peaks;
mod running;
mod table;
mod walsh;

use std::ops::Range;

pub use effects::{EffectCurve, Effects, Spread, StableEffects, stable_effects};
pub use peaks::{Course, Peaks};
pub use running::Operands;
use sidelight_traces::TraceSet;
pub use table::Table;

use crate::sets::Pairing;
use crate::{Resources, Result, Subkey};

/// The columns that are finished together.
const LANES: usize = 16;
type Lanes = [f32; LANES];

/// The number that a target's byte is taken to leak.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(clippy::large_enum_variant, reason = "an attack has at most eight")]
pub enum Level {
    /// The number of ones among the bits of this mask.
    Weight(u8),
    /// The byte itself.
    Value,
    /// Any number for each value. It is no sum over bits, so it serves only subkeys with no mask.
    Table([u16; 256]),
}

impl Level {
    /// Each bit by itself.
    pub fn bits() -> Vec<Self> {
        (0..8).map(|bit| Self::Weight(1 << bit)).collect()
    }

    #[inline(always)]
    fn of(&self, value: u8) -> u16 {
        match self {
            Self::Weight(bits) => (value & bits).count_ones() as u16,
            Self::Value => value.into(),
            Self::Table(levels) => levels[usize::from(value)],
        }
    }
}

/// What each guess predicts for each trace.
#[derive(Clone)]
pub enum Hypotheses<'a> {
    /// A cipher's target. With several levels, their squared correlations are added.
    Subkeys(Vec<Subkey>, Vec<Level>),
    /// The user's own predictions.
    Table(Table<'a>),
}

/// What hypotheses are correlated with.
#[derive(Clone, Copy)]
pub struct Columns<'a> {
    /// The traces.
    pub set: &'a dyn TraceSet,
    /// At second order, the pairs whose centred products take the place of the samples.
    pub pairing: Option<&'a Pairing>,
}

impl<'a> Columns<'a> {
    /// The samples themselves.
    pub fn of(set: &'a dyn TraceSet) -> Self {
        Self { set, pairing: None }
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.pairing.map_or(self.set.samples(), Pairing::pairs)
    }
}

/// One key part's correlations with a few columns.
struct Strip<'a> {
    part: usize,
    columns: Range<usize>,
    /// Level × guess. Lanes beyond the columns hold 0, as do constant columns and constant hypotheses.
    correlations: &'a [Lanes],
    /// Each column's √Σ(x − x̄)².
    trace_norms: &'a [f64],
    /// Level × guess: 1 / √Σ(h − h̄)².
    inverse_norms: &'a [f32],
}

/// Takes strips in any order, from any thread.
type Visit<'a> = &'a (dyn Fn(&Strip) + Sync);

/// How many columns a pass could and could not use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    /// Those that are finite and vary.
    pub usable: usize,
    /// Those that hold NaN or ±∞, and were passed over.
    pub damaged: usize,
}

impl Coverage {
    fn of(norms: &[f64]) -> Self {
        let count = |test: fn(&&f64) -> bool| norms.iter().filter(test).count();
        Self { usable: count(|norm| norm.is_normal()), damaged: count(|norm| !norm.is_finite()) }
    }

    fn sum(parts: impl IntoIterator<Item = Self>) -> Self {
        let add = |a: Self, b: Self| Self { usable: a.usable + b.usable, damaged: a.damaged + b.damaged };
        parts.into_iter().fold(Self::default(), add)
    }
}

impl Hypotheses<'_> {
    /// The number of key parts.
    pub fn parts(&self) -> usize {
        match self {
            Self::Subkeys(subkeys, _) => subkeys.len(),
            Self::Table(table) => table.parts.len(),
        }
    }

    /// The number of guesses of each part.
    pub fn candidates(&self) -> usize {
        match self {
            Self::Subkeys(..) => 256,
            Self::Table(table) => table.candidates,
        }
    }

    /// The number of correlations that make one guess's score.
    pub fn levels(&self) -> usize {
        match self {
            Self::Subkeys(_, levels) => levels.len(),
            Self::Table(_) => 1,
        }
    }

    /// The same for some of the traces, whose rows must rise.
    pub fn rows(&self, rows: &[usize]) -> Self {
        match self {
            Self::Subkeys(subkeys, levels) => {
                Self::Subkeys(subkeys.iter().map(|subkey| subkey.rows(rows)).collect(), levels.clone())
            }
            Self::Table(table) => Self::Table(table.rows(rows)),
        }
    }

    /// The rough cost of a pass in nanoseconds of one core, for sharing out work without a clock.
    pub fn cost(&self, traces: usize, samples: usize) -> f64 {
        let (traces, samples, levels) = (traces as f64, samples as f64, self.levels() as f64);
        let one_part = match self {
            Self::Subkeys(subkeys, _) if subkeys.iter().any(Subkey::is_masked) => {
                traces * (samples * 0.5 + 100.0 * levels) + samples * (2000.0 + 150.0 * levels)
            }
            Self::Subkeys(..) => {
                traces * (samples * 0.1 + 10.0) + samples * (150.0 + 150.0 * levels) + 3e4 * levels
            }
            Self::Table(table) => table.candidates as f64 * (traces * (samples * 0.04 + 6.0) + samples * 2.0),
        };
        self.parts() as f64 * one_part
    }

    fn scan_columns(
        &self,
        Columns { set, pairing }: Columns,
        resources: Resources,
        visit: Visit,
    ) -> Result<Coverage> {
        match (self, pairing) {
            (_, None) => self.scan(set, resources, visit),
            (Self::Subkeys(subkeys, levels), Some(pairing)) => {
                pairs::scan(subkeys, levels, (set, pairing), resources, visit)
            }
            (_, Some(pairing)) => self.scan(&pairing.products(set), resources, visit),
        }
    }

    fn scan(&self, set: &dyn TraceSet, resources: Resources, visit: Visit) -> Result<Coverage> {
        match self {
            Self::Subkeys(subkeys, levels) => classes::scan(subkeys, levels, set, resources, visit),
            Self::Table(table) => table.scan(set, resources, visit),
        }
    }
}
