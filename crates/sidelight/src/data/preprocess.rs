//! The flags of preprocessing, and what the user is told of its effect.

use std::num::NonZeroUsize;

use serde::{Deserialize, Serialize};
use sidelight_traces::{AlignOptions, Capture, Filter, Pipeline, Reduction, Shifts};

use super::Span;
use crate::{Error, Result};

/// A notch's width as a share of its frequency, unless one is given.
const NOTCH_WIDTH: f64 = 1.0 / 30.0;
/// Rejections and shifts are told by group for variables of up to this many classes.
const MOST_GROUPS: usize = 16;

// What is done to each trace first. A doc comment here would replace the help of each command.
#[allow(missing_docs)]
#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[serde(default)]
pub struct Preprocess {
    /// Keep only these frequencies, such as 1MHz:20MHz, or 0.01:0.2 in cycles a sample; either may be left out
    #[arg(long, value_name = "LOW:HIGH", help_heading = "Preprocessing")]
    pub band_pass: Option<String>,
    /// Remove a frequency; may be repeated [default width: a thirtieth of it]
    #[arg(long, value_name = "F[:WIDTH]", help_heading = "Preprocessing")]
    pub notch: Vec<String>,
    /// The sample rate, such as 500MHz, for frequencies in hertz [default: the file's]
    #[arg(long, value_name = "RATE", help_heading = "Preprocessing")]
    pub sample_rate: Option<String>,
    /// Align the traces by cross-correlation. The next five options imply it
    #[arg(long, help_heading = "Preprocessing")]
    pub align: bool,
    /// The samples of the reference to look for [default: the middle half]
    #[arg(long, value_name = "A:B", help_heading = "Preprocessing")]
    pub align_window: Option<Span>,
    /// The trace whose positions all take [default: the first, unless it is an outlier]
    #[arg(long, value_name = "ROW", help_heading = "Preprocessing")]
    pub align_reference: Option<usize>,
    /// Also shift each of N pieces on its own, for a clock that drifts or stalls
    #[arg(long, value_name = "N", help_heading = "Preprocessing")]
    pub align_pieces: Option<NonZeroUsize>,
    /// The largest shift, in samples [default: a quarter of the trace]
    #[arg(long, value_name = "N", help_heading = "Preprocessing")]
    pub max_shift: Option<usize>,
    /// Reject traces that correlate less with the reference [default: half of the median]
    #[arg(long, value_name = "R", help_heading = "Preprocessing")]
    pub min_correlation: Option<f64>,
    /// Keep every Nth sample
    #[arg(long, value_name = "N", conflicts_with = "integrate", help_heading = "Preprocessing")]
    pub decimate: Option<NonZeroUsize>,
    /// Sum each N neighbouring samples
    #[arg(long, value_name = "N", help_heading = "Preprocessing")]
    pub integrate: Option<NonZeroUsize>,
    /// Analyse the magnitude of each trace's spectrum
    #[arg(long, help_heading = "Preprocessing")]
    pub spectrum: bool,
}

/// A number with an optional unit, and whether it has one.
fn quantity(text: &str) -> Result<(f64, bool)> {
    let bare = text.trim().trim_end_matches("Hz").trim_end_matches("hz").trim_end_matches("S/s");
    let prefixes = [(['k', 'K'], 1e3), (['M', 'M'], 1e6), (['G', 'g'], 1e9)];
    let prefixed = prefixes.into_iter().find_map(|(letters, size)| Some((bare.strip_suffix(letters)?, size)));
    let (digits, size) = prefixed.unwrap_or((bare, 1.0));
    let value = digits.trim().parse::<f64>().ok().filter(|value| value.is_finite() && *value >= 0.0);
    let value = value
        .ok_or_else(|| Error::Request(format!("`{text}` is no frequency: write it like 7.37MHz or 0.25")))?;
    Ok((value * size, digits != text.trim()))
}

/// In cycles a sample. A bare number of at most 0.5 already is.
fn frequency(text: &str, rate: Option<f64>) -> Result<f64> {
    match (quantity(text)?, rate) {
        ((value @ ..=0.5, false), _) => Ok(value),
        ((hertz, _), Some(rate)) => Ok(hertz / rate),
        _ => Err(Error::Request(format!(
            "the file does not state its sample rate, which {text} needs: give --sample-rate"
        ))),
    }
}

impl Preprocess {
    fn aligns(&self) -> bool {
        let has_number = self.align_reference.or(self.max_shift).is_some() || self.min_correlation.is_some();
        self.align || has_number || self.align_window.is_some() || self.align_pieces.is_some()
    }

    fn filters(&self, stated_rate: Option<f64>) -> Result<Vec<Filter>> {
        let rate =
            self.sample_rate.as_deref().map(quantity).transpose()?.map(|(rate, _)| rate).or(stated_rate);
        let or = |text: &str, default: f64| {
            if text.trim().is_empty() { Ok(default) } else { frequency(text, rate) }
        };
        let mut filters = Vec::new();
        if let Some(band) = &self.band_pass {
            let (low, high) = band
                .split_once(':')
                .ok_or_else(|| Error::Request("write --band-pass as LOW:HIGH".to_owned()))?;
            filters.push(Filter::BandPass { low: or(low, 0.0)?, high: or(high, 0.5)? });
        }
        for notch in &self.notch {
            let (centre, width) = notch.split_once(':').unwrap_or((notch, ""));
            let centre = frequency(centre, rate)?;
            filters.push(Filter::Notch { centre, width: or(width, centre * NOTCH_WIDTH)? });
        }
        Ok(filters)
    }

    fn reduction(&self) -> Result<Option<Reduction>> {
        match (self.decimate, self.integrate) {
            (Some(_), Some(_)) => Err(Error::Request("give --decimate or --integrate, not both".to_owned())),
            (Some(factor), None) => Ok(Some(Reduction::Decimate(factor.get()))),
            (None, factor) => Ok(factor.map(|factor| Reduction::Integrate(factor.get()))),
        }
    }

    /// Whether the flags ask for nothing that `steps` lack.
    pub(super) fn is_part_of(&self, steps: &Pipeline, rate: Option<f64>) -> Result<bool> {
        Ok(self.filters(rate)?.iter().all(|filter| steps.filters.contains(filter))
            && self.reduction()?.is_none_or(|own| steps.reduction == Some(own))
            && (!self.aligns() || steps.alignment.is_some())
            && (!self.spectrum || steps.spectrum))
    }

    /// Turns the flags into steps, learning the alignment from the capture's traces alone.
    pub(super) fn learn(
        &self,
        capture: &Capture<'_>,
        samples: Option<Span>,
        rate: Option<f64>,
    ) -> Result<Pipeline> {
        let within = |span: Option<Span>, flag| {
            span.map(|span| span.within(capture.traces.samples(), flag, "samples")).transpose()
        };
        let (filters, samples) = (self.filters(rate)?, within(samples, "--samples")?);
        let mut steps = Pipeline {
            filters,
            alignment: None,
            samples,
            reduction: self.reduction()?,
            spectrum: self.spectrum,
        };
        if self.aligns() {
            let rows = capture.first_row..capture.first_row + capture.traces.traces();
            if self.align_reference.is_some_and(|row| !rows.contains(&row)) {
                return Err(Error::Request(format!(
                    "--align-reference must be among the rows {}:{}",
                    rows.start, rows.end
                )));
            }
            if self.min_correlation.is_some_and(|least| !(0.0..=1.0).contains(&least)) {
                return Err(Error::Request("--min-correlation must lie from 0 to 1".to_owned()));
            }
            let options = AlignOptions {
                window: within(self.align_window, "--align-window")?,
                max_shift: self.max_shift,
                reference: self.align_reference.map(|row| row - rows.start),
                pieces: self.align_pieces.map(NonZeroUsize::get),
                min_correlation: self.min_correlation,
            };
            steps.learn_alignment(capture.traces.clone(), &options)?;
        }
        Ok(steps)
    }
}

/// Applies steps to a capture, and notes what they did.
pub fn apply<'a>(steps: &Pipeline, capture: Capture<'a>) -> Result<Capture<'a>> {
    let length = steps.samples.as_ref().map_or(capture.traces.samples(), |kept| kept.len());
    let (mut capture, shifts) = steps.apply(capture)?;
    for filter in &steps.filters {
        capture.notes.push(match filter {
            Filter::BandPass { low, high } => format!("filtered to {low:.4e} to {high:.4e} cycles a sample"),
            Filter::Notch { centre, width } => {
                format!("notched at {centre:.4e} cycles a sample, {width:.2e} wide")
            }
        });
    }
    if let Some(shifts) = shifts {
        if capture.rejected.len() == capture.traces.traces() {
            return Err(Error::Request(
                "alignment rejected every trace: none correlates enough with the reference".to_owned(),
            ));
        }
        let notes = alignment_notes(&capture, &shifts);
        capture.notes.extend(notes);
    }
    if steps.spectrum {
        capture
            .notes
            .push(format!("positions are spectrum bins: bin k is k cycles in the {length} samples kept"));
    }
    Ok(capture)
}

/// Labels come in only here, after every shift is fixed.
fn alignment_notes(capture: &Capture<'_>, shifts: &Shifts) -> Vec<String> {
    let rows = 0..capture.traces.traces();
    let all = || rows.clone().filter_map(|row| shifts.of(row)).flatten();
    let window = capture
        .steps
        .alignment
        .as_ref()
        .map_or(0..0, |own| own.whole.start..own.whole.start + own.whole.values.len());
    let mut notes = vec![format!(
        "aligned on samples {}:{}: shifts run from {} to {}, the median correlation is {:.2}, and {} of {} traces were rejected",
        window.start,
        window.end,
        all().min().unwrap_or(&0),
        all().max().unwrap_or(&0),
        shifts.usual_correlation(),
        capture.rejected.len(),
        rows.len()
    )];
    let fixed = capture
        .labels
        .is_empty()
        .then(|| sidelight_detect::fixed_group(capture, &vec![true; rows.len()]))
        .flatten();
    let fixed = fixed.map(|fixed| sidelight_traces::Labels {
        name: "plaintext".to_owned(),
        classes: fixed.into_iter().map(|is_fixed| u32::from(!is_fixed)).collect(),
        names: vec!["fixed".to_owned(), "random".to_owned()],
        values: None,
    });
    for labels in
        capture.labels.iter().chain(&fixed).filter(|labels| labels.names.len() <= MOST_GROUPS).take(4)
    {
        let mut groups = vec![(0usize, 0usize, 0.0); labels.names.len()];
        for (row, &class) in labels.classes.iter().enumerate() {
            let (traces, rejected, moved) = &mut groups[class as usize];
            *traces += 1;
            match shifts.of(row) {
                Some(own) => {
                    *moved += own.iter().map(|&shift| f64::from(shift)).sum::<f64>() / own.len() as f64
                }
                None => *rejected += 1,
            }
        }
        let group = |(name, (traces, rejected, moved)): (&String, (usize, usize, f64))| {
            format!(
                "{name}: {rejected} of {traces} rejected, mean shift {:.1}",
                moved / (traces - rejected).max(1) as f64
            )
        };
        let groups: Vec<String> = labels.names.iter().zip(groups).map(group).collect();
        notes.push(format!(
            "alignment by {} ({}); it hides any leak in timing alone",
            labels.name,
            groups.join("; ")
        ));
    }
    notes
}
