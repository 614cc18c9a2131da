//! The noise of a pilot capture.

use ndarray::{Array2, Axis};
use rayon::prelude::*;
use sidelight_stats::law::Law;
use sidelight_traces::Capture;

use super::{Plan, require};
use crate::data::Data;
use crate::{Error, Result};

/// So many traces give each correlation to about ±0.02.
const MOST_CORRELATED_TRACES: usize = 2000;
/// So many give one sample's law.
const MOST_TRACES: usize = 200_000;
const FEWEST_TRACES: usize = 20;
const MOST_SAMPLES: usize = 20_000;

pub(super) struct Pilot {
    pub capture: Capture<'static>,
    rows: Vec<usize>,
    /// The samples that vary and are finite.
    columns: Vec<usize>,
    /// Those samples of the first traces, centred within each of two groups and scaled to length 1.
    unit_columns: Array2<f32>,
}

impl Pilot {
    pub fn open(plan: &Plan) -> Result<Option<Self>> {
        let Some(name) = plan.pilot.first().map(|path| path.display()) else { return Ok(None) };
        let capture = Data { traces: plan.pilot.clone(), ..plan.like.clone() }.open()?;
        let (capture, samples) =
            (capture.rows(0..capture.traces.traces().min(MOST_TRACES)), capture.traces.samples());
        require(
            samples <= MOST_SAMPLES,
            format!(
                "{name}: a pilot may have {MOST_SAMPLES} samples, not {samples}: narrow it with --samples"
            ),
        )?;
        let keep = sidelight_detect::screen(&capture)?.keep;
        let rows: Vec<usize> = (0..keep.len()).filter(|&row| keep[row]).collect();
        require(
            rows.len() >= FEWEST_TRACES,
            format!("{name}: a pilot needs {FEWEST_TRACES} usable traces, not {}", rows.len()),
        )?;

        let first = &rows[..rows.len().min(MOST_CORRELATED_TRACES)];
        let groups = capture.labels.first().filter(|labels| labels.names.len() == 2);
        let (mut centred, mut filled) = (Array2::<f32>::zeros((first.len(), samples)), 0);
        for group in 0..2 {
            let members: Vec<usize> = first
                .iter()
                .copied()
                .filter(|&row| groups.map_or(0, |labels| labels.classes[row]) == group)
                .collect();
            let read = |row: usize| capture.traces.read(row..row + 1, 0..samples).map(|trace| trace.to_f64());
            let Some(pivot) = members.first().map(|&row| read(row)).transpose()? else { continue };
            let mut part = centred.slice_mut(ndarray::s![filled..filled + members.len(), ..]);
            for (mut out, &row) in part.outer_iter_mut().zip(&members) {
                out.assign(&(read(row)? - &pivot).row(0).mapv(|value| value as f32));
            }
            part -= &(part.sum_axis(Axis(0)) / members.len() as f32);
            filled += members.len();
        }
        let lengths = centred.fold_axis(Axis(0), 0.0, |sum, &value| sum + f64::from(value).powi(2)).sqrt();
        let columns: Vec<usize> = (0..samples).filter(|&column| lengths[column].is_normal()).collect();
        require(!columns.is_empty(), format!("{name}: no sample of the pilot varies"))?;
        centred /= &lengths.mapv(|length| length as f32);
        Ok(Some(Self { unit_columns: centred.select(Axis(1), &columns), capture, rows, columns }))
    }

    /// The file's position of each sample that varies.
    pub fn positions(&self) -> Vec<usize> {
        self.columns.iter().map(|&column| self.capture.axis.position(column)).collect()
    }

    /// Each sample's score at an order, scaled to length 1. A sample too coarse to have one stays as it is.
    pub fn unit_scores(&self, order: usize) -> Array2<f32> {
        let mut scores = self.unit_columns.clone();
        let length = (scores.nrows() as f64).sqrt();
        scores.axis_iter_mut(Axis(1)).into_par_iter().for_each(|mut column| {
            if let Some(score) =
                Law::empirical(column.iter().map(|&value| value.into()).collect()).score(order)
            {
                column.iter_mut().zip(score.values()).for_each(|(out, score)| *out = (score / length) as f32);
            }
        });
        scores
    }

    /// The position and law of the sample whose score has the heaviest tails at an order.
    pub fn least_normal(&self, order: usize) -> Result<(usize, Law)> {
        let kurtosis = |index: usize| {
            let law =
                Law::empirical(self.unit_columns.column(index).iter().map(|&value| value.into()).collect());
            Some((law.score(order)?.standardised_moment(4), self.columns[index]))
        };
        let too_coarse =
            || Error::Request(format!("the pilot's samples take too few distinct values for order {order}"));
        let worst =
            (0..self.columns.len()).into_par_iter().filter_map(kurtosis).max_by(|a, b| a.0.total_cmp(&b.0));
        let (_, column) = worst.ok_or_else(too_coarse)?;
        let mut all = Vec::new();
        for rows in sidelight_traces::row_blocks(&*self.capture.traces, 16 << 20) {
            all.extend(self.capture.traces.read(rows, column..column + 1)?.to_f64());
        }
        let law =
            Law::empirical(self.rows.iter().map(|&row| all[row]).filter(|value| value.is_finite()).collect());
        law.score(order).ok_or_else(too_coarse)?;
        Ok((self.capture.axis.position(column), law.standardised()))
    }

    /// How many traces the law of a sample comes from.
    pub fn traces(&self) -> usize {
        self.rows.len()
    }
}
