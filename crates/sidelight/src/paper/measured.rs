//! The exhibits that need traces: the user's, or a simulated stand-in for the authors' ARM set.

use std::collections::BTreeMap;
use std::f64::consts::LN_10;
use std::ops::Range;
use std::sync::Arc;

use sidelight_simulate::{Device, Inputs, Leakage};
use sidelight_targets::Target;
use sidelight_traces::Capture;

use super::exhibit::{Basis, Chart, Curve, Exhibit, Mark, Value};
use super::{LEAKS, LEVELS, POINTS};
use crate::attack::stable_effects;
use crate::evaluate::{Correction, Evaluation, Run, TestName, Tested, evaluate_capture};
use crate::{Context, Error, Result};

const CORRECTIONS: [Correction; 3] = [Correction::None, Correction::Bonferroni, Correction::Bh];

pub(super) struct Measured<'a> {
    pub capture: Capture<'a>,
    pub target: Target,
    pub basis: Basis,
    pub seed: u64,
    pub context: &'a Context<'a>,
}

/// A first round of 1,400 samples. Each S-box output leaks at 30 of them, its first bit the least.
pub(super) fn stand_in(seed: u64) -> Result<Capture<'static>> {
    let weights = vec![0.25, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0];
    let leaky = Device {
        leakage: Leakage::Weighted,
        weights,
        snr: 0.1,
        width: LEAKS,
        correlation_length: 5,
        ..Device::default()
    };
    let capture =
        Device { traces: 10_000, samples: POINTS, inputs: Inputs::Random, seed, ..leaky }.capture()?;
    let traces = Arc::new(capture.traces.read(0..capture.traces.traces(), 0..POINTS)?.into_owned());
    Ok(Capture { traces, ..capture })
}

/// The samples of a window that a correction rejects, with that window as the family.
fn rejected(test: &Tested, window: Range<usize>, correction: Correction, alpha: f64) -> Vec<usize> {
    let mut samples: Vec<usize> = window.filter(|&sample| test.neg_log10_p[sample].is_finite()).collect();
    samples.sort_by(|&a, &b| test.neg_log10_p[b].total_cmp(&test.neg_log10_p[a]));
    let ln_p: Vec<f64> = samples.iter().map(|&sample| -LN_10 * test.neg_log10_p[sample]).collect();
    samples.truncate(correction.rejections(alpha, samples.len(), &ln_p));
    samples.sort_unstable();
    samples
}

impl Measured<'_> {
    fn run(&self, tests: &[TestName]) -> Run {
        let clusters =
            tests.contains(&TestName::Hotelling).then(|| self.capture.traces.samples().div_ceil(7).min(200));
        Run {
            tests: tests.into(),
            targets: vec![self.target.clone()],
            clusters,
            correction: Some(Correction::Bonferroni),
            seed: self.seed,
            ..Run::default()
        }
    }

    fn along(
        &self,
        name: &str,
        mark: Mark,
        samples: impl IntoIterator<Item = usize>,
        value: impl Fn(usize) -> f64,
    ) -> Curve {
        Curve::new(
            name,
            mark,
            samples.into_iter().map(|sample| (self.capture.axis.position(sample) as f64, value(sample))),
        )
    }

    /// Figure 1 and Table 1.
    pub fn effects(&self) -> Result<Vec<Exhibit>> {
        let effects = stable_effects(&self.capture, &self.target, self.context)?;
        let chart = |(title, values): (&str, &Vec<f32>)| {
            let at = |sample: usize| f64::from(values[sample]);
            let stable =
                self.along("stable key recovery", Mark::Points, effects.curve.stable.iter().copied(), at);
            Chart::new(
                title,
                ["sample", "effect"],
                [self.along("effect", Mark::Line, 0..values.len(), at), stable],
            )
        };
        let (standardised, raw) = (effects.stable.standardised, effects.stable.raw);
        let ours = [
            effects.stable.proportion,
            standardised.min,
            standardised.max,
            standardised.median,
            raw.min,
            raw.max,
            raw.median,
        ];
        let arm = ours.into_iter().zip("0.0226 0.0444 0.9087 0.1155 0.0388 1.0265 0.1073".split(' '));
        let remark = "Over all 128 bits, beside the paper's ARM row. One in 256 of the points that do not leak wins by chance, and those set the minimum.";
        Ok(vec![
            Exhibit::new("Figure 1", "The effect of one S-box output bit", self.basis, "The first bit of the first S-box, with the samples where a distance-of-means attack is stable.")
                .charts([("Difference of means", &effects.curve.raw), ("Cohen's d", &effects.curve.standardised)].map(chart)),
            Exhibit::new("Table 1", "Effect sizes of stable attacks", self.basis, remark).grid(
                &["set", "proportion", "least d", "greatest d", "median d", "least raw", "greatest raw", "median raw"],
                [("this one", arm.map(|(ours, text)| Value::beside(ours, text)).collect())],
            ),
        ])
    }

    /// The t-tests of a random partition and then of the first byte's bits, on the first traces.
    fn first_bit(&self, traces: usize) -> Result<(Evaluation, usize)> {
        let labels = Device { seed: self.seed, ..Device::quiet(traces, 1) }.capture()?.labels;
        let run = Run { bytes: vec![0], curves: true, ..self.run(&[TestName::T]) };
        let evaluation =
            evaluate_capture(&Capture { labels, ..self.capture.rows(0..traces) }, &run, self.context)?;
        let bit = evaluation.tests.iter().position(|test| test.byte.is_some());
        Ok((
            evaluation,
            bit.ok_or_else(|| {
                Error::Request("the target's first byte does not vary in these traces".into())
            })?,
        ))
    }

    /// Figures 2 and 3.
    pub fn corrections(&self) -> Result<Vec<Exhibit>> {
        let (traces, samples) = (self.capture.traces.traces(), self.capture.traces.samples());
        let sizes =
            Vec::from_iter((1..=8).map(|step| traces * step / 8).filter(|&size| size >= 20.min(traces)));
        let growth = sizes.iter().map(|&size| self.first_bit(size)).collect::<Result<Vec<_>>>()?;
        let (whole, bit) = &growth[growth.len() - 1];
        let test = &whole.tests[*bit];
        // The paper's first round is an eighth of its trace.
        let peak = (0..samples)
            .filter(|&sample| test.statistic[sample].is_finite())
            .max_by(|&a, &b| test.statistic[a].abs().total_cmp(&test.statistic[b].abs()));
        let start = peak.unwrap_or(0).saturating_sub(samples / 16).min(samples - samples.div_ceil(8));
        let windows = [("whole trace", 0..samples), ("an eighth", start..start + samples.div_ceil(8))];

        let methods = [
            (Correction::None, 0.05),
            (Correction::Bh, 0.05),
            (Correction::Bonferroni, 0.05),
            (Correction::None, 1e-5),
        ];
        let name = |(correction, alpha): (Correction, f64)| format!("{}, α = {alpha}", correction.title());
        let panels = windows.iter().flat_map(|(title, window)| {
            let t = |sample: usize| test.statistic[sample];
            let marks = methods.map(|method| {
                self.along(&name(method), Mark::Points, rejected(test, window.clone(), method.0, method.1), t)
            });
            let mean = self.along("", Mark::Line, window.clone(), |sample| whole.plots.mean[sample]);
            let line = self.along("t", Mark::Line, window.clone(), t);
            [
                Chart::new(format!("Mean, {title}"), ["sample", "mean"], [mean]),
                Chart::new(format!("t, {title}"), ["sample", "t"], [line].into_iter().chain(marks)),
            ]
        });
        let counts = methods.into_iter().zip(["113", "34", "20", "20"]).map(|(method, printed)| {
            let [all, part] =
                windows.clone().map(|(_, window)| rejected(test, window, method.0, method.1).len() as f64);
            (name(method), vec![Value::alone(all), Value::beside(part, printed)])
        });
        let growing = LEVELS
            .into_iter()
            .flat_map(|alpha| CORRECTIONS.map(|correction| (correction, alpha)))
            .map(|method| {
                let curves = windows.iter().flat_map(|(title, window)| {
                    [("the bit", true), ("random partition", false)].map(|(variable, is_bit)| {
                        let count = |(evaluation, bit): &(Evaluation, usize)| {
                            rejected(
                                &evaluation.tests[if is_bit { *bit } else { 0 }],
                                window.clone(),
                                method.0,
                                method.1,
                            )
                            .len() as f64
                        };
                        Curve::new(
                            format!("{variable}, {title}"),
                            Mark::Line,
                            sizes.iter().map(|&size| size as f64).zip(growth.iter().map(count)),
                        )
                    })
                });
                Chart::new(name(method), ["traces", "detections"], curves)
            });
        let remark = "The first bit of the first S-box. The eighth of the trace around its peak stands for the paper's cut to the first round.";
        Ok(vec![
            Exhibit::new("Figure 2", "What each correction keeps", self.basis, remark)
                .grid(&["significant samples", "whole trace", "an eighth"], counts)
                .charts(panels),
            Exhibit::new(
                "Figure 3",
                "Detections as the traces grow",
                self.basis,
                "Every detection of the random partition is false.",
            )
            .charts(growing),
        ])
    }

    /// Table 3, Figures 10 and 11, and Table 4.
    pub fn clusters(&self) -> Result<Vec<Exhibit>> {
        let (capture, run) = (
            Capture { labels: Vec::new(), ..self.capture.clone() },
            self.run(&[TestName::T, TestName::Hotelling]),
        );
        let too_few = || Error::Request("the traces have too few samples that vary to form clusters".into());
        let clusters = evaluate_capture(&capture, &run, self.context)?.clusters.ok_or_else(too_few)?;
        let sizes = clusters.size_percentiles.map(|size| size as f64);
        let shape = [
            &[clusters.mean_size],
            &sizes[..],
            &[clusters.singletons as f64, clusters.large as f64, 100.0 * clusters.share_in_large],
        ]
        .concat();
        let shape = shape
            .into_iter()
            .zip("7 1 4 6 10 19 21 10 2 2.9".split(' '))
            .map(|(ours, text)| Value::beside(ours, text));
        let crossed = ["t: no", "t: yes"]
            .into_iter()
            .zip(clusters.against_t.unwrap_or_default())
            .zip([["164,337", "10,969"], ["297", "3,597"]]);
        let crossed = crossed.map(|((name, counts), printed)| {
            (
                name,
                Vec::from_iter(
                    counts.into_iter().zip(printed).map(|(count, text)| Value::beside(count as f64, text)),
                ),
            )
        });
        let mut shared = BTreeMap::new();
        clusters
            .intermediates_per_cluster
            .iter()
            .for_each(|&bytes| *shared.entry(bytes).or_insert(0.0) += 1.0);
        let per_byte: Vec<f64> =
            clusters.clusters_per_intermediate.iter().map(|(_, count)| *count as f64).collect();
        let family = "All bits and both tests are one family here, which is stricter than the paper's correction of each alone.";
        Ok(vec![
            Exhibit::new(
                "Table 3",
                "Cluster sizes",
                self.basis,
                format!("{} clusters by correlation distance and average linkage.", clusters.count),
            )
            .grid(
                &[
                    "set",
                    "mean",
                    "least",
                    "25%",
                    "median",
                    "75%",
                    "99%",
                    "greatest",
                    "singletons",
                    "large",
                    "% in large",
                ],
                [("this one", shape.collect())],
            ),
            self.figure_10(&capture, run)?,
            Exhibit::new("Figure 11", "How bytes and clusters meet", self.basis, family)
                .values([
                    (
                        "fewest clusters of a byte",
                        Value::beside(per_byte.iter().copied().fold(f64::MAX, f64::min), "20"),
                    ),
                    (
                        "most clusters of a byte",
                        Value::beside(per_byte.iter().copied().fold(0.0, f64::max), "41"),
                    ),
                    (
                        "clusters with any byte",
                        Value::beside(clusters.count as f64 - shared.get(&0).unwrap_or(&0.0), "over 120"),
                    ),
                    (
                        "most bytes in a cluster",
                        Value::beside(shared.keys().max().map_or(0.0, |&most| most as f64), "11"),
                    ),
                ])
                .charts([
                    Chart::new(
                        "Clusters of each byte",
                        ["byte", "clusters"],
                        [Curve::indexed("", Mark::Bars, per_byte)],
                    ),
                    Chart::new(
                        "Bytes in each cluster",
                        ["bytes", "clusters"],
                        [Curve::new(
                            "",
                            Mark::Bars,
                            shared.into_iter().map(|(bytes, count)| (bytes as f64, count)),
                        )],
                    ),
                ]),
            Exhibit::new("Table 4", "Samples that t and T² implicate", self.basis, family)
                .grid(&["samples × bits", "T²: no", "T²: yes"], crossed),
        ])
    }

    fn figure_10(&self, capture: &Capture, run: Run) -> Result<Exhibit> {
        let evaluation =
            evaluate_capture(capture, &Run { bytes: vec![0], curves: true, ..run }, self.context)?;
        let first = |name: &str| {
            evaluation
                .tests
                .iter()
                .find(|test| test.test.name == name)
                .ok_or_else(|| Error::Request(format!("the {name} test could not run")))
        };
        let (t, hotelling) = (first("t")?, first("hotelling")?);
        let mut by_size = Vec::from_iter(0..hotelling.groups.len());
        by_size.sort_by_key(|&cluster| hotelling.groups[cluster].samples.len());
        let [samples, clusters] =
            [t, hotelling].map(|test| rejected(test, 0..test.statistic.len(), Correction::Bonferroni, 0.05));
        let at = |sample: usize| t.statistic[sample].abs();
        let all =
            Curve::indexed("T²", Mark::Points, by_size.iter().map(|&cluster| hotelling.statistic[cluster]));
        let hits = Curve::new(
            "significant",
            Mark::Points,
            all.points
                .iter()
                .zip(&by_size)
                .filter(|(_, cluster)| clusters.contains(cluster))
                .map(|(point, _)| *point),
        );
        Ok(Exhibit::new(
            "Figure 10",
            "t on samples and T² on clusters",
            self.basis,
            "The first bit of the first S-box, each test under Bonferroni at α = 0.05.",
        )
        .values([("significant clusters", Value::beside(clusters.len() as f64, "10"))])
        .charts([
            Chart::new(
                "Welch's t",
                ["sample", "|t|"],
                [
                    self.along("|t|", Mark::Line, 0..t.statistic.len(), at),
                    self.along("significant", Mark::Points, samples, at),
                ],
            ),
            Chart::new("Hotelling's T²", ["cluster, by rising size", "T²"], [all, hits]),
        ]))
    }
}
