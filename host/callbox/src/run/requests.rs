//! Carries out what a hook asked for.

use serde_json::json;

use super::{Host, Plugin};
use crate::error::Halt;
use crate::event::Metrics;
use crate::request::{ModelRequest, Request};
use crate::sandbox::{Call, Note};
use crate::trainer::TrainerResult;
use crate::{Decision, Error, Failure, Hook, Map, Position, Result, Stop, Tensor, Trainer, Value};

/// Each is written into every checkpoint.
const MAX_OVERRIDES: usize = 256;

impl Host {
    /// A request that fails drops the later ones, so a failed save never leads to a delete.
    pub(super) fn carry_out_all(
        &mut self,
        plugin: &mut Plugin,
        hook: Hook,
        requests: Vec<Request>,
        trainer: &mut dyn Trainer,
    ) -> Result<(), Halt> {
        let Position { epoch, step, .. } = self.position;
        for request in requests {
            self.audit.requested(plugin, &request, self.position)?;
            self.carry_out(plugin, hook, &request, trainer).map_err(|halt| match halt {
                // These end the run, whichever plugin happened to meet them.
                Halt::Host(Error::Interrupted | Error::InUse(_)) | Halt::Plugin(_) => halt,
                Halt::Host(error) => match self.disk.lease.check() {
                    Ok(()) => {
                        Failure::Request { request: request.to_string(), source: error.into() }
                            .into()
                    }
                    Err(taken_over) => taken_over.into(),
                },
            })?;
            if let Some(observe) = &self.options.observe {
                observe(Decision {
                    plugin: plugin.name.clone(),
                    epoch,
                    step,
                    request: request.to_string(),
                });
            }
            if let Some(guest) = &mut plugin.guest {
                guest.context_mut().holding = plugin.shelf.held.is_some();
                guest.context_mut().recycle(request);
            }
        }
        Ok(())
    }

    pub(super) fn pass_on_notes(&mut self, plugin: &mut Plugin) -> Result {
        for note in
            plugin.guest.iter_mut().flat_map(|guest| std::mem::take(&mut guest.context_mut().notes))
        {
            match note {
                Note::Message(level, message) => (self.options.report)(level, &message),
                Note::Denial(what) => self.audit.note(
                    "denial",
                    self.position,
                    json!({ "plugin": plugin.name, "denied": what }),
                )?,
            }
        }
        Ok(())
    }

    fn carry_out(
        &mut self,
        plugin: &mut Plugin,
        hook: Hook,
        request: &Request,
        trainer: &mut dyn Trainer,
    ) -> Result<(), Halt> {
        let is_shared = self.peers.are_many();
        if is_shared && matches!(request, Request::Restore | Request::Model(_, ModelRequest::Load))
        {
            use Hook::{IterationBegin, IterationEnd, Records, Tensors};
            if matches!(hook, IterationBegin | IterationEnd | Records | Tensors) {
                let problem = "the other ranks cannot follow from an iteration or data hook";
                return Err(Error::Usage(problem.into()).into());
            }
            self.wishes.weights = true;
        }
        match request {
            Request::Stop(reason) => {
                let Position { epoch, step, .. } = self.position;
                let stop =
                    Stop { plugin: plugin.name.clone(), reason: reason.clone(), epoch, step };
                if is_shared {
                    self.wishes.stop.get_or_insert(stop);
                } else {
                    self.note_stop(stop);
                }
            }
            Request::Checkpoint if self.disk.journal.is_none() => {
                return Err(
                    Error::Usage("checkpoints are off; add the `backup` plugin".into()).into()
                );
            }
            Request::Checkpoint if is_shared => self.wishes.checkpoint = true,
            Request::Checkpoint => self.wants_checkpoint = true,
            Request::File(name, request) => {
                plugin.outputs.carry_out(&mut self.disk, name, request)?
            }
            Request::Model(name, request) => self.act_on_model(plugin, name, request, trainer)?,
            Request::Hold => self.hold(plugin, trainer)?,
            Request::Restore => self.restore_held(plugin, trainer)?,
            Request::Set(name, value) if is_shared => {
                check_room(&self.wishes.hyperparameters, name)?;
                self.wishes.hyperparameters.insert(name.clone(), value.clone());
            }
            Request::Set(name, value) => self.set(name, value, trainer)?,
            Request::Collect(name, rows) => {
                let tensors = trainer.collect(name, *rows).optional("collect")?.unwrap_or_default();
                for group in in_groups(&tensors) {
                    let group = group.iter().map(Tensor::flatten).collect::<Result<Vec<_>>>()?;
                    self.call(plugin, Call::Tensors(&group), &mut Metrics::default(), trainer)?;
                }
            }
            Request::Track(call, values) => self.track(plugin, call, values)?,
        }
        Ok(())
    }

    pub(super) fn note_stop(&mut self, stop: Stop) {
        if self.stop.is_none() {
            let unit = if self.options.boosting { "round" } else { "epoch" };
            let Stop { plugin, reason, epoch, .. } = self.stop.insert(stop);
            self.options.progress(&format!("[{plugin}] stopping in {unit} {epoch}: {reason}"));
        }
    }

    pub(super) fn set(&mut self, name: &str, value: &Value, trainer: &mut dyn Trainer) -> Result {
        check_room(&self.overrides, name)?;
        self.weights.note_change();
        trainer.set(name, value).required("set")?;
        self.overrides.insert(name.into(), value.clone());
        Ok(())
    }
}

fn check_room(overrides: &Map, name: &str) -> Result {
    if overrides.len() >= MAX_OVERRIDES && !overrides.contains_key(name) {
        return Err(Error::Usage(format!("at most {MAX_OVERRIDES} hyperparameters can be set")));
    }
    Ok(())
}

/// Large tensors go one at a time, so that a plugin need not hold a whole model.
fn in_groups(tensors: &[Tensor]) -> impl Iterator<Item = &[Tensor]> {
    tensors.chunk_by(|a, b| a.values.len().max(b.values.len()) <= 1 << 16)
}
