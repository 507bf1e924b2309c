//! A plugin's line to an experiment tracker.

use std::path::{Path, PathBuf};
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::config::PluginConfig;
use crate::{Halt, Options, Policy, Position, Result, Value};

/// A function of the `tracker` interface.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum TrackerCall {
    Open,
    Log,
    Summarize,
    Finish,
}

impl TrackerCall {
    pub fn name(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Log => "log",
            Self::Summarize => "summarize",
            Self::Finish => "finish",
        }
    }
}

/// Keeps one plugin's calls in a journal, and delivers them in the background. Calls record what
/// really happened, so a resume does not roll them back. A tracker that is dropped goes on
/// delivering, unwatched.
pub trait Tracker: Send {
    /// `admit` is given the size that the journal would have, and may refuse it.
    fn append(
        &mut self,
        call: TrackerCall,
        values: &Value,
        position: Position,
        admit: &mut dyn FnMut(u64) -> Result<(), Halt>,
    ) -> Result<(), Halt>;

    /// Makes the calls so far durable.
    fn sync(&self) -> Result;

    /// Says that no more calls will come.
    fn close(&self);

    /// Waits for delivery, and warns the user if the deadline comes first.
    fn finish(self: Box<Self>, deadline: Instant);
}

/// Where a tracker keeps its journal.
pub struct TrackerPlace<'a> {
    pub run_dir: &'a Path,
    pub journal: PathBuf,
    /// Whether this attempt belongs to the same run as the attempt before.
    pub continues: bool,
}

/// Opens a tracker at a plugin's first call. Where the calls go, and with whose key, comes from the
/// config and never from the plugin.
pub trait Trackers: Send + Sync {
    /// Refuses a server or a key file that the policy does not allow. Returns the key file, if the
    /// config names one.
    fn check(
        &self,
        config: &PluginConfig,
        policy: &Policy,
        options: &Options,
    ) -> Result<Option<PathBuf>, String>;

    fn open(
        &self,
        config: &PluginConfig,
        place: TrackerPlace<'_>,
        options: &Options,
    ) -> Result<Box<dyn Tracker>>;
}
