//! The host's side of one guest: what it may read, and what it has asked for.

use std::time::Instant;

use bytes::Bytes;
use callbox_core::config::Grant;
use callbox_core::plugin::view::View;
use callbox_core::plugin::{Declaration, Input, Note, Output};
use callbox_core::pool::Pool;
use callbox_core::{Hook, Map};

use super::asking::Asking;
use super::imports::Console;
use super::meter::Meter;
use super::script::Script;
use super::setup::{Facts, Setup};
use super::wasi::FileSystem;
use crate::access::Access;
use crate::inputs::Inputs;

/// What the guest is being called for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Describe,
    Configure,
    Snapshot,
    Restore,
    Hook,
}

pub struct Context {
    pub declared: Declaration,
    pub facts: Facts,
    pub input: Box<Input>,
    pub output: Output,
    pub hyperparameters: Map,
    /// Known once the plugin is configured.
    pub folder: Option<Box<dyn View>>,
    pub files: FileSystem,
    pub name: String,
    pub settings: Map,
    pub inputs: Box<dyn Inputs>,
    pub script: Option<Script>,
    pub access: Access,
    pub meter: Meter,
    pub asking: Asking,
    pub console: Console,
    pub born: Instant,
    pub phase: Phase,
    /// The hook that is running, or that ran last.
    pub hook: Hook,
    /// Whether a hook has asked if the plugin was resumed.
    pub knows_of_resume: bool,
    /// What the snapshot at hand has put.
    pub state: Map,
    /// The state to go on from, until the guest has no more use for it.
    pub restored: Map,
    /// The bytes that the guest has handed over in this call.
    pub received: u64,
    /// The memory for the large values among them.
    pub pool: Pool,
    /// What has been denied, so that each is noted once.
    pub denied: Vec<String>,
    /// Each column's `data`, while the `records` hook runs.
    pub column_data: Vec<Bytes>,
}

impl Context {
    pub fn new(setup: Setup, inputs: Box<dyn Inputs>, interrupted: fn() -> bool) -> Self {
        let Setup { name, settings, limits, access, facts, hyperparameters, script } = setup;
        Self {
            declared: Declaration {
                watched: vec!["learning_rate".into()],
                ..Declaration::default()
            },
            facts,
            input: Box::default(),
            output: Output::default(),
            hyperparameters,
            folder: None,
            files: FileSystem::default(),
            name,
            settings,
            inputs,
            script,
            access,
            meter: Meter::new(limits, interrupted),
            asking: Asking::default(),
            console: Console::default(),
            born: Instant::now(),
            phase: Phase::Describe,
            hook: Hook::TrainBegin,
            knows_of_resume: false,
            state: Map::new(),
            restored: Map::new(),
            received: 0,
            pool: Pool::default(),
            denied: Vec::new(),
            column_data: Vec::new(),
        }
    }

    pub fn has(&self, grant: Grant) -> bool {
        self.access.granted().contains(grant)
    }

    pub fn note_denial(&mut self, what: String) {
        if !self.denied.contains(&what) {
            self.denied.push(what.clone());
            self.output.notes.push(Note::Denial(what));
        }
    }
}
