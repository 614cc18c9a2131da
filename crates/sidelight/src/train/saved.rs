//! Saved networks as a model for `attack --with`.

use ndarray::Array2;
use sidelight_attack::{Marks, Profile, Profiled};
use sidelight_kernels::Processor;
use sidelight_learn::{Examples, Rows, Trained, file};
use sidelight_targets::Model;
use sidelight_traces::{Batch, Pipeline};

use super::profiling::About;
use crate::Context;

struct Saved {
    /// One for each of `about.bytes`.
    networks: Vec<Trained>,
    about: About,
    marks: Marks,
    device: Processor,
}

/// The networks in a file's content, with the preprocessing that their traces had.
pub(crate) fn parse_profile(
    content: &[u8],
    context: &Context,
) -> Result<(Box<dyn Profile>, Pipeline), Box<dyn std::error::Error>> {
    let (networks, about, marks): (_, About, _) = file::parse(content)?;
    let classes = networks[0].network().classes();
    if (networks.len(), classes) != (about.bytes.len(), about.model.classes())
        || about.model == Model::Bits
        || about.axis.step == 0
    {
        return Err("its networks do not fit its description".into());
    }
    let preprocessing = about.preprocessing.clone();
    Ok((Box::new(Saved { networks, about, marks, device: context.device.into() }), preprocessing))
}

impl Profile for Saved {
    fn profiled(&self) -> Profiled {
        self.about.profiled(self.networks[0].scaling(), self.marks.clone())
    }

    fn log_scores(&self, traces: &Batch, outputs: &[usize]) -> sidelight_attack::Result<Vec<Array2<f32>>> {
        let score = || {
            let rows = Rows::read(traces, &(0..traces.rows()).collect::<Vec<_>>())?;
            let unlabelled = Array2::zeros((traces.rows(), 1));
            let examples = Examples::new(rows.into(), unlabelled, self.about.model.classes(), self.device)?;
            outputs
                .iter()
                .map(|&output| self.networks[output].scores(&examples))
                .collect::<sidelight_learn::Result<_>>()
        };
        score().map_err(|cause| sidelight_attack::Error::Invalid(cause.to_string()))
    }
}
