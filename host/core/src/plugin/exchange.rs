//! What passes between the host and a plugin. The buffers serve from one call to the next.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{FileRequest, Request};
use crate::config::Grants;
use crate::data::{Chunk, Tensor};
use crate::{HOOKS, Hook, Level, Map, Metrics, Position, Setting, Value};

/// A hook with its arguments.
#[derive(Clone, Copy)]
pub enum Call<'a> {
    Plain(Hook),
    Records(&'a Chunk),
    Tensors(&'a [Tensor]),
}

impl Call<'_> {
    pub fn hook(self) -> Hook {
        match self {
            Self::Plain(hook) => hook,
            Self::Records(_) => Hook::Records,
            Self::Tensors(_) => Hook::Tensors,
        }
    }
}

/// What a plugin has said of itself, and what it was granted.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Declaration {
    pub about: String,
    #[serde(with = "every_field")]
    pub settings: Vec<Setting>,
    pub any_setting: bool,
    /// How often it wants each hook. 0 is never.
    pub every: [u64; HOOKS.len()],
    /// How many checkpoints to keep, if it turned them on.
    pub keep: Option<usize>,
    /// Each checkpoint whose number is a multiple of this is kept for good.
    pub keep_every: Option<u32>,
    /// The most time that may pass without a checkpoint.
    pub checkpoint_interval: Option<Duration>,
    pub background: Background,
    /// The digest of the part of its script that it runs, if that is not all of it.
    pub digest_in_use: Option<String>,
    /// The grants that its script uses somewhere, without having declared them.
    pub may_need: Grants,
    /// The hyperparameters to read before each hook.
    pub watched: Vec<String>,
    /// The names of the events that it wants.
    pub events: BTreeSet<String>,
    pub needed: Grants,
    pub granted: Grants,
}

/// Which checkpoints are written while training goes on. Of several plugins' wishes, the greatest counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Background {
    #[default]
    Never,
    /// Those of a large state, if there is memory for its copy.
    IfLarge,
    Always,
}

/// What a plugin may read during a call.
#[derive(Default, Serialize, Deserialize)]
pub struct Input {
    pub position: Position,
    pub metrics: Metrics,
    /// The name and values of the event, while the `event` hook runs.
    pub event: Option<(String, Value)>,
    /// Whether higher is better, for each metric that the trainer has declared.
    pub directions: BTreeMap<String, bool>,
    pub epochs: Option<u64>,
    pub steps_per_epoch: Option<u64>,
    /// How long the earlier attempts took.
    pub earlier_time: Duration,
    /// The hyperparameters that may have changed since the run was opened.
    pub hyperparameters: Map,
    /// Whether this plugin has held weights.
    pub is_holding: bool,
    /// Whether a rollback waits for the ranks' next agreement.
    pub is_rolling_back: bool,
    pub weights_origin: WeightsOrigin,
    /// Whether checkpoints are on.
    pub is_resumable: bool,
}

/// Where the trainer's weights have come from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum WeightsOrigin {
    #[default]
    Training,
    /// A plugin has replaced them during the event at hand.
    Plugin,
    /// A plugin has found them unsound, and none has replaced them since.
    Aborted,
}

/// What a plugin has said and asked for, until the host takes it.
#[derive(Default)]
pub struct Output {
    pub requests: Vec<Request>,
    pub notes: Vec<Note>,
    /// Whether the host adds the checksums to records itself, which it can do on another thread.
    pub defers_checksums: bool,
    /// A buffer for framed records, kept because a fresh one costs page faults.
    spare: Vec<u8>,
}

/// Something to pass on once the plugin has returned.
pub enum Note {
    Message(Level, String),
    /// A message from before the run opened. The user has seen it, and the plugin's log has not.
    Shown(Level, String),
    Denial(String),
    /// A member of a real object that the plugin has used through a handle.
    Use(String),
}

impl Output {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.requests.is_empty() && self.notes.is_empty()
    }

    /// A buffer to frame records in.
    pub fn take_spare(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.spare)
    }

    /// Takes back a request that has been carried out.
    pub fn recycle(&mut self, request: Request) {
        if let Request::File(_, FileRequest::WriteRecords(_, frames)) = request
            && frames.own.capacity() <= 16 << 20
        {
            self.spare = frames.own;
        }
    }
}

/// A setting's public form leaves out a missing default, which a binary format cannot do.
mod every_field {
    use serde::{Deserialize, Deserializer, Serializer};

    use crate::Setting;

    pub fn serialize<S: Serializer>(all: &[Setting], serializer: S) -> Result<S::Ok, S::Error> {
        let fields = |Setting { name, expects, default, doc }| (name, expects, default, doc);
        serializer.collect_seq(all.iter().cloned().map(fields))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Setting>, D::Error> {
        let setting = |(name, expects, default, doc)| Setting { name, expects, default, doc };
        Ok(Vec::deserialize(from)?.into_iter().map(setting).collect())
    }
}
