//! Whether a plugin is going to pass a limit, so that its user hears of it early in the run.
//!
//! Its memory, disk and files are known at all times. The size of its state is known only from a
//! snapshot, and a run without checkpoints takes its first when training ends.

use callbox_core::Hook;
use callbox_core::config::{Limit, Limits};
use callbox_core::plugin::Input;

/// How many steps pass between two looks at a plugin that has a hook for each.
const STEPS_BETWEEN_LOOKS: u64 = 64;

#[derive(Default)]
pub struct Outlook {
    next_step: u64,
    looks: u64,
    /// The plugin's memory when its state was last measured.
    measured_at: u64,
    trends: Vec<Trend>,
}

impl Outlook {
    /// Whether to look at the plugin after this hook.
    #[inline(always)]
    pub fn is_due(&self, hook: Hook, step: u64) -> bool {
        match hook {
            Hook::EpochBegin | Hook::EpochEnd | Hook::EvaluationEnd | Hook::TrainBegin => true,
            Hook::TrainEnd | Hook::Terminate => false,
            _ => step >= self.next_step,
        }
    }

    /// Begins a look, and says whether it is worth a snapshot. That is seldom so: the state is in
    /// the plugin's memory, so it can be near its limit only if the memory is.
    pub fn begin(&mut self, step: u64, memory: u64, limits: &Limits) -> bool {
        (self.next_step, self.looks) = (step.saturating_add(STEPS_BETWEEN_LOOKS), self.looks + 1);
        let limit = limits[Limit::State];
        let has_grown = memory.saturating_sub(self.measured_at) > limit / 8;
        let is_worth_it = memory >= limit / 4 && (has_grown || self.looks.is_power_of_two());
        if is_worth_it {
            self.measured_at = memory;
        }
        is_worth_it
    }

    /// Takes in how much of a limit is used once `done` of the training is. Returns a warning the
    /// first time that its growth has been steady, and would pass the limit before the end.
    pub fn note(&mut self, limit: Limit, used: u64, done: f64, limits: &Limits) -> Option<String> {
        let at = self.trends.iter().position(|trend| trend.limit == limit).unwrap_or_else(|| {
            self.trends.push(Trend { limit, samples: Vec::new(), has_warned: false });
            self.trends.len() - 1
        });
        let trend = &mut self.trends[at];
        let rate = trend.steady_rate(done, used as f64)?;
        let passed_at = done + (limits[limit] as f64 - used as f64) / rate;
        if passed_at >= 1.0 || std::mem::replace(&mut trend.has_warned, true) {
            return None;
        }
        Some(format!(
            "has used {} of its `{key}` limit of {}, and at this rate will pass it {:.0}% of the way \
             through training; it would need `sandbox.{key}` to be about {}",
            limit.show(used),
            limit.show(limits[limit]),
            passed_at * 100.0,
            limit.show((used as f64 + rate * (1.0 - done)) as u64),
            key = limit.key(),
        ))
    }
}

/// The share of the training that is done, if the trainer has said how long that is.
pub fn share_done(
    hook: Hook,
    Input { position, epochs, steps_per_epoch, .. }: &Input,
) -> Option<f64> {
    let of_epoch = match (hook, steps_per_epoch) {
        (Hook::EpochEnd, _) => 1.0,
        (_, Some(steps @ 1..)) => position.batch as f64 / *steps as f64,
        _ => 0.0,
    };
    Some((position.epoch as f64 + of_epoch) / epochs.filter(|&epochs| epochs > 0)? as f64)
}

struct Trend {
    limit: Limit,
    /// The share done and the amount used. Each is twice as far from the first as the one before.
    samples: Vec<(f64, f64)>,
    has_warned: bool,
}

impl Trend {
    /// What a whole training would use, if the growth has not slowed over the last four samples.
    /// A plugin that fills a cache, or keeps its best few, slows down.
    fn steady_rate(&mut self, done: f64, used: f64) -> Option<f64> {
        if let Some((&(first, _), &(last, _))) = self.samples.first().zip(self.samples.last())
            && (done <= last || done - first < 1.99 * (last - first))
        {
            return None;
        }
        self.samples.push((done, used));
        let [a, b, c, d] = *self.samples.last_chunk()?;
        let rates = [(a, b), (b, c), (c, d)].map(|(from, to)| (to.1 - from.1) / (to.0 - from.0));
        let is_steady = rates[0] > 0.0 && rates.windows(2).all(|pair| pair[1] >= 0.75 * pair[0]);
        is_steady.then_some(rates[2])
    }
}

#[cfg(test)]
mod tests {
    use super::{Limit, Limits, Outlook};

    /// The epochs, of 100, after which it warns of a plugin that may have 1,000 files.
    fn warnings(files: fn(u64) -> u64) -> Vec<(u64, String)> {
        let (mut outlook, mut limits) = (Outlook::default(), Limits::default());
        limits.set(Limit::Files, 1000);
        let note = |epoch| {
            Some((epoch, outlook.note(Limit::Files, files(epoch), epoch as f64 / 100.0, &limits)?))
        };
        (1..=100).filter_map(note).collect()
    }

    #[test]
    fn steady_growth_past_a_limit_is_told_of_once_and_early() {
        let [(5, warning)] = &warnings(|epoch| 25 * epoch)[..] else { panic!("not once") };
        assert!(warning.contains("125 of its `files` limit of 1000") && warning.contains(" 40% "));
    }

    #[test]
    fn growth_that_fits_or_that_slows_is_not() {
        assert_eq!(warnings(|epoch| 9 * epoch), []);
        assert_eq!(warnings(|epoch| 200 * epoch.min(3)), []);
        assert_eq!(warnings(|_| 999), []);
    }

    #[test]
    fn the_state_is_measured_only_if_it_could_be_near_its_limit() {
        let (mut outlook, limits) = (Outlook::default(), Limits::default());
        let megabytes = [40, 300, 900, 900, 900, 900, 1200];
        let measured = megabytes.map(|memory| outlook.begin(0, memory << 20, &limits));
        assert_eq!(measured, [false, false, true, true, false, false, true]);
    }
}
