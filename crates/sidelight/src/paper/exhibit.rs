//! A table or figure of the paper, as data.

use serde::Serialize;

/// What an exhibit was made from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Basis {
    /// The paper's own stated assumptions.
    Paper,
    /// A simulated stand-in for something that the authors did not publish.
    StandIn,
    /// The user's traces or table, in its place.
    Own,
}

/// One of our numbers beside the paper's.
#[derive(Clone, Debug, Serialize)]
pub struct Value {
    /// Ours.
    pub ours: f64,
    /// What the paper prints, if anything.
    pub printed: Option<&'static str>,
    /// Whether ours rounds to that. Absent where the paper is approximate, or had other data.
    pub agrees: Option<bool>,
}

/// Rows of values under a header, whose first entry names the rows.
#[derive(Clone, Debug, Serialize)]
pub struct Grid {
    /// The columns' names.
    pub header: Vec<String>,
    /// Each row's name and values.
    pub rows: Vec<(String, Vec<Value>)>,
}

/// How a curve is drawn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mark {
    /// Joined.
    Line,
    /// As separate points.
    Points,
    /// As bars.
    Bars,
}

/// One series of a chart.
#[derive(Clone, Debug, Serialize)]
pub struct Curve {
    /// Its name in the legend.
    pub name: String,
    /// How it is drawn.
    pub mark: Mark,
    /// Its x and y values.
    pub points: Vec<(f64, f64)>,
}

/// One panel of a figure.
#[derive(Clone, Debug, Serialize)]
pub struct Chart {
    /// The panel's title.
    pub title: String,
    /// The names of the x and y axes.
    pub axes: [&'static str; 2],
    /// Whether x is logarithmic.
    pub log_x: bool,
    /// The series.
    pub curves: Vec<Curve>,
}

/// A table or figure.
#[derive(Clone, Debug, Serialize)]
pub struct Exhibit {
    /// Its name in the paper, such as `Figure 7`.
    pub name: String,
    /// What it shows.
    pub title: String,
    /// What it was made from.
    pub basis: Basis,
    /// How it was made, and how it differs from the paper's.
    pub remark: String,
    /// The numbers.
    pub grids: Vec<Grid>,
    /// The panels.
    pub charts: Vec<Chart>,
}

impl Value {
    /// A number that the paper does not print.
    pub(super) fn alone(ours: f64) -> Self {
        Self { ours, printed: None, agrees: None }
    }

    /// A number that need not match what is printed.
    pub(super) fn beside(ours: f64, printed: &'static str) -> Self {
        Self { printed: Some(printed), ..Self::alone(ours) }
    }

    /// A number that should round to what is printed, such as `0.072` or `6.98e3`.
    pub(super) fn matching(ours: f64, printed: &'static str) -> Self {
        let (digits, exponent) = printed.split_once('e').unwrap_or((printed, "0"));
        let decimals = digits.split_once('.').map_or(0, |(_, decimals)| decimals.len() as i32);
        let unit = 10f64.powi(exponent.parse::<i32>().unwrap_or(0) - decimals);
        let agrees = printed.parse().is_ok_and(|number: f64| (ours - number).abs() <= 0.5 * unit);
        Self { agrees: Some(agrees), ..Self::beside(ours, printed) }
    }
}

impl Curve {
    pub(super) fn new(name: impl ToString, mark: Mark, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        Self { name: name.to_string(), mark, points: points.into_iter().collect() }
    }

    pub(super) fn of(name: impl ToString, x: &[f64], function: impl Fn(f64) -> f64) -> Self {
        Self::new(name, Mark::Line, x.iter().map(|&x| (x, function(x))))
    }

    /// Values at 0, 1, 2, …
    pub(super) fn indexed(name: impl ToString, mark: Mark, values: impl IntoIterator<Item = f64>) -> Self {
        Self::new(name, mark, (0..).map(f64::from).zip(values))
    }
}

impl Chart {
    pub(super) fn new(
        title: impl ToString,
        axes: [&'static str; 2],
        curves: impl IntoIterator<Item = Curve>,
    ) -> Self {
        Self { title: title.to_string(), axes, log_x: false, curves: curves.into_iter().collect() }
    }

    pub(super) fn logarithmic(self) -> Self {
        Self { log_x: true, ..self }
    }
}

impl Exhibit {
    pub(super) fn new(
        name: impl ToString,
        title: impl ToString,
        basis: Basis,
        remark: impl ToString,
    ) -> Self {
        let (name, title, remark) = (name.to_string(), title.to_string(), remark.to_string());
        Self { name, title, basis, remark, grids: Vec::new(), charts: Vec::new() }
    }

    pub(super) fn grid(
        mut self,
        header: &[&str],
        rows: impl IntoIterator<Item = (impl ToString, Vec<Value>)>,
    ) -> Self {
        let rows = rows.into_iter().map(|(name, values)| (name.to_string(), values)).collect();
        self.grids.push(Grid { header: header.iter().map(ToString::to_string).collect(), rows });
        self
    }

    /// A grid of one column.
    pub(super) fn values<'a>(self, rows: impl IntoIterator<Item = (&'a str, Value)>) -> Self {
        self.grid(&["quantity", "value"], rows.into_iter().map(|(name, value)| (name, vec![value])))
    }

    pub(super) fn charts(mut self, charts: impl IntoIterator<Item = Chart>) -> Self {
        self.charts.extend(charts);
        self
    }

    /// Every value in the exhibit.
    pub fn all_values(&self) -> impl Iterator<Item = &Value> {
        self.grids.iter().flat_map(|grid| &grid.rows).flat_map(|(_, values)| values)
    }
}

/// Evenly spaced values, both ends included.
pub(super) fn evenly(from: f64, to: f64, steps: u32) -> Vec<f64> {
    (0..=steps).map(|step| from + (to - from) * f64::from(step) / f64::from(steps)).collect()
}

/// Whole numbers from 10^`from` to 10^`to`, evenly on a logarithmic axis.
pub(super) fn decades(from: f64, to: f64, steps: u32) -> Vec<f64> {
    let mut values: Vec<f64> =
        evenly(from, to, steps).into_iter().map(|digits| 10f64.powf(digits).round()).collect();
    values.dedup();
    values
}
