//! The host's calls on the trainer's model. It is saved once for all who ask while it is unchanged,
//! and if it is sharded, each call is made on every rank.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use callbox_core::{Communicator, Error, Form, Result, Snapshot, Tensor, Trainer, TrainerResult};
use callbox_store::checkpoint::Staging;
use callbox_store::storage::{Lease, Sharing, Slot};

use super::shards::{Order, Shards};
use super::share::{load_held, save_as, write_held};

pub struct ModelSaver {
    /// Whose staging folder the trainer writes in.
    lease: Arc<Lease>,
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
    pub fn new(lease: Arc<Lease>) -> Self {
        Self {
            lease,
            version: 0,
            copies: Vec::new(),
            lacks_export: false,
            saves_in_parts: false,
            shards: None,
            snapshots_taken: 0,
        }
    }

    pub fn save_in_parts(&mut self, group: &Communicator) {
        self.saves_in_parts = true;
        self.shards = group.are_many().then(|| Shards::new(group.clone(), self.lease.clone()));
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
        if self.shards.is_some() {
            return Err(Error::Usage("the model is sharded, and rank 0 has only a part".into()));
        }
        Ok(())
    }

    /// Lets rank 0 give orders to the other ranks of a sharded trainer, if it is one.
    #[inline]
    pub fn begin_orders(&mut self) -> bool {
        self.shards.as_mut().map(Shards::begin).is_some()
    }

    /// Rank 0 says that it has no more orders. Another rank carries them out until it does.
    pub fn end_orders(
        &mut self,
        result: Result,
        staging: Option<&mut Staging>,
        trainer: &mut dyn Trainer,
    ) -> Result {
        match &mut self.shards {
            Some(shards) => shards.end(result, staging, trainer),
            None => result,
        }
    }

    /// Deletes what [`Self::stage`] wrote.
    pub fn discard(&mut self, staged: &Slot) -> Result {
        self.forget(&staged.path);
        self.lease.throw_away(staged)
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
    pub fn stage(&mut self, form: Form, trainer: &mut dyn Trainer) -> Result<Slot> {
        let staged = self.lease.scratch()?;
        self.write(trainer, form, &staged)?;
        Ok(staged)
    }

    /// Gives a checkpoint this rank's part of the trainer. `in_background` says that a copy will do.
    pub fn save_for(
        &mut self,
        staging: &mut Staging,
        in_background: bool,
        trainer: &mut dyn Trainer,
    ) -> Result {
        let slot = staging.trainer_slot()?;
        slot.create_scratch_dir()?;
        if in_background
            && let Some(write) = trainer.save_later(&slot.path).optional("save_later")?
        {
            staging.write_later("save_later", write);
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
            _ => Order::Restore(held.number),
        };
        self.on_all(order, || trainer.restore(&held.snapshot).required("restore"))
    }

    /// Adds a snapshot to a checkpoint. False if the trainer cannot write one by itself.
    pub fn write_held(
        &mut self,
        held: &NumberedSnapshot,
        plugin: &str,
        staging: &mut Staging,
        trainer: &mut dyn Trainer,
    ) -> Result<bool> {
        let order = Order::WriteHeld { number: held.number, plugin: plugin.into() };
        let is_written =
            self.on_all(order, || write_held(&held.snapshot, plugin, staging, trainer))?;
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
