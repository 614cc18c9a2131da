//! Templates as a safetensors file of double-precision arrays. It holds no key.

use ndarray::{ArrayViewD, Ix1, Ix2};
use safetensors::SafeTensors;
use safetensors::tensor::{Dtype, TensorView};
use serde::{Deserialize, Serialize};
use sidelight_targets::{Model, Target};
use sidelight_traces::SampleAxis;

use super::{Lda, Templates};
use crate::saved::{self, Failure, doubles};
use crate::{Marks, Profiled};

/// The metadata's `kind` in a file of templates.
pub const KIND: &str = "templates";

#[derive(Serialize, Deserialize)]
struct Description {
    target: Target,
    model: Model,
    bytes: Vec<usize>,
    axis: SampleAxis,
    traces: usize,
    points: Vec<Vec<usize>>,
    snr: Vec<f64>,
    preprocessing: String,
}

impl Templates {
    /// The file's content, which is the same for the same templates.
    pub fn to_bytes(&self) -> Vec<u8> {
        let Profiled { target, model, bytes, axis, mean, deviation, marks } = self.profiled.clone();
        let mut arrays: Vec<(String, ArrayViewD<f64>)> = vec![
            ("mean".into(), ndarray::aview1(&mean).into_dyn()),
            ("deviation".into(), ndarray::aview1(&deviation).into_dyn()),
        ];
        for (byte, template) in bytes.iter().zip(&self.bytes) {
            arrays.push((format!("centre.{byte}"), template.centre.view().into_dyn()));
            arrays.push((format!("projection.{byte}"), template.projection.view().into_dyn()));
            arrays.push((format!("means.{byte}"), template.means.view().into_dyn()));
        }
        let data: Vec<Vec<u8>> = arrays
            .iter()
            .map(|(_, array)| array.iter().flat_map(|value| value.to_le_bytes()).collect())
            .collect();
        let tensors = arrays.iter().zip(&data).map(|((name, array), data)| {
            (
                name.clone(),
                TensorView::new(Dtype::F64, array.shape().to_vec(), data).expect("the data has the shape"),
            )
        });
        let (traces, snr, preprocessing) = (self.traces, self.snr.clone(), self.preprocessing.clone());
        let points = self.bytes.iter().map(|template| template.points.clone()).collect();
        let description = Description { target, model, bytes, axis, traces, points, snr, preprocessing };
        saved::serialize(KIND, &description, tensors.chain(marks.tensor()).collect())
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote, and refuses anything inconsistent.
    pub fn from_bytes(file: &[u8]) -> Result<Self, Failure> {
        let Description { target, model, bytes, axis, traces, points, snr, preprocessing } =
            saved::description(file, KIND)?;
        let tensors = SafeTensors::deserialize(file)?;
        let (mean, deviation) =
            (doubles::<Ix1>(&tensors, "mean")?.to_vec(), doubles::<Ix1>(&tensors, "deviation")?.to_vec());
        let template = |(byte, points): (&usize, Vec<usize>)| {
            let matrix = |name| doubles::<Ix2>(&tensors, &format!("{name}.{byte}"));
            let centre = doubles(&tensors, &format!("centre.{byte}"))?;
            Ok(Lda { points, centre, projection: matrix("projection")?, means: matrix("means")? })
        };
        let templates = bytes.iter().zip(points).map(template).collect::<Result<Vec<_>, Failure>>()?;
        let fits = |Lda { points, centre, projection, means }: &Lda| {
            points.is_sorted_by(|a, b| a < b)
                && points.last().is_some_and(|&last| last < mean.len())
                && (centre.len(), projection.nrows()) == (points.len(), points.len())
                && means.dim() == (model.classes(), projection.ncols())
        };
        let counts_agree =
            (templates.len(), snr.len(), deviation.len()) == (bytes.len(), bytes.len(), mean.len());
        if !(counts_agree && !bytes.is_empty() && axis.step > 0 && templates.iter().all(fits)) {
            return Err("the templates' arrays do not fit each other".into());
        }
        let marks = Marks::read(&tensors);
        let profiled = Profiled { target, model, bytes, axis, mean, deviation, marks };
        Ok(Self { profiled, traces, bytes: templates, snr, preprocessing })
    }
}
