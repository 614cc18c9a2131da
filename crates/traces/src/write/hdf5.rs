//! Writes HDF5, in the layout of `.ets` or of ASCAD.

use ndarray::ArrayView2;
use rust_hdf5::format::messages::datatype::CompoundMember;
use rust_hdf5::{DatatypeMessage as Type, H5Dataset, H5File, H5Group, H5Type};

use super::{Advance, fields, stream};
use crate::error::invalid;
use crate::output::Staged;
use crate::{Batch, Capture, Field, Result, Sample, SampleType, TraceSet, Values, with_samples};

fn datatype(sample_type: SampleType) -> Type {
    fn of<T: H5Type>(_: Option<&T>) -> Type {
        T::hdf5_type()
    }
    with_samples!(Batch::zeros(sample_type, 0, 0), none => of(none.first()))
}

fn put<T: H5Type + Sample>(
    set: &H5Dataset,
    rank: usize,
    first: usize,
    values: ArrayView2<'_, T>,
) -> Result<()> {
    let (starts, counts) = ([first as u64, 0], [values.nrows() as u64, values.ncols() as u64]);
    let packed = values.as_standard_layout();
    set.write_slice(&starts[..rank], &counts[..rank], packed.as_slice().expect("the layout is standard"))
        .map_err(invalid)
}

fn matrix(group: &H5Group, name: &str, set: &dyn TraceSet, rank: usize, advance: Advance<'_>) -> Result<()> {
    let shape = [set.traces() as u64, set.samples() as u64];
    let stored = group
        .new_dataset::<u8>()
        .datatype(datatype(set.sample_type()))
        .shape(&shape[..rank])
        .create(name)
        .map_err(invalid)?;
    stream(
        set,
        advance,
        &mut |first, batch| with_samples!(batch, values => put(&stored, rank, first, values.view())),
    )
}

fn field(group: &H5Group, field: &Field) -> Result<()> {
    match field.values()? {
        Values::Numbers(set) => matrix(group, &field.name, &*set, field.columns.min(2), &|_| {}),
        Values::Text(text) => {
            let padded = text.padded();
            let datatype = Type::FixedString { size: padded.ncols() as u32, padding: 1, charset: 0 };
            let stored =
                group.new_dataset::<u8>().datatype(datatype).shape([text.rows() as u64]).create(&field.name);
            stored
                .and_then(|stored| stored.write_raw_bytes(&padded.into_raw_vec_and_offset().0))
                .map_err(invalid)
        }
    }
}

fn create(staged: &Staged, fill: impl FnOnce(&H5Group) -> Result<()>) -> Result<()> {
    let file = H5File::options().no_locking().create(staged.file.path()).map_err(invalid)?;
    let filled = fill(&file.root_group());
    // A file that is dropped unclosed prints its own complaint.
    filled.and(file.close().map_err(invalid))
}

/// `traces`, and a group `metadata` with a dataset for each field.
pub fn plain(staged: &Staged, capture: &Capture<'_>, fields: &[Field], advance: Advance<'_>) -> Result<()> {
    create(staged, |root| {
        matrix(root, "traces", &*capture.traces, 2, advance)?;
        let metadata = root.create_group("metadata").map_err(invalid)?;
        fields.iter().try_for_each(|own| field(&metadata, own))
    })
}

/// One record a trace, with a member for each field.
fn records(group: &H5Group, name: &str, rows: usize, fields: &[Field]) -> Result<()> {
    let sets = fields.iter().map(Field::matrix).collect::<Result<Vec<_>>>()?;
    let batches = sets.iter().map(|set| set.read(0..rows, 0..set.samples())).collect::<Result<Vec<_>>>()?;
    let (mut members, mut size) = (Vec::new(), 0);
    for (field, batch) in fields.iter().zip(&batches) {
        let datatype = Type::array(vec![batch.columns() as u32], datatype(batch.sample_type()));
        members.push(CompoundMember { name: field.name.clone(), offset: size, datatype });
        size += (batch.columns() * batch.sample_type().bytes()) as u32;
    }
    let bytes: Vec<u8> = (0..rows)
        .flat_map(|row| batches.iter().flat_map(move |batch| batch.row_bytes(row)))
        .copied()
        .collect();
    let stored =
        group.new_dataset::<u8>().datatype(Type::compound(size, members)).shape([rows as u64]).create(name);
    stored.and_then(|stored| stored.write_raw_bytes(&bytes)).map_err(invalid)
}

pub fn ascad(staged: &Staged, parts: [&Capture<'_>; 2], advance: Advance<'_>) -> Result<()> {
    create(staged, |root| {
        for (name, capture) in ["Profiling_traces", "Attack_traces"].into_iter().zip(parts) {
            let group = root.create_group(name).map_err(invalid)?;
            matrix(&group, "traces", &*capture.traces, 2, advance)?;
            let is_member = |own: &Field| own.name != "labels" && own.sample_type.is_some();
            let (members, others): (Vec<Field>, Vec<Field>) =
                fields(capture).into_iter().partition(is_member);
            others.iter().try_for_each(|own| field(&group, own))?;
            if !members.is_empty() {
                records(&group, "metadata", capture.traces.traces(), &members)?;
            }
        }
        Ok(())
    })
}
