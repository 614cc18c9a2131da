//! The tests' bare statistics from running sums, with no p-values and no decision.

use std::sync::Arc;

use ndarray::{Array2, Axis};
use rayon::prelude::*;
use sidelight_kernels::{ClassSums, Strip, spans};

use crate::layout::Layout;
use crate::methods::{Anova, Moment};
use crate::variable::Partition;
use crate::{Level, Points, Role, Test, Tile, Variable};

/// Orders × columns: the moment test's statistic for two groups, or else the field's classic one.
/// `None` if a group has no traces.
pub fn moment_statistics(strips: &[Strip], orders: usize, classic: bool) -> Option<Array2<f64>> {
    let groups = variables(strips[0].1).swap_remove(0);
    let test =
        |order| Some(Box::new(Moment::new(groups.clone(), order)?.with_classic(classic)) as Box<dyn Test>);
    let tests: Vec<_> = (1..=orders).map(test).collect::<Option<_>>()?;
    Some(curves(strips, &tests, |points| if classic { points.classic } else { points.statistic }))
}

/// Variables × columns: the signal-to-noise ratio, or NaN for a variable that has traces in one class only.
pub fn signal_to_noise(strips: &[Strip]) -> Array2<f64> {
    let test = |variable| Box::new(Anova::of_any(variable, 1)) as Box<dyn Test>;
    let tests: Vec<_> = variables(strips[0].1).into_iter().map(test).collect();
    let mut ratios = curves(strips, &tests, |points| points.statistic);
    for (mut row, test) in ratios.outer_iter_mut().zip(&tests) {
        row *= Anova::snr(test.variable(), 1.0);
    }
    ratios
}

/// All are of the same traces, whose totals the first keeps.
fn variables(sums: &ClassSums) -> Vec<Variable> {
    let population = Arc::default();
    let variable = |index| {
        let counts = sums.counts(index).iter().map(|&count| count as f64).collect();
        Variable::new("labels", Some(index), Role::Labels, Partition::of_counts(counts, &population))
    };
    (0..sums.shapes().len()).map(variable).collect()
}

fn curves(
    strips: &[Strip],
    tests: &[Box<dyn Test>],
    curve: impl Fn(Points) -> Vec<f64> + Sync,
) -> Array2<f64> {
    let layout = Layout::new(tests, &tests[0].variable().partition.population);
    let mut curves = Array2::zeros((tests.len(), strips[strips.len() - 1].0.end));
    let (mut tiles, mut rest) = (Vec::new(), curves.view_mut());
    for &(_, strip) in strips {
        for columns in spans(0..strip.columns(), layout.tile_width()) {
            let part;
            (part, rest) = rest.split_at(Axis(1), columns.len());
            tiles.push((strip, columns, part));
        }
    }
    tiles.into_par_iter().with_min_len(8usize.div_ceil(tests.len())).for_each(
        |(strip, columns, mut part)| {
            let tile = Tile::new(strip, &[], 0, &layout, columns);
            for (test, row) in tests.iter().zip(part.outer_iter_mut()) {
                let points = test.scan(&tile, Level::NONE).expect("these tests are of single samples");
                row.into_iter().zip(curve(points)).for_each(|(place, value)| *place = value);
            }
        },
    );
    curves
}
