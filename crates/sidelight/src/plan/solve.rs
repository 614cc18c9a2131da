//! Solving any model of power for the one quantity that was left out.

use sidelight_stats::power::{Family, Rates};
use sidelight_stats::root;

use super::spec::MOST_TRACES;
use super::{Method, Point, Unknown, require};
use crate::{Error, Result};

const LEAST_ALPHA: f64 = 1e-290;

/// Gives the rates at a number of traces, an effect and an α.
pub(super) type RatesAt<'a> = Box<dyn Fn(f64, f64, f64) -> Result<Rates> + 'a>;

/// One way to work out power.
pub(super) struct Model<'a> {
    pub method: Method,
    pub family: Family,
    pub scope: String,
    pub fewest_traces: f64,
    pub most_alpha: f64,
    pub rates: RatesAt<'a>,
    pub notes: Vec<String>,
}

impl Point {
    pub(super) fn get(mut self, unknown: Unknown) -> f64 {
        *self.value(unknown)
    }

    fn value(&mut self, unknown: Unknown) -> &mut f64 {
        match unknown {
            Unknown::Traces => &mut self.traces,
            Unknown::Effect => &mut self.effect,
            Unknown::Alpha => &mut self.alpha,
            Unknown::Power => &mut self.rates.power,
        }
    }
}

impl Model<'_> {
    /// `point` with one quantity changed, within what the model allows.
    pub fn at(&self, mut point: Point, unknown: Unknown, value: f64) -> Result<Point> {
        *point.value(unknown) = value;
        point.traces = point.traces.ceil().clamp(self.fewest_traces, MOST_TRACES.max(self.fewest_traces));
        point.alpha = point.alpha.clamp(LEAST_ALPHA, self.most_alpha);
        point.effect = point.effect.clamp(0.0, 1e30);
        Ok(Point { rates: (self.rates)(point.traces, point.effect, point.alpha)?, ..point })
    }

    /// The least value of the unknown that gives `power`. The search starts from its value in `start`.
    pub fn solve(&self, start: Point, unknown: Unknown, power: f64) -> Result<Point> {
        if unknown == Unknown::Power {
            return self.at(start, unknown, 0.0);
        }
        let tolerance = match self.method {
            Method::ClosedForm | Method::Like => 1e-12,
            Method::Porter => 3e-4,
            Method::Trial => 0.02,
        };
        // A simulation costs much, and many values round to the same number of traces or reach a limit.
        let mut seen: Vec<(f64, Point)> = Vec::new();
        let mut at = |value: f64| -> Result<Point> {
            let value = match unknown {
                Unknown::Traces => value.ceil().max(self.fewest_traces).min(MOST_TRACES),
                Unknown::Alpha => value.clamp(LEAST_ALPHA, self.most_alpha),
                _ => value,
            };
            if let Some((_, point)) = seen.iter().find(|(known, _)| *known == value) {
                return Ok(*point);
            }
            seen.push((value, self.at(start, unknown, value)?));
            Ok(seen[seen.len() - 1].1)
        };
        let mut failure = None;
        let excess = |value| {
            at(value).map(|point| point.rates.power - power).unwrap_or_else(|error| {
                failure = Some(error);
                f64::NAN
            })
        };
        let value = root::positive(excess, start.get(unknown), tolerance);
        failure.map_or(Ok(()), Err)?;
        if !value.is_finite() {
            return Err(Error::Request(match unknown {
                Unknown::Traces => format!("power {power} would take more than {MOST_TRACES:e} traces"),
                Unknown::Alpha => format!(
                    "no α up to {:.1} gives power {power}: take more traces, or a larger effect",
                    self.most_alpha
                ),
                _ => format!("no effect gives power {power} with so few traces"),
            }));
        }
        require(
            value > 0.0 || unknown != Unknown::Effect,
            format!("chance alone gives power {power} here: lower --alpha, or use a --correction"),
        )?;
        at(value)
    }

    /// The power's Monte Carlo error, carried over to the unknown by the slope between two neighbours.
    pub fn standard_error(&self, point: Point, unknown: Unknown) -> Result<Option<f64>> {
        let Some(error) = point.rates.errors.map(|errors| errors.power) else { return Ok(None) };
        let step: f64 = match unknown {
            Unknown::Power => return Ok(Some(error)),
            Unknown::Traces => 1.2,
            Unknown::Effect => 1.1,
            Unknown::Alpha => 2.0,
        };
        let value = point.get(unknown);
        let (low, high) = (self.at(point, unknown, value / step)?, self.at(point, unknown, value * step)?);
        let slope = (high.rates.power - low.rates.power) / (high.get(unknown) / low.get(unknown)).ln();
        Ok((slope > 0.0).then(|| value * error / slope))
    }

    /// Power around a point as one quantity varies.
    pub fn curve(&self, point: Point, along: Unknown) -> Result<Vec<Point>> {
        let factors: Vec<f64> = match (self.method, along) {
            (Method::Trial, Unknown::Traces) => vec![0.125, 0.25, 0.5, 0.75, 1.0],
            (Method::Trial, _) => Vec::new(),
            (Method::Porter, _) => (1..=16).map(|step| f64::from(step) / 8.0).collect(),
            _ => (1..=48).map(|step| f64::from(step) / 24.0).collect(),
        };
        let at = |factor: f64| {
            if factor == 1.0 { Ok(point) } else { self.at(point, along, factor * point.get(along)) }
        };
        let mut curve = factors.into_iter().map(at).collect::<Result<Vec<_>>>()?;
        curve.dedup_by_key(|point| point.get(along));
        Ok(curve)
    }
}
