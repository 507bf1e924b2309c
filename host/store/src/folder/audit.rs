//! The audit log: what was loaded, granted, denied and asked for, and which limits were hit.

use std::path::PathBuf;

use callbox_core::{Command, Condition, Error, Failure, Form, Name, Result, Value};
use serde::{Deserialize, Serialize};

use super::Layout;
use crate::storage::JsonLines;

#[derive(Serialize, Deserialize)]
pub struct AuditLine {
    #[serde(flatten)]
    pub event: Audit,
    pub epoch: u64,
    pub step: u64,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Audit {
    /// An attempt began, from this checkpoint if there was one.
    Open {
        pid: u32,
        checkpoint: Option<u64>,
        in_epoch: bool,
    },
    Load {
        plugin: String,
        #[serde(rename = "use")]
        source: String,
        sha256: String,
        /// For a plugin from a registry, that of its manifest.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        digest: Option<String>,
        grants: Option<Vec<String>>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        isolated: bool,
    },
    /// The host has read a plugin's code, a package, an input or a key for it.
    Read {
        plugin: String,
        kind: String,
        path: String,
    },
    Request {
        plugin: String,
        request: String,
    },
    Denial {
        plugin: String,
        denied: String,
    },
    Limit {
        plugin: String,
        hook: String,
        limit: String,
        value: String,
    },
    Failure {
        #[serde(skip_serializing_if = "Option::is_none")]
        plugin: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        hook: Option<String>,
        error: String,
    },
    Model {
        plugin: String,
        name: Name,
        form: Form,
    },
    /// `seconds` is how long training waited for it. Not every line has it.
    Checkpoint {
        checkpoint: u64,
        in_epoch: bool,
        seconds: Option<f64>,
        /// If so, it was only captured here, and counts once it has had its `Commit`.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        background: bool,
    },
    /// A background checkpoint has been committed. `seconds` is how long it took to write.
    Commit {
        checkpoint: u64,
        seconds: f64,
    },
    /// The loss of the first iteration after a checkpoint, for a resume to compare its own with.
    FirstLoss {
        checkpoint: u64,
        loss: Value,
    },
    /// Another process sent a command, and got this answer.
    Command {
        command: Command,
        user: String,
        answer: String,
    },
    /// Every rank has loaded this model, and training has gone on from the step that it was at.
    Rollback {
        plugin: String,
        model: Name,
    },
    Rewind {
        checkpoint: u64,
    },
    Fork {
        original: PathBuf,
        checkpoint: u64,
    },
    Close {
        condition: Condition,
    },
}

impl Audit {
    pub fn of_error(error: &Error) -> Self {
        match error {
            Error::Plugin { plugin, hook, failure: Failure::Limit { limit, value } } => {
                Self::Limit {
                    plugin: plugin.clone(),
                    hook: (*hook).into(),
                    limit: (*limit).into(),
                    value: value.clone(),
                }
            }
            Error::Plugin { plugin, hook, failure } => Self::Failure {
                plugin: Some(plugin.clone()),
                hook: Some((*hook).into()),
                error: failure.to_string(),
            },
            error => Self::Failure { plugin: None, hook: None, error: error.to_string() },
        }
    }
}

impl AuditLine {
    /// The lines that this release knows.
    pub fn read_all(layout: &Layout) -> Result<Vec<Self>> {
        JsonLines::read(&layout.audit())
    }

    /// The lines from that of a checkpoint on, or all if it has none. A number is used again after a
    /// resume has passed over its checkpoint, and then the last use counts.
    pub fn read_since(layout: &Layout, number: u64) -> Result<Vec<Self>> {
        JsonLines::read_from_last(&layout.audit(), |line: &Self| line.is_checkpoint(number))
    }

    /// The log's text, up to the line of a checkpoint.
    pub fn lines_until(layout: &Layout, number: u64) -> Result<Vec<u8>> {
        let lines = JsonLines::read_with_text::<Self>(&layout.audit())?;
        let count =
            lines.iter().rposition(|(line, _)| line.is_checkpoint(number)).map_or(0, |at| at + 1);
        Ok(lines.into_iter().take(count).flat_map(|(_, text)| text).collect())
    }

    pub fn is_checkpoint(&self, number: u64) -> bool {
        matches!(self.event, Audit::Checkpoint { checkpoint, .. } if checkpoint == number)
    }
}
