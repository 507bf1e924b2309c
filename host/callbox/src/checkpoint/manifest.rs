//! What a checkpoint records besides the trainer's files and the plugins' state.

use std::collections::BTreeMap;
use std::path::PathBuf;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::outputs::LogMark;
use crate::storage::Name;
use crate::{Form, Map, Position, Stop, Value};

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    pub time: String,
    pub position: Position,
    /// Those of the last epoch, for `train-end`.
    pub metrics: Map,
    /// How many processes saved a part.
    pub ranks: u32,
    pub has_model: bool,
    #[serde(flatten)]
    pub identity: Identity,
    /// The hyperparameters that plugins have set, with their values now.
    pub overrides: Map,
    pub stop: Option<Stop>,
    /// The number of journalled changes that came before it.
    pub journal: u64,
    pub plugins: IndexMap<String, PluginRecord>,
}

/// What makes this run this run.
#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    pub key: Value,
    pub structure: Option<String>,
    pub hyperparameters: Map,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PluginRecord {
    /// A digest of its code and settings.
    pub fingerprint: String,
    pub folder: PathBuf,
    pub logs: BTreeMap<Name, LogMark>,
    pub models: Vec<ModelRecord>,
    pub held: Option<HeldRecord>,
    /// Why it was disabled, if it was.
    pub disabled: Option<String>,
}

/// A model that the trainer wrote for a plugin.
#[derive(Clone, Serialize, Deserialize)]
pub struct ModelRecord {
    pub name: Name,
    pub form: Form,
    pub epoch: u64,
    pub step: u64,
    pub bytes: u64,
    pub best: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HeldRecord {
    /// The trainer's mark, which needs no files.
    Mark(Value),
    /// A snapshot, restored and saved into the checkpoint.
    Snapshot,
    /// A save, by a trainer that has no snapshots.
    Save,
}
