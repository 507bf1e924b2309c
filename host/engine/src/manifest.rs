//! Joins what each part has recorded into one checkpoint.

use callbox_core::config::Grant;
use callbox_core::process::timestamp;
use callbox_core::{Deferred, Result};
use callbox_store::checkpoint::{Capture, Checkpoints};
use callbox_store::folder::{Manifest, PluginRecord, RunFolder, States};
use callbox_store::storage::FORMAT;

use crate::model::ModelRecord;
use crate::plugin::LoadedPlugin;
use crate::progress::Progress;
use crate::setup::Setup;

/// What the parts have recorded.
pub struct Records {
    /// What the ranks had agreed on, and has yet to take effect.
    pub deferred: Deferred,
    pub states: States,
    pub model: ModelRecord,
    /// What each plugin has made, in the order of the config.
    pub outputs: Vec<PluginRecord>,
}

pub fn assemble(
    Records { deferred, states, mut model, outputs }: Records,
    plugins: &[LoadedPlugin],
    progress: &Progress,
    checkpoints: &Checkpoints,
    setup: &Setup,
    folder: &mut RunFolder,
) -> Result<Capture> {
    let record = |(plugin, made): (&LoadedPlugin, PluginRecord)| {
        let info = plugin.info();
        let record = PluginRecord {
            fingerprint: info.profile.fingerprint.clone(),
            source: Some(info.config.source.clone()),
            digest: info.profile.manifest_digest().map(String::from),
            held: model.held.remove(info.name()),
            total_seconds: plugin.usage().total_seconds,
            disabled: plugin.disabled().map(String::from),
            ..made
        };
        (info.name().to_owned(), record)
    };
    let ((journal, ledger), (epoch, metrics)) = (folder.mark_checkpoint()?, progress.record());
    let manifest = Manifest {
        format: FORMAT,
        time: timestamp(),
        position: progress.position(),
        epoch,
        metrics: metrics.clone(),
        ranks: setup.group.count,
        has_model: setup.has_model,
        is_sharded: model.is_in_parts,
        is_permanent: checkpoints.backups().is_permanent(checkpoints.last() + 1),
        identity: setup.identity.clone(),
        overrides: model.overrides,
        stop: progress.stop().cloned(),
        journal,
        ledger,
        location: Some(setup.location.clone()),
        deferred,
        plugins: plugins.iter().zip(outputs).map(record).collect(),
    };
    let limits = plugins.iter().filter_map(|plugin| {
        let profile = plugin.active().filter(|profile| profile.has(Grant::Checkpoints))?;
        Some((plugin.info().name().to_owned(), profile.limits))
    });
    let mut capture = Capture { manifest, states, files: model.staging, limits: limits.collect() };
    carry_over(&mut capture, plugins, checkpoints, folder);
    Ok(capture)
}

/// A plugin that is disabled, or not in today's config, stays as it was at its last checkpoint.
fn carry_over(
    capture: &mut Capture,
    plugins: &[LoadedPlugin],
    checkpoints: &Checkpoints,
    folder: &RunFolder,
) {
    let Some(newest) = checkpoints.newest() else { return };
    for (name, last) in &newest.manifest.plugins {
        let has_its_folder =
            |it: &&LoadedPlugin| last.folder.is(&it.info().folder, folder.layout.dir());
        let record = match (capture.manifest.plugins.get(name), plugins.iter().find(has_its_folder))
        {
            (Some(now), Some(heir)) if heir.info().name() == name && now.disabled.is_some() => {
                let PluginRecord { logs, files, held, .. } = last.clone();
                PluginRecord { logs, files, held, ..now.clone() }
            }
            (None, None) => last.clone(),
            _ => continue,
        };
        if record.held.as_ref().is_some_and(|held| held.has_files()) {
            capture.files.inherit_held(name, checkpoints);
        }
        capture.manifest.plugins.insert(name.clone(), record);
        if let Some(state) = newest.states.get(name) {
            capture.states.insert(name.clone(), state.clone());
        }
    }
}
