//! Public data is no secret: the hits that the plaintext or ciphertext explains as well.
//!
//! Under a fixed key an S-box output is a function of the plaintext, so a device that merely loads its
//! plaintext makes S-box tests fire, and fixed-vs-random tests too. Such a load is modelled as any
//! weighting of the byte's bits plus any function of its Hamming weight. A hit stands if its variable
//! still explains something beside that model.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use sidelight_targets::{Inputs, PublicByte};
use sidelight_traces::{Result, TraceSet};

use crate::columns::look_at;
use crate::regression::{Fit, Regression};
use crate::{Cause, Finding, Options, Role, Test};

/// A control must reach this p at a sample before it may explain a hit of the labels there.
pub(crate) const CONTROL_LEVEL: f64 = 1e-4;
/// An intermediate's own public bytes are suspected beforehand, so they need less.
const OWN_BYTES_LEVEL: f64 = 0.01;
/// A hit that implicates more samples than this is not taken apart, and stands.
const MOST_SAMPLES: usize = 8;

/// Marks the hits that public bytes explain.
pub(crate) fn explain<'a>(
    set: &dyn TraceSet,
    inputs: &Inputs<'a>,
    tests: &'a [Box<dyn Test>],
    findings: &mut [Finding],
    level: f64,
    options: &Options,
) -> Result<()> {
    let mut loaded = BTreeMap::<usize, Vec<PublicByte>>::new();
    for finding in findings.iter() {
        if let Role::Public(byte) = finding.variable.role {
            finding.suspects.iter().for_each(|suspect| loaded.entry(suspect.place).or_default().push(byte));
        }
    }
    // One request for each hit of the labels, and one for all the hits of an intermediate's byte at a place, best first.
    let mut requests = BTreeMap::<_, (Vec<PublicByte>, Vec<(usize, usize)>)>::new();
    for (test, finding) in findings.iter().enumerate() {
        for (index, hit) in finding.hits.iter().enumerate().filter(|(_, hit)| hit.cause == Cause::Secret) {
            let (mut bytes, owner) = match &finding.variable.role {
                Role::Labels => (
                    hit.samples.iter().filter_map(|sample| loaded.get(sample)).flatten().copied().collect(),
                    Err(test),
                ),
                Role::Intermediate(bytes) => {
                    (bytes.clone(), Ok((&finding.variable.source, finding.variable.byte)))
                }
                Role::Public(_) | Role::Time => continue,
            };
            bytes.sort_unstable();
            bytes.dedup();
            if !bytes.is_empty() && hit.samples.len() <= MOST_SAMPLES {
                requests
                    .entry((hit.samples.clone(), owner))
                    .or_insert((bytes, Vec::new()))
                    .1
                    .push((test, index));
            }
        }
    }
    let mut requests: Vec<_> =
        requests.into_iter().map(|((samples, _), request)| (samples, request)).collect();
    for (_, (_, hits)) in &mut requests {
        hits.sort_by(|a, b| findings[a.0].hits[a.1].ln_p.total_cmp(&findings[b.0].hits[b.1].ln_p));
    }
    // Only these hits are tested again, so a tenth of α shared among them keeps the run's error rate.
    // A campaign that is looked at again and again has none to spare.
    let spare = if options.stopping.is_some() { 0.0 } else { options.alpha / 10.0 };
    let ln_level =
        level.max(spare / requests.iter().map(|(_, (_, hits))| hits.len()).sum::<usize>() as f64).ln();
    let prepared: BTreeMap<_, _> = requests
        .iter()
        .flat_map(|(_, (bytes, hits))| hits.iter().map(move |&(test, _)| ((test, bytes), OnceLock::new())))
        .collect();
    (options.start)("Checking public data", requests.len() as u64);
    let verdicts = look_at(set, options.memory, &requests, |columns, (bytes, hits)| {
        (options.advance)(1);
        let mut inflation = 1.0;
        let mut stands = |&(test, _): &(usize, usize)| {
            let (slot, test) = (&prepared[&(test, bytes)], &tests[test]);
            let (variable, numeric) =
                (test.variable(), test.name() == "rho" && test.variable().counts.len() <= 9);
            let specific = variable.role != Role::Labels;
            let regression = slot.get_or_init(|| Regression::new(variable, numeric, inputs, bytes, specific));
            let fits: Vec<_> = columns.iter().map(|column| regression.fit(column)).collect();
            inflation = regression.inflation();
            if fits.iter().all(|fit| fit.ln_p_public > OWN_BYTES_LEVEL.ln()) {
                return true;
            }
            match fits[0].ln_p_beyond {
                None => {
                    !specific || (variable.counts.len() <= 9 && fits.iter().any(|fit| fit.beats_each_feature))
                }
                Some(ln_p) if test.compares_means() => ln_p <= ln_level,
                Some(_) => {
                    let by_means = |fit: &Fit| {
                        fit.ln_p_beyond.is_some_and(|ln_p| ln_p <= ln_level - (fits.len() as f64).ln())
                    };
                    let centred: Vec<_> = fits
                        .iter()
                        .zip(columns)
                        .map(|(fit, column)| regression.residual(fit, column))
                        .collect();
                    fits.iter().any(by_means)
                        || test
                            .safeguard(&centred.iter().map(Vec::as_slice).collect::<Vec<_>>(), options.seed)
                            <= ln_level
                }
            }
        };
        (hits.iter().any(&mut stands), inflation)
    })?;
    drop(prepared);
    let mut inflations = vec![1f64; findings.len()];
    for ((_, (bytes, hits)), (_, inflation)) in
        requests.into_iter().zip(verdicts).filter(|(_, (stands, _))| !stands)
    {
        for (test, hit) in hits {
            findings[test].hits[hit].cause = Cause::Public(bytes.clone());
            if tests[test].compares_means() {
                inflations[test] = inflations[test].max(inflation);
            }
        }
    }
    // Where a hit was explained away, a secret's leak would have had to show through the public one.
    for (finding, inflation) in findings.iter_mut().zip(inflations) {
        finding.weakest.iter_mut().for_each(|weakest| weakest.standard_error *= inflation);
    }
    Ok(())
}
