//! The ways in which a run ends: finished, preempted, failed or dropped.

use serde_json::json;

use super::{Plugin, Run, Stage};
use crate::checkpoint::States;
use crate::error::IoContext;
use crate::process::Signal;
use crate::sandbox::Call;
use crate::status::{PluginSummary, Summary};
use crate::storage::{FORMAT, Slot, to_json};
use crate::{Condition, Error, Hook, Result, Trainer};

impl Run {
    /// Ends training and closes the run.
    ///
    /// The last checkpoint comes first, so it holds the last weights and not a restored best.
    pub fn train_end(&mut self, trainer: &mut dyn Trainer) -> Result {
        self.guarded(|run| {
            run.ensure_begun(trainer)?;
            run.host.weights.note_change();
            run.remark_on_ending();
            if run.progress.is_unsaved && !run.progress.is_past_resume_point {
                run.take_checkpoint(trainer)?;
            }
            let metrics = run
                .host
                .epoch_metrics
                .iter()
                .filter_map(|(name, value)| Some((name.as_str(), value.as_f64()?)));
            run.metrics.fill(&metrics.collect::<Vec<_>>());
            run.dispatch(trainer, &[Call::Plain(Hook::TrainEnd)], |_, _| true)?;
            let states = run.snapshot()?;
            run.plugins.iter_mut().try_for_each(|plugin| plugin.outputs.settle().map(drop))?;
            run.close(Condition::Finished, None, Some(states))
        })
    }

    /// Tells the plugins that the process is being preempted, and takes a checkpoint. Call it at
    /// a resume point. With [`crate::Options::handle_signals`], a signal does this.
    pub fn terminate(&mut self, trainer: &mut dyn Trainer) -> Result {
        self.guarded(|run| {
            run.host.weights.note_change();
            run.call_terminate(trainer)
        })
    }

    /// Closes the run without ending training, so that it can be resumed. Dropping it does the same.
    pub fn abandon(&mut self) {
        if !self.is_closed() && self.birth.is_here() {
            // There is nobody to tell, and a resume does not need the summary.
            let _ = self.close(Condition::Interrupted, None, None);
        }
    }

    #[cold]
    pub(super) fn preempt(&mut self, trainer: &mut dyn Trainer, signal: Signal) -> Result {
        let Some(mut listener) = self.listener.take() else { return Ok(()) };
        let result = listener.handle(|listener| {
            let result = self.call_terminate(trainer);
            let (options, position) = (&self.host.options, self.host.position);
            match &result {
                Ok(()) if self.is_resumable() => {
                    options.warn(&format!(
                        "{signal}: saved a checkpoint at epoch {}, step {}",
                        position.epoch, position.step
                    ));
                }
                Ok(()) => options.warn(&format!("{signal}: the plugins have been told")),
                Err(error) => options.warn(&format!("{signal}: {error}")),
            }
            if listener.is_fatal(signal) {
                self.abandon();
            }
            result
        });
        self.listener = Some(listener);
        result
    }

    /// Runs the work of a call from the trainer. An error from it closes the run.
    #[inline]
    pub(super) fn guarded<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.is_closed() || !self.birth.is_here() {
            return Err(self.refusal());
        }
        let result = work(self).and_then(|value| {
            if self.host.is_summary_stale && !self.is_closed() {
                self.write_summary(Condition::Running, None, None)?;
            }
            Ok(value)
        });
        result.inspect_err(|error| self.fail(error))
    }

    #[cold]
    fn refusal(&self) -> Error {
        let dir = self.host.dir.display();
        Error::Usage(match self.stage {
            Stage::Closed => format!("the run in {dir} has ended; open it again to go on"),
            _ => format!("the run in {dir} belongs to the process that this one was forked from"),
        })
    }

    /// The first error is the one to report, so further ones are dropped.
    #[cold]
    fn fail(&mut self, error: &Error) {
        if matches!(error, Error::Interrupted) {
            self.abandon();
        } else if !self.is_closed() {
            let _ = self.host.audit.failed(error, self.host.position);
            let _ = self.close(Condition::Failed, Some(error.to_string()), None);
        }
    }

    fn call_terminate(&mut self, trainer: &mut dyn Trainer) -> Result {
        self.ensure_begun(trainer)?;
        self.metrics.fill(&[]);
        self.dispatch(trainer, &[Call::Plain(Hook::Terminate)], |_, _| true)?;
        self.take_checkpoint(trainer)
    }

    fn remark_on_ending(&self) {
        let (host, dir) = (&self.host, self.host.dir.display());
        if self.resumed_from == Some(host.position) {
            let why = host
                .stop
                .as_ref()
                .map(|stop| format!(" (`{}` stopped it: {})", stop.plugin, stop.reason));
            host.options.warn(&format!(
                "nothing is left to train in {dir}{}, so this gives that run's final model; \
                 for a new one, use a new folder or set `resume` to \"never\"",
                why.unwrap_or_default()
            ));
        } else if host.wants_checkpoint
            && host.checkpoints.newest.is_none()
            && self.progress.is_past_resume_point
        {
            host.options.warn("no checkpoint was taken, because the loop never ended an epoch or marked a resume point");
        }
    }

    fn close(
        &mut self,
        condition: Condition,
        error: Option<String>,
        states: Option<States>,
    ) -> Result {
        let stored = || self.host.checkpoints.newest.as_ref().map(|newest| newest.states.clone());
        self.last_states = states.clone().or_else(stored).unwrap_or_default();
        (self.stage, self.wanted) = (Stage::Closed, 0);
        self.plugins.iter_mut().for_each(Plugin::retire);
        let written = self.write_summary(condition, error, states);
        let written = written.and_then(|()| {
            self.host.audit.note("close", self.host.position, json!({ "condition": condition }))
        });
        self.host.disk.lease.release();
        self.listener = None;
        written
    }

    #[cold]
    fn write_summary(
        &mut self,
        condition: Condition,
        error: Option<String>,
        states: Option<States>,
    ) -> Result {
        let host = &mut self.host;
        host.is_summary_stale = false;
        let summarize = |plugin: &Plugin| PluginSummary {
            source: plugin.source.clone(),
            sha256: plugin.digest.clone(),
            folder: plugin.outputs.folder.stored_path(&host.dir).into(),
            models: plugin.shelf.models.clone(),
            disabled: plugin.disabled.clone(),
            usage: plugin.usage(),
        };
        let plugins =
            self.plugins.iter().map(|plugin| (plugin.name.clone(), summarize(plugin))).collect();
        let summary = Summary {
            format: FORMAT,
            condition,
            error,
            position: host.position,
            stop: host.stop.clone(),
            plugins,
            states,
        };
        let (staged, target) = (host.disk.lease.scratch()?, Slot::at(&Summary::path(&host.dir))?);
        staged.write(&to_json(&summary))?;
        // Only the last one holds anything that is not also in a checkpoint.
        if condition != Condition::Finished {
            return staged.rename(&target).to("write", &target.path);
        }
        staged.sync()?;
        staged.move_to(&target)
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.abandon();
    }
}
