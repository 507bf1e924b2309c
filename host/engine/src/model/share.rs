//! One rank's share of the calls that all ranks of a sharded trainer make at once.

use std::path::Path;

use callbox_core::{Form, Result, Snapshot, Trainer, TrainerResult};
use callbox_store::checkpoint::Staging;
use callbox_store::storage::Slot;

/// Saves the model at a free slot. False if the trainer has no `export`.
pub fn save_as(form: Form, slot: &Slot, trainer: &mut dyn Trainer) -> Result<bool> {
    slot.create_scratch_dir()?;
    if form == Form::Resumable {
        trainer.save(&slot.path).required("save")?;
    } else if trainer.export(&slot.path).optional("export")?.is_none() {
        return slot.remove().map(|()| false);
    }
    slot.make_links_relative().map(|()| true)
}

/// Adds a snapshot to a checkpoint. False if the trainer cannot write one by itself.
pub fn write_held(
    snapshot: &Snapshot,
    plugin: &str,
    staging: &mut Staging,
    trainer: &mut dyn Trainer,
) -> Result<bool> {
    let slot = staging.held_slot(plugin)?;
    slot.create_scratch_dir()?;
    let Some(write) = trainer.write_held(snapshot, &slot.path).optional("write_held")? else {
        return slot.remove().map(|()| false);
    };
    staging.write_later("write_held", write);
    Ok(true)
}

/// Restores the snapshot that [`write_held`] wrote.
pub fn load_held(folder: &Path, trainer: &mut dyn Trainer) -> Result {
    let snapshot = trainer.read_held(folder).required("read_held")?;
    trainer.restore(&snapshot).required("restore")
}
