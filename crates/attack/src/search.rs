//! Trying the likeliest keys until one fits.

use std::ops::ControlFlow::{self, Break, Continue};

use rayon::prelude::*;

/// The most keys that are tried side by side.
const LONGEST_QUEUE: usize = 4096;

/// Offers `fits` up to `limit` keys, as one candidate a part, from the likeliest outwards in ever
/// wider shells of total score. Gives the key that fits, and how many were tried.
pub fn search_keys(
    scores: &[Vec<f64>],
    limit: usize,
    fits: impl Fn(&[usize]) -> bool + Sync,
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
        queue: Vec::new(),
        tried: 0,
        limit,
        fits,
    };
    loop {
        if let Break(found) = search.extend(&parts, 0.0) {
            return found;
        }
        if let Break(found) = search.try_queue() {
            return found;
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
    /// The keys that are yet to be tried, one after the other.
    queue: Vec<usize>,
    tried: usize,
    limit: usize,
    fits: F,
}

/// How a search ends.
type Found = Option<(Vec<usize>, usize)>;

impl<F: Fn(&[usize]) -> bool + Sync> Search<F> {
    fn try_queue(&mut self) -> ControlFlow<Found> {
        let length = self.key.len();
        if let Some(at) = self.queue.par_chunks(length).with_min_len(64).position_first(&self.fits) {
            return Break(Some((self.queue[at * length..][..length].to_vec(), self.tried + at + 1)));
        }
        self.tried += self.queue.len() / length;
        self.queue.clear();
        if self.tried >= self.limit { Break(None) } else { Continue(()) }
    }

    fn extend(&mut self, parts: &[Vec<(f64, usize)>], cost: f64) -> ControlFlow<Found> {
        let Some((candidates, rest)) = parts.split_first() else {
            if cost <= self.shell.0 {
                return Continue(());
            }
            self.queue.extend(&self.key);
            let is_full = self.queue.len() / self.key.len() >= LONGEST_QUEUE.min(self.limit - self.tried);
            return if is_full { self.try_queue() } else { Continue(()) };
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
