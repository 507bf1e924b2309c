//! What a checkpoint records besides the trainer's files and the plugins' state.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Not;
use std::path::{Path, PathBuf};

use callbox_core::{
    Best, Deferred, Form, IoContext, Map, Name, Position, Result, Stop, Value, found,
};
use callbox_records::Packer;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::in_checkpoint::MANIFEST;
use crate::older;
use crate::storage::{FileEnd, StoredFolder, parse_versioned};

/// Each plugin's state, by its name.
pub type States = IndexMap<String, Map>;

/// A field with a default is missing from some earlier format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    pub time: String,
    pub position: Position,
    /// Those of the last epoch, for `train-end`.
    pub metrics: Map,
    /// How many processes saved a part.
    pub ranks: u32,
    pub has_model: bool,
    /// Whether the trainer's files are the parts that `save_part` wrote on every rank.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_sharded: bool,
    /// Whether it is kept for good, whatever a later config says.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_permanent: bool,
    #[serde(flatten)]
    pub identity: Identity,
    /// The hyperparameters that plugins have set, with their values now.
    pub overrides: Map,
    pub stop: Option<Stop>,
    /// The number of journalled changes that came before it.
    pub journal: u64,
    /// The number of the last line that the ledger of models had.
    #[serde(default)]
    pub ledger: u64,
    /// The run's folder or URL, which tells a copy of the run from the original.
    #[serde(default)]
    pub location: Option<String>,
    #[serde(default, skip_serializing_if = "Deferred::is_empty")]
    pub deferred: Deferred,
    #[serde(default)]
    pub epoch: EpochRecord,
    /// Also those that are not in today's config, so that they can come back.
    pub plugins: IndexMap<String, PluginRecord>,
}

impl Manifest {
    /// `None` if the checkpoint has none that makes sense.
    pub fn read(checkpoint: &Path) -> Result<Option<Self>> {
        let path = checkpoint.join(MANIFEST);
        Self::parse(&found(std::fs::read(&path)).to("read", &path)?.unwrap_or_default(), &path)
    }

    pub fn parse(text: &[u8], path: &Path) -> Result<Option<Self>> {
        let mut manifest = parse_versioned(text, path)?;
        manifest.iter_mut().for_each(|manifest| older::upgrade_manifest(manifest, text));
        Ok(manifest)
    }
}

/// What a resume needs to know of the epoch that a checkpoint is in.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EpochRecord {
    /// The step at which the epoch began.
    pub first_step: u64,
    /// Whether a resume must go back into the epoch, though a stop stands.
    pub is_reentered: bool,
}

/// Where a forked run came from.
#[derive(Serialize, Deserialize)]
pub struct ForkOrigin {
    pub format: u32,
    pub original: PathBuf,
    pub checkpoint: u64,
    /// The original's output folders outside its own, which the fork must never write in.
    pub outside: BTreeSet<PathBuf>,
}

/// What makes this run this run.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Identity {
    pub key: Value,
    pub structure: Option<String>,
    pub hyperparameters: Map,
    /// See [`callbox_core::Options::shaping`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shaping: Vec<String>,
    /// See [`callbox_core::Options::details`].
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub details: Map,
    /// See [`callbox_core::Options::loose_details`].
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub loose_details: Map,
    /// See [`callbox_core::Options::stage`].
    #[serde(default)]
    pub stage: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PluginRecord {
    /// A digest of its code and settings.
    pub fingerprint: String,
    /// Its `use`, by which it is known after it has been renamed.
    #[serde(default, rename = "use")]
    pub source: Option<String>,
    /// For a plugin from a registry, the digest of the manifest that the run pulled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    #[serde(flatten)]
    pub folder: StoredFolder,
    pub logs: BTreeMap<Name, LogMark>,
    /// The files in its folder that this run wrote, models aside.
    #[serde(default)]
    pub files: Option<BTreeSet<Name>>,
    /// Its newest models and its best one. The ledger has them all.
    pub models: Vec<ModelRecord>,
    pub held: Option<HeldRecord>,
    /// The best evaluation that it has reported.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub best: Option<Best>,
    /// What its metrics, pictures and texts take up outside its folder.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub added_bytes: u64,
    /// What its state counts for against its `disk`.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub state_bytes: u64,
    /// What it has spent of its `total_time`, if it has that limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub total_seconds: Option<f64>,
    /// Why it was disabled, if it was.
    pub disabled: Option<String>,
}

fn is_zero(bytes: &u64) -> bool {
    *bytes == 0
}

/// Where a log ended at a checkpoint.
#[derive(Serialize, Deserialize)]
pub struct LogMark {
    #[serde(flatten)]
    pub end: FileEnd,
    /// For an unfinished record file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub records: Option<Packer>,
}

impl Clone for LogMark {
    fn clone(&self) -> Self {
        Self { end: self.end, records: self.records.as_ref().map(Packer::at_rest) }
    }
}

/// A model that the trainer wrote for a plugin.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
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
    /// The weights alone, as the trainer's `write_held` wrote them.
    Weights,
}

impl HeldRecord {
    pub fn has_files(&self) -> bool {
        !matches!(self, Self::Mark(_))
    }
}
