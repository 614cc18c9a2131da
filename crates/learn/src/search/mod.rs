//! The search protocol of Kerkhof, Wu, Perin and Picek: train random models, take the best, retrain it
//! several times, take the median, and attack with that. Both choices are made on validation traces.

mod journal;
mod share;
mod space;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use ndarray::Array2;
use rand::RngExt;
use serde::Serialize;
use sidelight_attack::{Guessing, Orderings, Scores};

use crate::{Dataset, Demand, Examples, History, Loss, Recipe, Reliance, Result, Scheduler, Trained, random};
use journal::Finished;
pub use journal::Journal;
pub use share::{Share, Trainings};
pub use space::Family;

/// The most traces that one ordering of the attack set takes.
const MOST_ATTACK_TRACES: usize = 10_000;
/// Unless the protocol is exact: each round's tenths of the epochs, and how many trials there are to one in it.
const ROUNDS: [(usize, usize); 3] = [(1, 1), (3, 4), (10, 20)];

/// A search on one dataset.
pub struct Search<'a> {
    /// The training and validation traces.
    pub data: &'a Dataset,
    /// The attack traces. Nothing is chosen on them.
    pub attack: &'a Arc<Examples>,
    /// The epochs, seed, shift and loss constants of every trial.
    pub base: Recipe,
    /// Random models for each network and loss.
    pub trials: usize,
    /// Retrainings of the best.
    pub retrainings: usize,
    /// Trains every model for every epoch, rather than dropping weak ones early.
    pub exact: bool,
    /// How trainings share the device.
    pub scheduler: Scheduler,
    /// Where finished trainings are kept.
    pub journal: &'a Journal<'a>,
    /// The trainings that other processes have finished.
    pub done: &'a Trainings,
    /// Counts the trainings that the journal already held.
    pub resumed: &'a AtomicUsize,
    /// Told of each stage and its epochs.
    pub start: &'a (dyn Fn(&str, u64) + Sync),
    /// Told of epochs as they are done.
    pub advance: &'a (dyn Fn(u64) + Sync),
}

/// One random model, as far as it was trained.
#[derive(Clone, Debug, Serialize)]
pub struct Trial {
    /// What was drawn, and the epochs that it was last given.
    pub recipe: Recipe,
    /// The epoch that validated best.
    pub best_epoch: Option<usize>,
    /// That epoch's validation guessing entropy; infinite if no epoch ended with finite numbers.
    pub validation: f64,
    /// Whether its numbers stopped being finite.
    pub diverged: bool,
}

/// One retraining of the best model.
#[derive(Clone, Debug, Serialize)]
pub struct Retraining {
    /// The best trial's recipe, with a new seed.
    pub recipe: Recipe,
    /// How the training went.
    pub history: History,
    /// How the attack went, unless the first epoch diverged.
    pub attack: Option<Guessing>,
    /// The samples that the network uses.
    pub reliance: Option<Reliance>,
}

/// The outcome for one network and loss.
#[derive(Clone, Debug, Serialize)]
pub struct Cell {
    /// The kind of network.
    pub net: Family,
    /// The loss.
    pub loss: Loss,
    /// The random models, in the order drawn.
    pub trials: Vec<Trial>,
    /// The index of the best, unless all diverged at once.
    pub best: Option<usize>,
    /// Its retrainings, the one that validates best first.
    pub retrainings: Vec<Retraining>,
}

impl Cell {
    /// The median retraining: of an even number, the worse of the middle two.
    pub fn median(&self) -> Option<&Retraining> {
        self.retrainings.get(self.retrainings.len() / 2)
    }
}

impl Search<'_> {
    /// Searches each network and loss.
    pub fn run(&self, wanted: &[(Family, Loss)]) -> Result<Vec<Cell>> {
        let train = |recipes: &[Recipe]| self.train_all(recipes, false, |_, done| Ok(done.history)).map(Some);
        let mut cells = self.try_models(wanted, train)?.expect("every round was trained");
        let judge = |recipe: &Recipe, done: Finished| {
            let trained = done.trained()?;
            let attack = trained.as_ref().map(|trained| self.attack(trained)).transpose()?;
            let reliance = trained.map(|trained| trained.reliance(self.data)).transpose()?;
            Ok(Retraining { recipe: recipe.clone(), history: done.history, attack, reliance })
        };
        let mut judged = self.train_all(&self.retrainings(&cells), true, judge)?.into_iter();
        for cell in cells.iter_mut().filter(|cell| cell.best.is_some()) {
            cell.retrainings = judged.by_ref().take(self.retrainings).collect();
            cell.retrainings.sort_by(|a, b| a.history.best().total_cmp(&b.history.best()));
        }
        Ok(cells)
    }

    /// Finds each cell's best model, unless `train` has no histories for some round's recipes.
    fn try_models(
        &self,
        wanted: &[(Family, Loss)],
        mut train: impl FnMut(&[Recipe]) -> Result<Option<Vec<History>>>,
    ) -> Result<Option<Vec<Cell>>> {
        self.done.check_dataset(self.journal.data_hash)?;
        let mut cells = Vec::new();
        for &(net, loss) in wanted {
            let draw = |trial| {
                let recipe =
                    net.draw(&Recipe { loss, ..self.base.clone() }, trial, self.data.examples.rows.samples)?;
                Ok(Trial { recipe, best_epoch: None, validation: f64::INFINITY, diverged: false })
            };
            cells.push(Cell {
                net,
                loss,
                trials: (0..self.trials).map(draw).collect::<Result<_>>()?,
                best: None,
                retrainings: Vec::new(),
            });
        }
        // Each round starts afresh. That repeats a few epochs, but keeps no networks and lets a search resume anywhere.
        let mut alive: Vec<Vec<usize>> = vec![(0..self.trials).collect(); cells.len()];
        let plan = if self.exact { &[(10, 1)][..] } else { &ROUNDS };
        let mut rounds: Vec<_> =
            plan.iter().map(|&(tenths, one_in)| ((self.base.epochs * tenths).div_ceil(10), one_in)).collect();
        rounds.dedup_by_key(|(epochs, _)| *epochs);
        for (epochs, one_in) in rounds {
            alive.iter_mut().for_each(|trials| trials.truncate(self.trials.div_ceil(one_in)));
            let places: Vec<_> = alive
                .iter()
                .enumerate()
                .flat_map(|(cell, trials)| trials.iter().map(move |&trial| (cell, trial)))
                .collect();
            let recipes: Vec<_> = places
                .iter()
                .map(|&(cell, trial)| Recipe { epochs, ..cells[cell].trials[trial].recipe.clone() })
                .collect();
            let Some(histories) = train(&recipes)? else { return Ok(None) };
            for (((cell, at), recipe), history) in places.into_iter().zip(recipes).zip(histories) {
                let History { best_epoch, diverged, .. } = history;
                cells[cell].trials[at] = Trial { recipe, best_epoch, validation: history.best(), diverged };
            }
            for (cell, trials) in cells.iter_mut().zip(&mut alive) {
                trials.sort_by(|&a, &b| cell.trials[a].validation.total_cmp(&cell.trials[b].validation));
                cell.best = trials.first().copied().filter(|&best| cell.trials[best].best_epoch.is_some());
            }
        }
        Ok(Some(cells))
    }

    /// The recipes that retrain each cell's best model.
    fn retrainings(&self, cells: &[Cell]) -> Vec<Recipe> {
        let mut recipes = Vec::new();
        for best in cells.iter().filter_map(|cell| Some(&cell.trials[cell.best?])) {
            let (all, mut seeds) = (self.base.epochs, random(self.base.seed, "retraining"));
            let epochs =
                if self.exact { all } else { all.min(2 * best.best_epoch.unwrap_or(all) + all.div_ceil(10)) };
            recipes.extend((0..self.retrainings).map(|_| Recipe {
                epochs,
                seed: seeds.random::<u32>().into(),
                ..best.recipe.clone()
            }));
        }
        recipes
    }

    fn attack(&self, trained: &Trained) -> Result<Guessing> {
        let (classes, candidates) = (trained.scores(self.attack)?, &self.attack.candidates);
        let scores = Array2::from_shape_fn(candidates.dim(), |at| classes[[at.0, candidates[at].into()]]);
        let orderings =
            Orderings { seed: self.base.seed, traces: Some(MOST_ATTACK_TRACES), ..Orderings::default() };
        Ok(Scores::new(scores).guessing(0, &orderings))
    }

    fn demands(&self, recipes: &[Recipe]) -> Result<Vec<Demand>> {
        recipes.iter().map(|recipe| Ok(self.data.setup(recipe)?.demand(recipe.epochs))).collect()
    }

    /// Trains the recipes that have not finished elsewhere or before. Only retrainings keep their networks.
    fn train_all<T: Send>(
        &self,
        recipes: &[Recipe],
        are_retrainings: bool,
        finish: impl Fn(&Recipe, Finished) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let stage = match recipes.first() {
            Some(first) if !are_retrainings => format!("{} trials of {} epochs", recipes.len(), first.epochs),
            _ => format!("{} retrainings", recipes.len()),
        };
        (self.start)(&stage, recipes.iter().map(|recipe| recipe.epochs as u64).sum());
        self.scheduler.run(&self.demands(recipes)?, |index| {
            let (recipe, journal, mut left) = (&recipes[index], self.journal, recipes[index].epochs);
            let (finished, is_recalled) = if let Some(done) = self.done.finished.get(&journal.name(recipe)) {
                (done.clone(), false)
            } else if let Some(recalled) = journal.recall(recipe, are_retrainings) {
                (recalled, true)
            } else {
                let watch = |epoch: Option<&History>| (self.advance)(epoch.is_some().into());
                let trained = journal.train(self.data, recipe, are_retrainings, &watch)?;
                left -= trained.history.epochs.len();
                (trained, false)
            };
            if !is_recalled {
                journal.keep(&finished)?;
            }
            (self.advance)(left as u64);
            let outcome = finish(recipe, finished)?;
            self.resumed.fetch_add(is_recalled.into(), Ordering::Relaxed);
            Ok(outcome)
        })
    }
}
