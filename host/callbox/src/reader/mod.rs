//! Looking at runs from outside, with no lock and no plugins.

mod history;
mod logs;
mod overview;
mod pace;
mod places;
mod state;
mod status;

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use callbox_core::config::Url;
use callbox_core::paths::real_path;
use callbox_core::{Condition, Error, IoContext, Result};
use callbox_store::folder::large::SHOWN_BYTES;
use callbox_store::folder::{Audit, AuditLine, Layout, MetricLog, Resume, Sample, Summary};
use callbox_store::storage::{JsonLines, Lease, Timed};

use crate::remote::{View, runs_under};
pub use history::{History, Milestone, MilestoneKind, Series};
pub use logs::{LogRecord, logs};
pub use overview::Overview;
pub use pace::{CheckpointCost, Rate};
pub use state::read_state;
pub use status::{CheckpointInfo, Model, PluginStatus, Status};

/// How far below a folder runs are looked for, as in `runs/<model>/<rate>/<seed>`.
const DEPTH: usize = 3;

/// The run at a folder or URL, or else the runs in its subfolders, up to three levels down.
pub fn find_runs(place: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
    let place = place.as_ref();
    match url_in(place)? {
        Some(url) => {
            Ok(runs_under(&url, DEPTH)?.iter().map(|url| url.to_string().into()).collect())
        }
        None if place.is_dir() => find_local_runs(place, DEPTH),
        None => Ok(Vec::new()),
    }
}

fn find_local_runs(dir: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    let layout = Layout::new(dir.into());
    if layout.summary().exists() || !layout.checkpoint_numbers()?.is_empty() {
        return Ok(vec![dir.into()]);
    } else if depth == 0 {
        return Ok(Vec::new());
    }
    let mut runs = Vec::new();
    for entry in dir.read_dir().to("list", dir)? {
        let entry = entry.to("list", dir)?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") && entry.path().is_dir() {
            // On a shared disk, a neighbour that may not be read is no reason to show nothing.
            runs.extend(find_local_runs(&entry.path(), depth - 1).unwrap_or_default());
        }
    }
    runs.sort();
    Ok(runs)
}

fn url_in(place: &Path) -> Result<Option<Url>> {
    let text = place.to_str().filter(|text| text.contains("://"));
    text.map(Url::parse).transpose().map_err(Error::Usage)
}

/// A run's folder or URL, opened to read several things with one download. The run may be training.
pub struct Reader(Source);

impl Reader {
    /// For a URL, this downloads the run's records.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        Source::open(dir.as_ref()).map(Self)
    }

    /// How the run stands, and what its folder holds.
    pub fn status(&self) -> Result<Status> {
        Status::of(&self.0)
    }

    /// Its latest and best metrics, and its pace.
    pub fn overview(&self) -> Result<Overview> {
        Overview::of(&self.0)
    }

    /// Every evaluation and milestone.
    pub fn history(&self) -> Result<History> {
        History::of(&self.0)
    }
}

struct Logs {
    audit: Vec<Timed<AuditLine>>,
    /// Where the latest attempt begins in `audit`, or else its length.
    latest_open: usize,
    metrics: MetricLog,
}

/// Where a run's files are read from.
struct Source {
    layout: Layout,
    /// For a run in a bucket, whose `layout` is then the view's.
    remote: Option<(Url, View)>,
}

impl Source {
    fn open(place: &Path) -> Result<Self> {
        Self::open_with(place, |path, bytes| Layout::is_large_states(path) && bytes <= SHOWN_BYTES)
    }

    /// Of a run in a bucket, this also fetches the files that `is_wanted` picks by their paths and sizes.
    fn open_with(place: &Path, is_wanted: fn(&Path, u64) -> bool) -> Result<Self> {
        let Some(url) = url_in(place)? else {
            let dir = real_path(place)?;
            if dir.is_file() {
                return Err(Error::Usage(format!("{} is a file, not a run folder", dir.display())));
            }
            return Ok(Self { layout: Layout::new(dir), remote: None });
        };
        let view = View::fetch(&url, is_wanted)?;
        Ok(Self { layout: Layout::new(real_path(view.dir())?), remote: Some((url, view)) })
    }

    /// What the user calls a path of the layout.
    fn shown(&self, path: PathBuf) -> PathBuf {
        match (&self.remote, path.strip_prefix(self.layout.dir())) {
            (Some((url, _)), Ok(inside)) => Path::new(&url.to_string()).join(inside),
            _ => path,
        }
    }

    fn audit(&self) -> Result<Vec<Timed<AuditLine>>> {
        JsonLines::read(&self.layout.audit())
    }

    fn logs(&self) -> Result<Logs> {
        let audit = self.audit()?;
        let opened = audit.iter().rposition(|each| matches!(each.line.event, Audit::Open { .. }));
        let resume = opened.map(|at| resume_of(&audit[at], &audit[..at]));
        let metrics = MetricLog::open(&self.layout, resume)?;
        Ok(Logs { latest_open: opened.unwrap_or(audit.len()), audit, metrics })
    }

    /// How the run stands, given what its summary says, and the process that is training it.
    fn standing(&self, recorded: Condition) -> Result<(Condition, Option<String>)> {
        let was_running = recorded == Condition::Running;
        let condition = |is_live| match recorded {
            _ if is_live => Condition::Running,
            Condition::Running => Condition::Interrupted,
            ended => ended,
        };
        let Some((_, view)) = &self.remote else {
            let holder = Lease::holder(&self.layout.attempts())?;
            // The run may have ended, and let go of its lease, since the summary was read. All
            // else that was read is then of a running run, and not of one that was killed.
            if was_running && holder.is_none() {
                let again = Summary::read(&self.layout)?.map(|summary| summary.condition);
                let has_just_ended = again.is_some_and(|again| again != Condition::Running);
                return Ok((condition(has_just_ended), None));
            }
            return Ok((condition(was_running), holder));
        };
        let audit = self.audit()?;
        let holder = view.writer.as_ref().filter(|writer| {
            // A process that has taken the run over uploads nothing until its first checkpoint.
            let is_new = audit.last().is_some_and(|last| last.time < writer.since);
            let is_overdue = pace::is_overdue(&audit, writer.since, SystemTime::now());
            (was_running || is_new) && !writer.is_gone && !is_overdue
        });
        Ok((condition(holder.is_some()), holder.map(|writer| writer.name.clone())))
    }
}

/// What the attempt that began with the line `open` went on from.
fn resume_of(open: &Timed<AuditLine>, earlier: &[Timed<AuditLine>]) -> Resume {
    let Audit::Open { checkpoint: Some(resumed), .. } = open.line.event else {
        return Resume { opened: open.time, checkpoint: None };
    };
    let is_resumed = |each: &&Timed<AuditLine>| each.line.is_checkpoint(resumed);
    // If a kill kept the checkpoint out of the log, no row came after it either.
    let time = earlier.iter().rfind(is_resumed).map_or(open.time, |line| line.time);
    Resume { opened: open.time, checkpoint: Some(Sample { time, ..pace::sample(open) }) }
}
