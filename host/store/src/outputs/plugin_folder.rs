//! One plugin's files and models.

use std::collections::BTreeMap;
use std::path::PathBuf;

use callbox_core::config::{Grant, Limit, Limits};
use callbox_core::plugin::{FileRequest, ModelRequest, Profile};
use callbox_core::{Error, Form, Halt, Name, Position, Result};

use super::journalled::JournalledFolder;
use super::models::{Contents, SavedModels};
use super::quota::Elsewhere;
use super::rollback::{Rollback, Treatment, keep_edited};
use crate::checkpoint::Staging;
use crate::folder::{
    Kept, Ledger, Manifest, PluginRecord, PluginSummary, RunFolder, SavedModel, Summary,
    current_models,
};
use crate::storage::{Folder, Journal, Kind, Slot, StoredFolder};

pub struct PluginFolder {
    files: JournalledFolder,
    models: SavedModels,
    /// Whether the plugin can write files, and so has its models in a subfolder that it cannot.
    keeps_models_apart: bool,
}

impl PluginFolder {
    pub fn new(folder: Folder, profile: &Profile) -> Self {
        Self {
            files: JournalledFolder::new(folder, profile.limits),
            models: SavedModels::new(profile.limits),
            keeps_models_apart: profile.has(Grant::Files),
        }
    }

    pub fn set_limits(&mut self, limits: Limits) {
        self.files.set_limits(limits);
        self.models.set_limits(limits);
    }

    /// How much of its `disk` and `files` limits the plugin has used, once it has written.
    pub fn used(&mut self) -> Vec<(Limit, u64)> {
        self.files.quota().known_use()
    }

    pub fn apply(
        &mut self,
        name: &Name,
        request: &FileRequest,
        run: &mut RunFolder,
    ) -> Result<(), Halt> {
        self.files.apply(run, name, request)
    }

    /// Counts something that the host keeps for the plugin outside its folder against its `disk`.
    pub fn charge_elsewhere(&mut self, change: impl FnOnce(&mut Elsewhere)) -> Result<(), Halt> {
        let quota = self.files.quota();
        let mut elsewhere = quota.elsewhere;
        change(&mut elsewhere);
        quota.set_elsewhere(elsewhere, self.keeps_models_apart)
    }

    /// The path of the model that a request is about, unless the request is refused.
    pub fn find_model(&self, name: &Name, request: &ModelRequest) -> Result<PathBuf> {
        let path = self.files.folder().path().join(name.as_str());
        self.models.check(name, request, &path).map(|()| path)
    }

    /// Does this folder's part of a request about a model. For a save, `staged` is the folder that
    /// the trainer wrote in, and this returns what the published folder holds.
    pub fn apply_to_model(
        &mut self,
        name: &Name,
        request: &ModelRequest,
        staged: Option<Slot>,
        position: Position,
        run: &mut RunFolder,
    ) -> Result<Option<Contents>, Halt> {
        run.note_summary_stale();
        let Some((form, staged)) = request.form().zip(staged) else {
            match request {
                ModelRequest::Remove => self.models.remove(name, &mut self.files, run)?,
                ModelRequest::MarkBest => self.models.mark_best(name),
                _ => {}
            }
            return Ok(None);
        };
        let mut publish = |form: Form, model| {
            self.models.publish(name, form, model, position, &mut self.files, run)
        };
        let Some(entry) = entry_to_publish(name, request, &staged)? else {
            return publish(form, &staged).map(Some);
        };
        publish(form, &entry)?;
        Ok(staged.remove().map(|()| None)?)
    }

    /// What a checkpoint is to say of the folder. Later changes are journalled anew.
    pub fn record(&mut self, staging: &mut Staging, run: &RunFolder) -> Result<PluginRecord> {
        let mut unsynced = Vec::new();
        let logs = self.files.mark_logs(&mut unsynced)?;
        staging.sync_later(unsynced);
        Ok(PluginRecord {
            folder: self.files.folder().stored(run.layout.dir()),
            logs,
            files: Some(self.files.record()),
            added_bytes: self.files.quota().elsewhere.added,
            state_bytes: self.files.quota().elsewhere.state,
            models: self.models.record(),
            ..PluginRecord::default()
        })
    }

    /// What the summary is to say of the folder. Once training `has_ended`, that includes how the
    /// files end which a relaunch would roll back, so that a user's edits to them can be told.
    pub fn summary(&self, has_ended: bool, run: &RunFolder) -> Result<PluginSummary> {
        let needs_ends = has_ended && run.is_resumable();
        Ok(PluginSummary {
            folder: self.files.folder().stored(run.layout.dir()),
            models: self.models.record(),
            ends: if needs_ends { self.files.ends()? } else { Default::default() },
            ..PluginSummary::default()
        })
    }

    /// Makes the logs durable.
    pub fn sync(&mut self) -> Result {
        self.files.sync_logs().map(drop)
    }

    /// Lets go of every open file.
    pub fn close(&mut self) {
        self.files.close();
    }

    /// Learns which models the folder holds now, so that they can be replaced and removed.
    pub fn take_up_models(&mut self, run: &RunFolder) -> Result {
        let stored = self.files.folder().stored(run.layout.dir());
        let lines = Ledger::read(&run.layout)?;
        let own = lines.iter().filter(|line| line.folder == stored);
        self.go_on_with(current_models(own, &[]), BTreeMap::new());
        Ok(())
    }

    /// Puts this folder alone back as it was at a checkpoint, or at the start if there is none.
    pub fn roll_back(&mut self, manifest: Option<&Manifest>, run: &mut RunFolder) -> Result {
        let Some(journal) = &run.journal else { return Ok(()) };
        let (folder, dir) = (self.files.folder().clone(), run.layout.dir().to_owned());
        let treat = |stored: &StoredFolder| {
            if stored.is(&folder, &dir) { Treatment::Undo(folder.clone()) } else { Treatment::Skip }
        };
        let mut rollback = Rollback::read(run, journal, manifest, &treat)?;
        rollback.undo(run, journal)?;
        rollback.rewind_ledger(run)?;
        self.go_on_after(&mut rollback, manifest, run)
    }

    fn go_on_after(
        &mut self,
        rollback: &mut Rollback<'_>,
        manifest: Option<&Manifest>,
        run: &RunFolder,
    ) -> Result {
        run.lease.check()?;
        if let Some(top) = self.files.folder().find(&Name::default())? {
            // A user's folder among the outputs may be closed to this process, which is no error.
            let _ = top.remove_leftovers();
        }
        let (models, additions) = rollback.models(run, self.files.folder());
        self.go_on_with(models, additions);
        let mut records = manifest.iter().flat_map(|manifest| manifest.plugins.values());
        match records.find(|record| record.folder.is(self.files.folder(), run.layout.dir())) {
            Some(record) => {
                let Elsewhere { added, state, .. } = &mut self.files.quota().elsewhere;
                (*added, *state) = (record.added_bytes, record.state_bytes);
                self.files.roll_back(record, &run.reporter)
            }
            None => Ok(()),
        }
    }

    fn go_on_with(&mut self, mut models: Vec<SavedModel>, additions: BTreeMap<Name, Kept>) {
        if self.keeps_models_apart {
            // The plugin may have been granted `files` since, and could then alter any other model.
            models.retain(|saved| saved.record.name.is_among_models());
        }
        self.models.roll_back(models, additions);
    }
}

/// The entry of the staged folder that is the model, unless that is the folder itself.
fn entry_to_publish(name: &Name, request: &ModelRequest, staged: &Slot) -> Result<Option<Slot>> {
    let refuse = |problem: &str| Err(Error::Usage(problem.into()));
    match request {
        ModelRequest::SaveFile(_) => match &staged.children()?[..] {
            [file] if matches!(file.kind()?, Some(Kind::File(_))) => Ok(Some(file.clone())),
            _ => refuse("the model is not one file"),
        },
        ModelRequest::SaveAs { .. } => match staged.child(name.file_name())? {
            model if model.exists()? => Ok(Some(model)),
            _ => refuse("the framework wrote nothing under that name"),
        },
        _ => Ok(None),
    }
}

/// Puts the outputs back as they were at a checkpoint, or at the start if there is none.
///
/// It touches a folder only if it is among `plugins`, which the policy has allowed, or if it is
/// inside the run folder. `ended` is the summary of a run whose training had ended.
pub fn roll_back_all(
    plugins: Vec<&mut PluginFolder>,
    manifest: Option<&Manifest>,
    ended: Option<Summary>,
    run: &mut RunFolder,
) -> Result {
    let dir = run.layout.dir().to_owned();
    let folders: Vec<_> = plugins.iter().map(|plugin| plugin.files.folder().clone()).collect();
    let has_ended = ended.is_some();
    let treat = |stored: &StoredFolder| {
        if let Some(folder) = folders.iter().find(|folder| stored.is(folder, &dir)) {
            return Treatment::Undo(folder.clone());
        }
        // What a finished run left is a result, and only its own plugin could make it again.
        stored.inside(&dir).filter(|_| !has_ended).map_or(Treatment::Accept, Treatment::UndoKeeping)
    };
    let journal =
        Journal::open(run.layout.journal(), manifest.map_or(0, |manifest| manifest.journal))?;
    let mut rollback = Rollback::read(run, &journal, manifest, &treat)?;
    rollback.accept(run, &journal)?;
    if let Some(summary) = ended {
        for plugin in summary.plugins.values() {
            if let Treatment::Undo(folder) = treat(&plugin.folder) {
                keep_edited(run, &folder, plugin)?;
            }
        }
        // From here on the run's files differ from those it ended with, and that is no user's edit.
        summary.reopened().write_durably(run)?;
    }
    rollback.undo(run, &journal)?;
    rollback.rewind_ledger(run)?;
    run.ledger.resume(manifest.map_or(0, |manifest| manifest.ledger));
    plugins.into_iter().try_for_each(|plugin| plugin.go_on_after(&mut rollback, manifest, run))
}
