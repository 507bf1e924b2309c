//! Tells the files that the trainer wrote for a model from those that someone else put there.

use std::path::PathBuf;

use callbox_core::{Name, Result};

use crate::folder::{Kept, RunFolder, SavedModel};
use crate::older;
use crate::storage::{Folder, Slot, within};

/// Files in a model's place that the run could not make again, by their paths within it.
#[derive(Default)]
pub struct Foreign {
    /// Those that sit beside the model's own, such as a tokenizer. They suit its successor too.
    pub added: Vec<PathBuf>,
    /// Those that take the place of the model's own.
    pub changed: Vec<PathBuf>,
}

impl Foreign {
    /// `versions` are the models that the run may have left at `name`.
    pub fn find(folder: &Folder, name: &Name, versions: &[&SavedModel]) -> Result<Self> {
        folder.find(name)?.map_or(Ok(Self::default()), |slot| Self::find_at(&slot, versions))
    }

    pub fn find_at(slot: &Slot, versions: &[&SavedModel]) -> Result<Self> {
        let files = slot.files()?;
        let receipts: Vec<_> = versions.iter().filter_map(|saved| saved.files.as_ref()).collect();
        if older::holds_model_without_receipt(slot, versions)? {
            return Ok(Self::default());
        }
        let mut foreign = Self::default();
        for file in files {
            let key = file.to_string_lossy();
            let mut stamps = receipts.iter().filter_map(|receipt| receipt.get(&*key)).peekable();
            if stamps.peek().is_none() && !receipts.is_empty() {
                foreign.added.push(file);
            } else if !stamps.any(|stamp| stamp.matches(&within(&slot.path, &file))) {
                foreign.changed.push(file);
            }
        }
        Ok(foreign)
    }

    /// Copies them all out of the way, and returns where the added ones went.
    pub fn keep(self, run: &RunFolder, folder: &Folder, name: &Name) -> Result<Option<Kept>> {
        run.keep(folder, name, self.changed, "is not as this run wrote it")?;
        let reason = "was added by someone else (it goes back if this model is saved again)";
        run.keep(folder, name, self.added, reason)
    }
}
