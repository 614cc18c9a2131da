//! The inputs that a capture rig should play, as CSV.

use std::io::{BufWriter, Write};
use std::path::Path;

use sidelight_simulate::Device;
use sidelight_traces::{Error, write_whole};

use super::{Plan, require};
use crate::data::check_not_input;
use crate::{Context, Result};

/// 35 GB of text.
const MOST_TRACES: u64 = 1_000_000_000;

/// Refuses a bad name before any long work.
pub(super) fn check(path: &Path, plan: &Plan) -> Result<()> {
    let is_csv = path.extension().is_some_and(|end| end.eq_ignore_ascii_case("csv"));
    require(is_csv, format!("{}: a schedule's name must end in .csv", path.display()))?;
    let named = [&plan.like.labels, &plan.like.plaintext, &plan.like.ciphertext, &plan.like.key];
    check_not_input(path, plan.inputs().chain(&Vec::from_iter(named.into_iter().flatten().map(Into::into))))
}

pub(super) fn write(path: &Path, plan: &Plan, traces: u64, context: &Context) -> Result<()> {
    require(traces <= MOST_TRACES, format!("a schedule holds at most {MOST_TRACES} traces, not {traces}"))?;
    let schedule =
        Device { share: plan.share, fixed: plan.fixed, seed: plan.seed, ..Device::quiet(traces as usize, 1) }
            .schedule();
    require(
        (1..schedule.traces).contains(&schedule.first_group),
        "--share leaves one of the schedule's groups empty",
    )?;
    context.progress.start("Writing the schedule", traces);
    let rows = |file: &mut std::fs::File| {
        let mut out = BufWriter::new(file);
        writeln!(out, "label,plaintext")?;
        for row in 0..schedule.traces {
            let (group, plaintext) = schedule.input(row);
            writeln!(out, "{group},{:032x}", u128::from_be_bytes(plaintext))?;
            if (row + 1).is_multiple_of(1 << 16) {
                context.progress.advance(1 << 16);
            }
        }
        out.flush()
    };
    Ok(write_whole(path, |file| rows(file).map_err(|cause| Error::file(path, cause)))?)
}
