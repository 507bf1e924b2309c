//! Finds outputs as they were at a checkpoint, from the journal, without undoing anything.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use callbox_core::Name;
use callbox_core::Result;

use super::{Change, Entry, Folder, Journal, within};

pub struct Past {
    journal: Journal,
    /// The changes since the checkpoint, oldest first.
    entries: Vec<Entry>,
}

/// The past of one plugin's folder.
pub struct FolderPast<'a> {
    journal: &'a Journal,
    folder: &'a Folder,
    /// The changes that name something, or that made it as a folder, oldest first.
    entries: BTreeMap<&'a Name, Vec<&'a Entry>>,
}

impl Past {
    /// `position` is the number of changes that came before the checkpoint.
    pub fn read(journal: PathBuf, position: u64) -> Result<Self> {
        let journal = Journal::open(journal, position)?;
        let mut entries = journal.since(position)?;
        entries.reverse();
        Ok(Self { journal, entries })
    }

    pub fn of<'a>(&'a self, folder: &'a Folder, run_dir: &Path) -> FolderPast<'a> {
        let mut entries = BTreeMap::<_, Vec<_>>::new();
        for entry in self.entries.iter().filter(|entry| entry.folder.is(folder, run_dir)) {
            let made = if let Change::Create { made, .. } = &entry.change { made } else { &None };
            for name in entry.change.names().chain(made) {
                entries.entry(name).or_default().push(entry);
            }
        }
        FolderPast { journal: &self.journal, folder, entries }
    }
}

impl<'a> FolderPast<'a> {
    /// Where the thing that had this name is now. `None` if the name was first used later.
    pub fn locate(&self, name: &Name) -> Option<PathBuf> {
        let (mut name, mut next) = (name, 0);
        while let Some(entry) = self.first_change(name, next) {
            next = entry.number + 1;
            match &entry.change {
                Change::Create { .. } => return None,
                Change::Displace { name: displaced } => {
                    let kept = self.journal.displaced(entry);
                    // An entry is written before its change, which a kill may have prevented.
                    if kept.symlink_metadata().is_ok() {
                        return Some(within(&kept, name.path_from(displaced)));
                    }
                }
                Change::Rename { from, to } if name == from && self.has_happened(entry, from) => {
                    name = to
                }
                _ => {}
            }
        }
        Some(within(self.folder.path(), name.as_str()))
    }

    /// The same, and `None` too if it is no longer there.
    pub fn find(&self, name: &Name) -> Option<PathBuf> {
        self.locate(name).filter(|path| path.symlink_metadata().is_ok())
    }

    /// The length that a log had, if the journal says that it has grown since.
    pub fn length(&self, name: &Name) -> Option<u64> {
        let first = self.first_change(name, 0)?;
        if let Change::Grow { len, .. } = first.change { Some(len) } else { None }
    }

    /// The names that have changed, each as often as it has.
    pub fn changed(&self) -> impl Iterator<Item = &'a Name> {
        let named = |(name, entries): (&&'a Name, &Vec<&Entry>)| {
            let is_named = |entry: &&&Entry| entry.change.names().any(|other| other == *name);
            std::iter::repeat_n(*name, entries.iter().filter(is_named).count())
        };
        self.entries.iter().flat_map(named)
    }

    /// The entries of a folder that have changed, or that have had a change inside. Some may repeat.
    pub fn changed_children(&self, folder: &Name) -> Vec<Name> {
        let depth = folder.parts().count();
        let child = |(name, _): (&&Name, _)| Some(folder.join(name.parts().nth(depth)?));
        match depth {
            0 => self.entries.iter().filter_map(child).collect(),
            _ => self.entries.range::<Name, _>(folder.inside()).filter_map(child).collect(),
        }
    }

    /// The first change from `number` on to a name or to a folder above it.
    fn first_change(&self, name: &Name, number: u64) -> Option<&'a Entry> {
        let first = |above: Name| {
            let entries = self.entries.get(&above)?;
            entries.get(entries.partition_point(|entry| entry.number < number)).copied()
        };
        name.ancestors().filter_map(first).min_by_key(|entry| entry.number)
    }

    /// Whether a rename was made, and not just announced. If its source is there, a later entry
    /// must have made that again.
    fn has_happened(&self, rename: &Entry, from: &Name) -> bool {
        let last = self.entries.get(from).and_then(|entries| entries.last());
        last.is_some_and(|last| last.number > rename.number)
            || !self.folder.path().join(from.as_str()).exists()
    }
}
