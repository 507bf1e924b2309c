//! The host's calls on the trainer's model. It is saved once for all who ask while it is unchanged,
//! and if it is sharded, each call is made on every rank.

use std::path::{Path, PathBuf};

use super::shards::{Order, Shards};
use crate::checkpoint::Capture;
use crate::folder::RunFolder;
use crate::ranks::Ranks;
use crate::storage::{Sharing, Slot};
use crate::trainer::TrainerResult;
use crate::{Error, Form, Result, Snapshot, Tensor, Trainer};

#[derive(Default)]
pub struct ModelSaver {
    /// Goes up whenever the trainer may have changed.
    version: u64,
    /// Where this version has been saved already.
    copies: Vec<(Form, PathBuf)>,
    lacks_export: bool,
    saves_in_parts: bool,
    /// `None` unless the parts are on several ranks.
    shards: Option<Shards>,
    snapshots_taken: u64,
}

/// Rank 0's part of a snapshot, and the number by which the other ranks know theirs.
pub struct NumberedSnapshot {
    pub snapshot: Snapshot,
    pub number: u64,
}

impl ModelSaver {
    pub fn save_in_parts(&mut self, ranks: &Ranks) {
        self.saves_in_parts = true;
        self.shards = ranks.are_many().then(|| Shards::new(ranks.clone()));
    }

    pub fn saves_in_parts(&self) -> bool {
        self.saves_in_parts
    }

    /// Whether other ranks hold parts of the trainer's state.
    #[inline]
    pub fn is_sharded(&self) -> bool {
        self.shards.is_some()
    }

    /// Refuses what only a rank with the whole model could do.
    pub fn check_whole(&self) -> Result {
        if self.is_sharded() {
            return Err(Error::Usage("the model is sharded, and rank 0 has only a part".into()));
        }
        Ok(())
    }

    pub fn shards(&mut self) -> Option<&mut Shards> {
        self.shards.as_mut()
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    #[inline]
    pub fn note_change(&mut self) {
        self.version += 1;
        self.copies.clear();
    }

    /// Notes a place that holds what [`Self::stage`] just wrote.
    pub fn note_copy(&mut self, form: Form, path: PathBuf) {
        self.copies.push((self.actual(form), path));
    }

    /// Forgets the copies in or around a place that is about to change.
    pub fn forget(&mut self, path: &Path) {
        self.copies.retain(|(_, copy)| !copy.starts_with(path) && !path.starts_with(copy));
    }

    /// Writes the model in the staging folder.
    pub fn stage(
        &mut self,
        run: &RunFolder,
        form: Form,
        trainer: &mut dyn Trainer,
    ) -> Result<Slot> {
        let staged = run.lease.scratch()?;
        self.write(trainer, form, &staged)?;
        Ok(staged)
    }

    /// Gives a checkpoint this rank's part of the trainer. `in_background` says that a copy will do.
    pub fn save_for(
        &mut self,
        capture: &mut Capture,
        in_background: bool,
        trainer: &mut dyn Trainer,
    ) -> Result {
        let slot = capture.trainer_slot()?;
        slot.create_scratch_dir()?;
        if in_background
            && let Some(write) = trainer.save_later(&slot.path).optional("save_later")?
        {
            capture.write_later("save_later", write);
            return Ok(());
        }
        if self.saves_in_parts {
            return trainer.save_part(&slot.path).required("save_part");
        }
        slot.remove()?;
        self.write(trainer, Form::Resumable, &slot)
    }

    pub fn load(&mut self, folder: &Path, trainer: &mut dyn Trainer) -> Result {
        self.note_change();
        self.on_all(Order::Load(folder.into()), || trainer.load(folder).required("load"))
    }

    /// `None` if the trainer has no snapshots. The other ranks let go of the one that it `replaces`.
    pub fn snapshot(
        &mut self,
        replaces: Option<u64>,
        trainer: &mut dyn Trainer,
    ) -> Result<Option<NumberedSnapshot>> {
        self.snapshots_taken += 1;
        let number = self.snapshots_taken;
        let take = || trainer.snapshot().optional("snapshot");
        let snapshot = self.on_all(Order::Snapshot { number, replaces }, take)?;
        Ok(snapshot.map(|snapshot| NumberedSnapshot { snapshot, number }))
    }

    pub fn restore(&mut self, held: &NumberedSnapshot, trainer: &mut dyn Trainer) -> Result {
        self.note_change();
        let order = match &held.snapshot {
            Snapshot::Mark(mark) => Order::RestoreMark(mark.clone()),
            Snapshot::Memory(_) => Order::Restore(held.number),
        };
        self.on_all(order, || trainer.restore(&held.snapshot).required("restore"))
    }

    /// Adds a snapshot to a checkpoint. False if the trainer cannot write one by itself.
    pub fn write_held(
        &mut self,
        held: &NumberedSnapshot,
        plugin: &str,
        capture: &mut Capture,
        trainer: &mut dyn Trainer,
    ) -> Result<bool> {
        let order = Order::WriteHeld { number: held.number, plugin: plugin.into() };
        let is_written =
            self.on_all(order, || write_held(&held.snapshot, plugin, capture, trainer))?;
        if self.saves_in_parts && !is_written {
            let source = "a trainer that saves in parts and has snapshots needs it".into();
            return Err(Error::Trainer { call: "write_held", source });
        }
        Ok(is_written)
    }

    /// Restores the snapshot that [`Self::write_held`] wrote.
    pub fn restore_held(&mut self, folder: &Path, trainer: &mut dyn Trainer) -> Result {
        self.note_change();
        self.on_all(Order::RestoreHeld(folder.into()), || load_held(folder, trainer))
    }

    pub fn collect(
        &mut self,
        name: &str,
        rows: u32,
        trainer: &mut dyn Trainer,
    ) -> Result<Option<Vec<Tensor>>> {
        let collect = || trainer.collect(name, rows).optional("collect");
        self.on_all(Order::Collect(name.into(), rows), collect)
    }

    /// Writes the model as a folder at a free slot, not yet durably.
    fn write(&mut self, trainer: &mut dyn Trainer, form: Form, slot: &Slot) -> Result {
        let form = self.actual(form);
        if let Some((_, copy)) = self.copies.iter().find(|(other, _)| *other == form) {
            // Not a link: a user may edit a published model in place.
            return Slot::at(copy)?.copy_to(slot, Sharing::Forbidden);
        }
        let mut save = || save_as(form, slot, trainer);
        let (is_saved, parts) = match &mut self.shards {
            Some(shards) => shards.order(Order::Save(form), save)?,
            None => (save()?, Vec::new()),
        };
        if !is_saved {
            self.lacks_export = true;
            return self.write(trainer, form, slot);
        }
        parts.iter().try_for_each(|part| Slot::at(part)?.merge_into(slot))
    }

    fn on_all<T>(&mut self, order: Order, mine: impl FnOnce() -> Result<T>) -> Result<T> {
        match &mut self.shards {
            Some(shards) => shards.order(order, mine).map(|(mine, _)| mine),
            None => mine(),
        }
    }

    fn actual(&self, form: Form) -> Form {
        if self.lacks_export { Form::Resumable } else { form }
    }
}

/// This rank's share of a save, at a free slot. False if the trainer has no `export`.
pub(super) fn save_as(form: Form, slot: &Slot, trainer: &mut dyn Trainer) -> Result<bool> {
    slot.create_scratch_dir()?;
    if form == Form::Resumable {
        trainer.save(&slot.path).required("save")?;
    } else if trainer.export(&slot.path).optional("export")?.is_none() {
        return slot.remove().map(|()| false);
    }
    slot.make_links_relative().map(|()| true)
}

/// This rank's share of [`ModelSaver::write_held`].
pub(super) fn write_held(
    snapshot: &Snapshot,
    plugin: &str,
    capture: &mut Capture,
    trainer: &mut dyn Trainer,
) -> Result<bool> {
    let slot = capture.held_slot(plugin)?;
    slot.create_scratch_dir()?;
    let Some(write) = trainer.write_held(snapshot, &slot.path).optional("write_held")? else {
        return slot.remove().map(|()| false);
    };
    capture.write_later("write_held", write);
    Ok(true)
}

/// This rank's share of [`ModelSaver::restore_held`].
pub(super) fn load_held(folder: &Path, trainer: &mut dyn Trainer) -> Result {
    let snapshot = trainer.read_held(folder).required("read_held")?;
    trainer.restore(&snapshot).required("restore")
}
