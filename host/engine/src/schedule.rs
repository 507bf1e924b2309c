//! The one rule for when a checkpoint is taken. Nothing here does any I/O.
//!
//! A checkpoint is taken only at a resume point: a moment from which the trainer, loaded as it is,
//! would go on exactly as it is about to. It is due there if the ranks have agreed on a request for
//! one or on a signal, or if they have agreed to stop and something is unsaved.

use std::collections::VecDeque;

use callbox_core::process::Signal;
use callbox_core::{Command, Position, Stop};

use crate::pending::Agreed;
use crate::progress::Progress;

/// What to do next at a resume point.
#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    Nothing,
    Checkpoint,
    Preempt(Signal),
    Obey(Command),
}

#[derive(Default)]
pub struct Schedule {
    progress: Progress,
    is_checkpoint_due: bool,
    /// Whether the loop itself has asked for a checkpoint at the resume point that is coming.
    has_loop_asked: bool,
    signal: Option<Signal>,
    commands: VecDeque<Command>,
    /// Whether a command has stopped training. Its checkpoint is then the last, since whatever the
    /// loop does on its way out is no part of the run that a relaunch goes on with.
    is_stopped_by_command: bool,
    /// The step at which a plugin found the trainer's state unfit to be saved.
    unsound_at: Option<u64>,
    /// Whether an event has come since the last resume point.
    is_past_resume_point: bool,
    /// Whether an event has come since the newest checkpoint.
    is_unsaved: bool,
    /// Whether an epoch has ended as a resume point, and the next has not begun.
    is_between_epochs: bool,
    has_warned_of_stray_events: bool,
    has_warned_of_ignored_stop: bool,
}

impl Schedule {
    pub fn new(progress: Progress) -> Self {
        Self { progress, ..Self::default() }
    }

    #[inline]
    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    #[inline]
    pub fn progress_mut(&mut self) -> &mut Progress {
        &mut self.progress
    }

    #[inline]
    pub fn position(&self) -> Position {
        self.progress.position()
    }

    pub fn unsound_at(&self) -> Option<u64> {
        self.unsound_at
    }

    pub fn is_stopped_by_command(&self) -> bool {
        self.is_stopped_by_command
    }

    pub fn is_past_resume_point(&self) -> bool {
        self.is_past_resume_point
    }

    pub fn is_unsaved(&self) -> bool {
        self.is_unsaved
    }

    pub fn why_no_more_checkpoints(&self) -> Option<&'static str> {
        if self.unsound_at.is_some() {
            Some("a plugin found the weights unsound")
        } else if self.is_stopped_by_command {
            Some("a command is ending training")
        } else {
            None
        }
    }

    #[inline]
    pub fn note_event(&mut self) {
        (self.is_past_resume_point, self.is_unsaved) = (true, true);
    }

    /// Notes records or tensors. Each rank has those at moments of its own, which must not make the
    /// ranks differ on whether to save.
    pub fn note_data(&mut self, is_known_to_all_ranks: bool) {
        self.is_past_resume_point = true;
        self.is_unsaved |= is_known_to_all_ranks;
    }

    /// For an epoch's beginning: a warning, once, if an event came after the last one's end.
    pub fn check_beginning_of_epoch(&mut self) -> Option<&'static str> {
        let is_stray = std::mem::take(&mut self.is_between_epochs) && self.is_past_resume_point;
        (is_stray && !std::mem::replace(&mut self.has_warned_of_stray_events, true)).then_some(
            "an event came between two epochs, where a resume would skip it; send it before \
             `epoch_end`",
        )
    }

    /// For an epoch's end: a warning, once, if the loop has gone on past a stop.
    pub fn check_end_of_epoch(&mut self, is_resume_point: bool) -> Option<String> {
        self.is_between_epochs = is_resume_point;
        let Stop { plugin, epoch, .. } = self.progress.stop()?;
        let is_first = *epoch < self.position().epoch
            && !std::mem::replace(&mut self.has_warned_of_ignored_stop, true);
        is_first.then(|| {
            format!(
                "`{plugin}` asked to stop in epoch {epoch}, but training goes on; have the loop \
                 check `should_stop`"
            )
        })
    }

    /// Takes in what bears on the next checkpoint. A stop may have to wait longer.
    pub fn take_in(&mut self, agreed: &Agreed) {
        self.is_checkpoint_due |= agreed.checkpoint;
        self.is_past_resume_point |= agreed.is_past_resume_point;
        self.signal = self.signal.or(agreed.signal);
        self.commands.extend(&agreed.commands);
        self.unsound_at = self.unsound_at.or(agreed.unsound_at);
    }

    pub fn stop_on_command(&mut self, user: &str) {
        let stop = Stop::new("callbox stop", &format!("{user} asked"), self.position());
        self.progress.set_stop(stop, true);
        self.is_stopped_by_command = true;
    }

    /// The loop itself asks for a checkpoint, on every rank.
    pub fn ask_for_checkpoint(&mut self) {
        self.is_checkpoint_due |= self.is_unsaved;
        self.has_loop_asked = true;
    }

    /// What to do at a resume point. Ask again after each action, until there is nothing.
    #[inline]
    pub fn reach_resume_point(&mut self) -> Action {
        self.is_past_resume_point = false;
        let has_loop_asked = std::mem::take(&mut self.has_loop_asked);
        if let Some(signal) = self.signal.take() {
            return Action::Preempt(signal);
        }
        // What the loop does next will tell, so all else waits for that.
        if self.progress.is_undecided() && !has_loop_asked {
            return Action::Nothing;
        }
        let is_due = self.is_checkpoint_due || (self.progress.stop().is_some() && self.is_unsaved);
        if is_due && self.may_save() {
            return Action::Checkpoint;
        }
        self.commands.pop_front().map_or(Action::Nothing, Action::Obey)
    }

    /// The end of training is a resume point only if nothing has happened since the last one.
    pub fn is_checkpoint_due_at_end(&self) -> bool {
        self.is_unsaved && !self.is_past_resume_point && self.may_save()
    }

    /// Notes that a checkpoint has been taken, or would have been if they were on.
    pub fn note_checkpoint(&mut self) {
        (self.is_checkpoint_due, self.is_unsaved) = (false, false);
    }

    /// A preemption serves any signal that came meanwhile.
    pub fn note_preemption(&mut self) {
        self.signal = None;
    }

    /// Whether a checkpoint was asked for, and no resume point came for it.
    pub fn has_missed_a_checkpoint(&self) -> bool {
        self.is_checkpoint_due && self.is_past_resume_point && self.may_save()
    }

    fn may_save(&self) -> bool {
        self.why_no_more_checkpoints().is_none()
    }
}

#[cfg(test)]
mod tests {
    use callbox_core::process::Signal;
    use callbox_core::{Command, Map, Stop};

    use super::{Action, Schedule};
    use crate::pending::{Agreed, Pending};

    fn after_an_event(pending: Pending) -> Schedule {
        let mut schedule = Schedule::default();
        schedule.note_event();
        schedule.take_in(&Agreed::among([pending]));
        schedule
    }

    fn stopping(mut schedule: Schedule) -> Schedule {
        let stop = Stop::new("stop", "", schedule.position());
        schedule.progress_mut().set_stop(stop, false);
        schedule
    }

    #[test]
    fn a_request_or_a_stop_gives_one_checkpoint() {
        let asked = after_an_event(Pending { checkpoint: true, ..Pending::default() });
        for mut schedule in [asked, stopping(after_an_event(Pending::default()))] {
            assert_eq!(schedule.reach_resume_point(), Action::Checkpoint);
            schedule.note_checkpoint();
            assert_eq!(schedule.reach_resume_point(), Action::Nothing);
            assert!(!schedule.is_checkpoint_due_at_end());
        }
    }

    #[test]
    fn a_stop_inside_an_epoch_is_saved_once_the_loop_has_shown_what_it_does() {
        let mut schedule = after_an_event(Pending::default());
        schedule.progress_mut().end_iteration(1);
        let mut schedule = stopping(schedule);
        assert_eq!(schedule.reach_resume_point(), Action::Nothing);
        assert!(schedule.is_checkpoint_due_at_end());
        schedule.progress_mut().end_epoch(Map::new());
        assert_eq!(schedule.reach_resume_point(), Action::Checkpoint);
    }

    #[test]
    fn the_end_is_saved_only_at_a_resume_point() {
        let mut schedule = after_an_event(Pending::default());
        assert!(!schedule.is_checkpoint_due_at_end());
        assert_eq!(schedule.reach_resume_point(), Action::Nothing);
        assert!(schedule.is_checkpoint_due_at_end());

        schedule.take_in(&Agreed::among([Pending {
            is_past_resume_point: true,
            ..Pending::default()
        }]));
        assert!(!schedule.is_checkpoint_due_at_end(), "another rank has had data since");
    }

    #[test]
    fn a_signal_comes_before_a_request() {
        let signal = Some(Signal::TERM);
        let mut schedule =
            after_an_event(Pending { checkpoint: true, signal, ..Pending::default() });
        assert_eq!(schedule.reach_resume_point(), Action::Preempt(Signal::TERM));
    }

    #[test]
    fn a_command_to_stop_makes_its_checkpoint_the_last() {
        let commands = vec![Command::Stop];
        let mut schedule = after_an_event(Pending { commands, ..Pending::default() });
        assert_eq!(schedule.reach_resume_point(), Action::Obey(Command::Stop));
        schedule.stop_on_command("someone");
        schedule.note_event();
        assert_eq!(schedule.reach_resume_point(), Action::Nothing);
        assert!(!schedule.is_checkpoint_due_at_end());
    }

    #[test]
    fn unsound_weights_are_never_saved() {
        let pending = Pending { checkpoint: true, unsound_at: Some(3), ..Pending::default() };
        let mut schedule = stopping(after_an_event(pending));
        schedule.ask_for_checkpoint();
        assert_eq!(schedule.reach_resume_point(), Action::Nothing);
        assert!(!schedule.is_checkpoint_due_at_end() && !schedule.has_missed_a_checkpoint());
    }
}
