//! What the rest of the program needs to know of a kind of test, so that nothing tells tests apart by name.

use std::fmt;

/// A kind of test. It is written, and serialized, as its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    /// The name in flags and results.
    pub name: &'static str,
    /// The statistic's letter in reports.
    pub symbol: &'static str,
    /// What the statistic measures.
    pub statistic: Statistic,
    /// What one hypothesis is about.
    pub extent: Extent,
}

/// What a test's statistic measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Statistic {
    /// Two groups' difference in a score, in standard errors.
    Difference,
    /// The same for a score that was learnt, and so may be of any form.
    LearntDifference,
    /// The correlation with a fixed number for each class.
    Correlation,
    /// The correlation with a model that was learnt. Only a positive one counts.
    LearntCorrelation,
    /// The variance between classes over that within.
    VarianceRatio,
    /// The same for a public byte's bits, which is no leak.
    Control,
    /// How far apart two groups' scores are over several samples.
    Distance,
    /// How far apart the classes' whole distributions are.
    Shape,
}

/// The samples of one hypothesis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Extent {
    /// One sample.
    Sample,
    /// The product of a pair, of which all in a window are tested.
    Pair,
    /// The product of a chosen tuple.
    Tuple,
    /// A group of samples.
    Group,
    /// The whole trace.
    Trace,
}

impl Kind {
    /// Whether each place is one sample.
    pub fn is_pointwise(self) -> bool {
        self.extent == Extent::Sample
    }

    /// Whether the samples of a place are multiplied.
    pub fn is_product(self) -> bool {
        matches!(self.extent, Extent::Pair | Extent::Tuple)
    }

    /// Whether the statistic has a sign, and its p-value counts both.
    pub fn is_two_sided(self) -> bool {
        matches!(self.statistic, Statistic::Difference | Statistic::LearntDifference | Statistic::Correlation)
    }

    /// Whether the statistic is Welch's t at each sample.
    pub fn is_t_curve(self) -> bool {
        self.is_pointwise() && self.statistic == Statistic::Difference
    }

    /// Whether it looks for a difference of any form, and not in one moment.
    pub fn sees_any_form(self) -> bool {
        matches!(self.statistic, Statistic::Shape | Statistic::LearntDifference)
    }

    /// Whether it is a public byte's control.
    pub fn is_control(self) -> bool {
        self.statistic == Statistic::Control
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name)
    }
}

impl serde::Serialize for Kind {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(self.name)
    }
}
