//! The stored format of a run folder: its paths, its records, and the one way to write them.

mod archive;
mod audit;
mod commands;
mod kept;
pub mod large;
mod layout;
mod ledger;
mod manifest;
mod metrics;
pub mod neighbours;
mod plugin_log;
mod stage;
mod summary;

use std::sync::Arc;
use std::time::Duration;

use callbox_core::{Position, Reporter, Result};

pub use archive::archive;
pub use audit::{Audit, AuditLine};
pub use commands::{Mailbox, Taken};
pub use kept::Kept;
pub use layout::{Layout, in_checkpoint, in_store};
pub use ledger::{FileStamp, Ledger, LedgerLine, Receipt, SavedModel, current_models};
pub use manifest::{
    EpochRecord, ForkOrigin, HeldRecord, Identity, LogMark, Manifest, ModelRecord, PluginRecord,
    States,
};
use metrics::MetricWriter;
pub use metrics::{Digest, Evaluation, MetricDigest, MetricLog, Reading, Resume, Row, Sample};
pub use plugin_log::{LogLine, PluginLog, Severity};
pub use stage::keep_stage;
pub use summary::{PluginSummary, Summary};

use crate::storage::{Journal, JsonLines, Lease};

/// A run folder that this process holds the lease of.
///
/// Every write checks the lease first, so a writer that was taken over adds nothing to its
/// successor's logs.
pub struct RunFolder {
    pub layout: Layout,
    pub lease: Arc<Lease>,
    /// `None` without checkpoints, since nothing is then rolled back.
    pub(crate) journal: Option<Journal>,
    pub(crate) ledger: Ledger,
    pub reporter: Reporter,
    /// Whether `run.json` is out of date.
    is_summary_stale: bool,
    // Each log is opened by its first line, so that a launch which is refused leaves none.
    audit: Option<JsonLines>,
    metrics: MetricWriter,
}

impl RunFolder {
    pub fn acquire(layout: Layout, takeover: Duration, reporter: Reporter) -> Result<Self> {
        Ok(Self {
            lease: Lease::acquire(layout.dir(), layout.attempts(), takeover, &reporter)?.into(),
            journal: None,
            ledger: Ledger::new(&layout),
            is_summary_stale: false,
            audit: None,
            metrics: MetricWriter::default(),
            layout,
            reporter,
        })
    }

    /// Has changes to the outputs journalled from now on, after those that a checkpoint has seen.
    pub fn open_journal(&mut self, newest: Option<&Manifest>) -> Result {
        let next = newest.map_or(0, |manifest| manifest.journal);
        self.journal = Some(Journal::open(self.layout.journal(), next)?);
        Ok(())
    }

    /// Whether the run takes checkpoints, and so can undo changes to its outputs.
    pub fn is_resumable(&self) -> bool {
        self.journal.is_some()
    }

    /// The positions of the journal and of the ledger, for a checkpoint. Both are then durable.
    pub fn mark_checkpoint(&mut self) -> Result<(u64, u64)> {
        Ok((self.journal.as_ref().map_or(0, Journal::position), self.ledger.mark_checkpoint()?))
    }

    #[inline]
    pub fn is_summary_stale(&self) -> bool {
        self.is_summary_stale
    }

    pub fn note_summary_stale(&mut self) {
        self.is_summary_stale = true;
    }

    /// Replaces the summary. One that says that training has ended outlasts a power cut.
    pub fn write_summary(&mut self, summary: &Summary) -> Result {
        self.is_summary_stale = false;
        if summary.has_ended() { summary.write_durably(self) } else { summary.write(self) }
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
        self.lease.check()?;
        self.metrics.append(&self.layout, &Evaluation::new(position, metrics))
    }

    /// If another process took the run over, report that instead of the error that it caused, such
    /// as a missing staging folder.
    pub fn explain<T>(&self, result: Result<T>) -> Result<T> {
        result.or_else(|error| self.lease.check().and(Err(error)))
    }

    /// Closes every file, and lets the next attempt start at once.
    pub fn release(&mut self) {
        self.audit = None;
        self.metrics = MetricWriter::default();
        self.ledger.close();
        self.lease.release();
    }
}
