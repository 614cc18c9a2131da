//! Finished trainings on disk, so that a search which was killed does not repeat them.
//!
//! Each is filed under a hash of all that decides it: the data, the device and the recipe. So a changed
//! search reuses what still applies, and can never pick up what does not.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sidelight_traces::Error as FileError;
use xxhash_rust::xxh64::{Xxh64, xxh64};

use crate::rows::with_values;
use crate::{Dataset, History, Recipe, Result, Trained, file, train};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Record {
    format: u32,
    recipe: Recipe,
    history: History,
}

/// Where a search keeps its trainings on one dataset.
pub struct Journal {
    folder: PathBuf,
    /// What the saved networks say of themselves.
    about: Value,
    data_hash: u64,
}

impl Journal {
    /// Opens a folder, making it if need be.
    pub fn open(folder: &Path, data: &Dataset, about: Value) -> Result<Self> {
        std::fs::create_dir_all(folder).map_err(|cause| FileError::file(folder, cause))?;
        let (examples, mut hash) = (&data.examples, Xxh64::new(FORMAT.into()));
        hash.update(with_values!(&examples.rows.values, values => bytemuck::cast_slice(values)));
        hash.update(examples.candidates.as_slice().expect("candidates lie in rows"));
        hash.update(bytemuck::cast_slice(&data.validation));
        hash.update(bytemuck::cast_slice(&data.scaling.mean));
        hash.update(format!("{} {:?} {about}", env!("CARGO_PKG_VERSION"), examples.device()).as_bytes());
        Ok(Self { folder: folder.to_owned(), about, data_hash: hash.digest() })
    }

    fn path(&self, recipe: &Recipe, extension: &str) -> PathBuf {
        let hash = xxh64(&serde_json::to_vec(recipe).expect("plain data"), self.data_hash);
        self.folder.join(format!("{hash:016x}.{extension}"))
    }

    /// Where the network of a recipe is, if it was kept.
    pub fn network_path(&self, recipe: &Recipe) -> PathBuf {
        self.path(recipe, "safetensors")
    }

    /// A training that finished before. Whatever is missing or damaged is simply trained again.
    pub(super) fn recall(&self, recipe: &Recipe, with_network: bool) -> Option<(History, Option<Trained>)> {
        let record: Record = serde_json::from_slice(&std::fs::read(self.path(recipe, "json")).ok()?).ok()?;
        if (record.format, &record.recipe) != (FORMAT, recipe) {
            return None;
        }
        if !with_network || record.history.best_epoch.is_none() {
            return Some((record.history, None));
        }
        let (mut networks, _) = file::parse::<Value>(&std::fs::read(self.network_path(recipe)).ok()?).ok()?;
        Some((record.history, networks.pop()))
    }

    /// Trains, and files the outcome.
    pub(super) fn train(
        &self,
        data: &Dataset,
        recipe: &Recipe,
        with_network: bool,
        watch: &dyn Fn(&History),
    ) -> Result<(History, Option<Trained>)> {
        let (history, trained) = train(data, recipe, watch)?;
        if let Some(trained) = trained.as_ref().filter(|_| with_network) {
            file::save(&self.network_path(recipe), std::slice::from_ref(trained), &self.about)?;
        }
        let record = Record { format: FORMAT, recipe: recipe.clone(), history };
        file::write(&self.path(recipe, "json"), &serde_json::to_vec(&record).expect("plain data"))?;
        Ok((record.history, trained))
    }
}
