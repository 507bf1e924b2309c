//! Finds outputs as they were at a checkpoint, from the journal, without undoing anything.

use std::path::{Path, PathBuf};

use callbox_core::Name;
use callbox_core::Result;

use super::{Change, Entry, Folder, Journal, within};

pub struct Past {
    journal: Journal,
    /// The changes since the checkpoint, oldest first.
    entries: Vec<Entry>,
}

impl Past {
    /// `position` is the number of changes that came before the checkpoint.
    pub fn read(journal: PathBuf, position: u64) -> Result<Self> {
        let journal = Journal::open(journal, position)?;
        let mut entries = journal.since(position)?;
        entries.reverse();
        Ok(Self { journal, entries })
    }

    /// Where the thing that had this name is now. `None` if the name was first used later.
    pub fn locate(&self, folder: &Folder, run_dir: &Path, name: &Name) -> Option<PathBuf> {
        let mut name = name;
        for entry in self.of(folder, run_dir) {
            match &entry.change {
                Change::Create { name: created, made }
                    if name.is_within(made.as_ref().unwrap_or(created)) =>
                {
                    return None;
                }
                Change::Displace { name: displaced } if name.is_within(displaced) => {
                    let kept = self.journal.displaced(entry);
                    // An entry is written before its change, which a kill may have prevented.
                    if kept.symlink_metadata().is_ok() {
                        return Some(within(&kept, name.path_from(displaced)));
                    }
                }
                Change::Rename { from, to }
                    if name == from && self.has_happened(entry, folder, run_dir, from) =>
                {
                    name = to
                }
                _ => {}
            }
        }
        Some(within(folder.path(), name.as_str()))
    }

    /// The length that a log had, if the journal says that it has grown since.
    pub fn length(&self, folder: &Folder, run_dir: &Path, name: &Name) -> Option<u64> {
        let first = self
            .of(folder, run_dir)
            .find(|entry| entry.change.names().any(|other| name.is_within(other)))?;
        if let Change::Grow { len, .. } = first.change { Some(len) } else { None }
    }

    /// The names that have changed in a folder, in order and with repeats.
    pub fn changed<'a>(
        &'a self,
        folder: &'a Folder,
        run_dir: &'a Path,
    ) -> impl Iterator<Item = &'a Name> {
        self.of(folder, run_dir).flat_map(|entry| entry.change.names())
    }

    /// Whether a rename was made, and not just announced. If its source is there, a later entry
    /// must have made that again.
    fn has_happened(&self, rename: &Entry, folder: &Folder, run_dir: &Path, from: &Name) -> bool {
        let mut later = self.of(folder, run_dir).filter(|entry| entry.number > rename.number);
        !folder.path().join(from.as_str()).exists()
            || later.any(|entry| entry.change.names().any(|name| name == from))
    }

    fn of<'a>(&'a self, folder: &'a Folder, run_dir: &'a Path) -> impl Iterator<Item = &'a Entry> {
        self.entries.iter().filter(|entry| entry.folder.is(folder, run_dir))
    }
}
