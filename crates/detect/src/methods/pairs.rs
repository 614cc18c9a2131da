//! Welch's test on the centred product of every pair of samples, in one window or between two.

use std::ops::Range;

use ndarray::{Array2, s};
use rayon::prelude::*;
use sidelight_kernels::{CrossProducts, ProductRequest, spans};

use super::tails::permuted;
use super::tuples::centred_product;
use super::welch::Welch;
use crate::{Extent, Kind, Needs, Pass, Picture, Points, Result, Statistic, Summary, Test, Variable};

/// The side of the picture, in cells.
const CELLS: usize = 256;
/// Wider tiles would multiply no faster.
const WIDEST_TILE: usize = 1024;

/// Compares two groups at pairs i < j, which are numbered row by row.
pub struct Pairs {
    variable: Variable,
    windows: [Range<usize>; 2],
    welch: Welch,
}

impl Pairs {
    /// For a variable of two groups. The windows must be the same, or the first wholly before the second.
    pub fn new(variable: Variable, windows: [Range<usize>; 2]) -> Option<Self> {
        let pairs = Self { welch: Welch::new(&variable)?, variable, windows };
        (pairs.places(0) > 0).then_some(pairs)
    }

    /// The samples that `first` is paired with.
    fn partners(&self, first: usize) -> Range<usize> {
        self.windows[1].start.max(first + 1)..self.windows[1].end
    }

    /// The pairs of the first window's samples before `first`.
    fn before(&self, first: usize) -> usize {
        let rows = first - self.windows[0].start;
        rows * self.windows[1].len()
            - if self.windows[0] == self.windows[1] { rows * (rows + 1) / 2 } else { 0 }
    }

    fn row(
        &self,
        pass: &Pass,
        products: &CrossProducts,
        tile: &[Range<usize>; 2],
        first: usize,
    ) -> Option<Points> {
        let partners = self.partners(first).start.max(tile[1].start)..tile[1].end;
        let part = |group: usize| s![group, first - tile[0].start, partners.start - tile[1].start..];
        let groups = (!partners.is_empty()).then(|| {
            [0, 1].map(|group| [products.sums.slice(part(group)), products.squares.slice(part(group))])
        })?;
        let traces = self.variable.traces();
        let mean = (&groups[0][0] + &groups[1][0]) / traces;
        let variance = (&groups[0][1] + &groups[1][1]) / traces - mean.pow2();
        // Single precision leaves this much of a product that is really constant.
        let scale =
            variance.mapv(|variance| if variance > 1e-5 { variance.sqrt().recip() } else { f64::NAN });
        let standardised = [0, 1].map(|group| {
            let ([sums, squares], count) = (&groups[group], self.variable.counts[group]);
            [
                ((sums - &mean * count) * &scale).to_vec(),
                ((squares - &mean * (sums * 2.0 - &mean * count)) * scale.pow2()).to_vec(),
            ]
        });
        let Summary { mean: centre, deviation, low, high } = pass.summary;
        let reach = |sample: usize| {
            (high[sample] - centre[sample]).max(centre[sample] - low[sample]) / deviation[sample]
        };
        let first_reach = reach(first);
        let largest = |at: usize| (first_reach * reach(partners.start + at) + mean[at].abs()) * scale[at];
        let place = self.before(first) + partners.start - self.partners(first).start;
        Some(self.welch.points(
            place,
            standardised.each_ref().map(|[sums, squares]| [&sums[..], &squares[..]]),
            pass.level,
            (0..partners.len()).map(largest).fold(0.0, f64::max),
            largest,
        ))
    }
}

impl Test for Pairs {
    fn kind(&self) -> Kind {
        Kind { name: "pairs", symbol: "t", statistic: Statistic::Difference, extent: Extent::Pair }
    }

    fn variable(&self) -> &Variable {
        &self.variable
    }

    fn order(&self) -> usize {
        2
    }

    fn needs(&self) -> Needs<'_> {
        Needs::Columns
    }

    fn places(&self, _: usize) -> usize {
        self.before(self.windows[0].end)
    }

    fn samples(&self, place: usize) -> Vec<usize> {
        let Range { start: mut first, mut end } = self.windows[0];
        while end - first > 1 {
            let middle = first.midpoint(end);
            (first, end) = if self.before(middle) <= place { (middle, end) } else { (first, middle) };
        }
        vec![first, self.partners(first).start + place - self.before(first)]
    }

    fn ln_p_floor(&self) -> f64 {
        self.welch.ln_p_floor()
    }

    fn conclude(&self, pass: &Pass, take: &mut dyn FnMut(Points)) -> Result<Option<Picture>> {
        let (labels, scale) = (self.variable.labels(), pass.summary.scale());
        let request = |windows| ProductRequest {
            windows,
            centre: &pass.summary.mean,
            scale: &scale,
            labels: &labels,
            classes: 2,
            squares: true,
            precise: false,
        };
        let side = (pass.options.memory / 2 / request(self.windows.clone()).bytes_per_pair())
            .isqrt()
            .clamp(8, WIDEST_TILE);
        let [down, across] = self
            .windows
            .clone()
            .map(|window| spans(window.clone(), window.len().div_ceil(window.len().div_ceil(side))));
        let tiles: Vec<_> = down
            .flat_map(|down| across.clone().map(move |across| [down.clone(), across]))
            .filter(|[down, across]| down.start + 1 < across.end)
            .collect();
        let cell = |side: usize, sample: usize| {
            (sample - self.windows[side].start) * self.windows[side].len().min(CELLS)
                / self.windows[side].len()
        };
        let mut cells =
            Array2::from_elem(self.windows.clone().map(|window| window.len().min(CELLS)), f32::NAN);
        (pass.options.start)("Multiplying pairs", tiles.len() as u64);
        for tile in tiles {
            let products = CrossProducts::compute(pass.set, &request(tile.clone()), pass.options.processor)?;
            let rows: Vec<_> = tile[0]
                .clone()
                .into_par_iter()
                .filter_map(|first| Some((first, self.row(pass, &products, &tile, first)?)))
                .collect();
            for (first, points) in rows {
                let mut cells = cells.row_mut(cell(0, first));
                for (second, statistic) in (tile[1].end - points.statistic.len()..).zip(&points.statistic) {
                    let cell = &mut cells[cell(1, second)];
                    *cell = cell.max(statistic.abs() as f32);
                }
                take(points);
            }
            (pass.options.advance)(1);
        }
        Ok(Some(Picture::Pairs { windows: self.windows.clone(), cells }))
    }

    fn safeguard(&self, columns: &[&[f64]], _seed: u64) -> f64 {
        permuted(&self.variable, &self.welch.terms, &centred_product(&self.variable, columns), 1)
    }
}
