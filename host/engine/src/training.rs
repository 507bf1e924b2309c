//! The steps that events are made of. Each passes plain data from one part to the next.

use std::sync::Arc;
use std::time::Instant;

use callbox_core::config::{Grant, missing_grant};
use callbox_core::plugin::{Call, FileRequest, ModelRequest, Request, WeightsOrigin};
use callbox_core::process::Listener;
use callbox_core::{
    Best, Command, Decision, Deferred, Error, Failure, Halt, Hook, Map, Position, Result, Rollback,
    Stop, Tensor, Trainer, Value,
};
use callbox_store::checkpoint::{Backups, Capture, Checkpoints};
use callbox_store::folder::{Audit, RunFolder, States, Summary};
use callbox_store::outputs::Contents;

use crate::checkpointer::Checkpointer;
use crate::inbox::Outcome;
use crate::manifest::{self, Records};
use crate::model::{Model, add_metrics};
use crate::outputs::Outputs;
use crate::plugin_info::PluginInfo;
use crate::plugins::{Id, Plugins};
use crate::ranks::{Moment, Ranks};
use crate::reload::Reload;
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
    /// Whether this launch has yet to change a run whose training had ended.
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
        let beginning = Some(Box::new(beginning));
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
            is_read_only: self.beginning.as_ref().is_some_and(|it| it.ended.is_some()),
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
            self.setup
                .reporter
                .progress(&format!("[{plugin}] stopping in {unit} {epoch}: {reason}"));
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
        let in_background =
            !caller_waits && self.checkpointer.checkpoints().backups().in_background;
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
        self.plugins.begin_event(schedule.progress(), &[], None);
        let mut states = States::new();
        for id in 0..self.plugins.all().len() {
            let taken = self.plugins.snapshot(id, &mut self.folder);
            let taken = taken.or_else(|halt| self.fail(id, "snapshot", halt).map(|()| None))?;
            let name = self.plugins.all()[id].info().name();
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

    /// Starts the plugins of today's config, and has those that differ begin, as a resume would. It
    /// changes nothing in the run, and their requests wait for [`Self::swap_plugins`].
    pub fn prepare_reload(
        &mut self,
        states: &States,
        schedule: &Schedule,
        trainer: &mut dyn Trainer,
    ) -> Result<Reload> {
        let (progress, checkpoints) = (schedule.progress(), self.checkpointer.checkpoints());
        let reload =
            Reload::plan(self.plugins.all(), checkpoints, progress, &self.setup, &self.folder)?;
        reload.begin(states, progress, |plugins, id| {
            let (plugin, input) = plugins.input_for(id);
            self.model.describe(plugin, self.ranks.deferred(), input, trainer)?;
            let answer = |question| self.model.answer(question, trainer);
            plugins.call(id, Call::Plain(Hook::TrainBegin), &mut self.folder, answer)
        })
    }

    pub fn swap_plugins(
        &mut self,
        reload: Reload,
        backups: Backups,
        schedule: &mut Schedule,
        trainer: &mut dyn Trainer,
    ) -> Result {
        self.checkpointer.set_backups(backups);
        self.folder.note_summary_stale();
        let (next, begun) = reload.into_plugins();
        let removed = self.plugins.replace(next, |id| begun.contains_key(&id));
        removed.iter().for_each(|plugin| self.model.release(plugin.info()));
        self.plugins.begin_event(schedule.progress(), &[], None);
        let swapped = self.outputs.follow(self.plugins.infos()).and_then(|()| {
            begun.into_iter().try_for_each(|(id, requests)| {
                self.plugins.get_mut(id).audit_load(&mut self.folder, schedule.position())?;
                let hook = Hook::TrainBegin;
                let Err(halt) = self.carry_out(id, hook, requests, schedule, trainer) else {
                    return Ok(());
                };
                self.fail(id, hook.name(), halt).or_else(|error| self.ranks.fail(error))
            })
        });
        // This calls no hook, but announces the pictures and texts that they have shown.
        let announced = swapped.and_then(|()| self.dispatch(&[], &[], None, schedule, trainer));
        self.setup.group.barrier("reload done", announced)?;
        self.plugins.share_subscriptions(&self.setup.group)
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
        let uploaded =
            recorded.and_then(|()| match may_write.then(|| checkpointer.close(&folder)) {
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
        if requests.is_empty() {
            return Ok(());
        }
        self.carry_out(id, call.hook(), requests, schedule, trainer)
    }

    /// A request that fails drops the later ones, so a failed save never leads to a delete.
    #[inline(never)]
    fn carry_out(
        &mut self,
        id: Id,
        hook: Hook,
        requests: Vec<Request>,
        schedule: &mut Schedule,
        trainer: &mut dyn Trainer,
    ) -> Result<(), Halt> {
        let (plugin, position) = (Arc::clone(self.plugins.all()[id].info()), schedule.position());
        for request in requests {
            if missing_grant(plugin.profile.declared.granted, request.grants()).is_some() {
                return Err(Halt::fault(format!("it asked to {request} without the grant")));
            }
            self.plugins.get_mut(id).audit_request(&request, &mut self.folder, position)?;
            let routed = self.route((id, &plugin), hook, &request, schedule, trainer);
            routed.map_err(|halt| blame_request(halt, &request, &self.folder))?;
            if let Some(observe) = &self.setup.options.observe
                && !matches!(request, Request::ReportBest(_))
            {
                observe(Decision::new(plugin.name(), request.to_string(), position));
            }
            self.plugins.get_mut(id).recycle(request);
        }
        Ok(())
    }

    /// Hands a request to the parts that it is for.
    fn route(
        &mut self,
        (id, plugin): (Id, &PluginInfo),
        hook: Hook,
        request: &Request,
        schedule: &mut Schedule,
        trainer: &mut dyn Trainer,
    ) -> Result<(), Halt> {
        let Self { setup, plugins, outputs, model, ranks, checkpointer, folder, .. } = self;
        let (name, position) = (plugin.name(), schedule.position());
        if model.must_share_weights_after(request) {
            ranks.request_new_weights(hook)?;
        }
        match request {
            Request::Stop(reason) => ranks.request_stop(Stop::new(name, reason, position), false),
            Request::Abort(reason) => {
                plugins.note_weights(WeightsOrigin::Aborted);
                ranks.request_stop(Stop::new(name, reason, position), true);
            }
            Request::Checkpoint if folder.is_resumable() => {
                ranks.request_checkpoint();
                // A plugin that answered the announcement with a request would never come to an end.
                if hook != Hook::Event {
                    plugins.announce_checkpoint();
                }
            }
            Request::Checkpoint => {
                return Err(
                    Error::Usage("checkpoints are off; add the `backup` plugin".into()).into()
                );
            }
            Request::Set(key, value) => {
                let pending = &ranks.deferred().hyperparameters;
                ranks.request_hyperparameters(model.plan_setting(key, value, pending)?);
            }
            Request::SetTrainable(weights, is_trainable) => {
                let pending = &ranks.deferred().hyperparameters;
                let change = model.plan_freezing(weights, *is_trainable, pending, trainer)?;
                ranks.request_hyperparameters(change);
            }
            Request::SetWeights(arrays) => model.set_weights(arrays, trainer)?,
            Request::Hold => model.hold(plugin, trainer)?,
            Request::Restore => {
                let held = || checkpointer.checkpoints().held_folder(name, &setup.reporter);
                model.restore(name, held, trainer)?;
            }
            Request::File(file, request) => outputs.folder_of(name).apply(file, request, folder)?,
            Request::Model(entry, request @ ModelRequest::RollBack) => {
                outputs.folder_of(name).find_model(entry, request)?;
                ranks.request_rollback(Rollback { plugin: name.into(), model: entry.clone() });
            }
            Request::Model(entry, request) => {
                folder.lease.check()?;
                let own = outputs.folder_of(name);
                let path = own.find_model(entry, request)?;
                let staged = model.serve(entry, request, &path, trainer)?;
                let contents = own.apply_to_model(entry, request, staged, position, folder)?;
                if let Some(form) = request.form() {
                    if contents == Some(Contents::TrainersOnly) {
                        model.note_copy(form, path);
                    }
                    let saved = Audit::Model { plugin: name.into(), name: entry.clone(), form };
                    plugins.get_mut(id).audit(saved, folder, position)?;
                }
            }
            Request::Track(call, values) => {
                outputs.track(plugin, (*call, values), position, folder, setup)?
            }
            Request::ReportBest(best) => outputs.report_best(name, best.as_ref(), position)?,
            Request::Metric(metric, value) => {
                plugins.add_metric(id, hook, (metric, *value), &setup.reporter)?
            }
            Request::Show(label, media) => {
                plugins.show(label, media)?;
                if plugin.has(Grant::Files) {
                    let (file, contents) = media.file(label, position).map_err(Error::Usage)?;
                    outputs.folder_of(name).apply(
                        &file,
                        &FileRequest::Publish(contents),
                        folder,
                    )?;
                }
            }
            Request::Collect { name: collection, rows, is_expected } => {
                let warn = is_expected.then_some(&setup.reporter);
                let tensors = model.collect(name, (collection, *rows), warn, trainer)?;
                for group in tensors.chunk_by(go_together) {
                    self.call(id, Call::Tensors(group), schedule, trainer)?;
                }
            }
        }
        if request.changes_weights() {
            self.plugins.note_weights(WeightsOrigin::Plugin);
        }
        Ok(self.agree(Moment::Request, schedule, trainer)?)
    }

    /// Disables a plugin that has failed, if its config says so, and undoes what it has done since
    /// the newest checkpoint. Otherwise returns its error.
    #[cold]
    fn fail(&mut self, id: Id, function: &'static str, halt: Halt) -> Result {
        let plugin = Arc::clone(self.plugins.all()[id].info());
        self.plugins.disable(id, halt.blame(plugin.name(), function), &mut self.folder)?;
        self.model.release(&plugin);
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

/// Makes the host's error in carrying out a request the plugin's failure.
fn blame_request(halt: Halt, request: &Request, folder: &RunFolder) -> Halt {
    match halt {
        // These end the run, whichever plugin happened to meet them.
        Halt::Host(Error::Interrupted | Error::InUse(_)) | Halt::Plugin(_) => halt,
        Halt::Host(error) => match folder.lease.check() {
            Ok(()) => {
                Failure::Request { request: request.to_string(), source: error.into() }.into()
            }
            Err(taken_over) => taken_over.into(),
        },
    }
}

/// Large tensors go one at a time, so that a plugin need not hold a whole model.
fn go_together(a: &Tensor, b: &Tensor) -> bool {
    a.values.count().max(b.values.count()) <= Some(1 << 16)
}
