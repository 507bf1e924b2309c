//! What earlier releases stored, as this one would have stored it. No other module knows of them.
//!
//! | format | written by | lacks |
//! |---|---|---|
//! | 1 | 0.1.0 | The ledger, which files a plugin wrote, and each plugin's `use` in a checkpoint |
//! | 1 and 2 | 0.2.0 | The best evaluation, the epoch's first step, and the condition "stopped" |
//!
//! Both also stored the secrets among the hyperparameters. A field that is only missing has a default in its own type.

use callbox_core::{Best, Condition, Map, Result, Value, secrets};
use serde::Deserialize;

use crate::folder::{EpochRecord, Identity, Manifest, SavedModel, States, Summary};
use crate::storage::{Slot, StoredFolder};

const FIRST_WITH_BEST: u32 = 3;

/// `text` is what the manifest was read from.
pub fn upgrade_manifest(manifest: &mut Manifest, text: &[u8]) {
    #[derive(Default, Deserialize)]
    struct Old {
        habits: Habits,
    }
    #[derive(Default, Deserialize)]
    struct Habits {
        reenters_epoch: bool,
    }
    if manifest.format < FIRST_WITH_BEST {
        let Identity { key, hyperparameters, details, .. } = &mut manifest.identity;
        secrets::remove_from_key(key);
        secrets::remove_from(hyperparameters);
        secrets::remove_from(details);
        let Old { habits } = serde_json::from_slice(text).unwrap_or_default();
        let first_step = manifest.position.step.saturating_sub(manifest.position.batch);
        manifest.epoch = EpochRecord { first_step, is_reentered: habits.reenters_epoch };
    }
}

/// Adds to a manifest what is known from the plugins' state in its checkpoint.
pub fn upgrade_checkpoint(manifest: &mut Manifest, states: &States) {
    if manifest.format < FIRST_WITH_BEST {
        for (name, record) in &mut manifest.plugins {
            record.best = states.get(name).and_then(best_in);
        }
    }
}

pub fn upgrade_summary(summary: &mut Summary) {
    if summary.format >= FIRST_WITH_BEST {
        return;
    }
    summary.hyperparameters.iter_mut().for_each(secrets::remove_from);
    for (name, plugin) in &mut summary.plugins {
        plugin.best = summary.states.as_ref().and_then(|states| best_in(states.get(name)?));
    }
    let is_by_command = summary.stop.as_ref().is_some_and(|stop| stop.plugin == "callbox stop");
    if summary.condition == Condition::Finished && is_by_command {
        summary.condition = Condition::Stopped;
    }
}

/// Plugins could not report their best evaluation, so readers took it from these names.
fn best_in(state: &Map) -> Option<Best> {
    raised_under_lightgbm(state).or_else(|| kept_in_attributes(state))
}

fn raised_under_lightgbm(state: &Map) -> Option<Best> {
    #[derive(Deserialize)]
    struct Raised {
        best: u64,
        scores: Vec<(String, String, f64, bool)>,
    }
    let Value::Map(kept) = state.get("__stand_in__")? else { return None };
    let raised = serde_json::to_value(kept.get("lightgbm.best")?).ok()?;
    let Raised { best, scores } = serde_json::from_value(raised).ok()?;
    let (data, metric, value, higher_is_better) = scores.into_iter().next().unwrap_or_default();
    let metric = format!("{data}-{metric}");
    Some(Best { metric, value, higher_is_better, epoch: best, step: best + 1 })
}

fn kept_in_attributes(state: &Map) -> Option<Best> {
    let number = |name| state.get(name)?.as_f64();
    let text = |name| state.get(name).and_then(Value::as_str);
    Some(Best {
        metric: text("metric").unwrap_or("value").into(),
        value: number("best")?,
        higher_is_better: text("direction") == Some("max"),
        epoch: number("best_epoch")? as u64,
        step: number("best_step").unwrap_or_default() as u64,
    })
}

/// Release 0.1.0 kept each plugin's `use` in the summary alone.
pub fn fill_in_sources(manifest: &mut Manifest, summary: &Summary) {
    for (name, record) in manifest.plugins.iter_mut().filter(|(_, record)| record.source.is_none())
    {
        record.source = summary.plugins.get(name).map(|plugin| plugin.source.clone());
    }
}

/// Release 0.1.0 had no ledger, and listed its models in the summary alone.
pub fn listed_models(summary: &Summary) -> impl Iterator<Item = (&StoredFolder, SavedModel)> {
    summary.plugins.values().flat_map(|plugin| {
        let saved = |record| (&plugin.folder, SavedModel { record, files: None });
        plugin.models.iter().cloned().map(saved)
    })
}

/// Whether a slot holds a model that release 0.1.0 saved, of which only the size is known.
pub fn holds_model_without_receipt(slot: &Slot, versions: &[&SavedModel]) -> Result<bool> {
    for old in versions.iter().filter(|saved| saved.files.is_none()) {
        if slot.measure()?.0 == old.record.bytes {
            return Ok(true);
        }
    }
    Ok(false)
}
