//! `attack`: recovers a key, says how sure that is, and with the true key known measures how hard it was.

mod correlate;
mod curves;
mod judge;
mod leakage;
mod models;
mod outside;
mod profiled;
mod profiling;
mod repeat;
mod result;
mod scorer;
mod spec;
mod usable;

use models::Fitted;
pub use outside::{Scale, guessing_entropy, log2_key_rank};
pub(crate) use profiled::mismatch;
pub use profiling::Profiling;
pub(crate) use profiling::parted;
pub use result::{Attack, Attempt, Byte, Certainty, Outcome, Peak, Race, Recovery, Template};
use sidelight_attack::Resources;
use sidelight_attack::correlation::Columns;
pub use sidelight_attack::correlation::{Course, EffectCurve, Effects, Spread, StableEffects};
pub use sidelight_attack::{Guessing, Information, KeyCurve, Orderings};
use sidelight_detect::misalignment;
use sidelight_targets::Target;
use sidelight_traces::{Capture, Part};
pub use spec::{Method, Spec};
pub(crate) use usable::{Usable, listed};

use crate::data::check_not_input;
use crate::{Context, Device, Error, Result};

impl From<sidelight_attack::Error> for Error {
    fn from(error: sidelight_attack::Error) -> Self {
        match error {
            sidelight_attack::Error::Traces(error) => Self::Traces(error),
            other => Self::Request(other.to_string()),
        }
    }
}

/// Runs the attack on the traces that `spec` names.
pub fn attack(spec: &Spec, context: &Context) -> Result<Attack> {
    spec.check()?;
    if let Some(path) = &spec.with {
        let (fitted, steps) = models::load(path, context)?;
        return run(spec, &spec.data.open_like(Part::Attack, &steps)?, Source::Saved(fitted), context);
    } else if spec.chosen_method() != Method::Template {
        return attack_capture(spec, &spec.data.open_part(Part::Attack)?, context);
    }
    match spec.profiling.open(&spec.data)? {
        (capture, Some(profiling)) => attack_profiled(spec, &capture, &profiling, context),
        (capture, None) => attack_capture(spec, &capture, context),
    }
}

/// Runs the attack on a capture, as it stands: of `spec.data`, nothing is opened or applied.
/// Templates are fitted on its first three quarters, and attack the rest.
pub fn attack_capture(spec: &Spec, capture: &Capture, context: &Context) -> Result<Attack> {
    spec.check()?;
    let source = match (&spec.with, spec.scores) {
        (Some(path), _) => Source::Saved(models::load(path, context)?.0),
        (_, Some(scale)) => Source::Outside(scale),
        _ if spec.chosen_method() == Method::Template => Source::Profiling(None),
        _ => Source::Unprofiled,
    };
    run(spec, capture, source, context)
}

/// Fits templates on one capture, and attacks another.
pub fn attack_profiled(
    spec: &Spec,
    capture: &Capture,
    profiling: &Capture,
    context: &Context,
) -> Result<Attack> {
    let spec = Spec { method: Some(Method::Template), ..spec.clone() };
    spec.check()?;
    run(&spec, capture, Source::Profiling(Some(profiling)), context)
}

/// The effect sizes at which distance-of-means attacks on a target's bits find the capture's known key.
/// The curve is that of byte 0, bit 0.
pub fn stable_effects(capture: &Capture, target: &Target, context: &Context) -> Result<StableEffects> {
    effects(&Spec::default(), &mut Usable::of(capture)?, target, context)
}

/// Where the model comes from.
enum Source<'a> {
    Unprofiled,
    Saved(Fitted),
    Outside(Scale),
    /// Templates, fitted on these traces or on part of the attacked ones.
    Profiling(Option<&'a Capture<'a>>),
}

fn run(spec: &Spec, capture: &Capture, source: Source, context: &Context) -> Result<Attack> {
    crate::train::profiling::card(context)?;
    if spec.effects && capture.key.is_none() {
        return Err(Error::Request("--effects needs the true key: give --key".into()));
    }
    if let Some(output) = &spec.output {
        let profiling =
            if let Source::Profiling(Some(profiling)) = source { &profiling.inputs[..] } else { &[] };
        check_not_input(output, capture.inputs.iter().chain(profiling))?;
    }
    let with =
        |fitted, mut usable| Ok::<_, Error>((profiled::attack(spec, &fitted, &mut usable, context)?, usable));
    let (mut attack, mut usable) = match source {
        Source::Unprofiled => correlate::attack(spec, Usable::of(capture)?, context)?,
        Source::Saved(fitted) => {
            let profiled = fitted.profile().profiled();
            with(fitted, Usable::of(capture)?.unseen(&profiled.marks, &profiled.target)?)?
        }
        // Unlike traces, scores may well be equal or all zeros.
        Source::Outside(scale) => with(
            Fitted::Outside(Box::new(outside::Outside::new(spec, scale, capture)?)),
            Usable::keeping(capture, vec![true; capture.traces.traces()], capture.notes.clone())?,
        )?,
        Source::Profiling(profiling) => {
            let is_apart = profiling.is_some();
            let [mut profiling, mut usable] = parted(capture, profiling)?;
            let templates = models::fit(spec, &mut profiling, context)?;
            if is_apart {
                let target = &templates.profiled.target;
                usable = usable.unseen(&profiling.marks(target)?, target)?;
            }
            profiling.notes.retain(|note| !usable.notes.contains(note));
            usable.notes.extend(profiling.notes.iter().map(|note| format!("profiling: {note}")));
            with(Fitted::Templates(Box::new(templates)), usable)?
        }
    };
    let implies_effects = attack.method == Method::Dom && attack.order == 1 && capture.key.is_some();
    if let Some(target) = attack.recovery.target.as_ref().filter(|_| spec.effects || implies_effects) {
        attack.stable_effects = Some(effects(spec, &mut usable, target, context)?);
    }
    let is_paired = attack.order == 2 && spec.hypotheses.is_none();
    let is_fitted = attack.method == Method::Template && spec.with.is_none();
    if context.device == Device::Cuda && !(is_paired || is_fitted || attack.method == Method::Network) {
        let note = "this attack ran on the processor: the GPU serves networks, second order and the fitting of templates";
        attack.notes.push(note.into());
    }
    if attack.recovery.outcome != Outcome::Recovered
        && attack.method != Method::Outside
        && let Some(shift) = misalignment(&*capture.traces, &usable.keep())?
    {
        attack.warnings.push(format!(
            "The traces look shifted against each other by up to {shift} samples: try --align."
        ));
    }
    usable.remark(&mut attack);
    Ok(attack)
}

fn effects(spec: &Spec, usable: &mut Usable, target: &Target, context: &Context) -> Result<StableEffects> {
    usable.require(correlate::FEWEST_TRACES)?;
    if matches!(
        usable.traces.sample_type(),
        sidelight_traces::SampleType::F32 | sidelight_traces::SampleType::F64
    ) {
        usable.mend(context.memory)?;
    }
    let (_, subkeys) = usable.subkeys(target, &spec.bytes_among(0..target.bytes()), false)?;
    let (set, axis, bit) = (&usable.traces, usable.capture.axis, spec.bit.unwrap_or(0));
    in_stage(context, "Measuring effects", Columns::of(&**set), 2, |resources| {
        sidelight_attack::correlation::stable_effects(subkeys, set, axis, bit, spec.seed, resources)
    })
}

/// Runs work that makes so many passes over a set, as one stage of the progress.
fn in_stage<T>(
    context: &Context,
    stage: &str,
    columns: Columns,
    passes: usize,
    work: impl FnOnce(Resources) -> sidelight_attack::Result<T>,
) -> Result<T> {
    context.progress.start(stage, (passes * columns.set.traces()) as u64 * columns.count() as u64);
    Ok(work(Resources {
        memory: context.memory,
        device: context.device.into(),
        advance: &|samples| context.progress.advance(samples),
    })?)
}
