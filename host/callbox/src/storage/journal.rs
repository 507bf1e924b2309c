//! How to undo each change to the plugins' outputs.
//!
//! Change `n` is described in `<n>.json` before it is made, and what it displaces is kept as
//! `<n>.old`. A checkpoint records how many changes came before it. Undoing works whether or not
//! the change was made, and can itself be killed and repeated.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{
    FORMAT, Folder, HOST_DIR, Lease, Name, Slot, create_dirs, numbered, read_versioned, to_json,
};
use crate::{Error, Result};

#[derive(Serialize, Deserialize)]
#[serde(tag = "change", rename_all = "lowercase")]
pub enum Change {
    /// Something is put where nothing was. `made` is the highest folder that is made for it.
    Create {
        name: Name,
        made: Option<Name>,
    },
    /// Something is replaced or removed.
    Displace {
        name: Name,
    },
    /// A log that had this length is appended to.
    Grow {
        name: Name,
        len: u64,
    },
    Rename {
        from: Name,
        to: Name,
    },
}

#[derive(Serialize, Deserialize)]
struct Entry {
    format: u32,
    folder: PathBuf,
    #[serde(flatten)]
    change: Change,
}

pub struct Journal {
    run_dir: PathBuf,
    dir: PathBuf,
    /// The changes from `first` up to `next` may be on disk.
    first: u64,
    next: u64,
}

impl Journal {
    /// Opens the journal of a run, with every change from `keep` on undone.
    pub fn rewind(run_dir: &Path, keep: u64) -> Result<Self> {
        let dir = run_dir.join(HOST_DIR).join("journal");
        let numbers = numbered(&dir, ".json")?;
        let first = numbers.first().map_or(keep, |&first| first.min(keep));
        let journal = Self { run_dir: run_dir.into(), dir, first, next: keep };
        journal.undo(numbers.into_iter().filter(|&number| number >= keep), None)?;
        Ok(journal)
    }

    /// The number of changes so far.
    pub fn position(&self) -> u64 {
        self.next
    }

    pub fn is_empty(&self) -> bool {
        self.first == self.next
    }

    /// Describes a change durably, and returns the slot for what it displaces.
    pub fn record(&mut self, lease: &Lease, folder: &Folder, change: Change) -> Result<Slot> {
        create_dirs(&self.dir)?;
        let staged = lease.scratch()?;
        staged.write(&to_json(&Entry {
            format: FORMAT,
            folder: folder.stored_path(&self.run_dir).into(),
            change,
        }))?;
        staged.sync()?;
        let (entry, aside) = self.slots(self.next)?;
        aside.remove()?;
        staged.move_to(&entry)?;
        self.next += 1;
        Ok(aside)
    }

    /// Undoes the changes to one folder, from number `keep` on.
    pub fn rewind_folder(&self, folder: &Folder, keep: u64) -> Result {
        self.undo(keep..self.next, Some(folder.stored_path(&self.run_dir)))
    }

    /// Forgets the changes that no checkpoint can go back past.
    pub fn forget_before(&mut self, lease: &Lease, number: u64) -> Result {
        while self.first < number {
            let (entry, aside) = self.slots(self.first)?;
            lease.throw_away(&aside)?;
            entry.remove()?;
            self.first += 1;
        }
        Ok(())
    }

    fn undo(&self, numbers: impl DoubleEndedIterator<Item = u64>, only: Option<&Path>) -> Result {
        // All are read first, so that nothing is touched if one is damaged.
        let mut entries = Vec::new();
        for number in numbers.rev() {
            let (slot, _) = self.slots(number)?;
            if slot.exists()? {
                let damaged = || {
                    Error::Resume(format!("{} is damaged; delete it to go on", slot.path.display()))
                };
                entries.push((number, read_versioned::<Entry>(&slot.path)?.ok_or_else(damaged)?));
            }
        }
        for (number, entry) in entries {
            if only.is_none_or(|only| only == entry.folder) {
                let (slot, aside) = self.slots(number)?;
                entry.change.undo(&Folder::new(self.run_dir.join(entry.folder)), &aside)?;
                // Undoing this again, after an earlier change has been undone, would do harm.
                slot.remove()?;
                slot.sync_parent()?;
            }
        }
        Ok(())
    }

    fn slots(&self, number: u64) -> Result<(Slot, Slot)> {
        let entry = Slot::at(&self.dir.join(format!("{number:08}.json")))?;
        let aside = entry.sibling(&format!("{number:08}.old"));
        Ok((entry, aside))
    }
}

impl Change {
    fn undo(&self, folder: &Folder, aside: &Slot) -> Result {
        match self {
            Self::Create { name, made } => {
                folder.find(name)?.map(|slot| slot.discard()).transpose()?;
                let is_made =
                    |above: &Name| made.as_ref().is_some_and(|made| above.is_within(made));
                for above in name.ancestors().skip(1).take_while(is_made) {
                    folder.find(&above)?.map(|slot| slot.prune()).transpose()?;
                }
            }
            Self::Displace { name } if aside.exists()? => {
                let slot = folder.make_way(name)?;
                slot.discard()?;
                aside.move_to(&slot)?;
            }
            Self::Displace { .. } => {}
            Self::Grow { name, len } => {
                folder.find(name)?.map(|slot| slot.cut(*len)).transpose()?;
            }
            Self::Rename { from, to } => {
                if let (Some(from), Some(to)) = (folder.find(from)?, folder.find(to)?)
                    && !from.exists()?
                    && to.exists()?
                {
                    to.move_to(&from)?;
                }
            }
        }
        Ok(())
    }
}
