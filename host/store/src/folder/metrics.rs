//! The metric log, which has every evaluation of every attempt.

use callbox_core::{Map, Position, Result};
use serde::{Deserialize, Serialize};

use super::Layout;
use crate::storage::{JsonLines, Timed};

/// The metrics of an evaluation or an epoch's end.
#[derive(Debug, Clone, Serialize, Deserialize)]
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
    #[doc(hidden)]
    pub fn new(Position { epoch, step, .. }: Position, metrics: &[(&str, f64)]) -> Self {
        let metrics = metrics.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        Self { epoch, step, metrics }
    }

    #[doc(hidden)]
    pub fn at(&self) -> (u64, u64) {
        (self.epoch, self.step)
    }

    /// The evaluations that no resume has undone, in order. Several may be at one position.
    #[doc(hidden)]
    pub fn read_all(layout: &Layout) -> Result<Vec<Self>> {
        Ok(Self::read_timed(layout)?.into_iter().map(|row| row.line).collect())
    }

    /// The same, with their times.
    #[doc(hidden)]
    pub fn read_timed(layout: &Layout) -> Result<Vec<Timed<Self>>> {
        Ok(not_undone(JsonLines::read::<Timed<Self>>(&layout.metrics())?, |row| row.line.at()))
    }

    /// The log's text for those of them that came before a checkpoint.
    #[doc(hidden)]
    pub fn lines_before(layout: &Layout, checkpoint: Position) -> Result<Vec<u8>> {
        let rows =
            not_undone(JsonLines::read_with_text::<Self>(&layout.metrics())?, |(row, _)| row.at());
        Ok(rows
            .into_iter()
            .filter(|(row, _)| !row.is_after(checkpoint))
            .flat_map(|(_, text)| text)
            .collect())
    }

    /// Inside an epoch, an evaluation at the checkpoint's own step is taken to have come before it.
    #[doc(hidden)]
    pub fn is_after(&self, checkpoint: Position) -> bool {
        let start = (checkpoint.epoch, checkpoint.step);
        self.at() > start || (self.at() == start && checkpoint.batch == 0)
    }
}

/// A row that goes back in time shows that a resume has undone those beyond it.
fn not_undone<T>(rows: Vec<T>, at: fn(&T) -> (u64, u64)) -> Vec<T> {
    let mut kept = Vec::new();
    for row in rows {
        while kept.pop_if(|earlier| at(earlier) > at(&row)).is_some() {}
        kept.push(row);
    }
    kept
}
