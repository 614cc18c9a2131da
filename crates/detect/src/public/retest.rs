//! Whether one hit stands beside the public bytes that show at its samples.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rand_xoshiro::Xoshiro256PlusPlus;
use sidelight_targets::{Inputs, PublicByte};

use super::CONTROL_LEVEL;
use super::features::{Column, Features, Form};
use super::regression::{Fit, Regression};
use crate::score::Score;
use crate::{Role, Statistic, Test};

/// An intermediate's own public bytes are suspected beforehand, so they need less than a control does.
const OWN_BYTES_LEVEL: f64 = 0.01;
/// With fewer traces for each byte, 28 more features would take too many of the degrees of freedom.
const TRACES_FOR_COUPLINGS: f64 = 1000.0;
/// Normal noise of this many steps leaves under a thousandth of a grid's ripple.
const BLUR: f64 = 0.6;

/// A test's regression, and for labels one with couplings. Those widen a fixed group's error, so they count only where they show.
struct Regressions<'a>(Regression<'a>, Option<Regression<'a>>);

type Shared<'a> = (Arc<Features<'a>>, Option<Arc<Features<'a>>>);

/// The regressions that some tests need, each made when it is first used.
pub(super) struct Retests<'a> {
    tests: &'a [Box<dyn Test>],
    inputs: Inputs<'a>,
    regressions: BTreeMap<(usize, &'a [PublicByte]), OnceLock<Regressions<'a>>>,
    features: BTreeMap<(usize, bool, &'a [PublicByte]), OnceLock<Shared<'a>>>,
    ln_level: f64,
    seed: u64,
}

/// What all the hits at one place share.
pub(super) struct Place<'a> {
    columns: &'a [&'a [f64]],
    bytes: &'a [PublicByte],
    /// By partition.
    sums: HashMap<usize, Vec<Column>>,
    /// The sums of the residual's score, by partition and order.
    scores: HashMap<(usize, usize), Option<Column>>,
    /// How much the public bytes widened the last retest's standard error.
    pub inflation: f64,
}

impl<'a> Place<'a> {
    pub fn new(columns: &'a [&'a [f64]], bytes: &'a [PublicByte]) -> Self {
        Self { columns, bytes, sums: HashMap::new(), scores: HashMap::new(), inflation: 1.0 }
    }
}

impl<'a> Retests<'a> {
    pub fn new(
        tests: &'a [Box<dyn Test>],
        inputs: Inputs<'a>,
        wanted: impl Iterator<Item = (usize, &'a [PublicByte])>,
        level: f64,
        seed: u64,
    ) -> Self {
        let regressions: BTreeMap<_, _> = wanted.map(|wanted| (wanted, OnceLock::new())).collect();
        let features =
            regressions.keys().map(|&(test, bytes)| (Self::sharing(tests, test, bytes), OnceLock::new()));
        Self { tests, inputs, features: features.collect(), regressions, ln_level: level.ln(), seed }
    }

    /// What tests must have in common to share their features.
    fn sharing<'b>(
        tests: &[Box<dyn Test>],
        test: usize,
        bytes: &'b [PublicByte],
    ) -> (usize, bool, &'b [PublicByte]) {
        let variable = tests[test].variable();
        let traces = if variable.is_partial() { test } else { Arc::as_ptr(&variable.partition).addr() };
        (traces, variable.role == Role::Labels, bytes)
    }

    fn regressions(&self, test: usize, bytes: &[PublicByte]) -> &Regressions<'a> {
        let found = self.regressions.range((test, &[][..])..).find(|(key, _)| **key == (test, bytes));
        let (&(_, bytes), slot) = found.expect("it was wanted");
        slot.get_or_init(|| {
            let variable = self.tests[test].variable().without_strangers();
            let may_couple = variable.traces() >= TRACES_FOR_COUPLINGS * bytes.len() as f64;
            let with = |form| Arc::new(Features::new(variable.partition.clone(), &self.inputs, bytes, form));
            let (plain, coupled) = self.features[&Self::sharing(self.tests, test, bytes)].get_or_init(|| {
                if variable.role == Role::Labels {
                    // A fixed input may sit alone in its weight, which would then explain anything.
                    let coupled = (may_couple && bytes.len() <= 4)
                        .then(|| with(Form { weights: false, couplings: true }));
                    (with(Form::default()), coupled)
                } else {
                    (with(Form { weights: true, couplings: may_couple && bytes.len() == 1 }), None)
                }
            });
            let numeric = self.tests[test].kind().statistic == Statistic::Correlation;
            let regression =
                |features: &Arc<Features<'a>>| Regression::new(variable.clone(), numeric, features.clone());
            Regressions(regression(plain), coupled.as_ref().map(regression))
        })
    }

    fn fits(&self, test: usize, place: &mut Place) -> (&Regression<'a>, Vec<Fit>) {
        let Regressions(plain, coupled) = self.regressions(test, place.bytes);
        let (features, traces) = (&plain.features, plain.features.traces());
        let columns = place.sums.entry(Arc::as_ptr(features).addr());
        let columns =
            columns.or_insert_with(|| place.columns.iter().map(|samples| features.column(samples)).collect());
        let fits =
            |regression: &Regression| columns.iter().map(|column| regression.fit(column)).collect::<Vec<_>>();
        let by_bits = fits(plain);
        let gains = |((coupled, plain), column): ((&Fit, &Fit), _)| {
            coupled.both.ln_p_over(plain.both, column, traces).is_some_and(|ln_p| ln_p <= CONTROL_LEVEL.ln())
        };
        let coupled = coupled.as_ref().map(|coupled| (coupled, fits(coupled)));
        coupled
            .filter(|(_, fits)| fits.iter().zip(&by_bits).zip(&*columns).any(gains))
            .unwrap_or((plain, by_bits))
    }

    /// Whether the mean at one of the samples depends on the test's variable beside the public bytes.
    pub fn mean_stands(&self, test: usize, place: &mut Place) -> bool {
        let (regression, fits) = self.fits(test, place);
        self.any_beyond(regression, &fits, place.columns)
    }

    fn any_beyond(&self, regression: &Regression, fits: &[Fit], columns: &[&[f64]]) -> bool {
        let ln_level = self.ln_level - (fits.len() as f64).ln();
        let ln_p =
            |(fit, samples): (&Fit, &&[f64])| regression.ln_p_beyond(fit, samples, ln_level, self.seed);
        fits.iter().zip(columns).filter_map(ln_p).any(|ln_p| ln_p <= ln_level)
    }

    pub fn stands(&self, index: usize, place: &mut Place) -> bool {
        let (test, (regression, fits)) = (&self.tests[index], self.fits(index, place));
        let (variable, kind, columns) = (test.variable(), test.kind(), place.columns);
        place.inflation = regression.inflation();
        if fits.iter().all(|fit| fit.ln_p_public > OWN_BYTES_LEVEL.ln())
            || self.any_beyond(regression, &fits, columns)
        {
            return true;
        }
        if fits[0].ln_p_beyond.is_none() {
            return variable.role == Role::Labels
                || (variable.counts.len() <= 9 && fits.iter().any(|fit| fit.beats_each_feature));
        }
        if test.compares_means() {
            return false;
        }
        // An intermediate's moment must stand beside the features too, since a load may also change the noise.
        if variable.role != Role::Labels && kind.is_pointwise() && !kind.sees_any_form() {
            let features = &regression.features;
            let score =
                place.scores.entry((Arc::as_ptr(features).addr(), test.order())).or_insert_with(|| {
                    features.changed_column(regression.residual(&fits[0], columns[0]), |own| {
                        Score::of_column(&own, test.order())
                    })
                });
            if score
                .as_ref()
                .and_then(|score| regression.fit(score).ln_p_beyond)
                .is_none_or(|ln_p| ln_p > self.ln_level)
            {
                return false;
            }
        }
        let mut random = Xoshiro256PlusPlus::seed_from_u64(self.seed);
        let residual =
            |(fit, column): (&Fit, &&[f64])| regression.residual(fit, &dithered(column, &mut random));
        let residuals: Vec<_> = fits.iter().zip(columns).map(residual).collect();
        test.safeguard(&residuals.iter().map(Vec::as_slice).collect::<Vec<_>>(), self.seed) <= self.ln_level
    }
}

/// Blurs each code over its step. Codes less a public part lie on a grid that moves with the public bytes,
/// which ranks and histograms would see.
fn dithered(samples: &[f64], random: &mut Xoshiro256PlusPlus) -> Vec<f64> {
    let mut some = samples[..samples.len().min(1024)].to_vec();
    some.sort_unstable_by(f64::total_cmp);
    let step = some.windows(2).map(|pair| pair[1] - pair[0]).filter(|&gap| gap > 0.0).reduce(f64::min);
    samples
        .iter()
        .map(|sample| sample + step.unwrap_or(0.0) * BLUR * random.sample::<f64, _>(StandardNormal))
        .collect()
}
