//! Carries out what a hook has asked for, by handing each request to the parts that it is for.

use std::sync::Arc;

use callbox_core::config::{Grant, missing_grant};
use callbox_core::plugin::{Call, FileRequest, ModelRequest, Request, WeightsOrigin};
use callbox_core::{Decision, Error, Failure, Halt, Hook, Result, Rollback, Stop, Tensor, Trainer};
use callbox_store::folder::{Audit, RunFolder};
use callbox_store::outputs::Contents;

use super::Training;
use crate::plugin_info::PluginInfo;
use crate::plugins::Id;
use crate::ranks::Moment;
use crate::schedule::Schedule;
use crate::visit;

/// A request that fails drops the later ones, so a failed save never leads to a delete.
#[inline(never)]
pub fn carry_out(
    training: &mut Training,
    id: Id,
    hook: Hook,
    requests: Vec<Request>,
    schedule: &mut Schedule,
    trainer: &mut dyn Trainer,
) -> Result<(), Halt> {
    let (plugin, position) = (Arc::clone(training.plugins.all()[id].info()), schedule.position());
    for request in requests {
        if missing_grant(plugin.profile.declared.granted, request.grants()).is_some() {
            return Err(Halt::fault(format!("it asked to {request} without the grant")));
        }
        training.plugins.get_mut(id).audit_request(&request, &mut training.folder, position)?;
        let routed = route(training, (id, &plugin), hook, &request, schedule, trainer);
        routed.map_err(|halt| blame_request(halt, &request, &training.folder))?;
        if let Some(observe) = &training.setup.options.observe
            && !matches!(request, Request::ReportBest(_))
        {
            observe(Decision::new(plugin.name(), request.to_string(), position));
        }
        training.plugins.get_mut(id).recycle(request);
    }
    Ok(())
}

fn route(
    training: &mut Training,
    (id, plugin): (Id, &PluginInfo),
    hook: Hook,
    request: &Request,
    schedule: &mut Schedule,
    trainer: &mut dyn Trainer,
) -> Result<(), Halt> {
    let Training { setup, plugins, outputs, model, ranks, checkpointer, folder, .. } = training;
    let (name, position) = (plugin.name(), schedule.position());
    if setup.is_visit() && visit::needs_training(request) {
        let warning = format!("[{name}] it asked to {request}, which is done only during training");
        setup.reporter.warn(&warning);
        return Ok(());
    }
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
            return Err(Error::Usage("checkpoints are off; add the `backup` plugin".into()).into());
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
            let bytes = plugins.bytes_for_metric(metric, hook);
            outputs.folder_of(name).charge_elsewhere(|it| it.added += bytes)?;
            plugins.add_metric(id, hook, (metric, *value), &setup.reporter)?
        }
        Request::Show(label, media) => {
            let bytes = plugins.bytes_for_media(label, media);
            outputs.folder_of(name).charge_elsewhere(|it| it.added += bytes)?;
            plugins.show(label, media)?;
            if plugin.has(Grant::Files) {
                let (file, contents) = media.file(label, position).map_err(Error::Usage)?;
                outputs.folder_of(name).apply(&file, &FileRequest::Publish(contents), folder)?;
            }
        }
        Request::Collect { name: collection, rows, is_expected } => {
            let warn = is_expected.then_some(&setup.reporter);
            let tensors = model.collect(name, (collection, *rows), warn, trainer)?;
            for group in tensors.chunk_by(go_together) {
                training.call(id, Call::Tensors(group), schedule, trainer)?;
            }
        }
    }
    if request.changes_weights() {
        training.plugins.note_weights(WeightsOrigin::Plugin);
    }
    Ok(training.agree(Moment::Request, schedule, trainer)?)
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
