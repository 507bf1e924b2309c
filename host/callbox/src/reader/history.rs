//! A run's metrics, milestones and pace.

use std::path::Path;
use std::time::SystemTime;

use callbox_core::{Form, Result, Value};
use callbox_store::folder::{Audit, AuditLine, Evaluation};
use callbox_store::storage::Timed;
use indexmap::IndexMap;

use super::{CheckpointCost, Rate, Source, pace};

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
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct History {
    /// In order.
    pub evaluations: Vec<Evaluation>,
    /// In order.
    pub milestones: Vec<Milestone>,
    /// `None` until the latest attempt has recorded two positions.
    pub rate: Option<Rate>,
    /// `None` until a checkpoint has been timed.
    pub checkpoint_cost: Option<CheckpointCost>,
    /// When the run last wrote to its logs, by its own machine's clock.
    pub updated: Option<SystemTime>,
}

impl History {
    /// Reads a run's folder or URL, also while the run is training.
    pub fn read(dir: impl AsRef<Path>) -> Result<Self> {
        Self::of(&Source::open(dir.as_ref())?)
    }

    pub(super) fn of(source: &Source) -> Result<Self> {
        let (mut rows, audit) = (Evaluation::read_timed(&source.layout)?, source.audit()?);
        let opened = audit.iter().rposition(|each| matches!(each.line.event, Audit::Open { .. }));
        let (earlier, latest) = audit.split_at(opened.unwrap_or(audit.len()));
        if let Some(open) = latest.first() {
            drop_undone(&mut rows, earlier, open);
        }
        Ok(Self {
            rate: pace::rate(&rows, latest),
            checkpoint_cost: pace::checkpoint_cost(&audit),
            updated: rows.last().map(|row| row.time).max(audit.last().map(|line| line.time)),
            evaluations: merged(rows.into_iter().map(|row| row.line)),
            milestones: milestones(audit.into_iter().map(|each| each.line)),
        })
    }

    /// The evaluations as a table: `epoch`, `step` and each metric, with a null where an evaluation
    /// lacks it. A metric that has one of the first two names is left out.
    pub fn columns(&self) -> IndexMap<String, Vec<Value>> {
        let count = |of: fn(&Evaluation) -> u64| {
            self.evaluations.iter().map(|each| of(each).into()).collect()
        };
        let mut columns = IndexMap::from([
            ("epoch".into(), count(|each| each.epoch)),
            ("step".into(), count(|each| each.step)),
        ]);
        for (row, evaluation) in self.evaluations.iter().enumerate() {
            for (name, value) in
                evaluation.metrics.iter().filter(|(name, _)| *name != "epoch" && *name != "step")
            {
                let empty = || vec![Value::Null; self.evaluations.len()];
                columns.entry(name.clone()).or_insert_with(empty)[row] = value.clone();
            }
        }
        columns
    }
}

/// The metric log shows a resume only once a row goes back. This drops what the latest one has
/// undone even before that: the rows between its checkpoint and its `open`.
fn drop_undone(
    rows: &mut Vec<Timed<Evaluation>>,
    earlier: &[Timed<AuditLine>],
    open: &Timed<AuditLine>,
) {
    let Audit::Open { checkpoint: resumed, .. } = open.line.event else { return };
    let is_resumed = |each: &&Timed<AuditLine>| matches!(each.line.event, Audit::Checkpoint { checkpoint, .. } if Some(checkpoint) == resumed);
    // If a kill kept the checkpoint out of the log, no row came after it either.
    let saved = earlier.iter().rfind(is_resumed).map_or(open.time, |line| line.time);
    let position = (open.line.epoch, open.line.step);
    rows.retain(|Timed { time, line }| {
        let is_saved = line.at() < position || (line.at() == position && *time <= saved);
        *time >= open.time || (resumed.is_some() && is_saved)
    });
}

/// Makes one evaluation of all those at a position.
fn merged(rows: impl Iterator<Item = Evaluation>) -> Vec<Evaluation> {
    let mut kept = Vec::<Evaluation>::new();
    for row in rows {
        match kept.last_mut() {
            Some(earlier) if earlier.at() == row.at() => earlier.metrics.extend(row.metrics),
            _ => kept.push(row),
        }
    }
    kept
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
