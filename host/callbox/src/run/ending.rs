//! The ways in which a run ends: finished, preempted, failed or dropped.

use super::checkpointing::{land_checkpoint, land_or_give_up, take_checkpoint_now};
use super::progress::Action;
use super::{Run, Stage};
use crate::folder::{Audit, States};
use crate::process::{Listener, Signal};
use crate::remote::Mirror;
use crate::tracker::Tracker;
use crate::{Condition, Error, Hook, Position, Result, Stop, Trainer};

/// How a run is closed.
enum Ending {
    /// With the plugins' state after `train-end`.
    Finished(States),
    Failed(String),
    Interrupted,
}

impl Run {
    /// Ends training and closes the run.
    ///
    /// The last checkpoint comes first, so it holds the last weights and not a restored best.
    pub fn train_end(&mut self, trainer: &mut dyn Trainer) -> Result {
        self.close_on_error(|run| {
            run.ensure_begun(trainer)?;
            run.storage.saver.note_change();
            run.agree(trainer, "last checkpoint")?;
            let ranks = run.agreement.ranks.clone();
            if ranks.is_leader() {
                run.remark_on_ending();
            }
            let (plugins, mut services) = run.split(trainer);
            land_checkpoint(plugins, &mut services)?;
            if services.agreement.progress.reach_end() == Action::Checkpoint {
                take_checkpoint_now(plugins, &mut services)?;
            }
            let last = run.storage.epoch_metrics.clone();
            let metrics: Vec<_> = last
                .iter()
                .filter_map(|(name, value)| Some((name.as_str(), value.as_f64()?)))
                .collect();
            run.call_all(trainer, Hook::TrainEnd, &metrics)?;
            run.agree(trainer, "train-end")?;

            let mut all = ranks.all_gather("states", run.final_states(trainer))?;
            let mut states = all[0].clone();
            states.extend(all.swap_remove(ranks.rank as usize));
            // Rank 0 is last, since it may upload what the others leave.
            let _helps_until_then = run.storage.crew_member.take();
            ranks.leader_last("close", || run.close(Ending::Finished(states.clone())))
        })
    }

    /// Tells the plugins that the process is being preempted, and takes a checkpoint. Call it at
    /// a resume point. With [`crate::Options::handle_signals`], a signal does this.
    pub fn terminate(&mut self, trainer: &mut dyn Trainer) -> Result {
        self.close_on_error(|run| {
            run.storage.saver.note_change();
            run.save_for_preemption(trainer)
        })
    }

    /// Closes the run without ending training, so that it can be resumed. Dropping it does the same.
    pub fn abandon(&mut self) {
        if !self.is_closed() && self.fork_guard.is_same_process() {
            // There is nobody to tell, and a resume does not need the summary.
            let _ = self.close(Ending::Interrupted);
        }
    }

    #[cold]
    pub(super) fn preempt(&mut self, trainer: &mut dyn Trainer, signal: Signal) -> Result {
        let Some(mut listener) = self.agreement.listener.take() else {
            return self.save_for_preemption(trainer);
        };
        let result = listener.handle(|listener| {
            let before = self.storage.checkpoints.last;
            let result = self.save_for_preemption(trainer);
            if self.agreement.ranks.is_leader() || result.is_err() {
                let outcome =
                    self.describe_preemption(self.storage.checkpoints.last > before, &result);
                self.storage.folder.reporter.warn(&format!("{signal}: {outcome}"));
            }
            if listener.is_fatal(signal) {
                self.abandon();
            }
            result
        });
        self.agreement.listener = Some(listener);
        result
    }

    /// Runs the work of a call from the trainer. An error from it closes the run.
    #[inline]
    pub(super) fn close_on_error<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        if self.is_closed() || !self.fork_guard.is_same_process() {
            return Err(self.refusal());
        }
        let is_alone = !self.agreement.ranks.are_many();
        let landed = if self.storage.checkpoints.is_in_flight() && is_alone {
            self.land_if_written()
        } else {
            Ok(())
        };
        let result = landed.and_then(|()| work(self)).and_then(|value| {
            if self.storage.folder.is_summary_stale && self.may_write() {
                self.storage.refresh_summary(&self.plugins, &self.agreement.progress)?;
            }
            Ok(value)
        });
        result.inspect_err(|error| self.fail(error))
    }

    /// One rank alone needs no agreement, so it takes up a background checkpoint at any call.
    #[cold]
    fn land_if_written(&mut self) -> Result {
        if self.storage.checkpoints.is_writing() { Ok(()) } else { self.land_checkpoint() }
    }

    /// Waits for the checkpoint that is in flight, if one is. Every rank must call it at once.
    pub(super) fn land_checkpoint(&mut self) -> Result {
        let mut no_trainer = ();
        let (plugins, mut services) = self.split(&mut no_trainer);
        land_checkpoint(plugins, &mut services)
    }

    fn may_write(&self) -> bool {
        match &self.stage {
            Stage::Opening(opening) => !opening.is_read_only(),
            Stage::Training => true,
            Stage::Closed(_) => false,
        }
    }

    #[cold]
    fn refusal(&self) -> Error {
        let location = &self.setup.location;
        Error::Usage(if self.is_closed() {
            format!("the run in {location} has ended; open it again to go on")
        } else {
            format!("the run in {location} belongs to the process that this one was forked from")
        })
    }

    /// The first error is the one to report, so further ones are dropped.
    #[cold]
    fn fail(&mut self, error: &Error) {
        if matches!(error, Error::Interrupted) || !self.may_write() {
            return self.abandon();
        }
        let _ =
            self.storage.folder.audit(self.agreement.progress.position(), Audit::of_error(error));
        let _ = self.close(Ending::Failed(error.to_string()));
    }

    fn save_for_preemption(&mut self, trainer: &mut dyn Trainer) -> Result {
        self.ensure_begun(trainer)?;
        self.land_checkpoint()?;
        self.call_all(trainer, Hook::Terminate, &[])?;
        let agreed = self.agreement.sync("terminate")?;
        self.agreement.defer(&agreed);
        if agreed.has_loaded_weights {
            self.storage.share_weights(&self.agreement.ranks, trainer)?;
        }
        if self.agreement.progress.awaits_end_of_epoch() {
            self.storage.folder.reporter.warn(
                "no checkpoint was taken, because training is stopping at what may be an epoch's \
                 last batch; the one before stands",
            );
        } else {
            let (plugins, mut services) = self.split(trainer);
            take_checkpoint_now(plugins, &mut services)?;
        }
        self.agreement.progress.note_preemption();

        // The process, and its disk, may be gone in a moment.
        let storage = &mut self.storage;
        let uploaded = if storage.is_resumable() {
            Ok(())
        } else {
            storage.upload(&self.plugins, &self.agreement.progress)
        };
        let drained = uploaded.and_then(|()| storage.mirror.as_ref().map_or(Ok(()), Mirror::drain));
        self.agreement.ranks.barrier("drain", drained)
    }

    fn describe_preemption(&self, has_saved: bool, result: &Result) -> String {
        let Position { epoch, step, .. } = self.position();
        match result {
            Ok(()) if has_saved => format!("saved a checkpoint at epoch {epoch}, step {step}"),
            Ok(()) => match self.agreement.progress.why_no_more_checkpoints() {
                Some(why) if self.is_resumable() => format!("no checkpoint was taken, because {why}; the one before stands"),
                _ => "the plugins have been told, but no checkpoint was taken, because there is no `backup` plugin".into(),
            },
            Err(error) if has_saved => format!("saved a checkpoint at epoch {epoch}, step {step}, but {error}"),
            Err(error) => format!("no checkpoint was taken, because {error}"),
        }
    }

    fn remark_on_ending(&self) {
        let (reporter, location) = (&self.storage.folder.reporter, &self.setup.location);
        let progress = &self.agreement.progress;
        if self.resumed_from == Some(self.position()) {
            let why = self.stop().map(|Stop { plugin, reason, .. }| {
                format!(" (`{plugin}` stopped it, until its settings change: {reason})")
            });
            reporter.warn(&format!(
                "nothing is left to train in {location}{}, so this gives that run's final model; \
                 for a new one, use a new folder or set `resume` to \"never\"",
                why.unwrap_or_default()
            ));
        } else if progress.has_missed_a_checkpoint() && self.storage.checkpoints.newest.is_none() {
            reporter.warn("no checkpoint was taken, because the loop never ended an epoch or marked a resume point");
        } else if progress.unsound_at().is_some() && self.is_resumable() {
            reporter.progress(
                "these weights are in no checkpoint, so a relaunch goes on from earlier ones",
            );
        }
    }

    /// The plugins' state after `train-end`, with their logs made durable.
    fn final_states(&mut self, trainer: &mut dyn Trainer) -> Result<States> {
        let (plugins, mut services) = self.split(trainer);
        let states = plugins.snapshot(&mut services)?;
        services.storage.folder.lease.check()?;
        for member in &mut plugins.members {
            member.outputs.sync_logs()?;
        }
        Ok(states)
    }

    fn close(&mut self, ending: Ending) -> Result {
        let is_finished = matches!(ending, Ending::Finished(_));
        let may_write = self.may_write();
        self.conclude_check();
        // Nobody is given this error, since the run is closing for another reason.
        if let Err(error) = land_or_give_up(&mut self.split(&mut ()).1) {
            self.storage.folder.reporter.warn(&format!("the last checkpoint is lost: {error}"));
        }
        self.stage = Stage::Closed(match &ending {
            Ending::Finished(states) => states.clone(),
            _ => self.stored_states(),
        });
        if is_finished {
            let trackers =
                self.plugins.members.iter_mut().filter_map(|member| member.tracker.close());
            Tracker::finish_all(
                trackers.collect(),
                self.setup.config.tracker_timeout,
                &self.setup.options,
            );
        }
        let written = if may_write { self.record_ending(ending) } else { Ok(()) };
        self.plugins.retire();

        let (mirror, run) = (self.storage.mirror.take(), &mut self.storage.folder);
        let written = written.and_then(|()| match &mirror {
            Some(mirror) if is_finished => mirror.finish(run),
            // Nobody is given this error, since the run is closing for another reason.
            Some(mirror) if may_write => {
                mirror.finish(run).inspect_err(|error| run.reporter.warn(&error.to_string()))
            }
            _ => Ok(()),
        });
        drop(mirror);
        self.storage.crew_member = None;
        if let Some(inbox) = self.agreement.inbox.take() {
            inbox.close();
        }
        run.release();

        // Dropping the listener passes on any signal that it holds back, so that comes last.
        let listener = self.agreement.listener.take();
        if let Some(signal) = listener.as_ref().and_then(Listener::pending).filter(|_| !is_finished)
        {
            run.reporter.warn(&format!(
                "{signal}: no checkpoint was taken, because training broke off before its next \
                 resume point; the one before stands"
            ));
        }
        written
    }

    fn record_ending(&mut self, ending: Ending) -> Result {
        let (storage, progress) = (&mut self.storage, &self.agreement.progress);
        if let Some(step) = progress.unsound_at() {
            storage.checkpoints.note_unsound(&storage.folder, step)?;
        }
        let mut summary = storage.summary(Condition::Interrupted, &self.plugins, progress);
        match ending {
            Ending::Finished(states) => {
                summary.condition = Condition::Finished;
                summary.states = Some(states);
                let members = self.plugins.members.iter().filter(|_| storage.is_resumable());
                for (plugin, member) in summary.plugins.values_mut().zip(members) {
                    plugin.ends = member.outputs.ends()?;
                }
                summary.write_durably(&storage.folder)?;
            }
            Ending::Failed(error) => {
                summary.condition = Condition::Failed;
                summary.error = Some(error);
                summary.write(&storage.folder)?;
            }
            Ending::Interrupted => summary.write(&storage.folder)?,
        }
        storage
            .folder
            .audit(progress.position(), Audit::Close { condition: summary.condition })
            .map(drop)
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.abandon();
    }
}
