//! What the training loop reports.

use arrow_array::RecordBatch;

use super::{Run, Stage};
use crate::batch::Chunks;
use crate::process::Listener;
use crate::sandbox::Call;
use crate::{Error, Hook, Position, Result, Tensor, Trainer};

impl Run {
    /// Begins training, with the numbers of epochs and of steps in one if they are known.
    /// The first event does this if it has not been done.
    pub fn train_begin(
        &mut self,
        trainer: &mut dyn Trainer,
        epochs: Option<u64>,
        steps_per_epoch: Option<u64>,
    ) -> Result {
        self.guarded(|run| {
            for guest in run.plugins.iter_mut().filter_map(|plugin| plugin.guest.as_mut()) {
                let facts = &mut guest.context_mut().facts;
                (facts.epochs, facts.steps_per_epoch) = (epochs, steps_per_epoch);
            }
            run.ensure_begun(trainer)
        })
    }

    /// Begins an epoch, unless this one has begun already, as it has after a resume inside it.
    pub fn epoch_begin(&mut self, trainer: &mut dyn Trainer) -> Result {
        if self.host.position.in_epoch {
            return self.guarded(|run| run.ensure_begun(trainer));
        }
        self.warn_of_stray_events();
        self.event(trainer, |run, trainer| {
            run.host.position.in_epoch = true;
            let epoch = run.host.position.epoch;
            run.metrics.fill(&[]);
            run.dispatch(trainer, &[Call::Plain(Hook::EpochBegin)], |_, every| {
                epoch.is_multiple_of(every)
            })?;
            run.agree(trainer)
        })
    }

    /// Begins an iteration.
    #[inline]
    pub fn iteration_begin(&mut self, trainer: &mut dyn Trainer) -> Result {
        self.event(trainer, |run, trainer| {
            if !run.wants(Hook::IterationBegin) {
                return Ok(());
            }
            let step = run.host.position.step;
            run.metrics.fill(&[]);
            run.dispatch(trainer, &[Call::Plain(Hook::IterationBegin)], |_, every| {
                step.is_multiple_of(every)
            })
        })
    }

    /// Ends an iteration, and adds one to the step.
    #[inline]
    pub fn iteration_end(&mut self, trainer: &mut dyn Trainer, metrics: &[(&str, f64)]) -> Result {
        self.iteration_end_at(trainer, self.host.position.step.saturating_add(1), metrics)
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
        self.event(trainer, |run, trainer| {
            let before = std::mem::replace(&mut run.host.position.step, step);
            run.host.position.batch += 1;
            run.progress.is_cut_short.set(false);
            let is_due = |every| before.checked_div(every) != step.checked_div(every);
            if run.wants(Hook::IterationEnd) {
                run.metrics.fill(metrics);
                run.dispatch(trainer, &[Call::Plain(Hook::IterationEnd)], |_, every| {
                    is_due(every)
                })?;
            }
            if run.host.peers.are_many() && is_due(run.host.config.sync_every) {
                run.agree(trainer)?;
            }
            Ok(())
        })
    }

    /// Whether any plugin is due when an iteration ends at `step`. If none is, it needs no metrics.
    #[inline]
    pub fn wants_iteration(&self, step: u64) -> bool {
        let before = self.host.position.step;
        let is_due = |every| every == 1 || (every > 1 && before / every != step / every);
        self.wants(Hook::IterationEnd)
            && self.plugins.iter().any(|plugin| is_due(plugin.every(Hook::IterationEnd)))
    }

    /// Moves the step on, for a trainer that does not report its iterations. It cannot go down.
    pub fn set_step(&mut self, step: u64) -> Result {
        self.check_step(step)?;
        self.host.position.step = step;
        Ok(())
    }

    /// Moves the epoch on, for a trainer that does not begin at 0. It never goes down.
    pub fn set_epoch(&mut self, epoch: u64) {
        let position = &mut self.host.position;
        if epoch > position.epoch {
            *position = Position { epoch, step: position.step, batch: 0, in_epoch: false };
        }
    }

    /// Reports an evaluation, at any step.
    pub fn evaluation_end(&mut self, trainer: &mut dyn Trainer, metrics: &[(&str, f64)]) -> Result {
        self.event(trainer, |run, trainer| {
            run.host.metric_log.note(run.host.position, metrics)?;
            run.metrics.fill(metrics);
            let calls = [Call::Plain(Hook::EvaluationEnd)];
            run.dispatch(trainer, &calls[usize::from(metrics.is_empty())..], |_, _| true)?;
            run.agree(trainer)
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
        if self.progress.is_cut_short.get() {
            return self.guarded(|_| Ok(()));
        }
        self.warn_of_ignored_stop();
        self.event(trainer, |run, trainer| {
            let Position { epoch, step, .. } = run.host.position;
            let calls = [Call::Plain(Hook::EvaluationEnd), Call::Plain(Hook::EpochEnd)];
            let is_due = |call: Call<'_>, every| {
                call.hook() != Hook::EpochEnd || (epoch + 1).is_multiple_of(every)
            };
            run.host.metric_log.note(run.host.position, metrics)?;
            run.metrics.fill(metrics);
            run.dispatch(trainer, &calls[usize::from(metrics.is_empty())..], is_due)?;
            run.agree(trainer)?;
            run.host.epoch_metrics =
                metrics.iter().map(|&(name, value)| (name.into(), value.into())).collect();
            run.host.position = Position { epoch: epoch + 1, step, batch: 0, in_epoch: false };
            run.progress.is_between_epochs = is_resume_point;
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
            chunks
                .try_for_each(|chunk| run.dispatch(trainer, &[Call::Records(&chunk?)], |_, _| true))
        })
    }

    /// Hands named tensors to the plugins that take data.
    pub fn write_tensors(&mut self, trainer: &mut dyn Trainer, tensors: &[Tensor]) -> Result {
        let tensors = tensors.iter().map(Tensor::flatten).collect::<Result<Vec<_>>>()?;
        self.data_event(trainer, |run, trainer| {
            run.dispatch(trainer, &[Call::Tensors(&tensors)], |_, _| true)
        })
    }

    /// Says that the trainer, loaded as it is now, would go on exactly as it is about to.
    ///
    /// A requested checkpoint, and a preemption signal, wait for such a point. If a signal is
    /// waiting, this may end the process.
    #[inline]
    pub fn resume_point(&mut self, trainer: &mut dyn Trainer) -> Result {
        self.guarded(|run| {
            run.host.weights.note_change();
            run.reach_resume_point(trainer)
        })
    }

    /// A [`Run::resume_point`] with a checkpoint, unless checkpoints are off or this one has been
    /// taken. Call it when the loop is over, if further events are to follow.
    pub fn checkpoint(&mut self, trainer: &mut dyn Trainer) -> Result {
        self.guarded(|run| run.agree(trainer))?;
        self.host.wants_checkpoint |= self.progress.is_unsaved;
        self.resume_point(trainer)
    }

    #[inline]
    fn reach_resume_point(&mut self, trainer: &mut dyn Trainer) -> Result {
        self.progress.is_past_resume_point = false;
        let caught = self.listener.as_ref().filter(|_| !self.host.peers.are_many());
        if let Some(signal) = self.host.signal.or_else(|| caught?.pending()) {
            return self.preempt(trainer, signal);
        }
        if self.host.wants_checkpoint || (self.host.stop.is_some() && self.progress.is_unsaved) {
            self.take_checkpoint(trainer)?;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn ensure_begun(&mut self, trainer: &mut dyn Trainer) -> Result {
        if self.stage == Stage::Opened { self.begin(trainer) } else { Ok(()) }
    }

    #[cold]
    fn begin(&mut self, trainer: &mut dyn Trainer) -> Result {
        self.stage = Stage::Training;
        // Not before now, since a framework may put in a handler of its own while it sets up.
        if self.host.options.handle_signals && self.wants(Hook::Terminate) {
            let config = &self.host.config;
            self.listener = Some(Listener::install(&config.signals, config.grace)?);
        }
        self.dispatch(trainer, &[Call::Plain(Hook::TrainBegin)], |_, _| true)?;
        self.agree(trainer)
    }

    /// Ranks send different data, which must not make them differ on whether to save.
    fn data_event(
        &mut self,
        trainer: &mut dyn Trainer,
        work: impl FnOnce(&mut Self, &mut dyn Trainer) -> Result,
    ) -> Result {
        let is_unsaved = self.progress.is_unsaved || !self.host.peers.are_many();
        self.event(trainer, |run, trainer| {
            run.progress.is_unsaved = is_unsaved;
            run.metrics.fill(&[]);
            work(run, trainer)
        })
    }

    #[inline]
    fn event(
        &mut self,
        trainer: &mut dyn Trainer,
        work: impl FnOnce(&mut Self, &mut dyn Trainer) -> Result,
    ) -> Result {
        self.guarded(|run| {
            run.ensure_begun(trainer)?;
            run.host.weights.note_change();
            (run.progress.is_past_resume_point, run.progress.is_unsaved) = (true, true);
            work(run, trainer)
        })
    }

    #[inline]
    fn check_step(&self, step: u64) -> Result {
        let current = self.host.position.step;
        if step < current {
            return Err(Error::Usage(format!(
                "the step cannot go back from {current} to {step}; after a resume, count on from the run's step"
            )));
        }
        Ok(())
    }

    fn warn_of_ignored_stop(&mut self) {
        let host = &self.host;
        if let Some(stop) = host.stop.as_ref().filter(|stop| stop.epoch < host.position.epoch)
            && !std::mem::replace(&mut self.progress.has_warned_of_ignored_stop, true)
        {
            host.options.warn(&format!(
                "`{}` asked to stop in epoch {}, but training goes on; have the loop check \
                 `should_stop`",
                stop.plugin, stop.epoch
            ));
        }
    }

    fn warn_of_stray_events(&mut self) {
        let is_stray = std::mem::take(&mut self.progress.is_between_epochs)
            && self.progress.is_past_resume_point
            && self.is_resumable();
        if is_stray && !std::mem::replace(&mut self.progress.has_warned_of_stray_events, true) {
            self.host.options.warn("an event came between two epochs, where a resume would skip it; send it before `epoch_end`");
        }
    }
}
