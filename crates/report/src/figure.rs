//! Charts and heat maps. Values that are NaN or infinite are gaps.

use std::fmt::Display;

use ndarray::Array2;
use serde::Serialize;
use sidelight::traces::SampleAxis;

use crate::visible;

/// One axis. A `&str` converts to a linear axis with that label.
#[derive(Clone, Debug, Default, Serialize)]
#[must_use]
pub struct Axis {
    pub(crate) label: String,
    log: bool,
    min: Option<f64>,
    max: Option<f64>,
    categories: Vec<String>,
}

impl<T: Display> From<T> for Axis {
    fn from(label: T) -> Self {
        Self { label: visible(label), ..Self::default() }
    }
}

impl Axis {
    /// A linear axis that fits the data.
    pub fn new(label: impl Display) -> Self {
        label.into()
    }

    /// A logarithmic axis. Values that are not positive are gaps.
    pub fn log(label: impl Display) -> Self {
        Self { log: true, ..label.into() }
    }

    /// An axis whose positions 0, 1, 2, … have names.
    pub fn categories(label: impl Display, names: impl IntoIterator<Item: Display>) -> Self {
        Self { categories: names.into_iter().map(visible).collect(), ..label.into() }
    }

    /// Fixes the low end.
    pub fn min(self, min: f64) -> Self {
        Self { min: Some(min), ..self }
    }

    /// Fixes the high end.
    pub fn max(self, max: f64) -> Self {
        Self { max: Some(max), ..self }
    }
}

/// Where values lie along an axis. A `SampleAxis`, a `Vec<f64>`, a `&[f64]` and a `&[usize]` convert to it.
#[derive(Clone, Debug)]
pub enum Positions {
    /// Evenly spaced.
    Regular {
        /// The first value's position.
        first: f64,
        /// The distance between neighbours.
        step: f64,
    },
    /// One position a value, rising unless the series is of points.
    Each(Vec<f64>),
}

impl Positions {
    /// 0, 1, 2, …
    pub const INDEX: Self = Self::Regular { first: 0.0, step: 1.0 };

    pub(crate) fn at(&self, index: usize) -> f64 {
        match self {
            Self::Regular { first, step } => first + step * index as f64,
            Self::Each(positions) => positions.get(index).copied().unwrap_or(f64::NAN),
        }
    }
}

impl From<SampleAxis> for Positions {
    fn from(axis: SampleAxis) -> Self {
        Self::Regular { first: axis.first as f64, step: axis.step as f64 }
    }
}

impl From<Vec<f64>> for Positions {
    fn from(positions: Vec<f64>) -> Self {
        Self::Each(positions)
    }
}

impl From<&[f64]> for Positions {
    fn from(positions: &[f64]) -> Self {
        Self::Each(positions.to_vec())
    }
}

impl From<&[usize]> for Positions {
    fn from(positions: &[usize]) -> Self {
        Self::Each(positions.iter().map(|&position| position as f64).collect())
    }
}

/// A series' colour. Left unset, series take the palette's colours in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Colour {
    /// Red, for what is significant.
    Alarm,
    /// Green.
    Clear,
    /// Amber.
    Caution,
    /// Grey, for the background.
    Muted,
    /// The palette's colour of this index.
    #[serde(untagged)]
    Palette(usize),
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Shape {
    Line,
    Points,
    Bars,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Style {
    name: String,
    shape: Shape,
    colour: Option<Colour>,
    dashed: bool,
}

/// Values along x. A series named `""` stays out of the legend.
#[derive(Clone, Debug)]
#[must_use]
pub struct Series {
    pub(crate) style: Style,
    pub(crate) x: Positions,
    pub(crate) y: Vec<f64>,
    pub(crate) low: Vec<f64>,
    pub(crate) high: Vec<f64>,
}

fn collect(values: impl IntoIterator<Item: Into<f64>>) -> Vec<f64> {
    values.into_iter().map(Into::into).collect()
}

impl Series {
    fn new(shape: Shape, name: String, x: Positions, y: Vec<f64>) -> Self {
        Self {
            style: Style { name, shape, colour: None, dashed: false },
            x,
            y,
            low: Vec::new(),
            high: Vec::new(),
        }
    }

    /// A line.
    pub fn line(name: impl Display, x: impl Into<Positions>, y: impl IntoIterator<Item: Into<f64>>) -> Self {
        Self::new(Shape::Line, visible(name), x.into(), collect(y))
    }

    /// Marked points.
    pub fn points(
        name: impl Display,
        x: impl Into<Positions>,
        y: impl IntoIterator<Item: Into<f64>>,
    ) -> Self {
        Self::new(Shape::Points, visible(name), x.into(), collect(y))
    }

    /// Bars centred on their positions, as in a histogram. Several such series stand side by side.
    pub fn bars(name: impl Display, x: impl Into<Positions>, y: impl IntoIterator<Item: Into<f64>>) -> Self {
        Self::new(Shape::Bars, visible(name), x.into(), collect(y))
    }

    /// A band with no line in it.
    pub fn band(
        name: impl Display,
        x: impl Into<Positions>,
        low: impl IntoIterator<Item: Into<f64>>,
        high: impl IntoIterator<Item: Into<f64>>,
    ) -> Self {
        Self::new(Shape::Line, visible(name), x.into(), Vec::new()).interval(low, high)
    }

    /// Adds each value's interval: a band around a line, or whiskers on points and bars.
    pub fn interval(
        self,
        low: impl IntoIterator<Item: Into<f64>>,
        high: impl IntoIterator<Item: Into<f64>>,
    ) -> Self {
        Self { low: collect(low), high: collect(high), ..self }
    }

    /// Sets the colour.
    pub fn colour(mut self, colour: Colour) -> Self {
        self.style.colour = Some(colour);
        self
    }

    /// Dashes the line.
    pub fn dashed(mut self) -> Self {
        self.style.dashed = true;
        self
    }
}

/// A grid of values shown as colours: two-sided about 0 if any is negative, else from 0 or the least.
#[derive(Clone, Debug)]
#[must_use]
pub struct HeatMap {
    pub(crate) label: String,
    pub(crate) values: Array2<f64>,
    /// The first position and the step, along x and y.
    pub(crate) grid: [(f64, f64); 2],
}

impl HeatMap {
    /// Row `r` and column `c` lie at y = r and x = c. Named rows run downwards, and numbered ones upwards.
    pub fn new(label: impl Display, values: Array2<f64>) -> Self {
        Self { label: visible(label), values, grid: [(0.0, 1.0); 2] }
    }

    /// Puts column `c` at x = `first + c·step`.
    pub fn columns_at(mut self, first: f64, step: f64) -> Self {
        self.grid[0] = (first, step);
        self
    }

    /// Puts row `r` at y = `first + r·step`.
    pub fn rows_at(mut self, first: f64, step: f64) -> Self {
        self.grid[1] = (first, step);
        self
    }
}

/// The axes, and the lines and shades that are not data.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Guides {
    pub x: Axis,
    pub y: Axis,
    thresholds: Vec<(f64, String)>,
    markers: Vec<(f64, String)>,
    regions: Vec<(f64, f64, String)>,
}

/// A zoomable chart. Pass every value: long series are thinned so that their peaks survive.
#[derive(Clone, Debug)]
#[must_use]
pub struct Figure {
    pub(crate) title: String,
    pub(crate) caption: Option<String>,
    pub(crate) guides: Guides,
    pub(crate) series: Vec<Series>,
    pub(crate) heat_map: Option<HeatMap>,
}

impl Figure {
    /// A figure with nothing in it yet.
    pub fn new(title: impl Display, x: impl Into<Axis>, y: impl Into<Axis>) -> Self {
        let guides = Guides { x: x.into(), y: y.into(), ..Guides::default() };
        Self { title: visible(title), caption: None, guides, series: Vec::new(), heat_map: None }
    }

    /// Says how to read the figure.
    pub fn caption(self, text: impl Display) -> Self {
        Self { caption: Some(visible(text)), ..self }
    }

    /// Adds a series, over those before it.
    pub fn series(self, series: Series) -> Self {
        self.all_series([series])
    }

    /// Adds several series, or an optional one.
    pub fn all_series(mut self, series: impl IntoIterator<Item = Series>) -> Self {
        self.series.extend(series);
        self
    }

    /// Puts a heat map under the series. The axes must be linear.
    pub fn heat_map(self, map: HeatMap) -> Self {
        Self { heat_map: Some(map), ..self }
    }

    /// Adds a horizontal line, which the y axis always includes.
    pub fn threshold(mut self, y: f64, label: impl Display) -> Self {
        self.guides.thresholds.push((y, visible(label)));
        self
    }

    /// Adds a vertical line, which the x axis always includes.
    pub fn marker(mut self, x: f64, label: impl Display) -> Self {
        self.guides.markers.push((x, visible(label)));
        self
    }

    /// Shades a range of x. Regions with the same label share a colour and a legend entry.
    pub fn region(mut self, from: f64, to: f64, label: impl Display) -> Self {
        self.guides.regions.push((from, to, visible(label)));
        self
    }
}
