//! What each test found.

use std::ops::Range;

use ndarray::Array2;
use sidelight_targets::PublicByte;

use crate::{Candidate, Kind, Options, Points, Role, Sensitivity, Summary, Suspect, Test, Variable};

/// Why the samples depend on the variable.
#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    /// Nothing harmless explains it.
    Secret,
    /// These public bytes explain it as well.
    Public(Vec<PublicByte>),
    /// The groups were not interleaved, and the capture drifts enough to explain it.
    Drift,
}

/// A rejected hypothesis.
#[derive(Clone, Debug)]
pub struct Hit {
    /// The samples that it is about.
    pub samples: Vec<usize>,
    /// The test's statistic.
    pub statistic: f64,
    /// The logarithm of p before correction, or of a bound on it where that settled the decision.
    pub ln_p: f64,
    /// What explains it.
    pub cause: Cause,
}

impl Hit {
    pub(crate) fn at_sample(found: Suspect) -> Self {
        Self {
            samples: vec![found.place],
            statistic: found.statistic,
            ln_p: found.ln_p,
            cause: Cause::Secret,
        }
    }
}

/// What a test that joins samples has to show.
#[derive(Clone, Debug)]
pub enum Picture {
    /// The largest |t| in each cell of a grid over pairs.
    Pairs {
        /// The samples down the grid and across it.
        windows: [Range<usize>; 2],
        /// NaN where a cell has no pair.
        cells: Array2<f32>,
    },
    /// Groups of samples that were tested together, in the order of the places.
    Groups {
        /// The samples of each.
        members: Vec<Vec<usize>>,
        /// The observed Mahalanobis distance of each.
        distances: Vec<f64>,
    },
}

/// The results of one [`Test`].
#[derive(Clone)]
pub struct Finding {
    /// The test.
    pub test: Kind,
    /// Its order.
    pub order: usize,
    /// Its variable.
    pub variable: Variable,
    /// The places that were tested.
    pub hypotheses: usize,
    /// The places that could not be, in order.
    pub untestable: Vec<Range<usize>>,
    /// If places are not samples: the samples of the first 10,000 of those.
    pub untestable_samples: Vec<Vec<usize>>,
    /// Whether the samples vary at any of those.
    pub missed_varying: bool,
    /// The rejected hypotheses, in order of place.
    pub hits: Vec<Hit>,
    /// The samples and value of the statistic that is largest in size.
    pub peak: Option<(Vec<usize>, f64)>,
    /// The least sensitive place, if the test has an effect size.
    pub weakest: Option<Sensitivity>,
    /// The statistic at each place, if curves were asked for.
    pub statistic: Vec<f64>,
    /// The field's usual statistic at each place, if it was asked for.
    pub classic: Vec<f64>,
    /// The logarithm of p before correction at each place, if curves were asked for.
    pub ln_p: Vec<f64>,
    /// More to show.
    pub picture: Option<Picture>,
    inflation: f64,
    pub(crate) suspects: Vec<Suspect>,
    pub(crate) peak_place: Option<(usize, f64)>,
}

impl Finding {
    /// Puts the results in order, and settles which places count as tested.
    pub(crate) fn settle(&mut self, test: &dyn Test, summary: &Summary, first_level: f64) {
        if test.ln_p_floor() > first_level.ln() && self.variable.role != Role::Time {
            self.untestable = std::iter::once(0..test.places(summary.mean.len())).collect();
            (self.hypotheses, self.weakest, self.peak_place) = (0, None, None);
            self.suspects.clear();
            self.statistic.fill(f64::NAN);
        }
        self.untestable.sort_unstable_by_key(|run| run.start);
        self.suspects.sort_unstable_by_key(|suspect| suspect.place);
        self.peak = self.peak_place.map(|(place, statistic)| (test.samples(place), statistic));
        if !self.test.is_pointwise() {
            self.untestable_samples = self
                .untestable
                .iter()
                .cloned()
                .flatten()
                .take(10_000)
                .map(|place| test.samples(place))
                .collect();
        }
        let varies = |&sample: &usize| summary.low[sample] < summary.high[sample];
        // A product needs all of its factors to vary, and a group of samples only one of them.
        let matters = |samples: Vec<usize>| {
            if samples.len() == test.order() {
                samples.iter().all(varies)
            } else {
                samples.iter().any(varies)
            }
        };
        self.missed_varying =
            self.untestable.iter().cloned().flatten().any(|place| matters(test.samples(place)));
    }

    /// Allows for a hit that public data explained: a secret's leak would have had to show through that, with an error
    /// `inflation` times as large. The largest inflation counts.
    pub(crate) fn widen(&mut self, inflation: f64) {
        let further = (inflation / self.inflation).max(1.0);
        self.weakest.iter_mut().for_each(|weakest| weakest.standard_error *= further);
        self.inflation *= further;
    }

    /// Keeps only the hypotheses that were named beforehand, each in its own direction.
    pub(crate) fn restrict(&mut self, test: &dyn Test, only: &[Candidate]) {
        let named: Vec<_> = only
            .iter()
            .filter(|named| {
                (named.test, named.order, &named.variable) == (self.test, self.order, &self.variable.name)
            })
            .collect();

        self.suspects.retain(|found| {
            named.iter().any(|named| {
                named.statistic * found.statistic > 0.0 && named.samples == test.samples(found.place)
            })
        });
        self.hypotheses = named.len();
    }
}

/// At each sample, the statistic of greatest size among one source's variables.
#[derive(Clone, Debug)]
pub struct Envelope {
    /// The test.
    pub test: Kind,
    /// Its order.
    pub order: usize,
    /// The variables' source.
    pub source: String,
    /// NaN where none could be tested.
    pub statistic: Vec<f32>,
    /// The size that a lone leak had to reach, if there is one.
    pub critical: Option<f64>,
}

/// Collects the tests' [`Points`], which come in any order.
pub(crate) struct Ledger {
    pub findings: Vec<Finding>,
    pub envelopes: Vec<Envelope>,
    envelope_of: Vec<Option<usize>>,
}

impl Ledger {
    pub fn new(tests: &[Box<dyn Test>], samples: usize, options: &Options) -> Self {
        let mut ledger = Self { findings: Vec::new(), envelopes: Vec::new(), envelope_of: Vec::new() };
        for test in tests {
            let (kind, order, variable) = (test.kind(), test.order(), test.variable());
            let is_ours = |envelope: &Envelope| {
                (envelope.test, envelope.order, &envelope.source) == (kind, order, &variable.source)
            };
            ledger.envelope_of.push((kind.is_pointwise() && variable.role != Role::Time).then(|| {
                ledger.envelopes.iter().position(is_ours).unwrap_or_else(|| {
                    ledger.envelopes.push(Envelope {
                        test: kind,
                        order,
                        source: variable.source.clone(),
                        statistic: vec![f32::NAN; samples],
                        critical: None,
                    });
                    ledger.envelopes.len() - 1
                })
            }));
            let curve = match variable.role {
                Role::Time => samples,
                Role::Public(_) => 0,
                _ => usize::from(options.curves) * test.places(samples),
            };
            ledger.findings.push(Finding {
                test: kind,
                order,
                variable: variable.clone(),
                hypotheses: 0,
                untestable: Vec::new(),
                untestable_samples: Vec::new(),
                missed_varying: false,
                hits: Vec::new(),
                peak: None,
                weakest: None,
                statistic: vec![f64::NAN; curve],
                classic: Vec::new(),
                ln_p: Vec::new(),
                picture: None,
                inflation: 1.0,
                suspects: Vec::new(),
                peak_place: None,
            });
        }
        ledger
    }

    /// Takes each envelope's threshold from the first of its tests.
    pub fn set_thresholds(&mut self, tests: &[Box<dyn Test>], level: f64) {
        for (test, envelope) in
            tests.iter().zip(&self.envelope_of).filter_map(|(test, envelope)| Some((test, (*envelope)?)))
        {
            let envelope = &mut self.envelopes[envelope];
            envelope.critical = envelope.critical.or_else(|| test.critical(level.ln()));
        }
    }

    pub fn record(&mut self, index: usize, points: Points) {
        let (finding, places) =
            (&mut self.findings[index], points.first..points.first + points.statistic.len());
        let (mut peak, mut tested) = (finding.peak_place.unwrap_or((usize::MAX, 0.0)), 0);
        for (place, &statistic) in places.clone().zip(&points.statistic) {
            if statistic.is_nan() {
                match finding.untestable.last_mut() {
                    Some(run) if run.end == place => run.end += 1,
                    _ => finding.untestable.push(place..place + 1),
                }
                continue;
            }
            tested += 1;
            if statistic.abs() >= peak.1.abs() && (statistic.abs() > peak.1.abs() || place < peak.0) {
                peak = (place, statistic);
            }
        }
        finding.hypotheses += tested;
        finding.peak_place = (finding.hypotheses > 0).then_some(peak);
        if let Some(curve) = finding.statistic.get_mut(places.clone()) {
            curve.copy_from_slice(&points.statistic);
        }
        if !points.classic.is_empty() {
            finding.classic.resize(finding.classic.len().max(places.end), f64::NAN);
            finding.classic[places.clone()].copy_from_slice(&points.classic);
        }
        if let Some(envelope) = self.envelope_of[index] {
            for (largest, &statistic) in
                self.envelopes[envelope].statistic[places].iter_mut().zip(&points.statistic)
            {
                *largest = if largest.is_nan() || statistic.abs() as f32 > largest.abs() {
                    statistic as f32
                } else {
                    *largest
                };
            }
        }
        finding.suspects.extend(points.suspects);
        finding.weakest =
            [finding.weakest.take(), points.weakest].into_iter().flatten().reduce(Sensitivity::weaker);
    }
}
