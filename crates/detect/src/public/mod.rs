//! Public data is no secret: the hits that the plaintext or ciphertext explains as well.
//!
//! Under a fixed key an S-box output is a function of the plaintext, so a device that merely loads its
//! plaintext makes S-box tests fire, and fixed-vs-random tests too. A hit stands if its variable
//! still explains something beside a model of such a load.

mod blanked;
pub(crate) mod faint;
mod features;
mod regression;
mod retest;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use sidelight_targets::{Inputs, PublicByte};
use sidelight_traces::{Capture, Result, TraceSet};

use self::blanked::Blanked;
use self::retest::{Place, Retests};
use crate::columns::look_at;
use crate::{Cause, Finding, Options, Role, Test};

/// A control must reach this p at a sample before it may explain a hit of the labels there.
pub(crate) const CONTROL_LEVEL: f64 = 1e-4;
/// A hit that implicates more samples than this is not tested again from its columns.
const MOST_SAMPLES: usize = 8;

/// Some samples, the public bytes that may show there, and the hits that they may explain, each as a test and an index.
type Request = (Vec<usize>, (Vec<PublicByte>, Vec<(usize, usize)>));

/// A run's traces and tests, whose hits are to be explained.
pub(crate) struct Explainer<'a> {
    pub set: &'a dyn TraceSet,
    pub capture: &'a Capture<'a>,
    pub tests: &'a [Box<dyn Test>],
    /// The level that a lone leak had to reach.
    pub level: f64,
    pub options: &'a Options<'a>,
}

impl Explainer<'_> {
    /// Marks the hits that public bytes explain. `again` runs the same tests on other samples.
    pub fn explain(
        &self,
        findings: &mut [Finding],
        again: &dyn Fn(&dyn TraceSet) -> Result<Vec<Finding>>,
    ) -> Result<()> {
        let (narrow, wide) = requests(findings);
        let verdicts =
            self.retest(&narrow, self.level, |retests, test, place| retests.stands(test, place))?;
        for ((_, (bytes, hits)), (_, inflation)) in
            narrow.into_iter().zip(verdicts).filter(|(_, (stands, _))| !stands)
        {
            for (test, hit) in hits {
                findings[test].hits[hit].cause = Cause::Public(bytes.clone());
                if self.tests[test].compares_means() {
                    findings[test].widen(inflation);
                }
            }
        }
        for test in 0..findings.len() {
            let slopes = self.slopes(&findings[test], findings)?;
            faint::explain(&mut findings[test], &slopes);
        }
        self.explain_wide(findings, &wide, again)
    }

    fn inputs(&self) -> Inputs<'_> {
        Inputs::new(&self.capture.plaintext, &self.capture.ciphertext, &self.capture.key)
    }

    /// A wide hit stands if a secret shows at one of its public samples, or if it is found again without them.
    fn explain_wide(
        &self,
        findings: &mut [Finding],
        requests: &[Request],
        again: &dyn Fn(&dyn TraceSet) -> Result<Vec<Finding>>,
    ) -> Result<()> {
        let level = self.level / requests.len().max(1) as f64;
        let verdicts =
            self.retest(requests, level, |retests, test, place| retests.mean_stands(test, place))?;
        let (mut doubted, mut secret) = (BTreeMap::<_, BTreeSet<_>>::new(), BTreeSet::new());
        for ((_, (bytes, hits)), (stands, _)) in requests.iter().zip(verdicts) {
            hits.iter().for_each(|&hit| doubted.entry(hit).or_default().extend(bytes.iter().copied()));
            secret.extend(hits.iter().copied().filter(|_| stands));
        }
        doubted.retain(|hit, _| !secret.contains(hit));
        if doubted.is_empty() {
            return Ok(());
        }
        let blank = requests.iter().map(|(samples, _)| samples[0]).collect();
        let without = again(&Blanked { set: self.set, blank })?;
        for ((test, hit), bytes) in doubted {
            let hit = &mut findings[test].hits[hit];
            let mut found_again = without[test].hits.iter().flat_map(|other| &other.samples);
            if !found_again.any(|sample| hit.samples.binary_search(sample).is_ok()) {
                hit.cause = Cause::Public(bytes.into_iter().collect());
            }
        }
        Ok(())
    }

    /// Whether any of each request's hits stands, and how much its standard error grew.
    fn retest(
        &self,
        requests: &[Request],
        level: f64,
        stands: impl Fn(&Retests, usize, &mut Place) -> bool + Sync,
    ) -> Result<Vec<(bool, f64)>> {
        let (options, all) = (self.options, || requests.iter().map(|(_, request)| request));
        // Only these hits are tested again, so a tenth of α shared among them keeps the run's error rate.
        // A campaign that is looked at again and again has none to spare.
        let spare = if options.stopping.is_some() { 0.0 } else { options.alpha / 10.0 };
        let level = level.max(spare / all().map(|(_, hits)| hits.len()).sum::<usize>() as f64);
        let wanted = all().flat_map(|(bytes, hits)| hits.iter().map(move |&(test, _)| (test, &bytes[..])));
        let retests = Retests::new(self.tests, self.inputs(), wanted, level, options.seed);
        (options.start)("Checking public data", requests.len() as u64);
        look_at(self.set, options.memory, requests, |columns, (bytes, hits)| {
            (options.advance)(1);
            let mut place = Place::new(columns, bytes);
            (hits.iter().any(|&(test, _)| stands(&retests, test, &mut place)), place.inflation)
        })
    }
}

/// The requests for narrow hits, and those for each public sample of wide ones.
///
/// Each hit of the labels has a request of its own. Those of an intermediate's byte at one place share one, best first.
fn requests(findings: &[Finding]) -> (Vec<Request>, Vec<Request>) {
    let mut loaded = BTreeMap::<usize, Vec<PublicByte>>::new();
    for finding in findings {
        if let Role::Public(byte) = finding.variable.role {
            finding.suspects.iter().for_each(|suspect| loaded.entry(suspect.place).or_default().push(byte));
        }
    }
    let mut requests = [(); 2].map(|()| BTreeMap::<_, (Vec<PublicByte>, Vec<(usize, usize)>)>::new());
    for (test, finding) in findings.iter().enumerate() {
        let (own, owner) = match &finding.variable.role {
            Role::Labels => (None, Err(test)),
            Role::Intermediate(bytes) => (Some(bytes), Ok((&finding.variable.source, finding.variable.byte))),
            Role::Public(_) | Role::Time => continue,
        };
        for (index, hit) in finding.hits.iter().enumerate().filter(|(_, hit)| hit.cause == Cause::Secret) {
            let is_wide = hit.samples.len() > MOST_SAMPLES;
            for samples in hit.samples.chunks(if is_wide { 1 } else { MOST_SAMPLES }) {
                let shown: BTreeSet<_> =
                    samples.iter().filter_map(|sample| loaded.get(sample)).flatten().copied().collect();
                let bytes = match own {
                    Some(own) if !is_wide || own.iter().any(|byte| shown.contains(byte)) => {
                        own.iter().copied().collect()
                    }
                    Some(_) => BTreeSet::new(),
                    None => shown,
                };
                if !bytes.is_empty() {
                    let request = requests[usize::from(is_wide)].entry((samples.to_vec(), owner));
                    request.or_insert((bytes.into_iter().collect(), Vec::new())).1.push((test, index));
                }
            }
        }
    }
    let ln_p = |&(test, hit): &(usize, usize)| findings[test].hits[hit].ln_p;
    let in_order = |((samples, _), (bytes, mut hits)): ((_, _), (_, Vec<_>))| {
        hits.sort_by(|a, b| ln_p(a).total_cmp(&ln_p(b)));
        (samples, (bytes, hits))
    };
    requests.map(|requests| requests.into_iter().map(in_order).collect()).into()
}
