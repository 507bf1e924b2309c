//! What the training loop reports.

use arrow_array::RecordBatch;

use super::additions::hand_over;
use super::checkpointing::take_checkpoint;
use super::progress::Action;
use super::{ResumeCheck, Run, Stage, commands};
use crate::batch::Chunks;
use crate::folder::Audit;
use crate::plugin::Call;
use crate::{Error, Hook, Likeness, Result, Tensor, Trainer};

impl Run {
    /// Begins training, with the numbers of epochs and of steps in one if they are known.
    /// The first event does this if it has not been done.
    pub fn train_begin(
        &mut self,
        trainer: &mut dyn Trainer,
        epochs: Option<u64>,
        steps_per_epoch: Option<u64>,
    ) -> Result {
        self.close_on_error(|run| {
            run.plugins.input.epochs = epochs;
            run.plugins.input.steps_per_epoch = steps_per_epoch;
            run.agreement.progress.set_steps_per_epoch(steps_per_epoch);
            run.ensure_begun(trainer)
        })
    }

    /// Begins an epoch, unless this one has begun already, as it has after a resume inside it.
    pub fn epoch_begin(&mut self, trainer: &mut dyn Trainer) -> Result {
        if self.position().in_epoch {
            return self.close_on_error(|run| run.ensure_begun(trainer));
        }
        if self.agreement.progress.has_stray_events() && self.is_resumable() {
            self.storage.folder.reporter.warn(
                "an event came between two epochs, where a resume would skip it; send it before `epoch_end`",
            );
        }
        self.event(trainer, |run, trainer| {
            run.agreement.progress.begin_epoch();
            let epoch = run.position().epoch;
            let is_due = |_, every| epoch.is_multiple_of(every);
            run.dispatch(trainer, &[Call::Plain(Hook::EpochBegin)], &[], is_due)?;
            run.agree(trainer, "epoch-begin")
        })
    }

    /// For a loop that has fetched a batch: whether to train it. If not, the epoch is cut short.
    ///
    /// Unlike [`Run::should_stop`] after each batch, this always tells a whole epoch from a part.
    pub fn next_batch(&mut self) -> bool {
        self.agreement.progress.next_batch()
    }

    /// Says that this epoch has no batch beyond those fetched, so no stop can now cut it short.
    pub fn end_batches(&mut self) {
        self.agreement.progress.end_batches();
    }

    /// Begins an iteration.
    #[inline]
    pub fn iteration_begin(&mut self, trainer: &mut dyn Trainer) -> Result {
        self.event(trainer, |run, trainer| {
            if !run.wants(Hook::IterationBegin) {
                return Ok(());
            }
            let step = run.position().step;
            let is_due = |_, every| step.is_multiple_of(every);
            run.dispatch(trainer, &[Call::Plain(Hook::IterationBegin)], &[], is_due)
        })
    }

    /// Ends an iteration, and adds one to the step.
    #[inline]
    pub fn iteration_end(&mut self, trainer: &mut dyn Trainer, metrics: &[(&str, f64)]) -> Result {
        self.iteration_end_at(trainer, self.position().step.saturating_add(1), metrics)
    }

    /// Ends an iteration at a step that the trainer counts itself. It cannot go down.
    #[inline]
    pub fn iteration_end_at(
        &mut self,
        trainer: &mut dyn Trainer,
        step: u64,
        metrics: &[(&str, f64)],
    ) -> Result {
        self.check_step(step)?;
        if !self.only_counts_iterations() {
            return self.report_iteration(trainer, step, metrics);
        }
        self.note_event();
        self.agreement.progress.end_iteration(step);
        Ok(())
    }

    /// Most runs have nothing to do at an iteration, and should not pay for what others do there.
    #[inline]
    fn only_counts_iterations(&self) -> bool {
        matches!(self.stage, Stage::Training)
            && self.fork_guard.is_same_process()
            && !(self.wants(Hook::IterationEnd) || self.wants_loss())
            && !(self.agreement.ranks.are_many() || self.storage.folder.is_summary_stale)
            && !self.storage.checkpoints.is_in_flight()
    }

    fn report_iteration(
        &mut self,
        trainer: &mut dyn Trainer,
        step: u64,
        metrics: &[(&str, f64)],
    ) -> Result {
        self.event(trainer, |run, trainer| {
            let before = run.position().step;
            run.agreement.progress.end_iteration(step);
            if run.wants_loss() {
                run.note_first_loss(metrics)?;
            }
            let is_due = |every| before.checked_div(every) != step.checked_div(every);
            if run.wants(Hook::IterationEnd) {
                run.dispatch(trainer, &[Call::Plain(Hook::IterationEnd)], metrics, |_, every| {
                    is_due(every)
                })?;
                if !run.plugins.added.is_empty() {
                    hand_over(&std::mem::take(&mut run.plugins.added), trainer)?;
                }
            }
            if run.agreement.ranks.are_many() && is_due(run.setup.config.sync_every) {
                run.agree(trainer, "iteration-end")?;
            }
            Ok(())
        })
    }

    /// Whether the metrics of an iteration that ends at `step` will be read. If not, it needs none.
    #[inline]
    pub fn wants_iteration(&self, step: u64) -> bool {
        let before = self.position().step;
        let is_due = |every| every == 1 || (every > 1 && before / every != step / every);
        let mut intervals =
            self.plugins.members.iter().map(|member| member.every(Hook::IterationEnd));
        (self.wants(Hook::IterationEnd) && intervals.any(is_due)) || self.wants_loss()
    }

    /// Moves the step on, for a trainer that does not report its iterations. It cannot go down.
    pub fn set_step(&mut self, step: u64) -> Result {
        self.check_step(step)?;
        self.agreement.progress.set_step(step);
        Ok(())
    }

    /// Moves the epoch on, for a trainer that does not begin at 0. It never goes down.
    pub fn set_epoch(&mut self, epoch: u64) {
        self.agreement.progress.set_epoch(epoch);
    }

    /// Reports an evaluation, at any step.
    pub fn evaluation_end(&mut self, trainer: &mut dyn Trainer, metrics: &[(&str, f64)]) -> Result {
        self.event(trainer, |run, trainer| {
            if !metrics.is_empty() {
                run.evaluate(trainer, &[Call::Plain(Hook::EvaluationEnd)], metrics, |_, _| true)?;
            }
            run.agree(trainer, "evaluation-end")
        })
    }

    /// Ends an epoch. Its metrics, if it has any, are also an evaluation.
    ///
    /// This is a [`Run::resume_point`], so it comes after all else that belongs to the epoch.
    pub fn epoch_end(&mut self, trainer: &mut dyn Trainer, metrics: &[(&str, f64)]) -> Result {
        self.end_epoch(trainer, metrics, true)
    }

    /// Ends an epoch from which the trainer could not go on exactly, so no checkpoint is taken.
    pub fn epoch_end_inexact(
        &mut self,
        trainer: &mut dyn Trainer,
        metrics: &[(&str, f64)],
    ) -> Result {
        self.end_epoch(trainer, metrics, false)
    }

    fn end_epoch(
        &mut self,
        trainer: &mut dyn Trainer,
        metrics: &[(&str, f64)],
        is_resume_point: bool,
    ) -> Result {
        if self.close_on_error(|run| run.agreement.is_epoch_cut_short())? {
            self.agreement.progress.cut_epoch_short();
            return Ok(());
        }
        if let Some(warning) = self.agreement.progress.ignored_stop() {
            self.storage.folder.reporter.warn(&warning);
        }
        self.event(trainer, |run, trainer| {
            let epoch = run.position().epoch;
            let is_due = |hook, every| hook != Hook::EpochEnd || (epoch + 1).is_multiple_of(every);
            let calls = [Call::Plain(Hook::EvaluationEnd), Call::Plain(Hook::EpochEnd)];
            let all = run.evaluate(trainer, &calls, metrics, is_due)?;
            run.agree(trainer, "epoch-end")?;
            run.storage.epoch_metrics =
                all.into_iter().map(|(name, value)| (name, value.into())).collect();
            run.agreement.progress.end_epoch(is_resume_point);
            if is_resume_point { run.reach_resume_point(trainer) } else { Ok(()) }
        })
    }

    /// Hands a record batch, such as predictions, to the plugins that take data.
    ///
    /// A batch that is refused before any of it was delivered leaves the run open.
    pub fn write_records(&mut self, trainer: &mut dyn Trainer, batch: &RecordBatch) -> Result {
        if !self.wants(Hook::Records) {
            return self.data_event(trainer, |_, _| Ok(()));
        }
        let mut chunks = Chunks::new(batch, 0)?;
        let first = chunks.next().transpose()?;
        self.data_event(trainer, |run, trainer| {
            let mut chunks = first.map(Ok).into_iter().chain(chunks);
            chunks.try_for_each(|chunk| {
                run.dispatch(trainer, &[Call::Records(&chunk?)], &[], |_, _| true)
            })
        })
    }

    /// Hands named tensors to the plugins that take data.
    pub fn write_tensors(&mut self, trainer: &mut dyn Trainer, tensors: &[Tensor]) -> Result {
        let tensors = tensors.iter().map(Tensor::flatten).collect::<Result<Vec<_>>>()?;
        self.data_event(trainer, |run, trainer| {
            run.dispatch(trainer, &[Call::Tensors(&tensors)], &[], |_, _| true)
        })
    }

    /// Says that the trainer, loaded as it is now, would go on exactly as it is about to.
    ///
    /// A requested checkpoint, and a preemption signal, wait for such a point. If a signal is
    /// waiting, this may end the process.
    #[inline]
    pub fn resume_point(&mut self, trainer: &mut dyn Trainer) -> Result {
        self.close_on_error(|run| {
            run.storage.saver.note_change();
            run.reach_resume_point(trainer)
        })
    }

    /// A [`Run::resume_point`] with a checkpoint, unless checkpoints are off or this one has been
    /// taken. Call it when the loop is over, if further events are to follow.
    pub fn checkpoint(&mut self, trainer: &mut dyn Trainer) -> Result {
        self.agreement.progress.ask_for_checkpoint();
        self.resume_point(trainer)
    }

    #[inline]
    fn reach_resume_point(&mut self, trainer: &mut dyn Trainer) -> Result {
        loop {
            let action = self.agreement.reach_resume_point()?;
            let (plugins, mut services) = self.split(trainer);
            match action {
                Action::Nothing => return Ok(()),
                Action::Checkpoint => take_checkpoint(plugins, &mut services)?,
                Action::Obey(command) => commands::carry_out(command, plugins, &mut services)?,
                Action::Summarize => services.storage.folder.is_summary_stale = true,
                Action::Preempt(signal) => return self.preempt(trainer, signal),
            }
        }
    }

    /// Has the ranks agree, and applies what they had pending. One rank alone has nothing pending.
    #[inline]
    pub(super) fn agree(&mut self, trainer: &mut dyn Trainer, tag: &str) -> Result {
        if !self.agreement.ranks.are_many() {
            return Ok(());
        }
        self.storage.folder.is_summary_stale |= self.agreement.is_summary_due();
        self.agreement.pending.is_writing = self.storage.checkpoints.is_writing();
        let agreed = self.agreement.sync(tag)?;
        if !agreed.is_writing {
            self.land_checkpoint()?;
        }
        if agreed.has_loaded_weights {
            self.storage.share_weights(&self.agreement.ranks, trainer)?;
        }
        if !agreed.deferred.hyperparameters.is_empty() {
            self.storage.saver.note_change();
        }
        self.agreement.apply(&agreed, trainer)
    }

    pub(super) fn call_all(
        &mut self,
        trainer: &mut dyn Trainer,
        hook: Hook,
        metrics: &[(&str, f64)],
    ) -> Result {
        self.dispatch(trainer, &[Call::Plain(hook)], metrics, |_, _| true)
    }

    #[inline]
    pub(super) fn dispatch(
        &mut self,
        trainer: &mut dyn Trainer,
        calls: &[Call<'_>],
        metrics: &[(&str, f64)],
        is_due: impl Fn(Hook, u64) -> bool,
    ) -> Result {
        if self.storage.saver.is_sharded() {
            return self.dispatch_sharded(trainer, calls, metrics, &is_due);
        }
        let (plugins, mut services) = self.split(trainer);
        plugins.dispatch(&mut services, calls, metrics, is_due)
    }

    #[inline]
    fn event(
        &mut self,
        trainer: &mut dyn Trainer,
        work: impl FnOnce(&mut Self, &mut dyn Trainer) -> Result,
    ) -> Result {
        self.close_on_error(|run| {
            run.ensure_begun(trainer)?;
            run.note_event();
            work(run, trainer)
        })
    }

    #[inline]
    fn note_event(&mut self) {
        self.storage.saver.note_change();
        self.agreement.progress.note_event();
    }

    fn data_event(
        &mut self,
        trainer: &mut dyn Trainer,
        work: impl FnOnce(&mut Self, &mut dyn Trainer) -> Result,
    ) -> Result {
        if !self.agreement.ranks.are_many() {
            return self.event(trainer, work);
        }
        self.close_on_error(|run| {
            run.ensure_begun(trainer)?;
            run.storage.saver.note_change();
            run.agreement.progress.note_data_on_one_of_many_ranks();
            work(run, trainer)
        })
    }

    #[inline]
    fn check_step(&self, step: u64) -> Result {
        let current = self.position().step;
        if step < current {
            return Err(Error::Usage(format!(
                "the step cannot go back from {current} to {step}; after a resume, count on from the run's step"
            )));
        }
        Ok(())
    }

    #[cold]
    fn note_first_loss(&mut self, metrics: &[(&str, f64)]) -> Result {
        let checkpoint = self.storage.checkpoints.last;
        self.first_loss_of = checkpoint;
        let loss = metrics.iter().find(|(name, _)| *name == "loss").map(|&(_, loss)| loss);
        self.compare(|check| check.note_first_loss(loss));
        if let Some(loss) = loss.filter(|_| self.agreement.ranks.is_leader()) {
            self.storage.folder.audit(
                self.agreement.progress.position(),
                Audit::FirstLoss { checkpoint, loss: loss.into() },
            )?;
        }
        Ok(())
    }

    pub(super) fn compare(&mut self, note: impl FnOnce(&mut ResumeCheck)) {
        if let Some(check) = &mut self.check {
            note(check);
            if check.is_done() {
                self.conclude_check();
            }
        }
    }

    /// Gives the verdict on what has been compared with the earlier attempt, if anything has.
    pub(super) fn conclude_check(&mut self) {
        let Some(verdict) = self.check.take().and_then(ResumeCheck::verdict) else { return };
        let run = &mut self.storage.folder;
        match verdict.likeness {
            Likeness::Diverged => run.reporter.warn(&verdict.to_string()),
            _ => run.reporter.progress(&verdict.to_string()),
        }
        run.is_summary_stale = true;
        self.storage.verdict = Some(verdict);
    }
}
