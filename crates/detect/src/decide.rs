//! The correction over the whole run, with the tail safeguard wherever it could change a decision.

use sidelight_stats::correction::Correction;
use sidelight_traces::{Result, TraceSet};

use crate::columns::look_at;
use crate::{Cause, Finding, Hit, Options, Test};

/// Curves carry the safeguarded p below this, and the usual one above, where the two agree well enough.
const CURVES_SAFEGUARDED_BELOW: f64 = 0.01;
/// Up to this many traces, looking at each test's best hit is cheap, and gives its p in place of a bound.
const FEW_TRACES: usize = 20_000;

/// A family of hypotheses, some of which count for more than others.
pub(crate) struct Rule {
    pub correction: Correction,
    pub alpha: f64,
    /// The family's size, each hypothesis counted by its weight.
    pub size: usize,
    /// The tests in the family, by index, each with the weight of its hypotheses.
    pub members: Vec<(usize, f64)>,
}

struct Entry {
    test: usize,
    suspect: usize,
    ln_weight: f64,
    /// p is at least this.
    low: f64,
    /// And at most this.
    high: f64,
}

impl Rule {
    /// The greatest weighted log p that is rejected.
    fn cutoff(&self, weighted_ln_p: impl Iterator<Item = f64>) -> f64 {
        let mut sorted: Vec<f64> = weighted_ln_p.collect();
        // No level exceeds that of the last in line, so the many p-values above it need no sorting.
        loop {
            let (before, loosest) = (
                sorted.len(),
                self.correction.level(self.alpha, self.size, sorted.len().saturating_sub(1)).ln(),
            );
            sorted.retain(|&ln_p| ln_p <= loosest);
            if 2 * sorted.len() >= before {
                break;
            }
        }
        sorted.sort_unstable_by(f64::total_cmp);
        self.correction
            .rejections(self.alpha, self.size, &sorted)
            .checked_sub(1)
            .map_or(f64::NEG_INFINITY, |last| sorted[last])
    }

    /// Steps up again through the leaks alone. Hits that were explained away are no discoveries, and must not loosen the level.
    pub fn recount(&self, findings: &mut [Finding]) {
        let hits = || {
            self.members
                .iter()
                .flat_map(|&(test, weight)| findings[test].hits.iter().map(move |hit| (hit, weight.ln())))
        };
        if hits().any(|(hit, _)| hit.cause != Cause::Secret) {
            let cutoff = self.cutoff(
                hits()
                    .filter(|(hit, _)| hit.cause == Cause::Secret)
                    .map(|(hit, ln_weight)| hit.ln_p - ln_weight),
            );
            for &(test, weight) in &self.members {
                findings[test]
                    .hits
                    .retain(|hit| hit.cause != Cause::Secret || hit.ln_p - weight.ln() <= cutoff);
            }
        }
    }

    /// Fills in the members' hits and p-value curves. With no set to look at, the bounds decide.
    pub fn decide(
        &self,
        set: Option<&dyn TraceSet>,
        tests: &[Box<dyn Test>],
        findings: &mut [Finding],
        options: &Options,
    ) -> Result<()> {
        let mut entries = Vec::new();
        for &(test, weight) in &self.members {
            entries.extend(findings[test].suspects.iter().enumerate().map(|(suspect, found)| Entry {
                test,
                suspect,
                ln_weight: weight.ln(),
                low: found.ln_p,
                high: found.ln_p.max(found.ln_p_bound),
            }));
        }
        let possible = self.cutoff(entries.iter().map(|entry| entry.low - entry.ln_weight));
        let certain = self.cutoff(entries.iter().map(|entry| entry.high - entry.ln_weight));
        let mut requests = Vec::new();
        for (index, entry) in entries.iter().enumerate().filter(|(_, entry)| entry.low < entry.high) {
            let (finding, rejectable) = (&findings[entry.test], entry.low - entry.ln_weight <= possible);
            let place = finding.suspects[entry.suspect].place;
            let is_best = finding.peak_place.is_some_and(|(peak, _)| peak == place)
                && set.is_some_and(|set| set.traces() <= FEW_TRACES);
            if (rejectable && (entry.high - entry.ln_weight > certain || is_best))
                || (!finding.statistic.is_empty() && entry.low < CURVES_SAFEGUARDED_BELOW.ln())
            {
                requests.push((tests[entry.test].samples(place), (index, entry.test, place)));
            }
        }
        requests.sort_unstable();
        (options.start)("Checking tails", requests.len() as u64);
        let look = |columns: &[&[f64]], &(_, test, place): &(usize, usize, usize)| {
            (options.advance)(1);
            tests[test].safeguard(columns, options.seed ^ (place as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15))
        };
        let looks =
            set.map_or(Ok(vec![0.0; requests.len()]), |set| look_at(set, options.memory, &requests, look))?;
        for ((_, (index, ..)), ln_p) in requests.iter().zip(looks) {
            let entry = &mut entries[*index];
            entry.high = ln_p.max(entry.low).min(entry.high);
            entry.low = entry.high;
        }
        let cutoff = self.cutoff(entries.iter().map(|entry| entry.high - entry.ln_weight));
        for &(test, _) in &self.members {
            findings[test].ln_p = vec![f64::NAN; findings[test].statistic.len()];
        }
        for entry in entries {
            let finding = &mut findings[entry.test];
            let found = finding.suspects[entry.suspect];
            if let Some(ln_p) = finding.ln_p.get_mut(found.place) {
                *ln_p = entry.low;
            }
            if entry.high - entry.ln_weight <= cutoff {
                let samples = tests[entry.test].samples(found.place);
                finding.hits.push(Hit {
                    samples,
                    statistic: found.statistic,
                    ln_p: entry.high,
                    cause: Cause::Secret,
                });
            }
        }
        Ok(())
    }
}
