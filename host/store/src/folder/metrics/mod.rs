//! The metric log, which has every evaluation of every attempt.
//!
//! The log is never rolled back. A row that goes back in time shows that a resume has undone the
//! rows beyond it, and the reader leaves those out. The reader sees the log as stretches in which
//! no row goes back, each with a digest. The writer keeps the digests in an index beside the log,
//! so that a reader parses only the rows that it needs. Without the index it parses them all.

mod digest;
mod reader;
mod row;
mod stretch;
mod writer;

use callbox_core::{Map, Position, Result};
use serde::Serialize;

pub use digest::{Digest, MetricDigest, Reading, Sample};
pub use reader::{MetricLog, Resume};
pub use row::Row;
pub(super) use writer::MetricWriter;

use super::Layout;

/// The metrics of an evaluation or an epoch's end.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// The epoch that it came in.
    pub epoch: u64,
    /// The step that it came at.
    pub step: u64,
    /// Its metrics.
    pub metrics: Map,
}

impl Evaluation {
    pub fn new(Position { epoch, step, .. }: Position, metrics: &[(&str, f64)]) -> Self {
        let metrics = metrics.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        Self { epoch, step, metrics }
    }

    pub fn at(&self) -> (u64, u64) {
        (self.epoch, self.step)
    }

    /// Those that came after a checkpoint and that no resume has undone, in order. Several may be
    /// at one position.
    pub fn read_after(layout: &Layout, checkpoint: Position) -> Result<Vec<Self>> {
        let mut later = Vec::new();
        let has_any = |digest: &Digest| is_after(digest.last.at(), checkpoint);
        MetricLog::open(layout, None)?.visit(has_any, |row, _| {
            if is_after(row.at(), checkpoint) {
                let metrics = row.metrics().map(|(name, value)| (name.into(), value.into()));
                later.push(Self { epoch: row.epoch, step: row.step, metrics: metrics.collect() });
            }
        })?;
        Ok(later)
    }

    /// The log's text for those that came before a checkpoint and that no resume has undone.
    pub fn lines_before(layout: &Layout, checkpoint: Position) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        let has_any = |digest: &Digest| !is_after(digest.first.at(), checkpoint);
        MetricLog::open(layout, None)?.visit(has_any, |row, line| {
            if !is_after(row.at(), checkpoint) {
                text.extend_from_slice(line.as_bytes());
                text.push(b'\n');
            }
        })?;
        Ok(text)
    }

    pub fn is_after(&self, checkpoint: Position) -> bool {
        is_after(self.at(), checkpoint)
    }
}

/// Inside an epoch, an evaluation at the checkpoint's own step is taken to have come before it.
fn is_after(at: (u64, u64), checkpoint: Position) -> bool {
    let start = (checkpoint.epoch, checkpoint.step);
    at > start || (at == start && checkpoint.batch == 0)
}

#[cfg(test)]
mod tests;
