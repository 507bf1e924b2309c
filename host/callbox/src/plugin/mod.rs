//! A running plugin, as the rest of the host sees it: plain data in, plain data out.

mod access;
mod additions;
mod bounds;
mod exchange;
mod file_request;
mod fingerprint;
mod inputs;
mod process;
mod question;
mod request;
mod runner;
mod source;
mod standard;
mod view;
mod wasm;

use std::time::Duration;

pub use additions::{Media, check_metric};
pub use exchange::{Call, Declaration, Input, Note, Output};
pub use file_request::FileRequest;
pub use fingerprint::fingerprint;
#[cfg(feature = "fuzz")]
pub use process::impostor::fuzz_parent;
pub use process::serve_if_sandbox;
pub use question::{Answerer, Question, Reply};
pub use request::{ModelRequest, Request, TrackerCall};
pub use source::Source;
pub use standard::STANDARD;
pub use wasm::{bundle_script, bundle_with_packages, cache_location};

use crate::config::{Grant, Limits, PluginConfig};
use crate::model::Halt;
use crate::storage::Folder;
use crate::{Error, Failure, Hook, Map, Options, Policy, Result};
use runner::Runner;
use source::Code;

pub struct Instance {
    pub source: Source,
    /// The SHA-256 of its file, or for Python of all the source that it may read.
    pub digest: String,
    pub limits: Limits,
    pub declared: Declaration,
    runner: Runner,
}

impl Instance {
    /// Starts a plugin only so far as to have it describe itself.
    pub fn describe(config: &PluginConfig, policy: &Policy, options: &Options) -> Result<Self> {
        let code = Code::read(config, policy, options)?;
        let runner = Runner::start(&code, config, policy, options)?;
        let Code { source, digest, limits, .. } = code;
        let mut instance = Self { source, digest, limits, declared: Default::default(), runner };
        instance.set_up(&config.name, "describe", options, Runner::describe)?;
        Ok(instance)
    }

    /// Starts a plugin, and checks its settings, grants and hooks. It may read `folder`.
    pub fn start(
        config: &PluginConfig,
        folder: Option<Folder>,
        policy: &Policy,
        options: &Options,
    ) -> Result<Self> {
        let mut instance = Self::describe(config, policy, options)?;
        let refuse = |problem| Error::Config(format!("plugin `{}`: {problem}", config.name));
        let Declaration { any_setting, settings, .. } = &instance.declared;
        if !any_setting {
            let names: Vec<_> = settings.iter().map(|each| each.name.as_str()).collect();
            config.check_keys(&names).map_err(refuse)?;
        }
        instance.runner.access().check().map_err(refuse)?;
        let folder = folder.map(|folder| Box::new(folder) as _);
        instance.set_up(&config.name, "configure", options, |runner| runner.configure(folder))?;
        instance.runner.access().check().map_err(refuse)?;
        Ok(instance)
    }

    pub fn is_isolated(&self) -> bool {
        matches!(self.runner, Runner::Isolated(_))
    }

    /// How often it wants a hook. 0 is never.
    #[inline]
    pub fn every(&self, hook: Hook) -> u64 {
        self.declared.every[hook as usize]
    }

    pub fn has(&self, grant: Grant) -> bool {
        self.declared.granted.has(grant)
    }

    /// Runs a hook. What it said and asked for is then in [`Self::output`], also if it failed.
    ///
    /// The input is boxed so that it can be lent to the guest by swapping one pointer.
    #[inline]
    pub fn call(
        &mut self,
        call: Call<'_>,
        input: &mut Box<Input>,
        answerer: &mut dyn Answerer,
    ) -> Result<(), Halt> {
        self.runner.call(call, input, answerer)
    }

    pub fn snapshot(&mut self, input: &mut Box<Input>) -> Result<Map, Halt> {
        self.runner.snapshot(input)
    }

    pub fn restore(&mut self, state: Map) -> Result<(), Halt> {
        self.runner.restore(state)
    }

    #[inline]
    pub fn output(&mut self) -> &mut Output {
        self.runner.output()
    }

    /// The time spent inside it, and its memory, which never shrinks.
    pub fn usage(&self) -> (Duration, u64) {
        self.runner.usage()
    }

    /// Runs a step in which the plugin declares itself. What goes wrong before training is for the
    /// user to put right in the config.
    fn set_up(
        &mut self,
        name: &str,
        function: &'static str,
        options: &Options,
        step: impl FnOnce(&mut Runner) -> Result<(), Halt>,
    ) -> Result {
        let result = step(&mut self.runner);
        self.declared = self.runner.declaration();
        self.output().notes.retain(|note| {
            let Note::Message(level, message) = note else { return true };
            (options.report)(*level, message);
            false
        });
        result.map_err(|halt| match halt {
            Halt::Plugin(Failure::Fault(problem)) => {
                Error::Config(format!("plugin `{name}`: {problem}"))
            }
            halt => halt.blame(name, function),
        })
    }
}
