//! Alignment: a reference is learned from a few traces, and each trace is shifted to fit it, whole or in pieces.

use std::ops::Range;
use std::sync::Arc;

use ndarray::{Array2, Axis};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::correlate::{Match, Matcher, Template, Workspace};
use super::fourier::centre;
use super::{Set, Step, stepped};
use crate::error::refuse;
use crate::views::row_blocks;
use crate::{Batch, Result, TraceSet};

/// The traces that the reference is learned from, spread evenly over the set.
const PILOT: usize = 64;
const PILOT_SAMPLES: usize = 32 << 20;
/// The first of this many pilot traces that is no outlier sets the positions.
const SEEDS: usize = 5;
/// A correlation that leaves no doubt, or a share of the best one.
const GOOD: f32 = 0.75;
/// The pilot traces that a reference is tried on.
const FEW: usize = 16;
const SHORTEST_WINDOW: usize = 8;
/// Unless told otherwise, a trace is rejected below this share of the usual correlation.
const REJECTED_BELOW: f32 = 0.5;

/// What the user may say about alignment. All positions are the file's.
#[derive(Clone, Debug, Default)]
pub struct AlignOptions {
    /// The samples of the reference to look for. Default: the middle half of those kept.
    pub window: Option<Range<usize>>,
    /// The largest shift. Default: a quarter of the samples kept.
    pub max_shift: Option<usize>,
    /// The row whose positions all traces take. Default: the first, unless it is an outlier.
    pub reference: Option<usize>,
    /// The pieces that are then shifted each on its own.
    pub pieces: Option<usize>,
    /// The least correlation of a trace that is kept.
    pub min_correlation: Option<f64>,
}

/// A learned reference.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alignment {
    /// The length of the traces that it was learned from.
    pub samples: usize,
    /// What gives the shift of the whole trace.
    pub whole: Template,
    /// Consecutive pieces, each looked for around the shift of its neighbour towards the middle.
    pub pieces: Vec<Template>,
    /// Traces whose correlation with `whole` is lower are rejected.
    pub min_correlation: f32,
}

fn median(mut values: Vec<f32>) -> f32 {
    values.sort_by(f32::total_cmp);
    values.get(values.len().saturating_sub(1) / 2).copied().unwrap_or(0.0)
}

/// Some traces, each less its mean.
fn pilot(traces: &dyn TraceSet, window: usize, reference: Option<usize>) -> Result<Array2<f32>> {
    // A long window averages the noise out by itself.
    let count = ((1 << 19) / window)
        .clamp(FEW, PILOT)
        .min(traces.traces())
        .min((PILOT_SAMPLES / traces.samples()).max(SEEDS));
    // With an odd step, groups that take turns are both in it.
    let step = (traces.traces() / count - 1) | 1;
    let rows: Vec<usize> = reference.into_iter().chain((0..count).map(|index| index * step)).collect();
    let mut pilot = Array2::zeros((rows.len(), traces.samples()));
    for (row, mut centred) in rows.into_iter().zip(pilot.rows_mut()) {
        let all = 0..traces.samples();
        centre(
            &traces.read(row..row + 1, all.clone())?,
            0,
            all,
            centred.as_slice_mut().expect("rows are adjacent"),
        );
        traces.release(row..row + 1);
    }
    Ok(pilot)
}

impl Alignment {
    pub(super) fn learn(traces: &dyn TraceSet, within: Range<usize>, options: &AlignOptions) -> Result<Self> {
        let (samples, quarter) = (traces.samples(), within.len() / 4);
        let window = options.window.clone().unwrap_or(within.start + quarter..within.end - quarter);
        let pieces = options.pieces.filter(|&pieces| pieces > 1).unwrap_or(0);
        if window.len() < SHORTEST_WINDOW || window.end > samples || pieces > within.len() / SHORTEST_WINDOW {
            refuse!(
                "the window and each piece to align need {SHORTEST_WINDOW} samples or more, among the {samples} of a trace"
            );
        }
        let reach = options.max_shift.unwrap_or(quarter).min(samples);
        let pilot = Batch::from(pilot(traces, window.len(), options.reference)?);
        let of = |reference: &[f32], pieces: usize| {
            let template = |window: Range<usize>, reach| Template {
                start: window.start,
                reach,
                values: reference[window].to_vec(),
            };
            let edge = |piece: usize| within.start + piece * within.len() / pieces;
            let piece = |piece| template(edge(piece)..edge(piece + 1), reach.min(within.len() / pieces / 4));
            Self {
                samples,
                whole: template(window.clone(), reach),
                pieces: (0..pieces).map(piece).collect(),
                min_correlation: 0.0,
            }
        };
        let row = |row: usize| bytemuck::cast_slice::<u8, f32>(pilot.row_bytes(row));
        let seeds = 0..if options.reference.is_some() { 1 } else { SEEDS.min(pilot.rows()) };
        let few = pilot.slice(0..pilot.rows().min(FEW), 0..samples);
        let usual = |alignment: &Self| Ok::<_, crate::Error>(alignment.measure(&few)?.usual_correlation());
        let mut scores = Vec::new();
        for seed in seeds {
            if scores.last().is_none_or(|&score| score < GOOD) {
                scores.push(usual(&of(row(seed), 0))?);
            }
        }
        let best = scores.iter().copied().fold(0.0, f32::max);
        let Some(seed) = scores.iter().position(|&score| score > GOOD * best) else {
            refuse!(
                "the traces are constant in samples {}:{}, so there is nothing to align them by",
                window.start,
                window.end
            );
        };
        // Shifting noise to fit noise would smear a leak, and the verdict would then miss it.
        let chance = (3.0 * ((2 * reach + 1) as f32).ln() / window.len() as f32).sqrt().min(0.9);
        if best < chance && options.min_correlation.is_none() {
            refuse!(
                "in samples {}:{} the traces match no better than noise would (correlation {best:.2}), so aligning would smear \
                 them: name a clear feature with --align-window, filter first, or insist with --min-correlation",
                window.start,
                window.end
            );
        }
        // The mean of the aligned traces has far less noise than the one that they were aligned to.
        let mut alignment = of(row(seed), pieces);
        for _ in 0..if best < GOOD { 2 } else { 1 } {
            let shifts = alignment.measure(&pilot)?;
            let shifts = Shifts { min_correlation: REJECTED_BELOW * shifts.usual_correlation(), ..shifts };
            let aligned = shifts.shifted(Arc::new(pilot.slice(0..pilot.rows(), 0..samples)));
            let Batch::F32(aligned) = aligned.read(0..pilot.rows(), 0..samples)? else {
                unreachable!("the type stays")
            };
            alignment = of(&aligned.mean_axis(Axis(0)).expect("there are traces").to_vec(), pieces);
        }
        let usual = REJECTED_BELOW * usual(&alignment)?;
        Ok(Self { min_correlation: options.min_correlation.map_or(usual, |least| least as f32), ..alignment })
    }

    /// A stored alignment may have been edited, or learned from other traces.
    fn check(&self, samples: usize) -> Result<()> {
        let fits = |template: &Template| {
            !template.values.is_empty()
                && template.start.max(template.reach) <= samples
                && template.window().end <= samples
        };
        if samples != self.samples {
            refuse!(
                "the alignment was learned from traces of {} samples, but these have {samples}",
                self.samples
            );
        }
        if !self.pieces.iter().chain([&self.whole]).all(fits)
            || !self.pieces.is_sorted_by_key(|piece| piece.start)
        {
            refuse!("the stored alignment is damaged");
        }
        Ok(())
    }

    /// Reads every trace, and finds its shifts.
    pub(super) fn measure(&self, traces: &dyn TraceSet) -> Result<Shifts> {
        self.check(traces.samples())?;
        let (whole, pieces) =
            (Matcher::new(&self.whole), self.pieces.iter().map(Matcher::new).collect::<Vec<_>>());
        let needed = if pieces.is_empty() { whole.searched(0, self.samples) } else { 0..self.samples };
        let middle = self
            .pieces
            .partition_point(|piece| piece.start <= self.whole.start + self.whole.values.len() / 2)
            .saturating_sub(1);
        let spaces = || (whole.workspace(), pieces.iter().map(Matcher::workspace).collect());
        let block = |(space, spaces): &mut (Workspace, Vec<Workspace>), rows: Range<usize>| {
            let batch = traces.read(rows.clone(), needed.clone())?;
            let (mut correlations, mut shifts) = (Vec::new(), vec![0; rows.len() * pieces.len().max(1)]);
            for (row, shifts) in shifts.chunks_mut(pieces.len().max(1)).enumerate() {
                let found = whole.find(&batch, row, needed.start, 0, space).unwrap_or_default();
                correlations.push(found.correlation);
                shifts.fill(found.shift as i32);
                // Drift adds up along a trace, so each piece starts from its neighbour.
                for piece in (middle..pieces.len()).chain((0..middle).rev()) {
                    let around = shifts
                        [if piece < middle { piece + 1 } else { middle.max(piece.saturating_sub(1)) }]
                        as isize;
                    let own = pieces[piece].find(&batch, row, 0, around, &mut spaces[piece]);
                    let is_good = |own: &Match| own.correlation >= REJECTED_BELOW * found.correlation;
                    shifts[piece] = own.filter(is_good).map_or(around, |own| own.shift) as i32;
                }
            }
            traces.release(rows);
            Ok((correlations, shifts))
        };
        // Each task fills new buffers, so there are only a few for each thread.
        let blocks = row_blocks(traces, 1 << 20);
        let fewest = blocks.len().div_ceil(4 * rayon::current_num_threads());
        let blocks: Vec<(Vec<f32>, Vec<i32>)> =
            blocks.into_par_iter().with_min_len(fewest).map_init(spaces, block).collect::<Result<_>>()?;
        let starts = [0].into_iter().chain(self.pieces.iter().skip(1).map(|piece| piece.start));
        Ok(Shifts {
            edges: starts.chain([self.samples]).collect(),
            shifts: blocks.iter().flat_map(|(_, shifts)| shifts).copied().collect(),
            correlations: blocks.into_iter().flat_map(|(correlations, _)| correlations).collect(),
            min_correlation: self.min_correlation,
        })
    }
}

/// How each trace of a set is moved.
#[derive(Clone, Debug)]
pub struct Shifts {
    /// Where each piece starts, and then the length of a trace.
    edges: Vec<usize>,
    /// Traces × pieces.
    shifts: Arc<[i32]>,
    correlations: Vec<f32>,
    min_correlation: f32,
}

impl Shifts {
    /// How much later than the reference each piece of a trace came, unless the trace is rejected.
    pub fn of(&self, row: usize) -> Option<&[i32]> {
        let (pieces, correlation) = (self.edges.len() - 1, self.correlations[row]);
        (correlation > 0.0 && correlation >= self.min_correlation)
            .then(|| &self.shifts[row * pieces..][..pieces])
    }

    /// The median correlation with the reference.
    pub fn usual_correlation(&self) -> f32 {
        median(self.correlations.clone())
    }

    pub(super) fn rejected(&self) -> Vec<usize> {
        (0..self.correlations.len()).filter(|&row| self.of(row).is_none()).collect()
    }

    pub(super) fn shifted<'a>(&self, traces: Set<'a>) -> Set<'a> {
        let kept = (0..self.correlations.len()).filter_map(|row| self.of(row)).flatten();
        let (least, most) = kept.fold((0, 0), |(least, most), &shift| (shift.min(least), shift.max(most)));
        let (samples, sample_type) = (traces.samples(), traces.sample_type());
        stepped(
            traces,
            samples,
            sample_type,
            Shifting { shifts: self.clone(), least: least as isize, most: most as isize },
        )
    }
}

struct Shifting {
    shifts: Shifts,
    least: isize,
    most: isize,
}

impl Step for Shifting {
    fn needs(&self, samples: &Range<usize>) -> Range<usize> {
        let length = self.shifts.edges[self.shifts.edges.len() - 1];
        samples.start.saturating_add_signed(self.least)
            ..samples.end.saturating_add_signed(self.most).min(length)
    }

    /// What a shift brings in from beyond the trace's end is that end's sample.
    fn compute(&self, input: &Batch<'_>, first_row: usize, samples: &Range<usize>) -> Batch<'static> {
        let (first, size) = (self.needs(samples).start as isize, input.sample_type().bytes());
        let mut output = Batch::zeros(input.sample_type(), input.rows(), samples.len());
        for (row, moved) in output.bytes_mut().chunks_exact_mut(samples.len() * size).enumerate() {
            let stored = input.row_bytes(row);
            for (edges, &shift) in
                self.shifts.edges.windows(2).zip(self.shifts.of(first_row + row).unwrap_or_default())
            {
                let [start, end] = [edges[0], edges[1]].map(|edge| edge.clamp(samples.start, samples.end));
                let piece = &mut moved[(start - samples.start) * size..(end - samples.start) * size];
                let source = (start as isize + shift as isize - first) * size as isize;
                let (before, rest) = piece.split_at_mut(piece.len().min((-source).max(0) as usize));
                let available = stored.get(source.max(0) as usize..).unwrap_or_default();
                let (inside, after) = rest.split_at_mut(rest.len().min(available.len()));
                inside.copy_from_slice(&available[..inside.len()]);
                repeat(before, &stored[..size]);
                repeat(after, &stored[stored.len() - size..]);
            }
        }
        output
    }
}

/// Fills bytes with one sample, doubling what is filled each time.
fn repeat(bytes: &mut [u8], sample: &[u8]) {
    let Some(start) = bytes.get_mut(..sample.len()) else { return };
    start.copy_from_slice(sample);
    let mut filled = sample.len();
    while filled < bytes.len() {
        bytes.copy_within(..filled.min(bytes.len() - filled), filled);
        filled *= 2;
    }
}
