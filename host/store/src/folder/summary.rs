//! `run.json`, which a run keeps up to date for its readers. Nothing is restored from it.

use std::collections::BTreeMap;
use std::path::Path;

use callbox_core::{
    Best, Condition, IoContext, Map, Name, Position, Result, Stop, Usage, Verdict, found, to_json,
};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Layout, Manifest, ModelRecord, PluginRecord, RunFolder, States, large};
use crate::older;
use crate::storage::{FORMAT, FileEnd, Slot, StoredFolder, parse_versioned};

#[derive(Clone, Serialize, Deserialize)]
pub struct Summary {
    pub format: u32,
    pub condition: Condition,
    pub error: Option<String>,
    pub position: Position,
    /// What all attempts have taken.
    pub seconds: f64,
    pub stop: Option<Stop>,
    /// What the latest resume that could check itself found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    /// Whether an event has come since the newest checkpoint.
    #[serde(default)]
    pub is_unsaved: bool,
    /// Those that the latest attempt was opened with.
    #[serde(default)]
    pub hyperparameters: Option<Map>,
    pub plugins: IndexMap<String, PluginSummary>,
    /// Once training has ended. As it is read, a large value is only a reference.
    pub states: Option<States>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PluginSummary {
    pub source: String,
    pub sha256: String,
    #[serde(flatten)]
    pub folder: StoredFolder,
    /// Its `output_dir`, if that is a URL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// As in [`PluginRecord::models`].
    pub models: Vec<ModelRecord>,
    /// The best evaluation that it has reported.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub best: Option<Best>,
    /// Once training has ended, how it left each file that a relaunch would roll back.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub ends: BTreeMap<Name, FileEnd>,
    pub disabled: Option<String>,
    #[serde(flatten)]
    pub usage: Usage,
}

impl Summary {
    pub fn read(layout: &Layout) -> Result<Option<Self>> {
        let path = layout.summary();
        Self::parse(&found(std::fs::read(&path)).to("read", &path)?.unwrap_or_default(), &path)
    }

    pub fn parse(text: &[u8], path: &Path) -> Result<Option<Self>> {
        let mut summary = parse_versioned(text, path)?;
        summary.iter_mut().for_each(older::upgrade_summary);
        Ok(summary)
    }

    /// A stand-in for a summary that a power cut lost.
    pub fn of(manifest: &Manifest) -> Self {
        let plugin = |(name, record): (&String, &PluginRecord)| {
            let summary = PluginSummary {
                source: record.source.clone().unwrap_or_default(),
                folder: record.folder.clone(),
                models: record.models.clone(),
                best: record.best.clone(),
                disabled: record.disabled.clone(),
                ..PluginSummary::default()
            };
            (name.clone(), summary)
        };
        Self {
            format: FORMAT,
            condition: Condition::Interrupted,
            error: None,
            position: manifest.position,
            seconds: 0.0,
            stop: manifest.stop.clone(),
            verdict: None,
            is_unsaved: false,
            hyperparameters: None,
            plugins: manifest.plugins.iter().map(plugin).collect(),
            states: None,
        }
    }

    /// The summary of a run that has gone back to a checkpoint. What it has cost still counts.
    pub fn at_checkpoint(manifest: &Manifest, later: Option<Self>) -> Self {
        let mut summary = Self::of(manifest);
        let Some(later) = later else { return summary };
        summary.seconds = later.seconds;
        for (name, known) in later.plugins {
            if let Some(plugin) = summary.plugins.get_mut(&name) {
                plugin.source = known.source;
                plugin.sha256 = known.sha256;
                plugin.url = known.url;
                plugin.usage = known.usage;
            }
        }
        summary
    }

    /// A running job's summary may be older than a checkpoint that was written in the background.
    pub fn caught_up(mut self, newest: &Manifest) -> Self {
        let progress = |position: Position| (position.epoch, position.step);
        if self.condition == Condition::Running
            && progress(newest.position) > progress(self.position)
        {
            self.position = newest.position;
            self.stop.clone_from(&newest.stop);
        }
        self
    }

    pub fn is_finished(&self) -> bool {
        self.condition == Condition::Finished
    }

    /// Whether `train-end` has run, which a relaunch has to undo.
    pub fn has_ended(&self) -> bool {
        matches!(self.condition, Condition::Finished | Condition::Stopped)
    }

    /// Takes back that the run has ended.
    pub fn reopened(self) -> Self {
        Self { format: FORMAT, condition: Condition::Running, states: None, ..self }
    }

    /// Writes it for readers alone, so it need not outlast a power cut.
    pub fn write(&self, folder: &RunFolder) -> Result {
        let (staged, target) = self.stage(folder)?;
        staged.rename(&target).to("write", &target.path)
    }

    /// Writes it where it changes whether the run is finished, which the next launch acts on.
    pub fn write_durably(&self, folder: &RunFolder) -> Result {
        let (large, large_target) =
            (folder.lease.scratch()?, Slot::at(&folder.layout.large_states())?);
        let written =
            self.states.as_ref().map(|states| large::write(states, &large)).transpose()?;
        let (states, sum) = written.unzip();
        let has_large = sum.flatten().is_some();
        if has_large {
            large.sync()?;
            large.move_to(&large_target)?;
        }
        let (staged, target) = Self { states, ..self.clone() }.stage(folder)?;
        staged.sync()?;
        staged.move_to(&target)?;
        if !has_large && large_target.exists()? { large_target.remove() } else { Ok(()) }
    }

    fn stage(&self, folder: &RunFolder) -> Result<(Slot, Slot)> {
        let staged = folder.lease.scratch()?;
        staged.write(&to_json(self))?;
        Ok((staged, Slot::at(&folder.layout.summary())?))
    }
}
