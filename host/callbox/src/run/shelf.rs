//! The models that a plugin keeps, and the weights that it holds.

use std::path::Path;

use serde_json::json;

use super::{Host, Plugin};
use crate::checkpoint::{HELD, HeldRecord, ModelRecord};
use crate::config::Limit;
use crate::error::Halt;
use crate::request::ModelRequest;
use crate::storage::{Kind, Name, Slot};
use crate::trainer::TrainerResult;
use crate::{Error, Form, Position, Result, Snapshot, Trainer};

#[derive(Default)]
pub struct Shelf {
    /// Oldest first.
    pub models: Vec<ModelRecord>,
    pub held: Option<Held>,
}

pub struct Held {
    /// `None` if the trainer has no snapshots.
    pub snapshot: Option<Snapshot>,
    pub place: Place,
}

/// Where held weights are on disk.
pub enum Place {
    /// Nowhere yet. They are this version of the trainer's.
    Unsaved(u64),
    Scratch(Slot),
    NewestCheckpoint,
}

impl Held {
    /// Leaves the trainer with the held weights, if it had to load them.
    pub fn resume(record: &HeldRecord, folder: &Path, trainer: &mut dyn Trainer) -> Result<Self> {
        let snapshot = match record {
            HeldRecord::Mark(mark) => Some(Snapshot::Mark(mark.clone())),
            HeldRecord::Save => None,
            HeldRecord::Snapshot => {
                trainer.load(folder).required("load")?;
                trainer.snapshot().optional("snapshot")?
            }
        };
        Ok(Self { snapshot, place: Place::NewestCheckpoint })
    }

    pub fn record(&self) -> HeldRecord {
        match &self.snapshot {
            Some(Snapshot::Mark(mark)) => HeldRecord::Mark(mark.clone()),
            Some(Snapshot::Memory(_)) => HeldRecord::Snapshot,
            None => HeldRecord::Save,
        }
    }
}

impl Host {
    pub(super) fn act_on_model(
        &mut self,
        plugin: &mut Plugin,
        name: &Name,
        request: &ModelRequest,
        trainer: &mut dyn Trainer,
    ) -> Result<(), Halt> {
        let models = &mut plugin.shelf.models;
        if let Some(model) =
            models.iter().find(|model| *name != model.name && name.is_within(&model.name))
        {
            return Err(Error::Usage(format!("that would alter the model {}", model.name)).into());
        }
        let path = plugin.outputs.folder.path().join(name.as_str());
        let saved_as = models.iter().find(|model| model.name == *name).map(|model| model.form);
        self.is_summary_stale = true;
        match (request, saved_as) {
            (ModelRequest::Save(form), _) => {
                let staged = self.stage_model(*form, trainer)?;
                self.publish_model(plugin, name, *form, &staged)?;
                self.weights.note_copy(*form, path);
            }
            (ModelRequest::SaveFile(form), _) => {
                let staged = self.stage_model(*form, trainer)?;
                match &staged.children()?[..] {
                    [file] if matches!(file.kind()?, Some(Kind::File(_))) => {
                        self.publish_model(plugin, name, *form, file)?;
                    }
                    _ => return Err(Error::Usage("the model is not one file".into()).into()),
                }
                staged.remove()?;
            }
            (ModelRequest::Remove, _) => {
                self.disk.lease.check()?;
                self.weights.forget(&path);
                plugin.outputs.remove(&mut self.disk, name)?;
                models.retain(|model| !model.name.is_within(name));
            }
            (ModelRequest::MarkBest, Some(_)) => {
                models.iter_mut().for_each(|model| model.best = model.name == *name)
            }
            (ModelRequest::Load, Some(Form::Resumable)) if !path.is_file() => {
                self.weights.note_change();
                trainer.load(&path).required("load")?;
            }
            (ModelRequest::Load, Some(_)) => {
                return Err(Error::Usage("it was saved for serving, or as a file".into()).into());
            }
            (_, None) => {
                return Err(
                    Error::Usage("this plugin has saved no such model in this run".into()).into()
                );
            }
        }
        Ok(())
    }

    fn stage_model(&mut self, form: Form, trainer: &mut dyn Trainer) -> Result<Slot> {
        let staged = self.disk.lease.scratch()?;
        self.weights.write(trainer, form, &staged).map(|()| staged)
    }

    fn publish_model(
        &mut self,
        plugin: &mut Plugin,
        name: &Name,
        form: Form,
        staged: &Slot,
    ) -> Result<(), Halt> {
        let (bytes, _) = staged.measure()?;
        let models = &mut plugin.shelf.models;
        let others =
            models.iter().filter(|model| !model.name.is_within(name)).map(|model| model.bytes);
        plugin.limits.check(Limit::ModelBytes, others.sum::<u64>() + bytes)?;
        staged.sync()?;

        self.weights.forget(&plugin.outputs.folder.path().join(name.as_str()));
        plugin.outputs.put(&mut self.disk, name, staged)?;
        let Position { epoch, step, .. } = self.position;
        models.retain(|model| !model.name.is_within(name));
        models.push(ModelRecord { name: name.clone(), form, epoch, step, bytes, best: false });
        let details = json!({ "plugin": plugin.name, "name": name, "form": form });
        Ok(self.audit.note("model", self.position, details)?)
    }

    pub(super) fn hold(
        &mut self,
        plugin: &mut Plugin,
        trainer: &mut dyn Trainer,
    ) -> Result<(), Halt> {
        // The old weights go first, so that two copies are never in memory.
        if let Some(Held { place: Place::Scratch(old), .. }) = plugin.shelf.held.take() {
            self.weights.forget(&old.path);
            self.disk.lease.throw_away(&old)?;
        }
        let snapshot = trainer.snapshot().optional("snapshot")?;
        let mut place = Place::Unsaved(self.weights.version());
        if snapshot.is_none() {
            let saved = self.stage_model(Form::Resumable, trainer)?;
            plugin.limits.check(Limit::ModelBytes, saved.measure()?.0)?;
            self.weights.note_copy(Form::Resumable, saved.path.clone());
            place = Place::Scratch(saved);
        }
        plugin.shelf.held = Some(Held { snapshot, place });
        Ok(())
    }

    pub(super) fn restore_held(&mut self, plugin: &Plugin, trainer: &mut dyn Trainer) -> Result {
        self.weights.note_change();
        match (&plugin.shelf.held, &self.checkpoints.newest) {
            (Some(Held { snapshot: Some(snapshot), .. }), _) => {
                trainer.restore(snapshot).required("restore")
            }
            (Some(Held { place: Place::Scratch(saved), .. }), _) => {
                trainer.load(&saved.path).required("load")
            }
            (Some(_), Some(newest)) => {
                trainer.load(&newest.path.join(HELD).join(&plugin.name)).required("load")
            }
            _ => Err(Error::Usage("it holds none".into())),
        }
    }
}
