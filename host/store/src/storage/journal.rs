//! How to undo each change to the plugins' outputs.
//!
//! Change `n` is described in `<n>.json` before it is made, and what it displaces is kept as
//! `<n>.old`. A checkpoint records how many changes came before it. Undoing works whether or not
//! the change was made, and can itself be killed and repeated.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;

use callbox_core::Name;
use callbox_core::to_json;
use callbox_core::{Error, Result};
use serde::{Deserialize, Serialize};

use super::{
    FORMAT, FileEnd, Folder, Lease, Slot, StoredFolder, create_dirs, numbered, read_versioned,
};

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
    /// A log that had this length, and this [`FileEnd::tail`], is appended to.
    Grow {
        name: Name,
        len: u64,
        tail: Option<u32>,
    },
    Rename {
        from: Name,
        to: Name,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    format: u32,
    #[serde(flatten)]
    pub folder: StoredFolder,
    #[serde(flatten)]
    pub change: Change,
    #[serde(skip)]
    pub number: u64,
}

#[derive(Clone)]
pub struct Journal {
    dir: PathBuf,
    /// The changes from `first` up to `next` may be on disk.
    first: u64,
    next: u64,
}

impl Journal {
    /// Opens a journal to go on at change `next`. Any from there on are yet to be undone.
    pub fn open(dir: PathBuf, next: u64) -> Result<Self> {
        let first = numbered(&dir, ".json")?.first().map_or(next, |&first| first.min(next));
        Ok(Self { dir, first, next })
    }

    /// The number of changes so far.
    pub fn position(&self) -> u64 {
        self.next
    }

    pub fn is_empty(&self) -> bool {
        self.first == self.next
    }

    /// Describes a change durably, and returns the slot for what it displaces.
    pub fn record(&mut self, lease: &Lease, folder: StoredFolder, change: Change) -> Result<Slot> {
        create_dirs(&self.dir)?;
        let staged = lease.scratch()?;
        staged.write(&to_json(&Entry { format: FORMAT, folder, change, number: self.next }))?;
        staged.sync()?;
        let (entry, aside) = self.slots(self.next)?;
        aside.remove()?;
        staged.move_to(&entry)?;
        self.next += 1;
        Ok(aside)
    }

    /// The changes from `number` on, newest first. All are read before any is undone, so that
    /// nothing is touched if one is damaged.
    pub fn since(&self, number: u64) -> Result<Vec<Entry>> {
        self.within(number..u64::MAX)
    }

    fn within(&self, span: Range<u64>) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for number in numbered(&self.dir, ".json")?.into_iter().rev().filter(|n| span.contains(n)) {
            let path = self.path(number, "json");
            match read_versioned(&path)? {
                Some(entry) => entries.push(Entry { number, ..entry }),
                // A live writer may have forgotten it since the listing.
                None if !path.exists() => {}
                None => {
                    let path = path.display();
                    return Err(Error::Resume(format!("{path} is damaged; delete it to go on")));
                }
            }
        }
        Ok(entries)
    }

    /// Where a change keeps what it displaced.
    pub fn displaced(&self, entry: &Entry) -> PathBuf {
        self.path(entry.number, "old")
    }

    /// Undoes a change in `folder`, and forgets it.
    pub fn undo(&self, entry: &Entry, folder: &Folder) -> Result {
        let (slot, aside) = self.slots(entry.number)?;
        entry.change.undo(folder, &aside)?;
        // Undoing this again, after an earlier change has been undone, would do harm.
        slot.remove()?;
        slot.sync_parent()
    }

    /// Forgets a change that is to stand, or that a later one has cancelled.
    pub fn forget(&self, lease: &Lease, number: u64) -> Result {
        let (entry, aside) = self.slots(number)?;
        lease.throw_away(&aside)?;
        entry.remove()
    }

    /// Forgets the changes that no checkpoint can go back past.
    pub fn forget_before(&mut self, lease: &Lease, number: u64) -> Result {
        while self.first < number.min(self.next) {
            self.forget(lease, self.first)?;
            self.first += 1;
        }
        Ok(())
    }

    /// Forgets what it would take to go back to a point inside `span`, which has no checkpoint any
    /// more. Otherwise one that is kept for good would keep every model that was replaced since.
    pub fn forget_steps_within(&self, lease: &Lease, span: Range<u64>) -> Result {
        let mut entries = self.within(span)?;
        entries.reverse();
        needless(&entries).into_iter().try_for_each(|number| self.forget(lease, number))
    }

    /// Catches up with a clone that has forgotten changes.
    pub fn take_in_forgetting(&mut self, clone: &Self) {
        self.first = self.first.max(clone.first);
    }

    fn path(&self, number: u64, extension: &str) -> PathBuf {
        self.dir.join(format!("{number:08}.{extension}"))
    }

    fn slots(&self, number: u64) -> Result<(Slot, Slot)> {
        let entry = Slot::at(&self.path(number, "json"))?;
        let aside = entry.sibling(&format!("{number:08}.old"));
        Ok((entry, aside))
    }
}

/// The changes to a name that undoing an earlier one of `entries` puts back anyway.
fn needless(entries: &[Entry]) -> Vec<u64> {
    let (mut covered, mut needless) = (BTreeSet::new(), Vec::new());
    for Entry { folder, change, number, .. } in entries {
        match change {
            // Undoing this needs the very file that it made.
            Change::Rename { .. } => covered.retain(|(other, _)| *other != folder),
            Change::Create { name, .. } | Change::Displace { name } | Change::Grow { name, .. }
                if name.ancestors().any(|above| covered.contains(&(folder, above))) =>
            {
                needless.push(*number);
            }
            Change::Create { name, .. } | Change::Displace { name } => {
                covered.insert((folder, name.clone()));
            }
            Change::Grow { .. } => {}
        }
    }
    needless
}

impl Change {
    pub fn names(&self) -> impl Iterator<Item = &Name> {
        let (name, other) = match self {
            Self::Create { name, .. } | Self::Displace { name } | Self::Grow { name, .. } => {
                (name, None)
            }
            Self::Rename { from, to } => (from, Some(to)),
        };
        [name].into_iter().chain(other)
    }

    fn undo(&self, folder: &Folder, aside: &Slot) -> Result {
        match self {
            Self::Create { name, made } => {
                if let Some(slot) = folder.find(name)? {
                    slot.discard()?;
                }
                let is_made =
                    |above: &Name| made.as_ref().is_some_and(|made| above.is_within(made));
                for above in name.ancestors().skip(1).take_while(is_made) {
                    if let Some(slot) = folder.find(&above)? {
                        slot.prune()?;
                    }
                }
            }
            Self::Displace { name } if aside.exists()? => {
                let slot = folder.make_way(name)?;
                slot.discard()?;
                aside.move_to(&slot)?;
            }
            Self::Displace { .. } => {}
            Self::Grow { name, len, tail } => {
                // A log that someone has edited since would be cut in the middle of a row.
                if let Some(slot) = folder.find(name)?
                    && (FileEnd { bytes: *len, tail: *tail }).is_in(&slot)?
                {
                    slot.cut(*len)?;
                }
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

#[cfg(test)]
mod tests {
    use super::{Change, Entry, Name, StoredFolder, needless};

    fn needless_of(changes: &str) -> Vec<u64> {
        let entry = |(number, word): (u64, &str)| {
            let name = Name::entry(&word[1..]).unwrap();
            let change = match &word[..1] {
                "+" => Change::Create { name, made: None },
                "-" => Change::Displace { name },
                ">" => Change::Rename { from: name.draft(), to: name },
                _ => Change::Grow { name, len: 0, tail: None },
            };
            Entry { format: 1, folder: StoredFolder::default(), change, number }
        };
        needless(&(0..).zip(changes.split(' ')).map(entry).collect::<Vec<_>>())
    }

    #[test]
    fn only_the_first_change_to_a_name_is_needed_to_go_back_past_them_all() {
        assert_eq!(needless_of("-best +model -best -model/a -model ~log -log"), [2, 3, 4]);
        assert_eq!(needless_of("+rows >rows -rows -rows"), [3]);
    }
}
