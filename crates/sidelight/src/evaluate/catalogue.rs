//! The list of tests: each one's name, the variables that suit it, and how it is built.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sidelight_detect::methods::*;
use sidelight_detect::{Role, Test, Variable};
use sidelight_stats::correction::Correction;
use sidelight_targets::Model;
use sidelight_traces::Capture;

use super::Run;
use crate::{Error, Result};

/// A kind of test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TestName {
    /// Welch's t-test on the mean or a higher moment
    T,
    /// The t-test on the centred product of every pair of samples
    Pairs,
    /// The same on the samples of each --tuple
    Tuples,
    /// The F-test, with SNR and NICV
    Anova,
    /// Correlation with a fixed or profiled model
    Rho,
    /// Pearson's χ²
    Chi2,
    /// Kolmogorov–Smirnov
    Ks,
    /// Distance correlation
    Dcor,
    /// Discrete mutual information
    Dmi,
    /// Continuous mutual information
    Cmi,
    /// Hotelling's T²
    Hotelling,
    /// The sum of t² over the trace
    D,
    /// Higher criticism
    Hc,
    /// A network, trained on half of the traces and tested on the rest
    Learned,
}

impl TestName {
    /// The model that makes a byte fit the test.
    pub(super) fn usual_model(self) -> Model {
        match self {
            Self::Anova => Model::Value,
            Self::Rho | Self::Chi2 | Self::Dmi => Model::Hw,
            _ => Model::Bits,
        }
    }

    pub(super) fn needs_two_groups(self) -> bool {
        self.usual_model() == Model::Bits
    }

    /// Whether one more variable costs little, since all are read off the same class sums.
    pub(super) fn is_cheap(self) -> bool {
        matches!(self, Self::T | Self::Rho | Self::Anova)
    }
}

/// Builds tests, sharing what several can use.
pub(super) struct Builder<'a> {
    run: &'a Run,
    samples: usize,
    windows: [Range<usize>; 2],
    /// By length.
    tuples: BTreeMap<usize, Vec<Vec<usize>>>,
    groups: Option<Arc<SampleGroups>>,
    blocks: BTreeMap<String, Option<Blocks>>,
}

fn boxed(test: Option<impl Test + 'static>) -> Option<Box<dyn Test>> {
    test.map(|test| Box::new(test) as Box<dyn Test>)
}

impl<'a> Builder<'a> {
    pub fn new(run: &'a Run, capture: &Capture, memory: usize) -> Result<Self> {
        let (axis, samples) = (capture.axis, capture.traces.samples());
        let outside = |flag: &str| {
            Error::Request(format!(
                "{flag}: the samples that are read run from {} to {}",
                axis.first,
                axis.position(samples - 1)
            ))
        };
        let index =
            |position: usize| position.checked_sub(axis.first).map(|offset| offset.div_ceil(axis.step));
        let window = |span: &crate::data::Span| {
            let range =
                index(span.start).zip(span.end.map_or(Some(samples), index)).map(|(start, end)| start..end);
            range
                .filter(|range| !range.is_empty() && range.end <= samples)
                .ok_or_else(|| outside(&format!("--window {span}")))
        };
        let mut windows = run.windows.iter().map(window).collect::<Result<Vec<_>>>()?;
        windows.sort_by_key(|window| window.start);
        let windows = [windows.first(), windows.last()].map(|window| window.cloned().unwrap_or(0..samples));
        if windows[0] != windows[1] && windows[0].end > windows[1].start {
            return Err(Error::Request(
                "the two windows overlap: give one --window that covers both".to_owned(),
            ));
        }
        let mut tuples = BTreeMap::<_, Vec<_>>::new();
        for tuple in &run.tuples {
            let indices: Option<Vec<_>> =
                tuple.iter().map(|&position| index(position).filter(|&index| index < samples)).collect();
            let mut indices = indices.ok_or_else(|| outside("--tuple"))?;
            indices.sort_unstable();
            tuples.entry(tuple.len()).or_default().push(indices);
        }
        let division =
            run.clusters.map_or(Division::Blocks(run.block.unwrap_or(samples)), Division::Clusters);
        let groups = run
            .tests
            .contains(&TestName::Hotelling)
            .then(|| SampleGroups::new(division, samples, memory))
            .transpose()?;
        Ok(Self { run, samples, windows, tuples, groups, blocks: BTreeMap::new() })
    }

    fn blocks(&mut self, variable: &Variable) -> Option<Blocks> {
        self.blocks
            .entry(variable.name.clone())
            .or_insert_with(|| Blocks::new(variable, self.run.resamples, self.run.seed))
            .clone()
    }

    /// The tests of one kind on one variable: one for each order, where orders apply.
    pub fn build(&mut self, name: TestName, variable: &Variable) -> Vec<Box<dyn Test>> {
        let (run, samples, own) = (self.run, self.samples, || variable.clone());
        let each_order =
            |test: &dyn Fn(usize) -> Option<Box<dyn Test>>| run.orders().filter_map(test).collect();
        let single = |test: Option<Box<dyn Test>>| test.into_iter().collect();
        match name {
            TestName::T => {
                // A hundred bits would each need blocks of their own, so max-T is for the labels and Holm for the rest.
                let blocks = (run.correction() == Correction::MaxT && variable.role == Role::Labels)
                    .then(|| self.blocks(variable))
                    .flatten();
                let moment = |order| {
                    blocks
                        .as_ref()
                        .map_or_else(|| Moment::new(own(), order), |blocks| Moment::resampled(blocks, order))
                };
                each_order(&|order| boxed(moment(order).map(|test| test.with_classic(run.classic))))
            }
            TestName::Pairs => single(boxed(Pairs::new(own(), self.windows.clone()))),
            TestName::Tuples => {
                self.tuples.values().filter_map(|tuples| boxed(Tuples::new(own(), tuples.clone()))).collect()
            }
            TestName::Anova => each_order(&|order| boxed(Anova::new(own(), order))),
            TestName::Rho => each_order(&|order| {
                boxed(Correlation::new(own(), order)).or_else(|| boxed(Profiled::new(own(), order)))
            }),
            TestName::Chi2 => single(boxed(Shape::<ChiSquare>::new(own()))),
            TestName::Ks => single(boxed(Shape::<KolmogorovSmirnov>::new(own()))),
            TestName::Dcor => single(boxed(Shape::<DistanceCorrelation>::new(own()))),
            TestName::Dmi => single(boxed(Shape::<DiscreteInformation>::new(own()))),
            TestName::Cmi => single(boxed(Shape::<ContinuousInformation>::new(own()))),
            TestName::Hotelling => {
                single(boxed(self.groups.as_ref().and_then(|groups| Hotelling::new(own(), groups))))
            }
            TestName::Learned => single(boxed(HeldOut::new(own(), samples, super::learned::scorer(run)))),
            TestName::D | TestName::Hc => {
                let (blocks, combination) = (
                    self.blocks(variable),
                    if name == TestName::D { Combination::Squares } else { Combination::HigherCriticism },
                );
                each_order(&|order| {
                    boxed(blocks.as_ref().map(|blocks| Global::new(blocks, combination, order, samples)))
                })
            }
        }
    }
}
