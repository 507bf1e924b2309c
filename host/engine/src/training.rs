//! The steps that events are made of. Each passes plain data from one part to the next.

pub mod failure;
mod reloading;
mod requests;

use std::sync::Arc;
use std::time::Instant;

use callbox_core::plugin::{Call, Profile, WeightsOrigin};
use callbox_core::process::Listener;
use callbox_core::{
    Best, Command, Deferred, Halt, Hook, Level, Map, Position, Result, Rollback, Stop, Trainer,
    Value,
};
use callbox_store::checkpoint::{Capture, Checkpoints};
use callbox_store::folder::{Audit, RunFolder, States, Summary};

pub use self::reloading::{find_revoked, prepare_reload, revoke, swap_plugins};
use crate::checkpointer::Checkpointer;
use crate::inbox::Outcome;
use crate::manifest::{self, Records};
use crate::model::{Model, add_metrics};
use crate::outputs::Outputs;
use crate::plugin_info::PluginInfo;
use crate::plugins::{Id, Plugins};
use crate::ranks::{Moment, Ranks};
use crate::resume_check::ResumeCheck;
use crate::schedule::Schedule;
use crate::setup::Setup;
use crate::subscriptions::Subscriptions;
use crate::summary::{Standing, record, summarize};

pub struct Training {
    setup: Arc<Setup>,
    plugins: Plugins,
    outputs: Outputs,
    model: Model,
    ranks: Ranks,
    checkpointer: Checkpointer,
    folder: RunFolder,
    check: ResumeCheck,
    /// `None` once training has begun.
    beginning: Option<Box<Beginning>>,
}

/// What opening leaves for the moment that training begins.
pub struct Beginning {
    /// What was waiting for the ranks' next agreement when the checkpoint was taken.
    pub deferred: Deferred,
    /// The summary of a run whose training had ended, and whose outputs are still as it left them.
    pub ended: Option<Summary>,
}

/// What those who order the steps need to know of the parts.
pub struct Facts<'a> {
    pub subscriptions: &'a Subscriptions,
    pub checkpoints: &'a Checkpoints,
    pub listener: Option<&'a Arc<Listener>>,
    /// Whether the next iteration is the first after a checkpoint or a resume.
    pub wants_loss: bool,
    /// Whether every event of this rank is known to all ranks.
    pub is_alone: bool,
    pub is_resumable: bool,
    pub has_begun: bool,
    /// Whether this launch has yet to change a run whose training had ended, or is a visit.
    pub is_read_only: bool,
}

impl Training {
    pub fn new(
        setup: Arc<Setup>,
        (plugins, outputs): (Plugins, Outputs),
        model: Model,
        checkpointer: Checkpointer,
        folder: RunFolder,
        check: ResumeCheck,
        beginning: Beginning,
    ) -> Self {
        let ranks = Ranks::new(setup.group.clone(), &setup.config);
        let beginning = (!setup.is_visit()).then(|| Box::new(beginning));
        Self { setup, plugins, outputs, model, ranks, checkpointer, folder, check, beginning }
    }

    #[inline(always)]
    pub fn facts(&self) -> Facts<'_> {
        let checkpoints = self.checkpointer.checkpoints();
        Facts {
            subscriptions: self.plugins.subscriptions(),
            checkpoints,
            listener: self.ranks.listener(),
            wants_loss: self.check.wants_loss(checkpoints.last()),
            is_alone: self.ranks.is_alone(),
            is_resumable: self.folder.is_resumable(),
            has_begun: self.beginning.is_none(),
            is_read_only: self.setup.is_visit()
                || self.beginning.as_ref().is_some_and(|it| it.ended.is_some()),
        }
    }

    pub fn best(&self) -> Option<(String, Best)> {
        self.outputs.best()
    }

    /// Begins a call from the trainer, which may have changed the model since its last.
    #[inline]
    pub fn enter(&mut self, schedule: &Schedule) -> Result {
        self.model.note_change();
        if self.checkpointer.can_finish_alone() {
            self.finish_background_write(schedule)
        } else {
            Ok(())
        }
    }

    /// Ends a call from the trainer. Returns whether iterations need only be counted until the next.
    #[inline]
    pub fn leave(&mut self, schedule: &Schedule) -> Result<bool> {
        if self.folder.is_summary_stale() && !self.facts().is_read_only {
            self.write_summary(&Standing::Running, schedule)?;
        }
        if self.plugins.subscriptions().wants(Hook::IterationEnd) {
            return Ok(false);
        }
        let Facts { checkpoints, wants_loss, is_alone, .. } = self.facts();
        Ok(is_alone && !wants_loss && !checkpoints.is_in_flight() && self.beginning.is_none())
    }

    /// Begins training, unless it has begun.
    pub fn begin(&mut self, schedule: &mut Schedule, trainer: &mut dyn Trainer) -> Result {
        let Some(beginning) = &mut self.beginning else { return Ok(()) };
        let active = self.plugins.all().iter().filter(|plugin| plugin.active().is_some());
        self.model.learn_sharding(active.map(|plugin| &**plugin.info()), trainer)?;
        let reopened = beginning.ended.as_ref().map_or(Ok(()), |ended| {
            self.checkpointer.drop_later(&self.folder)?;
            let manifest = self.checkpointer.checkpoints().manifest();
            self.outputs.roll_back(manifest, Some(ended.clone()), &mut self.folder)
        });
        self.setup.group.barrier("reopen", reopened)?;
        let deferred = std::mem::take(&mut beginning.deferred);
        self.beginning = None;
        // Not before now, since a framework may put in a signal handler of its own while it sets up.
        let wants_signals = self.plugins.subscriptions().wants(Hook::Terminate);
        self.ranks.listen(wants_signals, &self.setup, &self.folder)?;

        self.dispatch(&[Call::Plain(Hook::TrainBegin)], &[], None, schedule, trainer)?;
        // An uninterrupted run had no agreement here, so what was waiting then goes on waiting.
        // That holds also if a plugin has just asked again, as `guard` does for a spent budget.
        if deferred.stop.is_some() {
            self.ranks.drop_pending_stop();
        }
        self.agree(Moment::Event("train-begin"), schedule, trainer)?;
        self.ranks.defer(deferred);
        self.agree(Moment::Request, schedule, trainer)
    }

    /// Gives each plugin in turn those of `calls` that are due for it, and carries out its requests.
    /// Returns the metrics that they added. `named` is for an event that has no hook of its own.
    #[inline(always)]
    pub fn dispatch(
        &mut self,
        calls: &[Call<'_>],
        metrics: &[(&str, f64)],
        named: Option<(String, Value)>,
        schedule: &mut Schedule,
        trainer: &mut dyn Trainer,
    ) -> Result<Vec<(String, f64)>> {
        if matches!(calls, [Call::Plain(Hook::IterationEnd)]) && self.facts().wants_loss {
            let checkpoint = self.checkpointer.checkpoints().last();
            self.check.note_first_loss(
                metrics,
                checkpoint,
                schedule.position(),
                &mut self.folder,
            )?;
        }
        self.plugins.begin_event(schedule.progress(), metrics, named);
        let needs_all = |call: &Call<'_>| self.plugins.subscriptions().needs_all_ranks(call.hook());
        let is_joint = calls.iter().all(needs_all) && self.model.begin_orders();
        // Plain loops, since the compiler does not inline iterators with so large a body.
        let mut called = Ok(());
        'plugins: for id in 0..self.plugins.all().len() {
            for &call in calls {
                let hook = call.hook();
                if self.plugins.is_due(id, hook, schedule.progress())
                    && !self.ranks.has_failed()
                    && let Err(halt) = self.call(id, call, schedule, trainer)
                {
                    called = self.fail(id, hook.name(), halt).or_else(|it| self.ranks.fail(it));
                    if called.is_err() {
                        break 'plugins;
                    }
                }
            }
        }
        let added = self.plugins.take_added().unwrap_or_default();
        // The other ranks still stand by, so a plugin may save the model in answer to one of these.
        let called = match self.plugins.take_announcements() {
            Some(events) => called.and_then(|()| self.announce(events, schedule, trainer)),
            None => called,
        };
        if is_joint { self.model.end_orders(called, trainer) } else { called }?;
        Ok(added)
    }

    /// Gives the plugins an evaluation's metrics. It records and returns them, with any that they add.
    pub fn evaluate(
        &mut self,
        calls: &[Call<'_>],
        metrics: &[(&str, f64)],
        schedule: &mut Schedule,
        trainer: &mut dyn Trainer,
    ) -> Result<Map> {
        let position = schedule.position();
        if !metrics.is_empty() {
            self.check.note_evaluation(metrics, position, &mut self.folder);
        }
        let added = self.dispatch(calls, metrics, None, schedule, trainer);
        let mut all = metrics.to_vec();
        all.extend(added.iter().flatten().map(|(name, value)| (name.as_str(), *value)));
        // The evaluation happened, even if a plugin has failed on it.
        let noted =
            if all.is_empty() { Ok(()) } else { self.folder.note_evaluation(position, &all) };
        let all = all.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        let added = added.and_then(|added| noted.map(|()| added))?;
        if self.plugins.subscriptions().may_add_metrics() {
            add_metrics(&self.ranks.share_metrics(added)?, trainer)?;
        }
        Ok(all)
    }

    /// Has the ranks agree, if they do at this moment, and acts on what they had pending.
    pub fn agree(
        &mut self,
        moment: Moment,
        schedule: &mut Schedule,
        trainer: &mut dyn Trainer,
    ) -> Result {
        let Some(moment) = self.ranks.meeting_at(moment, schedule.progress()) else {
            return Ok(());
        };
        // One rank alone comes here too, whenever the summary falls due.
        if self.checkpointer.is_overdue() {
            self.ranks.request_checkpoint();
        }
        let is_writing = self.checkpointer.checkpoints().is_writing();
        let agreed = self.ranks.agree(
            moment,
            schedule.position(),
            schedule.is_past_resume_point(),
            is_writing,
        )?;
        schedule.take_in(&agreed);
        if agreed.unsound_at.is_some() {
            self.plugins.note_weights(WeightsOrigin::Aborted);
        }
        if self.ranks.take_summary_due() {
            self.folder.note_summary_stale();
        }
        // A failed write is no fault of the plugin whose request has brought this about.
        if !agreed.is_writing && moment != Moment::Request {
            self.finish_background_write(schedule)?;
        }
        if agreed.has_loaded_weights {
            self.model.share_weights(trainer)?;
        }
        if let Moment::Interruption(_) = moment {
            // An interruption must not change the step on which these take effect.
            self.ranks.defer(agreed.deferred.clone());
            return Ok(());
        }
        if let Some(rollback) = &agreed.deferred.rollback
            && self.model.roll_back(self.outputs.find(rollback), trainer)?
        {
            let Rollback { plugin, model } = rollback.clone();
            self.folder.audit(schedule.position(), Audit::Rollback { plugin, model })?;
        }
        let stop = agreed.deferred.stop.clone();
        if let Some(stop) = stop.and_then(|stop| schedule.progress_mut().set_stop(stop, false)) {
            let (Stop { plugin, reason, epoch, .. }, unit) = (stop, self.setup.epoch_word());
            let message = format!("[{plugin}] stopping in {unit} {epoch}: {reason}");
            self.setup.reporter.about(plugin, Level::Progress, &message);
        }
        self.model.apply(&agreed.deferred.hyperparameters, trainer)
    }

    /// Takes a checkpoint, unless they are off or the weights prove unsound. It is written in the
    /// background if a plugin has asked for that, unless the caller would only wait for it.
    pub fn checkpoint(
        &mut self,
        caller_waits: bool,
        schedule: &mut Schedule,
        trainer: &mut dyn Trainer,
    ) -> Result {
        if !self.folder.is_resumable() {
            schedule.note_checkpoint();
            return Ok(());
        }
        let began = Instant::now();
        self.finish_background_write(schedule)?;
        // No checkpoint may commit while a rank has a request that it would forget.
        self.agree(Moment::Interruption("checkpoint"), schedule, trainer)?;
        if schedule.why_no_more_checkpoints().is_some() {
            return Ok(());
        }
        let (position, is_sharded) = (schedule.position(), self.model.is_sharded());
        let estimate = || self.model.state_bytes(trainer);
        let in_background =
            !caller_waits && self.checkpointer.choose_background(position, is_sharded, estimate)?;
        let capture = self.capture(in_background, schedule, trainer);
        self.checkpointer.start(capture, in_background, began, &mut self.folder)?;
        schedule.note_checkpoint();
        if in_background {
            return Ok(());
        }
        // After a background checkpoint the summary waits for its usual turn, which saves a write.
        self.folder.note_summary_stale();
        self.upload(false, schedule)
    }

    /// Waits for the checkpoint that is in flight, if one is. Every rank must call it at once.
    pub fn finish_background_write(&mut self, schedule: &Schedule) -> Result {
        if !self.checkpointer.checkpoints().is_in_flight() {
            return Ok(());
        }
        self.checkpointer.finish(schedule.position(), &mut self.folder)?;
        self.upload(false, schedule)
    }

    /// Hands the run folder to any object store, and if `drains` waits until all has arrived.
    pub fn upload(&mut self, drains: bool, schedule: &Schedule) -> Result {
        let mut uploaded = Ok(());
        if self.checkpointer.has_mirror() {
            let written = self.write_summary(&Standing::Running, schedule);
            uploaded = written.and_then(|()| self.checkpointer.upload(drains, &self.folder));
        }
        self.setup.group.barrier("upload", uploaded)
    }

    /// Each plugin's state. A disabled plugin is not asked, and keeps that of its last checkpoint.
    pub fn snapshot(&mut self, schedule: &Schedule) -> Result<States> {
        self.snapshot_of(|_| true, schedule)
    }

    /// Gives the plugins `terminate`, after a checkpoint. Returns whether they have changed anything
    /// on any rank that another checkpoint would hold.
    pub fn tell_of_preemption(
        &mut self,
        schedule: &mut Schedule,
        trainer: &mut dyn Trainer,
    ) -> Result<bool> {
        let changes = |plugins: &Plugins| plugins.all().iter().map(|it| it.changes()).sum::<u64>();
        let before = changes(&self.plugins);
        self.dispatch(&[Call::Plain(Hook::Terminate)], &[], None, schedule, trainer)?;
        self.agree(Moment::Interruption("terminate"), schedule, trainer)?;
        if !self.folder.is_resumable() {
            return Ok(false);
        }
        // A request for a checkpoint in `terminate` is announced, so those that watch events ran too.
        let has_run = |it: &Profile| it.every(Hook::Terminate) > 0 || it.every(Hook::Event) > 0;
        let has_changed = self.snapshot_of(has_run, schedule).map(|states| {
            let saved = self.checkpointer.checkpoints().newest().map(|newest| &newest.states);
            let is_saved = |(name, state)| saved.and_then(|saved| saved.get(name)) == Some(state);
            changes(&self.plugins) != before || !states.iter().all(is_saved)
        });
        Ok(self.setup.group.all_gather("terminated", has_changed)?.contains(&true))
    }

    fn snapshot_of(
        &mut self,
        is_wanted: fn(&Profile) -> bool,
        schedule: &Schedule,
    ) -> Result<States> {
        self.plugins.begin_event(schedule.progress(), &[], None);
        let mut states = States::new();
        for id in 0..self.plugins.all().len() {
            let plugin = Arc::clone(self.plugins.all()[id].info());
            if !is_wanted(&plugin.profile) {
                continue;
            }
            let name = plugin.name();
            let taken = self.plugins.snapshot(id, &mut self.folder).and_then(|state| {
                state.iter().try_for_each(|state| self.outputs.admit_state(name, state))?;
                Ok(state)
            });
            let taken = taken.or_else(|halt| self.fail(id, "snapshot", halt).map(|()| None))?;
            let stored = || self.checkpointer.checkpoints().newest()?.states.get(name).cloned();
            states.extend(taken.or_else(stored).map(|state| (name.into(), state)));
        }
        Ok(states)
    }

    /// Has `carry_out` carry out the next command, given its sender, and answers with the outcome.
    pub fn obey(
        &mut self,
        command: Command,
        position: Position,
        carry_out: impl FnOnce(&mut Self, &str) -> Result<Outcome>,
    ) -> Result {
        let user = self.ranks.sender_of_command()?;
        let outcome = carry_out(self, &user)?;
        if self.setup.group.is_leader() {
            let answer = outcome.clone().unwrap_or_else(|refusal| format!("refused: {refusal}"));
            self.setup.reporter.progress(&format!("`{command}` from {user}: {answer}"));
            self.folder.audit(position, Audit::Command { command, user, answer })?;
        }
        if let Err(error) = self.ranks.answer_command(outcome) {
            self.setup.reporter.warn(&error.to_string());
        }
        Ok(())
    }

    /// After `train-end`: makes the logs durable, and returns the plugins' state. With it comes what
    /// uploads this rank's files, which must outlast rank 0's last upload.
    pub fn conclude(&mut self, schedule: &Schedule) -> Result<(States, Option<Box<dyn Send>>)> {
        let states = self.snapshot(schedule)?;
        self.outputs.sync(&self.folder)?;
        Ok((states, self.checkpointer.take_upload_helper()))
    }

    /// Records how the run stands, and gives up the folder. Returns the plugins' state at the newest
    /// checkpoint too.
    pub fn close(mut self, standing: &Standing, schedule: &Schedule) -> (States, Result) {
        let (position, has_ended) = (schedule.position(), matches!(standing, Standing::Ended(_)));
        self.check.conclude(&mut self.folder);
        // Nobody is given this error, since the run is closing for another reason.
        if let Err(error) = self.checkpointer.finish_or_give_up(position, &mut self.folder) {
            self.setup.reporter.warn(&format!("the last checkpoint is lost: {error}"));
        }
        if has_ended {
            self.outputs.finish_trackers(self.setup.config.tracker_timeout);
        }
        let states = self.plugins.states_at(self.checkpointer.checkpoints().newest());
        let may_write = !self.facts().is_read_only;
        let recorded = if may_write { self.write_summary(standing, schedule) } else { Ok(()) };

        let Self { setup, plugins, outputs, model, ranks, checkpointer, mut folder, .. } = self;
        drop((plugins, outputs, model));
        let may_upload = may_write || setup.is_visit();
        let uploaded =
            recorded.and_then(|()| match may_upload.then(|| checkpointer.close(&folder)) {
                // Nobody would be given this error, since the run is closing for another reason.
                Some(Err(error)) if !has_ended => {
                    setup.reporter.warn(&error.to_string());
                    Ok(())
                }
                closed => closed.unwrap_or(Ok(())),
            });
        ranks.close();
        folder.release();
        (states, uploaded)
    }

    /// Gives the plugins the events that their own requests have brought about.
    #[cold]
    fn announce(
        &mut self,
        events: Vec<(String, Value)>,
        schedule: &mut Schedule,
        trainer: &mut dyn Trainer,
    ) -> Result {
        events.into_iter().try_for_each(|named| {
            self.dispatch(&[Call::Plain(Hook::Event)], &[], Some(named), schedule, trainer)
                .map(drop)
        })
    }

    /// Runs a hook, and then what it asked for.
    #[inline(always)]
    fn call(
        &mut self,
        id: Id,
        call: Call<'_>,
        schedule: &mut Schedule,
        trainer: &mut dyn Trainer,
    ) -> Result<(), Halt> {
        let (plugin, input) = self.plugins.input_for(id);
        self.model.describe(plugin, self.ranks.deferred(), input, trainer)?;
        let answer = |question| self.model.answer(question, trainer);
        let requests = self.plugins.call(id, call, &mut self.folder, answer)?;
        if !requests.is_empty() {
            requests::carry_out(self, id, call.hook(), requests, schedule, trainer)?;
        }
        if self.plugins.all()[id].is_due_a_look(call.hook(), schedule.position().step) {
            self.look_ahead(id, call.hook())?;
        }
        Ok(())
    }

    #[cold]
    fn look_ahead(&mut self, id: Id, hook: Hook) -> Result {
        let on_disk = self.outputs.folder_of(self.plugins.all()[id].info().name()).used();
        let looked = self.plugins.look_ahead(id, hook, on_disk, &mut self.folder);
        looked.or_else(|halt| self.fail(id, "snapshot", halt))
    }

    /// Disables a plugin that has failed, if its config says so, and undoes what it has done since
    /// the newest checkpoint. Otherwise returns its error.
    #[cold]
    fn fail(&mut self, id: Id, function: &'static str, halt: Halt) -> Result {
        let plugin = Arc::clone(self.plugins.all()[id].info());
        self.plugins.disable(id, halt.blame(plugin.name(), function), &mut self.folder)?;
        self.let_go(&plugin)
    }

    /// Frees what a disabled plugin held, and puts its outputs back as they were at the checkpoint.
    fn let_go(&mut self, plugin: &PluginInfo) -> Result {
        self.model.release(plugin);
        let manifest = self.checkpointer.checkpoints().manifest();
        self.outputs.disable(plugin.name(), manifest, &mut self.folder)
    }

    /// Takes this rank's part of a checkpoint: all that may change as training goes on.
    fn capture(
        &mut self,
        in_background: bool,
        schedule: &Schedule,
        trainer: &mut dyn Trainer,
    ) -> Result<Capture> {
        // The plugins come first, since one that fails here has its outputs rolled back.
        let states = self.snapshot(schedule);
        let (states, staging) = self.model.stage(states)?;
        let checkpoints = self.checkpointer.checkpoints();
        let mut model = self.model.capture(staging, in_background, checkpoints, trainer)?;
        self.folder.lease.check()?;
        let outputs = self.outputs.record(&mut model.staging, &self.folder)?;
        let records = Records { deferred: self.ranks.deferred().clone(), states, model, outputs };
        let (plugins, progress) = (self.plugins.all(), schedule.progress());
        manifest::assemble(records, plugins, progress, checkpoints, &self.setup, &mut self.folder)
    }

    fn write_summary(&mut self, standing: &Standing, schedule: &Schedule) -> Result {
        let (parts, verdict) = ((self.plugins.all(), &self.outputs), self.check.verdict());
        let mut summary = summarize(standing, parts, verdict, schedule, &self.setup, &self.folder)?;
        let checkpoints = self.checkpointer.checkpoints();
        // A launch that closes before it has begun has trained nothing with its hyperparameters.
        let is_unused = self.beginning.is_some() && !matches!(standing, Standing::Running);
        if let Some(manifest) = checkpoints.manifest().filter(|_| is_unused) {
            summary.hyperparameters = Some(manifest.identity.hyperparameters.clone());
        }
        record(standing, &summary, schedule.unsound_at(), checkpoints, &mut self.folder)
    }
}
