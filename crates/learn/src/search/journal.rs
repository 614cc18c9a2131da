//! Finished trainings under their names, and on disk, so that a search which was killed does not repeat them.
//!
//! Each is named by a hash of all that decides it: the data, the device and the recipe. So a changed
//! search reuses what still applies, and can never pick up what does not.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sidelight_attack::{Marks, saved};
use sidelight_traces::Error as FileError;
use xxhash_rust::xxh64::{Xxh64, xxh64};

use crate::rows::with_values;
use crate::{Dataset, Error, History, Recipe, Result, Trained, Watch, file, train};

const FORMAT: u32 = 1;
/// The last version that changed what a recipe trains. Raising it makes every saved search start again.
const EDITION: &str = "0.1.0";

/// One finished training.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Finished {
    format: u32,
    recipe: Recipe,
    pub history: History,
    checksum: Option<String>,
    /// The network's file, if it was wanted and an epoch ended with finite numbers.
    #[serde(skip)]
    pub network: Option<Vec<u8>>,
}

fn hash_of(value: &impl Serialize, seed: u64) -> String {
    format!("{:016x}", xxh64(&serde_json::to_vec(value).expect("plain data"), seed))
}

impl Finished {
    pub fn trained(&self) -> Result<Option<Trained>> {
        let networks = self.network.as_deref().map(file::parse::<Value>).transpose();
        let networks = networks.map_err(|cause| Error::Invalid(format!("a kept network: {cause}")))?;
        Ok(networks.and_then(|(mut networks, ..)| networks.pop()))
    }
}

/// Names a search's trainings on one dataset, and keeps them if it has a folder.
pub struct Journal<'a> {
    folder: Option<&'a Path>,
    /// What the saved networks say of themselves.
    about: Value,
    marks: &'a Marks,
    pub(super) data_hash: u64,
}

impl<'a> Journal<'a> {
    /// Makes the folder if need be.
    pub fn open(folder: Option<&'a Path>, data: &Dataset, about: Value, marks: &'a Marks) -> Result<Self> {
        if let Some(folder) = folder {
            std::fs::create_dir_all(folder).map_err(|cause| FileError::file(folder, cause))?;
        }
        let (examples, mut hash) = (&data.examples, Xxh64::new(FORMAT.into()));
        hash.update(with_values!(&examples.rows.values, values => bytemuck::cast_slice(values)));
        hash.update(examples.candidates.as_slice().expect("candidates lie in rows"));
        hash.update(bytemuck::cast_slice(&data.validation));
        hash.update(bytemuck::cast_slice(&data.scaling.mean));
        hash.update(format!("{EDITION} {:?} {about}", examples.device()).as_bytes());
        Ok(Self { folder, about, marks, data_hash: hash.digest() })
    }

    pub(super) fn name(&self, recipe: &Recipe) -> String {
        hash_of(recipe, self.data_hash)
    }

    fn path(&self, recipe: &Recipe, extension: &str) -> Option<PathBuf> {
        Some(self.folder?.join(self.name(recipe)).with_extension(extension))
    }

    /// Where the network of a recipe is, if it was kept.
    pub fn network_path(&self, recipe: &Recipe) -> Option<PathBuf> {
        self.path(recipe, "safetensors")
    }

    /// A training that finished before. Whatever is missing or damaged is simply trained again.
    pub(super) fn recall(&self, recipe: &Recipe, with_network: bool) -> Option<Finished> {
        let mut kept: Finished =
            serde_json::from_slice(&std::fs::read(self.path(recipe, "json")?).ok()?).ok()?;
        if with_network && kept.history.best_epoch.is_some() {
            kept.network = Some(std::fs::read(self.network_path(recipe)?).ok()?);
        }
        let is_intact = kept.checksum.as_ref().is_none_or(|checksum| *checksum == hash_of(&kept.history, 0));
        (is_intact && (kept.format, &kept.recipe) == (FORMAT, recipe) && kept.trained().is_ok())
            .then_some(kept)
    }

    pub(super) fn train(
        &self,
        data: &Dataset,
        recipe: &Recipe,
        with_network: bool,
        watch: Watch,
    ) -> Result<Finished> {
        let (history, trained) = train(data, recipe, watch)?;
        let network =
            trained.filter(|_| with_network).map(|one| file::to_bytes(&[one], &self.about, self.marks));
        let checksum = Some(hash_of(&history, 0));
        Ok(Finished { format: FORMAT, recipe: recipe.clone(), history, checksum, network })
    }

    /// The record goes last, so that it never stands for a network that is not there.
    pub(super) fn keep(&self, finished: &Finished) -> Result<()> {
        let record = serde_json::to_vec(finished).expect("plain data");
        for (extension, content) in [("safetensors", finished.network.as_ref()), ("json", Some(&record))] {
            if let Some((path, content)) = self.path(&finished.recipe, extension).zip(content) {
                saved::write(&path, content)?;
            }
        }
        Ok(())
    }
}
