//! Where training is, and whether an epoch is whole. Nothing here does any I/O.
//!
//! A loop that breaks out of its batches at a stop usually still validates and reports the epoch's
//! end. That part of an epoch must not count. Whether an epoch is whole follows only from what the
//! loop has said of it:
//!
//! | the loop has | the epoch is cut short if a stop stands, and |
//! |---|---|
//! | asked before each batch | it was refused one, or did not say that it had had the last |
//! | stated how many steps an epoch has | it has reported fewer |
//! | said neither | never: reporting the end says that the epoch is whole |

use std::collections::BTreeMap;

use callbox_core::plugin::Input;
use callbox_core::{Error, Hook, Map, Position, Result, Stop};
use callbox_store::folder::EpochRecord;

#[derive(Default)]
pub struct Progress {
    position: Position,
    /// The step before the last iteration. A trainer that counts for itself may skip some.
    previous_step: u64,
    /// The step at which the current epoch began.
    first_step: u64,
    /// The stop that the ranks have agreed on.
    stop: Option<Stop>,
    batches: Batches,
    /// Whether the loop reports only whole epochs, so that there is nothing to judge.
    has_whole_epochs: bool,
    /// Whether a resume has put the loop inside an epoch that it must go on with despite the stop.
    is_reentering: bool,
    /// Whether this attempt has had an iteration.
    has_iterated: bool,
    epochs: Option<u64>,
    steps_per_epoch: Option<u64>,
    /// Whether higher is better, for each metric that the trainer has declared.
    directions: BTreeMap<String, bool>,
    /// The metrics of the last epoch, which `train-end` gets also after a resume.
    last_metrics: Map,
}

/// What the loop has said of the current epoch's batches.
#[derive(Default, Clone, Copy, PartialEq)]
enum Batches {
    #[default]
    Unknown,
    /// It asks before each one.
    Asking,
    /// There are no more.
    Over,
    /// There was another, and the loop was told not to train it.
    Refused,
    /// The loop has ended the epoch, and that did not count.
    CutShort,
}

impl Progress {
    pub(crate) fn new(
        position: Position,
        epoch: EpochRecord,
        stop: Option<Stop>,
        last_metrics: Map,
        has_whole_epochs: bool,
    ) -> Self {
        Self {
            position,
            first_step: epoch.first_step,
            is_reentering: epoch.is_reentered && stop.is_some() && !has_whole_epochs,
            stop,
            last_metrics,
            has_whole_epochs,
            ..Self::default()
        }
    }

    #[inline]
    pub fn position(&self) -> Position {
        self.position
    }

    pub fn stop(&self) -> Option<&Stop> {
        self.stop.as_ref()
    }

    pub fn should_stop(&self) -> bool {
        self.stop.is_some() && !self.is_reentering
    }

    /// Whether the loop is to train the batch that it has just fetched.
    pub fn next_batch(&mut self) -> bool {
        self.is_reentering = false;
        self.batches = if self.stop.is_some() { Batches::Refused } else { Batches::Asking };
        self.stop.is_none()
    }

    /// Notes that the epoch has no batch beyond those that the loop has fetched.
    pub fn end_batches(&mut self) {
        if matches!(self.batches, Batches::Unknown | Batches::Asking) {
            self.batches = Batches::Over;
        }
    }

    /// Takes the numbers of epochs and of steps in one. What is not given stays as it was stated.
    pub fn declare_lengths(&mut self, epochs: Option<u64>, steps_per_epoch: Option<u64>) {
        self.epochs = epochs.or(self.epochs);
        self.steps_per_epoch = steps_per_epoch.or(self.steps_per_epoch);
    }

    pub fn declare_direction(&mut self, metric: &str, is_higher_better: bool) {
        self.directions.insert(metric.into(), is_higher_better);
    }

    pub fn set_step(&mut self, step: u64) -> Result {
        self.check_step(step).map(|()| self.position.step = step)
    }

    /// The epoch never goes down.
    pub fn set_epoch(&mut self, epoch: u64) {
        if epoch > self.position.epoch {
            let position = &mut self.position;
            (position.epoch, position.batch, position.in_epoch) = (epoch, 0, false);
            self.first_step = position.step;
        }
    }

    #[inline]
    pub(crate) fn check_step(&self, step: u64) -> Result {
        let current = self.position.step;
        if step < current {
            return Err(Error::Usage(format!(
                "the step cannot go back from {current} to {step}; after a resume, count on from \
                 the run's step"
            )));
        }
        Ok(())
    }

    /// Brings what plugins may read of the loop up to date.
    #[inline]
    pub(crate) fn describe(&self, input: &mut Input) {
        input.position = self.position;
        (input.epochs, input.steps_per_epoch) = (self.epochs, self.steps_per_epoch);
        if !self.directions.is_empty() && input.directions != self.directions {
            input.directions.clone_from(&self.directions);
        }
    }

    /// Whether a plugin that wants a hook at every `every`th epoch or step gets it now.
    #[inline]
    pub(crate) fn is_due(&self, hook: Hook, every: u64) -> bool {
        let Position { epoch, step, .. } = self.position;
        match hook {
            _ if every <= 1 => every == 1,
            Hook::EpochBegin => epoch.is_multiple_of(every),
            Hook::EpochEnd => (epoch + 1).is_multiple_of(every),
            Hook::IterationBegin => step.is_multiple_of(every),
            Hook::IterationEnd => self.previous_step / every != step / every,
            _ => true,
        }
    }

    pub(crate) fn begin_epoch(&mut self) {
        self.position.in_epoch = true;
    }

    #[inline]
    pub(crate) fn end_iteration(&mut self, step: u64) {
        self.previous_step = std::mem::replace(&mut self.position.step, step);
        self.position.batch += 1;
        (self.has_iterated, self.is_reentering) = (true, false);
        if matches!(self.batches, Batches::Refused | Batches::CutShort) {
            self.batches = Batches::Unknown;
        }
    }

    /// For the end of an epoch: true if the stop has cut the epoch short, so that it does not count.
    pub(crate) fn cut_epoch_short(&mut self) -> bool {
        let is_cut = self.is_stopping_inside_epoch()
            && match self.batches {
                Batches::Refused | Batches::CutShort => true,
                Batches::Over => false,
                Batches::Asking => !self.has_stated_steps(),
                Batches::Unknown => self.steps_per_epoch.is_some() && !self.has_stated_steps(),
            };
        if is_cut {
            (self.batches, self.is_reentering) = (Batches::CutShort, false);
        }
        is_cut
    }

    pub(crate) fn end_epoch(&mut self, metrics: Map) {
        (self.batches, self.is_reentering) = (Batches::Unknown, false);
        self.last_metrics = metrics;
        self.set_epoch(self.position.epoch + 1);
    }

    /// Returns the stop if it is the first. A loop that is on its way back into an epoch after a
    /// resume was going on in spite of an earlier stop, and not of this one.
    pub(crate) fn set_stop(&mut self, stop: Stop, is_at_once: bool) -> Option<&Stop> {
        self.is_reentering &= !is_at_once;
        if self.stop.is_some() {
            return None;
        }
        Some(self.stop.insert(stop))
    }

    /// Whether a resume from here could not know how to go on. A stop stands inside an epoch, and
    /// the loop has not said whether it will break off or train the epoch's other batches.
    #[inline]
    pub(crate) fn is_undecided(&self) -> bool {
        self.is_stopping_inside_epoch()
            && self.batches == Batches::Unknown
            && !(self.is_reentering || self.has_stated_steps())
    }

    /// What a checkpoint is to say of the current epoch, and the metrics of the one before.
    pub(crate) fn record(&self) -> (EpochRecord, &Map) {
        let is_reentered = self.is_stopping_inside_epoch()
            && self.batches != Batches::CutShort
            && !self.is_undecided();
        (EpochRecord { first_step: self.first_step, is_reentered }, &self.last_metrics)
    }

    pub(crate) fn reports_iterations(&self) -> bool {
        self.has_iterated || self.position.batch > 0
    }

    #[inline]
    fn is_stopping_inside_epoch(&self) -> bool {
        self.stop.is_some() && self.position.batch > 0 && !self.has_whole_epochs
    }

    /// A trainer that counts steps for itself may report only some of its iterations.
    fn has_stated_steps(&self) -> bool {
        let Position { step, batch, .. } = self.position;
        let done = batch.max(step.saturating_sub(self.first_step));
        self.steps_per_epoch.is_some_and(|stated| done >= stated)
    }
}

#[cfg(test)]
mod tests {
    use callbox_core::{Hook, Map, Stop};

    use super::Progress;

    /// Trains some batches. A stop comes with the last of them.
    fn train_until_stop(progress: &mut Progress, batches: u64) {
        for _ in 0..batches {
            progress.end_iteration(progress.position().step + 1);
        }
        progress.set_stop(Stop::new("stop", "", progress.position()), false);
    }

    fn resumed(from: &Progress) -> Progress {
        Progress::new(from.position(), from.record().0, from.stop().cloned(), Map::new(), false)
    }

    #[test]
    fn an_epoch_is_cut_short_only_by_what_the_loop_has_said() {
        for (stated, batches, is_cut) in [(None, 3, false), (Some(4), 3, true), (Some(4), 4, false)]
        {
            let mut progress = Progress::default();
            progress.declare_lengths(None, stated);
            train_until_stop(&mut progress, batches);
            assert!(progress.should_stop());
            assert_eq!(progress.cut_epoch_short(), is_cut);
        }
    }

    #[test]
    fn earlier_epochs_say_nothing_of_this_one() {
        let mut progress = Progress::default();
        (1..=4).for_each(|step| progress.end_iteration(step));
        progress.end_epoch(Map::new());
        train_until_stop(&mut progress, 2);
        assert!(progress.is_undecided() && !progress.cut_epoch_short());
    }

    #[test]
    fn steps_that_were_not_reported_count_towards_the_stated_length() {
        let mut progress = Progress::default();
        progress.declare_lengths(None, Some(10));
        progress.end_iteration(9);
        train_until_stop(&mut progress, 1);
        assert!(!progress.cut_epoch_short());
    }

    #[test]
    fn a_loop_that_asks_before_each_batch_and_breaks_off_has_cut_the_epoch_short() {
        for has_had_the_last in [false, true] {
            let mut progress = Progress::default();
            assert!(progress.next_batch());
            if has_had_the_last {
                progress.end_batches();
            }
            train_until_stop(&mut progress, 1);
            assert_eq!(progress.cut_epoch_short(), !has_had_the_last);
        }
    }

    #[test]
    fn such_a_loop_goes_back_into_its_epoch_after_a_resume_and_trains_no_more() {
        let mut progress = Progress::default();
        progress.next_batch();
        train_until_stop(&mut progress, 1);
        let mut progress = resumed(&progress);
        assert!(!progress.should_stop() && !progress.next_batch() && progress.cut_epoch_short());
        assert!(progress.should_stop() && resumed(&progress).should_stop());
    }

    #[test]
    fn an_iteration_hook_is_due_when_the_step_passes_a_multiple() {
        let mut progress = Progress::default();
        let mut is_due_at = |step| {
            progress.end_iteration(step);
            progress.is_due(Hook::IterationEnd, 10)
        };
        assert_eq!([4, 12, 19, 20].map(&mut is_due_at), [false, true, false, true]);
    }
}
