//! Bringing the trainer and the plugins back from a checkpoint.

use std::path::Path;

use super::choose::Origin;
use super::shelf::Held;
use super::{Cast, Plugin};
use crate::checkpoint::{
    self, Checkpoint, Checkpoints, HELD, Identity, LOCAL, Manifest, PluginRecord, TRAINER,
};
use crate::config::{Grant, OnError};
use crate::storage::{Folder, Journal, Lease};
use crate::trainer::TrainerResult;
use crate::{Error, Options, Result, Stop, Trainer, Value, printable};

/// Refuses a checkpoint of some other run.
pub fn check_identity(
    cast: &Cast,
    checkpoint: &Checkpoint,
    now: &Identity,
    trainer: &dyn Trainer,
    options: &Options,
) -> Result {
    let Manifest { identity: then, has_model, ranks, .. } = &checkpoint.manifest;
    let ranks_now = options.place().1;
    let difference = match (&then.structure, &now.structure) {
        _ if then.key != now.key => Some(format!("its `key` is {}, not {}", then.key, now.key)),
        (Some(then), Some(now)) if then != now => {
            Some(printable(&format!("its model is {then}, not {now}")))
        }
        _ if *has_model != trainer.has_model() => {
            Some(format!("it had {} trainer", if *has_model { "a" } else { "no" }))
        }
        _ if *ranks != ranks_now && cast.plugins.iter().any(|plugin| plugin.every_rank) => {
            Some(format!("a plugin wrote on {ranks} ranks, not {ranks_now}"))
        }
        _ => None,
    };
    if let Some(difference) = difference {
        return Err(Error::Resume(format!(
            "{} holds another run: {difference}; use a new folder, or set `resume` to \"never\" to move that run aside",
            cast.place
        )));
    }
    if *ranks != ranks_now {
        options
            .warn(&format!("the run had {ranks} ranks, so resuming on {ranks_now} is not exact"));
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

/// A stop stands until the settings or code of the plugin that asked for it change.
pub fn standing_stop(manifest: &Manifest, plugins: &[Plugin]) -> Option<Stop> {
    manifest.stop.clone().filter(|stop| {
        let then = manifest.plugins.get(&stop.plugin).map(|record| &record.fingerprint);
        plugins.iter().any(|plugin| plugin.name == stop.plugin && Some(&plugin.fingerprint) == then)
    })
}

/// Restores the plugins and the trainer. `part` is this rank's own. Writes nothing.
pub fn restore(
    cast: &mut Cast,
    origin: &Origin,
    part: Option<&Checkpoint>,
    trainer: &mut dyn Trainer,
    options: &Options,
) -> Result {
    for plugin in &mut cast.plugins {
        if let Some(part) = part
            && let Some(record) = part.manifest.plugins.get(&plugin.name)
        {
            restore_plugin(&cast.dir, part, record, plugin, trainer, options)?;
        }
    }
    if !trainer.has_model() {
        return Ok(());
    }
    trainer.load(&checkpoint::path(&cast.root, origin.number).join(TRAINER)).required("load")?;
    if let Some(local) = part.map(|part| part.path.join(LOCAL)).filter(|local| local.exists()) {
        trainer.load_local(&local).optional("load_local")?;
    }
    origin.overrides.iter().try_for_each(|(name, value)| trainer.set(name, value).required("set"))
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

/// Puts every output back as it was at the checkpoint, also those of plugins since removed.
pub fn rewind(
    dir: &Path,
    checkpoints: &mut Checkpoints,
    lease: &Lease,
    plugins: &mut [Plugin],
    options: &Options,
) -> Result<Journal> {
    checkpoints.drop_damaged(lease)?;
    let manifest = checkpoints.newest.as_ref().map(|checkpoint| &checkpoint.manifest);
    let journal = Journal::rewind(dir, manifest.map_or(0, |manifest| manifest.journal))?;
    for (name, record) in manifest.iter().flat_map(|manifest| &manifest.plugins) {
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
    Ok(journal)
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
