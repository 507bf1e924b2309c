//! Appends to the metric log, and now and then to its index.

use callbox_core::Result;

use super::stretch::{FULL_BYTES, FULL_ROWS, Indexed, LogFile, end_of};
use super::{Evaluation, Layout};
use crate::storage::{FileEnd, JsonLines, Slot};

/// It opens the log for its first row, so that a launch which is refused leaves none.
#[derive(Default)]
pub struct MetricWriter {
    log: Option<JsonLines>,
    /// How far the index reaches. `None` until this writer has read the index.
    indexed: Option<u64>,
    /// How many rows it has written since it last added to the index.
    rows: u64,
}

impl MetricWriter {
    pub fn append(&mut self, layout: &Layout, evaluation: &Evaluation) -> Result {
        let log = JsonLines::open_once(&mut self.log, || layout.metrics())?;
        log.append(&JsonLines::line(evaluation))?;
        self.rows += 1;
        let len = log.len;
        // An attempt may be short, so its first row already looks for what earlier ones left out.
        let has_rows = self.rows >= FULL_ROWS || self.indexed.is_none();
        if has_rows && len >= self.indexed.unwrap_or(0) + FULL_BYTES {
            self.rows = 0;
            self.extend_index(layout, len)?;
        }
        Ok(())
    }

    /// The index is never synced, since a reader checks each of its lines against the log.
    fn extend_index(&mut self, layout: &Layout, len: u64) -> Result {
        let Some(log) = LogFile::open(layout)? else { return Ok(()) };
        let start = match self.indexed {
            Some(start) => start,
            None => *self.indexed.insert(end_of(&log.indexed(layout)?)),
        };
        if len < start + FULL_BYTES {
            return Ok(());
        }
        let stretches = log.scan(start)?;
        self.indexed = Some(end_of(&stretches).max(start));
        let mut index = JsonLines::open(&layout.metric_index())?;
        let slot = Slot::at(&layout.metrics())?;
        stretches.into_iter().try_for_each(|stretch| {
            let end = FileEnd::at(&slot, stretch.bytes.end)?;
            index.append(&JsonLines::line(Indexed { stretch, end }))
        })
    }
}
