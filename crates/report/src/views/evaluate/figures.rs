//! The pictures of tests at single samples.

use std::collections::{BTreeMap, BTreeSet};

use ndarray::Array2;
use sidelight::evaluate::{Envelope, Evaluation, Region, Worst};

use crate::number::real;
use crate::{Axis, Colour, Figure, HeatMap, Section, Series};

const MOST_SHADES: usize = 300;
const MOST_CURVES: usize = 12;
const MAP_COLUMNS: usize = 500;
const MAP_ROWS: usize = 64;
const HISTOGRAM_BINS: f64 = 40.0;

/// Shades the regions, joined where they overlap.
fn shade<'a>(mut figure: Figure, regions: impl Iterator<Item = &'a Region>, label: &str) -> Figure {
    let spans = |region: &Region| match region.test.is_product() {
        true => region.strongest.samples.iter().map(|&sample| [sample; 2]).collect(),
        false => vec![region.span],
    };
    let mut spans: Vec<_> = regions.take(MOST_SHADES).flat_map(spans).collect();
    spans.sort_unstable();
    spans.dedup_by(|later, earlier| {
        (later[0] <= earlier[1] + 1).then(|| earlier[1] = earlier[1].max(later[1])).is_some()
    });
    for [first, last] in spans {
        figure = figure.region(first as f64 - 0.5, last as f64 + 0.5, label);
    }
    figure
}

pub(super) fn overview(result: &Evaluation) -> Section<'_> {
    Section::new("The traces").figure(|| {
        let plots = &result.plots;
        let side = |sign: f64| {
            plots.mean.iter().zip(&plots.deviation).map(move |(mean, deviation)| mean + sign * deviation)
        };
        let mean = Series::line("mean ± standard deviation", plots.axis, plots.mean.iter().copied())
            .interval(side(-1.0), side(1.0));
        shade(Figure::new("Mean trace", "sample", "amplitude").series(mean), result.regions.iter(), "leak")
    })
}

/// One source's statistic, with its threshold and its significant samples.
fn statistic(result: &Evaluation, envelope: &Envelope) -> Figure {
    let tests: Vec<_> = result
        .tests
        .iter()
        .filter(|test| {
            (test.test, test.order, &test.source) == (envelope.test, envelope.order, &envelope.source)
        })
        .collect();
    let (axis, letter, signed) =
        (result.plots.axis, envelope.test.symbol, envelope.test.is_two_sided() && tests.len() == 1);
    let height = |statistic: f32| f64::from(if signed { statistic } else { statistic.abs() });
    let title = format!(
        "{}: {}{}",
        envelope.source,
        envelope.test,
        if envelope.order > 1 { format!(" at order {}", envelope.order) } else { String::new() }
    );
    let label = if tests.len() > 1 {
        format!("largest |{letter}| of {} variables", tests.len())
    } else {
        letter.to_owned()
    };
    let mut figure = Figure::new(title, "sample", label).series(Series::line(
        "",
        axis,
        envelope.statistic.iter().copied().map(height),
    ));
    if let [only] = tests[..]
        && !only.classic_statistic.is_empty()
    {
        figure = figure.series(
            Series::line("classic statistic", axis, only.classic_statistic.iter().copied())
                .colour(Colour::Muted),
        );
    }
    let mut marks = BTreeMap::<usize, bool>::new();
    tests
        .iter()
        .flat_map(|test| &test.hits)
        .for_each(|hit| *marks.entry(hit.samples[0]).or_default() |= hit.explained_by.is_none());
    for (leaks, name, colour) in
        [(false, "explained by public data or drift", Colour::Caution), (true, "leak", Colour::Alarm)]
    {
        let samples: Vec<_> = marks.iter().filter(|mark| *mark.1 == leaks).map(|mark| *mark.0).collect();
        let heights =
            samples.iter().map(|sample| height(envelope.statistic[(sample - axis.first) / axis.step]));
        figure = figure.all_series(
            (!samples.is_empty()).then(|| Series::points(name, &samples[..], heights).colour(colour)),
        );
    }
    match envelope.critical {
        Some(critical) if signed => {
            figure.threshold(critical, format!("threshold {}", real(critical))).threshold(-critical, "")
        }
        Some(critical) => figure.threshold(critical, format!("threshold {}", real(critical))),
        None => figure,
    }
}

fn histograms(worst: &Worst) -> Figure {
    let mut all: Vec<f64> = worst.classes.iter().flat_map(|(_, samples)| samples).copied().collect();
    all.sort_unstable_by(f64::total_cmp);
    let (low, high) = (all.first().copied().unwrap_or(0.0), all.last().copied().unwrap_or(1.0));
    // A whole number of the converter's steps to a bin, or the bars would comb.
    let step =
        all.windows(2).map(|pair| pair[1] - pair[0]).filter(|&gap| gap > 0.0).reduce(f64::min).unwrap_or(1.0);
    let width =
        ((high - low) / HISTOGRAM_BINS.min(2.0 * (all.len() as f64).sqrt()) / step).ceil().max(1.0) * step;
    let bin = |sample: f64| ((sample - low + step / 2.0) / width) as usize;
    let centres: Vec<f64> =
        (0..=bin(high)).map(|bin| low + bin as f64 * width + (width - step) / 2.0).collect();
    // A rare class's histogram is mostly noise, and would hide the others.
    let is_drawn = |class: &&(String, Vec<f64>)| worst.classes.len() == 2 || 50 * class.1.len() >= all.len();
    let series = |(name, samples): &(String, Vec<f64>)| {
        let mut shares = vec![0.0; centres.len()];
        samples.iter().for_each(|&sample| shares[bin(sample)] += 1.0 / samples.len() as f64);
        if worst.classes.len() == 2 {
            Series::bars(name, centres.clone(), shares)
        } else {
            Series::line(name, centres.clone(), shares)
        }
    };
    Figure::new(
        format!("{} at sample {}", worst.variable, worst.sample),
        "amplitude",
        "share of the class's traces",
    )
    .all_series(worst.classes.iter().filter(is_drawn).map(series))
}

pub(super) fn statistics(result: &Evaluation) -> Section<'_> {
    let leaking: BTreeSet<_> = result
        .tests
        .iter()
        .filter(|test| !test.leaks.is_empty())
        .map(|test| (test.test, test.order, &test.source))
        .collect();
    let mut envelopes: Vec<_> = result.plots.envelopes.iter().collect();
    envelopes.sort_by_key(|envelope| {
        (envelope.test.is_control(), !leaking.contains(&(envelope.test, envelope.order, &envelope.source)))
    });
    envelopes.truncate(MOST_CURVES);
    let mut section = Section::new("The statistics").page_only();
    if let Some(&first) = envelopes.first() {
        let caption = "The threshold is what a lone leak had to reach. A sample beyond it is left unmarked if the permutation tail does not bear it out. Drag to zoom.";
        section = section.figure(move || statistic(result, first).caption(caption));
    }
    section.figures(move || {
        envelopes
            .iter()
            .skip(1)
            .map(|envelope| statistic(result, envelope))
            .chain(result.plots.worst.as_ref().map(histograms))
            .collect()
    })
}

/// Intermediates against time. Where they are many, a row is a whole state rather than one byte.
pub(super) fn by_intermediate(result: &Evaluation) -> Section<'_> {
    let section = Section::new("What leaks when");
    let shown = || {
        let tests = result
            .controls
            .iter()
            .filter(|_| result.is_map())
            .chain(&result.tests)
            .filter(|test| test.byte.is_some());
        tests.flat_map(|test| {
            test.hits
                .iter()
                .filter(|hit| {
                    hit.samples.len() == 1 && (hit.explained_by.is_none() || test.test.is_control())
                })
                .map(move |hit| (test, hit))
        })
    };
    if shown().next().is_none() {
        return section;
    }
    section.figure(move || {
        let by_byte =
            shown().map(|(test, _)| (&test.source, test.byte)).collect::<BTreeSet<_>>().len() <= MAP_ROWS;
        let (axis, width) = (result.plots.axis, result.samples.div_ceil(MAP_COLUMNS));
        let mut rows = BTreeMap::<_, Vec<f64>>::new();
        for (test, hit) in shown() {
            let cells = rows
                .entry((&test.source, test.byte.filter(|_| by_byte)))
                .or_insert_with(|| vec![0.0; result.samples.div_ceil(width)]);
            let cell = &mut cells[(hit.samples[0] - axis.first) / axis.step / width];
            *cell = cell.max(hit.neg_log10_p);
        }
        let mut rows: Vec<_> = rows.into_iter().collect();
        if !by_byte {
            rows.sort_by_key(|(_, cells)| cells.iter().position(|&cell| cell > 0.0));
        }
        let names = rows.iter().map(|((source, byte), _)| {
            byte.map_or_else(|| (*source).clone(), |byte| format!("{source}[{byte}]"))
        });
        let values =
            Array2::from_shape_fn((rows.len(), rows[0].1.len()), |(row, column)| rows[row].1[column]);
        let map = HeatMap::new("−log10 p", values).columns_at(
            (axis.first as f64) + ((width - 1) * axis.step) as f64 / 2.0,
            (width * axis.step) as f64,
        );
        Figure::new("Significant intermediates", "sample", Axis::categories("", names)).heat_map(map)
    })
}
