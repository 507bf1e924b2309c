//! The one path by which a stop, a checkpoint, a hyperparameter, a signal or a command takes effect.
//!
//! Each waits in the pending set until the ranks next agree: after every event but those of
//! iterations and data, and every `sync_every` steps. One rank alone agrees with itself at once.
//! If steps are slow, the ranks also check in between, for what cannot change a result.

use std::sync::Arc;

use callbox_core::process::Listener;
use callbox_core::{
    Communicator, Config, Deferred, Error, Hook, Map, Position, Result, Rollback, Stop,
};
use callbox_store::folder::RunFolder;

use crate::inbox::{Inbox, Outcome};
use crate::pace::Pace;
use crate::pending::{Agreed, Pending};
use crate::progress::Progress;
use crate::setup::Setup;

/// A moment at which the ranks may agree.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    /// A plugin has just added to the pending set.
    Request,
    /// An iteration has ended.
    Iteration,
    /// It has, and the ranks meet only because of the time. What plugins asked for goes on waiting,
    /// since the step on which that takes effect must not depend on a clock.
    CheckIn,
    /// Another event has. The text names it, so that ranks which are out of step find out.
    Event(&'static str),
    ResumePoint,
    /// Before a checkpoint, or for a signal. An uninterrupted run would not agree here.
    Interruption(&'static str),
}

pub struct Ranks {
    group: Communicator,
    is_alone: bool,
    sync_every: u64,
    pace: Pace,
    pending: Pending,
    /// A plugin's failure waits too, since the other ranks may be waiting for this one to train.
    failure: Option<Error>,
    listener: Option<Arc<Listener>>,
    /// Rank 0's, once training has begun.
    inbox: Option<Inbox>,
}

impl Ranks {
    pub fn new(group: Communicator, config: &Config) -> Self {
        let (is_alone, pending) = (!group.are_many(), Pending::default());
        let (sync_every, pace) = (config.sync_every, Pace::new(config.grace));
        Self {
            group,
            is_alone,
            sync_every,
            pace,
            pending,
            failure: None,
            listener: None,
            inbox: None,
        }
    }

    /// Has commands, and signals if a plugin wants them, wait in the pending set from now on.
    pub fn listen(&mut self, wants_signals: bool, setup: &Setup, folder: &RunFolder) -> Result {
        let Setup { config, options, reporter, .. } = setup;
        if wants_signals && options.handle_signals {
            let listener = Listener::install(&config.signals, config.grace, reporter.clone())?;
            self.listener = Some(Arc::new(listener));
        }
        self.inbox = self.group.is_leader().then(|| Inbox::open(folder)).transpose()?;
        Ok(())
    }

    #[inline]
    pub fn listener(&self) -> Option<&Arc<Listener>> {
        self.listener.as_ref()
    }

    /// Whether this rank's view is that of all, so that it has nobody to wait for.
    #[inline]
    pub fn is_alone(&self) -> bool {
        self.is_alone
    }

    pub fn request_stop(&mut self, stop: Stop, is_unsound: bool) {
        if is_unsound {
            self.pending.unsound_at.get_or_insert(stop.step);
        }
        self.pending.deferred.stop.get_or_insert(stop);
    }

    pub fn request_checkpoint(&mut self) {
        self.pending.checkpoint = true;
    }

    pub fn request_hyperparameters(&mut self, changes: Map) {
        self.pending.deferred.hyperparameters.extend(changes);
    }

    pub fn request_rollback(&mut self, rollback: Rollback) {
        self.pending.deferred.rollback.get_or_insert(rollback);
    }

    /// The stop, the rollback and the changes of hyperparameters that have yet to take effect.
    #[inline]
    pub fn deferred(&self) -> &Deferred {
        &self.pending.deferred
    }

    /// Has the other ranks take the weights that a plugin is about to give this one.
    pub fn request_new_weights(&mut self, hook: Hook) -> Result {
        if !self.is_alone && !hook.is_followed_by_agreement() {
            let problem = "the other ranks cannot follow from an iteration or data hook";
            return Err(Error::Usage(problem.into()));
        }
        self.pending.has_loaded_weights = !self.is_alone;
        Ok(())
    }

    /// Has a stop, a rollback and hyperparameters wait for the next regular agreement.
    pub fn defer(&mut self, deferred: Deferred) {
        self.pending.deferred = deferred;
    }

    pub fn drop_pending_stop(&mut self) {
        self.pending.deferred.stop = None;
    }

    /// Returns a plugin's error, or with several ranks keeps it until they next agree.
    pub fn fail(&mut self, error: Error) -> Result {
        if self.is_alone || !matches!(error, Error::Plugin { .. }) {
            return Err(error);
        }
        self.failure = Some(error);
        Ok(())
    }

    #[inline]
    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// The kind of meeting that the ranks have at a moment, if any. The answer is the same on all.
    #[inline]
    pub fn meeting_at(&mut self, moment: Moment, progress: &Progress) -> Option<Moment> {
        let do_meet = match moment {
            Moment::Request => self.is_alone && self.pending != Pending::default(),
            Moment::Iteration if self.is_alone => false,
            Moment::Iteration => {
                let is_overdue = self.pace.count_iteration();
                if !progress.is_due(Hook::IterationEnd, self.sync_every) {
                    return is_overdue.then_some(Moment::CheckIn);
                }
                true
            }
            Moment::Event(_) | Moment::CheckIn => !self.is_alone,
            Moment::ResumePoint => self.is_alone && self.has_news(),
            Moment::Interruption(_) => true,
        };
        do_meet.then_some(moment)
    }

    /// Empties every rank's pending set into one. `is_writing` is whether this rank is still writing
    /// a background checkpoint.
    pub fn agree(
        &mut self,
        moment: Moment,
        position: Position,
        is_past_resume_point: bool,
        is_writing: bool,
    ) -> Result<Agreed> {
        let asked = match moment {
            Moment::CheckIn => Pending::default(),
            _ => std::mem::take(&mut self.pending),
        };
        let iteration_time = self.pace.iteration_time();
        let mut mine = Pending { is_past_resume_point, is_writing, iteration_time, ..asked };
        // One rank alone takes a signal or a command only when it can act on it.
        if !self.is_alone || moment == Moment::ResumePoint {
            mine.signal = self.listener.as_deref().and_then(Listener::pending);
            mine.commands = self.inbox.as_mut().map(Inbox::take).unwrap_or_default();
        }
        let tag = match moment {
            Moment::Event(tag) | Moment::Interruption(tag) => tag,
            Moment::Iteration | Moment::CheckIn => "iteration-end",
            Moment::Request | Moment::ResumePoint => "alone",
        };
        let mine = self.failure.take().map_or(Ok(mine), Err);
        let agreed = Agreed::among(self.group.all_gather_at(tag, position, mine)?);
        self.pace.note_meeting(agreed.iteration_time);
        if let Some((listener, signal)) = self.listener.as_ref().zip(agreed.signal) {
            listener.adopt(signal);
        }
        Ok(agreed)
    }

    /// Gives every rank the metrics that rank 0's plugins have added, since a framework that acts on
    /// one must do so on all.
    pub fn share_metrics(&self, added: Vec<(String, f64)>) -> Result<Vec<(String, f64)>> {
        // As bits, since JSON has no NaN.
        let bits = added.into_iter().map(|(name, value)| (name, value.to_bits()));
        let shared = self.group.broadcast("added metrics", || Ok(Vec::from_iter(bits)))?;
        Ok(shared.into_iter().map(|(name, bits)| (name, f64::from_bits(bits))).collect())
    }

    /// True once each time that the summary falls due.
    pub fn take_summary_due(&self) -> bool {
        self.inbox.as_ref().is_some_and(Inbox::take_summary_due)
    }

    /// Tells every rank who sent the command that is next in turn.
    pub fn sender_of_command(&self) -> Result<String> {
        let sender = self.inbox.as_ref().and_then(Inbox::next_sender);
        self.group.broadcast("command", || Ok(sender.unwrap_or_default().to_owned()))
    }

    /// Answers the sender of that command.
    pub fn answer_command(&mut self, outcome: Outcome) -> Result {
        self.inbox.as_mut().map_or(Ok(()), |inbox| inbox.answer(outcome))
    }

    /// Stops listening, and answers the commands that have not had their turn.
    pub fn close(mut self) {
        self.inbox.iter_mut().for_each(Inbox::close);
    }

    #[inline]
    fn has_news(&self) -> bool {
        self.listener.as_deref().and_then(Listener::pending).is_some()
            || self.inbox.as_ref().is_some_and(Inbox::has_mail)
    }
}
