//! The pictures and tables of pairs, of Hotelling's groups, and of growing trace counts.

use sidelight::evaluate::{Clusters, Evaluation, Growth, Picture, Tested};

use crate::number::{count, percent, real};
use crate::{Axis, Colour, Figure, HeatMap, Section, Series, Table};

const MOST_PICTURES: usize = 4;

pub(super) fn sections(result: &Evaluation) -> Vec<Section<'_>> {
    let best = |wanted: fn(&&Tested) -> bool| {
        let mut tests: Vec<_> = result.tests.iter().filter(wanted).collect();
        tests.sort_by_key(|test| std::cmp::Reverse(test.hits.len()));
        tests.into_iter().take(MOST_PICTURES)
    };
    let pairs = best(|test| test.picture.is_some())
        .fold(Section::new("Pairs of samples"), |section, test| section.figure(move || pairs(result, test)));
    let groups = best(|test| test.groups.len() > 1)
        .fold(Section::new("Groups of samples"), |section, test| section.figure(move || groups(test)));
    let whole = result.tests.iter().filter(|test| test.groups.len() == 1).take(MOST_PICTURES);
    let groups =
        groups.facts(whole.map(|test| {
            (format!("Mahalanobis distance, {}", test.variable), real(test.groups[0].mahalanobis))
        }));
    let groups = match &result.clusters {
        Some(found) => clusters(groups, found),
        None => groups,
    };
    [pairs, groups].into_iter().chain(result.growth.as_ref().map(growth)).collect()
}

fn pairs(result: &Evaluation, test: &Tested) -> Figure {
    let figure =
        Figure::new(format!("{}: t of the centred product", test.variable), "second sample", "first sample");
    let (Some(Picture::Pairs { windows, cells }), axis) = (&test.picture, result.plots.axis) else {
        return figure;
    };
    let [down, across] = [0, 1].map(|side| {
        let step = (windows[side].len() * axis.step) as f64 / cells.shape()[side] as f64;
        (axis.position(windows[side].start) as f64 + (step - axis.step as f64) / 2.0, step)
    });
    let map = HeatMap::new("largest |t|", cells.mapv(f64::from))
        .rows_at(down.0, down.1)
        .columns_at(across.0, across.1);
    let leaks = || test.hits.iter().filter(|hit| hit.explained_by.is_none()).take(2000);
    let marks = Series::points(
        "leak",
        leaks().map(|hit| hit.samples[1] as f64).collect::<Vec<_>>(),
        leaks().map(|hit| hit.samples[0] as f64),
    );
    let figure = figure.heat_map(map).all_series(leaks().next().map(|_| marks.colour(Colour::Alarm)));
    match test.hits.iter().filter(|hit| hit.explained_by.is_some()).count() {
        0 => figure,
        explained => figure.caption(format!(
            "Public data or drift explains {} of the significant pairs, which are left unmarked.",
            count(explained)
        )),
    }
}

fn groups(test: &Tested) -> Figure {
    let series = |leaks: bool, name: &str, colour| {
        let groups = test.groups.iter().filter(|group| group.leaks == leaks);
        let (samples, distances): (Vec<f64>, Vec<f64>) = groups
            .flat_map(|group| group.samples.iter().map(|&sample| (sample as f64, group.mahalanobis)))
            .unzip();
        Series::points(name, samples, distances).colour(colour)
    };
    Figure::new(format!("{}: Hotelling's groups along the trace", test.variable), "sample", "Mahalanobis distance of the sample's group")
        .series(series(false, "not significant", Colour::Muted))
        .series(series(true, "significant", Colour::Alarm))
        .caption("Samples at one height belong to one group. A significant group implicates all of its samples, and does not say which of them leaks.")
}

fn clusters<'a>(section: Section<'a>, found: &'a Clusters) -> Section<'a> {
    let header =
        ["Groups", "Mean size", "Min", "25%", "Median", "75%", "99%", "Max", "Single", "Large", "In large"];
    let sizes =
        [count(found.count), real(found.mean_size)].into_iter().chain(found.size_percentiles.map(count));
    let mut section = section.table(Table::new(header).row(sizes.chain([
        count(found.singletons),
        count(found.large),
        percent(found.share_in_large),
    ])));
    if let Some(table) = found.against_t {
        let row =
            |(name, [no, yes]): (&str, [usize; 2])| [name.to_owned(), count(no), count(yes), count(no + yes)];
        let totals = [0, 1].map(|column| table[0][column] + table[1][column]);
        let rows = [("t: not found", table[0]), ("t: found", table[1]), ("Total", totals)].map(row);
        section = section
            .table(Table::new(["Samples × variables", "T²: not found", "T²: found", "Total"]).rows(rows));
    }
    if found.clusters_per_intermediate.len() < 2 {
        return section;
    }
    section.figures(|| {
        let (names, groups): (Vec<_>, Vec<_>) =
            found.clusters_per_intermediate.iter().map(|(name, groups)| (name, *groups as f64)).unzip();
        let mut tally = vec![0.0; found.intermediates_per_cluster.iter().max().unwrap_or(&0) + 1];
        found.intermediates_per_cluster.iter().for_each(|&intermediates| tally[intermediates] += 1.0);
        vec![
            Figure::new("Groups in which each intermediate leaks", Axis::categories("", names), "groups")
                .series(Series::bars("", crate::Positions::INDEX, groups)),
            Figure::new("Intermediates that leak in a group", "intermediates", "groups")
                .series(Series::bars("", crate::Positions::INDEX, tally)),
        ]
    })
}

fn growth(growth: &Growth) -> Section<'_> {
    let columns =
        [&growth.traces, &growth.detections, &growth.uncorrected, &growth.random, &growth.random_uncorrected];
    let table = Table::new(["Traces", "Detections", "Uncorrected", "Random partition", "Uncorrected"])
        .rows((0..growth.traces.len()).map(|step| columns.map(|column| count(column[step]))));
    Section::new("As the traces grow").table(table).figures(|| {
        let line = |name: &str, counts: &[usize]| {
            Series::line(name, &growth.traces[..], counts.iter().map(|&count| count as f64))
        };
        let figure = |title: &str, ours, random| {
            Figure::new(title, "traces", Axis::new("significant hypotheses").min(0.0))
                .series(line("the run's tests", ours))
                .series(line("t on a random partition", random).dashed())
        };
        vec![
            figure("Corrected", &growth.detections, &growth.random),
            figure("With no correction", &growth.uncorrected, &growth.random_uncorrected),
        ]
    })
}
