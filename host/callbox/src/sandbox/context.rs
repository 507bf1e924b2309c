//! The host's side of one guest: what it may read, and what it has asked for.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use arrow_buffer::Buffer;

use super::access::Access;
use super::imports::Console;
use super::meter::Meter;
use super::program::Program;
use super::script::Script;
use crate::config::{Grant, Grants, PluginConfig};
use crate::event::{HOOKS, Metrics};
use crate::request::{FileRequest, Request};
use crate::storage::Folder;
use crate::{Hook, Level, Map, Options, Policy, Setting};

/// What the guest is being called for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Describe,
    Configure,
    Snapshot,
    Restore,
    Hook,
}

/// What a plugin has declared.
#[derive(Default)]
pub struct Manifest {
    pub about: String,
    pub settings: Vec<Setting>,
    pub any_setting: bool,
    /// By hook. 0 is never.
    pub every: [u64; HOOKS.len()],
    /// How many checkpoints to keep, if it turned them on.
    pub keep: Option<usize>,
    /// The hyperparameters to read before each hook.
    pub watched: Vec<String>,
}

/// Something to pass on once the guest has returned.
pub enum Note {
    Message(Level, String),
    Denial(String),
}

#[derive(Default)]
pub struct Facts {
    pub boosting: bool,
    pub resumed: bool,
    pub batch: u64,
    pub epochs: Option<u64>,
    pub steps_per_epoch: Option<u64>,
    pub rank: u32,
    pub ranks: u32,
    /// How long the earlier attempts took.
    pub earlier_time: Duration,
}

pub struct Context {
    pub manifest: Manifest,
    pub facts: Facts,
    pub metrics: Metrics,
    pub hyperparameters: Map,
    /// Known once the plugin is configured.
    pub folder: Option<Folder>,
    pub holding: bool,
    pub requests: Vec<Request>,
    pub notes: Vec<Note>,

    pub(super) name: String,
    pub(super) settings: Map,
    pub(super) base: PathBuf,
    pub(super) script: Option<Script>,
    pub(super) access: Access,
    pub(super) meter: Meter,
    pub(super) console: Console,
    pub(super) born: Instant,
    pub(super) phase: Phase,
    /// The hook that is running, or that ran last.
    pub(super) hook: Hook,
    pub(super) state: Map,
    /// The bytes that the guest has handed over in this call.
    pub(super) received: u64,
    /// What has been denied, so that each is noted once.
    pub(super) denied: Vec<String>,
    /// Each column's `data`, while the `records` hook runs.
    pub(super) column_data: Vec<Buffer>,
    /// A buffer for framed records, kept because a fresh one costs page faults.
    pub(super) spare: Vec<u8>,
}

impl Context {
    pub(super) fn new(
        program: &Program,
        config: &PluginConfig,
        policy: &Policy,
        options: &Options,
    ) -> Self {
        let (rank, ranks) = options.place();
        Self {
            manifest: Manifest { watched: vec!["learning_rate".into()], ..Manifest::default() },
            facts: Facts { boosting: options.boosting, rank, ranks, ..Facts::default() },
            metrics: Metrics::default(),
            hyperparameters: options.hyperparameters.clone(),
            folder: None,
            holding: false,
            requests: Vec::new(),
            notes: Vec::new(),
            name: config.name.clone(),
            settings: config.settings.clone(),
            base: config.base.clone(),
            script: program.script.clone(),
            access: Access::new(config, program.file.is_none(), policy),
            meter: Meter::new(program.limits, options.interrupted),
            console: Console::default(),
            born: Instant::now(),
            phase: Phase::Describe,
            hook: Hook::TrainBegin,
            state: Map::new(),
            received: 0,
            denied: Vec::new(),
            column_data: Vec::new(),
            spare: Vec::new(),
        }
    }

    pub fn granted(&self) -> Grants {
        self.access.granted()
    }

    pub fn needed(&self) -> Grants {
        self.access.needed
    }

    pub fn has(&self, grant: Grant) -> bool {
        self.granted().has(grant)
    }

    /// Takes back a request that has been carried out.
    pub fn recycle(&mut self, request: Request) {
        if let Request::File(_, FileRequest::WriteRecords(_, frames)) = request
            && frames.own.capacity() <= 16 << 20
        {
            self.spare = frames.own;
        }
    }

    pub(super) fn note_denial(&mut self, what: String) {
        if !self.denied.contains(&what) {
            self.denied.push(what.clone());
            self.notes.push(Note::Denial(what));
        }
    }
}
