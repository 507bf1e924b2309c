//! The weights that a plugin holds, such as the best so far.

use std::path::Path;

use super::ModelSaver;
use super::saver::NumberedSnapshot;
use crate::checkpoint::{Capture, Checkpoints};
use crate::config::{Limit, Limits};
use crate::folder::{HeldRecord, RunFolder};
use crate::model::Halt;
use crate::storage::Slot;
use crate::trainer::{TrainerResult, saves_in_parts};
use crate::{Error, Form, Result, Snapshot, Trainer};

#[derive(Default)]
pub struct HeldWeights(Option<Held>);

struct Held {
    /// `None` if they are only on disk.
    in_memory: Option<NumberedSnapshot>,
    on_disk: OnDisk,
}

enum OnDisk {
    /// Nowhere yet. They are this version of the trainer's weights.
    Nowhere(u64),
    Scratch(Slot),
    NewestCheckpoint(HeldRecord),
}

impl HeldWeights {
    /// Leaves the trainer with the held weights, if it had to load them from `folder`.
    pub fn resume(record: &HeldRecord, folder: &Path, trainer: &mut dyn Trainer) -> Result<Self> {
        let snapshot = match record {
            HeldRecord::Mark(mark) => Some(Snapshot::Mark(mark.clone())),
            // Rank 0 is alone here, so a sharded trainer loads them only when they are restored.
            HeldRecord::Snapshot if !saves_in_parts(trainer)? => {
                trainer.load(folder).required("load")?;
                trainer.snapshot().optional("snapshot")?
            }
            _ => None,
        };
        let in_memory = snapshot.map(|snapshot| NumberedSnapshot { snapshot, number: 0 });
        Ok(Self(Some(Held { in_memory, on_disk: OnDisk::NewestCheckpoint(record.clone()) })))
    }

    #[inline]
    pub fn is_holding(&self) -> bool {
        self.0.is_some()
    }

    pub fn hold(
        &mut self,
        run: &RunFolder,
        saver: &mut ModelSaver,
        limits: &Limits,
        trainer: &mut dyn Trainer,
    ) -> Result<(), Halt> {
        let replaces = self.0.as_ref().and_then(|old| Some(old.in_memory.as_ref()?.number));
        // The old weights go first, so that two copies are never in memory.
        if let Some(Held { on_disk: OnDisk::Scratch(old), .. }) = self.0.take() {
            saver.forget(&old.path);
            run.lease.throw_away(&old)?;
        }
        let in_memory = saver.snapshot(replaces, trainer)?;
        let mut on_disk = OnDisk::Nowhere(saver.version());
        if in_memory.is_none() {
            let saved = saver.stage(run, Form::Resumable, trainer)?;
            limits.check(Limit::ModelBytes, saved.measure()?.0)?;
            saver.note_copy(Form::Resumable, saved.path.clone());
            on_disk = OnDisk::Scratch(saved);
        }
        self.0 = Some(Held { in_memory, on_disk });
        Ok(())
    }

    pub fn restore(
        &self,
        plugin: &str,
        run: &RunFolder,
        checkpoints: &mut Checkpoints,
        saver: &mut ModelSaver,
        trainer: &mut dyn Trainer,
    ) -> Result {
        match &self.0 {
            Some(Held { in_memory: Some(snapshot), .. }) => saver.restore(snapshot, trainer),
            Some(Held { on_disk: OnDisk::Scratch(saved), .. }) => saver.load(&saved.path, trainer),
            Some(Held { on_disk: OnDisk::NewestCheckpoint(record), .. }) => {
                let folder = checkpoints.held_folder(plugin, &run.reporter)?;
                match record {
                    HeldRecord::Weights => saver.restore_held(&folder, trainer),
                    _ => saver.load(&folder, trainer),
                }
            }
            _ => Err(Error::Usage("it holds none".into())),
        }
    }

    /// Adds them to a checkpoint, with a save only if no copy exists.
    pub fn record(
        &mut self,
        plugin: &str,
        capture: &mut Capture,
        checkpoints: &Checkpoints,
        saver: &mut ModelSaver,
        trainer: &mut dyn Trainer,
    ) -> Result<Option<HeldRecord>> {
        let Some(Held { in_memory, on_disk }) = &mut self.0 else { return Ok(None) };
        let record = match (&*on_disk, &*in_memory) {
            (_, Some(NumberedSnapshot { snapshot: Snapshot::Mark(mark), .. })) => {
                HeldRecord::Mark(mark.clone())
            }
            (OnDisk::NewestCheckpoint(record), _) => {
                capture.inherit_held(plugin, checkpoints);
                record.clone()
            }
            (OnDisk::Scratch(saved), _) => {
                saver.forget(&saved.path);
                capture.move_held(plugin, saved)?;
                HeldRecord::Save
            }
            (OnDisk::Nowhere(_), None) => return Ok(None),
            (OnDisk::Nowhere(version), Some(held)) => {
                if saver.write_held(held, plugin, capture, trainer)? {
                    HeldRecord::Weights
                } else if *version == saver.version() {
                    capture.hold_current(plugin);
                    HeldRecord::Snapshot
                } else {
                    save_snapshot(&held.snapshot, &capture.held_slot(plugin)?, trainer)?;
                    HeldRecord::Snapshot
                }
            }
        };
        *on_disk = OnDisk::NewestCheckpoint(record.clone());
        Ok(Some(record))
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
