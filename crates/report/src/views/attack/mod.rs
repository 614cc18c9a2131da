//! The view of an attack.

mod figures;

use sidelight::attack::{Attack, Attempt, Byte, Certainty, Effects, Method, Outcome, Spread, StableEffects};

use crate::number::{NONE, count, p_value, percent, plural, real, runs};
use crate::{Cell, Document, Section, Table, Tone, View};

impl View for Attack {
    fn document(&self) -> Document<'_> {
        let files: Vec<_> =
            self.run.data.traces.iter().take(3).map(|path| path.display().to_string()).collect();
        let tone = match self.recovery.outcome {
            Outcome::Recovered => Tone::Alarm,
            Outcome::Partial => Tone::Caution,
            // A failed attack is no proof of security.
            Outcome::Nothing => Tone::Neutral,
        };
        Document::new("Key recovery")
            .subtitle(files.join(", ") + if self.run.data.traces.len() > 3 { ", …" } else { "" })
            .headline(tone, headline(self))
            .section(summary(self))
            .section(bytes(self))
            .sections((self.attempts.len() > 1).then(|| attempts(&self.attempts)))
            .sections(figures::sections(self))
            .sections(self.stable_effects.as_ref().map(effects))
            .section(Section::new("Notes on the data").list(&self.notes))
    }
}

fn part_name(attack: &Attack) -> &'static str {
    if attack.recovery.target.is_some() { "byte" } else { "part" }
}

fn method(attack: &Attack) -> String {
    let name = match attack.method {
        Method::Cpa => "CPA",
        Method::Dom => "distance of means",
        Method::Template => "templates",
        Method::Network => "a network",
        Method::Outside => "your model's scores",
    };
    let order = if attack.order == 2 { "second-order " } else { "" };
    let target = match (&attack.recovery.target, attack.recovery.outcome, attack.attempts.len()) {
        (_, Outcome::Nothing, tried @ 2..) => format!("any of the {tried} targets tried"),
        (target, ..) => target.as_ref().map_or("your hypotheses".into(), ToString::to_string),
    };
    format!("{order}{name} on {target}")
}

fn key_rank([low, high]: [f64; 2]) -> String {
    // Rounding outwards keeps the bounds true.
    let (low, high) = ((low * 10.0).floor() / 10.0, (high * 10.0).ceil() / 10.0);
    match high {
        0.0 => "first".into(),
        _ if low == high => format!("2^{low:.1}"),
        _ => format!("2^{low:.1} to 2^{high:.1}"),
    }
}

fn headline(attack: &Attack) -> String {
    let (found, traces, name) = (&attack.recovery, plural(attack.traces, "trace"), part_name(attack));
    let (how, all) = (format!("from {traces}, by {}", method(attack)), found.bytes.len());
    let is_whole = found.key.as_ref().is_some_and(|key| !key.contains('?'));
    match (found.outcome, &found.ranks, found.log2_key_rank) {
        (Outcome::Recovered, ..) if is_whole => format!("Key recovered {how}."),
        (Outcome::Recovered, ..) => format!("Recovered {} of the key {how}.", plural(all, name)),
        (Outcome::Partial, Some(ranks), Some(bounds)) if found.sure_bytes() == 0 || ranks.contains(&0.0) => {
            let first = ranks.iter().filter(|&&rank| rank == 0.0).count();
            format!(
                "Key partly recovered {how}: {first} of {all} {name}s come first, and its rank is {}.",
                key_rank(bounds)
            )
        }
        (Outcome::Partial, ..) => {
            format!("Key partly recovered {how}: {} of {all} {name}s are sure.", found.sure_bytes())
        }
        (Outcome::Nothing, ..) => format!("Nothing was recovered {how}."),
    }
}

/// The facts that are no secret.
fn open_facts(attack: &Attack) -> Vec<(&'static str, Cell)> {
    let found = &attack.recovery;
    let check = found.verified.filter(|&fits| fits || found.outcome != Outcome::Nothing).map(|fits| {
        match (fits, found.keys_tried) {
            (true, None) => "the key encrypts a plaintext of the set to its ciphertext".into(),
            (true, Some(tried)) => {
                format!("found by trying {} likely keys on a plaintext and its ciphertext", count(tried))
            }
            (false, _) => "the best key does not encrypt the plaintexts to the ciphertexts".to_owned(),
        }
    });
    let disclosure = attack.traces_to_disclosure.map(|traces| {
        let disjoint = attack.traces / traces;
        format!(
            "{} traces; the set holds {} of that size",
            count(traces),
            plural(disjoint, "disjoint attack")
        )
    });
    let model =
        attack.model.map(|model| attack.run.bit.map_or(model.to_string(), |bit| format!("bit {bit}")));
    let facts = [
        ("Check", check),
        (
            "True key's rank",
            found.log2_key_rank.map(|bounds| format!("{} of 2^{:.0}", key_rank(bounds), found.key_bits)),
        ),
        ("Disclosure", disclosure),
        (
            "Attacked",
            Some(format!("{} of {}", plural(attack.traces, "trace"), plural(attack.samples, "sample"))),
        ),
        ("Profiled", attack.profiling_traces.map(|traces| plural(traces, "trace"))),
        ("Leakage model", model.or(attack.run.own_model().map(|path| path.display().to_string()))),
        ("Saved", attack.run.output.as_ref().map(|path| path.display().to_string())),
    ];
    facts.into_iter().filter_map(|(name, value)| Some((name, value?.into()))).collect()
}

fn summary(attack: &Attack) -> Section<'_> {
    let found = &attack.recovery;
    let name = match found.outcome {
        Outcome::Recovered => "Key",
        Outcome::Partial => "Best key",
        Outcome::Nothing => "Unsupported guess",
    };
    let round_key = Some(&found.round_key).filter(|&key| found.key.as_ref() != Some(key));
    let keys = [(name, found.key.as_ref()), ("Round key", round_key)];
    let keys = keys.into_iter().filter_map(|(name, key)| Some((name, Cell::code(key?))));
    let withheld = (found.outcome != Outcome::Nothing)
        .then_some((name, "withheld from this page (--show-key prints it)"));
    let mut section = match attack.run.show_key {
        true => Section::new("").facts(keys).facts(open_facts(attack)),
        false => (Section::new("").terminal_only().facts(keys).facts(open_facts(attack)))
            .page_only()
            .facts(withheld)
            .facts(open_facts(attack))
            .everywhere(),
    };
    for warning in &attack.warnings {
        section = section.note(Tone::Caution, warning);
    }
    let has = |certainty| found.bytes.iter().any(|byte| byte.certainty == certainty);
    if has(Certainty::Tied) {
        section = section.paragraph(
            "Tied guesses explain the traces exactly as well. A model that is linear in the key, such as \
             HW(plaintext ⊕ key), cannot tell a guess from its complement, nor the key from the plaintext's own leakage. \
             An input that takes few values ties guesses too.",
        );
    }
    if has(Certainty::Ambiguous) && found.outcome != Outcome::Recovered {
        section = section.paragraph(
            "Where a guess is ambiguous, the traces depend on the data, but no guess stands out enough. More traces may \
             settle it, unless what leaks is the public data or another value than this target.",
        );
    }
    if found.outcome == Outcome::Nothing {
        section = section.paragraph(
            "That does not show that the device is secure: another target, --order 2, --align or more traces may \
             succeed. `sidelight evaluate` says how large a leak could have been missed.",
        );
    }
    section
}

type Column<'a> = (&'a str, &'a dyn Fn(&Byte) -> Option<Cell>);

fn certainty(byte: &Byte, show_key: bool) -> Cell {
    match (byte.certainty, &byte.tied_with[..]) {
        (Certainty::Sure, _) => Cell::toned(Tone::Alarm, "sure"),
        (Certainty::Tied, [other]) if show_key => {
            Cell::toned(Tone::Caution, format!("tied with {other:02x}"))
        }
        (Certainty::Tied, others) => {
            Cell::toned(Tone::Caution, format!("tied with {}", plural(others.len(), "other")))
        }
        (Certainty::Ambiguous, _) => Cell::toned(Tone::Caution, "ambiguous"),
        (Certainty::None, _) => "not significant".into(),
    }
}

fn byte_table(attack: &Attack, show_key: bool) -> Table {
    let sample = |byte: &Byte| {
        let peak = byte.peak?;
        Some(
            peak.second_sample
                .map_or(peak.sample.to_string(), |second| format!("{} × {second}", peak.sample))
                .into(),
        )
    };
    let columns: [Column; 13] = [
        (part_name(attack), &|byte| Some(byte.byte.into())),
        ("guess", &|byte| show_key.then(|| Cell::code(format!("{:02x}", byte.guess)))),
        ("evidence", &|byte| Some(certainty(byte, show_key))),
        ("confidence", &|byte| Some(percent(byte.confidence.min(0.9999)).into())),
        ("p", &|byte| Some(p_value(byte.neg_log10_p).into())),
        ("|r|", &|byte| Some(real(byte.peak?.correlation).into())),
        ("next |r|", &|byte| Some(real(byte.peak?.runner_up).into())),
        ("sample", &sample),
        ("points", &|byte| Some(byte.template.as_ref()?.points.len().into())),
        ("SNR", &|byte| Some(real(byte.template.as_ref()?.snr).into())),
        ("bits a trace", &|byte| Some(real(byte.perceived_information?.bits).into())),
        ("true rank", &|byte| byte.rank.map(Cell::from)),
        ("traces needed", &|byte| Some(count(byte.traces_to_disclosure?).into())),
    ];
    let bytes = &attack.recovery.bytes;
    let columns: Vec<_> =
        columns.iter().filter(|(_, cell)| bytes.iter().any(|byte| cell(byte).is_some())).collect();
    let row = |byte| columns.iter().map(move |(_, cell)| cell(byte).unwrap_or_else(|| NONE.into()));
    Table::new(columns.iter().map(|(name, _)| name)).rows(bytes.iter().map(row))
}

fn bytes(attack: &Attack) -> Section<'_> {
    let points = attack.recovery.bytes.iter().filter_map(|byte| {
        let template = byte.template.as_ref()?;
        Some([
            byte.byte.to_string(),
            template.dimensions.to_string(),
            format!("at {}", runs(&template.points, 12)),
        ])
    });
    Section::new(if attack.recovery.target.is_some() { "Key bytes" } else { "Key parts" })
        .terminal_only()
        .table(byte_table(attack, true))
        .page_only()
        .table(byte_table(attack, attack.run.show_key))
        .paragraph(
            "Evidence and confidence come from the traces alone. p is the chance that noise scores as high, corrected for \
             every guess, sample, byte and target. Where the true key is known, rank 0 means that it came first, and the \
             traces needed are those from which its mean rank stays below 1.",
        )
        .table(Table::new(["byte", "LDA dimensions", "points of interest"]).rows(points))
}

fn attempts(attempts: &[Attempt]) -> Section<'_> {
    let row = |attempt: &Attempt| {
        let outcome = match attempt.outcome {
            Outcome::Recovered => "recovered",
            Outcome::Partial => "partly recovered",
            Outcome::Nothing => "nothing",
        };
        let target = attempt.target.as_ref().map(ToString::to_string).unwrap_or_default();
        [
            target,
            outcome.into(),
            count(attempt.sure_bytes),
            attempt.log2_key_rank.map(key_rank).unwrap_or_default(),
        ]
    };
    let header = ["target", "outcome", "sure bytes", "true key's rank"];
    let columns = if attempts[0].log2_key_rank.is_some() { 4 } else { 3 };
    Section::new("Targets tried").table(Table::new(&header[..columns]).rows(attempts.iter().map(row)))
}

fn effects(effects: &StableEffects) -> Section<'_> {
    let row = |name: &str, of: &Effects| {
        let spread = |Spread { min, median, max }| [min, median, max].map(real);
        let start = [name.to_owned(), count(of.points), percent(of.proportion)];
        start.into_iter().chain(spread(of.standardised)).chain(spread(of.raw))
    };
    let header = [
        "",
        "points",
        "share",
        "least d",
        "median d",
        "greatest d",
        "least raw",
        "median raw",
        "greatest raw",
    ];
    Section::new("Exploitable effect sizes")
        .table(Table::new(header).row(row("stable", &effects.stable)).row(row("also significant", &effects.significant)))
        .paragraph(format!(
            "A point is one of {} bits at one sample. It is stable if a distance-of-means attack there ranks the true key \
             first, on all traces and on 99% of them. Up to 0.39% of points are stable by chance, which the second row \
             leaves out. `sidelight plan --effect-from` takes the least d from this result's JSON.",
            effects.bits
        ))
        .figure(|| figures::effect(&effects.curve))
}
