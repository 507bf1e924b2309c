//! A run's plugins together: calls them in order, and deals with one that fails.

use super::member::Member;
use super::{Services, restore};
use crate::checkpoint::Capture;
use crate::config::{Grant, OnError};
use crate::folder::{Audit, PluginRecord, States};
use crate::model::{HOOKS, Halt};
use crate::plugin::{Call, Input};
use crate::{Error, Hook, Result, Value};

/// Among the bits of the hooks that are wanted: whether some plugin may add metrics.
const ADDS_METRICS: u32 = 1 << 31;

/// What plugins have added to the event at hand.
#[derive(Default)]
pub struct Additions {
    pub metrics: Vec<(String, f64)>,
    /// Pictures and texts, as the events that announce them.
    pub events: Vec<(String, Value)>,
}

impl Additions {
    #[inline]
    fn is_empty(&self) -> bool {
        self.metrics.is_empty() && self.events.is_empty()
    }
}

pub struct Plugins {
    pub members: Vec<Member>,
    /// What they may read of the event at hand.
    pub input: Box<Input>,
    /// The metrics that they added to the event at hand, until the run takes them.
    pub added: Vec<(String, f64)>,
    has_warned_of_order: bool,
    /// A bit for each hook that some plugin wants.
    wanted: u32,
    /// With several ranks, the hooks that rank 0's plugins wanted at the start.
    wanted_by_leader: u32,
}

impl Plugins {
    pub fn new(members: Vec<Member>) -> Self {
        let mut plugins = Self {
            members,
            input: Box::default(),
            added: Vec::new(),
            has_warned_of_order: false,
            wanted: 0,
            wanted_by_leader: 0,
        };
        plugins.count_subscriptions();
        plugins
    }

    #[inline]
    pub fn wants(&self, hook: Hook) -> bool {
        self.wanted >> hook as u32 & 1 == 1
    }

    /// It is the same on every rank.
    pub fn may_add_metrics(&self) -> bool {
        self.wanted & ADDS_METRICS != 0
    }

    /// Has every rank want what rank 0 does, so that their trainers compute the same things.
    pub fn share_subscriptions(&mut self, services: &Services<'_>) -> Result {
        self.wanted_by_leader = 0;
        self.count_subscriptions();
        let ranks = &services.agreement.ranks;
        let wanted = ranks.broadcast("subscriptions", || Ok(self.wanted))?;
        if ranks.are_many() {
            self.wanted_by_leader = wanted;
            self.wanted = wanted;
        }
        Ok(())
    }

    /// Gives each plugin in turn those of `calls` for which `is_due` accepts its interval.
    #[inline]
    pub fn dispatch(
        &mut self,
        services: &mut Services<'_>,
        calls: &[Call<'_>],
        metrics: &[(&str, f64)],
        is_due: impl Fn(Hook, u64) -> bool,
    ) -> Result {
        self.input.position = services.agreement.progress.position();
        self.input.metrics.fill(metrics);
        let mut has_additions = false;
        for index in 0..self.members.len() {
            for &call in calls {
                let (member, hook) = (&mut self.members[index], call.hook());
                let every = member.every(hook);
                // An epoch's end without metrics is no evaluation, unless a plugin adds some.
                if (every == 1 || (every > 1 && is_due(hook, every)))
                    && !(hook == Hook::EvaluationEnd && self.input.metrics.is_empty())
                    && services.agreement.failure.is_none()
                {
                    let result = member.call(call, &mut self.input, services);
                    has_additions |= !member.additions.is_empty();
                    if let Err(halt) = result {
                        self.fail_in_hook(index, hook, halt, services)?;
                    }
                }
            }
        }
        if has_additions { self.pass_on_additions(services) } else { Ok(()) }
    }

    /// Calls the plugins that watch an event.
    pub fn announce(&mut self, services: &mut Services<'_>, name: &str, values: Value) -> Result {
        self.input.position = services.agreement.progress.position();
        self.input.metrics.fill(&[]);
        self.input.event = Some((name.into(), values));
        for index in 0..self.members.len() {
            let member = &mut self.members[index];
            if member.watches(name)
                && services.agreement.failure.is_none()
                && let Err(halt) = member.call(Call::Plain(Hook::Event), &mut self.input, services)
            {
                self.fail_in_hook(index, Hook::Event, halt, services)?;
            }
        }
        self.input.event = None;
        self.pass_on_additions(services)
    }

    /// Gathers the metrics that plugins have added, and shows their pictures and texts to all.
    #[cold]
    fn pass_on_additions(&mut self, services: &mut Services<'_>) -> Result {
        let mut events = Vec::new();
        for index in 0..self.members.len() {
            let Additions { metrics, events: own } =
                std::mem::take(&mut self.members[index].additions);
            if let Some((metric, _)) = metrics.first() {
                self.warn_of_order(index, metric, services);
            }
            self.added.extend(metrics);
            events.extend(own);
        }
        events.into_iter().try_for_each(|(name, values)| self.announce(services, &name, values))
    }

    /// A log or a tracker that runs before a metric is added would leave it out without a word.
    fn warn_of_order(&mut self, index: usize, metric: &str, services: &Services<'_>) {
        let keeps_metrics = |member: &&Member| {
            member.source.is_standard()
                && member.every(Hook::EvaluationEnd) + member.every(Hook::EpochEnd) > 0
                && (member.has(Grant::Files) || member.has(Grant::Tracker))
        };
        if !self.has_warned_of_order
            && let Some(earlier) = self.members[..index].iter().find(keeps_metrics)
        {
            self.has_warned_of_order = true;
            let (earlier, adder) = (&earlier.name, &self.members[index].name);
            services.storage.folder.reporter.warn(&format!(
                "plugin `{earlier}` does not see `{metric}`, which `{adder}` adds after it; list `{adder}` first"
            ));
        }
    }

    /// Audits a plugin that a reload has brought in, and carries out what its `train-begin` asked for.
    pub fn welcome(&mut self, index: usize, services: &mut Services<'_>) -> Result {
        let member = &mut self.members[index];
        member.audit_load(&mut services.storage.folder, self.input.position)?;
        let begun = member.follow_up(Hook::TrainBegin, Ok(()), &mut self.input, services);
        begun.or_else(|halt| self.fail_in_hook(index, Hook::TrainBegin, halt, services))?;
        self.pass_on_additions(services)
    }

    /// A disabled plugin is never asked: it keeps the state of its last checkpoint.
    pub fn snapshot(&mut self, services: &mut Services<'_>) -> Result<States> {
        let mut states = States::new();
        self.input.metrics.fill(&[]);
        for index in 0..self.members.len() {
            let member = &mut self.members[index];
            let taken = member.instance.as_mut().map(|instance| instance.snapshot(&mut self.input));
            member.pass_on_notes(
                &mut services.storage.folder,
                services.agreement.progress.position(),
            )?;
            let name = member.name.clone();
            let state = match taken {
                Some(Ok(state)) => Some(state),
                Some(Err(halt)) => self.fail(index, "snapshot", halt, services).map(|()| None)?,
                None => None,
            };
            let stored =
                || services.storage.checkpoints.newest.as_ref()?.states.get(&name).cloned();
            if let Some(state) = state.or_else(stored) {
                states.insert(name, state);
            }
        }
        Ok(states)
    }

    /// Adds each plugin's record to a checkpoint, whose `states` it has already.
    ///
    /// One that is disabled, or not in today's config, stays as it was at its last checkpoint.
    pub fn record(&mut self, capture: &mut Capture, services: &mut Services<'_>) -> Result {
        for member in &mut self.members {
            let record = member.record(capture, services)?;
            capture.manifest.plugins.insert(member.name.clone(), record);
        }
        let checkpoints = &services.storage.checkpoints;
        let Some(newest) = &checkpoints.newest else { return Ok(()) };
        let dir = services.storage.folder.layout.dir();
        for (name, last) in &newest.manifest.plugins {
            let successor = self.members.iter().find(|member| last.folder.is(member.folder(), dir));
            let record = match (capture.manifest.plugins.get(name), successor) {
                (Some(now), Some(member)) if member.name == *name && member.disabled.is_some() => {
                    let PluginRecord { logs, files, held, .. } = last.clone();
                    PluginRecord { logs, files, held, ..now.clone() }
                }
                (None, None) => last.clone(),
                _ => continue,
            };
            if record.held.as_ref().is_some_and(|held| held.has_files()) {
                capture.inherit_held(name, checkpoints);
            }
            capture.manifest.plugins.insert(name.clone(), record);
            if let Some(state) = newest.states.get(name) {
                capture.states.insert(name.clone(), state.clone());
            }
        }
        Ok(())
    }

    pub fn retire(&mut self) {
        self.members.iter_mut().for_each(Member::retire);
        self.wanted &= ADDS_METRICS;
    }

    fn count_subscriptions(&mut self) {
        let is_wanted = |hook: &Hook| self.members.iter().any(|member| member.every(*hook) > 0);
        let wanted = HOOKS.iter().map(|&(hook, ..)| hook).filter(is_wanted);
        self.wanted = wanted.fold(self.wanted_by_leader, |bits, hook| bits | 1 << hook as u32);
        if self.members.iter().any(|member| member.has(Grant::Metrics)) {
            self.wanted |= ADDS_METRICS;
        }
    }

    /// With several ranks, a failure that ends the run waits until they next agree.
    #[cold]
    fn fail_in_hook(
        &mut self,
        index: usize,
        hook: Hook,
        halt: Halt,
        services: &mut Services<'_>,
    ) -> Result {
        match self.fail(index, hook.name(), halt, services) {
            Err(error @ Error::Plugin { .. }) if services.agreement.ranks.are_many() => {
                services.agreement.failure = Some(error);
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Disables the plugin if its config says so. Otherwise returns its error.
    #[cold]
    fn fail(
        &mut self,
        index: usize,
        hook: &'static str,
        halt: Halt,
        services: &mut Services<'_>,
    ) -> Result {
        let member = &mut self.members[index];
        let error = halt.blame(&member.name, hook);
        if member.on_error == OnError::Fail || !matches!(error, Error::Plugin { .. }) {
            return Err(error);
        }
        let run = &mut services.storage.folder;
        run.audit(services.agreement.progress.position(), Audit::of_error(&error))?;
        run.reporter.warn(&format!("{error}; training goes on without it"));
        run.is_summary_stale = true;
        member.disabled = Some(error.to_string());
        member.retire();
        restore::roll_back_one(member, services.storage)?;
        self.count_subscriptions();
        Ok(())
    }
}
