//! Prints a page with every kind of block and figure: `cargo run --example gallery > gallery.html`.

use ndarray::Array2;
use sidelight_report::number::{count, p_value, percent};
use sidelight_report::{
    Axis, Cell, Colour, Document, Figure, HeatMap, Positions, Section, Series, Table, Tone,
};

const MARKUP: &str = "</script><!--<img src=x onerror=alert(1)>\u{1b}[2J";

fn noise(i: usize) -> f64 {
    (1..=4).map(|k| ((i * k) as f64 * 12.9898).sin() * 43_758.545 % 1.0).sum()
}

fn long_trace() -> Figure {
    let value = |i| match i {
        123_457 => 21.0,
        600_000..640_000 => f64::NAN,
        _ => noise(i),
    };
    Figure::new("A million samples", "sample", "t")
        .series(Series::line("order 1", Positions::INDEX, (0..1_000_000).map(value)))
        .series(Series::line("order 2", Positions::INDEX, (0..1_000_000).map(|i| noise(i + 7) / 2.0)))
        .series(Series::points("leaks", vec![123_457.0], [21.0]).colour(Colour::Alarm))
        .threshold(5.5, "threshold")
        .threshold(-5.5, "")
        .region(600_000.0, 640_000.0, "untestable")
        .caption("One sample stands out, and a stretch has no value.")
}

fn small_figures() -> Vec<Figure> {
    let traces: Vec<f64> = (0..40).map(|i| 1.25f64.powi(i)).collect();
    let decay = |scale: f64| traces.iter().map(move |n| 128.0 / (1.0 + (n / scale).powi(2)));
    vec![
        Figure::new("Logarithmic axes", Axis::log("traces"), Axis::log("rank"))
            .series(Series::line("fast", &traces[..], decay(40.0)).interval(decay(28.0), decay(55.0)))
            .series(Series::line("slow", &traces[..], decay(400.0)).dashed())
            .marker(450.0, "disclosure"),
        Figure::new("Bars", Axis::categories("test", ["t", "anova", "chi2"]), "power")
            .series(
                Series::bars("plain", Positions::INDEX, [0.9, 0.5, 0.7])
                    .interval([0.8, 0.4, 0.6], [1.0, 0.6, 0.8]),
            )
            .series(Series::bars("masked", Positions::INDEX, [0.3, 0.1, 0.6])),
        Figure::new("A histogram of tiny values", "volts", "traces").series(Series::bars(
            "",
            Positions::Regular { first: -2e-6, step: 1e-7 },
            (-20..=20).map(|i| 900.0 * (-f64::from(i * i) / 80.0).exp()),
        )),
        Figure::new(MARKUP, MARKUP, Axis::log(MARKUP))
            .series(Series::line(MARKUP, Positions::INDEX, [f64::NAN, 0.0]))
            .series(Series::line("empty", Positions::INDEX, [0.0; 0])),
    ]
}

fn heat_map() -> Figure {
    let values = Array2::from_shape_fn((16, 50_000), |(byte, sample)| {
        if sample == 5000 + 2500 * byte { 30.0 } else { noise(sample * 16 + byte).abs() }
    });
    Figure::new("A heat map", "sample", Axis::categories("", (0..16).map(|byte| format!("byte {byte}"))))
        .heat_map(HeatMap::new("−log10 p", values))
}

fn main() {
    let table = Table::new(["variable", "samples", "p", "finding"])
        .row([
            Cell::code("aes.sbox"),
            count(1204).into(),
            p_value(5000.5).into(),
            Cell::toned(Tone::Alarm, "leaks"),
        ])
        .row([MARKUP, "3", &p_value(0.4), "nothing"]);
    let document = Document::new("Gallery")
        .subtitle("Made-up numbers")
        .headline(Tone::Alarm, "Every kind of block and figure, on one page.")
        .section(
            Section::new("").fact("Traces", count(2500)).fact("Power", percent(0.95)).fact(MARKUP, MARKUP),
        )
        .section(
            Section::new("Text").paragraph(MARKUP).note(Tone::Caution, "A warning.").list(["One", "Two"]),
        )
        .section(Section::new("Tables").table(table).code("sidelight demo"))
        .section(Section::new("Lines").figure(long_trace).figures(small_figures))
        .section(Section::new("Maps").figure(heat_map));
    println!("{}", document.html(MARKUP));
}
