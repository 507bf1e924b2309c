//! What each plugin has made: its files and models, its calls to a tracker, and its best evaluation.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use callbox_core::plugin::{ModelRequest, Tracker, TrackerCall, TrackerPlace, check_best};
use callbox_core::{Best, Error, Halt, Map, Position, Result, Rollback, Value};
use callbox_store::checkpoint::Staging;
use callbox_store::folder::{Manifest, PluginRecord, PluginSummary, RunFolder, Summary};
use callbox_store::outputs::{PluginFolder, roll_back_all};
use indexmap::IndexMap;

use crate::plugin_info::PluginInfo;
use crate::setup::Setup;

/// By the plugins' names, in the order of the config.
#[derive(Default)]
pub struct Outputs(IndexMap<String, Made>);

struct Made {
    folder: PluginFolder,
    /// Opened by the plugin's first call.
    tracker: Option<Box<dyn Tracker>>,
    best: Option<Best>,
}

impl Outputs {
    /// Keeps the outputs of these plugins, and lets go of any others'.
    pub fn follow<'a>(&mut self, plugins: impl Iterator<Item = &'a PluginInfo>) -> Result {
        let mut old = std::mem::take(&mut self.0);
        for plugin in plugins {
            let mut made = old.swap_remove(plugin.name()).unwrap_or_else(|| Made {
                folder: PluginFolder::new(plugin.folder.clone(), &plugin.profile),
                tracker: None,
                best: None,
            });
            made.folder.set_limits(plugin.profile.limits);
            self.0.insert(plugin.name().into(), made);
        }
        old.values_mut().try_for_each(|removed| removed.folder.sync())
    }

    pub fn folder_of(&mut self, plugin: &str) -> &mut PluginFolder {
        &mut self.0[plugin].folder
    }

    /// The folder of the model to roll back to, unless its plugin has lost it since it asked.
    pub fn find(&self, Rollback { plugin, model }: &Rollback) -> Option<PathBuf> {
        self.0.get(plugin)?.folder.find_model(model, &ModelRequest::RollBack).ok()
    }

    pub fn track(
        &mut self,
        plugin: &PluginInfo,
        (call, values): (TrackerCall, &Value),
        position: Position,
        run: &RunFolder,
        setup: &Setup,
    ) -> Result<(), Halt> {
        run.lease.check()?;
        let Made { tracker, folder, .. } = &mut self.0[plugin.name()];
        let tracker = match tracker {
            Some(tracker) => tracker,
            unopened => {
                let place = TrackerPlace {
                    run_dir: run.layout.dir(),
                    journal: run.layout.tracker(plugin.name()),
                    continues: run.is_resumable(),
                };
                unopened.insert(setup.backends.trackers.open(
                    &plugin.config,
                    place,
                    &setup.options,
                )?)
            }
        };
        let admit = &mut |bytes| folder.charge_elsewhere(|it| it.tracker_journal = bytes);
        tracker.append(call, values, position, admit)
    }

    /// Counts a plugin's state against its `disk`, in place of its last.
    pub fn admit_state(&mut self, plugin: &str, state: &Map) -> Result<(), Halt> {
        let bytes: usize = state.iter().map(|(name, value)| name.len() + value.footprint()).sum();
        self.0[plugin].folder.charge_elsewhere(|it| it.state = bytes as u64)
    }

    pub fn report_best(&mut self, plugin: &str, best: Option<&Best>, now: Position) -> Result {
        best.map_or(Ok(()), |best| check_best(best, now)).map_err(Error::Usage)?;
        self.0[plugin].best = best.cloned();
        Ok(())
    }

    /// The best evaluation of the first plugin in the config that has reported one, and its name.
    pub fn best(&self) -> Option<(String, Best)> {
        self.0.iter().find_map(|(name, made)| Some((name.clone(), made.best.clone()?)))
    }

    /// Takes up what the plugins had reported at a checkpoint.
    pub fn restore_reports(&mut self, manifest: Option<&Manifest>) {
        for (name, made) in &mut self.0 {
            made.best = best_at(manifest, name);
        }
    }

    /// Puts every folder back as it was at a checkpoint, or at the start if there is none. `ended` is
    /// the summary of a run whose training had ended.
    pub fn roll_back(
        &mut self,
        manifest: Option<&Manifest>,
        ended: Option<Summary>,
        run: &mut RunFolder,
    ) -> Result {
        let folders = self.0.values_mut().map(|made| &mut made.folder);
        roll_back_all(folders.collect(), manifest, ended, run)
    }

    /// Learns which models the folders hold now, for an attempt that rolls nothing back.
    pub fn take_up_models(&mut self, run: &RunFolder) -> Result {
        self.0.values_mut().try_for_each(|made| made.folder.take_up_models(run))
    }

    /// Puts back what a plugin that has been disabled has made since a checkpoint.
    pub fn disable(
        &mut self,
        plugin: &str,
        manifest: Option<&Manifest>,
        run: &mut RunFolder,
    ) -> Result {
        let made = &mut self.0[plugin];
        made.tracker = None;
        if run.is_resumable() {
            made.best = best_at(manifest, plugin);
        }
        made.folder.close();
        made.folder.roll_back(manifest, run)?;
        made.folder.close();
        Ok(())
    }

    /// What a checkpoint is to say of each plugin's outputs, in the order of the config.
    pub fn record(&mut self, staging: &mut Staging, run: &RunFolder) -> Result<Vec<PluginRecord>> {
        let record = |made: &mut Made| {
            made.tracker.as_ref().map_or(Ok(()), |tracker| tracker.sync())?;
            Ok(PluginRecord { best: made.best.clone(), ..made.folder.record(staging, run)? })
        };
        self.0.values_mut().map(record).collect()
    }

    /// What the summary is to say of a plugin's outputs.
    pub fn summary(&self, plugin: &str, has_ended: bool, run: &RunFolder) -> Result<PluginSummary> {
        let made = &self.0[plugin];
        Ok(PluginSummary { best: made.best.clone(), ..made.folder.summary(has_ended, run)? })
    }

    /// Makes the logs durable.
    pub fn sync(&mut self, run: &RunFolder) -> Result {
        run.lease.check()?;
        self.0.values_mut().try_for_each(|made| made.folder.sync())
    }

    /// Waits until the trackers have delivered their calls, but not past the timeout.
    pub fn finish_trackers(&mut self, timeout: Duration) {
        let trackers = Vec::from_iter(self.0.values_mut().filter_map(|made| made.tracker.take()));
        trackers.iter().for_each(|tracker| tracker.close());
        let deadline = Instant::now() + timeout;
        trackers.into_iter().for_each(|tracker| tracker.finish(deadline));
    }
}

fn best_at(manifest: Option<&Manifest>, plugin: &str) -> Option<Best> {
    manifest?.plugins.get(plugin)?.best.clone()
}
