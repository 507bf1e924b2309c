//! One plugin of a run.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::shelf::Shelf;
use crate::config::{Limits, OnError, PluginConfig};
use crate::outputs::Outputs;
use crate::sandbox::{Guest, Program, sha256};
use crate::storage::{Folder, to_json};
use crate::tracker::Tracker;
use crate::{Hook, Options, Policy, Result, Usage};

pub struct Plugin {
    pub name: String,
    pub source: String,
    pub file: Option<PathBuf>,
    pub digest: String,
    /// Changes with its code or settings, and so lifts a stop that it asked for.
    pub fingerprint: String,
    pub on_error: OnError,
    pub every_rank: bool,
    pub limits: Limits,
    /// `None` once it is disabled or the run is closed.
    pub guest: Option<Guest>,
    pub disabled: Option<String>,
    pub outputs: Outputs,
    pub(super) shelf: Shelf,
    pub tracker: Option<Tracker>,
    /// What it cost before its present guest.
    pub earlier_usage: Usage,
    /// How many of its requests are in the audit log, and which of the routine ones.
    pub audited: u64,
    pub audited_routines: BTreeSet<String>,
}

impl Plugin {
    pub fn start(
        config: &PluginConfig,
        folder: Folder,
        policy: &Policy,
        options: &Options,
    ) -> Result<Self> {
        let program = Program::load(config, policy, options)?;
        let mut guest = Guest::start(&program, config, policy, options)?;
        guest.context_mut().folder = Some(folder.clone());
        let mut settings = config.settings.clone();
        settings.sort_keys();
        Ok(Self {
            name: config.name.clone(),
            source: config.source.clone(),
            fingerprint: sha256(&to_json(&(&program.digest, settings))),
            on_error: config.sandbox.on_error,
            every_rank: config.sandbox.every_rank,
            limits: program.limits,
            guest: Some(guest),
            disabled: None,
            outputs: Outputs::new(folder, program.limits),
            shelf: Shelf::default(),
            tracker: None,
            earlier_usage: Usage::default(),
            audited: 0,
            audited_routines: BTreeSet::new(),
            file: program.file,
            digest: program.digest,
        })
    }

    /// How often it wants a hook. 0 is never.
    #[inline]
    pub fn every(&self, hook: Hook) -> u64 {
        self.guest.as_ref().map_or(0, |guest| guest.every(hook))
    }

    pub fn usage(&self) -> Usage {
        let (busy, memory) = self.guest.as_ref().map(Guest::usage).unwrap_or_default();
        let Usage { seconds, peak_memory } = self.earlier_usage;
        Usage { seconds: seconds + busy.as_secs_f64(), peak_memory: peak_memory.max(memory) }
    }

    /// Frees its memory, weights and files.
    pub fn retire(&mut self) {
        self.earlier_usage = self.usage();
        (self.guest, self.shelf.held, self.tracker) = (None, None, None);
        self.outputs.close();
    }
}
