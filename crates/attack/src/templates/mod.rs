//! Template attacks: points chosen by signal-to-noise ratio, then [`Lda`].

mod file;
mod lda;
mod points;

pub use file::KIND;
pub use lda::{Lda, Problem};
use ndarray::Array2;
pub use points::public_samples;
use points::{controls, explained};
use rayon::prelude::*;
use sidelight_targets::{Inputs, Model, Target};
use sidelight_traces::{Batch, SampleAxis};

use crate::sets::{Set, Survey, Variable};
use crate::{Error, Marks, Profile, Profiled, Resources, Result};

/// The most points that a template takes unasked, and the profiling traces that each of them needs.
const USUAL_POINTS: usize = 64;
const TRACES_A_POINT: usize = 16;
/// The most points that may be asked for.
pub const MOST_POINTS: usize = 2048;

/// What to fit.
#[derive(Clone, Debug)]
pub struct Design {
    /// The intermediate value.
    pub target: Target,
    /// `Hw` or `Value`.
    pub model: Model,
    /// The target's bytes.
    pub bytes: Vec<usize>,
    /// The points for each byte. Left out, the significant ones are taken, as far as the traces support them.
    pub points: Option<usize>,
    /// The dimensions that LDA keeps. Left out, those that rise above noise.
    pub dimensions: Option<usize>,
}

/// One template for each byte of a target.
#[derive(Clone, Debug, PartialEq)]
pub struct Templates {
    /// What they were fitted on.
    pub profiled: Profiled,
    /// The number of profiling traces.
    pub traces: usize,
    /// Each byte's template.
    pub bytes: Vec<Lda>,
    /// Each byte's highest signal-to-noise ratio among its points.
    pub snr: Vec<f64>,
    /// The preprocessing of the profiling traces, as JSON, for the caller to apply again.
    pub preprocessing: String,
}

impl Templates {
    /// Fits templates to finite traces with known keys. `survey` is that of `set`.
    pub fn fit(
        set: &Set,
        survey: &Survey,
        axis: SampleAxis,
        inputs: &Inputs,
        design: &Design,
        resources: Resources,
    ) -> Result<Self> {
        let Design { target, model, bytes, .. } = design;
        let (values, traces) = (target.values(inputs)?, set.traces());
        let most_points = design.points.unwrap_or((traces / TRACES_A_POINT).clamp(1, USUAL_POINTS));
        let needed = 2 * model.classes() + most_points.min(set.samples());
        if traces < needed {
            return Err(Error::Invalid(format!(
                "templates of {} classes need {needed} profiling traces at least, and there are {traces}",
                model.classes()
            )));
        }
        let targets: Vec<Variable> =
            bytes.iter().map(|&byte| Variable::new(values.column(byte), *model)).collect();
        if let Some(at) =
            targets.iter().position(|target| target.labels.iter().all(|&label| label == target.labels[0]))
        {
            return Err(Error::Invalid(format!(
                "byte {} of {target} does not vary among the profiling traces",
                bytes[at]
            )));
        }
        let controls = controls(target, bytes, inputs);
        let variables: Vec<&Variable> =
            targets.iter().chain(controls.iter().map(|(_, control)| control)).collect();
        let explained = explained(&**set, &variables, resources)?;
        let choose = |index: usize| {
            let (own, public) = (&explained[index], controls.iter().zip(&explained[bytes.len()..]));
            let public: Vec<_> =
                public.filter(|((of, _), _)| *of == index).map(|(_, explained)| explained).collect();
            let is_secret = |at| {
                public.iter().all(|public| public.beyond_chance(at) < 0.5 * own.beyond_chance(at).max(0.0))
            };
            own.best(most_points, design.points.is_some(), is_secret)
        };
        let points: Vec<Vec<usize>> = (0..bytes.len()).into_par_iter().map(choose).collect();
        if points.iter().any(Vec::is_empty) {
            return Err(Error::Invalid("every sample of the profiling traces is constant".into()));
        }
        let weight =
            |class: usize| if *model == Model::Hw { class as f64 } else { class.count_ones().into() };
        let levels: Vec<f64> = (0..model.classes()).map(weight).collect();
        let problem = |(points, target): (_, _)| Problem {
            points: Vec::as_slice(points),
            labels: Vec::as_slice(target),
            levels: &levels,
        };
        let problems: Vec<Problem> =
            points.iter().zip(targets.iter().map(|target| &target.labels)).map(problem).collect();
        let (mean, deviation) = (survey.mean.clone(), survey.deviation.clone());
        Ok(Self {
            profiled: Profiled {
                target: target.clone(),
                model: *model,
                bytes: bytes.clone(),
                axis,
                mean,
                deviation,
                marks: Marks::default(),
            },
            traces,
            bytes: Lda::fit(&**set, &problems, design.dimensions, resources)?,
            snr: points
                .iter()
                .zip(&explained)
                .map(|(points, own)| points.iter().map(|&at| own.snr(at)).fold(0.0, f64::max))
                .collect(),
            preprocessing: String::new(),
        })
    }
}

impl Profile for Templates {
    fn profiled(&self) -> Profiled {
        self.profiled.clone()
    }

    fn log_scores(&self, traces: &Batch, outputs: &[usize]) -> Result<Vec<Array2<f32>>> {
        outputs.par_iter().map(|&output| self.bytes[output].log_likelihoods(traces)).collect()
    }
}
