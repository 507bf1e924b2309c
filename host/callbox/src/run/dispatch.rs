//! Calls the plugins, and deals with one that fails.

use super::resume::cut_plugin_logs;
use super::{Host, Plugin, Run};
use crate::checkpoint::States;
use crate::config::{Grant, OnError};
use crate::error::Halt;
use crate::event::{HOOKS, Metrics};
use crate::sandbox::Call;
use crate::trainer::TrainerResult;
use crate::{Error, Result, Trainer};

impl Run {
    /// Gives each plugin in turn those of `calls` for which `is_due` accepts its interval.
    #[inline]
    pub(super) fn dispatch(
        &mut self,
        trainer: &mut dyn Trainer,
        calls: &[Call<'_>],
        is_due: impl Fn(Call<'_>, u64) -> bool,
    ) -> Result {
        for index in 0..self.plugins.len() {
            for &call in calls {
                let plugin = &mut self.plugins[index];
                let every = plugin.every(call.hook());
                if (every == 1 || (every > 1 && is_due(call, every)))
                    && self.host.failure.is_none()
                    && let Err(halt) = self.host.call(plugin, call, &mut self.metrics, trainer)
                {
                    match self.fail_plugin(index, call.hook().name(), halt) {
                        // The other ranks may be waiting for this one to train.
                        Err(error @ Error::Plugin { .. }) if self.host.peers.are_many() => {
                            self.host.failure = Some(error);
                        }
                        outcome => outcome?,
                    }
                }
            }
        }
        Ok(())
    }

    /// A disabled plugin is never asked: it keeps the state of its last checkpoint.
    pub(super) fn snapshot(&mut self) -> Result<States> {
        let mut states = States::new();
        for index in 0..self.plugins.len() {
            let plugin = &mut self.plugins[index];
            let name = plugin.name.clone();
            let taken = plugin.guest.as_mut().map(|guest| guest.snapshot()).transpose();
            self.host.pass_on_notes(plugin)?;
            let taken =
                taken.or_else(|halt| self.fail_plugin(index, "snapshot", halt).map(|()| None))?;
            let stored = || self.host.checkpoints.newest.as_ref()?.states.get(&name).cloned();
            states.extend(taken.or_else(stored).map(|state| (name.clone(), state)));
        }
        Ok(states)
    }

    pub(super) fn count_subscriptions(&mut self) {
        let wanted = HOOKS
            .iter()
            .filter(|(hook, ..)| self.plugins.iter().any(|plugin| plugin.every(*hook) > 0));
        self.wanted =
            wanted.fold(self.wanted_by_leader, |bits, &(hook, ..)| bits | 1 << hook as u32);
    }

    /// Disables the plugin if its config says so. Otherwise returns its error.
    #[cold]
    fn fail_plugin(&mut self, index: usize, hook: &'static str, halt: Halt) -> Result {
        let (plugin, host) = (&mut self.plugins[index], &mut self.host);
        let error = halt.blame(&plugin.name, hook);
        if plugin.on_error == OnError::Fail || !matches!(error, Error::Plugin { .. }) {
            return Err(error);
        }
        host.audit.failed(&error, host.position)?;
        host.options.warn(&format!("{error}; training goes on without it"));
        plugin.disabled = Some(error.to_string());
        plugin.retire();
        host.is_summary_stale = true;
        host.roll_back(plugin)?;
        self.count_subscriptions();
        Ok(())
    }
}

impl Host {
    #[inline]
    pub(super) fn call(
        &mut self,
        plugin: &mut Plugin,
        call: Call<'_>,
        metrics: &mut Metrics,
        trainer: &mut dyn Trainer,
    ) -> Result<(), Halt> {
        let Some(guest) = &mut plugin.guest else { return Ok(()) };
        let context = guest.context_mut();
        if context.has(Grant::Hyperparameters) {
            // The trainer cannot be asked once the hook is running.
            context.hyperparameters.extend(self.overrides.clone());
            for name in &context.manifest.watched {
                let value = trainer.get(name).optional("get")?;
                context.hyperparameters.extend(value.map(|value| (name.clone(), value)));
            }
            context.hyperparameters.extend(self.wishes.hyperparameters.clone());
        }
        std::mem::swap(&mut context.metrics, metrics);
        let result = guest.call(call, self.position);
        let context = guest.context_mut();
        std::mem::swap(&mut context.metrics, metrics);
        if context.notes.is_empty() && context.requests.is_empty() {
            return result;
        }
        let requests = std::mem::take(&mut context.requests);
        self.pass_on_notes(plugin)?;
        result?;
        self.carry_out_all(plugin, call.hook(), requests, trainer)
    }

    /// Puts a plugin's outputs back as they were at the newest checkpoint, or at the start.
    fn roll_back(&mut self, plugin: &mut Plugin) -> Result {
        let (Some(journal), folder) = (&self.disk.journal, &plugin.outputs.folder) else {
            return Ok(());
        };
        self.disk.lease.check()?;
        self.weights.forget(folder.path());
        let manifest = self.checkpoints.newest.as_ref().map(|newest| &newest.manifest);
        journal.rewind_folder(folder, manifest.map_or(0, |manifest| manifest.journal))?;
        let record = manifest.and_then(|manifest| manifest.plugins.get(&plugin.name));
        let record = record.filter(|record| record.folder == folder.stored_path(&self.dir));
        record.map(|record| cut_plugin_logs(folder, record, &self.options)).transpose()?;
        plugin.shelf.models = record.map(|record| record.models.clone()).unwrap_or_default();
        Ok(())
    }
}
