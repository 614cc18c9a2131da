//! A probability law on finitely many values: a sample, or a quadrature rule for a density.

use crate::distribution::normal;

/// Values with probabilities.
#[derive(Clone, Debug)]
pub struct Law {
    values: Vec<f64>,
    weights: Vec<f64>,
}

impl Law {
    /// The weights may have any positive total.
    pub fn new(values: Vec<f64>, mut weights: Vec<f64>) -> Self {
        let total: f64 = weights.iter().sum();
        weights.iter_mut().for_each(|weight| *weight /= total);
        Self { values, weights }
    }

    /// A sample's own law.
    pub fn empirical(values: Vec<f64>) -> Self {
        let weights = vec![1.0; values.len()];
        Self::new(values, weights)
    }

    /// The standard normal on a grid, which gives its moments to the 64th almost exactly.
    pub fn normal() -> Self {
        let values: Vec<f64> = (-4096..=4096).map(|step| f64::from(step) / 256.0).collect();
        let weights = values.iter().map(|&z| normal::ln_pdf(z).exp()).collect();
        Self::new(values, weights)
    }

    /// The values.
    pub fn values(&self) -> &[f64] {
        &self.values
    }

    /// The probability of each.
    pub fn weights(&self) -> &[f64] {
        &self.weights
    }

    /// The law of a function of the variable. Values keep their places.
    pub fn map(&self, function: impl Fn(f64) -> f64) -> Self {
        Self {
            values: self.values.iter().map(|&value| function(value)).collect(),
            weights: self.weights.clone(),
        }
    }

    fn expect(&self, function: impl Fn(f64) -> f64) -> f64 {
        self.values.iter().zip(&self.weights).map(|(&value, weight)| weight * function(value)).sum()
    }

    /// The mean.
    pub fn mean(&self) -> f64 {
        self.expect(|value| value)
    }

    /// The variance.
    pub fn variance(&self) -> f64 {
        let mean = self.mean();
        self.expect(|value| (value - mean).powi(2))
    }

    /// The same shape with mean 0 and variance 1.
    pub fn standardised(&self) -> Self {
        let (mean, deviation) = (self.mean(), self.variance().sqrt());
        self.map(|value| (value - mean) / deviation)
    }

    /// A standardised moment: the third is the skewness and the fourth the kurtosis.
    pub fn standardised_moment(&self, power: i32) -> f64 {
        self.standardised().expect(|value| value.powi(power))
    }

    /// The law of the moment test's score, this law's own orthonormal polynomial of a degree.
    /// `None` if there are too few distinct values.
    pub fn score(&self, order: usize) -> Option<Self> {
        let (standard, mut before, mut current) = (self.standardised(), self.map(|_| 0.0), self.map(|_| 1.0));
        for _ in 0..order {
            let mut next = current.clone();
            next.values.iter_mut().zip(&standard.values).for_each(|(next, value)| *next *= value);
            for lower in [&before, &current] {
                let terms = next.values.iter().zip(&lower.values).zip(&self.weights);
                let overlap: f64 = terms.map(|((next, lower), weight)| next * lower * weight).sum();
                next.values.iter_mut().zip(&lower.values).for_each(|(next, lower)| *next -= overlap * lower);
            }
            let norm = Some(next.variance()).filter(|&variance| variance > 1e-16)?.sqrt();
            before = std::mem::replace(&mut current, next.map(|value| value / norm));
        }
        Some(current)
    }
}
