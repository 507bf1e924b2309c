//! Looking at a run folder from outside, with no lock and no plugins.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::checkpoint::{self, Checkpoint, HELD, HeldRecord, ModelRecord, States};
use crate::storage::{Folder, HOST_DIR, Lease, Name, read_versioned, real_path};
use crate::{Error, Form, Map, Position, Result};

/// How a run stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Condition {
    /// A process is training it.
    Running,
    /// Training ran to its end, or a plugin stopped it.
    Finished,
    /// It ended with an error.
    Failed,
    /// It was killed, preempted or abandoned.
    Interrupted,
}

/// A plugin's request to end training.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stop {
    /// The plugin's name in the config.
    pub plugin: String,
    /// What it said.
    pub reason: String,
    /// The epoch in which it asked.
    pub epoch: u64,
    /// The step at which it asked.
    pub step: u64,
}

/// What a plugin has cost, over all attempts.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// The time spent inside it.
    pub seconds: f64,
    /// The most memory that it has had.
    pub peak_memory: u64,
}

/// A model in a plugin's folder.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Model {
    /// The folder that the trainer wrote.
    pub path: PathBuf,
    /// What it is for.
    pub form: Form,
    /// The epoch in which it was saved.
    pub epoch: u64,
    /// The step at which it was saved.
    pub step: u64,
}

/// One of a run's checkpoints.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct CheckpointInfo {
    /// Its folder.
    pub path: PathBuf,
    /// When it was taken, in UTC.
    pub time: String,
    /// Where training would go on from.
    pub position: Position,
    /// Its size.
    pub bytes: u64,
}

impl CheckpointInfo {
    /// Whether every file in it matches its checksum.
    pub fn is_whole(&self) -> Result<bool> {
        Ok(Checkpoint::verify(self.path.clone(), 0)?.is_ok())
    }
}

/// One of a run's plugins.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct PluginStatus {
    /// Its name in the config.
    pub name: String,
    /// Its `use`.
    pub source: String,
    /// Its digest.
    pub sha256: String,
    /// Where its outputs are.
    pub folder: PathBuf,
    /// Its state at the end of training, or else at the newest checkpoint.
    pub state: Map,
    /// The models that it keeps, oldest first.
    pub models: Vec<Model>,
    /// Why it was disabled, if it was.
    pub disabled: Option<String>,
    /// Its time and memory.
    #[serde(flatten)]
    pub usage: Usage,
    /// The size of its folder.
    pub disk: u64,
}

/// What a run folder holds.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// How the run stands.
    pub condition: Condition,
    /// The process that is training it.
    pub holder: Option<String>,
    /// What it failed with.
    pub error: Option<String>,
    /// The last position that was recorded.
    pub position: Position,
    /// Why a plugin ended it.
    pub stop: Option<Stop>,
    /// The model that a plugin marked as best, or else the weights that one is holding.
    pub best_model: Option<PathBuf>,
    /// Oldest first. Their checksums are not checked.
    pub checkpoints: Vec<CheckpointInfo>,
    /// In the order of the config.
    pub plugins: Vec<PluginStatus>,
}

/// `run.json`, which a run keeps up to date for its readers. A resume does not depend on it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Summary {
    pub format: u32,
    pub condition: Condition,
    pub error: Option<String>,
    pub position: Position,
    /// What all attempts have taken.
    pub seconds: f64,
    pub stop: Option<Stop>,
    pub plugins: IndexMap<String, PluginSummary>,
    /// Once training has ended.
    pub states: Option<States>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct PluginSummary {
    pub source: String,
    pub sha256: String,
    pub folder: PathBuf,
    pub models: Vec<ModelRecord>,
    pub disabled: Option<String>,
    #[serde(flatten)]
    pub usage: Usage,
}

impl Summary {
    pub fn path(run_dir: &Path) -> PathBuf {
        run_dir.join(HOST_DIR).join("run.json")
    }

    pub fn read(run_dir: &Path) -> Result<Option<Self>> {
        read_versioned(&Self::path(run_dir))
    }

    /// A stand-in for a summary that a power cut lost.
    fn of(Checkpoint { manifest, .. }: &Checkpoint) -> Self {
        let plugin = |record: &checkpoint::PluginRecord| PluginSummary {
            source: String::new(),
            sha256: String::new(),
            folder: record.folder.clone(),
            models: record.models.clone(),
            disabled: record.disabled.clone(),
            usage: Usage::default(),
        };
        Self {
            format: manifest.format,
            condition: Condition::Interrupted,
            error: None,
            position: manifest.position,
            seconds: 0.0,
            stop: manifest.stop.clone(),
            plugins: manifest
                .plugins
                .iter()
                .map(|(name, record)| (name.clone(), plugin(record)))
                .collect(),
            states: None,
        }
    }
}

impl Status {
    /// Reads a run folder, also while the run is training.
    pub fn read(dir: impl AsRef<Path>) -> Result<Self> {
        if dir.as_ref().to_string_lossy().contains("://") {
            return Err(Error::Usage(
                "a URL cannot be read from here; give the run's `work_dir`".into(),
            ));
        }
        let dir = &real_path(dir.as_ref())?;
        if dir.is_file() {
            return Err(Error::Usage(format!("{} is a file, not a run folder", dir.display())));
        }
        let (mut checkpoints, mut newest) = (Vec::new(), None);
        for number in checkpoint::numbers(dir)? {
            let Some(checkpoint) = Checkpoint::read(checkpoint::path(dir, number), number)? else {
                continue;
            };
            let Checkpoint { path, manifest, sums, .. } = newest.insert(checkpoint);
            let (time, position) = (manifest.time.clone(), manifest.position);
            checkpoints.push(CheckpointInfo {
                path: path.clone(),
                time,
                position,
                bytes: sums.bytes(),
            });
        }
        let Some(summary) = Summary::read(dir)?.or_else(|| newest.as_ref().map(Summary::of)) else {
            return Err(Error::Usage(format!(
                "{} is not a run folder: it has no {HOST_DIR}/run.json",
                dir.display()
            )));
        };
        let mut states =
            summary.states.or_else(|| Some(newest.as_ref()?.states.clone())).unwrap_or_default();

        let (mut plugins, mut best_model) = (Vec::new(), None);
        for (name, PluginSummary { source, sha256, folder, models: records, disabled, usage }) in
            summary.plugins
        {
            let folder = Folder::new(dir.join(folder));
            let mut models = Vec::new();
            for ModelRecord { name, form, epoch, step, best, .. } in records {
                let path = folder.path().join(name.as_str());
                if path.exists() {
                    best_model = best_model.or(best.then(|| path.clone()));
                    models.push(Model { path, form, epoch, step });
                }
            }
            // A live run may remove a file between its being listed and measured.
            let disk = folder
                .find(&Name::default())?
                .and_then(|slot| slot.measure().ok())
                .map_or(0, |(bytes, _)| bytes);
            let state = states.swap_remove(&name).unwrap_or_default();
            plugins.push(PluginStatus {
                name,
                source,
                sha256,
                folder: folder.path().into(),
                state,
                models,
                disabled,
                usage,
                disk,
            });
        }

        let holder = Lease::holder(dir)?;
        Ok(Self {
            condition: match summary.condition {
                Condition::Running if holder.is_none() => Condition::Interrupted,
                condition => condition,
            },
            holder,
            error: summary.error,
            position: summary.position,
            stop: summary.stop,
            best_model: best_model.or_else(|| held_weights(newest.as_ref()?)),
            checkpoints,
            plugins,
        })
    }
}

fn held_weights(checkpoint: &Checkpoint) -> Option<PathBuf> {
    let mut plugins = checkpoint.manifest.plugins.iter();
    let (name, _) = plugins
        .find(|(_, record)| matches!(record.held, Some(HeldRecord::Snapshot | HeldRecord::Save)))?;
    Some(checkpoint.path.join(HELD).join(name))
}
