//! The host's side of one guest: what it may read, and what it has asked for.

use std::path::PathBuf;
use std::time::Instant;

use arrow_buffer::Buffer;

use super::asking::Asking;
use super::imports::Console;
use super::meter::Meter;
use super::script::Script;
use crate::config::{Grant, PluginConfig};
use crate::plugin::access::Access;
use crate::plugin::source::Code;
use crate::plugin::view::View;
use crate::plugin::{Declaration, Input, Note, Output};
use crate::{Hook, Map, Options, Policy};

/// What the guest is being called for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Describe,
    Configure,
    Snapshot,
    Restore,
    Hook,
}

/// What stays the same from call to call.
pub struct Facts {
    pub boosting: bool,
    pub framework: Option<String>,
    pub declares_directions: bool,
    pub resumed: bool,
    pub rank: u32,
    pub ranks: u32,
}

pub struct Context {
    pub declared: Declaration,
    pub facts: Facts,
    pub input: Box<Input>,
    pub output: Output,
    pub hyperparameters: Map,
    /// Known once the plugin is configured.
    pub folder: Option<Box<dyn View>>,
    pub name: String,
    pub settings: Map,
    pub base: PathBuf,
    pub script: Option<Script>,
    pub access: Access,
    pub meter: Meter,
    pub asking: Asking,
    pub console: Console,
    pub born: Instant,
    pub phase: Phase,
    /// The hook that is running, or that ran last.
    pub hook: Hook,
    pub state: Map,
    /// The bytes that the guest has handed over in this call.
    pub received: u64,
    /// What has been denied, so that each is noted once.
    pub denied: Vec<String>,
    /// Each column's `data`, while the `records` hook runs.
    pub column_data: Vec<Buffer>,
}

impl Context {
    pub fn new(
        code: &Code,
        script: Option<Script>,
        config: &PluginConfig,
        policy: &Policy,
        options: &Options,
    ) -> Self {
        let (rank, ranks) = options.rank_and_ranks();
        let &Options { boosting, declares_directions, .. } = options;
        Self {
            declared: Declaration {
                watched: vec!["learning_rate".into()],
                ..Declaration::default()
            },
            facts: Facts {
                boosting,
                framework: options.framework.clone(),
                declares_directions,
                resumed: false,
                rank,
                ranks,
            },
            input: Box::default(),
            output: Output::default(),
            hyperparameters: options.hyperparameters.clone(),
            folder: None,
            name: config.name.clone(),
            settings: config.settings.clone(),
            base: config.base.clone(),
            script,
            access: Access::new(config, code.source.is_standard(), policy),
            meter: Meter::new(code.limits, options.interrupted),
            asking: Asking::default(),
            console: Console::default(),
            born: Instant::now(),
            phase: Phase::Describe,
            hook: Hook::TrainBegin,
            state: Map::new(),
            received: 0,
            denied: Vec::new(),
            column_data: Vec::new(),
        }
    }

    pub fn has(&self, grant: Grant) -> bool {
        self.access.granted().has(grant)
    }

    pub fn note_denial(&mut self, what: String) {
        if !self.denied.contains(&what) {
            self.denied.push(what.clone());
            self.output.notes.push(Note::Denial(what));
        }
    }
}
