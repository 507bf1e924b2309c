//! The stored format of a run folder: its paths, its records, and the one way to write them.

mod archive;
mod audit;
mod commands;
mod kept;
mod layout;
mod ledger;
mod manifest;
mod metrics;
mod summary;

use std::sync::Arc;
use std::time::Duration;

pub use archive::archive;
pub use audit::{Audit, AuditLine};
pub use commands::{Mailbox, Taken};
pub use kept::Kept;
pub use layout::{Layout, in_checkpoint, in_store};
pub use ledger::{FileStamp, Ledger, LedgerLine, Receipt, SavedModel, current_models};
pub use manifest::{
    ForkOrigin, HeldRecord, Identity, LogMark, Manifest, ModelRecord, PluginRecord, States,
};
pub use metrics::Evaluation;
pub use summary::{PluginSummary, Summary};

use crate::model::Reporter;
use crate::storage::{Journal, JsonLines, Lease};
use crate::{Position, Result};

/// A run folder that this process holds the lease of.
///
/// Every write checks the lease first, so a writer that was taken over adds nothing to its
/// successor's logs.
pub struct RunFolder {
    pub layout: Layout,
    pub lease: Arc<Lease>,
    /// `None` without checkpoints, since nothing is then rolled back.
    pub journal: Option<Journal>,
    pub ledger: Ledger,
    pub reporter: Reporter,
    /// Whether to keep a copy of what the run did not write before it is replaced. Only a run
    /// that starts over its own earlier outputs, without checkpoints, does not.
    pub keeps_foreign_files: bool,
    /// Whether `run.json` is out of date.
    pub is_summary_stale: bool,
    // Each log is opened by its first line, so that a launch which is refused leaves none.
    audit: Option<JsonLines>,
    metrics: Option<JsonLines>,
}

impl RunFolder {
    pub fn acquire(layout: Layout, takeover: Duration, reporter: Reporter) -> Result<Self> {
        Ok(Self {
            lease: Lease::acquire(layout.dir(), layout.attempts(), takeover, &reporter)?.into(),
            journal: None,
            ledger: Ledger::new(&layout),
            keeps_foreign_files: true,
            is_summary_stale: false,
            audit: None,
            metrics: None,
            layout,
            reporter,
        })
    }

    /// Adds a line to the audit log, and returns its length.
    pub fn audit(&mut self, position: Position, event: Audit) -> Result<u64> {
        let line = JsonLines::line(AuditLine { event, epoch: position.epoch, step: position.step });
        self.lease.check()?;
        JsonLines::open_once(&mut self.audit, || self.layout.audit())?.append(&line)?;
        Ok(line.len() as u64)
    }

    /// Adds an evaluation to the metric log. The log is never rolled back: its reader sorts that out.
    pub fn note_evaluation(&mut self, position: Position, metrics: &[(&str, f64)]) -> Result {
        let line = JsonLines::line(Evaluation::new(position, metrics));
        self.lease.check()?;
        JsonLines::open_once(&mut self.metrics, || self.layout.metrics())?.append(&line)
    }

    /// If another process took the run over, report that instead of the error that it caused, such
    /// as a missing staging folder.
    pub fn explain<T>(&self, result: Result<T>) -> Result<T> {
        result.or_else(|error| self.lease.check().and(Err(error)))
    }

    /// Closes every file, and lets the next attempt start at once.
    pub fn release(&mut self) {
        self.audit = None;
        self.metrics = None;
        self.ledger.close();
        self.lease.release();
    }
}
