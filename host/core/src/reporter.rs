//! The host's line to the user.

use std::sync::Arc;

/// How much a message matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Level {
    /// What the run itself is doing: where it resumed, and why it stops.
    Progress,
    /// What a plugin said, or why the host is taking a while.
    Info,
    /// Something that the user may need to act on.
    Warning,
}

pub type Report = Arc<dyn Fn(Level, &str) + Send + Sync>;

/// Takes a message from or about a plugin, after that plugin's name.
pub type PluginReport = Arc<dyn Fn(&str, Level, &str) + Send + Sync>;

/// Tells the user things, and learns whether they have interrupted a wait.
#[derive(Clone)]
pub struct Reporter {
    pub report: Report,
    pub report_plugin: Option<PluginReport>,
    pub interrupted: fn() -> bool,
    pub wait: fn(&mut (dyn FnMut() + Send)),
    /// Progress is the same on every rank, so only rank 0 reports it.
    pub is_leader: bool,
}

impl Reporter {
    /// Does work that waits for the disk or for another thread, while the caller's own threads run.
    pub fn waiting<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let (mut work, mut result) = (Some(work), None);
        (self.wait)(&mut || result = work.take().map(|work| work()));
        result.expect("`Options::wait` calls its argument once")
    }

    /// Passes on a message from or about a plugin.
    pub fn about(&self, plugin: &str, level: Level, message: &str) {
        match &self.report_plugin {
            _ if level == Level::Progress && !self.is_leader => {}
            Some(report) => report(plugin, level, message),
            None => (self.report)(level, message),
        }
    }

    pub fn progress(&self, message: &str) {
        if self.is_leader {
            (self.report)(Level::Progress, message);
        }
    }

    pub fn info(&self, message: &str) {
        (self.report)(Level::Info, message);
    }

    pub fn warn(&self, message: &str) {
        (self.report)(Level::Warning, message);
    }
}
