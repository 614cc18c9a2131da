//! What a hypothesis test implements.

use sidelight_stats::distribution::normal;
use sidelight_traces::{Result, TraceSet};

use crate::{Kind, Options, Picture, Sensitivity, Summary, Tile, Variable};

/// One kind of test of one variable at one order: a hypothesis at each of its *places*.
///
/// A place is a sample, unless the test joins several. A test at each sample implements [`Test::scan`];
/// one that joins samples implements [`Test::conclude`].
pub trait Test: Send + Sync {
    /// Its name, and what its results mean.
    fn kind(&self) -> Kind;

    /// What the samples might depend on.
    fn variable(&self) -> &Variable;

    /// The moment that is compared, or the number of samples multiplied.
    fn order(&self) -> usize {
        1
    }

    /// What the one pass must accumulate.
    fn needs(&self) -> Needs<'_>;

    /// The number of places in traces of this length, at most.
    fn places(&self, samples: usize) -> usize {
        samples
    }

    /// The samples that a place stands for.
    fn samples(&self, place: usize) -> Vec<usize> {
        vec![place]
    }

    /// Whether the test sees only differences of means, so that a regression can stand in for it.
    fn compares_means(&self) -> bool {
        false
    }

    /// The logarithm of the smallest p-value that the test can give, whatever the samples.
    fn ln_p_floor(&self) -> f64 {
        f64::NEG_INFINITY
    }

    /// The statistic's size that has this p-value by the usual theory, if one serves for all places.
    fn critical(&self, _ln_p: f64) -> Option<f64> {
        None
    }

    /// Tests some columns. A test that joins samples may take notes here instead.
    fn scan(&self, _tile: &Tile, _level: Level) -> Option<Points> {
        None
    }

    /// Tests the places that join samples, after the pass, handing on the results in any number of parts.
    fn conclude(&self, _pass: &Pass, _take: &mut dyn FnMut(Points)) -> Result<Option<Picture>> {
        Ok(None)
    }

    /// Whether the test has resampled its statistics for max-T.
    fn is_resampled(&self) -> bool {
        false
    }

    /// The places that max-T rejects at an error rate. `None` if the resamples are too few for it.
    fn step_down(&self, _alpha: f64) -> Option<Vec<Suspect>> {
        None
    }

    /// The logarithm of a p-value that holds in the far tail, from a place's whole columns.
    ///
    /// The default is for a test whose p-value needs no safeguard, and cannot be had again from a few columns.
    fn safeguard(&self, _columns: &[&[f64]], _seed: u64) -> f64 {
        0.0
    }
}

/// What a test reads from the pass.
#[derive(Clone, Copy)]
pub enum Needs<'a> {
    /// Each class's power sums up to a degree.
    Sums(&'a Variable, usize),
    /// Each class's histogram.
    Histograms,
    /// Only each column's mean and spread.
    Columns,
}

/// Hypotheses with a larger p than this cannot be rejected, so a test need not work out their p.
#[derive(Clone, Copy, Debug)]
pub struct Level {
    /// The logarithm of the level.
    pub ln_p: f64,
    /// The normal deviate with that two-sided p.
    pub z: f64,
    /// Above this a costly [`Suspect::ln_p_bound`] seldom pays, and may be left at 0.
    pub ln_p_bounded: f64,
    /// The level that a lone leak must reach, at the least.
    pub first: f64,
}

impl Level {
    /// No p-value matters.
    pub(crate) const NONE: Self =
        Self { ln_p: f64::NEG_INFINITY, z: f64::INFINITY, ln_p_bounded: f64::NEG_INFINITY, first: 0.0 };

    pub(crate) fn new(level: f64, first: f64) -> Self {
        let z = if level < 1.0 { normal::isf_ln((level / 2.0).ln()) } else { 0.0 };
        Self { ln_p: level.ln(), z, ln_p_bounded: (10.0 * first).max(1e-4).ln(), first }
    }
}

/// A hypothesis that might be rejected.
#[derive(Clone, Copy, Debug)]
pub struct Suspect {
    /// Its place.
    pub place: usize,
    /// The test's statistic there.
    pub statistic: f64,
    /// The logarithm of p by the test's usual theory.
    pub ln_p: f64,
    /// A bound on what [`Test::safeguard`] would give, or 0 if there is none.
    pub ln_p_bound: f64,
}

/// A test's results at some consecutive places.
#[derive(Default)]
pub struct Points {
    /// The first place.
    pub first: usize,
    /// The statistic at each place, or NaN where there can be no test.
    pub statistic: Vec<f64>,
    /// The field's usual statistic, if it differs and was asked for.
    pub classic: Vec<f64>,
    /// The places whose p is below the [`Level`].
    pub suspects: Vec<Suspect>,
    /// The least sensitive place, if the test has an effect size.
    pub weakest: Option<Sensitivity>,
}

impl Points {
    /// From each place's statistic, or NaN, and the suspects among them.
    pub(crate) fn new(
        first: usize,
        statistic: Vec<f64>,
        suspect: impl Fn(usize, f64) -> Option<[f64; 2]>,
    ) -> Self {
        let found = |(index, &statistic): (usize, &f64)| {
            let [ln_p, ln_p_bound] = if statistic.is_nan() { None } else { suspect(index, statistic) }?;
            Some(Suspect { place: first + index, statistic, ln_p, ln_p_bound })
        };
        Self {
            first,
            suspects: statistic.iter().enumerate().filter_map(found).collect(),
            statistic,
            ..Self::default()
        }
    }
}

/// What a test that joins samples can use after the pass.
pub struct Pass<'a> {
    /// The traces, with non-finite samples patched.
    pub set: &'a dyn TraceSet,
    /// Each column over the traces of the test's variable.
    pub summary: &'a Summary,
    /// Which p-values matter.
    pub level: Level,
    /// The run's resources.
    pub options: &'a Options<'a>,
}
