//! The renderers and the number formats.

use sidelight_report::number::{count, p_value, percent, real, runs};
use sidelight_report::{Document, Figure, Positions, Section, Series, Table, Tone};

#[test]
fn the_terminal_aligns_text_and_never_makes_a_figure() {
    let table =
        Table::new(["name", "count"]).rows([["漢字", "1,200"], ["b", "7"], ["c", "8"]]).terminal_rows(2);
    let document = Document::new("Title")
        .headline(Tone::Clear, "Verdict")
        .section(Section::new("").fact("Traces", 5).fact("Order", "1").page_only().fact("Hidden", 1))
        .section(Section::new("Empty").list([""; 0]).figure(|| panic!("made for the terminal")))
        .section(Section::new("Rows").table(table));
    let expected = "Verdict\n\nTraces  5\nOrder   1\n\nRows\n  name  count\n  漢字  1,200\n  b         7\n  … and 1 more\n";
    assert_eq!(document.terminal(), expected);
}

#[test]
fn text_stays_text() {
    let text = "</script><b>\u{1b}[2J\n\u{9b}\u{202e}";
    let figure = move || Figure::new(text, text, text).series(Series::line(text, Positions::INDEX, [1.0]));
    let section = Section::new(text).paragraph(text).fact(text, text).table(Table::new([text]).row([text]));
    let document = Document::new(text).headline(Tone::Alarm, text).section(section.figure(figure));
    for output in [document.terminal(), document.html(text)] {
        assert!(!output.contains(['\u{1b}', '\u{9b}', '\u{202e}']) && output.contains(r"\u{1b}[2J\n"));
    }
    let page = document.html(text);
    assert!(!page.contains("<b>"));
    assert_eq!(page.matches("</script>").count(), 2);
}

#[test]
fn numbers() {
    assert_eq!([count(999), count(1_335_616), count(-100_000)], ["999", "1,335,616", "-100,000"]);
    assert_eq!(
        [0.041_34, 9.996, -5012.4, 6.795_1e-6, f64::NAN].map(real),
        ["0.0413", "10.0", "-5,012", "6.80e-6", "–"]
    );
    assert_eq!([0.95, 0.0226, 0.999_97, 1.0, 0.0].map(percent), ["95%", "2.26%", ">99.9%", "100%", "0%"]);
    assert_eq!([0.0, 1.5, 5.000_001, 5000.5].map(p_value), ["1.0", "0.032", "1.0e-5", "3.2e-5001"]);
    assert_eq!(runs(&[3, 10, 11, 12, 20, 21], 2), "3, 10–12 and 2 more");
}
