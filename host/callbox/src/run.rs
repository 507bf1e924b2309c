//! A run, as its trainer sees it. Each method is a short call on the engine.

use std::path::Path;

use callbox_core::{
    Best, Config, Hook, Map, Options, Position, Result, Stop, Tensor, Topic, Trainer,
};
use callbox_engine::{Attempt, Event};
use indexmap::IndexMap;

use crate::standard::backends;

/// A run folder with its plugins, open for training.
///
/// An event runs each plugin's hook and then that hook's requests, then at most one checkpoint.
/// After an error from an event the run is closed, and can be resumed from its last checkpoint.
/// So can one that is dropped without [`Run::train_end`].
pub struct Run(Attempt);

/// Opening and closing.
impl Run {
    /// Starts the plugins and takes the run folder. If it has a checkpoint, this loads the trainer
    /// from it and puts the plugins and their outputs back as they were.
    pub fn open(config: Config, options: Options, trainer: &mut dyn Trainer) -> Result<Self> {
        let mut run = Self::choose(config, options, trainer)?;
        run.load(trainer)?;
        Ok(run)
    }

    /// The first half of [`Run::open`], for a framework that loads at a moment of its own. It takes
    /// the folder and chooses the checkpoint, and asks the trainer only whether it has a model.
    pub fn choose(config: Config, options: Options, trainer: &dyn Trainer) -> Result<Self> {
        Attempt::choose(config, options, backends(), trainer).map(Self)
    }

    /// The folder that [`Trainer::load`] is given as the run opens, if there is a checkpoint.
    pub fn chosen_folder(&self) -> Option<&Path> {
        self.0.start().chosen_folder.as_deref()
    }

    /// The names of the hyperparameters, and the paths of the details, that differ from those of the
    /// checkpoint. A trainer makes those of [`Options::adjustable`] take effect after it has loaded.
    pub fn changed_settings(&self) -> &[String] {
        &self.0.start().changed
    }

    /// Whether the config's `resume` is "anyway", for a trainer that compares settings of its own.
    pub fn resumes_anyway(&self) -> bool {
        self.0.start().resumes_anyway
    }

    /// The second half of [`Run::open`]. The first event does this if it has not been done.
    pub fn load(&mut self, trainer: &mut dyn Trainer) -> Result {
        self.0.load(trainer)
    }

    /// Ends training and closes the run.
    ///
    /// The last checkpoint comes first, so it holds the last weights and not a restored best.
    pub fn train_end(&mut self, trainer: &mut dyn Trainer) -> Result {
        self.0.end(trainer)
    }

    /// Closes the run as [`Run::abandon`] does, after it has announced `callbox.failure`. `kind`
    /// names the class of the trainer's error.
    pub fn fail(&mut self, trainer: &mut dyn Trainer, kind: &str, message: &str) {
        self.0.announce_failure(kind, message, trainer);
        self.0.abandon();
    }

    /// Closes the run without ending training, so that it can be resumed. Dropping it does the same.
    pub fn abandon(&mut self) {
        self.0.abandon();
    }
}

/// What the training loop reports.
impl Run {
    /// Begins training, with the numbers of epochs and of steps in one if they are known.
    /// The first event does this if it has not been done.
    pub fn train_begin(
        &mut self,
        trainer: &mut dyn Trainer,
        epochs: Option<u64>,
        steps_per_epoch: Option<u64>,
    ) -> Result {
        self.0.progress_mut().declare_lengths(epochs, steps_per_epoch);
        self.0.handle(Event::TrainBegin, trainer)
    }

    /// Begins an epoch, unless this one has begun already, as it has after a resume inside it.
    pub fn epoch_begin(&mut self, trainer: &mut dyn Trainer) -> Result {
        self.0.handle(Event::EpochBegin, trainer)
    }

    /// For a loop that has fetched a batch: whether to train it. If not, the epoch is cut short.
    pub fn next_batch(&mut self) -> bool {
        self.0.progress_mut().next_batch()
    }

    /// Says that this epoch has no batch beyond those fetched, so no stop can now cut it short.
    pub fn end_batches(&mut self) {
        self.0.progress_mut().end_batches();
    }

    /// Begins an iteration.
    #[inline]
    pub fn iteration_begin(&mut self, trainer: &mut dyn Trainer) -> Result {
        self.0.handle(Event::IterationBegin, trainer)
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
        self.0.end_iteration(step, metrics, trainer)
    }

    /// Moves the step on, for a trainer that does not report its iterations. It cannot go down.
    pub fn set_step(&mut self, step: u64) -> Result {
        self.0.progress_mut().set_step(step)
    }

    /// Moves the epoch on, for a trainer that does not begin at 0. It never goes down.
    pub fn set_epoch(&mut self, epoch: u64) {
        self.0.progress_mut().set_epoch(epoch);
    }

    /// Says which way a metric improves. That wins over what plugins would guess from its name.
    pub fn declare_direction(&mut self, metric: &str, is_higher_better: bool) {
        self.0.progress_mut().declare_direction(metric, is_higher_better);
    }

    /// Reports an evaluation, at any step.
    pub fn evaluation_end(&mut self, trainer: &mut dyn Trainer, metrics: &[(&str, f64)]) -> Result {
        self.0.handle(Event::EvaluationEnd(metrics), trainer)
    }

    /// Ends an epoch. Its metrics, if it has any, are also an evaluation.
    ///
    /// This is a [`Run::resume_point`], so it comes after all else that belongs to the epoch.
    ///
    /// It does nothing for an epoch that a stop has cut short. The run knows of that only from what
    /// the loop has said: the loop called [`Run::next_batch`] and did not get to
    /// [`Run::end_batches`], or reported fewer steps than it stated in [`Run::train_begin`].
    pub fn epoch_end(&mut self, trainer: &mut dyn Trainer, metrics: &[(&str, f64)]) -> Result {
        self.0.handle(Event::EpochEnd { metrics, is_resume_point: true }, trainer)
    }

    /// Ends an epoch from which the trainer could not go on exactly, so no checkpoint is taken.
    pub fn epoch_end_inexact(
        &mut self,
        trainer: &mut dyn Trainer,
        metrics: &[(&str, f64)],
    ) -> Result {
        self.0.handle(Event::EpochEnd { metrics, is_resume_point: false }, trainer)
    }

    /// Hands a record batch, such as predictions, to the plugins that take data.
    ///
    /// A batch that is refused before any of it was delivered leaves the run open.
    #[cfg(feature = "arrow")]
    pub fn write_records(
        &mut self,
        trainer: &mut dyn Trainer,
        batch: &arrow_array::RecordBatch,
    ) -> Result {
        let cut = || crate::batch::Chunks::new(batch, 0);
        let chunks = self.wants(Hook::Records).then(cut).transpose()?;
        self.0.handle(Event::Records(&mut chunks.into_iter().flatten()), trainer)
    }

    /// Hands named tensors to the plugins that take data.
    pub fn write_tensors(&mut self, trainer: &mut dyn Trainer, tensors: &[Tensor]) -> Result {
        tensors.iter().try_for_each(Tensor::check)?;
        self.0.handle(Event::Tensors(tensors), trainer)
    }

    /// Tells the plugins that watch it of a moment that has no hook of its own. It returns the
    /// metrics that they added, which the run does not record.
    ///
    /// It is not a step of training: it may come between epochs, and on one rank alone.
    pub fn announce(
        &mut self,
        trainer: &mut dyn Trainer,
        name: &str,
        values: Map,
    ) -> Result<Vec<(String, f64)>> {
        self.0.announce(name, values, trainer)
    }

    /// Says that the trainer, loaded as it is now, would go on exactly as it is about to.
    ///
    /// A requested checkpoint, and a preemption signal, wait for such a point. If a signal is
    /// waiting, this may end the process.
    #[inline]
    pub fn resume_point(&mut self, trainer: &mut dyn Trainer) -> Result {
        self.0.handle(Event::ResumePoint, trainer)
    }

    /// A [`Run::resume_point`] with a checkpoint, unless checkpoints are off or this one has been
    /// taken. Call it when the loop is over, if further events are to follow.
    pub fn checkpoint(&mut self, trainer: &mut dyn Trainer) -> Result {
        self.0.handle(Event::Checkpoint, trainer)
    }

    /// Tells the plugins that the process is being preempted, and takes a checkpoint. Call it at
    /// a resume point. With [`Options::handle_signals`], a signal does this.
    pub fn terminate(&mut self, trainer: &mut dyn Trainer) -> Result {
        self.0.handle(Event::Terminate, trainer)
    }
}

/// What the loop can ask. Asking changes nothing in the run.
impl Run {
    /// The local run folder. Each rank but 0 has one of its own, inside rank 0's.
    pub fn dir(&self) -> &Path {
        &self.0.start().dir
    }

    /// Where training is. After [`Run::open`], where it is to go on from.
    #[inline]
    pub fn position(&self) -> Position {
        self.0.progress().position()
    }

    /// The position of the checkpoint that this attempt began from, if any.
    pub fn resumed_from(&self) -> Option<Position> {
        self.0.start().resumed_from
    }

    /// Whether a plugin has turned on checkpoints.
    pub fn is_resumable(&self) -> bool {
        self.0.start().is_resumable
    }

    /// Whether the run has ended, in any way.
    #[inline]
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    /// Whether a plugin has asked training to stop.
    ///
    /// After a resume inside an epoch that the loop had yet to end, this is false until the loop is
    /// back in that epoch.
    pub fn should_stop(&self) -> bool {
        self.0.progress().should_stop()
    }

    /// Which plugin asked training to stop, and why.
    pub fn stop(&self) -> Option<&Stop> {
        self.0.progress().stop()
    }

    /// The best evaluation of the first plugin in the config that has reported one, with that
    /// plugin's name. Other ranks see that of rank 0's plugins once training has ended.
    pub fn best(&self) -> Option<(String, Best)> {
        self.0.best()
    }

    /// Each plugin's state, by its name. It can still be read when the run has ended, and only
    /// then do other ranks see that of rank 0's plugins.
    pub fn state(&mut self) -> Result<IndexMap<String, Map>> {
        let mut states = self.0.states()?;
        callbox_store::folder::large::unpack(&mut states);
        Ok(states)
    }

    /// Whether any plugin subscribes to a hook. If none does, its event needs no metrics or data.
    ///
    /// The answer is the same on every rank.
    #[inline]
    pub fn wants(&self, hook: Hook) -> bool {
        self.0.subscriptions().wants(hook)
    }

    /// Whether the metrics of an iteration that ends at `step` will be read. If not, it needs none.
    #[inline]
    pub fn wants_iteration(&self, step: u64) -> bool {
        self.0.wants_iteration(step)
    }

    /// Whether the next iteration is the first after a checkpoint or a resume. Its `loss` is then
    /// recorded, or compared with what an earlier attempt recorded. It is the same on every rank.
    #[inline]
    pub fn wants_loss(&self) -> bool {
        self.0.wants_loss()
    }

    /// Whether a plugin on this rank watches an event. If none does, it needs no values.
    pub fn wants_event(&self, name: &str) -> bool {
        self.0.subscriptions().wants_event(name)
    }

    /// Whether a plugin may ask for checkpoints by steps or seconds, and so inside an epoch. It is
    /// known on rank 0 alone.
    pub fn wants_checkpoints_inside_epochs(&self) -> bool {
        self.0.subscriptions().wants_checkpoints_inside_epochs()
    }

    /// Whether a plugin on this rank may ask about a topic, for a trainer that has to prepare its
    /// answer at some cost. The standard plugins never ask.
    pub fn may_ask(&self, topic: Topic) -> bool {
        self.0.subscriptions().may_ask(topic)
    }

    /// Whether this is rank 0, and a plugin may add to the metrics that it records.
    pub fn may_add_metrics(&self) -> bool {
        self.0.start().is_leader && self.0.subscriptions().may_add_metrics()
    }
}
