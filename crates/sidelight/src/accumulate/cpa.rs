//! Correlation power analysis of a cipher's target.

use ndarray::{Array2, Array3, ArrayView2, CowArray};
use sidelight_attack::correlation::{Level, Operands};
use sidelight_attack::{Subkey, best};
use sidelight_targets::{Hypothesis, Inputs, Model, Target};
use sidelight_traces::Batch;

use super::{Sums, check_settings, labels};
use crate::{Error, Result};

/// Correlates every guess of some key bytes with every sample.
#[derive(Clone)]
pub struct Cpa {
    target: Target,
    bytes: Vec<usize>,
    hypotheses: Vec<Hypothesis>,
    operands: Operands,
    sums: Sums,
}

impl Cpa {
    /// For some bytes of a target, or with none named for all.
    pub fn new(target: Target, bytes: Vec<usize>) -> Result<Self> {
        let bytes = if bytes.is_empty() { (0..target.bytes()).collect() } else { bytes };
        let hypotheses = bytes.iter().map(|&byte| Subkey::hypothesis(&target, byte));
        let hypotheses = hypotheses.collect::<Result<Vec<_>, _>>()?;
        Ok(Self { target, bytes, operands: Operands::new(&hypotheses), hypotheses, sums: Sums::default() })
    }

    /// The target.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// Its bytes that are attacked.
    pub fn bytes(&self) -> &[usize] {
        &self.bytes
    }

    /// The traces so far.
    pub fn traces(&self) -> u64 {
        self.sums.traces()
    }

    /// Adds traces with their whole plaintexts, or for a last-round target their ciphertexts.
    /// After an error nothing has been added.
    pub fn update(&mut self, traces: &Batch, texts: &Batch) -> Result<()> {
        labels::check(&format!("{}s", self.hypotheses[0].input.text), texts, traces.rows(), 256)?;
        let texts: CowArray<u8, _> = match texts {
            Batch::U8(bytes) => bytes.view().into(),
            numbers => numbers.to_f64().mapv(|byte| byte as u8).into(),
        };
        let inputs = Inputs { plaintext: Some(texts.view()), ciphertext: Some(texts.view()), key: None };
        let (subkeys, shapes) = (Subkey::of(&self.hypotheses, &inputs)?, self.operands.shapes());
        self.sums.check(traces, &shapes)?;
        self.sums.update(traces, &shapes, &self.operands.update(&subkeys));
        Ok(())
    }

    /// Adds another's traces.
    pub fn merge(&mut self, other: &Self) -> Result<()> {
        check_settings("targets or bytes", (&self.target, &self.bytes), (&other.target, &other.bytes))?;
        self.sums.merge(&other.sums)?;
        self.operands.merge(&other.operands);
        Ok(())
    }

    /// Bytes × 256 guesses × samples: Pearson's correlation. It is NaN where either side is constant or not finite.
    pub fn statistic(&mut self, model: Model) -> Result<Array3<f32>> {
        Ok(self.operands.correlations(&self.hypotheses, level(model)?, &self.sums.strips()?))
    }

    /// [`Self::statistic`] for a model of the caller's own: what each guess predicts for each of the 256 input bytes.
    pub fn statistic_with(&mut self, predictions: ArrayView2<f64>) -> Result<Array3<f32>> {
        if predictions.ncols() != 256 {
            let given = predictions.ncols();
            return Err(Error::Request(format!(
                "each guess needs a prediction for 256 input bytes, not {given}"
            )));
        }
        let depends = || {
            Error::Request(format!(
                "{} depends on two bytes, so a table of one cannot predict it",
                self.target
            ))
        };
        self.operands.correlations_with(predictions, &self.sums.strips()?).ok_or_else(depends)
    }

    /// Bytes × 256 guesses: the largest size of the correlation at any sample, or 0 if there is none.
    pub fn peaks(&mut self, model: Model) -> Result<Array2<f64>> {
        Ok(self.operands.peaks(&self.hypotheses, level(model)?, &self.sums.strips()?))
    }

    /// The best guess of each byte, in the order of the round key. Whether it stands out is for
    /// [`crate::attack`] to say.
    pub fn key(&mut self, model: Model) -> Result<Vec<u8>> {
        let mut guesses = Vec::new();
        for (peaks, hypothesis) in self.peaks(model)?.outer_iter().zip(&self.hypotheses) {
            if peaks.sum() == 0.0 {
                return Err(Error::Request(format!(
                    "key byte {} cannot be guessed: its {} byte or the traces never vary",
                    hypothesis.key_byte, hypothesis.input.text
                )));
            }
            guesses.push((hypothesis.key_byte, best(&peaks.to_vec()) as u8));
        }
        guesses.sort_unstable();
        Ok(guesses.into_iter().map(|(_, guess)| guess).collect())
    }

    /// Bytes that this and every later version can read.
    pub fn to_bytes(&mut self) -> Vec<u8> {
        self.sums.save("CPA", (&self.target, &self.bytes, &self.operands))
    }

    /// The opposite of [`Self::to_bytes`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let shapes = |(target, bytes, operands): &(Target, Vec<usize>, Operands), _| {
            operands
                .fit(&Self::new(target.clone(), bytes.clone()).ok()?.hypotheses)
                .then(|| operands.shapes())
        };
        let ((target, bytes, operands), sums) = Sums::load(bytes, "CPA", shapes)?;
        Ok(Self { operands, sums, ..Self::new(target, bytes)? })
    }
}

fn level(model: Model) -> Result<Level> {
    match model {
        Model::Hw => Ok(Level::Weight(0xff)),
        Model::Value => Ok(Level::Value),
        Model::Bits => {
            Err(Error::Request("a correlation needs one number a value: use the model hw or value".into()))
        }
    }
}
