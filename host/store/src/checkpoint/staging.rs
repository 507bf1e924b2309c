//! The trainer's and the plugins' files for a checkpoint, in the staging folder.

use std::path::PathBuf;

use callbox_core::{IoContext, Result, TrainerResult, Writer};
use serde::{Deserialize, Serialize};

use super::{Checkpoint, Checkpoints};
use crate::folder::in_checkpoint::{self, HELD, LOCAL, TRAINER};
use crate::storage::{Lease, Sharing, Slot, Sums, Unsynced};

/// The files that have been written so far, and the writes and copies that are left to do.
pub struct Staging {
    staged: Slot,
    /// Where this rank writes the model's files. It is `staged`, except on the other ranks of a
    /// sharded trainer, whose files go into rank 0's checkpoint.
    model: Slot,
    /// What the trainer has left to be written, each with the name of the method that gave it.
    writers: Vec<(&'static str, Writer)>,
    held: Vec<HeldCopy>,
    /// The plugins' logs, which must be durable up to their marks in the manifest.
    logs: Vec<Unsynced>,
}

/// Held weights that are on disk already.
struct HeldCopy {
    plugin: String,
    from: PathBuf,
    sharing: Sharing,
    sums: Sums,
}

/// Another rank's files for rank 0's checkpoint, which are durable in its own staging folder.
#[derive(Serialize, Deserialize)]
pub struct Part {
    pub(super) folder: PathBuf,
    pub(super) sums: Sums,
}

impl Staging {
    /// `is_for_leader` says that this rank's files of the model go into rank 0's checkpoint.
    pub fn begin(lease: &Lease, is_for_leader: bool) -> Result<Self> {
        // The space of the checkpoint that was pruned last is needed now.
        lease.finish_sweeping();
        let create = || lease.scratch().and_then(|slot| slot.create_scratch_dir().map(|()| slot));
        let staged = create()?;
        let model = if is_for_leader { create()? } else { staged.clone() };
        Ok(Self { staged, model, writers: Vec::new(), held: Vec::new(), logs: Vec::new() })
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

    pub fn sync_later(&mut self, logs: Vec<Unsynced>) {
        self.logs.extend(logs);
    }

    pub fn write_later(&mut self, call: &'static str, write: Writer) {
        self.writers.push((call, write));
    }

    pub(super) fn folder(&self) -> &Slot {
        &self.staged
    }

    /// Does what is left. Returns the sums that are known, and any part for rank 0.
    pub(super) fn write(&mut self) -> Result<(Sums, Option<Part>)> {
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
        Ok((sums, part))
    }
}
