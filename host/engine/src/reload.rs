//! The plugins of a live run's changed config, and the rules for which can be swapped in.

use std::collections::BTreeMap;

use callbox_core::config::{Grant, Place, PluginConfig};
use callbox_core::plugin::Request;
use callbox_core::{Config, Error, Halt, Hook, Result};
use callbox_store::checkpoint::{Backups, Checkpoints};
use callbox_store::folder::{RunFolder, States};

use crate::launch;
use crate::pins::Pins;
use crate::plan::RunPlan;
use crate::plugin::LoadedPlugin;
use crate::plugin_info::PluginInfo;
use crate::plugins::{Id, Plugins};
use crate::progress::Progress;
use crate::setup::Setup;
use crate::subscriptions::wants_iterations;

/// Plugins that have been started, and have not yet joined the run.
pub struct Reload {
    next: Plugins,
    /// Those that are new or changed, each with what its `train-begin` asked for.
    begun: BTreeMap<Id, Vec<Request>>,
    /// What the reload does, such as "added `log`". Empty if no plugin has changed.
    changes: Vec<String>,
    backups: Option<Backups>,
}

impl Reload {
    /// Reads the config again and starts its plugins, unless the change needs a relaunch.
    pub fn plan(
        current: &[LoadedPlugin],
        checkpoints: &Checkpoints,
        progress: &Progress,
        setup: &Setup,
        folder: &RunFolder,
    ) -> Result<Self> {
        let needs_relaunch = |what: &str| Error::Config(format!("{what}, which needs a relaunch"));
        let (config, pins) = reread(setup, current)?;
        if urls(&config.plugins) != urls(&setup.config.plugins) {
            return Err(needs_relaunch("an `output_dir` that is a URL has changed"));
        }
        let plan = RunPlan::new(&config, &pins, current, &setup.options, &setup.backends)?;
        if !setup.has_model {
            plan.check_needs_no_trainer()?;
        }
        launch::check_fork(&plan)?;
        let backups = plan.backups();
        if setup.group.is_leader() && backups.is_some() != folder.is_resumable() {
            return Err(needs_relaunch("checkpoints would be turned on or off"));
        }

        let (mut begun, mut changes) = (BTreeMap::new(), Vec::new());
        for (id, new) in plan.infos().enumerate() {
            let old = current.iter().find(|old| old.info().name() == new.name());
            // A policy's own plugin stays as it was launched, even if its file has changed.
            if old.is_some_and(|old| new.config.policy.is_some() || is_same(old, new)) {
                continue;
            }
            // Some frameworks are asked for their iterations only if a plugin wants them at the start.
            let obstacle = match old {
                _ if wants_iterations(&new.profile) && !progress.reports_iterations() => {
                    Some("wants iterations, and this job reports none")
                }
                Some(old) => obstacle_to_replacing(old, new),
                None => obstacle_to_adding(new, current, checkpoints),
            };
            if let Some(obstacle) = obstacle {
                return Err(needs_relaunch(&format!("plugin `{}` {obstacle}", new.name())));
            }
            begun.insert(id, Vec::new());
            let verb = if old.is_some() { "reloaded" } else { "added" };
            changes.push(format!("{verb} `{}`", new.name()));
        }
        let names = current.iter().map(|old| old.info().name());
        let removed = names.filter(|&name| plan.infos().all(|new| new.name() != name));
        changes.extend(removed.map(|name| format!("removed `{name}`")));
        let next = Plugins::new(plan.plugins, folder.lease.earlier_time());
        Ok(Self { next, begun, changes, backups })
    }

    /// Gives each new or changed plugin its state, and has `train_begin` run that hook of it.
    pub fn begin(
        mut self,
        states: &States,
        progress: &Progress,
        mut train_begin: impl FnMut(&mut Plugins, Id) -> Result<Vec<Request>, Halt>,
    ) -> Result<Self> {
        self.next.begin_event(progress, &[], None);
        for (&id, requests) in &mut self.begun {
            let name = self.next.all()[id].info().name().to_owned();
            if let Some(state) = states.get(&name) {
                self.next.get_mut(id).restore(state)?;
            }
            if self.next.is_due(id, Hook::TrainBegin, progress) {
                let asked = train_begin(&mut self.next, id);
                *requests = asked.map_err(|halt| halt.blame(&name, Hook::TrainBegin.name()))?;
            }
        }
        Ok(self)
    }

    /// What it does, in words, and how the new plugins want checkpoints.
    pub fn describe(&self) -> (String, Backups) {
        (self.changes.join(", "), self.backups.clone().unwrap_or_default())
    }

    pub fn into_plugins(self) -> (Plugins, BTreeMap<Id, Vec<Request>>) {
        (self.next, self.begun)
    }
}

/// Today's config, and the digests that rank 0 has chosen for its tags.
fn reread(setup: &Setup, current: &[LoadedPlugin]) -> Result<(Config, Pins)> {
    let Setup { options, backends, group, .. } = setup;
    let config = setup.config.reread().and_then(|config| match &options.fit {
        Some(fit) => config.for_fit(fit),
        None => Ok(config),
    });
    // A bad edit is an answer, so it travels as a value and not as an error of the exchange.
    let pins = group.broadcast("reload pins", || {
        match config.as_ref().map(|config| Pins::for_reload(config, current, options, backends)) {
            Ok(Err(Error::Interrupted)) => Err(Error::Interrupted),
            Ok(pins) => Ok(pins.map_err(|error| error.to_string())),
            Err(error) => Ok(Err(error.to_string())),
        }
    })?;
    Ok((config?, pins.map_err(Error::Config)?))
}

fn urls(plugins: &[PluginConfig]) -> Vec<(&str, String)> {
    let url = |place: &Place| place.url().map(ToString::to_string);
    plugins
        .iter()
        .filter_map(|it| Some((it.name.as_str(), url(it.output_dir.as_ref()?)?)))
        .collect()
}

/// Whether a plugin that was started from today's config would do as the running one does.
fn is_same(running: &LoadedPlugin, new: &PluginInfo) -> bool {
    let old = running.info();
    let rules = |it: &PluginInfo| (it.profile.limits, it.on_error, it.config.sandbox.every_rank);
    let walls = |it: &PluginInfo| (it.profile.declared.granted, it.profile.is_isolated);
    // The policy may allow the same code from one place and not from another.
    let is_from_same_place =
        old.config.reference == new.config.reference && old.profile.reads == new.profile.reads;
    (&old.profile.fingerprint, &old.folder, rules(old))
        == (&new.profile.fingerprint, &new.folder, rules(new))
        && (running.disabled().is_some() || (walls(old) == walls(new) && is_from_same_place))
}

fn obstacle_to_replacing(running: &LoadedPlugin, new: &PluginInfo) -> Option<&'static str> {
    let old = running.info();
    if running.disabled().is_some() {
        Some("has been disabled")
    } else if old.folder != new.folder
        || old.config.sandbox.every_rank != new.config.sandbox.every_rank
    {
        Some("would write in another folder")
    } else if old.has(Grant::Models) && old.has(Grant::Files) != new.has(Grant::Files) {
        Some("would keep its models in another place")
    } else {
        None
    }
}

fn obstacle_to_adding(
    new: &PluginInfo,
    current: &[LoadedPlugin],
    checkpoints: &Checkpoints,
) -> Option<&'static str> {
    if checkpoints.manifest().is_some_and(|manifest| manifest.plugins.contains_key(new.name())) {
        return Some("was in this run before, and has outputs to take up again");
    }
    current
        .iter()
        .any(|other| other.info().folder == new.folder)
        .then_some("has the folder of another")
}
