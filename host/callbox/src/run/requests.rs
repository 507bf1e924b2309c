//! Carries out what a plugin's hook has asked for.

use super::Services;
use super::member::Member;
use crate::config::Grant;
use crate::effects::{Shapes, Workshop};
use crate::folder::Audit;
use crate::model::Halt;
use crate::plugin::{Call, FileRequest, Input, ModelRequest, Request, check_metric};
use crate::trainer::TrainerResult;
use crate::{Decision, Error, Failure, Form, Hook, Position, Result, Stop, Tensor, printable};

/// How many missing collections are warned of, for one plugin.
const MAX_MISSED: usize = 64;

impl Member {
    pub(super) fn carry_out(
        &mut self,
        hook: Hook,
        request: Request,
        input: &mut Box<Input>,
        services: &mut Services<'_>,
    ) -> Result<(), Halt> {
        let position = input.position;
        if !self.has(request.grant()) {
            return Err(Halt::fault(format!("it asked to {request} without the grant")));
        }
        self.auditor.request(&mut services.storage.folder, position, &request)?;
        self.apply(hook, &request, input, services).map_err(|halt| match halt {
            // These end the run, whichever plugin happened to meet them.
            Halt::Host(Error::Interrupted | Error::InUse(_)) | Halt::Plugin(_) => halt,
            Halt::Host(error) => match services.storage.folder.lease.check() {
                Ok(()) => {
                    Failure::Request { request: request.to_string(), source: error.into() }.into()
                }
                Err(taken_over) => taken_over.into(),
            },
        })?;
        if let Some(observe) = &services.setup.options.observe {
            let Position { epoch, step, .. } = position;
            observe(Decision {
                plugin: self.name.clone(),
                epoch,
                step,
                request: request.to_string(),
            });
        }
        if let Some(instance) = &mut self.instance {
            instance.output().recycle(request);
        }
        Ok(())
    }

    fn apply(
        &mut self,
        hook: Hook,
        request: &Request,
        input: &mut Box<Input>,
        services: &mut Services<'_>,
    ) -> Result<(), Halt> {
        let Services { setup, agreement, storage, trainer } = services;
        let (run, saver, position) = (&mut storage.folder, &mut storage.saver, input.position);
        // The ranks of a sharded trainer all carry out such a request at once.
        if request.changes_weights() && agreement.ranks.are_many() && !saver.is_sharded() {
            if !hook.is_followed_by_agreement() {
                let problem = "the other ranks cannot follow from an iteration or data hook";
                return Err(Error::Usage(problem.into()).into());
            }
            agreement.pending.has_loaded_weights = true;
        }
        match request {
            Request::Stop(reason) | Request::Abort(reason) => {
                let Position { epoch, step, .. } = position;
                let stop = Stop { plugin: self.name.clone(), reason: reason.clone(), epoch, step };
                agreement.request(*trainer, |pending| {
                    pending.deferred.stop.get_or_insert(stop);
                    if matches!(request, Request::Abort(_)) {
                        pending.unsound_at.get_or_insert(step);
                    }
                })?;
            }
            Request::Checkpoint if run.journal.is_none() => {
                return Err(
                    Error::Usage("checkpoints are off; add the `backup` plugin".into()).into()
                );
            }
            Request::Checkpoint => {
                agreement.request(*trainer, |pending| pending.checkpoint = true)?
            }
            Request::Set(name, value) => {
                agreement
                    .overrides
                    .check_room(name, &agreement.pending.deferred.hyperparameters)?;
                saver.note_change();
                agreement.request(*trainer, |pending| {
                    pending.deferred.hyperparameters.insert(name.clone(), value.clone());
                })?;
            }
            Request::File(name, request) => self.outputs.apply(run, name, request)?,
            Request::Model(name, request) => {
                let shop = Workshop {
                    run,
                    outputs: &mut self.outputs,
                    saver,
                    trainer: *trainer,
                    position,
                };
                self.models.apply(name, request, shop)?;
                let saved = match *request {
                    ModelRequest::Save(form) | ModelRequest::SaveFile(form) => Some(form),
                    ModelRequest::SaveAs { .. } => Some(Form::Serving),
                    _ => None,
                };
                if let Some(form) = saved {
                    let event =
                        Audit::Model { plugin: self.name.clone(), name: name.clone(), form };
                    self.auditor.note(run, position, event)?;
                }
            }
            Request::Hold => self.held.hold(run, saver, &self.limits, *trainer)?,
            Request::Restore => {
                self.held.restore(&self.name, run, &mut storage.checkpoints, saver, *trainer)?;
            }
            Request::Collect { name, rows, is_expected } => {
                let tensors = saver.collect(name, *rows, *trainer)?;
                if tensors.is_none()
                    && *is_expected
                    && self.missed.len() < MAX_MISSED
                    && self.missed.insert(name.clone())
                {
                    run.reporter.warn(&format!(
                        "plugin `{}` asked for the collection `{}`, which this trainer does not have",
                        self.name, printable(name)
                    ));
                }
                self.deliver(&tensors.unwrap_or_default(), input, services)?;
            }
            Request::Metric(name, value) => {
                check_metric(name, hook, input).map_err(Error::Usage)?;
                input.metrics.push(name, *value);
                self.additions.metrics.push((name.clone(), *value));
            }
            Request::Show(name, media) => {
                media.check(input).map_err(Error::Usage)?;
                if self.has(Grant::Files) {
                    let (file, contents) = media.file(name, position).map_err(Error::Usage)?;
                    self.outputs.apply(run, &file, &FileRequest::Publish(contents))?;
                }
                self.additions.events.push(media.event(name));
            }
            Request::SetWeights(arrays) => {
                saver.check_whole()?;
                Shapes::of(*trainer)?.check_arrays(arrays)?;
                saver.note_change();
                trainer.set_weights(arrays).required("set_weights")?;
            }
            Request::SetTrainable(names, is_trainable) => {
                Shapes::of(*trainer)?.check_names(names)?;
                saver.note_change();
                let pending = &mut agreement.pending.deferred.hyperparameters;
                agreement.overrides.add_trainable(names, *is_trainable, pending);
                agreement.request(*trainer, |_| {})?;
            }
            Request::Track(call, values) => {
                self.tracker.apply(run, position, call.name(), values, &setup.options)?
            }
        }
        Ok(())
    }

    /// Large tensors go one at a time, so that a plugin need not hold a whole model.
    fn deliver(
        &mut self,
        tensors: &[Tensor],
        input: &mut Box<Input>,
        services: &mut Services<'_>,
    ) -> Result<(), Halt> {
        // The `tensors` hook has no metrics, and later plugins still need this event's.
        let metrics = std::mem::take(&mut input.metrics);
        let mut groups = tensors.chunk_by(|a, b| a.values.len().max(b.values.len()) <= 1 << 16);
        let delivered = groups.try_for_each(|group| {
            let group = group.iter().map(Tensor::flatten).collect::<Result<Vec<_>>>()?;
            self.call(Call::Tensors(&group), input, services)
        });
        input.metrics = metrics;
        delivered
    }
}
