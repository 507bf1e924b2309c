//! Carries out what a hook asked for.

use serde_json::json;

use super::{Host, Plugin};
use crate::config::Limit;
use crate::error::Halt;
use crate::request::Request;
use crate::sandbox::Note;
use crate::storage::{HOST_DIR, JsonLines};
use crate::trainer::TrainerResult;
use crate::{Decision, Error, Failure, Position, Result, Stop, Trainer, Value};

/// Each is written into every checkpoint.
const MAX_OVERRIDES: usize = 256;

impl Host {
    /// A request that fails drops the later ones, so a failed save never leads to a delete.
    pub(super) fn carry_out_all(
        &mut self,
        plugin: &mut Plugin,
        requests: Vec<Request>,
        trainer: &mut dyn Trainer,
    ) -> Result<(), Halt> {
        let Position { epoch, step, .. } = self.position;
        for request in requests {
            self.audit.requested(plugin, &request, self.position)?;
            self.carry_out(plugin, &request, trainer).map_err(|halt| match halt {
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
        request: &Request,
        trainer: &mut dyn Trainer,
    ) -> Result<(), Halt> {
        match request {
            Request::Stop(reason) => self.note_stop(plugin, reason),
            Request::Checkpoint if self.disk.journal.is_none() => {
                return Err(
                    Error::Usage("checkpoints are off; add the `backup` plugin".into()).into()
                );
            }
            Request::Checkpoint => self.wants_checkpoint = true,
            Request::File(name, request) => {
                plugin.outputs.carry_out(&mut self.disk, name, request)?
            }
            Request::Model(name, request) => self.act_on_model(plugin, name, request, trainer)?,
            Request::Hold => self.hold(plugin, trainer)?,
            Request::Restore => self.restore_held(plugin, trainer)?,
            Request::Set(name, value) => self.set(name, value, trainer)?,
            Request::Track(call, values) => self.track(plugin, call, values)?,
        }
        Ok(())
    }

    fn note_stop(&mut self, plugin: &Plugin, reason: &str) {
        let Position { epoch, step, .. } = self.position;
        self.stop.get_or_insert_with(|| {
            let unit = if self.options.boosting { "round" } else { "epoch" };
            self.options
                .progress(&format!("[{}] stopping in {unit} {epoch}: {reason}", plugin.name));
            Stop { plugin: plugin.name.clone(), reason: reason.into(), epoch, step }
        });
    }

    fn set(&mut self, name: &str, value: &Value, trainer: &mut dyn Trainer) -> Result {
        if self.overrides.len() >= MAX_OVERRIDES && !self.overrides.contains_key(name) {
            return Err(Error::Usage(format!(
                "at most {MAX_OVERRIDES} hyperparameters can be set"
            )));
        }
        self.weights.note_change();
        trainer.set(name, value).required("set")?;
        self.overrides.insert(name.into(), value.clone());
        Ok(())
    }

    fn track(&mut self, plugin: &mut Plugin, call: &str, values: &Value) -> Result<(), Halt> {
        self.disk.lease.check()?;
        let journal = match &mut plugin.tracker {
            Some(journal) => journal,
            closed => closed.insert(JsonLines::open(
                &self.dir.join(HOST_DIR).join(format!("tracker/{}.jsonl", plugin.name)),
            )?),
        };
        let Position { epoch, step, .. } = self.position;
        let line = JsonLines::line(
            json!({ "call": call, "epoch": epoch, "step": step, "values": values }),
        );
        plugin.limits.check(Limit::Disk, journal.len + line.len() as u64)?;
        Ok(journal.append(&line)?)
    }
}
