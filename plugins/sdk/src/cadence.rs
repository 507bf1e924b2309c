//! "Every so often", in epochs, steps or seconds.

use std::num::NonZeroU64;

use crate::{Hook, Result, Run, Settings, Setup, State, bail};

/// The settings `every`, `every_steps` and `every_seconds`, to `#[flatten]` into a plugin's own.
///
/// The plugin defines `epoch_end` and `iteration_end`, and asks in each whether it is due.
#[derive(Settings)]
pub struct Cadence {
    /// Epochs from one to the next. If no interval is given: 1, or 10 boosting rounds.
    every: Option<NonZeroU64>,
    /// Steps from one to the next.
    every_steps: Option<NonZeroU64>,
    /// Seconds from one to the next.
    every_seconds: Option<f64>,
    #[skip]
    is_default: bool,
}

/// What a [`Cadence`] remembers, to `#[flatten]` into a plugin's state.
#[derive(Default, State)]
pub struct Timer {
    /// The step at which an iteration was last due.
    due_step: Option<u64>,
    /// The clock starts again with each attempt.
    #[skip]
    due_second: f64,
}

impl Cadence {
    /// Checks the settings and subscribes to no more events than they need.
    pub fn configure(&mut self, setup: &Setup) -> Result {
        if let Some(seconds) = self.every_seconds {
            if seconds <= 0.0 || seconds.is_nan() {
                bail!("`every_seconds` must be above 0, not {seconds}");
            }
            return Ok(());
        }
        self.is_default = self.every.is_none() && self.every_steps.is_none();
        if self.is_default {
            self.every = NonZeroU64::new(if setup.boosting() { 10 } else { 1 });
        }
        setup.subscribe(Hook::EpochEnd, self.every.map_or(0, u64::from));
        setup.subscribe(Hook::IterationEnd, self.every_steps.map_or(0, u64::from));
        Ok(())
    }

    /// Whether the user gave no interval. A run that is counted in steps may then never be due.
    pub fn is_default(&self) -> bool {
        self.is_default
    }

    /// Whether the end of this epoch is due, and its last iteration was not.
    pub fn epoch_due(&self, timer: &mut Timer, run: &Run) -> bool {
        timer.due_step != Some(run.step)
            && self.settle(self.counts_epoch(run.epoch + 1), timer, run)
    }

    /// Whether `every` falls due once this many epochs have ended.
    pub fn counts_epoch(&self, ended: u64) -> bool {
        ended > 0 && self.every.is_some_and(|every| ended % every == 0)
    }

    /// Whether the end of this iteration is due.
    pub fn iteration_due(&self, timer: &mut Timer, run: &Run) -> bool {
        // A trainer's own step count can jump over a multiple.
        let last = timer.due_step.unwrap_or(0);
        let counted = self.every_steps.is_some_and(|every| run.step / every > last / every);
        let due = self.settle(counted, timer, run);
        if due {
            timer.due_step = Some(run.step);
        }
        due
    }

    fn settle(&self, counted: bool, timer: &mut Timer, run: &Run) -> bool {
        let Some(seconds) = self.every_seconds else { return counted };
        let now = run.elapsed();
        let due = counted || now - timer.due_second >= seconds;
        if due {
            timer.due_second = now;
        }
        due
    }
}
