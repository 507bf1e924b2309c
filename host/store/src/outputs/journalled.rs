//! Changes to one plugin's folder, each made so that a resume can undo it.

mod requests;

use std::collections::{BTreeMap, BTreeSet};

use callbox_core::config::Limits;
use callbox_core::{Name, Reporter, Result};

use super::changes::Changes;
use super::log::Log;
use super::quota::Quota;
use crate::folder::{LogMark, PluginRecord, RunFolder};
use crate::storage::{Change, FileEnd, Folder, Kind, Sharing, Slot, Unsynced};

pub struct JournalledFolder {
    folder: Folder,
    quota: Quota,
    logs: BTreeMap<Name, Log>,
    /// The unfinished record files that a checkpoint had, and that someone has since moved or cut.
    /// Later checkpoints list them too, since their plugin still takes them to be open.
    lost: BTreeMap<Name, LogMark>,
    /// The files that this run wrote, models aside, each with whether it did so since the last
    /// checkpoint. Any other file is someone else's.
    own: BTreeMap<Name, bool>,
    changes: Changes,
}

impl JournalledFolder {
    pub fn new(folder: Folder, limits: Limits) -> Self {
        Self {
            quota: Quota::new(folder.clone(), limits),
            logs: BTreeMap::new(),
            lost: BTreeMap::new(),
            own: BTreeMap::new(),
            changes: Changes::default(),
            folder,
        }
    }

    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    /// Cuts the logs back to a checkpoint, and goes on with them. The journal has been undone.
    pub fn roll_back(&mut self, record: &PluginRecord, reporter: &Reporter) -> Result {
        let own = match &record.files {
            Some(files) => files.clone(),
            // The checkpoint does not say, so every file counts as the plugin's.
            None => self.files_in(&Name::default())?,
        };
        self.own = own.into_iter().map(|name| (name, false)).collect();
        for (name, mark) in &record.logs {
            let folder = self.folder.path().display();
            match self.folder.find(name)? {
                Some(slot) if mark.end.is_in(&slot)? => {
                    slot.cut(mark.end.bytes)?;
                    self.logs.insert(name.clone(), Log::resume(slot, mark));
                    continue;
                }
                Some(slot) if matches!(slot.kind()?, Some(Kind::File(len)) if len >= mark.end.bytes) => {
                    reporter.warn(&format!(
                        "{name} in {folder} has been edited since the checkpoint, so it is not cut \
                         back; the rows that came after that will appear twice"
                    ));
                }
                _ => reporter.warn(&format!(
                    "{name} in {folder} has been removed or cut since the checkpoint, so rows are missing"
                )),
            }
            if name.is_draft() {
                self.own.remove(name);
                self.lost.insert(name.clone(), mark.clone());
            }
        }
        Ok(())
    }

    /// Makes the logs durable, and says where each ends.
    pub fn sync_logs(&mut self) -> Result<BTreeMap<Name, LogMark>> {
        let mut unsynced = Vec::new();
        let marks = self.mark_logs(&mut unsynced)?;
        unsynced.into_iter().try_for_each(Unsynced::sync).map(|()| marks)
    }

    /// Says where each log ends, and leaves it to the caller to sync those that have grown.
    pub fn mark_logs(&mut self, unsynced: &mut Vec<Unsynced>) -> Result<BTreeMap<Name, LogMark>> {
        let mut marks = self.lost.clone();
        for (name, log) in &mut self.logs {
            marks.insert(name.clone(), log.mark(unsynced)?);
        }
        Ok(marks)
    }

    /// The files that are this run's, for a checkpoint. Later changes are journalled anew.
    pub fn record(&mut self) -> BTreeSet<Name> {
        self.changes = Changes::default();
        self.own.values_mut().for_each(|is_recent| *is_recent = false);
        self.own.keys().cloned().collect()
    }

    /// How each file ends that going back to the last checkpoint would cut or replace.
    pub fn ends(&self) -> Result<BTreeMap<Name, FileEnd>> {
        let recent = self.own.iter().filter(|(_, is_recent)| **is_recent).map(|(name, _)| name);
        let mut ends = BTreeMap::new();
        for name in recent.chain(self.logs.keys()) {
            if let Some(slot) = self.folder.find(name)? {
                ends.extend(FileEnd::of(&slot)?.map(|end| (name.clone(), end)));
            }
        }
        Ok(ends)
    }

    pub fn quota(&mut self) -> &mut Quota {
        &mut self.quota
    }

    pub fn set_limits(&mut self, limits: Limits) {
        self.quota.limits = limits;
    }

    /// Lets go of every open file.
    pub fn close(&mut self) {
        self.logs.clear();
        self.lost.clear();
    }

    /// Puts a durable file or folder in place, atomically.
    pub fn put(&mut self, run: &mut RunFolder, name: &Name, staged: &Slot) -> Result {
        staged.replace(&self.prepare(run, name)?)
    }

    pub fn remove(&mut self, run: &mut RunFolder, name: &Name) -> Result {
        let Some(slot) = self.folder.find(name)? else { return Ok(()) };
        if !slot.exists()? {
            return Ok(());
        }
        self.forget(name);
        if !self.changes.can_discard(name)
            && let Some(aside) = self.displace(run, name)?
        {
            slot.move_to(&aside)?;
            return slot.sync_parent();
        }
        slot.discard()?;
        self.cancel(run, name)
    }

    /// Journals that a name is about to be created or replaced, and returns its slot.
    fn prepare(&mut self, run: &mut RunFolder, name: &Name) -> Result<Slot> {
        self.forget(name);
        // A new name gets an entry even inside a folder that a resume puts back whole. Whatever is
        // left in that folder once those entries are undone is then known to be someone else's.
        if !self.changes.has_entry(name) && self.folder.kind(name)?.is_none() {
            let made = self.folder.first_missing(name)?;
            let change = Change::Create { name: name.clone(), made: made.clone() };
            if let Some((entry, _)) = self.journal(run, change)? {
                self.changes.note_created(name, made, entry);
            }
            return self.folder.make_way(name);
        }
        let slot = self.folder.make_way(name)?;
        if !self.changes.covers(name)
            && let Some(aside) = self.displace(run, name)?
        {
            // A copy, so that the name is never missing.
            slot.clone_to(&aside, Sharing::Allowed)?;
        }
        Ok(slot)
    }

    /// Journals that what is at `name` is about to go, and returns the slot to keep it in.
    fn displace(&mut self, run: &mut RunFolder, name: &Name) -> Result<Option<Slot>> {
        let Some((_, aside)) = self.journal(run, Change::Displace { name: name.clone() })? else {
            return Ok(None);
        };
        self.changes.note_displaced(name);
        Ok(Some(aside))
    }

    /// Takes out of the journal the making of something that has gone again.
    fn cancel(&mut self, run: &RunFolder, name: &Name) -> Result {
        let Some(journal) = &run.journal else { return Ok(()) };
        self.changes
            .cancel(name)
            .into_iter()
            .try_for_each(|entry| journal.forget(&run.lease, entry))
    }

    /// The number of the change's entry and its slot for what it displaces, if there is a journal.
    fn journal(&self, run: &mut RunFolder, change: Change) -> Result<Option<(u64, Slot)>> {
        let Some(journal) = &mut run.journal else { return Ok(None) };
        let entry = journal.position();
        let aside = journal.record(&run.lease, self.folder.stored(run.layout.dir()), change)?;
        Ok(Some((entry, aside)))
    }

    /// Lets go of what is at a name or inside it, since that is about to go.
    fn forget(&mut self, name: &Name) {
        self.logs.retain(|log, _| !log.is_within(name));
        self.lost.retain(|log, _| !log.is_within(name));
        self.own.remove(name);
        self.own.extract_if(name.inside(), |_, _| true).for_each(drop);
    }

    fn files_in(&self, name: &Name) -> Result<BTreeSet<Name>> {
        let files = self.folder.find(name)?.map_or(Ok(Vec::new()), |slot| slot.files())?;
        let files = files.into_iter().map(|file| name.join(file));
        Ok(files.filter(|file| !file.is_among_models()).collect())
    }
}
