//! What each plugin has said, and what became of it, for whoever wrote the plugin.
//!
//! A log is two files. When the newer has half of the log's room, it takes the place of the older.

use std::collections::BTreeSet;
use std::fs;

use bytesize::{KIB, MIB};
use callbox_core::config::{Limit, Limits};
use callbox_core::{IoContext, Position, Result, found};
use serde::{Deserialize, Serialize};

use super::{Layout, RunFolder};
use crate::storage::{JsonLines, Timed};

/// A longer message, such as a deep traceback, keeps its end, which has the cause.
const MAX_MESSAGE_BYTES: usize = 16 << 10;

/// How much a line of a plugin's log matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Severity {
    /// What the plugin printed, or its request to stop.
    Info,
    /// A warning of the plugin's, or something that it was denied.
    Warning,
    /// Why it failed.
    Error,
}

#[derive(Serialize, Deserialize)]
pub struct LogLine {
    pub level: Severity,
    pub epoch: u64,
    pub step: u64,
    pub message: String,
}

/// Like the audit log, it records what really happened, and is never rolled back.
pub struct PluginLog {
    plugin: String,
    /// The most that each of its files may hold.
    room: u64,
    /// Opened by the first line.
    newer: Option<JsonLines>,
}

impl PluginLog {
    pub fn new(plugin: &str, limits: &Limits) -> Self {
        let room = (limits[Limit::Disk] / 8).clamp(64 * KIB, 8 * MIB) / 2;
        Self { plugin: plugin.into(), room, newer: None }
    }

    pub fn write(&mut self, run: &RunFolder, at: Position, level: Severity, text: &str) -> Result {
        let line = |level, message: &str| {
            let message = message.into();
            JsonLines::line(LogLine { level, epoch: at.epoch, step: at.step, message })
        };
        let start = text.ceil_char_boundary(text.len().saturating_sub(MAX_MESSAGE_BYTES));
        let mut lines = line(level, &text[start..]);
        run.lease.check()?;
        let [older, newer] = run.layout.log(&self.plugin);
        let len = JsonLines::open_once(&mut self.newer, || newer.clone())?.len;
        if len + lines.len() as u64 > self.room {
            if older.exists() {
                let notice = "the log is full, so its oldest lines have been dropped";
                lines.splice(..0, line(Severity::Warning, notice));
            }
            self.newer = None;
            // Someone may have deleted the log to free its space.
            found(fs::rename(&newer, &older)).to("write", &older)?;
        }
        JsonLines::open_once(&mut self.newer, || newer)?.append(&lines)
    }

    /// A plugin's lines, oldest first.
    pub fn read(layout: &Layout, plugin: &str) -> Result<Vec<Timed<LogLine>>> {
        let [older, newer] = layout.log(plugin).map(|file| JsonLines::read(&file));
        Ok(older?.into_iter().chain(newer?).collect())
    }

    /// The names of the plugins that have a log.
    pub fn names(layout: &Layout) -> Result<BTreeSet<String>> {
        let folder = layout.logs();
        let entries = found(folder.read_dir()).to("list", &folder)?.into_iter().flatten();
        let name = |entry: fs::DirEntry| {
            Some(entry.file_name().to_str()?.strip_suffix(".jsonl")?.split('.').next()?.to_owned())
        };
        Ok(entries.flatten().filter_map(name).collect())
    }
}
