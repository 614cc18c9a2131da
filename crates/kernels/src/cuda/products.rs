//! [`CrossProducts`] on the GPU, always in double precision.
//!
//! Traces stream through two pinned buffers in their stored type: the threads fill one while the GPU
//! works on the other. Only the sums stay on the card, and windows whose sums do not fit are halved.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use ndarray::s;
use rayon::prelude::*;
use sidelight_traces::{SampleType, TraceSet, with_samples};

use super::{Argument, Error, Kernels, Memory, Pinned, Program, Queue};
use crate::{CrossProducts, Grouping, ProductRequest, read_in_parallel, spans};

/// The kernels for sums of products.
pub static PROGRAM: Program =
    Program::new(include_str!("products.cu"), &["standardise", "accumulate", "collect"]);

const THREADS: usize = 256;
const TILE: usize = 128;
const DEPTH: usize = 8;
const BUFFER: usize = 16 << 20;
/// Room for a `Run` and a `Slab` for every row.
const MOST_TABLES: usize = 20 * Grouping::MAX_ROWS;
/// With fewer tiles than this, the rows are split too, so that every multiprocessor has work.
const BLOCKS_WANTED: usize = 256;

/// What is slow to set up, and is kept for the life of the process.
struct Tools {
    kernels: Arc<Kernels>,
    queue: Queue,
    buffers: [Pinned; 2],
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Gpu(#[from] Error),
    #[error(transparent)]
    Traces(#[from] sidelight_traces::Error),
}

pub fn compute(set: &dyn TraceSet, request: &ProductRequest) -> sidelight_traces::Result<CrossProducts> {
    // Tools are taken out and put back, not used under the lock: a waiting thread may steal another such job.
    static IDLE: Mutex<Vec<Tools>> = Mutex::new(Vec::new());
    let idle = || IDLE.lock().expect("nothing panics under this lock");
    let run = || {
        let kept = idle().pop();
        let mut tools = kept.map_or_else(Tools::new, Ok)?;
        let products = tools.in_tiles(set, request)?;
        idle().push(tools);
        Ok(products)
    };
    run().map_err(|failure| match failure {
        Failure::Traces(error) => error,
        Failure::Gpu(error) => sidelight_traces::Error::Invalid(error.to_string()),
    })
}

impl Tools {
    fn new() -> Result<Self, Error> {
        Ok(Self {
            kernels: PROGRAM.load()?,
            queue: Queue::new()?,
            buffers: [Pinned::new(BUFFER)?, Pinned::new(BUFFER)?],
        })
    }

    fn in_tiles(&mut self, set: &dyn TraceSet, request: &ProductRequest) -> Result<CrossProducts, Failure> {
        let side = usize::from(request.windows[1].len() > request.windows[0].len());
        let window = request.windows[side].clone();
        match self.whole(set, request) {
            Err(Failure::Gpu(Error::OutOfMemory)) if window.len() > TILE => {}
            outcome => return outcome,
        }
        let mut all = CrossProducts::empty(request);
        for half in spans(0..window.len(), window.len().div_ceil(2)) {
            let mut part = request.clone();
            part.windows[side] = window.start + half.start..window.start + half.end;
            let products = self.in_tiles(set, &part)?;
            let place = if side == 0 { s![.., half, ..] } else { s![.., .., half] };
            all.sums.slice_mut(place).assign(&products.sums);
            all.squares.slice_mut(place).assign(&products.squares);
        }
        Ok(all)
    }

    fn whole(&mut self, set: &dyn TraceSet, request: &ProductRequest) -> Result<CrossProducts, Failure> {
        let Self { kernels, queue, buffers } = self;
        let symmetric = request.windows[0] == request.windows[1];
        let sides = &request.windows[..2 - usize::from(symmetric)];
        let mut products = CrossProducts::empty(request);
        if products.sums.is_empty() {
            return Ok(products);
        }
        // Each side's columns, padded to whole tiles, lie next to each other in one matrix of factors.
        let (mut columns, mut stored) = (Vec::new(), 0);
        for window in sides {
            columns.extend(
                window
                    .clone()
                    .zip(stored..)
                    .map(|(at, stored)| [stored as f64, request.centre[at], request.scale[at]]),
            );
            columns.resize(columns.len().next_multiple_of(TILE), [-1.0; 3]);
            stored += window.len();
        }
        let (width, left) = (columns.len(), sides[0].len().next_multiple_of(TILE));
        let tiles: Vec<[u32; 2]> = ((if symmetric { 0 } else { left })..width)
            .step_by(TILE)
            .flat_map(|edge| (0..left.min(edge + 1)).step_by(TILE).map(move |top| [top as u32, edge as u32]))
            .collect();
        let (parts, powers) =
            ((BLOCKS_WANTED / tiles.len() / request.classes).max(1), 1 + usize::from(request.squares));
        let (matrix, row_bytes) = (parts * tiles.len() * TILE * TILE, stored * set.sample_type().bytes());
        let at_once = ((BUFFER - MOST_TABLES) / row_bytes).min(Grouping::MAX_ROWS).min(set.traces().max(1));
        if at_once == 0 {
            return Err(Error::OutOfMemory.into());
        }
        let totals = queue.zeros::<f64>(powers * request.classes * matrix)?;
        let factors = queue.zeros::<f64>((at_once + (DEPTH - 1) * request.classes.min(at_once)) * width)?;
        let (mut values, columns, tile_list) =
            (queue.zeros::<u8>(BUFFER)?, queue.upload(&columns)?, queue.upload(&tiles)?);
        let sample_type =
            SampleType::ALL.iter().position(|&one| one == set.sample_type()).expect("every type is listed")
                as u32;
        let (tile_count, parts) = (tiles.len() as u32, parts as u32);
        // SAFETY: each call below lists its kernel's parameters, and the blocks above are freed in the queue's order.
        let launch = |name, blocks, arguments: &[&dyn Argument]| unsafe {
            queue.launch(kernels, name, blocks, THREADS as u32, arguments)
        };

        let (stored, width) = (stored as u32, width as u32);
        for (turn, rows) in spans(0..set.traces(), at_once).enumerate() {
            let grouping = Grouping::new(request.classes, &request.labels[rows.clone()]);
            let ((runs, slabs), buffer) = (slabs_of(&grouping), &mut buffers[turn % 2]);
            if runs.is_empty() {
                continue;
            }
            // One copy takes the runs, the slabs and the samples.
            let tables = [runs.as_flattened(), slabs.as_flattened()].concat();
            let start = size_of_val(&tables[..]).next_multiple_of(16);
            let (end, bytes) = (start + grouping.order().len() * row_bytes, buffer.bytes()?);
            bytes[..size_of_val(&tables[..])].copy_from_slice(bytemuck::cast_slice(&tables));
            fill(&mut bytes[start..end], set, rows, sides, grouping.order())?;
            buffer.send(queue, end, &mut values)?;
            let [runs_at, slabs_at, samples] =
                [0, size_of_val(&runs[..]), start].map(|at| values.address() + at as u64);
            let [columns, factors, tile_list] = [&columns, &factors, &tile_list].map(Memory::address);
            for power in 0..powers as u32 {
                let count = slabs.len() as u32;
                let sums = totals.address()
                    + u64::from(power) * (request.classes * matrix * size_of::<f64>()) as u64;
                launch(
                    "standardise",
                    (slabs.len() * width as usize).div_ceil(THREADS),
                    &[&count, &stored, &width, &sample_type, &power, &samples, &slabs_at, &columns, &factors],
                )?;
                launch(
                    "accumulate",
                    runs.len() * tiles.len() * parts as usize,
                    &[&width, &tile_count, &parts, &runs_at, &tile_list, &factors, &sums],
                )?;
            }
        }

        let ([rows, columns], size) =
            (request.windows.clone().map(|window| window.len() as u32), products.sums.len());
        let results = [&mut products.sums, &mut products.squares].into_iter().zip([0, size]).flat_map(
            |(array, first)| {
                let chunks = array
                    .as_slice_mut()
                    .expect("a new array is contiguous")
                    .chunks_mut(BUFFER / size_of::<f64>());
                chunks.zip((first..).step_by(BUFFER / size_of::<f64>()))
            },
        );
        download(queue, buffers, &values, results, |first, count| {
            launch(
                "collect",
                count.div_ceil(THREADS),
                &[
                    &(first as u64),
                    &(count as u32),
                    &rows,
                    &columns,
                    &u32::from(symmetric),
                    &tile_count,
                    &parts,
                    &totals.address(),
                    &values.address(),
                ],
            )
        })?;
        Ok(products)
    }
}

/// The `Run`s and `Slab`s of `products.cu`, by which one launch serves all classes.
fn slabs_of(grouping: &Grouping) -> (Vec<[u32; 3]>, Vec<[u32; 2]>) {
    let (mut runs, mut slabs) = (Vec::new(), Vec::new());
    for (class, rows) in grouping.runs() {
        let first = slabs.len();
        slabs.extend(spans(rows, DEPTH).map(|slab| [slab.start as u32, slab.len() as u32]));
        runs.push([class, first, slabs.len()].map(|word| word as u32));
    }
    (runs, slabs)
}

/// Copies some rows' windows side by side, in the given order.
fn fill(
    buffer: &mut [u8],
    set: &dyn TraceSet,
    rows: Range<usize>,
    sides: &[Range<usize>],
    order: &[u16],
) -> sidelight_traces::Result<()> {
    let (row_bytes, mut offset) = (buffer.len() / order.len().max(1), 0);
    for window in sides {
        with_samples!(read_in_parallel(set, rows.clone(), window.clone())?, values => {
            let row_of = |row: u16| bytemuck::cast_slice(values.row(row.into()).to_slice().expect("a batch's samples are adjacent"));
            copy_rows(buffer, row_bytes, offset, order, &row_of);
        });
        offset += window.len() * set.sample_type().bytes();
    }
    set.release(rows);
    Ok(())
}

fn copy_rows<'a>(
    buffer: &mut [u8],
    row_bytes: usize,
    offset: usize,
    order: &[u16],
    row_of: &(dyn Fn(u16) -> &'a [u8] + Sync),
) {
    buffer.par_chunks_mut(row_bytes).zip(order).with_min_len((1 << 18) / row_bytes).for_each(|(to, &row)| {
        let from = row_of(row);
        to[offset..offset + from.len()].copy_from_slice(from);
    });
}

/// Fills each chunk from `staging`, where `collect(first, count)` puts it, copying one out while the next arrives.
fn download<'a>(
    queue: &Queue,
    buffers: &mut [Pinned; 2],
    staging: &Memory,
    chunks: impl Iterator<Item = (&'a mut [f64], usize)>,
    collect: impl Fn(usize, usize) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut arriving: Option<&mut [f64]> = None;
    for next in chunks.map(Some).chain([None]) {
        if let Some((chunk, first)) = &next {
            collect(*first, chunk.len())?;
            buffers[0].receive(queue, staging, 0..size_of_val(*chunk))?;
        }
        if let Some(chunk) = std::mem::replace(&mut arriving, next.map(|(chunk, _)| chunk)) {
            let pieces = bytemuck::cast_slice_mut::<f64, u8>(chunk).par_chunks_mut(1 << 20);
            pieces
                .zip(buffers[1].bytes()?.par_chunks(1 << 20))
                .for_each(|(to, from)| to.copy_from_slice(&from[..to.len()]));
        }
        buffers.swap(0, 1);
    }
    Ok(())
}
