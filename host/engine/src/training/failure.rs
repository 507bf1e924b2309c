//! Tells the plugins that watch for it that training has failed.

use callbox_core::config::Grant;
use callbox_core::plugin::Call;
use callbox_core::{Hook, Map, Trainer, Value, secrets};

use super::Training;
use crate::schedule::Schedule;

const EVENT: &str = "callbox.failure";

/// Why training cannot go on.
pub struct Cause<'a> {
    /// The error's class, such as `MemoryError`.
    pub kind: &'a str,
    pub message: &'a str,
    /// The plugin that has failed, which is not called again.
    pub plugin: Option<&'a str>,
}

/// The run closes next, for the first error, so a plugin that fails here is only warned of.
#[cold]
pub fn announce(
    training: &mut Training,
    cause: &Cause<'_>,
    schedule: &mut Schedule,
    trainer: &mut dyn Trainer,
) {
    if !training.facts().has_begun {
        return;
    }
    for id in 0..training.plugins.all().len() {
        let plugin = training.plugins.all()[id].info().clone();
        let mut values = Map::from_iter([("error".into(), cause.kind.into())]);
        // A message may hold the user's own values, which are what this grant gives.
        if plugin.has(Grant::Hyperparameters) {
            let message = secrets::without_secrets("message", Value::from(cause.message));
            values.extend(message.map(|message| ("message".into(), message)));
        }
        training.plugins.begin_event(schedule.progress(), &[], Some((EVENT.into(), values.into())));
        if cause.plugin != Some(plugin.name())
            && training.plugins.is_due(id, Hook::Event, schedule.progress())
            && let Err(halt) = training.call(id, Call::Plain(Hook::Event), schedule, trainer)
        {
            training.setup.reporter.warn(&halt.blame(plugin.name(), "event").to_string());
        }
    }
}
