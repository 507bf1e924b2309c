//! A run's metrics and milestones, for drawing it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::storage::{HOST_DIR, JsonLines};
use crate::{Form, Map, Position, Result};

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
}

/// The course of a run, without what a resume has undone.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct History {
    /// In order.
    pub evaluations: Vec<Evaluation>,
    /// In order.
    pub milestones: Vec<Milestone>,
}

impl History {
    /// Reads a run folder, also while the run is training.
    pub fn read(dir: impl AsRef<Path>) -> Result<Self> {
        let dir = dir.as_ref();
        Ok(Self { evaluations: evaluations(dir)?, milestones: milestones(dir)? })
    }
}

fn evaluations(dir: &Path) -> Result<Vec<Evaluation>> {
    let mut kept = Vec::<Evaluation>::new();
    for mut row in JsonLines::read::<Evaluation>(&metrics_path(dir))? {
        let at = |row: &Evaluation| (row.epoch, row.step);
        while let Some(mut earlier) = kept.pop_if(|earlier| at(earlier) >= at(&row)) {
            if at(&earlier) == at(&row) {
                earlier.metrics.extend(row.metrics);
                row = earlier;
            }
        }
        kept.push(row);
    }
    Ok(kept)
}

fn milestones(dir: &Path) -> Result<Vec<Milestone>> {
    #[derive(Deserialize)]
    struct Line {
        event: String,
        epoch: u64,
        step: u64,
        checkpoint: Option<u64>,
        #[serde(default)]
        in_epoch: bool,
        name: Option<String>,
        form: Option<Form>,
    }
    // Each checkpoint's number, and how many milestones there were once it had been taken.
    let (mut kept, mut marks) = (Vec::new(), Vec::<(Option<u64>, usize)>::new());
    for line in JsonLines::read::<Line>(&audit_path(dir))? {
        let last_epoch = line.epoch.saturating_sub((!line.in_epoch).into());
        let (kind, epoch) = match (line.event.as_str(), line.name, line.form) {
            ("checkpoint", ..) => {
                marks.push((line.checkpoint, kept.len() + 1));
                (MilestoneKind::Checkpoint, last_epoch)
            }
            ("open", ..) => {
                marks.retain(|(number, _)| *number <= line.checkpoint);
                kept.truncate(marks.last().map_or(0, |(_, len)| *len));
                let Some((_, len)) = marks.last_mut() else { continue };
                *len += 1;
                (MilestoneKind::Resume, last_epoch)
            }
            ("model", Some(name), Some(Form::Serving)) => (MilestoneKind::Export(name), line.epoch),
            _ => continue,
        };
        kept.push(Milestone { kind, epoch, step: line.step });
    }
    Ok(kept)
}

pub(crate) fn audit_path(run_dir: &Path) -> PathBuf {
    run_dir.join(HOST_DIR).join("audit.jsonl")
}

fn metrics_path(run_dir: &Path) -> PathBuf {
    run_dir.join(HOST_DIR).join("metrics.jsonl")
}

/// Writes each evaluation as it comes. It is never rolled back: its reader sorts that out.
pub(crate) struct MetricLog(JsonLines);

impl MetricLog {
    pub fn open(run_dir: &Path) -> Result<Self> {
        JsonLines::open(&metrics_path(run_dir)).map(Self)
    }

    pub fn note(
        &mut self,
        Position { epoch, step, .. }: Position,
        metrics: &[(&str, f64)],
    ) -> Result {
        if metrics.is_empty() {
            return Ok(());
        }
        let metrics = metrics.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        self.0.append(&JsonLines::line(Evaluation { epoch, step, metrics }))
    }
}
