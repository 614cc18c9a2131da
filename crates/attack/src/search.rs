//! Trying the likeliest keys until one fits.

use std::ops::ControlFlow::{self, Break, Continue};

/// Offers `fits` up to `limit` keys, as one candidate a part, from the likeliest outwards in ever
/// wider shells of total score. Gives the key that fits, and how many were tried.
pub fn search_keys(
    scores: &[Vec<f64>],
    limit: usize,
    fits: impl FnMut(&[usize]) -> bool,
) -> Option<(Vec<usize>, usize)> {
    let ranked = |scores: &Vec<f64>| {
        let top = scores[crate::best(scores)];
        let mut ranked: Vec<_> =
            scores.iter().map(|score| top - score).zip(0..).filter(|(cost, _)| cost.is_finite()).collect();
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        ranked
    };
    let parts: Vec<Vec<(f64, usize)>> = scores.iter().map(ranked).collect();
    let mut search = Search {
        key: vec![0; parts.len()],
        shell: (-1.0, 0.0),
        beyond: f64::INFINITY,
        tried: 0,
        limit,
        fits,
    };
    loop {
        if let Break(found) = search.extend(&parts, 0.0) {
            return found.then_some((search.key, search.tried));
        }
        let next = std::mem::replace(&mut search.beyond, f64::INFINITY);
        if next.is_infinite() {
            return None;
        }
        search.shell = (search.shell.1, next * 1.05);
    }
}

struct Search<F> {
    key: Vec<usize>,
    /// The costs, below the best key's score, that this round tries.
    shell: (f64, f64),
    /// The least cost seen outside the shell.
    beyond: f64,
    tried: usize,
    limit: usize,
    fits: F,
}

impl<F: FnMut(&[usize]) -> bool> Search<F> {
    fn extend(&mut self, parts: &[Vec<(f64, usize)>], cost: f64) -> ControlFlow<bool> {
        let Some((candidates, rest)) = parts.split_first() else {
            if cost <= self.shell.0 {
                return Continue(());
            }
            self.tried += 1;
            let found = (self.fits)(&self.key);
            return if found || self.tried >= self.limit { Break(found) } else { Continue(()) };
        };
        let part = self.key.len() - parts.len();
        for &(step, candidate) in candidates {
            if cost + step > self.shell.1 {
                self.beyond = self.beyond.min(cost + step);
                break;
            }
            self.key[part] = candidate;
            self.extend(rest, cost + step)?;
        }
        Continue(())
    }
}
