//! TVLA's repeat: a hit must be found in both halves of the traces.

use std::collections::{HashMap, HashSet};

use sidelight_stats::correction::TVLA_THRESHOLD;
use sidelight_traces::TraceSet;

use super::{Choose, Round};
use crate::{Finding, Hit, Options, Result};

impl Round<'_> {
    /// Replaces the hits by those that TVLA's threshold finds in both halves of the traces, with the same sign.
    pub(super) fn confirm_in_halves(
        &mut self,
        set: &dyn TraceSet,
        options: &Options,
        choose: Choose,
    ) -> Result<()> {
        let later = self.design.later_half();
        let mut halves = Vec::new();
        for side in [false, true] {
            let keep =
                self.design.all.iter().zip(&later).map(|(&kept, &later)| kept && later == side).collect();
            let half = Round::again(self.design.capture, set, keep, options, choose)?;
            let beyond = |mut finding: Finding| {
                if finding.test.is_t_curve() {
                    let suspects =
                        finding.suspects.iter().filter(|found| found.statistic.abs() > TVLA_THRESHOLD);
                    finding.hits = suspects.copied().map(Hit::at_sample).collect();
                }
                ((finding.test, finding.order, finding.variable.name), finding.hits)
            };
            halves.push(
                half.scanned
                    .ledger
                    .findings
                    .into_iter()
                    .take(half.chosen)
                    .map(beyond)
                    .collect::<HashMap<_, _>>(),
            );
        }
        for finding in &mut self.scanned.ledger.findings[..self.chosen] {
            let key = (finding.test, finding.order, finding.variable.name.clone());
            let [earlier, later] = [0, 1].map(|side| halves[side].remove(&key).unwrap_or_default());
            let repeated: HashSet<_> =
                later.into_iter().map(|hit| (hit.samples, hit.statistic > 0.0)).collect();
            let whole: HashMap<_, _> = finding.hits.drain(..).map(|hit| (hit.samples.clone(), hit)).collect();
            let confirmed = earlier
                .into_iter()
                .filter(|hit| repeated.contains(&(hit.samples.clone(), hit.statistic > 0.0)));
            finding.hits = confirmed.map(|hit| whole.get(&hit.samples).cloned().unwrap_or(hit)).collect();
        }
        Ok(())
    }
}
