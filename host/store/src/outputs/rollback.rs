//! Puts plugins' folders back as they were at a checkpoint, and destroys nothing on the way that
//! the run could not make again.

use std::collections::BTreeMap;
use std::path::PathBuf;

use callbox_core::{Name, Result};

use super::foreign::Foreign;
use crate::folder::{
    Kept, Ledger, LedgerLine, Manifest, PluginSummary, RunFolder, SavedModel, Summary,
    current_models,
};
use crate::older;
use crate::storage::{Change, Entry, FileEnd, Folder, Journal, Kind, StoredFolder, Sum, within};

/// What to do about the changes that one folder has had since the checkpoint.
pub enum Treatment {
    /// Undo them. Its plugin will make them again.
    Undo(Folder),
    /// Undo them, but keep a copy of whatever goes, since its plugin is not there to do that.
    UndoKeeping(Folder),
    /// Let them stand for good.
    Accept,
    /// Leave them in the journal, since this rollback is of other folders.
    Skip,
}

/// A rollback that has read all that it needs, and so far has changed nothing.
pub struct Rollback<'a> {
    manifest: Option<&'a Manifest>,
    treat: &'a dyn Fn(&StoredFolder) -> Treatment,
    entries: Vec<Entry>,
    lines: Vec<LedgerLine>,
    /// Each version of each model that may be on disk, by its folder and name.
    versions: BTreeMap<PathBuf, BTreeMap<Name, Vec<SavedModel>>>,
    /// The files that users had added to models that went, by the same keys.
    additions: BTreeMap<PathBuf, BTreeMap<Name, Kept>>,
}

impl<'a> Rollback<'a> {
    /// With no `manifest`, it goes back to before the run began.
    pub fn read(
        run: &RunFolder,
        journal: &Journal,
        manifest: Option<&'a Manifest>,
        treat: &'a dyn Fn(&StoredFolder) -> Treatment,
    ) -> Result<Self> {
        let entries = journal.since(manifest.map_or(0, |manifest| manifest.journal))?;
        let lines = Ledger::read(&run.layout)?;
        let mut versions = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        let mut note = |stored: &StoredFolder, saved: SavedModel| {
            if let Treatment::Undo(folder) = treat(stored) {
                let known = versions.entry(folder.path().to_owned()).or_default();
                let known = known.entry(saved.record.name.clone()).or_default();
                if saved.files.is_some() || known.is_empty() {
                    known.push(saved);
                }
            }
        };
        for line in &lines {
            line.saved.iter().for_each(|saved| note(&line.folder, saved.clone()));
        }
        for (folder, saved) in Summary::read(&run.layout)?.iter().flat_map(older::listed_models) {
            note(folder, saved);
        }
        Ok(Self { manifest, treat, entries, lines, versions, additions: BTreeMap::new() })
    }

    /// Forgets the changes that are to stand.
    pub fn accept(&self, run: &RunFolder, journal: &Journal) -> Result {
        let is_accepted = |entry: &&Entry| matches!((self.treat)(&entry.folder), Treatment::Accept);
        let mut accepted = self.entries.iter().filter(is_accepted);
        accepted.try_for_each(|entry| journal.forget(&run.lease, entry.number))
    }

    pub fn undo(&mut self, run: &RunFolder, journal: &Journal) -> Result {
        for entry in std::mem::take(&mut self.entries) {
            let (folder, keeps_all) = match (self.treat)(&entry.folder) {
                Treatment::Undo(folder) => (folder, false),
                Treatment::UndoKeeping(folder) => (folder, true),
                Treatment::Accept | Treatment::Skip => continue,
            };
            run.lease.check()?;
            self.rescue(run, &folder, &entry, journal.displaced(&entry), keeps_all)?;
            journal.undo(&entry, &folder)?;
        }
        Ok(())
    }

    /// Takes the ledger back too, once its later lines have served to recognise what was undone.
    pub fn rewind_ledger(&mut self, run: &mut RunFolder) -> Result {
        let position = self.manifest.map_or(0, |manifest| manifest.ledger);
        let rewind = |line: &LedgerLine| match (self.treat)(&line.folder) {
            Treatment::Undo(folder) | Treatment::UndoKeeping(folder) => (line.number <= position)
                .then(|| LedgerLine { folder: folder.stored(run.layout.dir()), ..line.clone() }),
            Treatment::Accept => {
                Some(LedgerLine { number: line.number.min(position), ..line.clone() })
            }
            Treatment::Skip => Some(line.clone()),
        };
        let mut lines: Vec<_> = self.lines.iter().filter_map(rewind).collect();
        // A model that only the checkpoint lists would be forgotten once newer ones displace it there.
        for record in self.manifest.iter().flat_map(|manifest| manifest.plugins.values()) {
            let Treatment::Undo(folder) = (self.treat)(&record.folder) else { continue };
            let folder = folder.stored(run.layout.dir());
            for model in record.models.iter().rev() {
                if !lines.iter().any(|line| line.name == model.name && line.folder == folder) {
                    let saved = Some(SavedModel { record: model.clone(), files: None });
                    let (folder, name) = (folder.clone(), model.name.clone());
                    lines.insert(0, LedgerLine { number: position, folder, name, saved });
                }
            }
        }
        if lines != self.lines {
            run.ledger.rewrite(&run.lease, &lines)?;
            self.lines = lines;
        }
        Ok(())
    }

    /// The models that a folder is left with, and the additions to put back if one is saved again.
    pub fn models(
        &mut self,
        run: &RunFolder,
        folder: &Folder,
    ) -> (Vec<SavedModel>, BTreeMap<Name, Kept>) {
        let dir = run.layout.dir();
        let mut records = self.manifest.iter().flat_map(|manifest| manifest.plugins.values());
        let record = records.find(|record| record.folder.is(folder, dir));
        let stored = folder.stored(dir);
        let lines = self.lines.iter().filter(|line| line.folder == stored);
        let models = current_models(lines, record.map_or(&[], |record| &record.models));
        (models, self.additions.remove(folder.path()).unwrap_or_default())
    }

    /// Copies out of the way whatever undoing a change would delete for good.
    fn rescue(
        &mut self,
        run: &RunFolder,
        folder: &Folder,
        entry: &Entry,
        displaced: PathBuf,
        keeps_all: bool,
    ) -> Result {
        let name = match &entry.change {
            Change::Create { name, .. } => name,
            Change::Displace { name } if displaced.exists() => name,
            Change::Grow { name, .. } if keeps_all => name,
            _ => return Ok(()),
        };
        let is_lost = |output: &Name, file: &PathBuf| {
            let full = output.join(file);
            let back = Sum::of_file(&within(&displaced, full.path_from(name))).ok();
            back.is_none() || back != Sum::of_file(&within(folder.path(), full.as_str())).ok()
        };
        if keeps_all {
            let mut files = folder.find(name)?.map_or(Ok(Vec::new()), |slot| slot.files())?;
            files.retain(|file| is_lost(name, file));
            let reason = "came after the checkpoint, from a plugin that is no longer in the config";
            return run.keep(folder, name, files, reason).map(drop);
        }
        let known = self.versions.get(folder.path()).into_iter();
        let models: Vec<_> = known
            .flat_map(|known| {
                known.get_key_value(name).into_iter().chain(known.range(name.inside()))
            })
            .collect();
        for &(model, versions) in &models {
            let mut foreign = Foreign::find(folder, model, &versions.iter().collect::<Vec<_>>())?;
            foreign.added.retain(|file| is_lost(model, file));
            foreign.changed.retain(|file| is_lost(model, file));
            if let Some(kept) = foreign.keep(run, folder, model)? {
                self.additions.entry(folder.path().into()).or_default().insert(model.clone(), kept);
            }
        }

        // Each file that the run put in a folder had an entry of its own, which has been undone.
        if folder.kind(name)? != Some(Kind::Folder) {
            return Ok(());
        }
        let is_foreign = |file: &PathBuf| {
            let full = name.join(file);
            !full.parts().any(Name::is_reserved)
                && !models.iter().any(|(model, _)| full.is_within(model))
                && is_lost(name, file)
        };
        let mut files = folder.find(name)?.map_or(Ok(Vec::new()), |slot| slot.files())?;
        files.retain(is_foreign);
        run.keep(folder, name, files, "was not written by this run").map(drop)
    }
}

/// Keeps a copy of each file of a finished run that has been edited, and is about to be rolled back.
pub fn keep_edited(run: &RunFolder, folder: &Folder, finished: &PluginSummary) -> Result {
    for (name, end) in &finished.ends {
        let Some(slot) = folder.find(name)? else { continue };
        if FileEnd::of(&slot)?.is_some_and(|now| now != *end) {
            run.keep(folder, name, slot.files()?, "has been edited since training ended")?;
        }
    }
    Ok(())
}
