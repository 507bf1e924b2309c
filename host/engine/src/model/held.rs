//! The weights that a plugin holds, such as the best so far.

use std::path::{Path, PathBuf};

use callbox_core::config::{Limit, Limits};
use callbox_core::{Form, Halt, Result, Snapshot, Trainer, TrainerResult};
use callbox_store::checkpoint::{Checkpoints, Staging};
use callbox_store::folder::HeldRecord;
use callbox_store::storage::Slot;

use super::saver::{ModelSaver, NumberedSnapshot};

pub struct Held {
    /// `None` if the weights are only on disk.
    in_memory: Option<NumberedSnapshot>,
    on_disk: OnDisk,
}

enum OnDisk {
    /// Nowhere yet. They are this version of the trainer's weights.
    Nowhere(u64),
    Scratch(Slot),
    NewestCheckpoint(HeldRecord),
}

impl Held {
    /// Leaves the trainer with the held weights, if it had to load them from `folder`.
    pub fn resume(record: &HeldRecord, folder: &Path, trainer: &mut dyn Trainer) -> Result<Self> {
        let snapshot = match record {
            HeldRecord::Mark(mark) => Some(Snapshot::Mark(mark.clone())),
            // Rank 0 is alone here, so a sharded trainer loads them only when they are restored.
            HeldRecord::Snapshot
                if trainer.saves_in_parts().optional("saves_in_parts")? != Some(true) =>
            {
                trainer.load(folder).required("load")?;
                trainer.snapshot().optional("snapshot")?
            }
            _ => None,
        };
        let in_memory = snapshot.map(|snapshot| NumberedSnapshot { snapshot, number: 0 });
        Ok(Self { in_memory, on_disk: OnDisk::NewestCheckpoint(record.clone()) })
    }

    /// Holds the trainer's weights, in place of those that the plugin held before.
    pub fn take(
        old: Option<Self>,
        limits: &Limits,
        saver: &mut ModelSaver,
        trainer: &mut dyn Trainer,
    ) -> Result<Self, Halt> {
        let replaces = old.as_ref().and_then(|old| Some(old.in_memory.as_ref()?.number));
        // The old weights go first, so that two copies are never in memory.
        if let Some(OnDisk::Scratch(old)) = old.map(|old| old.on_disk) {
            saver.discard(&old)?;
        }
        if let Some(snapshot) = saver.snapshot(replaces, trainer)? {
            return Ok(Self {
                in_memory: Some(snapshot),
                on_disk: OnDisk::Nowhere(saver.version()),
            });
        }
        let saved = saver.stage(Form::Resumable, trainer)?;
        limits.check(Limit::ModelBytes, saved.measure()?.0)?;
        saver.note_copy(Form::Resumable, saved.path.clone());
        Ok(Self { in_memory: None, on_disk: OnDisk::Scratch(saved) })
    }

    /// `in_checkpoint` gives their folder in the newest checkpoint, and may have to wait for it.
    pub fn restore(
        &self,
        in_checkpoint: impl FnOnce() -> Result<PathBuf>,
        saver: &mut ModelSaver,
        trainer: &mut dyn Trainer,
    ) -> Result {
        match (&self.in_memory, &self.on_disk) {
            (Some(snapshot), _) => saver.restore(snapshot, trainer),
            (_, OnDisk::Scratch(saved)) => saver.load(&saved.path, trainer),
            (_, OnDisk::NewestCheckpoint(HeldRecord::Weights)) => {
                saver.restore_held(&in_checkpoint()?, trainer)
            }
            _ => saver.load(&in_checkpoint()?, trainer),
        }
    }

    /// Adds the weights to a checkpoint, with a save only if no copy exists.
    pub fn record(
        self,
        plugin: &str,
        checkpoints: &Checkpoints,
        staging: &mut Staging,
        saver: &mut ModelSaver,
        trainer: &mut dyn Trainer,
    ) -> Result<(Self, HeldRecord)> {
        let record = match (self.on_disk, &self.in_memory) {
            (_, Some(NumberedSnapshot { snapshot: Snapshot::Mark(mark), .. })) => {
                HeldRecord::Mark(mark.clone())
            }
            (OnDisk::NewestCheckpoint(record), _) => {
                staging.inherit_held(plugin, checkpoints);
                record
            }
            (OnDisk::Scratch(saved), _) => {
                saver.forget(&saved.path);
                staging.move_held(plugin, &saved)?;
                HeldRecord::Save
            }
            (_, Some(held)) if saver.write_held(held, plugin, staging, trainer)? => {
                HeldRecord::Weights
            }
            (OnDisk::Nowhere(version), Some(held)) if version != saver.version() => {
                save_snapshot(&held.snapshot, &staging.held_slot(plugin)?, trainer)?;
                HeldRecord::Snapshot
            }
            (OnDisk::Nowhere(_), _) => {
                staging.hold_current(plugin);
                HeldRecord::Snapshot
            }
        };
        let on_disk = OnDisk::NewestCheckpoint(record.clone());
        Ok((Self { in_memory: self.in_memory, on_disk }, record))
    }
}

/// Has the trainer save a snapshot, and leaves it with the weights that it had.
fn save_snapshot(snapshot: &Snapshot, target: &Slot, trainer: &mut dyn Trainer) -> Result {
    target.create_scratch_dir()?;
    let live = trainer.snapshot().required("snapshot")?;
    let restored = trainer.restore(snapshot).required("restore");
    let saved = restored.and_then(|()| trainer.save(&target.path).required("save"));
    trainer.restore(&live).required("restore").and(saved)
}
