//! Facts about a run that several modules record or report.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::text::printable;
use crate::{Map, Name, Position, Value};

/// How a run stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Condition {
    /// A process is training it.
    Running,
    /// Training ran to its end, or a plugin stopped it.
    Finished,
    /// Someone ended it with the `stop` command. A relaunch goes on from there.
    Stopped,
    /// It ended with an error.
    Failed,
    /// It was killed, preempted or abandoned.
    Interrupted,
}

/// A plugin's request to end training.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stop {
    /// The plugin's name in the config.
    pub plugin: String,
    /// What it said.
    pub reason: String,
    /// The epoch in which it asked.
    pub epoch: u64,
    /// The step at which it asked.
    pub step: u64,
}

impl Stop {
    #[doc(hidden)]
    pub fn new(plugin: &str, reason: &str, Position { epoch, step, .. }: Position) -> Self {
        Self { plugin: plugin.into(), reason: reason.into(), epoch, step }
    }
}

/// The evaluation that a plugin has reported as the best so far.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Best {
    /// The metric that the plugin judges by.
    pub metric: String,
    /// That metric's value in the evaluation.
    #[serde(with = "any_float")]
    pub value: f64,
    /// Which way the metric improves.
    pub higher_is_better: bool,
    /// The index of the evaluation's epoch or boosting round.
    pub epoch: u64,
    /// The evaluation's step.
    pub step: u64,
}

/// JSON has no infinity, so the number is stored as a [`Value`] is.
mod any_float {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::Value;

    pub fn serialize<S: Serializer>(number: &f64, serializer: S) -> Result<S::Ok, S::Error> {
        Value::Float(*number).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
        Value::deserialize(deserializer)?.as_f64().ok_or_else(|| Error::custom("not a number"))
    }
}

/// What a plugin has cost, over all attempts.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// The time spent inside it.
    pub seconds: f64,
    /// The processor time that it has used. For an isolated plugin, that of its whole process.
    #[serde(default)]
    pub cpu_seconds: f64,
    /// What it has spent of its `total_time`, if it has that limit. The trainer's answers count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub total_seconds: Option<f64>,
    /// The most memory that it has had.
    pub peak_memory: u64,
}

impl Usage {
    /// These costs, with those of one more instance of the plugin.
    #[doc(hidden)]
    pub fn plus(self, (busy, memory): (Duration, u64), cpu: Duration) -> Self {
        Self {
            seconds: self.seconds + busy.as_secs_f64(),
            cpu_seconds: self.cpu_seconds + cpu.as_secs_f64(),
            peak_memory: self.peak_memory.max(memory),
            ..self
        }
    }
}

/// A key that a plugin takes.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Setting {
    /// The key.
    pub name: String,
    /// What a valid value is, as in "a whole number".
    pub expects: String,
    /// `None` if it must be given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<Value>,
    /// What it does.
    pub doc: String,
}

impl Setting {
    #[doc(hidden)]
    pub fn new(name: &str, expects: &str, default: Option<Value>, doc: &str) -> Self {
        Self { name: printable(name), expects: printable(expects), default, doc: printable(doc) }
    }
}

/// What a saved model is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Form {
    /// Written by [`crate::Trainer::save`].
    Resumable,
    /// Written by [`crate::Trainer::export`].
    Serving,
}

/// Something that a plugin asked for, and that was carried out.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Decision {
    /// The plugin's name in the config.
    pub plugin: String,
    /// The epoch of the hook that asked.
    pub epoch: u64,
    /// The step of the hook that asked.
    pub step: u64,
    /// What it asked for, as in "save the model `best`".
    pub request: String,
}

impl Decision {
    #[doc(hidden)]
    pub fn new(plugin: &str, request: String, Position { epoch, step, .. }: Position) -> Self {
        Self { plugin: plugin.into(), epoch, step, request }
    }
}

/// What another process can have a live job do, with `steer`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Command {
    /// Take a checkpoint, and go on.
    Checkpoint,
    /// Take a checkpoint, and end training in good order. A relaunch goes on.
    Stop,
    /// Read the config file and the plugins' files again, and swap in those that have changed.
    Reload,
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Checkpoint => "checkpoint",
            Self::Stop => "stop",
            Self::Reload => "reload",
        })
    }
}

/// What a resumed run found when it repeated work that an earlier attempt had recorded.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Verdict {
    /// How alike the two attempts were.
    pub likeness: Likeness,
    /// What was compared, and the largest difference.
    pub detail: String,
}

/// How alike two attempts at the same work were.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Likeness {
    /// Every value was the same, bit for bit.
    Identical,
    /// They differed as little as two runs on a GPU do.
    Close,
    /// They differed by more.
    Diverged,
}

impl Verdict {
    #[doc(hidden)]
    pub fn new(likeness: Likeness, detail: String) -> Self {
        Self { likeness, detail }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let likeness = match self.likeness {
            Likeness::Identical => "is identical to",
            Likeness::Close => "is close to",
            Likeness::Diverged => "has diverged from",
        };
        write!(f, "the resumed run {likeness} the earlier attempt: {}", self.detail)
    }
}

/// The requests that change the course of training, and so must take effect on the same step on
/// every rank. A checkpoint keeps those that have not yet, so that a resume applies them when an
/// uninterrupted run would.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Deferred {
    pub stop: Option<Stop>,
    pub hyperparameters: Map,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollback: Option<Rollback>,
}

/// A model that a plugin has saved, and that every rank is to load.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Rollback {
    pub plugin: String,
    pub model: Name,
}

impl Deferred {
    pub fn is_empty(&self) -> bool {
        self.stop.is_none() && self.hyperparameters.is_empty() && self.rollback.is_none()
    }
}
