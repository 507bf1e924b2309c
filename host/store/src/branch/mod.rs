//! Going back to a kept checkpoint: in place, or as a new run.

mod fork;
mod rewind;

use std::path::PathBuf;

use callbox_core::{Error, Result};

pub use fork::fork;
pub use rewind::rewind;

use crate::checkpoint::Checkpoint;
use crate::folder::{Layout, Ledger, LedgerLine, PluginRecord, SavedModel, current_models};
use crate::outputs::Foreign;
use crate::storage::{Folder, Past, Slot};

/// One rank's part of a checkpoint, with all that is needed to find its outputs.
struct Part {
    layout: Layout,
    checkpoint: Checkpoint,
    past: Past,
    ledger: Vec<LedgerLine>,
}

impl Part {
    /// Every rank's part of a checkpoint. It is an error unless all of it can be brought back.
    fn read_all(root: &Layout, number: u64) -> Result<Vec<Self>> {
        let numbers = root.checkpoint_numbers()?;
        if !numbers.contains(&number) {
            let kept: Vec<_> = numbers.iter().map(u64::to_string).collect();
            let kept = if kept.is_empty() { "none".into() } else { kept.join(", ") };
            return Err(Error::Usage(format!(
                "{} has no checkpoint {number}; it keeps: {kept}",
                root.dir().display()
            )));
        }
        let mut parts = vec![Self::read(root.clone(), number)?];
        for rank in 1..parts[0].checkpoint.manifest.ranks {
            parts.push(Self::read(root.of_rank(rank), number)?);
        }
        Ok(parts)
    }

    fn read(layout: Layout, number: u64) -> Result<Self> {
        let path = layout.checkpoint(number);
        let refuse = |problem: String| {
            Error::Resume(format!("cannot go back to {}: {problem}", path.display()))
        };
        let mut checkpoint = Checkpoint::verify(path.clone(), number)?.map_err(refuse)?;
        if let Some(problem) = checkpoint.drop_damaged_held()?.pop() {
            return Err(refuse(problem));
        }
        let past = Past::read(layout.journal(), checkpoint.manifest.journal)?;
        let part = Self { ledger: Ledger::read(&layout)?, layout, checkpoint, past };
        for record in part.checkpoint.manifest.plugins.values() {
            if let Some(problem) = part.find_loss(record)? {
                return Err(refuse(problem));
            }
        }
        Ok(part)
    }

    fn folder(&self, record: &PluginRecord) -> Folder {
        record.folder.locate(self.layout.dir())
    }

    fn models(&self, record: &PluginRecord) -> Vec<SavedModel> {
        let (folder, dir) = (self.folder(record), self.layout.dir());
        let is_then = |line: &&LedgerLine| {
            line.number <= self.checkpoint.manifest.ledger && line.folder.is(&folder, dir)
        };
        current_models(self.ledger.iter().filter(is_then), &record.models)
    }

    /// Says which of a plugin's outputs is no longer to be had as it was at the checkpoint.
    fn find_loss(&self, record: &PluginRecord) -> Result<Option<String>> {
        let folder = self.folder(record);
        let past = self.past.of(&folder, self.layout.dir());
        let lost = |name| {
            Ok(Some(format!(
                "{name} in {} has been removed or changed since",
                folder.path().display()
            )))
        };
        if let Some(name) = record.files.iter().flatten().find(|name| past.find(name).is_none()) {
            return lost(name);
        }
        for (name, mark) in &record.logs {
            if !past.find(name).map_or(Ok(false), |path| mark.end.is_in(&Slot::at(&path)?))? {
                return lost(name);
            }
        }
        for saved in &self.models(record) {
            let is_intact = |path: PathBuf| {
                Ok::<_, Error>(Foreign::find_at(&Slot::at(&path)?, &[saved])?.changed.is_empty())
            };
            let name = &saved.record.name;
            if !past.locate(name).filter(|path| path.exists()).map_or(Ok(false), is_intact)? {
                return Ok(Some(format!(
                    "the model {name} in {} has been removed or changed since",
                    folder.path().display()
                )));
            }
        }
        Ok(None)
    }
}
