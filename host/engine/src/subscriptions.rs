//! What a run's plugins want of the trainer, which may then skip the work for all else.

use std::collections::BTreeSet;

use callbox_core::config::{Grant, Grants, missing_grant};
use callbox_core::plugin::Profile;
use callbox_core::{HOOKS, Hook, Topic};
use enumset::EnumSet;
use serde::{Deserialize, Serialize};

/// What must be the same on every rank, so that their trainers compute the same things and enter
/// the same exchanges. Most plugins run on rank 0 alone, so the others go by that rank's.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Common {
    hooks: EnumSet<Hook>,
    /// Whether any plugin may add a metric.
    adds_metrics: bool,
    /// Whether any plugin may ask for the model, or for a collection, at an iteration.
    uses_model_at_iterations: bool,
}

#[derive(Clone, Default)]
pub struct Subscriptions {
    common: Common,
    /// The intervals at which this rank's plugins want the end of an iteration.
    intervals: Vec<u64>,
    events: BTreeSet<String>,
    /// All that the custom plugins have been granted, if there are any. Standard ones ask nothing.
    custom_grants: Option<Grants>,
    checkpoints_at_iterations: bool,
}

impl Subscriptions {
    /// `leaders` is what rank 0's plugins want, if there are other ranks.
    pub(crate) fn of<'a>(plugins: impl Iterator<Item = &'a Profile>, leaders: Common) -> Self {
        let mut all = Self { common: leaders, ..Self::default() };
        for plugin in plugins {
            let hooks = HOOKS.iter().map(|&(hook, ..)| hook);
            all.common.hooks.extend(hooks.filter(|&hook| plugin.every(hook) > 0));
            all.common.adds_metrics |= plugin.has(Grant::Metrics);
            all.common.uses_model_at_iterations |=
                wants_iterations(plugin) && (plugin.has(Grant::Models) || plugin.has(Grant::Data));
            let interval = Some(plugin.every(Hook::IterationEnd)).filter(|&every| every > 0);
            all.intervals.extend(interval);
            all.checkpoints_at_iterations |= interval.is_some() && plugin.has(Grant::Checkpoints);
            all.events.extend(plugin.declared.events.iter().cloned());
            if !plugin.is_standard() {
                *all.custom_grants.get_or_insert_default() |= plugin.declared.granted;
            }
        }
        all
    }

    pub(crate) fn common(&self) -> Common {
        self.common
    }

    /// What is left when the run has closed: whether its metrics may include added ones.
    pub(crate) fn closed(&self) -> Self {
        let common = Common { adds_metrics: self.common.adds_metrics, ..Common::default() };
        Self { common, ..Self::default() }
    }

    /// Whether any plugin subscribes to a hook. Every rank gives the same answer.
    #[inline]
    pub fn wants(&self, hook: Hook) -> bool {
        self.common.hooks.contains(hook)
    }

    /// Whether a plugin on this rank gets the end of an iteration that goes from one step to another.
    #[inline]
    pub fn wants_iteration(&self, from: u64, to: u64) -> bool {
        self.intervals.iter().any(|&every| every == 1 || from / every != to / every)
    }

    /// Whether a plugin on this rank watches an event.
    pub fn wants_event(&self, name: &str) -> bool {
        self.wants(Hook::Event) && self.events.contains(name)
    }

    /// Whether a plugin on this rank may ask for checkpoints by steps or seconds.
    pub fn wants_checkpoints_inside_epochs(&self) -> bool {
        self.checkpoints_at_iterations
    }

    /// Whether a plugin on this rank may ask about a topic.
    pub fn may_ask(&self, topic: Topic) -> bool {
        self.custom_grants.is_some_and(|grants| missing_grant(grants, topic.grants()).is_none())
    }

    /// Whether any plugin may add a metric. Every rank gives the same answer, so all enter the
    /// broadcast that follows an evaluation.
    pub fn may_add_metrics(&self) -> bool {
        self.common.adds_metrics
    }

    /// Whether every rank of a sharded trainer stands by for rank 0's orders while a hook runs.
    pub(crate) fn needs_all_ranks(&self, hook: Hook) -> bool {
        match hook {
            // Each rank has these at moments of its own.
            Hook::Records | Hook::Tensors | Hook::Event => false,
            // This costs an exchange at every step, which most runs have no need of.
            Hook::IterationBegin | Hook::IterationEnd => self.common.uses_model_at_iterations,
            _ => true,
        }
    }
}

pub(crate) fn wants_iterations(plugin: &Profile) -> bool {
    plugin.every(Hook::IterationBegin) > 0 || plugin.every(Hook::IterationEnd) > 0
}
