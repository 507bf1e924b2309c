//! What one rank wants of all, and what they have agreed.

use std::ops::Deref;
use std::time::Duration;

use callbox_core::process::Signal;
use callbox_core::{Command, Deferred};
use serde::{Deserialize, Serialize};

/// Everything that must happen on all ranks at once waits here, whoever asked for it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    pub deferred: Deferred,
    pub checkpoint: bool,
    pub signal: Option<Signal>,
    pub commands: Vec<Command>,
    /// The step at which a plugin found the trainer's state unfit to be saved.
    pub unsound_at: Option<u64>,
    /// Whether rank 0 has loaded other weights, which the rest must load too.
    pub has_loaded_weights: bool,
    /// Whether an event has come since the last resume point. Data may come on one rank alone.
    pub is_past_resume_point: bool,
    /// Whether its part of a background checkpoint is still being written.
    pub is_writing: bool,
    /// How long an iteration has taken since the ranks last met.
    pub iteration_time: Option<Duration>,
}

/// What every rank has pending, merged. Whatever takes one cannot act on a single rank's view.
#[derive(Debug, PartialEq)]
pub struct Agreed(Pending);

impl Agreed {
    /// Where two ranks want different things, the lower wins.
    pub fn among(ranks: impl IntoIterator<Item = Pending>) -> Self {
        let mut all = Pending::default();
        for theirs in ranks {
            all.deferred.stop = all.deferred.stop.or(theirs.deferred.stop);
            all.deferred.rollback = all.deferred.rollback.or(theirs.deferred.rollback);
            for (name, value) in theirs.deferred.hyperparameters {
                all.deferred.hyperparameters.entry(name).or_insert(value);
            }
            all.checkpoint |= theirs.checkpoint;
            all.signal = all.signal.or(theirs.signal);
            all.commands.extend(theirs.commands);
            all.unsound_at = all.unsound_at.or(theirs.unsound_at);
            all.has_loaded_weights |= theirs.has_loaded_weights;
            all.is_past_resume_point |= theirs.is_past_resume_point;
            all.is_writing |= theirs.is_writing;
            all.iteration_time = all.iteration_time.max(theirs.iteration_time);
        }
        Self(all)
    }
}

impl Deref for Agreed {
    type Target = Pending;

    fn deref(&self) -> &Pending {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::{Agreed, Pending};
    use callbox_core::Stop;

    fn stopping(plugin: &str) -> Pending {
        let mut pending = Pending::default();
        pending.deferred.stop = Some(Stop::new(plugin, "", Default::default()));
        pending
    }

    #[test]
    fn no_request_is_lost_and_the_lowest_rank_wins() {
        let saving = Pending { checkpoint: true, ..Pending::default() };
        let agreed = Agreed::among([saving, stopping("first"), stopping("second")]);
        assert_eq!(*agreed, Pending { checkpoint: true, ..stopping("first") });
    }

    #[test]
    fn agreeing_again_changes_nothing() {
        let mut pending = stopping("guard");
        pending.deferred.hyperparameters.insert("learning_rate".into(), 0.1.into());
        assert_eq!(*Agreed::among([pending.clone(), pending.clone()]), pending);
    }
}
