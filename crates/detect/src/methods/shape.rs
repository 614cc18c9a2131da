//! What the tests of whole distributions share: each is a function of one column's histograms.

use ndarray::{Array2, ArrayView2};
use sidelight_kernels::Bins;
use sidelight_traces::SampleType;

use crate::{Extent, Kind, Level, Needs, Points, Statistic, Suspect, Test, Tile, Variable};

/// A statistic of the classes' histograms, with a p-value that holds in the far tail.
pub trait ShapeStatistic: Send + Sync + Sized {
    /// The name in flags and results.
    const NAME: &'static str;
    /// The statistic's letter in reports.
    const SYMBOL: &'static str;

    /// For classes of these sizes, if the statistic applies.
    fn new(counts: &[f64]) -> Option<Self>;

    /// See [`Test::ln_p_floor`].
    fn ln_p_floor(&self) -> f64 {
        f64::NEG_INFINITY
    }

    /// The statistic and the logarithm of its p-value, which may be left at 0 above the level.
    /// The table is classes × equally wide bins, from the first that has a trace to the last, which differ.
    fn test(&self, table: ArrayView2<u32>, level: Level, seed: u64) -> Option<[f64; 2]>;
}

/// Compares the classes' distributions by some statistic.
pub struct Shape<S> {
    variable: Variable,
    statistic: S,
}

impl<S: ShapeStatistic> Shape<S> {
    /// For a variable that the statistic applies to.
    pub fn new(variable: Variable) -> Option<Self> {
        Some(Self { statistic: S::new(&variable.counts).filter(|_| variable.occupied() > 1)?, variable })
    }

    fn test(&self, table: ArrayView2<u32>, level: Level, seed: u64) -> Option<[f64; 2]> {
        let rows = || table.outer_iter().filter_map(|row| row.to_slice());
        let first = rows().filter_map(|row| row.iter().position(|&count| count > 0)).min()?;
        let last = rows()
            .filter_map(|row| row.iter().rposition(|&count| count > 0))
            .max()
            .filter(|&last| last > first)?;
        self.statistic.test(table.slice(ndarray::s![.., first..=last]), level, seed)
    }
}

/// Each bin's counts in two groups.
pub(super) fn two_groups<'a>(table: ArrayView2<'a, u32>) -> impl Iterator<Item = [f64; 2]> + Clone + 'a {
    let [first, second] = [0, 1]
        .map(|group| table.index_axis_move(ndarray::Axis(0), group).to_slice().expect("rows are contiguous"));
    first.iter().zip(second).map(|(&first, &second)| [first.into(), second.into()])
}

impl<S: ShapeStatistic> Test for Shape<S> {
    fn kind(&self) -> Kind {
        Kind { name: S::NAME, symbol: S::SYMBOL, statistic: Statistic::Shape, extent: Extent::Sample }
    }

    fn variable(&self) -> &Variable {
        &self.variable
    }

    fn needs(&self) -> Needs<'_> {
        Needs::Histograms
    }

    fn ln_p_floor(&self) -> f64 {
        self.statistic.ln_p_floor()
    }

    fn scan(&self, tile: &Tile, level: Level) -> Option<Points> {
        let mut points = Points { first: tile.columns.start, ..Points::default() };
        for (column, place) in tile.columns.clone().enumerate() {
            let [statistic, ln_p] = self
                .test(tile.histogram(&self.variable, column), level, place as u64)
                .unwrap_or([f64::NAN; 2]);
            points.statistic.push(statistic);
            points.suspects.extend((ln_p <= level.ln_p).then_some(Suspect {
                place,
                statistic,
                ln_p,
                ln_p_bound: ln_p,
            }));
        }
        Some(points)
    }

    fn safeguard(&self, columns: &[&[f64]], seed: u64) -> f64 {
        let (classes, samples) = self.variable.select(columns[0]);
        let (bins, count) =
            (Bins::around(&mut samples.clone(), SampleType::F64), Bins::count(SampleType::F64));
        let mut table = Array2::zeros((self.variable.counts.len(), count));
        classes
            .into_iter()
            .zip(samples)
            .for_each(|(class, sample)| table[(class, bins.index(sample, count))] += 1);
        self.test(table.view(), Level::new(1.0, 1.0), seed).map_or(0.0, |[_, ln_p]| ln_p)
    }
}
