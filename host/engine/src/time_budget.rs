//! A plugin's `total_time`: what all its calls together may take, over every attempt.

use std::time::{Duration, Instant};

use callbox_core::config::{Limit, Limits};
use callbox_core::plugin::Plugin;
use callbox_core::{Failure, Halt};

/// It goes by the clock of the training thread, so the trainer's answers count. Otherwise a plugin
/// could hold up training without end by asking for predictions.
pub struct TimeBudget {
    limits: Limits,
    spent: Duration,
}

impl TimeBudget {
    /// `None` without the limit, so that other plugins' hooks do not read the clock.
    pub fn of(limits: Limits) -> Option<Box<Self>> {
        (limits[Limit::TotalTime] < u64::MAX).then(|| Self { limits, spent: Duration::ZERO }.into())
    }

    pub fn spent_seconds(&self) -> f64 {
        self.spent.as_secs_f64()
    }

    /// Counts on from what earlier attempts have spent.
    pub fn carry_on(&mut self, seconds: f64) {
        self.spent = Duration::try_from_secs_f64(seconds).unwrap_or_default();
    }

    /// Makes a call, which is cut short when the budget runs out.
    #[inline(never)]
    pub fn spend<T>(
        &mut self,
        plugin: &mut dyn Plugin,
        call: impl FnOnce(&mut dyn Plugin) -> Result<T, Halt>,
    ) -> Result<T, Halt> {
        let total = Duration::from_millis(self.limits[Limit::TotalTime]);
        let exceeded = || Err(self.limits.exceeded(Limit::TotalTime).into());
        let Some(left) = total.checked_sub(self.spent) else { return exceeded() };
        plugin.shorten_timeout(left);
        let began = Instant::now();
        let result = call(plugin);
        self.spent += began.elapsed();
        match result {
            Ok(_) | Err(Halt::Plugin(Failure::Limit { .. })) if self.spent > total => exceeded(),
            result => result,
        }
    }
}
