//! Taking a checkpoint.

use std::path::Path;

use serde_json::json;

use super::shelf::{Held, Place};
use super::{Host, Plugin, Run};
use crate::checkpoint::{HELD, HeldRecord, LOCAL, Manifest, PluginRecord, States, TRAINER};
use crate::config::{Grant, Limit};
use crate::error::Halt;
use crate::process::timestamp;
use crate::storage::{FORMAT, Sharing, Slot, Sums};
use crate::tracker::Tracker;
use crate::trainer::TrainerResult;
use crate::{Condition, Form, Result, Trainer};

impl Run {
    pub(super) fn take_checkpoint(&mut self, trainer: &mut dyn Trainer) -> Result {
        self.host.wants_checkpoint = false;
        if !self.is_resumable() {
            return Ok(());
        }
        // Rank 0's part is the commit, so it comes after all others.
        let peers = self.host.peers.clone();
        for is_my_turn in [!peers.is_leader(), peers.is_leader()] {
            peers.together(if is_my_turn { self.save_part(trainer) } else { Ok(()) })?;
        }
        let host = &mut self.host;
        let pruned = peers.together(host.checkpoints.prune(&mut host.disk));
        pruned.and_then(|()| peers.together(self.upload()))
    }

    /// Hands the run folder, as it is now, to any object store.
    pub(super) fn upload(&mut self) -> Result {
        if self.host.mirror.is_some() && !self.is_closed() {
            self.write_summary(Condition::Running, None, None)?;
        }
        self.host.mirror.as_ref().map_or(Ok(()), |mirror| mirror.submit(&self.host.disk.lease))
    }

    fn save_part(&mut self, trainer: &mut dyn Trainer) -> Result {
        let states = self.snapshot()?;
        let host = &mut self.host;
        host.disk.lease.check()?;
        // A successor shows first as a missing work folder, and is the better explanation.
        host.commit(&mut self.plugins, states, trainer)
            .or_else(|error| host.disk.lease.check().and(Err(error)))?;
        self.progress.is_unsaved = false;
        host.is_summary_stale = true;

        for plugin in &mut self.plugins {
            plugin.outputs.note_checkpoint();
            if let Some(held) = &mut plugin.shelf.held
                && let Place::Scratch(saved) =
                    std::mem::replace(&mut held.place, Place::NewestCheckpoint)
            {
                host.weights.forget(&saved.path);
                host.disk.lease.throw_away(&saved)?;
            }
        }
        let (number, in_epoch) =
            (host.checkpoints.last, host.position.in_epoch || host.position.batch > 0);
        host.audit.note(
            "checkpoint",
            host.position,
            json!({ "checkpoint": number, "in_epoch": in_epoch }),
        )
    }
}

impl Host {
    fn commit(
        &mut self,
        plugins: &mut [Plugin],
        states: States,
        trainer: &mut dyn Trainer,
    ) -> Result {
        // The space of the last one pruned is needed now.
        self.disk.lease.finish_sweeping();
        let staged = self.disk.lease.scratch()?;
        staged.create_scratch_dir()?;
        let (saved, local) = (staged.child(TRAINER)?, staged.child(LOCAL)?);
        if trainer.has_model() && self.peers.is_leader() {
            self.weights.write(trainer, Form::Resumable, &saved)?;
        }
        local.create_scratch_dir()?;
        if trainer.save_local(&local.path).optional("save_local")?.is_none() {
            local.remove()?;
        }
        for (name, value) in &mut self.overrides {
            // A schedule may have moved it since a plugin set it.
            if let Some(current) = trainer.get(name).optional("get")? {
                *value = current;
            }
        }

        let mut manifest = Manifest {
            format: FORMAT,
            time: timestamp(),
            position: self.position,
            metrics: self.epoch_metrics.clone(),
            ranks: self.peers.ranks,
            has_model: trainer.has_model(),
            identity: self.identity.clone(),
            overrides: self.overrides.clone(),
            stop: self.stop.clone(),
            journal: self.disk.journal.as_ref().map_or(0, |journal| journal.position()),
            plugins: Default::default(),
        };
        let mut sums = Sums::default();
        for plugin in plugins.iter_mut() {
            let record = self.record(plugin)?;
            if matches!(record.held, Some(HeldRecord::Snapshot | HeldRecord::Save)) {
                let held = staged.child(HELD)?;
                if !held.exists()? {
                    held.create_scratch_dir()?;
                }
                self.stage_held(plugin, &held.child(&plugin.name)?, &saved, &mut sums, trainer)?;
            }
            manifest.plugins.insert(plugin.name.clone(), record);
        }
        let admit = |bytes| {
            let mut owners = plugins.iter().filter(|plugin| {
                plugin.guest.as_ref().is_some_and(|guest| guest.context().has(Grant::Checkpoints))
            });
            owners.try_for_each(|plugin| {
                plugin
                    .limits
                    .check(Limit::CheckpointBytes, bytes)
                    .map_err(|limit| Halt::from(limit).blame(&plugin.name, "a checkpoint"))
            })
        };
        self.checkpoints.commit(&staged, manifest, states, sums, admit)
    }

    fn record(&self, plugin: &mut Plugin) -> Result<PluginRecord> {
        plugin.tracker.as_ref().map(Tracker::sync).transpose()?;
        let mut record = PluginRecord {
            fingerprint: plugin.fingerprint.clone(),
            folder: plugin.outputs.folder.stored_path(&self.dir).into(),
            logs: plugin.outputs.settle()?,
            models: plugin.shelf.models.clone(),
            held: plugin.shelf.held.as_ref().map(Held::record),
            disabled: plugin.disabled.clone(),
        };
        // A disabled plugin stays as it was at its last checkpoint.
        let last = self
            .checkpoints
            .newest
            .as_ref()
            .and_then(|newest| newest.manifest.plugins.get(&plugin.name));
        if let Some(last) =
            last.filter(|last| plugin.disabled.is_some() && last.folder == record.folder)
        {
            (record.logs, record.held) = (last.logs.clone(), last.held.clone());
        }
        Ok(record)
    }

    /// Puts a plugin's held weights at `target`, with a save only if no copy exists.
    fn stage_held(
        &self,
        plugin: &Plugin,
        target: &Slot,
        current: &Slot,
        sums: &mut Sums,
        trainer: &mut dyn Trainer,
    ) -> Result {
        match &plugin.shelf.held {
            Some(Held { place: Place::Scratch(saved), .. }) => {
                saved.copy_to(target, Sharing::Allowed)
            }
            Some(Held { place: Place::Unsaved(version), .. })
                if *version == self.weights.version() =>
            {
                current.copy_to(target, Sharing::Allowed)
            }
            Some(Held { place: Place::Unsaved(_), snapshot: Some(held) }) => {
                target.create_scratch_dir()?;
                let live = trainer.snapshot().required("snapshot")?;
                let saved = trainer
                    .restore(held)
                    .required("restore")
                    .and_then(|()| trainer.save(&target.path).required("save"));
                trainer.restore(&live).required("restore").and(saved)
            }
            _ => {
                let Some(newest) = &self.checkpoints.newest else { return Ok(()) };
                let subfolder = Path::new(HELD).join(&plugin.name);
                sums.inherit(&newest.sums, &subfolder);
                Slot::at(&newest.path.join(subfolder))?.copy_to(target, Sharing::Allowed)
            }
        }
    }
}
