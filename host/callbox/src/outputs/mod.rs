//! Changes to one plugin's folder, each made so that a resume can undo it.

mod files;
mod log;

use std::collections::{BTreeMap, BTreeSet};

use log::Log;
pub use log::LogMark;

use crate::Result;
use crate::config::Limits;
use crate::storage::{Change, Folder, Journal, Lease, Name, Slot};

/// The run's hold on its folder. Without checkpoints there is no journal.
pub struct Disk {
    pub lease: Lease,
    pub journal: Option<Journal>,
}

pub struct Outputs {
    pub folder: Folder,
    limits: Limits,
    logs: BTreeMap<Name, Log>,
    /// Names that have been journalled whole since the last checkpoint. Undoing that covers any
    /// later change to them, so what they hold in the meantime need not be kept.
    covered: BTreeSet<Name>,
    /// The journal entries since the last checkpoint.
    changes: u64,
    /// The bytes and entries that count against the quota, once they have been measured.
    used: Option<(u64, u64)>,
}

impl Outputs {
    pub fn new(folder: Folder, limits: Limits) -> Self {
        Self {
            folder,
            limits,
            logs: BTreeMap::new(),
            covered: BTreeSet::new(),
            changes: 0,
            used: None,
        }
    }

    /// Goes on with the logs of a checkpoint.
    pub fn resume(&mut self, marks: &BTreeMap<Name, LogMark>) -> Result {
        for (name, mark) in marks {
            if let Some(slot) = self.folder.find(name)?.filter(|slot| mark.is_at(slot)) {
                self.logs.insert(name.clone(), Log::resume(slot, mark));
            }
        }
        Ok(())
    }

    /// Makes the logs durable, and says where each ends.
    pub fn settle(&mut self) -> Result<BTreeMap<Name, LogMark>> {
        self.logs.iter_mut().map(|(name, log)| Ok((name.clone(), log.settle()?))).collect()
    }

    pub fn note_checkpoint(&mut self) {
        self.covered.clear();
        self.changes = 0;
    }

    /// Lets go of every open file.
    pub fn close(&mut self) {
        self.logs.clear();
    }

    /// Puts a durable file or folder in place, atomically.
    pub fn put(&mut self, disk: &mut Disk, name: &Name, staged: &Slot) -> Result {
        staged.replace(&self.prepare(disk, name)?)
    }

    pub fn remove(&mut self, disk: &mut Disk, name: &Name) -> Result {
        let Some(slot) = self.folder.find(name)? else { return Ok(()) };
        if !slot.exists()? {
            return Ok(());
        }
        self.logs.retain(|log, _| !log.is_within(name));
        match self.cover(disk, name, Change::Displace { name: name.clone() })? {
            Some(aside) => slot.move_to(&aside).and_then(|()| slot.sync_parent()),
            None => slot.discard(),
        }
    }

    /// Journals that a name is about to be created or replaced, and returns its slot.
    fn prepare(&mut self, disk: &mut Disk, name: &Name) -> Result<Slot> {
        self.logs.retain(|log, _| !log.is_within(name));
        if self.folder.kind(name)?.is_none() {
            self.cover(
                disk,
                name,
                Change::Create { name: name.clone(), made: self.folder.first_missing(name)? },
            )?;
            return self.folder.make_way(name);
        }
        let slot = self.folder.make_way(name)?;
        if let Some(aside) = self.cover(disk, name, Change::Displace { name: name.clone() })? {
            // A copy, so that the name is never missing.
            slot.clone_to(&aside)?;
        }
        Ok(slot)
    }

    /// Journals a change whose undoing puts all of `name` back.
    fn cover(&mut self, disk: &mut Disk, name: &Name, change: Change) -> Result<Option<Slot>> {
        let aside = self.record(disk, name, change)?;
        if aside.is_some() {
            self.covered.insert(name.clone());
        }
        Ok(aside)
    }

    fn record(&mut self, disk: &mut Disk, name: &Name, change: Change) -> Result<Option<Slot>> {
        let Some(journal) = &mut disk.journal else { return Ok(None) };
        if name.ancestors().any(|above| self.covered.contains(&above)) {
            return Ok(None);
        }
        self.changes += 1;
        journal.record(&disk.lease, &self.folder, change).map(Some)
    }
}
