//! Which tests run on which variables, from the goal, the flags and the data at hand.

use sidelight_detect::{Design, Test, Variable};
use sidelight_targets::{Model, Public, Target};

use super::catalogue::Builder;
use super::{Goal, Run, TestName};
use crate::{Error, Result};

/// With more classes than this, a two-group test must be told which to compare.
const MOST_CLASSES_IN_TURN: usize = 256;
/// The goal `security` pairs up to this many samples unasked: 200 million pairs.
const MOST_SAMPLES_PAIRED: usize = 20_000;
/// Fewer traces with varying inputs are strays in a fixed-vs-fixed capture.
const FEWEST_RANDOM_TRACES: usize = 8;

pub(super) fn choose(design: &mut Design, run: &Run, memory: usize) -> Result<Vec<Box<dyn Test>>> {
    run.check_leaks(design.capture.traces.samples())?;
    let mut builder = Builder::new(run, design.capture, memory)?;
    let (labels, named) = (design.labels()?, !run.tests.is_empty());
    let mut kinds = if named { run.tests.clone() } else { vec![TestName::T, TestName::Rho, TestName::Anova] };
    if run.pairs_by_goal() {
        if design.capture.traces.samples() <= MOST_SAMPLES_PAIRED || !run.windows.is_empty() {
            kinds.push(TestName::Pairs);
        } else {
            design.skipped.push(format!(
                "Pairs of samples, as there are over {MOST_SAMPLES_PAIRED} samples: name a --window."
            ));
        }
    }
    kinds.extend((!run.tuples.is_empty()).then_some(TestName::Tuples));
    kinds.sort_unstable();
    kinds.dedup();
    let asked_for_targets = !run.targets.is_empty() || !run.bytes.is_empty() || labels.is_empty();
    let intermediates = if asked_for_targets || kinds.iter().any(|kind| kind.is_cheap()) {
        intermediates(design, run)?
    } else {
        Vec::new()
    };

    let mut tests = Vec::new();
    for &kind in &kinds {
        let (before, mut variables) = (tests.len(), Vec::new());
        for variable in &labels {
            let modelled = variable.is_byte() && variable.occupied() > 2 && !run.models.is_empty();
            if modelled {
                variables.extend(models(run, kind).into_iter().flat_map(|model| variable.model(model)));
            } else if named
                || (kind != TestName::Rho && kind.needs_two_groups() == (variable.counts.len() == 2))
            {
                // Unasked, each variable gets the one test that suits it.
                variables.push(variable.clone());
            }
        }
        for (index, Intermediate { bytes, keyless, depth }) in intermediates.iter().enumerate() {
            let applies =
                kind.is_cheap() || (named && asked_for_targets && (index == 0 || !run.targets.is_empty()));
            // Without the key only the F-test says more than the public byte's own control does.
            if applies && (!keyless || kind == TestName::Anova || (named && labels.is_empty())) {
                let models = if *keyless && run.models.is_empty() && kind == TestName::Rho {
                    vec![Model::Value]
                } else {
                    models(run, kind)
                };
                let models = models.into_iter().filter(|model| depth.is_none_or(|only| only == *model));
                variables
                    .extend(models.flat_map(|model| bytes.iter().flat_map(move |byte| byte.model(model))));
            }
        }
        for variable in variables.iter().filter(|variable| variable.occupied() > 1) {
            let variables =
                if kind.needs_two_groups() { two_groups(variable, run)? } else { vec![variable.clone()] };
            tests.extend(variables.iter().flat_map(|variable| builder.build(kind, variable)));
        }
        if tests.len() == before
            && (named || kind == TestName::Pairs)
            && !(labels.is_empty() && intermediates.is_empty())
        {
            if named {
                let name = format!("{kind:?}").to_lowercase();
                return Err(Error::Request(format!(
                    "--test {name} has nothing to test here: it needs --labels or a target with its key, and enough samples"
                )));
            }
            design.skipped.push("Pairs of samples, which need two labelled groups.".to_owned());
        }
    }
    if tests.is_empty() {
        let advice = "give --labels or --versus for two groups, or --plaintext or --ciphertext, with --key if it is known";
        return Err(Error::Request(format!(
            "nothing that varies is known about these traces, so there is nothing to test: {advice}"
        )));
    }
    Ok(tests)
}

/// The models for a test: those asked for that it can use, or its usual one.
fn models(run: &Run, kind: TestName) -> Vec<Model> {
    match (run.models.is_empty(), run.tests.is_empty()) {
        (true, _) if kind.needs_two_groups() && !run.values.is_empty() => vec![Model::Value],
        (true, _) => vec![kind.usual_model()],
        (false, true) => run.models.iter().copied().filter(|&model| model == kind.usual_model()).collect(),
        (false, false) => run.models.clone(),
    }
}

fn two_groups(variable: &Variable, run: &Run) -> Result<Vec<Variable>> {
    let classes = || (0..variable.counts.len()).filter(|&class| variable.counts[class] > 0.0);
    if variable.counts.len() == 2 {
        return Ok(vec![variable.clone()]);
    }
    let find = |name: &String| {
        let number = name
            .strip_prefix("0x")
            .and_then(|digits| usize::from_str_radix(digits, 16).ok())
            .map(|number| number.to_string());
        let class = classes()
            .find(|&class| variable.class_name(class).eq_ignore_ascii_case(number.as_ref().unwrap_or(name)));
        class.ok_or_else(|| {
            Error::Request(format!("--value {name}: no trace has that value of {}", variable.name))
        })
    };
    match run.values.iter().map(find).collect::<Result<Vec<_>>>()?[..] {
        [one, other] if one == other => Err(Error::Request("--value names the same class twice".to_owned())),
        [one, ref other @ ..] => Ok(vec![variable.against(one, other.first().copied())]),
        [] if variable.occupied() == 2 => {
            Ok(classes().take(1).map(|one| variable.against(one, classes().next_back())).collect())
        }
        [] if variable.occupied() <= MOST_CLASSES_IN_TURN => {
            Ok(classes().map(|one| variable.against(one, None)).collect())
        }
        [] => Err(Error::Request(format!(
            "{} has {} classes: pick two with --value, or use --test anova",
            variable.name,
            variable.occupied()
        ))),
    }
}

struct Intermediate {
    bytes: Vec<Variable>,
    /// Whether these are public bytes standing in for a target.
    keyless: bool,
    /// The only model to try, for the many inner values of a map.
    depth: Option<Model>,
}

fn intermediates(design: &mut Design, run: &Run) -> Result<Vec<Intermediate>> {
    let inputs = design.inputs();
    if run.targets.is_empty()
        && (design.random_traces() < FEWEST_RANDOM_TRACES
            || (inputs.plaintext.is_none() && inputs.ciphertext.is_none()))
    {
        design
            .skipped
            .push("Intermediate values, which need plaintexts or ciphertexts that vary.".to_owned());
        return Ok(Vec::new());
    }
    let mut targets: Vec<_> = run.targets.iter().map(|target| (target.clone(), None)).collect();
    if targets.is_empty() {
        targets.extend(Target::usual().into_iter().map(|target| (target, None)));
        if run.goal == Goal::Map {
            let depth = run.models.is_empty().then_some(Model::Hw);
            targets.extend(super::map::inner_targets(&inputs).into_iter().map(|target| (target, depth)));
        }
        let cause = targets.iter().find_map(|(target, _)| target.check(&inputs).err());
        targets.retain(|(target, _)| target.check(&inputs).is_ok());
        if let (true, Some(cause)) = (targets.is_empty(), cause) {
            design.skipped.push(format!("Intermediate values by name ({cause}). Instead, f(plaintext) and f(ciphertext) stand for any function of a public byte."));
            let stand_in =
                |text| Intermediate { bytes: design.keyless(text, &run.bytes), keyless: true, depth: None };
            return Ok([Public::Plaintext, Public::Ciphertext]
                .map(stand_in)
                .into_iter()
                .filter(|found| !found.bytes.is_empty())
                .collect());
        }
    }
    targets
        .into_iter()
        .map(|(target, depth)| {
            Ok(Intermediate {
                bytes: design.target(&target, &run.bytes, depth == Some(Model::Hw))?,
                keyless: false,
                depth,
            })
        })
        .collect()
}
