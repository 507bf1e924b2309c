//! A checkpoint on its way to the disk.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Checkpoint, Checkpoints, Rotation};
use crate::config::{Limit, Limits};
use crate::folder::in_checkpoint::{self, HELD, LOCAL, MANIFEST, STATES, SUMS, TRAINER};
use crate::folder::{Manifest, RunFolder, States};
use crate::model::{Halt, IoContext};
use crate::ranks::Agreed;
use crate::storage::{Sharing, Slot, Sums, Unsynced, create_parent, to_json};
use crate::trainer::TrainerResult;
use crate::{Result, Writer};

/// All that a checkpoint holds. It borrows nothing from the run, so another thread may write it.
pub struct Capture {
    pub manifest: Manifest,
    pub states: States,
    /// The plugins' logs, which must be durable up to the marks in the manifest.
    pub logs: Vec<Unsynced>,
    staged: Slot,
    /// Where this rank writes the model's files. It is `staged`, except on the other ranks of a
    /// sharded trainer, whose files go into rank 0's checkpoint.
    model: Slot,
    /// What the trainer has left to be written, each with the name of the method that gave it.
    writers: Vec<(&'static str, Writer)>,
    held: Vec<HeldCopy>,
    /// The plugins whose `checkpoint_bytes` it must stay within.
    limits: Vec<(String, Limits)>,
}

/// Held weights that are on disk already.
struct HeldCopy {
    plugin: String,
    from: PathBuf,
    sharing: Sharing,
    sums: Sums,
}

/// A checkpoint that is whole and durable, in the staging folder.
pub struct Written {
    capture: Capture,
    sums: Sums,
    part: Option<Part>,
}

/// Another rank's files for rank 0's checkpoint, which are durable in its own staging folder.
#[derive(Serialize, Deserialize)]
pub struct Part {
    folder: PathBuf,
    sums: Sums,
}

impl Capture {
    /// Taking what the ranks have agreed means that no checkpoint can commit while one of them
    /// has a request that it would forget.
    pub fn begin(
        run: &RunFolder,
        agreed: &Agreed,
        mut manifest: Manifest,
        is_leader: bool,
    ) -> Result<Self> {
        manifest.deferred = agreed.deferred.clone();
        manifest.habits.reenters_epoch = agreed.reenters_epoch;
        // The space of the last one pruned is needed now.
        run.lease.finish_sweeping();
        let staged = run.lease.scratch()?;
        staged.create_scratch_dir()?;
        let mut model = staged.clone();
        if manifest.is_sharded && !is_leader {
            model = run.lease.scratch()?;
            model.create_scratch_dir()?;
        }
        let (states, logs, writers, held, limits) = Default::default();
        Ok(Self { manifest, states, logs, staged, model, writers, held, limits })
    }

    /// The free slot for what the trainer's `save` writes.
    pub fn trainer_slot(&self) -> Result<Slot> {
        self.model.child(TRAINER)
    }

    /// The free slot for what its `save_local` writes.
    pub fn local_slot(&self) -> Result<Slot> {
        self.staged.child(LOCAL)
    }

    /// The free slot for a plugin's held weights.
    pub fn held_slot(&self, plugin: &str) -> Result<Slot> {
        let held = self.model.child(HELD)?;
        if !held.exists()? {
            held.create_scratch_dir()?;
        }
        held.child(plugin)
    }

    /// Takes over held weights that were saved in the staging folder.
    pub fn move_held(&self, plugin: &str, saved: &Slot) -> Result {
        saved.rename(&self.held_slot(plugin)?).to("move", &saved.path)
    }

    /// Has a plugin hold the very weights that the trainer saves.
    pub fn hold_current(&mut self, plugin: &str) {
        let (from, sums) = (self.staged.path.join(TRAINER), Sums::default());
        self.held.push(HeldCopy { plugin: plugin.into(), from, sharing: Sharing::Allowed, sums });
    }

    /// Has a plugin hold what it held at the newest checkpoint.
    ///
    /// A checkpoint is its successor's fallback, so the two must not share a file that one fault
    /// could damage. Each links to the one before its predecessor instead, and a new best thus
    /// costs one real copy.
    pub fn inherit_held(&mut self, plugin: &str, checkpoints: &Checkpoints) {
        let Some(newest) = &checkpoints.newest else { return };
        let sums = newest.held_sums(plugin);
        let is_twin =
            |previous: &&Checkpoint| previous.held_sums(plugin) == sums && previous.path.exists();
        let twin = checkpoints.previous.as_ref().filter(is_twin);
        let (source, sharing) = match twin {
            Some(previous) => (previous, Sharing::Allowed),
            None if checkpoints.backups.keep == 1 => (newest, Sharing::Allowed),
            None => (newest, Sharing::Forbidden),
        };
        let from = source.held_folder(plugin);
        self.held.push(HeldCopy { plugin: plugin.into(), from, sharing, sums });
    }

    pub fn limit_by(&mut self, plugin: &str, limits: Limits) {
        self.limits.push((plugin.into(), limits));
    }

    pub fn write_later(&mut self, call: &'static str, write: Writer) {
        self.writers.push((call, write));
    }

    /// The checkpoint that this will be, without its sums.
    pub(super) fn preview(&self, path: PathBuf, number: u64) -> Checkpoint {
        let (manifest, states) = (self.manifest.clone(), self.states.clone());
        let (sums, former_names) = Default::default();
        Checkpoint { number, path, manifest, states, sums, former_names }
    }

    pub fn write(mut self) -> Result<Written> {
        // Each runs even after a failure, since the other ranks may be waiting for this one in it.
        let outcomes: Vec<_> =
            self.writers.drain(..).map(|(call, write)| write().required(call)).collect();
        outcomes.into_iter().collect::<Result>()?;
        self.logs.drain(..).try_for_each(Unsynced::sync)?;
        let held = self.model.child(HELD)?;
        let mut saves = if held.exists()? { held.children()? } else { Vec::new() };
        saves.extend([self.trainer_slot()?, self.local_slot()?]);
        saves.iter().try_for_each(Slot::make_links_relative)?;

        let mut part = None;
        if self.model.path != self.staged.path {
            let mut sums = Sums::default();
            sums.seal(&self.model)?;
            part = Some(Part { folder: self.model.path.clone(), sums });
        }
        let mut sums = Sums::default();
        for copy in std::mem::take(&mut self.held) {
            Slot::at(&copy.from)?.copy_to(&self.held_slot(&copy.plugin)?, copy.sharing)?;
            sums.inherit(&in_checkpoint::held(&copy.plugin), copy.sums);
        }
        self.staged.child(MANIFEST)?.write(&to_json(&self.manifest))?;
        self.staged.child(STATES)?.write(&to_json(&self.states))?;
        sums.seal(&self.staged)?;
        let written = Written { capture: self, sums, part };
        written.write_sums()?;
        Ok(written)
    }
}

impl Written {
    pub fn take_part(&mut self) -> Option<Part> {
        self.part.take()
    }

    /// Moves the other ranks' files in beside rank 0's, so that the checkpoint is one folder which
    /// any number of ranks can load.
    pub fn join(&mut self, parts: impl IntoIterator<Item = Part>) -> Result {
        let mut has_grown = false;
        for Part { folder, sums } in parts {
            Slot::at(&folder)?.merge_into(&self.capture.staged)?;
            sums.iter().for_each(|(name, sum)| self.sums.insert(name, sum));
            has_grown = true;
        }
        if has_grown { self.write_sums() } else { Ok(()) }
    }

    pub(super) fn held_folder(&self, plugin: &str) -> PathBuf {
        self.capture.staged.path.join(in_checkpoint::held(plugin))
    }

    pub(super) fn commit(self, rotation: &mut Rotation, number: u64) -> Result<Checkpoint> {
        let Self { capture: Capture { manifest, states, staged, .. }, sums, .. } = self;
        let path = rotation.layout.checkpoint(number);
        create_parent(&path)?;
        staged.move_to(&Slot::at(&path)?)?;
        rotation.numbers.push_back(number);
        Ok(Checkpoint { number, path, manifest, states, sums, former_names: BTreeMap::new() })
    }

    fn write_sums(&self) -> Result {
        for (plugin, limits) in &self.capture.limits {
            let checked = limits.check(Limit::CheckpointBytes, self.sums.bytes());
            checked.map_err(|limit| Halt::from(limit).blame(plugin, "a checkpoint"))?;
        }
        let file = self.capture.staged.child(SUMS)?;
        file.write(&to_json(&self.sums))?;
        file.sync()?;
        file.sync_parent()
    }
}
