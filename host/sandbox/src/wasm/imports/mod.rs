//! One module for each interface that a plugin imports.
//!
//! None of them changes anything: they check, read, ask the trainer, or queue a request.

mod best;
mod calls;
mod checkpoints;
mod collections;
mod events;
mod files;
mod handles;
mod hyperparameters;
mod inputs;
mod log;
mod manifest;
mod media;
mod metrics;
mod models;
mod packed;
mod predictions;
mod records;
mod run;
mod script;
mod settings;
mod state;
mod stop;
mod tracker;
mod values;
mod weights;

use callbox_core::config::{Grant, Limit, missing_grant};
use callbox_core::plugin::{Question, Request};
use callbox_core::{Error, Failure, Halt, Hook, Topic, Value};
use wasmtime::component::{HasSelf, Linker};

pub use log::Console;

use super::context::{Context, Phase};
use bindings::callbox::plugin as wit;

mod bindings {
    wasmtime::component::bindgen!({
        path: "wit",
        interfaces: "
            import callbox:plugin/manifest@0.1.1;
            import callbox:plugin/settings@0.1.1;
            import callbox:plugin/state@0.1.1;
            import callbox:plugin/run@0.1.1;
            import callbox:plugin/log@0.1.1;
            import callbox:plugin/script@0.1.1;
            import callbox:plugin/stop@0.1.1;
            import callbox:plugin/files@0.1.1;
            import callbox:plugin/checkpoints@0.1.1;
            import callbox:plugin/models@0.1.1;
            import callbox:plugin/hyperparameters@0.1.1;
            import callbox:plugin/collections@0.1.1;
            import callbox:plugin/tracker@0.1.1;
            import callbox:plugin/inputs@0.1.1;
            import callbox:plugin/events@0.1.1;
            import callbox:plugin/calls@0.1.1;
            import callbox:plugin/predictions@0.1.1;
            import callbox:plugin/weights@0.1.1;
            import callbox:plugin/media@0.1.1;
            import callbox:plugin/best@0.1.1;
            import callbox:plugin/handles@0.1.1;
        ",
        imports: { default: trappable },
        trappable_error_type: { "callbox:plugin/types.error" => super::Refusal },
    });
}

pub fn link(linker: &mut Linker<Context>) -> wasmtime::Result<()> {
    macro_rules! generated {
        ($($interface:ident),*) => {$(
            wit::$interface::add_to_linker::<_, HasSelf<_>>(linker, |context| context)?;
        )*};
    }
    generated!(manifest, settings, state, run, log, script);
    generated!(stop, files, checkpoints, models, hyperparameters, collections, tracker, inputs);
    generated!(events, calls, predictions, weights, media, best, handles);
    // These are on hot paths, and read the guest's memory in place.
    packed::link(linker)?;
    metrics::link(linker)?;
    records::link(linker)
}

/// Why a call did not succeed.
pub enum Refusal {
    /// The guest is told, and carries on.
    Answer(wit::types::Error),
    /// The guest is ended.
    Fatal(Halt),
}

type Answer<T = ()> = Result<T, Refusal>;

impl Refusal {
    fn invalid(problem: impl Into<String>) -> Self {
        Self::Answer(wit::types::Error::Invalid(problem.into()))
    }

    fn into_answer(self) -> wasmtime::Result<wit::types::Error> {
        match self {
            Self::Answer(error) => Ok(error),
            Self::Fatal(halt) => Err(halt.into()),
        }
    }
}

/// What a function that is linked by hand returns for an answer.
fn reply<T>(answer: Answer<T>) -> wasmtime::Result<(Result<T, wit::types::Error>,)> {
    Ok((match answer {
        Ok(value) => Ok(value),
        Err(refusal) => Err(refusal.into_answer()?),
    },))
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self::Fatal(failure.into())
    }
}

/// A plugin learns why the file system refused, but not where its folder is.
impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::Io { action, path, source } => {
                let name = path.file_name().unwrap_or_default().display();
                Self::Answer(wit::types::Error::Io(format!("cannot {action} {name}: {source}")))
            }
            error => Self::Fatal(error.into()),
        }
    }
}

impl wit::types::Host for Context {
    fn convert_error(&mut self, refusal: Refusal) -> wasmtime::Result<wit::types::Error> {
        refusal.into_answer()
    }
}

impl Context {
    fn require(&mut self, grant: Grant) -> Answer {
        self.require_any(&[grant])
    }

    fn require_any(&mut self, allowing: &[Grant]) -> Answer {
        let Some(grant) = missing_grant(self.access.granted(), allowing) else { return Ok(()) };
        self.note_denial(grant.to_string());
        Err(Refusal::Answer(wit::types::Error::Denied(self.access.denial(grant))))
    }

    fn only_in(&self, phase: Phase) -> Answer {
        let when =
            if phase == Phase::Hook { "from a hook" } else { "while the plugin is configured" };
        if self.phase == phase {
            Ok(())
        } else {
            Err(Refusal::invalid(format!("this can only be called {when}")))
        }
    }

    /// Counts bytes that the host keeps for the guest.
    fn receive(&mut self, limit: Limit, bytes: usize) -> Result<(), Failure> {
        self.received += bytes as u64;
        self.meter.limits.check(limit, self.received)
    }

    fn ask(&mut self, topic: Topic, argument: Value) -> Answer<wit::types::Value> {
        Ok(values::flatten(&self.answer(topic, argument)?))
    }

    /// Puts a question to the trainer, and waits for the answer.
    fn answer(&mut self, topic: Topic, argument: Value) -> Answer<Value> {
        self.require_any(topic.grants())?;
        self.only_in(Phase::Hook)?;
        if matches!(topic, Topic::Predict | Topic::Validation | Topic::WeightValues)
            && self.output.requests.iter().any(Request::changes_weights)
        {
            return Err(Refusal::invalid(
                "the weights change only once this hook has returned, so the answer would be for \
                 the old ones; ask first, or from a later hook",
            ));
        }
        let reply = self.wait_for(Question { topic, argument }).map_err(Refusal::Fatal)?;
        reply.map_err(Refusal::invalid)
    }

    /// `bytes` is the size of what the request holds.
    fn queue(&mut self, request: Request, bytes: usize) -> Answer {
        self.only_in(Phase::Hook)?;
        // The checkpoint has what the first `train-begin` did, and what training has made of that.
        let is_repeat = self.hook == Hook::TrainBegin && self.facts.resumed;
        if is_repeat && !self.knows_of_resume && request.changes_training() {
            return Ok(());
        }
        self.meter.limits.check(Limit::Requests, self.output.requests.len() as u64 + 1)?;
        self.receive(Limit::Memory, bytes + size_of::<Request>())?;
        self.output.requests.push(request);
        Ok(())
    }
}
