//! The ways in which a run ends: finished, preempted, failed or dropped.

use serde_json::json;

use super::{Host, Plugin, Run, Stage};
use crate::checkpoint::States;
use crate::error::IoContext;
use crate::process::Signal;
use crate::remote::Mirror;
use crate::sandbox::Call;
use crate::status::{PluginSummary, Summary};
use crate::storage::{FORMAT, Slot, to_json};
use crate::tracker::Tracker;
use crate::{Condition, Error, Hook, Result, Stop, Trainer};

impl Run {
    /// Ends training and closes the run.
    ///
    /// The last checkpoint comes first, so it holds the last weights and not a restored best.
    pub fn train_end(&mut self, trainer: &mut dyn Trainer) -> Result {
        self.guarded(|run| {
            run.ensure_begun(trainer)?;
            run.host.weights.note_change();
            run.agree(trainer)?;
            if run.host.peers.is_leader() {
                run.remark_on_ending();
            }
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
            run.agree(trainer)?;
            let peers = run.host.peers.clone();
            let states = run.snapshot().and_then(|states| {
                run.plugins.iter_mut().try_for_each(|plugin| plugin.outputs.settle().map(drop))?;
                Ok(states)
            });
            let mut all = peers.share(states)?;
            let mut states = all[0].clone();
            states.extend(all.swap_remove(peers.rank as usize));
            // Rank 0 is last, since it may upload what the others leave.
            for is_my_turn in [!peers.is_leader(), peers.is_leader()] {
                let close = || run.close(Condition::Finished, None, Some(states.clone()));
                peers.together(is_my_turn.then(close).transpose())?;
            }
            Ok(())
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
        self.host.signal = None;
        let Some(mut listener) = self.listener.take() else { return self.call_terminate(trainer) };
        let result = listener.handle(|listener| {
            let result = self.call_terminate(trainer);
            let (options, position) = (&self.host.options, self.host.position);
            match &result {
                Ok(()) if !self.host.peers.is_leader() => {}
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
        let dir = self.host.place();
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
        self.agree(trainer)?;
        self.host.signal = None;
        self.take_checkpoint(trainer)?;
        // The process, and its disk, may be gone in a moment.
        let uploaded = if self.is_resumable() { Ok(()) } else { self.upload() };
        let drain = |()| self.host.mirror.as_ref().map_or(Ok(()), Mirror::drain);
        self.host.peers.together(uploaded.and_then(drain))
    }

    fn remark_on_ending(&self) {
        let (host, dir) = (&self.host, self.host.place());
        if self.resumed_from == Some(host.position) {
            let why = host.stop.as_ref().map(|stop| {
                let Stop { plugin, reason, .. } = stop;
                format!(" (`{plugin}` stopped it, until its settings change: {reason})")
            });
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
        let trackers: Vec<_> =
            self.plugins.iter_mut().flat_map(|each| each.tracker.take()).collect();
        self.plugins.iter_mut().for_each(Plugin::retire);
        if condition == Condition::Finished {
            Tracker::finish_all(trackers, self.host.config.tracker_timeout, &self.host.options);
        }
        let written = self.write_summary(condition, error, states);
        let written = written.and_then(|()| {
            self.host.audit.note("close", self.host.position, json!({ "condition": condition }))
        });
        let mirror = self.host.mirror.take();
        let written = written.and_then(|()| match &mirror {
            Some(mirror) if condition == Condition::Finished => {
                mirror.submit(&self.host.disk.lease).and_then(|()| mirror.drain())
            }
            Some(mirror) => {
                mirror.drain().inspect_err(|error| self.host.options.warn(&error.to_string()))
            }
            None => Ok(()),
        });
        drop(mirror);
        self.host.disk.lease.release();
        self.listener = None;
        written
    }

    #[cold]
    pub(super) fn write_summary(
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
            seconds: host.disk.lease.total_time().as_secs_f64(),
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

impl Host {
    /// What to call the run in a message.
    pub(super) fn place(&self) -> String {
        let url = self.config.dir.as_ref().and_then(|dir| dir.url());
        url.map_or(self.dir.display().to_string(), ToString::to_string)
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.abandon();
    }
}
