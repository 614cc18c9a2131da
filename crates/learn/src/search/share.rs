//! A search's trainings, spread over processes.
//!
//! No process holds any state. Each replays the protocol on the trainings finished so far, up to the first
//! round that lacks some, and trains its share of those. So a lost or repeated share does no harm.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use safetensors::SafeTensors;
use safetensors::tensor::{Dtype, TensorView};
use serde::{Deserialize, Serialize};
use sidelight_attack::saved::{self, Failure};

use super::journal::Finished;
use super::{Family, Search};
use crate::error::require;
use crate::{Error, Loss, Result};

const KIND: &str = "trainings";
const FOREIGN: &str = "these trainings were made on other traces, with other settings or on another device";

/// One of several equal parts of a round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    /// Which, from 0.
    pub index: usize,
    /// How many there are.
    pub of: usize,
}

/// The finished trainings of one search. They hold no trace and no key.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Trainings {
    /// Each dataset's hash, and whether its last round has begun.
    datasets: BTreeMap<u64, bool>,
    /// The names of the trainings in the rounds that have begun.
    awaited: BTreeSet<String>,
    pub(super) finished: BTreeMap<String, Finished>,
}

impl Trainings {
    /// The number of finished trainings.
    pub fn len(&self) -> usize {
        self.finished.len()
    }

    /// Whether none has finished.
    pub fn is_empty(&self) -> bool {
        self.finished.is_empty()
    }

    /// Whether the search needs no more.
    pub fn is_complete(&self) -> bool {
        !self.datasets.is_empty()
            && self.datasets.values().all(|&is_last| is_last)
            && self.awaited.iter().all(|name| self.finished.contains_key(name))
    }

    /// Adds another share of the same search, in any order.
    pub fn merge(&mut self, other: Self) -> Result<()> {
        let (own, others) = (&self.datasets, &other.datasets);
        require([(own.is_empty() || others.is_empty() || own.keys().eq(others.keys()), FOREIGN)])?;
        for (dataset, is_last) in other.datasets {
            *self.datasets.entry(dataset).or_default() |= is_last;
        }
        self.awaited.extend(other.awaited);
        self.finished.extend(other.finished);
        Ok(())
    }

    /// A safetensors file, for sending.
    pub fn to_bytes(&self) -> Vec<u8> {
        let networks = self.finished.iter().filter_map(|(name, finished)| {
            let file = finished.network.as_ref()?;
            Some((
                name.clone(),
                TensorView::new(Dtype::U8, vec![file.len()], file).expect("the data has the shape"),
            ))
        });
        saved::serialize(KIND, self, networks.collect())
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    pub fn from_bytes(file: &[u8]) -> Result<Self> {
        let read = || -> Result<Self, Failure> {
            let (mut all, networks): (Self, _) =
                (saved::description(file, KIND)?, SafeTensors::deserialize(file)?);
            for (name, finished) in &mut all.finished {
                finished.network = networks.tensor(name).ok().map(|network| network.data().to_vec());
            }
            Ok(all)
        };
        read().map_err(|cause| Error::Invalid(format!("a search's trainings: {cause}")))
    }

    pub(super) fn check_dataset(&self, hash: u64) -> Result<()> {
        require([(self.datasets.is_empty() || self.datasets.contains_key(&hash), FOREIGN)])
    }
}

impl Search<'_> {
    /// Trains a share of what the next round still lacks, and adds it to `own`.
    pub fn share(&self, wanted: &[(Family, Loss)], share: Share, own: &mut Trainings) -> Result<()> {
        require([(share.index < share.of, "a share's index must be below the number of shares")])?;
        let (held, mut round) = (|recipe: &_| self.done.finished.get(&self.journal.name(recipe)), Vec::new());
        let cells = self.try_models(wanted, |recipes| {
            round = recipes.to_vec();
            Ok(recipes.iter().map(|recipe| Some(held(recipe)?.history.clone())).collect())
        })?;
        if let Some(cells) = &cells {
            round = self.retrainings(cells);
        }
        own.datasets.insert(self.journal.data_hash, cells.is_some());
        own.awaited.extend(round.iter().map(|recipe| self.journal.name(recipe)));
        round.retain(|recipe| held(recipe).is_none());
        // Dealing the longest first gives the shares about equal work.
        let mut dealt: Vec<_> = self.demands(&round)?.into_iter().zip(round).collect();
        dealt.sort_by_key(|(demand, _)| Reverse(demand.work));
        let recipes: Vec<_> =
            dealt.into_iter().skip(share.index).step_by(share.of).map(|(_, recipe)| recipe).collect();
        let named = |recipe: &_, finished| Ok((self.journal.name(recipe), finished));
        own.finished.extend(self.train_all(&recipes, cells.is_some(), named)?);
        Ok(())
    }
}
