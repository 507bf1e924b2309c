//! A run's metrics and milestones, in full.

use std::path::Path;

use callbox_core::{Form, Result};
use callbox_store::folder::{Audit, AuditLine, Row};
use indexmap::IndexMap;

use super::{Logs, Source};

/// Something that happened to a run.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Milestone {
    /// What happened.
    pub kind: MilestoneKind,
    /// The epoch of the last event before it.
    pub epoch: u64,
    /// The step that it happened at.
    pub step: u64,
}

/// What a [`Milestone`] marks.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum MilestoneKind {
    /// A checkpoint was taken.
    Checkpoint,
    /// An attempt went on from here.
    Resume,
    /// A model of this name was saved for serving.
    Export(String),
    /// A plugin put earlier weights back.
    Rollback,
}

/// The course of a run, without what a resume has undone.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct History {
    /// The epoch and the step of each evaluation, in order. All those at one position count as one.
    pub positions: Vec<(u64, u64)>,
    /// In the order of their first appearance.
    pub metrics: IndexMap<String, Series>,
    /// In order.
    pub milestones: Vec<Milestone>,
}

/// One metric's values, in the evaluations that have it.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Series {
    /// For each value, its place in [`History::positions`].
    pub rows: Vec<usize>,
    /// In order.
    pub values: Vec<f64>,
}

impl History {
    /// Reads a run's folder or URL, also while the run is training.
    pub fn read(dir: impl AsRef<Path>) -> Result<Self> {
        Self::of(&Source::open(dir.as_ref())?)
    }

    pub(super) fn of(source: &Source) -> Result<Self> {
        let Logs { audit, metrics, .. } = source.logs()?;
        let milestones = milestones(audit.into_iter().map(|each| each.line));
        let mut history = Self { milestones, ..Self::default() };
        metrics.visit(|_| true, |row, _| history.add(row))?;
        Ok(history)
    }

    fn add(&mut self, row: &Row<'_>) {
        if self.positions.last() != Some(&row.at()) {
            self.positions.push(row.at());
        }
        let place = self.positions.len() - 1;
        for (name, value) in row.metrics() {
            let series = match self.metrics.get_mut(name) {
                Some(series) => series,
                None => self.metrics.entry(name.into()).or_default(),
            };
            if series.rows.last() == Some(&place) {
                series.values.pop();
            } else {
                series.rows.push(place);
            }
            series.values.push(value);
        }
    }
}

impl Series {
    /// Each value, after its place in [`History::positions`].
    pub fn iter(&self) -> impl Iterator<Item = (usize, f64)> {
        self.rows.iter().copied().zip(self.values.iter().copied())
    }
}

fn milestones(lines: impl Iterator<Item = AuditLine>) -> Vec<Milestone> {
    // Each checkpoint's number, and how many milestones there were once it had been taken.
    let (mut kept, mut marks) = (Vec::new(), Vec::<(u64, usize)>::new());
    for AuditLine { event, epoch, step } in lines {
        let last_epoch = |in_epoch: bool| if in_epoch { epoch } else { epoch.saturating_sub(1) };
        let (kind, epoch) = match event {
            Audit::Checkpoint { checkpoint, in_epoch, .. } => {
                marks.push((checkpoint, kept.len() + 1));
                (MilestoneKind::Checkpoint, last_epoch(in_epoch))
            }
            Audit::Open { checkpoint, in_epoch, .. } => {
                marks.retain(|&(number, _)| Some(number) <= checkpoint);
                kept.truncate(marks.last().map_or(0, |(_, len)| *len));
                let Some((_, len)) = marks.last_mut() else { continue };
                *len += 1;
                (MilestoneKind::Resume, last_epoch(in_epoch))
            }
            Audit::Rewind { checkpoint, .. } => {
                marks.retain(|&(number, _)| number <= checkpoint);
                kept.truncate(marks.last().map_or(0, |(_, len)| *len));
                continue;
            }
            Audit::Model { name, form: Form::Serving, .. } => {
                (MilestoneKind::Export(name.as_str().into()), epoch)
            }
            Audit::Rollback { .. } => (MilestoneKind::Rollback, epoch),
            _ => continue,
        };
        kept.push(Milestone { kind, epoch, step });
    }
    kept
}
