//! The control for a public byte: does any weighting of its bits show in the samples?

use ndarray::{Array1, Array2, Axis};
use sidelight_stats::distribution::fisher;

use super::tails::{normalised_sums, variance_ratio};
use crate::algebra::{bit_table, centred_bits, product, whitening};
use crate::{Extent, Kind, Level, Needs, Points, Statistic, Test, Tile, Variable};

/// Bits split the traces about evenly, so with this many the F tail holds as it is.
const MANY_TRACES: f64 = 2000.0;

/// Regresses the samples on eight bits. The statistic is F.
pub(crate) struct Control {
    variable: Variable,
    /// The values in which each bit is set.
    ones: Vec<Vec<u32>>,
    /// Each bit's mean, as a column.
    means: Array2<f64>,
    /// Bits × their orthonormal contrasts.
    contrasts: Array2<f64>,
    freedom: [f64; 2],
    critical: std::sync::OnceLock<f64>,
}

impl Control {
    pub fn new(variable: Variable) -> Option<Self> {
        let ((centred, counts), traces) = (centred_bits(&variable), variable.traces());
        let contrasts = whitening(product(centred.t(), (&centred * &counts).view()).view(), traces);
        let freedom = [contrasts.ncols() as f64, traces - 1.0 - contrasts.ncols() as f64];
        let ones = (0..8).map(|bit| (0..256).filter(|value| value >> bit & 1 == 1).collect()).collect();
        // No bit is set in the first value.
        let means = -centred.row(0).to_owned().insert_axis(Axis(1));
        (freedom[0].min(freedom[1]) > 0.0).then_some(Self {
            variable,
            ones,
            means,
            contrasts,
            freedom,
            critical: Default::default(),
        })
    }

    /// The variance that the bits explain in each column, from its sums where each bit is set, and over all traces.
    fn explained(&self, ones: Array2<f64>, total: Array1<f64>) -> Array1<f64> {
        let centred = ones - &self.means * &total;
        product(self.contrasts.t(), centred.view()).pow2().sum_axis(Axis(0)) / self.variable.traces()
    }
}

impl Test for Control {
    fn kind(&self) -> Kind {
        Kind { name: "control", symbol: "F", statistic: Statistic::Control, extent: Extent::Sample }
    }

    fn variable(&self) -> &Variable {
        &self.variable
    }

    fn needs(&self) -> Needs<'_> {
        Needs::Sums(&self.variable, 1)
    }

    fn scan(&self, tile: &Tile, level: Level) -> Option<Points> {
        let ([bits, left], score) = (self.freedom, tile.score(&self.variable, 1));
        let (ones, total) = (tile.grouped(&self.variable, &self.ones, 1), tile.total(&self.variable, 1));
        let explained = self.explained(ones, total) * score.slope().pow2();
        let critical = *self.critical.get_or_init(|| fisher::isf_ln(level.ln_p, bits, left));
        let suspect = |_, f: f64| {
            (f >= critical)
                .then(|| fisher::ln_sf(f, bits, left))
                .map(|ln_p| [ln_p, if left < MANY_TRACES { 0.0 } else { ln_p }])
        };
        Some(Points::new(
            tile.columns.start,
            explained.iter().map(|&share| variance_ratio(share, self.freedom)).collect(),
            suspect,
        ))
    }

    fn safeguard(&self, columns: &[&[f64]], seed: u64) -> f64 {
        normalised_sums(&self.variable, columns[0], 1, seed).map_or(0.0, |sums| {
            let sums = Array1::from(sums).insert_axis(Axis(1));
            let explained = self.explained(product(bit_table().t(), sums.view()), sums.sum_axis(Axis(0)))[0];
            fisher::ln_sf(variance_ratio(explained, self.freedom), self.freedom[0], self.freedom[1])
        })
    }
}
