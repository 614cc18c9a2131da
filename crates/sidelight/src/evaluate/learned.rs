//! The learned test's scorer: a network that is trained to tell the two groups apart.

use std::sync::Arc;

use ndarray::Array2;
use sidelight_detect::Pass;
use sidelight_detect::methods::Scorer;
use sidelight_learn::{Dataset, Examples, Loss, Recipe, Rows, train};
use sidelight_traces::{Batch, Error, Result};

use super::Run;

const VALIDATION_SHARE: f64 = 0.1;

/// Some traces in memory, each sample less its mean.
fn examples(pass: &Pass, rows: &[usize], groups: &[u8]) -> Result<Arc<Examples>> {
    let (set, mut values) = (pass.set, Array2::<f32>::zeros((rows.len(), pass.set.samples())));
    let (block_rows, mut filled) = (((4 << 20) / (8 * set.samples())).max(1), 0);
    for near in rows.chunk_by(|a, b| a / block_rows == b / block_rows) {
        let block = set.read(near[0]..near[near.len() - 1] + 1, 0..set.samples())?.to_f64()
            - ndarray::aview1(&pass.summary.mean);
        for row in near {
            values
                .row_mut(filled)
                .zip_mut_with(&block.row(row - near[0]), |out, &sample| *out = sample as f32);
            filled += 1;
        }
    }
    let held = Rows::read(&Batch::from(values), &Vec::from_iter(0..rows.len())).map_err(invalid)?;
    Examples::labelled(Arc::new(held), groups, 2, pass.options.processor).map_err(invalid)
}

fn invalid(cause: impl ToString) -> Error {
    Error::Invalid(format!("--test learned: {}", cause.to_string()))
}

pub(super) fn scorer(run: &Run) -> Scorer {
    let recipe = Recipe {
        net: run.net.clone(),
        loss: Loss::Cce,
        epochs: run.epochs,
        batch: 100,
        learning_rate: 1e-3,
        seed: run.seed,
        ..Recipe::default()
    };
    Box::new(move |pass, training, groups, held_out| {
        recipe.check().map_err(invalid)?;
        // Each trace is held twice while it is read. Where they do not all fit, an even selection trains.
        let most_rows = (pass.options.memory / (12 * pass.set.samples())).max(1);
        let stride = training.len().div_ceil(most_rows) | 1;
        let (training, groups): (Vec<usize>, Vec<u8>) = training.iter().zip(groups).step_by(stride).unzip();
        let data = Dataset::new(examples(pass, &training, &groups)?, VALIDATION_SHARE, recipe.seed)
            .map_err(invalid)?;
        (pass.options.start)("Training a network", recipe.epochs as u64);
        let (_, network) = train(&data, &recipe, &|_| (pass.options.advance)(1)).map_err(invalid)?;
        let network = network.ok_or_else(|| invalid("the training diverged"))?;
        drop(data);
        let mut scores = Vec::new();
        for rows in held_out.chunks(most_rows) {
            let ln_p = network.scores(&examples(pass, rows, &vec![0; rows.len()])?).map_err(invalid)?;
            // The probability, not its logit: being bounded, it cannot be swayed by a few traces.
            scores.extend(ln_p.column(0).iter().map(|&ln_p| f64::from(ln_p).exp()));
        }
        Ok(scores)
    })
}
