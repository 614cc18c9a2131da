//! A scope's codes as volts.

use std::ops::Range;
use std::sync::Arc;

use crate::views::Shared;
use crate::{Batch, Field, Piece, Result, SampleType, Scale, TraceSet, Values};

pub(crate) fn scaled(codes: Field, scale: Scale) -> Field {
    Field::lazy(&codes.name.clone(), (codes.rows, codes.columns), Some(SampleType::F64), move || {
        Ok(Values::Numbers(Arc::new(Volts { codes: codes.matrix()?, scale })))
    })
}

struct Volts {
    codes: Shared,
    scale: Scale,
}

impl TraceSet for Volts {
    fn traces(&self) -> usize {
        self.codes.traces()
    }

    fn samples(&self) -> usize {
        self.codes.samples()
    }

    fn sample_type(&self) -> SampleType {
        SampleType::F64
    }

    fn read(&self, rows: Range<usize>, samples: Range<usize>) -> Result<Batch<'_>> {
        let codes = self.codes.read(rows, samples)?.to_f64();
        Ok(codes.mapv_into(|code| code * self.scale.gain + self.scale.offset).into())
    }

    fn piece(&self, _: usize, _: usize) -> Option<Piece> {
        Some(Piece::cached(self))
    }

    fn release(&self, rows: Range<usize>) {
        self.codes.release(rows);
    }
}
