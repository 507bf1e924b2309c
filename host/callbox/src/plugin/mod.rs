//! A running plugin, as the rest of the host sees it: plain data in, plain data out.

mod access;
mod additions;
mod exchange;
mod file_request;
mod fingerprint;
mod question;
mod request;
mod source;
mod standard;
mod view;
mod wasm;

use std::time::Duration;

pub use additions::{Media, check_metric};
pub use exchange::{Call, Declaration, Input, Note, Output};
pub use file_request::FileRequest;
pub use fingerprint::fingerprint;
pub use question::{Answerer, Question, Reply};
pub use request::{ModelRequest, Request, TrackerCall};
pub use source::Source;
pub use standard::STANDARD;
pub use wasm::{bundle_script, cache_location};

use crate::config::{Grant, Limits, PluginConfig};
use crate::model::Halt;
use crate::storage::Folder;
use crate::{Hook, Map, Options, Policy, Result};
use source::Code;
use wasm::Guest;

pub struct Instance {
    pub source: Source,
    /// The SHA-256 of its file: for a `.py` plugin, of the source.
    pub digest: String,
    pub limits: Limits,
    pub declared: Declaration,
    guest: Guest,
}

impl Instance {
    /// Starts a plugin only so far as to have it describe itself.
    pub fn describe(config: &PluginConfig, policy: &Policy, options: &Options) -> Result<Self> {
        let code = Code::read(config, policy)?;
        let guest = Guest::describe(&code, config, policy, options)?;
        let Code { source, digest, limits, .. } = code;
        Ok(Self { source, digest, limits, declared: guest.declaration(), guest })
    }

    /// Starts a plugin, and checks its settings, grants and hooks. It may read `folder`.
    pub fn start(
        config: &PluginConfig,
        folder: Option<Folder>,
        policy: &Policy,
        options: &Options,
    ) -> Result<Self> {
        let mut instance = Self::describe(config, policy, options)?;
        instance.guest.configure(config, folder, options)?;
        instance.declared = instance.guest.declaration();
        Ok(instance)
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
        self.guest.with_input(input, |guest| guest.call(call, answerer))
    }

    pub fn snapshot(&mut self, input: &mut Box<Input>) -> Result<Map, Halt> {
        self.guest.with_input(input, Guest::snapshot)
    }

    pub fn restore(&mut self, state: Map) -> Result<(), Halt> {
        self.guest.restore(state)
    }

    #[inline]
    pub fn output(&mut self) -> &mut Output {
        self.guest.output()
    }

    /// The time spent inside it, and its memory, which never shrinks.
    pub fn usage(&self) -> (Duration, u64) {
        self.guest.usage()
    }
}
