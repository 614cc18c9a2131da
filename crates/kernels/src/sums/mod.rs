//! Per-class power sums: the one accumulator behind t-tests, SNR, correlation and CPA.
//!
//! Columns are handled in chunks of 32. A batch is cut into tiles of chunks; within a tile the
//! kernels add up a few rows of one class in registers and then touch that class's sums once.

mod exact;
mod many;
mod powers;
mod read;
pub(crate) mod saved;
mod short;
mod tile;
pub(crate) mod words;

use ndarray::ArrayView2;
use sidelight_traces::{Batch, Sample, SampleType, with_samples};

use self::exact::Exact;
use self::many::{Doubles, Integers, Layout, Singles};
use self::powers::{Lanes, Powers};
use self::short::Short;
use self::tile::Tile;
use crate::{Grouping, InstructionSet};

const CHUNK: usize = 32;
/// Bytes of a row in a tile that is read once, from main memory.
const STREAMED_TILE_BYTES: usize = 32 << 10;
/// The most of a row in a packed tile.
const PACKED_ROW_BYTES: usize = 4096;
/// Bytes in a tile that is packed and then read once for each variable.
const PACKED_TILE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct Aligned<T>(T);

/// The last chunk ends with the row, overlapping the one before it.
#[inline(always)]
fn chunk_start(chunk: usize, columns: usize) -> usize {
    (chunk * CHUNK).min(columns.saturating_sub(CHUNK))
}

/// A chunk, column by column. Unlike `array::from_fn` it is always inlined, and so compiled for the caller's instructions.
#[inline(always)]
fn lanewise<T: Copy + Default>(value: impl Fn(usize) -> T) -> [T; CHUNK] {
    let mut values = [T::default(); CHUNK];
    for (at, slot) in values.iter_mut().enumerate() {
        *slot = value(at);
    }
    values
}

/// Where a variable keeps each class's sums of each chunk: in the order in which its kernel reads them.
#[derive(Clone, Copy)]
struct Cells {
    classes: usize,
    chunks: usize,
    is_by_chunk: bool,
}

impl Cells {
    #[inline(always)]
    fn at(self, class: usize, chunk: usize) -> usize {
        if self.is_by_chunk { chunk * self.classes + class } else { class * self.chunks + chunk }
    }

    fn len(self) -> usize {
        self.classes * self.chunks
    }
}

/// The powers of a type whose sums are exact. The higher ones are floats.
const fn exact_powers(sample_type: SampleType) -> usize {
    if matches!(sample_type, SampleType::I8 | SampleType::U8 | SampleType::I16 | SampleType::U16) {
        2
    } else {
        0
    }
}

/// What to keep for one variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Shape {
    /// The number of classes.
    pub classes: usize,
    /// The highest power summed in each class, from 1 to [`Shape::MAX_DEGREE`].
    pub degree: usize,
    /// Whether also to keep each column's extremes and sum of squares over all classes.
    pub totals: bool,
}

impl Shape {
    /// Enough for the moment test at order 8.
    pub const MAX_DEGREE: usize = 16;

    fn rows_of_squares(self) -> Option<usize> {
        if self.degree > 1 { Some(self.classes) } else { self.totals.then_some(1) }
    }

    /// The memory for one column, when `rows` rows of this type go in.
    pub fn bytes_per_column(self, sample_type: SampleType, rows: usize) -> usize {
        let floats = 8 * self.degree.next_power_of_two().saturating_sub(exact_powers(sample_type));
        // Only a class that fills its 32-bit lanes needs wide integers.
        let wide = 32 * self.classes.min(rows >> 15);
        let sums = match (sample_type.bytes() <= 2, self.degree) {
            (true, 1) => self.classes * 4 + wide,
            (true, 2) => self.classes * 12 + wide,
            (true, _) => self.classes * (12 + floats) + wide,
            (false, _) => self.classes * floats,
        };
        sums + 32
    }
}

#[derive(Clone)]
struct Variable {
    shape: Shape,
    /// Whether it has only plain sums or exact squares, like enough others for them to share the kernel in `many`.
    is_among_many: bool,
    counts: Vec<u64>,
    exact: Option<Exact>,
    powers: Option<Powers>,
}

/// For each variable, class and column: the count and the sums of (x − pivot)ᵖ.
///
/// Sums and squares of 8-bit and 16-bit integers are exact, whatever the batches and merges.
#[derive(Clone)]
pub struct ClassSums {
    sample_type: SampleType,
    columns: usize,
    instructions: InstructionSet,
    /// Empty until the first row.
    pivot: Vec<Lanes>,
    variables: Vec<Variable>,
}

impl ClassSums {
    /// Empty sums over `columns` columns, which must not be zero.
    pub fn new(sample_type: SampleType, columns: usize, shapes: &[Shape]) -> Self {
        let chunks = columns.div_ceil(CHUNK);
        let is_plain = |shape: &Shape| {
            shape.degree <= exact_powers(sample_type).max(1) && !shape.totals && columns >= CHUNK
        };
        let are_many = shapes.iter().filter(|shape| is_plain(shape)).count() > 2;
        let variable = |&shape: &Shape| {
            assert!((1..=Shape::MAX_DEGREE).contains(&shape.degree) && shape.classes > 0 && columns > 0);
            let is_among_many = are_many && is_plain(&shape);
            let cells = Cells { classes: shape.classes, chunks, is_by_chunk: is_among_many };
            let exact = match sample_type {
                SampleType::I8 => Some(Exact::new::<i8>(shape, cells)),
                SampleType::U8 => Some(Exact::new::<u8>(shape, cells)),
                SampleType::I16 => Some(Exact::new::<i16>(shape, cells)),
                SampleType::U16 => Some(Exact::new::<u16>(shape, cells)),
                _ => None,
            };
            let floats = Shape { totals: shape.totals && exact.is_none(), ..shape };
            let powers = (exact.is_none() || shape.degree > 2)
                .then(|| Powers::new(floats, exact_powers(sample_type), cells));
            Variable { shape, is_among_many, counts: vec![0; shape.classes], exact, powers }
        };
        let variables = shapes.iter().map(variable).collect();
        Self { sample_type, columns, instructions: InstructionSet::chosen(), pivot: Vec::new(), variables }
    }

    /// Uses another instruction set than the fastest.
    pub fn with_instructions(self, instructions: InstructionSet) -> Self {
        Self { instructions, ..self }
    }

    /// Adds a batch, with one grouping of its rows for each variable.
    ///
    /// # Panics
    /// If the batch's type or width, or the groupings, do not fit.
    pub fn update(&mut self, batch: &Batch, groupings: &[Grouping]) {
        assert_eq!(
            (batch.sample_type(), batch.columns(), groupings.len()),
            (self.sample_type, self.columns, self.variables.len())
        );
        let Some(with_rows) = groupings.iter().find(|grouping| grouping.kept_rows() > 0) else {
            return;
        };
        if self.pivot.is_empty() {
            self.pivot = with_samples!(batch, values => typical_samples(values.view(), with_rows.order()));
        }
        for (variable, grouping) in self.variables.iter_mut().zip(groupings) {
            assert_eq!(grouping.classes(), variable.shape.classes);
            grouping.runs().for_each(|(class, run)| variable.counts[class] += run.len() as u64);
            variable.exact.iter_mut().for_each(|exact| exact.make_room(grouping));
        }
        match batch {
            Batch::I8(values) => self.add_integers(values.view(), groupings),
            Batch::U8(values) => self.add_integers(values.view(), groupings),
            Batch::I16(values) => self.add_integers(values.view(), groupings),
            Batch::U16(values) => self.add_integers(values.view(), groupings),
            Batch::I32(values) => self.add_floats::<_, Doubles>(values.view(), groupings),
            Batch::F32(values) => self.add_floats::<_, Singles>(values.view(), groupings),
            Batch::F64(values) => self.add_floats::<_, Doubles>(values.view(), groupings),
            // Few processors convert these in vectors, so kernels of their own would gain nothing.
            Batch::U32(_) | Batch::I64(_) | Batch::U64(_) => {
                self.add_floats::<_, Doubles>(batch.to_f64().view(), groupings)
            }
        }
    }

    fn add_integers<T: Short>(&mut self, values: ArrayView2<T>, groupings: &[Grouping]) {
        self.add_plain::<T, Integers>(values, groupings, |variable| {
            variable.exact.as_mut().map(Exact::lanes)
        });
        self.add_tiles(values, groupings, Exact::add);
    }

    fn add_floats<T: Sample, L: for<'a> Layout<T, Sums<'a> = &'a mut [Lanes]>>(
        &mut self,
        values: ArrayView2<T>,
        groupings: &[Grouping],
    ) {
        self.add_plain::<T, L>(values, groupings, |variable| variable.powers.as_mut().map(Powers::lanes));
        self.add_tiles(values, groupings, |_, _, _, _| {});
    }

    fn add_plain<'a, T: Sample, L: Layout<T>>(
        &'a mut self,
        values: ArrayView2<T>,
        groupings: &'a [Grouping],
        sums: fn(&'a mut Variable) -> Option<L::Sums<'a>>,
    ) {
        let plain = self.variables.iter_mut().zip(groupings).filter(|(variable, _)| variable.is_among_many);
        let mut targets: Vec<_> =
            plain.filter_map(|(variable, grouping)| Some((grouping, sums(variable)?))).collect();
        if !targets.is_empty() {
            many::add::<T, L>(self.instructions, values, &self.pivot, &mut targets);
        }
    }

    fn add_tiles<T: Sample>(
        &mut self,
        values: ArrayView2<T>,
        groupings: &[Grouping],
        add_exact: AddExact<T>,
    ) {
        let (chunks, chunk_bytes) = (self.columns.div_ceil(CHUNK), size_of::<[T; CHUNK]>());
        let pack = self.variables.iter().filter(|variable| !variable.is_among_many).count() > 2
            || self.columns < CHUNK;
        let row_bytes = if pack {
            PACKED_ROW_BYTES.min(PACKED_TILE_BYTES / values.nrows())
        } else {
            STREAMED_TILE_BYTES / self.variables[0].shape.degree.div_ceil(2)
        };
        let tile_chunks = chunks.div_ceil(chunks.div_ceil((row_bytes / chunk_bytes).max(1)));
        let mut buffer = Vec::new();
        for first in (0..chunks).step_by(tile_chunks) {
            let span = first..chunks.min(first + tile_chunks);
            let tile = if pack { Tile::packed(values, span, &mut buffer) } else { Tile::of(values, span) };
            for (variable, grouping) in
                self.variables.iter_mut().zip(groupings).filter(|(variable, _)| !variable.is_among_many)
            {
                // The slower kernel goes first, so that its arithmetic hides the wait for memory.
                if let Some(powers) = &mut variable.powers {
                    powers.add(self.instructions, &tile, grouping, &self.pivot);
                }
                if let Some(exact) = &mut variable.exact {
                    add_exact(exact, self.instructions, &tile, grouping);
                }
            }
        }
    }

    /// Moves each pivot of exact sums to the column's mean, rounded down. What is read from those sums then
    /// depends on the rows alone, and not on their order or batches.
    pub fn recentre(&mut self) {
        let rows = self.counts(0).iter().sum::<u64>() as f64;
        if exact_powers(self.sample_type) == 0 || rows == 0.0 {
            return;
        }
        let means = self.total(0, 1, 0..self.columns).into_iter().map(|total| (total / rows).floor());
        let steps: Vec<f64> = means.collect();
        let moved = |(chunk, pivot): (usize, &Lanes)| {
            let steps = &steps[chunk_start(chunk, self.columns)..];
            Aligned(lanewise(|at| pivot.0[at] + steps.get(at).unwrap_or(&0.0)))
        };
        let pivot = self.pivot.iter().enumerate().map(moved).collect();
        if self.variables.iter().all(|variable| variable.powers.is_none()) {
            self.pivot = pivot;
        } else {
            let empty = Self::new(self.sample_type, self.columns, &self.shapes());
            let old = std::mem::replace(self, Self { pivot, instructions: self.instructions, ..empty });
            self.merge(&old);
        }
    }

    /// Adds the sums of other rows.
    ///
    /// # Panics
    /// If they were made with another type, width or shapes.
    pub fn merge(&mut self, other: &Self) {
        assert_eq!((self.sample_type, self.columns), (other.sample_type, other.columns));
        assert_eq!(self.shapes(), other.shapes());
        if other.pivot.is_empty() {
            return;
        }
        if self.pivot.is_empty() {
            self.pivot.clone_from(&other.pivot);
        }
        let difference =
            |(ours, theirs): (&Lanes, &Lanes)| std::array::from_fn(|at| theirs.0[at] - ours.0[at]);
        let shift: Vec<_> = self.pivot.iter().zip(&other.pivot).map(difference).collect();
        for (variable, (ours, theirs)) in self.variables.iter_mut().zip(&other.variables).enumerate() {
            ours.exact.iter_mut().zip(&theirs.exact).for_each(|(ours, theirs)| ours.merge(theirs));
            if let Some((ours, powers)) = ours.powers.as_mut().zip(theirs.powers.as_ref()) {
                let their_sums = |class, power, chunk| other.chunk(variable, class, power, chunk);
                ours.merge(powers, &theirs.counts, their_sums, &shift);
            }
            ours.counts.iter_mut().zip(&theirs.counts).for_each(|(ours, theirs)| *ours += theirs);
        }
    }
}

type AddExact<T> = fn(&mut Exact, InstructionSet, &Tile<T>, &Grouping);

/// Each column's median of three medians of three rows, which an outlying trace cannot move.
fn typical_samples<T: Sample>(values: ArrayView2<T>, rows: &[u16]) -> Vec<Lanes> {
    #[inline(always)]
    fn median<T: Sample>(a: &[T; CHUNK], b: &[T; CHUNK], c: &[T; CHUNK]) -> [T; CHUNK] {
        let (least, greatest) =
            (|a: T, b: T| if b < a { b } else { a }, |a: T, b: T| if b > a { b } else { a });
        lanewise(|at| greatest(least(a[at], b[at]), least(greatest(a[at], b[at]), c[at])))
    }
    let columns = values.ncols();
    let rows: [&[T]; 9] = std::array::from_fn(|index| {
        let row = rows[index * rows.len() / 9].into();
        values.index_axis_move(ndarray::Axis(0), row).to_slice().expect("a batch's samples are adjacent")
    });
    let typical = |chunk| {
        let load = |row: &[T]| match row[chunk_start(chunk, columns)..].first_chunk() {
            Some(whole) => *whole,
            None => std::array::from_fn(|at| row.get(at).copied().unwrap_or_default()),
        };
        let [a, b, c] =
            [0, 1, 2].map(|third| median(&load(rows[third]), &load(rows[third + 3]), &load(rows[third + 6])));
        let typical = median(&a, &b, &c);
        Aligned(lanewise(|at| typical[at].to_f64()))
    };
    (0..columns.div_ceil(CHUNK)).map(typical).collect()
}
