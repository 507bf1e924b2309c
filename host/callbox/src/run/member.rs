//! One plugin of a run: its instance, and the effects that are its own.

use std::collections::BTreeSet;

use super::Services;
use super::plugins::Additions;
use super::questions::{Desk, Questions};
use crate::checkpoint::Capture;
use crate::config::{Grant, Limits, OnError, PluginConfig};
use crate::effects::{Auditor, HeldWeights, Outputs, SavedModels, TrackerCalls};
use crate::folder::{Audit, PluginRecord, PluginSummary, RunFolder};
use crate::model::Halt;
use crate::plugin::{Call, Input, Instance, Note, Source, fingerprint};
use crate::storage::Folder;
use crate::{Hook, Options, Policy, Position, Result, Usage};

pub struct Member {
    pub name: String,
    /// Its `use`, as it was typed.
    pub typed_source: String,
    pub source: Source,
    pub digest: String,
    pub fingerprint: String,
    pub on_error: OnError,
    pub every_rank: bool,
    pub limits: Limits,
    /// `None` once it is disabled or the run is closed.
    pub instance: Option<Instance>,
    /// Why it was disabled, if it was.
    pub disabled: Option<String>,
    /// What it cost before its present instance.
    pub earlier_usage: Usage,
    pub outputs: Outputs,
    pub models: SavedModels,
    pub held: HeldWeights,
    pub tracker: TrackerCalls,
    /// What it has added in its last hook, until the other plugins have been given it.
    pub(super) additions: Additions,
    /// The collections that it has asked for in vain.
    pub(super) missed: BTreeSet<String>,
    pub(super) questions: Questions,
    pub(super) auditor: Auditor,
}

impl Member {
    pub fn start(
        config: &PluginConfig,
        folder: Folder,
        policy: &Policy,
        options: &Options,
    ) -> Result<Self> {
        let instance = Instance::start(config, Some(folder.clone()), policy, options)?;
        let limits = instance.limits;
        Ok(Self {
            name: config.name.clone(),
            typed_source: config.source.clone(),
            source: instance.source.clone(),
            digest: instance.digest.clone(),
            fingerprint: fingerprint(&instance, &config.settings),
            on_error: config.sandbox.on_error,
            every_rank: config.sandbox.every_rank,
            limits,
            additions: Additions::default(),
            missed: BTreeSet::new(),
            questions: Questions::new(config, &instance),
            instance: Some(instance),
            disabled: None,
            earlier_usage: Usage::default(),
            outputs: Outputs::new(folder, limits),
            models: SavedModels::new(limits),
            held: HeldWeights::default(),
            tracker: TrackerCalls::new(config, limits),
            auditor: Auditor::new(&config.name, &limits),
        })
    }

    pub fn folder(&self) -> &Folder {
        &self.outputs.folder
    }

    /// How often it wants a hook. 0 is never.
    #[inline]
    pub fn every(&self, hook: Hook) -> u64 {
        self.instance.as_ref().map_or(0, |instance| instance.every(hook))
    }

    pub fn has(&self, grant: Grant) -> bool {
        self.instance.as_ref().is_some_and(|instance| instance.has(grant))
    }

    pub fn watches(&self, event: &str) -> bool {
        self.instance.as_ref().is_some_and(|instance| instance.declared.events.contains(event))
    }

    /// Whether it can put anything in its folder.
    pub fn can_write(&self) -> bool {
        self.has(Grant::Files) || self.has(Grant::Models)
    }

    /// Whether it can change what the trainer computes.
    pub fn can_steer(&self) -> bool {
        [Grant::Hyperparameters, Grant::Models, Grant::Weights, Grant::Calls]
            .into_iter()
            .any(|grant| self.has(grant))
    }

    pub fn checkpoints_on_iterations(&self) -> bool {
        self.has(Grant::Checkpoints) && self.every(Hook::IterationEnd) > 0
    }

    /// Runs a hook, and then what it asked for.
    #[inline]
    pub(super) fn call(
        &mut self,
        call: Call<'_>,
        input: &mut Box<Input>,
        services: &mut Services<'_>,
    ) -> Result<(), Halt> {
        let Some(instance) = &mut self.instance else { return Ok(()) };
        input.is_holding = self.held.is_holding();
        if instance.has(Grant::Hyperparameters) {
            let (agreement, view) = (&*services.agreement, &mut input.hyperparameters);
            let pending = &agreement.pending.deferred.hyperparameters;
            agreement.overrides.read(
                &instance.declared.watched,
                pending,
                services.trainer,
                view,
            )?;
        }
        let mut desk = Desk::new(&self.questions, &mut self.auditor, input.position, services);
        let result = instance.call(call, input, &mut desk);
        if instance.output().is_empty() {
            return result;
        }
        self.follow_up(call.hook(), result, input, services)
    }

    /// Passes on what a hook said, and if it succeeded carries out what it asked for.
    pub(super) fn follow_up(
        &mut self,
        hook: Hook,
        result: Result<(), Halt>,
        input: &mut Box<Input>,
        services: &mut Services<'_>,
    ) -> Result<(), Halt> {
        let Some(instance) = &mut self.instance else { return result };
        let requests = std::mem::take(&mut instance.output().requests);
        self.pass_on_notes(&mut services.storage.folder, input.position)?;
        result?;
        // A request that fails drops the later ones, so a failed save never leads to a delete.
        requests.into_iter().try_for_each(|request| self.carry_out(hook, request, input, services))
    }

    pub fn pass_on_notes(&mut self, run: &mut RunFolder, position: Position) -> Result {
        let Some(instance) = &mut self.instance else { return Ok(()) };
        for note in std::mem::take(&mut instance.output().notes) {
            match note {
                Note::Message(level, message) => (run.reporter.report)(level, &message),
                Note::Denial(denied) => {
                    run.audit(position, Audit::Denial { plugin: self.name.clone(), denied })?;
                }
            }
        }
        Ok(())
    }

    pub fn audit_load(&mut self, run: &mut RunFolder, position: Position) -> Result {
        let event = Audit::Load {
            plugin: self.name.clone(),
            source: self.typed_source.clone(),
            sha256: self.digest.clone(),
            grants: self.instance.as_ref().map(|instance| instance.declared.granted.names()),
            isolated: self.instance.as_ref().is_some_and(Instance::is_isolated),
        };
        run.audit(position, event)?;
        self.pass_on_notes(run, position)
    }

    /// What a checkpoint is to say of it. Its held weights go into the capture.
    pub(super) fn record(
        &mut self,
        capture: &mut Capture,
        services: &mut Services<'_>,
    ) -> Result<PluginRecord> {
        let storage = &mut *services.storage;
        if self.has(Grant::Checkpoints) {
            capture.limit_by(&self.name, self.limits);
        }
        self.tracker.sync()?;
        Ok(PluginRecord {
            fingerprint: self.fingerprint.clone(),
            source: Some(self.typed_source.clone()),
            folder: self.folder().stored(storage.folder.layout.dir()),
            logs: self.outputs.mark_logs(&mut capture.logs)?,
            files: Some(self.outputs.record()),
            models: self.models.record(),
            held: self.held.record(
                &self.name,
                capture,
                &storage.checkpoints,
                &mut storage.saver,
                services.trainer,
            )?,
            disabled: self.disabled.clone(),
        })
    }

    pub fn summary(&self, run: &RunFolder) -> PluginSummary {
        PluginSummary {
            source: self.typed_source.clone(),
            sha256: self.digest.clone(),
            folder: self.folder().stored(run.layout.dir()),
            models: self.models.record(),
            ends: Default::default(),
            disabled: self.disabled.clone(),
            usage: self.usage(),
        }
    }

    /// Whether a plugin that was started from today's config would do as this one does.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let sandbox = |member: &Self| {
            let instance = member.instance.as_ref()?;
            Some((instance.declared.granted, instance.is_isolated()))
        };
        (&self.fingerprint, self.folder(), self.limits)
            == (&other.fingerprint, other.folder(), other.limits)
            && (self.on_error, self.every_rank) == (other.on_error, other.every_rank)
            && (self.disabled.is_some() || sandbox(self) == sandbox(other))
    }

    /// Hands its outputs, models and weights to a new version of itself.
    pub fn succeeded_by(mut self, mut new: Self) -> Self {
        self.outputs.set_limits(new.limits);
        self.models.limits = new.limits;
        new.tracker.go_on_from(&mut self.tracker);
        let earlier_usage = self.usage();
        let Self { outputs, models, held, auditor, .. } = self;
        Self { outputs, models, held, auditor, earlier_usage, ..new }
    }

    /// Frees its memory, weights and files.
    pub fn retire(&mut self) {
        self.earlier_usage = self.usage();
        self.instance = None;
        self.held = HeldWeights::default();
        self.tracker.close();
        self.outputs.close();
    }

    fn usage(&self) -> Usage {
        let (busy, memory) = self.instance.as_ref().map(Instance::usage).unwrap_or_default();
        let Usage { seconds, peak_memory } = self.earlier_usage;
        Usage { seconds: seconds + busy.as_secs_f64(), peak_memory: peak_memory.max(memory) }
    }
}
