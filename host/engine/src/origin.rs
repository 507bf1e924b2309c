//! What every rank needs to know of the checkpoint that an attempt begins from.

use std::path::PathBuf;

use callbox_core::{Deferred, Map, Position, Result, Stop};
use callbox_store::checkpoint::{Checkpoint, Checkpoints};
use callbox_store::folder::in_checkpoint::TRAINER;
use callbox_store::folder::{EpochRecord, Manifest, PluginRecord, Summary};
use serde::{Deserialize, Serialize};

use crate::identity::Differences;
use crate::launch;
use crate::plan::RunPlan;
use crate::plugin_info::PluginInfo;
use crate::setup::Setup;
use crate::stages::succession;

#[derive(Serialize, Deserialize)]
pub struct Origin {
    /// The folder that the trainer saved.
    pub trainer: PathBuf,
    pub position: Position,
    pub epoch: EpochRecord,
    pub overrides: Map,
    pub stop: Option<Stop>,
    pub deferred: Deferred,
    /// Whether nothing has changed that would make this attempt differ from the last.
    pub is_repeat: bool,
    /// The settings that have changed since the checkpoint.
    pub changed: Vec<String>,
    /// Whether the checkpoint is of an earlier fit, which this one goes on from with its own model.
    pub is_earlier_stage: bool,
}

impl Origin {
    /// Refuses a checkpoint of some other run, and warns of what else has changed.
    pub fn of(
        checkpoint: &Checkpoint,
        summary: Option<&Summary>,
        plan: &RunPlan,
        setup: &Setup,
    ) -> Result<Self> {
        let manifest = &checkpoint.manifest;
        let Differences { changed, warnings } =
            launch::check_checkpoint(manifest, summary, plan, setup)?;
        warnings.iter().for_each(|warning| setup.reporter.warn(warning));

        let ended = summary.filter(|summary| summary.has_ended());
        let ended_here = ended.is_some_and(|it| it.position == manifest.position && !it.is_unsaved);
        let mut steering = plan.infos().filter(|plugin| plugin.can_steer());
        let is_steered_as_before = steering.all(|plugin| is_unchanged(plugin, manifest));
        // A stop stands until the settings or code of the plugin that asked for it change.
        let standing = |stop: &Option<Stop>| {
            let asker = plan.infos().find(|it| stop.iter().any(|stop| stop.plugin == it.name()));
            stop.clone().filter(|_| asker.is_some_and(|plugin| is_unchanged(plugin, manifest)))
        };
        let origin = Self {
            trainer: checkpoint.path.join(TRAINER),
            position: manifest.position,
            epoch: EpochRecord {
                is_reentered: manifest.epoch.is_reentered && !ended_here,
                ..manifest.epoch
            },
            overrides: manifest.overrides.clone(),
            stop: standing(&manifest.stop),
            deferred: Deferred {
                stop: standing(&manifest.deferred.stop),
                ..manifest.deferred.clone()
            },
            is_repeat: warnings.is_empty() && ended.is_none() && is_steered_as_before,
            changed,
            is_earlier_stage: succession(manifest, setup).is_some(),
        };
        if !origin.is_earlier_stage {
            return Ok(origin);
        }
        // What plugins had decided was about the fit that has ended.
        let (overrides, stop, deferred, is_repeat) = Default::default();
        Ok(Self { overrides, stop, deferred, is_repeat, ..origin })
    }
}

fn is_unchanged(plugin: &PluginInfo, manifest: &Manifest) -> bool {
    let then = manifest.plugins.get(plugin.name());
    then.is_some_and(|then| plugin.profile.matches(&then.fingerprint))
}

/// Follows what the config has changed of the plugins' names and folders since the newest checkpoint.
pub fn follow_moves(checkpoints: &mut Checkpoints, plan: &RunPlan, setup: &Setup) {
    let dir = plan.layout.dir();
    for plugin in plan.infos() {
        let Some(Manifest { plugins: records, .. }) = checkpoints.manifest() else { return };
        let name = plugin.name();
        if let Some(record) = records.get(name) {
            let had_outputs = !record.models.is_empty() || !record.logs.is_empty();
            if had_outputs && !record.folder.is(&plugin.folder, dir) {
                setup.reporter.warn(&format!(
                    "plugin `{name}` has a new folder; its earlier outputs stay in {}",
                    record.folder.locate(dir).path().display()
                ));
            }
            continue;
        }
        // A plugin has been renamed if it is new, and one that is gone had its `use` and folder.
        let is_former_self = |(former, record): &(&String, &PluginRecord)| {
            plan.infos().all(|other| other.name() != *former)
                && record.source.as_ref() == Some(&plugin.config.source)
                && record.folder.is(&plugin.folder, dir)
        };
        if let Some(former) = records.iter().find(is_former_self).map(|(it, _)| it.clone()) {
            setup.reporter.progress(&format!("plugin `{name}` goes on where `{former}` left off"));
            checkpoints.rename_plugin(&former, name);
        }
    }
}
