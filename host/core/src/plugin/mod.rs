//! A plugin as the rest of the host sees it: plain data in, plain data out.

mod additions;
mod exchange;
mod file_request;
mod objects;
mod question;
mod request;
mod tracker;
pub mod view;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

pub use additions::{Media, check_best, check_metric};
pub use exchange::{Background, Call, Declaration, Input, Note, Output, WeightsOrigin};
pub use file_request::FileRequest;
pub use objects::{Handles, Holder, Objects};
pub use question::{Answerer, Question, Reply};
pub use request::{ModelRequest, Request};
pub use tracker::{Tracker, TrackerCall, TrackerPlace, Trackers};

use crate::config::{Grant, Limits, PluginConfig};
use crate::registry::Provenance;
use crate::{Halt, Hook, Map, Options, Policy, Result};
use view::View;

/// A running instance of a plugin.
pub trait Plugin: Send {
    /// Runs a hook. What it said and asked for is then in [`Self::output`], also if it failed.
    ///
    /// The input is boxed so that it can be lent to a guest by swapping one pointer.
    fn call(
        &mut self,
        call: Call<'_>,
        input: &mut Box<Input>,
        answerer: &mut dyn Answerer,
    ) -> Result<(), Halt>;

    fn snapshot(&mut self, input: &mut Box<Input>) -> Result<Map, Halt>;

    fn restore(&mut self, state: Map) -> Result<(), Halt>;

    fn output(&mut self) -> &mut Output;

    /// The time spent inside the plugin, and its memory, which never shrinks.
    fn usage(&self) -> (Duration, u64);

    /// The processor time that it has used.
    fn cpu_time(&self) -> Duration;

    /// Has each later call fail as too slow after this time, if that is less than its `timeout`.
    fn shorten_timeout(&mut self, timeout: Duration);
}

/// Starts the plugins that a config names.
pub trait Loader: Send + Sync {
    /// Starts a plugin, and checks its settings, grants and hooks. The plugin may read `folder`.
    fn start(
        &self,
        config: &PluginConfig,
        folder: Option<Box<dyn View>>,
        policy: &Policy,
        options: &Options,
    ) -> Result<(Profile, Box<dyn Plugin>)>;

    /// The digest that a plugin's tag stands for now, if the plugin is from a registry.
    fn resolve(&self, _: &PluginConfig, _: &Policy, _: &Options) -> Result<Option<String>> {
        Ok(None)
    }

    /// Fails if a plugin that was started under an earlier policy may not go on under this one.
    fn check_running(
        &self,
        _: &PluginConfig,
        _: &Profile,
        _: &Policy,
        _: &Options,
    ) -> Result<(), Halt> {
        Ok(())
    }

    /// Where compiled code is kept. A plugin that could write there would escape its sandbox.
    fn cache(&self) -> Option<PathBuf>;
}

/// What is known of a plugin once it has started. None of it changes while the plugin runs.
#[derive(Clone, Default)]
pub struct Profile {
    /// Its file, or the folder of its Python package. A standard or pulled plugin has none.
    pub file: Option<PathBuf>,
    /// Where it came from, if that is a registry.
    pub pulled: Option<Provenance>,
    /// The SHA-256 of its file, or for Python of all the source that it may read.
    pub digest: String,
    /// A digest of its code and settings. A stop that the plugin asked for stands, and a failure
    /// keeps it disabled, until this changes.
    pub fingerprint: String,
    /// The same with all of the plugin's script, which is what releases up to 0.2.0 stored.
    pub whole_fingerprint: String,
    pub is_isolated: bool,
    /// What the host has read for it, or has refused to.
    pub reads: BTreeSet<FileRead>,
    pub limits: Limits,
    pub declared: Declaration,
}

/// A file or folder that was read for a plugin, for the audit log.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileRead {
    /// "code", "package", "input" or "key".
    pub kind: &'static str,
    /// With its links resolved.
    pub path: PathBuf,
    pub is_refused: bool,
}

impl FileRead {
    pub fn new(kind: &'static str, path: PathBuf) -> Self {
        Self { kind, path, is_refused: false }
    }
}

impl Profile {
    pub fn is_standard(&self) -> bool {
        self.file.is_none() && self.pulled.is_none()
    }

    /// What a registry knows it by, if it came from one.
    pub fn manifest_digest(&self) -> Option<&str> {
        self.pulled.as_ref()?.reference.digest.as_deref()
    }

    /// Whether its code and settings are those that a stored fingerprint was made from.
    pub fn matches(&self, stored: &str) -> bool {
        stored == self.fingerprint || stored == self.whole_fingerprint
    }

    /// How often the plugin wants a hook. 0 is never.
    #[inline]
    pub fn every(&self, hook: Hook) -> u64 {
        self.declared.every[hook as usize]
    }

    #[inline]
    pub fn has(&self, grant: Grant) -> bool {
        self.declared.granted.contains(grant)
    }
}
