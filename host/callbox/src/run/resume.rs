//! Bringing the trainer and the plugins back from a checkpoint.

use std::path::Path;

use super::Plugin;
use super::shelf::Held;
use crate::checkpoint::{Checkpoint, HELD, Identity, Manifest, PluginRecord, TRAINER};
use crate::config::{Grant, OnError};
use crate::storage::Folder;
use crate::trainer::TrainerResult;
use crate::{Error, Options, Result, Stop, Trainer, Value, printable};

/// Refuses a checkpoint of some other run.
pub fn check_identity(
    dir: &Path,
    checkpoint: &Checkpoint,
    now: &Identity,
    trainer: &dyn Trainer,
    options: &Options,
) -> Result {
    let (then, ranks) = (&checkpoint.manifest.identity, checkpoint.manifest.ranks);
    let difference = match (&then.structure, &now.structure) {
        _ if then.key != now.key => Some(format!("its `key` is {}, not {}", then.key, now.key)),
        (Some(then), Some(now)) if then != now => {
            Some(printable(&format!("its model is {then}, not {now}")))
        }
        _ if (ranks > 0) != trainer.has_model() => {
            Some(format!("it had {} trainer", if ranks > 0 { "a" } else { "no" }))
        }
        _ => None,
    };
    if let Some(difference) = difference {
        return Err(Error::Resume(format!(
            "{} holds another run: {difference}; use a new folder, or set `resume` to \"never\" to move that run aside",
            dir.display()
        )));
    }

    let (then, now) = (&then.hyperparameters, &now.hyperparameters);
    let names = then.keys().chain(now.keys().filter(|name| !then.contains_key(*name)));
    let show = |value: Option<&Value>| value.map_or("unset".into(), Value::to_string);
    let changes: Vec<_> = names
        .filter(|name| then.get(*name) != now.get(*name))
        .map(|name| {
            format!("{} from {} to {}", printable(name), show(then.get(name)), show(now.get(name)))
        })
        .collect();
    if !changes.is_empty() {
        options.warn(&format!(
            "hyperparameters have changed since the checkpoint: {}",
            changes.join(", ")
        ));
    }
    Ok(())
}

/// Restores the plugins and the trainer, and returns the stop that still stands. Writes nothing.
pub fn restore(
    dir: &Path,
    checkpoint: &Checkpoint,
    plugins: &mut [Plugin],
    trainer: &mut dyn Trainer,
    options: &Options,
) -> Result<Option<Stop>> {
    let manifest = &checkpoint.manifest;
    for plugin in plugins.iter_mut() {
        if let Some(record) = manifest.plugins.get(&plugin.name) {
            restore_plugin(dir, checkpoint, record, plugin, trainer, options)?;
        }
    }
    if trainer.has_model() {
        trainer.load(&checkpoint.path.join(TRAINER).join("0")).required("load")?;
        for (name, value) in &manifest.overrides {
            trainer.set(name, value).required("set")?;
        }
    }
    let stands = |stop: &Stop| {
        let then = manifest.plugins.get(&stop.plugin).map(|record| &record.fingerprint);
        plugins.iter().any(|plugin| plugin.name == stop.plugin && Some(&plugin.fingerprint) == then)
    };
    Ok(manifest.stop.clone().filter(stands))
}

fn restore_plugin(
    dir: &Path,
    checkpoint: &Checkpoint,
    record: &PluginRecord,
    plugin: &mut Plugin,
    trainer: &mut dyn Trainer,
    options: &Options,
) -> Result {
    let Some(guest) = &mut plugin.guest else { return Ok(()) };
    if dir.join(&record.folder) == plugin.outputs.folder.path() {
        // It may since have been granted `files`, and could then alter a model outside `models`.
        let can_write = guest.context().has(Grant::Files);
        plugin.shelf.models = record
            .models
            .iter()
            .filter(|model| !can_write || model.name.is_among_models())
            .cloned()
            .collect();
    } else if !record.models.is_empty() || !record.logs.is_empty() {
        let folder = dir.join(&record.folder);
        options.warn(&format!(
            "plugin `{}` has a new folder; its earlier outputs stay in {}",
            plugin.name,
            folder.display()
        ));
    }

    // A plugin that failed stays disabled, as it would have without the interruption.
    plugin.disabled = record.disabled.clone().filter(|_| record.fingerprint == plugin.fingerprint);
    if let Some(state) = checkpoint.states.get(&plugin.name).filter(|_| plugin.disabled.is_none())
        && let Err(halt) = guest.restore(state.clone())
    {
        match halt.blame(&plugin.name, "restore") {
            error @ Error::Plugin { .. } if plugin.on_error == OnError::Disable => {
                plugin.disabled = Some(error.to_string())
            }
            error => return Err(error),
        }
    }
    if let Some(why) = &plugin.disabled {
        options.warn(&format!("{why}; it is disabled until its code or settings change"));
        plugin.retire();
    } else if let Some(held) = &record.held {
        guest.context_mut().holding = true;
        plugin.shelf.held =
            Some(Held::resume(held, &checkpoint.path.join(HELD).join(&plugin.name), trainer)?);
    }
    Ok(())
}

/// Cuts every log back to the checkpoint, also those of plugins that have since been removed.
pub fn cut_logs(
    dir: &Path,
    manifest: &Manifest,
    plugins: &mut [Plugin],
    options: &Options,
) -> Result {
    for (name, record) in &manifest.plugins {
        let folder = Folder::new(dir.join(&record.folder));
        cut_plugin_logs(&folder, record, options)?;
        let is_same = |plugin: &&mut Plugin| {
            plugin.name == *name && plugin.outputs.folder.path() == folder.path()
        };
        plugins
            .iter_mut()
            .find(is_same)
            .map(|plugin| plugin.outputs.resume(&record.logs))
            .transpose()?;
    }
    Ok(())
}

pub fn cut_plugin_logs(folder: &Folder, record: &PluginRecord, options: &Options) -> Result {
    for (name, mark) in &record.logs {
        if !folder.find(name)?.map_or(Ok(false), |slot| slot.cut(mark.bytes))? {
            let folder = folder.path().display();
            options.warn(&format!("{name} in {folder} has been removed or cut since the checkpoint, so rows are missing"));
        }
    }
    Ok(())
}
